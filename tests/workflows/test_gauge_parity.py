"""Gauges in the Python API against those of a real run, and the checks before a run starts or resumes."""

import cv2
import numpy as np
import pytest

import rtdic
from rtdic.analysis.reference_frames import RigidMotionRemover
from rtdic.config.loading import load_config, make_config
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows import stored_plans
from rtdic.workflows.plan_evaluation import evaluate_plan
from rtdic.workflows.rig_plan import RigPlan
from rtdic.workflows.rig_source import RigSource
from tests.support import make_calibration_json, run_command

SOURCE = {"kind": "simulator", "pacing": "file", "width": 320, "height": 240, "cycle": 12}
POLYGON = [(60, 60), (260, 60), (260, 180), (60, 180)]
QUANTITIES = ("u", "w", "magnitude", "exx", "exy", "major", "von_mises")


def make_python_gauges():
    return {
        "point": rtdic.PointGauge((100.5, 75)),
        "extensometer": rtdic.Extensometer((70, 101), (250, 141)),
        "crack": rtdic.CrackGauge((85, 121), (135, 121)),
        "pose": rtdic.PoseGauge(polygon=POLYGON),
    } | {quantity: rtdic.AreaGauge(polygon=POLYGON, quantity=quantity) for quantity in QUANTITIES}


def assert_same_reading(actual, expected, name):
    assert actual.status == expected.status and actual.unit == expected.unit, name
    if not expected.valid:
        return
    for key, sigma in expected.sigma.items():
        assert actual.sigma[key] == pytest.approx(sigma, rel=0.02), (name, key)
        assert actual.value[key] == pytest.approx(expected.value[key], abs=0.2 * sigma), (name, key)


@pytest.mark.parametrize("remove_motion", [False, True])
def test_every_gauge_kind_gives_equal_readings_in_python_and_in_a_run(tmp_path, remove_motion):
    """Frame 3 hides a few points. Frame 4 hides more than an area allows, but fewer than a pose does."""
    simulation = SimulatedTest(Simulator(**SOURCE))
    frames = [list(simulation.read(index).images) for index in range(5)]
    for index, box in {3: np.s_[55:66, 215:235], 4: np.s_[:115, 200:]}.items():
        frames[index][0][box] = 128
    for index, images in enumerate(frames):
        for side, image in zip(("left", "right"), images, strict=True):
            cv2.imwrite(str(tmp_path / f"{side}{index}.png"), image)
    (tmp_path / "calibration.json").write_text(make_calibration_json(simulation.scene.rig))
    region = [list(corner) for corner in POLYGON]
    areas = (f'{name} = {{kind = "area", region = {region}, quantity = "{name}"}}' for name in QUANTITIES)
    (tmp_path / "rig.toml").write_text(
        f"""
        source = {{kind = "files", left = "left*.png", right = "right*.png"}}
        geometry.calibration = "calibration.json"
        stream.enabled = false
        grid = {{step = 8, roi = [48, 48, 272, 192]}}
        correlation.subset = 31
        output.remove_rigid_motion = {str(remove_motion).lower()}
        [gauges]
        point = {{kind = "point", at = [100.5, 75]}}
        extensometer = {{kind = "extensometer", start = [70, 101], end = [250, 141]}}
        crack = {{kind = "crack", start = [85, 121], end = [135, 121]}}
        pose = {{kind = "pose", region = {region}}}
        """
        + "\n".join(areas)
    )
    result = run_command("run", tmp_path / "rig.toml", "--out", tmp_path / "run.mcap")
    assert result.returncode == 0, result.stderr
    recorded = list(rtdic.read(tmp_path / "run.mcap"))
    assert [field.gauges["u"].valid for field in recorded] == [True, True, True, True, False]
    assert recorded[4].gauges["pose"].valid and not recorded[3].valid.all()

    gauges = make_python_gauges()
    gauge_points = [gauges[name].points for name in ("point", "extensometer", "crack")]
    points = np.vstack([recorded[0].points, *gauge_points])
    row_order = np.argsort(points[:, 1], kind="stable")
    on_grid = row_order < len(recorded[0].points)
    grid_indices = np.flatnonzero(on_grid)
    tracker = rtdic.StereoTracker(*frames[0], simulation.scene.rig, points[row_order], 31)
    fields = [tracker.track(*images) for images in frames]
    remover = RigidMotionRemover(fields[0], on_grid)
    surface = rtdic.SurfaceStrain(fields[0].take(grid_indices))
    for field, expected in zip(fields, recorded, strict=True):
        published = remover.apply(field) if remove_motion else field
        strain = surface.measure(published.take(grid_indices))
        for name, gauge in gauges.items():
            source = field if name == "pose" else published
            reading = gauge.read(
                source.take(grid_indices) if name in (*QUANTITIES, "pose") else source, strain
            )
            if expected.frame:  # the reference has no noise to compare
                assert_same_reading(reading, expected.gauges[name], (name, expected.frame))

    gauges = make_python_gauges()
    for field in recorded:
        assert np.all(field.subset_size == 31)
        for name in QUANTITIES if remove_motion else (*QUANTITIES, "pose"):
            reading = gauges[name].read(field, field.strain)
            if field.frame and name != "pose":
                assert_same_reading(reading, field.gauges[name], (name, field.frame))
            elif field.frame:  # a recording has no covariance between the axes, which the angles' sigma uses
                assert reading.value == pytest.approx(field.gauges[name].value, abs=1e-5)
                assert reading.sigma["w"] == pytest.approx(field.gauges[name].sigma["w"], rel=0.02)


GAUGES_ONLY = {
    "source": SOURCE,
    "grid": {"gauges_only": True},
    "correlation": {"subset": 21},
    "gauges": {"old": {"kind": "area", "region": [60, 90, 110, 150], "quantity": "exx"}},
}


def add_gauge(**gauge):
    return {"gauges": GAUGES_ONLY["gauges"] | {"new": gauge}}


@pytest.mark.parametrize(
    ("changes", "accepted"),
    [
        ({}, True),
        (add_gauge(kind="area", region=[60, 90, 110, 150], quantity="u"), True),
        ({"strain": {"window": 3}}, True),
        (add_gauge(kind="area", region=[60, 90, 280, 150], quantity="u"), False),
        (add_gauge(kind="pose", region=[60, 90, 280, 150]), False),
        (add_gauge(kind="area", region=[60, 90, 135, 150], quantity="exx"), False),
        ({"strain": {"window": 9}}, False),
        ({"output": {"remove_rigid_motion": [60, 90, 280, 150]}}, False),
    ],
)
def test_a_gauges_only_run_resumes_only_if_all_required_points_are_tracked(saved_plan, changes, accepted):
    saved, geometry = saved_plan
    config = make_config(GAUGES_ONLY | changes)
    if accepted:
        assert stored_plans.check_plan_is_resumable(saved, config, geometry) is None
    else:
        with pytest.raises(
            rtdic.InputError, match=r"need \d+ points that this gauges-only run does not track"
        ):
            stored_plans.check_plan_is_resumable(saved, config, geometry)


@pytest.fixture(scope="module")
def saved_plan():
    config = make_config(GAUGES_ONLY)
    rig = RigSource(config)
    setup = RigPlan(config, rig)
    rig.close()
    saved = stored_plans.serialize_plan(setup.plan) | {
        "on_grid": setup.on_grid,
        "grounds": stored_plans.get_plan_settings(config),
    }
    return saved, rig.geometry


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('gauges.g = {kind = "point", at = [200, 2]}', "Gauge 'g' needs the point at 200, 2"),
        ('gauges.g = {kind = "pose", region = [900, 0, 950, 50]}', "Gauge 'g': A gauge's region holds no"),
        ("output.remove_rigid_motion = [900, 0, 950, 50]", "Rigid motion cannot be removed"),
    ],
)
def test_planning_raises_the_errors_that_would_stop_the_run(tmp_path, settings, message):
    rig_file = tmp_path / "rig.toml"
    rig_file.write_text(f'source = {{kind = "simulator", width = 320, height = 240, cycle = 4}}\n{settings}')
    with pytest.raises(rtdic.InputError, match=message):
        evaluate_plan(load_config(rig_file), rig_file)
    assert list(tmp_path.iterdir()) == [rig_file]
