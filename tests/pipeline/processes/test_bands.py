"""Workers request little more of each image than their own band."""

from tools.benchmarks.traffic import measure_traffic


def test_eight_workers_on_4_mp_receive_little_more_than_the_frames():
    assert 0.84 < measure_traffic(frame_count=24, cycle=16) < 1.5
