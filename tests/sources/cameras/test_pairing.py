"""Pairing of exposures, through harvesters and a producer that injects faults."""

import math
import time
from itertools import pairwise

import numpy as np
import pytest

from rtdic.errors import InputError, OutageError
from rtdic.sources.cameras import source
from rtdic.sources.cameras.camera import compute_frame_increment
from rtdic.sources.cameras.source import CameraRig
from rtdic.sources.interfaces import Frame
from tests.gentl.bench import (
    DELIVERED,
    IGNORED,
    INCOMPLETE,
    LATE,
    LEADER_OUTPUT,
    LOST,
    OUTCOME_COUNT,
    TRUNCATED,
    UNCONNECTED,
)

SCENES = np.random.default_rng(0).integers(0, 256, (256, 2, 96, 128), np.uint8)
SCENES[:, :, 0, 1] = np.arange(256)[:, None]  # one pixel holds the index of the scene
PTP_MASTER = 1


def identify_scene(frame):
    """Return the index of the scene, after asserting that every image matches that scene exactly."""
    index = frame.images[0][0, 1]
    np.testing.assert_array_equal(frame.images, SCENES[index][: len(frame.images)])
    return int(index)


def acquire_frames(rig: CameraRig, count, pauses=None) -> list[Frame]:
    """`pauses` maps the index of a frame to the seconds to sleep after it."""
    pauses = pauses or {}
    frames = []
    for index in range(count):
        frames.append(rig.acquire_frame())
        time.sleep(pauses.get(index, 0))
    return frames


@pytest.mark.parametrize("use_legacy_names", [False, True])
def test_faults_cause_no_wrong_pair_and_are_counted(make_bench, open_rig, random, use_legacy_names):
    bench = make_bench(SCENES, 200, use_legacy_names=use_legacy_names)
    left, right = bench.cameras
    for camera in bench.cameras:
        camera.outcomes = random.choice(
            [DELIVERED, LOST, INCOMPLETE, TRUNCATED], OUTCOME_COUNT, p=[0.8, 0.2 / 3, 0.2 / 3, 0.2 / 3]
        )
    right.outcomes[(right.outcomes == DELIVERED) & (random.random(OUTCOME_COUNT) < 0.05)] = IGNORED
    bench.cameras.first_id = 65500, 65400
    bench.cameras.last_id = 65535
    bench.cameras.drift = 4e-4, -5e-4
    right.latency = 0.0135  # camera 2's frames arrive two frame periods late
    if use_legacy_names:
        right.tick_rate = 125_000_000
        right.clock_offset = 99.0
        right.timestamps_in_ns = 1
    rig: CameraRig = open_rig(trigger="hardware", exposure_us=1000)
    frames = acquire_frames(rig, 150, pauses=dict.fromkeys(range(0, 150, 10), 0.012) | {60: 0.5})

    trigger_indices = np.array([bench.get_trigger_index(frame.time - 500e-6) for frame in frames])
    nearest_indices = np.rint(trigger_indices)
    time_errors = np.abs(trigger_indices - nearest_indices) / 200
    assert time_errors.max() < 3e-4, "each time is the midpoint of an exposure, in UTC"
    assert [identify_scene(frame) for frame in frames] == list(nearest_indices.astype(int) % 256)
    assert np.diff([frame.number for frame in frames]).tolist() == np.diff(nearest_indices).tolist()
    assert max(abs(frame.skew) for frame in frames) < 4e-4
    for previous, current in pairwise(frames):
        assert current.unpaired_count - previous.unpaired_count < current.number - previous.number
    assert frames[-1].unpaired_count > 50
    assert frames[-1].incomplete_count >= left.incomplete_count + right.incomplete_count > 20


def test_incomplete_buffers_do_not_exhaust_the_buffer_pool(make_bench, open_rig):
    bench = make_bench(SCENES, 200)
    rig: CameraRig = open_rig(trigger="hardware")
    before = rig.acquire_frame()
    start_index = int(bench.get_trigger_index(time.time())) + 20
    bench.cameras[1].outcomes[start_index : start_index + 80] = INCOMPLETE
    after = rig.acquire_frame()
    while bench.get_trigger_index(after.time) < start_index + 90:
        identify_scene(after)
        after = rig.acquire_frame()
    assert after.incomplete_count == bench.cameras[1].incomplete_count == 80
    assert after.unpaired_count - before.unpaired_count == 80


def test_software_triggers_need_no_camera_clock(make_bench, open_rig, random):
    bench = make_bench(SCENES, 1, omitted_features=("Timestamp",))
    bench.cameras.first_id = 65520
    bench.cameras.last_id = 65535
    for camera in bench.cameras:
        camera.outcomes[5:] = random.choice(
            [DELIVERED, LOST, IGNORED, INCOMPLETE, LATE, TRUNCATED],
            OUTCOME_COUNT - 5,
            p=[0.9, 0.03, 0.01, 0.03, 0.02, 0.01],
        )
    assert all(outcome in bench.cameras.outcomes[:, :80] for outcome in (LOST, IGNORED, INCOMPLETE, LATE))
    bench.state.late_delay = 0.04  # a late frame arrives after the next trigger
    start_time = time.time()
    frames = acquire_frames(open_rig(frame_rate=100), 80)
    scene_indices = [identify_scene(frame) for frame in frames]
    assert min(np.diff(scene_indices)) >= 1
    assert start_time < frames[0].time < frames[-1].time < time.time()
    assert 0 < frames[-1].unpaired_count <= scene_indices[-1] - 80
    assert 0 < max(frame.skew for frame in frames) < 0.005


@pytest.mark.parametrize("latency", [0.002, 0.052], ids=["short latency", "latency above the period"])
def test_software_triggers_are_aligned_to_whole_periods_of_utc(make_bench, open_rig, latency):
    make_bench(SCENES, 1).cameras.latency = latency
    frames = acquire_frames(open_rig(frame_rate=25), 9)[1:]  # the first trigger is sent immediately
    phase_errors = [abs(math.remainder(frame.time, 0.04)) for frame in frames]
    assert np.median(phase_errors) < 0.005, "a loaded host may delay a few triggers"
    elapsed_periods = 25 * (frames[-1].time - frames[0].time)
    assert frames[-1].number - frames[0].number == pytest.approx(elapsed_periods, abs=1)


def test_frame_that_arrives_after_the_timeout_is_not_matched_to_a_later_trigger(make_bench, open_rig):
    bench = make_bench(SCENES, 1)
    bench.state.late_delay = 0.25
    bench.cameras[1].outcomes[3:6] = LATE, IGNORED, LATE
    frames = acquire_frames(open_rig(frame_rate=50), 12)
    assert len({identify_scene(frame) for frame in frames}) == 12


def test_leader_triggers_the_other_camera(make_bench, open_rig):
    bench = make_bench(SCENES, 100)
    bench.cameras[1].trigger_input = LEADER_OUTPUT
    bench.cameras[1].exposure_delay = 1e-4
    frames = acquire_frames(open_rig(trigger="leader", output_line="Line2", frame_rate=100), 20)
    assert len({identify_scene(frame) for frame in frames}) == 20
    assert bench.cameras.trigger_mode.tolist() == [0, 1]
    assert bench.cameras[0].frame_rate == 100
    assert np.median([frame.skew for frame in frames]) == pytest.approx(1e-4, abs=5e-5)


def test_ptp_gives_the_exact_skew_and_loss_of_lock_is_an_outage(make_bench, open_rig):
    bench = make_bench(SCENES, 100)
    bench.cameras.clock_offset = 1.7e9
    bench.cameras[1].exposure_delay = 30e-6
    bench.cameras[0].ptp_status = PTP_MASTER
    rig: CameraRig = open_rig(trigger="ptp")
    frames = acquire_frames(rig, 10)
    assert bench.cameras.ptp_enabled.all()
    assert len({identify_scene(frame) for frame in frames}) == 10
    np.testing.assert_allclose([frame.skew for frame in frames], 30e-6, atol=1e-7)
    bench.cameras[1].ptp_status = PTP_MASTER
    with pytest.raises(OutageError, match="states are Master and Master"):
        acquire_frames(rig, 100)


def test_clock_jump_of_one_period_causes_no_wrong_pair(make_bench, open_rig):
    bench = make_bench(SCENES, 100)
    rig: CameraRig = open_rig(trigger="hardware")
    acquire_frames(rig, 5)
    bench.cameras[0].clock_offset += 0.01
    with pytest.raises(OutageError, match="clock has jumped"):
        for _ in range(100):
            identify_scene(rig.acquire_frame())


@pytest.mark.parametrize(
    ("omitted_features", "camera2_state", "settings", "message"),
    [
        (("TimestampLatch",), {}, {"trigger": "hardware"}, 'cannot latch.*trigger = "software"'),
        (("Trigger",), {}, {}, "no feature TriggerMode.*Two cameras need a trigger"),
        (("Ptp",), {}, {"trigger": "ptp"}, "no feature PtpEnable"),
        (
            (),
            {"trigger_input": UNCONNECTED},
            {"trigger": "hardware"},
            r"Camera 2 \(R200\) sends no frames. Check its trigger",
        ),
        ((), {"exposure_delay": 0.003}, {"trigger": "hardware"}, "expose [23].* ms apart.*same trigger"),
        ((), {"exposure_delay": 0.004}, {"trigger": "ptp"}, "expose [34].* ms apart.*PTP clock"),
        ((), {"outcomes": INCOMPLETE}, {"trigger": "hardware"}, "incomplete frames. Check its packet size"),
        ((), {}, {"nodes": {"TriggerMode": "Off"}}, "changed TriggerMode from 'On' to 'Off'"),
    ],
)
def test_rig_without_verified_synchronization_is_rejected_with_a_remedy(
    make_bench, open_rig, monkeypatch, omitted_features, camera2_state, settings, message
):
    monkeypatch.setattr(source, "_OUTAGE_TIMEOUT_FACTOR", 1)
    bench = make_bench(SCENES, 100, omitted_features=omitted_features)
    for name, value in camera2_state.items():
        bench.cameras[1][name] = value
    with pytest.raises(InputError, match=message):
        rig: CameraRig = open_rig(**settings)
        rig.get_reference_frame()


def test_outage_names_the_unplugged_camera(make_bench, open_rig):
    bench = make_bench(SCENES, 100)
    rig: CameraRig = open_rig(trigger="hardware")
    acquire_frames(rig, 3)
    bench.cameras[1].unplugged = 1
    with pytest.raises(OutageError, match=r"Camera 2 \(R200\) is lost"):
        acquire_frames(rig, 100)


def test_single_camera_without_a_clock_drops_frames_of_unknown_age(make_bench, open_rig):
    bench = make_bench(SCENES, 50, omitted_features=("Timestamp", "Trigger"))
    for frame in acquire_frames(open_rig(right=None), 6, pauses={2: 0.4}):
        error_in_periods = math.remainder(bench.get_trigger_index(frame.time) - identify_scene(frame), 256)
        assert abs(error_in_periods) / 50 < 0.11


@pytest.mark.parametrize(
    ("previous_id", "current_id", "expected"),
    [(7, 10, 3), (65535, 1, 1), (65534, 2, 3), (65535, 0, 1), (70_000, 3, 1), (0, 0, 1), (None, 9, 1)],
)
def test_frame_increment_is_a_lower_bound(previous_id, current_id, expected):
    assert compute_frame_increment(previous_id, current_id) == expected
