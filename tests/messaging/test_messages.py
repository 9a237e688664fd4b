"""The serialization of messages: its literal layout, round trips, and invalid input."""

from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rtdic import InputError
from rtdic.messaging.messages import (
    Message,
    deserialize_message,
    flatten_groups,
    serialize_message,
    unflatten_groups,
    unpack_message,
)

SAMPLE_BYTES = serialize_message(
    Message("field", {"frame": 3, "status": np.arange(6, dtype=np.uint8).reshape(2, 3)})
)


def test_the_header_has_the_documented_keys():
    header, array_bytes = msgpack.unpackb(SAMPLE_BYTES)
    assert msgpack.unpackb(header) == {
        "version": 1,
        "kind": "field",
        "values": {"frame": 3},
        "arrays": [["status", "|u1", [2, 3]]],
    }
    assert array_bytes == bytes(range(6))


@given(arrays(st.sampled_from(["u1", "u2", "i8", "f4", "f8", "?"]), array_shapes(min_side=0)), st.text())
def test_serialization_round_trip(array, text):
    message = deserialize_message(serialize_message(Message("any", {"array": array.T, "text": text})))
    assert message.kind == "any"
    assert message.values["text"] == text
    np.testing.assert_array_equal(message.values["array"], array.T, strict=True)


def test_groups_are_flattened_with_a_slash_and_restored():
    groups = {"rig0": {"left": 1, "a/b": 2}}
    assert flatten_groups(groups) == {"rig0/left": 1, "rig0/a/b": 2}
    assert unflatten_groups(flatten_groups(groups) | {"id": 3}) == groups | {"id": 3}


@given(st.integers(0, len(SAMPLE_BYTES) - 1), st.binary(max_size=3))
def test_corrupted_bytes_raise_only_input_error(index, replacement):
    corrupted = SAMPLE_BYTES[:index] + replacement + SAMPLE_BYTES[index + 1 :]
    with suppress(InputError):
        assert isinstance(deserialize_message(corrupted).values, dict)


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({"version": 2}, "version 2"),
        ({"arrays": [("a", "|O", [1])]}, "type"),
        ({"arrays": [("a", "<f8", [2])]}, "size"),
    ],
)
def test_an_invalid_header_is_rejected(overrides, expected_error):
    header = {"version": 1, "kind": "field", "values": {}, "arrays": []} | overrides
    with pytest.raises(InputError, match=expected_error):
        unpack_message([msgpack.packb(header), bytes(8)])
