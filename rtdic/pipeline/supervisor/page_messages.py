"""Rewrites messages that name file keys and command options in terms of the page's labels and buttons."""

import re
from collections.abc import Callable

from rtdic.config.draft import Edit

SETTING_LABELS = {
    "source.exposure_us": "Exposure",
    "source.gain": "Gain",
    "source.frame_rate": "Rate",
    "geometry.calibration": "Calibration",
    "geometry.scale": "Scale",
    "grid.step": "Step",
    "grid.roi": "Outline",
    "region.outline": "Outline",
    "region.from_pattern": "Region",
    "region.holes": "Holes",
    "correlation.subset": "Subset",
    "strain.window": "Strain window",
    "strain.measure": "Strain measure",
    "output.frame": "Axes",
    "output.remove_rigid_motion": "Rigid motion",
    "planning.target_px": "Target scatter",
    "planning.target_um": "Target scatter",
    "planning.static_frames": "Frames at rest",
}
ALARM_LABELS = {
    "warning": "Warning",
    "trip": "Trip",
    "deadband": "Deadband",
    "on_delay": "On delay",
    "off_delay": "Off delay",
}
PHRASES = {
    "use --resume": "press Start and choose Resume",
    "Use --resume": "Press Start and choose Resume",
    "with --new": "with Start and then New zero",
    "--resume": "Resume",
    "--new": "New zero",
    ", or with --cti": "",
    ", or pass --overwrite": " in the rig's file",
    "run rtdic plan again": "press Plan",
    "Remove it to have sizes chosen": "Clear it to have sizes chosen",
    ', or "auto"': ", or empty for automatic sizes",
    "give a subset size or a target, not both": "give Subset or Target scatter, not both",
    "give a scale or a calibration, not both": "give Scale or Calibration, not both",
    "is of kind high, so its warning would come after its trip": "needs its Warning at or below its Trip",
    "is of kind rate, so its warning would come after its trip": "needs its Warning at or below its Trip",
    "is of kind low, so its warning would come after its trip": "needs its Warning at or above its Trip",
    "Its `value` must be one of": "Edit it, and under Watch choose one of",
    "[grid]": "the Step or the grid",
    "[region]": "the outline or the holes",
    "[correlation]": "the Subset or the correlation settings",
    "[source]": "the cameras",
    "[gauges]": "the gauges",
    "[steadying]": "the fixed regions",
    "[groups]": "the groups",
}
"""Phrases of other modules' messages, and their replacements. A test produces each from its real source."""
_KEY_START = r"(?<![\w./\\-])"  # not within a word, a longer key or a file path
# Each pattern has a function of its groups. Where several patterns match at one position, the first is used.
_RULES: dict[str, Callable[..., str]] = {
    r"(?<!\w)('[^']*')(?!\w)": lambda quoted_name: quoted_name,
    _KEY_START + r"gauges\.([^;]+?)\.(at|start|end)\.([01])\b": (
        lambda name, key, axis: f"{key.capitalize()} {'xy'[int(axis)]} of the gauge {name!r}"
    ),
    _KEY_START + r"gauges\.([^;]+?)\.(at|start|end|region|quantity)\b": (
        lambda name, key: f"{key.capitalize()} of the gauge {name!r}"
    ),
    _KEY_START + rf"alarms\.([^;]+?)\.({'|'.join(ALARM_LABELS)})\b": (
        lambda name, key: f"{ALARM_LABELS[key]} of the alarm {name!r}"
    ),
    _KEY_START + r"alarms\.([^;]+?)(?= needs | is of kind | watches )": lambda name: f"the alarm {name!r}",
    _KEY_START + r"region\.holes\.(\d+)": lambda index: f"Hole {int(index) + 1}",
    _KEY_START + rf"({'|'.join(map(re.escape, SETTING_LABELS))})\b": lambda key: SETTING_LABELS[key],
    rf"({'|'.join(map(re.escape, PHRASES))})(?![\w-])": lambda phrase: PHRASES[phrase],
}
_ANY_RULE = re.compile("|".join(f"(?:{pattern})" for pattern in _RULES))


def _apply_first_rule(match: re.Match[str]) -> str:
    for pattern, make_replacement in _RULES.items():
        rule_match = re.compile(pattern).match(match.string, match.start())
        if rule_match:
            return make_replacement(*rule_match.groups())
    return match[0]


def translate_message(text: str, rig_path: object = None) -> str:
    """Return `text` for the page, without a prefix that names `rig_path`.

    Quoted names, and keys that can be set only in the file, are not changed.
    """
    without_path = text.removeprefix(f"In {rig_path}: ")
    translated = _ANY_RULE.sub(_apply_first_rule, without_path)
    return translated if without_path == text else translated[:1].upper() + translated[1:]


def get_edit_labels(edit: Edit) -> list[str]:
    """Return the page's names for the settings and entries that an edit changes."""
    key_paths = [keys[:2] for keys, _ in edit.changes] + [rename[:2] for rename in edit.renames]
    return [
        SETTING_LABELS.get(f"{section}.{name}", f"the {section.removesuffix('s')} {name!r}")
        for section, name in key_paths
    ]
