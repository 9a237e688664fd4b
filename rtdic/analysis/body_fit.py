"""The rigid motion of a fixed set of points and its uncertainty, with missing points estimated."""

from typing import NamedTuple

import numpy as np

from rtdic.analysis.error_correlation import compute_overlap, get_order_weights
from rtdic.analysis.imputation import ImputedPoints, Imputer
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.field import Field
from rtdic.geometry.rigid import RigidMotion, fit_rigid_motion

LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3))
_SPARSE_POINT_COUNT = 100
"""The size of the sample that `_is_body_determined` tries first. It affects the speed only."""


class BodyPose(NamedTuple):
    motion: RigidMotion
    translation_variance: Floats
    """Shape (axes,), in the field's unit squared."""
    rotation_covariance: Floats
    """Shape (3, 3), in radians squared, about the axes of the body in the reference."""
    points: ImputedPoints


def expand_rotation(rotation: Floats) -> Floats:
    """Return a 2D or 3D rotation matrix with shape (3, 3)."""
    expanded = np.eye(3)
    expanded[: len(rotation), : len(rotation)] = rotation
    return expanded


def get_rotation_axes(axis_count: int) -> slice:
    """Return the axes about which a body can rotate: x, y and z in 3D, and z in 2D."""
    return slice(0 if axis_count == 3 else 2, 3)


def _is_body_determined(position: Floats, displacement: Floats, valid: Booleans) -> bool:
    """Return whether the `valid` points determine a rigid motion. A sparse sample is usually sufficient."""
    valid_indices = np.flatnonzero(valid)
    sparse_indices = valid_indices[:: len(valid_indices) // _SPARSE_POINT_COUNT + 1]
    return any(
        fit_rigid_motion(position.take(indices, 0), displacement.take(indices, 0)) is not None
        for indices in (sparse_indices, valid_indices)
    )


def _invert_inertia(offsets: Floats) -> Floats:
    """Return the (3, 3) inverse inertia tensor of unit masses at `offsets`, with 0 for axes that 2D lacks."""
    axis_count = offsets.shape[1]
    second_moments = np.zeros((3, 3))
    second_moments[:axis_count, :axis_count] = offsets.T @ offsets
    inertia = second_moments.trace() * np.eye(3) - second_moments
    axes = get_rotation_axes(axis_count)
    inverse = np.zeros((3, 3))
    inverse[axes, axes] = np.linalg.inv(inertia[axes, axes])
    return inverse


class BodyFitter:
    """Fits the points at `indices` in successive fields. See `compute_overlap` for `overlap_factor`."""

    def __init__(self, field: Field, indices: Integers, overlap_factor: float | None = None) -> None:
        self._indices = indices
        self._overlap = compute_overlap(field, indices, overlap_factor)
        self._imputer = Imputer("displacement")
        self._selects_all = len(indices) == len(field.points)

    def _select_rows(self, values: Floats) -> Floats:
        return values if self._selects_all else values.take(self._indices, 0)

    def fit_pose(self, field: Field) -> BodyPose | None:
        """Return None if the valid points are too few or collinear."""
        position = self._select_rows(field.position)
        displacement = self._select_rows(field.displacement)
        valid = field.valid.take(self._indices)
        if not valid.all() and not _is_body_determined(position, displacement, valid):
            return None
        points = self._imputer.impute_missing(position, displacement, self._select_rows(field.sigma), valid)
        motion = fit_rigid_motion(position, points.values)
        if motion is None:
            return None

        point_count, axis_count = position.shape
        noise_covariance = self._average_covariance(field, valid)
        translation_variance = self._overlap.mean_factor @ noise_covariance.diagonal(axis1=1, axis2=2)
        translation_variance = translation_variance[:axis_count]

        # The error of the angles is the inverse inertia times the torque of the points' errors.
        rotation = expand_rotation(motion.rotation)
        offsets = position - motion.centre
        inverse_inertia = _invert_inertia(offsets)
        torque_covariance = self._compute_torque_covariance(rotation.T @ noise_covariance @ rotation)
        rotation_covariance = inverse_inertia @ torque_covariance @ inverse_inertia

        if points.imputation_sigma is not None:
            # These errors can all have the same sign, so they add linearly.
            missing = np.flatnonzero(~valid)
            missing_sigma = points.imputation_sigma.take(missing, 0)
            translation_variance += (missing_sigma.sum(axis=0) / point_count) ** 2
            # `influence` has the angles from a unit error of each missing point along each field axis.
            torques = np.einsum("kb,abc->akc", rotation[:axis_count], LEVI_CIVITA[:axis_count])
            influence = offsets.take(missing, 0) @ (torques @ inverse_inertia).reshape(axis_count, -1)
            rotation_covariance += np.diag((missing_sigma.ravel() @ np.abs(influence).reshape(-1, 3)) ** 2)
        return BodyPose(motion, translation_variance, rotation_covariance, points)

    def _average_covariance(self, field: Field, valid: Booleans) -> Floats:
        """Return (2, 3, 3): the mean covariance of the `valid` points, split into parts by order."""
        axis_count = field.position.shape[1]
        covariance = self._select_rows(field.get_covariance()).reshape(len(valid), -1)
        if not valid.all():
            covariance = covariance.compress(valid, axis=0)
        mean = get_order_weights(field, self._indices[valid]) @ covariance
        padded = np.zeros((2, 3, 3))
        padded[:, :axis_count, :axis_count] = mean.reshape(2, axis_count, axis_count)
        return padded

    def _compute_torque_covariance(self, noise_covariance: Floats) -> Floats:
        """Return the (3, 3) covariance of the sum of offset x error, for noise in the body's axes."""
        products = np.einsum("oab,okl->akbl", self._overlap.offset_moments, noise_covariance)
        cross_product = LEVI_CIVITA.reshape(9, 3)
        return np.asarray(cross_product.T @ products.reshape(9, 9) @ cross_product)
