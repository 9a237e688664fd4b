"""A stereo camera pair: optimal triangulation, and propagation of pixel covariances to 3D."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.compiled import inline, kernel
from rtdic.errors import CalibrationError
from rtdic.geometry.camera import Camera, require_finite_array, require_rotation

Vector3 = tuple[float, float, float]


class Triangulation(NamedTuple):
    position: Floats
    """(N, 3): mm in camera 1's frame. NaN where the rays intersect behind a camera."""
    covariance: Floats
    """(N, 3, 3): the covariance of each position, in mm^2."""
    epipolar: Floats
    """(N,): the signed distance, in camera 2's pixels, from each match to its epipolar line."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration of a stereo rig.

    A point X1 in camera 1's frame is `X2 = rotation @ X1 + translation` in camera 2's frame.

    Parameters
    ----------
    camera1, camera2 : Camera
        The intrinsic parameters of the cameras.
    rotation : array_like, shape (3, 3)
        The rotation R.
    translation : array_like, shape (3,)
        The translation T in mm, which must not be zero.
    image_size : tuple of 2 ints, optional
        The width and height in px of the calibration images, if known.
    """

    camera1: Camera
    camera2: Camera
    rotation: Floats
    translation: Floats
    image_size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rotation", require_rotation(self.rotation, "R"))
        object.__setattr__(self, "translation", require_finite_array(self.translation, (3,), "T"))
        if not self.translation.any():
            raise CalibrationError(
                "T is zero, so both cameras would have the same position. Give the translation in mm."
            )

    def project(self, points: Floats) -> tuple[Floats, Floats]:
        """Project points into both cameras.

        Parameters
        ----------
        points : ndarray, shape (..., 3)
            Positions in camera 1's frame, in mm.

        Returns
        -------
        pixels1, pixels2 : ndarray, shape (..., 2)
            x, y in px in each camera.
        """
        return self.camera1.project(points), self.camera2.project(points @ self.rotation.T + self.translation)

    def triangulate(
        self,
        pixels1: Floats,
        pixels2: Floats,
        covariance1: Floats | None = None,
        covariance2: Floats | None = None,
    ) -> Triangulation:
        """Find the 3D points with the smallest reprojection error.

        Parameters
        ----------
        pixels1, pixels2 : ndarray, shape (N, 2)
            The matching x, y in px in each camera.
        covariance1, covariance2 : ndarray, shape (N, 2, 2), optional
            The covariances of the pixels in px^2. None means the identity.

        Returns
        -------
        Triangulation
            The positions, their covariances and the epipolar errors.
        """

        def prepare_view(
            camera: Camera, pixels: Floats, covariance: Floats | None
        ) -> tuple[Floats, Floats, Floats]:
            pixel_covariance = np.tile(np.eye(2), (len(pixels), 1, 1)) if covariance is None else covariance
            return *camera.rays(pixels), np.array(pixel_covariance, np.float64, order="C")

        views = (
            prepare_view(self.camera1, pixels1, covariance1),
            prepare_view(self.camera2, pixels2, covariance2),
        )
        return Triangulation(*_triangulate_points(self.rotation, self.translation, *views))


@inline
def _dot(a: Vector3, b: Vector3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector3, b: Vector3) -> Vector3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _combine(a: Vector3, p: float, b: Vector3, q: float) -> Vector3:
    """Return the linear combination p a + q b."""
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@inline
def _compute_pixel_jacobian(
    axes: tuple[Vector3, Vector3, Vector3], ray: Vector3, depth: float, jacobian: Floats
) -> tuple[Vector3, Vector3]:
    """Return the rows of d pixel / d position, for a camera with `axes` and d ray / d pixel `jacobian`."""
    x = _combine(axes[0], 1.0, axes[2], -_dot(axes[0], ray))
    y = _combine(axes[1], 1.0, axes[2], -_dot(axes[1], ray))
    scale = 1 / (depth * (jacobian[0, 0] * jacobian[1, 1] - jacobian[0, 1] * jacobian[1, 0]))
    return _combine(x, jacobian[1, 1] * scale, y, -jacobian[0, 1] * scale), _combine(
        x, -jacobian[1, 0] * scale, y, jacobian[0, 0] * scale
    )


@inline
def _compute_steepest_direction(
    axes: tuple[Vector3, Vector3, Vector3], normal: Vector3, jacobian: Floats
) -> tuple[Vector3, float]:
    """Return the ray change that increases `normal . ray` fastest per pixel, and the squared slope."""
    x, y = _dot(axes[0], normal), _dot(axes[1], normal)
    slope_x = x * jacobian[0, 0] + y * jacobian[1, 0]
    slope_y = x * jacobian[0, 1] + y * jacobian[1, 1]
    change = _combine(
        axes[0],
        jacobian[0, 0] * slope_x + jacobian[0, 1] * slope_y,
        axes[1],
        jacobian[1, 0] * slope_x + jacobian[1, 1] * slope_y,
    )
    return change, slope_x * slope_x + slope_y * slope_y


@inline
def _propagate_element(row1: Vector3, row2: Vector3, x: Vector3, y: Vector3, covariance: Floats) -> float:
    """Return one camera's contribution to the covariance of two coordinates.

    `row1` and `row2` are rows of the normal matrix's adjugate, and `x` and `y` those of the pixel
    Jacobian.
    """
    a = _dot(row1, x)
    b = _dot(row1, y)
    c = _dot(row2, x)
    d = _dot(row2, y)
    return float(a * c * covariance[0, 0] + (a * d + b * c) * covariance[0, 1] + b * d * covariance[1, 1])


@kernel
def _triangulate_points(
    r: Floats, t: Floats, view1: tuple[Floats, Floats, Floats], view2: tuple[Floats, Floats, Floats]
) -> tuple[Floats, Floats, Floats]:
    """Move each pixel pair minimally onto an epipolar plane by Lindstrom's iteration, and intersect.

    Both views have equal weight, regardless of their sigmas. Weights that changed between frames would
    turn a constant calibration error into apparent motion.

    Parameters
    ----------
    r : ndarray, shape (3, 3)
        The rotation from camera 1's frame to camera 2's.
    t : ndarray, shape (3,)
        The translation, in mm.
    view1, view2 : tuple of ndarray, shapes (N, 2), (N, 2, 2) and (N, 2, 2)
        Each camera's rays, d ray / d pixel, and pixel covariances in px^2.

    Returns
    -------
    position, covariance, epipolar : ndarray
        See `Triangulation`.
    """
    rays1, jacobians1, covariances1 = view1
    rays2, jacobians2, covariances2 = view2
    point_count = len(rays1)
    position = np.full((point_count, 3), np.nan)
    covariance = np.full((point_count, 3, 3), np.nan)
    epipolar = np.empty(point_count)
    axes1 = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)  # all vectors are in camera 1's frame
    axes2 = (r[0, 0], r[0, 1], r[0, 2]), (r[1, 0], r[1, 1], r[1, 2]), (r[2, 0], r[2, 1], r[2, 2])
    baseline = _combine(_combine(axes2[0], t[0], axes2[1], t[1]), -1.0, axes2[2], -t[2])
    for i in range(point_count):
        j1, j2 = jacobians1[i], jacobians2[i]
        observed1 = rays1[i, 0], rays1[i, 1], 1.0
        observed2 = _combine(_combine(axes2[0], rays2[i, 0], axes2[1], rays2[i, 1]), 1.0, axes2[2], 1.0)
        coplanarity_error = _dot(observed2, _cross(baseline, observed1))
        ray1 = observed1
        ray2 = observed2
        for iteration in range(2):
            direction1, _ = _compute_steepest_direction(axes1, _cross(ray2, baseline), j1)
            direction2, slope = _compute_steepest_direction(axes2, _cross(baseline, ray1), j2)
            if iteration == 0:
                epipolar[i] = coplanarity_error / math.sqrt(slope)
            quadratic_term = _dot(direction2, _cross(baseline, direction1))
            half_linear_term = (
                _dot(direction2, _cross(baseline, observed1)) + _dot(observed2, _cross(baseline, direction1))
            ) / 2
            step_length = coplanarity_error / (
                half_linear_term
                + math.sqrt(half_linear_term * half_linear_term - quadratic_term * coplanarity_error)
            )
            ray1 = _combine(observed1, 1.0, direction1, -step_length)
            ray2 = _combine(observed2, 1.0, direction2, -step_length)
        normal = _cross(ray1, ray2)
        scale = 1 / _dot(normal, normal)
        depth1 = _dot(_cross(baseline, ray2), normal) * scale
        depth2 = _dot(_cross(baseline, ray1), normal) * scale
        if not (0 < depth1 < math.inf and depth2 > 0):
            continue
        x1, y1 = _compute_pixel_jacobian(axes1, ray1, depth1, j1)
        x2, y2 = _compute_pixel_jacobian(axes2, ray2, depth2, j2)
        # The rows of the normal matrix.
        n0 = _combine(_combine(x1, x1[0], y1, y1[0]), 1.0, _combine(x2, x2[0], y2, y2[0]), 1.0)
        n1 = _combine(_combine(x1, x1[1], y1, y1[1]), 1.0, _combine(x2, x2[1], y2, y2[1]), 1.0)
        n2 = _combine(_combine(x1, x1[2], y1, y1[2]), 1.0, _combine(x2, x2[2], y2, y2[2]), 1.0)
        adjugate = _cross(n1, n2), _cross(n2, n0), _cross(n0, n1)
        scale = 1 / _dot(n0, adjugate[0]) ** 2
        for a in range(3):
            position[i, a] = depth1 * ray1[a]
            for b in range(a + 1):
                first = _propagate_element(adjugate[a], adjugate[b], x1, y1, covariances1[i])
                second = _propagate_element(adjugate[a], adjugate[b], x2, y2, covariances2[i])
                covariance[i, a, b] = covariance[i, b, a] = (first + second) * scale
    return position, covariance, epipolar
