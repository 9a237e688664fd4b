"""The phase before a run: it runs the preview or the planner, and serves the set-up page's requests."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from rtdic.config.sources import AnySource
from rtdic.errors import RtdicError
from rtdic.monitoring.snapshot_store import Event, Snapshot
from rtdic.pipeline.messages.base import TypedMessage, dispatch
from rtdic.pipeline.messages.dashboard import DisplayedPlan, DisplayedReference, ReferenceThumbnail, Status
from rtdic.pipeline.messages.parts import ReferenceImages
from rtdic.pipeline.messages.preview import CaptureReference
from rtdic.pipeline.messages.reports import Failure, Fault, PlanResult, Ready, SaveState
from rtdic.pipeline.messages.requests import (
    EditRequest,
    PlanRequest,
    ReferenceRequest,
    SaveRequest,
    StartRequest,
    UndoRequest,
)
from rtdic.pipeline.messages.startup import PlannerStartup, StartupState
from rtdic.pipeline.role import Role
from rtdic.pipeline.state.files import Topics
from rtdic.pipeline.supervisor.interfaces import MessageSink
from rtdic.pipeline.supervisor.phase import Phase, Services
from rtdic.pipeline.supervisor.setup.draft_editor import DraftEditor
from rtdic.sources.preview_images import create_thumbnail

PREVIEW = Role("preview")
PLANNER = Role("surveyor")
PREVIEW_RETRY_INTERVAL = 3.0  # s before a source that failed is opened again


class Reference(NamedTuple):
    frame: ReferenceImages
    source: AnySource
    """The camera settings that it was taken with."""
    capture_time: float


class SetupPhase(Phase):
    def __init__(self, services: Services, preview: MessageSink, reference: Reference | None = None) -> None:
        """`reference` was taken in an earlier set-up phase, and no run has measured from it."""
        super().__init__(services, replies_use_page_labels=True)
        self.reference = reference
        self._services = services
        self._preview = preview
        self._source = services.settings.draft.to_config(allow_uncalibrated=True).source
        self._source_fault: str | None = None
        self._preview_start_time: float | None = -math.inf  # None while the preview or the planner runs
        self._is_planning = False
        self._start_request: StartRequest | None = None
        self._show_reference()
        self._editor = DraftEditor(services, self._change_source)

    def run(self, stop: threading.Event, process_messages: Callable[[Phase], None]) -> StartRequest | None:
        """Return the user's request to start a run, or None if `stop` was set first."""
        while not (self._start_request or stop.is_set()):
            self.run_iteration(process_messages)
        return self._start_request

    def run_iteration(self, process_messages: Callable[[Phase], None]) -> None:
        if not self._is_planning:
            self._editor.poll_file()
        start_time = self._preview_start_time
        if start_time is not None and self._services.clock.monotonic() >= start_time:
            self._preview_start_time = None
            self.processes.start_process(
                PREVIEW, self._services.settings.draft.to_config(allow_uncalibrated=True)
            )
        exit_codes = self.processes.get_exit_codes()
        process_messages(self)
        self._preview.flush()
        for failure in self.processes.detect_failures(exit_codes, check_heartbeats=False):
            self.on_failure(Failure(failure.text), failure.role)
        if not self._services.dashboard.is_enabled:
            raise RtdicError("A test cannot be set up without the dashboard.")

    def get_initial_topics(self) -> Topics:
        """Return the state from which a new run starts."""
        reference = self._usable_reference
        return {"reference": reference.frame.to_values()} if reference else {}

    def get_startup_state(self, role: Role) -> StartupState | None:
        if role != PLANNER:
            return None
        path = self._services.settings.draft.path
        reference = self._usable_reference
        return PlannerStartup(str(path) if path else None, reference.frame if reference else None)

    def get_status(self) -> Status:
        return Status(
            snapshot=Snapshot({}, {}, self._source_fault or "The test is being set up."),
            phase="planning" if self._is_planning else "set-up",
            fault=self._source_fault,
            has_saved_state=self._editor.has_saved_state,
        )

    # Reports

    def on_ready(self, report: Ready, role: Role) -> None:
        self._set_source_fault(None)

    def on_fault(self, report: Fault, role: Role) -> None:
        self._set_source_fault(report.text)

    def on_failure(self, report: Failure, role: Role) -> None:
        if role == PLANNER:
            self._services.events.publish(Event("fault", "error", f"The plan failed. {report.text}"))
            self._restart_preview()
        else:
            self._set_source_fault(report.text)
            self._restart_preview(PREVIEW_RETRY_INTERVAL)

    def on_save_state(self, report: SaveState, role: Role) -> None:
        """The preview's only topic is `reference`."""
        frame = ReferenceImages.from_values(report.values)
        self.reference = Reference(frame, self._source, self._services.clock.time())
        self._show_reference()

    def on_plan_result(self, report: PlanResult, role: Role) -> None:
        self._services.dashboard.send_retained(DisplayedPlan(report))
        self._restart_preview()

    # Requests

    def handle_request(self, request: TypedMessage, client_id: bytes | None) -> str | None:
        if self._is_planning:
            raise RtdicError("Wait for the plan.")
        if self._start_request:
            raise RtdicError("The run is starting.")
        if not hasattr(self, request.HANDLER_NAME):
            raise RtdicError("No test is being measured.")
        if self._editor.reload_file():
            raise RtdicError("The rig's file has just changed. Read the message under Events, and try again.")
        reply: str | None = dispatch(self, request, client_id)
        return reply

    def on_edit_request(self, request: EditRequest, client_id: bytes | None) -> str:
        self._editor.apply_edit(request)
        return "Changed."

    def on_undo_request(self, request: UndoRequest, client_id: bytes | None) -> str:
        self._editor.undo_edit()
        return "Undone."

    def on_save_request(self, request: SaveRequest, client_id: bytes | None) -> str:
        return f"Saved the set-up to {self._editor.save_draft()}."

    def on_reference_request(self, request: ReferenceRequest, client_id: bytes | None) -> None:
        if self._source_fault or self._preview_start_time is not None:
            raise RtdicError(self._source_fault or "The cameras are starting.")
        self._preview.send(CaptureReference(client_id, self._services.clock.time()))

    def on_plan_request(self, request: PlanRequest, client_id: bytes | None) -> str:
        config = self._editor.get_complete_config()
        self.processes.shut_down_all()  # the planner needs the cameras
        self.processes.start_process(PLANNER, config)
        self._is_planning = True
        self._preview_start_time = None
        return "Planning."

    def on_start_request(self, request: StartRequest, client_id: bytes | None) -> str:
        self._editor.get_complete_config()
        self._start_request = request
        return "Starting."

    @property
    def _usable_reference(self) -> Reference | None:
        """The reference, if it was taken with the current camera settings."""
        return self.reference if self.reference and self.reference.source == self._source else None

    def _show_reference(self) -> None:
        """Another reference also makes the displayed plan out of date."""
        displayed = None
        if reference := self._usable_reference:
            image = reference.frame.images[0]
            height, width = image.shape
            small_image = create_thumbnail(image, int(image.max()))
            displayed = ReferenceThumbnail(small_image, (width, height), reference.capture_time)
        self._services.dashboard.send_retained(DisplayedReference(displayed))
        self._services.dashboard.send_retained(DisplayedPlan(None))

    def _change_source(self, source: AnySource) -> bool:
        """Use the camera settings `source`. Return whether that made the reference unusable."""
        if source == self._source:
            return False
        had_reference = self._usable_reference is not None
        self._source = source
        self._show_reference()
        self._restart_preview()
        return had_reference

    def _set_source_fault(self, text: str | None) -> None:
        if text and text != self._source_fault:
            self._services.events.publish(Event("fault", "error", f"Fault: {text}", {"role": str(PREVIEW)}))
        self._source_fault = text

    def _restart_preview(self, delay: float = 0.0) -> None:
        self.processes.shut_down_all()
        self._is_planning = False
        self._preview_start_time = self._services.clock.monotonic() + delay
