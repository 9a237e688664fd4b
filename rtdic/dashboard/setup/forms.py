"""The dialogs in which a gauge or an alarm is edited.

`explicit_settings` are the settings as the rig's file has them, without their defaults.
"""

from typing import NamedTuple, get_args

from nicegui import ui

from rtdic.config import alarms
from rtdic.config.draft import Edit, Rename
from rtdic.config.toml_editing import Change, get_value
from rtdic.dashboard.alarm_settings import is_alarm_signal
from rtdic.dashboard.field_quantities import QUANTITIES
from rtdic.dashboard.setup.drawing_tools import make_unique_name
from rtdic.dashboard.setup.editor import Editor, to_plain_number
from rtdic.dashboard.widgets.controls import add_box, add_button, add_label, add_select
from rtdic.dashboard.widgets.number_input import NumberInput
from rtdic.errors import InputError
from rtdic.messaging.messages import Values
from rtdic.monitoring.formatting import format_signal_name, get_display_unit
from rtdic.monitoring.snapshot_store import Signal
from rtdic.pipeline.supervisor.page_messages import ALARM_LABELS

_ALARM_KIND_LABELS = {
    "high": "rises to the limit",
    "low": "falls to the limit",
    "rate": "changes faster than the limit",
}
_POSITION_KEYS = ("at", "start", "end")
_LEVEL_KEYS = ("warning", "trip", "deadband")
_DELAY_KEYS = ("on_delay", "off_delay")
_TARGET_KEYS = ("gauge", "channel", "field", "value")
_ALARM_DEFAULTS = {name: field.default for name, field in alarms.Alarm.model_fields.items()}


class _AlarmTarget(NamedTuple):
    """A value that an alarm can monitor."""

    label: str
    unit: str
    settings: Values
    """The alarm's settings that select this value."""


def filter_gauge_quantities(quantity_labels: dict[str, str]) -> dict[str, str]:
    """Return the labels of the quantities that an area gauge or an alarm can measure."""
    return {name: label for name, label in quantity_labels.items() if name in get_args(alarms.Quantity)}


def _scale_value(value: float | None, factor: float) -> float | None:
    """The product is rounded, so that floating-point error does not appear in the rig's file."""
    return None if value is None else float(f"{value * factor:.12g}")


class _EntryForm(ui.dialog):
    """Edits one named entry of a section, and submits only the settings that were changed in the dialog."""

    def __init__(
        self, title: str, section: str, entries: Values, old_name: str | None, editor: Editor
    ) -> None:
        """`old_name` is None for a new entry."""
        with ui.context.client.content:
            super().__init__(value=True)
        self.initial_settings: Values = {}
        self._section = section
        self._entries = entries
        self._old_name = old_name
        self._editor = editor
        with self, ui.card().classes("dialog"):
            add_label(title, "title")
            name = make_unique_name("limit", entries) if old_name is None else old_name
            self._name_input = ui.input("Name", value=name).props("dense outlined maxlength=200")
            self.field_grid = add_box("fields")
            with add_box("bar end"):
                add_button("Cancel", None, self.close)
                add_button("Apply", None, self._submit_form, "primary")
        self.on("hide", self.delete)

    def read_settings(self) -> Values:
        """Return the settings as the fields show them, with None for a default. Raises `InputError`."""
        raise NotImplementedError

    def get_preconditions(self, changed_settings: Values) -> list[Change]:
        """Return the settings that must still be as they were when the form was opened."""
        return []

    def _read_name(self) -> str:
        typed_name = self._name_input.value or ""
        name = typed_name if typed_name == self._old_name else typed_name.strip()
        if not name:
            raise InputError("Name is empty. Type a name.")
        if name != self._old_name and name in self._entries:
            raise InputError(f"The name {name!r} is already in use. Type another name.")
        return name

    def _make_edit(self, name: str) -> Edit:
        settings = self.read_settings()
        if self._old_name is None:
            keys = self._section, name
            entry = {key: value for key, value in settings.items() if value is not None}
            return Edit([(keys, entry)], preconditions=[(keys, None), *self.get_preconditions(entry)])
        changed = {key: value for key, value in settings.items() if value != self.initial_settings[key]}
        return Edit(
            [((self._section, self._old_name, key), value) for key, value in changed.items()],
            [Rename(self._section, self._old_name, name)] if name != self._old_name else [],
            self.get_preconditions(changed),
        )

    async def _submit_form(self) -> None:
        try:
            edit = self._make_edit(self._read_name())
        except InputError as error:
            self._editor.show_error(str(error))
            return
        if await self._editor.submit_edit(edit):
            self.close()


class GaugeForm(_EntryForm):
    def __init__(
        self, explicit_settings: Values, name: str, quantity_labels: dict[str, str], editor: Editor
    ) -> None:
        gauges = explicit_settings["gauges"]
        self._gauge_name = name
        self._gauge = gauges[name]
        super().__init__(f"{self._gauge['kind'].capitalize()} gauge", "gauges", gauges, name, editor)
        with self.field_grid:
            self._position_inputs = {
                key: self._add_position_inputs(key) for key in _POSITION_KEYS if key in self._gauge
            }
            self._quantity_select = add_select(filter_gauge_quantities(quantity_labels), None, "Quantity")
        self._quantity_select.classes("span-full")
        self._quantity_select.value = self._gauge.get("quantity")
        self._quantity_select.visible = "quantity" in self._gauge
        self.initial_settings = self.read_settings()

    def _add_position_inputs(self, key: str) -> list[NumberInput]:
        return [
            NumberInput(f"{key.capitalize()} {axis}", value=value, suffix="px").classes("span-half")
            for axis, value in zip("xy", self._gauge[key], strict=True)
        ]

    def read_settings(self) -> Values:
        settings: Values = {"quantity": self._quantity_select.value}
        for key, inputs in self._position_inputs.items():
            coordinates = [to_plain_number(field.read_number()) for field in inputs]
            if None in coordinates:
                raise InputError(f"{inputs[coordinates.index(None)].label} needs a number.")
            settings[key] = coordinates
        return settings

    def get_preconditions(self, changed_settings: Values) -> list[Change]:
        """Both coordinates of a position are submitted, even if only one was changed."""
        position_keys = [key for key in changed_settings if key in self._position_inputs]
        return [(("gauges", self._gauge_name, key), self._gauge[key]) for key in position_keys]


class AlarmForm(_EntryForm):
    """Limits are typed in the unit in which the signal is displayed."""

    def __init__(
        self,
        explicit_settings: Values,
        name: str | None,
        signals: list[Signal],
        field_units: dict[str, str],
        editor: Editor,
    ) -> None:
        """`field_units` has the unit of each quantity that can be monitored over the whole field."""
        super().__init__("Alarm", "alarms", explicit_settings["alarms"], name, editor)
        self._explicit_settings = explicit_settings
        alarm = _ALARM_DEFAULTS | explicit_settings["alarms"].get(name, {})
        self._targets, target_index = self._list_targets(alarm, signals, field_units)
        self._limit_unit = self._targets[target_index].unit
        factor, _ = get_display_unit(self._limit_unit)
        target_labels = {index: target.label for index, target in enumerate(self._targets)}
        with self.field_grid:
            self._target_select = add_select(
                target_labels, target_index, "Watch", on_change=self._handle_target_change
            ).classes("span-full")
            self._kind_select = add_select(
                _ALARM_KIND_LABELS, alarm["kind"], "When it", on_change=self._show_unit
            ).classes("span-full")
            self._level_inputs = {
                key: NumberInput(ALARM_LABELS[key], value=_scale_value(alarm[key], factor))
                for key in _LEVEL_KEYS
            }
            self._delay_inputs = {
                key: NumberInput(ALARM_LABELS[key], value=alarm[key], suffix="s") for key in _DELAY_KEYS
            }
            self._latch_checkbox = ui.checkbox("Latch the trip", value=alarm["latch"]).props("dense")
        self._show_unit()
        self.initial_settings = self.read_settings()

    def _list_targets(
        self, alarm: Values, signals: list[Signal], field_units: dict[str, str]
    ) -> tuple[list[_AlarmTarget], int]:
        """Return the targets, and the index of the alarm's own. A new alarm defaults to a strain signal."""
        targets: list[_AlarmTarget] = []
        selected_index = 0
        for signal in signals:
            if signal.source in self._explicit_settings["channels"]:
                settings: Values = {"channel": signal.source}
            elif signal.source in self._explicit_settings["gauges"]:
                settings = {"gauge": signal.source, "value": signal.name}
            else:
                continue
            is_default = self._old_name is None and signal.name == "strain" and selected_index == 0
            if is_alarm_signal(alarm, signal) or is_default:
                selected_index = len(targets)
            targets.append(_AlarmTarget(format_signal_name(signal), signal.unit, settings))
        for name, unit in field_units.items():
            settings = {"field": name, "value": None}
            if alarm["field"] == name:
                selected_index = len(targets)
                settings["value"] = alarm["value"]
            targets.append(_AlarmTarget(f"{QUANTITIES[name].label}, of the whole field", unit, settings))
        return targets, selected_index

    @property
    def _target(self) -> _AlarmTarget:
        return self._targets[int(self._target_select.value)]

    def _show_unit(self) -> None:
        _, unit = get_display_unit(self._target.unit)
        for field in self._level_inputs.values():
            field.props["suffix"] = f"{unit}/s" if self._kind_select.value == "rate" else unit

    def _handle_target_change(self) -> None:
        """Clear the limits if their unit changes."""
        if self._target.unit != self._limit_unit:
            self._limit_unit = self._target.unit
            for field in self._level_inputs.values():
                field.show_number(None)
        self._show_unit()

    def read_settings(self) -> Values:
        factor, _ = get_display_unit(self._target.unit)
        for field in (self._level_inputs["deadband"], *self._delay_inputs.values()):
            value = field.read_number() or 0
            if value < 0:
                raise InputError(f"{field.label} must be 0 or more, not {value:g}.")
        alarm = dict.fromkeys(_TARGET_KEYS) | self._target.settings
        for key, field in self._level_inputs.items():
            alarm[key] = _scale_value(field.read_number(), 1 / factor)
        for key, field in self._delay_inputs.items():
            alarm[key] = field.read_number()
        alarm |= {"kind": self._kind_select.value, "latch": self._latch_checkbox.value}
        return {key: None if value == _ALARM_DEFAULTS[key] else value for key, value in alarm.items()}

    def get_preconditions(self, changed_settings: Values) -> list[Change]:
        """Return the settings that give the limits their unit and meaning."""
        keys = [*_TARGET_KEYS, "kind"]
        if not changed_settings.keys().isdisjoint(keys):
            keys += _LEVEL_KEYS
        elif changed_settings.keys().isdisjoint(_LEVEL_KEYS):
            return []
        key_paths = []
        if self._old_name is not None:
            key_paths += [("alarms", self._old_name, key) for key in keys]
        if gauge_name := self._target.settings.get("gauge"):
            key_paths += [("gauges", gauge_name, key) for key in ("kind", "quantity")]
        return [(key_path, get_value(self._explicit_settings, key_path)) for key_path in key_paths]
