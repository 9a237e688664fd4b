import numpy as np
import pytest

from tools.benchmarks import challenge

pytestmark = pytest.mark.usefixtures("data")


def test_sample_12_agrees_with_dice():
    valid_fraction, medians = challenge.measure_sample12()
    assert valid_fraction >= 0.99 and np.all(medians < 0.015)


def test_sample_5_moves_by_a_tenth_of_a_pixel():
    valid_fraction, means = challenge.measure_sample5()
    assert valid_fraction == 1
    np.testing.assert_allclose(means, [(0, 0), (0.1, 0.1)], atol=0.01)


def test_the_fracture_sequence_is_tracked_to_its_last_frame():
    fields = challenge.track_fracture_sequence()
    assert all(field.valid.mean() > 0.97 for field in fields)
    u, v = fields[-1].displacement[fields[-1].valid].T  # the bounds are those of an independent feature match
    assert u.min() > -22 and u.max() < 12 and v.min() > -70 and v.max() < -48


def test_sample_14_is_within_the_published_errors():
    valid_fraction, u, _ = np.array(list(challenge.measure_sample14(41, 1, 9, step=10))).T
    assert np.all(valid_fraction > 0.99) and np.all(u < 0.014)


def test_the_star_resolution_equals_the_limit_of_the_subset_size():
    """A uniform window of width w preserves 90% of the amplitude of a wave with a period of 3.99 w."""
    assert challenge.measure_star(15, 1)[0] == pytest.approx(3.99 * 15, rel=0.1)
