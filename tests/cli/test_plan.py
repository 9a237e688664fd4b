"""The command `rtdic plan`, and the use of its plan file by later runs."""

import json
import re

import numpy as np
import pytest

import rtdic
from tests.support import run_command, run_failing_command

CONFIG_TEXT = """
source = {kind = "simulator", pacing = "file", width = 480, height = 360, cycle = 8}
stream.enabled = false
grid.roi = [50, 70, 430, 290]
[planning]
static_frames = 6
"""


def test_a_plan_predicts_the_noise_floor_and_is_reused_until_the_settings_change(tmp_path):
    config_path = tmp_path / "<rig>.toml"
    config_path.write_text(CONFIG_TEXT + "target_um = 3.0")
    result = run_command("plan", config_path)
    assert result.returncode == 0 and "Warning" not in result.stdout, result.stderr
    predicted, noise_floor = (
        float(re.search(rf"{name}.*?([\d.]+) um", result.stdout)[1]) for name in ("Predicted", "spatial")
    )
    assert 2.5 < predicted <= 3 and noise_floor == pytest.approx(predicted, rel=0.15)
    report = (tmp_path / "<rig>.plan.html").read_text()
    assert "&lt;rig&gt;" in report and "<rig>" not in report
    assert "http" not in report
    assert report.count("<img") == 3  # two maps, and the curve of scatter against size

    def run_two_frames():
        """Return the output, and the median sigma of w."""
        result = run_command("run", config_path, "--frames", 2, "--out", tmp_path / "run.mcap", "--overwrite")
        return result.stdout, np.median(list(rtdic.read(tmp_path / "run.mcap"))[-1].sigma[:, 2])

    plan_path = tmp_path / "<rig>.plan.json"
    plan = json.loads(plan_path.read_text())
    plan_path.write_text(json.dumps(plan | {"sizes": [51] * len(plan["sizes"])}))
    output, sigma = run_two_frames()
    assert "Using the subset sizes" in output and sigma < 0.0026
    config_path.write_text(CONFIG_TEXT + "target_um = 4.0")
    assert "is not used" in run_two_frames()[0]
    plan_path.write_text("{")
    assert "Cannot use the plan" in run_failing_command("run", config_path)


def test_noisy_images_and_an_unreachable_target_give_warnings(tmp_path):
    (tmp_path / "rig.toml").write_text(
        CONFIG_TEXT.replace("cycle = 8", "cycle = 8, noise = 30") + "target_px = 0.002"
    )
    output = run_command("plan", tmp_path / "rig.toml").stdout
    assert "cannot meet the target" in output and "Camera 2: the pattern's contrast is only" in output
