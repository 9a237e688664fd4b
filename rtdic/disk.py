"""Durable and atomic file writes, which survive a power failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk. The name of a new or renamed file is durable only afterwards.

    Errors are ignored, because Windows cannot sync a directory and does not need to.
    """
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replace_atomically(path: Path, temporary_path: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write to, and atomically move that file to `path` on success.

    An existing file at `path` is kept until the new one is completely on disk. `temporary_path` must be on
    the same file system as `path`. If it is None, `PATH.PID.part` is used.
    """
    temporary_path = temporary_path or Path(f"{path}.{os.getpid()}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
        sync_directory(path.parent)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
