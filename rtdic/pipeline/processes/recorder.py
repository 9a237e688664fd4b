"""The recorder process: writes a run's messages to disk, so that the disk delays no other process.

After the inbox, messages are in their wire form, which is also their stored form.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

import zmq

from rtdic.config.settings import Config, Recording
from rtdic.errors import RtdicError
from rtdic.messaging.messages import Message, Values
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.common import EventMessage, FieldMessage, StreamEnd
from rtdic.pipeline.messages.recorder import FrameImages
from rtdic.pipeline.messages.reports import (
    Fault,
    ImagesSkipped,
    ImagesStopped,
    Ready,
    RecordLost,
    ReserveReached,
)
from rtdic.pipeline.messages.startup import RecorderStartup
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.recorder_inbox import RecorderInbox
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.timing import Clock
from rtdic.recording.alarm_images import AlarmImageBuffer
from rtdic.recording.disk_space import describe_low_space, get_free_gb, get_image_reserve_gb
from rtdic.recording.writing import RecordingWriter

_RETRY_INTERVAL = 2.0  # s between attempts to write to a disk that has failed
_MAX_SYNC_DURATION = 1.0  # s. A longer sync shows that data reaches the system's cache faster than the disk
_MAX_HELD_EVENTS = 10_000
_MAX_EARLY_MESSAGES = 1000  # that are kept until the first field


def run(context: ProcessContext) -> None:
    config = context.config
    settings = config.recording
    assert settings is not None
    link = context.open_socket(zmq.PULL).bind(context.endpoints.recorder)
    startup = context.request_startup_state(RecorderStartup)
    recorder = RecordingWriter(settings, create_run_metadata(config, startup), startup.is_continued)
    context.reporter.send(Ready())
    guard = DiskGuard(settings, recorder, context.reporter)
    inbox = RecorderInbox(link, guard.report_skipped_image if settings.frames == "auto" else None)
    messages: Iterable[Message] = (message.encode() for message in inbox)
    if settings.frames == "alarm":
        messages = AlarmImageBuffer(settings).filter_messages(messages)
    writer = RetryingWriter(settings, recorder, config.source.pacing == "live", context.reporter, time)
    writer.write_all(guard.filter_messages(hold_until_first_field(messages)))


def create_run_metadata(config: Config, startup: RecorderStartup) -> Values:
    """Return the values of the recording's `run` message: the plans and the settings."""
    metadata = dict(startup.plan)
    for rig, plan in enumerate(startup.rig_plans):
        metadata |= {f"rig{rig}/{key}": value for key, value in plan.items()}
    metadata = {key: value for key, value in metadata.items() if not key.endswith("grounds")}
    return metadata | {"config": config.model_dump(mode="json")}


def hold_until_first_field(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield nothing if there is no field, so that a run that measured nothing creates or replaces no file."""
    remaining = iter(messages)
    early_messages: deque[Message] = deque(maxlen=_MAX_EARLY_MESSAGES)
    for message in remaining:
        early_messages.append(message)
        if message.kind == FieldMessage.KIND:
            while early_messages:
                yield early_messages.popleft()
            yield from remaining


def _is_optional(message: Message, settings: Recording) -> bool:
    return message.kind == FrameImages.KIND and settings.frames == "auto"


class DiskGuard:
    """Checks the disk's free space and speed, for a recording that has a reserve or optional images."""

    def __init__(self, settings: Recording, recorder: RecordingWriter, reporter: Reporter) -> None:
        self._settings = settings
        self._recorder = recorder
        self._reporter = reporter
        self._image_reserve_gb: float | None = None
        self._reported_classes: set[type] = set()

    def report_skipped_image(self) -> None:
        self._report_once(ImagesSkipped())

    def filter_messages(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Remove the optional images that do not fit. At the reserve, ask the supervisor to stop."""
        settings = self._settings
        for message in messages:
            with suppress(OSError):  # the write that follows reports the disk's fault
                if _is_optional(message, settings) and not self._accept_image():
                    continue
                if settings.reserve_gb and get_free_gb(settings.output_path) < settings.reserve_gb:
                    self._report_once(ReserveReached(describe_low_space(settings)))
            yield message

    def _accept_image(self) -> bool:
        free_gb = get_free_gb(self._settings.output_path)
        if self._image_reserve_gb is None:
            self._image_reserve_gb = get_image_reserve_gb(self._settings, free_gb)
        if free_gb < self._image_reserve_gb:
            text = f"Images are no longer recorded: the disk's last {free_gb:.3g} GB are kept for fields."
            self._report_once(ImagesStopped(text))
            return False
        if self._recorder.get_sync_duration() > _MAX_SYNC_DURATION:
            self.report_skipped_image()
            return False
        return True

    def _report_once(self, report: TypedMessage) -> None:
        if type(report) not in self._reported_classes:
            self._reported_classes.add(type(report))
            self._reporter.send(report)


class RetryingWriter:
    """In a live run, a failed write is a fault, and is retried. Otherwise it raises `RtdicError`.

    During a fault, events are kept, because they are few. Fields and images are counted as lost.
    """

    def __init__(
        self, settings: Recording, recorder: RecordingWriter, is_live: bool, reporter: Reporter, clock: Clock
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._is_live = is_live
        self._reporter = reporter
        self._clock = clock
        self._fault: str | None = None
        self._retry_time = 0.0
        self._held_events: deque[Message] = deque()
        self._lost_count = 0
        self._have_images_failed = False

    def write_all(self, messages: Iterable[Message]) -> None:
        """Write `messages` and close the recorder. Raise `RtdicError` if a fault lasts until the end."""
        try:
            for message in messages:
                self._write(message)
            if self._fault:  # the collector may have ended, so it cannot report the last counts
                raise RtdicError(f"{self._fault} The recording lacks {self._lost_count:,} fields or images.")
        finally:
            self._close()

    def _close(self) -> None:
        try:
            self._recorder.close()
        except OSError as error:
            raise RtdicError(f"Cannot finish {self._settings.path}: {error.strerror}.") from None

    def _write(self, message: Message) -> None:
        if _is_optional(message, self._settings) and (self._fault or self._have_images_failed):
            return
        if self._fault:
            if self._clock.monotonic() < self._retry_time and message.kind != StreamEnd.KIND:
                self._hold_or_count(message)
                return
            self._retry_time = self._clock.monotonic() + _RETRY_INTERVAL
        try:
            while self._held_events:
                self._recorder.write(self._held_events[0])
                self._held_events.popleft()
            self._recorder.write(message)
        except OSError as error:
            self._handle_write_error(message, f"Cannot write {self._settings.path}: {error.strerror}.")
            return
        if self._fault:
            self._fault = None
            self._reporter.send(Fault(None))

    def _handle_write_error(self, message: Message, text: str) -> None:
        if _is_optional(message, self._settings):  # the next field is written at once, to a new part
            self._have_images_failed = True
            self._reporter.send(ImagesStopped(f"Images are no longer recorded. {text}"))
            return
        if not self._is_live:
            raise RtdicError(text) from None
        if self._fault is None:
            self._fault = text
            self._retry_time = self._clock.monotonic() + _RETRY_INTERVAL
            self._reporter.send(Fault(f"{text} Measuring goes on, unrecorded."))
        self._hold_or_count(message)

    def _hold_or_count(self, message: Message) -> None:
        if message.kind == EventMessage.KIND and len(self._held_events) < _MAX_HELD_EVENTS:
            self._held_events.append(message)
        elif message.kind != StreamEnd.KIND:
            self._lost_count += 1
            self._reporter.send(RecordLost())
