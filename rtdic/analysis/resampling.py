"""Resampling of a time history with gaps and jitter onto the uniform grid of its frames."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.errors import InputError

DYNAMIC_RANGE = 1e-4
"""Amplitudes below this fraction of the largest are treated as numerical error."""
_MIN_COVERAGE = 0.2
_MAX_PASS_COUNT = 60
_MAX_TAYLOR_TERM_COUNT = 11
_MAIN_LOBE_BINS = 4
"""The bins around 0 Hz that are not counted as side lobes, in the spectrum of the pattern of gaps."""
# The remaining constants are empirical.
_MIN_SIDE_LOBE_POWER = 0.02
_NOISE_FLOOR_FACTOR = 4
"""The passes end when the highest residual bin is at most this multiple of the median bin."""
_GAP_LIMITS = (1.7, 3.5, 8, math.inf)
"""In frame intervals: the longest gap that each refinement of the interval uses."""


def _refine_interval(gaps: Floats, interval: float) -> float:
    """Use ever longer gaps. The frames in a long gap can be counted only with an accurate interval."""
    for limit in _GAP_LIMITS:
        short_gaps = gaps[gaps < limit * interval]
        if len(short_gaps):
            interval = short_gaps.sum() / np.maximum(np.rint(short_gaps / interval), 1).sum()
    return float(interval)


def estimate_frame_interval(times: Floats) -> float:
    """Return the time from one frame to the next, from `times` with jitter and with many frames missing."""
    gaps = np.diff(times)
    gaps = gaps[gaps > 0]

    def compute_regularity(interval: float) -> float:
        """Return 1 if all gaps are multiples of `interval`, and about 0 if they are unrelated to it."""
        return float(np.mean(np.cos(2 * np.pi * gaps / interval)))

    # A run that measures under half of the frames never has two consecutive ones, so fractions are tried too.
    short_gap = float(np.quantile(gaps, 0.25))
    interval, *fractions = (_refine_interval(gaps, short_gap / divisor) for divisor in (1, 2, 3))
    regularity = compute_regularity(interval)
    if regularity < 0.5:  # The limits on regularity are empirical.
        best_fraction = max(fractions, key=compute_regularity)
        if compute_regularity(best_fraction) > 0.9:
            return best_fraction
    if regularity > 0.2:
        return interval
    # The times follow no grid, so the result is the mean gap without the long interruptions.
    return float(gaps[gaps < 8 * np.median(gaps)].mean())


class UniformHistory(NamedTuple):
    """A history with one value for each frame, and with its linear trend removed."""

    values: Floats
    interval: float
    """In seconds."""
    measured: Booleans
    """False for the frames whose value was filled in."""
    artifact_amplitude: float
    """The largest amplitude that the gaps or rounding can have caused."""

    def compute_gap_gain(self, low_bin: float, high_bin: float, taper: Floats) -> float:
        """Return a band's amplitude in the measured frames over that in all frames.

        It exceeds 1 if there is a long gap, because that is filled with too low an amplitude.
        """
        if self.measured.all():
            return 1.0
        transform = fft.rfft(self.values * taper)
        bins = np.arange(len(transform))
        in_band = (bins >= low_bin) & (bins <= high_bin)
        power = fft.irfft(transform * in_band, len(taper)) ** 2 + 1e-300
        measured_fraction = power[self.measured].sum() / power.sum()
        return math.sqrt(measured_fraction * (taper @ taper) / (self.measured @ taper**2))

    def compute_alias_power(self, power: Floats) -> Floats:
        """Return the `power` that periodic gaps would transfer into each bin, if they had not been filled."""
        count = len(self.values)
        side_lobes = np.abs(fft.fft(self.measured) / np.count_nonzero(self.measured)) ** 2
        in_main_lobe = np.abs(fft.fftfreq(count, 1 / count)) < _MAIN_LOBE_BINS
        side_lobes[(side_lobes < _MIN_SIDE_LOBE_POWER) | in_main_lobe] = 0
        return np.asarray(fft.rfft(fft.irfft(power, count) * fft.fft(side_lobes).real).real)


def resample_history(times: Floats, values: Floats, interval: float) -> UniformHistory:
    """Return `values` at multiples of `interval`. Raise `InputError` if too many frames are missing."""
    positions = (times - times[0]) / interval
    frames = np.rint(positions).astype(int)
    frame_count = frames[-1] + 1
    if len(times) < _MIN_COVERAGE * frame_count:
        raise InputError(
            f"Over {1 - _MIN_COVERAGE:.0%} of the frames are missing from this history: "
            f"it has {len(times):,} values for {frame_count:,} frames."
        )
    detrended = values - np.polynomial.Polynomial.fit(positions, values, 1)(positions)
    rounding_amplitude = 1e-9 * np.abs(values).max()
    delays = positions - frames
    if len(times) == frame_count and _compute_max_phase_error(delays) < DYNAMIC_RANGE:
        return UniformHistory(detrended, interval, np.bincount(frames) > 0, rounding_amplitude)
    filled, residual_amplitude = _fill_gaps(detrended, frames, delays, rounding_amplitude)
    return UniformHistory(
        filled, interval, np.bincount(frames) > 0, max(rounding_amplitude, residual_amplitude)
    )


def _compute_max_phase_error(delays: Floats) -> float:
    """Return the largest phase in radians that `delays`, in frames, cause at half the frame rate."""
    return float(np.pi * np.abs(delays).max())


def _fill_gaps(
    values: Floats, frames: Integers, delays: Floats, rounding_amplitude: float
) -> tuple[Floats, float]:
    """Fit sinusoids at the times `frames` + `delays`, the strongest first, and evaluate them at all frames.

    This is the CLEAN algorithm with many components in each pass. An alias is weaker than its source, and is
    subtracted with it, so it is never selected. Linear interpolation would attenuate high frequencies.
    Return the value at each frame, and the largest amplitude that was not fitted.
    """
    frame_count = frames[-1] + 1
    sample_counts = np.bincount(frames)
    measured_count = np.count_nonzero(sample_counts)
    weights = 1 / sample_counts[frames]
    fft_size = fft.next_fast_len(
        2 * frame_count, real=True
    )  # With padding, the history need not be periodic.

    # A Taylor series in the delay evaluates the sinusoids at the true times.
    max_phase_error = _compute_max_phase_error(delays)
    term_count = next(
        order
        for order in range(1, _MAX_TAYLOR_TERM_COUNT + 1)
        if max_phase_error**order / math.factorial(order) < DYNAMIC_RANGE
    )
    derivative = 2j * np.pi * fft.rfftfreq(fft_size)
    taylor_filters = np.array(
        [derivative**order / math.factorial(order) for order in range(term_count)], np.complex64
    )
    delay_powers = delays ** np.arange(term_count)[:, None]

    # Each pass selects the bins that are too high to be an alias of the highest. The margins are empirical.
    alias_ratio = np.abs(fft.rfft(sample_counts > 0, fft_size))[_MAIN_LOBE_BINS:].max() / measured_count
    selection_ratio = min(0.4 + 0.7 * alias_ratio, 0.95)

    model = np.zeros(len(derivative), complex)
    selected = np.zeros(len(derivative), bool)
    residual = values
    min_height = rounding_amplitude
    for pass_index in range(_MAX_PASS_COUNT):
        transform = fft.rfft(np.bincount(frames, weights * residual, fft_size).astype(np.float32))
        heights = np.abs(transform)
        max_height = heights.max()
        if pass_index == 0:
            min_height = max(min_height, DYNAMIC_RANGE * max_height)
        if max_height <= max(_NOISE_FLOOR_FACTOR * np.median(heights), min_height):
            break
        selected |= heights > selection_ratio * max_height
        taylor_terms = fft.irfft(taylor_filters * (transform * selected), fft_size)[:, frames]
        update = (taylor_terms * delay_powers).sum(axis=0)
        step_size = (update * weights) @ residual / ((update * weights) @ update)
        model = model + step_size * transform * selected
        residual = residual - step_size * update

    # The residual is 0 in the gaps, so it is scaled to keep its power.
    noise = np.bincount(frames, weights * residual) / math.sqrt(measured_count / frame_count)
    return fft.irfft(model, fft_size)[:frame_count] + noise, max_height / frame_count
