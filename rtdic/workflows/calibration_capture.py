"""Live calibration: gives hints to the user who holds the target, and saves its stationary, new poses."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2

from rtdic.calibration.fit import Fit
from rtdic.calibration.fitting import fit_views
from rtdic.calibration.pose_selection import PoseSelector
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.finding import View
from rtdic.errors import CalibrationError, InputError
from rtdic.sources.interfaces import Frame
from rtdic.workflows.calibration_views import detect_view

# These values are empirical.
_SUFFICIENT_POSE_COUNT = 25  # from here a fit is tried despite open hints, as some rigs cannot satisfy all
_MAX_POSE_COUNT = 60


class CalibrationCapture:
    """`show_hint` gets the status and the next instruction for each frame. `log` gets each saved pose."""

    def __init__(
        self, board: Board, output_path: Path, show_hint: Callable[[str], None], log: Callable[[str], None]
    ) -> None:
        self._board = board
        self._selector = PoseSelector(board)
        self._show_hint = show_hint
        self._log = log
        self.image_directory = _choose_image_directory(output_path)
        """Created when the first pose is saved."""

    @property
    def views(self) -> list[View]:
        return self._selector.views

    def run(self, frames: Iterable[Frame]) -> Fit:
        """Capture until the poses give a good fit, `frames` ends, or the user presses Ctrl-C."""
        with suppress(KeyboardInterrupt):
            for frame in frames:
                if not self._try_add_frame(frame):
                    continue
                if self._selector.list_hints() and len(self.views) < _SUFFICIENT_POSE_COUNT:
                    continue
                if len(self.views) >= _MAX_POSE_COUNT:
                    break
                self._show_hint("Fitting")
                try:
                    return fit_views(self._board, self.views)
                except CalibrationError as error:
                    self._log(f"Not yet enough. {error}")
        if not self.views:
            raise CalibrationError("No pose was kept. Hold the target still, in view of every camera.")
        self._show_hint("Fitting")
        return fit_views(self._board, self.views)

    def _try_add_frame(self, frame: Frame) -> bool:
        view = detect_view(frame, self._board)
        if skip_reason := self._selector.evaluate_view(view):
            hints = self._selector.list_hints() or ["give the target another tilt"]
            self._show_hint(f"{len(self.views)} kept. {skip_reason}. Next: {hints[0]}.")
            return False
        name = self._save_images(frame, len(self.views) + 1)
        self._selector.add_view(replace(view, name=name))
        point_counts = [len(detection.get_measured_points()[0]) for detection in view.detections if detection]
        self._log(f"Kept pose {len(self.views)}, with {' and '.join(map(str, point_counts))} points.")
        return True

    def _save_images(self, frame: Frame, pose_number: int) -> str:
        """Write the images of all cameras, or none. Return the name of camera 1's file."""
        paths = [
            self.image_directory / f"pose-{pose_number:03}_{camera}.png"
            for camera in range(len(frame.images))
        ]
        paths_to_remove = paths
        try:
            self.image_directory.mkdir(exist_ok=True)
            for path, image in zip(paths, frame.images, strict=True):
                path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
            paths_to_remove = []
        except OSError as error:
            raise InputError(f"Cannot save the images in {self.image_directory}: {error.strerror}.") from None
        finally:
            for path in paths_to_remove:
                with suppress(OSError):
                    path.unlink()
        return paths[0].name


def _choose_image_directory(output_path: Path) -> Path:
    """An unused path beside `output_path`, so that an earlier capture is neither replaced nor mixed in."""
    directory = output_path.with_name(f"{output_path.stem}-images")
    number = 1
    while directory.exists():
        number += 1
        directory = output_path.with_name(f"{output_path.stem}-images-{number}")
    return directory
