"""Requests to the supervisor's request endpoint. Clients send them, so every value is validated strictly.

The reply is a `Status` to a `StatusRequest`, a class of `startup` to a `StartupRequest`, and otherwise an
`EventMessage`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, Strict

from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Command
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.parts import decode_command, encode_command

# msgpack delivers tuples as lists, so only the container's type is validated leniently.
SettingValue = Annotated[tuple[Annotated[list[str], Field(min_length=1)], Any], Strict(False)]
"""The key path of a setting, and a value."""
Renaming = Annotated[tuple[Literal["gauges", "alarms"], str, str], Strict(False)]
"""The section, the old name and the new name."""


@dataclass(frozen=True)
class StartupRequest(TypedMessage):
    """From a process that is starting."""

    KIND = "brief"
    WIRE_KEYS: ClassVar = {"role_name": "role"}
    role_name: str
    index: int
    rig: int = 0


@dataclass(frozen=True)
class StatusRequest(TypedMessage):
    KIND = "status"


@dataclass(frozen=True)
class CommandRequest(TypedMessage):
    """An operator's command. The monitor also sends it, as a report, for the plant links."""

    KIND = "command"
    action: Literal["acknowledge", "shelve", "rezero"]
    by: str
    alarm: str | None = None
    seconds: float = 0.0

    @classmethod
    def from_command(cls, command: Command) -> Self:
        return cls(**encode_command(command))

    def to_command(self) -> Command:
        return decode_command(self.to_values())

    @classmethod
    def from_values(cls, values: Values) -> Self:
        """Reject unknown keys: a misspelt `alarm` would otherwise acknowledge all alarms."""
        request = super().from_values(values)
        if unknown_keys := values.keys() - request.to_values().keys():
            raise ValueError(f"unknown keys {list(unknown_keys)}")
        return request


@dataclass(frozen=True)
class StopRequest(TypedMessage):
    KIND = "stop"


@dataclass(frozen=True)
class RecordRequest(TypedMessage):
    KIND = "record"
    WIRE_KEYS: ClassVar = {"is_enabled": "on"}
    is_enabled: bool


@dataclass(frozen=True)
class EditRequest(TypedMessage):
    """Change the draft settings, if the settings in `preconditions` still have those values."""

    KIND = "edit"
    changes: list[SettingValue]
    renames: list[Renaming] = field(default_factory=list)
    preconditions: list[SettingValue] = field(default_factory=list)
    accept_units: bool = False


@dataclass(frozen=True)
class UndoRequest(TypedMessage):
    KIND = "undo"


@dataclass(frozen=True)
class TomlRequest(TypedMessage):
    """Requests the draft settings as TOML text."""

    KIND = "toml"


@dataclass(frozen=True)
class ReferenceRequest(TypedMessage):
    """Capture the reference images."""

    KIND = "take"


@dataclass(frozen=True)
class SaveRequest(TypedMessage):
    KIND = "save"


@dataclass(frozen=True)
class PlanRequest(TypedMessage):
    KIND = "plan"


@dataclass(frozen=True)
class StartRequest(TypedMessage):
    KIND = "start"
    resume: bool = False


REQUESTS = MessageSet[TypedMessage](
    *(StartupRequest, StatusRequest, CommandRequest, StopRequest, RecordRequest),
    *(EditRequest, UndoRequest, TomlRequest, ReferenceRequest, SaveRequest, PlanRequest, StartRequest),
)
