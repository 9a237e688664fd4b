"""Reads VIC-3D's project XML, and its calibration report."""

import re
from xml.etree.ElementTree import Element

from rtdic.calibration.formats.document import (
    RADIAL_LENS_TERMS,
    Document,
    Lens,
    Pose,
    build_document,
    check_camera_pair,
    parse_image_size,
    require_zero,
)
from rtdic.calibration.formats.labels import ValueTable, split_unit
from rtdic.calibration.formats.syntax import normalize_label, parse_number, parse_xml, split_lines
from rtdic.errors import CalibrationError

_CAMERA_NAMES = "camera 0", "camera 1"
_HEADING = re.compile(r"(?im)^[ \t]*camera[ \t]*(\d)[ \t]*intrinsics")
_REPORT_KEYS = {"centerx": "cx", "centery": "cy", "focallengthx": "fx", "focallengthy": "fy", "skew": "fs"}
_REPORT_KEYS |= {f"kappa{n}": f"k{n}" for n in (1, 2, 3)}


def is_project(text: str) -> bool:
    return "<!DOCTYPE vpml" in text or ("<camera" in text and "<orientation" in text)


def read_project(text: str) -> Document:
    # DICe accepts a project that is truncated to its calibration and the mask's opening tag.
    root = parse_xml(re.sub(r"(<polygonmask\b[^<>]*[^<>/])>\s*\Z", r"\1/>", text))
    elements = root.findall(".//calibration//camera")
    names = [f"camera {element.get('id', index)}" for index, element in enumerate(elements)]
    check_camera_pair(names, _CAMERA_NAMES)
    cameras = [elements[names.index(name)] for name in _CAMERA_NAMES]
    first, second = map(_read_pose, cameras, _CAMERA_NAMES)
    masks = root.iterfind(".//polygonmask[@width][@height]")
    sizes = [parse_image_size([mask.get("width"), mask.get("height")]) for mask in masks]
    return build_document(
        list(map(_read_lens, cameras, _CAMERA_NAMES)), second.relative_to(first), "mm", sizes
    )


def _parse_numbers(text: str | None, name: str, count: int | None = None) -> list[float]:
    values = [parse_number(word, f"Each value of {name}") for word in (text or "").split()]
    if count not in (None, len(values)):
        raise CalibrationError(f"There are {len(values)} numbers in {name}, but {count} are expected.")
    return values


def _read_pose(camera: Element, name: str) -> Pose:
    values = _parse_numbers(camera.findtext("orientation"), f"{name}'s orientation", 6)
    return Pose.from_euler(values[:3], values[3:])


def _read_lens(camera: Element, name: str) -> Lens:
    known_tags = ["orientation"]
    if camera.find("intrinsics") is None:
        values = _parse_numbers(camera.text, name)
        if len(values) < len(RADIAL_LENS_TERMS):
            raise CalibrationError(
                f"There are {len(values)} numbers in {name}, not {' '.join(RADIAL_LENS_TERMS)}."
            )
    else:
        known_tags += ["intrinsics", "distortion"]
        values = _parse_numbers(camera.findtext("intrinsics"), f"{name}'s intrinsics", 5)
        for element in camera.iterfind("distortion"):
            values += _read_radial_terms(element, name)
    for child in camera:
        if child.tag not in known_tags:
            require_zero(child.tag, "".join(child.itertext()).split() + list(child.attrib.values()))
        require_zero(f"text after {child.tag}", (child.tail or "").split())
    require_zero("terms after k3", values[len(RADIAL_LENS_TERMS) :])
    return Lens.from_values(dict(zip(RADIAL_LENS_TERMS, values, strict=False)), name)


def _read_radial_terms(distortion: Element, name: str) -> list[float]:
    """Raise CalibrationError if an attribute suggests that some of the terms are not radial."""
    terms = _parse_numbers(" ".join(distortion.itertext()), f"{name}'s distortion")
    for key, value in distortion.items():
        if any(terms) and key not in ("lri", "order") and "radial" not in (key.lower(), value.lower()):
            require_zero(f"distortion {key}", value)
    return terms


def is_report(text: str) -> bool:
    return bool(_HEADING.search(text))


def read_report(text: str) -> Document:
    rows = []
    cameras = []
    section_name = ""
    for line in split_lines(text):
        label, _, remainder = line.partition(":")
        name, unit = split_unit(label)
        value = re.split(r"\+/?-|[±°\N{REPLACEMENT CHARACTER}]", remainder)[0].strip()
        if heading := _HEADING.match(line):
            section_name = f"camera {heading[1]}"
            cameras.append(section_name)
        elif normalize_label(line) in ("extrinsics", "angles", "distances"):
            section_name = normalize_label(line)
        elif section_name in ("angles", "distances") and name in ("x", "y", "z"):
            rows.append((f"{section_name} {name}", unit, value))
        elif section_name in cameras and name in _REPORT_KEYS:
            rows.append((f"{section_name} {_REPORT_KEYS[name]}", unit, value))
        elif section_name in cameras and value and not name.startswith("magnification"):
            require_zero(label.strip(), value.replace(",", "."))
        elif section_name in cameras and name.startswith(tuple(_REPORT_KEYS)):
            raise CalibrationError(f"A line of {section_name} has no colon before its value.")
    check_camera_pair(cameras, _CAMERA_NAMES)
    table = ValueTable(rows)
    pose, units = table.get_pose(
        [f"angles {axis}" for axis in "xyz"], [f"distances {axis}" for axis in "xyz"]
    )
    return build_document([table.get_lens(camera) for camera in _CAMERA_NAMES], pose, units, [])
