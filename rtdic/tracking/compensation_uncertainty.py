"""The displacement error that results from an error in the estimated rotation of the cameras.

All points share this error, so it is added to a field as its `common_sigma`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from rtdic.arrays import Floats
from rtdic.compiled import kernel
from rtdic.field import Field
from rtdic.geometry.stereo import Calibration
from rtdic.geometry.uncertainty import compute_sigma

_ANGLE_STEP = 1e-7
"""In radians, for finite differences. It moves a point by about 0.001 px."""


class CompensationUncertainty:
    """Propagates the covariance of M camera angles to the displacements of N points.

    Parameters
    ----------
    position : ndarray, shape (N, axes)
        The reference shape.
    jacobian : ndarray, shape (N, axes, M)
        The derivative of each displacement by each angle, in the unit of `position` per radian.
    """

    def __init__(self, position: Floats, jacobian: Floats) -> None:
        finite = np.isfinite(position.sum(axis=1) + jacobian.sum(axis=(1, 2)))
        self._jacobian = np.where(finite[:, None, None], jacobian, 0.0)
        self._deformation_jacobian = np.zeros_like(self._jacobian)
        if finite.any():
            self._deformation_jacobian[finite] = _subtract_rigid_part(position[finite], jacobian[finite])

    @classmethod
    def from_stereo(
        cls, calibration: Calibration, pixels: tuple[Floats, Floats], rotation_jacobians: Sequence[Floats]
    ) -> Self:
        """Build it from each camera's reference `pixels`, and their (N, 2, 3) motion in px per radian."""
        position = calibration.triangulate(*pixels).position
        columns = []
        for view, rotation_jacobian in enumerate(rotation_jacobians):
            for axis in range(3):
                shifted = list(pixels)
                shifted[view] = pixels[view] + _ANGLE_STEP * rotation_jacobian[:, :, axis]
                columns.append((calibration.triangulate(*shifted).position - position) / _ANGLE_STEP)
        return cls(position, np.stack(columns, axis=2))

    def add_to(self, field: Field, angle_covariances: Sequence[Floats]) -> Field:
        """Return `field` with the error of each camera's angles, a (3, 3) covariance in radians squared.

        Strain and extensometers ignore `common_sigma`. The part of the error that is not a rigid motion, such
        as the change of scale from an error in yaw, is therefore also added to each point's own covariance.
        """
        factor = _factorize_covariance(block_diag(*angle_covariances))
        own_covariance = field.get_covariance() + _propagate_factor(self._deformation_jacobian, factor)
        return _set_covariances(field, own_covariance, _propagate_factor(self._jacobian, factor))


def add_camera_rotation_error(field: Field, angle_covariance: Floats) -> Field:
    """Return a 3D `field` of one camera with the error of that camera's angles, (3, 3) in radians squared."""
    jacobian = _compute_rotation_jacobian(np.nan_to_num(field.position))
    common_covariance = _propagate_factor(jacobian, _factorize_covariance(angle_covariance))
    return _set_covariances(field, field.get_covariance(), common_covariance)


def _set_covariances(field: Field, own_covariance: Floats, common_covariance: Floats) -> Field:
    covariance = own_covariance + common_covariance
    return replace(
        field,
        sigma=compute_sigma(covariance),
        covariance=covariance,
        common_sigma=compute_sigma(common_covariance),
        common_covariance=common_covariance,
    )


def _compute_rotation_jacobian(position: Floats) -> Floats:
    """Return (N, axes, 3): the displacement per radian of rotation about the origin's x, y and z axes."""
    axis_count = position.shape[1]
    padded = np.pad(position, ((0, 0), (0, 3 - axis_count)))
    return np.asarray(np.cross(padded[:, None], np.eye(3))[:, :axis_count])


def _subtract_rigid_part(position: Floats, jacobian: Floats) -> Floats:
    """Return `jacobian` without the small rigid motion that best fits each of its M columns."""
    angle_count = jacobian.shape[2]
    basis = _compute_rotation_jacobian(position - position.mean(axis=0)).reshape(-1, 3)
    centred = (jacobian - jacobian.mean(axis=0)).reshape(-1, angle_count)
    return np.asarray(centred - basis @ np.linalg.lstsq(basis, centred)[0]).reshape(jacobian.shape)


def _factorize_covariance(covariance: Floats) -> Floats:
    """Return F with F F^T = `covariance`, which may be singular."""
    variances, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * np.sqrt(np.maximum(variances, 0)))


def _propagate_factor(jacobian: Floats, factor: Floats) -> Floats:
    """Return (N, axes, axes): J F F^T J^T for each point's Jacobian J."""
    return _multiply_by_transpose((jacobian.reshape(-1, len(factor)) @ factor).reshape(jacobian.shape))


@kernel
def _multiply_by_transpose(matrices: Floats) -> Floats:
    """Compute A A^T for many small matrices A.

    Parameters
    ----------
    matrices : ndarray, shape (N, axes, M)

    Returns
    -------
    ndarray, shape (N, axes, axes)
    """
    point_count, axis_count, column_count = matrices.shape
    products = np.empty((point_count, axis_count, axis_count))
    for index in range(point_count):
        for first in range(axis_count):
            for second in range(first + 1):
                total = 0.0
                for column in range(column_count):
                    total += matrices[index, first, column] * matrices[index, second, column]
                products[index, first, second] = total
                products[index, second, first] = total
    return products
