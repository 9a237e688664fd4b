"""Locates a target's points with a calibrated rig or a thermal camera, to register cameras to each other."""

from collections.abc import Sequence

import numpy as np

from rtdic.arrays import Floats, Image
from rtdic.calibration.model import is_observed
from rtdic.calibration.numbering import Grid, find_grid, find_numberings
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.finding import find_target
from rtdic.errors import InputError
from rtdic.geometry.stereo import Calibration

_MIN_POINT_COUNT = 6  # empirical
_MAX_EPIPOLAR_ERROR = 3.0  # px, empirical


def detect_targets(board: Board, images: Sequence[Image]) -> tuple[Grid, list[Detection | None]]:
    """Detect the target in each image, and find the grid that the detections share."""
    detections = [find_target(image, board) for image in images]
    return find_grid(board, [detection for detection in detections if detection]), detections


def require_numberings(
    detection: Detection | None, board: Board, grid: Grid, camera_label: str
) -> list[Floats]:
    """Like `find_numberings`, but raise InputError, starting with `camera_label`, if there is none."""
    numberings = find_numberings(detection, board, grid)
    if isinstance(numberings, str):
        raise InputError(f"{camera_label} {numberings}.")
    return numberings


def triangulate_target(
    calibration: Calibration, left_pixels: Floats, right_numberings: list[Floats], images_label: str
) -> Floats:
    """(P, 3) positions in mm, from the numbering of camera 2's points with the smallest epipolar error."""

    def compute_epipolar_error(right_pixels: Floats) -> float:
        result = calibration.triangulate(left_pixels, right_pixels)
        valid = is_observed(result.position)
        return float(np.median(np.abs(result.epipolar[valid]))) if valid.sum() >= _MIN_POINT_COUNT else np.inf

    best_pixels = min(right_numberings, key=compute_epipolar_error)
    if compute_epipolar_error(best_pixels) > _MAX_EPIPOLAR_ERROR:
        raise InputError(
            f"{images_label} do not show the same points of the target, or do not fit the calibration."
        )
    return calibration.triangulate(left_pixels, best_pixels).position


def compute_roll_angle(first: Floats, second: Floats) -> float:
    """The clockwise rotation, in degrees, from the (P, 2) pixels of one image to those of a second."""
    in_both = np.isfinite(first[:, 0] + second[:, 0])
    before, after = ((pixels[in_both] - pixels[in_both].mean(axis=0)) @ (1, 1j) for pixels in (first, second))
    return float(np.angle(np.vdot(before, after), deg=True))
