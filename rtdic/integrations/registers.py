"""The Modbus register map: a header, then a block for each alarm and signal."""

import bisect
import json
import math
import zlib
from typing import NamedTuple

from rtdic.config.modbus import Modbus, encode_registers, get_register_count
from rtdic.integrations.register_file import allocate_addresses
from rtdic.integrations.register_layout import (
    SPARE,
    TEST_PATTERN,
    VERSION,
    Key,
    compute_block_addresses,
    get_block_layout,
)
from rtdic.monitoring.alarms import AlarmView
from rtdic.monitoring.snapshot_store import Quality, Signal, Snapshot, Value

_MAX_AGE_MS = 0xFFFF  # the maximum of a uint16 register
_MAX_FLOAT32 = 3.4e38


def _compute_tag(*names: str) -> int:
    """Return a positive int16 that depends only on `names`, so that a PLC can detect a moved block."""
    return zlib.crc32(json.dumps(names).encode()) % 0x7FFF + 1


def _pack_status_bits(may_run: bool, alarms: list[AlarmView]) -> int:
    bits = int(may_run)
    for alarm in alarms:
        bits |= alarm.warning << 1 | alarm.trip << 2 | alarm.fault << 3 | alarm.unacknowledged << 4
    return bits


def _get_header_values(snapshot: Snapshot, age_ms: int) -> dict[str, float]:
    progress = snapshot.progress
    has_valid_share = snapshot.fresh and progress.valid_share > 0
    seconds, milliseconds = divmod(round(progress.time * 1000), 1000)
    return {
        "heartbeat": progress.measured % 2**16,
        "health": snapshot.healthy,
        "permit": snapshot.permit,
        "alarms": _pack_status_bits(snapshot.permit, list(snapshot.alarms.values())),
        "age": age_ms,
        "valid share": round(min(progress.valid_share, 1) * 10_000) if has_valid_share else 0,
        "frame": -1 if progress.frame < 0 else progress.frame % 2**31,
        "exposure seconds": seconds % 2**32,
        "exposure milliseconds": milliseconds,
        "layout": VERSION,
        "test pattern": TEST_PATTERN,
    }


def _get_signal_values(value: Value, age_ms: int) -> dict[str, float]:
    if value.quality == Quality.BAD or not abs(value.value) <= _MAX_FLOAT32:
        value = Value()
        age_ms = _MAX_AGE_MS
    sigma = math.inf if value.sigma > _MAX_FLOAT32 else value.sigma
    return {"value": value.value, "sigma": sigma, "quality": value.quality, "age": age_ms}


class Row(NamedTuple):
    address: int
    """The zero-based protocol address."""
    type: str
    name: str
    unit: str
    meaning: str


class RegisterMap:
    """The register map. The constructor allocates addresses to new names and saves them in `modbus.file`."""

    def __init__(self, settings: Modbus, signals: list[Signal], alarms: list[str]) -> None:
        self._word_order = settings.word_order
        self._signals: dict[Key, Signal] = {signal[:2]: signal for signal in signals}
        self._tags: dict[Key, int] = {(name,): _compute_tag(name) for name in alarms}
        self._tags |= {key: _compute_tag(*signal) for key, signal in self._signals.items()}
        self._keys = allocate_addresses(settings.file, list(self._tags))
        *self._block_addresses, self.end = compute_block_addresses(self._keys)
        self.alarms = {
            start: key[0]
            for start, key in zip(self._block_addresses, self._keys, strict=True)
            if len(key) == 1 and key in self._tags
        }
        """The alarm names, by the address of their status register."""

    def read(self, snapshot: Snapshot, address: int, count: int) -> list[int]:
        """Return `count` registers from `address`, all below `end`. Only these blocks are computed."""
        first_block = bisect.bisect_right(self._block_addresses, address) - 1
        end_block = bisect.bisect_left(self._block_addresses, address + count)
        age_ms = round(min(max(snapshot.age * 1000, 0), _MAX_AGE_MS))
        words: list[int] = []
        for key in self._keys[first_block:end_block]:
            block_values = self._get_block_values(key, snapshot, age_ms) | {"tag": self._tags.get(key, 0)}
            for name, entry in get_block_layout(key).items():
                words += encode_registers(block_values.get(name, 0), entry.type, self._word_order)
        offset = address - self._block_addresses[first_block]
        return words[offset : offset + count]

    def _get_block_values(self, key: Key, snapshot: Snapshot, age_ms: int) -> dict[str, float]:
        """Return a block's values by entry name. A name that is no longer configured has no data."""
        if not key:
            return _get_header_values(snapshot, age_ms)
        if len(key) == 1:
            alarm = snapshot.alarms.get(key[0], AlarmView())
            return {"status": alarm.state << 8 | _pack_status_bits(snapshot.is_permitted_by(alarm), [alarm])}
        return _get_signal_values(
            snapshot.values[self._signals[key]] if key in self._signals else Value(), age_ms
        )

    def get_rows(self) -> list[Row]:
        rows = []
        for address, key in zip(self._block_addresses, self._keys, strict=True):
            owner = ("alarm", *key) if len(key) == 1 else key
            if key and key not in self._tags:
                rows.append(Row(address, "", ": ".join(owner), "", "No longer in the config; reads as bad"))
                continue
            for name, entry in get_block_layout(key).items():
                unit = self._signals[key].unit if entry.unit is None else entry.unit
                meaning = entry.meaning.format(tag=self._tags.get(key))
                if entry is not SPARE:
                    rows.append(Row(address, entry.type, ": ".join((*owner, name)), unit, meaning))
                address += get_register_count(entry.type)
        return rows


def get_register_rows(settings: Modbus, signals: list[Signal], alarms: list[str]) -> list[Row]:
    """Return the map in address order. New addresses are saved, so a later run serves the same map."""
    return RegisterMap(settings, signals, alarms).get_rows()
