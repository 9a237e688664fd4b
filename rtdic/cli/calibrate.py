"""The commands `rtdic calibrate` and `rtdic target`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rtdic.cli.options import Overwrite
from rtdic.errors import InputError

BoardSpecification = Annotated[
    str,
    Option(
        metavar="KIND:COUNT:MM",
        help="The target and its pitch in mm: dots:14x10:7, chessboard:9x6:25 (inner corners) "
        "or charuco:12x9:15 (squares).",
    ),
]


def _check_source_options(left: Path | None, right: Path | None, rig: Path | None, plane: str | None) -> None:
    is_live = rig is not None
    has_images = left is not None
    if is_live == has_images or (is_live and right is not None):
        raise InputError("Give either --left, with --right for two cameras, or --rig.")
    if plane is not None and right is not None:
        raise InputError(f"--plane {plane} is for one camera, but --right gives a second. Omit --plane.")
    if is_live and plane not in (None, "first"):
        raise InputError(
            f"With --rig, --plane must be 'first', not {plane!r}. Start with the target on the specimen."
        )


def calibrate_cameras(
    board: BoardSpecification,
    out: Annotated[
        Path, Option(metavar="FILE", help="The JSON file to write. A report is written in its directory.")
    ],
    left: Annotated[
        Path | None, Option(metavar="SRC", help="Camera 1: a directory, a quoted glob or a video.")
    ] = None,
    right: Annotated[
        Path | None, Option(metavar="SRC", help="Camera 2: a directory, a quoted glob or a video.")
    ] = None,
    rig: Annotated[
        Path | None, Option(metavar="RIG.toml", help="Capture live from the cameras in this settings file.")
    ] = None,
    plane: Annotated[
        str | None,
        Option(
            metavar="NAME|first", help="For one camera: the view in which the target lies on the specimen."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate one or two cameras from images of a target. The images are saved files, or captured live."""
    _check_source_options(left, right, rig, plane)
    from rtdic.calibration.targets.board import parse_board
    from rtdic.cli import calibration_progress
    from rtdic.config.loading import load_source
    from rtdic.reports.calibration_saving import claim_outputs, save_fit
    from rtdic.workflows.input_files import find_input_files

    parsed_board = parse_board(board)
    source_settings = None if rig is None else load_source(rig)
    input_paths = find_input_files([left, right, rig, source_settings])
    extra_metadata: dict[str, Any] = {}
    with claim_outputs(out, overwrite, input_paths):
        if rig is not None:
            fit, plane_view_name, extra_metadata = calibration_progress.fit_live(
                rig, parsed_board, out, plane
            )
        else:
            assert left is not None
            fit, plane_view_name = calibration_progress.fit_files(left, right, parsed_board, plane)
        saved_calibration = save_fit(fit, out, plane_view_name, extra_metadata)
    for name, value in saved_calibration.summary_rows.items():
        typer.echo(f"{name}: {value}")
    for name, reason in fit.rejected_views:
        typer.echo(f"Not used: {name}, as {reason}.")
    for warning in saved_calibration.warnings:
        typer.echo(f"Warning: {warning}")
    typer.echo(f"Wrote {out} and {saved_calibration.report_path}.")


def write_target_pdf(
    board: BoardSpecification,
    out: Annotated[Path, Option(metavar="FILE", help="The PDF file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a calibration target as a PDF, to print at true scale."""
    from rtdic.calibration.targets.board import parse_board
    from rtdic.calibration.targets.printing import write_target
    from rtdic.disk import replace_atomically
    from rtdic.recording.locking import lock_output
    from rtdic.reports.calibration_saving import check_output

    parsed_board = parse_board(board)
    if out.suffix.lower() != ".pdf":
        raise InputError(f"--out must end in .pdf, but it is {out}.")
    check_output(out, overwrite)
    try:
        with lock_output(out), replace_atomically(out) as temporary_path:
            paper_size = write_target(parsed_board, temporary_path)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None
    typer.echo(
        f"Wrote {out}, for {paper_size}. Print it at 100%, check its rulers, and glue it to a flat plate."
    )
