"""The monitor process: evaluates health and alarms, and serves the plant links.

It is a process of its own, so that it can report the failure of any process that measures.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import Any

import numpy as np
import zmq

from rtdic.config.settings import Config
from rtdic.errors import InputError, PortInUseError
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.health_evaluator import FieldSummary, HealthEvaluator, Now
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_encoding import REPORT_INTERVAL
from rtdic.monitoring.snapshot_store import Command, PlantLink, SnapshotStore
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.common import EventMessage, RunCommand, StreamEnd
from rtdic.pipeline.messages.monitor import MONITOR_MESSAGES, FaultStatus, Summary, SummaryBatch
from rtdic.pipeline.messages.reports import (
    AlarmResult,
    AlarmStates,
    CommandRefused,
    Ready,
    RunEnded,
    SaveState,
    SnapshotReport,
)
from rtdic.pipeline.messages.requests import CommandRequest
from rtdic.pipeline.messages.startup import MonitorStartup
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.timing import BusyTimer, Clock
from rtdic.workflows.signals import SignalCatalog

log = logging.getLogger(__name__)

_TICK_INTERVAL = 0.05  # s without a message, after which timeouts are evaluated
_QUEUE_SIZE = 1000


def run(context: ProcessContext) -> None:
    config = context.config
    link = context.open_socket(zmq.PULL, _QUEUE_SIZE).bind(context.endpoints.monitor)
    signals = SignalCatalog(config)
    evaluator = create_evaluator(config, signals, context.request_startup_state(MonitorStartup), time)

    def send_command(command: Command) -> None:
        context.reporter.send(CommandRequest.from_command(command))

    def invalidate_snapshot() -> None:
        store.latest_snapshot = store.latest_snapshot.without_data("The run has ended.")

    store = SnapshotStore(signals.all, list(config.alarms), send_command)
    store.latest_snapshot = evaluator.snapshot
    plant_links = _open_plant_links(config, store, context.resources)
    context.resources.callback(invalidate_snapshot)  # it is called before the links are closed
    monitor = Monitor(
        link,
        evaluator,
        store,
        list(plant_links.values()),
        context.reporter,
        context.busy_timer,
        time,
        sends_samples=config.dashboard.enabled,
        observe_latencies=plant_links["metrics"].observe if "metrics" in plant_links else None,
    )
    context.reporter.send(Ready())
    monitor.run()


def _to_field_summary(summary: Summary) -> FieldSummary:
    counts = summary.counts
    progress = Progress(
        frame=counts.frame,
        measured=counts.measured,
        drops=counts.drops,
        incomplete=counts.incomplete,
        unrecorded=counts.unrecorded,
        valid=counts.valid,
        points=counts.points,
        time=summary.stamp.time,
        valid_share=summary.valid_share,
    )
    return FieldSummary(
        progress=progress,
        exposure_time=summary.trace.exposure_time,
        publication_time=summary.trace.publish_time,
        skew=summary.stamp.skew,
        signals=summary.signals,
        zero_frame=summary.zero_frame,
        values_by_zero=summary.values_by_zero,
        problem=summary.problem,
        missing_rig_reason=summary.missing_rig_reason,
    )


def create_evaluator(
    config: Config, signals: SignalCatalog, startup: MonitorStartup, clock: Clock
) -> HealthEvaluator:
    """Return an evaluator that continues from the saved counters and alarm states."""
    evaluator = HealthEvaluator(config, signals.all, signals.by_alarm, startup.progress)
    for name, alarm in evaluator.alarms.items():
        if name in startup.alarm_states:
            alarm.restore_state(startup.alarm_states[name])
        if startup.are_alarm_states_outdated:
            alarm.assume_tripped()
    evaluator.check_staleness(Now(clock.monotonic(), clock.time()))
    evaluator.events.clear()
    return evaluator


def _import_link_class(name: str) -> Callable[[Any, SnapshotStore], PlantLink]:
    """A link's libraries are imported only if the config has its section."""
    match name:
        case "modbus":
            from rtdic.integrations.modbus import ModbusLink

            return ModbusLink
        case "metrics":
            from rtdic.integrations.metrics import MetricsLink

            return MetricsLink
        case "mqtt":
            from rtdic.integrations.mqtt import MqttLink

            return MqttLink
        case "opcua":
            from rtdic.integrations.opcua import OpcUaLink

            return OpcUaLink
    raise ValueError(f"Unknown plant link {name!r}.")


def _open_plant_links(config: Config, store: SnapshotStore, resources: ExitStack) -> dict[str, Any]:
    """A link is skipped if its port is in use and nothing relies on that port, as in a second demo."""
    links = {}
    for name, settings in config.enabled_integrations.items():
        try:
            links[name] = resources.enter_context(closing(_import_link_class(name)(settings, store)))
        except ModuleNotFoundError as error:
            raise InputError(
                f"[{name}] needs {error.name}. Install rtdic with its extra: pip install '.[{name}]'"
            ) from None
        except PortInUseError as error:
            is_optional = name == "metrics" or config.source.kind == "simulator"
            if "port" in settings.model_fields_set or not is_optional:
                raise
            log.warning(f"{error} This run goes without [{name}].")
    return links


class Monitor:
    def __init__(
        self,
        link: MessageSocket,
        evaluator: HealthEvaluator,
        store: SnapshotStore,
        plant_links: Sequence[PlantLink],
        reporter: Reporter,
        busy_timer: BusyTimer,
        clock: Clock,
        *,
        sends_samples: bool = False,
        observe_latencies: Callable[[list[float]], None] | None = None,
    ) -> None:
        """`link` receives from the collector and the supervisor. `plant_links` read snapshots from `store`.

        With `sends_samples`, reports contain every field's values, for the dashboard. `observe_latencies`
        is called for each field, with the seconds that it spent in each of `progress.STAGES`.
        """
        self._inbox: Inbox[TypedMessage] = Inbox(link, MONITOR_MESSAGES)
        self._evaluator = evaluator
        self._store = store
        self._plant_links = plant_links
        self._reporter = reporter
        self._busy_timer = busy_timer
        self._clock = clock
        self._sends_samples = sends_samples
        self._observe_latencies = observe_latencies
        self._last_report_time = 0.0
        self._sample_rows: list[list[float]] = []
        self._reported_alarm_states: AlarmStates | None = None
        self._end: StreamEnd | None = None

    def run(self) -> None:
        """Handle messages until the run has ended."""
        while self._end is None:
            self.handle_next_message(_TICK_INTERVAL)
        self._reporter.send(RunEnded(self._end.error))

    def handle_next_message(self, timeout: float) -> None:
        """If no message arrives within `timeout` seconds, evaluate the timeouts."""
        message = self._inbox.poll(timeout)
        with self._busy_timer:
            now = Now(self._clock.monotonic(), self._clock.time())
            if message is None:
                self._evaluator.check_staleness(now)
            else:
                dispatch(self, message, now)
            self._publish(now, must_report=self._end is not None)

    def on_summary_batch(self, batch: SummaryBatch, now: Now) -> None:
        for summary in batch.summaries:
            self._evaluate_field(summary, now)

    def on_fault_status(self, status: FaultStatus, now: Now) -> None:
        self._evaluator.set_faults(status.blocking_fault, status.restart_counts, now, status.any_fault)

    def on_run_command(self, request: RunCommand, now: Now) -> None:
        if request.has_expired(self._clock.monotonic()):
            self._reporter.send(CommandRefused(request.command_id, None))
            return
        outcome = self._evaluator.execute_command(request.command, now)
        # The states are sent only with the outcome, so the supervisor never saves those of a refused command.
        states = self._get_alarm_states()
        self._reported_alarm_states = states
        self._publish(now, must_report=True)
        self._reporter.send(AlarmResult(request.command_id, outcome, states))

    def on_event_message(self, message: EventMessage, _: Now) -> None:
        for link in self._plant_links:
            link.publish_event(message.event)

    def on_stream_end(self, end: StreamEnd, _: Now) -> None:
        self._end = end

    def _get_alarm_states(self) -> AlarmStates:
        return {name: alarm.get_saved_state() for name, alarm in self._evaluator.alarms.items()}

    def _evaluate_field(self, summary: Summary, now: Now) -> None:
        self._evaluator.evaluate_field(_to_field_summary(summary), now)
        self._store.latest_snapshot = self._evaluator.snapshot
        if self._sends_samples:
            self._sample_rows.append([summary.stamp.time, *(sample.value for sample in summary.signals)])
        if self._observe_latencies:
            trace = summary.trace
            times = [trace.exposure_time, trace.dispatch_time, trace.tracked_time, trace.publish_time]
            times.append(self._clock.time())
            self._observe_latencies([max(end - start, 0.0) for start, end in pairwise(times)])

    def _publish(self, now: Now, must_report: bool) -> None:
        """Update the store, and send the evaluator's events. A snapshot is reported before its events."""
        snapshot = self._evaluator.snapshot
        self._store.latest_snapshot = snapshot
        events = list(self._evaluator.events)
        self._evaluator.events.clear()
        is_first_field = snapshot.progress.measured == 1
        is_due = now.monotonic - self._last_report_time >= REPORT_INTERVAL
        if events or must_report or is_first_field or is_due:
            self._last_report_time = now.monotonic
            states = self._get_alarm_states()
            if states != self._reported_alarm_states:
                self._reported_alarm_states = states
                self._reporter.send(SaveState("alarms", {"states": states}))
            self._reporter.send(SnapshotReport(snapshot, np.array(self._sample_rows, float)))
            self._sample_rows = []
        for event in events:
            self._reporter.send(EventMessage(event))
            for link in self._plant_links:
                link.publish_event(event)
