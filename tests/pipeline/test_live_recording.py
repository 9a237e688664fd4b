"""Default recordings and output locks, in real runs."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from itertools import islice

import pytest

import rtdic
from rtdic.config.sources import Simulator
from rtdic.recording.reading import read_messages
from rtdic.sources.simulator import SimulatedTest
from tests.support import launch_run, run_command, run_failing_command, skip_or_fail, wait_for_line
from tools.benchmarks.pipeline import find_free_port

COMMON_SETTINGS = """
grid = {roi = [40, 48, 216, 112], step = 8}
correlation = {subset = 31, order = 1}
pipeline.workers = 1
dashboard.enabled = false
metrics.enabled = false
"""
SIMULATOR = 'source = {kind = "simulator", width = 256, height = 160, cycle = 40, frame_rate = 50}\n'


def write_config(directory, settings, port=None):
    stream = f"stream.port = {port}" if port else "stream.enabled = false"
    (directory / "rig.toml").write_text(f"{COMMON_SETTINGS}{stream}\n{settings}")
    return directory / "rig.toml"


def list_frames(recording, kind):
    return [message.values["frame"] for _, message in read_messages(recording) if message.kind == kind]


@pytest.fixture
def camera_settings(producer, make_bench):
    simulation = SimulatedTest(Simulator(width=256, height=160))
    make_bench([simulation.read(0).images], 40)
    return f"source = {{kind = 'cameras', producers = '{producer}', left = 'L100', trigger = 'hardware'}}\n"


@contextmanager
def mount_small_disk(directory, size_mb):
    directory.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m", "tmpfs", directory]
    if subprocess.run(mount, capture_output=True).returncode:
        skip_or_fail("mounting a tmpfs needs root")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def test_a_camera_run_is_recorded_by_default_and_a_resumed_run_gets_a_new_file(tmp_path, camera_settings):
    rig = write_config(tmp_path, f"{camera_settings}recording.reserve_gb = 0.01")
    for option in ("--new", "--resume"):
        earlier_paths = set(tmp_path.glob("*.mcap"))
        result = run_command("run", rig, "--frames", 5, option)
        assert result.returncode == 0, result.stderr
        (recording,) = set(tmp_path.glob("*.mcap")) - earlier_paths
        assert re.fullmatch(r"rig-\d{8}-\d{6}(-\d+)?\.mcap", recording.name)
        assert f"Recording to {recording}, with images." in result.stdout
        assert len(list_frames(recording, "field")) == 5
        assert list_frames(recording, "images") == list_frames(recording, "field")
    assert not list(tmp_path.glob(".*"))


def test_recording_can_be_disabled(tmp_path, camera_settings):
    result = run_command(
        "run", write_config(tmp_path, f"{camera_settings}recording.enabled = false"), "--frames", 2
    )
    assert result.returncode == 0, result.stderr
    assert "not recorded" in result.stdout
    assert not list(tmp_path.glob("*.mcap"))


def test_a_camera_run_starts_with_a_fault_if_the_disk_is_below_the_default_reserve(tmp_path, camera_settings):
    with mount_small_disk(tmp_path / "disk", 8) as disk:
        result = run_command("run", write_config(disk, camera_settings), "--frames", 2)
        assert result.returncode == 0, result.stderr
        assert re.search(r"Fault: The disk .* less than 2 GB free .* not recorded", result.stdout)
        assert {path.name for path in disk.iterdir()} == {"rig.toml", "rig.state"}


def test_images_stop_before_fields_and_fields_stop_at_the_reserve(tmp_path):
    with mount_small_disk(tmp_path / "disk", 24) as disk:
        (disk / "old.mcap").write_bytes(b"an earlier recording")
        settings = f"{SIMULATOR}recording = {{enabled = true, reserve_gb = 0.003}}"
        port = find_free_port()
        with launch_run(write_config(disk, settings, port), port) as (process, stream):
            wait_for_line(process, "Images are no longer recorded")
            list(islice(rtdic.subscribe(f"tcp://127.0.0.1:{port}", timeout=60), 20))
            free_bytes = os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize
            (disk / "other data").write_bytes(bytes(free_bytes - 3_000_000))
            assert "Recording has stopped" in wait_for_line(process, "Fault: The disk")
            wait_for_line(process, "Recorded to")
            status = json.loads(run_command("status", "--json").stdout)
            assert "recording.reserve_gb" in status["disk_fault"]
            assert status["recording"] is None
            assert status["unrecorded"] == 0
            next(stream)
            process.terminate()
        assert process.returncode == 0
        (recording,) = disk.glob("rig-*.mcap")
        fields = list(rtdic.read(recording))
        assert [field.frame - field.dropped for field in fields] == list(range(len(fields)))
        assert 0 < max(list_frames(recording, "images")) < fields[-1].frame - 10
        assert any("Recording has stopped" in event.text for event in rtdic.read_events(recording))
        assert (disk / "old.mcap").read_bytes() == b"an earlier recording"


def test_a_recording_is_locked_until_its_run_ends_even_by_a_kill(tmp_path):
    recording = tmp_path / "run.mcap"
    other_directory = tmp_path / "other"
    other_directory.mkdir()
    other_rig = write_config(other_directory, SIMULATOR)
    (other_directory / "link.pdf").symlink_to(recording)
    port = find_free_port()
    rig = write_config(tmp_path, SIMULATOR, port)
    with launch_run(rig, port, "--out", recording) as (process, stream):
        list(islice(stream, 5))
        for arguments in (
            ("run", other_rig, "--frames", 1, "--out", recording),
            ("target", "--board", "dots:14x10:7", "--out", other_directory / "link.pdf"),
        ):
            assert "being written by another rtdic process" in run_failing_command(*arguments, "--overwrite")
        os.kill(process.pid, signal.SIGKILL)
    assert next(rtdic.read(recording)).frame == 0
    assert run_command("run", other_rig, "--frames", 2, "--out", recording, "--overwrite").returncode == 0
    assert len(list(rtdic.read(recording))) == 2
    assert not list(tmp_path.glob(".*"))


def test_images_lost_in_a_disk_fault_are_counted(tmp_path):
    with mount_small_disk(tmp_path / "disk", 2) as disk:
        settings = f"{SIMULATOR}recording = {{path = '{disk}/run.mcap', frames = 'all'}}"
        result = run_command("run", write_config(tmp_path, settings), "--frames", 40)
        kinds = []
        with pytest.raises(rtdic.DamageError):
            kinds.extend(message.kind for _, message in read_messages(disk / "run.mcap"))
    lost_count = 80 - kinds.count("field") - kinds.count("images")
    assert result.returncode == 1
    assert f"lacks {lost_count} fields or images" in result.stderr


def test_several_rigs_are_recorded_without_images(tmp_path):
    settings = """
        source = {kind = "simulator", scene = "cylinder", width = 256, height = 160, frame_rate = 5}
        rigs = {front.source.bearing = 0, side.source.bearing = 10}
        recording = {enabled = true, reserve_gb = 0.01}
    """
    result = run_command("run", write_config(tmp_path, settings), "--frames", 2)
    assert result.returncode == 0, result.stderr
    assert "without images: images are recorded only from a single rig" in result.stdout
    (recording,) = tmp_path.glob("rig-*.mcap")
    assert len(list_frames(recording, "field")) >= 2
