"""Registers stitched rigs and a thermal camera: finds their poses from the config and the references."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from rtdic.arrays import Floats, Image
from rtdic.calibration.files import load_lens
from rtdic.calibration.locating import (
    compute_roll_angle,
    detect_targets,
    require_numberings,
    triangulate_target,
)
from rtdic.calibration.targets.board import parse_board
from rtdic.calibration.targets.finding import find_target
from rtdic.config.settings import Config
from rtdic.config.thermal import Thermal, ThermalTarget
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.camera import Camera
from rtdic.geometry.stereo import Calibration
from rtdic.multirig.overlaps import RigReference, find_pattern_ties
from rtdic.multirig.poses import Pose, TiePoints, adjust_poses
from rtdic.multirig.thermal import ThermalView
from rtdic.planning.stereo_match import check_image_size
from rtdic.sources.images import read_image
from rtdic.tracking.mono import nominal_camera
from rtdic.workflows.required_points import find_point_index

log = logging.getLogger(__name__)

# Both values are empirical.
_MARK_SIGMA_PX = 0.7  # of a pixel that a person chose
_TARGET_SIGMA_PX = 0.3  # of a detected point of a target


class _MarkObservation(NamedTuple):
    body_index: int
    position: Floats
    """(1, 3) in mm, in that body's frame."""
    sigma: float
    """In mm."""


def register_rigs(config: Config, rig_references: Sequence[RigReference]) -> list[Pose]:
    """Return each rig's pose: in the frame of `stitching.survey`, or else of the first rig's camera 1."""
    rigs = config.rig_list
    body_names = [f"rig {rig.name!r}" for rig in rigs]
    ties = list(find_pattern_ties(rig_references))
    if any(view.target_image for rig in rigs for view in rig.views):
        ties += _find_target_ties(config, rig_references, target_body_index=len(body_names))
        body_names.append("the target")
    survey_body_index = len(body_names)
    ties += _find_mark_ties(config, rig_references, survey_body_index)
    anchor_index = 0
    if config.stitching.survey:
        body_names.append("the survey")
        anchor_index = survey_body_index
    poses = adjust_poses(body_names, ties, anchor_index)
    for tie in ties:
        distance = tie.compute_rms_distance(poses)
        log.info(f"Tied by {tie.description}: {len(tie.points[0])} points, {distance:.2g} mm apart.")
    return poses[: len(rig_references)]


def _compute_pixel_size(rig_reference: RigReference, position: Floats) -> float:
    """Return the size in mm of one pixel of camera 1, at the median depth of (N, 3) positions."""
    return float(np.median(position[:, 2])) / rig_reference.calibration.camera1.focal_length


def _find_mark_ties(
    config: Config, rig_references: Sequence[RigReference], survey_body_index: int
) -> Iterator[TiePoints]:
    """Yield a separate tie for each mark and each pair of bodies, so that an error can name a wrong mark."""
    stitching = config.stitching
    observations_by_mark = {
        name: [_MarkObservation(survey_body_index, np.array([position]), stitching.survey_error)]
        for name, position in stitching.survey.items()
    }
    for rig, rig_reference in zip(config.rig_list, rig_references, strict=True):
        surface = rig_reference.surface
        for name, pixel in rig.marks.items():
            subject = f"The mark {name!r} of rig {rig.name!r}"
            position = _get_tracked_positions(surface.points, surface.position, [pixel], subject)
            sigma = _MARK_SIGMA_PX * _compute_pixel_size(rig_reference, position)
            observations_by_mark.setdefault(name, []).append(_MarkObservation(rig.index, position, sigma))
    for name, observations in observations_by_mark.items():
        if len(observations) == 1 and name not in stitching.survey:
            raise InputError(
                f"The mark {name!r} is neither in stitching.survey nor among another rig's marks."
            )
        for first, second in combinations(observations, 2):
            yield TiePoints(
                (first.body_index, second.body_index),
                (first.position, second.position),
                math.hypot(first.sigma, second.sigma),
                f"the mark {name!r}",
            )


def _get_tracked_positions(
    points: Floats, position: Floats, pixels: Sequence[tuple[float, float]], subject: str
) -> Floats:
    """Return the rows of `position` for `pixels`, which are among `points`. Raises if one is not valid."""
    selected = position[[find_point_index(points, pixel) for pixel in pixels]]
    if np.isnan(selected).any():
        raise InputError(f"{subject} must lie on the pattern, within the region, where both cameras see it.")
    return selected


def _find_target_ties(
    config: Config, rig_references: Sequence[RigReference], target_body_index: int
) -> Iterator[TiePoints]:
    """Yield a tie between the target and each rig that has images of it."""
    board = parse_board(config.stitching.board or "")
    image_pairs = {}
    for rig in config.rig_list:
        if images := [read_image(view.target_image) for view in rig.views if view.target_image]:
            image_pairs[rig.index] = images
    target_grid, detections = detect_targets(
        board, [image for pair in image_pairs.values() for image in pair]
    )
    for pair_index, (rig_index, images) in enumerate(image_pairs.items()):
        rig_reference = rig_references[rig_index]
        rig_label = f"rig {rig_reference.name!r}"
        check_image_size(images[0], rig_reference.image.shape[::-1])
        left_options = require_numberings(
            detections[2 * pair_index], board, target_grid, f"Camera 1 of {rig_label}"
        )
        right_options = require_numberings(
            detections[2 * pair_index + 1], board, target_grid, f"Camera 2 of {rig_label}"
        )
        if len(left_options) > 1:
            raise InputError(
                "That target looks the same when turned. Use a ChArUco board, or dots with rings."
            )
        position = triangulate_target(
            rig_reference.calibration, left_options[0], right_options, f"The images of {rig_label}"
        )
        is_detected = np.isfinite(position[:, 0])
        yield TiePoints(
            (rig_index, target_body_index),
            (position[is_detected], target_grid.points[is_detected]),
            _TARGET_SIGMA_PX * _compute_pixel_size(rig_reference, position[is_detected]),
            f"the target in {rig_label}",
        )


def register_thermal_camera(
    config: Config, image_size: tuple[int, int], reference: Field, rigs: Sequence[tuple[object, Pose]]
) -> ThermalView:
    """Register the thermal camera to the field.

    `image_size` is the thermal image's width and height in px. `rigs` has each rig's geometry and pose.
    """
    thermal = config.thermal
    assert thermal is not None
    if thermal.target:
        rig_index = next(rig.index for rig in config.rig_list if rig.name == thermal.target.rig)
        geometry, pose = rigs[rig_index]
        assert isinstance(geometry, Calibration)
        position, thermal_pixels = _locate_thermal_target(thermal.target, geometry, image_size)
        position = pose.to_common_frame(position)
    else:
        field_points = [rig_pixel.stitched for rig_pixel, _ in thermal.pairs]
        position = _get_tracked_positions(
            reference.points, reference.position, field_points, "A thermal pair"
        )
        thermal_pixels = np.array([thermal_pixel for _, thermal_pixel in thermal.pairs])
    view = ThermalView.fit(_load_thermal_camera(thermal, image_size), position, thermal_pixels)
    log.info(
        f"The thermal camera is registered to {view.rms_error:.2f} of its px, "
        f"by {len(thermal_pixels)} points."
    )
    return view


def _load_thermal_camera(thermal: Thermal, image_size: tuple[int, int]) -> Camera:
    if thermal.calibration is None:
        assert thermal.focal_mm is not None and thermal.pixel_um is not None
        return nominal_camera(thermal.focal_mm, thermal.pixel_um, image_size)
    lens = load_lens(thermal.calibration)
    check_image_size(np.empty(image_size[::-1], np.uint8), lens.image_size)
    return lens.camera


def _locate_thermal_target(
    target: ThermalTarget, calibration: Calibration, image_size: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Return the target's (N, 3) positions in the rig's frame, and its (N, 2) pixels in the thermal image."""
    board = parse_board(target.board)
    thermal_image = read_image(target.thermal)
    if thermal_image.shape[::-1] != image_size:
        width, height = image_size
        raise InputError(f"{target.thermal} is not {width} x {height} px, as the thermal images are.")
    target_grid, detections = detect_targets(board, [read_image(target.left), read_image(target.right)])
    left_pixels = require_numberings(detections[0], board, target_grid, "The target's left image")[0]
    right_options = require_numberings(detections[1], board, target_grid, "The target's right image")
    position = triangulate_target(
        calibration, left_pixels, right_options, "The target's left and right images"
    )

    intensity: Image = cv2.normalize(thermal_image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    # Under a lamp, the black parts are warmer, so the inverted image is tried first.
    detection = find_target(255 - intensity, board) or find_target(intensity, board)
    thermal_options = require_numberings(detection, board, target_grid, "The thermal camera")
    if len(thermal_options) > 1 and target.roll is None:
        raise InputError(
            "That target looks the same when turned. Set thermal.target.roll to the approximate clockwise "
            "rotation of the thermal image from camera 1's, in degrees: 0 if both are upright."
        )

    def compute_roll_error(pixels: Floats) -> float:
        return abs(math.remainder(compute_roll_angle(left_pixels, pixels) - (target.roll or 0), 360))

    thermal_pixels = min(thermal_options, key=compute_roll_error)
    is_detected = np.isfinite(position[:, 0]) & np.isfinite(thermal_pixels[:, 0])
    return position[is_detected], thermal_pixels[is_detected]
