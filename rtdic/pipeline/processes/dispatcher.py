"""Sends each worker its rows of each frame. Only the dispatcher decides which frames are skipped."""

import math
from collections import deque
from dataclasses import dataclass

from rtdic.config.settings import Config
from rtdic.messaging.outbox import Outbox
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.common import RecordingSwitch
from rtdic.pipeline.messages.frames import (
    ACQUISITION_MESSAGES,
    Credit,
    CreditRequest,
    FrameId,
    FrameStrips,
    ImageReply,
    ImageRequest,
    RowRanges,
    Schedule,
    SourceEnd,
    StartAcquisition,
    StopAcquisition,
)
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.messages.reports import Fault, Ready
from rtdic.pipeline.processes.recording_senders import ImageSender
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.thumbnails import ThumbnailSender
from rtdic.pipeline.processes.timing import BusyTimer, Clock
from rtdic.pipeline.role import get_worker_id
from rtdic.sources.interfaces import Frame, FrameSource, ResumePoint

FRAME_QUEUE_SIZE = 16  # messages between acquisition and each worker
_RETRY_INTERVAL = 0.02  # s between attempts to send to a worker that is not connected
_POLL_RESOLUTION = 0.001  # s. ZeroMQ waits only for whole milliseconds
# These values are empirical.
_MAX_LEAD = 4  # frames by which one rig that reads files can be ahead of the others
_SEND_AHEAD_FRACTION = 0.7  # of a frame's tracking time, after which the next live frame is sent
_INITIAL_FRAME_DURATION = 10.0  # s, the estimate of the tracking time before the first frame
_MAX_DURATION_GROWTH = 1.2  # of that estimate in one frame, so that one slow frame does not delay the next


@dataclass
class _WorkerState:
    rows: RowRanges = ()
    """Empty until the worker's first credit."""
    generation: int = -1
    """The `Role.generation` of the process that sent the last credit."""
    next_sequence: int = 0
    """The sequence number of the first frame that the worker has not acknowledged."""
    last_position: ResumePoint | None = None
    """Of the last frame that it finished."""


class Dispatcher:
    """Numbers the frames that it sends. A worker's credit acknowledges the last frame that it has finished.

    A repeated or late credit therefore changes nothing. Frames and credits contain the generations of both
    processes, so either can be replaced, and neither accepts a message that was meant for its predecessor.
    """

    def __init__(
        self,
        config: Config,
        source: FrameSource,
        worker_count: int,
        generation: int,
        link: MessageSocket,
        image_sender: ImageSender,
        thumbnail_sender: ThumbnailSender,
        reporter: Reporter,
        busy_timer: BusyTimer,
        clock: Clock,
    ) -> None:
        """`link` is the ROUTER socket to which the workers, the supervisor and the collector connect."""
        self._is_stitched = config.is_stitched
        self._frame_rate = config.source.frame_rate or 0
        self._source = source
        self._generation = generation
        self._inbox: Inbox[TypedMessage] = Inbox(link, ACQUISITION_MESSAGES)
        self._outbox = Outbox(link)
        self._image_sender = image_sender
        self._thumbnail_sender = thumbnail_sender
        self._reporter = reporter
        self._busy_timer = busy_timer
        self._clock = clock
        self._workers = {get_worker_id(index): _WorkerState() for index in range(worker_count)}
        self._sent_count = 0
        self._recent_frames: deque[Frame] = deque(maxlen=source.credit_limit)
        """The frames of which a worker can still request a whole image."""
        self._is_started = False
        self._is_stopping = False
        self._end: SourceEnd | None = None
        self._busy_since = 0.0
        self._frame_duration = _INITIAL_FRAME_DURATION
        self._reported_fault: str | None = None
        self._schedule = Schedule(origin=-1, stride=1)

    def start(self, resume_after: ResumePoint | None) -> None:
        """Wait for the supervisor and the workers, and start the source.

        `resume_after` is the last reported frame of a continued run. Workers may have finished later ones.
        """
        self._reporter.send(Ready())
        for worker_id in self._workers:
            self._outbox.send(CreditRequest().encode(), worker_id)
        while not (self._is_started and all(worker.rows for worker in self._workers.values())):
            self._handle_next_message()
        if resume_after is not None:
            positions = [worker.last_position for worker in self._workers.values() if worker.last_position]
            resume_after = max([resume_after, *positions])
        self._source.start(resume_after)

    def send_frames(self, max_count: int | None) -> None:
        """Return when the source has ended, a stop is requested, or `max_count` frames have been sent."""
        source = self._source
        while not (self._is_stopping or source.has_ended or self._sent_count == max_count):
            with self._busy_timer:
                service_interval = source.poll_devices()
            if source.fault != self._reported_fault:
                self._reported_fault = source.fault
                self._reporter.send(Fault(source.fault))
            send_delay = self._get_send_delay()
            timeout = min(send_delay, service_interval)
            if self._handle_next_message(max(timeout - _POLL_RESOLUTION, 0)):
                continue
            if send_delay > 0:
                self._clock.sleep(min(timeout, _POLL_RESOLUTION))
                continue
            with self._busy_timer:
                frame = source.take_frame()
            if frame is not None and self._is_scheduled(frame):
                self._send_frame(frame)

    def finish(self, error: str | None) -> None:
        """Send `SourceEnd` once every frame is acknowledged, so that no worker can still request an image."""
        while self._get_credit_count() < self._source.credit_limit:
            self._handle_next_message()
        self._recent_frames.clear()
        self._end = SourceEnd(error)
        for worker_id in self._workers:
            self._outbox.send(self._end.encode(), worker_id)

    def serve_forever(self) -> None:
        """After `finish`, deliver `SourceEnd` to any worker that connects late or replaces another."""
        while True:
            self._handle_next_message()

    def on_start_acquisition(self, start: StartAcquisition) -> None:
        self._source.epoch = start.epoch
        self._is_started = True

    def on_stop_acquisition(self, _: StopAcquisition) -> None:
        self._is_started = True
        self._is_stopping = True

    def on_schedule(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def on_recording_switch(self, switch: RecordingSwitch) -> None:
        self._image_sender.switch(switch.is_enabled)

    def on_credit(self, credit: Credit) -> None:
        worker_id = self._inbox.sender
        worker = self._workers.get(worker_id)  # libzmq renames a connection when a successor takes its ID
        if worker is None or credit.worker_generation < worker.generation:
            return
        previous_credit_count = self._get_credit_count()
        if credit.worker_generation > worker.generation:  # it ignores the frames sent to its predecessor
            worker.generation = credit.worker_generation
            worker.next_sequence = self._sent_count
            self._outbox.discard(worker_id)
            if self._end:
                self._outbox.send(self._end.encode(), worker_id)
        worker.rows = credit.rows
        worker.last_position = ResumePoint(*credit.last_frame) if credit.last_frame else None
        if credit.frame_id is None or credit.frame_id.generation != self._generation:
            return
        worker.next_sequence = max(worker.next_sequence, credit.frame_id.sequence + 1)
        if self._get_credit_count() > previous_credit_count:
            now = self._clock.monotonic()
            self._frame_duration = min(now - self._busy_since, _MAX_DURATION_GROWTH * self._frame_duration)
            self._busy_since = now

    def on_image_request(self, request: ImageRequest) -> None:
        if self._inbox.sender not in self._workers:
            return
        index = request.frame_id.sequence - (self._sent_count - len(self._recent_frames))
        image = None
        if request.frame_id.generation == self._generation and 0 <= index < len(self._recent_frames):
            image = self._recent_frames[index].images[request.view]
        self._outbox.send(ImageReply(request, image).encode(), self._inbox.sender)

    def _handle_next_message(self, timeout: float = math.inf) -> bool:
        """Return whether a message arrived within `timeout` seconds, or less while any message is unsent."""
        if not self._outbox.flush():
            timeout = min(timeout, _RETRY_INTERVAL)
        message = self._inbox.poll(None if timeout == math.inf else timeout)
        if message is None:
            return False
        dispatch(self, message)
        return True

    def _get_credit_count(self) -> int:
        """Return how many more frames the slowest worker can be sent."""
        acknowledged_count = min(worker.next_sequence for worker in self._workers.values())
        return self._source.credit_limit - (self._sent_count - acknowledged_count)

    def _get_send_delay(self) -> float:
        """Return the seconds until the next frame can be sent, or infinity if a message must arrive first."""
        credit_count = self._get_credit_count()
        if credit_count == 0:
            return math.inf
        is_live = self._source.clock == "utc"
        if self._is_stitched and not is_live and self._sent_count > self._schedule.origin + _MAX_LEAD:
            return math.inf
        if self._is_stitched or not is_live or credit_count == self._source.credit_limit:
            return self._source.get_wait_time()
        # A live frame would age in a queue, so it is sent to arrive just as the previous frame is finished.
        send_time = self._busy_since + _SEND_AHEAD_FRACTION * self._frame_duration
        return max(self._source.get_wait_time(), send_time - self._clock.monotonic())

    def _is_scheduled(self, frame: Frame) -> bool:
        period_count = round((frame.time - self._schedule.origin) * self._frame_rate)
        return period_count % self._schedule.stride == 0

    def _create_trace(self, frame: Frame, stamp: Stamp) -> Trace:
        """Also sends the images to the recorder, because the trace says whether that succeeded."""
        now = self._clock.time()
        busy_count = 0
        unpaired_count = frame.unpaired_count
        incomplete_count = frame.incomplete_count
        if self._recent_frames:
            previous = self._recent_frames[-1]
            unpaired_count -= previous.unpaired_count
            incomplete_count -= previous.incomplete_count
            busy_count = frame.number - previous.number - 1 - unpaired_count
        return Trace(
            exposure_time=frame.time if self._source.clock == "utc" else now,
            dispatch_time=now,
            is_displayed=self._thumbnail_sender.claim_slot(),
            busy_count=busy_count,
            unpaired_count=unpaired_count,
            unrecorded_count=0
            if self._image_sender.send_images(stamp, frame.images, self._sent_count)
            else 1,
            incomplete_count=incomplete_count,
        )

    def _send_frame(self, frame: Frame) -> None:
        stamp = Stamp(frame.number, frame.time, frame.name, frame.skew)
        trace = self._create_trace(frame, stamp)
        frame_id = FrameId(self._generation, self._sent_count)
        if self._get_credit_count() == self._source.credit_limit:
            self._busy_since = self._clock.monotonic()
        # A dead worker is sent frames until its credits are used. Its successor then grants new credits.
        for worker_id, worker in self._workers.items():
            strips = tuple(frame.images[view][start:stop] for view, (start, stop) in enumerate(worker.rows))
            message = FrameStrips(frame_id, worker.generation, stamp, trace, worker.rows, strips)
            self._outbox.send(message.encode(), worker_id)
        self._recent_frames.append(frame)
        self._sent_count += 1
        if trace.is_displayed:
            self._thumbnail_sender.send_frame(frame)
