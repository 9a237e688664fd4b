"""The values of area and pose gauges, with variances that include noise, bias and missing points."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from rtdic.analysis.body_fit import BodyPose, expand_rotation, get_rotation_axes
from rtdic.analysis.interpolation import TINY
from rtdic.analysis.region_sampling import BOUND_SIGMAS, RegionSample
from rtdic.arrays import Floats, Integers
from rtdic.field import Field

Estimate = tuple[float, float]
"""A value and its variance."""

_SQUARE_DEGREES_PER_SQUARE_RADIAN = np.degrees(1) ** 2


def _compute_noise_bias(rms: float, noise_variance: float) -> float:
    """Return the amount by which noise has increased a measured `rms`."""
    return rms - math.sqrt(max(rms**2 - noise_variance, 0))


def estimate_mean_and_deviation(sample: RegionSample) -> tuple[Estimate, Estimate]:
    count = len(sample.values)
    mean = sample.values.mean()
    deviation = math.sqrt(np.square(sample.values - mean).sum() / count)
    mean_variance = sample.mean_variance + (sample.common_sigma.sum() / count) ** 2
    noise_bias = _compute_noise_bias(deviation, float(sample.noise_sigma @ sample.noise_sigma) / count)
    deviation_variance = mean_variance + noise_bias**2
    imputation_sigma = sample.imputation_sigma
    if imputation_sigma is not None:
        mean_variance += imputation_sigma.mean() ** 2
        # The largest deviation results if each missing point is at its bound, on the side away from the mean.
        distance = np.abs(sample.values - mean)
        increase = BOUND_SIGMAS * np.mean(imputation_sigma * (2 * distance + BOUND_SIGMAS * imputation_sigma))
        deviation_variance += ((math.sqrt(deviation**2 + increase) - deviation) / BOUND_SIGMAS) ** 2
    return (mean, mean_variance), (deviation, deviation_variance)


def estimate_order_statistic(sample: RegionSample, rank: int) -> Estimate:
    """Return the value at `rank`, where 0 is the lowest.

    The variance includes the possibility that a missing point has this rank.
    """
    index = np.argpartition(sample.values, rank)[rank]
    value = sample.values[index]
    variance = sample.noise_sigma[index] ** 2 + sample.common_sigma[index] ** 2
    if sample.imputation_sigma is not None:
        margin = BOUND_SIGMAS * sample.imputation_sigma
        lower_bound = np.partition(sample.values - margin, rank)[rank]
        upper_bound = np.partition(sample.values + margin, rank)[rank]
        variance += (max(value - lower_bound, upper_bound - value) / BOUND_SIGMAS) ** 2
    return value, variance


def estimate_translation(pose: BodyPose, field: Field, indices: Integers) -> list[Estimate]:
    """Return each component of the translation of `pose`, which was fitted to `field` at `indices`."""
    variance = pose.translation_variance
    if field.common_sigma is not None:
        variance = variance + field.common_sigma[indices].mean(axis=0) ** 2
    return list(zip(pose.motion.translation, variance, strict=True))


def estimate_angles(pose: BodyPose, field: Field, indices: Integers) -> list[Estimate]:
    """Return the rotation vector of `pose` in degrees: three components in 3D, and one in 2D."""
    rotation = expand_rotation(pose.motion.rotation)
    rotation_axes = get_rotation_axes(len(pose.motion.rotation))
    angles = Rotation.from_matrix(rotation).as_rotvec(degrees=True)
    variance = (
        rotation @ pose.rotation_covariance @ rotation.T
    ).diagonal() * _SQUARE_DEGREES_PER_SQUARE_RADIAN
    if field.common_sigma is not None:
        variance += _SQUARE_DEGREES_PER_SQUARE_RADIAN * _bound_common_angle_variance(field, indices)
    return list(zip(angles[rotation_axes], variance[rotation_axes], strict=True))


def _bound_common_angle_variance(field: Field, body_indices: Integers) -> Floats:
    """Return (3,) in radians squared: the largest variance of rotation that `common_sigma` allows.

    If the common error is a rigid motion of the whole field, all valid points limit its rotation. Otherwise
    only the valid points of `body_indices` do.
    """
    assert field.common_sigma is not None
    valid = field.valid
    indices = np.flatnonzero(valid) if field.is_common_error_rigid else body_indices[valid[body_indices]]
    position = field.position.take(indices, 0)
    weights = np.full(len(indices), 1 / len(indices))
    perpendicular = 1 - np.eye(3)[: position.shape[1]]
    variance = weights @ field.common_sigma.take(indices, 0) ** 2 @ perpendicular
    squared_radius = weights @ (position - weights @ position) ** 2 @ perpendicular
    return np.asarray(variance / np.maximum(squared_radius, TINY))


def estimate_misfit(pose: BodyPose) -> Estimate:
    """Return the RMS distance of the points from the fitted rigid body."""
    points = pose.points
    count = len(points.position)
    residual = pose.motion.apply_inverse(points.position + points.values) - points.position
    misfit = math.sqrt(np.sum(residual**2) / count)
    noise_bias = _compute_noise_bias(misfit, float(np.vdot(points.noise_sigma, points.noise_sigma)) / count)
    variance = pose.translation_variance.sum() + noise_bias**2
    if points.imputation_sigma is not None:
        variance += np.sum(points.imputation_sigma**2) / count
    return misfit, variance
