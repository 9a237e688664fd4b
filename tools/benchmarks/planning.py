"""The accuracy of the error model's predictions, and the gain from the subset sizes that it chooses."""

import time

import numpy as np
from scipy import ndimage

import rtdic
from rtdic.correlation.reference.noise import Noise
from rtdic.planning import sizing
from rtdic.planning.checks import make_layout
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.simulation.tensile import tensile_test
from rtdic.sources.images import read_image
from tools.benchmarks import challenge
from tools.training.labels import add_noise, measure_rms_error

REAL_PATTERNS = {
    "D-specimen": ("stereo-d-specimen/images/GT4-0000_0.png", 800, 480),
    "static specimen": ("stereo-static-wrong-calibration/images/img_0000_0.png", 400, 280),
    "Sample 12": ("2d-challenge-sample12-open-hole/images/oht_cfrp_00.png", 80, 100),
    "fracture": ("2d-fracture-16bit/sequence/img_0000.png", 400, 300),
}
"""Real speckle patterns: an image, and the x and y of the top left corner of a patch in it."""
PATCH_SIZE = 240  # px
FADE_COLUMNS = {"a worn edge": (660, 720), "a gradual fade": (450, 900)}
"""The columns, in an image of 900, between which the contrast falls to one seventh."""
EXPOSURES = ((200, 2), (100, 4), (50, 8))
"""Contrast and noise, in grey levels."""


def predict_sigma(image, points, size, order, noise):
    layout = make_layout(image, points, size, order)
    curves = sizing.predict_error_curves(
        image, layout, sizing.resolve_noise(image, noise), sizing.load_model(None)
    )
    return curves.sigma[:, sizing.SIZES.tolist().index(size)]


def compare_on_real_pattern(name, contrast, sigma, draw_count=60):
    """Return the median ratio of predicted to observed scatter at subset 31, as a (2, 2) array.

    The rows are for known and for estimated noise. The columns are for orders 1 and 2.
    """
    path, x, y = REAL_PATTERNS[name]
    rng = np.random.default_rng(0)
    patch = read_image(challenge.DATA_DIRECTORY / path)[y : y + PATCH_SIZE, x : x + PATCH_SIZE].astype(float)
    low, high = np.percentile(patch, (1, 99))
    patch = 128 + contrast * ((patch - low) / (high - low) - 0.5)
    shifts = np.array([(0, 0), (0.25, -0.4), (0.5, 0.1)])
    spectrum = np.fft.fft2(patch)
    shifted_patches = [np.fft.ifft2(ndimage.fourier_shift(spectrum, shift[::-1])).real for shift in shifts]

    grid_points = rtdic.grid(patch.shape, 28, margin=30)
    points = np.vstack([grid_points, grid_points])
    orders = np.repeat([1, 2], len(grid_points))
    noise = Noise.from_sigma(sigma)
    image = add_noise(patch, noise, rng)
    observed = measure_rms_error(shifted_patches, shifts, noise, points, 31, orders, draw_count, rng)
    predicted = np.array([predict_sigma(image, points, 31, orders, known) for known in (sigma, None)])
    return np.nanmedian((predicted / observed).reshape(2, 2, -1), axis=2)


def compare_with_real_noise():
    """Return predicted over observed scatter on the D-specimen, with noise from 5 frames and from 1."""
    reference, *static_images = [
        read_image(challenge.DATA_DIRECTORY / f"stereo-d-specimen/images/GT4-000{frame}_0.png")
        for frame in range(6)
    ]
    points = rtdic.grid(reference.shape, 32, (300, 460, 1600, 670))
    tracker = rtdic.Tracker(reference, points, subset=31, order=1)
    displacements = np.array([tracker.track(image).displacement for image in static_images])
    # The specimen moves slightly in these frames, so a polynomial fit is subtracted.
    terms = np.polynomial.polynomial.polyvander2d(*(points.T / 1000), (3, 2))
    residuals = displacements - terms @ np.linalg.pinv(terms) @ displacements
    observed = np.sqrt(np.mean(residuals**2))
    return [
        np.sqrt(np.mean(predict_sigma(reference, points, 31, 1, noise) ** 2)) / observed
        for noise in (static_images, None)
    ]


def compare_on_uneven_pattern(name):
    """Return the RMS error with chosen sizes over that with one size of the same mean, and the mean in px."""
    speckle = Speckle((600, 900))
    rng = np.random.default_rng(0)
    true_shift = (0, 0.3)
    contrast = np.exp(np.interp(np.arange(900), FADE_COLUMNS[name], np.log((1, 1 / 7))))
    clean_reference = 0.5 + contrast * (speckle.cover(shift=(0, 0)) - 0.5)
    clean_image = 0.5 + contrast * (speckle.cover(shift=true_shift) - 0.5)
    points = rtdic.grid(speckle.shape, 20, margin=52)
    chosen_sizes = rtdic.choose_subsets(photograph(clean_reference, rng), points, 0.01).size
    uniform_size = int(np.mean(chosen_sizes)) | 1  # sizes must be odd
    errors = []
    for _ in range(6):
        reference = photograph(clean_reference, rng)
        image = photograph(clean_image, rng)
        trackers = [rtdic.Tracker(reference, points, size, order=1) for size in (chosen_sizes, uniform_size)]
        errors.append([tracker.track(image).displacement - true_shift for tracker in trackers])
    chosen_error, uniform_error = np.sqrt(np.nanmean(np.square(errors), axis=(0, 2, 3)))
    return chosen_error / uniform_error, np.mean(chosen_sizes)


def measure_sample14(**settings):
    """For L1, L3 and L5, yield u's RMS error, the valid and second-order fractions, and the median size."""
    reference, *deformed_images = challenge.read_image_set("2d-challenge-sample14/images")
    points = rtdic.grid(reference.shape, 10, challenge.SAMPLE14_ROI)
    true_u, _ = challenge.read_sample14_truth(points)
    for index, image in enumerate(deformed_images):
        tracker = rtdic.Tracker(reference, points, **settings)
        match = tracker.track(image)
        error = np.sqrt(np.nanmean((match.displacement[:, 0] - true_u[index]) ** 2))
        yield error, match.valid.mean(), np.mean(tracker.orders == 2), np.median(tracker.layout.sizes)


def _report_planning_time():
    """Compare the construction of a `StereoTracker` with default settings to the tracking of one frame."""
    scene = tensile_test((2048, 2048))
    rng = np.random.default_rng(0)
    reference_images, *image_pairs = [
        [photograph(scene.render(view, frame / 400), rng) for view in (0, 1)] for frame in range(7)
    ]
    points = rtdic.grid((2048, 2048), 14, (100, 240, 1950, 1810))
    timestamps = [time.perf_counter()]
    tracker = rtdic.StereoTracker(*reference_images, scene.rig, points)
    timestamps.append(time.perf_counter())
    for images in image_pairs:
        tracker.track(*images)
        timestamps.append(time.perf_counter())
    planning_seconds, *frame_seconds = np.diff(timestamps)
    yield (
        f"planning {len(points):,} points on 4 MP: {planning_seconds:.1f} s, "
        f"{planning_seconds / np.median(frame_seconds):.0f} pairs at {np.median(tracker.choice.size):.0f} px"
    )


def report():
    for name in FADE_COLUMNS:
        ratio, mean_size = compare_on_uneven_pattern(name)
        yield f"{name}: {1 - ratio:.0%} less scatter than one size of the same mean, {mean_size:.0f} px"
    yield from _report_planning_time()
    if not challenge.DATA_DIRECTORY.is_dir():
        yield f"the rest is skipped: the image sets are not at {challenge.DATA_DIRECTORY}"
        return
    for settings in ({}, {"subset": 63}, {"subset": 79, "order": 2}):
        error, valid, second_order, size = list(measure_sample14(**settings))[-1]
        yield (
            f"Sample 14 L5, {settings or 'defaults'}: u {error:.4f} px, {valid:.1%} valid, "
            f"{size:.0f} px, {second_order:.0%} of order 2"
        )
    yield "predicted over observed, orders 1 and 2, with the noise given | estimated:"
    for name in REAL_PATTERNS:
        for contrast, sigma in EXPOSURES:
            ratios = compare_on_real_pattern(name, contrast, sigma)
            text = " | ".join(f"{order1:.2f} {order2:.2f}" for order1, order2 in ratios)
            yield f"  {name}, contrast {contrast}, noise {sigma}: {text}"
    from_static, from_one = compare_with_real_noise()
    yield f"  D-specimen with its own noise: {from_static:.2f} from frames at rest, {from_one:.2f} from one"
