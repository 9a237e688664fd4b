"""Groups the simultaneous frames of several rigs, and schedules the rigs so that such frames exist."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from rtdic.config.settings import Config
from rtdic.config.sources import Cameras
from rtdic.errors import InputError
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.collector import BandEnd, BandResult, EndRun
from rtdic.pipeline.messages.frames import Schedule
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.processes.collecting.joining import BandJoiner, JoinedFrame
from rtdic.pipeline.processes.thumbnails import DISPLAY_INTERVAL
from rtdic.pipeline.processes.timing import Clock

# All of these values are empirical.
_MIN_SKEW_TOLERANCE = 5e-3  # s. A camera's clock is not mapped to its host's clock much more accurately
_MIN_TIMEOUT = 0.25  # s for which the other rigs wait for a rig
_TIMEOUT_STRIDES = 1.2  # the same timeout, in intervals of the schedule
# A run's first fields are slow and irregular: points are searched for, and there is no schedule yet.
_STARTUP_FIELD_COUNT = 8
_STARTUP_TIMEOUT = 3.0  # s
_MAX_OFFSET_TIMEOUTS = 3  # rigs whose times differ by more than this many timeouts have different clocks
_STRIDE_HEADROOM = 1.25  # the schedule's interval over the slowest processing time
_DURATION_SAMPLE_COUNT = 7  # processing times of which the median is taken
_MAX_SKIPPED_STRIDES = 3  # before a field. Frames that synchronization skips there count as busy


def check_frame_counts(config: Config, frame_counts: Sequence[int | None]) -> None:
    """Raise `InputError` unless all rigs' sources have the same length."""
    if len(set(frame_counts)) > 1:
        counts = ", ".join(f"{rig.name} has {frame_counts[rig.index]}" for rig in config.rig_list)
        raise InputError(f"The rigs must have as many frames as each other, but {counts}.")


class RigSynchronizer:
    """The `FrameJoiner` of a stitched run.

    Frames are grouped by their *key*: the frame number for files, and the exposure time in a live run. If
    each rig skipped to its newest frame, the rigs would rarely measure the same exposure. So all get a
    `Schedule`: the time of one exposure, and the stride in frame periods that the slowest rig can sustain.
    """

    def __init__(
        self,
        config: Config,
        band_counts: Sequence[int],
        progress: Progress,
        measured_count: int,
        send_schedule: Callable[[Schedule], None],
        clock: Clock,
    ) -> None:
        """`measured_count` excludes fields from before a resume. `send_schedule` sends to every rig."""
        source = config.source
        self._rig_names = [rig.name for rig in config.rig_list]
        self._max_field_count = config.pipeline.frames or math.inf
        self._send_schedule = send_schedule
        self._clock = clock
        self._period = 1 / source.frame_rate if source.pacing == "live" and source.frame_rate else 0.0
        """0 if keys are frame numbers."""
        max_skew_ms = source.max_skew_ms if isinstance(source, Cameras) else None
        self._skew_tolerance = min(max((max_skew_ms or 0) / 1000, _MIN_SKEW_TOLERANCE), self._period / 4)
        self._band_joiners = [BandJoiner(band_count) for band_count in band_counts]
        self._queues: list[deque[BandResult | BandEnd]] = [deque() for _ in band_counts]
        # Monotonic times, by rig: since when it has kept the others waiting, and since when its keys have
        # differed from theirs. Neither timer starts while all rigs are silent, because a trigger may pause.
        self._silent_since: dict[int, float] = {}
        self._mismatched_since: dict[int, float] = {}
        self._tracking_durations = [deque([0.0], _DURATION_SAMPLE_COUNT) for _ in band_counts]
        self._collecting_durations = deque([0.0], _DURATION_SAMPLE_COUNT)
        self._stride = 1
        self._next_display_time = 0.0
        self._last_frame = progress.frame
        self._last_key = progress.time if progress.frame > 0 else -math.inf
        self._field_count = measured_count

    @property
    def _timeout(self) -> float:
        """Seconds for which the other rigs wait for a rig."""
        if not self._period:
            return math.inf
        min_timeout = _STARTUP_TIMEOUT if self._field_count < _STARTUP_FIELD_COUNT else _MIN_TIMEOUT
        return max(min_timeout, _TIMEOUT_STRIDES * self._stride * self._period)

    def add(self, message: BandResult | BandEnd) -> Iterator[JoinedFrame | EndRun]:
        for joined in self._band_joiners[message.rig].add(message):
            self._enqueue(joined)
        return self.poll()

    def poll(self) -> Iterator[JoinedFrame | EndRun]:
        """Yield the groups that are complete or have timed out, and finally the end of the run."""
        while (group := self._pop_group()) is not None:
            if ends := [message for message in group if isinstance(message, BandEnd)]:
                yield EndRun(next((end.error for end in ends if end.error), None))
                return
            if results := [message for message in group if isinstance(message, BandResult)]:
                start_time = self._clock.monotonic()
                yield self._merge(results)  # the caller processes the frame before this generator resumes
                self._collecting_durations.append(self._clock.monotonic() - start_time)
                if self._field_count >= self._max_field_count:
                    yield EndRun()
                    return

    def _get_key(self, message: BandResult | BandEnd) -> float:
        """All references have the key 0, and all ends an infinite key."""
        if isinstance(message, BandEnd):
            return math.inf
        stamp = message.stamp
        return float(stamp.time if self._period and stamp.frame else stamp.frame)

    def _enqueue(self, message: BandResult | BandEnd) -> None:
        """Frames of a rig whose clock is far from the others' are discarded."""
        queue = self._queues[message.rig]
        key = self._get_key(message)
        max_offset = _MAX_OFFSET_TIMEOUTS * self._timeout
        if isinstance(message, BandResult):
            self._tracking_durations[message.rig].append(message.trace.tracking_duration)
            while queue and 0 < self._get_key(queue[0]) < key - max_offset:
                queue.popleft()
        if key > self._last_key - max_offset:
            self._silent_since.pop(message.rig, None)
        if key > self._last_key + self._skew_tolerance:
            queue.append(message)

    def _pop_group(self) -> list[BandResult | BandEnd] | None:
        """Return the messages with the next key, in rig order.

        The list is empty if a rig has skipped that key. None means that a rig must be waited for.
        """
        head_keys = {rig: self._get_key(queue[0]) for rig, queue in enumerate(self._queues) if queue}
        if not head_keys:
            return None
        if ends := [self._queues[rig][0] for rig, key in head_keys.items() if key == math.inf]:
            return ends  # no later group can be complete
        first_key = min(head_keys.values())
        now = self._clock.monotonic()
        timed_out_before = now - self._timeout if first_key > 0 else -math.inf
        silent_rigs = [rig for rig in range(len(self._queues)) if rig not in head_keys]
        silent_since = [self._silent_since.setdefault(rig, now) for rig in silent_rigs]
        if any(start_time > timed_out_before for start_time in silent_since):
            return None
        group = []
        mismatched_since = {}
        for rig, key in head_keys.items():
            if key <= first_key + self._skew_tolerance:
                group.append(self._queues[rig].popleft())
            else:
                mismatched_since[rig] = self._mismatched_since.setdefault(rig, now)
        if any(start_time > timed_out_before for start_time in mismatched_since.values()):
            self._update_schedule(first_key)
            return []
        self._mismatched_since = mismatched_since
        return group

    def _merge(self, results: list[BandResult]) -> JoinedFrame:
        key = self._get_key(results[0])
        stamp = self._merge_stamps([result.stamp for result in results], key)
        trace = self._merge_traces([result.trace for result in results])
        self._last_frame = stamp.frame
        self._last_key = key
        self._field_count += 1
        self._update_schedule(key)
        results_by_rig = {result.rig: result for result in results}
        rigs = [results_by_rig.get(rig) for rig in range(len(self._queues))]
        reasons = [self._describe_missing_rig(rig) for rig, result in enumerate(rigs) if result is None]
        return JoinedFrame(stamp, trace, rigs, " ".join(reasons) or None)

    def _merge_stamps(self, stamps: list[Stamp], key: float) -> Stamp:
        frame = stamps[0].frame
        if self._period and self._last_frame > 0:  # each rig's cameras count frames from their own start
            frame = self._last_frame + max(round((key - self._last_key) / self._period), 1)
        skews = [stamp.skew for stamp in stamps]
        if self._period and frame:
            times = [stamp.time for stamp in stamps]
            skews.append(max(times) - min(times))
        return stamps[0]._replace(frame=frame, skew=max(skews, key=abs))

    def _merge_traces(self, traces: list[Trace]) -> Trace:
        now = self._clock.monotonic()
        is_displayed = now > self._next_display_time
        if is_displayed:
            self._next_display_time = max(self._next_display_time + DISPLAY_INTERVAL, now)
        return max(traces, key=lambda trace: trace.tracked_time)._replace(
            exposure_time=min(trace.exposure_time for trace in traces),
            busy_count=max(trace.busy_count for trace in traces) + _MAX_SKIPPED_STRIDES * self._stride,
            unpaired_count=max(trace.unpaired_count for trace in traces),
            incomplete_count=sum(trace.incomplete_count for trace in traces),
            is_displayed=is_displayed,
        )

    def _describe_missing_rig(self, rig: int) -> str:
        name = self._rig_names[rig]
        if rig in self._mismatched_since:
            return f"Rig {name!r} exposes out of step. Check its trigger, and its host's clock."
        return f"Rig {name!r} gives no frames."

    def _update_schedule(self, key: float) -> None:
        if self._period:
            max_duration = max(
                map(statistics.median_high, [*self._tracking_durations, self._collecting_durations])
            )
            self._stride = max(math.ceil(_STRIDE_HEADROOM * max_duration / self._period), 1)
        if key or not self._period:  # a live reference is not exposed on the schedule
            self._send_schedule(Schedule(key, self._stride))
