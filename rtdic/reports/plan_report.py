"""The figures in the report of `rtdic plan`."""

import numpy as np

from rtdic.arrays import Floats, Image, Integers
from rtdic.reports.figures import (
    DATA_COLOUR,
    GUIDE_COLOUR,
    PAGE_WIDTH,
    PLOT_MARGINS,
    create_axes,
    render_axes,
    render_field_map,
)
from rtdic.reports.formatting import render_heading

_CURVE_WIDTH = 620
_CURVE_HEIGHT = 250
_CURVE_MARGINS = PLOT_MARGINS._replace(bottom=46)


def render_map_section(title: str, image: Image, points: Floats, step: int, values: Floats) -> str:
    """Return an HTML section with `values` drawn on the reference image. Non-finite values are red."""
    return render_heading(title) + render_field_map(title, image, points, step, values, PAGE_WIDTH)


def render_sigma_curve(title: str, subset_sizes: Integers, sigmas: Floats, target_sigma: float) -> str:
    """Return an HTML section with a plot of `sigmas` against `subset_sizes`, and a line at the target."""
    is_finite = np.isfinite(sigmas)
    with create_axes(_CURVE_WIDTH, _CURVE_HEIGHT, _CURVE_MARGINS) as axes:
        axes.plot(subset_sizes[is_finite], sigmas[is_finite], color=DATA_COLOUR)
        axes.axhline(target_sigma, color=GUIDE_COLOUR, linestyle="--", linewidth=1, label="target")
        axes.set_xlim(0, subset_sizes.max())
        axes.set_ylim(bottom=0)
        axes.set_xlabel("subset width, px")
        axes.legend(loc="upper right")
        axes.grid()
        return render_heading(title) + render_axes(axes, title, "svg")
