"""Evaluates health, signal quality and alarms, for each field and when no field arrives."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from rtdic.config import alarms as alarm_settings
from rtdic.config.settings import Config
from rtdic.monitoring.alarms import Alarm, AlarmView, Limits, State
from rtdic.monitoring.formatting import get_display_unit
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import STALE_MESSAGE, Command, Event, Quality, Signal, Snapshot, Value

_MIN_TIMEOUT = 0.5  # s
_MAX_OVERLOAD_TIMEOUT = 2.0  # s to which the timeout can grow when fields are slower than frames
# A field is slightly more than one period old on arrival, and the next field arrives one period later.
_TIMEOUT_PERIODS = 3.5
_TIMING_WINDOW = 2.0  # s over which rate, latency and skew are computed
_TIMING_INTERVAL = 0.2  # s between those computations
_MAX_SHELVING_TIME = 7 * 86_400.0  # s


class Now(NamedTuple):
    """The current time in seconds, on the monotonic clock and since the Unix epoch."""

    monotonic: float
    utc: float


class FieldSummary(NamedTuple):
    """The evaluator's input for one field. Times are UTC seconds."""

    progress: Progress
    """The counters after this field. The evaluator sets `rate`, `latency` and `skew`."""
    exposure_time: float
    publication_time: float
    signals: Sequence[tuple[float, float, float | None]]
    """Each signal's value, sigma, and value with lost points at their last valid result (or None)."""
    skew: float = 0.0
    zero_frame: int = 0
    values_by_zero: dict[int, list[float]] | None = None
    """Each signal's value, by the frame of each zero in use, if there are several."""
    problem: str | None = None
    """Why the field lacks points that were matched."""
    missing_rig_reason: str | None = None


class _Timing(NamedTuple):
    rate: float = 0.0
    latency: float = 0.0
    skew: float = 0.0


def _create_limits(settings: alarm_settings.Alarm) -> Limits:
    return Limits(
        kind=settings.kind,
        warning=settings.warning,
        trip=settings.trip,
        deadband=settings.deadband,
        on_delay=settings.on_delay,
        off_delay=settings.off_delay,
        latch=settings.latch,
        rate_window=settings.rate_window,
    )


def _format_value_and_limits(value: float, settings: alarm_settings.Alarm, signal: Signal) -> str:
    """Format in the dashboard's units, so a ratio is in per cent."""
    factor, unit = get_display_unit(signal.unit)
    if settings.kind == "rate":
        unit += "/s"
    parts = [f"at {factor * value:.4g} {unit}"]
    for level, limit in (("warning", settings.warning), ("trip", settings.trip)):
        if limit is not None:
            parts.append(f"{level} limit {factor * limit:g} {unit}")
    return ", ".join(part.strip() for part in parts)


def _create_alarm_event(
    name: str, view: AlarmView, value: float, settings: alarm_settings.Alarm, signal: Signal
) -> Event:
    levels = [level for level, is_active in (("warning", view.warning), ("trip", view.trip)) if is_active]
    state_texts = [" and ".join(levels)] if levels else []
    if view.state != State.FAULT:
        state_texts.append(view.state.name.lower())
    if view.fault:
        state_texts.append("instrument fault: no valid data")
    has_value = math.isfinite(value) and not view.fault
    value_text = f" ({_format_value_and_limits(value, settings, signal)})" if has_value else ""
    details = {"alarm": name, **view.to_dict(), "value": value if has_value else None}
    return Event(
        "alarm", _get_severity(view), f"Alarm {name!r}: {', '.join(state_texts)}{value_text}.", details
    )


def _get_severity(view: AlarmView) -> Literal["info", "warning", "error"]:
    if not view.permits:
        return "error"
    return "warning" if view.warning else "info"


def _compute_median(intervals: deque[float]) -> float:
    """Return 0 for fewer than two `intervals`."""
    return statistics.median_low(intervals) if len(intervals) > 1 else 0.0


class HealthEvaluator:
    """Each method updates `snapshot`, and appends the changes of health and alarms to `events`."""

    def __init__(
        self, config: Config, signals: list[Signal], signals_by_alarm: dict[str, Signal], progress: Progress
    ) -> None:
        self._config = config
        self._signals = signals
        self._signal_indices = {name: signals.index(signal) for name, signal in signals_by_alarm.items()}
        self.alarms = {name: Alarm(_create_limits(alarm)) for name, alarm in config.alarms.items()}
        self.snapshot = Snapshot(
            dict.fromkeys(signals, Value()), dict.fromkeys(signals_by_alarm, AlarmView()), progress=progress
        )
        self.events: list[Event] = []
        self._fault: str | None = None
        self._any_fault: str | None = None
        self._is_stale = True
        self._reported_views = dict.fromkeys(signals_by_alarm, AlarmView(State.NORMAL, fault=False))
        self._field_intervals: deque[float] = deque(maxlen=9)
        self._frame_periods: deque[float] = deque(maxlen=9)
        self._last_exposure: float | None = None
        self._timing_samples: deque[tuple[float, float, float]] = deque()
        self._timing = _Timing()
        self._last_timing_time = -math.inf

    @property
    def timeout(self) -> float:
        """Seconds after its exposure for which a field is fresh.

        It follows the frame period without limit, and the interval between fields only up to
        `_MAX_OVERLOAD_TIMEOUT`. Only an external trigger with no `frame_rate` has its period measured.
        """
        if self._config.is_offline or self._config.health.timeout:
            return self._config.health.timeout or math.inf
        frame_rate = self._config.source.frame_rate
        frame_period = 1 / frame_rate if frame_rate else _compute_median(self._frame_periods)
        overload_timeout = min(
            _TIMEOUT_PERIODS * _compute_median(self._field_intervals), _MAX_OVERLOAD_TIMEOUT
        )
        return max(_MIN_TIMEOUT, _TIMEOUT_PERIODS * frame_period, overload_timeout)

    def evaluate_field(self, summary: FieldSummary, now: Now) -> None:
        exposure_time = now.monotonic - max(now.utc - summary.exposure_time, 0.0)
        if self._last_exposure is not None:
            self._field_intervals.append(exposure_time - self._last_exposure)
            frame_count = summary.progress.frame - self.snapshot.progress.frame
            self._frame_periods.append(self._field_intervals[-1] / max(frame_count, 1))
        self._last_exposure = None if self._fault else exposure_time
        expiry_time = exposure_time + self.timeout
        problem = self._fault or (STALE_MESSAGE if now.monotonic > expiry_time else None)
        is_late = problem is not None
        self._is_stale = is_late
        problem = problem or summary.missing_rig_reason or self._any_fault
        min_share = self._config.health.valid_share
        if not problem and summary.progress.valid_share < min_share:
            problem = (
                summary.problem
                or f"Fewer than {min_share:.0%} of the points are valid. "
                "Is the specimen hidden, unlit or broken?"
            )

        for name, alarm in self.alarms.items():
            index = self._signal_indices[name]
            value, _, value_with_lost_points = summary.signals[index]
            values_by_zero = {zero: values[index] for zero, values in (summary.values_by_zero or {}).items()}
            alarm.observe(
                summary.progress.time,
                value,
                value_with_lost_points,
                is_late,
                values_by_zero or {summary.zero_frame: value},
            )
        quality = Quality.UNCERTAIN if problem else Quality.GOOD
        values = {
            signal: Value(value, sigma, quality) if math.isfinite(value) and not is_late else Value()
            for signal, (value, sigma, _) in zip(self._signals, summary.signals, strict=True)
        }
        timing = self._measure_timing(
            now.monotonic, summary.publication_time - summary.exposure_time, abs(summary.skew)
        )
        progress = replace(summary.progress, rate=timing.rate, latency=timing.latency, skew=timing.skew)
        restarts = self.snapshot.restarts
        self._update_snapshot(
            Snapshot(
                values, self._get_alarm_views(now), problem, progress, restarts, exposure_time, expiry_time
            )
        )

    def check_staleness(self, now: Now) -> None:
        """Check for stale data. Call it frequently, whether or not fields arrive."""
        snapshot = self.snapshot
        if self._fault or now.monotonic > snapshot.expiry_time:
            for alarm in self.alarms.values():
                alarm.mark_stale()
            self._is_stale = True
            stopped = replace(snapshot.progress, rate=0.0)
            snapshot = replace(
                snapshot.without_data(self._fault or STALE_MESSAGE), expiry_time=math.inf, progress=stopped
            )
        self._update_snapshot(replace(snapshot, alarms=self._get_alarm_views(now)))

    def set_faults(
        self, fault: str | None, restarts: dict[str, int], now: Now, any_fault: str | None = None
    ) -> None:
        """Apply the supervisor's faults. After a fault, the run is unhealthy until a fresh field arrives.

        `fault` invalidates all values. `any_fault` makes the run unhealthy, but values are still evaluated.
        """
        self._any_fault = any_fault
        if fault:
            self._last_exposure = None  # exclude the gap from the estimate of the frame period
        self._fault = fault
        self.snapshot = replace(self.snapshot, restarts=restarts)
        self.check_staleness(now)

    def execute_command(self, command: Command, now: Now) -> Event:
        """Execute `command`, and return the event that reports its result."""
        self.check_staleness(now)
        name = command.alarm
        origin = command.by
        if name not in self.alarms and (name is not None or command.action == "shelve"):
            return Event("command", "error", f"There is no alarm {name!r}, which {origin} named.")
        if command.action == "acknowledge":
            for alarm in self.alarms.values() if name is None else [self.alarms[name]]:
                alarm.acknowledge()
            subject = "All alarms" if name is None else f"Alarm {name!r}"
            text = f"{subject} acknowledged, by {origin}."
        elif name is not None and 0 <= command.seconds <= _MAX_SHELVING_TIME:
            self.alarms[name].shelve(now.utc + command.seconds)
            text = f"Alarm {name!r} shelved for {command.seconds / 60:g} minutes, by {origin}."
        else:
            return Event("command", "error", "An alarm can be shelved for up to 7 days.")
        self.check_staleness(now)
        return Event("command", "info", text)

    def _get_alarm_views(self, now: Now) -> dict[str, AlarmView]:
        return {name: alarm.get_view(now.utc) for name, alarm in self.alarms.items()}

    def _update_snapshot(self, snapshot: Snapshot) -> None:
        previous = self.snapshot
        self.snapshot = snapshot
        frame_details = {"frame": snapshot.progress.frame, "exposed": snapshot.progress.time}
        # The first field is always stale, because planning runs after its exposure.
        is_first_field = snapshot.problem == STALE_MESSAGE and snapshot.progress.measured == 1
        if snapshot.problem != previous.problem and not (is_first_field or self._config.is_offline):
            text = f"Unhealthy: {snapshot.problem}" if snapshot.problem else "Healthy."
            severity = "error" if snapshot.problem else "info"
            self.events.append(Event("health", severity, text, frame_details | {"healthy": snapshot.healthy}))  # type: ignore[arg-type]
        for name, view in snapshot.alarms.items():
            # When all data is stale, report one health event instead of a fault event for each alarm.
            if view != self._reported_views[name] and not (self._is_stale and view.state == State.FAULT):
                self._reported_views[name] = view
                signal = self._signals[self._signal_indices[name]]
                event = _create_alarm_event(
                    name, view, self.alarms[name].value, self._config.alarms[name], signal
                )
                self.events.append(replace(event, details=event.details | frame_details))

    def _measure_timing(self, now: float, latency: float, skew: float) -> _Timing:
        self._timing_samples.append((now, latency, skew))
        while len(self._timing_samples) > 2 and self._timing_samples[0][0] < now - _TIMING_WINDOW:
            self._timing_samples.popleft()
        if now - self._last_timing_time >= _TIMING_INTERVAL or len(self._timing_samples) < 8:
            times, latencies, skews = zip(*self._timing_samples, strict=True)
            rate = (len(times) - 1) / max(times[-1] - times[0], 1e-9)
            self._last_timing_time = now
            self._timing = _Timing(rate, statistics.median(latencies), max(skews))
        return self._timing
