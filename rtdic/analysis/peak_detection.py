"""Detection of the bins at which a power spectrum has a significant peak.

Numerical factors without a stated origin are empirical.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, special

from rtdic.analysis.resampling import DYNAMIC_RANGE, UniformHistory
from rtdic.arrays import Floats

_FALSE_ALARM_PROBABILITY = 1e-3
"""The probability that noise gives a peak anywhere in the spectrum, at one smoothing width."""
_MIN_CONTRAST = 4
"""A peak's power over that of its flanks. A lower maximum is attributed to coloured noise."""
_MIN_FLANK_BINS = 33
_MIN_VALLEY_DEPTH = 100
"""The lower peak's power over that between two close peaks, for them to count as separate."""
_MAX_CANDIDATE_COUNT = 200
_HANN_INDEPENDENT_FRACTION = 0.55
"""The effective fraction of the bins that are statistically independent with a Hann taper."""


class PeakCandidate(NamedTuple):
    power: float
    bin: int
    width: int
    """The number of bins over which `power` is averaged."""


def make_taper(count: int, end_fraction: float) -> Floats:
    """Return a Tukey window with a mean of 1 that tapers `end_fraction` at each end. 0.5 gives Hann."""
    end_distance = np.minimum(np.arange(count), np.arange(count, 0, -1)) / count
    taper = np.sin(np.pi / 2 * np.minimum(end_distance / end_fraction, 1)) ** 2
    return np.asarray(taper / taper.mean())


def find_peak_candidates(history: UniformHistory) -> list[PeakCandidate]:
    """Return one candidate for each separate peak, the highest first."""
    count = len(history.values)
    # A free decay is clearest without a taper. A weak tone beside a strong one is clearest with a taper.
    untapered_power, tapered_power = (
        np.abs(fft.rfft(history.values * taper) * 2 / count) ** 2 for taper in (1, make_taper(count, 0.5))
    )
    candidates = _find_significant_maxima(untapered_power, 1, history)
    candidates += _find_significant_maxima(tapered_power, _HANN_INDEPENDENT_FRACTION, history)

    # One noisy resonance has many maxima. Only the highest of them is retained.
    separate: list[PeakCandidate] = []
    for candidate in sorted(candidates, reverse=True)[:_MAX_CANDIDATE_COUNT]:
        if all(_are_separate(higher, candidate, tapered_power) for higher in separate):
            separate.append(candidate)
    return separate


def _find_significant_maxima(
    power: Floats, independent_fraction: float, history: UniformHistory
) -> list[PeakCandidate]:
    """Return the maxima that are significantly above both of their flanks, at any smoothing width."""
    bin_count = len(power)
    alias_power = history.compute_alias_power(power)
    min_background = max(history.artifact_amplitude**2 / 2, DYNAMIC_RANGE**2 * power.max())
    candidates = []
    width = 1
    while width == 1 or 16 * width < bin_count:
        smoothed = ndimage.uniform_filter1d(power, width)
        guard_bins = 2 * width
        flank_bins = max(6 * width + 1, _MIN_FLANK_BINS)
        medians = ndimage.median_filter(np.pad(power, guard_bins + flank_bins, "reflect"), flank_bins)
        lower_flank = medians[flank_bins // 2 :][:bin_count]
        upper_flank = medians[2 * guard_bins + 3 * flank_bins // 2 + 1 :][:bin_count]
        background = np.maximum(np.maximum(lower_flank, upper_flank), min_background)

        # The ratio of two mean powers has an F distribution. The median of noise power is ln 2 of its mean.
        peak_freedom = max(2 * width * independent_fraction, 2)
        flank_freedom = 1.4 * flank_bins * independent_fraction
        critical_ratio = special.fdtri(peak_freedom, flank_freedom, 1 - _FALSE_ALARM_PROBABILITY / bin_count)
        threshold = max(critical_ratio, _MIN_CONTRAST) / math.log(2)

        is_peak = smoothed == ndimage.maximum_filter1d(smoothed, 2 * guard_bins + 1)
        is_peak &= smoothed > ndimage.uniform_filter1d(alias_power, width)
        is_peak &= smoothed > threshold * background
        for peak_bin in np.flatnonzero(is_peak):
            # Drift gives a maximum near 0 Hz whose lower flank exists only in the reflected padding.
            lower_power = power[
                max(peak_bin - guard_bins - flank_bins, 1) : max(peak_bin - guard_bins + 1, 0)
            ]
            has_flanks = len(lower_power) > 1 and peak_bin < bin_count - 2
            if has_flanks and smoothed[peak_bin] > threshold / 2 * np.median(lower_power):
                candidates.append(PeakCandidate(smoothed[peak_bin], int(peak_bin), width))
        width *= 3
    return candidates


def _are_separate(higher: PeakCandidate, lower: PeakCandidate, power: Floats) -> bool:
    """Return whether two candidates are far apart, or the middle third between them is a deep minimum."""
    distance = abs(higher.bin - lower.bin)
    if distance > 12 + 2 * (higher.width + lower.width):
        return True
    first_bin = min(higher.bin, lower.bin)
    valley = power[first_bin + (distance + 2) // 3 : first_bin + 2 * distance // 3 + 1]
    return bool(distance > max(3, lower.width) and valley.mean() < lower.power / _MIN_VALLEY_DEPTH)
