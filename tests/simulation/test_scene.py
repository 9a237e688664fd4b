import numpy as np

from rtdic.config.sources import Simulator
from rtdic.simulation.tensile import tensile_test
from rtdic.sources.simulator import SimulatedTest


def test_ground_truth_projects_onto_its_pixels():
    scene = tensile_test((320, 240))
    points = np.array([(160.0, 120), (20, 60), (160, 2)])
    position, displacement = scene.compute_ground_truth(points, 1.0)
    np.testing.assert_allclose(scene.rig.camera1.project(position[:2]), points[:2], atol=1e-6)
    assert np.isnan(position[2]).all() and np.linalg.norm(displacement[0]) > 0.3


def test_simulator_repeats_its_load_but_not_its_noise():
    source = SimulatedTest(Simulator(width=320, height=240, cycle=4, noise=3.0))
    first, again, loaded = (source.read(number).images[0].astype(float) for number in (1, 3, 2))
    assert abs(np.std(first - again) / np.sqrt(2) - 3) < 0.1
    assert np.std(first - loaded) > 15
