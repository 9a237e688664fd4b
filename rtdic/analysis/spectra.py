"""The amplitude spectrum of a time history with gaps and jitter, and its significant peaks."""

import math
from array import array
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from rtdic.analysis.modes import Peak
from rtdic.analysis.peak_detection import find_peak_candidates, make_taper
from rtdic.analysis.resampling import UniformHistory, estimate_frame_interval, resample_history
from rtdic.analysis.resonance import GAP_GAIN_SIGMA_DIVISOR, Resonance, fit_resonance
from rtdic.arrays import Floats
from rtdic.errors import InputError

MIN_SAMPLE_COUNT = 32
MIN_CYCLE_COUNT = 5
"""The number of cycles that a history needs for a peak to be distinguishable from drift."""
MAX_SAMPLE_COUNT = 2**17
"""The number of samples that a gauge, the dashboard or the report passes to one spectrum."""
_TAPER_FRACTION = 0.125
"""At each end of the history. A longer taper would suppress a free decay, and respond later to changes."""
_NOTCH_RATIO = 1.2
"""A peak's centre is in a notch if a nearby amplitude is higher by this factor. The value is empirical."""
_TRIM_RATIO = 1.25
"""A `SampleBuffer` may exceed its limit by this factor, so that it is not trimmed for each sample."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The result of `spectrum`. Amplitudes are from zero to peak, in the unit of the values.

    Attributes
    ----------
    frequency : ndarray, shape (F,)
        In Hz, from 0 to half the frame rate. It has two entries for each bin.
    amplitude : ndarray, shape (F,)
    resolution : float
        The width of one bin in Hz, which is 1 over the duration.
    """

    frequency: Floats
    amplitude: Floats
    resolution: float
    _history: UniformHistory = field(repr=False)

    @property
    def coverage(self) -> float:
        """The fraction of the frames that had a value, from the first value to the last."""
        return float(self._history.measured.mean())

    @cached_property
    def peaks(self) -> list[Peak]:
        """Up to 12 peaks, the strongest first."""
        return self.peaks_in(0, math.inf)

    def peaks_in(self, low: float, high: float, max_count: int = 12) -> list[Peak]:
        """Find the peaks in a frequency band.

        Parameters
        ----------
        low, high : float
            The limits of the band in Hz.
        max_count : int, default 12
            Only this many of the highest peaks are fitted.

        Returns
        -------
        list of Peak
            The strongest first.
        """
        resonances = self._fit_resonances(low / self.resolution, high / self.resolution, max_count)
        peaks = [self._make_peak(resonance) for resonance in resonances]
        in_band = [peak for peak in peaks if low <= peak.frequency <= high]
        return sorted(in_band, key=lambda peak: -peak.amplitude)

    def _fit_resonances(self, low_bin: float, high_bin: float, max_count: int) -> list[Resonance]:
        values = self._history.values
        candidates = find_peak_candidates(self._history)
        candidate_bins = np.array([candidate.bin for candidate in candidates])
        resonances: list[Resonance] = []
        for power, peak_bin, width in candidates:
            if len(resonances) >= max_count:
                break
            if not low_bin - width <= peak_bin <= high_bin + width:
                continue
            if any(resonance.explains_maximum(peak_bin, power) for resonance in resonances):
                continue
            midpoints = (candidate_bins + peak_bin) / 2
            bin_limits = (
                max(midpoints[candidate_bins < peak_bin], default=0),
                min(midpoints[candidate_bins > peak_bin], default=len(values) / 2),
            )
            fit = fit_resonance(values, peak_bin, width, bin_limits)
            if fit and not any(resonance.explains_maximum(fit.centre, power) for resonance in resonances):
                resonances.append(fit)
        return resonances

    def _make_peak(self, resonance: Resonance) -> Peak:
        range_bins = 16 + 8 * abs(resonance.half_width)  # These factors are empirical.
        low_bin = max(resonance.centre - range_bins, resonance.centre / 2)
        high_bin = resonance.centre + range_bins
        gap_gain = self._history.compute_gap_gain(low_bin, high_bin, np.ones(len(self._history.values)))
        return resonance.to_peak(self.resolution, self.coverage, gap_gain)

    def summit(self, peak: Peak) -> tuple[float, float]:
        """Find the frequency at which to fit the deflection shape of a peak.

        Random excitation makes a peak irregular. Its centre can then be in a notch, where other modes would
        dominate the shape. In that case the result is the frequency of the highest nearby amplitude.

        Parameters
        ----------
        peak : Peak

        Returns
        -------
        frequency : float
            In Hz.
        amplitude : float
            The highest amplitude of the spectrum within the peak's width.
        """
        distance = np.abs(self.frequency - peak.frequency)
        nearby = np.flatnonzero(distance <= np.fmax(peak.damping * peak.frequency, self.resolution))
        highest = nearby[self.amplitude[nearby].argmax()]
        is_in_notch = self.amplitude[highest] > _NOTCH_RATIO * self.amplitude[distance.argmin()]
        frequency = float(self.frequency[highest]) if is_in_notch else peak.frequency
        return frequency, float(self.amplitude[highest])

    def band(self, low: float = 0, high: float = math.inf) -> tuple[float, float]:
        """Compute the amplitude of one sinusoid that has all the power in a frequency band.

        Parameters
        ----------
        low, high : float
            The limits of the band in Hz. By default it is the whole spectrum.

        Returns
        -------
        amplitude : float
            The RMS in the band times the square root of 2. It includes the noise.
        sigma : float
            The standard deviation of `amplitude`.
        """
        in_band = (self.frequency >= low) & (self.frequency <= high)
        taper = make_taper(len(self._history.values), _TAPER_FRACTION)
        amplitude = math.sqrt(np.sum(self.amplitude[in_band] ** 2) / 2 / np.mean(taper**2))
        gap_gain = self._history.compute_gap_gain(low / self.resolution, high / self.resolution, taper)
        gap_sigma = amplitude * (gap_gain - 1) / GAP_GAIN_SIGMA_DIVISOR
        # Noise amplitudes have a Rayleigh distribution, whose median is sqrt(2 ln 2) sigma.
        noise_sigma = np.median(self.amplitude) / math.sqrt(2 * math.log(2) * self.coverage)
        return gap_gain * amplitude, math.hypot(noise_sigma, gap_sigma)


def spectrum(times: ArrayLike, values: ArrayLike) -> Spectrum:
    """Compute the amplitude spectrum of a time history.

    Parameters
    ----------
    times : array_like, shape (n,)
        In seconds, in ascending order. Frames can be missing, and the times can have jitter.
    values : array_like, shape (n,)
        NaN marks a value that is not valid.

    Returns
    -------
    Spectrum

    Raises
    ------
    InputError
        If the arrays are malformed, under 32 values are valid, or over 80% of the frames are missing.
    """
    times = np.asarray(times, float)
    values = np.asarray(values, float)
    if times.ndim != 1 or times.shape != values.shape:
        raise InputError(
            "A spectrum needs one value for each time, "
            f"but `values` has shape {values.shape} and `times` has shape {times.shape}."
        )
    if not np.isfinite(times).all() or (np.diff(times) < 0).any():
        raise InputError("A spectrum's times must be finite and in ascending order.")
    valid = np.isfinite(values)
    distinct_count = len(np.unique(times[valid]))
    if distinct_count < MIN_SAMPLE_COUNT:
        raise InputError(
            f"A spectrum needs at least {MIN_SAMPLE_COUNT} valid values at distinct times, "
            f"not {distinct_count}."
        )
    history = resample_history(times[valid], values[valid], estimate_frame_interval(times[valid]))
    count = len(history.values)
    amplitude = np.abs(fft.rfft(history.values * make_taper(count, _TAPER_FRACTION), 2 * count)) * 2 / count
    frequency = fft.rfftfreq(2 * count, history.interval)
    return Spectrum(frequency, amplitude, 1 / (count * history.interval), history)


class SampleBuffer:
    """The samples of a history from the last `duration` seconds, limited to `MAX_SAMPLE_COUNT`."""

    def __init__(self, duration: float = math.inf) -> None:
        self._duration = duration
        self._interleaved = array("d")
        self.last_time = -math.inf
        """The time of the latest sample."""

    def __len__(self) -> int:
        return len(self._interleaved) // 2

    def add(self, time: float, value: float) -> None:
        """Append a sample. If the clock was set back, discard all earlier samples."""
        if time < self.last_time:
            del self._interleaved[:]
        self._interleaved.extend((time, value))
        self.last_time = time
        if len(self) > _TRIM_RATIO * MAX_SAMPLE_COUNT:
            self.get_rows()

    def get_rows(self) -> Floats:
        """Discard the samples beyond the limits, and return the others as (n, 2) rows of time and value."""
        samples = np.array(self._interleaved).reshape(-1, 2)
        first_recent = int(np.searchsorted(samples[:, 0], self.last_time - self._duration))
        first_index = max(first_recent, len(samples) - MAX_SAMPLE_COUNT)
        del self._interleaved[: 2 * first_index]
        return samples[first_index:]
