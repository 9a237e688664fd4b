"""ParaView export: a `.pvd` index, and a directory with one VTK XML file for each field."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Floats
from rtdic.errors import InputError
from rtdic.exports.mesh import find_complete_cells, get_grid_step
from rtdic.exports.quantities import (
    EXPORT_VERSION,
    format_scalar_name,
    get_quantities,
    has_same_zero,
    iterate_scalars,
)
from rtdic.exports.selection import Selection
from rtdic.field import TimedField
from rtdic.messaging.messages import Values

FRAME_FILE_PATTERN = "frame_*.vtu"
_VTK_VERTEX = 1
_VTK_QUAD = 9
_VTK_TYPE_PREFIXES = {"f": "Float", "i": "Int", "u": "UInt"}  # By dtype kind.
_BLOCK_HEADER_BYTES = 8  # Each block of appended data starts with its length, as UInt64.
_MIN_TIME_STEP = 1e-9
_XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


def get_frames_directory(index_path: Path) -> Path:
    return index_path.with_name(f"{index_path.stem}_frames")


def _pad_to_3d(vectors: Floats) -> Floats:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))


class _AppendedData:
    """Collects the binary data that follows a file's XML. Each `add_` method returns the array's XML tag."""

    def __init__(self) -> None:
        self.blocks: list[bytes] = []
        self._offset = 0

    def _add_block(self, name: str, attributes: str, data: bytes, children: str = "") -> str:
        attributes += f' format="appended" offset="{self._offset}"'
        self.blocks += [len(data).to_bytes(_BLOCK_HEADER_BYTES, "little"), data]
        self._offset += _BLOCK_HEADER_BYTES + len(data)
        return f"<DataArray Name={quoteattr(name)} {attributes}>{children}</DataArray>\n"

    def add_array(
        self, name: str, values: NDArray[Any], unit: str = "", components: Sequence[str] = ()
    ) -> str:
        type_name = f"{_VTK_TYPE_PREFIXES[values.dtype.kind]}{8 * values.itemsize}"
        attributes = f'type="{type_name}" NumberOfTuples="{len(values)}"'
        if values.ndim > 1:
            attributes += f' NumberOfComponents="{values.shape[1]}"'
            for index, component in enumerate(components):
                attributes += f' ComponentName{index}="{component}"'
        unit_tag = ""
        if unit:
            unit_tag = (
                f'<InformationKey name="UNITS_LABEL" location="vtkDataArray">{escape(unit)}</InformationKey>'
            )
        data = values.astype(values.dtype.newbyteorder("<")).tobytes()
        return self._add_block(name, attributes, data, unit_tag)

    def add_string(self, name: str, text: str) -> str:
        return self._add_block(name, 'type="String" NumberOfTuples="1"', text.encode() + b"\0")


def _add_field_data(data: _AppendedData, field: TimedField, values: Values, time_step: float) -> str:
    """Add the values that belong to the whole frame, which VTK calls field data, and return their tags."""
    scalars = {"TimeValue": time_step, "time": field.time, "frame": field.frame, "zero": field.zero}
    for scalar in iterate_scalars(values):
        scalars[format_scalar_name(scalar.source, scalar.name, scalar.unit)] = scalar.value
    scalars["rtdic_export"] = EXPORT_VERSION
    tags = [data.add_array(name, np.array([value])) for name, value in scalars.items()]
    tags.append(data.add_string("unit", field.unit))
    tags.append(data.add_string("clock", field.clock))
    if field.strain:
        tags.append(data.add_string("strain_measure", field.strain.measure))
    return "".join(tags)


class _Mesh:
    """The points of `zero_field` that have a position. A point that is in no quad is a vertex cell."""

    def __init__(self, zero_field: TimedField, config: Values) -> None:
        self.zero_field = zero_field
        self._point_indices = np.flatnonzero(np.isfinite(zero_field.position).all(axis=1))
        step = get_grid_step(zero_field.points, config)
        quads = find_complete_cells(zero_field.points[self._point_indices], step)
        vertices = np.setdiff1d(np.arange(len(self._point_indices)), quads)
        cell_counts = (len(quads), len(vertices))
        self._cell_arrays = {
            "connectivity": np.concatenate([quads.ravel(), vertices]).astype(np.int32),
            "offsets": np.repeat([4, 1], cell_counts).cumsum(dtype=np.int32),
            "types": np.repeat([_VTK_QUAD, _VTK_VERTEX], cell_counts).astype(np.uint8),
        }

    def _add_point_data(self, data: _AppendedData, field: TimedField) -> str:
        tags = [
            data.add_array("status", field.status[self._point_indices]),
            data.add_array("point", self._point_indices.astype(np.int32)),
        ]
        for name, components, unit, array in get_quantities(field):
            if name == "displacement":  # ParaView's Warp By Vector requires three components.
                array = _pad_to_3d(array)
                components = "uvw"
            tags.append(data.add_array(name, array.take(self._point_indices, axis=0), unit, components))
        return "".join(tags)

    def write_frame(self, path: Path, field: TimedField, values: Values, time_step: float) -> None:
        """Write `field`, with the gauges and channels of its message's `values`."""
        data = _AppendedData()
        field_tags = _add_field_data(data, field, values, time_step)
        point_tags = self._add_point_data(data, field)
        position_tag = data.add_array("position", _pad_to_3d(field.position[self._point_indices]), field.unit)
        cell_tags = "".join(data.add_array(name, array) for name, array in self._cell_arrays.items())
        cell_count = len(self._cell_arrays["types"])
        xml = (
            f"{_XML_DECLARATION}"
            '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" header_type="UInt64">\n'
            f"<UnstructuredGrid><FieldData>\n{field_tags}</FieldData>\n"
            f'<Piece NumberOfPoints="{len(self._point_indices)}" NumberOfCells="{cell_count}">\n'
            f'<PointData Vectors="displacement">\n{point_tags}</PointData>\n'
            f"<Points>{position_tag}</Points>\n"
            f"<Cells>{cell_tags}</Cells>\n"
            '</Piece></UnstructuredGrid><AppendedData encoding="raw">_'
        )
        with path.open("wb") as file:
            file.writelines([xml.encode(), *data.blocks, b"\n</AppendedData></VTKFile>\n"])


def write_paraview_series(selection: Selection, path: Path) -> None:
    if not path.name.isprintable():
        raise InputError(
            f"ParaView cannot read a series named {path.name!r}. Use only printable characters in the name."
        )
    frames_directory = get_frames_directory(path)
    frames_directory.mkdir()
    start_time = selection.first_field.time if selection.first_field.clock == "utc" else 0.0
    mesh = None
    time_step = -math.inf
    with path.open("w", encoding="utf-8") as index_file:
        index_file.write(f'{_XML_DECLARATION}<VTKFile type="Collection" version="1.0"><Collection>\n')
        for _, values in selection.iterate_messages("field"):
            field = selection.decode_field(values)
            if mesh is None or not has_same_zero(mesh.zero_field, field):
                mesh = _Mesh(field, selection.config)
            # ParaView sorts time steps and merges equal ones, so they must increase even if the clock
            # was set back.
            earliest_time_step = max(time_step + _MIN_TIME_STEP, math.nextafter(time_step, math.inf))
            time_step = max(field.time - start_time, earliest_time_step)
            file_name = FRAME_FILE_PATTERN.replace("*", f"{field.frame:06}")
            mesh.write_frame(frames_directory / file_name, field, values, time_step)
            relative_path = quoteattr(f"{frames_directory.name}/{file_name}")
            index_file.write(f'<DataSet timestep="{time_step!r}" file={relative_path}/>\n')
        index_file.write("</Collection></VTKFile>\n")
