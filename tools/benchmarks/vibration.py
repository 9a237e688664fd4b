"""Frequency and damping against known truth, the peaks of a real beam, and the time for a spectrum."""

import time

import numpy as np
from scipy.signal import lfilter

from rtdic.analysis.spectra import spectrum
from tools.benchmarks.challenge import DATA_DIRECTORY

FRAME_RATE = 100.0  # frames per second
FRAME_COUNT = 3000
FREQUENCY = 12.34  # Hz
DAMPING_RATIOS = {"tone": 0.0, "decay": 0.004, "late decay": 0.01, "ambient": 0.015}
"""The damping ratio of each kind of simulated response."""
GAP_PATTERNS = ("none", "random", "every third", "bursts", "jitter")
"""The patterns of dropped frames."""
DROP_PROBABILITY = 0.1
BURST_FRAME_COUNT = 25
AMBIENT_OVERSAMPLING = 20
AMBIENT_SETTLING_TIME = 20  # s of excitation before the first frame

BEAM_PATH = DATA_DIRECTORY / "vibration-beam/signals/displacements_lk.npy"
BEAM_FRAME_RATE = 15_000  # frames per second
BEAM_FRAME_COUNT = 3750
BEAM_FREQUENCIES = (696, 1898)  # Hz


def make_sample_times(gap_pattern, rng, frame_count=FRAME_COUNT):
    """Return the times in seconds of the frames that `gap_pattern` does not drop."""
    frames = np.arange(frame_count)
    # All patterns draw the same random numbers, so that each is tested with the same signals.
    is_kept_by_pattern = {
        "none": np.ones(frame_count, bool),
        "random": rng.random(frame_count) > DROP_PROBABILITY,
        "every third": frames % 3 != 2,
        "bursts": np.repeat(
            rng.random(frame_count // BURST_FRAME_COUNT + 1) > DROP_PROBABILITY, BURST_FRAME_COUNT
        )[:frame_count],
        "jitter": rng.random(frame_count) > DROP_PROBABILITY,
    }
    jitter = rng.uniform(-0.2, 0.2, frame_count)
    if gap_pattern == "jitter":
        frames = frames + jitter
    return frames[is_kept_by_pattern[gap_pattern]] / FRAME_RATE


def simulate_response(kind, times, rng, frequency=FREQUENCY, noise=0.05):
    """Return the response of one mode with an amplitude of about 1, plus a linear trend and white noise."""
    pole = 2 * np.pi * frequency * (1j - DAMPING_RATIOS[kind])
    if kind == "ambient":
        fine_rate = AMBIENT_OVERSAMPLING * FRAME_RATE
        fine_times = np.arange(-AMBIENT_SETTLING_TIME, times[-1] + 1, 1 / fine_rate)
        excitation = rng.standard_normal(len(fine_times))
        fine_motion = lfilter([1], [1, -np.exp(pole / fine_rate)], excitation).imag
        motion = np.interp(times, fine_times, fine_motion / fine_motion.std() / np.sqrt(2))
    elif kind == "late decay":
        motion = np.exp(pole * np.maximum(times - times[-1] / 3, 0)).imag
    else:
        motion = np.exp(pole * times + 2j * np.pi * rng.random()).real
    return motion + 3 + 0.02 * times + noise * rng.standard_normal(len(times))


def run_trials(kind, gap_pattern, rng, trial_count):
    """Return a (5, N) array for the N trials in which a peak is found.

    The rows are the peak count, and of the strongest peak: the relative error of its frequency, the relative
    sigma of its frequency, its damping ratio, and the sigma of that.
    """
    rows = []
    for _ in range(trial_count):
        times = make_sample_times(gap_pattern, rng)
        true_frequency = FREQUENCY + rng.random()
        peaks = spectrum(times, simulate_response(kind, times, rng, true_frequency)).peaks
        if peaks:
            peak = peaks[0]
            relative_error = peak.frequency / true_frequency - 1
            relative_sigma = peak.frequency_sigma / true_frequency
            rows.append((len(peaks), relative_error, relative_sigma, peak.damping, peak.damping_sigma))
    return np.array(rows).T


def find_beam_peaks(min_frequency, max_frequency, kept_frames=slice(None)):
    """Return the strongest peak in a frequency band, for each point of the real beam that has one."""
    histories = np.load(BEAM_PATH)[:, kept_frames, 0]
    times = (np.arange(BEAM_FRAME_COUNT) / BEAM_FRAME_RATE)[kept_frames]
    peaks = []
    for history in histories:
        peaks += spectrum(times, history).peaks_in(min_frequency, max_frequency)[:1]
    return peaks


def count_false_peaks(filter_noise, rng, history_count):
    """Return the number of histories of pure noise that have a peak. `filter_noise` maps white noise."""
    sample_count = 1000
    histories = filter_noise(rng.standard_normal((history_count, sample_count)))
    histories[rng.random(histories.shape) < DROP_PROBABILITY] = np.nan
    times = np.arange(sample_count) / FRAME_RATE
    return sum(bool(spectrum(times, history).peaks) for history in histories)


def _compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def _describe_accuracy(kind, gap_pattern, rng, trial_count=60):
    peak_counts, error, sigma, damping, damping_sigma = run_trials(kind, gap_pattern, rng, trial_count)
    has_damping = np.isfinite(damping)
    line = (
        f"{kind}, gaps {gap_pattern}: found in {len(peak_counts)} of {trial_count}, "
        f"{np.sum(peak_counts - 1):.0f} false peaks; "
        f"frequency off by {_compute_rms(error):.4%} RMS, at most {np.abs(error).max():.4%}, "
        f"{_compute_rms(error / sigma):.1f} sigma; damping given in {has_damping.sum()}"
    )
    if has_damping.any():
        damping = damping[has_damping]
        sigmas = _compute_rms((damping - DAMPING_RATIOS[kind]) / damping_sigma[has_damping])
        line += (
            f", {damping.mean():.3%} ± {damping.std():.3%} for {DAMPING_RATIOS[kind]:.1%}, {sigmas:.1f} sigma"
        )
    return line


def _report_beam(rng):
    selections = {"all frames": slice(None), "10% dropped": rng.random(BEAM_FRAME_COUNT) > DROP_PROBABILITY}
    if not BEAM_PATH.exists():
        return
    for name, kept_frames in selections.items():
        for expected in BEAM_FREQUENCIES:
            peaks = find_beam_peaks(0.8 * expected, 1.2 * expected, kept_frames)
            frequencies = [peak.frequency for peak in peaks]
            damping = np.nanmedian([peak.damping for peak in peaks])
            yield (
                f"beam at {expected} Hz, {name}: at {len(peaks)} of 15 points, {min(frequencies):.1f} to "
                f"{max(frequencies):.1f} Hz; damping {damping:.2%}"
            )


def report():
    rng = np.random.default_rng(1)
    for kind in DAMPING_RATIOS:
        for gap_pattern in GAP_PATTERNS:
            yield _describe_accuracy(kind, gap_pattern, rng)
    noise_filters = {"white noise": np.array, "a random walk": lambda noise: noise.cumsum(1)}
    for name, filter_noise in noise_filters.items():
        yield f"{name}: a false peak in {count_false_peaks(filter_noise, rng, 500)} of 500"
    yield from _report_beam(rng)
    for frame_count in (1000, 10_000, 2**17):
        times = make_sample_times("random", rng, frame_count)
        values = simulate_response("tone", times, rng)
        start_time = time.thread_time()
        spectrum(times, values).peaks_in(0, FRAME_RATE, 3)
        yield f"{frame_count:,} frames with 10% dropped: {(time.thread_time() - start_time) * 1000:.0f} ms"
