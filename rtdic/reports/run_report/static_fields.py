"""Detection of fields in which the specimen is at rest, for the noise floor."""

from itertools import combinations_with_replacement

import numpy as np

from rtdic import rig_offset
from rtdic.field import Field, TimedField

# All of these limits are empirical.
_MIN_FIT_POINT_COUNT = 30  # With fewer points, only the RMS displacement is tested.
_MAX_SCATTER_SIGMAS = 3
_MAX_DRIFT_SIGMAS = 10  # Real rigs drift by several sigma.
_MAX_FITTED_VARIANCE_RATIO = 0.2  # The variance of the fitted surface over that of the residual.
_NOISE_FIT_ALLOWANCE = 20  # Divided by the point count, and added: six terms also fit some pure noise.
_REFERENCE_SIGMA_RATIO = 50  # Sigma over displacement, from which an image is a copy of the reference.


def is_reference(field: TimedField) -> bool:
    """Return whether `field` is of the reference image or of a copy of it, and therefore shows no noise."""
    if field.frame == field.zero:
        return True
    if not field.valid.any():
        return False
    median_displacement = np.median(np.abs(field.displacement[field.valid]))
    return bool(median_displacement <= np.median(field.sigma[field.valid]) / _REFERENCE_SIGMA_RATIO)


def is_static(field: TimedField) -> bool:
    """Return whether the displacement is noise: about as large as predicted, with no smooth component."""
    valid_indices = np.flatnonzero(field.valid)
    if not len(valid_indices):
        return False
    # Displacement is a smooth function of the image position only within one rig.
    rig_indices = rig_offset.get_rig_indices(field.points[valid_indices])
    return all(_is_noise(field.take(valid_indices[rig_indices == rig])) for rig in np.unique(rig_indices))


def _is_noise(field: Field) -> bool:
    displacement = field.displacement
    point_count = len(displacement)
    predicted_variance = np.mean(field.sigma**2, axis=0)
    max_variance = _MAX_SCATTER_SIGMAS**2 * predicted_variance
    if point_count < _MIN_FIT_POINT_COUNT:
        return bool(np.all(np.mean(displacement**2, axis=0) < max_variance))

    # The added 1 px avoids a division by zero if all points are in one row or column.
    x, y = ((field.points - field.points.mean(axis=0)) / (field.points.std(axis=0) + 1)).T
    linear_terms = [np.ones(point_count), x, y]
    quadratic_basis = np.column_stack([a * b for a, b in combinations_with_replacement(linear_terms, 2)])
    fitted = quadratic_basis @ np.linalg.lstsq(quadratic_basis, displacement)[0]
    residual_variance = (displacement - fitted).var(axis=0)
    max_variance_ratio = _MAX_FITTED_VARIANCE_RATIO + _NOISE_FIT_ALLOWANCE / point_count
    return bool(
        np.all(fitted.var(axis=0) < max_variance_ratio * residual_variance)
        and np.all(residual_variance < max_variance)
        and np.all(displacement.mean(axis=0) ** 2 < _MAX_DRIFT_SIGMAS**2 * predicted_variance)
    )
