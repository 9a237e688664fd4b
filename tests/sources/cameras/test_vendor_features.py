"""Cameras whose features deviate from the standard in the ways that vendors' cameras do."""

import time

import numpy as np
import pytest
from harvesters.util.pfnc import dict_by_ints, dict_by_names

from rtdic.errors import InputError, OutageError
from rtdic.sources.cameras import ptp
from rtdic.sources.cameras.pixels import PIXEL_FORMATS
from rtdic.sources.cameras.source import CameraRig
from tests.gentl.genicam_xml import format_enum_entry, format_enumeration, format_integer

SCENE = np.random.default_rng(0).integers(0, 256, (1, 2, 96, 128), np.uint8)
OPTIONAL_FEATURES = (
    "Exposure",
    "Gain",
    "Trigger",
    "Timestamp",
    "GevTimestamp",
    "Ptp",
    "Offset",
    "AcquisitionFrameRate",
)


def format_reciprocal(name, register):
    """Return a feature that converts `register` between Hz and microseconds."""
    variable = f'<pVariable Name="X">{register}</pVariable>'
    return f'<SwissKnife Name="{name}">{variable}<Formula>1000000 / X</Formula></SwissKnife>'


@pytest.mark.parametrize("bit_depth", [14, 16])
def test_thermal_camera_needs_only_a_read_only_image_format(make_bench, open_rig, random, bit_depth):
    counts = random.integers(0, 2**bit_depth, (1, 2, 24, 32)).astype("<u2")
    bench = make_bench(
        counts.view("u1"),
        60,
        size=(32, 24),
        pixel_format=f"Mono{bit_depth}",
        omitted_features=OPTIONAL_FEATURES,
    )
    bench.add_feature_element("PixelFormat", format_enum_entry("Mono8", dict_by_names["Mono8"]))
    for name in ("Width", "Height", "PixelFormat"):
        bench.add_feature_element(name, "<ImposedAccessMode>RO</ImposedAccessMode>")
    frame = open_rig(right=None).acquire_frame()
    np.testing.assert_array_equal(frame.images[0], counts[0, 0])


def test_frames_fetched_in_one_poll_do_not_shorten_the_frame_period(make_bench, open_rig):
    make_bench(SCENE, 200, omitted_features=OPTIONAL_FEATURES)
    rig: CameraRig = open_rig(right=None)
    for _ in range(12):
        time.sleep(0.01)
        rig.acquire_frame()
    assert rig._pairing.frame_period > 0.002


def test_image_size_is_limited_to_the_sensor_size(make_bench, open_rig):
    bench = make_bench(SCENE, 100)
    bench.replace_xml("<Max>96</Max>", "<Max>16383</Max>")
    bench.replace_xml(format_integer("HeightMax", 96), format_integer("HeightMax", 16383))
    bench.add_features(format_integer("SensorHeight", 96))
    rig: CameraRig = open_rig()
    assert rig.sensor_windows[0].size == (128, 96)


def test_lock_chunk_mode_and_trigger_delay_of_a_killed_program_are_reset(make_bench, open_rig):
    bench = make_bench(SCENE, 100)
    bench.add_features(format_integer("TLParamsLocked", 1), format_integer("ChunkModeActive", 1))
    bench.add_feature_element("Width", "<pIsLocked>TLParamsLocked</pIsLocked>")
    bench.replace_xml('Name="Gain"', 'Name="TriggerDelay"')  # the gain register now holds the delay
    bench.cameras.width = 64
    bench.cameras.gain = 20
    rig: CameraRig = open_rig()
    np.testing.assert_array_equal(rig.acquire_frame().images, SCENE[0])
    assert not bench.cameras.gain.any()
    assert not rig._cameras[0].nodes.get_value("ChunkModeActive")


def test_trigger_features_may_be_locked_in_some_states(make_bench, open_rig):
    bench = make_bench(SCENE, 100)
    bench.cameras.trigger_source = 1
    bench.add_feature_element("TriggerSource", "<pIsLocked>TriggerModeReg</pIsLocked>")
    bench.add_features(format_integer("TLParamsLocked", 0))
    bench.add_feature_element("TriggerSoftware", "<pIsAvailable>TLParamsLocked</pIsAvailable>")
    np.testing.assert_array_equal(open_rig().acquire_frame().images, SCENE[0])


def test_camera_without_a_software_trigger_is_rejected(make_bench, open_rig):
    make_bench(SCENE, 100, omitted_features=("TriggerSoftware",))
    with pytest.raises(InputError, match="no feature TriggerSoftware"):
        rig: CameraRig = open_rig()
        rig.get_reference_frame()


@pytest.mark.parametrize(("initial", "requested"), [((100, 96), (20, 40_000)), ((20, 40_000), (100, 96))])
def test_frame_rate_and_exposure_time_may_limit_each_other(make_bench, open_rig, initial, requested):
    bench = make_bench(SCENE, 100, omitted_features=("Timestamp",))
    bench.replace_xml("<Max>100000</Max>", "<pMax>MaxExposureTime</pMax>")
    bench.replace_xml("<Max>2000</Max>", "<pMax>MaxFrameRate</pMax>")
    bench.add_features(
        format_reciprocal("MaxExposureTime", "AcquisitionFrameRateReg"),
        format_reciprocal("MaxFrameRate", "ExposureTimeReg"),
    )
    camera = bench.cameras[0]
    camera.frame_rate, camera.exposure_us = initial
    open_rig(right=None, frame_rate=requested[0], exposure_us=requested[1])
    assert (camera.frame_rate, camera.exposure_us) == requested


def test_binning_may_be_an_enumeration_and_gain_an_integer(make_bench, open_rig):
    bench = make_bench(SCENE, 100, omitted_features=("Gain",))
    bench.add_features(format_enumeration("BinningHorizontal", "BinningHorizontal2", "BinningHorizontal1"))
    bench.replace_xml('Name="Gamma"', 'Name="Gain"')  # the integer gamma register now holds the gain
    rig: CameraRig = open_rig(gain=4)
    assert rig.sensor_windows[0].binning == (2, 1)
    assert bench.cameras.gamma.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("latch_name", "value_name"),
    [("TimestampLatch", "Timestamp"), ("timestampControlLatch", "timestampValue")],
)
def test_clock_features_may_have_vendor_specific_names(make_bench, open_rig, latch_name, value_name):
    bench = make_bench(SCENE, 100)
    bench.replace_xml('Name="TimestampLatch"', f'Name="{latch_name}"')
    bench.replace_xml('Name="TimestampLatchValue"', f'Name="{value_name}"')
    np.testing.assert_array_equal(open_rig(trigger="hardware").acquire_frame().images, SCENE[0])


def test_ptp_slave_with_an_unlocked_servo_is_rejected(make_bench, open_rig, monkeypatch):
    monkeypatch.setattr(ptp, "_LOCK_TIMEOUT", 0)
    bench = make_bench(SCENE, 100)
    bench.cameras[0].ptp_status = 1
    bench.add_features(format_enumeration("PtpServoStatus", "Unknown", "Locked"))
    with pytest.raises(OutageError, match="states are Master and Settling"):
        open_rig(trigger="ptp")


def test_pixel_format_codes_map_back_to_their_names():
    names = [name for name in PIXEL_FORMATS if name in dict_by_names]
    assert [dict_by_ints[dict_by_names[name]] for name in names] == names
