"""The commands `rtdic export` and `rtdic report`."""

import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rtdic.cli.options import Overwrite
from rtdic.errors import DamageError

RecordingPath = Annotated[
    Path, Argument(metavar="RUN.mcap", help="A recording: a file, or a directory of files.")
]


def _install_sigterm_handler() -> None:
    """Make SIGTERM raise `KeyboardInterrupt`, so that temporary files are removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _print_result(message: str, omissions: list[str]) -> None:
    """Print `message`, and fail if there are `omissions`, so that a script detects an incomplete output."""
    typer.echo(message)
    if omissions:
        raise DamageError(f"{' '.join(omissions)} All the rest was written.")


def export(
    recording: RecordingPath,
    out: Annotated[Path, Argument(metavar="OUT.{csv,h5,pvd}", help="The file to write.")],
    gauges: Annotated[
        bool | None,
        Option(
            "--gauges/--fields",
            help="What a CSV holds. [default: the gauges, if the run has any]",
            show_default=False,
        ),
    ] = None,
    first: Annotated[int, Option(metavar="FRAME", help="Start at this frame.")] = 0,
    last: Annotated[int | None, Option(metavar="FRAME", help="End with this frame.")] = None,
    every: Annotated[int, Option(metavar="N", help="Export every Nth recorded frame.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording as CSV, HDF5 or a ParaView time series."""
    from rtdic.exports.export import export_recording
    from rtdic.exports.selection import Selection

    _install_sigterm_handler()
    selection = Selection(recording, first, last, every)
    message = export_recording(selection, out, gauges, overwrite)
    _print_result(message, selection.omissions)


def report(
    recording: RecordingPath,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The HTML file to write. [default: RUN.html]")
    ] = None,
    shape: Annotated[
        list[float] | None,
        Option(metavar="HZ", help="Draw the deflection shape at this frequency. [default: the main peaks]"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML file with a run's plots, log, settings and noise floor."""
    from rtdic.reports.run_report.writer import write_run_report

    _install_sigterm_handler()
    report_path, omissions = write_run_report(recording, out, overwrite, shape or ())
    _print_result(f"Wrote {report_path}.", omissions)
