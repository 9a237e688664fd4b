"""Joint adjustment of the poses of all rigs, from tie points that pairs of them share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from rtdic.arrays import Floats
from rtdic.errors import InputError
from rtdic.geometry.rigid import fit_rigid_motion

# An orientation error of one degree transfers 1.7% of the displacement from one axis to another.
_MAX_ORIENTATION_SIGMA_DEGREES = 1.0
_MAX_RESIDUAL_SIGMAS = 6.0
_ROBUST_LOSS_SCALE_SIGMAS = 2  # larger residuals get less weight


class Pose(NamedTuple):
    """A body's point X is at `rotation @ X + translation` in the common frame. Lengths are in mm."""

    rotation: Floats
    translation: Floats

    @classmethod
    def identity(cls) -> "Pose":
        return cls(np.eye(3), np.zeros(3))

    @classmethod
    def fit(cls, body_points: Floats, common_points: Floats) -> "Pose | None":
        """Fit the pose to (N, 3) point pairs. Returns None if they are too few or nearly collinear."""
        motion = fit_rigid_motion(body_points, common_points - body_points)
        if motion is None:
            return None
        return cls(motion.rotation, motion.centre + motion.translation - motion.rotation @ motion.centre)

    def to_common_frame(self, points: Floats) -> Floats:
        return np.asarray(points @ self.rotation.T + self.translation)

    def to_body_frame(self, points: Floats) -> Floats:
        return np.asarray((points - self.translation) @ self.rotation)


class TiePoints(NamedTuple):
    """The same points in the frames of two bodies. A body is a rig, a target, or the surveyed marks."""

    body_indices: tuple[int, int]
    points: tuple[Floats, Floats]
    """(N, 3) in mm, in the frame of each body."""
    sigma: float
    """The standard deviation of a residual along each axis, in mm."""
    description: str

    def compute_residuals(self, poses: Sequence[Pose]) -> Floats:
        """Return the (N, 3) differences between the two bodies' points in the common frame, in mm."""
        first_body, second_body = self.body_indices
        first_points = poses[first_body].to_common_frame(self.points[0])
        second_points = poses[second_body].to_common_frame(self.points[1])
        return np.asarray(first_points - second_points)

    def compute_rms_distance(self, poses: Sequence[Pose]) -> float:
        """Return the RMS length of the residuals, in mm."""
        return float(np.sqrt(np.mean(np.sum(self.compute_residuals(poses) ** 2, axis=1))))


def adjust_poses(body_names: Sequence[str], ties: Sequence[TiePoints], anchor_index: int) -> list[Pose]:
    """Fit all poses to all ties at once, so that errors do not accumulate along a chain of rigs.

    Parameters
    ----------
    body_names : sequence of str
        The name of each body, for error messages.
    ties : sequence of TiePoints
    anchor_index : int
        The body whose frame is the common frame.

    Returns
    -------
    list of Pose
        One for each body.

    Raises
    ------
    InputError
        If a body is not connected to the anchor, its orientation is too uncertain, or a tie does not fit.
    """
    initial_poses = _estimate_initial_poses(body_names, ties, anchor_index)
    free_bodies = [body for body in range(len(body_names)) if body != anchor_index]
    if not free_bodies:
        return initial_poses
    # Each body rotates about the centroid of its tie points, which decouples rotation from translation.
    pivots = {
        body: initial_poses[body].to_common_frame(_collect_tie_points(body, ties).mean(axis=0))
        for body in free_bodies
    }

    def apply_corrections(parameters: Floats) -> list[Pose]:
        """`parameters` has a rotation vector and a translation for each free body."""
        poses = list(initial_poses)
        for body, correction in zip(free_bodies, parameters.reshape(-1, 6), strict=True):
            rotation = Rotation.from_rotvec(correction[:3]).as_matrix()
            initial = initial_poses[body]
            translation = rotation @ (initial.translation - pivots[body]) + pivots[body] + correction[3:]
            poses[body] = Pose(rotation @ initial.rotation, translation)
        return poses

    def compute_weighted_residuals(parameters: Floats) -> Floats:
        poses = apply_corrections(parameters)
        return np.concatenate([tie.compute_residuals(poses).ravel() / tie.sigma for tie in ties])

    fit = least_squares(
        compute_weighted_residuals,
        np.zeros(6 * len(free_bodies)),
        "3-point",
        loss="soft_l1",
        x_scale="jac",
        f_scale=_ROBUST_LOSS_SCALE_SIGMAS,
    )
    poses = apply_corrections(fit.x)
    _check_residuals(ties, poses)
    _check_orientation_sigmas([body_names[body] for body in free_bodies], fit.jac)
    return poses


def _check_residuals(ties: Sequence[TiePoints], poses: Sequence[Pose]) -> None:
    worst_tie = max(ties, key=lambda tie: tie.compute_rms_distance(poses) / tie.sigma)
    distance = worst_tie.compute_rms_distance(poses)
    if distance > _MAX_RESIDUAL_SIGMAS * worst_tie.sigma:
        raise InputError(
            f"The rigs do not fit together: {worst_tie.description} is {distance:.3g} mm off, where "
            f"{2 * worst_tie.sigma:.2g} mm was expected. Check it, its units, and each rig's calibration."
        )


def _check_orientation_sigmas(free_body_names: Sequence[str], jacobian: Floats) -> None:
    variances = np.linalg.inv(jacobian.T @ jacobian).diagonal().reshape(-1, 6)
    sigmas_degrees = np.degrees(np.sqrt(variances[:, :3].sum(axis=1)))
    if not sigmas_degrees.max() < _MAX_ORIENTATION_SIGMA_DEGREES:
        raise InputError(
            f"The direction of {free_body_names[sigmas_degrees.argmax()]} is known only to "
            f"{sigmas_degrees.max():.2g} degrees. Give it a wider overlap, or marks that are further apart."
        )


def _collect_tie_points(body: int, ties: Sequence[TiePoints]) -> Floats:
    return np.vstack([tie.points[tie.body_indices.index(body)] for tie in ties if body in tie.body_indices])


_Group = dict[int, Pose]
"""The poses of several bodies in one frame, by body index."""


def _estimate_initial_poses(
    body_names: Sequence[str], ties: Sequence[TiePoints], anchor_index: int
) -> list[Pose]:
    """Merge groups of bodies until one remains, in the frame of the anchor.

    Groups are merged, not single bodies, because only all ties of a group together may determine its pose.
    """
    groups: list[_Group] = [{body: Pose.identity()} for body in range(len(body_names))]
    groups.insert(0, groups.pop(anchor_index))
    while len(groups) > 1:
        if not _merge_first_connected_pair(groups, ties):
            raise InputError(
                f"Nothing ties {body_names[min(groups[1])]} to {body_names[anchor_index]}. They need a "
                "shared pattern at least five grid steps wide, or three marks that are not in line, or a "
                "target that both see."
            )
    return [groups[0][body] for body in range(len(body_names))]


def _merge_first_connected_pair(groups: list[_Group], ties: Sequence[TiePoints]) -> bool:
    """Merge a later group into an earlier one, in place. Returns False if no two groups can be merged."""
    for base_index, base in enumerate(groups):
        for other_index in range(base_index + 1, len(groups)):
            relative_pose = _fit_relative_pose(base, groups[other_index], ties)
            if relative_pose is None:
                continue
            for body, pose in groups.pop(other_index).items():
                rotation = relative_pose.rotation @ pose.rotation
                base[body] = Pose(rotation, relative_pose.to_common_frame(pose.translation))
            return True
    return False


def _fit_relative_pose(base: _Group, other: _Group, ties: Sequence[TiePoints]) -> Pose | None:
    """Return the pose of `other` in the frame of `base`, or None if their ties do not determine it."""
    base_points = []
    other_points = []
    for tie in ties:
        for base_side, other_side in ((0, 1), (1, 0)):
            base_body = tie.body_indices[base_side]
            other_body = tie.body_indices[other_side]
            if base_body in base and other_body in other:
                base_points.append(base[base_body].to_common_frame(tie.points[base_side]))
                other_points.append(other[other_body].to_common_frame(tie.points[other_side]))
    return Pose.fit(np.vstack(other_points), np.vstack(base_points)) if base_points else None
