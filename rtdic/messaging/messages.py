"""The serialization of all messages, sent or recorded: a msgpack header, then the raw bytes of each array."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from rtdic.errors import InputError

MESSAGE_FORMAT_VERSION = 1
_ALLOWED_DTYPES = {"|b1", "|u1", "<u2", "<i4", "<i8", "<f4", "<f8"}
_GROUP_SEPARATOR = "/"

Values = dict[str, Any]


class Message(NamedTuple):
    kind: str
    values: Values
    """Each value is a numpy array or an object that msgpack can serialize. Arrays cannot be nested."""


def pack_message(message: Message) -> list[Any]:
    """Return the parts of `message`: the header as bytes, and then the arrays.

    Contiguous arrays are not copied, so they must not be modified until they have been sent.
    """
    arrays = {
        name: np.ascontiguousarray(value)
        for name, value in message.values.items()
        if isinstance(value, np.ndarray)
    }
    header = {
        "version": MESSAGE_FORMAT_VERSION,
        "kind": message.kind,
        "values": {name: value for name, value in message.values.items() if name not in arrays},
        "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
    }
    return [msgpack.packb(header), *arrays.values()]


def unpack_message(parts: Sequence[Any]) -> Message:
    """Return the message in the buffers `parts`. Its arrays are views of those buffers.

    Raises `InputError` if the message is malformed or has another format version.
    """
    try:
        header = msgpack.unpackb(parts[0])
        if header["version"] != MESSAGE_FORMAT_VERSION:
            raise InputError(
                f"A message has format version {header['version']}, "
                f"and this rtdic reads {MESSAGE_FORMAT_VERSION}."
            )
        values = dict(header["values"])
        for (name, dtype, shape), part in zip(header["arrays"], parts[1:], strict=True):
            if dtype not in _ALLOWED_DTYPES or math.prod(shape) * np.dtype(dtype).itemsize != len(part):
                raise ValueError(f"the array {name} does not have the type and size that the header declares")
            values[name] = np.frombuffer(part, dtype).reshape(shape)
        return Message(str(header["kind"]), values)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, MemoryError) as error:
        raise InputError(f"A message is not in rtdic's format: {error!r}.") from None


def serialize_message(message: Message) -> bytes:
    """Serialize `message` for a file, as a msgpack array that holds each part as a binary."""
    header, *arrays = pack_message(message)
    buffers = [array.ravel().view(np.uint8).data for array in arrays]
    return bytes(msgpack.packb([header, *buffers]))


def deserialize_message(data: bytes | memoryview) -> Message:
    """The inverse of `serialize_message`. Raises `InputError` if `data` is malformed."""
    try:
        parts = msgpack.unpackb(data)
    except ValueError:
        parts = []  # `unpack_message` raises the error for a message without a header
    return unpack_message(parts)


def flatten_groups(groups: dict[str, Values]) -> Values:
    """Convert `{group: {name: value}}` to `{"group/name": value}`, because arrays cannot be nested."""
    return {
        f"{group}{_GROUP_SEPARATOR}{name}": value
        for group, values in groups.items()
        for name, value in values.items()
    }


def unflatten_groups(values: Values) -> Values:
    """The inverse of `flatten_groups`. A key without a group prefix stays at the top level."""
    result: Values = {}
    for key, value in values.items():
        group, separator, name = key.partition(_GROUP_SEPARATOR)
        target = result.setdefault(group, {}) if separator else result
        target[name or key] = value
    return result
