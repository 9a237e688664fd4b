"""Keeps rates and spectra continuous across a re-zero.

A signal such as a magnitude or a principal strain is not linear in the displacement, so no offset converts
its history to a new zero. Instead, fields are analysed against the old zero too, until the histories of the
new zero have filled their windows. Every rate and spectrum is thus computed from samples of a single zero.
"""

import math
from dataclasses import dataclass

from rtdic.config.settings import Config
from rtdic.field import Field, Reading
from rtdic.monitoring.snapshot_store import Signal
from rtdic.workflows.field_analysis import AnalysisResult, FieldAnalyser
from rtdic.workflows.vibration_gauges import VibrationGauges, get_vibration_settings

_MAX_ZEROS = 3  # analysed at once, which bounds the cost of frequent re-zeros
_SPECTRUM_DELAY = 1.0  # s allowed for a thread to compute a first spectrum


@dataclass
class _ZeroAnalysis:
    frame: int
    analysis: FieldAnalyser
    vibrations: VibrationGauges
    start_time: float = math.inf
    """The exposure time of the first field that it analysed."""


class ZeroOverlap:
    def __init__(self, config: Config, signals: list[Signal], frame: int, analysis: FieldAnalyser) -> None:
        self._config = config
        self._signals = signals
        self._vibration_gauges = get_vibration_settings(config)
        rate_windows = [alarm.rate_window for alarm in config.alarms.values() if alarm.kind == "rate"]
        spectrum_windows = [gauge.window + _SPECTRUM_DELAY for gauge in self._vibration_gauges.values()]
        # They add, because a rate alarm may monitor a vibration gauge.
        self._duration = max(rate_windows, default=0) + max(spectrum_windows, default=0)
        self._zeros: list[_ZeroAnalysis] = []
        self.set_zero(frame, analysis)

    @property
    def frame(self) -> int:
        """The frame of the current zero, or 0 for the reference."""
        return self._zeros[-1].frame

    def set_zero(self, frame: int, analysis: FieldAnalyser) -> None:
        del self._zeros[_MAX_ZEROS - 1 :]  # the newest has the shortest history
        self._zeros.append(_ZeroAnalysis(frame, analysis, VibrationGauges(self._config, self._signals)))

    def analyse_field(
        self, field: Field, time: float, extra_gauges: dict[str, Reading], channels: dict[str, Reading]
    ) -> dict[int, AnalysisResult]:
        """Return the findings by the frame of each zero in use, oldest first. The last is the current."""
        for zero in self._zeros:
            zero.start_time = min(zero.start_time, time)
        while len(self._zeros) > 1 and time - self._zeros[1].start_time >= self._duration:
            del self._zeros[0]
        findings = {}
        for zero in self._zeros:
            result = zero.analysis.analyse_field(field)
            result.gauges.update(extra_gauges)
            result.gauges.update(zero.vibrations.read(time, result.gauges | channels))
            findings[zero.frame] = result
        return findings

    def merge_gauges(
        self, findings: dict[int, AnalysisResult], channels: dict[str, Reading]
    ) -> dict[str, Reading]:
        """Return the gauges to publish. A vibration gauge is that of the newest zero that has a value."""
        gauges = dict(findings[self.frame].gauges)
        for name, gauge in self._vibration_gauges.items():
            input_name = gauge.gauge or gauge.channel or ""
            if (gauges | channels)[input_name].valid:
                readings = (result.gauges[name] for result in reversed(findings.values()))
                gauges[name] = next((reading for reading in readings if reading.valid), gauges[name])
        return gauges
