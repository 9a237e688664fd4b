"""Reads MatchID's .caldat files, which have a "label;value" on each line."""

import re

from rtdic.calibration.formats.document import (
    Document,
    build_document,
    check_camera_pair,
    reject_unknown_terms,
    require_zero,
)
from rtdic.calibration.formats.labels import ValueTable, split_unit
from rtdic.calibration.formats.syntax import split_lines

_LENS_KEYS = {name: name for name in ("fx", "fy", "fs", "cx", "cy", "p1", "p2")}
_LENS_KEYS |= {f"kappa{n}": f"k{n}" for n in (1, 2, 3)}
_ANGLE_KEYS = "theta", "phi", "psi"
_TRANSLATION_KEYS = "tx", "ty", "tz"
_CAMERA_NAMES = "Cam0", "Cam1"


def is_caldat(text: str) -> bool:
    return bool(re.search(r'(?im)^[ \t"]*Cam\d_Fx\b', text))


def read_caldat(text: str) -> Document:
    rows = []
    cameras = set()
    for line in split_lines(text):
        # A spreadsheet may have changed the separator, added quotes or padded the line with empty cells.
        label, value = re.split(r"[;,\t]", line.strip() + ";", maxsplit=1)
        value = value.strip(' \t;,"')
        name, unit = split_unit(label)
        if match := re.fullmatch(r"cam(\d)(.*)", name):
            camera = f"Cam{match[1]}"
            cameras.add(camera)
            if match[2] in _LENS_KEYS:
                rows.append((f"{camera} {_LENS_KEYS[match[2]]}", unit, value))
            else:
                require_zero(label, value.replace(",", "."))
        elif name in _ANGLE_KEYS + _TRANSLATION_KEYS:
            rows.append((name, unit, value))
        else:
            reject_unknown_terms({label: value.replace(",", ".")})
    check_camera_pair(cameras, _CAMERA_NAMES)
    table = ValueTable(rows)
    return build_document(
        [table.get_lens(camera) for camera in _CAMERA_NAMES],
        *table.get_pose(_ANGLE_KEYS, _TRANSLATION_KEYS),
        [],
    )
