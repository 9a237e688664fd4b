import numpy as np
import pytest

import rtdic
from rtdic.correlation.reference.texture import estimate_texture
from rtdic.simulation.speckle import Speckle, photograph
from tests.correlation import float64_model
from tests.support import compute_rms
from tools.benchmarks.accuracy import measure_bias, measure_scatter


@pytest.mark.parametrize(
    ("size", "order", "shape", "prefilter", "bits"),
    [
        (15, 0, "square", 0.0, 8),
        (31, 1, "square", 0.0, 8),
        (33, 1, "circle", 1.0, 16),
        (41, 2, "square", 0.0, 12),
        (29, 2, "circle", 0.6, 8),
    ],
)
def test_kernel_agrees_with_the_float64_model(random, size, order, shape, prefilter, bits):
    speckle = Speckle((128, 160))
    motion = ([[1.01, 0.02], [-0.01, 0.99]] if order else np.eye(2), (0.4, -0.7))
    reference, image = (
        photograph(cover, random, bits=bits) for cover in (speckle.cover(), speckle.cover(*motion))
    )
    points = np.array([(40, 40), (120, 45), (75, 88)])
    tracker = rtdic.Tracker(reference, points, size, order, shape=shape, prefilter=prefilter)
    first = tracker.track(image)
    for _ in range(4):
        converged = tracker.track(image)
    smoothing = estimate_texture(reference, prefilter).smoothing
    for index, point in enumerate(points):
        guess = speckle.compute_displacement(point, *motion)
        expected, zncc = float64_model.solve_subset(
            reference, image, point, size, order, shape == "circle", prefilter, smoothing, guess
        )
        np.testing.assert_allclose(converged.displacement[index], expected, atol=2e-5)
        assert converged.zncc[index] == pytest.approx(zncc, abs=2e-6)
        assert np.all(np.abs(first.displacement[index] - expected) < 0.25 * first.sigma[index])


@pytest.mark.parametrize(
    ("radius", "contrast", "noise", "order"),
    [
        (2.25, 215, 2, 1),
        (1.5, 215, 2, 1),
        (2.25, 50, 8, 1),
        (4.5, 100, 4, 1),
        (2.25, 215, 2, 0),
        (2.25, 215, 2, 2),
    ],
)
def test_scatter_equals_the_cramer_rao_bound_and_sigma(radius, contrast, noise, order):
    result = measure_scatter(radius, contrast, noise, order)
    assert result.valid > 0.99
    assert 0.9 < result.bound_ratio < 1.1
    assert 0.85 < result.sigma_ratio < 1.15


@pytest.mark.parametrize("radius", [1.5, 2.25, 4.5])
def test_bias_over_subpixel_shifts_is_small(radius):
    assert measure_bias(radius) < 0.002


def test_prefilter_reduces_the_bias_of_an_aliased_pattern():
    assert measure_bias(1.0, prefilter=0.8) < measure_bias(1.0) / 2


@pytest.mark.parametrize(("size", "prefilter"), [(13, 0.0), (31, 1.0), (61, 0.0)])
def test_sigma_matches_the_error_for_other_sizes_and_with_a_prefilter(random, size, prefilter):
    speckle = Speckle((700, 700))
    reference = photograph(speckle.cover(), random)
    image = photograph(speckle.cover(shift=(0.3, 0.5)), random)
    match = rtdic.Tracker(reference, rtdic.grid((700, 700), 30, margin=40), size, prefilter=prefilter).track(
        image
    )
    assert match.valid.mean() > 0.99
    assert 0.85 < compute_rms(((match.displacement - (0.3, 0.5)) / match.sigma)[match.valid]) < 1.15
