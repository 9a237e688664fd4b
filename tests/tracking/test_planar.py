import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import Speckle, photograph
from tests.support import compute_rms, make_calibration_json


@pytest.mark.parametrize(("scale", "unit"), [(None, "px"), (0.05, "mm")])
def test_results_are_in_pixels_or_scaled_to_mm(random, scale, unit):
    speckle = Speckle((200, 200))
    points = [(50, 60), (140, 120)]
    reference, image = photograph(speckle.cover(), random), photograph(speckle.cover(shift=(2, -1)), random)
    field = rtdic.PlanarTracker(reference, scale, points).track(image)
    match = rtdic.Tracker(reference, points).track(image)
    assert field.unit == unit
    for actual, expected_px in (
        (field.position, points),
        (field.displacement, match.displacement),
        (field.sigma, match.sigma),
    ):
        np.testing.assert_allclose(actual, np.multiply(expected_px, scale or 1))


def test_tilted_plane_accounts_for_target_thickness(random, tmp_path):
    rig = create_stereo_rig((640, 480))
    tilt = Rotation.from_euler("xy", (15, -20), degrees=True).as_matrix()
    origin = np.array([0, 0, 400.0])
    plate = Surface(
        lambda s, t, load: np.stack([s + load, t - load / 2, 0 * s], -1) @ tilt.T + origin, (150, 120)
    )
    scene = Scene(rig, [plate], 0.65)
    points = rtdic.grid((480, 640), 24, margin=40)
    document = json.loads(
        make_calibration_json(rig, plane_R=tilt.tolist(), plane_T=(origin - 4 * tilt[:, 2]).tolist())
    )
    (tmp_path / "plane.json").write_text(json.dumps(document))
    reference, image = (photograph(scene.render(0, load), random) for load in (0, 2))

    def measure_field(thickness):
        return rtdic.PlanarTracker(
            reference, rtdic.load_plane(tmp_path / "plane.json", thickness), points
        ).track(image)

    field = measure_field(4)
    assert 0.8 < compute_rms((field.displacement - (2, -1)) / field.sigma) < 1.25
    assert measure_field(0).displacement[:, 0].mean() == pytest.approx(1.98, abs=0.003)
