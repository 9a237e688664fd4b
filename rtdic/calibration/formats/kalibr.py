"""Reads Kalibr's camchain YAML."""

import re

from rtdic.calibration.formats.document import (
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
)
from rtdic.calibration.formats.syntax import Tree, format_value, normalize_label
from rtdic.errors import CalibrationError

_CAMERA_NAMES = "cam0", "cam1"
# For each projection: its name, the count of intrinsics before fu, and how many of them are 0 in a pinhole.
_PROJECTIONS = {
    "pinhole": ("pinhole", 0, 0),
    "omni": ("omni (omnidirectional)", 1, 1),
    "ds": ("ds (double sphere)", 2, 2),
    "eucm": ("eucm (extended unified)", 2, 1),
}


def _list_camera_names(tree: Tree) -> list[str]:
    return [key for key in tree if re.fullmatch(r"cam\d+", key)]


def is_camchain(tree: Tree) -> bool:
    return any(
        isinstance(tree[name], dict) and "camera_model" in tree[name] for name in _list_camera_names(tree)
    )


def read_camchain(tree: Tree) -> Document:
    check_camera_pair(_list_camera_names(tree), _CAMERA_NAMES)
    cameras = [get_section(tree, name) for name in _CAMERA_NAMES]
    lenses = list(map(_read_lens, cameras, _CAMERA_NAMES))
    transform = parse_array(cameras[1]["T_cn_cnm1"], (4, 4), "T_cn_cnm1")
    if transform[3].tolist() != [0, 0, 0, 1]:
        raise CalibrationError("The last row of T_cn_cnm1 must be 0, 0, 0, 1.")
    sizes = [parse_image_size(camera["resolution"]) for camera in cameras if "resolution" in camera]
    return build_document(lenses, Pose(transform[:3, :3], transform[:3, 3]), "m", sizes)


def _read_lens(camera: Tree, name: str) -> Lens:
    reject_unknown_terms(camera)
    projection, model = (normalize_label(str(camera[key])) for key in ("camera_model", "distortion_model"))
    if projection not in _PROJECTIONS:
        raise create_model_error(format_value(projection))
    title, extra_count, zero_count = _PROJECTIONS[projection]
    intrinsics = parse_array(camera["intrinsics"], (extra_count + 4,), f"{name}'s intrinsics")
    if intrinsics[:zero_count].any():
        raise create_model_error(title)
    if model == "equidistant":  # not a pinhole even with terms of zero
        raise create_model_error("equidistant (fisheye)")
    shape = (4,) if model == "radtan" else (-1,)
    terms = parse_array(camera.get("distortion_coeffs", []), shape, f"{name}'s distortion_coeffs")
    if model != "radtan" and (terms.any() or model not in ("none", "fov")):
        raise create_model_error(f"{format_value(model)} with the terms {format_value(terms.tolist())}")
    names = "fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"
    return Lens.from_values(dict(zip(names, [*intrinsics[extra_count:], *terms], strict=False)), name)
