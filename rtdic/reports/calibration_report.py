"""The summary and the HTML report of a calibration."""

from html import escape

import numpy as np

from rtdic.calibration.fit import Estimate, Fit
from rtdic.calibration.model import compute_rms, is_observed
from rtdic.reports.calibration_figures import render_coverage, render_sensor_residuals, render_target_shape
from rtdic.reports.formatting import render_columns, render_heading, render_page, render_table

_MAX_BAR_WIDTH = 280  # CSS px
_ROW_LABELS = {
    "fx": "Focal length fx, px",
    "fy": "Focal length fy, px",
    "cx": "Principal point cx, px",
    "cy": "Principal point cy, px",
    "skew": "Skew, px",
    "baseline": "Baseline, mm",
    "angle": "Stereo angle, degrees",
    **{f"T{axis}": f"T along {axis}, mm" for axis in "xyz"},
    **{f"R{axis}": f"R about {axis}, degrees" for axis in "xyz"},
}


def _format_estimate(estimate: Estimate) -> str:
    """Round to the second significant digit of the deviation."""
    decimals = int(np.clip(1 - np.floor(np.log10(max(estimate.deviation, 1e-12))), 0, 8))
    return f"{estimate.value:.{decimals}f} +/- {estimate.deviation:.{decimals}f}"


def summarize_fit(fit: Fit) -> dict[str, str]:
    """The main results, as text by label."""
    cameras = fit.camera_indices
    ring_count = len(fit.grid.rings)
    distances = fit.distances
    summary = {
        "Target": str(fit.board) + (f", with {ring_count} rings" if ring_count else ""),
        "Used": f"{len(fit.used_view_names)} of {fit.input_view_count} "
        f"{'pairs' if fit.is_stereo else 'images'}, "
        f"with {is_observed(fit.pixels).sum():,} points and {fit.outlier_count:,} left out",
        "RMS": f"{fit.rms:.3f} px, or {max(fit.ideal_rms, fit.rms):.3f} px if the target is taken as perfect",
        "Focal length": " and ".join(
            _format_estimate(fit.get_lens_estimates(camera)["fx"]) for camera in cameras
        )
        + " px",
        "Distance": f"{distances.min():.0f} to {distances.max():.0f} mm from camera 1",
        "Coverage": " and ".join(f"{fit.compute_coverage(camera):.0%}" for camera in cameras)
        + " of the image",
    }
    if fit.is_stereo:
        rig = fit.compute_rig_estimates()
        x, y, _ = np.linalg.inv(fit.model.extrinsics[1])[:3, 3]
        horizontal_side = "right of" if x > 0 else "left of"
        vertical_side = "below" if y > 0 else "above"
        side = horizontal_side if abs(x) > abs(y) else vertical_side
        summary["Baseline"] = f"{_format_estimate(rig['baseline'])} mm, with camera 2 {side} camera 1"
        summary["Stereo angle"] = f"{_format_estimate(rig['angle'])} degrees"
    return summary


def render_report(title: str, fit: Fit, summary: dict[str, str], warnings: list[str]) -> str:
    rejected = render_table(fit.rejected_views, ("View", "Why")) if fit.rejected_views else "<p>None.</p>"
    sections = [
        render_heading(
            "Parameters", "With one standard deviation, if the pitch is exact. Other lens terms are zero."
        ),
        f'<div class="row">{"".join(_render_parameter_tables(fit))}</div>',
        render_heading(
            "Residuals by view", "RMS: the root of the mean squared distance from a point to its model."
        ),
        _render_view_table(fit),
        render_heading("Views not used") + rejected,
        render_heading(
            "Coverage", "Each point, coloured by its residual. The lens is known only where there are points."
        ),
        render_columns(render_coverage(fit, camera) for camera in fit.camera_indices),
        render_heading(
            "Residuals on the sensor",
            "The mean in each cell. Rings or swirls show distortion that the model lacks.",
        ),
        render_columns(render_sensor_residuals(fit, camera) for camera in fit.camera_indices),
        render_heading("The target's shape", "Each point's fitted position minus its nominal position."),
        render_columns(render_target_shape(fit)),
    ]
    return render_page(title, summary, warnings, sections).replace(" +/- ", " &plusmn; ")


def _render_parameter_tables(fit: Fit) -> list[str]:
    lenses = [fit.get_lens_estimates(camera) for camera in fit.camera_indices]
    rows = [
        (_ROW_LABELS.get(term, term), *(_format_estimate(lens[term]) for lens in lenses))
        for term in lenses[0]
    ]
    tables = [render_table(rows, ("Lens", "Camera 1", "Camera 2")[: len(lenses) + 1])]
    if fit.is_stereo:
        rig = fit.compute_rig_estimates()
        rig_rows = [(_ROW_LABELS[name], _format_estimate(estimate)) for name, estimate in rig.items()]
        tables.append(render_table(rig_rows, ("Rig", "")))
    return tables


def _render_view_table(fit: Fit) -> str:
    values = compute_rms(fit.residuals, 2)
    rows = []
    max_value = float(np.nanmax(values))
    for name, view in zip(fit.view_names, values, strict=True):
        cells = "".join(f"<td>{_render_bar(value, max_value)}</td>" for value in view)
        rows.append(f"<tr><th>{escape(name)}</th>{cells}</tr>")
    names = "".join(f"<th>Camera {camera + 1}, px</th>" for camera in range(values.shape[1]))
    header = f"<thead><tr><th>View</th>{names}</tr></thead>"
    return f'<table class="compact">{header}{"".join(rows)}</table>'


def _render_bar(value: float, max_value: float) -> str:
    if np.isnan(value):
        return "not seen"
    return f'{value:.3f} <span class="bar" style="width:{_MAX_BAR_WIDTH * value / max_value:.0f}px"></span>'
