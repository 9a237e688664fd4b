"""Camera motion compensation: estimation and removal of shake and drift, from points that do not move.

The motion is modelled as a rotation about the projection centre. A translation of the camera is therefore
removed only to the extent that the fixed points are at the same distance as the specimen.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.compiled import kernel
from rtdic.correlation.layout import Layout
from rtdic.errors import InputError
from rtdic.field import Match
from rtdic.geometry.camera import Camera
from rtdic.status import Status

# All values here are empirical.
_MIN_FIXED_POINTS = 3
_MIN_VALID_FRACTION = 0.25  # of the largest number of fixed points that were valid in one frame
_MAX_SAMPLE_SIZE = 150  # fixed points in the fit
_MAX_EXCESS_RESIDUAL = 0.3  # px by which the median residual of the fit may exceed the noise
_MIN_VARIANCE = 1e-6  # px squared, added to each point's variance
_MAX_ITERATIONS = 12
_OUTLIER_FACTOR = 12  # on the median squared residual, or on the point's variance if that is larger
_CONVERGED_CHI_SQUARE = 0.01  # the predicted decrease of chi-square at which the iteration stops
_REGULARISATION = 1e-3  # added to the diagonal of the normal matrix
_CELLS_PER_SUBSET = 7  # the resolution at which subset overlap is counted
_MAX_COORDINATE = 2**14  # px, which limits the size of the overlap raster

UNKNOWN_MOTION_MESSAGE = (
    "Too few points of the fixed regions are valid and at rest, so the cameras' motion is not known."
)


def compute_rotation_jacobian(camera: Camera, pixels: Floats) -> Floats:
    """Return (N, 2, 3): the motion of `pixels` in px per radian about the camera's x, y and z axes."""
    rays, ray_jacobians = camera.rays(pixels)
    x, y = rays.T
    ray_by_angle = np.array([[-x * y, 1 + x * x, -y], [-1 - y * y, x * y, x]]).transpose(2, 0, 1)
    invertible_jacobians = np.nan_to_num(ray_jacobians, nan=0) + 1e-30 * np.eye(2)
    return np.asarray(np.nan_to_num(np.linalg.solve(invertible_jacobians, ray_by_angle)))


def compute_overlap_factor(layout: Layout, indices: Integers) -> float:
    """Return how many of the points at `indices` share one error because their subsets overlap.

    In a regular grid of overlapping subsets, this is (subset width / step) squared.
    """
    points = layout.anchors[indices]
    width = float(np.median(layout.sizes[indices]))
    cells = np.rint(np.clip(points, 0, _MAX_COORDINATE) * _CELLS_PER_SUBSET / width).astype(int)
    margin = _CELLS_PER_SUBSET // 2
    x, y = (cells - cells.min(axis=0) + margin).T
    centre_counts = np.zeros((y.max() + margin + 1, x.max() + margin + 1), np.float32)
    np.add.at(centre_counts, (y, x), 1)
    window = (_CELLS_PER_SUBSET, _CELLS_PER_SUBSET)
    coverage = cv2.boxFilter(centre_counts, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    return float(np.sum(coverage**2) / np.sum(coverage))


def sample_indices(mask: Booleans, max_count: int) -> Integers:
    """Return the sorted indices at which `mask` is true, or a repeatable sample of `max_count` of them."""
    indices = np.flatnonzero(mask)
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))


def validate_fixed_mask(fixed: ArrayLike | None, point_count: int) -> Booleans | None:
    """Return a tracker's argument `fixed` as an array, or raise `InputError`."""
    if fixed is None:
        return None
    mask = np.asarray(fixed)
    if mask.dtype != bool or mask.shape != (point_count,) or mask.sum() < _MIN_FIXED_POINTS:
        raise InputError(
            f"fixed must be true or false for each point, and true for at least {_MIN_FIXED_POINTS}. "
            f"It has shape {mask.shape} and type {mask.dtype}, and there are {point_count} points."
        )
    return mask


class RotationEstimate(NamedTuple):
    rotation: Floats
    """(3, 3): maps a ray of the current frame to the ray of the same point in the reference."""
    covariance: Floats
    """(3, 3): of the rotation's three angles, in radians squared."""


class MotionCompensator:
    """Estimates one camera's rotation since the reference, and removes it from the matches.

    `layout` is in this camera's image, and `is_fixed` (N,) marks the points that do not move.
    """

    def __init__(self, camera: Camera, layout: Layout, is_fixed: Booleans) -> None:
        self._camera = camera
        self._sample = sample_indices(is_fixed & (layout.points[:, 0] >= 0), _MAX_SAMPLE_SIZE)
        if len(self._sample) < _MIN_FIXED_POINTS:
            raise InputError("The fixed regions hold too few points that can be measured in every camera.")
        self.rotation_jacobian = compute_rotation_jacobian(camera, layout.points)
        self._overlap_factor = compute_overlap_factor(layout, self._sample)
        self._reference_rays, ray_jacobians = camera.rays(layout.points[self._sample])
        self._pixel_jacobians = np.linalg.inv(ray_jacobians)
        self._rotation: Floats = np.eye(3)
        self._max_valid_count = 0

    def estimate_rotation(self, match: Match) -> RotationEstimate | None:
        """Return None if too few fixed points are valid, or if no rotation fits them."""
        valid = np.flatnonzero(match.status[self._sample] == Status.VALID.value)
        self._max_valid_count = max(self._max_valid_count, len(valid))
        if len(valid) < max(_MIN_FIXED_POINTS, _MIN_VALID_FRACTION * self._max_valid_count):
            return None
        indices = self._sample[valid]
        rays = self._camera.rays(match.points[indices] + match.displacement[indices])[0]
        variances = (match.covariance[indices, 0, 0] + match.covariance[indices, 1, 1]) / 2 + _MIN_VARIANCE
        rotation, normal_matrix, excess_residual, reduced_chi_square = _fit_rotation(
            self._rotation,
            rays,
            self._reference_rays[valid],
            self._pixel_jacobians[valid],
            self.rotation_jacobian[indices],
            variances,
        )
        if not excess_residual < _MAX_EXCESS_RESIDUAL:
            return None
        self._rotation = rotation
        covariance = np.linalg.inv(normal_matrix + _REGULARISATION * np.eye(3))
        return RotationEstimate(rotation, covariance * self._overlap_factor * max(reduced_chi_square, 1))

    def remove_rotation(self, match: Match, estimate: RotationEstimate | None) -> Match:
        """Return `match` as a stationary camera would measure it, without the covariance of `estimate`.

        If `estimate` is None, all valid points become `CAMERA_MOVED`.
        """
        if estimate is None:
            return replace(
                match,
                status=np.where(match.valid, np.uint8(Status.CAMERA_MOVED), match.status),
                displacement=match.displacement * np.nan,
                sigma=match.sigma * np.nan,
                covariance=match.covariance * np.nan,
                zncc=match.zncc * np.nan,
            )
        rays = self._camera.rays(match.points + match.displacement)[0]
        pixels = self._camera.project(rays @ estimate.rotation[:, :2].T + estimate.rotation[:, 2])
        return replace(match, displacement=pixels - match.points)


@kernel
def compose_rotation(rotation: Floats, angles: Floats) -> Floats:
    """Apply a further small rotation, by Cayley's formula.

    Parameters
    ----------
    rotation : ndarray, shape (3, 3)
    angles : ndarray, shape (3,)
        The further rotation about x, y and z, in radians.

    Returns
    -------
    ndarray, shape (3, 3)
    """
    x, y, z = angles
    cross = np.array(((0, -z, y), (z, 0, -x), (-y, x, 0.0)))
    return np.asarray(rotation + (cross + cross @ cross / 2) @ rotation / (1 + (x * x + y * y + z * z) / 4))


@kernel
def _fit_rotation(
    rotation: Floats,
    rays: Floats,
    reference_rays: Floats,
    pixel_jacobians: Floats,
    rotation_jacobians: Floats,
    variances: Floats,
) -> tuple[Floats, Floats, float, float]:
    """Fit the rotation from `rays` to `reference_rays` by Gauss-Newton iteration, with outlier rejection.

    Parameters
    ----------
    rotation : ndarray, shape (3, 3)
        The initial guess.
    rays, reference_rays : ndarray, shape (N, 2)
        Normalised image coordinates, in the current frame and in the reference.
    pixel_jacobians : ndarray, shape (N, 2, 2)
        The derivatives of px by normalised image coordinates.
    rotation_jacobians : ndarray, shape (N, 2, 3)
        In px per radian.
    variances : ndarray, shape (N,)
        In px squared.

    Returns
    -------
    rotation : ndarray, shape (3, 3)
    normal_matrix : ndarray, shape (3, 3)
    excess_residual : float
        The median residual minus three times the noise, in px.
    reduced_chi_square : float
        The inliers' chi-square per degree of freedom.
    """
    is_inlier, squared_residuals = np.ones(len(rays), np.bool_), np.zeros(len(rays))
    for _ in range(_MAX_ITERATIONS):
        normal_matrix, gradient = np.zeros((3, 3)), np.zeros(3)
        for k, (x, y) in enumerate(rays):
            depth, weight, squared_residuals[k] = (
                rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2],
                is_inlier[k] / variances[k],
                0.0,
            )
            error_x = (
                reference_rays[k, 0] - (rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2]) / depth
            )
            error_y = (
                reference_rays[k, 1] - (rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2]) / depth
            )
            for axis in range(2):
                residual = pixel_jacobians[k, axis, 0] * error_x + pixel_jacobians[k, axis, 1] * error_y
                squared_residuals[k] += residual * residual
                for a in range(3):
                    gradient[a] += weight * rotation_jacobians[k, axis, a] * residual
                    for b in range(3):
                        normal_matrix[a, b] += (
                            weight * rotation_jacobians[k, axis, a] * rotation_jacobians[k, axis, b]
                        )
        step = np.linalg.solve(normal_matrix + _REGULARISATION * np.eye(3), gradient)
        rotation, median_square, was_inlier = (
            compose_rotation(rotation, step),
            np.median(squared_residuals),
            is_inlier,
        )
        is_inlier = squared_residuals < _OUTLIER_FACTOR * np.maximum(median_square, variances)
        if step @ gradient < _CONVERGED_CHI_SQUARE and np.array_equal(is_inlier, was_inlier):
            break
    reduced_chi_square = np.sum(squared_residuals * is_inlier / variances) / max(
        2 * int(is_inlier.sum()) - 3, 1
    )
    return rotation, normal_matrix, np.sqrt(median_square) - 3 * np.sqrt(variances.mean()), reduced_chi_square
