import logging
import math
import socket
import struct
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rtdic.config.opcua import OpcUa
from rtdic.errors import PortInUseError
from rtdic.integrations.opcua import OpcUaLink
from rtdic.integrations.opcua_server import SnapshotServer
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import (
    STALE_MESSAGE,
    Command,
    Quality,
    Signal,
    Snapshot,
    SnapshotStore,
    Value,
)
from tests.peers import opcua
from tests.peers.mqtt import wait_until
from tools.benchmarks.pipeline import find_free_port

NAMES = ["a/b", "a%2Fb", "", "%", 'é #+."', "\n", "x" * 5000, "x" * 5001]
SIGNALS = [Signal("gauge", "length", "mm"), Signal("load", "value", "stone")]
SIGNALS += [Signal(name, "value", "") for name in NAMES] + [Signal("hot", "mean", "degC")]
LENGTH = "Signals/gauge/length"
EXPOSURE = 1_700_000_000.25
NORMAL = AlarmView(State.NORMAL, fault=False)
LOGIN = {"user": "plc", "password": "pässword"}
ENCRYPTED = {"mode": "SignAndEncrypt", "policy": "Basic256Sha256"}
POLICIES = ["Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"]


def make_snapshot(frame=7, quality=Quality.GOOD, alarm=NORMAL, **changes):
    values = {signal: Value(frame + index / 100, 0.5, quality) for index, signal in enumerate(SIGNALS)}
    progress = Progress(frame, EXPOSURE, measured=frame + 1, valid_share=0.75)
    fresh = Snapshot(values, {"neck": alarm}, None, progress, exposed=time.monotonic())
    return replace(fresh, **changes)


@contextmanager
def start_server(**settings):
    commands = []
    port = settings.setdefault("port", find_free_port())
    store = SnapshotStore(SIGNALS, ["neck"], commands.append)
    with closing(OpcUaLink(OpcUa(**settings), store)) as link:
        yield SimpleNamespace(
            link=link, store=store, port=port, commands=commands, initial_snapshot=store.latest_snapshot
        )


@pytest.fixture(scope="module")
def client():
    with opcua.start_client() as client:
        yield client


@pytest.fixture(scope="module")
def default_server():
    with start_server() as server:
        yield server


@pytest.fixture
def server(client, default_server):
    default_server.store.latest_snapshot = make_snapshot()
    client.connect(default_server.port)
    return default_server


@pytest.fixture(scope="module")
def secure_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("RTDIC_OPCUA_USER", LOGIN["user"])
        patch.setenv("RTDIC_OPCUA_PASSWORD", LOGIN["password"])
        with start_server(secure=True, allow_acknowledge=True, allow_rezero=True) as server:
            server.store.latest_snapshot = make_snapshot()
            yield server


def read_values(client, *names):
    return [reading[:2] for reading in client.read(*names)]


def test_before_the_first_field_values_are_bad_and_health_is_a_good_false(client, server):
    server.store.latest_snapshot = server.initial_snapshot
    waiting = read_values(client, LENGTH, f"{LENGTH}/Sigma", "Frame", "Age", "ValidShare")
    assert waiting == [(None, "BadWaitingForInitialData")] * 5
    states = read_values(client, "Healthy", "Permit", "Heartbeat", "Problem", "Alarms/neck/Fault")
    assert states == [(value, "Good") for value in (False, False, 0, server.initial_snapshot.problem, True)]


def test_a_field_is_read_with_its_exposure_and_units(client, server):
    assert client.read(LENGTH, f"{LENGTH}/Sigma", "ValidShare", "Frame") == [
        (value, "Good", EXPOSURE)
        for value in (7, 0.5, 0.75, [0, 7])  # an Int64 comes as two halves
    ]
    assert [value for value, _ in read_values(client, "Healthy", "Permit", "Heartbeat")] == [True, True, 8]
    assert 0 < client.read("Age")[0].value < server.store.latest_snapshot.age
    names = LENGTH, "Signals/load/value", "Signals/hot/mean", "Signals/%/value"
    units = client.read(*(f"{name}/EngineeringUnits" for name in names))
    assert [(u.value["unitId"], u.value["displayName"].get("text") or "") for u in units] == [
        (5066068, "mm"),
        (-1, "stone"),
        (4408652, "degC"),
        (-1, ""),
    ]
    assert client.read(2255)[0].value[2] == "urn:rtdic"  # the server's namespaces


def test_uncertain_invalid_and_stale_values_have_their_status(client, server):
    server.store.latest_snapshot = make_snapshot(quality=Quality.UNCERTAIN, problem="Too few points.")
    assert read_values(client, LENGTH, "ValidShare") == [(7, "Uncertain"), (0.75, "Uncertain")]
    server.store.latest_snapshot = make_snapshot(
        values={SIGNALS[0]: Value(1.0, math.nan, Quality.GOOD), SIGNALS[1]: Value()}
    )
    assert read_values(client, LENGTH, f"{LENGTH}/Sigma", "Signals/load/value") == [
        (1, "Good"),
        *[(None, "Bad")] * 2,
    ]
    server.store.latest_snapshot = make_snapshot(expiry_time=0)
    assert read_values(client, LENGTH, "ValidShare", "Problem") == [
        (None, "Bad"),
        (None, "Bad"),
        (STALE_MESSAGE, "Good"),
    ]
    server.store.latest_snapshot = make_snapshot().without_data("A worker has died.")
    assert read_values(client, LENGTH, "ValidShare") == [(None, "Bad")] * 2


def test_alarm_permit_is_false_while_unhealthy(client, server):
    for expiry_time, permits in ((math.inf, True), (0, False)):
        server.store.latest_snapshot = make_snapshot(
            alarm=AlarmView(State.SHELVED, fault=False), expiry_time=expiry_time
        )
        assert read_values(client, "Alarms/neck/Permits") == [(permits, "Good")]


def test_an_alarm_shows_its_state_and_flags(client, server):
    server.store.latest_snapshot = make_snapshot(
        alarm=AlarmView(State.LATCHED, trip=True, fault=False, unacknowledged=True)
    )
    parts = dict(client.send_request("browse", name="Alarms/neck"))
    readings = dict(zip(parts, (reading.value for reading in client.read(*parts.values())), strict=True))
    assert readings == {
        "State": 5,
        "Warning": False,
        "Trip": True,
        "Fault": False,
        "Unacknowledged": True,
        "Permits": False,
    }
    assert client.read("Alarms/neck/State/EnumStrings")[0].value[5]["text"] == "Latched"
    assert read_values(client, "Healthy", "Permit") == [(True, "Good"), (False, "Good")]


def test_any_name_has_its_own_node(client, server):
    assert ["rtdic", "rtdic"] in client.send_request("browse", name=85)  # OPC UA's Objects
    ids = dict(client.send_request("browse", name="Signals"))
    assert list(ids) == [signal.source for signal in SIGNALS]
    assert ids["a/b"] == "Signals/a%2Fb" and max(map(len, ids.values())) < 512
    readings = client.read(*(f"{ids[signal.source]}/{signal.name}" for signal in SIGNALS))
    assert [reading.value for reading in readings] == [
        value.value for value in make_snapshot().values.values()
    ]


def test_one_read_uses_one_snapshot(client, server, monkeypatch):
    frames = iter(range(10**6))
    monkeypatch.setattr(server.store, "get_snapshot", lambda: make_snapshot(next(frames)))
    first, heartbeat, last = client.read(LENGTH, "Heartbeat", LENGTH)
    assert first.value == last.value == heartbeat.value - 1 < client.read(LENGTH)[0].value


def test_a_subscriber_with_a_deadband_sees_every_change_of_status(client, server):
    assert client.send_request("subscribe", names=[LENGTH], interval=0.001, deadband=5) == 0.05
    assert wait_until(client.take_changes) == {LENGTH: (7, "Good", EXPOSURE)}
    server.store.latest_snapshot = make_snapshot(8, Quality.UNCERTAIN)
    assert wait_until(client.take_changes)[LENGTH][:2] == (8, "Uncertain")
    server.store.latest_snapshot = make_snapshot(9, Quality.UNCERTAIN, expiry_time=time.monotonic() + 0.2)
    assert wait_until(client.take_changes)[LENGTH][:2] == (None, "Bad")  # expired; 9 was within the deadband
    server.store.latest_snapshot = make_snapshot(10)
    assert wait_until(client.take_changes)[LENGTH][:2] == (10, "Good")


def test_a_deadband_hides_no_change_of_a_flag_or_a_state(client, server):
    for name, before, after in (("Permit", True, False), ("Alarms/neck/State", 1, 2)):
        server.store.latest_snapshot = make_snapshot()
        client.send_request("subscribe", names=[name], interval=0.05, deadband=5)
        assert wait_until(client.take_changes)[name].value == before
        server.store.latest_snapshot = make_snapshot(
            alarm=AlarmView(State.UNACKNOWLEDGED, trip=True, fault=False)
        )
        assert wait_until(client.take_changes)[name].value == after


def test_modifying_services_are_denied(client, server):
    node = "ns=2;s=Permit"
    write = {"nodeId": node, "attributeId": 13, "value": {"value": {"dataType": "Boolean", "value": False}}}
    for service, fields in {
        "Write": {"nodesToWrite": [write]},
        "DeleteNodes": {"nodesToDelete": [{"nodeId": node}]},
        "AddNodes": {},
        "RegisterServer": {},
    }.items():
        with pytest.raises(opcua.RequestError, match="BadUserAccessDenied"):
            client.send_request("request", service=service, fields=fields)
    for method in ("Rezero", "Acknowledge"):
        assert client.send_request("call", object="rtdic", method=method) == "BadMethodInvalid"
    assert read_values(client, "Permit") == [(True, "Good")] and not server.commands


@pytest.mark.parametrize("first_bytes", [b"GET / HTTP/1.1\r\n", b"HELF" + struct.pack("<I", 2**31)])
def test_client_with_malformed_message_is_disconnected(client, server, first_bytes):
    with socket.create_connection(("127.0.0.1", server.port), 10) as other, suppress(ConnectionError):
        other.sendall(first_bytes + bytes(100_000))
        assert not other.recv(100)
    assert client.read_health(server.port)


def test_a_port_in_use_is_reported_at_once(default_server):
    with pytest.raises(PortInUseError), start_server(port=default_server.port):
        pass


def test_close_publishes_the_last_snapshot_and_releases_the_port(client):
    with start_server() as server:
        server.store.latest_snapshot = make_snapshot()
        client.connect(server.port)
        client.send_request("subscribe", names=["Healthy"], interval=0.2)
        assert wait_until(client.take_changes)["Healthy"].value is True
        server.store.latest_snapshot = server.initial_snapshot
    assert wait_until(client.take_changes)["Healthy"].value is False
    assert client.read_health(server.port) is None
    with start_server(port=server.port):
        assert client.read_health(server.port, timeout=20) is False


def test_a_failure_in_the_background_is_logged_and_frees_the_port(monkeypatch, caplog):
    async def fail(self):
        raise MemoryError

    monkeypatch.setattr(SnapshotServer, "init", fail)
    with start_server() as server:
        wait_until(lambda: "has failed, and serves nothing: MemoryError" in caplog.text)
    socket.create_server(("127.0.0.1", server.port)).close()


def test_a_secure_server_offers_only_encryption_with_a_login(client, secure_server):
    client.send_request("open", port=secure_server.port)
    assert client.send_request("endpoints") == [
        ["SignAndEncrypt", policy, ["UserName"]] for policy in POLICIES
    ]


@pytest.mark.parametrize("policy", POLICIES)
def test_valid_login_can_read(client, secure_server, policy):
    token = client.connect(secure_server.port, mode="SignAndEncrypt", policy=policy, **LOGIN)
    assert read_values(client, LENGTH) == [(7, "Good")]
    assert token.startswith("ns=0;b=") and len(token) > 40


@pytest.mark.parametrize("service", ["CreateSession", "ActivateSession", "Read"])
def test_unencrypted_channel_is_rejected(client, secure_server, service):
    client.send_request("open", port=secure_server.port)
    with pytest.raises(opcua.RequestError, match="BadSecurityModeInsufficient"):
        client.send_request("request", service=service, fields={})


@pytest.mark.parametrize(
    ("login", "status"),
    [
        ({}, "BadIdentityTokenRejected"),
        (LOGIN | {"password": "pässwort"}, "BadUserAccessDenied"),
        (LOGIN | {"user": "admin"}, "BadUserAccessDenied"),
    ],
)
def test_invalid_login_is_rejected(client, secure_server, login, status, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(opcua.RequestError, match=status):
        client.connect(secure_server.port, **ENCRYPTED, **login)
    with pytest.raises(opcua.RequestError, match=r"BadUserAccessDenied|BadSessionNotActivated"):
        client.send_request("request", service="Read", fields={"nodesToRead": [{"nodeId": "ns=2;s=Healthy"}]})
    assert "pässwor" not in caplog.text


def test_enabled_methods_submit_commands(client, secure_server):
    client.connect(secure_server.port, **ENCRYPTED, **LOGIN)
    assert client.send_request("call", object="Alarms/neck", method="Acknowledge") == "BadMethodInvalid"
    for parent, method in [
        ("rtdic", "Rezero"),
        ("rtdic", "Acknowledge"),
        ("Alarms/neck", "Alarms/neck/Acknowledge"),
    ]:
        assert client.send_request("call", object=parent, method=method) == "Good"
    assert secure_server.commands == [
        Command("rezero", "OPC UA"),
        Command("acknowledge", "OPC UA"),
        Command("acknowledge", "OPC UA", "neck"),
    ]
    flood = [{"objectId": "ns=2;s=rtdic", "methodId": "ns=2;s=Acknowledge"}] * 500
    client.send_request("request", service="Call", fields={"methodsToCall": flood})
    assert 100 <= len(secure_server.commands) < 500
