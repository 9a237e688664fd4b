"""Vibration gauges, which compute the spectrum of another gauge or of a channel over a sliding window."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rtdic.analysis.spectra import MAX_SAMPLE_COUNT, MIN_CYCLE_COUNT, MIN_SAMPLE_COUNT, SampleBuffer, spectrum
from rtdic.arrays import Floats
from rtdic.config.gauges import Vibration
from rtdic.config.settings import Config
from rtdic.config.sources import Files, Recorded
from rtdic.errors import InputError
from rtdic.field import Reading
from rtdic.monitoring.snapshot_store import Signal
from rtdic.recording.playback import Playback
from rtdic.sources.file_sequences import is_video
from rtdic.status import Status

# The values are empirical.
_UPDATE_INTERVAL_S = 0.25
_MIN_UPDATES_PER_WINDOW = 8  # for saved frames only
_MAX_UPDATES_PER_WINDOW = 50
_MAX_CPU_FRACTION = 0.05  # of one core, for the spectra of all gauges of a live run
_MIN_BAND_BIN_COUNT = 2
_MIN_WINDOW_FRACTION = 0.9  # that the samples must span
_DEFAULT_MAX_FREQUENCY_PER_RATE = (
    0.45  # without a band, peaks are searched up to 90% of the Nyquist frequency
)
_NYQUIST_TOLERANCE = 1.01
_PEAK_CANDIDATE_COUNT = 3
_MAX_RESULT_AGE_UPDATES = 3
_MAX_RESULT_AGE_WINDOWS = 0.25

_Estimate = tuple[float, float]
"""A value and its sigma."""


def get_vibration_settings(config: Config) -> dict[str, Vibration]:
    """Return the settings of the vibration gauges, by name."""
    return {name: gauge for name, gauge in config.gauges.items() if isinstance(gauge, Vibration)}


def get_vibration_units(config: Config, settings: Vibration, signals: list[Signal]) -> dict[str, str]:
    """Return the unit of each of the gauge's values, by key. `signals` are those that it may analyse.

    Raises `InputError` if the gauge could never be valid.
    """
    _check_source_has_times(config)
    _check_window_and_band(settings, config.source.frame_rate)
    if settings.gauge is None and settings.channel not in config.channels:
        raise InputError(f"There is no channel {settings.channel!r}.")
    if settings.gauge is not None and settings.gauge not in config.gauges:
        raise InputError(f"There is no gauge {settings.gauge!r}.")
    input_name = _get_input_name(settings)
    if input_name in get_vibration_settings(config):
        raise InputError(f"It cannot analyse {input_name!r}, which is a vibration gauge too.")
    input_units = {signal.name: signal.unit for signal in signals if signal.source == input_name}
    if settings.value not in input_units:
        raise InputError(f"Its `value` must be one of {', '.join(input_units)}.")

    if settings.kind == "damping":
        return {"damping": "1"}
    if settings.kind == "band":
        return {"amplitude": input_units[settings.value]}
    units = {"frequency": "Hz", "amplitude": input_units[settings.value]}
    if settings.nominal:
        units["shift"] = "1"
    return units


def _get_input_name(settings: Vibration) -> str:
    """Return the name of the gauge or channel that a vibration gauge analyses."""
    return settings.gauge or settings.channel or ""


def _check_source_has_times(config: Config) -> None:
    source = config.source
    if isinstance(source, Recorded) and Playback(source.path).first_field.clock == "frames":
        raise InputError("The recording has no times, so it has no frequencies in Hz.")
    if isinstance(source, Files) and source.frame_rate is None and not is_video(source.left):
        raise InputError("Saved images have no times, so no frequencies in Hz. Give source.frame_rate.")


def _check_window_and_band(settings: Vibration, frame_rate: float | None) -> None:
    low, high = settings.band or (0, math.inf)
    if settings.kind == "band":
        if (high - low) * settings.window < _MIN_BAND_BIN_COUNT:
            min_window = _MIN_BAND_BIN_COUNT / (high - low)
            raise InputError(
                f"Its band is under two bins wide. Give it a window of at least {min_window:.3g} s."
            )
    else:
        peak_frequency = settings.nominal or high
        if peak_frequency * settings.window < MIN_CYCLE_COUNT:
            min_window = MIN_CYCLE_COUNT / peak_frequency
            raise InputError(
                f"A peak needs {MIN_CYCLE_COUNT} cycles, so give it a window of over {min_window:.3g} s."
            )
    if not frame_rate:
        return
    max_frequency = high if settings.band else settings.nominal or 0
    if max_frequency > frame_rate / 2:
        raise InputError(
            f"{frame_rate:g} frames a second show nothing above {frame_rate / 2:g} Hz, "
            f"such as {max_frequency:g} Hz."
        )
    if not 2 * MIN_SAMPLE_COUNT <= settings.window * frame_rate <= MAX_SAMPLE_COUNT:
        raise InputError(
            f"At {frame_rate:g} frames a second, its window must be from "
            f"{2 * MIN_SAMPLE_COUNT / frame_rate:.3g} to {MAX_SAMPLE_COUNT / frame_rate:.3g} s."
        )


def _estimate_values(
    settings: Vibration, frame_rate: float, times: Floats, values: Floats
) -> list[_Estimate] | None:
    """Return the gauge's values in the order of its units, or None if the samples do not determine them.

    `frame_rate` is the source's nominal rate in frames/s, or 0 if it has none.
    """
    try:
        signal_spectrum = spectrum(times, values)
    except InputError:  # too few samples
        return None
    low, high = settings.band or (0, math.inf)
    # If every second frame is dropped, the samples have no gaps, but the upper half of the spectrum aliases.
    max_frequency = (
        high if settings.band else max(_DEFAULT_MAX_FREQUENCY_PER_RATE * frame_rate, settings.nominal or 0)
    )
    may_alias = max_frequency > _NYQUIST_TOLERANCE * signal_spectrum.frequency[-1]
    covered_duration = signal_spectrum.coverage / signal_spectrum.resolution
    if may_alias or covered_duration < settings.coverage * np.ptp(times):
        return None
    if settings.kind == "band":
        return [signal_spectrum.band(low, high)]
    peaks = signal_spectrum.peaks_in(low, high, _PEAK_CANDIDATE_COUNT)
    if not peaks:
        return None
    peak = peaks[0]
    if settings.kind == "damping":
        return [(peak.damping, peak.damping_sigma)] if math.isfinite(peak.damping) else None
    estimates = [(peak.frequency, peak.frequency_sigma), (peak.amplitude, peak.amplitude_sigma)]
    if settings.nominal:
        estimates.append((peak.frequency / settings.nominal - 1, peak.frequency_sigma / settings.nominal))
    return estimates


class _Result(NamedTuple):
    last_sample_time: float
    estimates: list[_Estimate] | None = None
    cpu_time: float = 0.0
    """The time that the computation took, in seconds."""


class _VibrationGauge:
    """One gauge. It computes its spectra in `executor`, or in the calling thread if that is None."""

    def __init__(
        self, config: Config, name: str, signals: list[Signal], executor: ThreadPoolExecutor | None
    ) -> None:
        all_settings = get_vibration_settings(config)
        self._settings = all_settings[name]
        self._executor = executor
        self._frame_rate = config.source.frame_rate or 0
        self._units = {signal.name: signal.unit for signal in signals if signal.source == name}
        self._interval_per_cpu_time = len(all_settings) / _MAX_CPU_FRACTION if executor else 0
        window = self._settings.window
        interval = (
            _UPDATE_INTERVAL_S if executor else min(_UPDATE_INTERVAL_S, window / _MIN_UPDATES_PER_WINDOW)
        )
        self._min_update_interval = max(interval, window / _MAX_UPDATES_PER_WINDOW)
        self._reset()

    def _reset(self) -> None:
        self._samples = SampleBuffer(self._settings.window)
        self._first_sample_time = math.inf
        self._last_update_time = -math.inf
        self._result = _Result(-math.inf)
        self._pending_result: Future[_Result] | None = None

    def read(self, sample_time: float, readings: dict[str, Reading]) -> Reading:
        """Add the input's sample at `sample_time`, in seconds, and return the most recent result."""
        if sample_time < self._samples.last_time:  # the host's clock was set back
            self._reset()
        window = self._settings.window
        input_reading = readings[_get_input_name(self._settings)]
        self._samples.add(sample_time, input_reading.value[self._settings.value])
        self._first_sample_time = min(self._first_sample_time, sample_time)
        if self._pending_result and self._pending_result.done():
            self._result = self._pending_result.result()
            self._pending_result = None

        interval = max(self._min_update_interval, self._interval_per_cpu_time * self._result.cpu_time)
        is_window_full = sample_time - self._first_sample_time >= window
        is_update_due = sample_time - self._last_update_time >= interval
        if is_window_full and is_update_due and not self._pending_result:
            self._start_update(sample_time)

        max_age = max(_MAX_RESULT_AGE_UPDATES * interval, _MAX_RESULT_AGE_WINDOWS * window)
        is_fresh = sample_time - self._result.last_sample_time <= max_age
        if not (input_reading.valid and is_fresh and self._result.estimates):
            status = Status.LOST if input_reading.valid else input_reading.status
            values = dict.fromkeys(self._units, math.nan)
            return Reading(status, values, dict(values), self._units)
        estimates = dict(zip(self._units, self._result.estimates, strict=True))
        values = {key: float(value) for key, (value, _) in estimates.items()}
        sigmas = {key: float(sigma) for key, (_, sigma) in estimates.items()}
        return Reading(Status.VALID, values, sigmas, self._units)

    def _start_update(self, sample_time: float) -> None:
        self._last_update_time = sample_time
        times, values = self._samples.get_rows().T
        is_short = np.ptp(times) < _MIN_WINDOW_FRACTION * self._settings.window
        if is_short and len(self._samples) < MAX_SAMPLE_COUNT:  # the frames have paused
            self._result = _Result(sample_time)
        elif self._executor:
            self._pending_result = self._executor.submit(self._compute_result, times, values)
        else:
            self._result = self._compute_result(times, values)

    def _compute_result(self, times: Floats, values: Floats) -> _Result:
        start_time = time.thread_time()
        estimates = _estimate_values(self._settings, self._frame_rate, times, values)
        return _Result(times[-1], estimates, time.thread_time() - start_time)


class VibrationGauges:
    """All vibration gauges of a run. With a live source they compute in a thread, so that no frame waits."""

    def __init__(self, config: Config, signals: list[Signal]) -> None:
        executor = ThreadPoolExecutor(1) if config.source.pacing == "live" else None
        self._gauges = {
            name: _VibrationGauge(config, name, signals, executor) for name in get_vibration_settings(config)
        }

    def read(self, sample_time: float, readings: dict[str, Reading]) -> dict[str, Reading]:
        """Return each gauge's reading, given the `readings` of the other gauges and of the channels."""
        return {name: gauge.read(sample_time, readings) for name, gauge in self._gauges.items()}
