import numpy as np
import pytest

import rtdic
from rtdic.simulation.beam import GIRDER, PIERS, create_bridge_scene
from rtdic.simulation.speckle import photograph


@pytest.mark.parametrize("size", [(960, 540), (640, 480)])
def test_girder_deflects_and_piers_are_stationary(size, random):
    scene = create_bridge_scene(size)
    reference, loaded = (photograph(scene.render(0, load), random) for load in (0, 1))
    for part in (GIRDER, *PIERS):
        roi = np.rint(np.array(part) * (*size, *size)).astype(int)
        points = rtdic.pick_points(reference, 30, roi=roi)
        match = rtdic.Tracker(reference, points, 31, 1).track(loaded)
        position, displacement = scene.compute_ground_truth(points, 1)
        truth = scene.rig.camera1.project(position + displacement) - points
        assert match.valid.sum() > 20
        assert np.nanmax(np.abs(match.displacement - truth)) < 0.15
        assert truth[:, 1].max() == pytest.approx(3 if part is GIRDER else 0, abs=0.05)
