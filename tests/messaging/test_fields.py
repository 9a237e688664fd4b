"""The literal keys of a field with every optional value, and their decoding."""

from dataclasses import fields

import numpy as np
import pytest

from rtdic import Field, InputError, Reading, Status, Strain
from rtdic.messaging.fields import decode_field, decode_timed_readings, encode_field, select_reading_values
from rtdic.messaging.messages import Message, deserialize_message, serialize_message

FIELD = Field(
    points=np.full((2, 2), 1.0),
    position=np.full((2, 3), 2.0),
    displacement=np.full((2, 3), 3.0),
    sigma=np.full((2, 3), 4.0),
    zncc=np.full(2, 5.0),
    status=np.full(2, 6, np.uint8),
    pixels=np.full((2, 2), 7.0),
    temperature=np.full(2, 8.0),
    temperature_sigma=np.full(2, 9.0),
    common_sigma=np.full((2, 3), 10.0),
    subset_size=np.full(2, 11),
    subset_order=np.full(2, 12),
    rigid_groups=True,
    is_common_error_rigid=False,
    unit="mm",
)
STRAIN = Strain(np.full((2, 3), 13.0), np.full((2, 3), 14.0), "hencky", 53, 5)
GAUGES = {"length": Reading(Status.VALID, {"strain": 0.5}, {"strain": 0.25}, {"strain": "1"})}
CHANNELS = {"load": Reading(Status.VALID, {"value": 2.0}, {"value": 0.0}, {"value": "kN"})}
STAMP = {"frame": 7, "time": 0.5, "clock": "utc", "dropped": 2, "source": "a.png", "skew": 0.125, "zero": 3}


@pytest.fixture
def encoded():
    message = Message("field", encode_field(FIELD, STRAIN, gauges=GAUGES, channels=CHANNELS))
    return deserialize_message(serialize_message(message)).values


def test_each_value_has_its_literal_key_and_dtype(encoded):
    summary = {
        key: (value.dtype.str, value.flat[0]) if isinstance(value, np.ndarray) else value
        for key, value in encoded.items()
    }
    assert summary == {
        "points": ("<f8", 1),
        "position": ("<f8", 2),
        "displacement": ("<f4", 3),
        "sigma": ("<f4", 4),
        "zncc": ("<f4", 5),
        "status": ("|u1", 6),
        "pixels": ("<f4", 7),
        "temperature": ("<f4", 8),
        "temperature_sigma": ("<f4", 9),
        "common_sigma": ("<f4", 10),
        "subset_size": ("|u1", 11),
        "subset_order": ("|u1", 12),
        "strain": ("<f4", 13),
        "strain_sigma": ("<f4", 14),
        "strain_measure": "hencky",
        "strain_gauge_size": 53,
        "strain_window": 5,
        "rigid_groups": True,
        "is_common_error_rigid": False,
        "unit": "mm",
        "gauges": {
            "length": {
                "status": 0,
                "value": {"strain": 0.5},
                "sigma": {"strain": 0.25},
                "unit": {"strain": "1"},
            }
        },
        "channels": {
            "load": {"status": 0, "value": {"value": 2.0}, "sigma": {"value": 0.0}, "unit": {"value": "kN"}}
        },
    }


def test_decoding_restores_every_attribute(encoded):
    decoded = decode_field(encoded | STAMP)
    for expected, actual in ((FIELD, decoded), (STRAIN, decoded.strain)):
        for attribute in fields(expected):
            np.testing.assert_array_equal(
                getattr(actual, attribute.name), getattr(expected, attribute.name), strict=True
            )
    assert decoded.gauges == GAUGES
    assert decoded.channels == CHANNELS
    assert {key: getattr(decoded, key) for key in STAMP} == STAMP


def test_a_reading_message_keeps_the_gauges_and_channels(encoded):
    values = select_reading_values(encoded | STAMP)
    assert set(values) == {"frame", "time", "dropped", "zero", "gauges", "channels"}
    readings = decode_timed_readings(values)
    assert (readings.frame, readings.time, readings.zero) == (7, 0.5, 3)
    assert readings.gauges == GAUGES
    assert readings.channels == CHANNELS


def test_a_missing_required_key_is_named(encoded):
    del encoded["zncc"]
    with pytest.raises(InputError, match="zncc"):
        decode_field(encoded | STAMP)
