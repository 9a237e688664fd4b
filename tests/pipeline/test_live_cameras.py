"""`rtdic run` with cameras, through harvesters and a producer that serves the simulator's frames."""

import os
import signal
import time
from itertools import islice

import numpy as np
import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.gentl.bench import DELIVERED, IGNORED, INCOMPLETE, LOST, OUTCOME_COUNT
from tests.support import (
    compute_rms,
    launch_run,
    make_calibration_json,
    run_command,
    run_failing_command,
    wait_for_line,
)
from tools.benchmarks.pipeline import find_free_port

CYCLE_LENGTH = 80  # frames
FRAME_RATE = 40  # Hz
HALF_EXPOSURE = 48e-6  # s, at the default exposure time of the test bench
LEFT_SENSOR_OFFSET = 24, 20  # px


@pytest.fixture(scope="module")
def simulation():
    return SimulatedTest(Simulator(width=384, height=256, cycle=CYCLE_LENGTH))


@pytest.fixture(scope="module")
def image_pairs(simulation: SimulatedTest):
    return [simulation.read(number).images for number in range(CYCLE_LENGTH)]


def write_rig_file(directory, producer, simulation: SimulatedTest, port):
    (directory / "calibration.json").write_text(make_calibration_json(simulation.scene.rig))
    path = directory / "rig.toml"
    path.write_text(
        f"""
        geometry.calibration = "calibration.json"
        grid = {{roi = [40, 40, 280, 170], step = 16}}
        correlation.order = 2
        planning.noise = 2.0
        pipeline.workers = 2
        stream.port = {port}
        dashboard.enabled = false
        [source]
        kind = "cameras"
        producers = '{producer}'
        left = "L100"
        right = "R200"
        trigger = "hardware"
        camera1.sensor_region = {[*LEFT_SENSOR_OFFSET, 336, 220]}
        camera2.sensor_region = [12, 10, 336, 220]
        """
    )
    return path


def test_run_measures_the_motion_despite_lost_frames_and_an_unplugged_camera(
    tmp_path, producer, make_bench, simulation: SimulatedTest, image_pairs, random
):
    bench = make_bench(image_pairs, FRAME_RATE)
    bench.cameras.outcomes = random.choice(
        [DELIVERED, LOST, INCOMPLETE], (2, OUTCOME_COUNT), p=[0.9, 0.05, 0.05]
    )
    bench.cameras[1].outcomes[::37] = IGNORED
    bench.cameras[0].drift = 2e-4
    port = find_free_port()
    rig_path = write_rig_file(tmp_path, producer, simulation, port)
    with launch_run(rig_path, port, "--out", tmp_path / "run.mcap") as (process, stream):
        list(islice(stream, 60))
        bench.cameras[1].unplugged = 1
        assert "Camera 2 (R200) is lost" in wait_for_line(process, "Fault")
        reconnection_time = time.time()
        bench.power_up(bench.cameras[1])
        wait_for_line(process, "from the same reference")
        next(field for field in stream if field.time > reconnection_time)
        list(islice(stream, 60))
        bench.cameras[0].unplugged = 1  # the run must also stop cleanly while a camera is missing
        wait_for_line(process, "Camera 1 (L100) is lost")
        os.killpg(process.pid, signal.SIGINT)
        list(stream)
    assert process.returncode == 0

    fields = list(rtdic.read(tmp_path / "run.mcap"))
    trigger_indices = np.array([bench.get_trigger_index(field.time - HALF_EXPOSURE) for field in fields])
    assert np.abs(trigger_indices - np.rint(trigger_indices)).max() / FRAME_RATE < 1e-3
    assert (fields[0].frame, fields[0].clock) == (0, "utc")
    assert [field.frame - field.dropped for field in fields] == list(range(len(fields)))
    frame_increments = np.diff([field.frame for field in fields])
    assert np.abs(frame_increments - np.diff(trigger_indices))[1:].max() < 1.1
    assert np.diff(trigger_indices).max() > FRAME_RATE / 2
    assert fields[-1].valid.all()
    loads = [simulation.compute_load(round(index)) for index in trigger_indices]
    for field, load in zip(fields, loads, strict=True):
        sensor_points = field.points + LEFT_SENSOR_OFFSET
        position, displacement = simulation.scene.compute_ground_truth(sensor_points, load, start=loads[0])
        assert field.valid.mean() > 0.9
        assert compute_rms((field.displacement - displacement)[field.valid]) < 0.006
    assert compute_rms(fields[-1].position - position) < 0.01


def test_plan_command_acquires_from_the_cameras(tmp_path, producer, make_bench, simulation, image_pairs):
    make_bench(image_pairs[:1], FRAME_RATE)
    result = run_command("plan", write_rig_file(tmp_path, producer, simulation, 5590))
    assert result.returncode == 0, result.stderr
    assert "Epipolar error: 0.0" in result.stdout


def test_missing_camera_at_startup_is_an_error(tmp_path, producer, make_bench, simulation, image_pairs):
    make_bench(image_pairs[:1], FRAME_RATE).cameras[0].unplugged = 1
    message = run_failing_command("run", write_rig_file(tmp_path, producer, simulation, find_free_port()))
    assert "no camera with the serial number L100. The cameras found are R200" in message
