"""Reads the files or the directory of a calibration into one document."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rtdic.calibration.formats.document import Document, IncompleteError
from rtdic.calibration.formats.recognition import Format, detect_format
from rtdic.errors import CalibrationError

log = logging.getLogger(__name__)

_MAX_FILE_SIZE = 16 * 2**20  # bytes
_MAX_FILE_COUNT = 200
_SUFFIXES = (".caldat", ".json", ".txt", ".xml", ".yaml", ".yml")  # so that images are not read
_PARTNER_WORDS = [("left", "right"), ("intrinsic", "extrinsic"), ("_l.", "_r."), ("cam0", "cam1")]


class CalibrationFile(NamedTuple):
    path: Path
    format: Format
    contents: Any


def read_files(paths: Sequence[Path]) -> tuple[Format, Document]:
    """Read one calibration from `paths`. If a single file is incomplete, look for its partner file."""
    if len(paths) == 1 and paths[0].is_dir():
        return _merge_files(_open_directory(paths[0]))
    files = [open_file(paths[0])] if len(paths) == 1 else [_open_one_of_several(path) for path in paths]
    try:
        return _merge_files(files)
    except IncompleteError:
        partner = _find_partner(paths[0]) if len(paths) == 1 else None
        if partner is None:
            raise
    log.info("The rest of the calibration %s is taken from %s.", paths[0], partner.name)
    return _merge_files([*files, _open_one_of_several(partner)])


def open_file(path: Path) -> CalibrationFile:
    if file := _try_open_file(path):
        return file
    if not path.stat().st_size:
        raise CalibrationError("It is empty.")
    raise CalibrationError(
        "It is not a calibration of rtdic (JSON with K1 and dist1), OpenCV, DICe, VIC-3D, MatchID, ROS or"
        " Kalibr. Unpack an archive, such as a .z3d, first."
    )


def _try_open_file(path: Path) -> CalibrationFile | None:
    with path.open("rb") as stream:
        raw = stream.read(_MAX_FILE_SIZE + 1)
    if len(raw) > _MAX_FILE_SIZE:
        raise CalibrationError(f"It is larger than {_MAX_FILE_SIZE // 2**20} MiB.")
    # Names and numbers are ASCII in every format, so a legacy code page can corrupt only free text.
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    found = detect_format(text.replace("\r\n", "\n").replace("\r", "\n"))
    return CalibrationFile(path, *found) if found else None


def _open_one_of_several(path: Path) -> CalibrationFile:
    with _prefix_errors(path):
        return open_file(path)


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Add the file's name to an error, to identify it among several files."""
    try:
        yield
    except CalibrationError as error:
        raise CalibrationError(f"{path.name}: {error}") from None


def _list_candidates(directory: Path) -> list[Path]:
    paths = (path for path in directory.iterdir() if path.suffix.lower() in _SUFFIXES)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _open_directory(directory: Path) -> list[CalibrationFile]:
    """A damaged file is an error. If it were skipped, an older calibration could be used instead."""
    paths = _list_candidates(directory)
    if len(paths) > _MAX_FILE_COUNT:
        raise CalibrationError(
            f"It is a directory of more than {_MAX_FILE_COUNT} text files. Name the one to use."
        )
    files = []
    for path in paths:
        with _prefix_errors(path):
            if file := _try_open_file(path):
                files.append(file)
    if not files:
        raise CalibrationError("It is a directory with no calibration file in it.")
    return files


def _find_partner(path: Path) -> Path | None:
    """The file in the same directory whose name is the counterpart of this one, if there is exactly one."""
    name = f"{path.stem.lower()}."
    partner_names = {name.replace(*words) for pair in _PARTNER_WORDS for words in (pair, pair[::-1])} - {name}
    found = [other for other in _list_candidates(path.parent) if f"{other.stem.lower()}." in partner_names]
    found = [other for other in found if other.suffix == path.suffix] or found
    return found[0] if len(found) == 1 else None


def _merge_files(files: list[CalibrationFile]) -> tuple[Format, Document]:
    file_format = files[0].format
    if len(files) > 1 and not (file_format.spans_files and all(file.format == file_format for file in files)):
        listed = ", ".join(f"{file.path.name} ({file.format.name})" for file in files[:6])
        raise CalibrationError(f"These are not parts of one calibration: {listed}. Name the one to use.")
    contents = (
        {str(file.path): file.contents for file in files} if file_format.spans_files else files[0].contents
    )
    return file_format, file_format.read(contents)
