"""A pinhole camera model with skew and all of OpenCV's distortion terms."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Floats
from rtdic.compiled import inline, kernel
from rtdic.errors import CalibrationError

Matrix2x2 = tuple[float, float, float, float]
"""A 2 x 2 matrix in row-major order."""

_ROTATION_TOLERANCE = 1e-3  # of the singular values; allows for a matrix printed with few digits
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-6  # the error after a smaller step is about the square of this value


def require_finite_array(value: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    """Convert a calibration value to a finite float64 array of `shape`, or raise `CalibrationError`.

    A vector may be given as a row or a column. The shape (-1,) accepts any length. `name` is for the
    message.
    """
    try:
        array = np.array(value, np.float64)
        array = array.reshape(shape) if len(shape) == 1 else array
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if not np.isfinite(array).all() or (array.shape != shape and shape != (-1,)):
        size = "a list of" if shape == (-1,) else " x ".join(map(str, shape))
        raise CalibrationError(f"{name} must be {size} finite numbers.")
    return array


def require_rotation(value: ArrayLike, name: str) -> Floats:
    """Return the rotation nearest to a rounded (3, 3) matrix, or raise `CalibrationError` with `name`."""
    matrix = require_finite_array(value, (3, 3), name)
    left, singular_values, right = np.linalg.svd(matrix)
    if np.abs(singular_values - 1).max() > _ROTATION_TOLERANCE or np.linalg.det(matrix) < 0:
        raise CalibrationError(
            f"{name} is not a rotation matrix: it must be orthonormal with determinant 1, "
            f"but is {matrix.tolist()}."
        )
    return np.asarray(left @ right)


@dataclass(frozen=True, eq=False)
class Camera:
    """The intrinsic parameters of a camera. A *ray* is (x / z, y / z) of a point in the camera's frame.

    Parameters
    ----------
    matrix : array_like, shape (3, 3)
        The camera matrix K in px, with the skew in element [0, 1].
    distortion : array_like, optional
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tau_x, tau_y, as in OpenCV. Omitted trailing terms
        are zero.
    """

    matrix: Floats
    distortion: Floats = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        matrix = require_finite_array(self.matrix, (3, 3), "The camera matrix")
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[1, 0] != 0 or matrix[2].tolist() != [0, 0, 1]:
            raise CalibrationError(
                "The camera matrix must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0, "
                f"not {matrix.tolist()}."
            )
        coefficients = require_finite_array(self.distortion, (-1,), "The distortion")
        if len(coefficients) not in (0, 1, 2, 4, 5, 8, 12, 14):
            raise CalibrationError(
                f"The distortion has {len(coefficients)} terms, but OpenCV's models have 4, 5, 8, 12 or 14."
            )
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "distortion", np.pad(coefficients, (0, 14 - len(coefficients))))

    @cached_property
    def _sensor_homography(self) -> Floats:
        """The homography from a distorted ray to its pixel: the sensor tilt, followed by K."""
        cos_x, cos_y = np.cos(self.distortion[12:])
        sin_x, sin_y = np.sin(self.distortion[12:])
        return np.asarray(
            self.matrix @ [[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]]
        )

    @cached_property
    def _inverse_sensor_homography(self) -> Floats:
        return np.asarray(np.linalg.inv(self._sensor_homography))

    @property
    def focal_length(self) -> float:
        """The geometric mean of fx and fy, in px."""
        return float(np.sqrt(self.matrix[0, 0] * self.matrix[1, 1]))

    def project(self, points: ArrayLike) -> Floats:
        """Project points to pixels.

        Parameters
        ----------
        points : array_like, shape (..., 3)
            Positions in the camera's frame, in any length unit.

        Returns
        -------
        ndarray, shape (..., 2)
            x, y in px. NaN behind the camera, and where the distortion model is not invertible.
        """
        points = np.asarray(points, np.float64)
        pixels = _project_points(
            self._sensor_homography, self.distortion, np.array(points.reshape(-1, 3), order="C")
        )
        return pixels.reshape(*points.shape[:-1], 2)

    def rays(self, pixels: ArrayLike) -> tuple[Floats, Floats]:
        """Convert pixels to undistorted rays.

        Parameters
        ----------
        pixels : ndarray, shape (N, 2)
            Image coordinates x, y in px.

        Returns
        -------
        rays : ndarray, shape (N, 2)
            x / z and y / z. NaN where the distortion model has no inverse.
        jacobians : ndarray, shape (N, 2, 2)
            The derivative of each ray with respect to its pixel, in 1/px.
        """
        return _undistort_pixels(
            self._inverse_sensor_homography, self.distortion, np.array(pixels, np.float64, order="C")
        )


@inline
def _distort_ray(k: Floats, x: float, y: float) -> tuple[float, float, Matrix2x2]:
    """Apply the distortion coefficients `k` to the ray (x, y). Return the result and its Jacobian."""
    r2 = x * x + y * y
    inverse_denominator = 1 / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))
    radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) * inverse_denominator
    slope = (
        k[0] + r2 * (2 * k[1] + r2 * 3 * k[4]) - radial * (k[5] + r2 * (2 * k[6] + r2 * 3 * k[7]))
    ) * inverse_denominator
    common = radial + 2 * k[2] * y + 2 * k[3] * x
    x_factor = 2 * (x * slope + k[3] + k[8] + 2 * r2 * k[9])
    y_factor = 2 * (y * slope + k[2] + k[10] + 2 * r2 * k[11])
    return (
        x * common + r2 * (k[3] + k[8] + r2 * k[9]),
        y * common + r2 * (k[2] + k[10] + r2 * k[11]),
        (
            common + x * (2 * k[3] + x_factor),
            2 * k[2] * x + y * x_factor,
            2 * k[3] * y + x * y_factor,
            common + y * (2 * k[2] + y_factor),
        ),
    )


@inline
def _is_invertible(jacobian: Matrix2x2) -> bool:
    """Return whether the distortion preserves orientation at a ray with this Jacobian."""
    return jacobian[0] > 0 and jacobian[0] * jacobian[3] - jacobian[1] * jacobian[2] > 0


@inline
def _apply_homography(h: Floats, x: float, y: float) -> tuple[float, float, Matrix2x2]:
    """Apply the homography `h` to (x, y). Return the result and its Jacobian."""
    w = 1 / (h[2, 0] * x + h[2, 1] * y + h[2, 2])
    u = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) * w
    v = (h[1, 0] * x + h[1, 1] * y + h[1, 2]) * w
    u_row = (h[0, 0] - u * h[2, 0], h[0, 1] - u * h[2, 1])
    v_row = (h[1, 0] - v * h[2, 0], h[1, 1] - v * h[2, 1])
    return u, v, (u_row[0] * w, u_row[1] * w, v_row[0] * w, v_row[1] * w)


@kernel
def _project_points(homography: Floats, coefficients: Floats, points: Floats) -> Floats:
    """Distort and project points.

    Parameters
    ----------
    homography : ndarray, shape (3, 3)
        The mapping from distorted rays to pixels.
    coefficients : ndarray, shape (14,)
        The distortion coefficients.
    points : ndarray, shape (N, 3)
        Positions in the camera's frame.

    Returns
    -------
    ndarray, shape (N, 2)
        x, y in px, or NaN.
    """
    pixels = np.full((len(points), 2), np.nan)
    for i in range(len(points)):
        x, y, jacobian = _distort_ray(coefficients, points[i, 0] / points[i, 2], points[i, 1] / points[i, 2])
        if points[i, 2] > 0 and _is_invertible(jacobian):
            pixels[i, 0], pixels[i, 1], _ = _apply_homography(homography, x, y)
    return pixels


@kernel
def _undistort_pixels(
    inverse_homography: Floats, coefficients: Floats, pixels: Floats
) -> tuple[Floats, Floats]:
    """Invert the distortion by Newton's method.

    Parameters
    ----------
    inverse_homography : ndarray, shape (3, 3)
        The mapping from pixels to distorted rays.
    coefficients : ndarray, shape (14,)
        The distortion coefficients.
    pixels : ndarray, shape (N, 2)
        Image coordinates x, y in px.

    Returns
    -------
    rays, jacobians : ndarray, shapes (N, 2) and (N, 2, 2)
        See `Camera.rays`.
    """
    rays = np.full((len(pixels), 2), np.nan)
    jacobians = np.full((len(pixels), 2, 2), np.nan)
    for i in range(len(pixels)):
        target_x, target_y, m = _apply_homography(inverse_homography, pixels[i, 0], pixels[i, 1])
        x, y = target_x, target_y
        for _ in range(_MAX_NEWTON_STEPS):
            u, v, j = _distort_ray(coefficients, x, y)
            if not _is_invertible(j):
                break
            scale = 1 / (j[0] * j[3] - j[1] * j[2])
            a = j[3] * scale
            b = -j[1] * scale
            c = -j[2] * scale
            d = j[0] * scale
            step_x = a * (target_x - u) + b * (target_y - v)
            step_y = c * (target_x - u) + d * (target_y - v)
            x, y = x + step_x, y + step_y
            if abs(step_x) + abs(step_y) < _NEWTON_TOLERANCE:
                rays[i, 0] = x
                rays[i, 1] = y
                jacobians[i, 0, 0] = a * m[0] + b * m[2]
                jacobians[i, 0, 1] = a * m[1] + b * m[3]
                jacobians[i, 1, 0] = c * m[0] + d * m[2]
                jacobians[i, 1, 1] = c * m[1] + d * m[3]
                break
    return rays, jacobians
