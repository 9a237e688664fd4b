"""Runs a calibration, and shows its progress and capture hints in the terminal."""

from itertools import chain
from pathlib import Path
from typing import Any

import cv2
from rich.console import Console
from rich.text import Text

from rtdic.calibration.fit import Fit
from rtdic.calibration.fitting import fit_views
from rtdic.calibration.targets.board import Board
from rtdic.errors import InputError
from rtdic.workflows.calibration_cameras import open_live_frames
from rtdic.workflows.calibration_capture import CalibrationCapture
from rtdic.workflows.calibration_views import read_views, resolve_plane_view


def _create_console() -> Console:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # rtdic reports the errors itself
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def fit_files(left: Path, right: Path | None, board: Board, plane: str | None) -> tuple[Fit, str | None]:
    """Return the fit, and the full name of the view that `plane` refers to."""
    with _create_console().status("Finding the target") as status:

        def show_progress(searched_count: int, total_count: int | None) -> None:
            status.update(f"Finding the target: {searched_count} of {total_count or '?'}")

        views = read_views(left, right, board, show_progress)
        plane_view = None if plane is None else resolve_plane_view(views, plane)
        status.update("Fitting")
        return fit_views(board, views), plane_view


def fit_live(
    config_path: Path, board: Board, output_path: Path, plane: str | None
) -> tuple[Fit, str | None, dict[str, Any]]:
    """Return the fit, the name of the view that `plane` refers to, and the sensor windows to store."""
    console = _create_console()
    last_hint = ""
    with open_live_frames(config_path) as (frames, metadata), console.status("Waiting for a frame") as status:

        def show_hint(hint: str) -> None:
            nonlocal last_hint
            status.update(Text(hint))
            if not console.is_interactive and hint != last_hint:
                last_hint = hint
                console.print(hint)

        capture = CalibrationCapture(board, output_path, show_hint, console.print)
        first_frame = next(frames)
        if plane and len(first_frame.images) > 1:
            raise InputError(f"--plane is for one camera, but {config_path} has two.")
        console.print(
            f"Hold the target still in each pose. Images go to {capture.image_directory}. Ctrl-C fits them."
        )
        fit = capture.run(chain([first_frame], frames))
    plane_view = None if plane is None else resolve_plane_view(capture.views, plane)
    return fit, plane_view, metadata
