"""A ring buffer that selects the images from before and after each alarm for recording."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rtdic.config.settings import Recording
from rtdic.messaging.messages import Message


class _AlarmLevels(NamedTuple):
    is_warning: bool = False
    is_tripped: bool = False


def _count_image_bytes(images: Message) -> int:
    return sum(images.values[key].nbytes for key in ("left", "right") if key in images.values)


class AlarmImageBuffer:
    """Buffers the newest images, in at most `recording.ring_mb`.

    An alarm's event arrives an unknown number of frames after its images. So images are selected by their
    time only when the event arrives.
    """

    def __init__(self, settings: Recording) -> None:
        self._settings = settings
        self._buffer: deque[Message] = deque()
        self._buffered_bytes = 0
        self._pass_until_time = -math.inf
        self._levels_by_alarm: dict[str, _AlarmLevels] = {}

    def filter_messages(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Yield `messages`, without the images that are not near the start of a warning or a trip.

        When an alarm starts to warn or trips, the images from `recording.before` seconds before its exposure
        to `recording.after` seconds after it are yielded after its event. Other messages are not changed.
        """
        for message in messages:
            if message.kind == "images" and message.values["time"] > self._pass_until_time:
                self._buffer_images(message)
                continue
            yield message
            if message.kind == "event":
                yield from self._handle_event(message)

    def _handle_event(self, event: Message) -> Iterator[Message]:
        details = event.values["details"]
        if "alarm" not in details:
            return
        if self._update_alarm(details["alarm"], _AlarmLevels(details["warning"], details["trip"])):
            self._pass_until_time = details["exposed"] + self._settings.after
            start_time = details["exposed"] - self._settings.before
            while self._buffer and self._buffer[0].values["time"] <= self._pass_until_time:
                images = self._pop_oldest()
                if images.values["time"] >= start_time:
                    yield images

    def _update_alarm(self, name: str, levels: _AlarmLevels) -> bool:
        """Store the alarm's levels, and return whether one of them has become active."""
        previous = self._levels_by_alarm.get(name, _AlarmLevels())
        self._levels_by_alarm[name] = levels
        has_new_warning = levels.is_warning and not previous.is_warning
        has_new_trip = levels.is_tripped and not previous.is_tripped
        return has_new_warning or has_new_trip

    def _buffer_images(self, images: Message) -> None:
        self._buffer.append(images)
        self._buffered_bytes += _count_image_bytes(images)
        while self._buffered_bytes > 1e6 * self._settings.ring_mb:
            self._pop_oldest()

    def _pop_oldest(self) -> Message:
        oldest = self._buffer.popleft()
        self._buffered_bytes -= _count_image_bytes(oldest)
        return oldest
