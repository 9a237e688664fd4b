"""Runs the supervisor, and shows its events and progress in the terminal or as a log of JSON lines."""

import json
import os
import signal
import stat
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime

import typer
from rich import progress as rich_progress
from rich.console import Console

from rtdic.cli.browser import open_page
from rtdic.cli.dashboard_address import create_control_key, save_address
from rtdic.config.draft import Draft
from rtdic.dashboard.control_key import add_control_key
from rtdic.errors import RtdicError
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.launchers.launcher import STOP_SIGNALS
from rtdic.pipeline.supervisor.main import supervise

_STYLES = {"info": None, "warning": "yellow", "error": "red"}
_LOG_INTERVAL = 5.0  # s between progress lines, if the output is not a terminal
_INTERRUPTED_EXIT_CODE = 130  # what a shell reports after Ctrl-C


def _format_json_line(event: Event) -> str:
    """The keys are documented. The event's details follow the four that every line has."""
    entry = {
        "time": datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds"),
        "severity": event.severity,
        "type": event.type,
        "text": event.text,
    }
    return json.dumps(entry | event.details)


def _is_output_stored() -> bool:
    """Whether standard output is a file or a system journal, which other users may be able to read."""
    mode = os.fstat(1).st_mode
    return stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


class TerminalObserver:
    """A `RunObserver`. With `browse`, it opens the dashboard in a browser once that has started."""

    def __init__(self, as_json: bool, browse: bool, control_key: str | None) -> None:
        self._control_key = control_key
        self._as_json = as_json
        self._browse = browse
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.progress_bar = rich_progress.Progress(
            rich_progress.BarColumn(bar_width=12),
            rich_progress.MofNCompleteColumn(),
            rich_progress.TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=as_json or not self._console.is_interactive,
        )
        self._task = self.progress_bar.add_task("starting", total=None)
        self._last_progress_time = -_LOG_INTERVAL
        self._last_text = ""
        self._last_fault = ""

    def show_notice(self, text: str) -> None:
        self.show_event(Event("notice", "info", text))

    def show_event(self, event: Event) -> None:
        if event.type == "notice" and event.text == self._last_text:  # several roles may compile at once
            return
        self._last_text = event.text
        if "url" in event.details:
            event = self._handle_dashboard_started(event)
        if self._as_json:
            print(_format_json_line(event), flush=True)
        elif not self._repeats_last_fault(event):
            self._console.print(event.text, style=_STYLES[event.severity])
        if event.type == "fault":
            self._last_fault = event.text.removeprefix("Fault: ")

    def _repeats_last_fault(self, event: Event) -> bool:
        return event.type == "health" and bool(self._last_fault) and self._last_fault in event.text

    def _handle_dashboard_started(self, event: Event) -> Event:
        """Returns the event to print. `event` itself is published, so it must not get the control key."""
        url = event.details["url"]
        address = add_control_key(url, self._control_key) if self._control_key else url
        save_address(address)
        if self._browse:
            self._browse = False
            open_page(address)
        if self._control_key and (self._as_json or _is_output_stored()):
            self.show_notice("A log gets only the address for watching. For control, run `rtdic view`.")
            return event
        return replace(event, text=event.text.replace(url, address))

    def set_frame_count(self, frame_count: int | None) -> None:
        self.progress_bar.update(self._task, total=frame_count)

    def show_progress(self, progress: Progress) -> None:
        self.progress_bar.update(self._task, completed=progress.measured, description=str(progress))
        is_line_due = time.monotonic() - self._last_progress_time >= _LOG_INTERVAL
        if self.progress_bar.disable and progress.measured > 1 and is_line_due:
            self._last_progress_time = time.monotonic()
            text = f"{progress.measured:,} measured: {progress}"
            self.show_event(Event("progress", "info", text, {"progress": progress.to_dict()}))


def run_in_terminal(
    draft: Draft, set_up: bool = False, browse: bool = False, resume: bool | None = None
) -> None:
    """`set_up` and `resume` are those of `supervise`. Ctrl-C stops the run."""
    config = draft.to_config(allow_uncalibrated=set_up)
    stop = threading.Event()
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: stop.set())
    with create_control_key(config.dashboard) as control_key:
        terminal = TerminalObserver(config.log.format == "json", browse, control_key)
        if config.stream.enabled:
            terminal.show_notice(
                f"Fields will be published on {config.stream.endpoint}. Ctrl-C stops the run."
            )
        with terminal.progress_bar:
            progress = supervise(draft, terminal, stop, set_up, resume)
    if progress is None:
        return
    terminal.show_notice(f"Measured {progress.measured:,} frames. At the end: {progress}.")
    if progress.unrecorded:
        raise RtdicError(
            f"The disk was full or too slow, so the recording lacks {progress.unrecorded:,} fields or images."
        )
    if stop.is_set() and config.source.kind != "simulator" and config.source.pacing == "file":
        terminal.show_notice("Stopped before the last frame.")
        raise typer.Exit(_INTERRUPTED_EXIT_CODE)
