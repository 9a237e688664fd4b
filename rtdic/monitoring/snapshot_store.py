"""The snapshot of a run's health, values and alarms, which is all that the plant links publish."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol

from rtdic.monitoring.alarms import AlarmView
from rtdic.monitoring.progress import Progress


class Signal(NamedTuple):
    """A scalar output of a run, identified by `source` and `name`. Both may be any text."""

    source: str
    """A gauge's or a channel's name, or "field"."""
    name: str
    """Such as "strain". A channel has only "value"."""
    unit: str
    """One of "mm", "px", "deg", "1" for a ratio, or the configured unit of a channel."""


class Quality(IntEnum):
    """The quality of a value. The plant links publish these numbers, so they must not change."""

    BAD = 0
    """Invalid or stale. The value is NaN."""
    GOOD = 1
    UNCERTAIN = 2
    """The value is fresh and valid, but the system is not healthy."""


class Value(NamedTuple):
    value: float = math.nan
    sigma: float = math.nan
    quality: Quality = Quality.BAD


@dataclass(frozen=True)
class Snapshot:
    """The state of a run at one frame. `progress.measured` is the heartbeat."""

    values: dict[Signal, Value]
    alarms: dict[str, AlarmView]
    problem: str | None = "No field has been measured yet."
    """The reason why the system is not healthy, or None if it is healthy."""
    progress: Progress = field(default_factory=Progress)
    restarts: dict[str, int] = field(default_factory=dict)
    """The number of restarts, by process kind."""
    exposed: float = -math.inf
    """The exposure time in seconds. This and `expiry_time` are on this host's monotonic clock."""
    expiry_time: float = math.inf
    stale: bool = False

    @property
    def healthy(self) -> bool:
        return self.problem is None

    @property
    def fresh(self) -> bool:
        """Whether a field has been measured and has not expired."""
        return not self.stale and self.exposed > -math.inf

    @property
    def permit(self) -> bool:
        """Whether a machine may run: the system is healthy, with no trip and no instrument fault."""
        return self.healthy and all(alarm.permits for alarm in self.alarms.values())

    def is_permitted_by(self, alarm: AlarmView) -> bool:
        """Return the permit of one alarm. It is False while the system is unhealthy, even if shelved."""
        return self.healthy and alarm.permits

    @property
    def age(self) -> float:
        """Seconds since the exposure. Infinite before the first."""
        return time.monotonic() - self.exposed

    def without_data(self, problem: str) -> "Snapshot":
        """Return a stale copy with `problem`, in which all values are bad and all alarms have a fault."""
        alarms = {name: alarm.without_data() for name, alarm in self.alarms.items()}
        values = dict.fromkeys(self.values, Value())
        return replace(self, values=values, alarms=alarms, problem=problem, stale=True)


class Command(NamedTuple):
    action: Literal["acknowledge", "shelve", "rezero"]
    by: str
    """The origin of the command, for the log, such as "Modbus" or "OPC UA"."""
    alarm: str | None = None
    """The alarm's name. None acknowledges all alarms."""
    seconds: float = 0.0
    """The shelving duration. 0 ends the shelving."""


@dataclass(frozen=True)
class Event:
    type: str
    """One of "alarm", "health", "fault", "restart", "command" or "notice"."""
    severity: Literal["info", "warning", "error"]
    text: str
    details: dict[str, Any] = field(default_factory=dict)
    """For an alarm: the keys of `AlarmView.to_dict`, `alarm`, `frame`, `exposed`, and `value` or None."""
    time: float = field(default_factory=time.time)

    def to_dict(self) -> dict[str, Any]:
        """Return the event with the keys that are published."""
        return {
            "type": self.type,
            "severity": self.severity,
            "text": self.text,
            "details": self.details,
            "time": self.time,
        }


STALE_MESSAGE = "No fresh field has come in time."


class SnapshotStore:
    """Holds the latest snapshot. The monitor replaces it, and the plant links read it from any thread."""

    def __init__(self, signals: list[Signal], alarms: list[str], command: Callable[[Command], None]) -> None:
        """Both lists are constant during a run. `command` must not block; an event reports its result."""
        self.signals = signals
        self.alarms = alarms
        self.submit_command = command
        self.latest_snapshot = Snapshot(dict.fromkeys(signals, Value()), dict.fromkeys(alarms, AlarmView()))

    def get_snapshot(self) -> Snapshot:
        """Return the latest snapshot, marked stale if it has expired, even if the monitor thread hangs."""
        snapshot = self.latest_snapshot
        return snapshot if time.monotonic() <= snapshot.expiry_time else snapshot.without_data(STALE_MESSAGE)


class PlantLink(Protocol):
    """A server or client that publishes snapshots to the plant. No method may block.

    The constructor takes the link's settings and the `SnapshotStore`, and raises `InputError` if the link
    cannot start.
    """

    def publish_event(self, event: Event) -> None: ...

    def close(self) -> None:
        """Stop the link within 0.5 s."""
