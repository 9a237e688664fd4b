import numpy as np
import pytest
from scipy import ndimage

import rtdic
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.simulation.tensile import tensile_test
from tests.support import compute_rms, render_image_pair
from tools.benchmarks import planning

SPECKLE = Speckle((400, 600))
POINTS = rtdic.grid(SPECKLE.shape, 12, margin=30)


@pytest.mark.parametrize(
    ("step", "noise", "contrast"), [(5, 2, 215), (16, 2, 215), (40, 2, 215), (12, 8, 50)]
)
def test_rigid_shift_keeps_first_order(random, step, noise, contrast):
    points = rtdic.grid(SPECKLE.shape, step)
    tracker = rtdic.Tracker(photograph(SPECKLE.cover(), random, noise, contrast), points)
    for frame in range(1, 9):
        tracker.track(photograph(SPECKLE.cover(shift=(0.3 * frame, 0.1)), random, noise, contrast))
        assert np.mean(tracker.orders == 1) >= 0.95


def test_orders_follow_changing_curvature_without_oscillating(random):
    cover = SPECKLE.cover()
    (y, x) = np.indices(SPECKLE.shape)

    def render_curved(curvature):
        """Return the image and the true v, which is curvature (x - 300)^2 / 2 in the right half."""
        image = ndimage.map_coordinates(
            cover, [y - curvature * np.maximum(x - 300, 0) ** 2 / 2, x], order=5, mode="reflect"
        )
        return photograph(image, random), curvature * np.maximum(POINTS[:, 0] - 300, 0) ** 2 / 2

    tracker = rtdic.Tracker(render_curved(0)[0], POINTS, 31)
    left = POINTS[:, 0] < 260
    right = POINTS[:, 0] > 340
    image, truth = render_curved(4e-4)
    match = tracker.track(image)
    assert np.mean(tracker.orders[right] == 2) > 0.99 and np.mean(tracker.orders[left] == 1) > 0.95
    assert match.valid.all() and compute_rms((match.displacement[:, 1] - truth) / match.sigma[:, 1]) < 1.25
    history = []
    for _ in range(8):  # at the bias where the two orders are equally good
        tracker.track(render_curved(1.3e-4)[0])
        history.append(tracker.orders[right])
    assert np.mean(np.diff(history[3:], axis=0) != 0) < 0.04
    for _ in range(6):  # a switch to first order needs three consecutive frames with a low bias
        tracker.track(render_curved(0)[0])
    assert np.mean(tracker.orders == 1) > 0.95


def test_sigma_matches_the_error_during_necking_and_both_views_have_equal_orders(random):
    scene = tensile_test((640, 480))
    points = rtdic.grid((480, 640), 12, (48, 72, 592, 408))
    tracker = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points)
    for load in (0.2, 0.6, 1.0):
        field = tracker.track(*render_image_pair(scene, load, random))
        ratio = compute_rms(
            (field.displacement - scene.compute_ground_truth(points, load)[1]) / field.sigma, axis=0
        )
        assert np.all((ratio > 0.8) & (ratio < 1.25)), ratio
    np.testing.assert_array_equal(*(view.orders for view in tracker.views))


@pytest.mark.usefixtures("data")
def test_automatic_order_has_less_error_than_either_fixed_order_on_sample_14():
    errors = {
        order: list(planning.measure_sample14(subset=55, order=order))[-1][0] for order in (1, 2, "auto")
    }
    assert errors["auto"] < min(errors[1], errors[2])


def test_a_point_that_cannot_switch_in_one_view_switches_in_neither(random):
    scene = tensile_test((640, 480))
    points = rtdic.grid((480, 640), 12, (48, 72, 592, 408))
    tracker = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points, subset=41)
    upper = points[:, 1] < 240
    tracker.views[1]._matcher.alternate_subsets["status"][upper] = rtdic.Status.NO_TEXTURE
    for load in (0.5, 1.0):
        tracker.track(*render_image_pair(scene, load, random))
    first, second = (view.orders for view in tracker.views)
    assert np.array_equal(first, second) and first[upper].max() == 1 and first[~upper].max() == 2
