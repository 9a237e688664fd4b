"""Messages to the monitor, from the collector and the supervisor."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import EventMessage, RunCommand, StreamEnd
from rtdic.pipeline.messages.parts import Stamp, Trace


class Counts(NamedTuple):
    """The run's counters after one field. `Progress` documents them."""

    frame: int
    measured: int
    drops: dict[str, int]
    incomplete: int
    unrecorded: int
    valid: int
    points: int

    def to_values(self) -> Values:
        return {
            "frame": self.frame,
            "measured": self.measured,
            "drops": self.drops,
            "incomplete": self.incomplete,
            "unrecorded": self.unrecorded,
            "valid": self.valid,
            "points": self.points,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(
            values["frame"],
            values["measured"],
            values["drops"],
            values["incomplete"],
            values["unrecorded"],
            values["valid"],
            values["points"],
        )


class SignalSample(NamedTuple):
    value: float
    sigma: float
    held_value: float | None
    """The value with each lost point at its last valid measurement. None if that was not computed."""


class Summary(NamedTuple):
    """What the monitor needs of one field."""

    stamp: Stamp
    trace: Trace
    zero_frame: int
    counts: Counts
    valid_share: float
    signals: list[SignalSample]
    """In the order of the run's signals."""
    values_by_zero: dict[int, list[float]]
    """Each signal's value, by the frame of each zero in use. Empty if only one zero is in use."""
    problem: str | None = None
    """Why the field lacks points that were matched."""
    missing_rig_reason: str | None = None
    """Why the field lacks a whole rig."""

    def to_values(self) -> Values:
        return {
            "stamp": self.stamp.to_values() | {"zero": self.zero_frame},
            "trace": self.trace.to_values(),
            "counts": self.counts.to_values(),
            "valid_share": self.valid_share,
            "signals": self.signals,
            "values_by_zero": list(self.values_by_zero.items()),
            "problem": self.problem,
            "incomplete": self.missing_rig_reason,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(
            Stamp.from_values(values["stamp"]),
            Trace.from_values(values["trace"]),
            values["stamp"]["zero"],
            Counts.from_values(values["counts"]),
            values["valid_share"],
            [SignalSample(*sample) for sample in values["signals"]],
            dict(values["values_by_zero"]),
            values["problem"],
            values["incomplete"],
        )


@dataclass(frozen=True)
class SummaryBatch(TypedMessage):
    """Collector to monitor: the summaries of consecutive fields."""

    KIND = "summaries"
    summaries: list[Summary]

    def to_values(self) -> Values:
        return {"all": [summary.to_values() for summary in self.summaries]}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls([Summary.from_values(summary) for summary in values["all"]])


@dataclass(frozen=True)
class FaultStatus(TypedMessage):
    """Supervisor to monitor: the current faults of the other processes."""

    KIND = "news"
    WIRE_KEYS: ClassVar = {"blocking_fault": "fault", "any_fault": "hurt", "restart_counts": "restarts"}
    blocking_fault: str | None
    """A fault that invalidates every value."""
    any_fault: str | None
    """Any fault, such as that of one rig of several. It makes the run unhealthy."""
    restart_counts: dict[str, int]
    """By role name."""


MONITOR_MESSAGES = MessageSet[TypedMessage](SummaryBatch, FaultStatus, RunCommand, EventMessage, StreamEnd)
