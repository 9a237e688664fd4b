"""The time that strain, an occlusion and reference updates add to a frame of the kernel benchmark."""

import time

import numpy as np

import rtdic
from rtdic.simulation.speckle import Speckle, photograph
from tools.benchmarks.kernel import SPECKLE, SUBSET_SIZE, WARM_UP_FRAME_COUNT, make_sequence

POINTS = rtdic.grid(SPECKLE.shape, 16, margin=48)
FIRST_OCCLUDED_FRAME = 4


def time_tracking(reference, images, **settings):
    """Return the seconds that a new tracker takes for each image."""
    tracker = rtdic.Tracker(reference, POINTS, subset=SUBSET_SIZE, order=1, **settings)
    durations = []
    for image in images:
        start_time = time.perf_counter()
        tracker.track(image)
        durations.append(time.perf_counter() - start_time)
    return np.array(durations)


def time_tracking_and_strain(reference, images):
    """Return the median seconds for tracking a frame, and for computing its strain."""
    tracker = rtdic.PlanarTracker(reference, None, POINTS, subset=SUBSET_SIZE, order=1)
    surface_strain = rtdic.SurfaceStrain(tracker.track(reference))
    durations = []
    for image in images:
        start_time = time.perf_counter()
        field = tracker.track(image)
        tracked_time = time.perf_counter()
        surface_strain.measure(field)
        durations.append((tracked_time - start_time, time.perf_counter() - tracked_time))
    return np.median(durations, axis=0)


def occlude_left_third(images, occluder):
    """The occluded region grows by one column in each frame."""
    for index, image in enumerate(images):
        if index < FIRST_OCCLUDED_FRAME:
            yield image
        else:
            width = round(image.shape[1] / 3) + index
            yield np.hstack([occluder[:, :width], image[:, width:]])


def render_changing_pattern(rng):
    """Yield 100 images, over which one third of the pattern is gradually replaced by another."""
    old_pattern = SPECKLE.cover()
    new_pattern = Speckle(SPECKLE.shape, seed=2).cover()
    for weight in np.arange(1, 101) / 300:
        yield photograph((1 - weight) * old_pattern + weight * new_pattern, rng)


def report():
    reference, frames = make_sequence()
    images = [image for image, _ in frames]
    rng = np.random.default_rng(5)

    frame_seconds, strain_seconds = time_tracking_and_strain(reference, images)
    yield f"strain: {strain_seconds / frame_seconds:.1%} of tracking its {len(POINTS):,} points in one camera"

    occluder = photograph(Speckle(SPECKLE.shape, 3.0, seed=1).cover(), rng)
    for live in (True, False):
        durations = time_tracking(reference, occlude_left_third(images, occluder), live=live)
        ratios = durations[FIRST_OCCLUDED_FRAME:] / frame_seconds
        yield (
            f"a third occluded, {'live' if live else 'from files'}: {ratios[0]:.2f}x a frame at first, "
            f"then {np.median(ratios[1:]):.2f}x, at most {ratios.max():.2f}x"
        )

    ratios = time_tracking(reference, render_changing_pattern(rng))[WARM_UP_FRAME_COUNT:] / frame_seconds
    yield (
        f"a changing pattern, with reference updates: {np.median(ratios):.2f}x a frame, "
        f"at most {ratios.max():.2f}x"
    )
    ratios = time_tracking(reference, images[:5], references="every-frame") / frame_seconds
    yield f"a new reference in every frame: {np.median(ratios):.1f}x a frame"
