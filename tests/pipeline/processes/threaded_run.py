"""Runs the product's acquisition, worker and collector roles in threads, over real sockets.

Every message can be inspected and delayed before it is sent and after it is received. This module replaces
only the supervisor, the monitor and the recorder.
"""

import threading
import time

import zmq

from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.fields import decode_field
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.common import FieldMessage, StreamEnd
from rtdic.pipeline.messages.frames import StartAcquisition, StopAcquisition
from rtdic.pipeline.messages.recorder import RECORDER_MESSAGES
from rtdic.pipeline.messages.reports import Done, Failure, Ready, SaveState, decode_report
from rtdic.pipeline.messages.requests import REQUESTS
from rtdic.pipeline.messages.startup import AcquisitionStartup, CollectorStartup, WorkerStartup
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.runner import run_process
from rtdic.pipeline.role import SUPERVISOR_ID, Role

TIMEOUT = 180.0  # s without the awaited condition, after which a run counts as hung. Kernels may be compiling
_QUEUE_SIZE = 1000


class InterceptedLink(MessageSocket):
    """Calls `intercept(direction, message)`, which may sleep, for every message."""

    def send(self, message, *arguments, **options):
        self.intercept("send", message)
        super().send(message, *arguments, **options)

    def receive(self):
        message = super().receive()
        self.intercept("receive", message)
        return message


class InterceptedContext(ProcessContext):
    def __init__(self, role, config, endpoints, zmq_context, intercept):
        self.intercept = intercept
        super().__init__(role, config, endpoints, zmq_context)

    def open_socket(self, socket_type, queue=4, name=None):
        link = InterceptedLink(self._zmq_context, socket_type, queue, name)
        link.intercept = lambda direction, message: self.intercept(self.role, direction, message)
        self.sockets.callback(link.socket.close, linger=0)
        return link


class ThreadedRun:
    """`intercept(role, direction, message)` is called in the role's thread, with the wire-level message."""

    def __init__(self, config, directory, intercept):
        self.config = config
        self.intercept = intercept
        self.endpoints = Endpoints.create_local(directory)
        self.topics = {}
        self.fields = []
        self.end = None
        self.ready_roles = set()
        self.done_roles = set()
        self.threads = {}
        self.startup_requests = {}
        self.generation = 0
        self.context = zmq.Context()
        self.report_link = MessageSocket(self.context, zmq.PULL, _QUEUE_SIZE).bind(self.endpoints.events)
        self.request_link = MessageSocket(self.context, zmq.ROUTER).bind(self.endpoints.requests)
        self.monitor_link = MessageSocket(self.context, zmq.PULL, _QUEUE_SIZE).bind(self.endpoints.monitor)
        self.recorder_link = MessageSocket(self.context, zmq.PULL, _QUEUE_SIZE).bind(self.endpoints.recorder)
        self.acquisition_link = MessageSocket(self.context, zmq.DEALER, 4, SUPERVISOR_ID).connect(
            self.endpoints.frames[0]
        )
        self.poller = zmq.Poller()
        for link in (self.report_link, self.request_link, self.monitor_link, self.recorder_link):
            self.poller.register(link.socket, zmq.POLLIN)

    def __enter__(self):
        for index in range(self.config.pipeline.workers):
            self.start_role("worker", index)
        self.start_role("acquisition")
        self.start_role("collector")
        return self

    def __exit__(self, *_):
        for role in list(self.threads):
            self.stop_role(role)
        self.context.destroy(linger=0)

    def start_role(self, name, index=0):
        self.generation += 1
        role = Role(name, index, 0, self.generation)
        zmq_context = zmq.Context()
        context = InterceptedContext(role, self.config, self.endpoints, zmq_context, self.intercept)
        thread = threading.Thread(target=run_process, args=[context], daemon=True)
        self.threads[role] = (thread, zmq_context)
        thread.start()

    def stop_role(self, role):
        thread, zmq_context = self.threads.pop(role)
        zmq_context.term()
        thread.join()

    def wait_until_ready(self):
        self.wait_until(lambda: self.ready_roles == set(self.threads))

    def start_frames(self):
        self.wait_until_ready()
        self.acquisition_link.send(StartAcquisition(None).encode())

    def stop_frames(self):
        self.acquisition_link.send(StopAcquisition().encode())

    def wait_for_end(self):
        self.wait_until(lambda: self.end and self.done_roles == set(self.threads))

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, (
                f"Hung with {len(self.fields)} fields. Done: {self.done_roles}"
            )
            self.poller.poll(10)
            self.handle_reports()
            self.answer_startup_requests()
            self.receive_results()

    def handle_reports(self):
        while self.report_link.poll():
            sender, report = decode_report(self.report_link.receive())
            match report:
                case Failure():
                    raise AssertionError(report.text)
                case SaveState():
                    self.topics[report.topic] = report.values
                case Ready():
                    self.ready_roles.add(Role(*sender))
                case Done():
                    self.done_roles.add(Role(*sender))

    def answer_startup_requests(self):
        while self.request_link.poll():
            client, message = self.request_link.receive_from()
            self.startup_requests[client] = REQUESTS.decode(message)
        for client, request in list(self.startup_requests.items()):
            if state := self.get_startup_state(request.role_name):
                self.request_link.send(state.encode(), client)
                del self.startup_requests[client]

    def get_startup_state(self, role_name):
        """Return None while the role must wait for the plan."""
        plan = self.topics.get("plan")
        division = self.topics.get("division")
        if role_name == "acquisition":
            return AcquisitionStartup(plan=plan, division=division)
        if division is None:
            return None
        if role_name == "worker":
            return WorkerStartup(plan, division)
        return CollectorStartup(recording_path="unused", plan=plan, division=division)

    def receive_results(self):
        while self.monitor_link.poll():
            self.monitor_link.receive()
        while self.recorder_link.poll():
            message = RECORDER_MESSAGES.decode(self.recorder_link.receive())
            if isinstance(message, FieldMessage):
                self.fields.append(decode_field(message.values))
            elif isinstance(message, StreamEnd):
                self.end = message
