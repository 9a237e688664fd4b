"""Checks that cameras share one clock through the Precision Time Protocol (IEEE 1588)."""

import time

from rtdic.errors import OutageError
from rtdic.sources.cameras.nodes import NodeMap

_STATUS_FEATURE = "PtpStatus|GevIEEE1588Status"
_LATCH_FEATURE = "PtpDataSetLatch|GevIEEE1588DataSetLatch"
_LOCK_TIMEOUT = 60.0  # s. Electing a master and settling take tens of seconds
_POLL_INTERVAL = 0.2  # s


def _read_ptp_state(nodes: NodeMap) -> str:
    """Return the PTP status, or "Settling" for a slave whose servo is not locked.

    A camera reports "Slave" as soon as it has selected a master, long before their clocks agree.
    """
    nodes.set_if_supported(_LATCH_FEATURE, True)
    state = str(nodes.get_value(_STATUS_FEATURE))
    if state == "Slave" and nodes.get_value("PtpServoStatus", "Locked") != "Locked":
        return "Settling"
    return state


def diagnose_ptp(node_maps: list[NodeMap]) -> str | None:
    """Return why the cameras do not share a clock, or None if they do."""
    states = [_read_ptp_state(nodes) for nodes in node_maps]
    if set(states) <= {"Master", "Slave"} and states.count("Master") <= 1:
        return None
    return (
        f"The cameras' PTP clocks are not locked: their states are {' and '.join(states)}. "
        "Connect them to one switch that forwards PTP."
    )


def wait_for_ptp_lock(node_maps: list[NodeMap]) -> None:
    """Raise `Outage` if the clocks do not lock within `_LOCK_TIMEOUT`."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while problem := diagnose_ptp(node_maps):
        if time.monotonic() > deadline:
            raise OutageError(problem)
        time.sleep(_POLL_INTERVAL)
