"""Frame sources that play back a frame reader, either frame by frame or in real time."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from rtdic.field import Clock
from rtdic.sources.host_clock import measure_utc_offset
from rtdic.sources.interfaces import Frame, FrameReader, FrameSource, ResumePoint

_PREFETCH_COUNT = 3  # frames


class _PlaybackSource(FrameSource):
    def __init__(self, reader: FrameReader) -> None:
        reference = reader.read(0)
        assert reference is not None, "a reader without frames must raise an error when it is opened"
        self._reader = reader
        self._reference = reference
        self.frame_count = reader.frame_count

    def get_reference_frame(self) -> Frame:
        return self._reference


class SequentialSource(_PlaybackSource):
    """Delivers every frame, and prefetches frames in a thread while the workers measure."""

    credit_limit = 3

    def __init__(self, reader: FrameReader) -> None:
        super().__init__(reader)
        self.clock = reader.clock

    def start(self, resume_point: ResumePoint | None) -> None:
        assert resume_point is None, "a run that must measure every frame cannot be resumed"
        self._executor = ThreadPoolExecutor(1)
        self._next_number = 1
        self._prefetched: deque[Future[Frame | None]] = deque(
            [self._executor.submit(self.get_reference_frame)]
        )

    def take_frame(self) -> Frame | None:
        while len(self._prefetched) < _PREFETCH_COUNT:
            self._prefetched.append(self._executor.submit(self._reader.read, self._next_number))
            self._next_number += 1
        frame = self._prefetched.popleft().result()
        self.has_ended = frame is None
        return frame


class RealTimeSource(_PlaybackSource):
    """Plays frames at `frame_rate` (Hz) like a camera: it delivers only the newest frame, with a UTC time."""

    clock: Clock = "utc"
    credit_limit = 2

    def __init__(self, reader: FrameReader, frame_rate: float) -> None:
        super().__init__(reader)
        self._frame_rate = frame_rate
        self._reference = replace(self._reference, time=time.time())

    def start(self, resume_point: ResumePoint | None) -> None:
        self._next_number = 0
        self._start_time = time.monotonic()  # of frame 0
        if resume_point is not None:
            self._next_number = resume_point.frame + 1
            start_utc = resume_point.time - resume_point.frame / self._frame_rate
            self._start_time = start_utc - measure_utc_offset()
        elif self.epoch is not None:
            self._start_time = self.epoch - measure_utc_offset()

    def get_wait_time(self) -> float:
        return max(self._start_time + self._next_number / self._frame_rate - time.monotonic(), 0.0)

    def take_frame(self) -> Frame | None:
        number = self._select_frame_number()
        exposure_utc = self._start_time + number / self._frame_rate + measure_utc_offset()
        frame = self._reference if number == 0 else self._reader.read(number)
        self._next_number = number + 1
        self.has_ended = frame is None
        return None if frame is None else replace(frame, time=exposure_utc)

    def _select_frame_number(self) -> int:
        """Return the newest frame that is due. The reference and the last frame are never skipped."""
        if self._next_number == 0:
            return 0
        newest_number = int((time.monotonic() - self._start_time) * self._frame_rate)
        if self.frame_count is not None:
            newest_number = min(newest_number, self.frame_count - 1)
        return max(self._next_number, newest_number)
