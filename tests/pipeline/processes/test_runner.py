"""A process's messages reach a peer that does not read for a while, and the process is not delayed."""

import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import zmq

from rtdic.config.loading import make_config
from rtdic.errors import RtdicError
from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.messages import Message
from rtdic.messaging.outbox import MAX_PENDING
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.reports import Done, Failure, Fault, Heartbeat, Ready, SaveState, decode_report
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.runner import ENTRY_POINTS, run_process
from rtdic.pipeline.role import Role

TIMEOUT = 60  # s


@pytest.fixture
def start_process(tmp_path_factory, monkeypatch):
    """Run `entry_point` as a role, in a thread. Yields the thread, a report socket and a peer socket."""

    @contextmanager
    def start_process(entry_point):
        monkeypatch.setitem(sys.modules, "stub_role", SimpleNamespace(run=entry_point))
        monkeypatch.setitem(ENTRY_POINTS, "stub", "stub_role:run")
        endpoints = Endpoints.create_local(tmp_path_factory.mktemp("r"))
        role_context = zmq.Context()
        test_context = zmq.Context()
        report_link = MessageSocket(test_context, zmq.PULL).bind(endpoints.events)
        peer_link = MessageSocket(test_context, zmq.PULL).bind(endpoints.bands)
        config = make_config({"source": {"kind": "simulator"}})
        context = ProcessContext(Role("stub"), config, endpoints, role_context)
        thread = threading.Thread(target=run_process, args=[context], daemon=True)
        thread.start()
        try:
            yield thread, report_link, peer_link
        finally:
            test_context.destroy(linger=0)
            role_context.term()
        thread.join()

    return start_process


def receive_reports(link):
    """Return all reports up to the final one, without heartbeats."""
    reports = []
    while not reports or not isinstance(reports[-1], Done | Failure):
        assert link.poll(TIMEOUT), "the final report was dropped"
        reports.append(decode_report(link.receive())[1])
    return [report for report in reports if not isinstance(report, Heartbeat)]


def collect_reports_late(start_process, send_reports):
    """Run `send_reports(reporter)` in a role that then fails. Read the reports only after it has returned."""
    has_returned = threading.Event()

    def run(context):
        send_reports(context.reporter)
        has_returned.set()
        raise RtdicError("The camera is gone.")

    with start_process(run) as (_, report_link, _):
        assert has_returned.wait(TIMEOUT), "the role was blocked"
        return receive_reports(report_link)


def make_large_event(index):
    return EventMessage(Event("notice", "info", "x" * 500, {"index": index}))


def test_slow_peer_receives_the_last_messages_of_a_finished_role(start_process):
    def run(context):
        link = context.open_socket(zmq.PUSH).connect(context.endpoints.bands)
        for index in range(9):
            link.send(Message("band", {"index": index, "values": np.zeros(1000)}))

    with start_process(run) as (thread, report_link, peer_link):
        thread.join(0.5)  # time in which a faulty runner would close its sockets
        for index in range(9):
            assert peer_link.poll(TIMEOUT)
            assert peer_link.receive().values["index"] == index
        assert receive_reports(report_link) == [Done()]


def test_unexpected_exception_is_reported_with_its_traceback(start_process):
    with start_process(lambda context: 1 / 0) as (_, report_link, _):
        (failure,) = receive_reports(report_link)
    assert failure.text.startswith("A bug stopped the stub")
    assert "ZeroDivisionError" in failure.text


def test_events_state_and_failure_arrive_in_order(start_process):
    def send_reports(reporter):
        for index in range(4000):
            reporter.send(make_large_event(index))
        state = np.zeros(3)
        for index in range(50):
            state[:] = index
            reporter.send(SaveState("zero", {"state": state}))
        state[:] = -1
        reporter.send(SaveState("alarms", {"state": 7}))
        reporter.send(Ready())
        reporter.send(Fault("No frames."))

    reports = collect_reports_late(start_process, send_reports)
    assert [report.event.details["index"] for report in reports[:4000]] == list(range(4000))
    assert list(map(type, reports[4000:])) == [SaveState, SaveState, Ready, Fault, Failure]
    assert reports[4000].values["state"].tolist() == [49] * 3
    assert reports[-1].text == "The camera is gone."


def test_overflow_drops_only_events_and_is_reported(start_process):
    def send_reports(reporter):
        for index in range(MAX_PENDING + 4000):
            reporter.send(make_large_event(index))
            if index == 3000:
                reporter.send(SaveState("zero", {"frame": 5}))

    reports = collect_reports_late(start_process, send_reports)
    assert len(reports) < MAX_PENDING + 3000
    assert [report.values for report in reports if isinstance(report, SaveState)] == [{"frame": 5}]
    texts = [report.event.text for report in reports if isinstance(report, EventMessage)]
    assert any("Unsent messages dropped" in text for text in texts)
