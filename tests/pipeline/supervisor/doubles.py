"""Drives the supervisor's phases with a fake launcher and clock, and with in-process sockets."""

import threading
from contextlib import ExitStack

import numpy as np
import zmq

from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Snapshot
from rtdic.pipeline.launchers.launcher import ProcessLocation
from rtdic.pipeline.messages.reports import Heartbeat, Ready, Sender, SnapshotReport, encode_report
from rtdic.pipeline.state.run_state import RunState
from rtdic.pipeline.supervisor.dashboard_feed import DashboardFeed
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.interfaces import SettingsSession
from rtdic.pipeline.supervisor.measuring.phase import MeasuringPhase
from rtdic.pipeline.supervisor.message_router import MessageRouter
from rtdic.pipeline.supervisor.outboxes import ReplyOutbox, RunOutboxes
from rtdic.pipeline.supervisor.phase import Services
from rtdic.pipeline.supervisor.setup.phase import SetupPhase


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class FakeLauncher:
    def __init__(self):
        self.started_roles = []
        self.exit_codes = {}

    def get_current_role(self, role):
        """Return `role` with the generation of its newest process."""
        return next(started for started in reversed(self.started_roles) if started == role)

    def start_process(self, role, config):
        self.started_roles.append(role)
        self.exit_codes[role] = None

    def kill_process(self, role, is_unresponsive=False):
        self.exit_codes.pop(role, None)

    def request_exit(self, role):
        if role in self.exit_codes and self.exit_codes[role] is None:
            self.exit_codes[role] = 0

    def shut_down_processes(self, roles):
        for role in roles:
            self.kill_process(role)

    def get_locations(self):
        return {role: ProcessLocation(1) for role, code in self.exit_codes.items() if code is None}

    def get_exit_codes(self):
        return dict(self.exit_codes)


class FakeSink(list):
    def send(self, message, *, key=None):
        self.append(message)

    def flush(self):
        return True

    def select(self, message_class):
        return [message for message in self if isinstance(message, message_class)]


class FakeObserver:
    def __init__(self):
        self.texts = []

    def show_event(self, event):
        self.texts.append(event.text)

    def set_frame_count(self, frame_count):
        self.frame_count = frame_count

    def show_progress(self, progress):
        self.progress = progress


class SupervisorHarness(ExitStack):
    def __init__(self, draft):
        super().__init__()
        self.clock = FakeClock()
        self.launcher = FakeLauncher()
        self.observer = FakeObserver()
        self.stop = threading.Event()
        self.page_messages = []
        self.context = zmq.Context()
        self.callback(self.context.destroy, linger=0)
        self.reports = MessageSocket(self.context, zmq.PULL, 100).bind("inproc://reports")
        self.requests = MessageSocket(self.context, zmq.ROUTER, 100).bind("inproc://requests")
        self.reporter = MessageSocket(self.context, zmq.PUSH, 100).connect("inproc://reports")
        self.client = MessageSocket(self.context, zmq.DEALER, 100).connect("inproc://requests")
        self.replies = ReplyOutbox(self.requests, self.clock)
        self.config = draft.to_config()
        self.settings = SettingsSession(draft, self.config)
        dashboard = DashboardFeed(self.page_messages.append if self.config.dashboard.enabled else None)
        events = EventPublisher(self.observer, dashboard, self.settings, self.replies.send)
        self.services = Services(self.launcher, self.clock, self.settings, self.observer, dashboard, events)
        self.router = MessageRouter(self.services, self.reports, self.requests, self.replies)
        self.is_running = True

    def enter_measuring_phase(self):
        self.outboxes = RunOutboxes([FakeSink()], FakeSink(), FakeSink(), FakeSink())
        self.state = RunState(self.config, {})
        self.phase = self.enter_context(MeasuringPhase(self.services, self.config, self.outboxes, self.state))
        self.phase.start_processes(is_from_page=False)

    def enter_setup_phase(self):
        self.preview = FakeSink()
        self.phase = self.enter_context(SetupPhase(self.services, self.preview))
        self.run_iteration()

    def run_iteration(self):
        if isinstance(self.phase, SetupPhase):
            self.phase.run_iteration(self.router.process_messages)
        else:
            self.is_running = self.phase.run_iteration(self.stop, self.router.process_messages)

    def queue_report(self, role, report):
        self.reporter.send(encode_report(Sender(role.name, role.index, role.rig, role.generation), report))

    def send_report(self, role, report):
        self.queue_report(self.launcher.get_current_role(role), report)
        self.run_iteration()

    def send_request(self, request):
        """Return the reply's values, or None if there is no reply yet."""
        self.client.send(request.encode())
        self.run_iteration()
        return self.receive_reply()

    def receive_reply(self):
        return self.client.receive().values if self.client.poll() else None

    def mark_all_ready(self):
        for role in self.phase.processes.unready_roles:
            self.send_report(role, Ready())

    def report_fields(self, monitor, measured_count):
        snapshot = Snapshot({}, {}, None, Progress(frame=measured_count - 1, measured=measured_count))
        self.send_report(monitor, SnapshotReport(snapshot, np.empty((0, 1))))

    def advance_time(self, seconds, silent_role=None):
        """All running processes except `silent_role` send heartbeats in that time."""
        for _ in range(round(seconds / 0.5)):
            self.clock.sleep(0.5)
            for role in self.launcher.get_locations().keys() - {silent_role}:
                self.queue_report(self.launcher.get_current_role(role), Heartbeat(0.0))
            self.run_iteration()
