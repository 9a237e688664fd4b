"""The ISA-18.2 alarm state machine. Times are arguments in seconds; this module reads no clock."""

import math
import statistics
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

# Seconds for which a fault persists after the last invalid sample, so that a polling client sees the fault
# and the log is not flooded.
_FAULT_HOLD_TIME = 0.5
_BUCKET_COUNT = 32  # the samples in a rate's window are averaged into this many buckets


class State(IntEnum):
    """The plant links publish these numbers, so they must not change. A zeroed register reads as FAULT."""

    FAULT = 0
    """An instrument fault: there is no valid data, and the alarm would otherwise be NORMAL."""
    NORMAL = 1
    UNACKNOWLEDGED = 2
    ACKNOWLEDGED = 3
    RETURNED = 4
    """The value has returned to normal, but the alarm is not acknowledged."""
    LATCHED = 5
    """The value has returned, and the alarm stays active until it is acknowledged."""
    SHELVED = 6


_ACTIVE_STATES = (State.UNACKNOWLEDGED, State.ACKNOWLEDGED, State.LATCHED)


@dataclass(frozen=True)
class AlarmView:
    """The published state of one alarm."""

    state: State = State.FAULT
    """The state of the trip if it is active or the warning is NORMAL, otherwise the state of the warning."""
    warning: bool = False
    trip: bool = False
    fault: bool = True
    """Whether the data is invalid or stale. The other attributes then reflect the last valid data."""
    unacknowledged: bool = False
    shelved_until: float | None = None

    @property
    def permits(self) -> bool:
        """Whether this alarm allows a machine to run. The system's health is not considered."""
        return self.state == State.SHELVED or not (self.trip or self.fault)

    def to_dict(self) -> dict[str, Any]:
        """Return the view with the keys that are published."""
        return {
            "state": self.state.name.lower(),
            "warning": self.warning,
            "trip": self.trip,
            "fault": self.fault,
            "unacknowledged": self.unacknowledged,
            "shelved_until": self.shelved_until,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "AlarmView":
        return cls(
            state=State[values["state"].upper()],
            warning=values["warning"],
            trip=values["trip"],
            fault=values["fault"],
            unacknowledged=values["unacknowledged"],
            shelved_until=values["shelved_until"],
        )

    def without_data(self) -> "AlarmView":
        """Return a copy with the instrument fault set."""
        state = State.FAULT if self.state == State.NORMAL else self.state
        return AlarmView(state, self.warning, self.trip, True, self.unacknowledged, self.shelved_until)


@dataclass(frozen=True)
class Limits:
    kind: Literal["high", "low", "rate"]
    warning: float | None
    trip: float | None
    deadband: float = 0.0
    on_delay: float = 0.0
    off_delay: float = 0.0
    latch: bool = True
    """Whether the trip latches. A warning never latches."""
    rate_window: float = 1.0


class _Level:
    """One threshold, above which the alarm is active."""

    def __init__(self, threshold: float, limits: Limits, latch: bool) -> None:
        self._threshold = threshold
        self._limits = limits
        self._latch = latch
        self.state = State.NORMAL
        self._delay_start_time = math.inf  # start of the running on or off delay

    @property
    def is_exceeded(self) -> bool:
        return self.state in (State.UNACKNOWLEDGED, State.ACKNOWLEDGED)

    def is_below_deadband(self, value: float) -> bool:
        return value < self._threshold - self._limits.deadband

    def observe(self, time: float, value: float) -> None:
        is_changing = self.is_below_deadband(value) if self.is_exceeded else value >= self._threshold
        self._delay_start_time = min(self._delay_start_time, time) if is_changing else math.inf
        delay = self._limits.off_delay if self.is_exceeded else self._limits.on_delay
        if time - self._delay_start_time < delay:
            return
        self._delay_start_time = math.inf
        if not self.is_exceeded:
            self.state = State.UNACKNOWLEDGED
        elif self._latch:
            self.state = State.LATCHED
        else:
            self.state = State.NORMAL if self.state == State.ACKNOWLEDGED else State.RETURNED

    def restart_off_delay(self) -> None:
        """Restart the off delay. The on delay continues, so that intermittent data cannot hide a trip."""
        if self.is_exceeded:
            self._delay_start_time = math.inf

    def acknowledge(self, data_is_valid: bool) -> None:
        if self.state == State.UNACKNOWLEDGED:
            self.state = State.ACKNOWLEDGED
        elif self.state == State.RETURNED or (
            self.state == State.LATCHED and data_is_valid and self._delay_start_time == math.inf
        ):
            self.state = State.NORMAL


class _RateEstimator:
    """The least-squares slope over a window, at a cost that does not grow with the frame rate."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._buckets: deque[list[float]] = deque()  # start, count, sum of times since start, sum of values
        self._start_time = math.inf

    def is_full(self, time: float) -> bool:
        """Whether the samples have covered a whole window at `time`."""
        return time - self._start_time >= self._window

    def add_sample(self, time: float, value: float) -> float:
        """Return the slope in units per second, or NaN if there are too few valid samples."""
        buckets = self._buckets
        is_valid = math.isfinite(value)
        if buckets and time < buckets[-1][0]:  # the host's clock was set back
            buckets.clear()
        # Frames may be further apart than the window, but no slope is fitted across invalid frames.
        min_bucket_count = 1 if is_valid else 0
        while len(buckets) > min_bucket_count and buckets[0][0] < time - self._window:
            buckets.popleft()
        if not is_valid:
            return math.nan
        if not buckets:
            self._start_time = time
        if not buckets or time - buckets[-1][0] >= self._window / _BUCKET_COUNT:
            buckets.append([time, 0, 0.0, 0.0])
        start, count, time_sum, value_sum = buckets[-1]
        buckets[-1] = [start, count + 1, time_sum + time - start, value_sum + value]
        if len(buckets) < 2 or time - buckets[0][0] < self._window / 2:
            return math.nan
        mean_times = [start - time + time_sum / count for start, count, time_sum, _ in buckets]
        mean_values = [value_sum / count for _, count, _, value_sum in buckets]
        return statistics.linear_regression(mean_times, mean_values).slope


class Alarm:
    """The warning and trip state machines of one signal, with its instrument fault and shelving."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._sign = -1 if limits.kind == "low" else 1
        self._warning = self._create_level(limits.warning, latch=False)
        self._trip = self._create_level(limits.trip, latch=limits.latch)
        self._fault = True
        self._last_invalid_time = -math.inf
        self._shelved_until: float | None = None
        self.value = math.nan
        """The value or rate that was last compared with the thresholds."""
        self._rates: dict[int, _RateEstimator] = {}

    def _create_level(self, limit: float | None, latch: bool) -> _Level:
        threshold = math.inf if limit is None else self._sign * limit
        return _Level(threshold, self._limits, latch)

    def _compute_rate(self, time: float, values_by_zero: Mapping[int, float]) -> float:
        """Return the slope for the newest zero with a full window, else for the oldest that has one."""
        self._rates = {
            zero: self._rates.get(zero) or _RateEstimator(self._limits.rate_window) for zero in values_by_zero
        }
        result = math.nan
        for zero, rate in self._rates.items():
            slope = rate.add_sample(time, values_by_zero[zero])
            if math.isfinite(slope) and (rate.is_full(time) or math.isnan(result)):
                result = slope
        return result

    def observe(
        self,
        time: float,
        value: float,
        value_with_lost_points: float | None = None,
        is_late: bool = False,
        values_by_zero: Mapping[int, float] | None = None,
    ) -> None:
        """Evaluate one sample. `value` is NaN if invalid. With `is_late`, it cannot clear the alarm.

        `value_with_lost_points` is computed with the last valid result of each point that is now invalid.
        It prevents the alarm from clearing only because the most extreme points were lost.

        `values_by_zero` has the value as measured from each zero in use, by that zero's frame, oldest first.
        A slope is never fitted to values from different zeros. None means that there is only one zero.
        """
        if self._limits.kind == "rate":
            slope = self._compute_rate(time, values_by_zero or {0: value})
            value = abs(slope) if math.isfinite(value) else math.nan
            value_with_lost_points = None
        self.value = value
        value = self._sign * value
        is_valid = math.isfinite(value) and not is_late
        for level in (self._warning, self._trip):
            is_masked = (
                value_with_lost_points is not None
                and level.is_below_deadband(value)
                and not level.is_below_deadband(self._sign * value_with_lost_points)
            )
            if not math.isfinite(value) or (level.is_exceeded and (is_late or is_masked)):
                level.restart_off_delay()
                is_valid = False
            else:
                level.observe(time, value)
        self._last_invalid_time = min(self._last_invalid_time, time) if is_valid else time
        self._fault = not is_valid or time - self._last_invalid_time < _FAULT_HOLD_TIME

    def mark_stale(self) -> None:
        """Set the instrument fault, because no fresh data has arrived."""
        self._fault = True
        self._warning.restart_off_delay()
        self._trip.restart_off_delay()

    def acknowledge(self) -> None:
        self._warning.acknowledge(not self._fault)
        self._trip.acknowledge(not self._fault)

    def shelve(self, until: float | None) -> None:
        """Suppress the alarm until the UTC time `until`. Evaluation continues, so no trip is lost."""
        self._shelved_until = until

    def get_view(self, now: float) -> AlarmView:
        if self._shelved_until is not None and now >= self._shelved_until:
            self._shelved_until = None
        if self._shelved_until is not None:
            return AlarmView(State.SHELVED, fault=self._fault, shelved_until=self._shelved_until)
        trip = self._trip.state
        warning = self._warning.state
        state = trip if trip in _ACTIVE_STATES or warning == State.NORMAL else warning
        is_unacknowledged = any(
            level_state in (State.UNACKNOWLEDGED, State.RETURNED, State.LATCHED)
            for level_state in (trip, warning)
        )
        view = AlarmView(state, warning in _ACTIVE_STATES, trip in _ACTIVE_STATES, False, is_unacknowledged)
        return view.without_data() if self._fault else view

    def get_saved_state(self) -> list[float | None]:
        """Return the stored form: the warning's state, the trip's state, and the end of shelving or None."""
        return [int(self._warning.state), int(self._trip.state), self._shelved_until]

    def assume_tripped(self) -> None:
        """Latch the trip, if it is configured to latch. Use this when the saved state is unknown."""
        if self._limits.latch and self._limits.trip is not None:
            self._trip.state = State.LATCHED

    def restore_state(self, saved_state: list[float | None]) -> None:
        warning, trip, self._shelved_until = saved_state
        self._warning.state = State(int(warning or State.NORMAL))
        self._trip.state = State(int(trip or State.NORMAL))
