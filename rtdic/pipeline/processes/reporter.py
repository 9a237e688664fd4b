"""Sends a process's reports to the supervisor."""

import logging
import threading
import time
from copy import deepcopy
from typing import Protocol

from rtdic.messaging.outbox import Outbox
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages import reports
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.common import EventMessage

_FINAL_REPORTS = (reports.RunEnded, reports.Done, reports.Failure)
_STATE_REPORTS = (
    reports.Heartbeat,
    reports.SnapshotReport,
    reports.Fault,
    reports.Ready,
    reports.Planned,
    reports.PlanResult,
    *_FINAL_REPORTS,
)
_RETRY_INTERVAL = 0.01  # s between attempts to send a final report


class Reporter(Protocol):
    def send(self, report: TypedMessage) -> None:
        """Send one of `reports.REPORTS` to the supervisor."""


def _get_queue_key(report: TypedMessage) -> str | None:
    """A report with a key replaces a queued one with that key, and is never dropped on overflow."""
    if isinstance(report, reports.SaveState):
        # Alarm states keep their order: a replacement could overtake the older states of an `AlarmResult`.
        return None if report.topic == "alarms" else f"{report.KIND}/{report.topic}"
    return report.KIND if isinstance(report, _STATE_REPORTS) else None


class SocketReporter:
    """Sends reports in order, from any thread.

    While the supervisor does not read, reports are queued and measuring continues. Each later report, such
    as the heartbeat, retries them. Only a final report blocks, until it has left the queue.
    """

    def __init__(self, link: MessageSocket, sender: reports.Sender) -> None:
        self._link = link
        self._sender = sender
        self._outbox = Outbox(link)
        self._lock = threading.RLock()  # an overflow of the outbox is logged, which calls `send` again

    def send(self, report: TypedMessage) -> None:
        message = reports.encode_report(self._sender, report)
        with self._lock:
            if not (self._outbox.flush() and self._link.try_send(message)):
                # The caller may change its arrays while the message is queued.
                self._outbox.send(deepcopy(message), key=_get_queue_key(report))
        while isinstance(report, _FINAL_REPORTS) and not self._flush():
            time.sleep(_RETRY_INTERVAL)

    def _flush(self) -> bool:
        with self._lock:
            return self._outbox.flush()


class LogForwarder(logging.Handler):
    """Reports each log record as an event, with `prefix` before its text."""

    def __init__(self, reporter: Reporter, prefix: str) -> None:
        super().__init__()
        self._reporter = reporter
        self._prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        text = self._prefix + record.getMessage()
        event = Event("notice", "info" if record.levelno < logging.WARNING else "warning", text)
        self._reporter.send(EventMessage(event))
