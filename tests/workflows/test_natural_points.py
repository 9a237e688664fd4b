"""Runs with natural points: the bridge example, and a video from one camera."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import rtdic
from rtdic.config.loading import load_config
from rtdic.simulation.beam import BEAM_DISTANCE, beam
from rtdic.simulation.speckle import photograph
from rtdic.sources.simulator import SimulatedTest
from tests.support import compute_rms, make_calibration_json, run_command, run_failing_command

BRIDGE_CONFIG_PATH = Path(__file__).parents[2] / "configs/bridge.toml"


def test_the_bridge_example_compensates_camera_shake(tmp_path):
    disabled_services = "".join(f"{name}.enabled = false\n" for name in ("stream", "metrics", "dashboard"))
    config_path = tmp_path / "rig.toml"
    config_path.write_text(
        disabled_services + BRIDGE_CONFIG_PATH.read_text().replace("[source]", "[source]\npacing = 'file'")
    )
    result = run_command("run", config_path, "--frames", 230, "--out", tmp_path / "run.mcap")
    assert result.returncode == 0, result.stderr
    fields = list(rtdic.read(tmp_path / "run.mcap"))
    simulation = SimulatedTest(load_config(config_path).source.model_copy(update={"shake": 0, "cycle": 2}))
    for field in fields[-20:]:
        load = (1 - np.cos(np.pi * field.frame / 10)) / 2
        error = field.displacement - simulation.scene.compute_ground_truth(field.points, load)[1]
        assert field.valid.mean() > 0.9 and field.strain is None
        assert (
            compute_rms(error[field.valid, 1]) < 25 / 30
            and compute_rms((error / field.sigma)[field.valid]) < 2
        )
    assert fields[-1].gauges["mode"].value["frequency"] == pytest.approx(1.25, rel=0.002)
    assert fields[-1].gauges["swing"].value["amplitude"] == pytest.approx(18.5, rel=0.05)


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_video_from_one_camera_gives_3d(tmp_path, random, calibrated):
    scene = beam((0.5, 1, 4), (960, 540))
    loads = 0, 0.5, 1, -1
    video = cv2.VideoWriter(
        str(tmp_path / "beam.mkv"), cv2.VideoWriter_fourcc(*"FFV1"), 50, (960, 540), False
    )
    for load in loads:
        video.write(photograph(scene.render(0, load), random))
    video.release()
    (tmp_path / "calibration.json").write_text(make_calibration_json(scene.rig))
    lens_options = (
        ("--calibration", tmp_path / "calibration.json")
        if calibrated
        else ("--focal-mm", 14.08, "--pixel-um", 5)
    )
    options = "analyse", "--left", tmp_path / "beam.mkv", "--natural", 60, "--distance", BEAM_DISTANCE
    result = run_command(*options, *lens_options, "--out", tmp_path / "run.mcap")
    assert result.returncode == 0, result.stderr
    for field, load in zip(rtdic.read(tmp_path / "run.mcap"), loads, strict=True):
        assert field.valid.mean() > 0.8
        assert field.unit == "mm"
        assert field.time == pytest.approx(field.frame / 50)
        np.testing.assert_allclose(
            np.nanmedian(field.displacement, axis=0), 3 * load * np.array([0.5, 1, 4]), 0.05, 0.1
        )
    assert "focal_mm" in run_failing_command(*options, "--out", tmp_path / "other.mcap")
