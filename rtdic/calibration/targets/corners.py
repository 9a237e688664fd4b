"""Subpixel refinement of the corners at which four squares meet."""

import numpy as np

from rtdic.arrays import Floats, Image, Integers
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.homography import compute_grid_basis, fit_homography
from rtdic.calibration.targets.pyramid import PyramidLevel

_WINDOW_RADIUS = 0.3  # squares. It must be below 0.5, as outer squares are often cut to half their width
# These values are empirical.
_BINNED_SQUARE_SIZE = 40  # px: larger squares are measured in a binned image
_ITERATIONS = 8
_MAX_SHIFT = 0.2  # squares, from the initial estimate
_MAX_LAST_STEP = 0.02  # binned px
_MAX_ASYMMETRY_RATIO = 4  # to the median corner
_ASYMMETRY_LIMIT_RANGE = 0.15, 0.7  # as fractions of the contrast
_MIN_CORNER_COUNT = 8


def measure_corners(
    image: Image, indices: Integers, estimates: Floats, clearance: float = _WINDOW_RADIUS
) -> Detection | None:
    """Refine (N, 2) `estimates` to centres of point symmetry, which tilt, blur and ink spread do not move.

    `clearance` is the distance from an edge, in squares, that is free of other marks. Return None if too few
    corners can be measured.
    """
    bases = compute_grid_basis(fit_homography(indices, estimates), indices)
    if not np.isfinite(bases).all():
        return None
    square_sizes = np.sqrt(np.abs(np.linalg.det(bases)))
    level = PyramidLevel.from_image(image, float(np.median(square_sizes)) / _BINNED_SQUARE_SIZE).apply_blur(
        1.0
    )
    gradient_levels = [
        PyramidLevel(part / level.factor, level.factor) for part in np.gradient(level.image)[::-1]
    ]
    # Sample offsets in squares, over half of the window. Each is compared with its opposite.
    offsets = np.mgrid[0.5:12, -11.5:12].reshape(2, -1).T * (_WINDOW_RADIUS / 12)
    offsets = offsets[(np.abs(offsets).min(axis=1) < clearance) & (np.hypot(*offsets.T) < _WINDOW_RADIUS)]
    pixel_offsets = offsets @ bases.mT
    corners = estimates.astype(float)
    for _ in range(_ITERATIONS):
        positions = np.stack([corners[:, None] + pixel_offsets, corners[:, None] - pixel_offsets], axis=2)
        intensities = level.sample_intensities(positions)
        gradients = [gradient_level.sample_intensities(positions) for gradient_level in gradient_levels]
        # The unknowns are the corner's shift and the illumination gradient.
        shift_columns = [gradient[..., 1] - gradient[..., 0] for gradient in gradients]
        design = np.nan_to_num(np.dstack([*shift_columns, intensities.sum(axis=2, keepdims=True) * offsets]))
        differences = np.nan_to_num(intensities[..., 0] - intensities[..., 1])
        solution = np.matvec(np.linalg.pinv(design.mT @ design), np.vecmat(differences, design))
        corners = corners + solution[:, :2]
    residual = np.std(differences - np.matvec(design, solution), axis=1)
    asymmetry = residual / np.maximum(np.nan_to_num(intensities[..., 0]).std(axis=1), 1e-9)
    is_inside = np.isfinite(intensities).all(axis=2)
    is_valid = (
        (is_inside.mean(axis=1) > 0.5)
        & (np.linalg.norm(corners - estimates, axis=1) < _MAX_SHIFT * square_sizes)
        & (np.linalg.norm(solution[:, :2], axis=1) < _MAX_LAST_STEP * level.factor)
        & (asymmetry < np.clip(_MAX_ASYMMETRY_RATIO * np.median(asymmetry), *_ASYMMETRY_LIMIT_RANGE))
    )
    if is_valid.sum() < max(_MIN_CORNER_COUNT, len(is_valid) / 2):
        return None
    return Detection(indices, np.where(is_valid[:, None], corners, np.nan))
