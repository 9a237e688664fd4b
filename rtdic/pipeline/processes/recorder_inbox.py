"""The order in which the recorder process writes its messages. Optional images never delay a field."""

from collections import deque
from collections.abc import Callable, Iterator

from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.common import EventMessage, FieldMessage, StreamEnd
from rtdic.pipeline.messages.recorder import (
    RECORDER_MESSAGES,
    CloseRecording,
    FrameImages,
    OverflowEnd,
    ReadingsMessage,
)

_END_TIMEOUT = 2.0  # s without a message, after `CloseRecording`, until `StreamEnd` is no longer expected
_LAST_IMAGE_TIMEOUT = 0.05  # s without a message after both, until no more images are expected
_MAX_PENDING_IMAGES = 16


class RecorderInbox:
    """Iterates over the collector's messages up to its `StreamEnd`, and the supervisor's up to its close.

    Each handler returns the message to write now, if there is one.
    """

    def __init__(self, link: MessageSocket, on_image_skipped: Callable[[], None] | None = None) -> None:
        """With `on_image_skipped`, images are optional.

        They are then yielded only when no other message is waiting, and the oldest is skipped on overflow.
        """
        self._inbox = Inbox(link, RECORDER_MESSAGES)
        self._on_image_skipped = on_image_skipped
        self._pending_images: deque[FrameImages] = deque()
        self._overflow_end: StreamEnd | None = None
        self._has_stream_ended = False
        self._is_closed = False

    def __iter__(self) -> Iterator[TypedMessage]:
        while True:
            if received := self._inbox.poll(self._get_timeout()):
                if message := dispatch(self, received):
                    yield message
            elif self._pending_images:
                yield self._pending_images.popleft()
            else:
                break
        if self._overflow_end and not self._has_stream_ended:
            yield self._overflow_end

    def on_field_message(self, field: FieldMessage) -> FieldMessage:
        return field

    def on_readings_message(self, readings: ReadingsMessage) -> ReadingsMessage:
        return readings

    def on_event_message(self, event: EventMessage) -> EventMessage:
        return event

    def on_frame_images(self, images: FrameImages) -> FrameImages | None:
        if self._on_image_skipped is None:
            return images
        self._pending_images.append(images)
        if len(self._pending_images) > _MAX_PENDING_IMAGES:
            self._pending_images.popleft()
            self._on_image_skipped()
        return None

    def on_stream_end(self, end: StreamEnd) -> StreamEnd:
        self._has_stream_ended = True
        return end

    def on_overflow_end(self, overflow: OverflowEnd) -> None:
        """It has overtaken queued fields, so it is written last."""
        self._overflow_end = overflow.end

    def on_close_recording(self, _: CloseRecording) -> None:
        self._is_closed = True

    def _get_timeout(self) -> float | None:
        if self._pending_images:
            return 0
        if not self._is_closed:
            return None
        return _LAST_IMAGE_TIMEOUT if self._has_stream_ended else _END_TIMEOUT
