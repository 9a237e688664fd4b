"""Training rows: the features of simulated subsets, labelled with the RMS error of `rtdic.Tracker`."""

import cv2
import numpy as np

import rtdic
from rtdic.correlation.reference.noise import ROUNDING_VARIANCE, Noise
from rtdic.correlation.reference.texture import estimate_texture
from rtdic.planning import features
from tools.training import dissertation, patterns

_MIN_VALID_FRACTION = 0.8  # of a subset's noise draws
_EDGE_SUBSET_FRACTION = 1 / 8  # these may extend beyond the image, to represent trimmed subsets
_MIN_EDGE_DISTANCE = 3  # px


def add_noise(clean_image, noise, rng):
    """Return `clean_image` with random noise, quantized to 8 bits."""
    sigma = np.sqrt(noise.interpolate_variance(clean_image) - ROUNDING_VARIANCE, dtype=np.float32)
    noisy_image = clean_image + sigma * rng.standard_normal(clean_image.shape, np.float32)
    return np.rint(noisy_image).clip(0, 255).astype(np.uint8)


def measure_rms_error(clean_images, shifts, noise, points, sizes, orders, draw_count, rng):
    """Return the RMS error (N, 2) in px, over `draw_count` draws of the noise in both images.

    `clean_images` are displaced by `shifts`, and the first is the reference. The result is NaN for a point
    that is valid in too few draws.
    """
    errors = []
    for draw in range(draw_count):
        index = draw % len(shifts)
        tracker = rtdic.Tracker(add_noise(clean_images[0], noise, rng), points, sizes, orders)
        match = tracker.track(add_noise(clean_images[index], noise, rng))
        errors.append(match.displacement - shifts[index])
    valid_counts = np.isfinite(errors).sum(axis=0)
    rms_error = np.sqrt(np.nansum(np.square(errors), axis=0) / valid_counts.clip(1))
    return np.where(valid_counts >= _MIN_VALID_FRACTION * draw_count, rms_error, np.nan)


def _sample_noise(rng):
    """Return noise of 0.5 to 10 grey levels at mid-grey, which is constant or rises with the intensity."""
    variance = np.exp(2 * rng.uniform(np.log(0.5), np.log(10)))
    shot_noise_fraction = rng.choice([0, rng.uniform(0.5, 0.95)])
    variances = variance * np.array([1 - shot_noise_fraction, 1 + shot_noise_fraction]) + ROUNDING_VARIANCE
    return Noise(np.array([0.0, 255]), variances)


def _sample_subsets(subset_count, rng):
    """Return points, odd sizes that are log-uniform from 11 to 101 px, and orders from 0 to 2."""
    radii = np.rint(patterns.sample_log_uniform(rng, 4.6, 50.4, subset_count)).astype(int)
    may_be_trimmed = rng.random(subset_count) < _EDGE_SUBSET_FRACTION
    margins = (np.where(may_be_trimmed, 0, radii) + _MIN_EDGE_DISTANCE)[:, None]
    points = np.rint(rng.uniform(margins, patterns.IMAGE_SIZE - 1 - margins, (subset_count, 2)))
    orders = rng.integers(0, 3, subset_count)
    return points, 2 * radii + 1, orders


def make_rows(family, seed, subset_count, draw_count):
    """Return the columns for one pattern of `family`, with one row for each subset and direction.

    `ours` has the inputs of the error model, and `theirs` those of the dissertation's network. `formula` is
    the analytic prediction in px, and `scatter` is the label in px.
    """
    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    shifts = np.vstack([(0, 0), rng.uniform(-0.5, 0.5, (7, 2))])
    clean_images = patterns.render_shifted_images(family, rng, shifts)
    noise = _sample_noise(rng)
    points, sizes, orders = _sample_subsets(subset_count, rng)

    rms_error = measure_rms_error(clean_images, shifts, noise, points, sizes, orders, draw_count, rng)
    reference = add_noise(clean_images[0], noise, rng)
    inputs = features.extract_features(
        reference, None, estimate_texture(reference, 0.0), noise, points, sizes[:, None], orders
    )
    baseline_inputs = dissertation.extract_features(reference, noise.variance**0.5, points, sizes, orders)
    is_usable = np.isfinite(rms_error * inputs.formula[:, 0])
    return {
        "ours": inputs.values[:, 0][is_usable],
        "theirs": baseline_inputs[is_usable],
        "formula": inputs.formula[:, 0][is_usable],
        "scatter": rms_error[is_usable],
        "family": np.full(is_usable.sum(), patterns.get_family_name(family)),
    }
