"""Encodes snapshots for messages. Times are relative, because each host has its own monotonic clock."""

import time
from typing import Any

from rtdic.monitoring.alarms import AlarmView
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Quality, Signal, Snapshot, Value

REPORT_INTERVAL = 0.2  # maximum seconds between the monitor's reports


def encode_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "values": list(snapshot.values.items()),
        "alarms": {name: view.to_dict() for name, view in snapshot.alarms.items()},
        "problem": snapshot.problem,
        "progress": snapshot.progress.to_dict(),
        "restarts": snapshot.restarts,
        "age": snapshot.age,
        "fresh_for": snapshot.expiry_time - time.monotonic(),
        "stale": snapshot.stale,
    }


def decode_snapshot(values: dict[str, Any]) -> Snapshot:
    """The expiry is extended by `REPORT_INTERVAL`, because fields between two reports are not sent."""
    now = time.monotonic()
    return Snapshot(
        {
            Signal(*signal): Value(value, sigma, Quality(quality))
            for signal, (value, sigma, quality) in values["values"]
        },
        {name: AlarmView.from_dict(view) for name, view in values["alarms"].items()},
        values["problem"],
        Progress.from_dict(values["progress"]),
        values["restarts"],
        now - values["age"],
        now + values["fresh_for"] + REPORT_INTERVAL,
        values["stale"],
    )
