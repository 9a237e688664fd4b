"""Stores the recent samples of a channel, and interpolates its value at the time of an exposure."""

import bisect
import math
import threading
from time import time as get_utc_time
from typing import NamedTuple

from rtdic.config.section import Channel
from rtdic.field import Reading
from rtdic.status import Status

_RETAINED_SAMPLE_COUNT = 10_000  # 10 s at 1 kHz


class _Sample(NamedTuple):
    time: float
    value: float


class SampleHistory:
    """One thread may add samples while another reads. Times are UTC seconds."""

    def __init__(self, settings: Channel) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._samples: list[_Sample] = []
        self._last_access_time = -math.inf

    def add_sample(self, time: float, raw_value: float) -> None:
        """Store `raw_value` with the channel's scale and offset. NaN marks the value unknown from `time`."""
        with self._lock:
            self._clear_if_clock_stepped_back()
            value = raw_value * self._settings.scale + self._settings.offset
            bisect.insort(self._samples, _Sample(time, value), key=lambda sample: sample.time)
            if len(self._samples) > 2 * _RETAINED_SAMPLE_COUNT:
                del self._samples[:_RETAINED_SAMPLE_COUNT]

    def get_reading(self, time: float) -> Reading:
        """Return the value at `time`. It is NaN, with the status LOST, if no sample is recent enough.

        The value is interpolated between two samples. If no usable sample follows, the last one is held for
        `max_age` seconds, and sigma is the error of holding it, estimated from the last slope.
        """
        value, sigma = self._estimate_value(time)
        status = Status.VALID
        if not math.isfinite(value):
            status = Status.LOST
            value = sigma = math.nan
        return Reading(status, {"value": value}, {"value": sigma}, {"value": self._settings.unit})

    def _estimate_value(self, time: float) -> tuple[float, float]:
        """Return the value and its sigma."""
        with self._lock:
            self._clear_if_clock_stepped_back()
            index = bisect.bisect_right(self._samples, time, key=lambda sample: sample.time)
            preceding = self._samples[max(index - 2, 0) : index]
            following = self._samples[index] if index < len(self._samples) else None
        max_age = self._settings.max_age
        has_recent_sample = bool(preceding) and time - preceding[-1].time <= max_age
        if not has_recent_sample:
            return math.nan, math.nan
        previous, last = preceding[0], preceding[-1]
        age = time - last.time
        if following and following.time - last.time <= 2 * max_age and math.isfinite(following.value):
            return last.value + (following.value - last.value) * age / (following.time - last.time), 0.0
        if previous.time < last.time and math.isfinite(previous.value):
            return last.value, abs(last.value - previous.value) * age / (last.time - previous.time)
        return last.value, 0.0

    def _clear_if_clock_stepped_back(self) -> None:
        """After the system clock is set back, old samples would be read as new ones."""
        now = get_utc_time()
        if now < self._last_access_time:
            self._samples.clear()
        self._last_access_time = now
