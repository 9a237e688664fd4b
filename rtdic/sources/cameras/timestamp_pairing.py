"""Pairs exposures by their timestamps, for cameras that are free-running or triggered externally."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence

from rtdic.errors import InputError
from rtdic.sources.cameras.camera import Camera, Capture
from rtdic.sources.cameras.clock import TimeEstimate
from rtdic.sources.cameras.pairing import MAX_POLL_INTERVAL, CapturePair, Pairing

# These limits are empirical.
_MAX_COMBINED_CLOCK_ERROR = 5e-3  # s. With a larger error of both clocks, timestamps do not prove a pair
_MAX_ERROR_FOR_PERIOD = 2 * MAX_POLL_INTERVAL  # s. A less precise time is not used to estimate the period
_MAX_ARRIVAL_TIME_ERROR = 10 * MAX_POLL_INTERVAL  # s, for the frames of a single camera
_PERIOD_ESTIMATE_TIMEOUT = 0.25  # s for which the first pair waits for an estimate of the frame period
_INTERVAL_HISTORY_LENGTH = 16

_SOFTWARE_TRIGGER_HINT = 'Set source.trigger = "software", which needs no clock.'


class TimestampPairing(Pairing):
    """Pairs two exposures if their timestamps agree, and no other exposure could match instead.

    With `has_shared_clock`, as under PTP, the timestamps of the two cameras are also compared directly.
    """

    def __init__(self, cameras: Sequence[Camera], max_skew: float, has_shared_clock: bool = False) -> None:
        super().__init__(cameras, max_skew)
        for camera in cameras:
            camera.calibrate_clock()
            if camera.clock is None and len(cameras) > 1:
                raise InputError(
                    f"{camera.name} cannot latch its clock, so rtdic cannot verify that the exposures are "
                    f"simultaneous. {_SOFTWARE_TRIGGER_HINT}"
                )
        self._has_shared_clock = has_shared_clock
        self._last_poll_time = time.monotonic()
        self._queues: list[deque[tuple[Capture, TimeEstimate]]] = [deque() for _ in cameras]
        self._skipped_counts = [0] * len(cameras)  # exposures between the last pair and each queue
        self._last_exposure_times: list[float | None] = [None] * len(cameras)
        self._intervals: deque[float] = deque(maxlen=_INTERVAL_HISTORY_LENGTH)

    def poll_pairs(self, is_holding_pair: bool) -> Iterator[CapturePair]:
        poll_time = time.monotonic()
        for view, camera in enumerate(self._cameras):
            for capture in camera.fetch_captures():
                self._enqueue_capture(view, capture)
        self._last_poll_time = poll_time
        while all(self._queues):
            captures, midpoints = zip(*(queue[0] for queue in self._queues), strict=True)
            needs_period = len(captures) > 1 and self.frame_period == math.inf
            if needs_period and poll_time - midpoints[0].time < _PERIOD_ESTIMATE_TIMEOUT:
                break  # successive exposures may still turn out to be too close to distinguish
            skew = self._measure_skew(captures, midpoints)
            if skew is None:
                oldest_view = min(range(len(captures)), key=lambda view: midpoints[view].time)
                self._discard_oldest(oldest_view)
            else:
                yield self._dequeue_pair(captures, midpoints[0].time, skew)
        for view, camera in enumerate(self._cameras):  # leave each camera at least half of its buffers
            while len(self._queues[view]) > camera.buffer_count // 2:
                self._discard_oldest(view)

    def _enqueue_capture(self, view: int, capture: Capture) -> None:
        midpoint = self._estimate_midpoint(self._cameras[view], capture)
        last_time = self._last_exposure_times[view]
        if last_time is not None and midpoint.time > last_time and midpoint.max_error < _MAX_ERROR_FOR_PERIOD:
            self._intervals.append((midpoint.time - last_time) / capture.frame_increment)
            if capture.ticks is None:  # frames fetched in one poll have almost equal arrival times
                self.frame_period = statistics.fmean(self._intervals)
            else:
                self.frame_period = min(self._intervals)
        self._last_exposure_times[view] = midpoint.time
        self.arrival_counts[view] += 1
        self._queues[view].append((capture, midpoint))

    def _estimate_midpoint(self, camera: Camera, capture: Capture) -> TimeEstimate:
        """Use the timestamp. For a single camera without timestamps, use the arrival time."""
        if capture.ticks is not None:
            return camera.estimate_midpoint(capture.ticks)
        if len(self._cameras) > 1:
            raise InputError(
                f"{camera.name}'s frames have no timestamps on its own clock. {_SOFTWARE_TRIGGER_HINT}"
            )
        half_exposure = camera.exposure_time / 2
        earliest_time = self._last_poll_time - half_exposure
        return TimeEstimate.from_interval(earliest_time, time.monotonic() - half_exposure)

    def _measure_skew(self, captures: Sequence[Capture], midpoints: Sequence[TimeEstimate]) -> float | None:
        """Return the skew in seconds, or None unless the captures are proven to be simultaneous."""
        if len(captures) == 1:  # without a clock, a frame that waited long for a poll has an unknown time
            return 0.0 if midpoints[0].max_error < _MAX_ARRIVAL_TIME_ERROR else None
        skew = midpoints[1].time - midpoints[0].time
        max_error = midpoints[0].max_error + midpoints[1].max_error
        is_unambiguous = abs(skew) + max_error < self.frame_period / 2
        is_simultaneous = is_unambiguous and abs(skew) - max_error <= self._max_skew
        if self._has_shared_clock and is_simultaneous:
            skew = self._compute_shared_clock_skew(captures)
            is_simultaneous = abs(skew) <= self._max_skew
        if is_simultaneous and max_error < _MAX_COMBINED_CLOCK_ERROR:
            return skew
        self._record_rejected_skew(skew)
        return None

    def _compute_shared_clock_skew(self, captures: Sequence[Capture]) -> float:
        """Convert both timestamps with the clock model of camera 1, so that its offset error cancels."""
        left, right = self._cameras
        left_ticks, right_ticks = captures[0].ticks, captures[1].ticks
        assert left_ticks is not None and right_ticks is not None
        start_skew = left.estimate_midpoint(right_ticks).time - left.estimate_midpoint(left_ticks).time
        return start_skew + (right.exposure_time - left.exposure_time) / 2

    def _dequeue_pair(self, captures: tuple[Capture, ...], midpoint: float, skew: float) -> CapturePair:
        increments = [
            skipped_count + capture.frame_increment
            for skipped_count, capture in zip(self._skipped_counts, captures, strict=True)
        ]
        # Unequal counts mean that a camera ignored a trigger, or that a clock jumped by a frame period.
        if min(increments) < max(increments):
            for camera in self._cameras:
                camera.check_device()
        for queue in self._queues:
            queue.popleft()
        self._skipped_counts = [0] * len(captures)
        self._reset_diagnostics()
        return CapturePair(captures, midpoint, skew, max(increments), max(increments) - 1)

    def _discard_oldest(self, view: int) -> None:
        capture, _ = self._queues[view].popleft()
        self._skipped_counts[view] += capture.frame_increment
        capture.release()
