"""Creates the parts of the supervisor, and switches between the set-up phase and the measuring phase."""

import threading
import time
from contextlib import ExitStack, closing

import zmq

from rtdic.config.draft import Draft
from rtdic.config.settings import Config
from rtdic.errors import InputError, RtdicError
from rtdic.messaging.sockets import Context, MessageSocket
from rtdic.messaging.stream import check_stream_keys
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.launchers.launcher import Launcher
from rtdic.pipeline.launchers.local import LocalLauncher
from rtdic.pipeline.state.files import Topics
from rtdic.pipeline.state.run_state import RunState
from rtdic.pipeline.supervisor.dashboard_feed import DashboardFeed
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.interfaces import RunObserver, SettingsSession
from rtdic.pipeline.supervisor.measuring.phase import MeasuringPhase
from rtdic.pipeline.supervisor.message_router import MessageRouter
from rtdic.pipeline.supervisor.modbus_addresses import keep_modbus_addresses
from rtdic.pipeline.supervisor.outboxes import (
    DEFAULT_QUEUE_SIZE,
    ReplyOutbox,
    open_outbox,
    open_run_outboxes,
)
from rtdic.pipeline.supervisor.phase import Services
from rtdic.pipeline.supervisor.resuming import load_initial_topics
from rtdic.pipeline.supervisor.run_registry import register_run
from rtdic.pipeline.supervisor.setup.phase import Reference, SetupPhase

_PAGE_DELIVERY_TIME = 1.0  # s that the dashboard stays up after its last event, for browsers to receive it
_REPORT_QUEUE_SIZE = 1000  # messages
_MAX_REQUEST_BYTES = 2**24  # the longest requests are edits that hold an outline


def supervise(
    draft: Draft,
    observer: RunObserver,
    stop: threading.Event,
    set_up: bool = False,
    resume: bool | None = None,
) -> Progress | None:
    """Run until the source ends or `stop` is set, and finish the frames that are in the pipeline.

    Once the dashboard has started or stopped a run, the end or failure of a run leads back to the set-up
    phase. Before that, a failure raises `RtdicError`. No process outlives the call.

    Parameters
    ----------
    set_up
        Whether to begin with the set-up phase.
    resume
        Whether to resume the saved state. None if the user has not chosen.

    Returns
    -------
    The progress of the last run, or None if `stop` was set in the set-up phase.
    """
    config = draft.to_config(allow_uncalibrated=True)
    if set_up and not config.can_be_set_up:
        raise InputError("The dashboard sets up one rig, on its cameras' host. Use `rtdic run` for this one.")
    topics = {} if set_up else load_initial_topics(draft.to_config(), resume, observer)
    with ExitStack() as stack:
        launcher = stack.enter_context(closing(_create_launcher(config)))
        context = zmq.Context()
        stack.callback(context.destroy, linger=0)
        supervisor = _Supervisor(SettingsSession(draft, config), launcher, context, observer, stop)
        if not config.is_offline and not stack.enter_context(register_run(launcher.endpoints.requests)):
            text = "The user's state directory cannot be written, so `rtdic status` will not find this run."
            observer.show_event(Event("notice", "warning", text))
        progress = None if set_up else supervisor.run_measuring_phase(topics, is_from_page=False)
        return progress or supervisor.run_from_page()


def _create_launcher(config: Config) -> Launcher:
    if config.cluster is None:
        return LocalLauncher(config.rig_count)
    from rtdic.pipeline.launchers.cluster import ClusterLauncher

    return ClusterLauncher(config)


class _Supervisor:
    def __init__(
        self,
        settings: SettingsSession,
        launcher: Launcher,
        context: Context,
        observer: RunObserver,
        stop: threading.Event,
    ) -> None:
        self._context = context
        self._endpoints = launcher.endpoints
        self._stop = stop
        self._reference: Reference | None = None  # it is kept until a run has measured a field from it

        reports = MessageSocket(context, zmq.PULL, _REPORT_QUEUE_SIZE).bind(self._endpoints.events)
        requests = MessageSocket(context, zmq.ROUTER, max_bytes=_MAX_REQUEST_BYTES).bind(
            self._endpoints.requests
        )
        replies = ReplyOutbox(requests, time)
        check_stream_keys(settings.startup_config.stream)
        dashboard = DashboardFeed(None)
        if settings.startup_config.dashboard.enabled:
            dashboard = DashboardFeed(
                MessageSocket(context, zmq.PUSH, DEFAULT_QUEUE_SIZE)
                .connect(self._endpoints.dashboard)
                .try_send
            )
        events = EventPublisher(observer, dashboard, settings, replies.send)
        self._services = Services(launcher, time, settings, observer, dashboard, events)
        self._router = MessageRouter(self._services, reports, requests, replies)
        dashboard.send_settings(settings)

    def run_from_page(self) -> Progress | None:
        """Alternate between the two phases until `stop` is set."""
        settings = self._services.settings
        while True:
            with (
                open_outbox(self._context, zmq.PUSH, self._endpoints.preview) as preview,
                SetupPhase(self._services, preview, self._reference) as setup,
            ):
                start_request = setup.run(self._stop, self._router.process_messages)
                if start_request is None:
                    return None
                self._reference = setup.reference
                topics = setup.get_initial_topics()
            settings.draft.mark_started()
            if start_request.resume:
                try:
                    topics = load_initial_topics(settings.draft.to_config(), True, self._services.observer)
                except RtdicError as error:
                    self._report_run_error(error, has_measured=False)
                    continue
            if progress := self.run_measuring_phase(topics, is_from_page=True):
                return progress

    def run_measuring_phase(self, topics: Topics, is_from_page: bool) -> Progress | None:
        """Return the run's progress if the supervisor is to end, or None if the set-up phase follows."""
        draft = self._services.settings.draft
        config = draft.to_config()
        with (
            open_run_outboxes(self._context, self._endpoints) as outboxes,
            MeasuringPhase(self._services, config, outboxes, RunState(config, topics)) as phase,
        ):
            try:
                with keep_modbus_addresses(draft, self._services.events, permanent=False):
                    progress = phase.run(self._stop, self._router.process_messages, is_from_page)
            except RtdicError as error:
                if not is_from_page:
                    raise
                self._report_run_error(error, phase.has_measured)
            else:
                returns_to_setup = is_from_page or (phase.is_stopped_from_page and config.can_be_set_up)
                if not (self._stop.is_set() or phase.is_stopped_from_page):
                    self._report_run_finished(progress, is_last_run=not returns_to_setup)
                if self._stop.is_set() or not returns_to_setup:
                    return progress
            if phase.has_measured:
                self._reference = None
        return None

    def _report_run_finished(self, progress: Progress, is_last_run: bool) -> None:
        if not self._services.dashboard.is_enabled:
            return
        text = f"The run has finished. Frames measured: {progress.measured:,}."
        self._services.events.publish(Event("notice", "info", text, {"finished": True}))
        if is_last_run:
            self._stop.wait(_PAGE_DELIVERY_TIME)

    def _report_run_error(self, error: RtdicError, has_measured: bool) -> None:
        """Show the error of a run that was started from the page. Raise it if the supervisor is to end."""
        if self._stop.is_set():
            raise error
        outcome = "has ended" if has_measured else "did not start"
        self._services.events.publish(Event("fault", "error", f"The run {outcome}. {error}"))
