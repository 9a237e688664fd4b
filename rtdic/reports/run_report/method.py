"""The analysis parameters and the noise floor that the iDICs Good Practices Guide requires in a report."""

import json
from collections.abc import Iterator

import numpy as np

from rtdic.messaging.messages import Values
from rtdic.reports.formatting import (
    compute_scatter,
    describe_noise_floor,
    format_lengths,
    render_heading,
    render_table,
)
from rtdic.reports.run_report.hardware import NOT_RECORDED, estimate_scales, render_hardware_table
from rtdic.reports.run_report.summary import RunSummary

_MICROSTRAIN_PER_STRAIN = 1e6
_SHAPE_FUNCTION_NAMES = {
    0: "Rigid",
    1: "Affine",
    2: "Quadratic",
    "auto": "Affine or quadratic, chosen for each point",
}
_STRAIN_MEASURE_NAMES = {"green-lagrange": "Green-Lagrange", "engineering": "engineering", "hencky": "Hencky"}
_REFERENCE_DESCRIPTIONS = {
    "fixed": "The first, throughout",
    "incremental": "The first, renewed for each point when it no longer matches",
    "every-frame": "Renewed at every frame",
}


def _format_size(size_px: float, scales: list[float]) -> str:
    """Format a size in px, and in mm at the smallest and the largest of the rigs' `scales`, in mm/px."""
    if not scales:
        return f"{size_px:g} px"
    sizes_mm = dict.fromkeys(f"{size_px * scale:.3g}" for scale in (min(scales), max(scales)))
    return f"{size_px:g} px ({' to '.join(sizes_mm)} mm)"


def _describe_axes(config: Values) -> str:
    frame = config["output"]["frame"]
    if frame == "best-fit":
        return "The specimen's best-fit plane"
    if frame != "camera":
        return "The specimen's, from three points"
    rig_names = list(config.get("rigs", {}))
    if not rig_names:
        return "Camera 1's"
    return "The survey's" if config["stitching"]["survey"] else f"Those of camera 1 of rig {rig_names[0]!r}"


def _describe_subset_size(summary: RunSummary, scales: list[float]) -> str:
    configured_size = summary.config["correlation"]["subset"]
    if configured_size != "auto":
        return _format_size(configured_size, scales)
    sizes = summary.run_metadata.get("sizes")
    if sizes is None:
        return NOT_RECORDED
    field = summary.first_field
    # Gauges and fixed regions have points of their own, which are not part of the field.
    if len(sizes) > len(field.points) and summary.run_metadata["on_grid"].any():
        sizes = sizes[summary.run_metadata["on_grid"]]
    if len(sizes) == len(field.points) and field.valid.any():
        sizes = sizes[field.valid]
    return f"median {_format_size(np.median(sizes), scales)}, from {sizes.min()} to {sizes.max()} px"


def _describe_correlation(summary: RunSummary, scales: list[float]) -> dict[str, str]:
    config = summary.config
    correlation = config["correlation"]
    prefilter = correlation["prefilter"]
    smoothing = "None, in space or in time"
    if summary.first_field.strain:
        smoothing += ", besides the strain window"
    return {
        "Image filtering": f"Gaussian, sigma {prefilter:g} px" if prefilter else "None",
        "Reference image": _REFERENCE_DESCRIPTIONS[correlation["references"]],
        "Subset size": f"{_describe_subset_size(summary, scales)}, {correlation['shape']}",
        "Step size": _format_size(config["grid"]["step"], scales),
        "Subset shape function": _SHAPE_FUNCTION_NAMES[correlation["order"]],
        "Matching criterion": "Zero-normalised sum of squared differences (ZNSSD)",
        "Interpolant": "Cubic B-spline, with a term that reduces its bias",
        "Axes": _describe_axes(config),
        "Rigid motion": "Kept" if config["output"]["remove_rigid_motion"] is False else "Removed",
        "Smoothing of results": smoothing,
    }


def _describe_analysis(summary: RunSummary) -> dict[str, str]:
    scales = [scale for scale in estimate_scales(summary) if scale]
    version = summary.run_metadata.get("versions", {}).get("rtdic", "(version not recorded)")
    rows = {"Software": f"rtdic {version}"}
    if summary.config.get("correlation"):
        rows |= _describe_correlation(summary, scales)
    if strain := summary.first_field.strain:
        measure = _STRAIN_MEASURE_NAMES[strain.measure]
        rows["Strain formulation"] = f"{measure}, from a plane fitted to the displacements"
        if "strain" in summary.config:
            window = summary.config["strain"]["window"]
            rows["Strain window"] = f"{window} x {window} points"
        rows["Virtual strain gauge size"] = _format_size(strain.gauge_size, scales)
    return rows


def _describe_displacement_noise(summary: RunSummary) -> dict[str, str]:
    fields = summary.static_fields
    components = ", ".join("uvw"[: fields[0].position.shape[1]])
    rows = {
        name.replace("Noise floor", components): text for name, text in describe_noise_floor(fields).items()
    }
    means = [field.displacement[field.valid].mean(axis=0) for field in fields if field.valid.any()]
    if means:
        rms = np.sqrt(np.mean(np.square(means), axis=0))
        rows[f"{components}, RMS of the mean"] = format_lengths(rms, fields[0].unit)
    return rows


def _describe_strain_noise(summary: RunSummary) -> dict[str, str]:
    scatter = compute_scatter([field.strain.tensor for field in summary.static_fields if field.strain])
    if scatter is None:
        return {}
    rows = {}
    for kind, deviations in zip(("spatial", "temporal"), scatter, strict=True):
        text = ", ".join(f"{_MICROSTRAIN_PER_STRAIN * deviation:.0f}" for deviation in deviations)
        rows[f"exx, eyy, exy, {kind}"] = f"{text} microstrain"
    return rows


def _describe_gauge_noise(summary: RunSummary) -> dict[str, str]:
    rows = {}
    for source, name, unit in summary.signal_traces:
        readings = [field.gauges[source] for field in summary.static_fields if source in field.gauges]
        values = np.array([reading.value.get(name, np.nan) for reading in readings])
        finite_values = values[np.isfinite(values)]
        if len(finite_values) < 2:
            continue
        deviation = finite_values.std(ddof=1)
        if unit == "1":
            text = f"{_MICROSTRAIN_PER_STRAIN * deviation:.3g} microstrain"
        else:
            text = format_lengths(deviation, unit)
        rows[f"{source}: {name}, temporal"] = text
    return rows


def _render_noise_section(summary: RunSummary) -> str:
    fields = summary.static_fields
    if len(fields) < 2:
        return render_heading(
            "Noise floor",
            "Not measured: the recording does not start with two fields, besides the reference, that show "
            "the specimen at rest. Record some before loading. For saved images, --static-frames names them.",
        )
    is_configured = fields[0].frame <= summary.configured_static_frame_count
    origin = "as planning.static_frames says" if is_configured else "found from the data"
    rows = {"Frames at rest": f"{fields[0].frame:,} to {fields[-1].frame:,}, {origin}"}
    if not summary.is_gauges_only:
        rows |= _describe_displacement_noise(summary)
    rows |= _describe_strain_noise(summary)
    rows |= _describe_gauge_noise(summary)
    caption = (
        "Standard deviations at rest: over the points of a frame (spatial), and over the frames of a point "
        "(temporal). The field's mean in each frame, which is vibration or drift, is subtracted for both."
    )
    return render_heading("Noise floor", caption) + render_table(rows.items())


def _flatten_settings(settings: Values, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the JSON value of each setting that is set."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        elif value not in (None, []):
            yield prefix + name, json.dumps(value, ensure_ascii=False)


def render_method_sections(summary: RunSummary) -> list[str]:
    """Return the HTML sections on the noise floor, the hardware, the analysis and the settings."""
    hardware_caption = (
        "The iDICs Good Practices Guide requires this table, the analysis parameters and the noise floor."
    )
    settings = summary.config | {"versions": summary.run_metadata.get("versions", {})}
    return [
        _render_noise_section(summary),
        render_heading("Hardware", hardware_caption) + render_hardware_table(summary),
        render_heading("Analysis") + render_table(_describe_analysis(summary).items()),
        render_heading("Settings and versions", "At the start of the recording."),
        f"<details><summary>Show all</summary>{render_table(_flatten_settings(settings))}</details>",
    ]
