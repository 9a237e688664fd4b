"""Finds the views and points whose residuals are too large to keep in a fit."""

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.calibration.model import Model, compute_rms, is_observed

_MAX_VIEW_RATIO = 4.0  # to the median view. Empirical
_MAX_POINT_RATIO = 6.0  # to the median point of the same image. Noise exceeds it once in 10^10 points
_NEGLIGIBLE_RESIDUAL = 0.1  # px, empirical


def _decompose_rms(model: Model, residuals: Floats) -> tuple[Floats, Floats]:
    """The (V, C) RMS of each image with a pose of its own, and the (V,) RMS that a shared pose adds."""
    remainder = residuals.copy()
    view_count = len(residuals)
    for camera in range(len(model.lenses)):
        design = model.compute_jacobians(camera).pose * is_observed(residuals[:, camera])[..., None, None]
        design = design.reshape(view_count, -1, 6)
        errors = np.nan_to_num(residuals[:, camera]).reshape(view_count, -1)
        explained = np.matvec(design, np.matvec(np.linalg.pinv(design), errors))
        remainder[:, camera] -= explained.reshape(view_count, -1, 2)
    return compute_rms(remainder, 2), compute_rms(residuals - remainder, (1, 2))


def compute_median_rms(model: Model, residuals: Floats) -> tuple[float, float]:
    """The median RMS within an image, and the median RMS between the images of a pair, in px."""
    within, between = _decompose_rms(model, residuals)
    return float(np.nanmedian(within)), float(np.median(between[np.isfinite(within).all(axis=1)]))


def find_outlier_views(model: Model, residuals: Floats) -> dict[int, str]:
    """The reason for each view index. Only the worst views are returned, as they bias the other residuals."""
    inlier_residuals = np.where(find_outlier_points(residuals)[..., None], np.nan, residuals)
    within, between = _decompose_rms(model, inlier_residuals)
    scatter = np.nanmax(within, axis=1)
    median_within, median_between = compute_median_rms(model, residuals)
    scatter_limit = max(_MAX_VIEW_RATIO * median_within, 2 * _NEGLIGIBLE_RESIDUAL)
    between_limit = max(_MAX_VIEW_RATIO * median_between, 1.5 * median_within, _NEGLIGIBLE_RESIDUAL)
    excess = np.maximum(scatter / scatter_limit, between / between_limit)
    reasons = {}
    for view in np.flatnonzero(excess > max(1, excess.max() / 3)):
        if between[view] > scatter[view]:
            reasons[int(view)] = (
                f"the cameras disagree by {2 * between[view]:.2f} px "
                "(the target moved, or the images are not a pair)"
            )
        else:
            reasons[int(view)] = (
                f"its points scatter by {scatter[view]:.2f} px (it is blurred, or the target flexed)"
            )
    return reasons


def find_outlier_points(residuals: Floats) -> Booleans:
    """(V, C, P): which points have a residual far above the median of their image, and of all images."""
    distances = np.linalg.norm(residuals, axis=-1)
    medians = np.full(distances.shape[:2], np.nanmedian(distances))
    has_points = np.count_nonzero(is_observed(residuals), axis=2) > 0
    medians[has_points] = np.maximum(medians[has_points], np.nanmedian(distances[has_points], axis=1))
    return np.asarray(distances > np.maximum(_MAX_POINT_RATIO * medians, 2 * _NEGLIGIBLE_RESIDUAL)[..., None])
