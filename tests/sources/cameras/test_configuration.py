"""Discovery and configuration of cameras."""

import json
import logging
import os
import signal
from pathlib import Path

import genicam
import numpy as np
import pytest

from rtdic.errors import InputError, OutageError
from rtdic.sources.cameras.source import CameraRig
from tests.support import run_command, run_failing_command

GENICAM_PRODUCER = Path(genicam.__file__).with_name("viky.cti")
"""The simulated producer in the genicam wheel."""
SCENE = np.random.default_rng(0).integers(0, 256, (1, 2, 96, 128), np.uint8)


def test_settings_are_applied_to_each_camera(make_bench, open_rig, caplog):
    bench = make_bench(SCENE, 100)
    sigint_handler = signal.getsignal(signal.SIGINT)
    bench.cameras.burst_trigger_mode = 1  # left on by another program
    with caplog.at_level(logging.WARNING):
        rig: CameraRig = open_rig(
            exposure_us=1003,
            gain=3,
            sensor_region=[8, 10, 64, 48],
            nodes={"Gamma": 4},
            camera2={"gain": 4.5, "sensor_region": [40, 0, 64, 48], "nodes": [{"Gamma": 6}]},
        )
    assert "ExposureTime = 1000.0, not the requested 1003.0. It accepts 16 to 100000 us." in caplog.text
    assert bench.cameras.gain.tolist() == [3, 4.5]
    assert bench.cameras.gamma.tolist() == [4, 6]
    left, right = rig.acquire_frame().images
    np.testing.assert_array_equal(left, SCENE[0, 0, 10:58, 8:72])
    np.testing.assert_array_equal(right, SCENE[0, 1, :48, 40:104])
    assert [window.offset for window in rig.sensor_windows] == [(8, 10), (40, 0)]
    assert signal.getsignal(signal.SIGINT) is sigint_handler


def test_sensor_region_of_another_program_is_reset(make_bench, open_rig):
    bench = make_bench(SCENE, 100)
    bench.cameras.width = 64
    bench.cameras.offset_x = 16
    np.testing.assert_array_equal(open_rig().acquire_frame().images, SCENE[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exposure_us": 5}, r"Camera 1 \(L100\) rejects ExposureTime = 5.0. It accepts 16 to 100000 us"),
        ({"camera2": {"gain": 30}}, r"Camera 2 \(R200\) rejects Gain = 30.0. It accepts 0 to 24 dB"),
        ({"sensor_region": [0, 0, 61, 48]}, "rejects Width = 61. It accepts 8 to 128, in steps of 8"),
        ({"pixel_format": "Mono12"}, "rejects PixelFormat = 'Mono12'. It accepts Mono8"),
        ({"nodes": {"Gamma": 5}}, "has Gamma = 4, not the requested 5. It accepts 0 to 9"),
        ({"nodes": {"Gamma": "high"}}, "rejects Gamma = 'high'"),
        ({"nodes": {"Gama": 2}}, "has no feature Gama"),
        ({"nodes": {"Device": 2}}, "Device is not a feature that takes a value"),
        ({"nodes": {"WidthMax": 64, "Width": 64}, "sensor_region": [0, 0, 32, 32]}, "changed Width from 32"),
        ({"binning": 2}, "has no feature BinningHorizontal"),
        ({"trigger": "hardware", "trigger_line": "Line7"}, "It accepts Software, Line1"),
        ({"camera1": {"sensor_region": [0, 0, 64, 48]}}, "images are 64 x 48 and 128 x 96 px"),
    ],
)
def test_rejected_value_is_reported_with_the_valid_range(make_bench, open_rig, settings, message):
    make_bench(SCENE, 100)
    with pytest.raises(InputError, match=message):
        open_rig(**settings)


def test_error_names_a_missing_or_busy_camera(make_bench, open_rig):
    bench = make_bench(SCENE, 100)
    with pytest.raises(OutageError, match=r"serial number 7\. The cameras found are R200, L100"):
        open_rig(right=7)
    bench.cameras[0].in_use = 1
    with pytest.raises(OutageError, match=r"L100\) cannot be opened.*other program"):
        open_rig()


def test_genicam_producer_supports_one_camera_but_not_stereo(open_rig):
    with pytest.raises(InputError, match="Two cameras need a trigger or PTP"):
        open_rig(producers=GENICAM_PRODUCER, left=0, right=1)
    rig: CameraRig = open_rig(producers=GENICAM_PRODUCER, left=1, right=None, frame_rate=50)
    first = rig.acquire_frame()
    second = rig.acquire_frame()
    assert first.images[0].shape == (400, 400)
    assert first.images[0].dtype == np.uint8
    assert second.number > first.number
    assert not np.array_equal(first.images, second.images)


def test_cameras_command_lists_the_devices_of_all_producers(make_bench, producer):
    make_bench(SCENE, 100).cameras[0].in_use = 1
    search_path = f"{producer.parent}:{GENICAM_PRODUCER.parent}:/nowhere"
    result = run_command("cameras", "--json", env=os.environ | {"GENICAM_GENTL64_PATH": search_path})
    devices = json.loads(result.stdout)
    assert len(devices) == 5
    assert list(devices[0]) == ["serial", "vendor", "model", "name", "transport", "available", "producer"]
    availability = [(device["serial"], device["available"]) for device in devices[:3]]
    assert availability == [("R200", True), ("L100", False), ("0", True)]
    assert devices[-1]["producer"] == str(GENICAM_PRODUCER)
    assert "[bold]Simulated" in run_command("cameras", "--cti", producer).stdout


def test_cameras_command_reports_a_missing_or_invalid_producer(tmp_path):
    environment = os.environ | {"GENICAM_GENTL64_PATH": ""}
    assert "Install the GenTL producer" in run_command("cameras", env=environment).stdout
    result = run_command("cameras", "--json", env=environment)
    assert result.returncode == 0
    assert json.loads(result.stdout) == []
    assert "Install" in result.stderr
    assert "does not exist" in run_failing_command("cameras", "--cti", tmp_path / "none.cti")
    (tmp_path / "text.cti").write_text("not a library")
    assert "cannot be loaded as a GenTL producer" in run_failing_command(
        "cameras", "--cti", tmp_path / "text.cti"
    )
