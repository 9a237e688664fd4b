"""Real-time playback of a frame reader."""

import itertools
from types import SimpleNamespace

import pytest

from rtdic.sources import host_clock, playback
from rtdic.sources.interfaces import Frame, ResumePoint

EPOCH = 1.7e9
FRAME_RATE = 200


class EmptyFrameReader:
    """An endless reader whose frames have no images."""

    frame_count = None

    def read(self, number):
        return Frame(number, 0.0, ())


@pytest.mark.parametrize("preempted_call", range(24))
def test_preemption_does_not_shift_exposure_times(monkeypatch, preempted_call):
    """The process is preempted for 12 ms before one of its clock readings."""
    call_indices = itertools.count()

    def read_monotonic_clock():
        return 50.012 if next(call_indices) >= preempted_call else 50.0

    fake_time = SimpleNamespace(monotonic=read_monotonic_clock, time=lambda: EPOCH + read_monotonic_clock())
    monkeypatch.setattr(playback, "time", fake_time)
    monkeypatch.setattr(host_clock, "time", fake_time)
    source = playback.RealTimeSource(EmptyFrameReader(), FRAME_RATE)
    source.start(ResumePoint(400, EPOCH + 2))
    for _ in range(2):
        frame = source.take_frame()
        assert frame.time == pytest.approx(EPOCH + frame.number / FRAME_RATE, abs=1e-5)
