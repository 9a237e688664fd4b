"""Stores signals against time, in memory that does not grow with the duration of the test.

Recent rows are stored at full resolution. The whole test is divided into buckets of equal row counts, and
each bucket keeps its minimum and its maximum, so that no peak is lost.
"""

import math
import threading

import numpy as np

from rtdic.arrays import Floats
from rtdic.monitoring.snapshot_store import Signal

RECENT_DURATION = 30.0
"""The seconds that are stored at full resolution."""
MAX_BUCKETS = 600
_MAX_RECENT_VALUES = 2**21  # 16 MiB
_TIME, _VALUE, _GAP = range(3)  # the last axis of an array of samples


def _convert_to_samples(rows: Floats) -> Floats:
    """Return (rows, signals, 3): the time, the value, and 1 if the value is missing."""
    times, values = np.broadcast_arrays(rows[:, :1], rows[:, 1:])
    return np.stack([times, values, np.isnan(values)], axis=-1)


def _select_extremes(samples: Floats, group_size: int) -> Floats:
    """Return the minimum and the maximum of each group of samples, in time order.

    The last group may be incomplete. Both samples of a group are marked if the group has a gap.
    """
    group_count = math.ceil(len(samples) / group_size)
    padding = np.repeat(samples[-1:], -len(samples) % group_size, axis=0)
    groups = np.concatenate([samples, padding]).reshape(group_count, group_size, *samples.shape[1:])
    values = groups[..., _VALUE]
    is_missing = np.isnan(values)
    min_indices = np.where(is_missing, np.inf, values).argmin(axis=1)
    max_indices = np.where(is_missing, -np.inf, values).argmax(axis=1)
    indices = np.sort(np.stack([min_indices, max_indices], axis=1), axis=1)
    pairs = np.take_along_axis(groups, indices[..., None], axis=1)
    pairs[..., _GAP] = groups[..., _GAP].max(axis=1, keepdims=True)
    return pairs.reshape(2 * group_count, *samples.shape[1:])


def _convert_to_curve(extremes: Floats) -> Floats:
    """Return (N, 2) times and values, with a NaN value between the two samples of each group with a gap."""
    curve = extremes[:, [_TIME, _VALUE]]
    gap_indices = 2 * np.flatnonzero(extremes[::2, _GAP])
    return np.insert(curve, gap_indices + 1, curve[gap_indices] * (1, np.nan), axis=0)


class History:
    """One thread may add rows while others read. Returned times are relative to the first row."""

    def __init__(self, signals: list[Signal]) -> None:
        self.signals = signals
        self.row_count = 0
        self._start_time = 0.0
        self._lock = threading.Lock()
        self._recent_rows: Floats = np.empty((0, len(signals) + 1))
        self._bucket_first_rows: Floats = np.empty((0, len(signals) + 1))
        self._closed_extremes: Floats = np.empty((0, len(signals), 3))
        self._open_extremes: Floats = np.empty((0, len(signals), 3))  # of the incomplete last bucket
        self._rows_per_bucket = 1

    def add_rows(self, rows: Floats) -> None:
        """Each row is a time, and then each signal's value or NaN."""
        with self._lock:
            if not self.row_count:
                self._start_time = float(rows[0, 0])
            rows = np.column_stack([rows[:, 0] - self._start_time, rows[:, 1:]])
            max_recent_rows = _MAX_RECENT_VALUES // rows.shape[1]
            recent_rows = np.concatenate([self._recent_rows, rows])[-max_recent_rows:]
            self._recent_rows = recent_rows[recent_rows[:, 0] >= rows[-1, 0] - RECENT_DURATION]
            while len(rows):
                consumed_count = self._fill_buckets(rows)
                rows = rows[consumed_count:]

    def add_gap(self) -> None:
        """Interrupt every curve after the last row, unless that row already has no values."""
        if not self.row_count:
            return
        last_row = self._recent_rows[-1]
        if not np.isnan(last_row[1:]).all():
            gap_row = np.full_like(last_row, np.nan)
            gap_row[0] = last_row[0] + self._start_time
            self.add_rows(gap_row[None])

    def _fill_buckets(self, rows: Floats) -> int:
        """Consume rows for complete buckets, or else for the rest of the open bucket. Return their count."""
        bucket_size = self._rows_per_bucket
        open_row_count = self.row_count % bucket_size
        free_bucket_count = MAX_BUCKETS - len(self._closed_extremes) // 2
        new_bucket_count = 0 if open_row_count else min(len(rows) // bucket_size, free_bucket_count)
        rows = rows[: new_bucket_count * bucket_size if new_bucket_count else bucket_size - open_row_count]
        self.row_count += len(rows)
        if not open_row_count:
            self._bucket_first_rows = np.concatenate([self._bucket_first_rows, rows[::bucket_size]])
        samples = np.concatenate([self._open_extremes, _convert_to_samples(rows)])
        self._open_extremes = _select_extremes(samples, bucket_size if new_bucket_count else len(samples))
        if self.row_count % bucket_size == 0:
            self._closed_extremes = np.concatenate([self._closed_extremes, self._open_extremes])
            self._open_extremes = self._open_extremes[:0]
        if len(self._closed_extremes) == 2 * MAX_BUCKETS:
            self._merge_bucket_pairs()
        return len(rows)

    def _merge_bucket_pairs(self) -> None:
        self._closed_extremes = _select_extremes(self._closed_extremes, 4)
        self._bucket_first_rows = self._bucket_first_rows[::2]
        self._rows_per_bucket *= 2

    def get_curve(self, signal: Signal, recent_only: bool = False) -> Floats:
        """Return (N, 2) times and values, reduced to at most `MAX_BUCKETS` buckets. NaN marks a gap."""
        if recent_only:
            rows = self.get_recent_samples(signal)
            if len(rows) <= 2 * MAX_BUCKETS:
                return rows
            extremes = _select_extremes(_convert_to_samples(rows), math.ceil(len(rows) / MAX_BUCKETS))
            return _convert_to_curve(extremes[:, 0])
        column = self.signals.index(signal)
        with self._lock:
            extremes = np.concatenate([self._closed_extremes[:, column], self._open_extremes[:, column]])
        return _convert_to_curve(extremes)

    def get_recent_samples(self, signal: Signal) -> Floats:
        """Return (N, 2): the time and the value of every recent frame."""
        with self._lock:
            return self._recent_rows[:, [0, self.signals.index(signal) + 1]]

    def get_xy_pairs(self, x: Signal, y: Signal, recent_only: bool = False) -> tuple[Floats, bool]:
        """Return (N, 2) values, one pair for each frame and the newest last, and whether none is omitted."""
        columns = [self.signals.index(signal) + 1 for signal in (x, y)]
        with self._lock:
            if recent_only or len(self._recent_rows) == self.row_count:
                stride = max(math.ceil(len(self._recent_rows) / (2 * MAX_BUCKETS)), 1)
                return self._recent_rows[::-stride, columns][::-1], stride == 1
            rows = np.concatenate([self._bucket_first_rows, self._recent_rows[-1:]])
            return rows[:, columns], self._rows_per_bucket == 1
