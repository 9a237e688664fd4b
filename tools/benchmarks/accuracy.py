"""Random and systematic error on simulated speckle, compared with the Cramer-Rao bound."""

from typing import NamedTuple

import numpy as np

import rtdic
from rtdic.simulation.speckle import Speckle, photograph

IMAGE_SIZE = 640  # px
SUBSET_SIZE = 31  # px
_TERM_COUNT_BY_ORDER = (1, 3, 6)
_QUANTIZATION_VARIANCE = 1 / 12
_DIFFERENCE_STEP = 0.02  # px, of the central difference that gives the pattern's gradient


class Scatter(NamedTuple):
    rms_error: float
    """In px."""
    bound_ratio: float
    """The RMS of the error divided by the Cramer-Rao bound."""
    sigma_ratio: float
    """The RMS of the error divided by the reported sigma."""
    valid: float
    """The fraction of valid points."""


def compute_cramer_rao_bound(speckle, points, contrast, noise, order):
    """Return the minimum standard deviation (N, 2) in px for two noisy images, from the true gradient."""
    gradients = [
        contrast * (speckle.cover(shift=-step) - speckle.cover(shift=step)) / (2 * _DIFFERENCE_STEP)
        for step in _DIFFERENCE_STEP * np.eye(2)
    ]
    y, x = np.mgrid[:SUBSET_SIZE, :SUBSET_SIZE].reshape(2, -1) - SUBSET_SIZE // 2
    terms = np.array([np.ones_like(x), x, y, x * x, x * y, y * y])[: _TERM_COUNT_BY_ORDER[order]]
    unit_variances = []
    for column, row in points.astype(int):
        jacobian = np.vstack([gradient[row + y, column + x] * terms for gradient in gradients])
        unit_variances.append(np.diag(np.linalg.inv(jacobian @ jacobian.T))[:: len(terms)])
    return np.sqrt(2 * (noise**2 + _QUANTIZATION_VARIANCE) * np.array(unit_variances))


def _compute_rms(values):
    return np.sqrt(np.nanmean(values**2))


def measure_scatter(radius, contrast, noise, order=1, run_count=4):
    """Measure the last frame of short sequences, each with its own reference and sub-pixel velocity."""
    speckle = Speckle((IMAGE_SIZE, IMAGE_SIZE), radius)
    rng = np.random.default_rng(1)
    points = rtdic.grid(speckle.shape, SUBSET_SIZE + 1, margin=24)
    errors = []
    sigmas = []
    for _ in range(run_count):
        reference = photograph(speckle.cover(), rng, noise, contrast)
        tracker = rtdic.Tracker(reference, points, SUBSET_SIZE, order)
        for shift in np.outer((1, 2, 3), rng.uniform(-0.4, 0.4, 2)):
            match = tracker.track(photograph(speckle.cover(shift=shift), rng, noise, contrast))
        errors.append(match.displacement - shift)
        sigmas.append(match.sigma)
    errors = np.array(errors)
    bound = compute_cramer_rao_bound(speckle, points, contrast, noise, order)
    return Scatter(
        _compute_rms(errors),
        _compute_rms(errors / bound),
        _compute_rms(errors / np.array(sigmas)),
        np.isfinite(errors).mean(),
    )


def measure_bias(radius, prefilter=0.0):
    """Return the largest mean error in px, over shifts in steps of 0.1 px."""
    speckle = Speckle((IMAGE_SIZE, IMAGE_SIZE), radius)
    rng = np.random.default_rng(2)
    points = rtdic.grid(speckle.shape, 16, margin=24)
    tracker = rtdic.Tracker(photograph(speckle.cover(), rng, 1), points, SUBSET_SIZE, prefilter=prefilter)
    max_bias = 0.0
    for shift in np.outer(np.arange(1, 11) / 10, (1, -1)):
        match = tracker.track(photograph(speckle.cover(shift=shift), rng, 1))
        mean_error = np.mean(match.displacement - shift, axis=0)
        max_bias = max(max_bias, np.abs(mean_error).max())
    return max_bias


def report():
    for radius, contrast, noise, order in [
        (2.25, 215, 2, 1),
        (2.25, 215, 2, 2),
        (1.5, 215, 2, 1),
        (2.25, 50, 8, 1),
        (4.5, 100, 4, 1),
        (4.5, 50, 8, 1),
    ]:
        result = measure_scatter(radius, contrast, noise, order)
        yield (
            f"{2 * radius:g} px spots, contrast {contrast}, noise {noise}, order {order}: "
            f"{result.rms_error:.4f} px, {result.bound_ratio:.2f}x the Cramer-Rao bound, "
            f"{result.sigma_ratio:.2f}x sigma, {result.valid:.1%} valid"
        )
    for radius, prefilter in [(4.5, 0), (2.25, 0), (1.5, 0), (1.0, 0), (1.0, 0.8)]:
        bias = measure_bias(radius, prefilter)
        yield f"bias, {2 * radius:g} px spots, prefilter {prefilter}: {bias:.4f} px"
