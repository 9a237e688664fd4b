"""Serves the requests of clients and of starting processes."""

import math
import os
from collections.abc import Callable
from dataclasses import replace

from rtdic.errors import RtdicError
from rtdic.monitoring.snapshot_encoding import REPORT_INTERVAL
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import InvalidMessageError, TypedMessage
from rtdic.pipeline.messages.dashboard import ProcessInfo, Status
from rtdic.pipeline.messages.requests import (
    EditRequest,
    StartupRequest,
    StatusRequest,
    TomlRequest,
    UndoRequest,
)
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.dashboard_process import DASHBOARD
from rtdic.pipeline.supervisor.page_messages import translate_message
from rtdic.pipeline.supervisor.phase import Phase, Services

_UNLOGGED_REQUESTS = (EditRequest, UndoRequest, TomlRequest)


class RequestServer:
    def __init__(self, services: Services, send_reply: Callable[[TypedMessage, bytes], None]) -> None:
        self._services = services
        self._send_reply = send_reply
        self._waiting_clients: dict[Role, bytes] = {}  # the processes that wait for their startup state
        self._next_status_time = -math.inf

    def handle_request(self, phase: Phase, request: TypedMessage, client_id: bytes | None) -> None:
        """Raise `InvalidMessageError` for a startup request that names no process of the run."""
        if isinstance(request, StartupRequest) and client_id:
            self.on_startup_request(request, client_id)
        elif isinstance(request, StatusRequest) and client_id:
            self._send_reply(self._get_status(phase), client_id)
        else:
            outcome = self._execute_request(phase, request, client_id)
            if outcome and client_id and isinstance(request, _UNLOGGED_REQUESTS):
                self._services.events.reply_to_page(outcome, client_id)
            elif outcome:
                self._services.events.publish(outcome, client_id)
            self._next_status_time = -math.inf  # the page shows the request's effect at once

    def on_startup_request(self, request: StartupRequest, client_id: bytes) -> None:
        role = Role(request.role_name, request.index, request.rig)
        if role == DASHBOARD or role not in self._services.launcher.get_exit_codes():
            raise InvalidMessageError(f"The role {role} has no startup state.")
        self._waiting_clients[role] = client_id

    def send_startup_states(self, phase: Phase) -> None:
        for role, client_id in list(self._waiting_clients.items()):
            if not phase.processes.has_role(role):  # its process has been shut down
                del self._waiting_clients[role]
            elif (startup_state := phase.get_startup_state(role)) is not None:
                self._send_reply(startup_state, client_id)
                del self._waiting_clients[role]

    def update_dashboard_status(self, phase: Phase) -> None:
        now = self._services.clock.monotonic()
        if self._services.dashboard.is_enabled and now > self._next_status_time:
            self._next_status_time = now + REPORT_INTERVAL
            status = self._get_status(phase)
            page_fault = translate_message(status.fault) if status.fault else None
            self._services.dashboard.send(replace(status, fault=page_fault))

    def _execute_request(self, phase: Phase, request: TypedMessage, client_id: bytes | None) -> Event | None:
        """Return the outcome, or None if it will be published later."""
        try:
            if isinstance(request, TomlRequest):
                return Event("command", "info", self._services.settings.draft.to_toml())
            text = phase.handle_request(request, client_id)
        except RtdicError as error:
            return Event("command", "error", str(error), dict(getattr(error, "details", {})))
        except Exception as error:  # a request must not end the supervisor, and with it the run
            return Event(
                "command", "error", f"The request {request.KIND!r} failed with an internal error: {error!r}."
            )
        return None if text is None else Event("command", "info", text)

    def _get_status(self, phase: Phase) -> Status:
        rigs = self._services.settings.startup_config.rig_list
        locations = self._services.launcher.get_locations()
        processes = [ProcessInfo("supervisor", 0, os.getpid())]
        for role in sorted(locations, key=lambda role: (role.name, role.index, role.rig)):
            rig_name = rigs[role.rig].name if role.belongs_to_rig else None
            location = locations[role]
            processes.append(ProcessInfo(role.name, role.index, location.pid, rig_name, location.host))
        return replace(phase.get_status(), processes=tuple(processes))
