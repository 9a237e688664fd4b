"""Automatic selection of first or second order for each subset, from the curvature of the field.

First order has a bias of (width^2 - 1) / 24 times the Laplacian of the displacement. Second order does not
have this bias, but has 3.5 times the variance.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Integers, Records
from rtdic.compiled import kernel
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.solver.tracks import FIRST, INITIAL_BASELINE, VALID

# Biases are in units of the first-order sigma. Only the first value is derived; the others are empirical.
_SWITCH_UP_BIAS = 1.6  # sqrt(3.5 - 1), at which both orders have the same mean squared error
_SWITCH_DOWN_BIAS = 1.0
_SWITCH_DOWN_DELAY = 3  # consecutive frames with a low bias before a switch to first order
_SHARPENING = 0.45  # the weight of the difference from each neighbour's bias
_SHARPENING_THRESHOLD = 0.8  # the fraction of the switching threshold above which the bias is sharpened
_MIN_SIGMA = 0.0012  # px; a smaller bias does not justify a switch


class OrderSelector:
    """Selects and switches the orders of one matcher's subsets."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        points = matcher.layout.points
        sizes = matcher.layout.sizes[:, None]
        # The curvature is estimated from the gradients of points about half a subset away on each side.
        tree = KDTree(points)
        own_indices = np.arange(len(points))[:, None]
        grid_step = np.minimum(tree.query(points, k=[2])[0], 1.5 * sizes)
        targets = points[:, None] + np.maximum(sizes / 2, grid_step)[:, :, None] * [
            (-1, 0),
            (1, 0),
            (0, -1),
            (0, 1),
        ]
        distance, nearest = tree.query(targets)
        self._axis_neighbours = np.where(distance <= np.maximum(sizes, grid_step) / 2, nearest, own_indices)
        self._first_order_variances = matcher.subsets["covariance"][:, ::2].copy()
        self._low_bias_counts = np.zeros(len(points), np.int64)
        self.select_second_order()  # compiles or loads the kernels before the first frame

    def select_second_order(self) -> Booleans:
        """Return which points should use second order. Call it once per frame, as it counts frames."""
        matcher = self._matcher
        bias = _estimate_first_order_bias(
            matcher.subsets, matcher.tracks, self._axis_neighbours, self._first_order_variances
        )
        return _select_second_order(matcher.term_counts, bias, self._axis_neighbours, self._low_bias_counts)

    def filter_switchable(self, points: Integers) -> Integers:
        """Return the `points` that use their first reference, and whose subset is valid in both orders."""
        matcher = self._matcher
        uses_first_reference = matcher.tracks["against"][points] == FIRST
        return np.asarray(
            points[uses_first_reference & (matcher.alternate_subsets["status"][points] == VALID)]
        )

    def switch_orders(self, points: Integers) -> None:
        """Switch `points` to their other order, and match the valid ones again."""
        matcher = self._matcher
        tracks = self._matcher.tracks
        matcher.swap_order(points)
        tracks["warp"][points, :, 3:] = tracks["velocity"][points, :, 3:] = 0
        tracks["baseline"][points] = INITIAL_BASELINE
        matcher.track_points(points[matcher.status[points] == VALID])


@kernel
def _estimate_first_order_bias(
    subsets: Records, tracks: Records, axis_neighbours: Integers, first_order_variances: Floats
) -> Floats:
    """Estimate the bias that each point has, or would have, with a first-order shape function.

    Invalid points also get an estimate from their neighbours, because curvature may be why they failed.

    Parameters
    ----------
    subsets : SUBSET array, shape (N,)
        The subset of each point.
    tracks : TRACK array, shape (N,)
        The track of each point.
    axis_neighbours : ndarray of int, shape (N, 4)
        The indices of the points to the left, right, top and bottom, or the point's own index.
    first_order_variances : ndarray, shape (N, 2)
        The first-order variances of u and v in px^2, for a residual variance of 1.

    Returns
    -------
    ndarray, shape (N, 2)
        The bias of u and v in units of the first-order sigma. NaN if too few neighbours are valid.
    """
    bias = np.full((len(subsets), 2), np.nan)
    for index, subset in enumerate(subsets):
        u = v = noise = axis_count = 0.0
        for axis in range(2):
            before = axis_neighbours[index, 2 * axis]
            after = axis_neighbours[index, 2 * axis + 1]
            before = before if tracks[before].status == VALID else index
            after = after if tracks[after].status == VALID else index
            span = subsets[after].y - subsets[before].y if axis else subsets[after].x - subsets[before].x
            if span >= 0.8 * subset.radius and tracks[before].status == tracks[after].status == VALID:
                u += (tracks[after].warp[0, 1 + axis] - tracks[before].warp[0, 1 + axis]) / span
                v += (tracks[after].warp[1, 1 + axis] - tracks[before].warp[1, 1 + axis]) / span
                # A short span amplifies the noise in the curvature, which must not be taken for
                # deformation.
                noise_factor = max(2 * subset.radius / span, 1.0)
                noise += (tracks[before].noise + tracks[after].noise) / 2 * noise_factor**2
                axis_count += 1
        if axis_count:
            bias_factor = subset.radius * (subset.radius + 1) / 6
            for axis, curvature in enumerate((u, v)):
                coefficients = tracks[index].warp[axis]  # stretching the image also stretches the errors
                stretch = (coefficients[1] + (axis == 0)) ** 2 + (coefficients[2] + (axis == 1)) ** 2
                sigma = math.sqrt(noise / axis_count * first_order_variances[index, axis] * stretch)
                bias[index, axis] = bias_factor * curvature / max(sigma, _MIN_SIGMA)
    return bias


@kernel
def _select_second_order(
    term_counts: Integers, bias: Floats, axis_neighbours: Integers, low_bias_counts: Integers
) -> Booleans:
    """Select the order of each point, with hysteresis.

    Gradients are averages over a subset, so they underestimate a localised curvature. To compensate, the
    bias is sharpened against the neighbours' biases, but only where it exceeds the noise.

    Parameters
    ----------
    term_counts : ndarray of int, shape (N,)
        Each point's current number of terms, 3 or 6.
    bias : ndarray, shape (N, 2)
        The result of `_estimate_first_order_bias`.
    axis_neighbours : ndarray of int, shape (N, 4)
        The indices of the points to the left, right, top and bottom.
    low_bias_counts : ndarray of int, shape (N,)
        The number of consecutive frames with a low bias, which is updated.

    Returns
    -------
    ndarray of bool, shape (N,)
        Whether each point should use second order.
    """
    is_second_order: Booleans = term_counts == 6
    for index in range(len(term_counts)):
        if math.isnan(bias[index, 0]):
            continue
        is_curved = False
        threshold = _SWITCH_DOWN_BIAS if is_second_order[index] else _SWITCH_UP_BIAS
        for axis in range(2):
            sharpened = own_bias = bias[index, axis]
            if abs(own_bias) > _SHARPENING_THRESHOLD * threshold:
                for neighbour in axis_neighbours[index]:
                    sharpened += (
                        0.0
                        if math.isnan(bias[neighbour, axis])
                        else _SHARPENING * (own_bias - bias[neighbour, axis])
                    )
                is_curved |= max(abs(own_bias), abs(sharpened)) > threshold
        low_bias_counts[index] = 0 if is_curved else low_bias_counts[index] + 1
        is_second_order[index] = is_curved or (
            is_second_order[index] and low_bias_counts[index] < _SWITCH_DOWN_DELAY
        )
    return is_second_order
