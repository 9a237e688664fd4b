"""The figures of a calibration report: coverage, residuals on the sensor, and the target's shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.fit import Fit
from rtdic.calibration.model import is_observed
from rtdic.reports.figures import (
    COLOUR_BAR_MARGINS,
    COLUMN_WIDTH,
    DATA_COLOUR,
    FRAME_MARGINS,
    Margins,
    add_colour_bar,
    create_axes,
    render_axes,
)
from rtdic.reports.formatting import render_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MICROMETRES = "\u00b5m"
_MICROMETRES_PER_MM = 1000
_BACKGROUND_COLOUR = "#f6f6f6"
_CELL_COUNT = 20  # The number of cells across the image, in each of which the residuals are averaged.
_CELL_RESIDUAL_FACTOR = 1.5  # The residual that is drawn one cell long, as a multiple of the RMS.
_MAX_MARKER_COUNT = 6000
_MARKER_AREA = 9  # In pt², as are all marker areas in matplotlib.
_TARGET_MARKER_DIAMETER = 0.84  # A fraction of the target's pitch.
_POINTS_PER_PIXEL = 0.75  # By the definition of a CSS px.


@contextmanager
def _create_frame(width: float, height: float, margins: Margins) -> Iterator["Axes"]:
    """Yield axes without ticks that span `width` by `height` in data units, with y downwards."""
    axes_width = COLUMN_WIDTH - margins.left - margins.right
    with create_axes(COLUMN_WIDTH, axes_width * height / width, margins) as axes:
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], facecolor=_BACKGROUND_COLOUR)
        yield axes


def _render_frame(axes: "Axes", caption: str) -> str:
    return render_figure(caption, render_axes(axes, caption, "png"))


def _draw_vectors(axes: "Axes", origins: Floats, vectors: Floats) -> None:
    """Draw each vector, in data units, as a line from a dot."""
    axes.plot(*origins.T, ".", color=DATA_COLOUR, markersize=4)
    ends = origins + vectors
    segments = np.stack([origins, ends, np.full_like(ends, np.nan)], axis=1)
    axes.plot(*segments.reshape(-1, 2).T, color=DATA_COLOUR, linewidth=0.8)


def _get_observations(fit: Fit, camera_index: int) -> tuple[Floats, Floats]:
    """Return a camera's points, from the top left corner of its image, and their residuals, in px."""
    pixels = fit.pixels[:, camera_index]
    observed = is_observed(pixels)
    return pixels[observed] + 0.5, fit.residuals[:, camera_index][observed]


def render_coverage(fit: Fit, camera_index: int) -> str:
    """Draw a camera's points, coloured by their residuals. All cameras have the same colour scale."""
    positions, residuals = _get_observations(fit, camera_index)
    sample = np.random.default_rng(0).permutation(len(positions))[:_MAX_MARKER_COUNT]
    x, y = positions[sample].T
    lengths = np.linalg.norm(residuals[sample], axis=1)
    max_length = float(np.nanpercentile(np.linalg.norm(fit.residuals, axis=-1), 99))
    with _create_frame(*fit.image_size, COLOUR_BAR_MARGINS) as axes:
        markers = axes.scatter(x, y, _MARKER_AREA, lengths, vmin=0, vmax=max_length, linewidths=0)
        add_colour_bar(axes, markers, "residual, px")
        coverage = fit.compute_coverage(camera_index)
        return _render_frame(axes, f"Camera {camera_index + 1}: {coverage:.0%} covered")


def render_sensor_residuals(fit: Fit, camera_index: int) -> str:
    """Draw the mean residual in each cell of a camera's image."""
    positions, residuals = _get_observations(fit, camera_index)
    cell_size = fit.image_size[0] / _CELL_COUNT
    cells, cell_indices, counts = np.unique(
        positions // cell_size, axis=0, return_inverse=True, return_counts=True
    )
    means = np.column_stack([np.bincount(cell_indices, component) / counts for component in residuals.T])
    full_scale = _CELL_RESIDUAL_FACTOR * fit.rms
    with _create_frame(*fit.image_size, FRAME_MARGINS) as axes:
        _draw_vectors(axes, (cells + 0.5) * cell_size, means * cell_size / full_scale)
        caption = f"Camera {camera_index + 1}: a line to the next cell is {full_scale:.2g} px"
        return _render_frame(axes, caption)


def render_target_shape(fit: Fit) -> list[str]:
    """Draw the target's errors out of its plane and in its plane, oriented as in the first view."""
    observed = is_observed(fit.shape_errors)
    rotation = fit.find_upright_rotation(0)
    grid_indices = fit.grid.indices[observed] @ rotation
    positions = grid_indices - grid_indices.min(axis=0) + 1  # With a margin of one pitch.
    width, height = positions.max(axis=0) + 1
    errors = _MICROMETRES_PER_MM * fit.shape_errors[observed]

    heights = -errors[:, 2]
    marker_diameter = _TARGET_MARKER_DIAMETER * _POINTS_PER_PIXEL * COLUMN_WIDTH / width
    with _create_frame(width, height, COLOUR_BAR_MARGINS) as axes:
        x, y = positions.T
        markers = axes.scatter(x, y, marker_diameter**2, heights, linewidths=0)
        markers.set_clim(np.floor(heights.min()), np.ceil(heights.max()))
        add_colour_bar(axes, markers, _MICROMETRES)
        height_figure = _render_frame(axes, "Height towards the cameras")

    in_plane_errors = errors[:, :2] @ rotation
    full_scale = max(np.ceil(np.abs(in_plane_errors).max()), 1)
    with _create_frame(width, height, FRAME_MARGINS) as axes:
        _draw_vectors(axes, positions, in_plane_errors / full_scale)
        caption = f"In its plane: a line to the next point is {full_scale:.0f} {_MICROMETRES}"
        return [height_figure, _render_frame(axes, caption)]
