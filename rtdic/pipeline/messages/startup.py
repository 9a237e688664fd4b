"""The supervisor's reply to a `StartupRequest`: the state from which each role starts.

An attribute of type `Values` holds a state topic in its stored format. The state store documents the topics.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from rtdic.messaging.messages import Values, flatten_groups, unflatten_groups
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.parts import (
    ReferenceImages,
    ThermalCameraInfo,
)
from rtdic.pipeline.messages.reports import AlarmStates

_POINTS_PREFIX = "points-"


def _encode_topics(topics: dict[str, Values | None]) -> Values:
    return flatten_groups({topic: values for topic, values in topics.items() if values})


def _encode_reference(reference: ReferenceImages | None) -> Values:
    return _encode_topics({"reference": reference.to_values() if reference else None})


def _decode_reference(topics: Values) -> ReferenceImages | None:
    return ReferenceImages.from_values(topics["reference"]) if "reference" in topics else None


def _get_rig_topics(topics: Values) -> list[Values]:
    """Return the topics of each of several rigs. The list is empty in a run without `[rigs]`."""
    rigs: list[Values] = []
    while f"rig{len(rigs)}" in topics:
        rigs.append(unflatten_groups(topics[f"rig{len(rigs)}"]))
    return rigs


@dataclass(frozen=True)
class StartupState(TypedMessage):
    KIND = "brief"


@dataclass(frozen=True)
class AcquisitionStartup(StartupState):
    progress: Progress = field(default_factory=Progress)
    measured_count: int = 0
    """Fields since the supervisor started. Those before a resume are not included."""
    recording_path: str | None = None
    reference: ReferenceImages | None = None
    plan: Values | None = None
    """None in a new run."""
    division: Values | None = None
    """None unless this process replaces another."""

    def to_values(self) -> Values:
        return {
            "progress": self.progress.to_dict(),
            "measured": self.measured_count,
            "recording": self.recording_path,
            **_encode_reference(self.reference),
            **_encode_topics({"plan": self.plan, "division": self.division}),
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        topics = unflatten_groups(values)
        return cls(
            progress=Progress.from_dict(values["progress"]),
            measured_count=values["measured"],
            recording_path=values["recording"],
            reference=_decode_reference(topics),
            plan=topics.get("plan"),
            division=topics.get("division"),
        )


@dataclass(frozen=True)
class WorkerStartup(StartupState):
    plan: Values
    division: Values
    point_states: dict[str, Values] = field(default_factory=dict)
    """The `points-A-B` topics that overlap the worker's band."""

    def to_values(self) -> Values:
        return flatten_groups({"plan": self.plan, "division": self.division, **self.point_states})

    @classmethod
    def from_values(cls, values: Values) -> Self:
        topics = unflatten_groups(values)
        point_states = {topic: topics[topic] for topic in topics if topic.startswith(_POINTS_PREFIX)}
        return cls(topics["plan"], topics["division"], point_states)


class RigState(NamedTuple):
    """The topics of one rig."""

    plan: Values
    division: Values


@dataclass(frozen=True)
class CollectorStartup(StartupState):
    progress: Progress = field(default_factory=Progress)
    measured_count: int = 0
    """Fields since the supervisor started. Those before a resume are not included."""
    recording_path: str | None = None
    plan: Values | None = None
    """The run's plan. With `[rigs]` it holds their poses, and is None until a collector has found them."""
    division: Values | None = None
    """None with `[rigs]`."""
    rigs: tuple[RigState, ...] = ()
    """Empty without `[rigs]`."""
    zero: Values | None = None
    cameras: Values | None = None
    thermal: ThermalCameraInfo | None = None

    def to_values(self) -> Values:
        topics = {
            "plan": self.plan,
            "division": self.division,
            "zero": self.zero,
            "cameras": self.cameras,
            "thermal": self.thermal.to_values() if self.thermal else None,
        }
        for index, rig in enumerate(self.rigs):
            topics[f"rig{index}"] = flatten_groups({"plan": rig.plan, "division": rig.division})
        return {
            "progress": self.progress.to_dict(),
            "measured": self.measured_count,
            "recording": self.recording_path,
            **_encode_topics(topics),
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        topics = unflatten_groups(values)
        return cls(
            progress=Progress.from_dict(values["progress"]),
            measured_count=values["measured"],
            recording_path=values["recording"],
            plan=topics.get("plan"),
            division=topics.get("division"),
            rigs=tuple(RigState(rig["plan"], rig["division"]) for rig in _get_rig_topics(topics)),
            zero=topics.get("zero"),
            cameras=topics.get("cameras"),
            thermal=ThermalCameraInfo.from_values(topics["thermal"]) if "thermal" in topics else None,
        )


@dataclass(frozen=True)
class MonitorStartup(StartupState):
    progress: Progress = field(default_factory=Progress)
    alarm_states: AlarmStates = field(default_factory=dict)
    are_alarm_states_outdated: bool = False
    """Whether the last states could not be saved, so that a trip may have been lost."""

    def to_values(self) -> Values:
        return {
            "progress": self.progress.to_dict(),
            "alarms/states": self.alarm_states,
            "alarms/outdated": self.are_alarm_states_outdated,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        progress = Progress.from_dict(values["progress"])
        return cls(progress, values.get("alarms/states", {}), values.get("alarms/outdated", False))


@dataclass(frozen=True)
class RecorderStartup(StartupState):
    plan: Values
    rig_plans: tuple[Values, ...] = ()
    """Empty without `[rigs]`."""
    is_continued: bool = False
    """Whether the recorder appends to an existing recording."""

    def to_values(self) -> Values:
        rig_plans = {f"rig{index}/plan": plan for index, plan in enumerate(self.rig_plans)}
        return flatten_groups({"plan": self.plan, **rig_plans}) | {"continued": self.is_continued}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        topics = unflatten_groups(values)
        rig_plans = tuple(rig["plan"] for rig in _get_rig_topics(topics))
        return cls(topics["plan"], rig_plans, values["continued"])


@dataclass(frozen=True)
class ThermalStartup(StartupState):
    epoch: float | None
    """The UTC time of frame 0, for sources that simulate a clock."""


@dataclass(frozen=True)
class PlannerStartup(StartupState):
    config_path: str | None
    reference: ReferenceImages | None = None

    def to_values(self) -> Values:
        return {"rig": self.config_path, **_encode_reference(self.reference)}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        return cls(values["rig"], _decode_reference(unflatten_groups(values)))
