"""The interface for matching the simultaneous exposures of a rig's cameras.

`timestamp_pairing` and `trigger_pairing` implement it. Neither relies on the order in which frames arrive.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rtdic.sources.cameras.camera import Camera, Capture

MAX_POLL_INTERVAL = 0.01  # s
_MIN_POLL_INTERVAL = 2e-4  # s
_POLLS_PER_FRAME = 20


class CapturePair(NamedTuple):
    captures: tuple[Capture, ...]
    """One for each camera. With one camera, a pair has a single capture."""
    time: float
    """The midpoint of camera 1's exposure, in seconds on the host's monotonic clock."""
    skew: float
    """The midpoint of camera 2's exposure minus that of camera 1, in seconds."""
    frame_increment: int
    """The number of frame periods since the previous pair."""
    missed_count: int
    """The number of exposures since the previous pair that gave no pair."""

    def release(self) -> None:
        for capture in self.captures:
            capture.release()


def compute_poll_interval(frame_wait: float) -> float:
    """Return the seconds between polls for a frame that takes `frame_wait` seconds to arrive."""
    return min(max(frame_wait / _POLLS_PER_FRAME, _MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)


class Pairing(ABC):
    """Forms pairs of captures whose exposures differ by at most `max_skew` seconds."""

    def __init__(self, cameras: Sequence[Camera], max_skew: float) -> None:
        self._cameras = cameras
        self._max_skew = max_skew
        self.frame_period = math.inf
        """The seconds between exposures. It is infinite until it is known."""
        self.arrival_counts = [0] * len(cameras)
        """The number of captures from each camera since the last pair."""
        self.min_rejected_skew: float | None = None
        """The smallest absolute skew, in seconds, that was rejected since the last pair."""

    @abstractmethod
    def poll_pairs(self, is_holding_pair: bool) -> Iterator[CapturePair]:
        """Yield the newly completed pairs. `is_holding_pair` is whether the caller has an unreleased pair."""

    def get_poll_delay(self) -> float:
        """Return the seconds until the next poll is due."""
        return compute_poll_interval(self.frame_period)

    def _reset_diagnostics(self) -> None:
        self.arrival_counts = [0] * len(self._cameras)
        self.min_rejected_skew = None

    def _record_rejected_skew(self, skew: float) -> None:
        self.min_rejected_skew = min(abs(skew), self.min_rejected_skew or math.inf)
