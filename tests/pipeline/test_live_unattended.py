"""Resuming a run, a full disk, measuring recorded images again, and a short soak test."""

import json
import resource
import shutil
import stat
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.pipeline.state.files import load_state
from rtdic.sources.simulator import SimulatedTest
from tests.peers.mqtt import wait_until
from tests.support import (
    compute_rms,
    launch_run,
    make_calibration_json,
    run_command,
    run_failing_command,
    wait_for_line,
)
from tools import soak
from tools.benchmarks.pipeline import find_free_port

STORED = Path(__file__).parents[1] / "stored"
TIMEOUT = 120  # s
COMMON_SETTINGS = f"dashboard.enabled = false\nmetrics.enabled = false\nhealth.timeout = {TIMEOUT}\n"


def get_status():
    return json.loads(run_command("status", "--json").stdout)


def wait_for_status(condition):
    def get_matching_status():
        status = get_status()
        return status if status["processes"] and condition(status) else None

    return wait_until(get_matching_status, TIMEOUT)


@contextmanager
def resume_run(config_path, stream_port):
    """Yields the process and its first field in which all points are valid."""
    with launch_run(config_path, stream_port, "--resume") as (process, stream):
        yield process, next(field for field in stream if field.valid.all())
        process.terminate()
    assert process.returncode == 0
    shutil.rmtree(config_path.parent / "t", ignore_errors=True)


def test_a_resumed_run_finds_a_moved_specimen_and_keeps_its_zero_and_trip(tmp_path, producer, make_bench):
    simulation = SimulatedTest(Simulator(width=384, height=256, cycle=2))
    unloaded_images = [simulation.read(0).images]
    loaded_images = [simulation.read(1).images]
    calibration_path = tmp_path / "calibration.json"
    calibration_path.write_text(make_calibration_json(simulation.scene.rig))
    config_path = tmp_path / "rig.toml"
    state_directory = tmp_path / "rig.state"
    port = find_free_port()
    settings = f"""{COMMON_SETTINGS}stream.port = {port}
        source = {{kind = "cameras", producers = '{producer}', left = "L100", right = "R200"}}
        grid.roi = [48, 48, 336, 208]
        correlation = {{subset = 31, order = 2}}
        alarms.neck = {{field = "major", trip = 0.04}}
        recording.path = "run.mcap"
        """
    config_path.write_text(settings)
    assert "nothing to resume" in run_failing_command("run", config_path, "--resume")
    make_bench(unloaded_images, 50)
    assert run_command("run", config_path, "--frames", 3).returncode == 0
    message = run_failing_command("run", config_path)
    assert "--resume" in message and "--new" in message
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (state_directory, *state_directory.iterdir())}
    assert modes == {0o700, 0o600}

    make_bench(loaded_images, 50)
    config_path.write_text(settings + "pipeline.workers = 1")
    with resume_run(config_path, port) as (process, field):
        wait_for_line(process, "Resuming the run that began")
        assert (
            compute_rms(field.displacement - simulation.scene.compute_ground_truth(field.points, 1.0)[1])
            < 0.006
        )
        wait_for_status(lambda status: status["alarms"].get("neck", {}).get("trip"))
    frames = [recorded.frame for recorded in rtdic.read(tmp_path / "run.mcap")]
    assert field.frame in frames[3:] and min(np.diff(frames)) > 0
    assert len(frames) == load_state(state_directory, pytest.fail)["progress"]["measured"]

    make_bench(unloaded_images, 50)
    with resume_run(config_path, port) as (_, field):
        assert np.abs(field.displacement).max() < 0.01
        wait_for_status(lambda status: status["alarms"].get("neck", {}).get("state") == "latched")

    calibration_path.write_text(make_calibration_json(simulation.scene.rig, T=[-160, 0, 35]))
    config_path.write_text(settings.replace("336, 208", "320, 208"))
    message = run_failing_command("run", config_path, "--resume")
    assert "changed: [grid], the calibration." in message and "--new" in message
    calibration_path.write_text(make_calibration_json(simulation.scene.rig))
    assert "run.mcap already exists" in run_failing_command("run", config_path, "--new")
    old_plan = (state_directory / "plan.rtdic").read_bytes()
    assert (
        run_command("run", config_path, "--new", "--frames", 2, "--out", tmp_path / "next.mcap").returncode
        == 0
    )
    assert (state_directory / "previous/plan.rtdic").read_bytes() == old_plan
    assert (state_directory / "plan.rtdic").read_bytes() != old_plan
    normal_states = {"neck": [1, 1, None]}
    assert load_state(state_directory, pytest.fail)["alarms"].get("states", normal_states) == normal_states


def test_a_saved_state_of_version_1_is_resumed(tmp_path):
    """The state is of the simulator, with one re-zero."""
    directory = shutil.copytree(STORED / "state-1", tmp_path / "rig")
    with (directory / "rig.toml").open("a") as file:
        file.write(f"[stream]\nport = {find_free_port()}\n")
    result = run_command(
        "run", directory / "rig.toml", "--resume", "--frames", 5, "--out", directory / "run.mcap"
    )
    assert result.returncode == 0 and "re-zeroed at frame" in result.stdout, result.stderr
    fields = list(rtdic.read(directory / "run.mcap"))
    assert len(fields) == 5 and fields[-1].zero and fields[-1].valid.all()
    assert np.abs(soak.GroundTruth().compute_error(fields[-1]) / fields[-1].sigma).max() < 6


def write_simulator_config(directory, stream_port, pacing, recording_settings):
    path = directory / "rig.toml"
    path.write_text(
        f"""{COMMON_SETTINGS}stream.port = {stream_port}
        grid.roi = [40, 48, 216, 112]
        correlation = {{subset = 31, order = 2}}
        alarms.neck = {{field = "u", trip = 1.0}}
        gauges.middle = {{kind = "point", at = [128, 80]}}
        pipeline.workers = 1
        recording = {{{recording_settings}}}
        [source]
        kind = "simulator"
        width = 256
        height = 160
        cycle = 40
        frame_rate = 50
        pacing = "{pacing}"
        """
    )
    return path


def has_recorded_field(path):
    with suppress(rtdic.RtdicError):
        return any(True for _ in rtdic.read(path))
    return False


def read_unfinished(read, path):
    entries = []
    with pytest.raises(rtdic.DamageError, match=r"run.mcap ends unfinished \(after frame \d+ and before"):
        entries.extend(read(path))
    return entries


def test_a_full_disk_is_a_fault_and_measuring_continues(tmp_path):
    port = find_free_port()
    recording_path = tmp_path / "run.mcap"
    config_path = write_simulator_config(tmp_path, port, "live", "path = 'run.mcap', every = 3")
    streamed = []
    with launch_run(config_path, port) as (process, stream):
        subscriber = threading.Thread(target=streamed.extend, args=[stream], daemon=True)
        subscriber.start()
        wait_until(lambda: has_recorded_field(recording_path), TIMEOUT)
        processes = wait_for_status(lambda status: status["healthy"])["processes"]
        recorder = psutil.Process(next(entry["pid"] for entry in processes if entry["role"] == "recorder"))
        recorder.rlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        assert "Measuring goes on, unrecorded" in wait_for_line(process, "Fault: Cannot write")
        status = wait_for_status(lambda status: status["disk_fault"])
        assert status["healthy"] and "Cannot write" in status["disk_fault"]
        expected_count = len(streamed) + 150  # more than the recorder's queue holds
        wait_until(lambda: len(streamed) >= expected_count, TIMEOUT)
        recorder.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for_line(process, "being written again")
        process.terminate()
        subscriber.join(TIMEOUT)
        errors = process.communicate(timeout=TIMEOUT)[1]

    field_indices = [field.frame - field.dropped for field in streamed]
    assert set(np.diff(field_indices)) == {1}
    readings = read_unfinished(rtdic.read_gauges, recording_path)
    fields = read_unfinished(rtdic.read, recording_path)
    events = read_unfinished(rtdic.read_events, recording_path)
    assert process.returncode == 1
    assert f"lacks {field_indices[-1] + 1 - len(readings):,} fields" in errors
    assert abs(len(readings) - 3 * len(fields)) < 6
    assert any("Cannot write" in event.text for event in events)
    assert sorted(path.name for path in tmp_path.glob("*.mcap")) == ["run.mcap", "run.part2.mcap"]


def test_images_from_around_an_alarm_are_measured_again_with_other_settings(tmp_path):
    """With `pacing = "file"` no frame is dropped."""
    recording_settings = "path = 'run', rotate_mb = 0.5, frames = 'alarm', before = 0.1, after = 0.1"
    config_path = write_simulator_config(tmp_path, find_free_port(), "file", recording_settings)
    assert run_command("run", config_path, "--frames", 35).returncode == 0
    result = run_command(
        "analyse", "--left", tmp_path / "run", "--subset", 25, "--step", 10, "--out", tmp_path / "again.mcap"
    )
    assert result.returncode == 0, result.stderr
    events = rtdic.read_events(tmp_path / "run")
    (trip,) = (event.details for event in events if event.details.get("state") == "unacknowledged")
    reference, *fields = rtdic.read(tmp_path / "again.mcap")
    assert 8 <= len(fields) <= 12
    assert all(abs(field.time - trip["exposed"]) < 0.101 for field in fields)
    original = next(rtdic.read(tmp_path / "run"))
    assert (reference.unit, reference.clock, reference.time) == ("mm", original.clock, original.time)
    simulation = SimulatedTest(Simulator(width=256, height=160, cycle=40))
    for field in fields:
        original_frame = int(field.source.split()[1])
        expected = simulation.scene.compute_ground_truth(
            field.points, simulation.compute_load(original_frame)
        )[1]
        assert field.valid.mean() > 0.9
        assert np.nanmedian(np.abs(field.displacement - expected)) < 0.005
    assert "holds no images" in run_failing_command(
        "analyse", "--left", tmp_path / "again.mcap", "--out", tmp_path / "x.mcap"
    )


@pytest.mark.parametrize(
    ("run_stage", "size"), [(soak.run_kill_stage, 6), (soak.run_endurance_stage, 16_000)]
)
def test_a_short_soak_passes_the_checks_that_do_not_depend_on_speed(tmp_path, run_stage, size):
    checks = list(run_stage(tmp_path, size))
    assert all(check.passed for check in checks if not check.depends_on_speed), checks
