"""Stores the Modbus address of each alarm and signal in a file. An address is never reassigned."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rtdic.disk import replace_atomically
from rtdic.errors import InputError
from rtdic.integrations.register_layout import VERSION, Key, compute_block_addresses

_MAX_FILE_SIZE = 2**26  # bytes


def _build_document(keys: list[Key]) -> dict[str, object]:
    *starts, end = compute_block_addresses(keys)
    blocks = [
        {"address": start, "alarm" if len(key) == 1 else "signal": list(key)}
        for start, key in zip(starts[1:], keys[1:], strict=True)
    ]
    return {"rtdic_registers": VERSION, "blocks": blocks, "end": end}


def _load_keys(path: Path) -> list[Key]:
    """Return the stored keys in address order, header first. A missing file gives only the header."""
    try:
        if path.stat().st_size > _MAX_FILE_SIZE:
            raise ValueError("it is too large")
        document = json.loads(path.read_bytes())
        if document["rtdic_registers"] != VERSION:
            raise ValueError(
                f"its version is {document['rtdic_registers']!r}, and this rtdic reads {VERSION}"
            )
        keys = [(), *(tuple(map(str, block.get("alarm") or block["signal"])) for block in document["blocks"])]
        if len(set(keys)) < len(keys) or document != document | _build_document(keys):
            raise ValueError("its blocks have been changed")
    except FileNotFoundError:
        return [()]
    except OSError as error:
        raise InputError(f"Cannot read the register map {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = error if type(error) is ValueError else "it is damaged"
        raise InputError(
            f"Cannot use the register map {path}: {cause}. "
            "Restore it, or delete it and give the PLC the new addresses."
        ) from None
    return keys


def _save_keys(path: Path, keys: list[Key]) -> None:
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(
                json.dumps(_build_document(keys), indent=1, ensure_ascii=False) + "\n", "utf-8"
            )
    except OSError as error:
        raise InputError(
            f"Cannot write the register map {path}: {error.strerror}. Set modbus.file to a writable path."
        ) from None


def _rename_blocks(path: Path, names: dict[Key, Key]) -> dict[Key, Key]:
    """Rename the blocks by `names`, old key to new key. Return the mapping that reverses the change.

    A block that already has one of the new names belongs to an alarm or gauge that was removed. It gets an
    unused name, so that its address stays reserved.
    """
    keys = _load_keys(path)
    names = {old: new for old, new in names.items() if old in keys}
    for key in set(keys) & set(names.values()) - names.keys():
        unused_key = key
        while unused_key in keys or unused_key in names.values():
            unused_key = (f"{unused_key[0]} (replaced)", *key[1:])
        names[key] = unused_key
    if names:
        _save_keys(path, [names.get(key, key) for key in keys])
    return {new: old for old, new in names.items()}


@contextmanager
def rename_entries(
    path: Path | None, alarm_names: dict[str, str], gauge_names: dict[str, str], *, permanent: bool
) -> Iterator[None]:
    """Give the addresses of renamed alarms and gauges to their new names. The dicts map old names to new.

    The old names are restored on exit, unless the change is `permanent` and the body raised nothing.
    """
    if path is None or not (alarm_names or gauge_names):
        yield
        return

    def map_keys(alarms: dict[str, str], gauges: dict[str, str]) -> dict[Key, Key]:
        by_length = {1: alarms, 2: gauges}
        return {
            key: (by_length[len(key)][key[0]], *key[1:])
            for key in _load_keys(path)[1:]
            if key[0] in by_length[len(key)]
        }

    reverse_mapping = _rename_blocks(path, map_keys(alarm_names, gauge_names))
    restore = True
    try:
        yield
        restore = not permanent
    finally:
        if restore:  # blocks that were added under a new name in the meantime get the old name too
            old_names = ({new: old for old, new in names.items()} for names in (alarm_names, gauge_names))
            _rename_blocks(path, map_keys(*old_names) | reverse_mapping)


def allocate_addresses(path: Path | None, requested_keys: list[Key]) -> list[Key]:
    """Allocate addresses to new keys, and return all keys ever allocated in address order, header first."""
    stored_keys: list[Key] = _load_keys(path) if path else [()]
    keys = list(dict.fromkeys(stored_keys + requested_keys))
    end = compute_block_addresses(keys)[-1]
    if end > 2**16:
        remedy = (
            f", or delete {path} to free the addresses of old ones"
            if len(keys) > len(requested_keys) + 1
            else ""
        )
        raise InputError(f"The map needs {end} registers, and Modbus has 65536. Use fewer gauges{remedy}.")
    if path and keys != stored_keys:
        _save_keys(path, keys)
    return keys
