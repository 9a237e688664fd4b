"""Changes of a field's frame of reference: to the specimen's axes, to its moving body, or to a new zero."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rtdic.analysis.body_fit import LEVI_CIVITA, BodyFitter, BodyPose
from rtdic.analysis.imputation import find_measurable
from rtdic.analysis.interpolation import TINY
from rtdic.arrays import Booleans, Floats
from rtdic.compiled import kernel
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.rigid import fit_rigid_motion
from rtdic.geometry.uncertainty import compute_sigma, propagate_covariance
from rtdic.status import Status

AnyField = TypeVar("AnyField", bound=Field)

_MIN_SINE = 0.02
"""The lower limit for the angle between the two directions that define a frame: about 1 degree. Empirical."""


@dataclass(frozen=True, eq=False)
class SpecimenFrame:
    """A Cartesian coordinate system on the specimen.

    Attributes
    ----------
    origin : ndarray, shape (3,)
        In mm, in camera 1's frame.
    axes : ndarray, shape (3, 3)
        The unit vectors of x, y and z as rows, in camera 1's frame.
    """

    origin: Floats
    axes: Floats

    @classmethod
    def best_fit(cls, field: Field) -> "SpecimenFrame":
        """Fit a plane to the reference shape.

        Parameters
        ----------
        field : Field
            A 3D field. Its valid points are used.

        Returns
        -------
        SpecimenFrame
            The origin is the centroid. x points to the right in the image, y up, and z towards the cameras.

        Raises
        ------
        InputError
            If `field` is 2D, or its valid points are collinear.
        """
        position = field.position[field.valid]
        if position.shape[1] != 3 or fit_rigid_motion(position, np.zeros_like(position)) is None:
            raise InputError("A best-fit plane needs two cameras, and valid points that are not collinear.")
        origin = position.mean(axis=0)
        normal = np.linalg.eigh(np.cov(position.T)).eigenvectors[:, 0]
        normal *= -np.sign(normal @ origin)
        x_point = origin + (1, 0, 0) - normal[0] * normal
        y_point = origin + np.cross(normal, (1, 0, 0))
        return cls.from_points([origin, x_point, y_point])

    @classmethod
    def from_points(cls, positions: ArrayLike) -> "SpecimenFrame":
        """Construct a frame from three points.

        Parameters
        ----------
        positions : array_like, shape (3, 3)
            In mm: the origin, a point on the positive x axis, and a point in the xy plane with positive y.

        Returns
        -------
        SpecimenFrame

        Raises
        ------
        InputError
            If the positions are not finite and 3D, or are nearly collinear.
        """
        positions = np.asarray(positions, np.float64)
        if positions.shape != (3, 3) or not np.isfinite(positions).all():
            raise InputError("A specimen frame needs three points that two cameras have measured.")
        x_axis, in_plane = positions[1:] - positions[0]
        z_axis = np.cross(x_axis, in_plane)
        if not np.linalg.norm(z_axis) > _MIN_SINE * np.linalg.norm(x_axis) * np.linalg.norm(in_plane):
            raise InputError(
                "The three points of the specimen frame are too nearly in line. "
                "Move the third point away from the line through the first two."
            )
        axes = np.array([x_axis, np.cross(z_axis, x_axis), z_axis])
        return cls(positions[0], axes / np.linalg.norm(axes, axis=1, keepdims=True))

    def apply(self, field: AnyField) -> AnyField:
        """Transform a field to this frame. Compute strain afterwards, so that it has the same axes.

        Parameters
        ----------
        field : Field
            A 3D field in camera 1's frame.

        Returns
        -------
        Field
            A copy with its position, displacement and uncertainty transformed.
        """
        if field.common_sigma is not None:
            common_covariance = propagate_covariance(self.axes, field.get_common_covariance())
            field = replace(
                field, common_sigma=compute_sigma(common_covariance), common_covariance=common_covariance
            )
        covariance = propagate_covariance(self.axes, field.get_covariance())
        return replace(
            field,
            position=(field.position - self.origin) @ self.axes.T,
            displacement=field.displacement @ self.axes.T,
            sigma=compute_sigma(covariance),
            covariance=covariance,
        )


class RigidMotionRemover:
    """Removes the motion of the best-fitting rigid body from the successive fields of one run.

    The body always consists of the same points. Those that are not valid are estimated from the others, and
    from the last field in which they were valid.

    Parameters
    ----------
    reference : Field
        The first field of the run.
    using : ndarray of bool, shape (N,), optional
        The mask of the points to fit. By default all are fitted.
    """

    def __init__(self, reference: Field, using: Booleans | None = None) -> None:
        selected = find_measurable(reference)
        if using is not None:
            selected = selected & using
        self._indices = np.flatnonzero(selected)
        self._fitter = BodyFitter(reference, self._indices) if len(self._indices) else None

    def apply(self, field: AnyField) -> AnyField:
        """Remove the rigid motion from the next field.

        Parameters
        ----------
        field : Field

        Returns
        -------
        Field
            The displacement relative to the body. Its sigma includes the uncertainty of the body's motion.
            No point is valid if the valid points do not determine the motion, or if a rig that measures the
            body has moved or has no frame.
        """
        residual_covariance = None if field.is_common_error_rigid else field.get_common_covariance()
        field = field.remove_common_sigma()
        pose = self._fit_pose(field)
        if pose is None:
            return replace(
                field,
                displacement=field.displacement * np.nan,
                sigma=field.sigma * np.nan,
                covariance=field.get_covariance() * np.nan,
                status=np.where(field.valid, np.uint8(Status.LOST), field.status),
            )
        displacement = pose.motion.apply_inverse(field.position + field.displacement) - field.position
        # One matrix product rotates all covariances, and is faster than a loop over them.
        rotation = pose.motion.rotation
        covariance = field.get_covariance().reshape(len(displacement), -1) @ np.kron(rotation, rotation)
        covariance = covariance.reshape(-1, *rotation.shape)
        sigma, common_sigma = _add_motion_variance(pose, field.position, covariance)
        if residual_covariance is not None:  # one rigid motion does not remove the errors of several rigs
            common_sigma = np.hypot(
                common_sigma, compute_sigma(propagate_covariance(rotation.T, residual_covariance))
            )
        return replace(
            field,
            displacement=displacement,
            sigma=sigma,
            covariance=covariance,
            common_sigma=common_sigma,
            is_common_error_rigid=residual_covariance is None,
        )

    def _fit_pose(self, field: Field) -> BodyPose | None:
        status = field.status.take(self._indices)
        is_rig_missing = np.any((status == Status.NO_FRAME.value) | (status == Status.CAMERA_MOVED.value))
        if self._fitter is None or is_rig_missing:
            return None
        return self._fitter.fit_pose(field)


def _add_motion_variance(pose: BodyPose, position: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """Add the variance of the body's motion to `covariance` in place. Return total and added sigma."""
    axis_count = position.shape[1]
    # Small angles move a point along axis k by angles . (offset x k), so the variance is quadratic in offset.
    cross_matrices = LEVI_CIVITA[:axis_count, :axis_count].transpose(1, 0, 2)
    quadratic_terms = cross_matrices @ pose.rotation_covariance @ cross_matrices.transpose(0, 2, 1)
    constant_terms = pose.translation_variance @ pose.motion.rotation**2
    return _add_quadratic_variance(position - pose.motion.centre, quadratic_terms, constant_terms, covariance)


@kernel
def _add_quadratic_variance(
    offsets: Floats, quadratic_terms: Floats, constant_terms: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Add constant_terms[k] + offset . quadratic_terms[k] . offset to each point's variance along axis k.

    Parameters
    ----------
    offsets : ndarray, shape (N, axes)
        The positions relative to the body's centroid, in the field's unit.
    quadratic_terms : ndarray, shape (axes, axes, axes)
        In radians squared.
    constant_terms : ndarray, shape (axes,)
        In the field's unit squared.
    covariance : ndarray, shape (N, axes, axes)
        Its diagonals are modified in place.

    Returns
    -------
    sigma, added_sigma : ndarray, shape (N, axes)
        The square roots of the new variances, and of the added variances.
    """
    sigma = np.empty(offsets.shape)
    added_sigma = np.empty(offsets.shape)
    axes = range(offsets.shape[1])
    for index in range(len(offsets)):
        for axis in axes:
            variance = constant_terms[axis]
            for row in axes:
                for column in axes:
                    variance += (
                        offsets[index, row] * quadratic_terms[axis, row, column] * offsets[index, column]
                    )
            variance = abs(variance)
            covariance[index, axis, axis] += variance
            sigma[index, axis] = np.sqrt(covariance[index, axis, axis])
            added_sigma[index, axis] = np.sqrt(variance)
    return sigma, added_sigma


def remove_rigid_motion(field: AnyField, using: Booleans | None = None) -> AnyField:
    """Remove the motion of the best-fitting rigid body from one field.

    Points that are not valid are estimated from this field alone. For a run, use `RigidMotionRemover`.

    Parameters
    ----------
    field : Field
    using : ndarray of bool, shape (N,), optional
        The mask of the points to fit. By default all are fitted.

    Returns
    -------
    Field
        The displacement relative to the body. No point is valid if the body's motion is not determined.
    """
    return RigidMotionRemover(field, using).apply(field)


def subtract_zero(zero: Field, field: AnyField) -> AnyField:
    """Return `field` with its displacement measured from `zero`, an earlier field of the same run.

    The noise of their common reference cancels, so the larger of their covariances applies, not the sum.
    """
    field_covariance = field.get_covariance()
    zero_covariance = zero.get_covariance()
    field_trace = np.trace(field_covariance, axis1=1, axis2=2)
    zero_trace = np.trace(zero_covariance, axis1=1, axis2=2)
    if field.common_sigma is None:
        uses_zero = (zero_trace > field_trace) | np.isnan(zero_trace)
        covariance = np.where(uses_zero[:, None, None], zero_covariance, field_covariance)
    else:  # Scaling ensures that the common part does not exceed the total along any direction.
        scale = np.maximum(zero_trace / np.maximum(field_trace, TINY), 1)
        covariance = field_covariance * scale[:, None, None]
    is_zero_valid = zero.valid
    return replace(
        field,
        position=zero.position + np.nan_to_num(zero.displacement),
        displacement=field.displacement - zero.displacement,
        sigma=compute_sigma(covariance),
        covariance=covariance,
        status=np.where(is_zero_valid, field.status, zero.status),
        zncc=np.where(is_zero_valid, field.zncc, np.nan),
    )
