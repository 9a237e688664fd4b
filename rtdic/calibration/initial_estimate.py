"""The initial model for bundle adjustment: each camera alone, then the extrinsics that fit most pairs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.bundle import Problem, adjust_bundle
from rtdic.calibration.model import LENS_TERM_COUNT, Model, create_camera, is_observed, transform_points
from rtdic.calibration.numbering import Grid
from rtdic.calibration.targets.homography import fit_homography

INITIAL_TERMS = frozenset({"fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"})
# The values below are empirical.
_TRIAL_FOCAL_LENGTHS = np.geomspace(0.2, 60, 120)  # in image widths
_MAX_POSE_GAP = 0.15  # in target radii. Two cameras that differ by more did not observe the same pose
_MAX_PROPOSING_PAIRS = 30
_MIN_INITIAL_NOISE = 0.5  # px
_DEPTH_DISCOUNT = 0.8  # the fraction of a difference along the line of sight that is ignored

Numberings = Sequence[Floats]
"""The possible (P, 2) pixel arrays of one image. Empty if the image shows no target."""


class InitialEstimate(NamedTuple):
    model: Model
    pixels: Floats
    inconsistent_views: list[int]
    """The indices of the pairs that no numbering fits to the extrinsics."""


class _Candidate(NamedTuple):
    """One numbering of an image, and the target's pose in that camera's frame."""

    pixels: Floats
    pose: Floats


def estimate_initial_model(
    views: Sequence[Sequence[Numberings]], grid: Grid, image_size: tuple[int, int]
) -> InitialEstimate:
    """`views` is indexed by view, then camera. At least one view must have numberings in every camera."""
    points = grid.points
    camera_count = len(views[0])
    lenses = np.array(
        [
            _estimate_lens([view[camera][0] for view in views if view[camera]], points, image_size)
            for camera in range(camera_count)
        ]
    )
    candidates = [
        [
            [_Candidate(pixels, _estimate_pose(pixels, points, lens)) for pixels in numberings]
            for numberings, lens in zip(view, lenses, strict=True)
        ]
        for view in views
    ]
    corners = points[[0, grid.columns - 1, -grid.columns, -1]]
    extrinsics: list[Floats] = [np.eye(4)]
    if camera_count == 2:
        extrinsics.append(_estimate_extrinsic(candidates, corners))

    pixels = np.full((len(views), camera_count, len(points), 2), np.nan)
    poses = []
    inconsistent_views = []
    for view_index, view in enumerate(candidates):
        chosen = {camera: options[0] for camera, options in enumerate(view) if options}
        if len(chosen) == 2:
            pairs = list(product(view[0], view[1]))
            gaps = [_compute_pose_gap(extrinsics[1], first, second, corners) for first, second in pairs]
            chosen = dict(enumerate(pairs[np.argmin(gaps)]))
            if np.min(gaps) > _MAX_POSE_GAP:
                inconsistent_views.append(view_index)
        for camera, candidate in chosen.items():
            pixels[view_index, camera] = candidate.pixels
        first_camera = min(chosen)
        poses.append(np.linalg.inv(extrinsics[first_camera]) @ chosen[first_camera].pose)
    model = Model(lenses, np.array(extrinsics), np.array(poses), points)
    return InitialEstimate(model, pixels, inconsistent_views)


def _estimate_lens(views: list[Floats], points: Floats, image_size: tuple[int, int]) -> Floats:
    """Start from the focal length at which the target's axes are closest to orthogonal and equally long."""
    centre = (np.array(image_size) - 1) / 2
    homographies = [
        fit_homography(points[is_observed(pixels), :2], pixels[is_observed(pixels)] - centre)
        for pixels in views
    ]
    axes = np.array(homographies)[:, :, :2]
    focal_lengths = _TRIAL_FOCAL_LENGTHS * max(image_size)
    trial_axes = axes * np.array([[[[1], [1], [focal_length]]] for focal_length in focal_lengths])
    scales = np.linalg.svd(np.nan_to_num(trial_axes, nan=1.0), compute_uv=False)
    focal_length = focal_lengths[np.mean(1 - scales[..., 1] / scales[..., 0], axis=1).argmin()]
    lens = np.r_[focal_length, focal_length, centre, np.zeros(LENS_TERM_COUNT - 4)]
    for terms in (INITIAL_TERMS - {"cx", "cy"}, INITIAL_TERMS):  # a free principal point diverges at first
        poses = np.array([_estimate_pose(pixels, points, lens) for pixels in views])
        model = Model(lens[None], np.eye(4)[None], poses, points)
        problem = Problem(np.array(views)[:, None], points, terms).update_noise(model)
        fitted = adjust_bundle(replace(problem, noise=max(problem.noise, _MIN_INITIAL_NOISE)), model).lenses[
            0
        ]
        if np.abs(fitted[2:4] - centre).max() < max(image_size):
            lens = fitted
    return np.asarray(lens)


def _estimate_pose(pixels: Floats, points: Floats, lens: Floats) -> Floats:
    observed = is_observed(pixels)
    camera = create_camera(lens)
    arguments = points[observed], pixels[observed], camera.matrix, camera.distortion
    _, rotation, translation = cv2.solvePnP(*arguments, flags=cv2.SOLVEPNP_IPPE)
    rotation, translation = cv2.solvePnPRefineLM(*arguments, rotation, translation)
    return np.block([[cv2.Rodrigues(rotation)[0], translation.reshape(3, 1)], [np.eye(4)[3]]])


def _estimate_extrinsic(candidates: list[list[list[_Candidate]]], corners: Floats) -> Floats:
    """The transform from camera 1 to camera 2 that fits the most pairs.

    Each pair proposes one transform for each numbering. That of a wrong numbering differs between poses.
    """
    views = [list(product(*view)) for view in candidates if all(view)]
    proposing_views = views[:: 1 + len(views) // _MAX_PROPOSING_PAIRS]
    proposals = np.array(
        [second.pose @ np.linalg.inv(first.pose) for view in proposing_views for first, second in view]
    )
    gaps = np.array(
        [
            np.min([_compute_pose_gap(proposals, first, second, corners) for first, second in view], axis=0)
            for view in views
        ]
    )
    return np.asarray(proposals[np.minimum(gaps, _MAX_POSE_GAP).sum(axis=0).argmin()])


def _compute_pose_gap(extrinsics: Floats, first: _Candidate, second: _Candidate, corners: Floats) -> Floats:
    """The largest distance between the two cameras' positions of the target's corners, in target radii.

    Depth has a low weight, because one camera determines it only as accurately as its focal length.
    """
    positions = transform_points(second.pose, corners)
    differences = transform_points(extrinsics @ first.pose, corners) - positions
    directions = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    differences -= _DEPTH_DISCOUNT * directions * np.sum(differences * directions, axis=-1, keepdims=True)
    return np.asarray(np.linalg.norm(differences, axis=-1).max(axis=-1) / np.linalg.norm(corners[0]))
