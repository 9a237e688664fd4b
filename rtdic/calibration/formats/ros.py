"""Reads ROS's camera_info, one for each camera: the calibrator's YAML, or an echo of the message."""

from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.formats.document import (
    OPENCV_MODELS,
    Document,
    IncompleteError,
    Lens,
    Pose,
    Size,
    build_document,
    create_model_error,
    get_section,
    parse_array,
    parse_image_size,
    reject_unknown_terms,
)
from rtdic.calibration.formats.syntax import Tree, build_unique_dict, format_value, normalize_label
from rtdic.errors import CalibrationError

_MESSAGE_KEY_TO_FILE_KEY = {
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
    "width": "image_width",
    "height": "image_height",
}


class _Camera(NamedTuple):
    lens: Lens
    size: Size | None
    projection: Floats
    pose: Pose
    """From the rectified frame of the pair's first camera to this camera's frame."""


def _convert_message_keys(tree: Tree) -> Tree:
    return build_unique_dict(
        (_MESSAGE_KEY_TO_FILE_KEY.get(key.lower(), key), value) for key, value in tree.items()
    )


def is_camera_info(tree: Tree) -> bool:
    keys = {_MESSAGE_KEY_TO_FILE_KEY.get(key.lower(), key) for key in tree}
    return "camera_matrix" in keys and not keys.isdisjoint(("projection_matrix", "camera_name"))


def read_camera_infos(files: dict[str, Tree]) -> Document:
    """The first camera is the one whose projection has no baseline, whichever file it is in."""
    cameras = [_read_camera(_convert_message_keys(tree)) for tree in files.values()]
    if len(cameras) == 1:
        missing = "left" if cameras[0].pose.translation.any() else "right"
        raise IncompleteError(f"A ROS file holds one camera. Give the {missing} camera's file as well.")
    if len(cameras) > 2:
        raise CalibrationError(f"There are {len(cameras)} ROS cameras. Give only the files of one pair.")
    first, second = sorted(cameras, key=lambda camera: bool(camera.pose.translation.any()))
    if first.pose.translation.any() or not second.pose.translation.any():
        raise CalibrationError(
            "Exactly one projection_matrix must have a baseline in its last column. These are not the left"
            " and right cameras of a stereo calibration."
        )
    shared_row = np.abs(second.projection[:2, 3]).argmin()  # rectification makes this row equal
    if not np.allclose(
        first.projection[shared_row, :3], second.projection[shared_row, :3], rtol=1e-5, atol=0
    ):
        raise CalibrationError("The projection matrices differ, so the files are from two calibrations.")
    return build_document(
        [first.lens, second.lens], second.pose.relative_to(first.pose), "m", [first.size, second.size]
    )


def _read_camera(info: Tree) -> _Camera:
    reject_unknown_terms(info)
    matrix = parse_array(info["camera_matrix"], (3, 3), "camera_matrix")
    terms = parse_array(info["distortion_coefficients"], (-1,), "distortion_coefficients")
    model = str(info.get("distortion_model", "plumb_bob"))
    if normalize_label(model) not in OPENCV_MODELS and (
        terms.any() or normalize_label(model) not in ("", "none")
    ):
        raise create_model_error("equidistant (fisheye)" if model == "equidistant" else format_value(model))
    projection = parse_array(info["projection_matrix"], (3, 4), "projection_matrix")
    focal_lengths = projection.diagonal()[:2]
    if focal_lengths.min() <= 0 or projection[2].tolist() != [0, 0, 1, 0]:
        raise CalibrationError("Its projection_matrix is not that of a calibrated, rectified camera.")
    unrectify = parse_array(info["rectification_matrix"], (3, 3), "rectification_matrix").T
    pose = Pose(unrectify, unrectify[:, :2] @ (projection[:2, 3] / focal_lengths))
    pixel_transform, size = _read_window(info)
    return _Camera(Lens(pixel_transform @ matrix, terms), size, projection, pose)


def _read_window(info: Tree) -> tuple[Floats, Size | None]:
    """The map from the calibrated pixels to those of the cropped and binned image, and that image's size."""

    def read_pair(tree: Tree, *keys: str) -> Floats:
        values = parse_array([tree.get(key, 0) for key in keys], (2,), " and ".join(keys))
        if (values < 0).any() or (values % 1).any():
            raise CalibrationError(f"{' and '.join(keys)} must be whole numbers, and not negative: {values}.")
        return values

    roi = get_section(info, "roi") if info.get("roi") else {}
    full_size = read_pair(info, "image_width", "image_height")
    binning = np.maximum(read_pair(info, "binning_x", "binning_y"), 1)
    offset = read_pair(roi, "x_offset", "y_offset")
    extent = read_pair(roi, "width", "height")
    if not offset.any() and not extent.any():
        extent = full_size
    elif not extent.all() or (offset + extent > full_size).any():
        raise CalibrationError("Its roi is not a window within the calibrated image's width and height.")
    pixel_transform = np.diag([*1 / binning, 1])
    pixel_transform[:2, 2] = (
        0.5 - offset
    ) / binning - 0.5  # binning keeps the image's corner, not a pixel's centre
    return pixel_transform, parse_image_size(extent // binning)
