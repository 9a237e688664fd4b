"""The frame type, and the interfaces of frame readers and frame sources.

A `FrameReader` returns stored or simulated frames by number. A `FrameSource` decides which frame the pipeline
measures next, and when. It is either a camera rig, or a reader with one of the classes of `playback`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rtdic.arrays import Image
from rtdic.field import Clock


@dataclass(frozen=True)
class Frame:
    """The images of one exposure."""

    number: int
    time: float
    """The time of the exposure, on the `clock` of the reader or source."""
    images: tuple[Image, ...]
    """One image for each camera. They are sent without a copy, so they must not be modified."""
    name: str = ""
    """Identifies the stored image in messages and results, for example by its file name."""
    skew: float = 0.0
    """The exposure time of camera 2 minus that of camera 1, in seconds."""
    unpaired_count: int = 0
    """The cumulative number of frames skipped because no complete, simultaneous pair was received."""
    incomplete_count: int = 0
    """The cumulative number of camera buffers that were received with missing data."""


class ResumePoint(NamedTuple):
    """The number and the time of the last frame that was processed. A resumed run continues after it."""

    frame: int
    time: float


class FrameReader(Protocol):
    """Reads stored or simulated frames by number."""

    clock: Clock
    frame_count: int | None
    """The number of frames. None if it is unknown or unlimited."""
    frame_rate: float | None
    """In Hz. None if it is unknown."""

    def read(self, number: int) -> Frame | None:
        """Return frame `number`, or None after the last frame. `number` must not decrease between calls."""


class FrameSource(ABC):
    """Delivers frames to the acquisition process."""

    clock: Clock
    credit_limit: int
    """The maximum number of frames that may be in transit to a worker at one time."""
    frame_count: int | None = None
    """The number of frames. None if it is unknown or unlimited."""
    has_ended = False
    fault: str | None = None
    """The reason why no frames arrive, if it is known."""
    epoch: float | None = None
    """The UTC time at which playback starts, if it must be synchronized with other sources."""

    @abstractmethod
    def get_reference_frame(self) -> Frame:
        """Return the reference frame."""

    @abstractmethod
    def start(self, resume_point: ResumePoint | None) -> None:
        """Start after `resume_point`, which an earlier process reached. If None, start at the reference."""

    def poll_devices(self) -> float:
        """Poll the devices, and return the seconds until the next poll is due."""
        return math.inf

    def get_wait_time(self) -> float:
        """Return the seconds until `take_frame` has a frame, or infinity if that depends on a later poll."""
        return 0.0

    @abstractmethod
    def take_frame(self) -> Frame | None:
        """Return the next frame to measure. Return None if it was unusable, or if the source has ended."""

    def close(self) -> None:  # noqa: B027
        """Release the devices."""
