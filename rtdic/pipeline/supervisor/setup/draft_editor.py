"""Edits and saves the draft settings, and merges the changes that others make to the config file."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from rtdic.config.draft import Draft, Rename
from rtdic.config.settings import Config
from rtdic.config.sources import AnySource
from rtdic.errors import InputError, RtdicError
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.dashboard import DisplayedPlan, DraftSignals
from rtdic.pipeline.messages.requests import EditRequest
from rtdic.pipeline.state.files import has_saved_state
from rtdic.pipeline.supervisor.modbus_addresses import keep_modbus_addresses
from rtdic.pipeline.supervisor.page_messages import get_edit_labels
from rtdic.pipeline.supervisor.phase import Services

FILE_POLL_INTERVAL = 0.25  # s
_PLAN_SECTIONS = ("geometry", "grid", "region", "correlation", "planning", "steadying", "groups")
"""A change to one of them makes the displayed plan out of date."""


class RigFileError(InputError):
    """The config file is not valid. The message names the file's keys, also on the page."""

    details: ClassVar = {"about_file": True}


class DraftEditor:
    def __init__(self, services: Services, change_source: Callable[[AnySource], bool]) -> None:
        """`change_source` gets each new draft's source, and returns whether the reference was lost."""
        self.has_saved_state = False
        """Whether the draft's state directory holds a run that can be resumed."""
        self._services = services
        self._settings = services.settings
        self._change_source = change_source
        self._next_poll_time = -math.inf
        self._polled_version: tuple[int, ...] | None = None
        self._loaded_version: tuple[int, ...] | None = None
        self._show_signals(self._settings.draft.to_config(allow_uncalibrated=True))

    def apply_edit(self, request: EditRequest) -> None:
        from rtdic.pipeline.supervisor.setup.edit_validation import (
            validate_draft,  # it loads the numerical libraries
        )

        previous = self._settings.draft
        renames = [Rename(*rename) for rename in request.renames]
        draft = previous.edit(request.changes, renames, request.preconditions)
        if draft is not previous:
            validate_draft(draft, previous, request.accept_units)
            self._use_draft(draft)

    def undo_edit(self) -> None:
        self._use_draft(self._settings.draft.undo_edit())

    def save_draft(self) -> Path:
        self._check_file()
        draft = self._settings.draft
        if draft.path is None:
            raise RtdicError("These settings came from no file.")
        if draft.unsaved_edits:
            with keep_modbus_addresses(draft, self._services.events, permanent=True):
                draft.save()
        self._services.dashboard.send_settings(self._settings)
        return draft.path

    def get_complete_config(self) -> Config:
        """Raise `InputError` if the config file is invalid, or the draft lacks a setting that a run needs."""
        self._check_file()
        return self._settings.draft.to_config()

    def poll_file(self) -> None:
        """Reload the file once it is the same at two polls, so that a partly written one is not read."""
        path = self._settings.draft.path
        now = self._services.clock.monotonic()
        if path is None or now < self._next_poll_time:
            return
        self._next_poll_time = now + FILE_POLL_INTERVAL
        version = _get_file_version(path)
        if version == self._polled_version and version != self._loaded_version:
            self._loaded_version = version
            self.reload_file()
        self._polled_version = version

    def reload_file(self) -> bool:
        """Merge the changes of the config file. Return whether that discarded an edit or the reference."""
        try:
            draft, discarded_edits = self._settings.draft.merge_file(self._validate_merged_draft)
        except InputError as error:
            self._set_file_error(f"Correct the rig's file before you save, plan or start. {error}")
            return False
        self._set_file_error(None)
        if draft is self._settings.draft:
            return False
        config = draft.to_config(allow_uncalibrated=True)
        is_reference_lost = self._use_draft(draft)
        text = "The rig's file has changed, and was loaded again."
        self._services.events.publish(Event("notice", "info", text))
        startup_config = self._settings.startup_config
        if config.dashboard != startup_config.dashboard or config.log != startup_config.log:
            self._warn("Changes to [dashboard] and [log] take effect when rtdic is restarted.")
        if discarded_edits:
            labels = ", ".join(
                dict.fromkeys(label for edit in discarded_edits for label in get_edit_labels(edit))
            )
            self._warn(f"These unsaved changes conflict with the rig's file, and were discarded: {labels}.")
        return is_reference_lost or bool(discarded_edits)

    def _validate_merged_draft(self, draft: Draft, previous: Draft | None) -> None:
        from rtdic.pipeline.supervisor.setup.edit_validation import (
            validate_draft,  # it loads the numerical libraries
        )

        config = draft.to_config(allow_uncalibrated=True)
        if (
            config.is_stitched
            or config.cluster != self._settings.startup_config.cluster
            or not config.can_be_set_up
        ):
            raise InputError("A change to [rigs] or [cluster] needs a restart of rtdic.")
        validate_draft(draft, previous)

    def _use_draft(self, draft: Draft) -> bool:
        """Switch to a valid draft. Return whether that made the reference unusable."""
        previous_config = self._settings.draft.to_config(allow_uncalibrated=True)
        config = draft.to_config(allow_uncalibrated=True)
        self._show_signals(config)
        self._settings.draft = draft
        self._services.dashboard.send_settings(self._settings)
        if any(getattr(config, name) != getattr(previous_config, name) for name in _PLAN_SECTIONS):
            self._services.dashboard.send_retained(DisplayedPlan(None))
        is_reference_lost = self._change_source(config.source)
        if is_reference_lost:
            self._warn(
                "The reference was taken with other camera settings, so it is not used. "
                "Change them back to use it, or take a new reference."
            )
        return is_reference_lost

    def _show_signals(self, config: Config) -> None:
        """Raise `InputError` if a gauge cannot be created, or an alarm has no signal."""
        from rtdic.workflows.signals import SignalCatalog  # it loads the numerical libraries

        self._services.dashboard.send_retained(DraftSignals(SignalCatalog(config).all))
        state_directory = config.state.folder if config.state else None
        self.has_saved_state = state_directory is not None and has_saved_state(state_directory)

    def _check_file(self) -> None:
        if self._settings.file_error:
            raise RigFileError(self._settings.file_error)

    def _set_file_error(self, text: str | None) -> None:
        if text != self._settings.file_error:
            self._settings.file_error = text
            self._services.dashboard.send_settings(self._settings)
            if text:
                self._warn(text)

    def _warn(self, text: str) -> None:
        self._services.events.publish(Event("notice", "warning", text, {"about_file": True}))


def _get_file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file is written or replaced. It is empty for a missing file."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino
