"""Parses the value and the timestamp in the MQTT payload of a channel.

The text of each `InputError` continues a sentence that starts with "The message".
"""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from rtdic.config.mqtt import MqttChannel
from rtdic.errors import InputError

_MAX_PAYLOAD_BYTES = 2**16
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
# For dates from 2001 to 2286, the magnitude of a Unix time determines its unit: s, ms, us or ns.
_MIN_UNIX_TIME = 1e9  # s
_MAX_UNIX_TIME = 1e10  # s
_UNITS_PER_SECOND = 1, 1e3, 1e6, 1e9


def parse_payload(payload: bytes, settings: MqttChannel) -> tuple[float | None, float]:
    """Return the sender's timestamp in UTC seconds, and the value.

    The timestamp is None unless `settings.time_key` is set. A value that is null or not finite gives NaN.
    """
    if len(payload) > _MAX_PAYLOAD_BYTES:
        raise InputError("is larger than 64 KiB")
    text = payload.decode("utf-8-sig", "replace").rstrip("\0")  # senders in C often include the terminator
    try:
        document = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        document = text
    default_keys = ["value"] if isinstance(document, dict) else []
    item = _get_nested_item(document, settings.key or default_keys)
    value = math.nan if item is None else _parse_number(item)
    if value is None:
        raise InputError("is not a plain number such as -1234.5, with no comma or unit, nor JSON with one")
    timestamp = _parse_timestamp(_get_nested_item(document, settings.time_key)) if settings.time_key else None
    return timestamp, value if math.isfinite(value) else math.nan


def _get_nested_item(document: object, keys: list[str]) -> object:
    """The key of a list item is its index, as a string."""
    for key in keys:
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        if not isinstance(document, dict) or key not in document:
            raise InputError(f"has no key {key!r}. Check key and time_key; nested keys are a list")
        document = document[key]
    return document


def _parse_number(item: object) -> float | None:
    if isinstance(item, str) and _NUMBER.fullmatch(item.strip()):
        return float(item)
    return item if isinstance(item, float) else None


def _parse_timestamp(item: object) -> float:
    """Convert a Unix time or an ISO 8601 string to UTC seconds. A string without a time zone is in UTC."""
    unix_time = _parse_number(item)
    if unix_time is not None:
        for units_per_second in _UNITS_PER_SECOND:
            if _MIN_UNIX_TIME <= unix_time / units_per_second < _MAX_UNIX_TIME:
                return unix_time / units_per_second
    elif isinstance(item, str) and ":" in item:
        with suppress(ValueError):
            parsed = datetime.fromisoformat(item.strip().upper())
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    raise InputError("has a timestamp that is neither ISO 8601 nor a Unix time in s, ms, us or ns")
