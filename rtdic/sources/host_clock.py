"""Conversion between the host's monotonic clock and UTC."""

import time

_SAMPLE_COUNT = 3


def measure_utc_offset() -> float:
    """Return UTC minus the monotonic clock, in seconds.

    Preemption between the two clock readings can only lower a sample, so the largest sample is the best.
    """
    return max(time.time() - time.monotonic() for _ in range(_SAMPLE_COUNT))
