"""A rig's settings while the dashboard edits them: the file's contents, plus a list of unsaved edits."""

import copy
import json
import shutil
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from rtdic.config.loading import Document, make_config, read_document, read_text
from rtdic.config.settings import Config
from rtdic.config.toml_editing import Change, apply_changes, get_value, rename_key, rewrite_values
from rtdic.disk import replace_atomically
from rtdic.errors import InputError

EDITABLE_KEYS = {
    "source": {"exposure_us", "gain", "frame_rate"},
    "geometry": {"calibration", "scale"},
    "grid": {"step", "roi"},
    "region": {"outline", "holes", "from_pattern"},
    "correlation": {"subset"},
    "planning": {"target_px", "target_um", "static_frames"},
    "strain": {"window", "measure"},
    "output": {"frame", "remove_rigid_motion"},
}
"""The keys that the dashboard may edit, by section. None loads code, opens a port or names an output."""
NAMED_SECTIONS = ("gauges", "alarms")
"""Sections whose entries have user-defined names. All settings of those entries are editable."""
_UNSUPPORTED_LAYOUT_MESSAGE = "The layout of {} cannot take these edits, so it was left as it is."
_CONFLICT_MESSAGE = (
    "This was changed in another tab or in the rig's file in the meantime. Check it, and edit it again."
)


class Rename(NamedTuple):
    section: str
    old_name: str
    new_name: str


class Edit(NamedTuple):
    """One user action. It is applied, undone or discarded as a whole."""

    changes: Sequence[Change] = ()
    renames: Sequence[Rename] = ()
    """Applied after `changes`. References to a renamed gauge are updated."""
    preconditions: Sequence[Change] = ()
    """Key paths, with the values that they must have before the edit."""
    started: bool = False
    """Whether a run was started with the settings as they were after this edit."""


def find_references(document: Document, gauge_name: str) -> list[tuple[str, str]]:
    """Return the section and name of each alarm or vibration gauge that reads a gauge."""
    return [
        (section, name)
        for section in NAMED_SECTIONS
        for name, entry in document.get(section, {}).items()
        if get_value(entry, ["gauge"]) == gauge_name
    ]


def _get_reference_changes(document: Document, rename: Rename) -> list[Change]:
    references = find_references(document, rename.old_name) if rename.section == "gauges" else []
    return [((*keys, "gauge"), rename.new_name) for keys in references]


def _check_editable(keys: Sequence[str], value: object) -> None:
    is_entry = keys[0] in NAMED_SECTIONS and len(keys) in (2, 3)
    is_editable_setting = len(keys) == 2 and keys[1] in EDITABLE_KEYS.get(keys[0], ())
    if not (is_entry or is_editable_setting):
        raise InputError(f"{'.'.join(keys)} can be changed only in the file.")
    if keys[-1] == "calibration" and isinstance(value, str) and Path(value).name != value:
        raise InputError("Choose a calibration in the rig's own folder.")


def _apply_edit(original: Document, edit: Edit) -> Document:
    """Return a new document. Raises `InputError` if the edit was made for different settings."""
    if any(get_value(original, keys) != value for keys, value in edit.preconditions):
        raise InputError(_CONFLICT_MESSAGE)
    document = copy.deepcopy(original)
    for keys, value in edit.changes:
        if len(keys) == 3 and not isinstance(get_value(document, keys[:2]), dict):
            raise InputError(_CONFLICT_MESSAGE)
        apply_changes(document, [(keys, value)])
    for rename in edit.renames:
        entries = document.get(rename.section, {})
        if rename.old_name not in entries or rename.new_name in entries:
            raise InputError(_CONFLICT_MESSAGE)
        apply_changes(document, _get_reference_changes(document, rename))
        document[rename.section] = {
            rename.new_name if name == rename.old_name else name: entry for name, entry in entries.items()
        }
    return document


def _check_config(draft: "Draft", _previous: "Draft | None") -> None:
    draft.to_config(allow_uncalibrated=True)


class Draft:
    """A config document with an undo history. `edit` returns a new draft, and `save` writes the file."""

    def __init__(
        self, document: Document, path: Path | None = None, overrides: dict[str, Document] | None = None
    ) -> None:
        """`overrides` are a command's options, by section. They are never saved."""
        self.document = document
        self.path = path
        self.unsaved_edits: list[Edit] = []
        self._overrides = overrides or {}
        self._saved_document = document

    @classmethod
    def from_file(cls, path: Path, overrides: dict[str, Document] | None = None) -> "Draft":
        return cls(read_document(path), path, overrides)

    def to_config(self, allow_uncalibrated: bool = False) -> Config:
        """Validate the document with its overrides. See `make_config` for `allow_uncalibrated`."""
        document = copy.deepcopy(self.document)
        for section, settings in self._overrides.items():
            if settings and isinstance(document.setdefault(section, {}), dict):
                document[section] |= settings
        return make_config(document, self.path, allow_uncalibrated)

    def edit(
        self, changes: Sequence[Change], renames: Sequence[Rename] = (), preconditions: Sequence[Change] = ()
    ) -> "Draft":
        """Return a new draft, which may not be valid, or this draft if nothing changes."""
        for keys, value in changes:
            _check_editable(keys, value)
        draft = self._append_edit(Edit(changes, renames, preconditions))
        return self if _drop_empty_tables(draft.document) == _drop_empty_tables(self.document) else draft

    def _append_edit(self, edit: Edit) -> "Draft":
        draft = copy.copy(self)
        draft.document = _apply_edit(self.document, edit)
        draft.unsaved_edits = [*self.unsaved_edits, edit]
        return draft

    def _get_history(self) -> list["Draft"]:
        """Return the draft before any unsaved edit, and after each of them."""
        history = [Draft(self._saved_document, self.path, self._overrides)]
        for edit in self.unsaved_edits:
            history.append(history[-1]._append_edit(edit))
        return history

    def undo_edit(self) -> "Draft":
        if not self.unsaved_edits:
            raise InputError("There is no unsaved change to undo.")
        return self._get_history()[-2]

    def mark_started(self) -> None:
        """Record that a run uses the current names, so that `get_renames` follows them from here on."""
        if self.unsaved_edits:
            self.unsaved_edits = [*self.unsaved_edits[:-1], self.unsaved_edits[-1]._replace(started=True)]

    def get_renames(self, section: str) -> dict[str, str]:
        """Map the names that entries have in the file, or had in an earlier run, to their current names."""
        origins = {name: name for name in self._saved_document.get(section, {})}
        for draft, edit in zip(self._get_history()[1:], self.unsaved_edits, strict=True):
            for rename in edit.renames:
                if rename.section == section and rename.old_name in origins:
                    origins[rename.new_name] = origins.pop(rename.old_name)
            entries = draft.document.get(section, {})
            origins = {name: origin for name, origin in origins.items() if name in entries}
            if edit.started:
                for name in entries:
                    origins.setdefault(name, f"{name} (unsaved)" if name in origins.values() else name)
        return {origin: name for name, origin in origins.items() if origin != name}

    def merge_file(
        self, validate: Callable[["Draft", "Draft | None"], None] = _check_config
    ) -> tuple["Draft", list[Edit]]:
        """Read the file again, and apply the unsaved edits to its new contents.

        Returns the merged draft (this draft if the file is unchanged) and the discarded edits. An edit is
        discarded if the file has changed the same setting, or if `validate(draft, previous_draft)` rejects
        it. Raises `InputError` if the file is not valid by itself.
        """
        if self.path is None:
            return self, []
        document = read_document(self.path)
        if document == self._saved_document:
            return self, []
        merged = Draft(document, self.path, self._overrides)
        validate(merged, None)
        discarded = []
        for previous, edit in zip(self._get_history(), self.unsaved_edits, strict=False):
            old_values = [(keys, get_value(previous.document, keys)) for keys, _ in edit.changes]
            is_in_file = all(get_value(merged.document, keys) == value for keys, value in edit.changes)
            if is_in_file and not edit.renames:
                continue
            try:
                candidate = merged._append_edit(
                    edit._replace(preconditions=[*edit.preconditions, *old_values])
                )
                validate(candidate, merged)
                merged = candidate
            except InputError:
                discarded.append(edit)
        return merged, discarded

    def to_toml(self) -> str:
        """Return the file's current text with the unsaved edits applied."""
        if self.path is None:
            return tomlkit.dumps(json.loads(json.dumps(self.document, default=str)))  # paths as text
        text, line_ending = read_text(self.path)
        try:
            for edit in self.unsaved_edits:
                text = rewrite_values(text, edit.changes)
                for rename in edit.renames:
                    text = rewrite_values(text, _get_reference_changes(tomllib.loads(text), rename))
                    text = rename_key(text, *rename)
            is_equivalent = _drop_empty_tables(tomllib.loads(text)) == _drop_empty_tables(self.document)
        except (TOMLKitError, ValueError, TypeError, AttributeError):
            is_equivalent = False
        if not is_equivalent:
            raise InputError(_UNSUPPORTED_LAYOUT_MESSAGE.format(self.path))
        return text.replace("\n", line_ending)

    def save(self) -> None:
        """Write the unsaved edits. The file is left as it is unless the result is a valid config."""
        assert self.path is not None
        merged, discarded = self.merge_file()
        if discarded:
            raise InputError(
                f"{self.path} has changes that conflict with these edits, so it was left as it is."
            )
        merged.to_config(allow_uncalibrated=True)
        text = merged.to_toml()
        target = self.path.resolve()
        try:
            with replace_atomically(target) as temporary_path:
                temporary_path.write_bytes(text.encode())
                shutil.copymode(target, temporary_path)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from None
        self.document = self._saved_document = merged.document
        self.unsaved_edits = []


def _drop_empty_tables(document: Document) -> Document:
    return {name: section for name, section in document.items() if section != {}}
