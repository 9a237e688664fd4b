"""Vibration data for the run report and the dashboard: spectra, deflection shapes and their formatting."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rtdic.analysis.modes import Peak, ShapeFit
from rtdic.analysis.spectra import MAX_SAMPLE_COUNT, SampleBuffer, Spectrum, spectrum
from rtdic.config.rigs import SEAM_GAUGE_NAME
from rtdic.errors import DamageError, InputError
from rtdic.exports.quantities import iterate_scalars
from rtdic.messaging.messages import Message, Values
from rtdic.monitoring.snapshot_store import Signal
from rtdic.recording.reading import read_messages

_MAX_SIGNAL_COUNT = 40  # Bounds the memory. Signals of vibration gauges are stored even above this count.
_SHAPE_TOPIC_PREFIX = b"shapes"
_MAX_DECIMALS = 9


def encode_shape_topic(frequencies: Iterable[float]) -> bytes:
    """Return the topic by which the dashboard requests live deflection shapes at `frequencies`, in Hz."""
    words = [b"%r" % float(frequency) for frequency in sorted(frequencies)]
    return b" ".join([_SHAPE_TOPIC_PREFIX, *words])


def decode_shape_topic(topic: bytes) -> list[float]:
    """Return the frequencies in Hz of a topic from `encode_shape_topic`."""
    return [float(word) for word in topic.split()[1:]]


def get_vibration_inputs(config: Values) -> dict[str, tuple[str, str]]:
    """Return the (source, value name) that each vibration gauge analyses, by the gauge's name."""
    return {
        name: (gauge["channel"] if gauge["gauge"] is None else gauge["gauge"], gauge["value"])
        for name, gauge in config.get("gauges", {}).items()
        if "window" in gauge
    }


def is_spectrum_candidate(signal: Signal, config: Values) -> bool:
    """Return whether a spectrum of `signal` is useful.

    It is not for the outputs of vibration gauges, for a length, which duplicates the elongation, or for
    the seams, which describe the rigs and not the specimen.
    """
    if signal.source == SEAM_GAUGE_NAME and config.get("rigs"):
        return False
    return signal.source not in get_vibration_inputs(config) and signal.name != "length"


def format_with_sigma(value: float, sigma: float) -> str:
    """Format `value` and `sigma`, rounded to the second significant digit of `sigma`."""
    decimals = 1 - math.floor(math.log10(sigma)) if sigma else _MAX_DECIMALS
    decimals = min(max(decimals, 0), _MAX_DECIMALS)
    return f"{value:.{decimals}f} ± {sigma:.{decimals}f}"


def format_damping(peak: Peak) -> str:
    """Format the damping ratio as a percentage, or its upper bound if it was not resolved."""
    if math.isnan(peak.damping):
        return f"under {100 * peak.damping_bound:.2g}%"
    return f"{format_with_sigma(100 * peak.damping, 100 * peak.damping_sigma)}%"


class _Segment:
    """The samples of consecutive frames that have the same zero."""

    def __init__(self, zero: int) -> None:
        self.zero = zero
        self.times = SampleBuffer()
        self.signals = defaultdict[Signal, SampleBuffer](SampleBuffer)


class SignalHistories:
    """The signals of a recording's longest segment without a re-zero.

    Of a segment with more samples than a spectrum uses, only the end is stored.
    """

    def __init__(self, config: Values) -> None:
        self._config = config
        self._vibration_inputs = set(get_vibration_inputs(config).values())
        self._current_segment = _Segment(0)
        self._longest_segment = self._current_segment
        self._is_stored: dict[Signal, bool] = {}

    def add_readings(self, values: Values) -> None:
        """Add the gauges and channels of a field message or a reading message."""
        zero = values.get("zero", 0)
        if zero != self._current_segment.zero:
            self._current_segment = _Segment(zero)
        segment = self._current_segment
        time = values["time"]
        segment.times.add(time, 0)
        for _, source, name, unit, value in iterate_scalars(values):
            if unit is None:
                continue
            signal = Signal(source, name, unit)
            if signal not in self._is_stored:
                self._is_stored[signal] = self._should_store(signal)
            if self._is_stored[signal]:
                segment.signals[signal].add(time, value)
        if len(segment.times) >= min(len(self._longest_segment.times), MAX_SAMPLE_COUNT):
            self._longest_segment = segment

    def is_vibration_input(self, signal: Signal) -> bool:
        """Return whether a vibration gauge analyses `signal`."""
        return (signal.source, signal.name) in self._vibration_inputs

    def _should_store(self, signal: Signal) -> bool:
        if self.is_vibration_input(signal):
            return True
        has_capacity = sum(self._is_stored.values()) < _MAX_SIGNAL_COUNT
        return (
            has_capacity
            and not signal.name.endswith("_sigma")
            and is_spectrum_candidate(signal, self._config)
        )

    @property
    def time_range(self) -> tuple[float, float]:
        times = self._longest_segment.times.get_rows()[:, 0]
        return times[0], times[-1]

    def compute_spectrum(self, signal: Signal) -> Spectrum:
        if signal not in self._longest_segment.signals:
            raise InputError(
                f"There is no spectrum of {signal.source}: {signal.name}. "
                f"Only the first {_MAX_SIGNAL_COUNT} values of a recording get one."
            )
        times, values = self._longest_segment.signals[signal].get_rows().T
        return spectrum(times, values)

    def compute_spectra(self) -> dict[Signal, Spectrum]:
        """Return the spectra of the signals that have a peak, or that a vibration gauge analyses."""
        spectra = {}
        for signal in self._longest_segment.signals:
            with suppress(InputError):  # The signal's samples are not sufficient for a spectrum.
                signal_spectrum = self.compute_spectrum(signal)
                if signal_spectrum.peaks or self.is_vibration_input(signal):
                    spectra[signal] = signal_spectrum
        return spectra

    def fit_shapes(self, path: Path, frequencies: Iterable[float]) -> list[ShapeFit]:
        """Fit a deflection shape at each frequency in Hz, in another pass through the same segment."""
        fits = [ShapeFit(frequency) for frequency in frequencies]
        if not fits:
            return fits
        start_time, end_time = self.time_range
        for kind, values in _iterate_intact_messages(path):
            if (
                kind == "field"
                and values.get("zero", 0) == self._longest_segment.zero
                and start_time <= values["time"] <= end_time
            ):
                for fit in fits:
                    fit.add(values["time"], values["displacement"])
        return fits


def _iterate_intact_messages(path: Path) -> Iterator[Message]:
    """Ignore damage to the recording, because the caller has reported it already."""
    with suppress(DamageError):
        yield from (message for _, message in read_messages(path))


def read_histories(path: Path, config: Values) -> SignalHistories:
    histories = SignalHistories(config)
    for kind, values in _iterate_intact_messages(path):
        if kind in ("field", "reading"):
            histories.add_readings(values)
    return histories
