"""The parameters that a calibration fits, and the pixel coordinates that they predict.

Pixel arrays have the shape (V, C, P, 2): views, cameras, target points, and x and y. A point that was not
observed is NaN. A transform is the 4 x 4 matrix of a rigid motion, with its translation in mm.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from rtdic.arrays import Booleans, Floats
from rtdic.geometry.camera import Camera

LENS_TERMS = "fx fy cx cy skew k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4".split()  # noqa: SIM905
LENS_TERM_COUNT = len(LENS_TERMS)
CAMERA_PARAMETER_COUNT = LENS_TERM_COUNT + 6
"""The lens terms of one camera, then its rotation and translation relative to camera 1."""


class Jacobians(NamedTuple):
    """The derivatives of one camera's (V, P, 2) pixel coordinates."""

    camera: Floats
    """(V, P, 2, CAMERA_PARAMETER_COUNT): with respect to the camera's parameters."""
    pose: Floats
    """(V, P, 2, 6): with respect to the target's rotation and translation in each view."""
    point: Floats
    """(V, P, 2, 3): with respect to the position of each point on the target."""


@dataclass(frozen=True, eq=False)
class Model:
    lenses: Floats
    """(C, LENS_TERM_COUNT), in the order of LENS_TERMS."""
    extrinsics: Floats
    """(C, 4, 4): the transform from camera 1's frame to each camera's frame."""
    poses: Floats
    """(V, 4, 4): the transform from the target's frame to camera 1's frame."""
    points: Floats
    """(P, 3) in mm, in the target's frame."""

    @property
    def cameras(self) -> list[Camera]:
        return [create_camera(lens) for lens in self.lenses]

    def apply_step(self, step: Floats, point_step: Floats) -> "Model":
        """`step` has the parameters of each camera, then the rotation and translation of each pose."""
        camera_steps, pose_steps = np.split(step, [CAMERA_PARAMETER_COUNT * len(self.lenses)])
        camera_steps = camera_steps.reshape(-1, CAMERA_PARAMETER_COUNT)
        return Model(
            self.lenses + camera_steps[:, :LENS_TERM_COUNT],
            _update_transforms(self.extrinsics, camera_steps[:, LENS_TERM_COUNT:]),
            _update_transforms(self.poses, pose_steps.reshape(-1, 6)),
            self.points + point_step,
        )

    def scale_lengths(self, factor: float) -> "Model":
        """Multiply all lengths by `factor`. The projected pixel coordinates do not change."""
        extrinsics = self.extrinsics.copy()
        extrinsics[:, :3, 3] *= factor
        poses = self.poses.copy()
        poses[:, :3, 3] *= factor
        return Model(self.lenses, extrinsics, poses, self.points * factor)

    def project(self) -> Floats:
        """Project with the `Camera` class that a run uses. NaN where a point has no projection."""
        pixels = [
            camera.project(transform_points(extrinsic @ self.poses, self.points))
            for camera, extrinsic in zip(self.cameras, self.extrinsics, strict=True)
        ]
        return np.stack(pixels, axis=1)

    def compute_jacobians(self, camera_index: int) -> Jacobians:
        """A rotation parameter is a small rotation vector that is applied after the current rotation."""
        (fx, fy, _, _, skew), distortion = np.split(self.lenses[camera_index], [5])
        extrinsic = self.extrinsics[camera_index]
        in_camera1 = transform_points(self.poses, self.points)
        in_camera = transform_points(extrinsic, in_camera1)
        zero = np.zeros(3)
        rays, jacobian = cv2.projectPoints(in_camera.reshape(-1, 1, 3), zero, zero, np.eye(3), distortion)
        rays = rays.reshape(*in_camera.shape[:2], 2)
        jacobian = np.array([[fx, skew], [0, fy]]) @ jacobian.reshape(*rays.shape, -1)
        # OpenCV's columns are rotation (3), translation (3), focal lengths (2), centre (2) and distortion.
        by_translation = jacobian[..., 3:6]
        by_distortion = jacobian[..., 10:]
        by_pose_translation = by_translation @ extrinsic[:3, :3]
        by_matrix = np.zeros((*rays.shape, 5))
        by_matrix[..., 0, 0] = rays[..., 0]  # fx
        by_matrix[..., 1, 1] = rays[..., 1]  # fy
        by_matrix[..., 0, 2] = 1  # cx
        by_matrix[..., 1, 3] = 1  # cy
        by_matrix[..., 0, 4] = rays[..., 1]  # skew
        by_rotation = np.cross((in_camera - extrinsic[:3, 3])[:, :, None], by_translation)
        by_pose_rotation = np.cross(
            (in_camera1 - self.poses[:, None, :3, 3])[:, :, None], by_pose_translation
        )
        return Jacobians(
            np.concatenate([by_matrix, by_distortion, by_rotation, by_translation], axis=-1),
            np.concatenate([by_pose_rotation, by_pose_translation], axis=-1),
            by_pose_translation @ self.poses[:, None, :3, :3],
        )


def create_camera(lens: Floats) -> Camera:
    fx, fy, cx, cy, skew = lens[:5]
    return Camera(np.array([[fx, skew, cx], [0, fy, cy], [0, 0, 1]]), lens[5:])


def transform_points(transforms: Floats, points: Floats) -> Floats:
    """Apply (..., 4, 4) transforms to (..., P, 3) points."""
    return np.asarray(points @ transforms[..., :3, :3].mT + transforms[..., None, :3, 3])


def _update_transforms(transforms: Floats, steps: Floats) -> Floats:
    transforms = transforms.copy()
    transforms[:, :3, :3] = Rotation.from_rotvec(steps[:, :3]).as_matrix() @ transforms[:, :3, :3]
    transforms[:, :3, 3] += steps[:, 3:]
    return transforms


def is_observed(pixels: Floats) -> Booleans:
    return np.asarray(np.isfinite(pixels[..., 0]))


def compute_rms(residuals: Floats, axis: int | tuple[int, ...] | None = None) -> Floats:
    """The root of the mean squared 2D distance, as OpenCV defines it. NaN where no point was observed."""
    count = is_observed(residuals).sum(axis=axis)
    squared_sum = np.nansum(residuals**2, axis=-1).sum(axis=axis)
    return np.asarray(np.sqrt(squared_sum / np.where(count, count, np.nan)))
