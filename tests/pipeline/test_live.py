"""Runs of the whole pipeline, with real processes, sockets and signals."""

import json
import os
import signal
import socket
import time
from dataclasses import asdict
from itertools import islice

import numpy as np
import psutil
import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.support import (
    compute_rms,
    launch_run,
    list_pipeline_processes,
    run_command,
    run_failing_command,
    wait_for_line,
)
from tools.benchmarks.pipeline import find_free_port

SIMULATOR_SETTINGS = {"width": 320, "height": 240, "cycle": 40}


def write_config(directory, port, workers=2, step=16, **source):
    lines = "\n".join(f"{name} = {value!r}" for name, value in (SIMULATOR_SETTINGS | source).items())
    (directory / "rig.toml").write_text(
        f"[source]\nkind = 'simulator'\n{lines}\n[grid]\nroi = [40, 50, 280, 190]\nstep = {step}\n"
        f"[correlation]\norder = 2\n[pipeline]\nworkers = {workers}\n[stream]\nport = {port}\n"
        "[dashboard]\nenabled = false\n"
    )
    return directory / "rig.toml"


def start_simulated_run(directory, *options, **settings):
    port = find_free_port()
    return launch_run(write_config(directory, port, **settings), port, *options)


def test_the_stream_and_the_recording_hold_the_true_field(tmp_path):
    with start_simulated_run(tmp_path, "--frames", 25, "--out", tmp_path / "run.mcap") as (process, stream):
        streamed = list(stream)
    assert process.returncode == 0
    assert len(streamed) == 25
    assert streamed[0].frame == 0
    assert np.abs(streamed[0].displacement).max() < 1e-5
    simulation = SimulatedTest(Simulator(**SIMULATOR_SETTINGS))
    for live, stored in zip(streamed, rtdic.read(tmp_path / "run.mcap"), strict=True):
        np.testing.assert_equal(asdict(live), asdict(stored))
        assert live.valid.all()
        assert (live.unit, live.clock) == ("mm", "utc")
        assert live.time - streamed[0].time == pytest.approx(live.frame / 25, abs=0.01)
        assert (
            compute_rms(
                live.displacement
                - simulation.scene.compute_ground_truth(live.points, simulation.compute_load(live.frame))[1]
            )
            < 0.006
        )


def test_overload_is_counted_and_builds_no_queue(tmp_path):
    with start_simulated_run(tmp_path, "--frames", 60, frame_rate=2000, step=4, cycle=400) as (_, stream):
        fields = list(stream)
    assert [field.frame - field.dropped for field in fields] == list(range(60))
    assert fields[-1].dropped > 200, "a queue would have made these consecutive frames"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_finishes_the_recording(tmp_path, signal_number):
    with start_simulated_run(tmp_path, "--out", tmp_path / "run.mcap") as (process, stream):
        fields = list(islice(stream, 5))
        os.killpg(process.pid, signal_number)
        fields.extend(stream)
        output, errors = process.communicate(timeout=20)
    assert (process.returncode, errors) == (0, "")
    assert f"Measured {len(fields)} frames" in output
    assert len(list(rtdic.read(tmp_path / "run.mcap"))) == len(fields)


def test_ctrl_c_while_starting_is_clean(tmp_path):
    with start_simulated_run(tmp_path) as (process, _):
        while len(psutil.Process(process.pid).children()) < 2:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=20)[1] == ""
    assert process.returncode == 0


def test_a_killed_supervisor_leaves_no_orphans_and_a_readable_recording(tmp_path):
    with start_simulated_run(tmp_path, "--out", tmp_path / "run.mcap") as (process, stream):
        list(islice(stream, 10))
        assert len(list_pipeline_processes(process)) == 6
        process.kill()
    assert len(list(rtdic.read(tmp_path / "run.mcap"))) >= 9


def test_a_dead_worker_ends_a_run_that_must_measure_every_frame(tmp_path):
    with start_simulated_run(tmp_path, pacing="file") as (process, stream):
        next(stream)
        processes = json.loads(run_command("status", "--json", "--pid", process.pid).stdout)["processes"]
        os.kill(next(p["pid"] for p in processes if (p["role"], p["index"]) == ("worker", 1)), signal.SIGKILL)
        assert process.communicate(timeout=20)[1] == "Error: The worker 1 process died (signal 9).\n"
    assert process.returncode == 1


@pytest.mark.parametrize(
    "get_processes",
    [list_pipeline_processes, lambda process: [list_pipeline_processes(process)[0].parent()]],
    ids=["all", "server"],
)
def test_run_continues_after_all_roles_or_the_fork_server_are_killed(tmp_path, get_processes):
    simulation = SimulatedTest(Simulator(**SIMULATOR_SETTINGS))
    with start_simulated_run(tmp_path) as (process, stream):
        wait_for_line(process, "Healthy")
        for child in get_processes(process):
            child.kill()
        wait_for_line(process, "from the same reference")
        resume_time = time.time()
        field = next(field for field in stream if field.time > resume_time and field.valid.all())
        process.terminate()
    assert process.returncode == 0
    assert (
        compute_rms(
            field.displacement
            - simulation.scene.compute_ground_truth(field.points, simulation.compute_load(field.frame))[1]
        )
        < 0.006
    )


def test_memory_use_does_not_grow(tmp_path):
    with start_simulated_run(tmp_path, "--out", tmp_path / "run.mcap", pacing="file", step=40) as (
        process,
        stream,
    ):
        rss_samples = []
        for frame in (1000, 11_000):
            next(field for field in stream if field.frame >= frame)
            rss_samples.append([child.memory_info().rss for child in list_pipeline_processes(process)])
        process.terminate()
    assert np.max(np.diff(rss_samples, axis=0)) < 4e6


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert f"{port} is already in use" in run_failing_command("run", write_config(tmp_path, port))


def test_subscriber_times_out():
    with pytest.raises(TimeoutError):
        next(rtdic.subscribe(f"tcp://127.0.0.1:{find_free_port()}", timeout=0.05))


def test_demo_prints_its_progress_and_records_valid_fields(tmp_path):
    result = run_command(
        "demo", "--frames", 12, "--no-browser", "--port", find_free_port(), "--out", tmp_path / "demo.mcap"
    )
    assert result.returncode == 0
    assert all(word in result.stdout for word in ("fields/s", "latency", "valid", "dropped"))
    fields = list(rtdic.read(tmp_path / "demo.mcap"))
    assert len(fields) == 12
    assert all(field.valid.all() for field in fields)
