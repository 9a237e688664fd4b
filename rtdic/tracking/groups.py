"""3D motion from one camera, for groups of points that each move as a rigid body."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.errors import InputError
from rtdic.field import Field, Match
from rtdic.geometry.camera import Camera
from rtdic.geometry.uncertainty import compute_sigma, propagate_covariance
from rtdic.status import Status
from rtdic.tracking.group_flow import MIN_POINTS_FOR_CUBIC, TERM_POWERS, ReducedFlow, reduce_flow
from rtdic.tracking.group_motion import TRANSLATION_START, MotionEstimate, MotionProblem, estimate_motion

Length = tuple[Sequence[float], Sequence[float], float]

MIN_POINTS = 5
# All values here are empirical.
_MIN_WIDTH = 1.0  # px RMS from the points' best line, below which they are collinear
# Prior sigmas. Those of the shape are slopes, or depths relative to the group's size.
_MOTION_PRIOR = 10.0  # of rotation and translation, which leaves them unconstrained
_SLOPE_PRIOR = 0.55
_QUADRATIC_PRIOR = 0.13
_CUBIC_PRIOR = 0.07
_RELIEF_PRIOR = 0.25
# The relative distortion in the image's corner that the lens model omits.
_CALIBRATED_LENS_ERROR = 0.001
_UNCALIBRATED_LENS_ERROR = 0.007
# Errors in px that the tracker's sigma omits.
_POINT_FLOOR = 0.003  # of each point
_MODE_FLOOR = 0.0015  # of each smooth mode
_MOTION_FLOOR = 5e-5  # of each smooth mode, per px of motion
_MIN_INVERSE_DEPTH = 0.1  # limits the shape where its polynomial diverges outside the points
_MAX_SCATTER = 4.0  # sigmas
_MAX_OUTLIER_FRACTION = 0.25
_SHAPE_SAMPLE_COUNT = 32  # for the uncertainty of the scale


@dataclass(frozen=True, eq=False)
class Group:
    """Points that move as one rigid body, with either a `distance` or a `length` for scale."""

    indices: ArrayLike
    """The indices of the group's points among the tracker's points."""
    name: str = "group"
    distance: float | None = None
    """In mm in the reference, from the lens to the mean of the textured points, along the camera's axis."""
    length: Length | None = None
    """(x, y), (x, y), mm: two pixels of the reference that lie on the body, and how far apart they are."""

    def __post_init__(self) -> None:
        if (self.distance is None) == (self.length is None):
            raise InputError(f"Give {self.name!r} either a distance or a length.")
        if self.length is None:
            if not (isinstance(self.distance, Real) and 0 < self.distance < math.inf):
                raise InputError(
                    f"The distance of {self.name!r} must be a positive number of mm, not {self.distance!r}."
                )
            return
        try:
            first, second, mm = self.length
            ends = np.array([first, second], np.float64).reshape(2, 2)
            is_valid = 0 < mm < math.inf and 1 <= math.dist(*ends) < math.inf
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(
                f"The length of {self.name!r} must be two different pixels and the mm between them, "
                f"as in ((100, 50), (900, 50), 425), not {self.length!r}."
            )


class GroupSolver:
    """Computes 3D fields from one camera's matches. `overlap_factor` points share each matching error."""

    problem: str | None = None
    """Which groups had no value in the last frame although their points were found, and why."""

    def __init__(
        self, camera: Camera, points: ArrayLike, groups: Sequence[Group], overlap_factor: float = 1.0
    ) -> None:
        self._camera = camera
        reference_pixels = np.asarray(points, np.float64)
        self._bodies = [_Body(camera, reference_pixels, group, overlap_factor) for group in groups]
        if not groups:
            raise InputError("Give at least one group.")
        if np.bincount(np.concatenate([body.indices for body in self._bodies])).max() > 1:
            raise InputError("A point can be in only one group, and in it only once.")

    def solve(self, match: Match) -> Field:
        """Measure the next frame. `position` is the shape as estimated from this frame's parallax."""
        point_count = len(match.points)
        pixels = match.points + match.displacement
        status = np.full(point_count, Status.OUTSIDE_REGION, np.uint8)
        position, displacement = np.full((2, point_count, 3), np.nan)
        covariance = np.full((point_count, 3, 3), np.nan)
        problems = []
        rays, jacobians = self._camera.rays(pixels)
        ray_covariance = propagate_covariance(jacobians, match.covariance + _POINT_FLOOR**2 * np.eye(2))
        for body in self._bodies:
            indices = body.indices
            status[indices] = match.status[indices]
            is_in_view = np.isfinite(rays[indices, 0] + body.rays[:, 0])
            status[indices[match.valid[indices] & ~is_in_view]] = Status.OUT_OF_VIEW
            valid_indices = (status[indices] == Status.VALID).nonzero()[0]
            if not body.has_textured_basis and len(valid_indices) >= MIN_POINTS:
                # A grid may extend far beyond the body, onto untextured background.
                body.fit_basis(np.isin(status[indices], _TEXTURED) & np.isfinite(body.rays[:, 0]))
                body.has_textured_basis = True
            outcome = body.estimate_displacement(
                valid_indices, rays[indices[valid_indices]], ray_covariance[indices[valid_indices]]
            )
            if isinstance(outcome, Status):
                status[indices[valid_indices]] = outcome
                if len(valid_indices):
                    problems.append(f"The group {body.group.name!r} {_REASONS[outcome]}.")
            else:
                is_inlier, body_displacement, body_covariance = outcome
                status[indices[valid_indices[~is_inlier]]] = Status.MISMATCH
                inliers = indices[valid_indices[is_inlier]]
                displacement[inliers] = body_displacement[is_inlier]
                covariance[inliers] = body_covariance[is_inlier]
            position[indices] = body.position
        self.problem = " ".join(problems) or None
        valid = status == Status.VALID
        return Field(
            points=match.points,
            position=position,
            pixels=np.where(valid[:, None], pixels, np.nan),
            displacement=displacement,
            sigma=compute_sigma(covariance),
            covariance=covariance,
            status=status,
            zncc=np.where(valid, match.zncc, np.nan),
            unit="mm",
        )


_TEXTURED = (Status.VALID, Status.LOST, Status.MISMATCH)
_REASONS = {
    Status.NOT_RIGID: "has deformed, and one camera cannot distinguish that from depth",
    Status.LOST: f"needs at least {MIN_POINTS} valid points that are not in a line",
}


class _Body:
    """The motion model of one group. See `group_flow` for terms, and `group_motion` for states."""

    def __init__(self, camera: Camera, points: Floats, group: Group, overlap_factor: float) -> None:
        self.group = group
        self.indices = np.asarray(group.indices)
        self._overlap_factor = max(overlap_factor, 1.0)
        if not (self.indices.ndim == 1 and self.indices.size and self.indices.dtype.kind in "iu"):
            raise InputError(f"The group {group.name!r} needs a list of the indices of its points.")
        if not 0 <= self.indices.min() <= self.indices.max() < len(points):
            raise InputError(f"The indices of {group.name!r} must be from 0 to {len(points) - 1}.")
        self.rays = camera.rays(points[self.indices])[0]
        self._pixel_size = 1 / camera.focal_length
        self._ends = camera.rays(np.reshape(group.length[:2] if group.length else [], (-1, 2)))[0]
        is_calibrated = np.isfinite(self.rays[:, 0])
        if not (is_calibrated.any() and np.isfinite(self._ends).all()):
            raise InputError(
                f"The group {group.name!r} lies beyond the part of the image that is calibrated."
            )

        self.indices = self.indices.astype(int)
        self._camera = camera
        self.has_textured_basis = False
        self.fit_basis(is_calibrated)

    def fit_basis(self, is_on_body: Booleans) -> None:
        """Fit the terms and the prior to the points that `is_on_body` marks."""
        camera = self._camera
        self._is_on_body = is_on_body
        body_rays = self.rays[is_on_body]
        self._centre = body_rays.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(body_rays.T, bias=True) + self._pixel_size**2 * np.eye(2))
        sizes = np.sqrt(variances)
        self._axes = axes * sizes
        self._means = np.zeros(len(TERM_POWERS))
        self._means[1:] = self._evaluate_terms(body_rays).mean(axis=0)[1:]
        self._terms = self._evaluate_terms(self.rays)
        self._identity_warp = np.zeros((3, len(TERM_POWERS) + 1))
        self._identity_warp[:, 0] = (*self._centre, 1)
        self._identity_warp[:2, 1:3] = self._axes

        corner = max(math.hypot(*camera.matrix[:2, 2]) * self._pixel_size, np.hypot(*body_rays.T).max())
        self._lens_sigma = (
            _CALIBRATED_LENS_ERROR if camera.distortion.any() else _UNCALIBRATED_LENS_ERROR
        ) / corner**2
        degrees = TERM_POWERS[1:].sum(axis=1)
        widths = np.where(TERM_POWERS[1:, 1], sizes[1], sizes[0])
        shape = widths * np.array([0, _SLOPE_PRIOR, _QUADRATIC_PRIOR, _CUBIC_PRIOR])[degrees]
        self._prior = np.array([*[_MOTION_PRIOR] * 6, self._lens_sigma, *shape, _RELIEF_PRIOR * sizes[1]])
        self._state: Floats = np.zeros(len(self._prior))
        self._set_shape(
            np.column_stack([self._terms, np.zeros(len(self.rays))]), np.eye(len(TERM_POWERS) + 1)[0]
        )

    def _evaluate_terms(self, rays: Floats) -> Floats:
        local = np.linalg.inv(self._axes) @ (rays - self._centre).T
        across, along = (np.vander(coordinate, 4, increasing=True) for coordinate in local)
        return np.asarray(across[:, TERM_POWERS[:, 0]] * along[:, TERM_POWERS[:, 1]] - self._means)

    def estimate_displacement(
        self, valid_indices: Integers, rays: Floats, ray_covariance: Floats
    ) -> tuple[Booleans, Floats, Floats] | Status:
        """Return the inlier mask, displacement in mm and covariance of the points, or a failure status."""
        reference_rays = self.rays[valid_indices]
        if not self._spans_area(reference_rays):
            return Status.LOST
        noise_floor = math.hypot(
            _MODE_FLOOR * self._pixel_size, _MOTION_FLOOR * np.median(np.hypot(*(rays - reference_rays).T))
        )
        weights = _compute_whitening(ray_covariance)
        # Outliers with a common error resemble relief. If no motion fits that relief, retry without it.
        for allows_relief in (True, False) if len(valid_indices) >= MIN_POINTS_FOR_CUBIC else (False, True):
            flow = reduce_flow(
                reference_rays,
                rays,
                weights,
                self._terms[valid_indices],
                self._overlap_factor,
                noise_floor,
                allows_relief,
            )
            if flow.scatter < _MAX_SCATTER and np.mean(~flow.is_inlier) <= _MAX_OUTLIER_FRACTION:
                if not self._spans_area(reference_rays[flow.is_inlier]):
                    return Status.LOST
                motion = estimate_motion(
                    MotionProblem(flow.residual_matrix, self._identity_warp, self._prior), self._state
                )
                result = (
                    self._propagate_to_points(valid_indices, flow, motion, ray_covariance) if motion else None
                )
                if motion and result:
                    self._state = motion.state
                    return result
            if len(valid_indices) >= MIN_POINTS_FOR_CUBIC and not flow.relief.any():
                break
        return Status.NOT_RIGID

    def _spans_area(self, rays: Floats) -> bool:
        """Return whether there are enough `rays`, and they are not collinear."""
        return len(rays) >= MIN_POINTS and bool(
            np.linalg.eigvalsh(np.cov(rays.T))[0] > (_MIN_WIDTH * self._pixel_size) ** 2
        )

    def _set_shape(self, terms: Floats, shape: Floats) -> float:
        """Set the reference shape, and return the scale in mm per unit of length."""
        scale = float(self._compute_scales(terms, shape[None])[0])
        depths = scale / np.maximum(terms @ shape, _MIN_INVERSE_DEPTH)
        self.position = np.column_stack([self.rays, np.ones(len(terms))]) * depths[:, None]
        return scale

    def _compute_scales(self, terms: Floats, shapes: Floats) -> Floats:
        """Return the scale in mm per unit of length, for each of `shapes`."""
        if self.group.length is None:
            depths = 1 / np.maximum(terms[self._is_on_body] @ shapes.T, _MIN_INVERSE_DEPTH)
            return np.asarray(self.group.distance / depths.mean(axis=0))
        nearest = np.nanargmin(np.linalg.norm(self.rays - self._ends[:, None], axis=2), axis=1)
        # The ends may lie beyond the points, where a cubic would diverge.
        ends = np.column_stack([self._evaluate_terms(self._ends)[:, :3], terms[nearest, 3:]])
        first, second = (
            np.c_[self._ends, [1, 1]][:, None] / np.maximum(ends @ shapes.T, _MIN_INVERSE_DEPTH)[:, :, None]
        )
        return np.asarray(self.group.length[2] / np.linalg.norm(first - second, axis=1))

    def _propagate_to_points(
        self, valid_indices: Integers, flow: ReducedFlow, motion: MotionEstimate, ray_covariance: Floats
    ) -> tuple[Booleans, Floats, Floats] | None:
        """Evaluate the warp at the points. Return None if the shape puts a point behind the camera."""
        all_terms = np.column_stack([self._terms, np.zeros(len(self.rays))])
        all_terms[valid_indices, -1] = flow.relief
        term_count = self._identity_warp.shape[1]
        terms = all_terms[valid_indices]
        shape = motion.summary[3]
        inverse_depth = terms @ shape
        if inverse_depth.min() <= 0:
            return None
        scale = self._set_shape(all_terms, shape)
        body_displacement = terms @ (motion.summary[:3] - self._identity_warp).T / inverse_depth[:, None]

        blocks = (
            terms @ motion.covariance.reshape(4, term_count, -1).transpose(1, 0, 2).reshape(term_count, -1)
        ).reshape(-1, 16, term_count)
        joint = (blocks @ terms[:, :, None]).reshape(-1, 4, 4)
        jacobian = np.concatenate(
            [np.broadcast_to(np.eye(3), (len(body_displacement), 3, 3)), -body_displacement[:, :, None]],
            axis=2,
        )
        covariance = jacobian @ joint @ jacobian.mT / inverse_depth[:, None, None] ** 2

        values, vectors = np.linalg.eigh(motion.covariance[-term_count:, -term_count:])
        shape_samples = (
            np.random.default_rng(0).standard_normal((_SHAPE_SAMPLE_COUNT, term_count))
            @ (vectors * np.sqrt(np.abs(values))).T
        )
        # The scale depends on the shape only if it comes from a length, which the shape foreshortens.
        scale_variance = (
            np.mean((self._compute_scales(all_terms, shape + shape_samples) / scale - 1) ** 2)
            if self.group.length
            else 0.0
        )
        scale_variance = (
            scale_variance + (2 * self._lens_sigma * np.sum(self.rays[valid_indices] ** 2, axis=1)) ** 2
        )
        covariance += (
            scale_variance[:, None, None] * body_displacement[:, :, None] * body_displacement[:, None]
        )
        # A rotation moves a point in proportion to its depth, which is uncertain where parallax is small.
        rotation = motion.state[:TRANSLATION_START]
        translation = motion.state[TRANSLATION_START : TRANSLATION_START + 3]
        parallax = np.sum(
            (translation - np.cross(rotation, self._identity_warp[:, 0]))[:2] ** 2
        ) / ray_covariance.trace(axis1=1, axis2=2)
        relief_error = (
            np.cross(rotation, self.position[valid_indices] / scale)
            / np.sqrt(self._prior[-1] ** -2 + parallax)[:, None]
        )
        covariance += relief_error[:, :, None] * relief_error[:, None]
        covariance[:, :2, :2] += (_POINT_FLOOR * self._pixel_size) ** 2 * np.eye(2)
        return flow.is_inlier, scale * body_displacement, scale**2 * covariance


def _compute_whitening(covariance: Floats) -> Floats:
    """Return the inverse Cholesky factors of (N, 2, 2) covariances, many times faster than LAPACK."""
    xx, xy, yy = covariance[:, 0, 0], covariance[:, 0, 1], covariance[:, 1, 1]
    weights = np.zeros_like(covariance)
    weights[:, 0, 0] = xx**-0.5
    weights[:, 1, 1] = (yy - xy**2 / xx) ** -0.5
    weights[:, 1, 0] = -xy / xx * weights[:, 1, 1]
    return weights
