import logging
import math
import queue
import time
from contextlib import ExitStack, closing

import pytest

from rtdic.config.loading import make_config
from rtdic.config.modbus import ModbusChannel
from rtdic.errors import InputError
from rtdic.sources.channels import modbus
from rtdic.sources.channels.history import SampleHistory
from tests.peers.modbus import Device
from tools.benchmarks.pipeline import find_free_port

LOAD_CHANNEL = {"kind": "modbus", "host": "127.0.0.1", "table": "input", "address": 8, "type": "int16"}
REGISTERS = {(1, 4, 8): 0xC2F6, (1, 4, 9): 0x4000, (7, 3, 8): 5}  # by unit, function code and address


class ObservedHistory(SampleHistory):
    """Also puts each sample into a queue, so that a test can wait for it."""

    def __init__(self, settings):
        super().__init__(settings)
        self.samples = queue.Queue()

    def add_sample(self, time, raw_value):
        super().add_sample(time, raw_value)
        self.samples.put((time, raw_value))

    def wait_for_sample(self, is_finite):
        """Return the time and the raw value of the next sample that is finite, or of the next that is not."""
        deadline = time.monotonic() + 10
        while True:
            timestamp, raw_value = self.samples.get(timeout=10)
            if math.isfinite(raw_value) == is_finite:
                return timestamp, raw_value
            assert time.monotonic() < deadline


@pytest.fixture
def port():
    return find_free_port()


@pytest.fixture
def start_reader(port, monkeypatch):
    def start_with_settings(**overrides):
        settings = ModbusChannel(**LOAD_CHANNEL | {"port": port, "interval": 0.01} | overrides)
        history = ObservedHistory(settings)
        stack.enter_context(closing(modbus.ModbusReader("load", settings, history)))
        return history

    monkeypatch.setattr(modbus, "_RETRY_DELAY", 0.01)
    with ExitStack() as stack:
        yield start_with_settings


@pytest.mark.parametrize(
    ("overrides", "value"),
    [
        ({}, -15626),
        ({"type": "uint16"}, 0xC2F6),
        ({"type": "int32", "word_order": "high-first"}, 0xC2F64000 - 2**32),
        ({"type": "uint32", "word_order": "high-first"}, 0xC2F64000),
        ({"type": "uint32", "word_order": "low-first"}, 0x4000C2F6),
        ({"type": "float32", "word_order": "high-first"}, -123.125),
        ({"table": "holding", "unit_id": 7, "scale": 0.5}, 2.5),
    ],
)
def test_each_data_type_is_decoded(port, start_reader, overrides, value):
    with Device(port, REGISTERS):
        history = start_reader(**overrides)
        timestamp, _ = history.wait_for_sample(is_finite=True)
        assert history.get_reading(timestamp).value == {"value": value}


def test_sample_is_timestamped_at_the_midpoint_of_its_round_trip(port, start_reader):
    def delay_response(response):
        time.sleep(0.2)
        return response

    start_time = time.time()
    with Device(port, REGISTERS, delay_response):
        timestamp, _ = start_reader(max_age=5.0, interval=4.0).wait_for_sample(is_finite=True)
        assert start_time + 0.1 <= timestamp <= time.time() - 0.1


def test_reader_reconnects_and_logs_each_outage_once(port, start_reader, caplog):
    caplog.set_level(logging.INFO)
    history = start_reader()
    for _ in range(2):
        for _ in range(3):
            history.wait_for_sample(is_finite=False)
        assert math.isnan(history.get_reading(time.time()).value["value"])
        with Device(port, REGISTERS):
            for _ in range(2):
                assert history.wait_for_sample(is_finite=True)[1] == -15626
            levels = [record.levelname for record in caplog.records]
    assert levels == ["WARNING", "INFO"] * 2


@pytest.mark.parametrize(
    ("corrupt_response", "cause"),
    [
        (lambda response: b"", "timed out"),
        (lambda response: response[:-1], "timed out"),
        (lambda response: b"HTTP/1.1 400 Bad Request\r\n", "does not match the request"),
        (lambda response: b"\0\0" + response[2:], "does not match the request"),
        (lambda response: response[:7] + b"\x55" + response[8:], "not Modbus"),
        (lambda response: response[:7] + b"\x03" + response[8:], "other registers"),
        (lambda response: response[:5] + b"\x07\x01\x04\x04\0\0\0\0", "other registers"),
        (lambda response: response[:5] + b"\x03\x01\x84\x02", "counts from 0"),
    ],
)
def test_timeout_or_invalid_response_gives_nan_and_one_warning(
    port, start_reader, caplog, corrupt_response, cause
):
    with Device(port, REGISTERS, corrupt_response):
        history = start_reader(max_age=0.1 if cause == "timed out" else 5.0)
        assert all(math.isnan(history.samples.get(timeout=10)[1]) for _ in range(2))
        (message,) = caplog.messages
    assert cause in message


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"type": "float32"}, "needs a word_order"),
        ({"type": "int32", "word_order": "low-first", "address": 65535}, "no room"),
        ({"interval": 2}, "max_age above its interval"),
        *(({"host": host}, "must be a host name") for host in ("", "plc:502", "a..b", "127.0.0.010")),
    ],
)
def test_invalid_settings_are_rejected_with_the_cause(overrides, message):
    with pytest.raises(InputError, match=f"load.*{message}"):
        make_config({"source": {"kind": "simulator"}, "channels": {"load": LOAD_CHANNEL | overrides}})
