"""The writer of a whole recording: its `run` and `reference` messages, file rotation and retention."""

import time
from contextlib import suppress
from importlib.metadata import version

from rtdic.config.settings import Recording
from rtdic.messaging.messages import Message, Values
from rtdic.recording.part_writer import PartWriter
from rtdic.recording.parts import list_expired_parts, list_parts, prepare_next_part_path
from rtdic.recording.schema import FORMAT_VERSION, FRAME_KINDS, REFERENCE_KEYS

_VERSIONED_PACKAGES = ("rtdic", "numba", "numpy", "opencv-python-headless", "scipy")
_REFERENCE_COPY_COUNT = 2  # no field can be read without its reference, so a damaged copy needs a spare


class RecordingWriter:
    """Writes messages to a recording. The first file is created at the first message.

    Each file can be read alone: it starts with the `run` message, and has a `reference` message for each
    zero. After an `OSError`, the next message starts a new file.

    Parameters
    ----------
    settings
        The `[recording]` section of the config.
    run
        The values of the `run` message: `config`, `id` and the plan. `format` and `versions` are added.
    append
        Whether the run continues an existing recording, which is then kept even if `overwrite` is set.
    """

    def __init__(self, settings: Recording, run: Values, append: bool = False) -> None:
        self._settings = settings
        self._must_delete_old_parts = settings.overwrite and not (append or settings.has_rotation)
        self._run: Values = run | {
            "format": FORMAT_VERSION,
            "versions": {name: version(name) for name in _VERSIONED_PACKAGES},
        }
        self._part: PartWriter | None = None
        self._reference_zero: int | None = None  # of the last reference in the current file, if it has one
        self._is_part_empty = True  # apart from its metadata and its `run` message

    def write(self, message: Message) -> None:
        """Record `message`. A field is stored without its reference values, and other kinds unchanged."""
        if message.kind in FRAME_KINDS and self._is_rotation_due():
            self.close()
        try:
            part = self._part or self._open_part()
            if message.kind == "field":
                self._write_field(part, message)
            else:
                part.write_message(message)
        except OSError:
            self._abandon_part()
            raise
        self._is_part_empty = False

    def get_sync_duration(self) -> float:
        """Return the seconds for which the current sync to disk has been running, or 0 if none is."""
        start_time = self._part.sync_start_time if self._part else None
        return 0.0 if start_time is None else time.monotonic() - start_time

    def close(self) -> None:
        """Finish the current file. A later message starts a new one."""
        part = self._part
        self._part = None
        if part:
            part.close()

    def _write_field(self, part: PartWriter, field: Message) -> None:
        values = field.values
        if values["zero"] != self._reference_zero:
            self._reference_zero = values["zero"]
            reference = Message("reference", {key: values[key] for key in (*REFERENCE_KEYS, "zero")})
            for _ in range(_REFERENCE_COPY_COUNT):
                part.write_message(reference)
        frame_values = {key: value for key, value in values.items() if key not in REFERENCE_KEYS}
        part.write_message(Message("field", frame_values))

    def _is_rotation_due(self) -> bool:
        """A file is rotated only after it has at least one field."""
        if self._part is None or self._reference_zero is None:
            return False
        max_megabytes = self._settings.rotate_mb
        if max_megabytes and self._part.byte_count >= 1e6 * max_megabytes:
            return True
        max_minutes = self._settings.rotate_minutes
        return bool(max_minutes and time.monotonic() >= self._part.open_time + 60 * max_minutes)

    def _open_part(self) -> PartWriter:
        if self._must_delete_old_parts:
            for old_part in list_parts(self._settings.output_path):
                old_part.unlink()
            self._must_delete_old_parts = False
        self._part = PartWriter(prepare_next_part_path(self._settings), self._run["config"])
        self._reference_zero = None
        self._is_part_empty = True
        for expired_part in list_expired_parts(self._settings):
            expired_part.unlink(missing_ok=True)
        self._part.write_message(Message("run", self._run))
        return self._part

    def _abandon_part(self) -> None:
        """Close the file after an error. Delete it if empty, or each retry on a full disk would leave one."""
        part = self._part
        with suppress(OSError):
            self.close()
        if part and self._is_part_empty:
            part.path.unlink(missing_ok=True)
