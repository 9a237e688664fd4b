"""Recordings: writing the messages of a run to MCAP files, and reading them back."""
