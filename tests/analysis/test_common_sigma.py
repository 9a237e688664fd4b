"""The sigma of gauges with camera-motion compensation, against their scatter over repeated noisy images."""

import numpy as np
import pytest

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import photograph
from tests.support import compute_rms

REPEAT_COUNT = 60
IMAGE_SHAPE = 240, 320
DISTANCE = 400.0
SPECIMEN = [(70, 50), (250, 50), (250, 190), (70, 190)]
SPECIMEN_POINTS = rtdic.grid(IMAGE_SHAPE, 16, (80, 60, 241, 181))
FIXED_POINTS = np.array([(x, y) for x in (45.0, 275.0) for y in (50.0, 120.0, 190.0)])


@pytest.fixture(scope="module")
def scene():
    def compute_position(s, t, load):
        return np.stack([s, t, np.full_like(s, DISTANCE)], axis=-1)

    return Scene(create_stereo_rig(IMAGE_SHAPE[::-1]), [Surface(compute_position, (130, 100))], 1.25)


@pytest.mark.parametrize("camera_count", [1, 2])
def test_sigma_includes_the_error_that_all_points_share(random, scene, camera_count):
    """With 6 fixed points, the error of the compensation dominates that of a mean."""
    points = np.vstack([SPECIMEN_POINTS, FIXED_POINTS])
    fixed = np.arange(len(points)) >= len(SPECIMEN_POINTS)
    renders = [scene.render(view, 0) for view in range(camera_count)]
    plane = rtdic.Plane(scene.rig.camera1, np.eye(3), np.array([0, 0, DISTANCE]))
    gauges = {quantity: rtdic.AreaGauge(polygon=SPECIMEN, quantity=quantity) for quantity in "uv"}
    gauges["pose"] = rtdic.PoseGauge(polygon=SPECIMEN)
    gauges["point"] = rtdic.PointGauge(tuple(SPECIMEN_POINTS[40]))
    gauges["length"] = rtdic.Extensometer(tuple(SPECIMEN_POINTS[0]), tuple(SPECIMEN_POINTS[-1]))

    samples = {}
    for _ in range(REPEAT_COUNT):
        reference = [photograph(render, random) for render in renders]
        if camera_count == 1:
            tracker = rtdic.PlanarTracker(*reference, plane, points, 21, 1, fixed=fixed)
        else:
            tracker = rtdic.StereoTracker(*reference, scene.rig, points, 21, 1, fixed=fixed)
        field = tracker.track(*(photograph(render, random) for render in renders))
        for name, gauge in gauges.items():
            reading = gauge.read(field)
            for key in reading.value.keys() & {"mean", "u", "v", "w", "rz", "elongation"}:
                samples.setdefault(f"{name} {key}", []).append((reading.value[key], reading.sigma[key]))

    ratios = {}
    for name, repeats in samples.items():
        values, sigmas = np.transpose(repeats)
        ratios[name] = values.std(ddof=1) / compute_rms(sigmas)
    # The common part of an angle's sigma is an upper bound.
    assert 0.3 < ratios.pop("pose rz") < 1.4
    assert {name: ratio for name, ratio in ratios.items() if not 0.65 < ratio < 1.4} == {}


def test_the_common_sigma_of_rigid_groups_equals_that_of_a_plane(random, scene):
    points = np.vstack([SPECIMEN_POINTS, FIXED_POINTS])
    fixed = np.arange(len(points)) >= len(SPECIMEN_POINTS)
    reference, image = (photograph(scene.render(0, 0), random) for _ in range(2))
    camera = scene.rig.camera1
    plane = rtdic.Plane(camera, np.eye(3), np.array([0, 0, DISTANCE]))
    planar = rtdic.PlanarTracker(reference, plane, points, 21, 1, fixed=fixed).track(image)
    mono = rtdic.MonoTracker(reference, camera, points, DISTANCE, 21, 1, fixed=fixed).track(image)
    np.testing.assert_allclose(mono.common_sigma[~fixed, :2], planar.common_sigma[~fixed], rtol=0.05)
    assert np.all(mono.sigma[~fixed] > mono.common_sigma[~fixed])
