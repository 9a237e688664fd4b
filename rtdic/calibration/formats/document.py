"""The lenses and poses that the readers parse, and the document of rtdic's JSON that is built from them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rtdic.arrays import Floats
from rtdic.calibration.formats.syntax import Tree, format_value, normalize_label
from rtdic.errors import CalibrationError
from rtdic.geometry.camera import require_finite_array, require_rotation

Document = dict[str, Any]
Size = tuple[int, int]

DISTORTION_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "t1", "t2")
"""The distortion terms, in OpenCV's order."""
RADIAL_LENS_TERMS = ("cx", "cy", "fx", "fy", "fs", "k1", "k2", "k3")
"""The order in which VIC-3D and DICe list a camera's values."""
OPENCV_MODELS = ("plumbbob", "rationalpolynomial", "radtan", "radialtangential", "brownconrady", "opencv")
"""The normalised names that programs use for OpenCV's lens model."""
RECALIBRATION_HINT = "Calibrate again with OpenCV's pinhole model, as `rtdic calibrate` does."

CAMERA_AFFIX = r"(?:(?:cam|camera)?(\d|l|left|r|right)(?:cam|camera)?)?"
"""The pattern of a camera's name, as a prefix or suffix of a normalised key."""

_NUMBERED_TERM = re.compile(rf"{CAMERA_AFFIX}[kpsd]\d{CAMERA_AFFIX}")
_NAMED_TERM = re.compile(
    rf"{CAMERA_AFFIX}(kappa\d?|tau[xy]?|xi|skew|(thinprism|prism|radial|tangential)\w*){CAMERA_AFFIX}"
)


class IncompleteError(CalibrationError):
    """The rest of the calibration may be in another file."""


class Lens(NamedTuple):
    matrix: Floats
    distortion: Floats

    @classmethod
    def from_values(cls, values: Mapping[str, float], camera: str) -> "Lens":
        """`values` needs fx, fy, cx and cy. The skew fs and the DISTORTION_TERMS default to zero."""
        for name in ("fx", "fy", "cx", "cy"):
            if name not in values:
                raise CalibrationError(f"It gives no {name} for {camera}.")
        matrix = [
            [values["fx"], values.get("fs", 0), values["cx"]],
            [0, values["fy"], values["cy"]],
            [0, 0, 1],
        ]
        return cls(np.array(matrix, float), np.array([values.get(term, 0.0) for term in DISTORTION_TERMS]))


class Pose(NamedTuple):
    """Maps X to `rotation @ X + translation`."""

    rotation: Floats
    translation: Floats

    @classmethod
    def from_euler(cls, degrees: Sequence[float], translation: Sequence[float]) -> "Pose":
        """From angles about x, y and z, in that order: R = Rz Ry Rx."""
        return cls(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), np.array(translation))

    def relative_to(self, first: "Pose") -> "Pose":
        """The pose from the frame of `first` to this one. Both must start in the same world frame."""
        relative_rotation = (
            require_rotation(self.rotation, "A camera's R")
            @ require_rotation(first.rotation, "A camera's R").T
        )
        return Pose(relative_rotation, self.translation - relative_rotation @ first.translation)


def build_document(
    lenses: Sequence[Lens], pose: Pose, units: str | None, sizes: Iterable[Size | None]
) -> Document:
    """`sizes` are all the image sizes that the file states."""
    distinct_sizes = sorted({size for size in sizes if size})
    if len(distinct_sizes) > 1:
        listed = " and ".join(f"{width} x {height}" for width, height in distinct_sizes[:2])
        raise CalibrationError(f"It gives image sizes of {listed}, but both cameras must have one size.")
    result: Document = {}
    for index, lens in enumerate(lenses, 1):
        result |= serialize_lens(lens, index)
    result |= {"R": pose.rotation.tolist(), "T": pose.translation.tolist(), "units": units}
    return result | {"image_size_wh": list(distinct_sizes[0]) if distinct_sizes else None}


def serialize_lens(lens: Lens, index: int) -> Document:
    """One camera's keys, with the shortest distortion vector that OpenCV accepts and that is lossless."""
    terms = lens.distortion
    length = next((n for n in (4, 5, 8, 12) if n <= len(terms) and not terms[n:].any()), len(terms))
    return {f"K{index}": lens.matrix.tolist(), f"dist{index}": terms[:length].tolist()}


def parse_array(node: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Parse a flat or nested list, or a mapping of OpenCV or ROS that has the list under `data`."""
    if isinstance(node, dict):
        node = node.get("data")
        if isinstance(node, str | dict) and len(str(node)) > 32:
            raise CalibrationError(
                f"{name} is not a list of numbers. Save it without OpenCV's base64 option."
            )
    values = require_finite_array(node.split() if isinstance(node, str) else node, (-1,), name)
    return require_finite_array(
        values.reshape(shape) if values.size == np.prod(shape) else values, shape, name
    )


def parse_image_size(width_height: Any) -> Size | None:
    """None for the 0 or -1 that programs write for an unknown size."""
    size = parse_array(width_height, (2,), "The image size")
    if (size <= 0).all():
        return None
    if (size <= 0).any() or (size % 1).any():
        raise CalibrationError(f"The image size must be in whole pixels, not {size[0]:g} x {size[1]:g}.")
    return int(size[0]), int(size[1])


def get_section(tree: Tree, key: str) -> Tree:
    if not isinstance(node := tree[key], dict):
        raise CalibrationError(f"{key} must hold names and values.")
    return node


def check_camera_pair(cameras: Collection[str], expected: Sequence[str]) -> None:
    if len(cameras) > 2:
        raise CalibrationError(
            f"It has {len(cameras)} cameras. Keep only the pair that you use, as {' and '.join(expected)}."
        )
    for camera in expected:
        if camera not in cameras:
            raise CalibrationError(f"It has no {camera}, and a stereo rig needs {' and '.join(expected)}.")


def create_model_error(model: str) -> CalibrationError:
    return CalibrationError(
        f"Its lens model is {model}, which rtdic does not implement. {RECALIBRATION_HINT}"
    )


def require_zero(name: str, value: Any) -> None:
    """Reject a nonzero value of an unknown parameter, because it may be a lens term."""
    try:
        is_zero = not np.any(np.array(value, float))
    except (TypeError, ValueError, OverflowError):
        is_zero = False
    if not is_zero:
        raise CalibrationError(
            f"It has {format_value(name)} = {format_value(value)}, which may be a lens term that rtdic"
            f" does not implement. {RECALIBRATION_HINT}"
        )


def reject_unknown_terms(tree: Tree) -> None:
    """Reject nonzero keys that are named like lens terms, in formats that allow arbitrary keys."""
    for key, value in tree.items():
        is_scalar = not isinstance(value, dict | list)  # a matrix K1 or P2 is not a term
        if _NAMED_TERM.fullmatch(normalize_label(key)) or (
            is_scalar and _NUMBERED_TERM.fullmatch(normalize_label(key))
        ):
            require_zero(key, value.get("data", value) if isinstance(value, dict) else value)
