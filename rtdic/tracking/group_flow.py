"""Reduction of a group's image motion (its flow), without outliers, to a few modes of unit variance.

A point at ray r and inverse depth p moves to the ray of R (r, 1) + p t. The inverse depth is a sum of T
*terms*: a cubic polynomial over the group, and the *relief*, which is the remainder, such as a step. So that
vector is a 3 x T matrix, the *warp*, times the point's terms, and all residuals are linear in the warp.

Thresholds and iteration counts are empirical, except for the quantiles of the normal distribution.
"""

from typing import NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats

TERM_POWERS = np.array([(degree - k, k) for degree in range(4) for k in range(degree + 1)])
"""(10, 2): the exponents of the two local coordinates in each polynomial term."""
MIN_POINTS_FOR_CUBIC = 30
"""With fewer points, a cubic would fit an outlier."""
_OUTLIER_SIGMAS = 5.0
_RELIEF_QUANTILE = 0.9
_NOISE_QUANTILE = 1.645  # that quantile of the absolute value of a unit normal variable
_MEDIAN_NORM_1D = 0.6745  # the median length of a unit normal variable in one dimension
_MEDIAN_NORM_2D = 1.1774  # the same in two dimensions
_MIN_EIGENVALUE_RATIO = 1e-11
_MAX_PLANE_ITERATIONS = 5
_MAX_CUBIC_ITERATIONS = 4
_EPIPOLE_ITERATIONS = 3
_MIN_RESIDUAL_TO_NOISE = 1.3  # at `_RELIEF_QUANTILE`, for parallax to be searched for
_ROBUST_SCALE_PER_MEDIAN = 3  # the scale of the epipole fit's weights, per median residual across parallax
# Parallax is significant if the residuals along it exceed those across it by this ratio plus sampling error.
_MIN_PARALLAX_RATIO = 1.2
_PARALLAX_SAMPLING_FACTOR = 4  # divided by the square root of the number of independent points
_MAX_RELIEF_RATIO = 2 * _OUTLIER_SIGMAS  # an inlier's residual along parallax, per that at `_RELIEF_QUANTILE`


class ReducedFlow(NamedTuple):
    residual_matrix: Floats
    """(modes, 3 T + 1): maps a warp's entries and an error in the lens's k1 to each mode's residual."""
    relief: Floats
    """(N,): the last term, with an RMS of 1, or all zero."""
    is_inlier: Booleans
    scatter: float
    """The robust standard deviation of the residuals, in sigmas."""


def reduce_flow(
    reference_rays: Floats,
    rays: Floats,
    weights: Floats,
    terms: Floats,
    overlap_factor: float,
    noise_floor: float,
    allows_relief: bool,
) -> ReducedFlow:
    """Reject outliers, and reduce the motion of the (N, 2) rays to independent modes.

    `weights` (N, 2, 2) whiten the errors of `rays`. `noise_floor` is an error that does not average out.
    Unless `allows_relief`, relief is zero, and a group of under `MIN_POINTS_FOR_CUBIC` points is validated
    against a plane.
    """
    point_count = len(terms)
    flow = rays - reference_rays
    plane_design = np.concatenate(
        [_expand_to_axes(terms[:, :3]), -rays[:, :, None] * terms[:, None, 1:3]], axis=2
    )
    plane_design = weights @ plane_design
    is_inlier = np.ones(point_count, bool)
    target = _apply_matrices(weights, flow)
    for _ in range(_MAX_PLANE_ITERATIONS):
        homography = _solve_normal_equations(plane_design[is_inlier], target[is_inlier])
        residuals = target - plane_design @ homography
        was_inlier = is_inlier
        is_inlier, scatter = _select_inliers(_compute_norms(residuals))
        if (is_inlier == was_inlier).all():
            break
    flow = np.asarray(flow - terms[:, :3] @ homography[:6].reshape(2, 3).T)
    flow += rays * (terms[:, 1:3] @ homography[6:])[:, None]

    modes = _expand_to_axes(terms)
    relief: Floats = np.zeros(point_count)
    offsets = rays - rays.mean(axis=0)
    offsets /= np.sqrt(np.mean(offsets**2))
    design: Floats = weights @ modes
    original_weights = weights
    parallax = None
    is_inlier |= allows_relief and point_count < MIN_POINTS_FOR_CUBIC
    for _ in range(_MAX_CUBIC_ITERATIONS if allows_relief or point_count >= MIN_POINTS_FOR_CUBIC else 0):
        remainder = flow - modes @ _solve_normal_equations(
            design[is_inlier], _apply_matrices(weights, flow)[is_inlier]
        )
        residuals = _apply_matrices(original_weights, remainder)
        was_inlier = is_inlier
        if allows_relief:
            parallax = _find_parallax(remainder, residuals, offsets, original_weights, overlap_factor)
        if parallax is not None:
            is_inlier, scatter, weights, relief = _separate_relief(residuals, parallax, original_weights)
            design = weights @ modes
            continue
        if weights is not original_weights:
            weights = original_weights
            design = original_weights @ modes
            relief = np.zeros(point_count)
        is_inlier, scatter = _select_inliers(_compute_norms(residuals))
        if (is_inlier == was_inlier).all():
            break

    if parallax is not None:
        relief_modes = np.concatenate(
            [_expand_to_axes(relief[:, None]), (offsets * relief[:, None])[:, :, None]], axis=2
        )
        modes = np.concatenate([modes, relief_modes], axis=2)
        design = weights @ modes
    all_terms = np.column_stack([terms, relief])
    lens_mode = (
        rays * _compute_norms(rays)[:, None] ** 2
        - reference_rays * _compute_norms(reference_rays)[:, None] ** 2
    )
    errors = np.concatenate(
        [_expand_to_axes(all_terms), -rays[:, :, None] * all_terms[:, None], lens_mode[:, :, None]], axis=2
    )
    weighted = _stack_rows((weights * is_inlier[:, None, None]) @ errors)
    design = _stack_rows(design * is_inlier[:, None, None])
    modes = _stack_rows(modes * is_inlier[:, None, None])
    inverse = _invert_normal_matrix(design.T @ design)
    covariance = overlap_factor * max(
        scatter, 1
    ) ** 2 * inverse + noise_floor**2 * is_inlier.sum() * _invert_normal_matrix(modes.T @ modes)
    residual_matrix = np.linalg.solve(np.linalg.cholesky(covariance), inverse @ (design.T @ weighted))
    return ReducedFlow(np.ascontiguousarray(residual_matrix), relief, is_inlier, scatter)


def _find_parallax(
    remainder: Floats, residuals: Floats, offsets: Floats, weights: Floats, overlap_factor: float
) -> Floats | None:
    """Return (N, 2) whitened directions to one epipole, or None if `remainder` does not follow them."""
    norms = _compute_norms(residuals)
    upper_norm = np.quantile(norms, _RELIEF_QUANTILE)
    if upper_norm < _MIN_RESIDUAL_TO_NOISE * _NOISE_QUANTILE:
        return None
    u, v = remainder.T
    x, y = offsets.T
    lines = np.column_stack([-v, u, (v * x - u * y) / np.sqrt(2)])
    robust_weights = 1 / (norms**2 + upper_norm**2)
    for _ in range(_EPIPOLE_ITERATIONS):
        epipole = np.linalg.eigh((lines.T * robust_weights) @ lines)[1][:, 0]
        parallax = _apply_matrices(weights, epipole[:2] - offsets * epipole[2] / np.sqrt(2))
        along, across = np.abs(_decompose_vectors(residuals, parallax))
        robust_scale = _ROBUST_SCALE_PER_MEDIAN * np.median(across) + 1
        robust_weights = 1 / (norms**2 + upper_norm**2) / (1 + (across / robust_scale) ** 2) ** 2
    noise = max(np.quantile(across, _RELIEF_QUANTILE), _NOISE_QUANTILE)
    is_significant = np.quantile(along, _RELIEF_QUANTILE) > noise * (
        _MIN_PARALLAX_RATIO + _PARALLAX_SAMPLING_FACTOR * np.sqrt(overlap_factor / len(remainder))
    )
    return parallax if is_significant else None


def _separate_relief(
    residuals: Floats, parallax: Floats, weights: Floats
) -> tuple[Booleans, float, Floats, Floats]:
    """Treat residuals along `parallax` as relief, and validate the points by the residuals across it.

    Returns the inlier mask, the scatter, the weights reduced along `parallax`, and the relief.
    """
    along, across = _decompose_vectors(residuals, parallax)
    scatter = float(np.median(np.abs(across)) / _MEDIAN_NORM_1D)
    is_inlier = np.abs(across) < _OUTLIER_SIGMAS * max(scatter, 1)
    is_inlier &= np.abs(along) < _MAX_RELIEF_RATIO * np.quantile(np.abs(along), _RELIEF_QUANTILE)
    strength = _compute_norms(parallax)
    signal = strength**2 * np.mean(along[is_inlier] ** 2) / np.mean(strength[is_inlier] ** 2)
    relief = is_inlier * along / strength * signal / (1 + signal)
    unit = parallax / strength[:, None]
    damping = (1 - 1 / np.sqrt(1 + signal))[:, None, None] * unit[:, :, None] * unit[:, None]
    return is_inlier, scatter, weights - damping @ weights, relief / np.sqrt(np.mean(relief[is_inlier] ** 2))


def _select_inliers(norms: Floats) -> tuple[Booleans, float]:
    scatter = float(np.median(norms) / _MEDIAN_NORM_2D)
    return norms < _OUTLIER_SIGMAS * max(scatter, 1), scatter


def _decompose_vectors(vectors: Floats, directions: Floats) -> Floats:
    """Return (2, N): the components of `vectors` along and across `directions`."""
    u, v = vectors.T
    x, y = directions.T
    return np.asarray(np.array([u * x + v * y, v * x - u * y]) / _compute_norms(directions))


def _solve_normal_equations(design: Floats, target: Floats) -> Floats:
    rows = _stack_rows(design)
    return np.asarray(_invert_normal_matrix(rows.T @ rows) @ (target.ravel() @ rows))


def _invert_normal_matrix(normal: Floats) -> Floats:
    """An unconstrained mode, such as curvature across two rows of points, gets a very large variance."""
    values, vectors = np.linalg.eigh(normal)
    return np.asarray(vectors / np.maximum(values, _MIN_EIGENVALUE_RATIO * values[-1]) @ vectors.T)


def _expand_to_axes(terms: Floats) -> Floats:
    """(N, 2, 2 T): the terms as motions in x, then in y."""
    point_count, width = terms.shape
    modes = np.zeros((point_count, 2, 2 * width))
    modes[:, 0, :width] = modes[:, 1, width:] = terms
    return modes


def _stack_rows(design: Floats) -> Floats:
    return design.reshape(-1, design.shape[2])


def _apply_matrices(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(matrices[:, :, 0] * vectors[:, :1] + matrices[:, :, 1] * vectors[:, 1:])


def _compute_norms(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(vectors[:, 0] ** 2 + vectors[:, 1] ** 2))
