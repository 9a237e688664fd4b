"""The correlation between the errors of overlapping subsets, and its effect on sums over many points.

An axis of length 2 that is described as "by order" has first-order subsets first, then second-order subsets.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from rtdic import defaults, rig_offset
from rtdic.analysis.interpolation import TINY
from rtdic.arrays import Floats, Integers
from rtdic.field import Field, TimedField

_MAX_SAMPLE_COUNT = 512
"""A sum over all pairs of points is estimated from the pairs of this many points. The value is empirical."""
_TABLE_SIZE = 200

# A match is a weighted mean of the pixels' errors. At first order the weights are uniform. At second order
# they are p(x) + p(y), with p = 1.75 - 3.75 x^2 for x from -1 to 1, which has 3.5 times the variance.
_SECOND_ORDER_VARIANCE = 3.5
_UNIFORM = np.ones(_TABLE_SIZE)
_PARABOLA = 1.75 - 3.75 * ((2 * np.arange(_TABLE_SIZE) + 1) / _TABLE_SIZE - 1) ** 2
_LAGS = np.arange(_TABLE_SIZE + 1) / _TABLE_SIZE
_TABLES = [
    np.append(np.correlate(first, second, "full")[_TABLE_SIZE - 1 :], 0) / _TABLE_SIZE
    for first, second in ((_UNIFORM, _UNIFORM), (_UNIFORM, _PARABOLA), (_PARABOLA, _PARABOLA))
]


def compute_correlation(lag_x: Floats, lag_y: Floats) -> Floats:
    """Return (2, ...): the error correlation by order, for lags in subset widths."""
    uniform_x, mixed_x, parabola_x = (np.interp(np.abs(lag_x), _LAGS, table) for table in _TABLES)
    uniform_y, mixed_y, parabola_y = (np.interp(np.abs(lag_y), _LAGS, table) for table in _TABLES)
    second_order = parabola_x * uniform_y + uniform_x * parabola_y + 2 * mixed_x * mixed_y
    return np.stack([uniform_x * uniform_y, second_order / _SECOND_ORDER_VARIANCE])


def tabulate_correlation(offsets: Integers, subset_size: float) -> Floats:
    """Return (2, K, K): the correlation by order, and by each of K `offsets` in px along y and along x."""
    lag_x, lag_y = np.meshgrid(offsets / subset_size, offsets / subset_size)
    return compute_correlation(lag_x, lag_y)


def get_subset_sizes(field: Field) -> Floats:
    """Return (N,) in px.

    Without `subset_size`, an older recording gets the nominal size. Any other field gets 1, for which the
    errors are independent.
    """
    if field.subset_size is not None:
        return field.subset_size.astype(np.float64)
    return np.full(len(field.points), float(defaults.NOMINAL_SUBSET if isinstance(field, TimedField) else 1))


def get_order_weights(field: Field, indices: Integers) -> Floats:
    """Return (2, n): weights that split a mean over `indices` into its first- and second-order points."""
    weights = np.zeros((2, len(indices)))
    if field.subset_order is not None:
        weights[1] = field.subset_order.take(indices) == 2
    weights[0] = 1 - weights[1]
    return weights / len(indices)


def _get_seam_factor(rigs: Integers) -> int:
    """Return the factor on the variance of a sum. Where two rigs overlap, both list the same point."""
    return 2 if np.ptp(rigs) else 1


class Overlap(NamedTuple):
    """Sums over all pairs (i, j) of n points, by order."""

    mean_factor: Floats
    """(2,): the variance of the points' mean over that of one point."""
    offset_moments: Floats
    """(2, 3, 3): the sum of correlation(i, j) * outer(offset i, offset j), for offsets from the centroid."""


def compute_overlap(field: Field, indices: Integers, overlap_factor: float | None = None) -> Overlap:
    """`overlap_factor`, if not None, is the number of points that share an error, and replaces the model."""
    count = len(indices)
    offsets = np.zeros((count, 3))
    offsets[:, : field.position.shape[1]] = field.position.take(indices, 0)
    offsets -= np.full(count, 1 / count) @ offsets
    if overlap_factor is None and field.rigid_groups:
        overlap_factor = count
    if overlap_factor is not None:
        overlap_factor = min(overlap_factor, count)
        moments = overlap_factor * offsets.T @ offsets
        return Overlap(np.full(2, overlap_factor / count), np.stack([moments, moments]))

    subsets = np.column_stack([field.points.take(indices, 0), get_subset_sizes(field).take(indices)])
    sample, correlations = _correlate_sample(subsets.tobytes())
    sample_offsets = offsets[sample]
    scale = np.vdot(offsets, offsets) / max(float(np.vdot(sample_offsets, sample_offsets)), TINY)
    moments = scale * np.stack([sample_offsets.T @ (correlation @ offsets) for correlation in correlations])
    mean_correlations = [correlation.data.sum() / (len(sample) * count) for correlation in correlations]
    return Overlap(np.minimum(mean_correlations, 1), (moments + moments.transpose(0, 2, 1)) / 2)


@lru_cache(maxsize=4)
def _correlate_sample(packed_subsets: bytes) -> tuple[Integers, list[csr_array]]:
    """Return the indices of a sample of the points, and by order the sample's correlation with all points.

    `packed_subsets` has float64 rows of x, y and size. It is passed as bytes so that it can be a cache key.
    """
    subsets = np.frombuffer(packed_subsets).reshape(-1, 3)
    points = subsets[:, :2]
    sizes = subsets[:, 2]
    sample = np.random.default_rng(0).permutation(len(points))[:_MAX_SAMPLE_COUNT]
    neighbors = KDTree(points).query_ball_point(points[sample], (sizes[sample] + sizes.max()) / 2, p=np.inf)
    rows = np.repeat(np.arange(len(sample)), [len(indices) for indices in neighbors])
    first = sample[rows]
    second = np.concatenate(list(neighbors))
    lags = (points[first] - points[second]).T * 2 / (sizes[first] + sizes[second])
    correlations = _get_seam_factor(rig_offset.get_rig_indices(points)) * compute_correlation(*lags)
    shape = len(sample), len(points)
    return sample, [csr_array((correlation, (rows, second)), shape) for correlation in correlations]


def find_grid_step(points: Floats) -> int:
    """Return the spacing in px of points on a regular grid, of one rig or of several."""
    rigs = rig_offset.get_rig_indices(points)
    rig_points = points[rigs == np.bincount(rigs).argmax()]
    offsets = np.rint(rig_points - rig_points.min(axis=0)).astype(np.int64)
    return max(int(np.gcd.reduce(offsets.ravel())), 1)


def compute_strain_mean_factors(
    field: Field, fitted_indices: Integers, averaged_indices: Integers, window: int
) -> Floats:
    """Return (2, 3): the variance of the mean strain over that of one point, by order and component.

    `fitted_indices` are all points that the strain windows use. The errors of neighboring slopes cancel in
    their mean, so the factors are much lower than those of displacement.
    """
    rigs = rig_offset.get_rig_indices(field.points)
    variances = np.zeros((2, 2, 2))
    for rig in np.unique(rigs[averaged_indices]):
        rig_averaged = averaged_indices[rigs[averaged_indices] == rig]
        rig_fitted = np.union1d(fitted_indices[rigs[fitted_indices] == rig], rig_averaged)
        variances += _sum_slope_variances(field, rig_fitted, rig_averaged, window)
    shear_variances = variances.sum(axis=2, keepdims=True)
    variance_of_sum, sum_of_variances = np.concatenate([variances, shear_variances], axis=2)
    seam_factor = _get_seam_factor(rigs[averaged_indices])
    factors = seam_factor * variance_of_sum / (len(averaged_indices) * np.maximum(sum_of_variances, TINY))
    return np.asarray(np.minimum(factors, 1))


def _compute_weighted_sum_variances(weights: Floats, tables: Floats) -> Floats:
    """Return (order, axis): the variance of a sum of unit errors, for (axis, rows, columns) `weights`."""
    variances = np.empty((len(tables), len(weights)))
    for order_index, table in enumerate(tables):
        for axis, axis_weights in enumerate(weights):
            correlated = cv2.filter2D(axis_weights, -1, table, borderType=cv2.BORDER_CONSTANT)
            variances[order_index, axis] = np.sum(axis_weights * correlated)
    return variances


def _compute_slope_weights(members: Floats, directions: Floats) -> Floats:
    """Return (axis, window, window): the weight of each of a window's `members` in its two slopes."""
    radius = len(members) // 2
    offsets = np.mgrid[-radius : radius + 1, -radius : radius + 1][::-1]
    centroid = (offsets * members).sum(axis=(1, 2), keepdims=True) / members.sum()
    centred = members * (offsets - centroid)
    return np.asarray(directions @ np.linalg.pinv(centred.reshape(2, -1).T)).reshape(centred.shape)


def _sum_slope_variances(
    field: Field, fitted_indices: Integers, averaged_indices: Integers, window: int
) -> Floats:
    """Return (2, order, axis): the variance of the sum of the slopes, and the sum of their variances."""
    fitted_points = field.points[fitted_indices]
    step = find_grid_step(fitted_points)
    radius = window // 2
    nodes = np.rint((field.points - fitted_points.min(axis=0)) / step).astype(np.int64) + radius
    fitted_nodes = nodes[fitted_indices]
    occupancy = np.zeros(fitted_nodes.max(axis=0)[::-1] + radius + 1)
    occupancy[fitted_nodes[:, 1], fitted_nodes[:, 0]] = 1

    subset_size = float(np.median(get_subset_sizes(field)[averaged_indices]))
    max_lag = int(subset_size // step)
    tables = tabulate_correlation(np.arange(-max_lag, max_lag + 1) * step, subset_size)

    # The directions in the image of the field's x and y axes, along which the strain is measured.
    position = field.position[fitted_indices, :2]
    directions = np.linalg.lstsq(position - position.mean(axis=0), fitted_nodes - fitted_nodes.mean(axis=0))[
        0
    ]

    summed_weights = np.zeros((2, *occupancy.shape))
    summed_variances = np.zeros((2, 2))
    cache: dict[bytes, tuple[Floats, Floats]] = {}
    for x, y in nodes[averaged_indices].tolist():
        window_slice = np.s_[..., y - radius : y + radius + 1, x - radius : x + radius + 1]
        members = occupancy[window_slice]
        key = members.tobytes()
        if key not in cache:
            weights = _compute_slope_weights(members, directions)
            cache[key] = weights, _compute_weighted_sum_variances(weights, tables)
        weights, variances = cache[key]
        summed_weights[window_slice] += weights
        summed_variances += variances
    return np.stack([_compute_weighted_sum_variances(summed_weights, tables), summed_variances])
