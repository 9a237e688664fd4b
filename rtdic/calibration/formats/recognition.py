"""Detects the format of a calibration file from its contents."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtdic.calibration.formats import dice, kalibr, matchid, opencv, ros, vic3d
from rtdic.calibration.formats.document import Document
from rtdic.calibration.formats.syntax import Tree, parse_json, parse_yaml
from rtdic.errors import CalibrationError


class Format(NamedTuple):
    name: str
    read: Callable[[Any], Document]
    spans_files: bool = False
    """Whether a calibration may span files. `read` then takes their contents by name."""
    uses_target_unit: bool = False
    """Whether lengths are in the unit in which the user entered the target's pitch."""


# A directive, or a key that opens a list or a mapping.
_YAML_PATTERN = re.compile(r"(?m)^(%YAML|[ \t]*[\w.\"]+:[ \t]*($|[\[{!&#]))")

RTDIC_FORMAT = Format("rtdic", dict)
_XML_FORMATS = [
    (dice.is_dice_xml, Format("DICe", dice.read_xml, uses_target_unit=True)),
    (vic3d.is_project, Format("VIC-3D", vic3d.read_project)),
]
_TEXT_FORMATS = [
    (matchid.is_caldat, Format("MatchID", matchid.read_caldat)),
    (vic3d.is_report, Format("VIC-3D", vic3d.read_report)),
    (dice.is_dice_text, Format("DICe", dice.read_text, uses_target_unit=True)),
]
_TREE_FORMATS = [
    (kalibr.is_camchain, Format("Kalibr", kalibr.read_camchain)),
    (ros.is_camera_info, Format("ROS", ros.read_camera_infos, spans_files=True)),
    (opencv.is_storage, Format("OpenCV", opencv.read_storage, spans_files=True, uses_target_unit=True)),
]


def detect_format(text: str) -> tuple[Format, Any] | None:
    """The format, and the contents as its `read` takes them. None if the text is not a calibration."""
    first_character = text.lstrip()[:1]
    if first_character == "<":
        if "<opencv_storage" in text:
            return _match_format(_TREE_FORMATS, opencv.parse_storage_xml(text))
        return _match_format(_XML_FORMATS, text)
    if first_character in ("{", "[", "/"):  # a leading comment gets the error for invalid JSON
        tree = parse_json(text)
        if not isinstance(tree, dict):
            raise CalibrationError("It must hold a JSON object.")
        return (RTDIC_FORMAT, tree) if _is_rtdic_json(tree) else _match_format(_TREE_FORMATS, tree)
    if found := _match_format(_TEXT_FORMATS, text):
        return found
    return _match_format(_TREE_FORMATS, parse_yaml(text)) if _YAML_PATTERN.search(text) else None


def _is_rtdic_json(tree: Tree) -> bool:
    return "rtdic_version" in tree or (
        "dist1" in tree and not isinstance(tree["dist1"], dict) and "K1" in tree
    )


def _match_format(
    formats: Sequence[tuple[Callable[[Any], bool], Format]], contents: Any
) -> tuple[Format, Any] | None:
    return next(((found, contents) for is_match, found in formats if is_match(contents)), None)
