"""The list of a run's alarms, with the buttons that acknowledge and shelve them."""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from nicegui import ui

from rtdic.dashboard.alarm_settings import describe_alarm
from rtdic.dashboard.widgets.controls import (
    add_box,
    add_button,
    add_icon_button,
    add_label,
    set_data_attributes,
)
from rtdic.messaging.messages import Values
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.snapshot_store import Signal
from rtdic.pipeline.messages.requests import CommandRequest

CommandSender = Callable[[CommandRequest], Awaitable[object]]

COMMAND_ORIGIN = "the dashboard"
"""The sender of a command, as the log names it."""
_SHELVE_DURATIONS = {"Shelve for 10 minutes": 600.0, "Shelve for an hour": 3600.0, "Bring back": 0.0}  # s
_STATE_TEMPLATES = {
    State.FAULT: "No valid data",
    State.NORMAL: "Normal",
    State.UNACKNOWLEDGED: "{}",
    State.ACKNOWLEDGED: "{}, acknowledged",
    State.RETURNED: "Returned to normal",
    State.LATCHED: "{}, latched",
}
_LEVEL_ORDER = ("trip", "warning", "fault", "normal", "shelved")
_REORDER_DELAY = 1.5  # s after an acknowledgement, so that a double click cannot reach another alarm


class _AlarmRow(NamedTuple):
    container: ui.element
    state_label: ui.label
    acknowledge_button: ui.button | None


def _get_level(alarm: AlarmView) -> str:
    if alarm.state == State.SHELVED:
        return "shelved"
    if alarm.trip:
        return "trip"
    if alarm.warning:
        return "warning"
    return "fault" if alarm.fault else "normal"


def _get_display_order(alarm: AlarmView) -> int:
    """The most urgent alarm has the lowest number. An acknowledgement does not move an active alarm's row."""
    level = _get_level(alarm)
    order = 2 * _LEVEL_ORDER.index(level)
    return order - 1 if level == "normal" and alarm.unacknowledged else order


def _describe_state(alarm: AlarmView) -> str:
    if alarm.state == State.SHELVED:
        return f"Shelved until {datetime.fromtimestamp(alarm.shelved_until or 0):%H:%M}"
    text = _STATE_TEMPLATES[alarm.state].format("Tripped" if alarm.trip else "Warning")
    return f"{text}, no valid data" if alarm.fault and alarm.state != State.FAULT else text


def list_alarms(label: str, alarms: dict[str, AlarmView], level: str) -> str | None:
    """Return a sentence that names the alarms at `level` after `label`, or None if there are none."""
    names = [name for name, alarm in alarms.items() if _get_level(alarm) == level]
    return f"{label}: {', '.join(names)}." if names else None


class AlarmList:
    def __init__(self, send_command: CommandSender | None) -> None:
        """Without `send_command`, the list has no buttons."""
        self._send_command = send_command
        self._descriptions: dict[str, str] = {}
        self._rows: dict[str, _AlarmRow] = {}
        self._next_reorder_time = 0.0
        with add_box("card alarms") as self._card:
            add_label("Alarms", "heading")
            self._list = add_box("scroll")
        self._card.visible = False

    def show_alarms(
        self, alarms: dict[str, AlarmView], alarm_settings: Values, signals: list[Signal]
    ) -> None:
        descriptions = {
            name: describe_alarm(alarm_settings[name], signals) if name in alarm_settings else ""
            for name in alarms
        }
        if descriptions != self._descriptions:
            self._descriptions = descriptions
            self._card.visible = bool(descriptions)
            with self._list.clear():
                self._rows = {name: self._add_row(name, text) for name, text in descriptions.items()}
        for name, alarm in alarms.items():
            self._update_row(self._rows[name], alarm)

    def _update_row(self, row: _AlarmRow, alarm: AlarmView) -> None:
        row.state_label.text = _describe_state(alarm)
        set_data_attributes(row.container, level=_get_level(alarm), unacknowledged=alarm.unacknowledged)
        order = str(_get_display_order(alarm))
        if row.container.style.get("order") != order and time.monotonic() >= self._next_reorder_time:
            row.container.style["order"] = order
        if row.acknowledge_button:
            row.acknowledge_button.visible = alarm.unacknowledged or alarm.state == State.LATCHED

    async def _acknowledge_alarm(self, send_command: CommandSender, name: str) -> None:
        self._next_reorder_time = time.monotonic() + _REORDER_DELAY
        await send_command(CommandRequest("acknowledge", COMMAND_ORIGIN, name))

    def _add_row(self, name: str, description: str) -> _AlarmRow:
        acknowledge_button = None
        with add_box("alarm") as container:
            with add_box("bar"):
                with add_box("grow"):
                    add_label(name, "name")
                    state_label = add_label("", "state")
                if send_command := self._send_command:
                    acknowledge = partial(self._acknowledge_alarm, send_command, name)
                    acknowledge_button = add_button("Acknowledge", None, acknowledge, "primary")
                    with add_icon_button("Shelve", "more_vert"), ui.menu():
                        for label, duration in _SHELVE_DURATIONS.items():
                            request = CommandRequest("shelve", COMMAND_ORIGIN, name, duration)
                            ui.menu_item(label, partial(send_command, request))
            add_label(description, "dim small")
        return _AlarmRow(container, state_label, acknowledge_button)
