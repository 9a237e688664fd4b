"""The supervisor's logic during a run, without subprocesses."""

import pytest
import zmq

from rtdic.config.draft import Draft
from rtdic.errors import RtdicError
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.collector import ApplyZero, EndRun
from rtdic.pipeline.messages.frames import StartAcquisition, StopAcquisition
from rtdic.pipeline.messages.monitor import FaultStatus
from rtdic.pipeline.messages.reports import Done, Failure, Ready, RunEnded, SaveState, ZeroProposal
from rtdic.pipeline.messages.requests import CommandRequest, PlanRequest, StartupRequest, StatusRequest
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.measuring.roles import COLLECTOR, MONITOR
from rtdic.pipeline.supervisor.outboxes import REPLY_LIFETIME
from tests.pipeline.supervisor.doubles import SupervisorHarness

ACQUISITION = Role("acquisition")
WORKER = Role("worker")
REZERO = CommandRequest("rezero", "a test")


@pytest.fixture
def starting():
    document = {"source": {"kind": "simulator"}, "pipeline": {"workers": 1}, "dashboard": {"enabled": False}}
    with SupervisorHarness(Draft(document)) as harness:
        harness.enter_measuring_phase()
        yield harness


@pytest.fixture
def run(starting):
    starting.mark_all_ready()
    starting.report_fields(MONITOR, 1)
    return starting


def kill_and_replace_worker(run):
    run.launcher.exit_codes[WORKER] = -9
    run.advance_time(1.5)
    run.send_report(WORKER, Ready())


def test_frames_start_only_when_every_process_is_ready(starting):
    assert starting.launcher.started_roles == [ACQUISITION, WORKER, COLLECTOR, MONITOR]
    for role in (ACQUISITION, COLLECTOR, MONITOR):
        starting.send_report(role, Ready())
    assert not starting.outboxes.acquisitions[0].select(StartAcquisition)
    starting.send_report(WORKER, Ready())
    assert starting.outboxes.acquisitions[0].select(StartAcquisition) == [StartAcquisition(1000.0)]


def test_a_worker_gets_its_startup_state_once_the_run_is_planned(starting):
    assert starting.send_request(StartupRequest("worker", 0)) is None
    starting.send_report(ACQUISITION, SaveState("plan", {"id": "run"}))
    assert starting.receive_reply() is None
    starting.send_report(ACQUISITION, SaveState("division", {"bands": [[0, 0, 4, 4]]}))
    assert starting.receive_reply() == {"plan/id": "run", "division/bands": [[0, 0, 4, 4]]}


def test_a_failure_before_the_first_field_fails_the_run(starting):
    with pytest.raises(RtdicError, match="No camera"):
        starting.send_report(ACQUISITION, Failure("No camera."))


def test_a_dead_process_is_a_fault_until_its_replacement_is_ready(run):
    old_worker = run.launcher.get_current_role(WORKER)
    run.launcher.exit_codes[WORKER] = -9
    run.advance_time(1.5)
    run.queue_report(old_worker, Ready())  # a late message of the dead process
    assert run.send_request(StatusRequest())["problem"] == "The worker 0 process died (signal 9)."
    run.send_report(WORKER, Ready())
    assert run.send_request(StatusRequest())["problem"] is None
    status = run.outboxes.monitor.select(FaultStatus)[-1]
    assert status.any_fault is None and status.restart_counts["worker"] == 1


def test_a_silent_process_is_replaced_unless_the_supervisor_was_suspended(run):
    run.clock.sleep(100)
    run.advance_time(3, silent_role=WORKER)
    assert run.launcher.started_roles.count(WORKER) == 1
    run.advance_time(1, silent_role=WORKER)
    assert "Fault: The worker 0 process hung." in run.observer.texts
    assert run.launcher.started_roles.count(WORKER) == 2


def test_the_fifth_failure_without_a_field_fails_the_run(run):
    for measured_count in (2, 3):
        run.report_fields(MONITOR, measured_count)
        for _ in range(4):
            kill_and_replace_worker(run)
    with pytest.raises(RtdicError, match="worker 0 process died"):
        kill_and_replace_worker(run)


def test_outages_are_retried_without_limit(run):
    for _ in range(6):
        run.send_report(ACQUISITION, Failure("The camera is gone.", is_outage=True))
        run.advance_time(1.5)
    assert run.launcher.started_roles.count(ACQUISITION) == 7


def test_a_stop_waits_for_the_last_field_and_for_the_outputs(run):
    run.stop.set()
    run.run_iteration()
    assert run.outboxes.acquisitions[0].select(StopAcquisition)
    run.send_report(MONITOR, RunEnded(None))
    for role in (COLLECTOR, MONITOR):
        assert run.is_running
        run.send_report(role, Done())
        run.run_iteration()
    assert not run.is_running


def test_a_stop_that_does_not_finish_is_an_error(run):
    run.stop.set()
    run.run_iteration()
    run.clock.sleep(16)
    with pytest.raises(RtdicError, match="did not stop within 15 s"):
        run.run_iteration()


def test_a_stop_with_a_missing_process_is_forced(run):
    run.launcher.exit_codes[WORKER] = 1
    run.stop.set()
    run.advance_time(2)
    assert run.outboxes.collector.select(EndRun) and not run.is_running
    assert run.launcher.started_roles.count(WORKER) == 1


def test_a_rezero_is_stored_and_then_applied(run):
    assert run.send_request(REZERO) is None
    run.send_report(COLLECTOR, ZeroProposal(0, {"frame": 7}))
    assert run.receive_reply()["text"] == "Frame 7 is the new zero, by a test."
    assert run.outboxes.collector.select(ApplyZero) == [ApplyZero(run.state.run_store.topics["zero"])]


def test_a_command_that_times_out_is_refused_and_never_applied(run):
    run.send_request(REZERO)
    run.advance_time(6.5)
    assert "did not finish within 6 s" in run.receive_reply()["text"]
    run.send_report(COLLECTOR, ZeroProposal(0, {"frame": 7}))
    assert not run.outboxes.collector.select(ApplyZero) and run.receive_reply() is None


def test_a_command_that_waited_in_a_suspended_supervisor_is_refused(run):
    run.clock.sleep(3)
    assert "was not responding" in run.send_request(REZERO)["text"]


def test_a_setup_request_is_refused(run):
    assert run.send_request(PlanRequest())["text"] == "Stop the run first."


def test_unknown_and_malformed_messages_are_counted(run):
    requests = [
        Message("unknown", {}),
        Message("edit", {"changes": [[[], 1]]}),
        Message("edit", {"changes": [[["grid", 3], 1]]}),
        Message("edit", {"changes": [["grid"]]}),
        Message("record", {"on": "no"}),
        Message("start", {"resume": "no"}),
        StartupRequest("worker", 9).encode(),
    ]
    for request in requests:
        run.client.send(request)
    run.reporter.send(Message("unknown", {"sender": ["worker", 0, 0, 0]}))
    run.run_iteration()
    assert run.requests.dropped.count == len(requests)
    assert run.reports.dropped.count == 1
    assert run.is_running and run.receive_reply() is None


def test_a_reply_is_retried_until_its_lifetime_ends(run):
    for client_id in (b"late", b"gone"):
        run.replies.send(Ready(), client_id)
    late_client = MessageSocket(run.context, zmq.DEALER, 4, b"late").connect("inproc://requests")
    late_client.send(StatusRequest().encode())
    run.run_iteration()
    assert [late_client.receive().kind for _ in range(2)] == ["ready", "status"]
    late_client.socket.close(linger=0)
    assert run.replies.pending_count == 1
    run.clock.sleep(REPLY_LIFETIME + 1)
    run.replies.flush()
    assert run.replies.pending_count == 0
