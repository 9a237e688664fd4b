"""The interfaces between the parts of the supervisor. Unit tests replace them."""

from dataclasses import dataclass
from typing import Protocol

from rtdic.config.draft import Draft
from rtdic.config.settings import Config
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import TypedMessage


class Clock(Protocol):
    """The `time` module implements it."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class MessageSink(Protocol):
    """Sends messages to one peer, in order and without blocking."""

    def send(self, message: TypedMessage, *, key: str | None = None) -> None:
        """Send or queue `message`. It replaces a queued message that has the same `key`."""

    def flush(self) -> bool:
        """Send what the peer accepts of the queued messages. Return whether none is left."""


class RunObserver(Protocol):
    """Shows a run to the user who started it."""

    def show_event(self, event: Event) -> None: ...

    def set_frame_count(self, frame_count: int | None) -> None:
        """`frame_count` is None if the run has no end."""

    def show_progress(self, progress: Progress) -> None: ...


@dataclass
class SettingsSession:
    """The settings, which last through all phases."""

    draft: Draft
    startup_config: Config
    """The launcher, the dashboard and the log keep these settings until the supervisor ends."""
    file_error: str | None = None
    """Why the config file cannot be loaded now. `draft` then holds its last valid contents."""
