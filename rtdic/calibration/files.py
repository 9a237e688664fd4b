"""Loads and saves calibrations. Every format is converted to a document with the keys of rtdic's JSON."""

import json
import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.formats import reading
from rtdic.calibration.formats.document import Document, Lens, Size, parse_image_size, serialize_lens
from rtdic.calibration.formats.recognition import RTDIC_FORMAT, Format
from rtdic.calibration.formats.syntax import format_value
from rtdic.disk import replace_atomically
from rtdic.errors import CalibrationError
from rtdic.geometry.camera import Camera, require_finite_array
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration

log = logging.getLogger(__name__)

VERSION = 1
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "in": 25.4}
_UNIT_NAMES = {"millimeter": "mm", "centimeter": "cm", "meter": "m", "micrometer": "um", "inch": "in"}
_MIN_BASELINE_MM = 30.0  # empirical: a smaller value is probably in m, cm, inches or squares

FilePath = str | PathLike[str]


def load_calibration(path: FilePath, *more: FilePath, units: str | None = None) -> Calibration:
    """Read a stereo calibration of rtdic, OpenCV, DICe, VIC-3D, MatchID, ROS or Kalibr.

    Parameters
    ----------
    path, *more : str or path-like
        The calibration's file, its several files, one file of a pair, or its directory.
    units : {"mm", "cm", "m", "um", "in"}, optional
        The unit of the file's lengths, which OpenCV and DICe do not store. If None, such a file is taken to
        be in mm, provided that its baseline is 30 or more.

    Returns
    -------
    Calibration
        With its translation in mm.

    Raises
    ------
    CalibrationError
        If a file cannot be read or is invalid, or if its lens model is not supported.
    """
    document = read_document(path, *more, units=units)
    with _report_errors(path, *more):
        return _build_calibration(document)


def read_document(path: FilePath, *more: FilePath, units: str | None = None) -> Document:
    """Read like `load_calibration`, but return the keys of rtdic's JSON, including its additional keys.

    T is in the document's `units`. The values are not validated.
    """
    with _report_errors(path, *more):
        file_format, document = reading.read_files([Path(name) for name in (path, *more)])
        _check_version(document)
        return document | {"units": _resolve_unit(file_format, document, units)}


def load_plane(path: FilePath, thickness: float = 0.0) -> Plane:
    """Read the calibration of one camera and a plane.

    Parameters
    ----------
    path : str or path-like
        A JSON file with the keys K1, dist1, plane_R, plane_T, units and, optionally, image_size_wh.
    thickness : float
        The target's thickness in mm. The plane is moved back by it, to the specimen that the target lay on.

    Returns
    -------
    Plane

    Raises
    ------
    CalibrationError
        If the file cannot be read, is invalid, or has no plane.
    """
    with _report_errors(path):
        _, file_format, document = reading.open_file(Path(path))
        if file_format != RTDIC_FORMAT or "plane_R" not in document:
            raise CalibrationError(
                "It has no plane_R and plane_T, which one camera needs. Is camera 2 missing? "
                "If not, calibrate with --plane."
            )
        _check_version(document)
        return _build_plane(document).behind(thickness)


def load_lens(path: FilePath, *more: FilePath, units: str | None = None) -> Plane:
    """Read camera 1 and the image size of any calibration. The plane's pose is only a placeholder."""
    document = read_document(path, *more, units=units)
    with _report_errors(path, *more):
        return Plane(_build_camera(document, 1), np.eye(3), np.array([0, 0, 1.0]), _read_image_size(document))


def _build_calibration(document: Document) -> Calibration:
    cameras = _build_camera(document, 1), _build_camera(document, 2)
    return Calibration(*cameras, document["R"], _read_translation(document, "T"), _read_image_size(document))


def _build_plane(document: Document) -> Plane:
    return Plane(
        _build_camera(document, 1),
        document["plane_R"],
        _read_translation(document, "plane_T"),
        _read_image_size(document),
    )


def from_document(document: Document) -> Calibration | Plane:
    """The inverse of `to_document`."""
    return _build_plane(document) if "plane_R" in document else _build_calibration(document)


def to_document(geometry: Calibration | Plane | Camera) -> Document:
    """The keys of rtdic's JSON, version 1. They must not change."""
    document: Document = {"rtdic_version": VERSION, "units": "mm"}
    if isinstance(geometry, Camera):
        cameras = [geometry]
    elif isinstance(geometry, Plane):
        cameras = [geometry.camera]
        document["plane_R"] = geometry.rotation.tolist()
        document["plane_T"] = geometry.translation.tolist()
        document["image_size_wh"] = geometry.image_size
    else:
        cameras = [geometry.camera1, geometry.camera2]
        document["R"] = geometry.rotation.tolist()
        document["T"] = geometry.translation.tolist()
        document["image_size_wh"] = geometry.image_size
    for number, camera in enumerate(cameras, 1):
        document |= serialize_lens(Lens(camera.matrix, camera.distortion), number)
    return document


def save_calibration(
    path: FilePath, geometry: Calibration | Plane | Camera, extra: Document | None = None
) -> None:
    """Write a calibration as rtdic's JSON. An existing file is replaced only when the new one is complete.

    Parameters
    ----------
    path : str or path-like
    geometry : Calibration, Plane or Camera
        A stereo rig, one camera and a plane, or a lens alone. Lengths are written in mm.
    extra : dict, optional
        Additional keys. A key that `geometry` also provides is ignored.

    Raises
    ------
    CalibrationError
        If the file cannot be written.
    """
    document = to_document(geometry)
    document |= {key: value for key, value in (extra or {}).items() if key not in document}
    lines = [
        f"  {json.dumps(key)}: {json.dumps(value, default=lambda array: array.tolist())}"
        for key, value in document.items()
    ]
    try:
        with replace_atomically(Path(path)) as temporary_path:
            temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    except OSError as error:
        raise CalibrationError(f"Cannot write the calibration {path}: {error.strerror}.") from None


@contextmanager
def _report_errors(*paths: FilePath) -> Iterator[None]:
    """Convert errors to a CalibrationError that names `paths`."""
    names = " and ".join(os.fspath(path) for path in paths)
    try:
        with np.errstate(all="ignore"):  # a value that overflows is rejected later as not finite
            yield
    except OSError as error:
        raise CalibrationError(
            f"Cannot read the calibration {error.filename or names}: {error.strerror}."
        ) from None
    except RecursionError:
        raise CalibrationError(f"The calibration {names} is nested too deeply.") from None
    except KeyError as error:
        raise CalibrationError(f"The calibration {names} has no {error}.") from None
    except CalibrationError as error:
        raise CalibrationError(f"Cannot use the calibration {names}. {error}") from None


def _check_version(document: Document) -> None:
    if document.get("rtdic_version", VERSION) != VERSION:
        raise CalibrationError(
            f"Its version is {format_value(document['rtdic_version'])}, and this rtdic reads {VERSION}."
        )


def _parse_unit(name: object) -> str:
    unit = str(name).strip().lower()
    unit = _UNIT_NAMES.get(re.sub(r"e?s$", "", unit.replace("metre", "meter")), unit)
    if unit not in _MM_PER_UNIT:
        raise CalibrationError(f"units must be one of {', '.join(_MM_PER_UNIT)}, not {format_value(name)}.")
    return unit


def _resolve_unit(file_format: Format, document: Document, requested_unit: str | None) -> str:
    stated_unit = document.get("units")
    if requested_unit is not None:
        if (
            stated_unit is not None
            and not file_format.uses_target_unit
            and _parse_unit(stated_unit) != _parse_unit(requested_unit)
        ):
            raise CalibrationError(
                f"This {file_format.name} file is in {_parse_unit(stated_unit)}, but the units were "
                f"given as {requested_unit}."
            )
        return _parse_unit(requested_unit)
    if stated_unit is not None:
        return _parse_unit(stated_unit)
    if not file_format.uses_target_unit:
        raise CalibrationError(f"It has no 'units'. Add that key, with one of {', '.join(_MM_PER_UNIT)}.")
    baseline = math.hypot(*document["T"])
    if 0 < baseline < _MIN_BASELINE_MM:
        raise CalibrationError(
            f"It names no unit, and its baseline of {baseline:.4g} is too short to be taken as mm. Give the"
            " unit of the target's spacing: `units=` in Python, `geometry.units` in a config, or `--units` on"
            " the command line."
        )
    log.info(
        "The %s calibration names no unit. Assuming mm, its baseline is %.2f mm.", file_format.name, baseline
    )
    return "mm"


def _build_camera(document: Document, number: int) -> Camera:
    matrix = require_finite_array(document[f"K{number}"], (3, 3), f"K{number}")
    return Camera(matrix, require_finite_array(document[f"dist{number}"], (-1,), f"dist{number}"))


def _read_translation(document: Document, key: str) -> Floats:
    return np.asarray(
        require_finite_array(document[key], (3,), key) * _MM_PER_UNIT[_parse_unit(document["units"])]
    )


def _read_image_size(document: Document) -> Size | None:
    size = document.get("image_size_wh")
    return None if size is None else parse_image_size(require_finite_array(size, (2,), "image_size_wh"))
