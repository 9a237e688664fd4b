"""The implementation of `rtdic export`, which chooses the format from the output's suffix."""

from pathlib import Path

from rtdic.errors import InputError
from rtdic.exports.csv_files import write_field_csv, write_gauge_csv
from rtdic.exports.hdf5 import write_hdf5
from rtdic.exports.paraview import get_frames_directory, write_paraview_series
from rtdic.exports.selection import Selection
from rtdic.exports.staging import stage_output

_WRITERS = {".csv": write_field_csv, ".h5": write_hdf5, ".hdf5": write_hdf5, ".pvd": write_paraview_series}


def export_recording(
    selection: Selection, output_path: Path, gauges: bool | None = None, overwrite: bool = False
) -> str:
    """Write `selection` to `output_path`, and return a message that says what was written.

    `gauges` applies only to CSV: True writes the gauges and channels, and False the fields. None writes
    the gauges if the run has any, and otherwise the fields.
    """
    suffix = output_path.suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"Cannot export to {output_path}: the name must end in .csv, .h5 or .pvd.")
    if gauges is not None and suffix != ".csv":
        raise InputError(f"--gauges and --fields are for CSV. Omit them: a {suffix} file holds both.")
    if gauges and not _has_readings(selection):
        raise InputError(f"{selection.path} has no gauges or channels. Omit --gauges.")

    defaults_to_gauges = gauges is None and suffix == ".csv" and bool(selection.first_field.gauges)
    write = write_gauge_csv if gauges or defaults_to_gauges else _WRITERS[suffix]
    frames_directory = get_frames_directory(output_path) if suffix == ".pvd" else None
    with stage_output(output_path, selection.path, overwrite, frames_directory) as temporary_path:
        write(selection, temporary_path)

    outputs = f"{output_path} and {frames_directory}" if frames_directory else str(output_path)
    message = f"Wrote {outputs}, with {_describe_contents(selection)}."
    if defaults_to_gauges:
        message += " For every point, add --fields."
    return message


def _has_readings(selection: Selection) -> bool:
    return bool(selection.first_field.gauges or selection.first_field.channels)


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _describe_contents(selection: Selection) -> str:
    field_count = selection.selected_counts["field"]
    reading_count = selection.selected_counts["reading"]
    contents = []
    if field_count:
        point_count = len(selection.first_field.points)
        contents.append(f"{_format_count(field_count, 'field')} of {point_count:,} points")
    if reading_count and _has_readings(selection):
        contents.append(f"the readings of {_format_count(reading_count, 'frame')}")
    return " and ".join(contents) or "no field"
