import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rtdic.sources.cameras.clock import CameraClock, ClockSample, TimeEstimate


@given(
    st.integers(0, 2**62),
    st.sampled_from([10**6, 125 * 10**6, 10**9]),
    st.floats(-1e-3, 1e-3),
    st.integers(0, 99),
)
def test_max_error_bounds_the_error_and_stays_small(offset, frequency, drift, seed):
    generator = np.random.default_rng(seed)

    def convert_to_ticks(time):
        return offset + round(time * frequency * (1 + drift))

    def sample_clock(time):
        """The camera latches at a random time in the round trip. One round trip in ten is delayed."""
        round_trip_time = generator.uniform(2e-4, 6e-4)
        if time > 1 and generator.random() < 0.1:
            round_trip_time += 0.05
        ticks = convert_to_ticks(time + round_trip_time * generator.random())
        return ClockSample(ticks, TimeEstimate.from_interval(time, time + round_trip_time))

    clock = CameraClock(sample_clock(0), sample_clock(0.15))
    max_errors = []
    for now in np.arange(0.4, 30, 0.25):
        assert clock.add_sample(sample_clock(now))
        true_time = now + generator.uniform(-0.2, 0.25)
        estimate = clock.estimate_host_time(convert_to_ticks(true_time))
        assert abs(estimate.time - true_time) <= estimate.max_error + 2 / frequency
        max_errors.append(estimate.max_error)
    assert max(max_errors[20:]) < 6e-4
    sample_after_jump = ClockSample(convert_to_ticks(30.002), TimeEstimate(30, 2e-4))
    assert not clock.add_sample(sample_after_jump)
