"""The soak test at its full size."""

from tools.soak import DEFAULT_FRAME_COUNT, DEFAULT_KILL_COUNT, run_soak


def report():
    for check in run_soak(DEFAULT_KILL_COUNT, DEFAULT_FRAME_COUNT):
        yield check.text if check.passed else f"BROKEN: {check.text}"
