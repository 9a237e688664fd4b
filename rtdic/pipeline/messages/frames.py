"""Messages on a rig's `frames` endpoint: between acquisition and its workers, supervisor and collector."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from rtdic.arrays import Image
from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import RecordingSwitch
from rtdic.pipeline.messages.parts import Stamp, Trace

RowRanges = tuple[tuple[int, int], ...]
"""The start and stop row of each view's image."""


class FrameId(NamedTuple):
    """Identifies a dispatched frame, even if acquisition is replaced."""

    generation: int
    """The `Role.generation` of the acquisition process."""
    sequence: int
    """Counts the frames that this process has sent, from 0."""


def _decode_rows(values: Values) -> RowRanges:
    return tuple((start, stop) for start, stop in values["rows"])


@dataclass(frozen=True)
class Credit(TypedMessage):
    """Worker to acquisition: acknowledges all frames up to `frame_id`, and requests rows of the next."""

    KIND = "credit"
    worker_generation: int
    frame_id: FrameId | None
    """None until the worker has finished a frame."""
    last_frame: tuple[int, float] | None
    """The source's number and exposure time of that frame."""
    rows: RowRanges

    def to_values(self) -> Values:
        return {
            "life": self.worker_generation,
            "frame_id": self.frame_id,
            "done": self.last_frame,
            "rows": self.rows,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        frame_id = FrameId(*values["frame_id"]) if values["frame_id"] else None
        last_frame = (values["done"][0], values["done"][1]) if values["done"] else None
        return cls(values["life"], frame_id, last_frame, _decode_rows(values))


@dataclass(frozen=True)
class ImageRequest(TypedMessage):
    """Worker to acquisition: requests the whole image of one view of an unacknowledged frame."""

    KIND = "whole"
    frame_id: FrameId
    view: int

    def to_values(self) -> Values:
        return {"frame_id": self.frame_id, "view": self.view}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(FrameId(*values["frame_id"]), values["view"])


@dataclass(frozen=True)
class StartAcquisition(TypedMessage):
    """Supervisor to acquisition: the other processes are ready."""

    KIND = "go"
    epoch: float | None
    """The UTC time of frame 0, for sources that simulate a clock."""


@dataclass(frozen=True)
class StopAcquisition(TypedMessage):
    """Supervisor to acquisition: send no more frames."""

    KIND = "stop"


@dataclass(frozen=True)
class Schedule(TypedMessage):
    """Collector to the acquisition of each of several rigs: which frames all of them should measure."""

    KIND = "beat"
    WIRE_KEYS: ClassVar = {"origin": "at"}
    origin: float
    """The exposure time of a common frame. For files, its frame number."""
    stride: int
    """Frame periods between measured frames."""


@dataclass(frozen=True)
class CreditRequest(TypedMessage):
    """A new acquisition process to each worker: repeat your credit, and any pending `ImageRequest`."""

    KIND = "call"


@dataclass(frozen=True)
class FrameStrips(TypedMessage):
    """Acquisition to a worker: the rows of one frame that the worker requested."""

    KIND = "frame"
    frame_id: FrameId
    worker_generation: int
    """A worker ignores the frames that were sent to its predecessor."""
    stamp: Stamp
    trace: Trace
    rows: RowRanges
    strips: tuple[Image, ...]

    def to_values(self) -> Values:
        return {
            "stamp": self.stamp.to_values(),
            "trace": self.trace.to_values(),
            "rows": self.rows,
            "frame_id": self.frame_id,
            "worker_life": self.worker_generation,
            **{str(view): strip for view, strip in enumerate(self.strips)},
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        rows = _decode_rows(values)
        return cls(
            FrameId(*values["frame_id"]),
            values["worker_life"],
            Stamp.from_values(values["stamp"]),
            Trace.from_values(values["trace"]),
            rows,
            tuple(values[str(view)] for view in range(len(rows))),
        )


@dataclass(frozen=True)
class ImageReply(TypedMessage):
    """Acquisition to a worker."""

    KIND = "whole"
    request: ImageRequest
    image: Image | None
    """None if the frame came from an earlier acquisition process."""

    def to_values(self) -> Values:
        return self.request.to_values() | {"pixels": self.image}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(ImageRequest.from_values(values), values["pixels"])


@dataclass(frozen=True)
class SourceEnd(TypedMessage):
    """Acquisition to a worker, or the thermal process to the collector: no image follows."""

    KIND = "end"
    error: str | None


ACQUISITION_MESSAGES = MessageSet[TypedMessage](
    Credit, ImageRequest, StartAcquisition, StopAcquisition, Schedule, RecordingSwitch
)
WORKER_MESSAGES = MessageSet[TypedMessage](CreditRequest, FrameStrips, ImageReply, SourceEnd)
