"""Choosing the file or directory of a recording, and reserving it for one run."""

from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from rtdic.config.settings import Config, Recording
from rtdic.errors import InputError
from rtdic.recording.locking import OutputLockedError, lock_output
from rtdic.recording.parts import check_recording_path, list_parts
from rtdic.recording.scanning import ScannedMessage, scan_file
from rtdic.workflows.input_files import check_recording_preserves_inputs


def _read_run_id(path: Path) -> str | None:
    """Return the ID of the run in a recording, or None if no part can be read."""
    for part in reversed(list_parts(path)):
        with suppress(InputError):
            for record in scan_file(part):
                if isinstance(record, ScannedMessage):
                    return str(record.message.values.get("id"))
    return None


class RecordingTarget:
    """Holds the lock on one recording at a time, from `claim` to `release`."""

    def __init__(self, config: Config, config_path: Path | None) -> None:
        self._config = config
        self._config_path = config_path
        self._lock = ExitStack()

    def claim_path(
        self, settings: Recording, run_id: str | None, allow_rename: bool
    ) -> tuple[Recording, bool]:
        """Return `settings` with the path that is now locked, and whether it adds to an existing recording.

        `run_id` is that of a resumed run. With `allow_rename`, a path that is in use gets a dated name.
        """
        path = settings.path
        if path is None:
            suffix = "" if settings.has_rotation else ".mcap"
            base_path = self._config_path or Path("rtdic")
            return self._claim_dated_path(settings, base_path.with_name(base_path.stem), suffix), False
        try:
            with ExitStack() as stack:
                self._check_inputs(path)
                check_recording_path(settings, append=True)
                stack.enter_context(lock_output(path, settings.has_rotation))
                is_continued = bool(run_id) and _read_run_id(path) in (run_id, None)
                if is_continued or not (allow_rename and list_parts(path)):
                    check_recording_path(settings, is_continued)
                    self._lock = stack.pop_all()
                    return settings, is_continued
        except OutputLockedError:
            if not allow_rename:
                raise
        return self._claim_dated_path(settings, path.with_name(path.stem), path.suffix), False

    def release_lock(self) -> None:
        self._lock.close()

    def _check_inputs(self, path: Path) -> None:
        config = self._config
        sources: list[object] = [rig.config.source for rig in config.rig_list]
        check_recording_preserves_inputs(path, sources, [config, self._config_path])

    def _claim_dated_path(self, settings: Recording, prefix: Path, suffix: str) -> Recording:
        stem = f"{prefix.name}-{datetime.now():%Y%m%d-%H%M%S}"
        for number in count(1):
            path = prefix.with_name(f"{stem}-{number}{suffix}" if number > 1 else f"{stem}{suffix}")
            if path.exists():
                continue
            self._check_inputs(path)
            with suppress(OutputLockedError), ExitStack() as stack:
                stack.enter_context(lock_output(path, settings.has_rotation))
                if not list_parts(path):  # another run may have written it before the lock was taken
                    self._lock = stack.pop_all()
                    break
        return settings.model_copy(update={"path": path, "overwrite": False})
