"""Spectra and their peaks, for histories with gaps, jitter, drift and noise."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rtdic
from rtdic.analysis.spectra import MAX_SAMPLE_COUNT, SampleBuffer
from tests.support import compute_rms
from tools.benchmarks.vibration import (
    DAMPING_RATIOS,
    FRAME_RATE,
    GAP_PATTERNS,
    count_false_peaks,
    find_beam_peaks,
    make_sample_times,
    run_trials,
    simulate_response,
)


def make_tone(times, frequency, amplitude=1.0):
    return amplitude * np.sin(2 * np.pi * frequency * times + 1)


@pytest.mark.parametrize("gaps", GAP_PATTERNS)
@pytest.mark.parametrize("frequency", [0.71, 44.4])
def test_gaps_cause_no_bias_and_no_false_peak(gaps, frequency, random):
    times = make_sample_times(gaps, random)
    spectrum = rtdic.spectrum(times + 1.8e9, simulate_response("tone", times, random, frequency))
    (peak,) = spectrum.peaks
    assert abs(peak.frequency - frequency) < min(4 * peak.frequency_sigma, 0.002 * frequency)
    assert peak.amplitude == pytest.approx(1, abs=0.01)
    assert spectrum.band()[0] == pytest.approx(1, abs=0.02)
    assert spectrum.amplitude.max() == pytest.approx(1, abs=0.1)
    assert np.isnan(peak.damping)
    assert peak.damping_bound * frequency < 0.001


@pytest.mark.parametrize("kind", ["decay", "late decay", "ambient"])
def test_the_errors_of_frequency_and_damping_match_their_sigmas(kind, random):
    peak_counts, frequency_error, frequency_sigma, damping, damping_sigma = run_trials(
        kind, "random", random, 16
    )
    resolved = np.isfinite(damping)
    assert list(peak_counts) == [1] * 16
    assert resolved.sum() >= 14
    assert 0.5 < compute_rms(frequency_error / frequency_sigma) < 1.6
    assert 0.5 < compute_rms(((damping - DAMPING_RATIOS[kind]) / damping_sigma)[resolved]) < 1.6


@pytest.mark.parametrize("kind", ["decay", "late decay", "ambient"])
def test_a_peak_has_the_amplitude_of_a_sinusoid_with_equal_rms(kind, random):
    times = make_sample_times("none", random)
    noiseless = simulate_response(kind, times, random, noise=0) - 3 - 0.02 * times
    (peak,) = rtdic.spectrum(times, noiseless + random.normal(0, 0.02, len(times))).peaks
    assert peak.amplitude == pytest.approx(np.sqrt(2) * compute_rms(noiseless), rel=0.06)


def test_a_short_ambient_history_gives_only_an_upper_bound_of_damping(random):
    times = make_sample_times("none", random, 600)
    peaks = [
        rtdic.spectrum(times, simulate_response("ambient", times, random, 4.0)).peaks[0] for _ in range(10)
    ]
    assert all(np.isnan(peak.damping) for peak in peaks)
    assert sum(peak.damping_bound > DAMPING_RATIOS["ambient"] for peak in peaks) >= 9


@pytest.mark.parametrize("gaps", GAP_PATTERNS)
def test_a_large_slow_motion_does_not_leak_into_weak_high_frequency_peaks(gaps, random):
    times = make_sample_times(gaps, random)
    slow_motion = 5 * np.exp(-(((times - 14) / 2) ** 2))
    values = slow_motion + make_tone(times, 21.7, 0.02) + make_tone(times, 22.2, 0.01)
    spectrum = rtdic.spectrum(times, values + random.normal(0, 0.002, len(times)))
    actual = np.array([(peak.frequency, 1000 * peak.amplitude) for peak in spectrum.peaks])
    assert actual == pytest.approx(np.array([(21.7, 20), (22.2, 10)]), rel=0.05)
    assert spectrum.band(15, 25)[0] == pytest.approx(np.hypot(0.02, 0.01), rel=0.05)


@pytest.mark.parametrize(
    "is_measured",
    [
        lambda frame: abs(frame - 1500) > 450,
        lambda frame: np.isin(frame % 5, (0, 2)),
        lambda frame: frame % 4 < 2,
    ],
)
def test_long_or_periodic_gaps_leave_one_peak_with_the_true_amplitude(is_measured, random):
    times = np.flatnonzero(is_measured(np.arange(3000))) / FRAME_RATE
    spectrum = rtdic.spectrum(times, simulate_response("tone", times, random, 27.13))
    (peak,) = spectrum.peaks
    assert peak.frequency == pytest.approx(27.13, rel=1e-3)
    assert peak.amplitude == pytest.approx(1, abs=0.04)
    assert spectrum.band(25, 29)[0] == pytest.approx(1, abs=0.04)


def test_random_times_and_few_cycles_do_not_bias_a_frequency(random):
    times = np.sort(random.uniform(0, 30, 3000))
    peaks = rtdic.spectrum(times, make_tone(times, 0.18) + make_tone(times, 10, 0.5)).peaks
    assert [peak.frequency for peak in peaks] == pytest.approx([0.18, 10], rel=1e-3)


def test_noise_drift_steps_and_constants_have_no_peak(random):
    assert count_false_peaks(np.array, random, 30) == 0
    assert count_false_peaks(lambda noise: noise.cumsum(1), random, 30) == 0
    times = make_sample_times("random", random)
    step = np.where(times > 11, 1.0, 0.0)
    for values in (np.zeros_like(times), np.full_like(times, 7.1), 3 * times, times**2, step):
        assert rtdic.spectrum(times, values).peaks == []


@settings(max_examples=15)
@given(st.integers(32, 300), st.floats(0, 0.5), st.floats(0, 0.5), st.integers(-9, 6), st.integers(0, 3))
def test_every_peak_has_finite_values(sample_count, frequency, jitter, exponent, noise_level):
    random = np.random.default_rng(sample_count)
    times = np.arange(sample_count) + random.uniform(-jitter, jitter, sample_count)
    noise = random.normal(0, noise_level / 9, sample_count)
    spectrum = rtdic.spectrum(times, 10.0**exponent * (make_tone(times, frequency) + noise))
    for peak in spectrum.peaks:
        assert 0 < peak.frequency <= spectrum.frequency[-1]
        assert np.isfinite([peak.frequency_sigma, peak.amplitude, peak.damping_bound]).all()


@pytest.mark.parametrize(
    ("times", "values", "message"),
    [
        (np.arange(50), np.zeros(49), "one value for each time"),
        (-np.arange(50), np.zeros(50), "in ascending order"),
        (np.arange(50), np.full(50, np.nan), "at least 32 valid values .* not 0"),
        (np.zeros(50), np.zeros(50), "at distinct times, not 1"),
        (np.append(np.arange(50), 1e12), np.zeros(51), "frames are missing"),
    ],
)
def test_an_invalid_history_is_rejected(times, values, message):
    with pytest.raises(rtdic.InputError, match=message):
        rtdic.spectrum(times, values)


@pytest.mark.parametrize("expected_frequency", [696, 1898])
def test_the_modes_of_a_real_beam_are_within_one_bin_despite_dropped_frames(expected_frequency, data, random):
    peaks = find_beam_peaks(0.8 * expected_frequency, 1.2 * expected_frequency, random.random(3750) > 0.1)
    assert len(peaks) >= 10
    assert all(abs(peak.frequency - expected_frequency) < 4 for peak in peaks)


def test_a_sample_buffer_is_bounded_and_is_cleared_when_the_clock_is_set_back():
    samples = SampleBuffer()
    for frame in range(2 * MAX_SAMPLE_COUNT):
        samples.add(frame / FRAME_RATE, 0)
    assert len(samples) <= 1.25 * MAX_SAMPLE_COUNT
    assert len(samples.get_rows()) == MAX_SAMPLE_COUNT
    samples.add(1, 2)
    assert samples.get_rows().tolist() == [[1, 2]]


def test_the_example_in_the_manual_gives_its_stated_result():
    (path,) = (Path(__file__).parents[2] / "docs").rglob("vibration.md")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", path.read_text(), re.DOTALL)[1], namespace)
    peak = namespace["peak"]
    assert (peak.frequency, peak.damping) == pytest.approx((3.3, 0.0096), rel=0.01)
