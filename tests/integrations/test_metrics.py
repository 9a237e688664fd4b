import math
import socket
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import yaml

from rtdic.config.metrics import Metrics
from rtdic.errors import InputError, PortInUseError
from rtdic.integrations import metrics, metrics_server
from rtdic.integrations.metrics import MetricsLink
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Quality, Signal, Snapshot, SnapshotStore, Value
from tests.peers.prometheus import (
    CONFIG_DIRECTORY,
    Prometheus,
    check_metrics,
    http_get,
    read_health,
    read_sample,
    run_promtool,
)
from tools.benchmarks.pipeline import find_free_port

NAMES = ["neck", "", "a b", "a_b", 'é"\\\n{x}', "é\r", "\0", "\0\0", "n" * 5000]
SIGNALS = [Signal(name, "strain", "1") for name in NAMES]


def make_snapshot(measured=90):
    drops = {"busy": 7, "unpaired": 2, "outage": 1}
    return Snapshot(
        {signal: Value(index + 0.5, 0.01, Quality.GOOD) for index, signal in enumerate(SIGNALS)},
        {"necking": AlarmView(State.UNACKNOWLEDGED, trip=True, fault=False)},
        None,
        Progress(measured + 9, time.time(), measured, drops, 3, 4, 95, 100, 0.95, skew=2e-5),
        {"worker": 2},
        time.monotonic(),
    )


@pytest.fixture
def metrics_endpoint():
    store = SnapshotStore(SIGNALS, ["necking"], print)
    port = find_free_port()
    with closing(MetricsLink(Metrics(port=port), store)) as link:
        yield link, store, port


def test_prometheus_scrapes_metrics_for_the_dashboard_and_rules(metrics_endpoint, tmp_path):
    link, store, port = metrics_endpoint
    with Prometheus(tmp_path, port) as prometheus:
        check_metrics(port)
        for measured in range(1, 300):
            store.latest_snapshot = make_snapshot(measured)
            link.observe([0.001, 0.004, 0.0005, 0.0001])
            if prometheus.query("rate(rtdic_latency_seconds_count[1m]) > 0"):
                break
            time.sleep(0.1)
        check_metrics(port)
        prometheus.check_dashboard()
        assert prometheus.wait_for_alert("RtdicAlarmTripped")["alarm"] == "necking"
        values = {labels.get("source", ""): value for labels, value in prometheus.query("rtdic_signal_value")}
        assert values == {name: index + 0.5 for index, name in enumerate(NAMES)}


def test_each_rule_fires_only_on_its_condition(tmp_path):
    run_promtool("check", "config", CONFIG_DIRECTORY / "prometheus.yml")
    normal_series = {
        "up": "1x9",
        "rtdic_healthy": "1x9",
        "rtdic_alarm_trip": "0x9",
        "rtdic_alarm_fault": "0x9",
        "rtdic_alarm_state": "1x9",
        "rtdic_frames_in_total": "0+100x9",
        "rtdic_frames_dropped_total": "0+1x9",
        "rtdic_fields_unrecorded_total": "0x9",
        "rtdic_restarts_total": "1x9",
        "rtdic_skew_seconds": "0.0001x9",
    }
    cases = [
        (None, {}),
        (None, {"rtdic_alarm_fault": "1x9", "rtdic_alarm_state": "6x9"}),
        ("RtdicDown", {"up": "0x9"}),
        ("RtdicAbsent", {"up": "_x9"}),
        ("RtdicUnhealthy", {"rtdic_healthy": "0x9", "rtdic_alarm_fault": "1x9"}),
        ("RtdicAlarmTripped", {"rtdic_alarm_trip": "1x9"}),
        ("RtdicInstrumentFault", {"rtdic_alarm_fault": "1x9"}),
        ("RtdicDroppingFrames", {"rtdic_frames_dropped_total": "0+10x9"}),
        ("RtdicNotRecording", {"rtdic_fields_unrecorded_total": "0+1x9"}),
        ("RtdicRestarted", {"rtdic_restarts_total": "0 0 1x7"}),
        ("RtdicCameraSkew", {"rtdic_skew_seconds": "0.002x9"}),
    ]
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "2m"}
    tests = [
        {
            "interval": "15s",
            "input_series": [
                {"series": name + '{job="rtdic", instance="rig"}', "values": values}
                for name, values in (normal_series | changes).items()
            ],
            "promql_expr_test": [
                firing
                | {"exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []}
            ],
        }
        for alert, changes in cases
    ]
    document = {
        "rule_files": [str(CONFIG_DIRECTORY / "alert-rules.yml")],
        "evaluation_interval": "15s",
        "tests": tests,
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump(document))
    run_promtool("test", "rules", tmp_path / "test.yml")


def test_metrics_start_unhealthy_and_expire(metrics_endpoint):
    _, store, port = metrics_endpoint
    assert read_sample(port, "rtdic_healthy") == 0 and read_sample(port, "rtdic_frames_in_total") is None
    store.latest_snapshot = make_snapshot()
    assert read_health(port)
    expected = {
        "permit": 0,
        "frames_in_total": 100,
        "frames_measured_total": 90,
        "fields_unrecorded_total": 3,
        "buffers_incomplete_total": 4,
        "valid_ratio": 0.95,
        "skew_seconds": 2e-5,
        "signal_sigma": 0.01,
        "alarm_state": 2,
    }
    assert {name: read_sample(port, f"rtdic_{name}") for name in expected} == expected
    assert read_sample(port, "rtdic_frames_dropped_total", cause="unpaired") == 2
    assert read_sample(port, "rtdic_restarts_total", role="worker") == 2
    store.latest_snapshot = replace(
        make_snapshot(), problem="Too few points are valid.", expiry_time=time.monotonic() + 100
    )
    assert read_sample(port, "rtdic_valid_ratio") == 0.95
    store.latest_snapshot = replace(store.latest_snapshot, expiry_time=math.inf)  # as from saved images
    assert read_sample(port, "rtdic_valid_ratio") == 0.95
    store.latest_snapshot = replace(
        store.latest_snapshot.without_data("The run has ended."), expiry_time=time.monotonic() + 100
    )
    assert read_sample(port, "rtdic_valid_ratio") is None
    store.latest_snapshot = make_snapshot().without_data("A worker has died.")
    assert read_sample(port, "rtdic_valid_ratio") is None
    store.latest_snapshot = replace(make_snapshot(), expiry_time=0)
    assert not read_health(port) and math.isnan(read_sample(port, "rtdic_signal_value"))
    assert read_sample(port, "rtdic_signal_quality") == 0 and read_sample(port, "rtdic_valid_ratio") is None
    assert read_sample(port, "rtdic_alarm_trip") == read_sample(port, "rtdic_alarm_fault") == 1


def test_any_unit_is_a_label(metrics_endpoint):
    _, store, port = metrics_endpoint
    units = {"degC": 21.5, "": 1.25}
    values = {
        Signal("seams", f"in {unit}", unit): Value(value, 0, Quality.GOOD) for unit, value in units.items()
    }
    store.latest_snapshot = replace(make_snapshot(), values=values)
    assert {unit: read_sample(port, "rtdic_signal_value", unit=unit) for unit in units} == units


def test_latency_histogram_buckets(metrics_endpoint):
    link, _, port = metrics_endpoint
    for track in (0.002, 0.0021, 60, -1, math.nan):
        link.observe([0.001, track, 0, 0])
    buckets = ("0.001", "0.002", "5.0", "+Inf")
    counts = [read_sample(port, "rtdic_stage_latency_seconds_bucket", stage="track", le=le) for le in buckets]
    assert counts == [0, 1, 2, 3]
    assert read_sample(port, "rtdic_latency_seconds_sum") == pytest.approx(60.0071)


def test_non_loopback_host_requires_a_token(monkeypatch):
    store = SnapshotStore([], [], print)
    port = find_free_port()
    monkeypatch.delenv(metrics.TOKEN_VARIABLE, raising=False)
    with pytest.raises(InputError, match=metrics.TOKEN_VARIABLE):
        MetricsLink(Metrics(host="0.0.0.0", port=port), store)
    monkeypatch.setenv(metrics.TOKEN_VARIABLE, "sesame")
    with closing(MetricsLink(Metrics(port=port), store)):
        authorizations = ["", "Bearer ", "Bearer sesam", "Bearer sésame", "Basic sesame", "Bearer sesame"]
        assert [http_get(port, Authorization=authorization)[0] for authorization in authorizations] == [
            401
        ] * 5 + [200]
        assert http_get(port, "/", Authorization="Bearer sesame")[0] == 404
        with pytest.raises(PortInUseError):
            MetricsLink(Metrics(port=port), store)
    MetricsLink(Metrics(port=port), store).close()  # a replacement can bind the port immediately


def test_idle_clients_do_not_block_scrapes_and_are_disconnected(metrics_endpoint, monkeypatch, capfd):
    port = metrics_endpoint[2]
    monkeypatch.setattr(metrics_server, "_REQUEST_TIMEOUT", math.inf)
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 10)) for _ in range(40)]
        assert http_get(port)[0] == 200
        assert clients[0].recv(1) == b""
        monkeypatch.setattr(metrics_server, "_REQUEST_TIMEOUT", 0.1)
        assert clients[-1].recv(1) == b""
    assert capfd.readouterr().err == ""
