"""Messages from the supervisor to the dashboard. `Status` is also the reply to a `StatusRequest`."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from rtdic.arrays import Floats, Image
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_encoding import decode_snapshot, encode_snapshot
from rtdic.monitoring.snapshot_store import Signal, Snapshot
from rtdic.pipeline.messages.base import MessageSet, TypedMessage
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.reports import PlanResult


class ProcessInfo(NamedTuple):
    role_name: str
    role_index: int
    pid: int
    rig_name: str | None = None
    """Only for a process of one of several rigs."""
    host: str | None = None
    """Only for a process on another host."""

    def to_values(self) -> Values:
        values = {
            "role": self.role_name,
            "index": self.role_index,
            "rig": self.rig_name,
            "pid": self.pid,
            "host": self.host,
        }
        return {key: value for key, value in values.items() if value is not None}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["role"], values["index"], values["pid"], values.get("rig"), values.get("host"))


@dataclass(frozen=True)
class Status(TypedMessage):
    KIND = "status"
    snapshot: Snapshot
    phase: str
    """One of "set-up", "planning", "starting", "measuring" and "stopping"."""
    fault: str | None = None
    recording_path: str | None = None
    recording_images: str | None = None
    """Which frames have their images recorded: "all", "some" or "none". None when not recording."""
    disk_fault: str | None = None
    has_saved_state: bool = False
    """While a test is set up: whether an earlier run can be resumed."""
    processes: tuple[ProcessInfo, ...] = ()

    def to_values(self) -> Values:
        return encode_snapshot(self.snapshot) | {
            "phase": self.phase,
            "fault": self.fault,
            "recording": self.recording_path,
            "recording_images": self.recording_images,
            "disk_fault": self.disk_fault,
            "saved": self.has_saved_state,
            "processes": [process.to_values() for process in self.processes],
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(
            snapshot=decode_snapshot(values),
            phase=values["phase"],
            fault=values["fault"],
            recording_path=values["recording"],
            recording_images=values.get("recording_images"),
            disk_fault=values.get("disk_fault"),
            has_saved_state=values.get("saved", False),
            processes=tuple(map(ProcessInfo.from_values, values["processes"])),
        )


@dataclass(frozen=True)
class SignalSamples(TypedMessage):
    KIND = "samples"
    signals: list[Signal]
    rows: Floats
    """A row for each field: its time, then the value of each of `signals`."""

    def to_values(self) -> Values:
        return {"signals": self.signals, "rows": self.rows}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls([Signal(*signal) for signal in values["signals"]], values["rows"])


@dataclass(frozen=True)
class DraftSignals(TypedMessage):
    """The signals that a run with the draft settings would have."""

    KIND = "signals"
    signals: list[Signal]

    def to_values(self) -> Values:
        return {"all": self.signals}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls([Signal(*signal) for signal in values["all"]])


@dataclass(frozen=True)
class DraftSettings(TypedMessage):
    KIND = "draft"
    WIRE_KEYS: ClassVar = {
        "explicit_settings": "written",
        "is_stereo": "stereo",
        "axis_count": "axes",
        "has_strain": "strain",
        "has_thermal": "thermal",
        "has_unsaved_changes": "unsaved",
    }
    settings: Values
    """All settings, with their defaults."""
    explicit_settings: Values
    """The sections that the page edits without adding defaults, as the config file has them."""
    is_stereo: bool
    axis_count: int
    has_strain: bool
    has_thermal: bool
    has_unsaved_changes: bool
    file_error: str | None
    path: str | None


class ReferenceThumbnail(NamedTuple):
    image: Image
    size: tuple[int, int]
    """The width and height of the full image."""
    capture_time: float


@dataclass(frozen=True)
class DisplayedReference(TypedMessage):
    KIND = "reference"
    reference: ReferenceThumbnail | None
    """None if there is no reference for the current camera settings."""

    def to_values(self) -> Values:
        reference = self.reference
        if reference is None:
            return {}
        return {"image1": reference.image, "size": reference.size, "taken": reference.capture_time}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        if not values:
            return cls(None)
        width, height = values["size"]
        return cls(ReferenceThumbnail(values["image1"], (width, height), values["taken"]))


@dataclass(frozen=True)
class DisplayedPlan(TypedMessage):
    KIND = "survey"
    plan: PlanResult | None
    """None if there is no plan for the current settings."""

    def to_values(self) -> Values:
        return self.plan.to_values() if self.plan else {}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(PlanResult.from_values(values) if values else None)


DASHBOARD_MESSAGES = MessageSet[TypedMessage](
    Status, SignalSamples, EventMessage, DraftSignals, DraftSettings, DisplayedReference, DisplayedPlan
)
