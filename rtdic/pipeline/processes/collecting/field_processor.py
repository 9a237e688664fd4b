"""Turns a joined frame into a field with strain, gauges and channels, measured from the current zero."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field, Match, Reading
from rtdic.geometry.uncertainty import compute_sigma
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Event, Signal
from rtdic.pipeline.messages.collector import BandResult, MatchArrays
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.reports import SaveState
from rtdic.pipeline.processes.collecting.joining import JoinedFrame
from rtdic.pipeline.processes.collecting.temperatures import TemperatureMapper
from rtdic.pipeline.processes.collecting.zero_overlap import ZeroOverlap
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.sources.channels.readers import ChannelSampler
from rtdic.workflows.assembly import FieldAssembly, RigMatches
from rtdic.workflows.field_analysis import AnalysisResult, FieldAnalyser


class ProcessedField(NamedTuple):
    findings: AnalysisResult
    """From the current zero, with the gauges to publish."""
    findings_by_zero: dict[int, AnalysisResult]
    """By the frame of each zero in use."""
    channels: dict[str, Reading]
    zero_frame: int
    problem: str | None
    """Why the field lacks points that were matched."""
    missing_rig_reason: str | None


def encode_zero(frame: int, field: Field) -> Values:
    """Return the state topic `zero`. Its keys are part of the saved state's format."""
    return {
        "frame": frame,
        "displacement": field.displacement,
        "covariance": field.covariance,
        "status": field.status,
        "zncc": field.zncc,
        "pixels": field.pixels,
    }


def _decode_zero(zero: Values, reference: Field) -> Field:
    return replace(
        reference,
        displacement=zero["displacement"],
        sigma=compute_sigma(zero["covariance"]),
        covariance=zero["covariance"],
        status=zero["status"],
        zncc=zero["zncc"],
        pixels=zero["pixels"],
    )


def _create_match(points: Floats, arrays: MatchArrays) -> Match:
    return Match(
        points=points,
        unit="px",
        displacement=arrays.displacement,
        sigma=arrays.sigma,
        covariance=arrays.covariance,
        status=arrays.status,
        zncc=arrays.zncc,
        subset_order=arrays.subset_order,
    )


def _create_rig_matches(view_points: list[Floats], result: BandResult) -> RigMatches:
    matches = [_create_match(*view) for view in zip(view_points, result.views, strict=True)]
    return RigMatches(result.stamp.frame, matches)


class FieldProcessor:
    def __init__(
        self,
        config: Config,
        assembly: FieldAssembly,
        signals: list[Signal],
        channels: ChannelSampler,
        temperatures: TemperatureMapper | None,
        saved_zero: Values | None,
        reporter: Reporter,
    ) -> None:
        """`saved_zero` is the state topic `zero`, or None to measure from the reference."""
        self._config = config
        self._assembly = assembly
        self._channels = channels
        self._temperatures = temperatures
        self._reporter = reporter
        self._reference = assembly.reference
        if temperatures:
            self._reference = temperatures.mark_visible_points(self._reference)
        zero_frame = saved_zero["frame"] if saved_zero else 0
        zero = _decode_zero(saved_zero, self._reference) if saved_zero and zero_frame else None
        analysis = self._create_analysis(zero)
        analysis.warm_up(zero or self._reference)
        self._zeros = ZeroOverlap(config, signals, zero_frame, analysis)
        self._proposed_analyses: dict[int, FieldAnalyser] = {}
        """The analysis of the last proposed zero, by its frame."""
        self._last_frame = -1
        self._last_field: Field | None = None
        self._missing_rig_reason: str | None = None
        self.clock_name = assembly.clock
        is_published = (assembly.on_grid | config.grid.gauges_only) & ~assembly.fixed
        self.point_count = int(np.count_nonzero(is_published & self._reference.valid))
        """The published points that are valid in the reference."""

    def process_frame(self, frame: JoinedFrame) -> ProcessedField:
        """Raise `InputError` if a thermal image file is invalid."""
        stamp = frame.stamp
        field = self._solve(frame)
        if self._temperatures:
            field = self._temperatures.add_temperatures(field, stamp.time)
        self._last_frame = stamp.frame
        self._last_field = field
        channels = self._channels.get_readings(stamp.frame, stamp.time)
        findings_by_zero = self._zeros.analyse_field(
            field, stamp.time, self._assembly.get_readings(), channels
        )
        gauges = self._zeros.merge_gauges(findings_by_zero, channels)
        return ProcessedField(
            findings=findings_by_zero[self._zeros.frame]._replace(gauges=gauges),
            findings_by_zero=findings_by_zero,
            channels=channels,
            zero_frame=self._zeros.frame,
            problem=self._assembly.problem,
            missing_rig_reason=self._missing_rig_reason,
        )

    def receive_thermal_images(self) -> None:
        if self._temperatures:
            self._temperatures.receive_pending_images()

    def propose_zero(self) -> Values:
        """Return the last field as the state topic `zero`. Nothing changes until `apply_zero`.

        Raise `InputError` if that field cannot be the zero.
        """
        if self._last_field is None:
            raise InputError("There is no field to take as zero.")
        if self._missing_rig_reason:  # the rig went missing after the supervisor's last health report
            raise InputError(self._missing_rig_reason)
        zero = encode_zero(self._last_frame, self._last_field)
        analysis = self._create_analysis(_decode_zero(zero, self._reference))
        self._proposed_analyses = {self._last_frame: analysis}
        return zero

    def apply_zero(self, zero: Values) -> None:
        """Measure from `zero`, which the supervisor has saved."""
        frame = zero["frame"]
        if frame == self._zeros.frame:
            return
        analysis = self._proposed_analyses.pop(frame, None)
        self._zeros.set_zero(frame, analysis or self._create_analysis(_decode_zero(zero, self._reference)))

    def _create_analysis(self, zero: Field | None) -> FieldAnalyser:
        return FieldAnalyser(self._config, self._assembly, self._reference, zero)

    def _solve(self, frame: JoinedFrame) -> Field:
        """Solve and stitch `frame`, and report any change of the cameras' state."""
        assembly = self._assembly
        previous_problem = assembly.problem
        matches = [
            _create_rig_matches(view_points, result) if result else None
            for view_points, result in zip(assembly.view_points, frame.rigs, strict=True)
        ]
        field = assembly.solve(matches)
        if self._config.is_stitched:  # a problem of one rig, or of a seam, removes whole rigs from the field
            self._missing_rig_reason = frame.missing_rig_reason or assembly.problem
        corrections = assembly.pop_correction_messages()
        if corrections or assembly.problem != previous_problem:
            self._reporter.send(SaveState("cameras", assembly.get_camera_state()))
        for text in corrections:
            self._reporter.send(EventMessage(Event("camera", "warning", text, {"frame": frame.stamp.frame})))
        return field
