"""The run report's line plots. Titles and axis labels are HTML, because they contain users' names."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.reports.figures import (
    DATA_COLOUR,
    GUIDE_COLOUR,
    INVALID_COLOUR,
    PAGE_WIDTH,
    PLOT_MARGINS,
    create_axes,
    render_axes,
)
from rtdic.reports.run_report.trace import Trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES_HEIGHT = 150
_XY_HEIGHT = 375
_INVALID_MARK_HEIGHT = 0.06  # A fraction of the height of the axes.
_MARKER_SIZE = 4


class SeriesAxis(NamedTuple):
    """The horizontal axis of a time series or a spectrum. A value is shown at (value - origin) / scale."""

    label: str
    limits: tuple[float, float]
    marks: Sequence[float]
    """Values that get a dashed vertical line."""
    origin: float = 0
    scale: float = 1
    has_integer_ticks: bool = False

    def transform_values(self, values: Sequence[float] | Floats) -> Floats:
        return np.asarray(np.subtract(values, self.origin) / self.scale)


def _draw_line(axes: "Axes", x: Floats, y: Floats, follows_pause: Booleans) -> None:
    """Draw a line that breaks at non-finite values and at pauses. An isolated sample is a dot."""
    points = np.insert(np.column_stack([x, y]), np.flatnonzero(follows_pause), np.nan, axis=0)
    is_finite = np.isfinite(points).all(axis=1)
    points[~is_finite] = np.nan
    padded = np.pad(is_finite, 1)
    is_isolated = is_finite & ~padded[:-2] & ~padded[2:]
    axes.plot(*points.T, color=DATA_COLOUR, marker=".", markersize=_MARKER_SIZE, markevery=is_isolated)


def _draw_vertical_lines(axes: "Axes", x: Floats, height: float, **style: Any) -> None:
    """Draw lines up to `height`, a fraction of the axes. One path with gaps is smaller than `vlines`."""
    y = np.tile([0, height, np.nan], len(x))
    axes.plot(np.repeat(x, 3), y, transform=axes.get_xaxis_transform(), **style)


def draw_series(axes: "Axes", trace: Trace, axis: SeriesAxis, included_values: Sequence[float] = ()) -> None:
    """Plot the value of `trace` along `axis`, and mark invalid samples in red.

    The vertical range is extended to contain `included_values`.
    """
    times, values = trace.get_rows().T
    x = axis.transform_values(times)
    _draw_line(axes, x, values, trace.find_pauses(times))
    _draw_vertical_lines(axes, x[~np.isfinite(values)], _INVALID_MARK_HEIGHT, color=INVALID_COLOUR)
    _draw_vertical_lines(
        axes, axis.transform_values(axis.marks), 1, color=GUIDE_COLOUR, linestyle="--", linewidth=0.8
    )
    axes.update_datalim([(limit, 0) for limit in axis.transform_values(axis.limits)], updatey=False)
    axes.update_datalim([(0, value) for value in included_values], updatex=False)
    axes.locator_params(axis="x", integer=axis.has_integer_ticks, min_n_ticks=1)


def draw_xy(axes: "Axes", trace: Trace) -> None:
    """Plot the second value of `trace` against the first."""
    times, x, y = trace.get_rows().T
    if trace.is_decimated:
        # A line between the extremes of different load cycles is not a path that the specimen followed.
        axes.plot(x, y, ".", color=DATA_COLOUR, markersize=_MARKER_SIZE, rasterized=True)
    else:
        _draw_line(axes, x, y, trace.find_pauses(times))


def _render_plot(axes: "Axes", title: str, x_label: str) -> str:
    axes.grid()
    return (
        f'<figure class="plot"><figcaption>{escape(title)}</figcaption>'
        f"{render_axes(axes, title, 'svg')}<p>{escape(x_label)}</p></figure>"
    )


def render_series_plot(
    trace: Trace, title: str, axis: SeriesAxis, included_values: Sequence[float] = ()
) -> str:
    with create_axes(PAGE_WIDTH, _SERIES_HEIGHT, PLOT_MARGINS) as axes:
        draw_series(axes, trace, axis, included_values)
        return _render_plot(axes, title, axis.label)


def render_xy_plot(trace: Trace, title: str, x_label: str) -> str:
    with create_axes(PAGE_WIDTH, _XY_HEIGHT, PLOT_MARGINS) as axes:
        draw_xy(axes, trace)
        return _render_plot(axes, title, x_label)
