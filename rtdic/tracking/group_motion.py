"""Estimation of the rigid motion and the shape of a group from its reduced flow, with their covariance.

Lengths are in units of the group's distance. A *state* is a rotation vector, the centre's translation, an
error in the lens's k1, and the coefficients of the inverse depth's terms after the first. Parallax is shape
times motion, so there can be several solutions, and one linearisation underestimates their uncertainty.

All thresholds and factors are empirical.
"""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.compiled import kernel, routine

# Indices into a state.
_ROLL = 2
TRANSLATION_START = 3
LENS_INDEX = 6
SHAPE_START = 7
_TILT = slice(_ROLL)
_SHAPE = slice(SHAPE_START, None)
_RELIEF = slice(-1, None)

_ZERO_PRIOR_SIGMA = 1e-9  # the prior sigma of a parameter that is constrained to zero
# The decrease in chi-square that is needed to prefer a solution with shape, and one with tilt.
_SHAPE_PENALTY = 8.0
_TILT_PENALTY = 15.0
_MAX_CHI_SQUARE = 65.0  # chi-square, of at most 17 degrees of freedom
_MAX_STRAIN_CHI_SQUARE = 20.0  # the part of it that a stretch or a bend may explain
# The same for a flat, untilted group, if the rigid solution needs shape and tilt.
_MAX_FLAT_STRAIN_CHI_SQUARE = 6.0
_STRETCH_TERMS = [1, 2]
_BEND_TERMS = [3, 4, 5]
_AXIS_MISALIGNMENT = 0.03  # rad, between the points' principal axis and a beam's axis
_POLYNOMIAL_PER_RELIEF = 1.5  # the polynomial part of a step or a rib, relative to its relief
# Above this, the group may be starting to deform, and the covariance grows in proportion.
_TYPICAL_CHI_SQUARE = 8.0
_DIFFERENCE_STEP = 1e-8
_MIN_ODDS = 0.02  # of an alternative solution that inflates the covariance
_CHI_SQUARE_PER_LOG_ODDS = 6  # the increase in chi-square that divides a solution's odds by e
_START_TILTS = (0.01, 0.1)  # rad, alternating over the directions of the additional initial guesses
_PROBE_TILT = 0.02  # rad, at which the tilt's sigma is evaluated
_SIGNIFICANT_TILT_SIGMAS = 3  # a larger tilt adds a penalty to the rigid solution in the strain test
_PENALTY_PER_LOG_TILT = 8  # that penalty in chi-square, per factor of e in the tilt
_MAX_DUAL_SLOPE = 4  # lateral over axial translation, above which the dual solution is not tried
# Terms on the diagonal that keep a matrix invertible.
_COVARIANCE_REGULARISATION = 1e-18
_NORMAL_REGULARISATION = 1e-13  # for a normal matrix with a unit diagonal
_STEP_DAMPING = 1e-12  # relative to the diagonal of a Gauss-Newton step's normal matrix
# The iteration of `_fit_state`.
_MAX_ITERATIONS = 30
_ABSOLUTE_TOLERANCE = 0.05  # of the change in chi-square
_RELATIVE_TOLERANCE = 1e-3  # likewise
_STEP_GROWTH = 2  # multiplies the step fraction after chi-square decreases
_STEP_REDUCTION = 4  # divides it otherwise
_MIN_STEP_FRACTION = 1e-3
_ANGLES = np.pi / 4 * np.arange(8)
_TILT_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


class MotionProblem(NamedTuple):
    residual_matrix: Floats
    """See `ReducedFlow`."""
    identity_warp: Floats
    """(3, T): the warp for zero motion. Its first column is the group's centre."""
    prior: Floats
    """The sigma of each parameter of a state, about zero."""


class MotionEstimate(NamedTuple):
    state: Floats
    summary: Floats
    """(4, T): the warp, and the inverse depth's coefficients."""
    covariance: Floats
    """(4 T, 4 T), of the summary."""


class _Solution(NamedTuple):
    chi_square: float
    """Includes the prior's chi-square."""
    state: Floats


_BY_CHI_SQUARE = attrgetter("chi_square")


def estimate_motion(problem: MotionProblem, previous_state: Floats) -> MotionEstimate | None:
    """Return the simplest solution that fits, with a covariance that covers the alternatives.

    `previous_state` is an initial guess. Returns None if no rigid motion fits.
    """
    if not problem.residual_matrix[:, problem.identity_warp.shape[1] - 1].any():  # the flow has no relief
        problem = _constrain_to_zero(problem, _RELIEF)
    simplest = _fit_state(_constrain_to_zero(problem, _TILT, _SHAPE), previous_state)
    untilted = _fit_state(_constrain_to_zero(problem, _TILT), simplest.state)
    flat = _fit_state(_constrain_to_zero(problem, _SHAPE), simplest.state)
    free = [_fit_state(problem, start) for start in (untilted.state, flat.state, previous_state)]
    best = min(free, key=_BY_CHI_SQUARE)
    starts = [_compute_dual_state(problem, best.state), _add_tilt(best.state, -2 * best.state[_TILT])]
    if best.chi_square > _MAX_STRAIN_CHI_SQUARE:
        starts += [
            _add_tilt(simplest.state, direction * _START_TILTS[k % 2])
            for k, direction in enumerate(_TILT_DIRECTIONS)
        ]
    free += [_fit_state(problem, start) for start in starts]
    best = min(free, key=_BY_CHI_SQUARE)
    if best.chi_square > _MAX_CHI_SQUARE or _is_strained(
        problem, best, simplest, min(untilted.chi_square, flat.chi_square)
    ):
        return None

    credits = [_SHAPE_PENALTY + _TILT_PENALTY, _TILT_PENALTY, _SHAPE_PENALTY] + [0] * len(free)
    solutions = zip([simplest, untilted, flat, *free], credits, strict=True)
    scored = (_Solution(chi_square - credit, state) for (chi_square, state), credit in solutions)
    (score, state), *alternatives = sorted(scored, key=_BY_CHI_SQUARE)
    summary = _compute_summary(problem, state)
    covariance = _compute_covariance(problem, state)
    # Each alternative inflates the covariance only to the extent that more likely ones have not.
    for other_score, other in alternatives:
        odds = math.exp((score - other_score) / _CHI_SQUARE_PER_LOG_ODDS)
        if odds > _MIN_ODDS:
            difference = (_compute_summary(problem, other) - summary).ravel()
            regularised = covariance + _COVARIANCE_REGULARISATION * np.eye(len(difference))
            squared_distance = float(difference @ np.linalg.solve(regularised, difference))
            covariance += max(odds / 2 - 1 / max(squared_distance, 1), 0) * np.outer(difference, difference)
    return MotionEstimate(state, summary, covariance * max(best.chi_square / _TYPICAL_CHI_SQUARE, 1))


def _is_strained(
    problem: MotionProblem, best: _Solution, simplest: _Solution, simple_chi_square: float
) -> bool:
    """Test whether a typical strain mode explains the residuals. A general test is less sensitive."""
    size = problem.identity_warp.shape[1]
    by_axis = problem.residual_matrix[:, : 2 * size].reshape(-1, 2, size)

    def fit_with_modes(rigid: MotionProblem, modes: Floats, start: Floats) -> float:
        """Return the chi-square if `modes` are allowed too. Each column is scaled to its prior sigma."""
        span, sigmas, _ = np.linalg.svd(modes.reshape(len(modes), -1), full_matrices=False)
        absorbed = span * (1 - 1 / np.hypot(1, sigmas)) @ (span.T @ rigid.residual_matrix)
        return _fit_state(rigid._replace(residual_matrix=rigid.residual_matrix - absorbed), start).chi_square

    if simple_chi_square > _MAX_STRAIN_CHI_SQUARE:
        strains = (
            by_axis[:, :, _STRETCH_TERMS],
            *_compute_beam_modes(by_axis, problem.identity_warp[:2, 1:3], simplest.chi_square),
        )
        min_chi_square = min(
            fit_with_modes(_constrain_to_zero(problem, _TILT, _SHAPE), modes, simplest.state)
            for modes in strains
        )
        # Some shapes hide the perspective of a large tilt, but to have one would be a coincidence.
        tilt = math.hypot(*best.state[_TILT])
        tilt_significance = (
            tilt / _compute_tilt_sigma(problem, simplest.state, best.state[_TILT] / tilt) if tilt else 0.0
        )
        shape_penalty = _PENALTY_PER_LOG_TILT * math.log(max(tilt_significance / _SIGNIFICANT_TILT_SIGMAS, 1))
        if min_chi_square < min(
            simple_chi_square - _MAX_STRAIN_CHI_SQUARE,
            best.chi_square + shape_penalty - _MAX_FLAT_STRAIN_CHI_SQUARE,
        ):
            return True
    return best.chi_square > _MAX_STRAIN_CHI_SQUARE and any(
        fit_with_modes(problem, by_axis[:, :, terms], start) < best.chi_square - _MAX_STRAIN_CHI_SQUARE
        for terms in (_STRETCH_TERMS, _BEND_TERMS)
        for start in (simplest.state, best.state)
    )


def _compute_beam_modes(by_axis: Floats, axes: Floats, chi_square: float) -> tuple[Floats, Floats]:
    """Return the modes of a beam's transverse deflection, with sheared and with rotated sections."""
    across, along = (axis @ by_axis for axis in axes.T)
    width, length = np.linalg.norm(axes, axis=0)
    section_rotation = (width / length) ** 2 * along
    # The points' principal axis differs slightly from the beam's axis.
    misalignment_modes = np.column_stack([along[:, [2, 5, 9]], across[:, [4, 8]]])
    misalignment_modes *= (
        _AXIS_MISALIGNMENT
        * math.sqrt(chi_square)
        / np.maximum(np.linalg.norm(misalignment_modes, axis=0), _ZERO_PRIOR_SIGMA)
    )
    linear, square, cube, relief = across[:, [2, 5, 9, 10]].T
    return (
        np.column_stack([linear, square, cube, relief, misalignment_modes]),
        np.column_stack(
            [
                square - 2 * section_rotation[:, 4],
                cube - 3 * section_rotation[:, 8],
                relief,
                misalignment_modes,
            ]
        ),
    )


def _compute_tilt_sigma(problem: MotionProblem, state: Floats, direction: Floats) -> float:
    """Return the tilt's sigma from perspective alone: at a nonzero tilt, the shape absorbs other effects."""
    covariance, _ = _linearise(problem, _add_tilt(state, _PROBE_TILT * direction))
    return math.sqrt(direction @ covariance[_TILT, _TILT] @ direction)


def _constrain_to_zero(problem: MotionProblem, *parts: slice) -> MotionProblem:
    """Return `problem` with these `parts` of the state constrained to zero."""
    prior = problem.prior.copy()
    for part in parts:
        prior[part] = _ZERO_PRIOR_SIGMA
    return problem._replace(prior=prior)


def _add_tilt(state: Floats, tilt: Floats) -> Floats:
    return np.concatenate([state[_TILT] + tilt, state[_ROLL:]])


def _compute_dual_state(problem: MotionProblem, state: Floats) -> Floats:
    """Return the state with the plane's normal and translation direction swapped, whose flow is equal."""
    rotation = state[:TRANSLATION_START]
    slopes = slice(SHAPE_START, SHAPE_START + 2)
    translation = state[TRANSLATION_START:LENS_INDEX] - np.cross(rotation, problem.identity_warp[:, 0])
    lateral = translation[:2] - problem.identity_warp[:2, 0] * translation[2]
    if not math.hypot(*lateral) < _MAX_DUAL_SLOPE * abs(translation[2]):
        return state
    axes = problem.identity_warp[:2, 1:3]
    change = lateral - translation[2] * np.linalg.solve(axes.T, state[slopes])
    dual = _add_tilt(state, np.array([-change[1], change[0]]))
    dual[slopes] = lateral @ axes / translation[2]
    return dual


def _compute_covariance(problem: MotionProblem, state: Floats) -> Floats:
    """Average the linearised covariances over tilts and shapes that are consistent with the flow."""
    samples = np.random.default_rng(0).standard_normal((len(_TILT_DIRECTIONS) // 2, len(state)))
    cholesky_factor = np.linalg.cholesky(_linearise(problem, state)[0])
    total = np.zeros((4 * problem.identity_warp.shape[1],) * 2)
    for direction, sample in zip(_TILT_DIRECTIONS, np.concatenate([samples, -samples]), strict=True):
        perturbed = _add_tilt(state, _compute_tilt_sigma(problem, state, direction) * direction)
        perturbed[SHAPE_START:] += (cholesky_factor @ sample)[SHAPE_START:]
        covariance, slopes = _linearise(problem, perturbed)
        total += slopes.T @ covariance @ slopes
    return total / len(_TILT_DIRECTIONS)


def _linearise(problem: MotionProblem, state: Floats) -> tuple[Floats, Floats]:
    """Return the covariance of `state`, and the derivatives of its summary."""
    _, residual_jacobian, summary_jacobian = _differentiate(problem, state)
    scale = 1 / np.linalg.norm(residual_jacobian, axis=1)
    scaled = residual_jacobian * scale[:, None]
    inverse = np.linalg.inv(scaled @ scaled.T + _NORMAL_REGULARISATION * np.eye(len(state)))
    return (inverse + inverse.T) / 2 * np.outer(scale, scale), summary_jacobian


def _compute_summary(problem: MotionProblem, state: Floats) -> Floats:
    summary = np.empty((4, problem.identity_warp.shape[1]))
    residuals = np.empty(len(problem.residual_matrix) + len(state))
    _evaluate_state_kernel(problem, state, summary, residuals)
    return summary


@routine
def _evaluate_state(problem: MotionProblem, state: Floats, summary: Floats, residuals: Floats) -> None:
    """Compute the summary and the residuals of a state.

    Parameters
    ----------
    problem : MotionProblem
    state : ndarray, shape (S,)
    summary : ndarray, shape (4, T)
        Output. See `MotionEstimate`.
    residuals : ndarray, shape (modes + S,)
        Output, in sigmas: of each mode, and then of each parameter's prior.
    """
    identity_warp = problem.identity_warp
    residual_matrix = problem.residual_matrix
    terms = identity_warp.shape[1]
    a, b, c = state[0], state[1], state[2]
    gain = 1 / (1 + (a * a + b * b + c * c) / 4)  # Cayley's form, in which the vector is 2 tan(angle / 2)
    for k in range(terms):
        x, y, z = identity_warp[0, k], identity_warp[1, k], identity_warp[2, k]
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        summary[0, k] = x + gain * (u + (b * w - c * v) / 2)
        summary[1, k] = y + gain * (v + (c * u - a * w) / 2)
        summary[2, k] = z + gain * (w + (a * v - b * u) / 2)
        summary[3, k] = state[SHAPE_START + k - 1] if k else 1.0
    for axis in range(3):
        offset = identity_warp[axis, 0] + state[TRANSLATION_START + axis] - summary[axis, 0]
        for k in range(terms):
            summary[axis, k] += offset * summary[3, k]
    for mode in range(len(residual_matrix)):
        total = 0.0
        for axis in range(3):
            for k in range(terms):
                total += residual_matrix[mode, axis * terms + k] * summary[axis, k]
        residuals[mode] = total / summary[2, 0] + residual_matrix[mode, 3 * terms] * state[LENS_INDEX]
    for k in range(len(state)):
        relief_sigma = _POLYNOMIAL_PER_RELIEF * state[-1] * (SHAPE_START <= k < len(state) - 1)
        residuals[len(residual_matrix) + k] = state[k] / math.sqrt(problem.prior[k] ** 2 + relief_sigma**2)


@kernel
def _evaluate_state_kernel(problem: MotionProblem, state: Floats, summary: Floats, residuals: Floats) -> None:
    """Call `_evaluate_state` from Python, with the same parameters."""
    _evaluate_state(problem, state, summary, residuals)


@kernel
def _differentiate(problem: MotionProblem, state: Floats) -> tuple[Floats, Floats, Floats]:
    """Differentiate the residuals and the summary by forward differences.

    Parameters
    ----------
    problem : MotionProblem
    state : ndarray, shape (S,)

    Returns
    -------
    residuals : ndarray, shape (modes + S,)
    residual_jacobian : ndarray, shape (S, modes + S)
    summary_jacobian : ndarray, shape (S, 4 T)
    """
    size = len(state)
    terms = problem.identity_warp.shape[1]
    residuals = np.empty((size + 1, len(problem.residual_matrix) + size))
    summaries = np.empty((size + 1, 4, terms))
    perturbed = state.copy()
    flat = summaries.reshape(size + 1, 4 * terms)
    _evaluate_state(problem, state, summaries[size], residuals[size])
    for k in range(size):
        perturbed[k] += _DIFFERENCE_STEP
        _evaluate_state(problem, perturbed, summaries[k], residuals[k])
        perturbed[k] = state[k]
        for j in range(residuals.shape[1]):
            residuals[k, j] = (residuals[k, j] - residuals[size, j]) / _DIFFERENCE_STEP
        for j in range(4 * terms):
            flat[k, j] = (flat[k, j] - flat[size, j]) / _DIFFERENCE_STEP
    return residuals[size], residuals[:size], flat[:size]


@kernel
def _take_step(
    problem: MotionProblem, state: Floats, first: int, step_fraction: float
) -> tuple[float, Floats]:
    """Take one Gauss-Newton step.

    Parameters
    ----------
    problem : MotionProblem
    state : ndarray, shape (S,)
    first : int
        The index of the first parameter that may change.
    step_fraction : float
        The fraction of the full step to take.

    Returns
    -------
    chi_square : float
        After the step. It is infinite if a residual is not finite.
    new_state : ndarray, shape (S,)
    """
    residuals, slopes, _ = _differentiate(problem, state)
    size = len(state)
    new_state = state.copy()
    system = np.zeros((size, size + 1))
    for i in range(first, size):
        for j in range(i, size + 1):
            other = slopes[j] if j < size else residuals
            total = 0.0
            for k in range(len(residuals)):
                total += slopes[i, k] * other[k]
            system[i, j] = total * (1 + _STEP_DAMPING * (i == j))
    for i in range(first, size):
        for j in range(i + 1, size):
            factor = system[i, j] / system[i, i]
            for k in range(j, size + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(size - 1, first - 1, -1):
        for j in range(i + 1, size):
            system[i, size] -= system[i, j] * system[j, size]
        system[i, size] /= system[i, i]
        new_state[i] -= step_fraction * system[i, size]
    _evaluate_state(problem, new_state, np.empty((4, problem.identity_warp.shape[1])), residuals)
    total = 0.0
    for value in residuals:
        total += value * value
    return (total if math.isfinite(total) else math.inf), new_state


def _fit_state(problem: MotionProblem, state: Floats) -> _Solution:
    """Minimise chi-square. Each full step is followed by one at fixed tilt, which is nearly linear."""
    state = np.where(problem.prior > _ZERO_PRIOR_SIGMA, state, 0.0)
    min_chi_square, state = _take_step(problem, _take_step(problem, state, _ROLL, 1.0)[1], _ROLL, 1.0)
    step_fraction = 1.0
    for _ in range(_MAX_ITERATIONS):
        chi_square, trial = _take_step(problem, _take_step(problem, state, 0, step_fraction)[1], _ROLL, 1.0)
        tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * min_chi_square
        has_converged = abs(min_chi_square - chi_square) < tolerance
        if chi_square < min_chi_square:
            min_chi_square = chi_square
            state = trial
            step_fraction = min(_STEP_GROWTH * step_fraction, 1.0)
        else:
            step_fraction /= _STEP_REDUCTION
        if has_converged or step_fraction < _MIN_STEP_FRACTION:
            break
    return _Solution(min_chi_square, state)
