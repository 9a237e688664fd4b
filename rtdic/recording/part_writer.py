"""The writer of one MCAP file. A crash loses little data, and damage affects only the damaged messages."""

import json
import os
import threading
import time
from importlib.metadata import version
from pathlib import Path

from mcap.writer import CompressionType, IndexType, Writer

from rtdic.disk import sync_directory
from rtdic.messaging.messages import Message, Values, serialize_message
from rtdic.recording.schema import MCAP_PROFILE, METADATA_NAME

_SYNC_INTERVAL = 0.5  # s


class PartWriter:
    """Creates the file `path`, which must not exist, with `config` as its metadata.

    Each message is its own chunk with its own CRC, and is passed to the operating system immediately. A
    thread syncs the file to disk, so that writing does not wait for the disk.
    """

    def __init__(self, path: Path, config: Values) -> None:
        self.path = path
        self.open_time = time.monotonic()
        self.sync_start_time: float | None = None
        """The monotonic time at which the running sync started. None if no sync is running."""
        self._file = path.open("xb")
        # The low bits of measured values are noise, so compression would take time and save little space.
        self._writer = Writer(
            self._file, chunk_size=0, compression=CompressionType.NONE, index_types=IndexType.NONE
        )
        self._writer.start(MCAP_PROFILE, f"rtdic {version('rtdic')}")
        self._writer.add_metadata(METADATA_NAME, {"config": json.dumps(config)})
        self._channel_ids: dict[str, int] = {}
        self._has_unsynced_data = True
        self._sync_error: OSError | None = None
        self._closed = threading.Event()
        self._sync_thread = threading.Thread(target=self._sync_periodically, daemon=True)
        self._sync_thread.start()

    @property
    def byte_count(self) -> int:
        return self._file.tell()

    def write_message(self, message: Message) -> None:
        """Append `message`. Raises `OSError` if this write or an earlier sync has failed."""
        if self._sync_error:
            raise self._sync_error
        if message.kind not in self._channel_ids:
            self._channel_ids[message.kind] = self._writer.register_channel(
                message.kind, MCAP_PROFILE, schema_id=0
            )
        now = time.time_ns()
        self._writer.add_message(self._channel_ids[message.kind], now, serialize_message(message), now)
        # mcap keeps an index entry for each chunk even with `IndexType.NONE`, and has no public way to free
        # them. Because this attribute is private, pyproject.toml sets an upper bound on mcap's version.
        self._writer._Writer__chunk_indices.clear()  # type: ignore[attr-defined]
        self._file.flush()
        self._has_unsynced_data = True

    def close(self) -> None:
        self._closed.set()
        self._sync_thread.join()
        with self._file:
            self._writer.finish()  # type: ignore[no-untyped-call]
            self._file.flush()
            os.fsync(self._file.fileno())

    def _sync_periodically(self) -> None:
        sync_directory(self.path.parent)
        while not self._closed.wait(_SYNC_INTERVAL):
            if not self._has_unsynced_data:
                continue
            self._has_unsynced_data = False
            self.sync_start_time = time.monotonic()
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                self._sync_error = error
            self.sync_start_time = None
