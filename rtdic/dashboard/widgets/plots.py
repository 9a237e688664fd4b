"""Plots of signals against time and against each other, and of one point's values against time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.dashboard.alarm_settings import is_alarm_signal
from rtdic.dashboard.history import RECENT_DURATION, History
from rtdic.dashboard.widgets.chart import (
    SERIES_COLOURS,
    TEXT_COLOUR,
    ChartCard,
    ChartOptions,
    make_axis,
    make_line_series,
    make_x_axis,
)
from rtdic.dashboard.widgets.controls import add_label, add_select, add_toggle
from rtdic.messaging.messages import Values
from rtdic.monitoring.formatting import format_signal_name, get_display_unit
from rtdic.monitoring.snapshot_store import Signal

_LIMIT_COLOURS = {"warning": "#e3a008", "trip": "#f85149"}
_PREFERRED_SIGNAL_NAMES = ("strain", "opening", "mean", "value")  # plotted by default
_MAX_DURATION_IN_SECONDS = 600  # s
_MAX_DURATION_IN_MINUTES = 3 * 3600  # s


class Cursor(NamedTuple):
    """The frame that is selected in a recording."""

    time: float
    values: dict[Signal, float]


def _make_mark_lines(lines: list[ChartOptions]) -> ChartOptions:
    return {"silent": True, "symbol": "none", "label": {"show": False}, "data": lines}


def _make_cursor_line(x: float) -> ChartOptions:
    return {"xAxis": x, "lineStyle": {"color": TEXT_COLOUR, "type": "solid"}}


def _make_limit_lines(signal: Signal, alarms: list[Values]) -> list[ChartOptions]:
    factor, _ = get_display_unit(signal.unit)
    return [
        {"yAxis": factor * alarm[level], "lineStyle": {"color": colour}}
        for alarm in alarms
        for level, colour in _LIMIT_COLOURS.items()
        if is_alarm_signal(alarm, signal) and alarm["kind"] != "rate" and alarm[level] is not None
    ]


def _make_time_axis(clock: str, times: Floats) -> tuple[float, ChartOptions]:
    """Return the divisor that converts `times` to the unit of the axis, and the axis."""
    duration = np.ptp(times) if len(times) else 0
    if clock == "frames":
        divisor, name = 1, "frame"
    elif duration > _MAX_DURATION_IN_MINUTES:
        divisor, name = 3600, "time, h"
    elif duration > _MAX_DURATION_IN_SECONDS:
        divisor, name = 60, "time, min"
    else:
        divisor, name = 1, "time, s"
    return divisor, make_x_axis(name) | {":min": "v => v.min - (v.max - v.min) / 200", ":max": "v => v.max"}


class SignalPlots:
    """One plot of selected signals against time, and one of a signal against another (an XY plot).

    The value of each select is an index into the history's signals.
    """

    def __init__(self, is_live: bool) -> None:
        self._history = History([])
        self._drawn_state: tuple[object, ...] = ()
        self._time_plot = ChartCard()
        self._xy_plot = ChartCard()
        self.toolbar = self._time_plot.toolbar
        with self.toolbar:
            self._signal_select = add_select({}, [], multiple=True, on_change=self._limit_to_two_units)
            self._signal_select.classes("grow")
            self._recent_toggle = add_toggle({True: f"{RECENT_DURATION:g} s", False: "All"}, is_live)
            self._recent_toggle.visible = is_live
        with self._xy_plot.toolbar:
            self._y_select = add_select({}).classes("grow")
            add_label("against", "dim")
            self._x_select = add_select({}).classes("grow")
        self._time_plot.card.visible = self._xy_plot.card.visible = False

    def _limit_to_two_units(self) -> None:
        """The plot has two y axes. The units of the most recently selected signals are kept."""
        signals = self._history.signals
        indices = self._signal_select.value
        units = list(dict.fromkeys(signals[index].unit for index in reversed(indices)))[:2]
        self._signal_select.value = [index for index in indices if signals[index].unit in units]

    def _reset_selects(self, channel_names: Sequence[str]) -> None:
        """Select one gauge signal and one channel by default."""
        signals = self._history.signals
        labels = {index: format_signal_name(signal) for index, signal in enumerate(signals)}
        channel_indices = [index for index in labels if signals[index].source in channel_names]
        gauge_indices = [index for index in labels if index not in channel_indices]
        gauge_indices.sort(key=lambda index: signals[index].name not in _PREFERRED_SIGNAL_NAMES)
        default_indices = gauge_indices[:1] + channel_indices[:1]
        y_indices = [
            index
            for index in channel_indices + gauge_indices
            if signals[index].source != signals[default_indices[0]].source
        ]
        self._signal_select.set_options(labels, value=default_indices)
        self._x_select.set_options(labels, value=next(iter(default_indices), None))
        self._y_select.set_options(labels, value=next(iter(y_indices), None))
        self._time_plot.card.visible = bool(signals)
        self._xy_plot.card.visible = bool(y_indices)

    def show_history(
        self, history: History, settings: Values, clock: str, cursor: Cursor | None = None
    ) -> None:
        """Nothing is sent to the browser if the data, the cursor and the selections are unchanged."""
        previous_signals = self._history.signals
        self._history = history
        if history.signals != previous_signals:
            self._reset_selects(list(settings.get("channels", {})))
        state = (
            id(history),
            history.row_count,
            cursor.time if cursor else None,
            tuple(self._signal_select.value),
            self._recent_toggle.value,
            self._x_select.value,
            self._y_select.value,
        )
        if state == self._drawn_state:
            return
        self._drawn_state = state
        self._draw_time_plot(list(settings.get("alarms", {}).values()), clock, cursor)
        if None not in (self._x_select.value, self._y_select.value):
            self._draw_xy_plot(cursor)

    def _draw_time_plot(self, alarms: list[Values], clock: str, cursor: Cursor | None) -> None:
        signals = [self._history.signals[index] for index in self._signal_select.value]
        curves = [self._history.get_curve(signal, self._recent_toggle.value) for signal in signals]
        times = np.concatenate([[], *(curve[:, 0] for curve in curves)])
        time_divisor, x_axis = _make_time_axis(clock, times)
        units = list(dict.fromkeys(signal.unit for signal in signals))
        series = []
        for index, (signal, curve) in enumerate(zip(signals, curves, strict=True)):
            factor, _ = get_display_unit(signal.unit)
            lines = _make_limit_lines(signal, alarms)
            if cursor:
                lines.append(_make_cursor_line(cursor.time / time_divisor))
            series.append(
                make_line_series(
                    format_signal_name(signal),
                    curve * (1 / time_divisor, factor),
                    SERIES_COLOURS[index % len(SERIES_COLOURS)],
                    yAxisIndex=units.index(signal.unit),
                    markLine=_make_mark_lines(lines),
                )
            )
        axis_names = [get_display_unit(unit)[1] for unit in units] + ["", ""]
        y_axes = [make_axis(axis_names[0]), make_axis(axis_names[1], splitLine={"show": False})]
        self._time_plot.draw_chart(x_axis, y_axes, series, has_legend=len(series) > 1)

    def _draw_xy_plot(self, cursor: Cursor | None) -> None:
        x_signal = self._history.signals[self._x_select.value]
        y_signal = self._history.signals[self._y_select.value]
        x_factor, x_unit = get_display_unit(x_signal.unit)
        y_factor, y_unit = get_display_unit(y_signal.unit)
        points, has_all_frames = self._history.get_xy_pairs(x_signal, y_signal, self._recent_toggle.value)
        if cursor:
            current_point = np.array(
                [[cursor.values.get(signal, math.nan) for signal in (x_signal, y_signal)]]
            )
        else:
            current_point = points[-1:]
        # A line between samples of different load cycles would show states that the specimen never had.
        style = {} if has_all_frames else {"showSymbol": True, "lineStyle": {"width": 0}}
        factors = x_factor, y_factor
        series = [
            make_line_series(format_signal_name(y_signal), points * factors, SERIES_COLOURS[0], **style),
            make_line_series("this frame", current_point * factors, "#ffffff", symbolSize=8),
        ]
        x_axis = make_x_axis(f"{format_signal_name(x_signal)}, {x_unit}")
        self._xy_plot.draw_chart(x_axis, [make_axis(y_unit)], series)


class PointPlot(ChartCard):
    def show_curve(self, name: str, unit: str, curve: Floats, clock: str, cursor_time: float) -> None:
        """`curve` is (N, 2) times and values."""
        time_divisor, x_axis = _make_time_axis(clock, curve[:, 0])
        mark_lines = _make_mark_lines([_make_cursor_line(cursor_time / time_divisor)])
        series = make_line_series(name, curve / (time_divisor, 1), SERIES_COLOURS[3], markLine=mark_lines)
        self.draw_chart(x_axis, [make_axis(unit)], [series])
