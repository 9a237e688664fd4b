"""A card with an ECharts chart, and functions that build the chart's options.

An option whose key starts with a colon holds JavaScript, which NiceGUI evaluates in the browser.
"""

import math
from typing import Any

import numpy as np
from nicegui import ui

from rtdic.arrays import Floats
from rtdic.dashboard.widgets.controls import add_box

ChartOptions = dict[str, Any]

SERIES_COLOURS = ("#58a6ff", "#3fd0a0", "#d2a8ff", "#f0e070", "#ff9bce", "#a5d6ff")
TEXT_COLOUR = "#e6edf3"
DIM_TEXT_COLOUR = "#9aa7b5"
_GRID_COLOUR = "#262e39"
_LEGEND = {
    "type": "scroll",
    "top": 2,
    "left": "center",
    "width": "58%",
    "textStyle": {"color": DIM_TEXT_COLOUR, "fontSize": 11},
    "icon": "roundRect",
    "itemHeight": 3,
    "itemWidth": 10,
    "pageIconSize": 9,
    "pageIconColor": DIM_TEXT_COLOUR,
    "pageFormatter": "",
}
_TOOLTIP = {
    "trigger": "axis",
    "confine": True,
    ":valueFormatter": "v => Array.isArray(v) || v == null ? '' : String(+(+v).toPrecision(5))",
    "backgroundColor": "#1b222c",
    "borderColor": _GRID_COLOUR,
    "textStyle": {"color": TEXT_COLOUR},
}
_AXIS_MARGIN_JS = "Math.max(0.06 * (v.max - v.min), 1e-5)"
_MIN_POINTS_WITHOUT_MARKERS = 40


def make_axis(name: str, **overrides: object) -> ChartOptions:
    return {
        "type": "value",
        "name": name,
        ":min": f"v => v.min - {_AXIS_MARGIN_JS}",
        ":max": f"v => v.max + {_AXIS_MARGIN_JS}",
        "splitNumber": 4,
        "nameTextStyle": {"color": DIM_TEXT_COLOUR},
        "axisLabel": {
            "color": DIM_TEXT_COLOUR,
            "hideOverlap": True,
            "showMinLabel": False,
            "showMaxLabel": False,
        },
        "axisLine": {"show": False, "onZero": False},
        "axisTick": {"show": False},
        "splitLine": {"lineStyle": {"color": _GRID_COLOUR}, "showMinLine": False, "showMaxLine": False},
    } | overrides


def make_x_axis(name: str) -> ChartOptions:
    return make_axis(name, nameLocation="middle", nameGap=24, splitNumber=5)


def make_line_series(name: str, points: Floats, colour: str, **overrides: object) -> ChartOptions:
    """`points` is (N, 2). Markers are drawn if there are few points, or if one lies between two gaps."""
    is_finite = np.isfinite(points.sum(axis=1))
    is_isolated = is_finite & ~np.r_[False, is_finite[:-1]] & ~np.r_[is_finite[1:], False]
    # NiceGUI wraps each list in an observer, which is slow for long data. It does not wrap tuples.
    data = tuple(
        (x if math.isfinite(x) else None, y if math.isfinite(y) else None) for x, y in points.tolist()
    )
    return {
        "type": "line",
        "name": name,
        "data": data,
        "color": colour,
        "lineStyle": {"width": 1.5},
        "showSymbol": bool(is_isolated.any() or len(points) < _MIN_POINTS_WITHOUT_MARKERS),
        "symbol": "circle",
        "symbolSize": 3,
    } | overrides


class ChartCard:
    def __init__(self) -> None:
        with add_box("card plot") as self.card:
            self.toolbar = add_box("bar")
            self._chart = ui.echart({"xAxis": {}, "yAxis": {}, "series": []}).classes("chart")

    def draw_chart(
        self,
        x_axis: ChartOptions,
        y_axes: list[ChartOptions],
        series: list[ChartOptions],
        has_legend: bool = False,
    ) -> None:
        has_right_axis = len(y_axes) > 1 and y_axes[-1]["name"]
        self._chart.props["options"] = {
            "animation": False,
            "textStyle": {"fontFamily": "Roboto"},
            "grid": {"left": 44, "right": 46 if has_right_axis else 16, "top": 30, "bottom": 38},
            "legend": {"show": has_legend, **_LEGEND},
            "tooltip": _TOOLTIP,
            "xAxis": x_axis,
            "yAxis": y_axes,
            "series": series,
        }
