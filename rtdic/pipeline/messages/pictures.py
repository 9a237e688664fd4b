"""Messages on the `pictures` endpoint, to which the dashboard subscribes while a browser is watching."""

from dataclasses import dataclass
from typing import Self

from rtdic.arrays import Image
from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import FieldMessage


@dataclass(frozen=True)
class FrameThumbnail(TypedMessage):
    """From acquisition: the first view of a frame whose field is displayed."""

    KIND = "image"
    frame: int
    size: tuple[int, int]
    """The width and height of the full image."""
    thumbnail: Image

    def to_values(self) -> Values:
        return {"frame": self.frame, "size": self.size, "image1": self.thumbnail}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        width, height = values["size"]
        return cls(values["frame"], (width, height), values["image1"])


@dataclass(frozen=True)
class PreviewFrame(TypedMessage):
    """From the preview process."""

    KIND = "preview"
    frame: int
    size: tuple[int, int]
    """The width and height of the first view's full image."""
    thumbnails: tuple[Image, ...]
    aids: tuple[Values, ...]
    """For each view, the exposure and focus aids by name."""

    def to_values(self) -> Values:
        values: Values = {"frame": self.frame, "size": self.size}
        for camera, (thumbnail, aids) in enumerate(zip(self.thumbnails, self.aids, strict=True), 1):
            values[f"image{camera}"] = thumbnail
            values |= {f"{name}{camera}": value for name, value in aids.items()}
        return values

    @classmethod
    def from_values(cls, values: Values) -> Self:
        cameras = [key.removeprefix("image") for key in values if key.startswith("image")]
        views = [
            {key.removesuffix(camera): value for key, value in values.items() if key.endswith(camera)}
            for camera in sorted(cameras)
        ]
        thumbnails = tuple(view.pop("image") for view in views)
        width, height = values["size"]
        return cls(values["frame"], (width, height), thumbnails, tuple(views))


@dataclass(frozen=True)
class ModeShape(TypedMessage):
    """From the collector: the deflection shape at a frequency that the dashboard has subscribed to."""

    KIND = "shape"
    values: Values
    """The attributes of the fitted shape, or `frequency` and the `problem` that prevented a fit."""

    def to_values(self) -> Values:
        return self.values

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values)


PICTURE_MESSAGES = MessageSet[TypedMessage](FrameThumbnail, PreviewFrame, ModeShape, FieldMessage)
