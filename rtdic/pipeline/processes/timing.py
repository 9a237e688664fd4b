"""The clock that a process is given, and the timer by which the supervisor detects a stuck process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Clock(Protocol):
    """The `time` module is the system's clock. Tests pass their own."""

    def monotonic(self) -> float: ...

    def time(self) -> float:
        """Return UTC seconds since 1970."""

    def sleep(self, seconds: float, /) -> None: ...


class BusyTimer:
    """A context manager for work in which a process waits for no other, so that a delay is its own."""

    def __init__(self) -> None:
        self._start_time: float | None = None

    def __enter__(self) -> None:
        self._start_time = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._start_time = None

    @property
    def duration(self) -> float:
        """Seconds spent on the current work item, or 0 if there is none."""
        start_time = self._start_time  # read once, because another thread sets it
        return 0.0 if start_time is None else time.monotonic() - start_time

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Within a work item, wait for another process. The timer restarts afterwards."""
        self._start_time = None
        yield
        self._start_time = time.monotonic()
