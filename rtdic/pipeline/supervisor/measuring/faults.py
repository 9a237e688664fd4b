"""The current faults of a run's processes and disks, and the events that report their changes."""

from collections.abc import Iterable

from rtdic.config.settings import Config
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.monitor import FaultStatus
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.interfaces import MessageSink
from rtdic.pipeline.supervisor.measuring.roles import THERMOGRAPHY
from rtdic.pipeline.supervisor.process_table import ProcessTable


def create_disk_fault_event(text: str) -> Event:
    return Event("fault", "error", f"Fault: {text}", {"role": "recorder"})


class FaultTracker:
    """The faults that affect the measurement. The monitor is sent each change, and reports bad health."""

    def __init__(
        self, config: Config, processes: ProcessTable, monitor: MessageSink, events: EventPublisher
    ) -> None:
        self.faults: dict[Role, str] = {}
        """Oldest first."""
        self._config = config
        self._processes = processes
        self._monitor = monitor
        self._events = events

    @property
    def blocking_faults(self) -> list[str]:
        """Those that invalidate every value. One of several rigs, or a thermal camera, loses only its own."""
        return [
            text
            for role, text in self.faults.items()
            if role != THERMOGRAPHY and not (role.belongs_to_rig and self._config.is_stitched)
        ]

    def set_fault(self, role: Role, text: str | None) -> None:
        """A `text` of None clears the role's fault."""
        previous_text = self.faults.pop(role, None)
        if text is not None:
            self.faults[role] = text
        status = FaultStatus(
            blocking_fault=next(iter(self.blocking_faults), None),
            any_fault=next(iter(self.faults.values()), None),
            restart_counts=dict(self._processes.restart_counts),
        )
        self._monitor.send(status, key="faults")
        details = {"role": role.get_title(self._config)}
        if text is not None and text != previous_text:
            self._events.publish(Event("fault", "error", f"Fault: {text}", details))
        elif previous_text and not self.faults:
            text = "Measuring goes on, from the same reference."
            self._events.publish(Event("restart", "info", text, details))


class DiskFaultTracker:
    """The faults of recording and of saving the state. They are reported, and do not affect health."""

    def __init__(self, events: EventPublisher) -> None:
        self._events = events
        self._faults: list[str] = []

    @property
    def description(self) -> str | None:
        return " ".join(self._faults) or None

    def update_faults(self, texts: Iterable[str | None], has_run_ended: bool) -> None:
        """`texts` has the current fault of each writer, or None."""
        previous_faults = self._faults
        self._faults = [text for text in texts if text]
        for text in self._faults:
            if text not in previous_faults:
                self._events.publish(create_disk_fault_event(text))
        if previous_faults and not self._faults and not has_run_ended:
            self._events.publish(Event("restart", "info", "The disk is being written again."))
