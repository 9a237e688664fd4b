"""The phase in which a run is measured. It connects the parts of this package, and runs their main loop."""

import threading
from collections.abc import Callable

from rtdic.config.settings import Config
from rtdic.errors import RtdicError
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event, Snapshot
from rtdic.pipeline.messages.base import TypedMessage, dispatch
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.dashboard import Status
from rtdic.pipeline.messages.reports import (
    Failure,
    Fault,
    Planned,
    Ready,
    RunEnded,
    SaveState,
    SnapshotReport,
)
from rtdic.pipeline.messages.requests import CommandRequest, RecordRequest, StopRequest
from rtdic.pipeline.messages.startup import StartupState
from rtdic.pipeline.role import Role
from rtdic.pipeline.state.run_state import RunConditions, RunState
from rtdic.pipeline.supervisor.measuring.command_coordinator import CommandCoordinator, describe_refusal
from rtdic.pipeline.supervisor.measuring.faults import DiskFaultTracker, FaultTracker
from rtdic.pipeline.supervisor.measuring.lifecycle import RunLifecycle
from rtdic.pipeline.supervisor.measuring.progress_tracker import ProgressTracker
from rtdic.pipeline.supervisor.measuring.recorder_controller import RecorderController
from rtdic.pipeline.supervisor.measuring.replacement_policy import ReplacementPolicy
from rtdic.pipeline.supervisor.measuring.roles import COLLECTOR, MONITOR, RECORDER, THERMOGRAPHY
from rtdic.pipeline.supervisor.outboxes import RunOutboxes
from rtdic.pipeline.supervisor.phase import Phase, Services
from rtdic.pipeline.supervisor.process_table import ProcessFailure

_EXIT_DETECTION_DELAY = 0.05  # s for the launcher to see the death of a process. The value is empirical


class MeasuringPhase(Phase):
    def __init__(self, services: Services, config: Config, outboxes: RunOutboxes, state: RunState) -> None:
        """The phase closes `state`."""
        super().__init__(services, replies_use_page_labels=False)
        self.is_stopped_from_page = False
        self._services = services
        self._config = config
        self._outboxes = outboxes
        self._state = state
        self._is_live = config.source.pacing == "live"
        self._source_error: str | None = None
        self._lifecycle = RunLifecycle(outboxes, services.clock, config.source.frame_rate)
        self._progress = ProgressTracker(services, state.run_store)
        self._faults = FaultTracker(config, self.processes, outboxes.monitor, services.events)
        self._disk_faults = DiskFaultTracker(services.events)
        self._policy = ReplacementPolicy(self._is_live, self.processes, self._progress)
        self._recorder = RecorderController(
            config, services.settings.draft.path, self.processes, outboxes, services.events
        )
        self._commands = CommandCoordinator(state.run_store, outboxes, services.events, services.clock)
        self.callback(self._recorder.close)
        self.callback(state.close)
        self.callback(self._commands.close)

    @property
    def has_measured(self) -> bool:
        """Whether this run has reported a field. Fields from before a resume do not count."""
        return self._progress.measured_count > 0

    def run(
        self, stop: threading.Event, process_messages: Callable[[Phase], None], is_from_page: bool
    ) -> Progress:
        """Measure until the source ends or a stop is requested. Raise `RtdicError` if the run fails."""
        self.start_processes(is_from_page)
        while self.run_iteration(stop, process_messages):
            pass
        self._progress.save_counters()
        progress = self._progress.progress
        if self._source_error:
            raise RtdicError(
                f"{self._source_error} The {progress.measured:,} frames before it were measured."
            )
        return progress

    def start_processes(self, is_from_page: bool) -> None:
        config = self._recorder.begin_run(self._state.run_id, is_from_page)
        for rig in config.rig_list:
            self.processes.start_process(Role("acquisition", 0, rig.index), rig.config)
            for worker_index in range(rig.config.pipeline.workers):
                self.processes.start_process(Role("worker", worker_index, rig.index), rig.config)
        self.processes.start_process(COLLECTOR, config)
        self.processes.start_process(MONITOR, config)
        if config.thermal:
            self.processes.start_process(THERMOGRAPHY, config)

    def run_iteration(self, stop: threading.Event, process_messages: Callable[[Phase], None]) -> bool:
        """Run the main loop once. Return whether the run continues."""
        lifecycle = self._lifecycle
        if not lifecycle.has_started and (stop.is_set() or self.is_stopped_from_page):
            return False
        # Exit codes are read first, so that a process's last messages are handled before its exit.
        exit_codes = self.processes.get_exit_codes()
        process_messages(self)
        self._commands.poll_commands()
        self._outboxes.flush()
        check_heartbeats = self._is_live and lifecycle.has_started and not lifecycle.is_stopping
        for failure in self.processes.detect_failures(exit_codes, check_heartbeats):
            self._handle_failure(failure)
        self._recorder.poll_recorder(self.has_measured)
        self._disk_faults.update_faults((self._recorder.fault, self._state.write_error), lifecycle.has_ended)
        are_outputs_done = all(exit_codes.get(role, 0) is not None for role in (COLLECTOR, MONITOR, RECORDER))
        if lifecycle.has_ended and are_outputs_done:
            return False
        if stop.is_set() or self.is_stopped_from_page:
            lifecycle.request_stop(bool(self._faults.faults) and not self.processes.is_ready)
        if not (lifecycle.is_stopping or lifecycle.has_ended):
            self.processes.start_replacements()
        return not lifecycle.check_stop_deadline()

    def get_startup_state(self, role: Role) -> StartupState | None:
        conditions = RunConditions(
            progress=self._progress.progress,
            measured_count=self._progress.measured_count,
            epoch=self._lifecycle.epoch,
            recording_path=self._recorder.path_text,
            is_recording_continued=self._recorder.is_continued,
        )
        return self._state.get_startup_state(role, conditions)

    def get_status(self) -> Status:
        if self.is_stopped_from_page or self._lifecycle.has_ended:
            phase_name = "stopping"
        else:
            phase_name = "measuring" if self.has_measured else "starting"
        return Status(
            snapshot=self._get_snapshot(),
            phase=phase_name,
            fault=next(iter(self._faults.blocking_faults), None),
            recording_path=self._recorder.path_text,
            recording_images=self._recorder.image_coverage,
            disk_fault=self._disk_faults.description,
        )

    def forward_event(self, event: Event, origin: Role | None) -> None:
        """The monitor gives its own alarm and health events to the plant links itself."""
        self._recorder.record_event(event)
        if origin != MONITOR or event.type in ("notice", "command"):
            self._outboxes.monitor.send(EventMessage(event))

    # Reports

    def handle_report(self, report: TypedMessage, role: Role) -> None:
        handlers = (self._commands, self._recorder)
        dispatch(next((each for each in handlers if hasattr(each, report.HANDLER_NAME)), self), report, role)

    def on_save_state(self, report: SaveState, role: Role) -> None:
        self._state.store_topic(role, report.topic, report.values)

    def on_planned(self, report: Planned, role: Role) -> None:
        self._services.observer.set_frame_count(report.frame_count)

    def on_ready(self, report: Ready, role: Role) -> None:
        self._set_fault(role, None)
        self._lifecycle.start_ready_rigs(self.processes.unready_roles, self._progress.progress)
        if role.name == "acquisition" or role in (COLLECTOR, RECORDER):
            self._recorder.send_switch()
        if role == COLLECTOR:  # a re-zero may have been saved since it read its startup state
            self._commands.send_zero()

    def on_fault(self, report: Fault, role: Role) -> None:
        self._set_fault(role, report.text)

    def on_failure(self, report: Failure, role: Role) -> None:
        """If the death of another process caused this failure, that death is reported first."""
        self._services.clock.sleep(_EXIT_DETECTION_DELAY)
        for failure in self.processes.detect_failures(
            self.processes.get_exit_codes(), check_heartbeats=False
        ):
            self._handle_failure(failure)
        if self.processes.has_role(role):
            self._handle_failure(ProcessFailure(role, report.text, report.is_outage))

    def on_snapshot_report(self, report: SnapshotReport, role: Role) -> None:
        has_new_field = self._progress.update_snapshot(report)
        if has_new_field:
            self._policy.reset_failure_counts()

    def on_run_ended(self, report: RunEnded, role: Role) -> None:
        self._lifecycle.has_ended = True
        self._source_error = report.error
        self._recorder.stop_recording()

    # Requests

    def handle_request(self, request: TypedMessage, client_id: bytes | None) -> str | None:
        if not hasattr(self, request.HANDLER_NAME):
            raise RtdicError("Stop the run first.")
        reply: str | None = dispatch(self, request, client_id)
        return reply

    def on_command_request(self, request: CommandRequest, client_id: bytes | None) -> None:
        """A re-zero needs a healthy run. The other commands need only the monitor."""
        command = request.to_command()
        is_rezero = request.action == "rezero"
        problem = self._get_snapshot().problem if is_rezero else self._faults.faults.get(MONITOR)
        if problem:
            raise RtdicError(describe_refusal(command, problem))
        self._commands.submit_command(command, client_id)

    def on_stop_request(self, request: StopRequest, client_id: bytes | None) -> str:
        self.is_stopped_from_page = True
        return "Stopping, as asked from the dashboard."

    def on_record_request(self, request: RecordRequest, client_id: bytes | None) -> str:
        return self._recorder.switch_recording(request.is_enabled, self.has_measured)

    def _get_snapshot(self) -> Snapshot:
        snapshot = self._progress.get_snapshot()
        faults = self._faults.blocking_faults
        return snapshot.without_data(" ".join(faults)) if faults else snapshot

    def _set_fault(self, role: Role, text: str | None) -> None:
        if role == RECORDER:
            self._recorder.set_fault(text)
        else:
            self._faults.set_fault(role, text)

    def _handle_failure(self, failure: ProcessFailure) -> None:
        """Schedule the replacement of the process, or raise `RtdicError`."""
        role = failure.role
        has_ended = self._lifecycle.has_ended
        if has_ended and (role.belongs_to_rig or role == THERMOGRAPHY):  # it has no work left
            return
        self._policy.count_failure(failure)
        if role == RECORDER and self._recorder.is_closing and not has_ended:
            self._recorder.abandon_recording(failure.text)
            return
        if has_ended or not self._policy.allows_replacement(failure, self._faults.faults):
            raise RtdicError(failure.text)
        self.processes.schedule_replacement(role)
        if role == RECORDER:
            self._recorder.is_continued = True
        self._set_fault(role, failure.text)
