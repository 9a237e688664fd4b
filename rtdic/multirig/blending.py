"""Kernels that compare and average the displacements of rigs where they overlap."""

import math

import numpy as np

from rtdic.arrays import Floats, Integers
from rtdic.compiled import inline, kernel
from rtdic.geometry.uncertainty import propagate_covariance

# The columns of the result of `compare_displacements`.
SQUARED_DISTANCE = 0
SQUARED_SIGMAS = 1
EXCESS_PX = 2

# The rows of a point's accumulator. With a weight w, an inverse covariance P and a displacement d, rows 0
# to 2 hold the sum of w P, rows 3 to 5 the sum of w^2 P, and row 6 the sum of w P d.
_SQUARED_WEIGHT_ROW = 3
_VALUE_ROW = 6
ACCUMULATOR_SHAPE = 7, 3

_NOISE_TOLERANCE_SIGMAS = 4
_RELATIVE_TOLERANCE = 0.01  # of the displacement. The value is empirical


@inline
def _invert_symmetric(matrix: Floats, inverse: Floats) -> None:
    """Invert a symmetric matrix by its cofactors.

    Parameters
    ----------
    matrix : ndarray, shape (3 or more, 3)
        Only the first three rows are read.
    inverse : ndarray, shape (3, 3)
        Receives the result.
    """
    for row in range(3):
        for column in range(3):
            row1 = (row + 1) % 3
            row2 = (row + 2) % 3
            column1 = (column + 1) % 3
            column2 = (column + 2) % 3
            inverse[row, column] = (
                matrix[row1, column1] * matrix[row2, column2] - matrix[row1, column2] * matrix[row2, column1]
            )
    scale = 1 / (matrix[0, 0] * inverse[0, 0] + matrix[0, 1] * inverse[0, 1] + matrix[0, 2] * inverse[0, 2])
    for row in range(3):
        for column in range(3):
            inverse[row, column] *= scale


@kernel
def compare_displacements(
    displacement: Floats,
    covariance: Floats,
    point_indices: Integers,
    other_displacement: Floats,
    other_indices: Integers,
    pixel_size: float,
) -> Floats:
    """Compare the displacements of one rig's overlap points with those that another rig measured.

    Parameters
    ----------
    displacement : ndarray, shape (N, 3)
        Of all rigs' points, in mm.
    covariance : ndarray, shape (N, 3, 3)
        In mm^2.
    point_indices : ndarray of int, shape (M,)
        The points in the overlap.
    other_displacement : ndarray, shape (M, 3)
        The other rig's displacement, interpolated at those points, in mm.
    other_indices : ndarray of int, shape (M,)
        The other rig's nearest points, which give its covariance.
    pixel_size : float
        In mm.

    Returns
    -------
    ndarray, shape (M, 3)
        The squared distance in mm^2, the same divided by its variance, and the distance in px that exceeds
        the tolerances for noise and for the size of the displacement. NaN if either point is invalid.
    """
    result = np.empty((len(point_indices), 3))
    for sample, point in enumerate(point_indices):
        squared_distance = 0.0
        squared_displacement = 0.0
        variance = 0.0
        for axis in range(3):
            squared_distance += (displacement[point, axis] - other_displacement[sample, axis]) ** 2
            squared_displacement += displacement[point, axis] ** 2
            variance += covariance[point, axis, axis] + covariance[other_indices[sample], axis, axis]
        excess = (
            math.sqrt(squared_distance)
            - _NOISE_TOLERANCE_SIGMAS * math.sqrt(variance)
            - _RELATIVE_TOLERANCE * math.sqrt(squared_displacement)
        )
        result[sample, SQUARED_DISTANCE] = squared_distance
        result[sample, SQUARED_SIGMAS] = squared_distance / variance
        result[sample, EXCESS_PX] = excess / pixel_size
    return result


@inline
def _add_measurement(accumulator: Floats, precision: Floats, displacement: Floats, weight: float) -> None:
    """Add one rig's measurement of one point to that point's accumulator.

    Parameters
    ----------
    accumulator : ndarray, shape (7, 3)
        Modified in place.
    precision : ndarray, shape (3, 3)
        The inverse covariance, in 1/mm^2.
    displacement : ndarray, shape (3,)
        In mm.
    weight : float
    """
    for row in range(3):
        for column in range(3):
            accumulator[row, column] += weight * precision[row, column]
            accumulator[_SQUARED_WEIGHT_ROW + row, column] += weight * weight * precision[row, column]
            accumulator[_VALUE_ROW, row] += weight * precision[row, column] * displacement[column]


@kernel
def accumulate_overlap(
    accumulators: Floats,
    covariance: Floats,
    point_indices: Integers,
    other_displacement: Floats,
    other_indices: Integers,
    other_weights: Floats,
) -> None:
    """Add another rig's valid measurements to the accumulators of one rig's overlap points.

    Parameters
    ----------
    accumulators : ndarray, shape (N, 7, 3)
        Modified in place.
    covariance, point_indices, other_displacement, other_indices
        As for `compare_displacements`.
    other_weights : ndarray, shape (M,)
        The other rig's blending weight at each point.
    """
    precision = np.empty((3, 3))
    for sample, point in enumerate(point_indices):
        if not math.isnan(other_displacement[sample, 0]):
            _invert_symmetric(covariance[other_indices[sample]], precision)
            _add_measurement(
                accumulators[point], precision, other_displacement[sample], other_weights[sample]
            )


@kernel
def blend_displacements(
    accumulators: Floats, displacement: Floats, covariance: Floats, weights: Floats
) -> None:
    """Replace each valid overlap point's displacement and covariance with those of the weighted mean.

    The mean uses full covariances, because one rig's imprecise depth axis is a precise axis of its neighbour.

    Parameters
    ----------
    accumulators : ndarray, shape (N, 7, 3)
        The other rigs' measurements, from `accumulate_overlap`. Modified in place.
    displacement : ndarray, shape (N, 3)
        In mm. Modified in place.
    covariance : ndarray, shape (N, 3, 3)
        In mm^2. Modified in place.
    weights : ndarray, shape (N,)
        The blending weight of each point's own rig.
    """
    inverse = np.empty((3, 3))
    for point, accumulator in enumerate(accumulators):
        if not accumulator[0, 0] > 0 or math.isnan(displacement[point, 0]):
            continue
        _invert_symmetric(covariance[point], inverse)
        _add_measurement(accumulator, inverse, displacement[point], weights[point])
        _invert_symmetric(accumulator, inverse)
        for row in range(3):
            displacement[point, row] = (
                inverse[row, 0] * accumulator[_VALUE_ROW, 0]
                + inverse[row, 1] * accumulator[_VALUE_ROW, 1]
                + inverse[row, 2] * accumulator[_VALUE_ROW, 2]
            )
            for column in range(3):
                total = 0.0
                for i in range(3):
                    for j in range(3):
                        total += (
                            inverse[row, i] * accumulator[_SQUARED_WEIGHT_ROW + i, j] * inverse[column, j]
                        )
                covariance[point, row, column] = total


def blend_common_covariance(
    common_covariance: Floats, covariance: Floats, targets: Integers, sources: Integers, weights: Floats
) -> None:
    """Replace the common covariance of overlap points with that of their weighted means.

    The errors of different rigs are independent.

    Parameters
    ----------
    common_covariance : ndarray, shape (N, 3, 3)
        In mm^2. Modified in place.
    covariance : ndarray, shape (N, 3, 3)
        The total covariance before `blend_displacements`, in mm^2.
    targets, sources : ndarray of int, shape (M,)
        For each term of a mean, the point that receives it and the valid point that gives its covariances.
        A target's own measurement is one of its terms.
    weights : ndarray, shape (M,)
        The blending weight of each term.
    """
    blended_indices, rows = np.unique(targets, return_inverse=True)
    precisions = weights[:, None, None] * np.linalg.inv(covariance[sources])
    precision_sums = np.zeros((len(blended_indices), 3, 3))
    np.add.at(precision_sums, rows, precisions)
    common_sums = np.zeros_like(precision_sums)
    np.add.at(common_sums, rows, propagate_covariance(precisions, common_covariance[sources]))
    common_covariance[blended_indices] = propagate_covariance(np.linalg.inv(precision_sums), common_sums)
