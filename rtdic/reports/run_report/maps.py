"""The run report's colour maps of fields."""

import numpy as np

from rtdic import rig_offset
from rtdic.arrays import Floats
from rtdic.exports.mesh import get_grid_step
from rtdic.field import TimedField
from rtdic.reports.figures import COLUMN_WIDTH, render_field_map
from rtdic.reports.formatting import render_columns, render_figure, render_heading
from rtdic.reports.run_report.summary import RunSummary

_MARGIN_STEPS = 2  # The image is cropped to the points, plus this many grid steps.


def _get_map_values(field: TimedField) -> dict[str, Floats]:
    """Return the values of each map, by its title."""
    maps = {}
    if field.strain:
        maps["Major strain"], maps["Minor strain"] = field.strain.principal.T
    for axis, component in zip("uvw", field.displacement.T, strict=False):
        maps[f"{axis}, {field.unit}"] = component
    if field.temperature is not None:
        maps["Temperature, °C"] = field.temperature
    if len(maps) % 2:  # The last row has a free column.
        maps["ZNCC"] = np.where(field.valid, field.zncc, np.nan)
    return maps


def _format_caption(title: str, values: Floats) -> str:
    finite_values = values[np.isfinite(values)]
    if not len(finite_values):
        return f"{title}: invalid"
    return f"{title}: from {finite_values.min():.4g} to {finite_values.max():.4g}"


def render_maps(summary: RunSummary, field: TimedField, maps: dict[str, Floats]) -> str:
    """Draw each of `maps`, which has a value for each point of `field`, on the reference image.

    A point without a value is drawn as invalid, unless it had none in the first field either.
    """
    step = get_grid_step(field.points, summary.config)
    points = field.points
    if (
        points[:, 0].max() >= rig_offset.RIG_OFFSET_PX
    ):  # There are several rigs, which are drawn side by side.
        rig_shifts, _ = rig_offset.arrange_rig_tiles(points)
        points = points + rig_shifts[rig_offset.get_rig_indices(points)]
    left, top = np.maximum(points.min(axis=0) - _MARGIN_STEPS * step, 0).astype(int)
    right, bottom = (points.max(axis=0) + _MARGIN_STEPS * step).astype(int)
    points = points - (left, top)
    if (reference_image := summary.run_metadata.get("left")) is None:
        image = np.zeros((bottom - top, right - left), np.uint8)
    else:
        image = reference_image[top:bottom, left:right]

    initial_maps = _get_map_values(summary.first_field)
    figures = []
    for title, values in maps.items():
        is_shown = np.isfinite(values) | np.isfinite(initial_maps.get(title, values))
        image_html = render_field_map(title, image, points[is_shown], step, values[is_shown], COLUMN_WIDTH)
        figures.append(render_figure(_format_caption(title, values), image_html))
    return render_columns(figures)


def _render_field_section(summary: RunSummary, description: str, field: TimedField) -> str:
    title = f"{description}: frame {field.frame:,}"
    if field.source:
        title += f", {field.source}"
    caption = (
        "At the points' reference positions. Colours span the middle 98% of the values, and red is invalid."
    )
    rig_names = list(summary.config.get("rigs", {}))
    if len(rig_names) > 1:
        caption += f" The rigs, row by row: {', '.join(rig_names)}."
    return render_heading(title, caption) + render_maps(summary, field, _get_map_values(field))


def render_field_sections(summary: RunSummary) -> list[str]:
    """Return HTML sections with the maps of the most deformed field and of the last field."""
    if summary.is_gauges_only:
        return []
    criterion = "most strained" if summary.first_field.strain else "most displaced"
    if summary.max_deformation_field.frame == summary.last_field.frame:
        return [_render_field_section(summary, f"The last and {criterion} field", summary.last_field)]
    return [
        _render_field_section(summary, f"The {criterion} field", summary.max_deformation_field),
        _render_field_section(summary, "The last field", summary.last_field),
    ]
