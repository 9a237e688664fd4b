"""Strain, frames and gauges, from a config to the recording."""

import numpy as np
import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.support import compute_rms, run_command, run_failing_command

CONFIG_TEXT = """
source = {kind = "simulator", pacing = "file", width = 480, height = 360, cycle = 12}
stream.enabled = false
pipeline.frames = 5
correlation.order = 2
[gauges]
tip = {kind = "point", at = [400.5, 180]}
"<b>long</b>" = {kind = "extensometer", start = [100, 170], end = [380, 190.25]}
split = {kind = "crack", start = [200, 180], end = [280, 180]}
neck = {kind = "area", region = [220, 120, 260, 240], quantity = "exx"}
grip = {kind = "pose", region = [[60, 100], [140, 100], [140, 260], [60, 260]]}
"""


@pytest.fixture(scope="module")
def compute_truth():
    simulation = SimulatedTest(Simulator(width=480, height=360, cycle=12))
    return lambda points: simulation.scene.compute_ground_truth(
        np.array(points, float), simulation.compute_load(4)
    )


def run_and_read_last_field(directory, extra_settings=""):
    (directory / "rig.toml").write_text(CONFIG_TEXT + extra_settings)
    result = run_command("run", directory / "rig.toml", "--out", directory / "run.mcap", "--overwrite")
    assert result.returncode == 0, result.stderr
    return list(rtdic.read(directory / "run.mcap"))[-1]


def test_gauges_are_accurate_with_the_full_grid_and_in_a_gauges_only_run(tmp_path, compute_truth):
    full_grid = run_and_read_last_field(tmp_path)
    gauges_only = run_and_read_last_field(tmp_path, "[grid]\ngauges_only = true")
    assert full_grid.valid.mean() > 0.95
    assert full_grid.strain.valid.mean() > 0.95
    assert np.isfinite(compute_truth(full_grid.points)[0]).mean() > 0.99
    assert len(gauges_only.points) < len(full_grid.points) / 3 and gauges_only.strain is None
    position, displacement = compute_truth([(100, 170), (380, 190.25), (400.5, 180)])
    lengths = [
        np.linalg.norm(positions[1] - positions[0]) for positions in (position, position + displacement)
    ]
    for field in (full_grid, gauges_only):
        extensometer = field.gauges["<b>long</b>"]
        tip = field.gauges["tip"]
        true_strain = lengths[1] / lengths[0] - 1
        assert abs(extensometer.value["strain"] - true_strain) < 4 * extensometer.sigma["strain"] < 2e-4
        assert all(
            abs(tip.value[name] - displacement[2, axis]) < 4 * tip.sigma[name]
            for axis, name in enumerate("uvw")
        )
        assert 0.027 < field.gauges["neck"].value["maximum"] < 0.033
    for name, reading in full_grid.gauges.items():
        assert all(
            abs(gauges_only.gauges[name].value[key] - value) < 0.3 * reading.sigma[key]
            for key, value in reading.value.items()
        )


def test_a_specimen_frame_and_rigid_motion_removal(tmp_path):
    three_point_field = run_and_read_last_field(
        tmp_path, "[output]\nframe = [[242, 178], [402, 178], [242, 98]]\n[strain]\nmeasure = 'hencky'"
    )
    best_fit_field = run_and_read_last_field(
        tmp_path, "[output]\nframe = 'best-fit'\nremove_rigid_motion = [60, 100, 140, 260]"
    )
    marks = [
        np.all(three_point_field.points == mark, axis=1).argmax()
        for mark in ((242, 178), (402, 178), (242, 98))
    ]
    np.testing.assert_allclose(
        three_point_field.position[marks][[0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]], 0, atol=2e-3
    )
    assert np.abs(np.nanmean(best_fit_field.position, axis=0)).max() < 1
    in_grip = rtdic.region((360, 480), (60, 100, 140, 260))[*best_fit_field.points.T[::-1].astype(int)]
    assert np.abs(best_fit_field.displacement[in_grip].mean(axis=0)).max() < 1e-6
    assert best_fit_field.gauges["grip"].value["u"] == pytest.approx(
        three_point_field.gauges["grip"].value["u"], abs=0.01
    )
    assert (
        compute_rms(
            (best_fit_field.strain.to("hencky").principal - three_point_field.strain.principal)[
                best_fit_field.strain.valid
            ]
        )
        < 1e-6
    )


def test_a_gauges_only_run_removes_the_rigid_motion_of_all_its_points(tmp_path):
    field = run_and_read_last_field(
        tmp_path, "[grid]\ngauges_only = true\n[output]\nremove_rigid_motion = true"
    )
    assert np.abs(field.displacement[field.valid].mean(axis=0)).max() < 1e-6
    assert abs(field.gauges["tip"].value["u"]) > 0.1


@pytest.mark.parametrize(
    ("extra_settings", "expected_message"),
    [
        ('off = {kind = "point", at = [200, 2]}', "Gauge 'off' needs the point at 200, 2"),
        (
            'far = {kind = "area", region = [900, 0, 950, 50], quantity = "u"}',
            "Gauge 'far': A gauge's region holds no",
        ),
        ('odd = {kind = "ruler"}', "gauges.odd.kind must be one of 'point'"),
        (
            'nil = {kind = "crack", start = [9, 9], end = [9, 9]}',
            "Gauge 'nil': A gauge's start and end must be apart",
        ),
        ("[output]\nframe = [[100, 180], [200, 180], [200, 180]]", "too nearly in line"),
    ],
)
def test_settings_that_cannot_be_measured_are_rejected_before_the_run(
    tmp_path, extra_settings, expected_message
):
    (tmp_path / "rig.toml").write_text(CONFIG_TEXT + extra_settings)
    assert expected_message in run_failing_command("run", tmp_path / "rig.toml")
