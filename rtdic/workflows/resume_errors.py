"""The text of errors about a saved run that cannot be resumed. This module loads no numerical library."""

RESUME_HINT = "Put that back and use --resume, or take a new zero with --new."
"""The remedy. The dashboard replaces its phrases "use --resume" and "with --new" with its button labels."""
