"""Holds the monitor's latest snapshot, shows the run's progress, and saves its frame counters."""

import math
from dataclasses import replace

from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Snapshot, SnapshotStore
from rtdic.pipeline.messages.dashboard import SignalSamples
from rtdic.pipeline.messages.reports import SnapshotReport
from rtdic.pipeline.state.files import decode_counters, encode_counters
from rtdic.pipeline.state.store import StateStore
from rtdic.pipeline.supervisor.phase import Services

_SAVE_INTERVAL = 1.0  # s
_MAX_RATE_TO_SAVE_EVERY_FIELD = 5.0  # fields/s, at which the monitor reports each field by itself


class ProgressTracker:
    def __init__(self, services: Services, store: StateStore) -> None:
        self._services = services
        self._store = store
        saved_progress = decode_counters(store.topics.get("progress", {}))
        self._saved_count = saved_progress.measured
        self._snapshots = SnapshotStore([], [], lambda _: None)
        self._snapshots.latest_snapshot = replace(self._snapshots.latest_snapshot, progress=saved_progress)
        self._next_save_time = -math.inf

    @property
    def progress(self) -> Progress:
        return self._snapshots.latest_snapshot.progress

    @property
    def measured_count(self) -> int:
        """The fields of this phase. Those from before a resume are not included."""
        return self.progress.measured - self._saved_count

    def get_snapshot(self) -> Snapshot:
        """It has no data if the monitor's last report is stale."""
        return self._snapshots.get_snapshot()

    def update_snapshot(self, report: SnapshotReport) -> bool:
        """Return whether a field has been measured since the previous report."""
        has_new_field = report.snapshot.progress.measured > self.progress.measured
        self._snapshots.latest_snapshot = report.snapshot
        if len(report.samples):
            self._services.dashboard.send(SignalSamples(list(report.snapshot.values), report.samples))
        if has_new_field:
            self._services.observer.show_progress(self.progress)
            is_slow = self.progress.rate < _MAX_RATE_TO_SAVE_EVERY_FIELD
            if is_slow or self._services.clock.monotonic() > self._next_save_time:
                self.save_counters()
        return has_new_field

    def save_counters(self) -> None:
        self._next_save_time = self._services.clock.monotonic() + _SAVE_INTERVAL
        self._store.store_topic("progress", encode_counters(self.progress))
