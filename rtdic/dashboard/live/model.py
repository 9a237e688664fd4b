"""The dashboard's copy of a supervisor's state, updated by one handler for each kind of message."""

import time
from collections.abc import Callable

from rtdic.analysis.spectra import MAX_SAMPLE_COUNT, Spectrum, spectrum
from rtdic.dashboard.history import History
from rtdic.dashboard.live.pictures import PictureStore
from rtdic.errors import InputError
from rtdic.monitoring.snapshot_store import STALE_MESSAGE, Event, Signal, Snapshot
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.dashboard import (
    DisplayedPlan,
    DisplayedReference,
    DraftSettings,
    DraftSignals,
    ReferenceThumbnail,
    SignalSamples,
    Status,
)
from rtdic.pipeline.messages.reports import PlanResult

_SETUP_PHASES = ("set-up", "planning")
_STATUS_TIMEOUT = 1.5  # s. The supervisor sends its status five times a second.
_PICTURE_TIMEOUT = 1.5  # s
_MAX_EVENTS = 40


class LiveModel:
    """The receiving thread calls the handlers, and the server's thread reads the attributes."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self.status = Status(Snapshot({}, {}), "starting")
        self._last_status_time = get_time()
        self._draft: DraftSettings | None = None
        self.draft_signals: list[Signal] = []
        self.reference: ReferenceThumbnail | None = None
        self.plan: PlanResult | None = None
        self.events: list[Event] = []
        """The newest is first."""
        self.failure_text: str | None = None
        """Why the last plan or run failed, until the settings change or another attempt starts."""
        self.finish_event: Event | None = None
        """The notice that the last run reached the end of its source, until another run starts."""
        self.history = History([])
        self.pictures = PictureStore(get_time)

    @property
    def has_draft(self) -> bool:
        return self._draft is not None

    @property
    def draft(self) -> DraftSettings:
        """The current settings. Read them only if `has_draft`."""
        assert self._draft is not None
        return self._draft

    @property
    def phase(self) -> str:
        return self.status.phase

    @property
    def is_setting_up(self) -> bool:
        return self.phase in _SETUP_PHASES

    @property
    def is_unresponsive(self) -> bool:
        """Whether the supervisor's status is overdue."""
        return self._get_time() > self._last_status_time + _STATUS_TIMEOUT

    @property
    def snapshot(self) -> Snapshot:
        """The last snapshot, without its values if the supervisor is unresponsive."""
        snapshot = self.status.snapshot
        return snapshot.without_data("The run does not answer.") if self.is_unresponsive else snapshot

    @property
    def is_stale(self) -> bool:
        """Whether fields are expected but do not arrive. After a fault, this holds until a fresh field."""
        status = self.status
        lacks_fields = (
            bool(status.fault) or status.snapshot.problem == STALE_MESSAGE or not status.snapshot.fresh
        )
        return self.is_unresponsive or (status.phase == "measuring" and lacks_fields)

    @property
    def is_picture_stale(self) -> bool:
        """Whether later frames were measured, but no field to draw has arrived for `_PICTURE_TIMEOUT`."""
        displayed_frame = self.pictures.displayed_frame
        if displayed_frame is None or displayed_frame >= self.status.snapshot.progress.frame:
            return False
        return self._get_time() > self.pictures.last_field_time + _PICTURE_TIMEOUT

    def on_status(self, status: Status) -> None:
        if self.phase == "set-up" and status.phase != "set-up":
            self.failure_text = None
        if self.is_setting_up and status.phase not in _SETUP_PHASES:
            self.history = History([])
            self.finish_event = None
            self.pictures.clear_frames()
        self.status = status
        self._last_status_time = self._get_time()
        if self.is_stale:
            self.history.add_gap()

    def on_signal_samples(self, message: SignalSamples) -> None:
        if message.signals != self.history.signals:
            self.history = History(message.signals)
        self.history.add_rows(message.rows)

    def on_event_message(self, message: EventMessage) -> None:
        event = message.event
        self.events = [event, *self.events[: _MAX_EVENTS - 1]]
        if event.type == "fault" and "role" not in event.details:  # the fault of a role is in the status
            self.failure_text = event.text
        if event.details.get("finished"):
            self.finish_event = event

    def on_draft_signals(self, message: DraftSignals) -> None:
        self.draft_signals = message.signals

    def on_draft_settings(self, draft: DraftSettings) -> None:
        self._draft = draft
        self.failure_text = None
        self.pictures.set_grid_step(draft.settings["grid"]["step"])

    def on_displayed_reference(self, message: DisplayedReference) -> None:
        self.reference = message.reference
        self.pictures.set_reference(message.reference)

    def on_displayed_plan(self, message: DisplayedPlan) -> None:
        self.plan = message.plan
        self.pictures.set_plan(message.plan)

    def compute_spectrum(self, signal: Signal) -> Spectrum:
        """Return the spectrum of the signal's recent samples. Raises `InputError` if there is none."""
        history = self.history
        if self.pictures.clock == "frames" or signal not in history.signals:
            raise InputError("A spectrum needs frames with times, and there are none.")
        times, values = history.get_recent_samples(signal)[-MAX_SAMPLE_COUNT:].T
        return spectrum(times, values)
