import errno
import itertools
import math
import socket
import struct
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic.config.modbus import Modbus
from rtdic.errors import InputError, PortInUseError
from rtdic.integrations import modbus
from rtdic.integrations.registers import get_register_rows
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Command, Quality, Signal, Snapshot, SnapshotStore, Value
from tests.peers.modbus import (
    Client,
    RequestError,
    build_frame,
    read_health,
    read_value,
    run_mbpoll,
    write_registers,
)
from tools.benchmarks.pipeline import find_free_port

STRAIN = Signal("gauge", "strain", "1")
NORMAL = AlarmView(State.NORMAL, fault=False)
REZERO = Command("rezero", "Modbus")


def make_snapshot(measured=65536 + 7, neck=NORMAL, **changes):
    progress = Progress(frame=70_000, time=1_800_000_000.25, measured=measured, valid_share=0.9876)
    values = {STRAIN: Value(-0.125, 0.5, Quality.GOOD)}
    return Snapshot(values, {"neck": neck, "slip": NORMAL}, None, progress, **changes)


class ModbusServer:
    def __init__(self, port=None, **changes):
        self.port = port or find_free_port()
        self.commands = []
        settings = Modbus(port=self.port, **changes)
        self.store = SnapshotStore([STRAIN], ["neck", "slip"], self.commands.append)
        self.rows = get_register_rows(settings, self.store.signals, self.store.alarms)
        self.close = modbus.ModbusLink(settings, self.store).close


@pytest.fixture
def start_server(caplog):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(closing(ModbusServer(**settings)))
    assert [record for record in caplog.get_records("call") if record.name != modbus.__name__] == []


@pytest.mark.parametrize("order", ["high-first", "low-first"])
def test_mbpoll_reads_values_at_the_listed_addresses(start_server, order):
    server = start_server(word_order=order)
    tripped = AlarmView(State.UNACKNOWLEDGED, trip=True, fault=False, unacknowledged=True)
    server.store.latest_snapshot = make_snapshot(neck=tripped, exposed=time.monotonic() - 2)
    expected = {
        "frame": 70_000,
        "exposure seconds": 1_800_000_000,
        "test pattern": 123456,
        "alarm: neck: status": 0x0214,
        "gauge: strain: value": -0.125,
        "gauge: strain: sigma": 0.5,
    }
    assert {
        name: read_value(server.port, server.rows, name, order == "high-first") for name in expected
    } == expected
    for table in (3, 4):
        words = run_mbpoll(server.port, "-t", table, "-r", 0, "-c", 32)
        assert words[:4] == [7, 1, 0, 0x14]
        assert (words[5], words[10], words[22], words[28]) == (9876, 250, 0x0101, Quality.GOOD)
        assert 2000 <= words[4] == words[29] < 65535


def test_server_starts_unhealthy_expires_and_releases_its_port(start_server):
    server = start_server()
    with Client(server.port) as client:
        assert client.read(0, 5) == [0, 0, 0, 0b1000, 65535]
        server.store.latest_snapshot = make_snapshot()
        assert client.read(0, 4) == [7, 1, 1, 1] and read_health(server.port)
        server.store.latest_snapshot = make_snapshot(expiry_time=time.monotonic())
        assert client.read(0, 4) == [7, 0, 0, 0b1000]
        assert client.read(28, 2) == [Quality.BAD, 65535]
        assert math.isnan(read_value(server.port, server.rows, "gauge: strain: value"))
        with pytest.raises(PortInUseError):
            start_server(port=server.port)
        server.close()
        assert read_health(server.port) is None
        assert read_health(start_server(port=server.port).port) is False


def test_bind_failure_raises_input_error(monkeypatch):
    free_port = find_free_port()
    monkeypatch.setattr(socket, "create_server", Mock(side_effect=OSError(errno.EADDRNOTAVAIL, "")))
    with pytest.raises(InputError, match="Use an address of this host"):
        ModbusServer(port=free_port)


def test_one_read_takes_one_snapshot(start_server):
    server = start_server()
    counter = itertools.count()

    def get_next_snapshot():
        index = next(counter)
        return replace(make_snapshot(index), values={STRAIN: Value(index, 0, Quality.GOOD)})

    server.store.get_snapshot = get_next_snapshot
    with Client(server.port) as client:
        for n in range(3):
            words = client.read(0, 32)
            assert words[0] == struct.unpack(">f", struct.pack(">2H", *words[24:26]))[0] == n


@pytest.mark.parametrize(
    ("unit", "request_hex", "code"),
    [
        (1, "04 001f 0002", 2),
        (1, "03 ffff 0002", 2),
        (1, "04 0000 007e", 3),
        (1, "04 0000 0000", 3),
        (1, "04 00", 3),
        (1, "01 0000 0001", 1),
        (1, "2b 0e 01 00", 1),
        (2, "04 0000 0001", 11),
        (1, "06 0001 0001", 2),
        (1, "06 000e 0001", 2),
        (1, "06 0010 0002", 3),
        (1, "10 0010 0002 04 0001 0000", 2),
        (1, "17 0100 0001 0010 0001 02 0001", 2),
    ],
)
def test_invalid_request_is_rejected_without_effect(start_server, unit, request_hex, code):
    server = start_server(allow_rezero=True)
    with Client(server.port) as client:
        client.write(16, 0)
        with pytest.raises(RequestError, match=f"^{code}$"):
            client.send_request(bytes.fromhex(request_hex), unit)
        assert client.send_request(bytes.fromhex("03 0010 0001"), unit=255).hex() == "03020000"
    assert server.commands == []


def test_every_request_gets_a_response(start_server):
    with Client(start_server(allow_acknowledge=True).port) as client:

        @given(st.sampled_from([3, 4, 6, 16, 23]) | st.integers(0, 255), st.binary(max_size=14))
        def check_response(function, data):
            with suppress(RequestError):
                client.send_request(bytes([function]) + data)
            assert client.read(11) == [1]

        check_response()


def test_each_write_must_be_enabled(start_server):
    with pytest.raises(RequestError, match="Illegal function"):
        write_registers(start_server().port, 14, 0)
    server = start_server(allow_acknowledge=True)
    with pytest.raises(RequestError, match="Illegal data address"):
        write_registers(server.port, 16, 0)
    with pytest.raises(RequestError, match="Illegal data value"):
        write_registers(server.port, 15, 21)
    write_registers(server.port, 14, 0, 0)
    write_registers(server.port, 15, 22)
    write_registers(server.port, 14, 1)
    assert server.commands == [Command("acknowledge", "Modbus", "slip"), Command("acknowledge", "Modbus")]


def test_only_a_rising_edge_of_one_client_is_a_command(start_server):
    server = start_server(allow_rezero=True)
    with Client(server.port) as plc, Client(server.port) as panel:
        for level, count in [(1, 0), (1, 0), (0, 0), (1, 1), (1, 1), (0, 1), (0, 1), (1, 2)]:
            panel.write(16, 0)
            plc.write(16, level)
            assert server.commands == [REZERO] * count
        with Client(server.port) as new_client:
            new_client.write(16, 1)
    assert server.commands == [REZERO] * 2


def test_a_client_may_connect_for_each_write(start_server):
    server = start_server(allow_rezero=True)
    for level in [0, 1, 1] * 5:
        with Client(server.port) as plc:
            plc.write(16, level)
    assert server.commands == [REZERO] * 5


@pytest.mark.parametrize(("first_level", "retention_time"), [(1, 60), (0, 0.02)])
def test_a_bit_that_is_high_after_an_outage_is_no_command(
    start_server, monkeypatch, first_level, retention_time
):
    monkeypatch.setattr(modbus, "_WRITE_RETENTION_TIME", retention_time)
    server = start_server(allow_rezero=True)
    for level in (first_level, 1):
        with Client(server.port) as plc:
            plc.write(16, level)
        time.sleep(0.03)
    assert server.commands == []


def test_idle_stalled_and_non_modbus_clients_do_not_block_a_plc(start_server):
    server = start_server()
    with ExitStack() as stack:
        flood = stack.enter_context(Client(server.port))
        flood.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        flood.settimeout(0.1)
        with pytest.raises(TimeoutError):  # the server stops reading when its responses are not read
            for _ in range(1000):
                flood.sendall(build_frame(bytes.fromhex("04 0000 0020")) * 1000)
        plc = stack.enter_context(Client(server.port))
        idle = []
        for _ in range(40):
            idle.append(stack.enter_context(Client(server.port)))
            assert plc.read(11) == [1]
        idle[-1].sendall(b"GET / HTTP/1.1\r\n\r\n")
        idle[-2].sendall(b"\0\0\0")
        assert idle[0].recv(1) == idle[-1].recv(1) == b""
        assert read_health(server.port) is False
        server.close()
        assert plc.recv(1) == b""
