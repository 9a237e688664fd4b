"""The keys of `rtdic status --json` and of the JSON log, which users' scripts read."""

import json
import time

from rtdic.cli.control import create_status_document, show_status
from rtdic.cli.terminal import TerminalObserver
from rtdic.monitoring.alarms import AlarmView
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event, Signal, Snapshot, Value
from rtdic.pipeline.messages.dashboard import ProcessInfo, Status

PROGRESS_KEYS = "frame time measured drops unrecorded incomplete valid points valid_share rate latency skew"
STATUS_KEYS = (
    f"healthy problem permit age {PROGRESS_KEYS} dropped restarts values alarms "
    "phase recording recording_images disk_fault processes other_runs"
)


def test_the_status_has_its_documented_keys():
    snapshot = Snapshot({Signal("tip", "u", "mm"): Value()}, {"neck": AlarmView()})
    processes = ProcessInfo("monitor", 0, 7), ProcessInfo("worker", 1, 8, "a", "10.0.0.2")
    document = create_status_document(Status(snapshot, "measuring", processes=processes), [9])
    assert list(document) == STATUS_KEYS.split()
    assert document["values"] == [
        {"source": "tip", "name": "u", "unit": "mm", "value": None, "sigma": None, "quality": "bad"}
    ]
    assert document["alarms"]["neck"] == {
        "state": "fault",
        "warning": False,
        "trip": False,
        "fault": True,
        "unacknowledged": False,
        "shelved_until": None,
    }
    assert document["processes"] == [
        {"role": "monitor", "index": 0, "pid": 7},
        {"role": "worker", "index": 1, "rig": "a", "pid": 8, "host": "10.0.0.2"},
    ]


def test_the_status_has_the_same_keys_without_a_run(capsys):
    assert not show_status(None, as_json=True)
    document = json.loads(capsys.readouterr().out)
    assert list(document) == STATUS_KEYS.split()
    assert document["phase"] is None and "not running" in document["problem"]


def test_log_lines_have_their_documented_keys(capsys, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    observer = TerminalObserver(as_json=True, browse=False, control_key=None)
    observer.show_event(Event("fault", "error", "Fault: no frames.", {"role": "acquisition"}, 0.25))
    observer.show_progress(Progress(measured=2))
    event, progress = map(json.loads, capsys.readouterr().out.splitlines())
    assert event == {
        "time": "1970-01-01T00:00:00.250+00:00",
        "severity": "error",
        "type": "fault",
        "text": "Fault: no frames.",
        "role": "acquisition",
    }
    assert list(progress) == ["time", "severity", "type", "text", "progress"]
    assert list(progress["progress"]) == PROGRESS_KEYS.split()
