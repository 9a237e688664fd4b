"""What the set-up phase and the measuring phase have in common."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass

from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.launchers.launcher import Launcher
from rtdic.pipeline.messages.base import TypedMessage, dispatch
from rtdic.pipeline.messages.dashboard import Status
from rtdic.pipeline.messages.startup import StartupState
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.dashboard_feed import DashboardFeed
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.interfaces import Clock, RunObserver, SettingsSession
from rtdic.pipeline.supervisor.process_table import ProcessTable


@dataclass(frozen=True)
class Services:
    """What lasts through all phases, and is given to each."""

    launcher: Launcher
    clock: Clock
    settings: SettingsSession
    observer: RunObserver
    dashboard: DashboardFeed
    events: EventPublisher


class Phase(ExitStack, ABC):
    """Closing a phase shuts down its processes.

    A phase has a handler ``on_<class>(report, role)`` for each report that its processes send, and
    ``on_<class>(request, client_id)`` for each request that it serves.
    """

    def __init__(self, services: Services, *, replies_use_page_labels: bool) -> None:
        super().__init__()
        self.processes = ProcessTable(services.launcher, services.clock)
        self.callback(self.processes.shut_down_all)
        self.enter_context(services.events.attach_phase(self.forward_event, replies_use_page_labels))

    def handle_report(self, report: TypedMessage, role: Role) -> None:
        """Raise `InvalidMessageError` if the phase has no handler for `report`."""
        dispatch(self, report, role)

    @abstractmethod
    def handle_request(self, request: TypedMessage, client_id: bytes | None) -> str | None:
        """Return the reply's text, or None if a later event will be the reply. Raise `RtdicError` to refuse.

        `client_id` is None for a command from a plant link, which gets no reply.
        """

    @abstractmethod
    def get_startup_state(self, role: Role) -> StartupState | None:
        """Return None while the process must wait for it."""

    @abstractmethod
    def get_status(self) -> Status:
        """Return the status without its list of processes."""

    def forward_event(self, event: Event, origin: Role | None) -> None:
        """Send a published event to the processes that record or publish it. By default there is none."""
