"""The formatting that all reports share. A report is one self-contained HTML file.

The `render_` functions return HTML, and escape every argument that is plain text.
"""

from collections.abc import Iterable, Sequence
from html import escape

import cv2
import numpy as np

from rtdic.arrays import Floats, Image
from rtdic.field import Field

_STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; }
body { color: #222; }
h2 { margin-bottom: 0.3em; }
h2 + p { margin-top: 0; }
li { color: #a33b00; }
img { display: block; max-width: 100%; }
td, th { padding: 0.2em 1.5em 0.2em 0; text-align: left; vertical-align: top; }
td { overflow-wrap: anywhere; }
th { font-weight: 500; }
thead th { border-bottom: 1px solid #888; }
figure { margin: 0; break-inside: avoid; }
figcaption { overflow-wrap: anywhere; }
.plot { margin: 1em 0; font-size: 13px; }
.plot figcaption { margin-left: 9%; font-weight: 600; }
.plot p { margin: 0 2.4% 0 9%; text-align: center; overflow-wrap: anywhere; }
.columns { display: grid; grid-template-columns: 1fr 1fr; gap: 0 20px; }
.row { display: flex; flex-wrap: wrap; gap: 20px; align-items: start; }
.compact { font-size: 13px; line-height: 1.1; }
.bar { display: inline-block; height: 9px; background: #31688e; }
.log th, .log td:nth-child(-n+3) { white-space: nowrap; }
"""


def format_lengths(values: Floats, unit: str) -> str:
    """Format lengths to three significant digits. Millimetres are converted to micrometres."""
    if unit == "mm":
        values = 1000 * values
        unit = "um"
    return ", ".join(f"{value:.3g}" for value in np.atleast_1d(values)) + f" {unit}"


def compute_scatter(static_values: Sequence[Floats]) -> tuple[Floats, Floats] | None:
    """Compute the standard deviations of a quantity at rest, after subtracting each frame's mean.

    Parameters
    ----------
    static_values : sequence of ndarray, shape (N, C)
        One array for each frame. Only the points that are finite in all frames are used.

    Returns
    -------
    tuple of two ndarray, shape (C,), or None
        The spatial standard deviation (over the points) and the temporal one (over the frames). None if
        there are fewer than two frames or two usable points.
    """
    if len(static_values) < 2:
        return None
    values = np.array(static_values)
    values = values[:, np.isfinite(values).all(axis=(0, 2))]
    if values.shape[1] < 2:
        return None
    values = values - values.mean(axis=1, keepdims=True)
    spatial = values.std(axis=1, ddof=1).mean(axis=0)
    temporal = np.sqrt(values.var(axis=0, ddof=1).mean(axis=0))
    return spatial, temporal


def describe_noise_floor(static_fields: Sequence[Field]) -> dict[str, str]:
    """Return table rows with the spatial and the temporal noise floor of the iDICs Good Practices Guide.

    There are no rows if `compute_scatter` has too little data.
    """
    scatter = compute_scatter([field.displacement for field in static_fields])
    if scatter is None:
        return {}
    spatial, temporal = scatter
    unit = static_fields[0].unit
    return {
        "Noise floor, spatial": f"{format_lengths(spatial, unit)}, over {len(static_fields)} frames",
        "Noise floor, temporal": format_lengths(temporal, unit),
    }


def apply_colour_map(fractions: Floats) -> Image:
    """Map `fractions` from 0 to 1 to viridis colours: BGR, with shape (1, N, 3)."""
    levels = (255 * fractions).astype(np.uint8).reshape(1, -1)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS))


def render_heading(title: str, caption: str = "") -> str:
    caption_html = f"<p>{escape(caption)}</p>" if caption else ""
    return f"<h2>{escape(title)}</h2>{caption_html}"


def render_figure(caption: str, image_html: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{image_html}</figure>"


def render_columns(figures_html: Iterable[str]) -> str:
    """Arrange figures in two columns, row by row."""
    return f'<div class="columns">{"".join(figures_html)}</div>'


def render_table(rows: Iterable[Sequence[str]], column_names: Sequence[str] = ()) -> str:
    """The first cell of each row is its header."""
    html_rows = []
    if column_names:
        header_cells = "".join(f"<th>{escape(name)}</th>" for name in column_names)
        html_rows.append(f"<thead><tr>{header_cells}</tr></thead>")
    for row_name, *cells in rows:
        data_cells = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        html_rows.append(f"<tr><th>{escape(row_name)}</th>{data_cells}</tr>")
    return f"<table>{''.join(html_rows)}</table>"


def render_page(
    title: str, summary_rows: dict[str, str], warnings: list[str], sections_html: list[str]
) -> str:
    warning_items = "".join(f"<li>{escape(warning)}</li>" for warning in warnings)
    warnings_html = f"<ul>{warning_items}</ul>" if warnings else "<p>None.</p>"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f"<style>{_STYLESHEET}</style>"
        f"<h1>{escape(title)}</h1>{render_table(summary_rows.items())}"
        f"<h2>Warnings</h2>{warnings_html}{''.join(sections_html)}</html>"
    )
