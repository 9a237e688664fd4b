"""Gauges, the published field and health while parts of the specimen are hidden."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from scipy.spatial.transform import Rotation
from scipy.special import erf

import rtdic
from rtdic.config.loading import make_config
from rtdic.monitoring.health_evaluator import FieldSummary, HealthEvaluator, Now
from rtdic.monitoring.progress import Progress
from rtdic.workflows.field_analysis import FieldAnalyser
from tests.support import make_exact_field

STEP = 10
SUBSET_SIZE = 30
GRID_SHAPE = 21, 31
POINTS = np.mgrid[0 : GRID_SHAPE[0], 0 : GRID_SHAPE[1]][::-1].reshape(2, -1).T * STEP + 50.0
NO_POINTS = np.zeros(len(POINTS), bool)
FULL_REGION = [40, 40, 360, 260]
QUANTITIES = ["u", "v", "magnitude", "exx", "eyy", "exy", "major", "minor", "von_mises"]


class Specimen:
    """A strip that stretches, bends, necks and moves, measured by one camera (`axis_count` 2) or two (3)."""

    def __init__(self, random, axis_count, neck_strain=0.0, bending=0.0, rotation=0.0):
        self.random = random
        self.axis_count = axis_count
        self.neck_strain = neck_strain
        self.neck_x = random.uniform(-8, 8)
        self.bending = bending
        self.rotation = rotation

    def compute_position(self, load):
        x, y = ((POINTS - (200, 150)) / 10).T
        neck = self.neck_strain * load * abs(load) * 4 * erf((x - self.neck_x) / 4.5)
        curvature = self.bending * load
        stretched_x = x * (1 + 0.02 * load - curvature * y) + neck
        stretched_y = y * (1 - 0.007 * load) + curvature * x**2 / 2
        z = y**2 / 100 + 0.2 * load * np.cos(x / 10)
        axis = (0.3, 0.5, 1) if self.axis_count == 3 else (0, 0, 1)
        rotation = Rotation.from_rotvec(np.multiply(axis, self.rotation * load))
        position = rotation.apply(np.column_stack([stretched_x, stretched_y, z])) + 5 * self.rotation * load
        return (position + np.array([0, 0, 400]))[:, : self.axis_count]

    def make_field(self, load, hidden=NO_POINTS, noisy=True):
        """The noise is correlated like that of overlapping subsets."""
        sigma = np.array([3e-4, 3e-4, 1.5e-3])[: self.axis_count]
        white_noise = self.random.standard_normal((*GRID_SHAPE, self.axis_count))
        noise = 3 * uniform_filter(white_noise, (3, 3, 1), mode="wrap").reshape(-1, self.axis_count) * sigma
        deformed_position = self.compute_position(load)
        if noisy:
            deformed_position += noise
        field = make_exact_field(POINTS, self.compute_position(0), deformed_position, sigma)
        field.displacement[hidden] = field.sigma[hidden] = np.nan
        field.status[hidden] = rtdic.Status.LOST
        return replace(field, subset_size=np.full(len(POINTS), SUBSET_SIZE))


def make_analysis(specimen, settings, fixed=NO_POINTS, zero=None):
    config = make_config({"source": {"kind": "simulator"}, "grid": {"step": STEP}} | settings)
    assembly = SimpleNamespace(
        on_grid=~fixed,
        fixed=fixed,
        subset=SUBSET_SIZE,
        create_strain=lambda grid: rtdic.SurfaceStrain(grid, config.strain.window),
    )
    return config, FieldAnalyser(config, assembly, specimen.make_field(0, noisy=False), zero)


def is_healthy(config, valid_share):
    evaluator = HealthEvaluator(config.model_copy(update={"alarms": {}}), [], {}, Progress())
    summary = FieldSummary(Progress(frame=1, measured=1, valid_share=valid_share), 100.0, 100.0, [])
    evaluator.evaluate_field(summary, Now(100.0, 100.0))
    return evaluator.snapshot.healthy


def make_random_box(random):
    corner = random.uniform((40, 40), (250, 170))
    return [*corner.tolist(), *(corner + random.uniform(60, 250, 2)).tolist()]


def make_random_settings(random):
    gauges = {
        f"area{index}": {
            "kind": "area",
            "region": make_random_box(random) if index else FULL_REGION,
            "quantity": str(quantity),
            "coverage": random.uniform(0.4, 0.9),
        }
        for index, quantity in enumerate(random.choice(QUANTITIES, 4))
    }
    gauges["pose"] = {"kind": "pose", "region": make_random_box(random)}
    gauges["point"] = {"kind": "point", "at": random.choice(POINTS).tolist()}
    gauges["length"] = {"kind": "extensometer", "start": [70, 150], "end": [330, 160]}
    return {
        "gauges": gauges,
        "alarms": {str(name): {"field": str(name), "trip": 1} for name in random.choice(QUANTITIES, 2)},
        "strain": {"window": int(random.choice([3, 5, 7]))},
        "health": {"valid_share": random.uniform(0.5, 0.95)},
        "output": {"remove_rigid_motion": [False, True, make_random_box(random)][random.integers(3)]},
    }


def make_random_occlusion(random):
    offsets = POINTS - random.choice(POINTS)
    disc = np.hypot(*offsets.T) < random.uniform(15, 90)
    half_plane = offsets @ random.standard_normal(2) > 60
    band = np.abs(offsets[:, 0]) < random.uniform(10, 40)
    scattered = random.random(len(POINTS)) < 0.03
    return [disc, half_plane, band, scattered, disc | scattered][random.integers(5)]


@pytest.mark.parametrize("seed", range(40))
def test_valid_values_are_within_5_sigma_and_health_depends_on_the_published_points(seed):
    random = np.random.default_rng(seed)
    amplitudes = random.uniform(0, (0.03, 0.002, 0.2))
    amplitudes[random.random(3) >= 0.7] = 0
    specimen = Specimen(random, int(random.choice([2, 3])), *amplitudes)
    settings = make_random_settings(random)
    config, analysis = make_analysis(specimen, settings)
    _, exact_analysis = make_analysis(specimen, settings)
    hidden = NO_POINTS
    load = 0.0
    for frame in range(8):
        load += random.choice([0, 0.05, 0.3, -0.2])
        if random.random() < 0.5:
            occlusion = make_random_occlusion(random)
            hidden = occlusion | hidden if random.random() < 0.5 else occlusion
        actual = analysis.analyse_field(specimen.make_field(load, hidden))
        expected = exact_analysis.analyse_field(specimen.make_field(load, noisy=False))

        expected_readings = expected.gauges | expected.statistics
        for name, reading in (actual.gauges | actual.statistics).items():
            if not reading.valid:
                continue
            for key in reading.value:
                error = abs(reading.value[key] - expected_readings[name].value[key])
                assert error < 5 * reading.sigma[key], (frame, name, key, settings["gauges"].get(name))
        valid = actual.field.valid
        errors = np.abs(actual.field.displacement - expected.field.displacement)
        assert np.all(errors[valid] < 5.5 * actual.field.sigma[valid])  # the largest of 600,000 samples
        assert actual.valid_share == pytest.approx(valid.mean())
        assert is_healthy(config, actual.valid_share) == (valid.mean() >= config.health.valid_share)


@pytest.mark.parametrize("axis_count", [2, 3])
def test_hiding_points_of_a_static_specimen_preserves_values_and_small_sigmas(random, axis_count):
    specimen = Specimen(random, axis_count, neck_strain=0.03, bending=0.001)
    gauges = {
        "u": {"kind": "area", "region": FULL_REGION, "quantity": "u", "coverage": 0.7},
        "exx": {"kind": "area", "region": FULL_REGION, "quantity": "exx", "coverage": 0.7},
        "pose": {"kind": "pose", "region": FULL_REGION},
        "point": {"kind": "point", "at": [100, 150]},
    }
    _, analysis = make_analysis(specimen, {"gauges": gauges, "output": {"remove_rigid_motion": True}})
    before = analysis.analyse_field(specimen.make_field(1))
    for _ in range(30):
        after = analysis.analyse_field(specimen.make_field(1, POINTS[:, 0] > 310))
    for name, key in [("u", "mean"), ("u", "deviation"), ("pose", "u"), ("point", "u")]:
        assert after.gauges[name].value[key] == pytest.approx(before.gauges[name].value[key], abs=1.5e-3)
        assert after.gauges[name].sigma[key] < 1e-3
    assert after.gauges["exx"].value["mean"] == pytest.approx(before.gauges["exx"].value["mean"], abs=1e-4)
    assert after.gauges["exx"].sigma["mean"] < 1e-4


def test_the_python_api_estimates_points_that_were_never_measured(random):
    specimen = Specimen(random, 3)
    complete = specimen.make_field(1, noisy=False)
    partial = specimen.make_field(1, POINTS[:, 0] > 310)
    expected = rtdic.remove_rigid_motion(complete).displacement[partial.valid]
    removed = rtdic.remove_rigid_motion(partial)
    errors = np.abs(removed.displacement[partial.valid] - expected)
    assert errors[:, :2].max() < 0.005
    assert np.all(errors < 5 * removed.sigma[partial.valid])
    polygon = [(40, 40), (360, 40), (360, 260), (40, 260)]
    expected_u = rtdic.PoseGauge(polygon=polygon).read(complete).value["u"]
    assert rtdic.PoseGauge(polygon=polygon).read(partial).value["u"] == pytest.approx(expected_u, abs=0.005)


def test_the_valid_share_excludes_fixed_regions_and_depends_on_motion_removal_and_gauges(random):
    specimen = Specimen(random, 3)
    fixed = POINTS[:, 0] < 280
    _, analysis = make_analysis(specimen, {}, fixed)
    assert analysis.analyse_field(specimen.make_field(0, ~fixed)).valid_share == 0
    assert analysis.analyse_field(specimen.make_field(0, fixed)).valid_share == 1

    _, analysis = make_analysis(specimen, {"output": {"remove_rigid_motion": [45, 45, 85, 255]}})
    assert analysis.analyse_field(specimen.make_field(0, POINTS[:, 0] < 90)).valid_share == 0

    point = {"kind": "point", "at": POINTS[0].tolist()}
    _, analysis = make_analysis(specimen, {"grid": {"gauges_only": True}, "gauges": {"point": point}})
    assert analysis.analyse_field(specimen.make_field(0, np.arange(len(POINTS)) == 0)).valid_share == 0
