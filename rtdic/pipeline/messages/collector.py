"""Messages to the collector: from the workers and the supervisor, and from the thermal process."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Floats, Image, Integers
from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import RecordingSwitch, RunCommand
from rtdic.pipeline.messages.frames import SourceEnd
from rtdic.pipeline.messages.parts import Stamp, Trace

_MATCH_KEYS = ("displacement", "sigma", "covariance", "status", "zncc", "subset_order")


class MatchArrays(NamedTuple):
    """The arrays of a `Match` that change with each frame, for some points of one view."""

    displacement: Floats
    sigma: Floats
    covariance: Floats
    status: NDArray[np.uint8]
    zncc: Floats
    subset_order: Integers


@dataclass(frozen=True)
class BandResult(TypedMessage):
    """Worker to collector: the matches of one band in one frame."""

    KIND = "band"
    rig: int
    band: int
    stamp: Stamp
    trace: Trace
    views: tuple[MatchArrays, ...]

    def to_values(self) -> Values:
        values: Values = {
            "rig": self.rig,
            "band": self.band,
            "stamp": self.stamp.to_values(),
            "trace": self.trace.to_values(),
        }
        for view, arrays in enumerate(self.views):
            for key, array in zip(_MATCH_KEYS, arrays, strict=True):
                values[f"{view}/{key}"] = array
        return values

    @classmethod
    def from_values(cls, values: Values) -> Self:
        views: list[MatchArrays] = []
        while not views or f"{len(views)}/status" in values:
            views.append(MatchArrays(*[values[f"{len(views)}/{key}"] for key in _MATCH_KEYS]))
        stamp = Stamp.from_values(values["stamp"])
        trace = Trace.from_values(values["trace"])
        return cls(values["rig"], values["band"], stamp, trace, tuple(views))


@dataclass(frozen=True)
class BandEnd(TypedMessage):
    """Worker to collector: no result of this band follows."""

    KIND = "end"
    rig: int
    band: int
    error: str | None

    @classmethod
    def accepts(cls, values: Values) -> bool:
        return "band" in values


@dataclass(frozen=True)
class EndRun(TypedMessage):
    """Supervisor to collector: end now, because a process is missing and no frame can be completed."""

    KIND = "end"
    error: str | None = None

    @classmethod
    def accepts(cls, values: Values) -> bool:
        return "band" not in values


@dataclass(frozen=True)
class UnrecordedCount(TypedMessage):
    """Supervisor to collector: the recorder has lost `count` more fields or images."""

    KIND = "unrecorded"
    count: int


@dataclass(frozen=True)
class ApplyZero(TypedMessage):
    """Supervisor to collector: measure from this zero, which is saved. Repeating it has no effect."""

    KIND = "zero"
    zero: Values
    """The state topic `zero`."""

    def to_values(self) -> Values:
        return self.zero

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values)


@dataclass(frozen=True)
class ThermalImage(TypedMessage):
    """Thermal process to collector."""

    KIND = "thermal"
    time: float
    counts: Image
    """Raw sensor values."""

    def to_values(self) -> Values:
        return {"time": self.time, "counts": self.counts}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["time"], values["counts"])


COLLECTOR_MESSAGES = MessageSet[TypedMessage](
    BandResult, BandEnd, EndRun, UnrecordedCount, RecordingSwitch, RunCommand, ApplyZero
)
THERMAL_MESSAGES = MessageSet[TypedMessage](ThermalImage, SourceEnd)
