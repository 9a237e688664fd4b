"""Reports from any process to the supervisor's `events` endpoint. Each names its sender."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import ConfigDict, Strict, TypeAdapter

from rtdic.arrays import Floats
from rtdic.messaging.messages import Message, Values, flatten_groups, unflatten_groups
from rtdic.monitoring.snapshot_encoding import decode_snapshot, encode_snapshot
from rtdic.monitoring.snapshot_store import Event, Snapshot
from rtdic.pipeline.messages.base import InvalidMessageError, MessageSet, TypedMessage
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.parts import decode_event, encode_event
from rtdic.pipeline.messages.requests import CommandRequest

AlarmStates = dict[str, list[float | None]]
"""What each alarm must keep across a restart, by its name."""

_MAP_PREFIX = "map."


@dataclass(frozen=True)
class Heartbeat(TypedMessage):
    KIND = "pulse"
    WIRE_KEYS: ClassVar = {"busy_duration": "working"}
    busy_duration: float
    """Seconds spent on the current work item. 0 while the process waits for another."""


@dataclass(frozen=True)
class Ready(TypedMessage):
    """The process has started."""

    KIND = "ready"


@dataclass(frozen=True)
class Done(TypedMessage):
    """The process has finished its work, and waits to be shut down."""

    KIND = "done"


@dataclass(frozen=True)
class Failure(TypedMessage):
    """The process cannot continue, and waits to be shut down."""

    KIND = "failure"
    WIRE_KEYS: ClassVar = {"is_outage": "outage"}
    text: str
    is_outage: bool = False
    """Whether the cause is an unavailable device, which can return."""


@dataclass(frozen=True)
class Fault(TypedMessage):
    """A camera or disk fault that the process itself recovers from."""

    KIND = "fault"
    text: str | None
    """None when the fault has ended."""


@dataclass(frozen=True)
class SaveState(TypedMessage):
    """State that must outlive the process. The state store documents the topics and their keys."""

    KIND = "keep"
    topic: str
    values: Values

    def to_values(self) -> Values:
        return flatten_groups({self.topic: self.values})

    @classmethod
    def from_values(cls, values: Values) -> Self:
        ((topic, topic_values),) = unflatten_groups(values).items()
        return cls(topic, dict(topic_values))


@dataclass(frozen=True)
class Planned(TypedMessage):
    """From acquisition: the plan is complete."""

    KIND = "planned"
    WIRE_KEYS: ClassVar = {"frame_count": "total"}
    frame_count: int | None
    """None if the run has no end."""


@dataclass(frozen=True)
class ZeroProposal(TypedMessage):
    """From the collector: the zero that a re-zero command would set."""

    KIND = "zero_proposal"
    command_id: int
    zero: Values
    """The state topic `zero`."""

    def to_values(self) -> Values:
        return {"id": self.command_id} | self.zero

    @classmethod
    def from_values(cls, values: Values) -> Self:
        zero = dict(values)
        command_id = zero.pop("id")
        return cls(command_id, zero)


@dataclass(frozen=True)
class AlarmResult(TypedMessage):
    """From the monitor: the outcome of an acknowledge or shelve command, and the states after it."""

    KIND = "alarm_result"
    command_id: int
    outcome: Event
    states: AlarmStates

    def to_values(self) -> Values:
        return {"id": self.command_id, "outcome": encode_event(self.outcome), "states": self.states}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["id"], decode_event(values["outcome"]), values["states"])


@dataclass(frozen=True)
class CommandRefused(TypedMessage):
    KIND = "command_refused"
    WIRE_KEYS: ClassVar = {"command_id": "id"}
    command_id: int
    reason: str | None
    """None if the command had expired."""


@dataclass(frozen=True)
class SnapshotReport(TypedMessage):
    """From the monitor."""

    KIND = "snapshot"
    snapshot: Snapshot
    samples: Floats
    """For the dashboard, a row for each field since the last report: its time, then each signal's value."""

    def to_values(self) -> Values:
        return encode_snapshot(self.snapshot) | {"samples": self.samples}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(decode_snapshot(values), values["samples"])


@dataclass(frozen=True)
class RunEnded(TypedMessage):
    """From the monitor: it has evaluated the last field."""

    KIND = "end"
    error: str | None


@dataclass(frozen=True)
class RecordLost(TypedMessage):
    """From the recorder: one field or frame could not be written."""

    KIND = "unrecorded"


@dataclass(frozen=True)
class ImagesSkipped(TypedMessage):
    """From acquisition or the recorder: the disk is too slow for all optional images."""

    KIND = "images_skipped"


@dataclass(frozen=True)
class ImagesStopped(TypedMessage):
    """From the recorder: it writes no more optional images."""

    KIND = "images_stopped"
    text: str


@dataclass(frozen=True)
class ReserveReached(TypedMessage):
    """From the recorder: free disk space is below `recording.reserve_gb`."""

    KIND = "reserve_reached"
    text: str


@dataclass(frozen=True)
class PlanResult(TypedMessage):
    """From the planner process."""

    KIND = "survey"
    facts: dict[str, str]
    warnings: list[str]
    points: Floats
    maps: dict[str, Floats]
    """By title, one value for each of `points`."""

    def to_values(self) -> Values:
        maps = {_MAP_PREFIX + title: values for title, values in self.maps.items()}
        return {"facts": self.facts, "warnings": self.warnings, "points": self.points, **maps}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        maps = {key.removeprefix(_MAP_PREFIX): values[key] for key in values if key.startswith(_MAP_PREFIX)}
        return cls(values["facts"], values["warnings"], values["points"], maps)


REPORTS = MessageSet[TypedMessage](
    *(Heartbeat, Ready, Done, Failure, Fault, EventMessage, SaveState, Planned, PlanResult),
    *(CommandRequest, ZeroProposal, AlarmResult, CommandRefused, SnapshotReport, RunEnded),
    *(RecordLost, ImagesSkipped, ImagesStopped, ReserveReached),
)


class Sender(NamedTuple):
    """The attributes of the sending process's `Role`."""

    name: str
    role_index: int
    rig: int
    generation: int


_SENDER_ADAPTER: TypeAdapter[tuple[str, int, int, int]] = TypeAdapter(
    Annotated[tuple[str, int, int, int], Strict(False)], config=ConfigDict(strict=True)
)


def encode_report(sender: Sender, report: TypedMessage) -> Message:
    return Message(report.KIND, report.to_values() | {"sender": sender})


def decode_report(message: Message) -> tuple[Sender, TypedMessage]:
    """Raise `InvalidMessageError` if `message` is not a valid report with a valid sender."""
    values = dict(message.values)
    try:
        sender = Sender(*_SENDER_ADAPTER.validate_python(values.pop("sender", None)))
    except ValueError as error:
        raise InvalidMessageError(f"A report of kind {message.kind!r} has no valid sender.") from error
    return sender, REPORTS.decode(Message(message.kind, values))
