"""An MCAP parser that finds every intact message in a damaged or truncated file.

The readers of the mcap package stop at the first damaged record. This one searches for chunks, and trusts a
length only after the chunk's CRC has been verified.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from rtdic.errors import InputError
from rtdic.messaging.messages import Message, deserialize_message
from rtdic.recording.schema import MCAP_PROFILE

# The record layouts are those of the MCAP specification.
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length of the record's body
_CHUNK_HEADER = struct.Struct("<BQ16xQI12x")  # opcode, length, size of the records, their CRC
_MESSAGE_INDEX_HEADER = struct.Struct("<BQ2xI")  # opcode, length, size of the entries
_MESSAGE_HEADER_BYTES = 22  # channel ID, sequence number, log time and publish time
_DATA_END_HEADER = _RECORD_HEADER.pack(Opcode.DATA_END, 4)  # its body is a 4-byte CRC
# The header of an uncompressed chunk: the compression name is empty, and both sizes are equal.
_CHUNK_HEADER_PATTERN = re.compile(rb"\x06.{24}(.{8}).{4}\0{4}\1", re.DOTALL)

_SEARCH_BLOCK_GROWTH = 16
_MAX_SEARCH_BLOCK_BYTES = 2**20


class ScannedMessage(NamedTuple):
    """An intact message."""

    offset: int
    """The byte offset of its chunk, at which another scan can start."""
    message: Message


class DamagedRange(NamedTuple):
    """The bytes of a file from `start` up to `stop`, which cannot be read."""

    start: int
    stop: int | None
    """None if the file is truncated, or was never closed."""


class _Chunk(NamedTuple):
    start: int
    stop: int
    records: memoryview


def scan_file(path: Path, offset: int = 0) -> Iterator[ScannedMessage | DamagedRange]:
    """Yield the messages and the damaged ranges of one file in order, from the byte `offset`.

    Raises `InputError` if the file cannot be read or is not an rtdic recording.
    """
    try:
        with path.open("rb") as file:
            file_size = file.seek(0, os.SEEK_END)
            if offset == 0:
                _check_file_signature(file, path)
            while chunk := _find_next_chunk(file, offset, file_size):
                if _skip_non_chunk_records(file, offset, chunk.start) != chunk.start:
                    yield DamagedRange(offset, chunk.start)
                for data in _iterate_message_data(chunk.records):
                    yield ScannedMessage(chunk.start, deserialize_message(data))
                offset = chunk.stop
            if damage := _find_damage_at_end(file, offset, file_size):
                yield damage
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _read_bytes(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _matches_signature(file: BinaryIO, offset: int, expected: bytes) -> bool:
    """One wrong byte is accepted as damage. More than one indicates another file type."""
    actual = _read_bytes(file, offset, len(expected))
    equal_count = sum(a == b for a, b in zip(actual, expected, strict=False))
    return equal_count >= len(expected) - 1


def _check_file_signature(file: BinaryIO, path: Path) -> None:
    if not _matches_signature(file, 0, MCAP0_MAGIC):
        raise InputError(f"{path} is not an rtdic recording.")
    encoded_profile = struct.pack("<I", len(MCAP_PROFILE)) + MCAP_PROFILE.encode()
    if not _matches_signature(file, len(MCAP0_MAGIC) + _RECORD_HEADER.size, encoded_profile):
        raise InputError(f"{path} is an MCAP file, but not an rtdic recording.")


def _find_next_chunk(file: BinaryIO, offset: int, file_size: int) -> _Chunk | None:
    """Return the first intact chunk that starts at or after `offset`."""
    block_size = _CHUNK_HEADER.size  # in an intact file, the chunk usually starts exactly at `offset`
    while offset + _CHUNK_HEADER.size <= file_size:
        block = _read_bytes(file, offset, block_size)
        if match := _CHUNK_HEADER_PATTERN.search(block):
            _, length, records_size, crc = _CHUNK_HEADER.unpack_from(block, match.start())
            start = offset + match.start()
            stop = start + _CHUNK_HEADER.size + records_size
            if stop == start + _RECORD_HEADER.size + length and stop <= file_size:
                records = _read_bytes(file, start + _CHUNK_HEADER.size, records_size)
                if zlib.crc32(records) == crc:
                    return _Chunk(start, stop, memoryview(records))
            offset = start + 1
        else:
            # Blocks overlap, so that a header on their boundary is found.
            offset += max(len(block) - _CHUNK_HEADER.size + 1, 1)
        block_size = min(_SEARCH_BLOCK_GROWTH * block_size, _MAX_SEARCH_BLOCK_BYTES)
    return None


def _iterate_message_data(records: memoryview) -> Iterator[memoryview]:
    """Yield the payload of each message record in a chunk."""
    while len(records) >= _RECORD_HEADER.size:
        opcode, length = _RECORD_HEADER.unpack_from(records)
        record_size = _RECORD_HEADER.size + length
        if opcode == Opcode.MESSAGE:
            yield records[_RECORD_HEADER.size + _MESSAGE_HEADER_BYTES : record_size]
        records = records[record_size:]


def _skip_non_chunk_records(file: BinaryIO, offset: int, limit: int) -> int:
    """Return the offset after the valid records between chunks, which is at most `limit`.

    These are the header and the metadata at the start of a file, and the message indexes of format version 1.
    """
    leading_opcodes = []
    if offset == 0:
        leading_opcodes = [Opcode.HEADER, Opcode.METADATA]
        offset = len(MCAP0_MAGIC)
    while offset + _MESSAGE_INDEX_HEADER.size <= limit:
        header = _read_bytes(file, offset, _MESSAGE_INDEX_HEADER.size)
        opcode, length, entries_size = _MESSAGE_INDEX_HEADER.unpack(header)
        record_size = _RECORD_HEADER.size + length
        if leading_opcodes:
            is_expected = opcode == leading_opcodes.pop(0)
        else:
            is_expected = (
                opcode == Opcode.MESSAGE_INDEX and record_size == _MESSAGE_INDEX_HEADER.size + entries_size
            )
        if not is_expected or offset + record_size > limit:
            break
        offset += record_size
    return offset


def _find_damage_at_end(file: BinaryIO, offset: int, file_size: int) -> DamagedRange | None:
    """Return None if the data section ends correctly after the last intact chunk, which ends at `offset`."""
    offset = _skip_non_chunk_records(file, offset, file_size)
    if _read_bytes(file, offset, _RECORD_HEADER.size) == _DATA_END_HEADER:
        return None
    magic_size = len(MCAP0_MAGIC)
    last_bytes = _read_bytes(file, file_size - magic_size, magic_size)
    was_closed = last_bytes == MCAP0_MAGIC and file_size > 2 * magic_size
    return DamagedRange(offset, file_size if was_closed else None)
