"""Summarizes each field for the monitor, and sends the summaries in batches."""

from rtdic.config.settings import Config
from rtdic.field import Reading
from rtdic.messaging.outbox import Outbox
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.snapshot_store import Signal
from rtdic.pipeline.messages.common import StreamEnd
from rtdic.pipeline.messages.monitor import Counts, SignalSample, Summary, SummaryBatch
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.processes.collecting.field_processor import ProcessedField
from rtdic.pipeline.processes.timing import Clock
from rtdic.workflows.field_analysis import AnalysisResult
from rtdic.workflows.vibration_gauges import get_vibration_settings

BATCH_INTERVAL = 0.03
"""Seconds for which summaries can be delayed if no machine acts on them. Each message wakes a process."""


def _sample_signal(signal: Signal, findings: AnalysisResult, channels: dict[str, Reading]) -> SignalSample:
    source = signal.source
    value_name = signal.name
    reading = findings.gauges.get(source) or channels.get(source)
    is_statistic = reading is None
    if reading is None:  # a statistic of the whole field, named like "major_maximum"
        source, _, value_name = signal.name.rpartition("_")
        reading = findings.statistics[source]
    held_reading = findings.held_readings.get((is_statistic, source))
    held_value = held_reading.value[value_name] if held_reading else None
    return SignalSample(reading.value[value_name], reading.sigma[value_name], held_value)


class SummarySender:
    """A live run never waits for the monitor. Summaries are queued, because a late value can still trip."""

    def __init__(self, config: Config, signals: list[Signal], link: MessageSocket, clock: Clock) -> None:
        self._signals = signals
        self._link = link
        self._outbox = Outbox(link)
        self._clock = clock
        self._is_live = config.source.pacing == "live"
        self._is_urgent = bool(config.alarms or config.enabled_integrations.keys() - {"metrics"})
        self._essential_gauges: list[str] = []
        """The gauges of which any invalid one sets the valid share to 0."""
        if config.grid.gauges_only:
            self._essential_gauges = [
                name for name in config.gauges if name not in get_vibration_settings(config)
            ]
        self._batch: list[Summary] = []
        self._last_send_time = 0.0

    def add_field(self, processed: ProcessedField, stamp: Stamp, trace: Trace, counts: Counts) -> None:
        findings = processed.findings
        summary = Summary(
            stamp=stamp,
            trace=trace,
            zero_frame=processed.zero_frame,
            counts=counts,
            valid_share=findings.valid_share,
            signals=self._sample_signals(findings, processed.channels),
            values_by_zero=self._get_values_by_zero(processed),
            problem=processed.problem or self._describe_invalid_gauges(findings),
            missing_rig_reason=processed.missing_rig_reason,
        )
        self._batch.append(summary)
        if self._is_urgent or self._clock.monotonic() > self._last_send_time + BATCH_INTERVAL:
            self.flush()

    def flush(self) -> None:
        """Send the current batch, and retry the queued batches."""
        if self._batch:
            send = self._outbox.send if self._is_live else self._link.send
            send(SummaryBatch(self._batch).encode())
            self._batch = []
            self._last_send_time = self._clock.monotonic()
        self._outbox.flush()

    def drain(self) -> None:
        """Wait until the socket has accepted every summary."""
        self.flush()
        while not self._outbox.flush():
            self._clock.sleep(BATCH_INTERVAL)

    def send_end(self, end: StreamEnd) -> None:
        """Call `drain` first."""
        self._link.send(end.encode())

    def _sample_signals(self, findings: AnalysisResult, channels: dict[str, Reading]) -> list[SignalSample]:
        return [_sample_signal(signal, findings, channels) for signal in self._signals]

    def _get_values_by_zero(self, processed: ProcessedField) -> dict[int, list[float]]:
        if len(processed.findings_by_zero) == 1:
            return {}
        return {
            zero_frame: [sample.value for sample in self._sample_signals(findings, processed.channels)]
            for zero_frame, findings in processed.findings_by_zero.items()
        }

    def _describe_invalid_gauges(self, findings: AnalysisResult) -> str | None:
        names = [repr(name) for name in self._essential_gauges if not findings.gauges[name].valid]
        return f"These gauges are invalid: {', '.join(names)}." if names else None
