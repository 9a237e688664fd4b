"""Runs on a real Ray cluster of four hosts, which are network namespaces."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.peers.hosts import NamespaceCluster
from tests.peers.mqtt import wait_until
from tests.support import (
    RTDIC_COMMAND,
    compute_rms,
    find_program,
    run_command,
    run_failing_command,
    skip_or_fail,
)

SCENE = {"width": 320, "height": 240, "cycle": 40}
CORE_COUNTS = {"head": 0, "cameras": 1, "node1": 1, "node2": 1}
TIMEOUT = 300  # s


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Only the head can read it, so the mask must be sent to the camera host."""
    directory = tmp_path_factory.mktemp("head")
    cv2.imwrite(directory / "mask.png", np.pad(np.full((180, 280), 255, np.uint8), ((30, 30), (20, 20))))
    return directory


@pytest.fixture(scope="module")
def cluster(directory):
    find_program("ip")
    if os.geteuid():
        skip_or_fail("only root can create network namespaces")
    with NamespaceCluster(CORE_COUNTS, directory) as cluster:
        yield cluster


def write_config(directory, name, pacing, cluster=None, camera_address=None):
    scene = ", ".join(f"{key} = {value}" for key, value in SCENE.items())
    text = f"""
        source = {{kind = "simulator", pacing = "{pacing}", {scene}}}
        grid = {{roi = [40, 50, 280, 190], step = 12}}
        region.mask = "mask.png"
        correlation = {{subset = 25, order = 2}}
        pipeline.workers = 3
        recording.path = "{name}.mcap"
        stream.enabled = false
        metrics.enabled = false
        dashboard.enabled = false
        log.format = "json"
        """
    if cluster:
        camera_address = camera_address or cluster.addresses["cameras"]
        text += f"cluster = {{host = '{cluster.addresses['head']}', cameras = '{camera_address}'}}"
    path = directory / f"{name}.toml"
    path.write_text(text)
    return path


def start_on_head(cluster, *arguments):
    return cluster.start_process(
        "head", [*RTDIC_COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


class ClusterRun:
    """Reads the log and the status of a run."""

    def __init__(self, cluster, process):
        self.log_lines = []
        self._cluster = cluster
        self._process = process
        self.log_reader = threading.Thread(target=self.log_lines.extend, args=[process.stdout])
        self.log_reader.start()

    def wait_until(self, condition):
        def check_condition():
            assert self._process.poll() is None, "The run has ended."
            return condition()

        return wait_until(check_condition, TIMEOUT)

    def wait_for_entry(self, first_index, condition):
        """Return the index of the first log entry from `first_index` on that meets `condition`."""

        def find_entries():
            entries = map(json.loads, self.log_lines[first_index:])
            return [index for index, entry in enumerate(entries, first_index) if condition(entry)]

        return self.wait_until(find_entries)[0]

    def get_status(self):
        with start_on_head(self._cluster, "status", "--json") as process:
            return json.loads(process.stdout.read())

    def wait_for_fields(self, field_count):
        """Return the status once the run is healthy and has measured `field_count` more fields."""

        def get_healthy_status(min_measured):
            status = self.get_status()
            return status if status["healthy"] and status["measured"] >= min_measured else None

        measured = self.wait_until(lambda: get_healthy_status(1))["measured"]
        return self.wait_until(lambda: get_healthy_status(measured + field_count))

    def get_hosts(self, status, role_name):
        host_names = {address: host for host, address in self._cluster.addresses.items()}
        return sorted(
            host_names[entry["host"]] for entry in status["processes"] if entry["role"] == role_name
        )


@pytest.mark.cluster
def test_a_cluster_gives_the_same_fields_as_one_host(cluster, directory):
    with start_on_head(
        cluster, "run", write_config(directory, "ray", "file", cluster), "--frames", 15
    ) as run:
        assert run_command("run", write_config(directory, "local", "file"), "--frames", 15).returncode == 0
        output, _ = run.communicate(timeout=TIMEOUT)
    assert run.returncode == 0, output
    local_fields = list(rtdic.read(directory / "local.mcap"))
    assert len(local_fields) == 15
    assert np.abs(local_fields[-1].displacement).max() > 0.5
    for local, distributed in zip(local_fields, rtdic.read(directory / "ray.mcap"), strict=True):
        assert distributed.valid.all()
        assert np.all(np.abs(distributed.displacement - local.displacement) <= local.sigma / 10)


@pytest.mark.cluster
def test_a_host_that_is_not_a_ray_node_is_named_in_the_error(cluster, directory):
    path = write_config(directory, "wrong", "file", cluster, camera_address="10.77.0.9")
    with start_on_head(cluster, "run", path) as process:
        output, _ = process.communicate(timeout=TIMEOUT)
    assert output.startswith("Error: Ray has no node at 10.77.0.9.")
    assert output.count("\n") == 1


@pytest.mark.cluster
def test_an_actor_exits_by_itself_when_it_is_asked_to(cluster, directory):
    script = Path(__file__).with_name("request_actor_exit.py")
    arguments = [sys.executable, script, write_config(directory, "exit", "live", cluster)]
    with cluster.start_process(
        "head", arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        output, _ = process.communicate(timeout=TIMEOUT)
    assert output.endswith("exit code 0\n"), output


@pytest.mark.cluster
def test_a_run_keeps_its_zero_through_a_lost_link_and_a_dead_host(cluster, directory):
    with start_on_head(cluster, "run", write_config(directory, "live", "live", cluster)) as process:
        run = ClusterRun(cluster, process)
        try:
            initial = run.wait_for_fields(5)
            assert run.get_hosts(initial, "acquisition") == ["cameras"]
            assert run.get_hosts(initial, "worker") == ["cameras", "node1", "node2"]
            priorities = {os.getpriority(os.PRIO_PROCESS, entry["pid"]) for entry in initial["processes"]}
            assert priorities == {os.nice(0)}

            # The heartbeats must find the lost link. If Ray found it first, the text would be "died".
            log_index = len(run.log_lines)
            cluster.disconnect_host("node1")
            fault_index = run.wait_for_entry(log_index, lambda entry: "or is cut off" in entry["text"])
            restart_index = run.wait_for_entry(fault_index, lambda entry: entry["type"] == "restart")
            run.wait_for_entry(log_index, lambda entry: entry.get("healthy") is False)
            run.wait_for_entry(restart_index, lambda entry: entry.get("healthy"))
            after_disconnect = run.wait_for_fields(5)
            assert "node1" not in run.get_hosts(after_disconnect, "worker")

            log_index = len(run.log_lines)
            cluster.kill_host("node2")
            run.wait_for_entry(log_index, lambda entry: entry.get("healthy") is False)
            cluster.connect_host("node1")  # its old worker must not resume
            run.wait_for_entry(log_index, lambda entry: entry["type"] == "restart")
            after_kill = run.wait_for_fields(5)
            assert "node2" not in run.get_hosts(after_kill, "worker")
            assert after_kill["restarts"]["worker"] > after_disconnect["restarts"]["worker"] > 0
        finally:
            process.terminate()
            run.log_reader.join(TIMEOUT)
            print("".join(run.log_lines))
    assert process.returncode == 0

    fields = {field.frame: field for field in rtdic.read(directory / "live.mcap")}
    assert {field.zero for field in fields.values()} == {0}
    for status in (initial, after_disconnect, after_kill):
        assert fields[status["frame"]].valid.all()
    simulation = SimulatedTest(Simulator(**SCENE))
    for field in list(fields.values())[::3]:
        expected = simulation.scene.compute_ground_truth(field.points, simulation.compute_load(field.frame))[
            1
        ]
        assert field.valid.any()
        assert compute_rms((field.displacement - expected)[field.valid]) < 0.008


def test_only_a_cluster_needs_ray_and_its_error_names_the_extra(tmp_path, directory, monkeypatch):
    (tmp_path / "ray.py").write_text("raise ModuleNotFoundError(name='ray')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    path = write_config(directory, "plain", "file")
    assert run_command("run", path, "--frames", 2).returncode == 0
    path.write_text(path.read_text() + "[cluster]\nhost = '127.0.0.1'")
    assert "pip install '.[cluster]'" in run_failing_command("run", path)
