"""Spatial interpolation from measured (support) points to missing (target) points.

The cost for each frame follows the number of missing points, not the total number of points.
"""

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Integers

TINY = 1e-300
"""Added to a denominator that can be 0."""
_MAX_SAMPLE_COUNT = 512
"""The number of support points that estimate a trend. Its noise is then under 0.1 of that of one point."""
_NEIGHBOR_COUNT = 6
"""The number of support points that estimate a target's residual from the trend. The value is empirical."""
_ADJACENT_COUNT = 13
"""On a square grid, a point and all others within 2 steps of it."""
_TREND_RCOND = 1e-4
"""The trend has no slope along a direction in which the support is under 1% as wide as in the others."""


def compute_excess_rms(values: Floats, noise_variance: Floats) -> Floats:
    """Return (k,): the RMS of each column of (n, k) `values` that `noise_variance` does not explain."""
    mean_square = np.full(len(values), 1 / len(values)) @ (values**2 - noise_variance)
    return np.asarray(np.sqrt(np.maximum(mean_square, 0)))


class SupportSelector:
    """Selects the few support points that an interpolation needs, among points at a fixed `position`."""

    def __init__(self, position: Floats) -> None:
        self.position = position
        self._tree = KDTree(position, balanced_tree=False, compact_nodes=False)
        self._shuffled = np.random.default_rng(0).permutation(len(position))
        self._adjacent = np.full((len(position), min(_ADJACENT_COUNT, len(position))), -1, np.int32)
        """The indices of each point's nearest points. A row is -1 until it is first needed."""

    def select_sample(self, support: Booleans) -> Integers:
        """Return the indices of a reproducible random sample of `support`."""
        return self._shuffled[support.take(self._shuffled)][:_MAX_SAMPLE_COUNT]

    def select_border(self, support: Booleans) -> Booleans:
        """Return the mask of the `support` points that are adjacent to a point outside `support`."""
        outside = np.flatnonzero(~support)
        uncached = outside[self._adjacent[outside, 0] < 0]
        if len(uncached):
            ranks = np.arange(self._adjacent.shape[1]) + 1
            self._adjacent[uncached] = self._tree.query(self.position[uncached], ranks)[1]
        border = np.zeros_like(support)
        border[self._adjacent.take(outside, 0)] = True
        return border & support


class Interpolator:
    """A linear trend over a sample of the support, plus the residual of the points nearest to each target.

    Attributes
    ----------
    indices : ndarray of int, shape (m,)
        The points whose values `interpolate` takes, in this order: sample, neighbors, targets.
    sample_rows, target_rows : slice
        The parts of `indices` that are the sample and the targets.
    relative_distance : ndarray, shape (targets, 1)
        The distance from each target to its nearest support point, over the RMS radius of the support.
    """

    def __init__(self, selector: SupportSelector, support: Booleans, targets: Integers) -> None:
        self.support = support
        self.targets = targets
        sample = selector.select_sample(support)
        border = selector.select_border(support)
        border[sample] = False
        candidates = np.concatenate([sample, np.flatnonzero(border)])
        self.indices = np.concatenate([candidates, targets])
        self.sample_rows = slice(len(sample))
        self.target_rows = slice(len(candidates), None)
        self.position = selector.position.take(self.indices, 0)

        tree = KDTree(self.position[: len(candidates)], balanced_tree=False, compact_nodes=False)
        ranks = np.arange(min(_NEIGHBOR_COUNT, len(candidates))) + 1
        distances, nearest = tree.query(self.position[self.target_rows], ranks)
        self._nearest = np.ascontiguousarray(nearest.T)
        distances = np.ascontiguousarray(distances.T)

        offsets = self.position - np.full(len(sample), 1 / len(sample)) @ self.position[self.sample_rows]
        sample_offsets = offsets[self.sample_rows]
        radius = np.sqrt(np.vdot(sample_offsets, sample_offsets) / len(sample)) or distances[0].max() or 1.0
        self.relative_distance: Floats = distances[0, :, None] / radius
        weights = 1 / (distances / radius + 1e-6) ** 2
        self._weights = (weights / weights.sum(axis=0))[:, :, None]
        self._basis = np.column_stack([np.ones(len(offsets)), offsets / radius])
        sample_basis = self._basis[self.sample_rows]
        normal_inverse = np.linalg.pinv(sample_basis.T @ sample_basis, rcond=_TREND_RCOND)
        self._trend_solver = normal_inverse @ sample_basis.T

    def interpolate(self, values: Floats, noise_variance: Floats) -> tuple[Floats, Floats]:
        """Return the values at the targets and their variances, from (m, k) arrays in the order of `indices`.

        The targets' own rows are ignored.
        """
        trend = self._basis @ (self._trend_solver @ values[self.sample_rows])
        residual = values - trend
        neighbor_residual = residual.take(self._nearest, 0)
        neighbor_noise = noise_variance.take(self._nearest, 0).mean(axis=0)
        local_roughness = np.square(neighbor_residual).mean(axis=0) - neighbor_noise
        sample_rms = compute_excess_rms(residual[self.sample_rows], noise_variance[self.sample_rows])
        roughness = np.maximum(local_roughness, sample_rms**2)
        # A residual within the noise is suppressed, so that the noise of a few points is not copied to many.
        signal_fraction = roughness / (roughness + neighbor_noise + TINY)
        correction = signal_fraction * (self._weights * neighbor_residual).sum(axis=0)
        # The factors 2 and 4 are empirical.
        extrapolation = (1 + 2 * self.relative_distance) ** 2
        return trend[self.target_rows] + correction, (roughness + neighbor_noise / 4) * extrapolation
