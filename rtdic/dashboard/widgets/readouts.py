"""The list of each signal's value and sigma."""

import math

from nicegui import ui

from rtdic.dashboard.field_quantities import QUANTITIES
from rtdic.dashboard.widgets.controls import add_box, add_label, set_data_attributes
from rtdic.messaging.messages import Values
from rtdic.monitoring.formatting import format_value, get_display_unit
from rtdic.monitoring.snapshot_store import Signal, Value


class Readouts:
    def __init__(self, settings: Values) -> None:
        self._gauge_settings: Values = settings.get("gauges", {})
        with add_box("card readouts") as self._card:
            add_label("Gauges", "heading")
            self._list = add_box("scroll")
        self._labels: dict[Signal, tuple[ui.label, ui.label]] = {}
        self._card.visible = False

    def show_values(self, values: dict[Signal, Value]) -> None:
        if list(values) != list(self._labels):
            self._rebuild_rows(list(values))
        for signal, (value, sigma, quality) in values.items():
            factor, _ = get_display_unit(signal.unit)
            value_label, sigma_label = self._labels[signal]
            value_label.text = format_value(factor * value, factor * sigma)
            has_sigma = math.isfinite(value) and sigma > 0
            sigma_label.text = f"± {format_value(factor * sigma, factor * sigma)}" if has_sigma else ""
            set_data_attributes(value_label, quality=quality.name.lower())

    def _rebuild_rows(self, signals: list[Signal]) -> None:
        self._labels = {}
        self._card.visible = bool(signals)
        previous_source = None
        with self._list.clear():
            for signal in signals:
                if signal.name == "value":  # the only signal of its source
                    self._add_row(signal, signal.source, "name")
                else:
                    if signal.source != previous_source:
                        self._add_gauge_heading(signal.source)
                    self._add_row(signal, signal.name.replace("_", " "), "value-name")
                previous_source = signal.source

    def _add_gauge_heading(self, name: str) -> None:
        with add_box("bar source"):
            add_label(name, "name")
            if quantity := self._gauge_settings.get(name, {}).get("quantity"):
                add_label(QUANTITIES[quantity].label, "dim small")

    def _add_row(self, signal: Signal, name: str, name_classes: str) -> None:
        _, unit = get_display_unit(signal.unit)
        with add_box("readout"):
            add_label(name, name_classes)
            value_label = add_label("", "value")
            add_label(unit, "dim")
            sigma_label = add_label("", "sigma")
        self._labels[signal] = value_label, sigma_label
