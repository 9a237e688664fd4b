"""Messages that several kinds of process receive."""

from dataclasses import dataclass
from typing import ClassVar, Self

from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Command, Event
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.parts import decode_command, decode_event, encode_command, encode_event


@dataclass(frozen=True)
class EventMessage(TypedMessage):
    """An event for the log: to and from the supervisor, and as the reply to a client's request."""

    KIND = "event"
    event: Event

    def to_values(self) -> Values:
        return encode_event(self.event)

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(decode_event(values))


@dataclass(frozen=True)
class FieldMessage(TypedMessage):
    """Collector to subscribers, recorder and dashboard. `values` has the keys of the stream's format."""

    KIND = "field"
    values: Values

    def to_values(self) -> Values:
        return self.values

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values)


@dataclass(frozen=True)
class StreamEnd(TypedMessage):
    """Collector to subscribers, monitor and recorder: no field follows. Its keys are stored and streamed."""

    KIND = "end"
    WIRE_KEYS: ClassVar = {
        "measured_count": "measured",
        "dropped_count": "dropped",
        "unrecorded_count": "unrecorded",
        "error": "error",
    }
    measured_count: int
    dropped_count: int
    unrecorded_count: int
    error: str | None


@dataclass(frozen=True)
class RecordingSwitch(TypedMessage):
    """Supervisor to acquisition and collector: start or stop sending to the recorder."""

    KIND = "record"
    WIRE_KEYS: ClassVar = {"is_enabled": "on"}
    is_enabled: bool


@dataclass(frozen=True)
class RunCommand(TypedMessage):
    """Supervisor to collector (re-zero) or monitor (acknowledge, shelve)."""

    KIND = "command"
    command_id: int
    command: Command
    start_deadline: float
    """On the supervisor's monotonic clock, which the collector and the monitor share."""

    def has_expired(self, monotonic_time: float) -> bool:
        return monotonic_time > self.start_deadline

    def to_values(self) -> Values:
        command = encode_command(self.command)
        return {"id": self.command_id, "command": command, "start_deadline": self.start_deadline}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["id"], decode_command(values["command"]), float(values["start_deadline"]))
