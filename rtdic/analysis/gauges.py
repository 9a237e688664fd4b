"""Virtual gauges, which reduce a field to a few values with their uncertainties."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from rtdic import defaults
from rtdic.analysis import region_statistics
from rtdic.analysis.body_fit import BodyFitter
from rtdic.analysis.imputation import find_measurable
from rtdic.analysis.region_sampling import STRAIN_QUANTITIES, RegionSample, RegionSampler, get_components
from rtdic.analysis.region_statistics import Estimate
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.errors import InputError
from rtdic.field import CELSIUS, Field, Reading
from rtdic.planning.region import is_inside_polygon
from rtdic.status import Status
from rtdic.strain import Strain

Pixel = tuple[float, float]
Quantity = Literal[
    "u", "v", "w", "magnitude", "exx", "eyy", "exy", "major", "minor", "von_mises", "temperature"
]

_COMPONENTS = ("u", "v", "w")
_POINT_TOLERANCE = 1e-6
"""The distance in px within which a tracked point counts as a gauge's point. It allows for rounding only."""
_MIN_FIELD_POINT_COUNT = 3


class Gauge(ABC):
    """The base class of all gauges.

    Coordinates are in px in camera 1's reference image. Use one gauge object for the fields of one run.
    """

    _last_geometry: tuple[Floats, Floats] | None = None
    """The `points` and `position` of the last field."""
    _indices: Integers
    """The indices of the gauge's points in the field."""

    def read(self, field: Field, strain: Strain | None = None) -> Reading:
        """Evaluate the gauge on the next field of a run.

        Parameters
        ----------
        field : Field
        strain : Strain, optional
            The strain of `field`. Only an `AreaGauge` of a strain quantity needs it.

        Returns
        -------
        Reading
            If it is not valid, its values are NaN and its status gives the reason.

        Raises
        ------
        InputError
            If `field` lacks the points or the quantity that the gauge needs.
        """
        if not self._is_selection_current(field):
            self._indices = self._select_points(field)
        self._last_geometry = field.points, field.position
        units = self.get_units(field.unit, field.displacement.shape[1])
        estimates = self._estimate_values(field, strain)
        if isinstance(estimates, Status):
            return Reading(estimates, dict.fromkeys(units, math.nan), dict.fromkeys(units, math.nan), units)
        values = {name: float(value) for name, (value, _) in zip(units, estimates, strict=True)}
        sigmas = {name: math.sqrt(variance) for name, (_, variance) in zip(units, estimates, strict=True)}
        return Reading(Status.VALID, values, sigmas, units)

    def _is_selection_current(self, field: Field) -> bool:
        """Return False for other points, or for a new reference in which a selected point has no position."""
        if self._last_geometry is None:
            return False
        points, position = self._last_geometry
        if points is not field.points and not np.array_equal(points, field.points):
            return False
        return position is field.position or not np.isnan(field.position[:, 0].take(self._indices)).any()

    @abstractmethod
    def _select_points(self, field: Field) -> Integers:
        """Return the indices of the gauge's points in `field`."""

    @abstractmethod
    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        """Return the unit of each value by name, for fields with this unit and number of components."""

    @abstractmethod
    def _estimate_values(self, field: Field, strain: Strain | None) -> list[Estimate] | Status:
        """Return the values in the order of `get_units`, or the reason why the gauge is not valid."""


class PointBasedGauge(Gauge):
    """A gauge that has its own subsets. It is valid only if all of them are."""

    _ignores_rigid_motion = False

    @property
    @abstractmethod
    def points(self) -> Floats:
        """The centres of the gauge's subsets in px, shape (n, 2). They must be among the tracked points."""

    @abstractmethod
    def _estimate_from_points(
        self, position: Floats, displacement: Floats, covariance: Floats
    ) -> list[Estimate]:
        """Return the values, from arrays with one row for each of `points`."""

    def _select_points(self, field: Field) -> Integers:
        distances = np.abs(field.points - self.points[:, None]).sum(axis=2)
        if distances.min(axis=1).max() > _POINT_TOLERANCE:
            raise InputError(
                f"The field lacks points of {self}. Add the gauge's `points` to those of the tracker."
            )
        return np.asarray(distances.argmin(axis=1))

    def _estimate_values(self, field: Field, strain: Strain | None) -> list[Estimate] | Status:
        status = max(field.status.take(self._indices).tolist())
        if status != Status.VALID:
            return Status(status)
        if self._ignores_rigid_motion and field.common_sigma is not None:
            covariance = field.take(self._indices).remove_common_sigma().get_covariance()
        else:
            covariance = field.get_covariance().take(self._indices, 0)
        return self._estimate_from_points(
            field.position.take(self._indices, 0), field.displacement.take(self._indices, 0), covariance
        )


@dataclass
class PointGauge(PointBasedGauge):
    """The displacement of one point. Its values are "u", "v" and, in 3D, "w", in the field's unit.

    Parameters
    ----------
    at : (float, float)
        x and y in px.
    """

    at: Pixel

    @property
    def points(self) -> Floats:
        return np.array([self.at], np.float64)

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        return dict.fromkeys(_COMPONENTS[:axis_count], length_unit)

    def _estimate_from_points(
        self, position: Floats, displacement: Floats, covariance: Floats
    ) -> list[Estimate]:
        return list(zip(displacement[0].tolist(), covariance[0].diagonal().tolist(), strict=True))


@dataclass
class Extensometer(PointBasedGauge):
    """The straight-line distance between two points.

    Its values are "length" and "elongation" in the field's unit, and "strain", which is the elongation over
    the initial length.

    Parameters
    ----------
    start, end : (float, float)
        x and y in px. They must be at least 1 px apart.
    """

    start: Pixel
    end: Pixel
    _ignores_rigid_motion = True

    def __post_init__(self) -> None:
        if math.dist(self.start, self.end) < 1:
            raise InputError(
                "A gauge's start and end must be apart by at least 1 px, "
                f"not at {tuple(self.start)} and {tuple(self.end)}."
            )

    @property
    def points(self) -> Floats:
        return np.array([self.start, self.end], np.float64)

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        return {"length": length_unit, "elongation": length_unit, "strain": "1"}

    def _estimate_from_points(
        self, position: Floats, displacement: Floats, covariance: Floats
    ) -> list[Estimate]:
        initial_span = position[1] - position[0]
        span = initial_span + displacement[1] - displacement[0]
        initial_length = math.hypot(*initial_span.tolist())
        length = math.hypot(*span.tolist())
        variance = span.dot(covariance[0] + covariance[1]).dot(span) / length**2
        return [
            (length, variance),
            (length - initial_length, variance),
            (length / initial_length - 1, variance / initial_length**2),
        ]


class _CrackGeometry(NamedTuple):
    """The vector between a crack gauge's ends, resolved across and along the crack."""

    normal: Floats
    tangent: Floats
    normal_distance: float
    tangent_distance: float
    baseline_length: float
    """The summed length of the two lines, one on each side of the crack, that give `tangent`."""


def _measure_crack(position: Floats) -> _CrackGeometry:
    """`position` has one row for each of `CrackGauge.points`."""
    span = position[1] - position[0]
    baseline = position[2] + position[3] - position[4] - position[5]
    baseline_length = float(np.linalg.norm(baseline))
    tangent_distance = span @ baseline / baseline_length
    normal_span = span - tangent_distance * baseline / baseline_length
    normal_distance = float(np.linalg.norm(normal_span))
    normal = normal_span / normal_distance
    tangent = baseline / baseline_length
    return _CrackGeometry(normal, tangent, normal_distance, tangent_distance, baseline_length)


@dataclass
class CrackGauge(Extensometer):
    """The relative displacement of a crack's faces: "opening" and "sliding", in the field's unit.

    Parameters
    ----------
    start, end : (float, float)
        x and y in px of two points on opposite sides of the crack, each at least half a subset from it.
    reach : float, default 31
        The distance in px along the crack from each end to two more points. These give the current direction
        of the crack, so that rotation of the specimen is not measured as sliding.
    """

    reach: float = float(defaults.NOMINAL_SUBSET)

    @property
    def points(self) -> Floats:
        ends = super().points
        x, y = (ends[1] - ends[0]) / math.dist(self.start, self.end) * self.reach
        return np.vstack([ends, ends + (y, -x), ends - (y, -x)])

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        return {"opening": length_unit, "sliding": length_unit}

    def _estimate_from_points(
        self, position: Floats, displacement: Floats, covariance: Floats
    ) -> list[Estimate]:
        initial = _measure_crack(position)
        current = _measure_crack(position + displacement)
        normal = current.normal
        tangent = current.tangent
        span_covariance = covariance[0] + covariance[1]
        angle_variance = normal @ covariance[2:].sum(axis=0) @ normal / current.baseline_length**2
        opening_variance = normal @ span_covariance @ normal + current.tangent_distance**2 * angle_variance
        sliding_variance = tangent @ span_covariance @ tangent + current.normal_distance**2 * angle_variance
        return [
            (current.normal_distance - initial.normal_distance, opening_variance),
            (current.tangent_distance - initial.tangent_distance, sliding_variance),
        ]


@dataclass(kw_only=True)
class RegionGauge(Gauge):
    """A gauge that reads the points within a polygon. See `AreaGauge` for the parameters.

    It estimates the points that are missing, so that its values remain those of the whole region.
    """

    polygon: list[Pixel]
    also: list[list[Pixel]] = dataclasses.field(default_factory=list)
    coverage: float = defaults.AREA_COVERAGE
    overlap_factor: float | None = None

    def contains_points(self, points: Floats) -> Booleans:
        """Return the mask of the (N, 2) `points` that are within the region."""
        masks = [is_inside_polygon(points, polygon) for polygon in (self.polygon, *self.also)]
        return np.asarray(np.any(masks, axis=0))

    def _select_points(self, field: Field) -> Integers:
        indices = np.flatnonzero(self.contains_points(field.points) & find_measurable(field))
        if len(indices) == 0:
            raise InputError(
                "A gauge's region holds no point that can be measured. Move it onto the measured points."
            )
        return indices

    def _check_coverage(self, field: Field, measured: Booleans) -> Status:
        """Return VALID if enough points are `measured`, or else the most common status of the others."""
        if np.count_nonzero(measured) >= max(self.coverage * len(measured), 1):
            return Status.VALID
        status = Status(int(np.bincount(field.status[self._indices][~measured]).argmax()))
        # A point with a valid displacement can lack a strain or a temperature.
        return Status.LOST if status == Status.VALID else status


@dataclass(kw_only=True)
class AreaGauge(RegionGauge):
    """Statistics of one quantity in a region. Its values are "mean", "minimum", "maximum" and "deviation".

    Missing points are estimated from earlier frames, so use one gauge object for one run.

    Parameters
    ----------
    polygon : list of (float, float)
        The vertices of the region, in px.
    quantity : str
        "u", "v", "w", "magnitude", "exx", "eyy", "exy", "major", "minor", "von_mises" or "temperature".
        For a strain, pass the field's `Strain` to `read`.
    also : list of polygons, optional
        More polygons that belong to the region.
    coverage : float, default 0.9
        The fraction of the region's measurable points that must be valid.
    overlap_factor : float, optional
        The number of points that share one error. By default it follows from the subsets and strain window.
    """

    quantity: Quantity
    _sampler: RegionSampler | None = dataclasses.field(default=None, init=False, repr=False, compare=False)

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        if self.quantity not in get_args(Quantity) or self.quantity in _COMPONENTS[axis_count:]:
            raise InputError(f"A field with {axis_count} components has no quantity {self.quantity!r}.")
        if self.quantity in STRAIN_QUANTITIES:
            unit = "1"
        elif self.quantity == "temperature":
            unit = CELSIUS
        else:
            unit = length_unit
        return dict.fromkeys(("mean", "minimum", "maximum", "deviation"), unit)

    def clear_history(self) -> None:
        """Discard the earlier frames from which missing points are estimated."""
        if self._sampler:
            self._sampler.clear_history()

    def _read_sample(self, field: Field, strain: Strain | None) -> RegionSample | Status:
        if self._sampler is None or self._sampler.indices is not self._indices:
            self._sampler = RegionSampler(field, strain, self._indices, self.quantity, self.overlap_factor)
        measured = self._sampler.find_measured(field, strain)
        status = self._check_coverage(field, measured)
        if status != Status.VALID:
            return status
        return self._sampler.read_sample(field, strain, measured)

    def _estimate_values(self, field: Field, strain: Strain | None) -> list[Estimate] | Status:
        sample = self._read_sample(field, strain)
        if isinstance(sample, Status):
            return sample
        mean, deviation = region_statistics.estimate_mean_and_deviation(sample)
        minimum = region_statistics.estimate_order_statistic(sample, 0)
        maximum = region_statistics.estimate_order_statistic(sample, len(sample.values) - 1)
        return [mean, minimum, maximum, deviation]


@dataclass(kw_only=True)
class FieldGauge(AreaGauge):
    """The minimum, median and maximum of the whole field, robust against a few wrong points.

    The first field that it reads must be the reference. It uses the points that have a value in that field.
    """

    outlier_count: int
    """The number of the highest values, and of the lowest, that are ignored."""
    polygon: list[Pixel] = dataclasses.field(default_factory=list)
    _has_read_reference = False

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        unit = super().get_units(length_unit, axis_count)["mean"]
        return dict.fromkeys(("minimum", "median", "maximum"), unit)

    def _select_points(self, field: Field) -> Integers:
        self._has_read_reference = False
        return np.arange(len(field.points))

    def _estimate_values(self, field: Field, strain: Strain | None) -> list[Estimate] | Status:
        if not self._has_read_reference:
            components, _ = get_components(field, strain, self.quantity)
            self._indices = np.flatnonzero(~np.isnan(components[:, 0]))
            self._has_read_reference = True
            if len(self._indices) < _MIN_FIELD_POINT_COUNT:
                raise InputError(
                    f"At least {_MIN_FIELD_POINT_COUNT} points must have a value of {self.quantity} "
                    f"in the reference, but {len(self._indices)} have one."
                )
        sample = self._read_sample(field, strain)
        if isinstance(sample, Status):
            return sample
        last_rank = len(sample.values) - 1
        ignored_count = min(self.outlier_count, last_rank // 2)
        ranks = ignored_count, last_rank // 2, last_rank - ignored_count
        return [region_statistics.estimate_order_statistic(sample, rank) for rank in ranks]


@dataclass(kw_only=True)
class PoseGauge(RegionGauge):
    """The motion of the rigid body that best fits a region.

    "u", "v" and "w" are the translation of the centroid. "rx", "ry" and "rz" are the rotation vector in
    degrees. "misfit" is the RMS distance of the points from the body. A 2D field has no "w", "rx" or "ry".

    Parameters
    ----------
    polygon, also, overlap_factor
        As for `AreaGauge`.
    coverage : float, default 0.5
        The fraction of the region's measurable points that must be valid.
    """

    coverage: float = defaults.POSE_COVERAGE

    def _select_points(self, field: Field) -> Integers:
        indices = super()._select_points(field)
        self._fitter = BodyFitter(field, indices, self.overlap_factor)
        return indices

    def get_units(self, length_unit: str, axis_count: int) -> dict[str, str]:
        translation_units = dict.fromkeys(_COMPONENTS[:axis_count], length_unit)
        angle_units = dict.fromkeys(("rx", "ry", "rz") if axis_count == 3 else ("rz",), "deg")
        return translation_units | angle_units | {"misfit": length_unit}

    def _estimate_values(self, field: Field, strain: Strain | None) -> list[Estimate] | Status:
        status = self._check_coverage(field, field.valid[self._indices])
        if status != Status.VALID:
            return status
        pose = self._fitter.fit_pose(field.remove_common_sigma())
        if pose is None:
            return Status.LOST
        return [
            *region_statistics.estimate_translation(pose, field, self._indices),
            *region_statistics.estimate_angles(pose, field, self._indices),
            region_statistics.estimate_misfit(pose),
        ]
