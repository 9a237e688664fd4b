"""The monitor process's handlers, on a clock that the test advances."""

from types import SimpleNamespace

import pytest

from rtdic.config.loading import make_config
from rtdic.messaging.messages import Message
from rtdic.monitoring.snapshot_store import Command, Event, SnapshotStore
from rtdic.pipeline.messages.common import EventMessage, RunCommand, StreamEnd
from rtdic.pipeline.messages.monitor import Counts, FaultStatus, SignalSample, Summary, SummaryBatch
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.messages.reports import AlarmResult, CommandRefused, RunEnded, SaveState, SnapshotReport
from rtdic.pipeline.messages.startup import MonitorStartup
from rtdic.pipeline.processes.monitor import Monitor, create_evaluator
from rtdic.pipeline.processes.timing import BusyTimer
from rtdic.workflows.signals import SignalCatalog

CONFIG = make_config(
    {
        "source": {"kind": "simulator"},
        "gauges": {"tip": {"kind": "point", "at": [100, 100]}},
        "alarms": {"travel": {"gauge": "tip", "value": "u", "trip": 3}},
    }
)
ACKNOWLEDGE = Command("acknowledge", "a test")


class MonitorDriver:
    def __init__(self, sockets, reporter, clock, startup):
        self.clock = clock
        self.inbox_link, self.peer_link = sockets.create_pair()
        self.signals = SignalCatalog(CONFIG)
        self.store = SnapshotStore(self.signals.all, list(CONFIG.alarms), pytest.fail)
        self.plant_events = []
        self.latencies = []
        self.field_count = 0
        self.monitor = Monitor(
            self.inbox_link,
            create_evaluator(CONFIG, self.signals, startup, clock),
            self.store,
            [SimpleNamespace(publish_event=self.plant_events.append)],
            reporter,
            BusyTimer(),
            clock,
            sends_samples=True,
            observe_latencies=self.latencies.append,
        )

    def send(self, message):
        self.peer_link.send(message.encode())
        self.monitor.handle_next_message(0)

    def send_field(self, value):
        self.clock.sleep(0.04)
        now = self.clock.time()
        self.field_count += 1
        counts = Counts(self.field_count - 1, self.field_count, {}, 0, 0, 10, 10)
        trace = Trace(now - 0.04, now - 0.03, tracked_time=now - 0.02, publish_time=now - 0.01)
        samples = [SignalSample(value, 0.1, None)] * len(self.signals.all)
        self.send(SummaryBatch([Summary(Stamp(counts.frame, now), trace, 0, counts, 1.0, samples, {})]))


@pytest.fixture
def driver(sockets, reporter, clock):
    driver = MonitorDriver(sockets, reporter, clock, MonitorStartup())
    driver.send_field(1.0)
    assert driver.store.latest_snapshot.permit
    return driver


def test_field_is_reported_with_its_samples_and_latencies(driver, reporter, clock):
    (report,) = reporter.get_reports(SnapshotReport)
    assert report.samples.tolist() == [[clock.time()] + [1.0] * len(driver.signals.all)]
    assert driver.latencies == [pytest.approx([0.01] * 4, abs=1e-5)]


def test_trip_is_saved_and_survives_a_restart(driver, sockets, reporter, clock):
    driver.send_field(4.0)
    assert not driver.store.latest_snapshot.permit
    assert driver.plant_events[-1].details["trip"]
    assert reporter.reports[-1] == EventMessage(driver.plant_events[-1])
    states = reporter.get_reports(SaveState)[-1].values["states"]
    for startup in (MonitorStartup(alarm_states=states), MonitorStartup(are_alarm_states_outdated=True)):
        successor = MonitorDriver(sockets, reporter, clock, startup)
        successor.send_field(1.0)
        assert successor.store.latest_snapshot.healthy
        assert not successor.store.latest_snapshot.permit


def test_only_a_command_within_its_deadline_takes_effect(driver, reporter, clock):
    driver.send_field(4.0)
    driver.send_field(1.0)
    driver.send(RunCommand(1, ACKNOWLEDGE, start_deadline=clock.monotonic() - 0.1))
    assert reporter.get_reports(CommandRefused) == [CommandRefused(1, None)]
    assert not driver.store.latest_snapshot.permit
    save_count = len(reporter.get_reports(SaveState))
    driver.send(RunCommand(2, ACKNOWLEDGE, start_deadline=clock.monotonic() + 0.1))
    (result,) = reporter.get_reports(AlarmResult)
    assert (result.command_id, result.outcome.severity) == (2, "info")
    assert driver.store.latest_snapshot.permit
    assert len(reporter.get_reports(SaveState)) == save_count, "the states are sent only with the outcome"


def test_timeout_makes_the_run_unhealthy(driver, clock):
    clock.sleep(5)
    driver.monitor.handle_next_message(0)
    assert not driver.store.latest_snapshot.healthy


def test_fault_of_another_process_makes_the_run_unhealthy(driver):
    driver.send(FaultStatus("The worker died.", "The worker died.", {"worker": 1}))
    assert driver.store.latest_snapshot.problem == "The worker died."
    assert driver.store.latest_snapshot.restarts == {"worker": 1}


def test_events_are_forwarded_and_an_unknown_kind_is_counted_until_the_end(driver, reporter):
    event = Event("notice", "info", "text")
    driver.peer_link.send(Message("unknown", {}))
    driver.peer_link.send(EventMessage(event).encode())
    driver.peer_link.send(StreamEnd(1, 0, 0, "Bad.").encode())
    driver.monitor.run()
    assert driver.inbox_link.dropped.count == 1
    assert driver.plant_events[-1] == event
    assert isinstance(reporter.reports[-2], SnapshotReport)
    assert reporter.reports[-1] == RunEnded("Bad.")
