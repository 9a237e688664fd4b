"""Maps a camera's clock to the host's monotonic clock, with a bound on the error."""

from collections import deque
from typing import NamedTuple

# These limits are empirical.
_MAX_RATE_CHANGE = 50e-6  # relative change of the ratio of the clock rates since it was measured
_JUMP_THRESHOLD = 0.5e-3  # s beyond the error bounds, above which a difference means that the clock was set
_MIN_SAMPLE_INTERVAL = 0.1  # s
_MAX_SAMPLE_COUNT = 64


class TimeEstimate(NamedTuple):
    """A time on the host's monotonic clock, in seconds."""

    time: float
    max_error: float
    """The true time is within `time` plus or minus this."""

    @classmethod
    def from_interval(cls, start: float, end: float) -> "TimeEstimate":
        return cls((start + end) / 2, (end - start) / 2)


class ClockSample(NamedTuple):
    """The tick count that a camera latched during a command, and the host time of that command."""

    ticks: int
    host_time: TimeEstimate


class CameraClock:
    """A linear model of host time against camera ticks, fitted to clock samples.

    The tick duration is measured and not read from the camera, so it includes the drift between the clocks.
    """

    def __init__(self, first: ClockSample, second: ClockSample) -> None:
        self._samples = deque([first, second], maxlen=_MAX_SAMPLE_COUNT)
        self._fit_tick_duration()

    def add_sample(self, sample: ClockSample) -> bool:
        """Update the model. Return False if the clock jumped: timestamps since the last sample are void."""
        measured = sample.host_time
        expected = self.estimate_host_time(sample.ticks)
        if abs(expected.time - measured.time) > expected.max_error + measured.max_error + _JUMP_THRESHOLD:
            return False
        # A delayed sample, or one that closely follows another, would only displace better samples.
        is_precise = measured.max_error < 2 * expected.max_error
        if is_precise and measured.time > self._samples[-1].host_time.time + _MIN_SAMPLE_INTERVAL:
            self._samples.append(sample)
            self._fit_tick_duration()
        return True

    def estimate_host_time(self, ticks: int) -> TimeEstimate:
        last = self._samples[-1]
        elapsed = (ticks - last.ticks) * self._tick_duration
        max_error = last.host_time.max_error + abs(elapsed) * self._max_rate_error
        return TimeEstimate(last.host_time.time + elapsed, max_error)

    def _fit_tick_duration(self) -> None:
        """Use the last sample, and the earlier sample that gives the smallest error bound."""
        *earlier, last = self._samples

        def compute_rate_error(sample: ClockSample) -> float:
            interval = last.host_time.time - sample.host_time.time
            return (sample.host_time.max_error + last.host_time.max_error) / interval

        best = min(earlier, key=compute_rate_error)
        self._tick_duration = (last.host_time.time - best.host_time.time) / (last.ticks - best.ticks)
        self._max_rate_error = compute_rate_error(best) + _MAX_RATE_CHANGE
