"""Sampling of one quantity and its uncertainty at every point of a region, with missing points estimated."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from rtdic import rig_offset
from rtdic.analysis import error_correlation
from rtdic.analysis.imputation import ImputedPoints, Imputer, ValueKind, find_measurable
from rtdic.analysis.interpolation import TINY
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.strain import Strain

STRAIN_QUANTITIES = ("exx", "eyy", "exy", "major", "minor", "von_mises")
BOUND_SIGMAS = 3.0
"""The number of sigmas that is taken as the bound of the error of a missing point's estimate."""
_COLUMNS = {"u": 0, "v": 1, "w": 2, "exx": 0, "eyy": 1, "exy": 2, "temperature": 0}
"""The column in the result of `get_components`, for each quantity that is one component."""


class _NormQuantity(NamedTuple):
    """The quantity `linear` . x + `sign` * sqrt(x . `quadratic` . x) of the components x."""

    linear: Floats
    sign: int
    quadratic: Floats


_MOHR_CENTRE = np.array([0.5, 0.5, 0])
_MOHR_SQUARED_RADIUS = np.array([[0.25, -0.25, 0], [-0.25, 0.25, 0], [0, 0, 1]])
_NORM_QUANTITIES = {
    "magnitude": _NormQuantity(np.zeros(3), 1, np.eye(3)),
    "major": _NormQuantity(_MOHR_CENTRE, 1, _MOHR_SQUARED_RADIUS),
    "minor": _NormQuantity(_MOHR_CENTRE, -1, _MOHR_SQUARED_RADIUS),
    "von_mises": _NormQuantity(np.zeros(3), 1, np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]) * 4 / 3),
}


class RegionSample(NamedTuple):
    """One quantity at the n points of a region. All arrays have shape (n,)."""

    values: Floats
    noise_sigma: Floats
    common_sigma: Floats
    """The error that averaging does not reduce: a removed rigid motion, and the bias of a norm from noise."""
    imputation_sigma: Floats | None
    """The error of the estimates of missing points. None if no point is missing."""
    mean_variance: float
    """The variance of the mean of `values` that results from `noise_sigma`."""


def get_components(field: Field, strain: Strain | None, quantity: str) -> tuple[Floats, Floats]:
    """Return the (N, k) values from which `quantity` is computed, and their sigmas."""
    if quantity == "temperature":
        if field.temperature is None or field.temperature_sigma is None:
            raise InputError("A gauge of temperature needs a thermal camera.")
        return field.temperature[:, None], field.temperature_sigma[:, None]
    if quantity not in STRAIN_QUANTITIES:
        return field.displacement, field.sigma
    if strain is None:
        raise InputError(f"A gauge of {quantity} needs the field's strain, but `strain` is None.")
    return strain.tensor, strain.sigma


def _compute_norm_quantity(definition: _NormQuantity, points: ImputedPoints) -> tuple[Floats, Floats, Floats]:
    """Return the (n,) values, the (n, k) variance from each component, and the (n,) bias from noise."""
    component_count = points.values.shape[1]
    linear = definition.linear[:component_count]
    quadratic = definition.quadratic[:component_count, :component_count]
    weighted = points.values @ quadratic
    squared_norm = np.maximum(np.einsum("nk,nk->n", weighted, points.values), 1e-200)
    norm = np.sqrt(squared_norm)
    gradient = weighted / norm[:, None]
    variance = points.noise_sigma**2
    total_variance = variance @ quadratic.diagonal()
    # Noise that is perpendicular to a vector increases its norm. Near zero, parallel noise does too.
    transverse_variance = total_variance - np.einsum("nk,nk->n", gradient**2, variance)
    transverse_bias = transverse_variance / np.sqrt(4 * squared_norm + total_variance)
    near_zero_bias = np.sqrt(total_variance) * (total_variance / (total_variance + squared_norm)) ** 2
    values = points.values @ linear + definition.sign * norm
    return values, (linear + definition.sign * gradient) ** 2 * variance, transverse_bias + near_zero_bias


class _WindowGrid:
    """The grid as an image, to find the strain windows that lack points. The rigs' grids are side by side."""

    def __init__(
        self, points: Floats, measurable_indices: Integers, region_indices: Integers, step: int, window: int
    ) -> None:
        indices = np.union1d(measurable_indices, region_indices)
        rigs = rig_offset.get_rig_indices(points[indices])
        nodes = np.zeros((len(points), 2), np.int64)
        first_column = 0
        for rig in np.unique(rigs):
            rig_indices = indices[rigs == rig]
            offsets = points[rig_indices] - points[rig_indices].min(axis=0)
            nodes[rig_indices] = np.rint(offsets / step) + (first_column, 0)
            first_column = nodes[rig_indices, 0].max() + window
        column_count, row_count = nodes.max(axis=0) + 1
        flat_nodes = nodes[:, 1] * column_count + nodes[:, 0]
        self._shape = row_count, column_count
        self._measurable_nodes = flat_nodes[measurable_indices]
        self._region_nodes = flat_nodes[region_indices]
        self._footprint = np.ones((window, window), np.uint8)

    def find_partial_windows(self, valid: Booleans) -> Booleans:
        """Return a mask of the region's points, from the mask of the measurable points that are `valid`."""
        missing = np.zeros(self._shape, np.uint8)
        missing.put(self._measurable_nodes[~valid], 1)
        return np.asarray(cv2.dilate(missing, self._footprint).take(self._region_nodes) != 0)


class RegionSampler:
    """Samples `quantity` at `indices` of successive fields. See `compute_overlap` for `overlap_factor`."""

    def __init__(
        self,
        field: Field,
        strain: Strain | None,
        indices: Integers,
        quantity: str,
        overlap_factor: float | None,
    ) -> None:
        self.indices = indices
        self._quantity = quantity
        self._overlap_factor = overlap_factor
        self._first_field = field
        self._kind: ValueKind = "temperature" if quantity == "temperature" else "displacement"
        if strain is not None and quantity in STRAIN_QUANTITIES:
            self._kind = "strain"
            self._measurable_indices = np.flatnonzero(find_measurable(field))
            self._step = error_correlation.find_grid_step(field.points[self._measurable_indices])
            self._window = strain.window or self._infer_window(field, strain)
        self._imputer = Imputer(self._kind)

    def _infer_window(self, field: Field, strain: Strain) -> int:
        """Return the width of the strain window in points, for older recordings, which do not store it."""
        subset_size = float(np.median(error_correlation.get_subset_sizes(field)))
        return max(2 * round((strain.gauge_size - subset_size) / self._step / 2) + 1, 3)

    def clear_history(self) -> None:
        self._imputer = Imputer(self._kind)

    @cached_property
    def _mean_factors(self) -> Floats:
        """The variance of the mean over that of one point, by order and component. Shape (2, 1) or (2, 3)."""
        field = self._first_field
        if self._kind == "strain" and self._overlap_factor is None and not field.rigid_groups:
            return error_correlation.compute_strain_mean_factors(
                field, self._measurable_indices, self.indices, self._window
            )
        factors = error_correlation.compute_overlap(field, self.indices, self._overlap_factor).mean_factor
        return np.full((2, 1), factors[0]) if self._kind == "temperature" else factors[:, None]

    @cached_property
    def _window_grid(self) -> _WindowGrid:
        points = self._first_field.points
        return _WindowGrid(points, self._measurable_indices, self.indices, self._step, self._window)

    def find_measured(self, field: Field, strain: Strain | None) -> Booleans:
        """Return the mask of the region's points that have a value."""
        components, _ = get_components(field, strain, self._quantity)
        return np.asarray(~np.isnan(components[:, 0].take(self.indices)) & field.valid.take(self.indices))

    def read_sample(self, field: Field, strain: Strain | None, measured: Booleans) -> RegionSample:
        """`measured` is the result of `find_measured`, and must contain at least one point."""
        components, noise_sigma = (
            array.take(self.indices, 0) for array in get_components(field, strain, self._quantity)
        )
        common_sigma = np.zeros_like(noise_sigma)
        if self._kind == "displacement" and field.common_sigma is not None:
            common_sigma = field.common_sigma.take(self.indices, 0)
            noise_sigma = np.sqrt(np.maximum(noise_sigma**2 - common_sigma**2, 0))
        points = self._impute_missing(field, components, noise_sigma, measured)
        order_weights = error_correlation.get_order_weights(field, self.indices)
        if self._quantity in _COLUMNS:
            return self._sample_component(points, common_sigma, order_weights)
        return self._sample_norm(points, common_sigma, order_weights)

    def _sample_component(
        self, points: ImputedPoints, common_sigma: Floats, order_weights: Floats
    ) -> RegionSample:
        column = _COLUMNS[self._quantity]
        noise_sigma = points.noise_sigma[:, column]
        factors = self._mean_factors[:, column % self._mean_factors.shape[1]]
        return RegionSample(
            values=points.values[:, column],
            noise_sigma=noise_sigma,
            common_sigma=common_sigma[:, column],
            imputation_sigma=None if points.imputation_sigma is None else points.imputation_sigma[:, column],
            mean_variance=float(factors @ (order_weights @ noise_sigma**2)),
        )

    def _sample_norm(
        self, points: ImputedPoints, common_sigma: Floats, order_weights: Floats
    ) -> RegionSample:
        values, variances, bias = _compute_norm_quantity(_NORM_QUANTITIES[self._quantity], points)
        ones = np.ones(variances.shape[1])  # A product with ones is faster than a sum along a short axis.
        imputation_sigma = points.imputation_sigma
        return RegionSample(
            values=values,
            noise_sigma=np.sqrt(variances @ ones),
            common_sigma=np.sqrt(bias**2 + np.einsum("nk,nk->n", common_sigma, common_sigma)),
            imputation_sigma=None if imputation_sigma is None else np.sqrt(imputation_sigma**2 @ ones),
            mean_variance=float(np.sum(self._mean_factors * (order_weights @ variances))),
        )

    def _impute_missing(
        self, field: Field, components: Floats, noise_sigma: Floats, measured: Booleans
    ) -> ImputedPoints:
        """Estimate the missing points, and correct the points whose strain window is partial.

        A partial window gives the strain of another position. That is still a measurement, and can be the
        highest, so it must remain within the bounds of the result.
        """
        position = field.position.take(self.indices, 0)
        partial = measured & self._find_partial_windows(field)
        if not partial.any():
            return self._imputer.impute_missing(position, components, noise_sigma, measured)
        if 2 * np.count_nonzero(partial) > np.count_nonzero(measured):
            # Too few windows are complete to estimate the others, whose sigma is then the deviation.
            points = self._imputer.impute_missing(position, components, noise_sigma, measured)
            deviation = np.std(components[measured], axis=0)
            other_sigma = 0.0 if points.imputation_sigma is None else points.imputation_sigma
            return points._replace(imputation_sigma=np.where(partial[:, None], deviation, other_sigma))
        points = self._imputer.impute_missing(position, components, noise_sigma, measured & ~partial)
        return _blend_measurements(points, components, noise_sigma, np.flatnonzero(partial))

    def _find_partial_windows(self, field: Field) -> Booleans:
        """Return the mask of the region's points whose strain window lacks a measurable point."""
        if self._kind == "strain":
            valid = field.valid.take(self._measurable_indices)
            if not valid.all():
                return self._window_grid.find_partial_windows(valid)
        return np.zeros(len(self.indices), bool)


def _blend_measurements(
    points: ImputedPoints, components: Floats, noise_sigma: Floats, rows: Integers
) -> ImputedPoints:
    """Move the estimates at `rows` towards `components`, as far as their sigma explains the difference."""
    assert points.imputation_sigma is not None
    estimate = points.values.take(rows, 0)
    variance = points.imputation_sigma.take(rows, 0) ** 2
    difference = components.take(rows, 0) - estimate
    difference_variance = (difference / BOUND_SIGMAS) ** 2
    weight = variance / (variance + difference_variance + noise_sigma.take(rows, 0) ** 2 + TINY)
    values = points.values.copy()
    values[rows] = estimate + weight * difference
    imputation_sigma = points.imputation_sigma.copy()
    imputation_sigma[rows] = np.sqrt(variance + difference_variance)
    return points._replace(values=values, imputation_sigma=imputation_sigma)
