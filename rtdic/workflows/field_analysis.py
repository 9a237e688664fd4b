"""Computes what a run publishes from a tracked field: the zero, the specimen frame, strain and gauges."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtdic.analysis import gauges
from rtdic.analysis.reference_frames import RigidMotionRemover, SpecimenFrame, subtract_zero
from rtdic.arrays import Booleans
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field, Reading
from rtdic.planning.region import is_inside_polygon
from rtdic.strain import Strain
from rtdic.workflows.assembly import FieldAssembly
from rtdic.workflows.gauge_factory import create_field_gauges, create_gauges, prefix_errors
from rtdic.workflows.required_points import check_pinned_points, find_point_index, list_pinned_points

_GaugeKey = tuple[bool, str]
"""(False, the name of a gauge), or (True, the quantity of a whole-field statistic)."""


class AnalysisResult(NamedTuple):
    """The results of one frame."""

    field: Field
    """The grid's points. In a gauges-only run it has all tracked points, and `strain` is None."""
    strain: Strain | None
    gauges: dict[str, Reading]
    statistics: dict[str, Reading]
    """The whole-field statistics that alarms monitor, by quantity."""
    held_readings: dict[_GaugeKey, Reading]
    """The area gauges and statistics that alarms monitor, read with each lost point at its last valid value.

    It is empty if no point is lost.
    """
    valid_share: float
    """Valid published points over those that were valid in the original reference, without fixed regions.

    It is 0 in a gauges-only run while any gauge is invalid, because the gauges are that run's result.
    """


class _LastValidValues:
    """A copy of the grid in which each point holds its last valid displacement, strain and temperature."""

    def __init__(self, grid: Field, strain: Strain | None) -> None:
        self._grid = replace(grid, displacement=grid.displacement.copy(), sigma=np.nan_to_num(grid.sigma))
        if grid.temperature is not None:
            self._grid = replace(
                self._grid,
                temperature=np.full_like(grid.temperature, np.nan),
                temperature_sigma=np.zeros_like(grid.temperature),
            )
        self._strain = None if strain is None else replace(strain, tensor=strain.tensor.copy())
        self._reference_count = _count_valid_values(grid, strain)

    def update(self, grid: Field, strain: Strain | None) -> tuple[Field, Strain | None] | None:
        """Store the valid values. Returns the held grid and strain, or None if no value is missing."""
        np.copyto(self._grid.displacement, grid.displacement, where=~np.isnan(grid.displacement))
        if grid.temperature is not None and self._grid.temperature is not None:
            np.copyto(self._grid.temperature, grid.temperature, where=~np.isnan(grid.temperature))
        if strain and self._strain:
            np.copyto(self._strain.tensor, strain.tensor, where=~np.isnan(strain.tensor))
        if _count_valid_values(grid, strain) >= self._reference_count:
            return None
        return self._grid, self._strain


def _count_valid_values(grid: Field, strain: Strain | None) -> int:
    count = np.count_nonzero(grid.valid)
    if strain is not None:
        count += np.count_nonzero(strain.valid)
    if grid.temperature is not None:
        count += np.count_nonzero(~np.isnan(grid.temperature))
    return int(count)


def _create_specimen_frame(config: Config, reference: Field) -> SpecimenFrame | None:
    """Return the frame that `output.frame` defines, or None for the camera frame."""
    frame = config.output.frame
    if frame == "camera":
        return None
    if frame == "best-fit":
        return SpecimenFrame.best_fit(reference)
    indices = [find_point_index(reference.points, pixel.stitched) for pixel in frame]
    return SpecimenFrame.from_points(reference.position[indices])


def _create_motion_remover(
    config: Config, assembly: FieldAssembly, reference: Field
) -> RigidMotionRemover | None:
    setting = config.output.remove_rigid_motion
    if setting is False:
        return None
    is_body: Booleans
    if setting is True:
        is_body = ~assembly.fixed if config.grid.gauges_only else assembly.on_grid
    else:
        is_body = assembly.on_grid & is_inside_polygon(reference.points, setting.stitched)
    remover = RigidMotionRemover(reference, is_body)
    if not remover.apply(reference).valid.any():
        raise InputError("Rigid motion cannot be removed: its points are too few, or all in line.")
    return remover


class FieldAnalyser:
    """Converts each tracked field of a run to its published results.

    Parameters
    ----------
    config : Config
    assembly : FieldAssembly
        Identifies the grid's points and the fixed points, and creates the strain calculator.
    reference : Field
        The field of the reference images.
    zero : Field, optional
        A later field of the run, from which displacement and strain are measured. The specimen frame stays
        that of `reference`.

    Raises
    ------
    InputError
        If a gauge, an alarm or an output setting cannot be evaluated on the reference.
    """

    def __init__(
        self, config: Config, assembly: FieldAssembly, reference: Field, zero: Field | None = None
    ) -> None:
        self._gauges = create_gauges(config)
        self._is_gauges_only = config.grid.gauges_only
        self._zero = zero
        self._grid_indices = np.flatnonzero(assembly.on_grid)
        is_published = np.ones_like(assembly.on_grid) if self._is_gauges_only else assembly.on_grid
        self._expected_indices = np.flatnonzero(is_published & ~assembly.fixed & reference.valid)

        baseline = reference if zero is None else subtract_zero(zero, zero)
        check_pinned_points(config, baseline, list_pinned_points(config))
        self._specimen_frame = _create_specimen_frame(config, reference)
        if self._specimen_frame:
            baseline = self._specimen_frame.apply(baseline)
        self._motion_remover = _create_motion_remover(config, assembly, baseline)

        self._baseline_grid = baseline.take(self._grid_indices)
        has_strain = config.has_strain and len(self._grid_indices) > 0
        self._strain_calculator = assembly.create_strain(self._baseline_grid) if has_strain else None
        baseline_strain = self._measure_strain(self._baseline_grid)
        self._statistics = create_field_gauges(config, assembly.subset)
        self._initialize_gauges(baseline, baseline_strain)

        # The copies read the held values, so they need a history of their own.
        self._held_value_gauges = deepcopy(self._select_alarm_gauges(config))
        self._last_valid = None
        if self._held_value_gauges:
            self._last_valid = _LastValidValues(self._baseline_grid, baseline_strain)

    def _initialize_gauges(self, baseline: Field, strain: Strain | None) -> None:
        """Read each gauge once, so that it selects its points or raises `InputError`."""
        for name, gauge in self._gauges.items():
            with prefix_errors(f"Gauge {name!r}"):
                gauge.read(self._baseline_grid if isinstance(gauge, gauges.RegionGauge) else baseline, strain)
        for quantity, statistic in self._statistics.items():
            with prefix_errors(f"An alarm on the field's {quantity}"):
                statistic.read(self._baseline_grid, strain)
        for gauge in (*self._gauges.values(), *self._statistics.values()):
            if isinstance(gauge, gauges.AreaGauge) and gauge.quantity == "temperature":
                gauge.clear_history()  # the reference's temperatures are placeholders

    def _select_alarm_gauges(self, config: Config) -> dict[_GaugeKey, gauges.AreaGauge]:
        """Return the area gauges and the statistics that alarms monitor."""
        selected: dict[_GaugeKey, gauges.AreaGauge] = {}
        for alarm in config.alarms.values():
            if alarm.gauge is not None and isinstance(
                gauge := self._gauges.get(alarm.gauge), gauges.AreaGauge
            ):
                selected[False, alarm.gauge] = gauge
        for quantity, statistic in self._statistics.items():
            selected[True, quantity] = statistic
        return selected

    def _extract_grid(self, field: Field) -> Field:
        if len(self._grid_indices) == len(field.points):
            return field
        # Gauges compare `points` by identity first, so every field gets the same array.
        return replace(field.take(self._grid_indices), points=self._baseline_grid.points)

    def _measure_strain(self, grid: Field) -> Strain | None:
        return self._strain_calculator.measure(grid) if self._strain_calculator else None

    def warm_up(self, field: Field) -> None:
        """Analyse `field` and discard the result, so that all kernels are compiled before the first frame."""
        if field.temperature is not None:  # the reference's temperatures are placeholders
            field = replace(field, temperature=np.full_like(field.temperature, np.nan))
        self.analyse_field(field)

    def analyse_field(self, field: Field) -> AnalysisResult:
        """Analyse the next tracked field of the run."""
        if self._zero is not None:
            field = subtract_zero(self._zero, field)
        if self._specimen_frame:
            field = self._specimen_frame.apply(field)
        field_with_motion = field
        if self._motion_remover:
            field = self._motion_remover.apply(field)
        grid = self._extract_grid(field) if len(self._grid_indices) else field
        # A pose gauge measures the rigid motion, so it reads the grid from before the removal.
        # Strain is the same in both grids.
        grid_with_motion = grid if field_with_motion is field else self._extract_grid(field_with_motion)
        strain = self._measure_strain(grid_with_motion)

        input_by_type: dict[type, Field] = {gauges.AreaGauge: grid, gauges.PoseGauge: grid_with_motion}
        readings = {
            name: gauge.read(input_by_type.get(type(gauge), field), strain)
            for name, gauge in self._gauges.items()
        }
        statistics = {quantity: gauge.read(grid, strain) for quantity, gauge in self._statistics.items()}
        held_readings = self._read_held_values(grid, strain)
        valid_fraction = self._compute_valid_fraction(field, readings)
        if self._is_gauges_only:
            return AnalysisResult(field, None, readings, statistics, held_readings, valid_fraction)
        return AnalysisResult(grid, strain, readings, statistics, held_readings, valid_fraction)

    def _read_held_values(self, grid: Field, strain: Strain | None) -> dict[_GaugeKey, Reading]:
        held_values = self._last_valid.update(grid, strain) if self._last_valid else None
        if held_values is None:
            return {}
        return {key: gauge.read(*held_values) for key, gauge in self._held_value_gauges.items()}

    def _compute_valid_fraction(self, field: Field, readings: dict[str, Reading]) -> float:
        if self._is_gauges_only and not all(reading.valid for reading in readings.values()):
            return 0.0
        valid_count = np.count_nonzero(field.valid[self._expected_indices])
        return float(valid_count / max(len(self._expected_indices), 1))
