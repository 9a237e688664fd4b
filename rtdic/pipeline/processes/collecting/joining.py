"""Joins the workers' bands into whole frames."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from rtdic.pipeline.messages.collector import BandEnd, BandResult, EndRun, MatchArrays
from rtdic.pipeline.messages.parts import Stamp, Trace


@dataclass(frozen=True)
class JoinedFrame:
    """The matches of all rigs at one exposure."""

    stamp: Stamp
    trace: Trace
    rigs: list[BandResult | None]
    """Each rig's bands, concatenated. None for a rig that is missing."""
    missing_rig_reason: str | None = None


class FrameJoiner(Protocol):
    def add(self, message: BandResult | BandEnd) -> Iterator[JoinedFrame | EndRun]:
        """Yield the frames that `message` completes, and finally the end of the run."""

    def poll(self) -> Iterator[JoinedFrame | EndRun]:
        """Yield the frames whose missing rigs have timed out."""


def _get_position(message: BandResult | BandEnd) -> tuple[float, float]:
    if isinstance(message, BandEnd):
        return math.inf, math.inf
    return message.stamp.frame, message.stamp.time


def _concatenate_bands(results: list[BandResult]) -> BandResult:
    """The result has the trace of the band that finished last."""
    if len(results) == 1:
        return results[0]
    views = tuple(
        MatchArrays(*[np.concatenate(arrays) for arrays in zip(*view_bands, strict=True)])
        for view_bands in zip(*(result.views for result in results), strict=True)
    )
    return replace(max(results, key=lambda result: result.trace.tracked_time), views=views)


class BandJoiner:
    """Joins one rig's bands. Its workers all get the same frames, in order.

    A frame that lacks a band, because a worker was replaced, is skipped. So are frames up to `last_frame`.
    """

    def __init__(self, band_count: int, last_frame: float = -1) -> None:
        self._queues: list[deque[BandResult | BandEnd]] = [deque() for _ in range(band_count)]
        self._last_frame = last_frame

    def add(self, message: BandResult | BandEnd) -> Iterator[BandResult | BandEnd]:
        """Yield the frames that `message` completes, and finally the end."""
        self._queues[message.band].append(message)
        while all(self._queues):
            positions = [_get_position(queue[0]) for queue in self._queues]
            earliest = min(positions)
            frame = earliest[0]
            if earliest < max(positions) or frame <= self._last_frame:
                self._queues[positions.index(earliest)].popleft()
                continue
            self._last_frame = frame
            heads = [queue.popleft() for queue in self._queues]
            results = [head for head in heads if isinstance(head, BandResult)]
            yield _concatenate_bands(results) if results else heads[0]


class SingleRigJoiner:
    """The `FrameJoiner` of a run that is not stitched. Its frames keep their source's numbers."""

    def __init__(self, band_joiner: BandJoiner) -> None:
        self._band_joiner = band_joiner

    def add(self, message: BandResult | BandEnd) -> Iterator[JoinedFrame | EndRun]:
        for joined in self._band_joiner.add(message):
            if isinstance(joined, BandEnd):
                yield EndRun(joined.error)
            else:
                yield JoinedFrame(joined.stamp, joined.trace, [joined])

    def poll(self) -> Iterator[JoinedFrame | EndRun]:
        return iter(())
