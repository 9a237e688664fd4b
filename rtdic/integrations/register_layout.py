"""The layout of the Modbus register blocks: the header, an alarm and a signal."""

import itertools
from typing import NamedTuple

from rtdic.config.modbus import DataType, get_register_count

VERSION = 1
"""The version of the layout and of the register map file."""
TEST_PATTERN = 123456.0  # 0x47F12000, whose four bytes all differ
# The addresses of the command registers in the header.
ACKNOWLEDGE_ALL = 14
ACKNOWLEDGE_ONE = 15
REZERO = 16

Key = tuple[str, ...]
"""Identifies a block: () for the header, (name,) for an alarm, and (source, name) for a signal."""


class Entry(NamedTuple):
    type: DataType
    meaning: str
    unit: str | None = ""
    """None means the unit of the signal."""


_STATUS_BITS_TEXT = "Bit 0 may run, 1 warning, 2 trip, 3 fault, 4 unacknowledged"
SPARE = Entry("uint16", "Spare")
_HEADER = {
    "heartbeat": Entry("uint16", "Fields measured, modulo 65536"),
    "health": Entry("uint16", "1 while healthy"),
    "permit": Entry("uint16", "1 while healthy, with no trip and no instrument fault"),
    "alarms": Entry("uint16", f"{_STATUS_BITS_TEXT}, over all alarms"),
    "age": Entry("uint16", "Since the exposure, at most 65535", "ms"),
    "valid share": Entry("uint16", "Of the points; 0 while stale", "0.01 %"),
    "frame": Entry("int32", "-1 before the first"),
    "exposure seconds": Entry("uint32", "Since 1970, UTC", "s"),
    "exposure milliseconds": Entry("uint16", "Within that second", "ms"),
    "layout": Entry("uint16", f"Always {VERSION}"),
    "test pattern": Entry("float32", f"{TEST_PATTERN} if the word order is right"),
    "acknowledge all": Entry("uint16", "Write 0, then 1"),
    "acknowledge one": Entry("uint16", "Write 0, then the address of the alarm's status"),
    "re-zero": Entry("uint16", "Write 0, then 1"),
    **{f"spare {number}": SPARE for number in (1, 2, 3)},
}
_TAG = Entry("uint16", "Always {tag}")
_ALARM = {"status": Entry("uint16", f"{_STATUS_BITS_TEXT}; high byte: the state"), "tag": _TAG}
_SIGNAL = {
    "value": Entry("float32", "NaN while bad", None),
    "sigma": Entry("float32", "Standard uncertainty", None),
    "quality": Entry("uint16", "0 bad, 1 good, 2 uncertain"),
    "age": Entry("uint16", "Since the exposure; 65535 while bad", "ms"),
    "tag": _TAG,
    "spare": SPARE,  # keeps floats at even addresses, which some PLCs need
}


def get_block_layout(key: Key) -> dict[str, Entry]:
    return (_HEADER, _ALARM, _SIGNAL)[len(key)]


def compute_block_addresses(keys: list[Key]) -> list[int]:
    """Return the start address of each block, followed by the first free address."""
    sizes = (sum(get_register_count(entry.type) for entry in get_block_layout(key).values()) for key in keys)
    return list(itertools.accumulate(sizes, initial=0))
