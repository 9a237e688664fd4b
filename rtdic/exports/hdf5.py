"""HDF5 export: everything in a recording except its images, as arrays whose first axis is time."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rtdic.exports.quantities import (
    EXPORT_VERSION,
    STATUS_NAMES,
    get_quantities,
    has_same_zero,
    iterate_scalars,
    percent_encode,
)
from rtdic.exports.selection import Selection
from rtdic.field import TimedField
from rtdic.messaging.messages import Values
from rtdic.recording.rigs import list_recorded_rigs

# These three sizes are empirical.
_CHUNK_BYTES = 2**16
_MAX_CHUNK_ROWS = 1024
_METADATA_CACHE_BYTES = 2**17

_ABSENT_STATUS = 255  # The status of a gauge in frames in which the run did not have it.
_STATUS_ATTRIBUTES = {"codes": json.dumps(STATUS_NAMES | {_ABSENT_STATUS: "absent"})}
_FILL_VALUES = {"f": np.nan, "u": _ABSENT_STATUS}  # By dtype kind. Only statuses are unsigned.
_EMPTY_NAME = "%25"  # HDF5 accepts no empty name, and `percent_encode` never returns this one.


class _DatasetWriter:
    """Appends rows to a dataset, one chunk at a time. Skipped rows read as NaN, or as the absent status."""

    def __init__(self, file: h5py.File, path: str, example_row: Any, attributes: Values) -> None:
        row = np.asarray(example_row)
        self._chunk_row_count = _MAX_CHUNK_ROWS
        if row.ndim:
            self._chunk_row_count = int(np.clip(_CHUNK_BYTES // max(row.nbytes, 1), 1, _MAX_CHUNK_ROWS))
        self._dataset = file.create_dataset(
            path,
            (0, *row.shape),
            h5py.string_dtype() if isinstance(example_row, str) else row.dtype,
            maxshape=(None, *row.shape),
            chunks=(self._chunk_row_count, *row.shape),
            fillvalue=_FILL_VALUES.get(row.dtype.kind),
        )
        self._dataset.attrs.update(attributes)
        self._buffered_rows: list[Any] = []
        self.row_count = 0

    def append_row(self, row: Any) -> None:
        self._buffered_rows.append(row)
        self.row_count += 1
        if len(self._buffered_rows) == self._chunk_row_count:
            self.flush(0)

    def flush(self, min_row_count: int) -> None:
        """Write the buffered rows, and then skip rows until the dataset has `min_row_count`."""
        stop = self.row_count
        start = stop - len(self._buffered_rows)
        self.row_count = max(self.row_count, min_row_count)
        self._dataset.resize(self.row_count, axis=0)
        if self._buffered_rows:
            self._dataset[start:stop] = np.array(self._buffered_rows, self._dataset.dtype)
        self._buffered_rows = []


class _MessageWriter:
    """Appends fields, readings and events to a file, and creates each dataset at its first row."""

    def __init__(self, file: h5py.File, clock: str) -> None:
        self._file = file
        self._reading_count = 0
        self._zero_field: TimedField | None = None
        self._time_attributes = {"unit": "frames" if clock == "frames" else "s", "clock": clock}
        self._datasets: dict[str, _DatasetWriter] = {}
        self._scalar_datasets: dict[tuple[str, str, str, str | None], _DatasetWriter] = {}

    def _append_row(self, path: str, row: Any, **attributes: Any) -> None:
        if path not in self._datasets:
            self._datasets[path] = _DatasetWriter(self._file, path, row, attributes)
        self._datasets[path].append_row(row)

    def _append_frame_row(self, group: str, time: float, frame: int, zero: int, dropped: int) -> None:
        self._append_row(f"{group}/time", float(time), **self._time_attributes)
        self._append_row(f"{group}/frame", frame)
        self._append_row(f"{group}/zero", zero)
        self._append_row(f"{group}/dropped", dropped)

    def write_field(self, field: TimedField) -> None:
        if self._zero_field is None:
            points = self._file.create_dataset("points", data=field.points)
            points.attrs["unit"] = "px"
            if field.strain:
                self._file.attrs["strain_measure"] = field.strain.measure
                self._file.attrs["strain_gauge_size"] = field.strain.gauge_size
        if not has_same_zero(self._zero_field, field):
            self._zero_field = field
            self._append_row("zeros/frame", field.zero)
            self._append_row("zeros/first_field", field.frame)
            self._append_row("zeros/position", field.position, unit=field.unit)
        self._append_frame_row("fields", field.time, field.frame, field.zero, field.dropped)
        self._append_row("fields/source", percent_encode(field.source))
        self._append_row("fields/skew", float(field.skew), unit="s")
        self._append_row("fields/status", field.status, **_STATUS_ATTRIBUTES)
        for name, components, unit, values in get_quantities(field):
            self._append_row(f"fields/{name}", values, unit=unit, components=list(components))

    def write_reading(self, values: Values) -> None:
        self._append_frame_row(
            "readings", values["time"], values["frame"], values.get("zero", 0), values.get("dropped", 0)
        )
        for group, source, name, unit, value in iterate_scalars(values):
            key = (group, source, name, unit)
            dataset = self._scalar_datasets.get(key)
            if dataset is None:
                dataset = self._create_scalar_dataset(*key)
                self._scalar_datasets[key] = dataset
            if dataset.row_count < self._reading_count:
                dataset.flush(self._reading_count)
            dataset.append_row(value)
        self._reading_count += 1

    def _create_scalar_dataset(self, group: str, source: str, name: str, unit: str | None) -> _DatasetWriter:
        reserved = "./" if source == "." else "/"  # In HDF5, "." is the current group.
        path = f"{group}/{percent_encode(source, reserved) or _EMPTY_NAME}/{name}"
        if unit is None:
            return _DatasetWriter(self._file, path, np.uint8(0), _STATUS_ATTRIBUTES)
        if path in self._file:  # The run resumed with another unit.
            path += f" [{percent_encode(unit, '/')}]"
        return _DatasetWriter(self._file, path, 0.0, {"unit": percent_encode(unit)})

    def write_event(self, values: Values) -> None:
        self._append_row("events/time", float(values["time"]), unit="s", clock="utc")
        for name in ("type", "severity", "text"):
            self._append_row(f"events/{name}", values[name].replace("\0", "%00"))
        self._append_row("events/details", json.dumps(values["details"], default=repr))

    def flush(self) -> None:
        for dataset in self._datasets.values():
            dataset.flush(0)
        for dataset in self._scalar_datasets.values():
            dataset.flush(self._reading_count)


def _describe_rigs(run_metadata: Values) -> Values:
    return {
        rig.name: {
            "calibration": rig.plan["calibration"],
            "rotation": rig.rotation.tolist(),
            "translation": rig.translation.tolist(),
        }
        for rig in list_recorded_rigs(run_metadata)
        if rig.name is not None and rig.plan
    }


def _limit_metadata_cache(file: h5py.File) -> None:
    """Fix the size of the cache that holds the chunk index, which otherwise grows with the recording."""
    cache_config = file.id.get_mdc_config()
    cache_config.set_initial_size = True
    cache_config.min_size = _METADATA_CACHE_BYTES
    cache_config.initial_size = _METADATA_CACHE_BYTES
    cache_config.max_size = _METADATA_CACHE_BYTES
    file.id.set_mdc_config(cache_config)


def write_hdf5(selection: Selection, path: Path) -> None:
    # With a Python file object, a full disk raises OSError. Only whole chunks are written, so the chunk
    # cache is disabled.
    with path.open("w+b") as raw_file, h5py.File(raw_file, "w", rdcc_nbytes=0) as file:
        _limit_metadata_cache(file)
        writer = _MessageWriter(file, selection.first_field.clock)
        for kind, values in selection.iterate_messages("field", "reading", "event"):
            if kind == "field":
                writer.write_field(selection.decode_field(values))
            elif kind == "reading":
                writer.write_reading(values)
            else:
                writer.write_event(values)
        writer.flush()
        file.attrs["rtdic_export"] = EXPORT_VERSION
        file.attrs["unit"] = selection.first_field.unit
        # A path in a message may contain surrogates, which UTF-8 cannot encode.
        file.attrs["missing"] = " ".join(selection.omissions).encode(errors="replace").decode()
        for name in ("config", "calibration", "versions"):
            file.attrs[name] = json.dumps(selection.run_metadata.get(name))
        file.attrs["rigs"] = json.dumps(_describe_rigs(selection.run_metadata))
