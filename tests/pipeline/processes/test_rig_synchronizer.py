"""Grouping the frames of several rigs, on a clock that the test advances."""

from pathlib import Path

import pytest

import rtdic
from rtdic.config.loading import make_config
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.collector import BandEnd, EndRun
from rtdic.pipeline.messages.frames import Schedule
from rtdic.pipeline.messages.parts import Trace
from rtdic.pipeline.processes.collecting.rig_synchronizer import RigSynchronizer, check_frame_counts
from tests.pipeline.processes.doubles import EPOCH, ManualClock, make_band_result

RIG_A = 0
RIG_B = 1


def make_rig_config(pacing):
    source = {"kind": "simulator", "pacing": pacing, "frame_rate": 10}
    return make_config({"source": source, "rigs": {"a": {}, "b": {}}}, Path("rig.toml"))


class TwoRigs:
    """At 10 frames a second. Unless the run is resumed, their references, minutes apart, have been merged.

    Each method returns the new output: (frame, names of the rigs) for a field, and ("end", error).
    """

    def __init__(self, pacing="live", measured_count=100, resumed_frame=None):
        self.clock = ManualClock()
        self.schedules = []
        self.missing_rig_reason = None
        progress = Progress(resumed_frame, EPOCH + resumed_frame / 10) if resumed_frame else Progress()
        self.synchronizer = RigSynchronizer(
            make_rig_config(pacing), [1, 1], progress, measured_count, self.schedules.append, self.clock
        )
        if not resumed_frame:
            assert self.send_frame(RIG_A, 0, clock_offset=-300) == []
            assert self.advance_clock(60) == []
            assert self.send_frame(RIG_B, 0) == [(0, "ab")]

    def send_frame(self, rig, frame, clock_offset=0.0, duration=0.01):
        trace = Trace(0.0, 0.0, tracking_duration=duration)
        result = make_band_result(frame, EPOCH + frame / 10 + clock_offset, rig, trace=trace)
        return self.describe_output(self.synchronizer.add(result))

    def send_end(self, rig, error=None):
        return self.describe_output(self.synchronizer.add(BandEnd(rig, 0, error)))

    def advance_clock(self, seconds):
        self.clock.sleep(seconds)
        return self.describe_output(self.synchronizer.poll())

    def send_pairs(self, frames, **rig_b_options):
        output = []
        for frame in frames:
            output += self.send_frame(RIG_A, frame)
            output += self.send_frame(RIG_B, frame, **rig_b_options)
            output += self.advance_clock(0.1)
        return output

    def describe_output(self, frames):
        output = []
        for frame in frames:
            if isinstance(frame, EndRun):
                return [*output, ("end", frame.error)]
            self.missing_rig_reason = frame.missing_rig_reason
            rig_names = "".join(name for name, result in zip("ab", frame.rigs, strict=True) if result)
            output.append((frame.stamp.frame, rig_names))
        return output


@pytest.fixture
def rigs():
    rigs = TwoRigs()
    assert rigs.send_pairs([1, 2]) == [(1, "ab"), (2, "ab")]
    return rigs


def test_paused_trigger_loses_no_rig(rigs):
    assert rigs.advance_clock(30) == []
    assert rigs.send_pairs([302]) == [(302, "ab")]
    assert rigs.advance_clock(30) == []
    assert rigs.send_frame(RIG_B, 602) == []
    assert rigs.send_pairs([603]) == [(603, "ab")]


def test_silent_rig_times_out_once_and_rejoins(rigs):
    assert rigs.send_frame(RIG_A, 3) == []
    assert rigs.advance_clock(0.2) == []
    assert rigs.advance_clock(0.1) == [(3, "a")]
    assert rigs.send_frame(RIG_A, 4) == [(4, "a")]
    assert rigs.missing_rig_reason == "Rig 'b' gives no frames."
    assert rigs.send_frame(RIG_B, 4) == []
    assert rigs.send_pairs([5]) == [(5, "ab")]
    assert rigs.missing_rig_reason is None


def test_resumed_run_waits_for_a_rig_that_searches_for_its_points():
    rigs = TwoRigs(measured_count=0, resumed_frame=50)
    assert rigs.send_pairs([80]) == [(80, "ab")]
    for frame in range(81, 100):
        assert rigs.send_frame(RIG_A, frame) + rigs.advance_clock(0.1) == []
    assert rigs.send_frame(RIG_B, 81) == [(81, "ab")]
    assert rigs.send_pairs(range(100, 106))[-1] == (105, "ab")
    assert rigs.send_frame(RIG_A, 106) == []
    assert rigs.advance_clock(0.3) == [(106, "a")]


def test_resumed_run_waits_only_for_the_startup_timeout():
    rigs = TwoRigs(measured_count=0, resumed_frame=50)
    assert rigs.send_frame(RIG_A, 80) == []
    assert rigs.advance_clock(2.9) == []
    assert rigs.advance_clock(0.2) == [(80, "a")]
    assert rigs.send_frame(RIG_A, 111) == [(111, "a")]


def test_run_ends_although_a_rig_has_just_become_silent(rigs):
    assert rigs.send_frame(RIG_A, 3) == []
    assert rigs.send_end(RIG_A) == []
    assert rigs.advance_clock(0.3) == [(3, "a"), ("end", None)]


@pytest.mark.parametrize("clock_offset", [0.03, 2.0, 3600.0, -2.0, -3600.0])
def test_rig_with_a_clock_offset_joins_no_field_and_delays_none(rigs, clock_offset):
    fields = rigs.send_pairs(range(3, 100), clock_offset=clock_offset)
    assert len(fields) > 90
    assert {rig_names for _, rig_names in fields} == {"a"}
    assert ("out of step" in rigs.missing_rig_reason) == (clock_offset > 0)
    assert max(map(len, rigs.synchronizer._queues)) < 10


def test_slowest_rig_sets_the_stride(rigs):
    rigs.send_pairs(range(3, 8), duration=0.3)
    assert rigs.schedules[-1] == Schedule(EPOCH + 0.7, 4)


def test_run_on_files_waits_without_timeout_and_ends_with_a_rigs_error():
    rigs = TwoRigs("file")
    assert rigs.send_frame(RIG_A, 1) + rigs.send_frame(RIG_A, 2) + rigs.send_end(RIG_A) == []
    assert rigs.advance_clock(600) == []
    assert rigs.send_frame(RIG_B, 1, clock_offset=5) == [(1, "ab")]
    assert rigs.send_end(RIG_B, "Bad.") == [("end", "Bad.")]


def test_rigs_with_different_frame_counts_are_rejected():
    with pytest.raises(rtdic.InputError, match="a has 5, b has 4"):
        check_frame_counts(make_rig_config("file"), [5, 4])
