"""Reads values written as "label [unit]" and a number, as in MatchID's files and VIC-3D's reports."""

import math
import re
from collections.abc import Sequence

from rtdic.calibration.formats.document import Lens, Pose
from rtdic.calibration.formats.syntax import build_unique_dict, format_value, normalize_label, parse_decimals
from rtdic.errors import CalibrationError

_DEGREES_PER_UNIT = dict.fromkeys(("", "deg", "degree", "degrees", "°", "\N{REPLACEMENT CHARACTER}"), 1.0)
_DEGREES_PER_UNIT["rad"] = math.degrees(1)
_PIXEL_UNITS = ("", "-", "px", "pixel", "pixels")


def split_unit(label: str) -> tuple[str, str]:
    """The normalised name, and the unit, which is empty if the label has none."""
    name, _, unit = label.partition("[")
    return normalize_label(name), re.sub(r"[\s\]\"]", "", unit).lower()


class ValueTable:
    """Numbers by name, each with its unit."""

    def __init__(self, rows: Sequence[tuple[str, str, str]]) -> None:
        """Each row has a name, a unit and the text of a number."""
        self._units = build_unique_dict((name, unit) for name, unit, _ in rows)
        self._values = parse_decimals(build_unique_dict((name, text) for name, _, text in rows))

    def get_lens(self, camera: str) -> Lens:
        """Use the rows named "<camera> <key>", with the keys of `Lens.from_values`."""
        values = {}
        for name, value in self._values.items():
            if name.startswith(f"{camera} "):
                if self._units[name] not in _PIXEL_UNITS:
                    raise CalibrationError(f"{name} is in {format_value(self._units[name])}, not in pixels.")
                values[name.removeprefix(f"{camera} ")] = value
        return Lens.from_values(values, camera)

    def get_pose(self, angle_names: Sequence[str], translation_names: Sequence[str]) -> tuple[Pose, str]:
        """The pose, and the unit of its translation."""
        for name in angle_names:
            if self._units[name] not in _DEGREES_PER_UNIT:
                raise CalibrationError(f"{name} is in {format_value(self._units[name])}, not in deg or rad.")
        unit, *other_units = {self._units[name] or "mm" for name in translation_names}
        if other_units:
            raise CalibrationError(f"{', '.join(translation_names)} are not all in one unit.")
        degrees = [self._values[name] * _DEGREES_PER_UNIT[self._units[name]] for name in angle_names]
        return Pose.from_euler(degrees, [self._values[name] for name in translation_names]), unit
