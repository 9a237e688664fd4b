"""Protection of recordings that are being written, and of a command's inputs, against its outputs.

A writer holds an operating-system lock on a hidden file next to its output, or inside it if the output is a
directory. The lock ends with the process, so a killed writer leaves no active lock.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rtdic.errors import InputError
from rtdic.recording.parts import get_first_part_path, list_parts

_LOCK_SUFFIX = ".rtdic-lock"
_LOCK_TIMEOUT = 0.25  # s. Longer than another process holds a lock only to test it


class OutputLockedError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is being written by another rtdic process. Choose another name.")


def _get_lock_path(file_path: Path) -> Path:
    """All parts of a recording share one lock."""
    return file_path.with_name(f".{get_first_part_path(file_path).name}{_LOCK_SUFFIX}")


@contextmanager
def _hold_lock(lock_path: Path, timeout: float = _LOCK_TIMEOUT) -> Iterator[None]:
    with FileLock(lock_path, timeout=timeout):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock deletes the file on release
                lock_path.unlink()


def _remove_stale_locks(directory: Path) -> None:
    for lock_path in directory.glob(f"*{_LOCK_SUFFIX}"):
        with suppress(OSError), _hold_lock(lock_path, timeout=0):
            pass


def _list_conflicting_locks(path: Path) -> set[Path]:
    """Return the lock files of every writer whose output `path` could replace or become a part of."""
    if path.is_dir():
        return {_get_lock_path(path), *path.glob(f"*{_LOCK_SUFFIX}")}
    if path.suffix.lower() == ".mcap":
        return {_get_lock_path(path), path.parent / _LOCK_SUFFIX}
    return {_get_lock_path(path)}


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def lock_output(path: Path, is_directory: bool = False) -> Iterator[None]:
    """Reserve the output `path`, which need not exist. Its parent directory must exist.

    Raises `OutputLockedError` if another writer has it under any name, and `InputError` if it cannot be
    written. If `is_directory`, the directory is created, and is removed again if it stays empty.
    """
    with ExitStack() as stack:
        try:
            location = path.resolve() if is_directory else path.parent.resolve(strict=True) / path.name
            if is_directory and not location.exists():
                location.mkdir(exist_ok=True)
                stack.callback(_remove_empty_directory, location)
            own_lock = location / _LOCK_SUFFIX if is_directory else _get_lock_path(location)
            _remove_stale_locks(own_lock.parent)
            stack.enter_context(_hold_lock(own_lock))
            other_locks = _list_conflicting_locks(location) | _list_conflicting_locks(location.resolve())
            for lock_path in filter(Path.exists, other_locks - {own_lock}):
                with _hold_lock(lock_path):
                    pass
        except Timeout:
            raise OutputLockedError(path) from None
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        except RuntimeError:  # from Path.resolve, before Python 3.13
            raise InputError(f"Cannot write {path}: its symbolic links form a loop.") from None
        yield


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if it is not accessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def check_inputs_are_kept(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `InputError` if an output is one of the inputs, by name, symbolic link or hard link."""
    outputs = {file_id: path for path in output_paths if (file_id := _get_file_id(path))}
    if not outputs:
        return
    for input_path in input_paths:
        file_id = _get_file_id(input_path)
        if file_id in outputs:
            raise InputError(
                f"Writing {outputs[file_id]} would replace the input {input_path}. Choose another name."
            )


def check_not_part_of(output_path: Path, recording: Path) -> None:
    """Raise `InputError` if `output_path` is a part of the input `recording`, or would be read as one."""
    check_inputs_are_kept(list_parts(output_path), list_parts(recording))
    output = output_path.parent.resolve() / output_path.name
    if recording.is_dir():
        is_part = output.suffix.lower() == ".mcap" and output.parent == recording.resolve()
    else:
        is_part = get_first_part_path(output) == recording.parent.resolve() / recording.name
    if is_part:
        raise InputError(f"{output_path} would become a part of the input {recording}. Choose another name.")
