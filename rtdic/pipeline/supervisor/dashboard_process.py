"""Runs the dashboard process through all phases. Measuring does not depend on it."""

from rtdic.errors import RtdicError
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.reports import Failure, Ready
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.phase import Services
from rtdic.pipeline.supervisor.process_table import ExitCodes, ProcessTable

DASHBOARD = Role("dashboard")
MAX_RESTARTS = 5  # after these, a dashboard that fails before it is ready is not replaced


class DashboardProcess:
    def __init__(self, services: Services) -> None:
        self.processes = ProcessTable(services.launcher, services.clock)
        self._feed = services.dashboard
        self._events = services.events
        if self._feed.is_enabled:
            self.processes.start_process(DASHBOARD, services.settings.startup_config)

    @property
    def _restart_count(self) -> int:
        return self.processes.restart_counts[DASHBOARD.name]

    def on_ready(self, report: Ready, role: Role) -> None:
        if self._restart_count:
            self._feed.resend_retained()

    def on_failure(self, report: Failure, role: Role) -> None:
        """If the first dashboard cannot start, as when its port is in use, the supervisor fails."""
        if not self._restart_count and not self.processes.is_ready:
            raise RtdicError(report.text)
        self._handle_failure(report.text)

    def check_process(self, exit_codes: ExitCodes) -> None:
        for failure in self.processes.detect_failures(exit_codes, check_heartbeats=True):
            self._handle_failure(failure.text)
        self.processes.start_replacements()

    def _handle_failure(self, text: str) -> None:
        self._events.publish(Event("notice", "warning", text))
        if self._restart_count < MAX_RESTARTS or self.processes.is_ready:
            self.processes.schedule_replacement(DASHBOARD)
        else:
            self.processes.shut_down_all()
            self._feed.disable()
