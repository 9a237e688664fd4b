"""Sequential reading of a recording. All intact data is returned first, and damage is reported at the end."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from rtdic.errors import InputError
from rtdic.field import TimedField, TimedReadings
from rtdic.messaging.fields import decode_field, decode_timed_readings
from rtdic.messaging.messages import Message, Values
from rtdic.monitoring.snapshot_store import Event
from rtdic.recording.damage import DamageReport
from rtdic.recording.parts import get_part_number, list_parts
from rtdic.recording.scanning import DamagedRange, scan_file
from rtdic.recording.schema import FORMAT_VERSION, FRAME_KINDS, decode_event


class ReadPosition(NamedTuple):
    """The position of a message in a recording, from which reading can resume."""

    part: Path
    offset: int
    """The byte offset of the message's chunk in `part`."""
    reference: Values
    """The values of the last `reference` message, or an empty dict if there was none."""
    frame: int
    """-1 if the message has no frame number."""


class _UnsupportedRecordingError(InputError):
    """The whole recording is unusable, so reading does not continue with its next file."""


def read(path: str | PathLike[str]) -> Iterator[TimedField]:
    """Read the fields of a recording, one at a time.

    Parameters
    ----------
    path : str or PathLike
        An MCAP file, or the directory of a rotating recording.

    Yields
    ------
    TimedField
        Each intact field, in frame order.

    Raises
    ------
    DamageError
        After the last intact field, if the recording is truncated or damaged.
    InputError
        If `path` is not a recording, has a newer format version, or holds more than one run.
    """
    return (decode_field(message.values) for _, message in read_messages(path) if message.kind == "field")


def read_gauges(path: str | PathLike[str]) -> Iterator[TimedReadings]:
    """Read the gauges and channels of every measured frame, even if `recording.every` skipped its field.

    Parameters
    ----------
    path : str or PathLike
        An MCAP file, or the directory of a rotating recording.

    Yields
    ------
    TimedReadings
        The `frame`, `time`, `zero`, `gauges` and `channels` of each intact frame, in frame order.

    Raises
    ------
    DamageError, InputError
        As for `read`.
    """
    return (
        decode_timed_readings(message.values)
        for _, message in read_messages(path)
        if message.kind in FRAME_KINDS
    )


def read_events(path: str | PathLike[str]) -> Iterator[Event]:
    """Read the event log of a recording.

    Parameters
    ----------
    path : str or PathLike
        An MCAP file, or the directory of a rotating recording.

    Yields
    ------
    Event
        The `time`, `severity`, `type`, `text` and `details` of each intact event, in recording order.

    Raises
    ------
    DamageError, InputError
        As for `read`.
    """
    return (decode_event(message) for _, message in read_messages(path) if message.kind == "event")


def read_messages(
    path: str | PathLike[str], start: ReadPosition | None = None
) -> Iterator[tuple[ReadPosition, Message]]:
    """Yield each intact message with its position, from `start`, or from the beginning if that is None.

    A `field` message includes the values of its `reference`. Messages of all other kinds, including unknown
    ones, are yielded unchanged. The errors are those of `read`.
    """
    path = Path(path)
    parts = list_parts(path)
    if not parts:
        raise InputError(f"{path} holds no recording." if path.is_dir() else f"There is no file {path}.")
    if start:
        parts = parts[parts.index(start.part) :]
    reader = _PartReader(path, start)
    previous_part = None
    for part in parts:
        if previous_part is not None and get_part_number(previous_part) + 1 < get_part_number(part):
            reader.damage.add_problem(f"a file between {previous_part.name} and {part.name} is missing")
        previous_part = part
        try:
            yield from reader.read_part(part)
        except _UnsupportedRecordingError:
            raise
        except InputError as error:
            if len(parts) == 1:
                raise
            reader.damage.add_problem(str(error).rstrip("."))
    reader.damage.raise_if_damaged(path)


class _PartReader:
    """Reads consecutive files of one recording, and holds the state that carries over between them."""

    def __init__(self, path: Path, start: ReadPosition | None) -> None:
        self.damage = DamageReport()
        self._path = path
        self._start = start
        self._reference: Values = start.reference if start else {}
        self._run_ids: set[object] = set()

    def read_part(self, part: Path) -> Iterator[tuple[ReadPosition, Message]]:
        offset = self._start.offset if self._start and part == self._start.part else 0
        expects_run_message = self._start is None
        for item in scan_file(part, offset):
            if isinstance(item, DamagedRange):
                expects_run_message = False  # it may have been in the damaged range
                self.damage.add_problem(_describe_damaged_range(item, part))
                continue
            kind, values = item.message
            if kind == "run":
                self._register_run(values["id"], values.get("format", 1))
            elif expects_run_message:
                # Format version 1 has no `run` message, and each of its files is one run.
                self._register_run(part, 1)
            expects_run_message = False

            if kind == "reference":
                self._reference = values
            elif kind == "field":
                if not self._reference or values.get("zero") != self._reference.get("zero"):
                    self.damage.add_problem("fields have lost their reference")
                    continue
                values = self._reference | values
            if kind in FRAME_KINDS:
                self.damage.add_intact_frame(values["frame"])
            position = ReadPosition(part, item.offset, self._reference, values.get("frame", -1))
            yield position, Message(kind, values)

    def _register_run(self, run_id: object, version: int) -> None:
        if version > FORMAT_VERSION:
            raise _UnsupportedRecordingError(
                f"{self._path} has format version {version}, and this rtdic reads up to {FORMAT_VERSION}."
            )
        self._run_ids.add(run_id)
        if len(self._run_ids) > 1:
            raise _UnsupportedRecordingError(f"{self._path} holds several runs. Name the file of one run.")


def _describe_damaged_range(damage: DamagedRange, part: Path) -> str:
    if damage.stop is None:
        return f"{part.name} ends unfinished"
    return f"bytes {damage.start:,} to {damage.stop:,} of {part.name} are bad"
