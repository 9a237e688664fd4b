"""Estimation of the frame interval and of deflection shapes."""

import numpy as np
import pytest

import rtdic
from rtdic.analysis.resampling import estimate_frame_interval
from tests.support import compute_rms
from tools.benchmarks.vibration import FRAME_RATE, GAP_PATTERNS, make_sample_times


@pytest.mark.parametrize("gaps", GAP_PATTERNS)
def test_the_frame_interval_is_estimated_despite_gaps(gaps, random):
    assert estimate_frame_interval(make_sample_times(gaps, random)) == pytest.approx(
        1 / FRAME_RATE, rel=0.002
    )


def test_a_shape_is_fitted_despite_drift_dropped_frames_and_lost_points(random):
    expected = np.outer(np.sin(np.linspace(0.1, 5, 200)), (0.3, -1))
    loss_probability = np.r_[0.7, np.full(199, 0.2)]
    times = make_sample_times("jitter", random, 400)
    fit = rtdic.ShapeFit(17.3)
    for time in times:
        displacement = expected * np.cos(2 * np.pi * 17.3 * (time - times[0]) + 0.8) + 40 + 2 * time
        displacement[random.random(200) < loss_probability] = np.nan
        fit.add(1.8e9 + time, displacement + random.normal(0, 0.02, expected.shape))
    shape = fit.shape()
    assert np.isnan(shape.amplitude[0]).all()
    assert shape.phase[60, 0] == pytest.approx(0.8, abs=0.02)
    # The sign of a shape is arbitrary.
    error = min(
        (shape.deflection - expected, shape.deflection + expected), key=lambda option: compute_rms(option[1:])
    )
    assert compute_rms((error / shape.sigma)[1:]) == pytest.approx(1, abs=0.15)
    assert shape.sigma[1:].max() < 0.003


@pytest.mark.parametrize(
    ("frequency", "message"), [(0.1, "2 cycles"), (6, "are 10 a second"), (-1, "above 0")]
)
def test_a_frequency_that_the_fields_cannot_resolve_is_rejected(frequency, message):
    with pytest.raises(rtdic.InputError, match=message):
        fit = rtdic.ShapeFit(frequency)
        for frame in range(50):
            fit.add(frame / 10, [[0.0]])
        fit.shape()
