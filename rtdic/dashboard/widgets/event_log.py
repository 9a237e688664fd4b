"""The list of a run's events."""

from datetime import datetime
from itertools import takewhile

from nicegui import ui

from rtdic.dashboard.widgets.controls import add_box, add_label
from rtdic.monitoring.snapshot_store import Event


def add_event_row(event: Event) -> ui.element:
    with add_box(f"event {event.severity}") as row:
        add_label(f"{datetime.fromtimestamp(event.time):%H:%M:%S}", "dim")
        add_label(event.text)
    return row


class EventLog:
    def __init__(self) -> None:
        with add_box("card log"):
            add_label("Events", "heading")
            self._list = add_box("scroll")
        self._newest_event: Event | None = None

    def show_events(self, events: list[Event]) -> None:
        """`events` has the newest event first."""
        new_events = list(takewhile(lambda event: event is not self._newest_event, events))
        for event in reversed(new_events):
            with self._list:
                add_event_row(event).move(target_index=0)
            self._newest_event = event
        for row in list(self._list)[len(events) :]:
            row.delete()
