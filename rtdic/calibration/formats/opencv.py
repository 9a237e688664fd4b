"""Reads OpenCV's FileStorage as YAML, XML or JSON. The file's author chooses its keys and its unit."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from rtdic.calibration.formats.document import (
    CAMERA_AFFIX,
    OPENCV_MODELS,
    Document,
    IncompleteError,
    Lens,
    Pose,
    Size,
    build_document,
    create_model_error,
    parse_array,
    parse_image_size,
    reject_unknown_terms,
)
from rtdic.calibration.formats.syntax import Tree, build_unique_dict, format_value, normalize_label, parse_xml
from rtdic.errors import CalibrationError

_GROUP_PREFIX = r"(?:stereo|intrinsics?|extrinsics?)?"
_KEY_PATTERNS = {
    "K": rf"{CAMERA_AFFIX}(?:k|m|cm|mtx|cam(?:era)?(?:mat|matrix|mtx)|intrinsics?(?:matrix)?){CAMERA_AFFIX}",
    "D": rf"{CAMERA_AFFIX}(?:d|dc|dist(?:ortion)?(?:coeff?s?|coefficients)?){CAMERA_AFFIX}",
    "R": r"r|rot(?:ation)?(?:mat|matrix)?",
    "T": r"t|trans(?:lation)?(?:vec|vector|matrix)?",
}
_REQUIRED_PARTS = {
    "K1": "camera matrix 1 (K1, M1 or cameraMatrix1)",
    "D1": "distortion 1 (D1 or distCoeffs1)",
    "K2": "camera matrix 2 (K2, M2 or cameraMatrix2)",
    "D2": "distortion 2 (D2 or distCoeffs2)",
    "R": "rotation R",
    "T": "translation T",
}
_WIDE_ANGLE_MODEL = re.compile(
    r"fisheye|equidist|kannala|omni|doublesphere|scaramuzza|^(equi|kb\d|mei|fov|ds|eucm)$"
)
_FALSE_VALUES = ("0", "00", "false", "no", "off", "none", "")
_MAX_TANGENTIAL_TERM = 0.01  # empirical: ten times the p1 and p2 of a typical lens


def parse_storage_xml(text: str) -> Tree:
    return build_unique_dict((node.tag, _convert_element(node)) for root in parse_xml(text) for node in root)


def _convert_element(element: Element) -> Any:
    if not len(element):
        words = (element.text or "").replace('"', "").split()
        return words if len(words) > 1 else "".join(words)
    if element[0].tag == "_":
        return [_convert_element(child) for child in element]
    return build_unique_dict((child.tag, _convert_element(child)) for child in element)


def _flatten_tree(tree: Tree) -> Tree:
    """Join nested keys, so that K in the group "left" becomes "left K"."""
    flat_tree: Tree = {}
    for key, node in tree.items():
        is_group = isinstance(node, dict) and "data" not in node
        flat_tree |= (
            {f"{key} {inner}": value for inner, value in _flatten_tree(node).items()}
            if is_group
            else {key: node}
        )
    return flat_tree


def _iterate_matrices(flat_tree: Tree) -> Iterator[tuple[str, str, str]]:
    """Yield each key that holds K, D, R or T, that letter, and the first character of its camera's name."""
    for key, node in flat_tree.items():
        for part, pattern in _KEY_PATTERNS.items():
            match = re.fullmatch(f"{_GROUP_PREFIX}(?:{pattern})", normalize_label(key))
            if match and isinstance(node, dict | list):
                yield key, part, "".join(match.groups(""))[:1]


def is_storage(tree: Tree) -> bool:
    return any(_iterate_matrices(_flatten_tree(tree)))


def read_storage(files: dict[str, Tree]) -> Document:
    flat_trees = {name: _flatten_tree(tree) for name, tree in files.items()}
    settings = [
        (normalize_label(key), node) for flat_tree in flat_trees.values() for key, node in flat_tree.items()
    ]
    is_pinhole = _declares_pinhole(settings)
    for flat_tree in flat_trees.values():
        reject_unknown_terms(flat_tree)
    nodes = _collect_parts(flat_trees)
    if missing := [title for part, title in _REQUIRED_PARTS.items() if part not in nodes]:
        raise IncompleteError(
            f"It has no {', '.join(missing)}. If intrinsics and extrinsics are in separate files, give both."
        )
    lenses = [
        Lens(parse_array(nodes[f"K{n}"], (3, 3), f"K{n}"), parse_array(nodes[f"D{n}"], (-1,), f"D{n}"))
        for n in (1, 2)
    ]
    if not is_pinhole:
        has_fisheye_name = any("fisheye" in PurePath(name).name.lower() for name in files)
        for part in ("D1", "D2"):
            _reject_fisheye_terms(nodes[part], part, has_fisheye_name)
    rotation = parse_array(nodes["R"], (-1,), "R")
    rotation = (
        Rotation.from_rotvec(rotation).as_matrix()
        if len(rotation) == 3
        else parse_array(rotation, (3, 3), "R")
    )
    units = build_unique_dict(("units", str(node)) for key, node in settings if key in ("unit", "units")).get(
        "units"
    )
    sizes = [size for flat_tree in flat_trees.values() for size in _iterate_image_sizes(flat_tree, lenses[0])]
    return build_document(lenses, Pose(rotation, parse_array(nodes["T"], (3,), "T")), units, sizes)


def _collect_parts(flat_trees: dict[str, Tree]) -> Tree:
    """The nodes for those of K1, D1, K2, D2, R and T that the files contain."""
    found = []
    for name, flat_tree in flat_trees.items():
        # A file of one camera may identify that camera only in the file name.
        sides = {word[0] for word in re.findall("left|right", PurePath(name).name.lower())}
        default_side = sides.pop() if len(sides) == 1 else "?"
        found += [
            (flat_tree[key], part, side or default_side) for key, part, side in _iterate_matrices(flat_tree)
        ]
    digits = "01" if any(side == "0" for _, _, side in found) else "12"
    cameras = {"l": "1", "r": "2", digits[0]: "1", digits[1]: "2"}
    if any(side not in (*cameras, "?") for _, _, side in found):
        raise CalibrationError("It has more than two cameras. Keep only the pair that R and T belong to.")
    return build_unique_dict(
        (part if part in "RT" else part + cameras[side], node)
        for node, part, side in found
        if part in "RT" or side != "?"
    )


def _declares_pinhole(settings: list[tuple[str, Any]]) -> bool:
    """Whether the file declares OpenCV's pinhole model. Raise if it declares another lens model."""
    is_pinhole = False
    for key, node in settings:
        value = "" if isinstance(node, dict) else normalize_label(str(node))
        if "fisheye" in key:
            if isinstance(node, dict) or value not in _FALSE_VALUES:
                raise create_model_error("fisheye")
            is_pinhole = True
        elif re.fullmatch(f"{CAMERA_AFFIX}xi{CAMERA_AFFIX}", key) and (
            isinstance(node, dict) or value not in _FALSE_VALUES
        ):
            raise create_model_error("omnidirectional (it has xi)")
        elif "distortionmodel" in key and value in (*OPENCV_MODELS, "pinhole"):
            is_pinhole = True
        elif ("distortionmodel" in key and value not in _FALSE_VALUES) or (
            re.search("model|type", key) and _WIDE_ANGLE_MODEL.search(value)
        ):
            raise create_model_error(format_value(node))
    return is_pinhole


def _reject_fisheye_terms(node: Any, name: str, has_fisheye_name: bool) -> None:
    """cv::fisheye gives four terms in a column or a bare list, and the pinhole functions five or more."""
    terms = parse_array(node, (-1,), name)
    is_row = str(node.get("rows")) == "1" if isinstance(node, dict) else len(node) == 1
    if len(terms) == 4 and (has_fisheye_name or not is_row or np.abs(terms[2:]).max() > _MAX_TANGENTIAL_TERM):
        raise CalibrationError(
            f"{name} has four terms, as in OpenCV's fisheye model, which rtdic does not implement. If they"
            " are k1, k2, p1 and p2, add the key distortion_model with the value plumb_bob."
        )


def _iterate_image_sizes(flat_tree: Tree, lens: Lens) -> Iterator[Size | None]:
    nodes = {normalize_label(key): node for key, node in flat_tree.items()}
    for key, node in nodes.items():
        match = re.fullmatch(
            rf"{_GROUP_PREFIX}{CAMERA_AFFIX}(image|img|im|frame)?(size|sizewh|resolution|(?:size)?width)", key
        )
        if not match:
            continue
        size = [node, nodes.get(key.replace("width", "height"))] if key.endswith("width") else node
        if match[2] or _is_plausible_image_size(size, lens):
            yield parse_image_size(size)


def _is_plausible_image_size(size: Any, lens: Lens) -> bool:
    """Whether the principal point is near the middle. A bare `size` key may be that of the board."""
    try:
        return bool(np.abs(lens.matrix[:2, 2] / parse_array(size, (2,), "size") - 0.5).max() < 0.1)
    except CalibrationError:
        return False
