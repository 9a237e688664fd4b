"""The data of a run report, collected in one pass through the recording and in bounded memory."""

import math
from collections import Counter, defaultdict, deque
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rtdic.errors import DamageError
from rtdic.exports.quantities import iterate_scalars
from rtdic.field import CELSIUS, TimedField
from rtdic.messaging.fields import decode_field
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Signal
from rtdic.recording.playback import Playback
from rtdic.recording.reading import read_messages
from rtdic.reports.run_report.static_fields import is_reference, is_static
from rtdic.reports.run_report.trace import Trace
from rtdic.reports.vibration import SignalHistories

# These limits bound the memory and the size of the report.
MAX_SIGNAL_COUNT = 200
_MAX_LOG_ENTRY_COUNT = 250  # From the start of the log, and as many again from its end.
_MAX_STATIC_FIELD_COUNT = 20
_MAX_REZERO_COUNT = 200
_MAX_CURVE_COUNT = 6
_MAX_ERROR_COUNT = 5

_DEFORMATION_VALUE_NAMES = ("strain", "opening", "mean")  # Gauge values that channels are plotted against.


def append_unit(label: str, unit: str) -> str:
    return label if unit in ("", "1") else f"{label}, {unit}"


def format_signal_label(signal: Signal) -> str:
    label = signal.source if signal.name == "value" else f"{signal.source}: {signal.name}"
    return append_unit(label, signal.unit)


def _compute_peak_deformation(field: TimedField) -> float:
    """Return the 99th percentile of von Mises strain, or of displacement if the field has no strain.

    A percentile is insensitive to outliers. The result is NaN if no value is finite.
    """
    values = field.strain.von_mises if field.strain else np.linalg.norm(field.displacement, axis=1)
    values = values[np.isfinite(values)]
    if not len(values):
        return math.nan
    rank = len(values) * 99 // 100
    return float(np.partition(values, rank)[rank])


class LogEntry(NamedTuple):
    time: float
    frame: int | None
    category: str
    """The event's type and severity, such as "fault error"."""
    text: str


class LogSummary:
    """The first and the last entries of a run's log, and counts of all entries."""

    def __init__(self) -> None:
        self.first_entries: list[LogEntry] = []
        self.last_entries = deque[LogEntry](maxlen=_MAX_LOG_ENTRY_COUNT)
        self.category_counts = Counter[str]()
        self.first_trip_frames: dict[str, int] = {}
        """By alarm name."""

    def add_event(self, values: Values) -> None:
        details = values["details"]
        category = f"{values['type']} {values['severity']}"
        entry = LogEntry(values["time"], details.get("frame"), category, values["text"])
        if len(self.first_entries) < _MAX_LOG_ENTRY_COUNT:
            self.first_entries.append(entry)
        else:
            self.last_entries.append(entry)
        self.category_counts[category] += 1
        if details.get("trip"):
            self.first_trip_frames.setdefault(details["alarm"], details["frame"])


class RunSummary:
    """Reads the whole recording at `path`. Damage is listed in `damage_messages`, and is not raised."""

    def __init__(self, path: Path) -> None:
        playback = Playback(path)
        self.run_metadata = playback.run
        self.config: Values = self.run_metadata.get("config", {})

        self.first_field = playback.first_field
        self.last_field = playback.first_field
        self.max_deformation_field = playback.first_field
        self.static_fields: list[TimedField] = []
        """The consecutive fields at rest that follow the reference."""

        self.first_frame = 0
        self.last_frame = 0
        self.start_time = math.inf
        self.end_time = -math.inf
        self.rezero_times = deque[float](maxlen=_MAX_REZERO_COUNT)

        self.measured_count = 0
        self.field_count = 0
        """Less than `measured_count` if only the readings of some frames were recorded."""
        self.dropped_count = 0
        self.unrecorded_count = 0
        self.rezero_count = 0
        self.invalid_counts = Counter[str]()
        """The number of frames without a valid reading, by the name of the gauge or the channel."""

        self.signal_traces = defaultdict[Signal, Trace](Trace)
        self.gauge_curves = defaultdict[tuple[Signal, Signal], Trace](partial(Trace, 2))
        """Rows of (time, gauge value, channel value), by (channel, gauge)."""
        self.field_curves = defaultdict[Signal, Trace](partial(Trace, 2))
        """Rows of (time, mean major strain, channel value), by channel, if there are no `gauge_curves`."""
        self.valid_percent_trace = Trace()
        self.dropped_trace = Trace()
        self.peak_deformation_trace = Trace()
        self.histories = SignalHistories(self.config)

        self.log = LogSummary()
        self.end_errors = deque[str](maxlen=_MAX_ERROR_COUNT)
        self.damage_messages: list[str] = []

        self._max_peak_deformation = -math.inf
        self._is_collecting_static_fields = True
        self._current_zero = self.first_field.zero
        self._initial_dropped_count = 0
        try:
            for _, (kind, values) in read_messages(path):
                self._handle_message(kind, values)
        except DamageError as error:
            self.damage_messages.append(str(error))

    @property
    def configured_static_frame_count(self) -> int:
        """`planning.static_frames` for saved images, and otherwise 0.

        A live source does not repeat in the run the static frames that it delivered for planning.
        """
        if self.config.get("source", {}).get("kind") not in ("files", "recording"):
            return 0
        return int(self.config.get("planning", {}).get("static_frames", 0))

    @property
    def is_gauges_only(self) -> bool:
        return bool(self.config.get("grid", {}).get("gauges_only"))

    @property
    def is_stereo(self) -> bool:
        # A single camera also gives three components if it tracks rigid groups.
        return self.first_field.position.shape[1] == 3 and not self.config.get("groups")

    def _handle_message(self, kind: str, values: Values) -> None:
        if kind in ("field", "reading"):
            self._count_frame(values)
            self.histories.add_readings(values)
            channel_values = self._add_readings(values)
            if kind == "field":
                self._add_field(decode_field(values), channel_values)
        elif kind == "event":
            self.log.add_event(values)
        elif kind == "end":
            self.unrecorded_count += values.get("unrecorded", 0)
            if values["error"]:
                self.end_errors.append(values["error"])

    def _count_frame(self, values: Values) -> None:
        time = values["time"]
        if not self.measured_count:
            self.first_frame = values["frame"]
            self._initial_dropped_count = values["dropped"]
        self.measured_count += 1
        self.last_frame = values["frame"]
        self.start_time = min(self.start_time, time)
        self.end_time = max(self.end_time, time)
        self.dropped_count = values["dropped"] - self._initial_dropped_count
        self.dropped_trace.add_row(time, self.dropped_count)
        zero = values.get("zero", 0)
        if zero != self._current_zero:
            self._current_zero = zero
            self.rezero_times.append(time)
            self.rezero_count += 1

    def _add_readings(self, values: Values) -> dict[Signal, float]:
        """Add a frame's gauges and channels, and return the values of the channels that get a curve."""
        time = values["time"]
        channel_values: dict[Signal, float] = {}
        deformations = {}
        for group, source, name, unit, value in iterate_scalars(values):
            if unit is None:
                self.invalid_counts[source] += bool(value)  # Status 0 is valid.
            elif not name.endswith("_sigma"):
                signal = Signal(source, name, unit)
                if signal in self.signal_traces or len(self.signal_traces) < MAX_SIGNAL_COUNT:
                    self.signal_traces[signal].add_row(time, value)
                if group == "channels":
                    if len(channel_values) < _MAX_CURVE_COUNT:
                        channel_values[signal] = value
                elif name in _DEFORMATION_VALUE_NAMES and unit != CELSIUS:
                    deformations[signal] = value
        for channel, channel_value in channel_values.items():
            for gauge, deformation in deformations.items():
                if (channel, gauge) in self.gauge_curves or len(self.gauge_curves) < _MAX_CURVE_COUNT:
                    self.gauge_curves[channel, gauge].add_row(time, deformation, channel_value)
        return channel_values

    def _add_field(self, field: TimedField, channel_values: dict[Signal, float]) -> None:
        self.field_count += 1
        self.last_field = field
        self.valid_percent_trace.add_row(field.time, 100 * np.count_nonzero(field.valid) / len(field.valid))
        peak_deformation = _compute_peak_deformation(field)
        self.peak_deformation_trace.add_row(field.time, peak_deformation)
        if peak_deformation > self._max_peak_deformation:
            self._max_peak_deformation = peak_deformation
            self.max_deformation_field = field
        if channel_values and field.strain and not self.gauge_curves:
            major_strains = field.strain.principal[field.strain.valid, 0]
            mean_major_strain = major_strains.mean() if len(major_strains) else math.nan
            for channel, channel_value in channel_values.items():
                self.field_curves[channel].add_row(field.time, mean_major_strain, channel_value)
        if self._is_collecting_static_fields and not is_reference(field):
            self._collect_static_field(field)

    def _collect_static_field(self, field: TimedField) -> None:
        if (
            len(self.static_fields) < _MAX_STATIC_FIELD_COUNT
            and field.zero == self.first_field.zero
            and (field.frame <= self.configured_static_frame_count or is_static(field))
        ):
            self.static_fields.append(field)
        else:
            self._is_collecting_static_fields = False
