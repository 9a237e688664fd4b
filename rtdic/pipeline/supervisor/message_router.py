"""Receives the reports of processes and the requests of clients, and passes each to its handler."""

from dataclasses import replace
from typing import NamedTuple

import zmq

from rtdic.messaging.sockets import MessageSocket
from rtdic.messaging.warning_counter import collect_warnings
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import InvalidMessageError, TypedMessage, dispatch
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.reports import Done, Heartbeat, Ready, decode_report
from rtdic.pipeline.messages.requests import REQUESTS, CommandRequest
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.dashboard_process import DASHBOARD, DashboardProcess
from rtdic.pipeline.supervisor.outboxes import ReplyOutbox
from rtdic.pipeline.supervisor.phase import Phase, Services
from rtdic.pipeline.supervisor.process_table import ProcessTable
from rtdic.pipeline.supervisor.request_server import RequestServer

_POLL_TIMEOUT_MS = 30  # it sets the period of the supervisor's main loop while no message arrives


class _ReportSource(NamedTuple):
    role: Role
    processes: ProcessTable
    phase: Phase


class MessageRouter:
    """A message that is malformed, of an unknown kind or without a handler is counted and logged."""

    def __init__(
        self, services: Services, reports: MessageSocket, requests: MessageSocket, replies: ReplyOutbox
    ) -> None:
        self._events = services.events
        self._reports = reports
        self._requests = requests
        self._replies = replies
        self._warnings = collect_warnings(self)
        self._request_server = RequestServer(services, replies.send)
        self._dashboard = DashboardProcess(services)
        self._poller = zmq.Poller()
        for link in (reports, requests):
            self._poller.register(link.socket, zmq.POLLIN)

    def process_messages(self, phase: Phase) -> None:
        """Handle the messages that have arrived, or that arrive within `_POLL_TIMEOUT_MS`."""
        # Exit codes are read first, so that a process's last messages are handled before its exit.
        dashboard_exit_codes = self._dashboard.processes.get_exit_codes()
        self._poller.poll(_POLL_TIMEOUT_MS)
        self._receive_reports(phase)
        self._receive_requests(phase)
        while self._warnings:
            self._events.publish(Event("notice", "warning", self._warnings.popleft()))
        self._request_server.send_startup_states(phase)
        self._replies.flush()
        self._dashboard.check_process(dashboard_exit_codes)
        self._request_server.update_dashboard_status(phase)

    def on_heartbeat(self, report: Heartbeat, source: _ReportSource) -> None:
        source.processes.record_heartbeat(source.role, report.busy_duration)

    def on_ready(self, report: Ready, source: _ReportSource) -> None:
        source.processes.mark_ready(source.role)
        self._forward_report(report, source)

    def on_done(self, report: Done, source: _ReportSource) -> None:
        source.processes.mark_done(source.role)

    def on_event_message(self, report: EventMessage, source: _ReportSource) -> None:
        """The detail `ticket` is the ID of a client that waits for this event. It is not published."""
        details = dict(report.event.details)
        client_id = details.pop("ticket", None)
        self._events.publish(replace(report.event, details=details), client_id, source.role)

    def on_command_request(self, report: CommandRequest, source: _ReportSource) -> None:
        self._request_server.handle_request(source.phase, report, None)

    def _forward_report(self, report: TypedMessage, source: _ReportSource) -> None:
        if source.role == DASHBOARD:
            dispatch(self._dashboard, report, source.role)
        else:
            source.phase.handle_report(report, source.role)

    def _receive_reports(self, phase: Phase) -> None:
        while self._reports.poll():
            try:
                sender, report = decode_report(self._reports.receive())
                self._route_report(phase, Role(*sender), report)
            except InvalidMessageError:  # its text is not logged, because it can quote the sender
                self._reports.count_dropped_message("was not a valid report in this phase")

    def _route_report(self, phase: Phase, role: Role, report: TypedMessage) -> None:
        processes = self._dashboard.processes if role == DASHBOARD else phase.processes
        if not processes.is_current(role):
            return
        source = _ReportSource(role, processes, phase)
        if hasattr(self, report.HANDLER_NAME):
            dispatch(self, report, source)
        else:
            self._forward_report(report, source)

    def _receive_requests(self, phase: Phase) -> None:
        while self._requests.poll():
            client_id, message = self._requests.receive_from()
            try:
                self._request_server.handle_request(phase, REQUESTS.decode(message), client_id)
            except InvalidMessageError:
                self._requests.count_dropped_message("was not a valid request")
