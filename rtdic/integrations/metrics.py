"""Prometheus metrics, computed from the latest snapshot at each scrape."""

import itertools
import os
import threading
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from rtdic.config.metrics import Metrics
from rtdic.errors import InputError
from rtdic.integrations.metrics_server import ScrapeServer
from rtdic.messaging.tcp_listener import open_listener
from rtdic.monitoring.progress import LATENCY_STAGES
from rtdic.monitoring.snapshot_store import Event, Snapshot, SnapshotStore

TOKEN_VARIABLE = "RTDIC_METRICS_TOKEN"

_BUCKET_BOUNDS = (1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)  # s


class _Histogram:
    """A histogram for one writer thread. It omits the locks that dominate the cost of the library's."""

    def __init__(self) -> None:
        self._counts = [0] * (len(_BUCKET_BOUNDS) + 1)
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        if seconds >= 0:  # negative if the clock was set back
            self._counts[bisect_left(_BUCKET_BOUNDS, seconds)] += 1
            self.sum += seconds

    def get_buckets(self) -> list[tuple[str, float]]:
        return list(zip([*map(str, _BUCKET_BOUNDS), "+Inf"], itertools.accumulate(self._counts), strict=True))


def _create_family(
    name: str, help_text: str, samples: float | dict[Any, Any], labels: Sequence[str] = ()
) -> Metric:
    """Create a counter if `name` ends in "_total", otherwise a gauge.

    With `labels`, `samples` maps a label value, or a tuple of label values, to the sample.
    """
    family_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_class(f"rtdic_{name}", help_text, labels=labels)
    samples_by_label = samples if isinstance(samples, dict) else {(): samples}
    for key, value in samples_by_label.items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def _collect_health(snapshot: Snapshot) -> Iterator[Metric]:
    yield _create_family(
        "healthy", "1 while fresh fields with enough valid points are evaluated.", snapshot.healthy
    )
    yield _create_family("permit", "1 while healthy, with no trip and no instrument fault.", snapshot.permit)
    yield _create_family("field_age_seconds", "Time since the last field's exposure.", snapshot.age)
    yield _create_family("restarts_total", "Processes that were replaced.", snapshot.restarts, ["role"])


def _collect_progress(snapshot: Snapshot) -> Iterator[Metric]:
    progress = snapshot.progress
    if progress.frame < 0:  # zeros from a new monitor would look like a counter reset
        return
    yield _create_family("frames_in_total", "Frames that were measured or dropped.", progress.frame + 1)
    yield _create_family("frames_measured_total", "Frames that became fields.", progress.measured)
    yield _create_family("frames_dropped_total", "Frames that were not measured.", progress.drops, ["cause"])
    yield _create_family(
        "buffers_incomplete_total", "Camera buffers with parts missing.", progress.incomplete
    )
    yield _create_family(
        "fields_unrecorded_total", "Fields that the disk was too slow for.", progress.unrecorded
    )
    yield _create_family("points", "Published points that were valid in the reference.", progress.points)
    if snapshot.fresh:
        yield _create_family("points_valid", "Valid points in the last field.", progress.valid)
        yield _create_family(
            "valid_ratio", "Valid share of the reference's valid points.", progress.valid_share
        )
        yield _create_family(
            "skew_seconds", "Greatest recent time between the cameras' exposures.", progress.skew
        )


def _collect_signals(snapshot: Snapshot) -> Iterator[Metric]:
    labels = ["source", "name", "unit"]
    values = snapshot.values.items()
    help_text = "A gauge, channel or field statistic, in its unit. NaN while it is bad."
    yield _create_family("signal_value", help_text, {signal: value.value for signal, value in values}, labels)
    help_text = "The standard uncertainty of a signal, in its unit."
    yield _create_family("signal_sigma", help_text, {signal: value.sigma for signal, value in values}, labels)
    help_text = "0 bad, 1 good, 2 uncertain."
    yield _create_family(
        "signal_quality", help_text, {signal: value.quality for signal, value in values}, labels
    )


def _collect_alarms(snapshot: Snapshot) -> Iterator[Metric]:
    labels = ["alarm"]
    alarms = snapshot.alarms.items()
    help_text = "0 fault, 1 normal, 2 unacknowledged, 3 acknowledged, 4 returned, 5 latched, 6 shelved."
    yield _create_family("alarm_state", help_text, {name: view.state for name, view in alarms}, labels)
    help_text = "1 while the warning is active."
    yield _create_family("alarm_warning", help_text, {name: view.warning for name, view in alarms}, labels)
    help_text = "1 while the trip is active."
    yield _create_family("alarm_trip", help_text, {name: view.trip for name, view in alarms}, labels)
    help_text = "1 while the alarm's data is invalid or stale."
    yield _create_family("alarm_fault", help_text, {name: view.fault for name, view in alarms}, labels)
    help_text = "1 while the alarm waits to be acknowledged."
    yield _create_family(
        "alarm_unacknowledged", help_text, {name: view.unacknowledged for name, view in alarms}, labels
    )


class MetricsLink:
    """Serves the metrics over HTTP from a background thread."""

    def __init__(self, settings: Metrics, store: SnapshotStore) -> None:
        self._store = store
        self._stage_histograms = [_Histogram() for _ in LATENCY_STAGES]
        self._total_histogram = _Histogram()
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not token and not settings.is_loopback:
            raise InputError(
                f"Metrics on {settings.host} can be read from other hosts, so set {TOKEN_VARIABLE}."
            )
        listener = open_listener("metrics", settings.host, settings.port)
        self._server = ScrapeServer(listener, token, lambda: generate_latest(self))
        threading.Thread(target=self._server.serve_forever, args=[0.1], name="metrics", daemon=True).start()

    def observe(self, seconds: Sequence[float]) -> None:
        """Record the seconds that one field spent in each latency stage. Call it from one thread only."""
        for histogram, duration in zip(self._stage_histograms, seconds, strict=True):
            histogram.observe(duration)
        self._total_histogram.observe(sum(seconds))

    def collect(self) -> Iterator[Metric]:
        snapshot = self._store.get_snapshot()
        for collect_metrics in (_collect_health, _collect_progress, _collect_signals, _collect_alarms):
            yield from collect_metrics(snapshot)
        stages = HistogramMetricFamily("rtdic_stage_latency_seconds", "Time in each stage.", labels=["stage"])
        for stage, histogram in zip(LATENCY_STAGES, self._stage_histograms, strict=True):
            stages.add_metric([stage], histogram.get_buckets(), histogram.sum)
        yield stages
        help_text = "Time from a field's exposure to its alarms being known."
        yield HistogramMetricFamily(
            "rtdic_latency_seconds", help_text, self._total_histogram.get_buckets(), self._total_histogram.sum
        )

    def publish_event(self, event: Event) -> None:
        """Do nothing: Prometheus has no events."""

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
