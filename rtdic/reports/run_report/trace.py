"""Storage of a time series of any length in bounded memory."""

from array import array

import numpy as np

from rtdic.arrays import Booleans, Floats

_BIN_COUNT = 900  # About one bin for each px of a plot's width.
_MAX_BUFFERED_ROWS = 12_000  # Well above the rows that decimation leaves, so that it runs rarely.
_PAUSE_INTERVALS = 10  # A gap of this many typical sampling intervals is a pause. Empirical.
_DECIMATED_ROWS_PER_BIN = 4  # An approximate upper bound.


class Trace:
    """Rows of a time and `value_count` values.

    A long trace is decimated: each time bin retains the rows with the minimum and the maximum of each
    value, and one row with a non-finite value. No peak and no invalid interval is lost.
    """

    def __init__(self, value_count: int = 1) -> None:
        self._buffer = array("d")
        self._column_count = 1 + value_count
        self.is_decimated = False

    def add_row(self, *row: float) -> None:
        self._buffer.extend(row)
        if len(self._buffer) > _MAX_BUFFERED_ROWS * self._column_count:
            self._buffer = array("d", self.get_rows().tobytes())

    def get_rows(self) -> Floats:
        """Return the rows in their original order, with shape (N, 1 + value_count)."""
        rows = np.array(self._buffer).reshape(-1, self._column_count)
        if len(rows) <= 2 * _BIN_COUNT:
            return rows
        self.is_decimated = True
        return _decimate_rows(rows)

    def find_pauses(self, times: Floats) -> Booleans:
        """Return whether each of `times`, the first column of `get_rows`, follows a pause in sampling."""
        intervals = np.diff(times, prepend=times[0])
        typical_interval = np.median(intervals)
        if self.is_decimated:  # The retained rows of a bin may be adjacent, which lowers the median.
            typical_interval = max(typical_interval, np.ptp(times) / _BIN_COUNT / _DECIMATED_ROWS_PER_BIN)
        return np.asarray(intervals > _PAUSE_INTERVALS * typical_interval)


def _decimate_rows(rows: Floats) -> Floats:
    times = rows[:, 0]
    bins = ((times - times.min()) / (np.ptp(times) or 1) * _BIN_COUNT).astype(int)
    _, bin_starts = np.unique(np.sort(bins), return_index=True)
    is_finite = np.isfinite(rows).all(axis=1)

    # Each sort key selects the row with its minimum from every bin.
    sort_keys = [is_finite]
    for values in rows.T[1:]:
        sort_keys.append(np.where(is_finite, values, np.inf))
        sort_keys.append(np.where(is_finite, -values, np.inf))
    retained_indices = [np.lexsort((sort_key, bins))[bin_starts] for sort_key in sort_keys]
    retained_indices.append(np.array([0, len(rows) - 1]))
    return np.asarray(rows[np.unique(np.concatenate(retained_indices))])
