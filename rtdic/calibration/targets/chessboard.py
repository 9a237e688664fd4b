"""Detects chessboards, which must be completely within the image."""

import cv2
import numpy as np

from rtdic.arrays import Floats, Image
from rtdic.calibration.targets.corners import measure_corners
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.homography import compute_grid_basis, fit_homography, has_visible_border
from rtdic.calibration.targets.pyramid import iterate_search_levels

_SQUARE_SEARCH_FLAGS = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
_MAX_PIXEL_COUNT = 4e6  # OpenCV takes many seconds to search a larger image


def find_chessboard(image: Image, columns: int, rows: int) -> Detection | None:
    """Also finds a board that is larger than stated, or smaller by one because squares were counted."""
    smaller_board = None
    for level in iterate_search_levels(image):
        if level.image.size > _MAX_PIXEL_COUNT:
            break
        search_image = level.to_uint8()
        for search in (_search_saddles, _search_squares):
            if (grid := search(search_image, columns, rows)) is None:
                continue
            if detection := _measure_grid(image, level.to_full_resolution(grid)):
                if len(detection.indices) >= columns * rows:
                    return detection
                smaller_board = detection
    return smaller_board


def _measure_grid(image: Image, grid: Floats) -> Detection | None:
    """Refine (rows, columns, 2) corners. Omit the false rows that a search can find at the board's edge."""
    indices = np.argwhere(np.ones(grid.shape[:2]))
    estimates = grid.reshape(-1, 2)
    if np.linalg.det(compute_grid_basis(fit_homography(indices, estimates), indices[0])) < 0:
        indices = indices[:, ::-1]
    if (detection := measure_corners(image, indices, estimates)) is None:
        return None
    is_measured = np.isfinite(detection.pixels[:, 0]).reshape(grid.shape[:2])
    on_board = np.outer(is_measured.mean(axis=1) >= 0.5, is_measured.mean(axis=0) >= 0.5).ravel()
    is_complete = has_visible_border(fit_homography(indices, estimates), indices[on_board], image.shape)
    return Detection(indices[on_board], detection.pixels[on_board], is_complete)


def _search_saddles(image: Image, columns: int, rows: int) -> Floats | None:
    """Tolerates blur, and finds the board's true size."""
    min_size = max(columns - 1, 3), max(rows - 1, 3)
    found, corners, layout = cv2.findChessboardCornersSBWithMeta(image, min_size, cv2.CALIB_CB_LARGER)
    return np.asarray(corners, float).reshape(*layout.shape, 2) if found else None


def _search_squares(image: Image, columns: int, rows: int) -> Floats | None:
    """Tolerates small squares, and outer squares that are cut off."""
    found, corners = cv2.findChessboardCorners(image, (columns, rows), flags=_SQUARE_SEARCH_FLAGS)
    return np.asarray(corners, float).reshape(rows, columns, 2) if found else None
