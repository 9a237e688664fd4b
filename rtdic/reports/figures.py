"""matplotlib figures, rendered as HTML images.

matplotlib is imported only when a figure is created, because the dashboard and the pipeline's processes
import this module without drawing anything.

Figures contain numbers and fixed English text only. Text that comes from a user, such as the name or the
unit of a gauge, must go in the HTML around the figure. There the browser finds a font for any script, and
nothing is interpreted as mathtext.
"""

import base64
import gc
import io
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Literal, NamedTuple

import cv2
import numpy as np

from rtdic.arrays import Floats, Image

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.cm import ScalarMappable

PAGE_WIDTH = 1000
COLUMN_WIDTH = 488
"""In CSS px, like all sizes of figures. Two columns fit side by side in `PAGE_WIDTH`."""
DATA_COLOUR = "#31688e"
INVALID_COLOUR = "#ff3c3c"
GUIDE_COLOUR = "#555555"

_PIXELS_PER_INCH = 96  # The definition of a CSS px.
_RASTER_WIDTH = 1000  # The approximate width in px of a rasterised figure.
_COLOUR_BAR_HEIGHT = 12
_COLOUR_BAR_GAP = 8
_MAX_COLOUR_BAR_WIDTH = 400
_COLOUR_BAR_INDENT = 36  # Space for half of a tick label.
_MAX_MAP_ZOOM = 2  # CSS px for each px of the image.
_MAX_MAP_ASPECT = 1.5  # The maximum height of a map, relative to the available width.
_BACKGROUND_BRIGHTNESS = 160  # Of 255. The image behind a map is dimmed, so that the colours stand out.
_ZERO_TICK_TOLERANCE = 1e-9  # A fraction of the axis range, below which a tick's value is rounding error.
_MIME_TYPES = {"png": "image/png", "svg": "image/svg+xml"}
_STYLE = {
    "axes.edgecolor": "#888888",
    "axes.axisbelow": True,
    "axes.xmargin": 0.005,
    "font.size": 9.5,
    "grid.color": "#e2e2e2",
    "lines.linewidth": 1.4,
    "svg.hashsalt": "rtdic",  # The same data gives the same file.
}


class Margins(NamedTuple):
    """The space around the axes, in CSS px."""

    left: float
    right: float
    top: float
    bottom: float


PLOT_MARGINS = Margins(left=90, right=24, top=8, bottom=26)
FRAME_MARGINS = Margins(left=1, right=1, top=1, bottom=1)
COLOUR_BAR_MARGINS = FRAME_MARGINS._replace(bottom=60)


def _label_ticks_in_full(axis: "Axis") -> None:
    """Show each tick's whole value. matplotlib's common factor or offset is easy to overlook."""

    def format_tick(value: float, _position: float) -> str:
        is_zero = abs(value) < _ZERO_TICK_TOLERANCE * np.ptp(axis.get_view_interval())
        return "0" if is_zero else f"{value:.10g}"

    axis.set_major_formatter(format_tick)


@contextmanager
def create_axes(width: float, height: float, margins: Margins) -> Iterator["Axes"]:
    """Yield the axes of a new figure. `width` is that of the figure, and `height` that of the axes.

    The user's `matplotlibrc` has no effect within the block, so the figure must be rendered within it.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    gc.collect()  # Figures have reference cycles, so earlier ones would stay in memory with their images.
    figure_height = margins.bottom + height + margins.top
    axes_width = width - margins.left - margins.right
    with style.context(["default", _STYLE]):
        figure = Figure((width / _PIXELS_PER_INCH, figure_height / _PIXELS_PER_INCH), _PIXELS_PER_INCH)
        axes = figure.add_axes(
            (margins.left / width, margins.bottom / figure_height, axes_width / width, height / figure_height)
        )
        _label_ticks_in_full(axes.xaxis)
        _label_ticks_in_full(axes.yaxis)
        yield axes


def render_axes(axes: "Axes", description: str, file_format: Literal["png", "svg"]) -> str:
    """Return an `<img>` element that contains the figure of `axes`, with `description` as its alt text."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    width = figure.bbox.width
    dpi = _PIXELS_PER_INCH * max(round(_RASTER_WIDTH / width), 1)
    metadata = {"Date": None} if file_format == "svg" else None
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=dpi, metadata=metadata)
    source = f"data:{_MIME_TYPES[file_format]};base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" width="{width:.0f}" src="{source}">'


def add_colour_bar(axes: "Axes", mappable: "ScalarMappable", label: str = "") -> None:
    """Draw a colour bar below `axes`, which must have `COLOUR_BAR_MARGINS`."""
    width, height = axes.bbox.size
    bar_width = min(width - 2 * _COLOUR_BAR_INDENT, _MAX_COLOUR_BAR_WIDTH)
    bar_bottom = -_COLOUR_BAR_GAP - _COLOUR_BAR_HEIGHT
    bar_axes = axes.inset_axes(
        (_COLOUR_BAR_INDENT / width, bar_bottom / height, bar_width / width, _COLOUR_BAR_HEIGHT / height)
    )
    axes.figure.colorbar(mappable, cax=bar_axes, orientation="horizontal", label=label)
    bar_axes.locator_params(axis="x", nbins=5)
    _label_ticks_in_full(bar_axes.xaxis)


def _draw_field_map(axes: "Axes", image: Image, points: Floats, step: int, values: Floats) -> None:
    """Draw `values` as coloured squares on `image`, with a colour bar. Non-finite values are red.

    Parameters
    ----------
    axes : Axes
        With `COLOUR_BAR_MARGINS`, and at least as wide for their height as `image`.
    image : ndarray, shape (height, width)
    points : ndarray, shape (N, 2)
        Positions (x, y) in px of `image`.
    step : int
        The side of a square in px of `image`.
    values : ndarray, shape (N,)
        The colours span the range from the 1st to the 99th percentile.
    """
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection
    from matplotlib.transforms import AffineDeltaTransform

    height, width = image.shape
    axes_width, axes_height = axes.bbox.size
    zoom = axes_height / height

    # matplotlib resamples in floating point, so a large image is reduced first to bound the memory.
    reduction = min(_RASTER_WIDTH / max(width, height), 1)
    reduced_size = (max(round(width * reduction), 1), max(round(height * reduction), 1))
    reduced = cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA)
    dimmed = cv2.convertScaleAbs(reduced, alpha=_BACKGROUND_BRIGHTNESS / max(int(reduced.max()), 1))
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(cv2.cvtColor(dimmed, cv2.COLOR_GRAY2RGBA), extent=extent, interpolation="nearest")
    # The axes retain their full width beside a narrow image, because the colour bar is relative to them.
    axes.set_aspect("auto")
    axes.set_xlim(-0.5, axes_width / zoom - 0.5)
    axes.set_axis_off()

    is_finite = np.isfinite(values)
    limits = np.percentile(values[is_finite], (1, 99), method="nearest") if is_finite.any() else (0, 1)
    side = max(step, 1 / zoom)  # A square that is smaller than a px of the figure might not be drawn.
    corner_offsets = side / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    squares = PolyCollection(
        [corner_offsets],
        transform=AffineDeltaTransform(axes.transData),  # type: ignore[arg-type]
        offsets=points,
        offset_transform=axes.transData,
        array=values,
        clim=limits,
        cmap=colormaps["viridis"].with_extremes(bad=INVALID_COLOUR),
        linewidths=0,
        antialiaseds=False,
        snap=False,
    )
    axes.add_collection(squares, autolim=False)
    add_colour_bar(axes, squares)


def render_field_map(
    description: str, image: Image, points: Floats, step: int, values: Floats, width: int
) -> str:
    """Return the result of `_draw_field_map` as an `<img>` element, `width` CSS px wide."""
    image_height, image_width = image.shape
    axes_width = width - COLOUR_BAR_MARGINS.left - COLOUR_BAR_MARGINS.right
    zoom = min(axes_width / image_width, _MAX_MAP_ASPECT * axes_width / image_height, _MAX_MAP_ZOOM)
    with create_axes(width, zoom * image_height, COLOUR_BAR_MARGINS) as axes:
        _draw_field_map(axes, image, points, step, values)
        return render_axes(axes, description, "png")
