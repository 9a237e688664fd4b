"""The `rtdic` command line interface."""

import sys

from rtdic.errors import RtdicError


def main() -> None:
    """Run the command in `sys.argv`. An `RtdicError` is printed without a traceback, with exit code 1."""
    # Each child process of the pipeline imports this module, but does not need typer or the commands.
    from rtdic.cli.commands import app

    try:
        app()
    except RtdicError as error:
        sys.exit(f"Error: {error}")
