"""The literal keys of published and stored data."""

import asyncio
import time
from contextlib import closing

import pytest
from asyncua.server.internal_server import InternalServer

from rtdic.config.loading import make_config
from rtdic.config.metrics import Metrics
from rtdic.config.mqtt import Mqtt
from rtdic.config.opcua import OpcUa
from rtdic.integrations.metrics import MetricsLink
from rtdic.integrations.mqtt import MqttLink
from rtdic.integrations.opcua_nodes import SnapshotNodes
from rtdic.messaging.mqtt_connection import PASSWORD_VARIABLE, USERNAME_VARIABLE
from rtdic.monitoring.alarms import Alarm, AlarmView, Limits, State
from rtdic.monitoring.health_evaluator import FieldSummary, HealthEvaluator, Now
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event, Quality, Signal, Snapshot, SnapshotStore, Value
from rtdic.workflows.signals import SignalCatalog
from tests.peers.mqtt import Mosquitto, wait_until
from tools.benchmarks.pipeline import find_free_port


def test_alarm_view_keys():
    view = AlarmView(State.LATCHED, False, True, False, True, 5.0)
    expected = {
        "state": "latched",
        "warning": False,
        "trip": True,
        "fault": False,
        "unacknowledged": True,
        "shelved_until": 5.0,
    }
    assert view.to_dict() == expected
    assert AlarmView.from_dict(expected) == view


def test_event_keys():
    expected = {"type": "notice", "severity": "info", "text": "a", "details": {"b": 1}, "time": 2.0}
    assert Event("notice", "info", "a", {"b": 1}, 2.0).to_dict() == expected


def test_progress_keys():
    progress = Progress(1, 2.0, 3, {"busy": 4}, 5, 6, 7, 8, 0.9, 10.0, 11.0, 12.0)
    expected = {
        "frame": 1,
        "time": 2.0,
        "measured": 3,
        "drops": {"busy": 4},
        "unrecorded": 5,
        "incomplete": 6,
        "valid": 7,
        "points": 8,
        "valid_share": 0.9,
        "rate": 10.0,
        "latency": 11.0,
        "skew": 12.0,
    }
    assert progress.to_dict() == expected
    assert Progress.from_dict(expected) == progress


def test_saved_alarm_state_is_warning_trip_and_shelving_time():
    alarm = Alarm(Limits("high", 1.0, 2.0))
    alarm.restore_state([4, 5, 100.0])
    assert alarm.get_saved_state() == [4, 5, 100.0]
    assert alarm.get_view(200.0).trip


def test_alarm_event_detail_keys():
    config = make_config(
        {
            "source": {"kind": "simulator"},
            "channels": {"load": {"kind": "simulator"}},
            "alarms": {"overload": {"channel": "load", "trip": 2}},
        }
    )
    signals = SignalCatalog(config)
    evaluator = HealthEvaluator(config, signals.all, signals.by_alarm, Progress())
    for frame in range(10):
        utc = 1.8e9 + frame / 100
        progress = Progress(frame=frame, time=utc, measured=frame + 1, valid_share=1.0)
        evaluator.evaluate_field(FieldSummary(progress, utc, utc, [(3.0, 0.0, None)]), Now(frame / 100, utc))
    details = [event.details for event in evaluator.events if event.type == "alarm"][-1]
    expected_keys = "alarm state warning trip fault unacknowledged shelved_until value frame exposed"
    assert list(details) == expected_keys.split()
    assert (details["alarm"], details["trip"], details["value"]) == ("overload", True, 3.0)


@pytest.fixture
def store():
    """A store with one signal and one alarm, whose snapshot never expires."""
    signal = Signal("tip", "u", "mm")
    store = SnapshotStore([signal], ["neck"], print)
    store.latest_snapshot = Snapshot(
        {signal: Value(1.0, 0.1, Quality.GOOD)},
        {"neck": AlarmView(State.NORMAL, fault=False)},
        None,
        Progress(frame=7, time=1.8e9, measured=7, drops={"busy": 1}),
        {"worker": 1},
        time.monotonic(),
    )
    return store


def test_mqtt_payload_keys(store, tmp_path, monkeypatch):
    monkeypatch.delenv(USERNAME_VARIABLE, raising=False)
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    expected_keys = {
        "health": "version healthy permit problem heartbeat frame time age host valid_until",
        "alarms": "version heartbeat frame time alarms valid_until",
        "values": "version heartbeat frame time values",
        "events": "version number type severity text details time",
    }
    with Mosquitto(tmp_path) as broker:
        subscriber = broker.subscribe()
        with closing(MqttLink(Mqtt(port=broker.port), store)) as link:
            link.publish_event(Event("notice", "info", "text"))
            wait_until(lambda: all(map(subscriber.get_latest, expected_keys)))
            payloads = {topic: subscriber.get_latest(topic) for topic in expected_keys}
    assert {topic: " ".join(payload) for topic, payload in payloads.items()} == expected_keys
    reading = {"value": 1.0, "sigma": 0.1, "unit": "mm", "quality": "good"}
    assert payloads["values"]["values"] == {"tip": {"u": reading}}
    alarm_keys = "state warning trip fault unacknowledged shelved_until"
    assert list(payloads["alarms"]["alarms"]["neck"]) == alarm_keys.split()


def test_opcua_node_ids(store):
    async def build_node_ids():
        server = InternalServer()
        await server.init()
        SnapshotNodes(server, store).create_nodes(
            OpcUa(secure=True, allow_rezero=True, allow_acknowledge=True)
        )
        return {node_id.to_string() for node_id in server.aspace.keys() if node_id.NamespaceIndex}  # noqa: SIM118

    expected_paths = """
        rtdic Healthy Problem Permit Heartbeat Frame Rezero Acknowledge
        Age Age/EngineeringUnits ValidShare ValidShare/EngineeringUnits
        Signals Signals/tip Signals/tip/u Signals/tip/u/EngineeringUnits
        Signals/tip/u/Sigma Signals/tip/u/Sigma/EngineeringUnits
        Alarms Alarms/neck Alarms/neck/State Alarms/neck/State/EnumStrings Alarms/neck/Warning
        Alarms/neck/Trip Alarms/neck/Fault Alarms/neck/Unacknowledged Alarms/neck/Permits
        Alarms/neck/Acknowledge
    """
    assert asyncio.run(build_node_ids()) == {f"ns=2;s={path}" for path in expected_paths.split()}


def test_metric_names_and_labels(store):
    with closing(MetricsLink(Metrics(port=find_free_port()), store)) as link:
        samples = [sample for family in link.collect() for sample in family.samples]
    expected_names_by_labels = {
        (): """
            healthy permit field_age_seconds frames_in_total frames_measured_total buffers_incomplete_total
            fields_unrecorded_total points points_valid valid_ratio skew_seconds
            latency_seconds_count latency_seconds_sum
        """,
        ("role",): "restarts_total",
        ("cause",): "frames_dropped_total",
        ("source", "name", "unit"): "signal_value signal_sigma signal_quality",
        ("alarm",): "alarm_state alarm_warning alarm_trip alarm_fault alarm_unacknowledged",
        ("le",): "latency_seconds_bucket",
        ("stage",): "stage_latency_seconds_count stage_latency_seconds_sum",
        ("stage", "le"): "stage_latency_seconds_bucket",
    }
    assert {(sample.name, tuple(sample.labels)) for sample in samples} == {
        (f"rtdic_{name}", labels)
        for labels, names in expected_names_by_labels.items()
        for name in names.split()
    }
