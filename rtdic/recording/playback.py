"""Random access to the fields of a recording, in memory that does not grow with the recording's length."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from mcap.exceptions import McapError
from mcap.records import Metadata
from mcap.stream_reader import StreamReader

from rtdic.errors import DamageError, InputError
from rtdic.field import TimedField, TimedReadings
from rtdic.messaging.fields import decode_field, decode_timed_readings
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Event
from rtdic.recording.reading import ReadPosition, read_messages
from rtdic.recording.schema import FRAME_KINDS, decode_event

_MAX_INDEX_ENTRIES = 4096
_MAX_METADATA_BYTES = 2**24  # limits the allocation if the record's length is damaged


class _SparseIndex(NamedTuple):
    """The position of every `stride`-th field. It is one object, so that a thread replaces it atomically."""

    stride: int
    positions: list[ReadPosition]


class Playback:
    """An open recording. The constructor reads up to the first field, and `build_index` reads the rest.

    One thread may run `build_index` while others read fields.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.run: Values = {}
        """The values of the `run` message. Format version 1 has only `config`. Damage may leave it empty."""
        for position, message in read_messages(path):
            if message.kind == "run":
                self.run = message.values
            elif message.kind == "field":
                self.first_field = decode_field(message.values)
                self.run = self.run or _read_run_from_metadata(position.part)
                break
        else:
            raise InputError(f"{path} holds no field.")
        self._index = _SparseIndex(1, [position])
        self.field_count = 1
        """The number of fields that have been indexed so far."""
        self.damage: str | None = None
        """The description of any damage. It is set when `build_index` ends."""

    def build_index(self) -> Iterator[TimedReadings | Event]:
        """Index the fields, and yield the readings of every measured frame and the events, in order."""
        field_number = 0
        try:
            for position, message in read_messages(self.path):
                if message.kind == "field":
                    self._index_field(field_number, position)
                    field_number += 1
                if message.kind in FRAME_KINDS:
                    yield decode_timed_readings(message.values)
                elif message.kind == "event":
                    yield decode_event(message)
        except DamageError as error:
            self.damage = str(error)

    def _index_field(self, field_number: int, position: ReadPosition) -> None:
        if field_number < self.field_count:
            return
        stride, positions = self._index
        if field_number % stride == 0:
            positions.append(position)
            if len(positions) > _MAX_INDEX_ENTRIES:
                self._index = _SparseIndex(2 * stride, positions[::2])
        self.field_count = field_number + 1

    def read_field(self, index: int) -> TimedField:
        """Read the field at `index`, from 0 to `field_count - 1`. The index is not the frame number."""
        stride, positions = self._index
        entry_index, skip_count = divmod(index, stride)
        start = positions[entry_index]
        # A chunk of format version 1 holds several fields, so it may begin before the indexed field.
        field_messages = (
            message
            for _, message in read_messages(self.path, start)
            if message.kind == "field" and message.values["frame"] >= start.frame
        )
        return decode_field(next(islice(field_messages, skip_count, None)).values)

    def sample_fields(self, max_count: int) -> Iterator[TimedField]:
        """Read up to `max_count` evenly spaced fields, for example for the time history of a point."""
        stride, positions = self._index
        entry_step = math.ceil(len(positions) / max_count)
        return (self.read_field(stride * entry_index) for entry_index in range(0, len(positions), entry_step))


def _read_run_from_metadata(part: Path) -> Values:
    """Return the `config` from the metadata, which is the file's second record. Empty if it is damaged."""
    with (
        part.open("rb") as file,
        suppress(McapError, ValueError, LookupError, MemoryError, OverflowError, StopIteration),
    ):
        records = StreamReader(file, record_size_limit=_MAX_METADATA_BYTES).records
        record = next(islice(records, 1, None))
        if isinstance(record, Metadata):
            return {"config": json.loads(record.metadata["config"])}
    return {}
