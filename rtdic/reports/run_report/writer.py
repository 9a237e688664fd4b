"""Assembly of the run report from its sections."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from rtdic.errors import InputError
from rtdic.exports.staging import stage_output
from rtdic.reports.formatting import render_heading, render_page, render_table
from rtdic.reports.run_report.maps import render_field_sections
from rtdic.reports.run_report.method import render_method_sections
from rtdic.reports.run_report.plots import SeriesAxis, render_series_plot, render_xy_plot
from rtdic.reports.run_report.static_fields import is_static
from rtdic.reports.run_report.summary import MAX_SIGNAL_COUNT, LogSummary, RunSummary, format_signal_label
from rtdic.reports.run_report.vibration import render_vibration_sections

_MAX_PLOT_COUNT = 40
_MAX_DURATION_IN_SECONDS = 600  # A longer duration is shown as h:mm:ss.
_TIME_UNITS = (("days", 86_400, 4), ("h", 3600, 3), ("min", 60, 10), ("s", 1, 0))
"""The name of each unit, its length in s, and the minimum duration in that unit of a plot that uses it."""


def _format_utc(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat(" ", "milliseconds")


def _describe_run(summary: RunSummary) -> dict[str, str]:
    first_field = summary.first_field
    rows = {}
    if first_field.clock == "utc":
        rows["Time"] = f"{_format_utc(summary.start_time)} to {_format_utc(summary.end_time)} UTC"
    if first_field.clock != "frames":
        duration = summary.end_time - summary.start_time
        is_short = duration < _MAX_DURATION_IN_SECONDS
        rows["Duration"] = f"{duration:.4g} s" if is_short else str(timedelta(seconds=round(duration)))
    if first_field.source:
        rows["Images"] = f"{first_field.source} to {summary.last_field.source}"
    rows["Frames"] = (
        f"{summary.first_frame:,} to {summary.last_frame:,}: {summary.measured_count:,} measured, "
        f"{summary.dropped_count:,} dropped"
    )
    if summary.field_count < summary.measured_count:
        rows["Frames"] += f", {summary.field_count:,} with their fields"
    rows["Points"] = (
        f"{len(first_field.points):,}, of which {first_field.valid.sum():,} are valid in the first field "
        f"and {summary.last_field.valid.sum():,} in the last"
    )
    rig_count = len(summary.config.get("rigs", {}))
    cameras = "two cameras" if summary.is_stereo else "one camera"
    if rig_count > 1:
        cameras = f"{rig_count} rigs"
    rows["Lengths"] = f"in {first_field.unit}, from {cameras}"
    return rows


def _collect_warnings(summary: RunSummary) -> list[str]:
    warnings = list(summary.damage_messages)
    warnings += [f"The run ended with an error. {error}" for error in summary.end_errors]
    for name, frame in summary.log.first_trip_frames.items():
        warnings.append(f"Alarm {name!r} tripped, first at frame {frame:,}.")
    moving_count = sum(not is_static(field) for field in summary.static_fields)
    counts = {
        "Faults": summary.log.category_counts["fault error"],
        "Re-zeros, at each of which displacement and strain restart from zero": summary.rezero_count,
        "Frames that were measured but not recorded": summary.unrecorded_count,
        "Static frames that show motion, which may raise the noise floor": moving_count,
        **{f"Frames in which {name!r} is invalid": count for name, count in summary.invalid_counts.items()},
    }
    warnings += [f"{description}: {count:,}." for description, count in counts.items() if count]
    if len(summary.static_fields) < 2:
        warnings.append("The noise floor was not measured.")
    return warnings


def _render_signal_table(summary: RunSummary) -> str:
    rows = []
    for signal, trace in summary.signal_traces.items():
        values = trace.get_rows()[:, 1]
        finite_values = values[np.isfinite(values)]
        extremes = (finite_values.min(), finite_values.max()) if len(finite_values) else (np.nan, np.nan)
        cells = [f"{value:.6g}" if np.isfinite(value) else "invalid" for value in (*extremes, values[-1])]
        rows.append([format_signal_label(signal), *cells])
    caption = ""
    if len(rows) == MAX_SIGNAL_COUNT:
        caption += f"The first {MAX_SIGNAL_COUNT} values are listed. "
    if len(rows) > _MAX_PLOT_COUNT:
        caption += f"The first {_MAX_PLOT_COUNT} are plotted. "
    caption += "Strains are ratios. In plots, red marks invalid data and a dashed line a re-zero."
    return render_heading("Gauges and channels", caption) + render_table(
        rows, ("", "Minimum", "Maximum", "Last")
    )


def _create_time_axis(summary: RunSummary) -> SeriesAxis:
    clock = summary.first_field.clock
    limits = (summary.start_time, summary.end_time)
    if clock == "frames":
        return SeriesAxis("frame", limits, summary.rezero_times, has_integer_ticks=True)
    duration = summary.end_time - summary.start_time
    unit, scale = next(
        (unit, seconds) for unit, seconds, min_count in _TIME_UNITS if duration >= min_count * seconds
    )
    if clock == "utc":
        label = f"{unit} since {_format_utc(summary.start_time)} UTC"
        return SeriesAxis(label, limits, summary.rezero_times, origin=summary.start_time, scale=scale)
    return SeriesAxis(f"time, {unit}", limits, summary.rezero_times, scale=scale)


def _render_signal_sections(summary: RunSummary, time_axis: SeriesAxis) -> list[str]:
    if not summary.signal_traces:
        return []
    sections = [_render_signal_table(summary)]
    for signal, trace in list(summary.signal_traces.items())[:_MAX_PLOT_COUNT]:
        if signal.name != "length":  # Its plot would duplicate that of the elongation.
            sections.append(render_series_plot(trace, format_signal_label(signal), time_axis))
    for (channel, gauge), trace in summary.gauge_curves.items():
        sections.append(render_xy_plot(trace, format_signal_label(channel), format_signal_label(gauge)))
    for channel, trace in summary.field_curves.items():
        sections.append(render_xy_plot(trace, format_signal_label(channel), "mean major strain"))
    return sections


def _render_field_history(summary: RunSummary, time_axis: SeriesAxis) -> list[str]:
    first_field = summary.first_field
    quantity = "Von Mises strain" if first_field.strain else f"Displacement, {first_field.unit}"
    deformation_title = f"{quantity}, 99th percentile of the points"
    sections = [
        render_heading("The field over time"),
        render_series_plot(summary.peak_deformation_trace, deformation_title, time_axis),
        render_series_plot(summary.valid_percent_trace, "Valid points, %", time_axis, (90, 100)),
    ]
    if summary.dropped_count:
        sections.append(render_series_plot(summary.dropped_trace, "Frames dropped so far", time_axis))
    return sections


def _render_log(log: LogSummary) -> str:
    title = "Alarms and faults"
    rows = [
        [_format_utc(entry.time), "" if entry.frame is None else str(entry.frame), entry.category, entry.text]
        for entry in (*log.first_entries, *log.last_entries)
    ]
    if not rows:
        return render_heading(title, "The recording holds no log entry.")
    if omitted_count := log.category_counts.total() - len(rows):
        notice = f"{omitted_count:,} entries are omitted. An HDF5 export has all of them."
        rows.insert(len(log.first_entries), ["", "", "", notice])
    counts = ", ".join(f"{count:,} {category}" for category, count in sorted(log.category_counts.items()))
    entries_html = render_table(rows, ("Time, UTC", "Frame", "Kind", "Entry"))
    return render_heading(title, f"Entries: {counts}.") + f'<div class="log">{entries_html}</div>'


def write_run_report(
    recording_path: Path,
    output_path: Path | None = None,
    overwrite: bool = False,
    shape_frequencies: Sequence[float] = (),
) -> tuple[Path, list[str]]:
    """Write the report, and return its path and messages that describe any damage to the recording.

    If `output_path` is None, the report is written beside the recording. Deflection shapes are drawn at
    `shape_frequencies`, in Hz, or at the main peaks if that is empty.
    """
    absolute_path = Path(os.path.normpath(recording_path.absolute()))
    if output_path is None:
        named_path = absolute_path if recording_path.name in ("", "..") else recording_path
        output_path = named_path.parent / f"{named_path.name.removesuffix('.mcap')}.html"
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, but is {output_path}.")
    with stage_output(output_path, recording_path, overwrite) as temporary_path:
        summary = RunSummary(recording_path)
        # This comes first, so that invalid frequencies are rejected before anything is drawn.
        vibration_sections = render_vibration_sections(summary, recording_path, shape_frequencies)
        time_axis = _create_time_axis(summary)
        sections = [
            *_render_signal_sections(summary, time_axis),
            *_render_field_history(summary, time_axis),
            *render_field_sections(summary),
            *vibration_sections,
            _render_log(summary.log),
            *render_method_sections(summary),
        ]
        html = render_page(
            f"Report on {absolute_path.name}", _describe_run(summary), _collect_warnings(summary), sections
        )
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
    return output_path, summary.damage_messages
