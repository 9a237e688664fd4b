"""Parts that several messages contain, with their wire keys."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from rtdic.arrays import Image
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Command, Event

_VIEW_KEYS = ("left", "right")  # of the images in recordings and in saved state, by view index


class Stamp(NamedTuple):
    """Identifies a frame of the source. Its keys are part of the stream's and the recording's formats."""

    frame: int
    time: float
    """Of the exposure, on the source's clock."""
    source: str = ""
    """The name of the first view's image file, if there is one."""
    skew: float = 0.0
    """Seconds by which the second camera's exposure followed the first's."""

    def to_values(self) -> Values:
        return {"frame": self.frame, "time": self.time, "source": self.source, "skew": self.skew}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["frame"], values["time"], values["source"], values["skew"])


class Trace(NamedTuple):
    """A frame's times (UTC seconds) in the pipeline, and what was lost since the previous frame."""

    exposure_time: float
    """For a source without UTC times, the time at which the frame was read."""
    dispatch_time: float
    is_displayed: bool = False
    """Whether the dashboard gets this frame's image and field."""
    busy_count: int = 0
    """Frames skipped because the workers were busy."""
    unpaired_count: int = 0
    """Frames skipped because the cameras delivered no complete pair."""
    unrecorded_count: int = 0
    """1 if this frame's images should have been recorded and were dropped."""
    incomplete_count: int = 0
    """Camera buffers that arrived with missing parts."""
    tracked_time: float = 0.0
    tracking_duration: float = 0.0
    """In seconds."""
    publish_time: float = 0.0

    def to_values(self) -> Values:
        return {
            "taken": self.exposure_time,
            "sent": self.dispatch_time,
            "shown": self.is_displayed,
            "busy": self.busy_count,
            "unpaired": self.unpaired_count,
            "unrecorded": self.unrecorded_count,
            "incomplete": self.incomplete_count,
            "tracked": self.tracked_time,
            "work": self.tracking_duration,
            "published": self.publish_time,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(
            values["taken"],
            values["sent"],
            values["shown"],
            values["busy"],
            values["unpaired"],
            values["unrecorded"],
            values["incomplete"],
            values.get("tracked", 0.0),
            values.get("work", 0.0),
            values.get("published", 0.0),
        )


def encode_images(images: Sequence[Image]) -> Values:
    return dict(zip(_VIEW_KEYS, images, strict=False))


def decode_images(values: Values) -> tuple[Image, ...]:
    return tuple(values[key] for key in _VIEW_KEYS if key in values)


class ReferenceImages(NamedTuple):
    """The state topic `reference`: the frame that was captured while the test was set up."""

    images: tuple[Image, ...]
    time: float

    def to_values(self) -> Values:
        return encode_images(self.images) | {"time": self.time}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(decode_images(values), values["time"])


class ThermalCameraInfo(NamedTuple):
    """The state topic `thermal`."""

    width: int
    height: int
    clock: str

    def to_values(self) -> Values:
        return {"size": (self.width, self.height), "clock": self.clock}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        width, height = values["size"]
        return cls(width, height, values["clock"])


def encode_event(event: Event) -> Values:
    return {
        "type": event.type,
        "severity": event.severity,
        "text": event.text,
        "details": event.details,
        "time": event.time,
    }


def decode_event(values: Values) -> Event:
    return Event(values["type"], values["severity"], values["text"], values["details"], values["time"])


def encode_command(command: Command) -> Values:
    return {"action": command.action, "by": command.by, "alarm": command.alarm, "seconds": command.seconds}


def decode_command(values: Values) -> Command:
    return Command(values["action"], values["by"], values.get("alarm"), values.get("seconds", 0.0))
