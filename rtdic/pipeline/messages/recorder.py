"""Messages to the recorder. It stores their wire form, so the keys are part of the recording's format."""

from dataclasses import dataclass
from typing import Self

from rtdic.arrays import Image
from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import EventMessage, FieldMessage, StreamEnd
from rtdic.pipeline.messages.parts import Stamp, decode_images, encode_images


@dataclass(frozen=True)
class FrameImages(TypedMessage):
    """Acquisition to recorder: one image for each view."""

    KIND = "images"
    stamp: Stamp
    images: tuple[Image, ...]

    def to_values(self) -> Values:
        return self.stamp.to_values() | encode_images(self.images)

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(Stamp.from_values(values), decode_images(values))


@dataclass(frozen=True)
class ReadingsMessage(TypedMessage):
    """Collector to recorder: the gauges and channels of a field whose points are not recorded."""

    KIND = "reading"
    values: Values

    def to_values(self) -> Values:
        return self.values

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values)


@dataclass(frozen=True)
class OverflowEnd(TypedMessage):
    """Collector to recorder, on a second socket: the `end` that did not fit into the queue of fields."""

    KIND = "overflow_end"
    end: StreamEnd

    def to_values(self) -> Values:
        return self.end.to_values()

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(StreamEnd.from_values(values))


@dataclass(frozen=True)
class CloseRecording(TypedMessage):
    """Supervisor to recorder: no event follows."""

    KIND = "close"


RECORDER_MESSAGES = MessageSet[TypedMessage](
    FieldMessage, ReadingsMessage, FrameImages, EventMessage, StreamEnd, OverflowEnd, CloseRecording
)
