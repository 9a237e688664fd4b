"""`rtdic run --resume` of a gauges-only run, which tracks only the points that its first gauges required."""

from tests.support import run_command, run_failing_command
from tools.benchmarks.pipeline import find_free_port

NEW_GAUGE = 'gauges.new = {kind = "area", region = [30, 40, 165, 90], quantity = "u"}\n'


def test_resume_refuses_a_new_gauge_with_untracked_points_and_accepts_unchanged_gauges(tmp_path):
    settings = f"""dashboard.enabled = false
        metrics.enabled = false
        stream.port = {find_free_port()}
        source = {{kind = "simulator", width = 192, height = 128, cycle = 2}}
        grid.gauges_only = true
        correlation = {{subset = 21, order = 1}}
        pipeline.workers = 1
        state = {{}}
        gauges.old = {{kind = "area", region = [30, 40, 80, 90], quantity = "u"}}
        """
    config_path = tmp_path / "rig.toml"
    config_path.write_text(settings)
    result = run_command("run", config_path, "--new", "--frames", 2)
    assert result.returncode == 0, result.stderr

    config_path.write_text(settings + NEW_GAUGE)
    message = run_failing_command("run", config_path, "--resume", "--frames", 2)
    assert "points that this gauges-only run does not track" in message

    config_path.write_text(settings)
    result = run_command("run", config_path, "--resume", "--frames", 2)
    assert result.returncode == 0, result.stderr
    assert "Resuming the run that began" in result.stdout
