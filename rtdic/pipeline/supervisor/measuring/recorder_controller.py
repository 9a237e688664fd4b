"""The supervisor's side of recording: it starts and stops the recorder, and tracks what is recorded."""

from pathlib import Path
from typing import Literal

from rtdic.config.settings import Config, Recording
from rtdic.errors import InputError, RtdicError
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.collector import UnrecordedCount
from rtdic.pipeline.messages.common import EventMessage, RecordingSwitch
from rtdic.pipeline.messages.recorder import CloseRecording
from rtdic.pipeline.messages.reports import ImagesSkipped, ImagesStopped, RecordLost, ReserveReached
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.measuring.faults import create_disk_fault_event
from rtdic.pipeline.supervisor.measuring.recording_target import RecordingTarget
from rtdic.pipeline.supervisor.measuring.roles import RECORDER
from rtdic.pipeline.supervisor.outboxes import RunOutboxes
from rtdic.pipeline.supervisor.process_table import ProcessTable
from rtdic.recording.disk_space import describe_low_space, get_free_gb, get_image_reserve_gb

_DEFAULT_RESERVE_GB = 2.0

ImageCoverage = Literal["all", "some", "none"]
"""Which measured frames have their images recorded."""


def _resolve_settings(config: Config) -> Recording:
    """Fill in the defaults that differ for a recording without `recording.path`."""
    settings = config.recording or Recording()
    if settings.path is not None:
        return settings
    defaults = {"frames": "auto", "reserve_gb": _DEFAULT_RESERVE_GB}
    return settings.model_copy(
        update={name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    )


def _explain_missing_images(config: Config, settings: Recording, free_gb: float) -> str | None:
    """Return why `frames = "auto"` records no images, or None if it records them."""
    if config.is_stitched:
        return "images are recorded only from a single rig"
    if config.source.kind not in ("cameras", "simulator"):
        return "the source's images are already on disk"
    reserve_gb = get_image_reserve_gb(settings, free_gb)
    if free_gb <= reserve_gb:
        return f"the disk has {free_gb:.3g} GB free, and images need more than {reserve_gb:.3g} GB"
    return None


def _get_image_coverage(settings: Recording) -> ImageCoverage:
    if settings.frames in ("all", "auto", 1):
        return "all"
    return "some" if settings.frames else "none"


class RecorderController:
    def __init__(
        self,
        config: Config,
        config_path: Path | None,
        processes: ProcessTable,
        outboxes: RunOutboxes,
        events: EventPublisher,
    ) -> None:
        self.is_continued = False
        """Whether the next recorder appends to an existing recording."""
        self._config = config
        self._settings = _resolve_settings(config)
        self._target = RecordingTarget(config, config_path)
        self._processes = processes
        self._outboxes = outboxes
        self._events = events
        self._path: Path | None = None  # of the recording that is on
        self._closing_path: Path | None = None  # of a recording that the recorder is finishing
        self._image_coverage: ImageCoverage = "none"
        self._unrecorded_count = 0  # not yet sent to the collector
        self._recorder_fault: str | None = None
        self._stop_reason: str | None = None

    @property
    def path_text(self) -> str | None:
        """None while the run is not being recorded."""
        return str(self._path) if self._path else None

    @property
    def image_coverage(self) -> ImageCoverage | None:
        return self._image_coverage if self._path else None

    @property
    def is_closing(self) -> bool:
        return self._closing_path is not None

    @property
    def fault(self) -> str | None:
        """Why the run is not being recorded although it should be."""
        return self._stop_reason or self._recorder_fault

    def set_fault(self, text: str | None) -> None:
        self._recorder_fault = text

    def begin_run(self, resumed_run_id: str | None, is_from_page: bool) -> Config:
        """Start the recorder if the run is recorded, and return the config for the other processes."""
        settings = self._settings
        is_requested = bool(settings.path or settings.enabled)
        is_expected = is_requested or is_from_page or self._config.source.kind == "cameras"
        if is_expected and settings.enabled is False:
            self._publish_notice("info", "This run is not recorded, as recording.enabled is false.")
        elif is_expected:
            try:
                description = self._start_recording(resumed_run_id, allow_rename=is_from_page)
            except InputError as error:
                if is_requested:
                    raise
                self._stop_reason = f"{error} This run is not recorded."
            else:
                if self._path != settings.path or settings.frames == "auto":
                    self._publish_notice("info", description)
        return self._config.model_copy(update={"recording": settings})

    def switch_recording(self, is_enabled: bool, has_measured: bool) -> str:
        """Start or stop recording during a run. Return a description for the user."""
        if reason := self._explain_refusal(is_enabled, has_measured):
            raise RtdicError(f"Recording cannot be {'started' if is_enabled else 'stopped'}: {reason}.")
        if is_enabled:
            return self._start_recording(None, allow_rename=True)
        self.stop_recording()
        self.send_switch()
        return "Recording has stopped."

    def stop_recording(self) -> None:
        if self._path:
            self._outboxes.recorder.send(CloseRecording(), key="close")
            self._closing_path = self._path
            self._path = None
            self._recorder_fault = None

    def abandon_recording(self, failure_text: str) -> None:
        """The recorder has failed while it was finishing a recording. It is not replaced."""
        self._processes.shut_down_process(RECORDER)
        self._closing_path = None
        self._events.publish(create_disk_fault_event(failure_text))

    def send_switch(self) -> None:
        """Tell the collector and acquisition whether to send to the recorder."""
        is_recording = self._path is not None
        self._outboxes.collector.send(RecordingSwitch(is_recording))
        for acquisition in self._outboxes.acquisitions:
            acquisition.send(RecordingSwitch(is_recording and self._image_coverage != "none"), key="record")

    def record_event(self, event: Event) -> None:
        if self._path:
            self._outboxes.recorder.send(EventMessage(event))

    def poll_recorder(self, has_measured: bool) -> None:
        """Forward the count of lost records, and release a finished recording. Call it in every iteration."""
        if self._unrecorded_count and self._outboxes.collector.flush():
            self._outboxes.collector.send(UnrecordedCount(self._unrecorded_count))
            self._unrecorded_count = 0
        if self._closing_path and self._processes.get_exit_codes().get(RECORDER) == 0:
            self._processes.shut_down_process(RECORDER)
            if has_measured:  # otherwise there is no file
                self._publish_notice("info", f"Recorded to {self._closing_path}.")
            self._closing_path = None
        if not (self._path or self._closing_path):
            self._target.release_lock()

    def close(self) -> None:
        """The recorder ends before its lock is released."""
        self._processes.shut_down_process(RECORDER)
        self._target.release_lock()

    def on_record_lost(self, report: RecordLost, role: Role) -> None:
        self._unrecorded_count += 1

    def on_images_skipped(self, report: ImagesSkipped, role: Role) -> None:
        if self.image_coverage == "all":
            self._image_coverage = "some"
            text = "The disk is too slow for all images, so some are not recorded. Fields have priority."
            self._publish_notice("warning", text)

    def on_images_stopped(self, report: ImagesStopped, role: Role) -> None:
        if self.image_coverage in ("all", "some"):
            self._image_coverage = "none"
            self.send_switch()
            self._publish_notice("warning", report.text)

    def on_reserve_reached(self, report: ReserveReached, role: Role) -> None:
        if self._path:
            self._stop_reason = f"{report.text} Recording has stopped, and measuring goes on."
            self.record_event(create_disk_fault_event(self._stop_reason))
            self.stop_recording()
            self.send_switch()

    def _explain_refusal(self, is_enabled: bool, has_measured: bool) -> str | None:
        if self.is_closing:
            return f"{self._closing_path} is still being closed. Try again when it is finished"
        if not has_measured:
            return "no field has been measured yet. Try again after the first"
        if is_enabled == (self._path is not None):
            return "it is already on" if is_enabled else "it is already off"
        if not self._processes.is_ready:
            return "a process is starting. Try again when it is ready"
        return None

    def _start_recording(self, resumed_run_id: str | None, allow_rename: bool) -> str:
        """Start the recorder, and return a description for the user."""
        settings, self.is_continued = self._target.claim_path(self._settings, resumed_run_id, allow_rename)
        free_gb = get_free_gb(settings.output_path)
        if free_gb < (settings.reserve_gb or 0.0):
            self._target.release_lock()
            raise InputError(describe_low_space(settings))
        description = f"Recording to {settings.path}"
        if settings.frames == "auto":
            if reason := _explain_missing_images(self._config, settings, free_gb):
                settings = settings.model_copy(update={"frames": 0})
            description += f", without images: {reason}" if reason else ", with images"
        self._image_coverage = _get_image_coverage(settings)
        self._path = settings.path
        self._stop_reason = None
        self._processes.start_process(RECORDER, self._config.model_copy(update={"recording": settings}))
        return f"{description}."

    def _publish_notice(self, severity: Literal["info", "warning"], text: str) -> None:
        self._events.publish(Event("notice", severity, text))
