"""The page of a rig: the header with its status and commands, and the set-up view or the live view."""

from datetime import datetime

from nicegui import ui

from rtdic.dashboard.live import status_text
from rtdic.dashboard.live.alarm_list import COMMAND_ORIGIN
from rtdic.dashboard.live.client import HOW_TO_GET_CONTROL, SupervisorClient
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.live.view import LiveView
from rtdic.dashboard.setup.view import SetupView
from rtdic.dashboard.widgets.components import Heartbeat
from rtdic.dashboard.widgets.controls import (
    add_box,
    add_button,
    add_header,
    add_label,
    add_toggle,
    notify_error,
    prompt_choice,
    set_data_attributes,
)
from rtdic.dashboard.widgets.session import SessionLogin
from rtdic.monitoring.snapshot_store import Snapshot
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.requests import (
    CommandRequest,
    RecordRequest,
    ReferenceRequest,
    SaveRequest,
    StartRequest,
    StopRequest,
    TomlRequest,
)

_SETUP_TAB = "Set up"
_LIVE_TAB = "Watch"
_CONFIRMED_REQUESTS = (SaveRequest, ReferenceRequest, RecordRequest)  # their success gets a notification
_CONFIRMATION_DURATION_MS = 2500


def _add_statistic(name: str) -> ui.label:
    with add_box("stat"):
        value_label = add_label("", "value")
        add_label(name, "dim")
    return value_label


class RigPage:
    def __init__(self, model: LiveModel, supervisor: SupervisorClient, control_key: str | None) -> None:
        self._model = model
        self._supervisor = supervisor
        self._is_session_checked = False
        self._was_setting_up: bool | None = None
        self._setup_view: SetupView | None = None
        self._live_view: LiveView | None = None
        with add_header():
            self._tab_toggle = add_toggle([_SETUP_TAB, _LIVE_TAB], _LIVE_TAB, self._open_tab)
            self._tab_toggle.visible = False
            self._health_label = add_label("", "pill")
            self._permit_label = add_label("", "permit").props("role=alert")
            with add_box("bar stats") as self._statistics_bar:
                self._statistic_labels = [_add_statistic(name) for name in status_text.STATISTIC_NAMES]
            self._banner = add_label("", "banner").props("role=alert")
            self._setup_buttons = add_box("bar")
            self._run_buttons = add_box("bar")
            self._access_bar = add_box("bar")
        self._finish_label = add_label("", "finished").props("role=status")
        self._body = add_box("body")
        SessionLogin(control_key, self._start_session)
        self._heartbeat = Heartbeat(self._refresh_page)

    def _start_session(self) -> None:
        """Add the elements that depend on whether this session has control."""
        if self._supervisor.has_control:
            with self._setup_buttons:
                self._save_button = add_button("Save", "save", self._save_settings)
                self._start_button = add_button("Start", "play_arrow", self._start_run, "start")
            with self._run_buttons:
                self._record_button = add_button(
                    "Record", "fiber_manual_record", self._toggle_recording, "flat record"
                )
                self._rezero_button = add_button("Re-zero", "exposure_zero", self._request_rezero)
                add_button("Stop", "stop", self._stop_run)
        elif not self._supervisor.is_read_only:
            with self._access_bar, add_button("View only: get control", "lock", None), ui.menu():
                add_label(HOW_TO_GET_CONTROL, "menu explanation")
        self._is_session_checked = True
        self._refresh_page()

    def _open_tab(self) -> None:
        self._setup_view = None
        self._live_view = None
        if not (self._is_session_checked and self._model.has_draft):
            return
        with self._body.clear():
            if self._tab_toggle.value == _SETUP_TAB:
                self._setup_view = SetupView(self._model, self._supervisor, self._send_request)
            else:
                send_command = self._send_request if self._supervisor.has_control else None
                self._live_view = LiveView(self._model, send_command)

    def _refresh_page(self) -> None:
        if not self._is_session_checked:
            return
        snapshot = self._model.snapshot
        self._refresh_tabs()
        self._refresh_status(snapshot)
        self._refresh_finish_notice()
        if self._supervisor.has_control:
            self._refresh_buttons()
        if self._setup_view:
            self._setup_view.refresh_view()
        if self._live_view:
            self._live_view.refresh_view(snapshot)

    def _refresh_tabs(self) -> None:
        is_setting_up = self._model.is_setting_up
        if is_setting_up != self._was_setting_up and self._model.has_draft:
            self._was_setting_up = is_setting_up
            tab = _SETUP_TAB if is_setting_up else _LIVE_TAB
            if self._tab_toggle.value == tab:
                self._open_tab()
            else:
                self._tab_toggle.value = tab  # its change handler opens the tab
        # During set-up, the live tab shows the plots of the last run.
        self._tab_toggle.visible = is_setting_up and self._model.history.row_count > 0
        self._setup_buttons.visible = is_setting_up
        self._run_buttons.visible = not is_setting_up

    def _refresh_status(self, snapshot: Snapshot) -> None:
        model = self._model
        self._health_label.text, health_level = status_text.describe_health(model, snapshot)
        set_data_attributes(self._health_label, level=health_level)
        self._permit_label.text = "Permit withheld" if status_text.is_permit_withheld(model, snapshot) else ""
        self._statistics_bar.visible = model.phase == "measuring"
        statistics = status_text.format_statistics(model, snapshot)
        for label, text in zip(self._statistic_labels, statistics, strict=True):
            label.text = text
        self._banner.text, banner_level = status_text.describe_problems(model, snapshot)
        set_data_attributes(self._banner, level=banner_level)

    def _refresh_finish_notice(self) -> None:
        event = self._model.finish_event
        notice = f"{event.text} It ended at {datetime.fromtimestamp(event.time):%H:%M:%S}." if event else ""
        if notice != self._finish_label.text:
            self._finish_label.text = notice
            self._heartbeat.props["finishNotice"] = notice

    def _refresh_buttons(self) -> None:
        model = self._model
        if not (model.has_draft and model.draft.path):
            self._save_button.text = "Download"
        elif model.draft.has_unsaved_changes or (
            self._setup_view and self._setup_view.editor.has_typed_input
        ):
            self._save_button.text = "Save"
        else:
            self._save_button.text = "Saved"
        self._start_button.enabled = model.phase == "set-up"
        self._record_button.enabled = self._rezero_button.enabled = model.phase == "measuring"
        is_recording = bool(model.status.recording_path)
        self._record_button.text = "Stop recording" if is_recording else "Record"
        set_data_attributes(self._record_button, on=is_recording)

    async def _send_request(self, request: TypedMessage) -> None:
        """Send `request`, and notify the user of the outcome."""
        client = ui.context.client  # the element that caused the request may be deleted before the reply
        reply = await self._supervisor.send_request(request)
        with client:
            if reply.severity == "error":
                notify_error(reply.text)
            elif isinstance(request, _CONFIRMED_REQUESTS):
                ui.notify(reply.text, color="dark", icon="check", timeout=_CONFIRMATION_DURATION_MS)

    async def _commit_inputs(self) -> bool:
        """Submit the text that is typed in the set-up view. Return False if any of it is rejected."""
        return self._setup_view is None or await self._setup_view.editor.commit_inputs()

    async def _save_settings(self) -> None:
        if not await self._commit_inputs():
            return
        if self._model.has_draft and self._model.draft.path:
            await self._send_request(SaveRequest())
            return
        reply = await self._supervisor.send_request(TomlRequest())
        if reply.severity == "info":
            ui.download.content(reply.text, "rig.toml", "application/toml")

    async def _start_run(self) -> None:
        if not await self._commit_inputs():
            return
        choice: str | None = "New zero"
        if self._model.status.has_saved_state:
            origin = "the reference that you took" if self._model.reference else "the specimen as it is now"
            choice = await prompt_choice(
                "This rig has the zero of an earlier run",
                "Resume to go on measuring the same specimen from it. With a new zero, displacement and "
                f"strain count from {origin}.",
                "New zero",
                "Resume",
            )
        if choice:
            await self._send_request(StartRequest(resume=choice == "Resume"))

    async def _toggle_recording(self) -> None:
        await self._send_request(RecordRequest(is_enabled=not self._model.status.recording_path))

    async def _request_rezero(self) -> None:
        warning = "Displacement and strain will count from the present field, for every gauge and alarm."
        if await prompt_choice("Take a new zero?", warning, "Re-zero"):
            await self._send_request(CommandRequest("rezero", COMMAND_ORIGIN))

    async def _stop_run(self) -> None:
        warning = "Measuring and recording end, and any machine that waits on this run loses its permit."
        if await prompt_choice("Stop the run?", warning, "Stop"):
            await self._send_request(StopRequest())
