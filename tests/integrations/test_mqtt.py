import logging
import math
import signal
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest
from pydantic import ValidationError

from rtdic.config.mqtt import Mqtt
from rtdic.errors import InputError
from rtdic.integrations import mqtt
from rtdic.integrations.mqtt import MqttLink
from rtdic.messaging.mqtt_connection import PASSWORD_VARIABLE, USERNAME_VARIABLE, BrokerConnection
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event, Quality, Signal, Snapshot, SnapshotStore, Value
from tests.peers.mqtt import Mosquitto, wait_until
from tests.support import find_program

NAMES = ["neck", "", "a/b", "a", '#+é"\n', "n" * 70_000]
SIGNALS = [Signal(name, "strain", "1") for name in NAMES]
NORMAL = AlarmView(State.NORMAL, fault=False)


def make_snapshot(frame=0, alarm=NORMAL):
    values = {signal: Value(index + frame, 0.01, Quality.GOOD) for index, signal in enumerate(SIGNALS)}
    progress = Progress(frame, 1.8e9 + frame, frame + 1)
    return Snapshot(values, {"necking": alarm}, None, progress, exposed=time.monotonic())


@pytest.fixture(autouse=True)
def _use_short_intervals(monkeypatch):
    monkeypatch.setattr(mqtt, "_REPEAT_INTERVAL", 0.05)
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", 0.05)
    monkeypatch.delenv(USERNAME_VARIABLE, raising=False)
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def start_link(broker, snapshot=None, **settings):
    store = SnapshotStore(SIGNALS, ["necking"], print)
    store.latest_snapshot = snapshot or store.latest_snapshot
    return broker.enter_context(closing(MqttLink(Mqtt(**{"port": broker.port} | settings), store))), store


def test_changes_are_published_immediately_and_values_only_when_new(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "_REPEAT_INTERVAL", math.inf)
    subscriber = broker.subscribe("lab/rig")
    link, store = start_link(broker, prefix="lab/rig/", interval=0.02)
    assert subscriber.wait_for_value("neck", "strain") == {
        "value": None,
        "sigma": None,
        "unit": "1",
        "quality": "bad",
    }
    assert not subscriber.is_healthy() and subscriber.get_latest("health")["age"] is None
    store.latest_snapshot = make_snapshot()
    wait_until(lambda: subscriber.get_latest("values")["time"] == 1.8e9)
    assert [subscriber.wait_for_value(name, "strain")["value"] for name in NAMES] == list(range(len(NAMES)))
    assert subscriber.wait_for_value("a", "strain") == {
        "value": 3,
        "sigma": 0.01,
        "unit": "1",
        "quality": "good",
    }
    assert (
        subscriber.get_latest("health")["permit"]
        and subscriber.wait_for_alarm("necking")["state"] == "normal"
    )
    store.latest_snapshot = make_snapshot(alarm=AlarmView(State.UNACKNOWLEDGED, trip=True, fault=False))
    wait_until(lambda: subscriber.wait_for_alarm("necking")["trip"])
    assert subscriber.get_latest("health")["healthy"] and not subscriber.get_latest("health")["permit"]
    store.latest_snapshot = replace(store.latest_snapshot, expiry_time=time.monotonic() + 0.05)
    wait_until(lambda: subscriber.wait_for_value("neck", "strain")["value"] is None)
    assert not subscriber.get_latest("health")["healthy"] and subscriber.wait_for_alarm("necking")["fault"]
    link.publish_event(Event("alarm", "error", "Tripped.", {"value": math.inf}))
    link.close()
    wait_until(lambda: subscriber.get_latest("health")["valid_until"] == 0)
    assert subscriber.get_latest("events")["details"] == {"value": None}
    assert (
        len(subscriber.get_messages("values")) == 4
    )  # the start, the field, its expiry, and the final snapshot


def test_values_keep_their_interval_while_health_is_repeated(broker):
    subscriber = broker.subscribe()
    _, store = start_link(broker, make_snapshot(), interval=1000)
    wait_until(lambda: subscriber.get_latest("values"))
    store.latest_snapshot = make_snapshot(1)
    wait_until(lambda: [health["frame"] for health in subscriber.get_messages("health")].count(1) > 1)
    assert len(subscriber.get_messages("values")) == 1


def test_broker_restart_delivers_queued_events_and_no_stale_messages(broker, caplog, monkeypatch):
    monkeypatch.setattr(mqtt, "_MAX_QUEUED_EVENTS", 30)
    subscriber = broker.subscribe()
    link, _ = start_link(broker, make_snapshot())
    wait_until(subscriber.is_healthy)
    # Delay publishing until there is a subscriber again.
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", math.inf)
    broker.stop()
    wait_until(lambda: "does not answer" in caplog.text)
    for number in range(50):
        link.publish_event(Event("alarm", "error", str(number)))
    broker.start()
    late_subscriber = broker.subscribe()
    assert (
        late_subscriber.get_messages("alarms")
        == late_subscriber.get_messages("values")
        == late_subscriber.get_messages("health")
        == []
    )
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", 0)
    wait_until(lambda: late_subscriber.get_latest("events").get("number") == 50)
    assert [event["text"] for event in late_subscriber.get_messages("events")] == list(
        map(str, range(20, 50))
    )
    assert late_subscriber.is_healthy() and caplog.text.count("does not answer") == 1


def test_unacknowledged_events_are_sent_again(broker, caplog, monkeypatch):
    subscriber = broker.subscribe()
    link, _ = start_link(broker, make_snapshot())
    wait_until(subscriber.is_healthy)
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", math.inf)
    broker.process.send_signal(signal.SIGSTOP)
    for number in range(15):
        link.publish_event(Event("alarm", "error", str(number)))
    time.sleep(0.1)
    broker.process.kill()
    broker.process.wait()
    broker.start()
    late_subscriber = broker.subscribe()
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", 0)
    wait_until(lambda: late_subscriber.get_latest("events").get("number") == 15)
    assert [event["number"] for event in late_subscriber.get_messages("events")] == list(range(1, 16))


def test_link_waits_for_an_initially_absent_broker(broker, caplog):
    caplog.set_level(logging.INFO)
    broker.stop()
    start_link(broker, make_snapshot())
    time.sleep(0.2)
    broker.start()
    wait_until(broker.subscribe().is_healthy)
    assert len(caplog.messages) == 2 and "does not answer" in caplog.text and "now lets" in caplog.text


def test_blocked_link_cannot_publish_after_its_replacement(broker, monkeypatch):
    subscriber = broker.subscribe()
    _, store = start_link(broker, make_snapshot())
    wait_until(subscriber.is_healthy)
    resumed = []

    def get_snapshot_after_resume():
        wait_until(lambda: resumed)  # the connection stays open while this blocks
        return store.latest_snapshot

    store.get_snapshot = get_snapshot_after_resume
    time.sleep(0.1)
    start_link(broker, make_snapshot(1))
    wait_until(lambda: subscriber.get_latest("health")["frame"] == 1)
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", math.inf)
    resumed.append(True)
    time.sleep(0.2)
    frames = [health["frame"] for health in subscriber.get_messages("health")]
    assert set(frames[frames.index(1) :]) == {1}


def test_second_rig_on_a_prefix_waits_and_logs_a_warning(broker, caplog, monkeypatch):
    subscriber = broker.subscribe()
    other = broker.subscribe("other")
    first, _ = start_link(broker, make_snapshot())
    wait_until(subscriber.is_healthy)
    monkeypatch.setattr(mqtt, "_PREFIX_CHECK_DURATION", 0.6)
    start_link(broker, make_snapshot(1))
    start_link(broker, make_snapshot(2), prefix="other")
    start_link(broker, make_snapshot(3), prefix="other", enabled=False)
    wait_until(other.is_healthy)
    assert {health["frame"] for health in subscriber.get_messages("health")} == {0}
    assert len(caplog.messages) == 1 and "its own mqtt.prefix" in caplog.text
    first.close()
    wait_until(lambda: subscriber.get_latest("health")["frame"] == 1)
    assert {health["frame"] for health in other.get_messages("health")} == {2}


@pytest.fixture(scope="module")
def secure_broker(tmp_path_factory):
    """A broker that requires TLS, a client certificate and a password, with a private CA."""
    directory = tmp_path_factory.mktemp("guarded")
    request = [find_program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "group:P-256"]
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    for name, options in {"ca": [], "broker": signed, "rig": signed}.items():
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request, *files, *options], cwd=directory, check=True, capture_output=True)
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", directory / "users", "rig", "sesame"], check=True
    )
    files = {"cafile": "ca.pem", "certfile": "broker.pem", "keyfile": "broker.key", "password_file": "users"}
    lines = [f"{option} {directory / name}" for option, name in files.items()]
    with Mosquitto(directory, *lines, "require_certificate true") as broker:
        files = {"ca_file": "ca.pem", "certificate_file": "rig.pem", "key_file": "rig.key"}
        yield broker, {"port": broker.secure_port} | {key: directory / name for key, name in files.items()}


def test_tls_with_a_private_ca_a_client_certificate_and_a_login(secure_broker, monkeypatch):
    broker, settings = secure_broker
    monkeypatch.setenv(USERNAME_VARIABLE, "rig")
    monkeypatch.setenv(PASSWORD_VARIABLE, "sesame")
    with closing(start_link(broker, make_snapshot(), **settings)[0]):
        assert wait_until(broker.subscribe().is_healthy)


@pytest.mark.parametrize(
    ("password", "changes", "expected_message"),
    [
        ("barley", {}, "rejects the login"),
        ("sesame", {"ca_file": None}, "certificate that is not trusted"),
        ("sesame", {"host": "localhost"}, "not valid for 'localhost'"),
        ("sesame", {"certificate_file": None, "key_file": None}, "client certificate"),
        ("sesame", {"ca_file": None, "certificate_file": None, "key_file": None}, "Check tls"),
    ],
)
def test_rejection_is_logged_once(secure_broker, monkeypatch, caplog, password, changes, expected_message):
    broker, settings = secure_broker
    monkeypatch.setenv(USERNAME_VARIABLE, "rig")
    monkeypatch.setenv(PASSWORD_VARIABLE, password)
    attempts = []
    report_problem = BrokerConnection.report_problem
    monkeypatch.setattr(
        BrokerConnection, "report_problem", lambda *arguments: attempts.append(report_problem(*arguments))
    )
    with closing(start_link(broker, **settings | changes)[0]):
        wait_until(lambda: len(attempts) > 1)
    assert len(caplog.messages) == 1 and expected_message in caplog.text and password not in caplog.text


def test_non_loopback_host_defaults_to_tls_and_login_requires_tls(monkeypatch, tmp_path):
    assert Mqtt(host="broker.invalid").is_encrypted and Mqtt(host="192.0.2.1").address[1] == 8883
    assert Mqtt(host="LocalHost").address == ("localhost", 1883)
    for name in ("ca_file", "certificate_file"):
        with pytest.raises(InputError, match="absent"):
            BrokerConnection(Mqtt(**{name: tmp_path / "absent"}), "publish")
    monkeypatch.setenv(PASSWORD_VARIABLE, "sesame")
    with pytest.raises(InputError, match=f"{USERNAME_VARIABLE} is not"):
        BrokerConnection(Mqtt(), "publish")
    monkeypatch.setenv(USERNAME_VARIABLE, "rig")
    with pytest.raises(InputError, match="unencrypted"):
        BrokerConnection(
            Mqtt(host="broker.invalid", tls=False), "publish"
        )  # the constructor does not connect


@pytest.mark.parametrize(
    "settings",
    [{"host": host} for host in ("mqtt://broker", "broker:1883", "a..b", "")]
    + [{"prefix": prefix} for prefix in ("rig/#", "/", "$SYS", "a\0")]
    + [{"key_file": "rig.key"}, {"tls": False, "ca_file": "ca.pem"}],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(ValidationError):
        Mqtt(**settings)
