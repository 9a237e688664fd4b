"""CSV export: one row for each frame's gauges, or one row for each point of each field."""

import csv
import io
import math
from collections import Counter
from datetime import UTC, datetime
from itertools import islice, repeat
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import orjson

from rtdic.arrays import Floats
from rtdic.exports.quantities import (
    STATUS_NAMES,
    format_scalar_name,
    get_quantities,
    has_same_zero,
    iterate_scalars,
    percent_encode,
)
from rtdic.exports.selection import Selection
from rtdic.field import Clock, TimedField

_TIME_COLUMNS = {"utc": ["time [s]", "time [UTC]"], "seconds": ["time [s]"], "frames": []}
_STATUS_CELLS = np.array([name.encode() for name in STATUS_NAMES.values()], object)
_BLOCK_POINT_COUNT = 512  # Points formatted at once, so that their text stays in the CPU cache. Empirical.
_LINE_END = b"\r\n"
_BYTE_ORDER_MARK = "\ufeff".encode()
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "'", " ")


def _format_text_cells(cells: list[str]) -> bytes:
    """Join `cells` as CSV. A leading apostrophe stops a spreadsheet from evaluating a cell as a formula."""
    escaped_cells = [f"'{cell}" if cell.startswith(_ESCAPED_PREFIXES) else cell for cell in cells]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(escaped_cells)
    return line.getvalue().encode()


def _format_header(clock: Clock, column_names: list[str]) -> bytes:
    line = _format_text_cells(["frame", *_TIME_COLUMNS[clock], "zero", *column_names]) + _LINE_END
    # Excel decodes a file as UTF-8 only if it starts with a byte order mark.
    return line if line.isascii() else _BYTE_ORDER_MARK + line


def _format_frame_cells(clock: Clock, frame: int, time: float, zero: int) -> str:
    cells = [str(frame)]
    if clock != "frames":
        cells.append(repr(time))
    if clock == "utc":
        cells.append(datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    cells.append(str(zero))
    return ",".join(cells)


def _format_numeric_rows(*columns: Floats) -> list[bytes]:
    """Format each row with the shortest digits that read back exactly. NaN becomes an empty cell.

    orjson formats an array much faster than Python or numpy, and its `[[1,null],[3,4]]` is nearly CSV.
    """
    rows = np.ascontiguousarray(np.column_stack(columns))
    text = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)
    without_outer_brackets = text[2:-2]
    return without_outer_brackets.translate(None, delete=b"nul").split(b"],[")


def _get_field_column_names(field: TimedField) -> list[str]:
    names = ["point", "column [px]", "row [px]"]
    names += [f"{axis} [{field.unit}]" for axis in "xyz"[: field.position.shape[1]]]
    names.append("status")
    for quantity in get_quantities(field):
        names += [f"{component} [{quantity.unit}]" for component in quantity.components]
    if field.strain:
        names.append("strain_measure")
    return names


def write_field_csv(selection: Selection, path: Path) -> None:
    zero_field: TimedField | None = None
    with path.open("wb") as file:
        for field in selection.iterate_fields():
            if zero_field is None:
                file.write(_format_header(field.clock, _get_field_column_names(field)))
            if not has_same_zero(zero_field, field):
                zero_field = field
                position_rows = _format_numeric_rows(field.points, field.position)
                point_cells = [b"%d,%b" % (index, row) for index, row in enumerate(position_rows)]
            frame_cells = _format_frame_cells(field.clock, field.frame, field.time, field.zero).encode()
            columns = [quantity.values for quantity in get_quantities(field)]
            row_end = b"," + field.strain.measure.encode() + _LINE_END if field.strain else _LINE_END
            for start in range(0, len(point_cells), _BLOCK_POINT_COUNT):
                block = slice(start, start + _BLOCK_POINT_COUNT)
                status_cells = _STATUS_CELLS[field.status[block]].tolist()
                value_cells = _format_numeric_rows(*(column[block] for column in columns))
                rows = zip(repeat(frame_cells), point_cells[block], status_cells, value_cells)
                file.writelines([row_end.join(map(b",".join, rows)), row_end])


def _format_scalar_cell(value: float, unit: str | None) -> str:
    if unit is None:
        return STATUS_NAMES[int(value)]
    return "" if math.isnan(value) else repr(value)


def write_gauge_csv(selection: Selection, path: Path) -> None:
    """Write one row for each reading.

    A run may resume with more gauges, so the columns are known only at the end. The rows are therefore
    written to a temporary file first, and then padded to the final number of columns.
    """
    clock = selection.first_field.clock
    has_image_names = bool(selection.first_field.source)
    columns: dict[tuple[str, str, str | None], None] = {}  # An ordered set of (source, name, unit).
    row_counts_by_width = Counter[int]()
    with TemporaryFile(dir=path.parent) as unpadded_rows, path.open("wb") as file:
        for _, values in selection.iterate_messages("reading"):
            cells = {
                (source, name, unit): _format_scalar_cell(value, unit)
                for _, source, name, unit, value in iterate_scalars(values)
            }
            columns |= dict.fromkeys(cells)
            row = [_format_frame_cells(clock, values["frame"], values["time"], values.get("zero", 0))]
            if has_image_names:
                image_name = percent_encode(values.get("source", ""), ";")
                row.append(_format_text_cells([image_name]).decode())
            row += [cells.get(column, "") for column in columns]
            unpadded_rows.write(",".join(row).encode() + b"\n")
            row_counts_by_width[len(columns)] += 1

        column_names = ["image"] if has_image_names else []
        column_names += [format_scalar_name(*column) for column in columns]
        file.write(_format_header(clock, column_names))
        unpadded_rows.seek(0)
        for width, row_count in row_counts_by_width.items():
            row_end = b"," * (len(columns) - width) + _LINE_END
            file.writelines(line.removesuffix(b"\n") + row_end for line in islice(unpadded_rows, row_count))
