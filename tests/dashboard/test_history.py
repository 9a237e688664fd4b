import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rtdic.dashboard.history import MAX_BUCKETS, RECENT_DURATION, History
from rtdic.monitoring.snapshot_store import Signal

LOAD = Signal("load", "value", "kN")
STRAIN = Signal("gauge", "strain", "1")
FRAME_RATE = 128  # Hz. A power of two keeps the times exact.


def make_history(rows, batch_count):
    history = History([LOAD, STRAIN])
    for batch in np.array_split(rows, min(batch_count, len(rows))):
        history.add_rows(batch)
    return history


@given(st.integers(1, 9000), st.integers(1, 40), st.integers(0, 99))
def test_curves_contain_only_real_samples_and_every_extreme_and_gap(row_count, batch_count, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=row_count)
    values[1:][random.random(row_count - 1) < 0.002] = np.nan
    rows = np.column_stack([1.7e9 + np.arange(row_count) / FRAME_RATE, values, 2 * values])
    history = make_history(rows, batch_count)
    np.testing.assert_array_equal(history.get_curve(LOAD), make_history(rows, 1).get_curve(LOAD))
    for recent_only in (False, True):
        first_frame = max(row_count - 1 - int(FRAME_RATE * RECENT_DURATION), 0) if recent_only else 0
        expected_values = values[first_frame:]
        times, curve_values = history.get_curve(LOAD, recent_only).T
        is_finite = np.isfinite(curve_values)
        frames = np.rint(FRAME_RATE * times).astype(int)
        assert len(times) <= 3 * MAX_BUCKETS
        assert (np.diff(times) >= 0).all()
        np.testing.assert_array_equal(curve_values[is_finite], values[frames[is_finite]])
        assert np.nanmin(curve_values) == np.nanmin(expected_values)
        assert np.nanmax(curve_values) == np.nanmax(expected_values)
        for gap_frame in first_frame + np.flatnonzero(np.isnan(expected_values)):
            assert np.abs(frames[~is_finite] - gap_frame).min() <= 2 * row_count / MAX_BUCKETS
        assert is_finite.all() == np.isfinite(expected_values).all()
        pairs, _ = history.get_xy_pairs(LOAD, STRAIN, recent_only)
        np.testing.assert_array_equal(pairs[:, 1], 2 * pairs[:, 0])
        np.testing.assert_array_equal(pairs[-1], rows[-1, 1:])


def test_a_day_of_rows_uses_bounded_memory_and_keeps_a_single_frame_spike():
    times = np.arange(86_400 * 10) / 10
    rows = np.column_stack([times, np.sin(times), np.cos(times)])
    rows[123_457, 1] = 9
    history = make_history(rows, 100)
    assert [12_345.7, 9] in history.get_curve(LOAD).tolist()
    assert sum(value.nbytes for value in vars(history).values() if isinstance(value, np.ndarray)) < 200_000
    pairs, has_all_frames = history.get_xy_pairs(LOAD, STRAIN)
    assert len(pairs) <= MAX_BUCKETS + 1
    assert not has_all_frames


def test_consecutive_gaps_add_one_row():
    history = make_history(np.array([[10.0, 1, 1], [11, 2, 2]]), 1)
    history.add_gap()
    history.add_gap()
    history.add_rows(np.array([[20.0, 3, 3]]))
    expected = [[0, 1], [1, 2], [1, np.nan], [10, 3]]
    np.testing.assert_array_equal(history.get_curve(LOAD, recent_only=True), expected)
