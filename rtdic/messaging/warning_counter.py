"""Rate-limited warnings for errors that a peer can cause at any rate, so that it cannot flood the log."""

import logging
import threading
import weakref
from collections import deque
from contextlib import suppress

import zmq

WARNING_INTERVAL = 10.0  # s
_MAX_COLLECTED_WARNINGS = 100

_log = logging.getLogger(__name__)


class WarningCounter:
    """A thread-safe counter that logs its total at most once every `WARNING_INTERVAL`.

    The first occurrence is logged immediately. Later ones are logged together when the interval ends.
    """

    def __init__(self, title: str) -> None:
        self.count = 0
        self._title = title
        self._last_description = ""
        self._logged_count = 0
        self._is_throttled = False
        self._lock = threading.Lock()

    def increment(self, description: str) -> None:
        """Count one occurrence. `description` completes the sentence "The last ..." in the warning."""
        with self._lock:
            self.count += 1
            self._last_description = description
            was_throttled = self._is_throttled
            self._is_throttled = True
        if not was_throttled:
            self._log_new_occurrences()

    def _log_new_occurrences(self) -> None:
        with self._lock:
            if self.count <= self._logged_count:
                self._is_throttled = False
                return
            self._logged_count = self.count
            text = f"{self._title}: {self.count:,} so far. The last {self._last_description}."
        timer = threading.Timer(WARNING_INTERVAL, self._log_new_occurrences)
        timer.daemon = True
        timer.start()
        with suppress(zmq.ContextTerminated):  # the log handler of a pipeline process writes to a socket
            _log.warning(text)


class _CollectingHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.texts = deque[str](maxlen=_MAX_COLLECTED_WARNINGS)

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


def collect_warnings(owner: object) -> deque[str]:
    """Return a queue that gets the warnings of every `WarningCounter`, until `owner` is garbage-collected."""
    handler = _CollectingHandler()
    _log.addHandler(handler)
    weakref.finalize(owner, _log.removeHandler, handler)
    return handler.texts
