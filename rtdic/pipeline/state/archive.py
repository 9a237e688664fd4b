"""Keeps every earlier state of a state directory when a run takes a new zero.

| Directory | Holds |
|---|---|
| `previous/` | The state that the last new zero replaced |
| `archive/0001/`, ... | The states before that one, oldest first |

Each is a complete state directory. After a kill at any step, every state is complete in at least one of them.
"""

import shutil
from pathlib import Path

from rtdic.disk import replace_atomically, sync_directory
from rtdic.pipeline.state.files import (
    PRIVATE_DIRECTORY_MODE,
    REPLACED_ZEROS_DIRECTORY,
    STATE_SUFFIX,
    get_topic_path,
    has_saved_state,
)

_RIG_DIRECTORIES = "rig[0-9]*"
_STATE_FILE_PATTERNS = (
    f"*{STATE_SUFFIX}",
    f"{_RIG_DIRECTORIES}/*{STATE_SUFFIX}",
    f"{REPLACED_ZEROS_DIRECTORY}/*{STATE_SUFFIX}",
)


def archive_state(directory: Path) -> None:
    """Move the state in `directory` to `previous/`. On `OSError`, no state has been lost."""
    directory.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
    paths = [path for pattern in _STATE_FILE_PATTERNS for path in directory.glob(pattern)]
    if has_saved_state(directory):
        staging = directory / "previous.part"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _copy_files(paths, directory, staging)
            _archive_previous(directory)
            staging.rename(directory / "previous")
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        sync_directory(directory)
        # The plan is removed first, because a directory without it is never resumed.
        get_topic_path(directory, "plan").unlink()
        sync_directory(directory)
    for path in paths:
        path.unlink(missing_ok=True)


def _copy_files(paths: list[Path], source: Path, destination: Path) -> None:
    destination.mkdir(mode=PRIVATE_DIRECTORY_MODE)
    for path in paths:
        target = destination / path.relative_to(source)
        target.parent.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
        with replace_atomically(target) as temporary_path:
            shutil.copy2(path, temporary_path)
    sync_directory(destination)


def _archive_previous(directory: Path) -> None:
    previous = directory / "previous"
    if not previous.exists():
        return
    # Earlier versions kept each rig's part of the previous state inside that rig's directory.
    for rig_state in directory.glob(f"{_RIG_DIRECTORIES}/previous"):
        rig_state.rename(previous / rig_state.parent.name)
    archive = directory / "archive"
    archive.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
    numbers = [int(path.name) for path in archive.iterdir() if path.name.isdecimal()]
    previous.rename(archive / f"{max(numbers, default=0) + 1:04d}")
    sync_directory(archive)
