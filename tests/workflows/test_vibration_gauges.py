"""Vibration gauges, on synthetic readings. The dashboard's vibration test covers a complete run."""

import math
import time

import numpy as np
import pytest

import rtdic
from rtdic import Status
from rtdic.config.loading import make_config
from rtdic.workflows.signals import SignalCatalog
from rtdic.workflows.vibration_gauges import VibrationGauges

FRAME_RATE = 50
INPUT_SETTINGS = {"gauge": "tip", "value": "v", "window": 4}


def create_gauges(source=None, **gauges):
    source = source or {"kind": "simulator", "pacing": "file", "frame_rate": FRAME_RATE}
    config = make_config({"source": source, "gauges": {"tip": {"kind": "point", "at": [99, 99]}, **gauges}})
    return VibrationGauges(config, SignalCatalog(config).all)


def feed_frames(gauges, frames, motion):
    """Feed `motion(time)` plus noise at the frame numbers `frames`, and return the last frame's readings."""
    noise = np.random.default_rng(frames[0]).normal(0, 0.002, len(frames))
    for frame, error in zip(frames, noise, strict=True):
        value = motion(frame / FRAME_RATE) + error
        status = Status.VALID if math.isfinite(value) else Status.SATURATED
        readings = gauges.read(frame / FRAME_RATE, {"tip": rtdic.Reading(status, {"v": value}, {}, {})})
        assert all(
            math.isfinite(sum(reading.value.values())) == reading.valid for reading in readings.values()
        )
    return readings


def list_valid_names(readings):
    return [name for name, reading in readings.items() if reading.valid]


def make_sine(frequency):
    return lambda time: 0.3 * math.sin(2 * math.pi * frequency * time)


@pytest.fixture
def gauges():
    return create_gauges(
        mode={"kind": "spectrum", "nominal": 8, **INPUT_SETTINGS},
        decay={"kind": "damping", "band": [5, 10], **INPUT_SETTINGS},
        level={"kind": "band", "band": [5, 10], **INPUT_SETTINGS},
    )


def test_a_frequency_shift_is_measured_with_a_tenth_of_the_frames_dropped(gauges, random):
    frames = np.flatnonzero(random.random(500) > 0.1)
    assert list_valid_names(feed_frames(gauges, frames[frames < 199], make_sine(8))) == []
    assert feed_frames(gauges, frames[(frames >= 199) & (frames < 250)], make_sine(8))["mode"].valid
    readings = feed_frames(gauges, frames[frames >= 250], make_sine(7.6))
    expected = {"frequency": 7.6, "amplitude": 0.3, "shift": -0.05}
    assert readings["mode"].value == pytest.approx(expected, rel=2e-3, abs=2e-3)
    assert readings["mode"].unit == {"frequency": "Hz", "amplitude": "mm", "shift": "1"}
    assert readings["level"].value["amplitude"] == pytest.approx(0.3, rel=0.01)
    assert list_valid_names(readings) == ["mode", "level"]


def test_a_constant_has_only_a_band_amplitude_and_a_free_decay_has_damping(gauges):
    readings = feed_frames(gauges, range(210), lambda time: 2.0)
    assert list_valid_names(readings) == ["level"] and readings["level"].value["amplitude"] < 0.002
    readings = feed_frames(
        gauges, range(210, 380), lambda time: 2 + make_sine(8)(time - 4.2) * math.exp(4.2 - time)
    )
    assert readings["decay"].value["damping"] == pytest.approx(1 / (2 * math.pi * 8), rel=0.05)


def test_an_invalid_input_too_few_frames_or_a_pause_invalidate_a_gauge(gauges):
    assert list_valid_names(feed_frames(gauges, range(210), make_sine(8))) == ["mode", "level"]
    assert feed_frames(gauges, [210], lambda time: math.nan)["level"].status == Status.SATURATED
    assert list_valid_names(feed_frames(gauges, [211], make_sine(8))) == ["mode", "level"]
    feed_frames(gauges, range(212, 310), lambda time: math.nan)
    assert list_valid_names(feed_frames(gauges, range(310, 330), make_sine(8))) == []
    assert list_valid_names(feed_frames(gauges, range(330, 460), make_sine(8))) == ["mode", "level"]
    assert list_valid_names(feed_frames(gauges, range(900, 1000), make_sine(8))) == []
    assert list_valid_names(feed_frames(gauges, range(1000, 1110), make_sine(8))) == ["mode", "level"]


def test_no_frequency_is_given_if_dropped_frames_would_alias_it(gauges):
    assert not feed_frames(gauges, range(0, 230, 2), make_sine(17))["mode"].valid


def test_a_live_source_computes_the_spectrum_in_a_thread():
    gauges = create_gauges(
        {"kind": "simulator", "frame_rate": FRAME_RATE}, mode={"kind": "spectrum", **INPUT_SETTINGS}
    )
    assert list_valid_names(feed_frames(gauges, range(201), make_sine(8))) == []
    for _ in range(2000):
        if (reading := feed_frames(gauges, [201], make_sine(8))["mode"]).valid:
            break
        time.sleep(0.005)
    assert reading.value["frequency"] == pytest.approx(8, rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"gauge": "top"}, "no gauge 'top'"),
        ({"gauge": "mode"}, "a vibration gauge too"),
        ({"channel": "load"}, "exactly one of gauge and channel"),
        ({"value": "x"}, "one of u, v, w"),
        ({"band": [9, 3]}, r"\[low, high\]"),
        ({"band": [9, 30]}, "nothing above 25 Hz"),
        ({"band": [9, 20], "nominal": 3}, "outside its band"),
        ({"nominal": 0.5}, "over 10 s"),
        ({"window": 1}, "from 1.28 to"),
        ({"kind": "band", "band": [3, 3.1]}, "under two bins"),
    ],
)
def test_a_gauge_that_could_never_be_valid_is_rejected(changes, expected_message):
    with pytest.raises(rtdic.InputError, match=expected_message):
        create_gauges(mode={"kind": "spectrum", **INPUT_SETTINGS} | changes)


def test_saved_images_need_a_frame_rate(tmp_path):
    with pytest.raises(rtdic.InputError, match=r"Gauge 'mode': .* Give source\.frame_rate"):
        create_gauges({"kind": "files", "left": str(tmp_path)}, mode={"kind": "spectrum", **INPUT_SETTINGS})
