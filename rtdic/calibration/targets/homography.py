"""Homographies from a target's grid coordinates to an image."""

import cv2
import numpy as np

from rtdic.arrays import Floats, Integers

_BORDER_MARGIN = 1.5  # pitches: the next row of points, and half a pitch around it


def fit_homography(source: Floats | Integers, destination: Floats) -> Floats:
    """The least-squares 3 x 3 matrix for two (N, 2) arrays. NaN if the points are collinear."""
    matrix = cv2.findHomography(source.astype(float), destination.astype(float))[0]
    return np.full((3, 3), np.nan) if matrix is None else np.asarray(matrix)


def apply_homography(matrix: Floats, points: Floats | Integers) -> Floats:
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(homogeneous[..., :2] / homogeneous[..., 2:])


def compute_grid_basis(matrix: Floats, points: Floats | Integers) -> Floats:
    """The (..., 2, 2) Jacobian at (..., 2) points. Its columns are the steps to the next column and row."""
    depth = points @ matrix[2, :2] + matrix[2, 2]
    numerator = matrix[:2, :2] - apply_homography(matrix, points)[..., None] * matrix[2, :2]
    return np.asarray(numerator / depth[..., None, None])


def has_visible_border(matrix: Floats, indices: Integers, image_shape: tuple[int, ...]) -> bool:
    """Whether the image extends `_BORDER_MARGIN` pitches beyond the middle of each side of a grid."""
    first = indices.min(axis=0) - _BORDER_MARGIN
    last = indices.max(axis=0) + _BORDER_MARGIN
    x, y = (first + last) / 2
    pixels = apply_homography(matrix, np.array([(first[0], y), (last[0], y), (x, first[1]), (x, last[1])]))
    return bool(np.all((pixels > 0) & (pixels < image_shape[::-1])))
