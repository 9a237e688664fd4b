"""Send images and fields to the recorder process. In a live run, they never wait for the disk."""

from rtdic.arrays import Image
from rtdic.config.settings import Config
from rtdic.messaging.fields import select_reading_values
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.common import FieldMessage, StreamEnd
from rtdic.pipeline.messages.parts import Stamp
from rtdic.pipeline.messages.recorder import FrameImages, OverflowEnd, ReadingsMessage
from rtdic.pipeline.messages.reports import ImagesSkipped
from rtdic.pipeline.processes.reporter import Reporter

IMAGE_QUEUE_SIZE = 16  # frames that wait for a slow disk
FIELD_QUEUE_SIZE = 128  # fields that wait for a slow disk


def _send(link: MessageSocket, message: TypedMessage, is_live: bool) -> bool:
    """Return False if the message was dropped, because the queue is full in a live run."""
    if is_live:
        return link.try_send(message.encode())
    link.send(message.encode())
    return True


class ImageSender:
    """The acquisition process's connection to the recorder."""

    def __init__(
        self, config: Config, link: MessageSocket | None, reporter: Reporter, is_enabled: bool
    ) -> None:
        """`link` is None if the config records no images."""
        frames = config.recording.frames if config.recording else 0
        self._link = link
        self._reporter = reporter
        self._is_optional = frames == "auto"
        self._has_reported_skip = False
        self._is_enabled = is_enabled and not self._is_optional  # optional images wait for `switch`
        self._is_live = config.source.pacing == "live"
        self._interval = frames if isinstance(frames, int) else 1

    def switch(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._has_reported_skip = False

    def send_images(self, stamp: Stamp, images: tuple[Image, ...], sequence: int) -> bool:
        """Return False if images were dropped that are not optional. `sequence` counts the sent frames."""
        if not (self._link and self._is_enabled) or sequence % self._interval:
            return True
        if _send(self._link, FrameImages(stamp, images), self._is_live):
            return True
        if self._is_optional and not self._has_reported_skip:
            self._has_reported_skip = True
            self._reporter.send(ImagesSkipped())
        return self._is_optional


class FieldSender:
    """The collector process's connection to the recorder."""

    def __init__(
        self, config: Config, link: MessageSocket, overflow_link: MessageSocket, is_enabled: bool
    ) -> None:
        """`overflow_link` carries the end message if the queue of `link` is full."""
        self._link = link
        self._overflow_link = overflow_link
        self._is_enabled = is_enabled
        self._is_live = config.source.pacing == "live"
        self._interval = config.recording.every if config.recording else 1
        self._field_count = 0

    def switch(self, is_enabled: bool, end: StreamEnd) -> None:
        """`end` is sent if this stops the recording."""
        if self._is_enabled and not is_enabled and not _send(self._link, end, self._is_live):
            self._overflow_link.try_send(OverflowEnd(end).encode())
        if not self._is_enabled:
            self._field_count = 0
        self._is_enabled = is_enabled

    def send_field(self, field: FieldMessage) -> bool:
        """Return False if a field that should be recorded was dropped."""
        if not self._is_enabled:
            return True
        has_points = self._field_count % self._interval == 0
        self._field_count += 1
        message = field if has_points else ReadingsMessage(select_reading_values(field.values))
        return _send(self._link, message, self._is_live)
