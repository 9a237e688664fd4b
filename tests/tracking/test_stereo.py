from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.tensile import tensile_test
from tests.support import compute_rms, render_image_pair

SIZE = (640, 480)
POINTS = rtdic.grid(SIZE[::-1], 16, (48, 72, 592, 408))


@pytest.fixture(scope="module")
def scene():
    return tensile_test(SIZE)


def add_pitch_error(rig, pitch):
    rotation = Rotation.from_euler("x", pitch / rig.camera2.focal_length).as_matrix()
    return replace(rig, rotation=rotation @ rig.rotation, translation=rotation @ rig.translation)


@pytest.mark.parametrize(
    ("order", "loads", "noise"), [(1, (0.1, 0.2, 0.3), 2), (2, (0.4, 0.7, 1), 2), (1, (0.5,), 6)]
)
def test_3d_error_agrees_with_sigma(random, scene, order, loads, noise):
    tracker = rtdic.StereoTracker(
        *render_image_pair(scene, 0, random, noise=noise), scene.rig, POINTS, order=order
    )
    for load in loads:
        field = tracker.track(*render_image_pair(scene, load, random, noise=noise))
    position, displacement = scene.compute_ground_truth(POINTS, load)
    assert field.valid.all() and field.unit == "mm"
    ratio = compute_rms((field.displacement - displacement) / field.sigma, axis=0)
    assert np.all((ratio > 0.8) & (ratio < 1.25)), ratio
    assert compute_rms(field.position - position) < 0.003 * noise


def make_face(x, z, size, slope=0.0, curve=0.0):
    def compute_position(s, t, load):
        return np.stack([x + s + load, t, z + slope * s + curve * np.cos(s / 8) * np.cos(t / 14)], axis=-1)

    return Surface(compute_position, size)


def test_finds_raised_slanted_and_curved_faces(random):
    faces = [
        make_face(0, 405, (140, 100)),
        make_face(-27, 392, (16, 30)),
        make_face(0, 393, (14, 30), 0.8),
        make_face(27, 388, (18, 30), 0, -2.0),
    ]
    scene = Scene(create_stereo_rig(SIZE), faces, 0.6)
    points = rtdic.grid(SIZE[::-1], 6, (40, 100, 600, 380))
    field = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points, 25).track(
        *render_image_pair(scene, 0.2, random)
    )
    position, displacement = scene.compute_ground_truth(points, 0.2)
    for x, half_width in ((-27, 8), (0, 7), (27, 9)):
        within = (
            (np.abs(position[:, 0] - x) < half_width - 3.2)
            & (np.abs(position[:, 1]) < 12)
            & (position[:, 2] < 400)
        )
        assert within.sum() > 100 and field.valid[within].mean() > 0.98
    assert np.abs(field.position - position)[field.valid].max() < 0.15
    assert np.abs(field.displacement - displacement)[field.valid].max() < 0.05


def test_an_imperfect_calibration_works_and_is_reported(random, scene):
    tracker = rtdic.StereoTracker(
        *render_image_pair(scene, 0, random), add_pitch_error(scene.rig, 1.3), POINTS
    )
    field = tracker.track(*render_image_pair(scene, 0.4, random))
    assert tracker.epipolar_error == pytest.approx(1.3, abs=0.05)
    assert (
        field.valid.all()
        and compute_rms(field.displacement - scene.compute_ground_truth(POINTS, 0.4)[1]) < 0.002
    )


@pytest.mark.parametrize("points", [POINTS, POINTS[300:302]])
@pytest.mark.parametrize("pitch", [4, 30])
def test_a_calibration_that_does_not_fit_is_refused(random, scene, points, pitch):
    with pytest.raises(rtdic.CalibrationError, match=rf"does not fit.* ({pitch}\.\d|{pitch - 1}\.9) px"):
        rtdic.StereoTracker(*render_image_pair(scene, 0, random), add_pitch_error(scene.rig, pitch), points)


def test_swapped_cameras_are_refused(random, scene):
    with pytest.raises(rtdic.CalibrationError, match="swapped"):
        rtdic.StereoTracker(*render_image_pair(scene, 0, random)[::-1], scene.rig, POINTS)


def test_swapped_cameras_are_refused_on_a_rig_so_symmetric_that_the_epipolar_error_is_small(random):
    camera, rotation = (
        rtdic.Camera([[4000, 0, 319.5], [0, 4000, 239.5], [0, 0, 1]]),
        Rotation.from_euler("y", 0.2).as_matrix(),
    )
    rig = rtdic.Calibration(camera, camera, rotation, (np.eye(3) - rotation) @ (0, 0, 600), SIZE)
    scene = Scene(rig, [make_face(0, 600, (140, 100), 0.1, 0.001)], 0.6)
    with pytest.raises(rtdic.CalibrationError, match=r"swapped.*and 0\.\d+ px this way"):
        rtdic.StereoTracker(*render_image_pair(scene, 0, random)[::-1], rig, POINTS)


def test_a_calibration_for_another_size_is_refused(random, scene):
    with pytest.raises(rtdic.CalibrationError, match="640 x 480 px, but these are 600 x 480"):
        rtdic.StereoTracker(
            *(image[:, :600] for image in render_image_pair(scene, 0, random)), scene.rig, POINTS
        )


def test_views_that_disagree_are_not_valid(random, scene):
    left, right = render_image_pair(scene, 0, random)
    tracker = rtdic.StereoTracker(left, right, scene.rig, POINTS, self_check=False)  # it would detect a jump
    field = tracker.track(left, np.roll(right, 2, axis=0))
    assert np.all(field.status == rtdic.Status.MISMATCH) and np.isnan(field.displacement).all()


def test_local_stereo_mismatch_is_invalid_and_is_not_a_pose_jump(random, scene):
    left, right = render_image_pair(scene, 0, random)
    tracker = rtdic.StereoTracker(left, right, scene.rig, POINTS, 31)
    shifted = right.copy()
    shifted[100:200, 200:320] = np.roll(right, 2, axis=0)[100:200, 200:320]
    field = tracker.track(left, shifted)
    inside = np.all(np.abs(tracker.match.pixels2 - (260, 150)) < 30, axis=1)
    assert inside.any() and np.all(field.status[inside] == rtdic.Status.MISMATCH)
    assert field.valid.mean() > 0.7 and not tracker.corrections and tracker.problem is None


def test_scatter_of_real_static_images_agrees_with_sigma(data):
    directory = data / "stereo-static-wrong-calibration" / "images"
    first, *later = (cv2.imread(directory / f"img_000{n}_0.png", cv2.IMREAD_GRAYSCALE) for n in range(6))
    tracker = rtdic.Tracker(first, rtdic.grid(first.shape, 27, (160, 300, 1100, 500)), 27)
    matches = [tracker.track(image) for image in later]
    assert all(match.valid.all() for match in matches)
    change = [(b.displacement - a.displacement) / a.sigma for a, b in pairwise(matches)]
    assert 0.8 < np.std(change, axis=1).mean() < 1.4
