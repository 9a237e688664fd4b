"""Estimation of a reference image's noise and optimal gradient smoothing from its power spectrum."""

from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats, Image
from rtdic.correlation.reference.noise import (
    ROUNDING_VARIANCE,
    Noise,
    estimate_noise_from_flat_patches,
    sample_patterned_blocks,
)
from rtdic.correlation.solver.interpolation import (
    WHOLE_PIXEL_WEIGHTS,
    make_coefficient_filter,
    make_gaussian_taps,
)

DERIVATIVE = np.array([3, -32, 168, -672, 0, 672, -168, 32, -3]) / 840
"""The taps of the eighth-order central difference."""
_SMOOTHING_CANDIDATES = (0.0, 0.5, 0.7, 0.9, 1.2, 1.6, 2.0)  # Gaussian sigmas, px


class Texture(NamedTuple):
    """Noise statistics in grey levels squared, of the image after the spline's filter unless stated."""

    noise: float
    """The variance of the noise in a pixel."""
    raw_noise: float
    """The noise variance in the unfiltered image."""
    smoothing: float
    """The sigma in px of the Gaussian that turns the gradient into the weight gradient."""
    gradient_noise: float
    """The noise's contribution to the mean square of the gradient."""
    hessian_noise: float
    """The noise's contribution to the mean product of the weight gradient and the unsmoothed gradient."""
    noise_colour_factor: float
    """The displacement variance that the filtered noise causes, divided by that of equal white noise."""


def _compute_power_spectrum(blocks: Floats) -> Floats:
    """Return the blocks' mean power spectrum, scaled so that white noise has a power equal to its
    variance.
    """
    blocks = blocks - blocks.mean((1, 2), keepdims=True)
    window = np.hanning(blocks.shape[1] + 2)[1:-1]
    taper = np.outer(window, window)
    return np.asarray(np.mean(np.abs(np.fft.fft2(blocks * taper)) ** 2, axis=0) / np.sum(taper**2))


def _compute_frequency_response(taps: Floats, frequencies: Floats) -> Floats:
    return np.asarray(np.abs(np.exp(1j * np.outer(frequencies, np.arange(len(taps)))) @ taps))


def _estimate_block_noise(blocks: Floats, power: Floats) -> Noise:
    """Estimate the noise, with the power at the highest frequencies as its upper bound.

    A lens transmits the least pattern at those frequencies.
    """
    frequencies = np.abs(np.fft.fftfreq(len(power)))
    is_high_frequency = frequencies >= 0.75 * frequencies.max()
    return estimate_noise_from_flat_patches(
        blocks, max(float(power[np.ix_(is_high_frequency, is_high_frequency)].mean()), ROUNDING_VARIANCE)
    )


def estimate_noise(image: Image) -> Noise:
    """Estimate the noise from a single image."""
    (blocks,) = sample_patterned_blocks(image)
    return _estimate_block_noise(blocks, _compute_power_spectrum(blocks))


def estimate_texture(image: Image, prefilter: float) -> Texture:
    """Analyse the whole image, so that the result does not depend on which points are tracked.

    `prefilter` is the sigma in px of the Gaussian blur that tracking applies.
    """
    (blocks,) = sample_patterned_blocks(image)
    power = _compute_power_spectrum(blocks)
    frequencies = 2 * np.pi * np.fft.fftfreq(len(power))
    noise = _estimate_block_noise(blocks, power).variance
    pattern = np.maximum(power - noise, 0) + 1e-3 * noise

    def compute_2d_response(taps: Floats) -> Floats:
        response = _compute_frequency_response(taps, frequencies)
        return np.outer(response, response)

    filter_power = (
        compute_2d_response(np.convolve(make_coefficient_filter(prefilter), WHOLE_PIXEL_WEIGHTS)) ** 2
    )
    derivative_power = _compute_frequency_response(DERIVATIVE, frequencies) ** 2
    gradient = np.add.outer(derivative_power, derivative_power) / 2 * filter_power

    def compute_scatter(smoothing: float) -> float:
        weight = compute_2d_response(make_gaussian_taps(smoothing))
        variance = np.sum(gradient * filter_power * weight**2 * (2 * pattern + noise))
        return float(np.sqrt(variance) / np.sum(gradient * weight * pattern))

    # Smoothing also speeds up convergence and reduces bias, so use the largest that adds under 1% of
    # scatter.
    min_scatter = min(map(compute_scatter, _SMOOTHING_CANDIDATES))
    smoothing = max(
        candidate for candidate in _SMOOTHING_CANDIDATES if compute_scatter(candidate) <= 1.01 * min_scatter
    )
    weight = compute_2d_response(make_gaussian_taps(smoothing))
    weight_gradient = gradient * weight**2
    colour = (
        np.sum(weight_gradient * filter_power * (pattern + noise / 2))
        / np.sum(weight_gradient * (pattern + noise))
        / filter_power.mean()
    )
    return Texture(
        noise=float(noise * filter_power.mean()),
        raw_noise=noise,
        smoothing=smoothing,
        gradient_noise=float(noise * gradient.mean()),
        hessian_noise=float(noise * np.mean(gradient * weight)),
        noise_colour_factor=float(colour),
    )
