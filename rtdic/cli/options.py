"""Options that several commands share, and the conversion of options to settings."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
ConfigPath = Annotated[Path, Argument(metavar="RIG.toml", help="The settings file of the rig.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
WorkerCount = Annotated[
    int | None,
    Option(metavar="N", help="The number of correlation processes. [default: from the number of CPU cores]"),
]


def omit_none(**settings: Any) -> dict[str, Any]:
    """Return the `settings` that are not None, so that the others keep their configured or default values."""
    return {name: value for name, value in settings.items() if value is not None}
