"""Sends software triggers, and pairs exposures by counting the triggers."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence

from rtdic.sources.cameras.camera import Camera, Capture
from rtdic.sources.cameras.clock import TimeEstimate
from rtdic.sources.cameras.pairing import CapturePair, Pairing, compute_poll_interval
from rtdic.sources.host_clock import measure_utc_offset

# These values are empirical.
_INITIAL_TRANSFER_TIME = 0.7  # s, which is enough for the largest frame on a slow link
_SYNCHRONIZED_TIMEOUT_MARGIN = 0.02  # s
_UNSYNCHRONIZED_TIMEOUT_MARGIN = 0.1  # s
_MAX_PENDING_TRIGGERS = 3  # with more, the frame ids count as unsynchronized
_LATENCY_HISTORY_LENGTH = 15

_INVALID_PENDING_COUNT = 2**62  # no frame increment reaches it, so the streams are restarted


class SoftwareTriggerPairing(Pairing):
    """Triggers the cameras at `frame_rate` (Hz), with one frame in transit at a time.

    A frame is the response to the last trigger only if its camera's frame ids account for all triggers so
    far. Otherwise it may be a late response to an earlier trigger. If the ids stay behind the trigger count,
    the streams are flushed and restarted.

    Triggers are scheduled in slots of one frame period.
    """

    def __init__(self, cameras: Sequence[Camera], max_skew: float, frame_rate: float) -> None:
        super().__init__(cameras, max_skew)
        self.frame_period = 1 / frame_rate
        self._start_time = time.monotonic()  # of slot 0
        self._ready_time = self._start_time  # from which the cameras can accept a trigger
        self._triggered_slot = -1
        self._paired_slot = -1
        self._triggers_since_pair = 0
        self._midpoints: list[TimeEstimate] = []  # of the exposures of the last trigger
        self._latencies: deque[float] = deque(maxlen=_LATENCY_HISTORY_LENGTH)
        self._reset_counts()

    def _reset_counts(self) -> None:
        self._pending_counts = [0] * len(self._cameras)  # triggers that the frame ids do not account for
        self._responses: dict[int, Capture] = {}  # to the last trigger, by view
        self._is_synchronized = False  # whether the frame ids can be trusted to account for a lost frame

    def poll_pairs(self, is_holding_pair: bool) -> Iterator[CapturePair]:
        poll_time = time.monotonic()
        if any(self._pending_counts):
            self._collect_responses()
            if not any(self._pending_counts):
                self._is_synchronized = True
                self._ready_time = poll_time
                self._latencies.append(time.monotonic() - self._midpoints[0].time)
                if pair := self._make_pair():
                    yield pair
            elif poll_time < self._get_response_deadline():
                return
            elif not self._is_synchronized:
                if is_holding_pair:  # a restart would invalidate its buffers
                    return
                self._restart_streams()
        if time.monotonic() >= self._get_next_trigger_time():
            self._send_triggers()

    def get_poll_delay(self) -> float:
        if any(self._pending_counts):
            return compute_poll_interval(min(self._estimate_latency(), self.frame_period))
        return max(self._get_next_trigger_time() - time.monotonic(), 0.0)

    def _get_next_trigger_time(self) -> float:
        """A slot that started while the cameras were busy is skipped, so that triggers stay on schedule."""
        first_ready_slot = math.ceil((self._ready_time - self._start_time) / self.frame_period)
        return self._start_time + max(self._triggered_slot + 1, first_ready_slot) * self.frame_period

    def _estimate_latency(self) -> float:
        """Return the seconds from the midpoint of an exposure to the arrival of its frame."""
        if not self._latencies:
            return self._cameras[0].exposure_time + _INITIAL_TRANSFER_TIME
        return statistics.median(self._latencies)

    def _get_response_deadline(self) -> float:
        margin = _SYNCHRONIZED_TIMEOUT_MARGIN if self._is_synchronized else _UNSYNCHRONIZED_TIMEOUT_MARGIN
        return self._midpoints[0].time + 2 * self._estimate_latency() + margin

    def _send_triggers(self) -> None:
        self._release_responses()
        # Align the slots to whole periods of UTC, so that rigs in other processes and on other hosts expose
        # at the same times as this one.
        self._start_time += math.remainder(-self._start_time - measure_utc_offset(), self.frame_period)
        current_slot = int((time.monotonic() - self._start_time) / self.frame_period)
        self._triggered_slot = max(current_slot, self._triggered_slot + 1)
        self._midpoints = [camera.send_trigger() for camera in self._cameras]
        self._pending_counts = [count + 1 for count in self._pending_counts]
        if max(self._pending_counts) > _MAX_PENDING_TRIGGERS:
            self._is_synchronized = False
        self._triggers_since_pair += 1
        self._ready_time = self._get_response_deadline()

    def _collect_responses(self) -> None:
        for view, camera in enumerate(self._cameras):
            for capture in camera.fetch_captures():
                self.arrival_counts[view] += 1
                if capture.frame_increment == self._pending_counts[view]:
                    self._responses[view] = capture
                    self._pending_counts[view] = 0
                    continue
                if capture.frame_increment < self._pending_counts[view]:  # a response to an earlier trigger
                    self._pending_counts[view] -= capture.frame_increment
                else:  # more frames than triggers
                    self._pending_counts[view] = _INVALID_PENDING_COUNT
                self._is_synchronized = False
                capture.release()

    def _make_pair(self) -> CapturePair | None:
        """Pair the responses to the last trigger. Return None if their skew may exceed the limit."""
        left, right = self._midpoints[0], self._midpoints[-1]
        skew = right.time - left.time
        skew_bound = abs(skew) + left.max_error + right.max_error
        if len(self._cameras) > 1 and skew_bound > self._max_skew:
            self._record_rejected_skew(skew_bound)
            self._release_responses()
            return None
        pair = CapturePair(
            captures=tuple(self._responses.pop(view) for view in range(len(self._cameras))),
            time=left.time,
            skew=skew,
            frame_increment=self._triggered_slot - self._paired_slot,
            missed_count=self._triggers_since_pair - 1,
        )
        self._paired_slot = self._triggered_slot
        self._triggers_since_pair = 0
        self._reset_diagnostics()
        return pair

    def _restart_streams(self) -> None:
        self._release_responses()
        self._reset_counts()
        for camera in self._cameras:
            camera.restart_stream()
        self._ready_time = time.monotonic()

    def _release_responses(self) -> None:
        while self._responses:
            _, capture = self._responses.popitem()
            capture.release()
