import json
import math
import time
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic.config.mqtt import Mqtt, MqttChannel
from rtdic.errors import InputError
from rtdic.sources.channels import mqtt
from rtdic.sources.channels.history import SampleHistory
from rtdic.sources.channels.mqtt import MqttReader
from rtdic.sources.channels.mqtt_payloads import parse_payload
from tests.peers.mqtt import Mosquitto, wait_until


def make_channel(topic="load", **settings):
    return MqttChannel(kind="mqtt", topic=topic, max_age=60, **settings)


@pytest.mark.parametrize(
    "payload",
    [b"12.5", b" +012.50\r\n", b"\xef\xbb\xbf1.25E+01\0", b'"12.5"', b'{"value": "12.5", "unit": "\xb0C"}'],
)
def test_common_number_formats_are_parsed(payload):
    assert parse_payload(payload, make_channel()) == (None, 12.5)


@pytest.mark.parametrize("payload", [b"null", b"nan", b"-INF", b'{"value": NaN}', b"9" * 5000])
def test_null_or_non_finite_value_gives_nan(payload):
    assert math.isnan(parse_payload(payload, make_channel())[1])


def test_ambiguous_payload_is_rejected():
    for payload in [
        "1,234",
        "1 234",
        "1_0",
        "12 kN",
        "",
        "true",
        "[1]",
        '{"v": 1}',
        "[" * 9999,
        "1" * 70_000,
    ]:
        with pytest.raises(InputError):
            parse_payload(payload.encode(), make_channel())
    for timestamp in [12345, "2027-01-15", "15/01/2027 08:00", "08:00:00", 20270115080000, None]:
        with pytest.raises(InputError, match="timestamp"):
            parse_payload(json.dumps({"value": 1, "t": timestamp}).encode(), make_channel(time_key="t"))


@pytest.mark.parametrize(
    "timestamp",
    [1800000000.5, "1800000000500", 18000000005e8, "2027-01-15T09:00:00.5+01:00", "2027-01-15 08:00:00.500"],
)
def test_nested_keys_and_timestamp_formats_are_parsed(timestamp):
    payload = json.dumps({"a.b": [1, {"kN": 2}], "t": timestamp}).encode()
    assert parse_payload(payload, make_channel(key=["a.b", "1", "kN"], time_key="t")) == (1800000000.5, 2)


@given(st.floats(allow_nan=False, allow_infinity=False), st.binary(), st.text("0123456789-:T+Z.e"))
def test_any_float_round_trips_and_other_payloads_raise_only_input_error(number, random_bytes, timestamp):
    assert parse_payload(repr(number).encode(), make_channel())[1] == number
    for payload in (random_bytes, json.dumps({"value": 1, "t": timestamp}).encode()):
        with suppress(InputError):
            parse_payload(payload, make_channel(time_key="t"))


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def start_reader(broker, **channels):
    """Start an `MqttReader`. Return a function that gives a channel's value, now or at `timestamp`."""
    channels_with_history = {name: (settings, SampleHistory(settings)) for name, settings in channels.items()}
    broker.enter_context(closing(MqttReader(Mqtt(enabled=False, port=broker.port), channels_with_history)))

    def read_value(name, timestamp=None):
        _, history = channels_with_history[name]
        return history.get_reading(timestamp or time.time()).value["value"]

    return read_value


def publish_until_received(broker, read_value, payload, expected):
    """Repeat the message, because one that is published before the reader has subscribed is lost."""

    def publish_and_check():
        broker.publish("load", payload)
        return read_value("load") == expected

    wait_until(publish_and_check)


def test_channels_never_report_stale_values_and_recover_after_a_broker_restart(broker, caplog):
    past_time = time.time() - 30
    broker.publish("load", "99", "-r")
    broker.publish("oven", json.dumps({"air": 20, "wall": 30, "t": past_time}), "-r")
    oven_channels = {key: make_channel("oven", key=key, time_key="t") for key in ("air", "wall")}
    read_value = start_reader(broker, load=make_channel(scale=2), **oven_channels)
    wait_until(lambda: read_value("wall") == 30)
    assert read_value("air", past_time + 1) == 20
    assert math.isnan(read_value("air", past_time - 1))
    assert math.isnan(read_value("load"))
    broker.publish("load", "1.5", "-r")
    wait_until(lambda: read_value("load") == 3)
    broker.publish("load", "1,234\n2,345\n", "-l")
    broker.publish("oven", json.dumps({"air": 21, "wall": 31, "t": time.time() + 3600}))
    wait_until(lambda: len(caplog.messages) >= 3)
    assert all(math.isnan(read_value(name)) for name in ("load", "air", "wall"))
    assert caplog.text.count("no comma") == 1
    assert caplog.text.count("in the future") == 2
    publish_until_received(broker, read_value, "2", 4)
    broker.stop()
    wait_until(lambda: math.isnan(read_value("load")))
    broker.start()
    publish_until_received(broker, read_value, "3", 6)
    assert caplog.text.count("does not answer") == 1


@pytest.mark.parametrize(
    ("limit_name", "warning"), [("_MAX_MESSAGE_RATE", "a second"), ("_MAX_QUEUE_DELAY", "too busy")]
)
def test_excessive_rate_or_backlog_gives_nan(broker, caplog, monkeypatch, limit_name, warning):
    read_value = start_reader(broker, load=make_channel())
    publish_until_received(broker, read_value, "1", 1)
    monkeypatch.setattr(mqtt, limit_name, 0)
    broker.publish("load", "2")
    wait_until(lambda: warning in caplog.text)
    assert math.isnan(read_value("load"))
