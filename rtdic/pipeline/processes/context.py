"""What a process's `run` function is given, whichever launcher starts it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import zmq

from rtdic.config.settings import Config
from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.sockets import Context, MessageSocket
from rtdic.pipeline.messages.base import MessageSet
from rtdic.pipeline.messages.reports import Sender
from rtdic.pipeline.messages.requests import StartupRequest
from rtdic.pipeline.messages.startup import StartupState
from rtdic.pipeline.processes.reporter import SocketReporter
from rtdic.pipeline.processes.timing import BusyTimer
from rtdic.pipeline.role import Role

_REPORT_QUEUE_SIZE = 1000

StartupT = TypeVar("StartupT", bound=StartupState)


class ProcessContext:
    """A process's role, settings and sockets. Create it before any thread can terminate `zmq_context`."""

    def __init__(self, role: Role, config: Config, endpoints: Endpoints, zmq_context: Context) -> None:
        self.role = role
        self.config = config
        self.endpoints = endpoints
        self._zmq_context = zmq_context
        self.busy_timer = BusyTimer()
        self.resources = ExitStack()
        """Closed when `run` has ended, after any failure has been reported."""
        self.sockets = ExitStack()
        """Closed when the process exits."""
        report_link = self.open_socket(zmq.PUSH, _REPORT_QUEUE_SIZE).connect(endpoints.events)
        self.reporter = SocketReporter(report_link, Sender(role.name, role.index, role.rig, role.generation))
        self.serve_after_done: Callable[[], object] = self.open_socket(zmq.PULL).receive
        """Called after `run` has returned or failed. It blocks until `zmq_context` is terminated."""

    def open_socket(self, socket_type: int, queue: int = 4, name: bytes | None = None) -> MessageSocket:
        """Return a socket that stays open until the process exits. `name` is its routing ID."""
        link = MessageSocket(self._zmq_context, socket_type, queue, name)
        self.sockets.callback(link.socket.close)
        return link

    def request_startup_state(self, startup_class: type[StartupT]) -> StartupT:
        """Wait for the supervisor's reply, which may come only when the run is planned."""
        link = self.open_socket(zmq.DEALER).connect(self.endpoints.requests)
        link.send(StartupRequest(self.role.name, self.role.index, self.role.rig).encode())
        return MessageSet(startup_class).decode(link.receive())
