"""Reads DICe's camera system XML, and its older text format. Lengths are in the target's unit."""

import logging
import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from rtdic.calibration.formats.document import (
    DISTORTION_TERMS,
    RADIAL_LENS_TERMS,
    Document,
    Lens,
    Pose,
    build_document,
    check_camera_pair,
    create_model_error,
    get_section,
    parse_array,
    parse_image_size,
    reject_unknown_terms,
    require_zero,
)
from rtdic.calibration.formats.syntax import (
    Tree,
    build_unique_dict,
    format_value,
    parse_decimals,
    parse_number,
    parse_xml,
    split_lines,
)
from rtdic.errors import CalibrationError

log = logging.getLogger(__name__)

_CAMERA_NAMES = "CAMERA 0", "CAMERA 1"
_LENS_KEYS = [name.upper() for name in (*RADIAL_LENS_TERMS, *DISTORTION_TERMS)]
_ANGLE_KEYS = "ALPHA", "BETA", "GAMMA"
_TRANSLATION_KEYS = "TX", "TY", "TZ"
_MODEL_KEY = "LENS_DISTORTION_MODEL"
_MATRIX_KEY = "ROTATION_3X3_MATRIX"
_SIZE_KEY = "IMAGE_HEIGHT_WIDTH"
_KNOWN_KEYS = (
    *_LENS_KEYS,
    *_ANGLE_KEYS,
    *_TRANSLATION_KEYS,
    _MODEL_KEY,
    _MATRIX_KEY,
    _SIZE_KEY,
    "CAMERA_ID",
    "PIXEL_DEPTH",
    "LENS",
    "COMMENTS",
)
_RELATIVE_KEY = "EXTRINSICS_RELATIVE_CAMERA_TO_CAMERA"
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def is_dice_xml(text: str) -> bool:
    return "<ParameterList" in text and bool(re.search(r"(?i)[\"']CAMERA \d", text))


def read_xml(text: str) -> Document:
    """Ignore a user transform, and camera 0's pose in a relative file. They only move DICe's results."""
    system = build_unique_dict(pair for root in parse_xml(text) for pair in _read_parameters(root).items())
    check_camera_pair([name for name in system if re.fullmatch(r"CAMERA \d+", name)], _CAMERA_NAMES)
    reject_unknown_terms(system)
    cameras = [get_section(system, name) for name in _CAMERA_NAMES]
    lenses = list(map(_read_lens, cameras, _CAMERA_NAMES))
    first, second = map(_read_pose, cameras, _CAMERA_NAMES)
    is_relative = _BOOLEANS.get(str(system.get(_RELATIVE_KEY, "false")).lower())
    if is_relative is None:
        raise CalibrationError(
            f"{_RELATIVE_KEY.lower()} must be true or false, not {format_value(system[_RELATIVE_KEY])}."
        )
    sizes = [
        parse_image_size(_split_braced_list(camera[_SIZE_KEY])[::-1])
        for camera in cameras
        if _SIZE_KEY in camera
    ]
    return build_document(lenses, second if is_relative else second.relative_to(first), None, sizes)


def _read_parameters(element: Element) -> Tree:
    return build_unique_dict(
        (
            child.get("name", "").strip().upper(),
            _read_parameters(child) if child.tag == "ParameterList" else child.get("value", "").strip(),
        )
        for child in element
    )


def _split_braced_list(value: Any) -> list[str]:
    return str(value).strip("{}").split(",")


def _read_lens(camera: Tree, name: str) -> Lens:
    for key in camera:
        if key not in _KNOWN_KEYS:
            require_zero(key, camera[key])
    lens = Lens.from_values(
        {key.lower(): parse_number(str(camera[key]), key) for key in _LENS_KEYS if key in camera}, name
    )
    model = camera.get(_MODEL_KEY, "NONE")
    if model in ("OPENCV_LENS_DISTORTION", "OPENCV_DIS"):
        return lens
    if model in ("NO_LENS_DISTORTION", "NONE"):
        if lens.distortion.any():
            raise CalibrationError(
                f"{name} has distortion terms, but no {_MODEL_KEY} that uses them. If they are OpenCV's,"
                " set it to OPENCV_LENS_DISTORTION."
            )
    elif lens.distortion.any() or not re.fullmatch(r"VIC3D_\w+|K1R\d_K2R\d_K3R\d", str(model)):
        raise create_model_error(format_value(model))
    return lens


def _read_pose(camera: Tree, name: str) -> Pose:
    angles = [parse_number(str(camera.get(key, 0)), key) for key in _ANGLE_KEYS]
    translation = [parse_number(str(camera.get(key, 0)), key) for key in _TRANSLATION_KEYS]
    if _MATRIX_KEY not in camera:
        return Pose.from_euler(angles, translation)
    if any(key in camera for key in _ANGLE_KEYS):
        raise CalibrationError(f"{name} has both angles and a rotation matrix. Keep one of them.")
    rows = [_split_braced_list(get_section(camera, _MATRIX_KEY)[f"ROW {row}"]) for row in range(3)]
    return Pose(parse_array(rows, (3, 3), f"{name}'s rotation matrix"), np.array(translation))


def _read_entries(text: str) -> dict[str, str]:
    entries = {
        f"line {index}": line.partition("#")[0].strip() for index, line in enumerate(split_lines(text), 1)
    }
    return {name: entry for name, entry in entries.items() if entry and entry.upper() != "TRANSFORM"}


def is_dice_text(text: str) -> bool:
    start = list(_read_entries(text[:10_000]).values())[:4]
    return len(start) == 4 and all(re.fullmatch(r"[-+\d.,eE]+", entry) for entry in start)


def read_text(text: str) -> Document:
    """The order is: two lenses, angles or a matrix, T, and optionally height and width or a transform."""
    values = list(parse_decimals(_read_entries(text)).values())
    # 28 numbers are either a matrix and T, or angles, T and a transform. A matrix has no entry above 1.
    has_matrix = len(values) in (30, 34) or (len(values) == 28 and np.abs(values[16:25]).max() < 1.01)
    if not has_matrix and len(values) not in (22, 24, 28):
        raise CalibrationError(
            f"It has {len(values)} numbers, but a DICe text file has 24 with angles or 30 with a rotation"
            " matrix, or two fewer without the image size."
        )
    lenses = [
        Lens.from_values(dict(zip(RADIAL_LENS_TERMS, values[start : start + 8], strict=True)), name)
        for start, name in zip((0, 8), _CAMERA_NAMES, strict=True)
    ]
    if any(abs(lens.matrix[0, 1]) > 0.1 * lens.matrix[0, 0] for lens in lenses):
        raise CalibrationError(
            f"Its numbers do not start with {' '.join(RADIAL_LENS_TERMS)} for each camera."
        )
    if has_matrix:
        pose = Pose(np.reshape(values[16:25], (3, 3)), np.array(values[25:28]))
        remainder = values[28:]
    else:
        pose = Pose.from_euler(values[16:19], values[19:22])
        remainder = values[22:]
    # DICe applies its model K1R1_K2R2_K3R3 to these files, in which k1 only scales the focal length. No
    # calibration program fits that model. The terms are copied from VIC-3D or OpenCV, and keep that meaning.
    if any(lens.distortion.any() for lens in lenses):
        log.info("A DICe text file names no lens model. Its k1, k2 and k3 are taken as OpenCV's.")
    return build_document(
        lenses, pose, None, [parse_image_size(remainder[::-1])] if len(remainder) == 2 else []
    )
