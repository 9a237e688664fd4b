"""Detects ChArUco boards. The dictionary, the marker width and the layout are inferred from the image."""

from functools import cache

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Floats, Image, Integers
from rtdic.calibration.targets.board import DICTIONARIES
from rtdic.calibration.targets.corners import measure_corners
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.homography import apply_homography, fit_homography
from rtdic.calibration.targets.pyramid import iterate_search_levels

_FAMILIES = "4x4_1000 5x5_1000 6x6_1000 7x7_1000 aruco_original aruco_mip_36h12".split()  # noqa: SIM905
_FAMILIES += [name for name in DICTIONARIES if name.startswith("apriltag")]
_UNIT_OUTLINE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
# These values are empirical.
_MIN_MARKER_COUNT = 5
_SUFFICIENT_MARKERS_PER_SQUARE = 0.35  # ends the search. A whole board has 0.5
_MIN_CONSISTENT_FRACTION = 0.8  # of the detected markers
_MAX_NEIGHBOUR_ERROR = 0.4  # squares
_MIN_MARKER_WIDTH, _MAX_MARKER_WIDTH = 0.3, 0.98  # squares
_CLEAR_FRACTION = 0.6  # of the white margin around a marker, used to measure a corner


def list_marker_squares(columns: int, rows: int, starts_white: bool = False) -> Integers:
    """Each marker's column and row, by its id. Before OpenCV 4.6, an even row count started with white."""
    return np.argwhere(np.indices((rows, columns)).sum(axis=0) % 2 != starts_white)[:, ::-1]


@cache
def _load_dictionaries() -> list[cv2.aruco.Dictionary]:
    return [cv2.aruco.getPredefinedDictionary(DICTIONARIES[name]) for name in _FAMILIES]


def find_charuco(image: Image, columns: int, rows: int) -> Detection | None:
    best_detection = None
    best_marker_count = 0
    for level in iterate_search_levels(image):
        ids, outlines = _detect_markers(level.to_uint8())
        if len(ids) < max(_MIN_MARKER_COUNT, best_marker_count + 1):
            continue
        if detection := _locate_corners(image, ids, level.to_full_resolution(outlines), columns, rows):
            best_detection = detection
            best_marker_count = len(ids)
        if best_marker_count >= _SUFFICIENT_MARKERS_PER_SQUARE * columns * rows:
            break
    return best_detection


def _detect_markers(image: Image) -> tuple[Integers, Floats]:
    """The ids and (N, 4, 2) outlines from the dictionary that decodes the most markers."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.minMarkerDistanceRate = 0.03  # the default merges a marker with the white square around it
    detector = cv2.aruco.ArucoDetector(_load_dictionaries(), parameters)
    outlines, ids, _, families = detector.detectMarkersMultiDict(image)
    if ids is None or not len(ids):
        return np.zeros(0, int), np.zeros((0, 4, 2))
    in_main_family = families.ravel() == np.bincount(families.ravel()).argmax()
    return ids.ravel()[in_main_family], np.array(outlines, float).reshape(-1, 4, 2)[in_main_family]


def _locate_corners(
    image: Image, ids: Integers, outlines: Floats, columns: int, rows: int
) -> Detection | None:
    layouts = [
        (size, list_marker_squares(*size, starts_white))
        for size in ((columns, rows), (rows, columns))
        for starts_white in (False, True)
    ]
    matches = [_match_layout(squares, ids, outlines) for _, squares in layouts]
    best_index = int(np.argmax([len(consistent) for consistent, _ in matches]))
    size, squares = layouts[best_index]
    consistent, marker_width = matches[best_index]
    if len(consistent) < max(_MIN_MARKER_COUNT, _MIN_CONSISTENT_FRACTION * len(ids)):
        return None
    centres = squares[ids[consistent]]
    outlines = outlines[consistent]
    indices = np.argwhere(np.ones((size[0] - 1, size[1] - 1)))
    distances, neighbours = KDTree(centres).query(indices + 0.5, 4)
    has_marker = distances[:, 0] < 1
    estimates = []
    # Each corner is predicted from its nearest markers only, because lens distortion bends the rows.
    for markers, index in zip(neighbours[has_marker], indices[has_marker], strict=True):
        grid_outlines = centres[markers, None] + marker_width * _UNIT_OUTLINE
        homography = fit_homography(grid_outlines.reshape(-1, 2), outlines[markers].reshape(-1, 2))
        estimates.append(apply_homography(homography, index + 0.5))
    clearance = _CLEAR_FRACTION * (1 - marker_width) / 2
    return measure_corners(image, indices[has_marker], np.array(estimates), clearance)


def _match_layout(squares: Integers, ids: Integers, outlines: Floats) -> tuple[Integers, float]:
    """The markers whose nearest neighbour agrees with the layout `squares`, and their width in squares."""
    in_layout = np.flatnonzero(ids < len(squares))
    if len(in_layout) < _MIN_MARKER_COUNT:
        return in_layout[:0], 0.0
    outlines = outlines[in_layout]
    positions = squares[ids[in_layout]]
    centres = outlines.mean(axis=1)
    nearest = KDTree(centres).query(centres, 2)[1][:, 1]
    # Offsets to the nearest marker: observed in marker widths, and expected in squares.
    observed = np.matvec(np.linalg.pinv(outlines.mT @ _UNIT_OUTLINE), centres[nearest] - centres)
    expected = positions[nearest] - positions
    width = float(
        np.median(np.linalg.norm(expected, axis=1) / np.maximum(np.linalg.norm(observed, axis=1), 1e-9))
    )
    if not _MIN_MARKER_WIDTH < width < _MAX_MARKER_WIDTH:
        return in_layout[:0], width
    return in_layout[np.linalg.norm(observed * width - expected, axis=1) < _MAX_NEIGHBOUR_ERROR], width
