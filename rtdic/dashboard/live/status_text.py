"""Derives the texts that describe the state of a run from the live model."""

import math

from rtdic.dashboard.live.alarm_list import list_alarms
from rtdic.dashboard.live.model import LiveModel
from rtdic.monitoring.formatting import NO_VALUE_TEXT
from rtdic.monitoring.snapshot_store import Snapshot

STATISTIC_NAMES = ("fields/s", "latency", "valid", "dropped")
_PHASE_LABELS = {
    "set-up": "Setting up",
    "planning": "Planning…",
    "starting": "Starting…",
    "stopping": "Stopping…",
}


def is_permit_withheld(model: LiveModel, snapshot: Snapshot) -> bool:
    return model.phase == "measuring" and not model.is_unresponsive and not snapshot.permit


def describe_health(model: LiveModel, snapshot: Snapshot) -> tuple[str, str]:
    """Return the label of the status indicator, and its level in the style sheet."""
    if model.finish_event and not model.is_setting_up:
        return "Finished", "idle"
    phase = model.phase
    if phase != "measuring" and not model.is_unresponsive:
        return _PHASE_LABELS[phase], "idle"
    if model.is_stale:
        return "Stale", "stale"
    if not snapshot.healthy:
        return "Unhealthy", "unhealthy"
    return "Live", "idle" if is_permit_withheld(model, snapshot) else "live"


def format_statistics(model: LiveModel, snapshot: Snapshot) -> list[str]:
    """Return a text for each of `STATISTIC_NAMES`."""
    progress = snapshot.progress
    dropped_text = f"{progress.dropped:,}"
    if model.is_stale:
        return [NO_VALUE_TEXT, NO_VALUE_TEXT, NO_VALUE_TEXT, dropped_text]
    valid_share = progress.valid / max(progress.points, 1)
    return [f"{progress.rate:.1f}", f"{progress.latency * 1000:.0f} ms", f"{valid_share:.1%}", dropped_text]


def describe_problems(model: LiveModel, snapshot: Snapshot) -> tuple[str, str]:
    """Return the text of the banner, which is empty if there is no problem, and its level."""
    unrecorded_count = snapshot.progress.unrecorded
    errors = [
        list_alarms("Tripped", snapshot.alarms, "trip"),
        snapshot.problem if model.phase == "measuring" or model.is_unresponsive else model.status.fault,
        list_alarms("No valid data", snapshot.alarms, "fault") if snapshot.healthy else None,
        model.status.disk_fault,
        model.failure_text if model.phase == "set-up" else None,
        f"{unrecorded_count:,} fields were not recorded." if unrecorded_count else None,
    ]
    warnings = [
        list_alarms("Warning", snapshot.alarms, "warning"),
        list_alarms("Shelved", snapshot.alarms, "shelved"),
    ]
    return " ".join(filter(None, errors + warnings)), "error" if any(errors) else "warning"


def get_overlay_text(model: LiveModel, snapshot: Snapshot) -> str:
    """Return why the displayed field is not current, or an empty string if it is."""
    if model.finish_event:
        return "Finished"
    if model.is_setting_up and not model.is_unresponsive:
        return "Stopped"
    if model.phase == "stopping" and not model.is_unresponsive:
        return _PHASE_LABELS["stopping"]
    if model.is_stale:
        return f"Stale for {snapshot.age:.0f} s" if math.isfinite(snapshot.age) else "Stale"
    return "Stale picture" if model.is_picture_stale else ""
