import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.planning.checks import make_layout
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.sources.images import read_image
from rtdic.tracking.motion_compensation import compute_overlap_factor
from tools.benchmarks.mono import compute_component_rms, measure_vibrating_beam, track_d_specimen


def test_the_unpainted_beam_is_measured_to_one_percent_in_plane_and_five_in_depth():
    valid, relative_error, sigmas = measure_vibrating_beam((1, 1, 1), frames=range(1, 6))
    assert valid > 0.98
    assert np.all(relative_error < (0.01, 0.01, 0.05))
    assert np.all(sigmas < 1.5)


def test_slanted_curved_body_is_tracked_through_a_rotation(random):
    def compute_position(s, t, load):
        reference_position = np.stack([s, t, 0.4 * s + t**2 / 200], axis=-1)
        rotation = Rotation.from_rotvec(load * np.array([1, -2, 1]), degrees=True).as_matrix()
        return reference_position @ rotation.T + (load, 0, 400 - 2 * load)

    scene = Scene(create_stereo_rig((480, 320)), [Surface(compute_position, (130, 90))], 0.9)
    reference = photograph(scene.render(0, 0), random)
    points = rtdic.grid(reference.shape, 20, margin=40)
    distance = scene.compute_ground_truth(points, 0)[0][:, 2].mean()
    tracker = rtdic.MonoTracker(reference, scene.rig, points, distance=distance, subset=31, order=1)
    for load in (0.1, 0.5, 1.0):
        field, truth = (
            tracker.track(photograph(scene.render(0, load), random)),
            scene.compute_ground_truth(points, load)[1],
        )
        assert field.valid.mean() > 0.98 and tracker.problem is None
        assert np.all(compute_component_rms((field.displacement - truth) / field.sigma) < 2)
        assert np.all(compute_component_rms(field.displacement - truth) < (0.01, 0.01, 0.05))


def test_the_real_specimen_agrees_with_stereo_until_it_deforms(data):
    (_, rigid, stereo), (_, stretched, _) = track_d_specimen(("0110", "0129"), step=40)
    assert rigid.valid.mean() > 0.95
    assert (
        compute_component_rms(rigid.displacement - stereo.displacement)[2]
        < 0.05 * compute_component_rms(stereo.displacement)[2]
    )
    assert np.mean(stretched.status == rtdic.Status.NOT_RIGID) > 0.95 and not stretched.valid.any()


def test_a_real_specimen_at_rest_is_not_flagged(data):
    reference, *later = map(read_image, sorted(data.glob("stereo-static-wrong-calibration/images/*_0.png")))
    camera = rtdic.nominal_camera(35, 10, reference.shape[::-1])
    points = rtdic.grid(reference.shape, 15, (160, 300, 1100, 540))
    tracker = rtdic.MonoTracker(reference, camera, points, 500, 31, 1)
    assert min(tracker.track(image).valid.mean() for image in later) > 0.95


def test_nominal_camera_replaces_a_calibration(random):
    speckle, camera = Speckle((200, 300)), rtdic.nominal_camera(4.0, 8.0, (300, 200))
    points = rtdic.grid((200, 300), 30, margin=30)
    tracker = rtdic.MonoTracker(photograph(speckle.cover(), random), camera, points, 1000, 31, 1)
    field = tracker.track(photograph(speckle.cover(np.eye(2) / 1.01, (1 / 1.01, 0)), random))
    assert np.abs(field.displacement - (2, 0, 10)).max() < 0.1


def test_untextured_points_do_not_affect_the_group(random):
    speckle, camera = Speckle((200, 300)), rtdic.nominal_camera(4.0, 8.0, (300, 200))
    reference, image = (speckle.cover(shift=(shift, 0)) for shift in (0, 1))
    reference[:100] = image[:100] = 0.5
    points = np.vstack([rtdic.grid((200, 300), 30, (30, 130, 270, 160)), [(50, 30), (200, 40), (-900, 9e5)]])
    field = rtdic.MonoTracker(photograph(reference, random), camera, points, 1000, 31, 1).track(
        photograph(image, random)
    )
    assert field.valid[:-3].all() and not field.valid[-3:].any()
    assert np.nanmax(np.abs(field.displacement - (2, 0, 0))) < 0.2
    assert np.nanmax(field.sigma[:, :2]) < 0.2


@pytest.mark.parametrize(("step", "expected_factor"), [(40, 1), (16, 3.75), (8, 15)])
def test_overlap_counts_the_subsets_that_share_a_pixel(step, expected_factor):
    layout = make_layout(np.zeros((800, 800), np.uint8), rtdic.grid((800, 800), step), 31, 1)
    assert compute_overlap_factor(layout, np.arange(len(layout))) == pytest.approx(expected_factor, rel=0.15)


def test_the_example_in_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs/how-to/one-camera.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert np.abs(names["field"].displacement - (0, 3, 3)).max() < 0.15


def test_invalid_arguments_are_rejected(random):
    image, rig = photograph(Speckle((64, 64)).cover(), random), create_stereo_rig((64, 64))
    for calibration, scale, message in (
        (rig, {}, "no scale of its own"),
        (rig, {"distance": 1, "length": ((0, 0), (9, 9), 1)}, "one of distance"),
        ("calibration.json", {"distance": 1}, "must be a Calibration"),
        (create_stereo_rig((640, 480)), {"distance": 1}, "images of 640 x 480"),
    ):
        with pytest.raises(rtdic.InputError, match=message):
            rtdic.MonoTracker(image, calibration, [(32, 32)], subset=31, **scale)
    with pytest.raises(rtdic.InputError, match="in micrometres"):
        rtdic.nominal_camera(50, 0.00345, (1920, 1080))
