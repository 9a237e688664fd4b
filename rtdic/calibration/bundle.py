"""Bundle adjustment by Levenberg-Marquardt. The Schur complement eliminates the target's points."""

from dataclasses import dataclass, replace

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.calibration.model import CAMERA_PARAMETER_COUNT, LENS_TERM_COUNT, LENS_TERMS, Model, is_observed

RIGID_SIGMA = 1e-7
"""The `point_sigma`, in mm, that holds a target at its nominal shape."""
_CAUCHY_SCALE = 6.0  # the residual at which a point has half its weight, in units of the noise. Empirical
_MIN_NOISE = 0.002  # px, empirical
_UNPROJECTABLE_PIXEL = 1e4  # px: the coordinate given to a point that the model cannot project
_COST_TOLERANCE = 0.5  # a smaller decrease of chi-square moves no parameter by a standard deviation
# The limits of the iteration are empirical.
_MAX_ITERATIONS = 40
_INITIAL_DAMPING = 1e-9
_MIN_DAMPING = 1e-12
_MAX_DAMPING = 1e3
_DAMPING_FACTOR = 30
# The decentring terms of a long lens correlate strongly with its principal point. Fixing them at zero would
# bias that point and understate its uncertainty. So they are fitted, with a prior of the size of real lenses.
_DECENTRING_SIGMA = 1e-3
_LENS_PRIOR_WEIGHTS = np.isin(LENS_TERMS, ["p1", "p2", "s1", "s2", "s3", "s4"]) / _DECENTRING_SIGMA**2


@dataclass(frozen=True, eq=False)
class Problem:
    """The observations and priors of a bundle adjustment."""

    pixels: Floats
    nominal_points: Floats
    """(P, 3) in mm: the designed positions of the points. They define the target's frame and its scale."""
    terms: frozenset[str]
    """The lens terms that are fitted."""
    noise: float = 1.0
    """The standard deviation of one pixel coordinate, in px."""
    point_sigma: tuple[float, float, float] = (RIGID_SIGMA, RIGID_SIGMA, RIGID_SIGMA)
    """The prior standard deviation of the points about `nominal_points`, along x, y and z, in mm."""

    def compute_residuals(self, model: Model) -> Floats:
        projected = np.nan_to_num(model.project(), nan=_UNPROJECTABLE_PIXEL)
        return np.where(is_observed(self.pixels)[..., None], self.pixels - projected, np.nan)

    def compute_cost(self, model: Model) -> float:
        """Chi-square, with the Cauchy loss for the pixel residuals."""
        squares = np.nansum(self.compute_residuals(model) ** 2, axis=-1) / (_CAUCHY_SCALE * self.noise) ** 2
        point_prior = np.sum(((model.points - self.nominal_points) / self.point_sigma) ** 2)
        lens_prior = np.sum(_LENS_PRIOR_WEIGHTS * model.lenses**2)
        return float(_CAUCHY_SCALE**2 * np.log1p(squares).sum() + (point_prior + lens_prior))

    def update_noise(self, model: Model) -> "Problem":
        """Return a copy whose `noise` is estimated from the residuals of `model`."""
        median = np.nanmedian(np.linalg.norm(self.compute_residuals(model), axis=-1))
        noise = float(median / np.sqrt(np.log(4)))  # the median of a Rayleigh distribution
        return replace(self, noise=max(noise, _MIN_NOISE))

    def get_free_mask(self) -> Booleans:
        """Which of the camera and pose parameters are fitted."""
        view_count, camera_count = self.pixels.shape[:2]
        camera_mask = np.ones((camera_count, CAMERA_PARAMETER_COUNT), bool)
        camera_mask[:, :LENS_TERM_COUNT] = [term in self.terms for term in LENS_TERMS]
        camera_mask[0, LENS_TERM_COUNT:] = False  # camera 1 defines the frame
        return np.concatenate([camera_mask.ravel(), np.ones(6 * view_count, bool)])


class NormalEquations:
    """The normal equations about a model: `matrix @ step = rhs`, after the points have been eliminated."""

    def __init__(self, problem: Problem, model: Model) -> None:
        view_count, camera_count, point_count = problem.pixels.shape[:3]
        self._problem = problem
        self._model = model
        self._first_pose_index = CAMERA_PARAMETER_COUNT * camera_count
        size = self._first_pose_index + 6 * view_count
        residuals = np.nan_to_num(problem.compute_residuals(model))
        squares = np.sum(residuals**2, axis=-1) / _CAUCHY_SCALE**2
        root_weights = (is_observed(problem.pixels) / np.sqrt(problem.noise**2 + squares))[..., None]

        matrix = np.zeros((size, size))
        coupling = np.zeros((size, point_count, 3))
        point_blocks = np.tile(np.diag(np.power(problem.point_sigma, -2)), (point_count, 1, 1))
        # Each view's contribution to the right-hand side: for the cameras and poses, and for the points.
        self._view_rhs = np.zeros((view_count, size))
        self._view_point_rhs = np.zeros((view_count, point_count, 3))
        for camera in range(camera_count):
            by_camera, by_pose, by_point = (
                jacobian * root_weights[:, camera, ..., None] for jacobian in model.compute_jacobians(camera)
            )
            by_parameters = np.concatenate([by_camera, by_pose], axis=-1)
            errors = residuals[:, camera] * root_weights[:, camera]
            design = by_parameters.reshape(view_count, 2 * point_count, -1)
            view_couplings = by_parameters.mT @ by_point
            camera_indices = CAMERA_PARAMETER_COUNT * camera + np.arange(CAMERA_PARAMETER_COUNT)
            for view, block in enumerate(design.mT @ design):
                indices = np.r_[camera_indices, self._first_pose_index + 6 * view + np.arange(6)]
                matrix[np.ix_(indices, indices)] += block
                coupling[indices] += view_couplings[view].swapaxes(0, 1)
                self._view_rhs[view, indices] += errors[view].ravel() @ design[view]
            point_blocks += (by_point.mT @ by_point).sum(axis=0)
            self._view_point_rhs += np.vecmat(errors, by_point)

        prior_weights = np.zeros(size)
        lens_values = np.zeros(size)
        for camera, lens in enumerate(model.lenses):
            start = CAMERA_PARAMETER_COUNT * camera
            prior_weights[start : start + LENS_TERM_COUNT] = _LENS_PRIOR_WEIGHTS
            lens_values[start : start + LENS_TERM_COUNT] = lens

        point_offsets = model.points - problem.nominal_points
        self._point_inverses = np.linalg.inv(point_blocks)
        self._point_rhs = self._view_point_rhs.sum(axis=0) - point_offsets / np.square(problem.point_sigma)
        self._elimination = (coupling.swapaxes(0, 1) @ self._point_inverses).swapaxes(0, 1).reshape(size, -1)
        self.matrix = matrix + np.diag(prior_weights) - self._elimination @ coupling.reshape(size, -1).T
        rhs = self._view_rhs.sum(axis=0) - prior_weights * lens_values
        self.rhs = rhs - self._elimination @ self._point_rhs.ravel()

    def compute_inverse(self, free_mask: Booleans, damping: float = 1e-13) -> Floats:
        """Zero for fixed parameters. Large but finite for parameters that the views do not determine."""
        matrix = self.matrix[np.ix_(free_mask, free_mask)]
        row_scale = np.maximum(np.diag(matrix), 1e-30) ** -0.5
        scale = np.outer(row_scale, row_scale)
        damped = matrix * scale + damping * np.eye(len(matrix))
        inverse = np.zeros_like(self.matrix)
        inverse[np.ix_(free_mask, free_mask)] = np.linalg.inv(damped) * scale
        return np.asarray(inverse)

    def apply_step(self, step: Floats) -> Model:
        """The model after a step of the cameras and poses, with the optimal points for that step."""
        point_step = np.matvec(self._point_inverses, self._point_rhs) - (step @ self._elimination).reshape(
            -1, 3
        )
        return self._model.apply_step(step, point_step)

    def compute_covariances(self) -> tuple[Floats, Floats]:
        """The formal and the robust covariance of the camera parameters.

        The formal one assumes that all pixel errors are independent. The robust one is the cluster-robust
        (sandwich) estimate from the differences between views. It includes errors that a view's points share.
        """
        rows = self.compute_inverse(self._problem.get_free_mask())[: self._first_pose_index]
        view_count = len(self._view_rhs)
        view_rhs = self._view_rhs - self._view_point_rhs.reshape(view_count, -1) @ self._elimination.T
        influences = (view_rhs - view_rhs.mean(axis=0)) @ rows.T
        robust = influences.T @ influences * view_count / max(view_count - 2, 1)
        return rows[:, : self._first_pose_index], robust

    def estimate_point_sigma(self) -> tuple[float, float, float]:
        """MacKay's rule: the points' squared offsets, over the number of them that the images determine."""
        inverse = self.compute_inverse(self._problem.get_free_mask())
        variances = np.sum(self._elimination * (inverse @ self._elimination), axis=0).reshape(-1, 3)
        variances += np.diagonal(self._point_inverses, axis1=1, axis2=2)
        effective_counts = np.sum(1 - variances / np.square(self._problem.point_sigma), axis=0)
        squares = np.sum((self._model.points - self._problem.nominal_points) ** 2, axis=0)
        in_plane, out_of_plane = (
            max(np.sqrt(squares[axes].sum() / max(effective_counts[axes].sum(), 1e-3)), RIGID_SIGMA)
            for axes in ([0, 1], [2])
        )
        return in_plane, in_plane, out_of_plane


def adjust_bundle(problem: Problem, model: Model) -> Model:
    """Minimise the cost of `problem`, starting from `model`."""
    cost = problem.compute_cost(model)
    free_mask = problem.get_free_mask()
    damping = _INITIAL_DAMPING
    for _ in range(_MAX_ITERATIONS):
        equations = NormalEquations(problem, model)
        while True:
            trial = equations.apply_step(equations.compute_inverse(free_mask, damping) @ equations.rhs)
            if np.all(trial.lenses[:, :2] > 0):  # a Camera needs positive focal lengths
                decrease = cost - problem.compute_cost(trial)
                if decrease > -_COST_TOLERANCE:
                    break
            damping *= _DAMPING_FACTOR
            if damping > _MAX_DAMPING:
                return model
        model = trial
        cost -= decrease
        damping = max(damping / _DAMPING_FACTOR, _MIN_DAMPING)
        if decrease < _COST_TOLERANCE:
            break
    return model
