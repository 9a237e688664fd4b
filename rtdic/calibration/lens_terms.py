"""Model selection for the lens: keeps the terms that the images support, and omits those that fit noise."""

from dataclasses import replace
from itertools import product

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.bundle import NormalEquations, Problem, adjust_bundle
from rtdic.calibration.model import (
    CAMERA_PARAMETER_COUNT,
    LENS_TERM_COUNT,
    LENS_TERMS,
    Model,
    create_camera,
    is_observed,
)

_RADIAL_TERMS = ("k1", "k2", "k3", "k4")  # with k5 and k6, a pole and a zero can cancel between the points
_TERM_SETS = [
    frozenset({"fx", "fy", "cx", "cy", "p1", "p2", *_RADIAL_TERMS[:radial_count], *prism, *skew})
    for radial_count, prism, skew in product((1, 2, 3, 4), ((), ("s1", "s2", "s3", "s4")), ((), ("skew",)))
]
_TERM_PENALTY = 10.0  # in chi-square, for each term: about that of the Bayesian information criterion
_INVALID_CORNER_PENALTY = 0.1  # an empirical fraction of the expected chi-square, for each such lens
_MAX_TRIALS = 3  # empirical


def has_invalid_corners(lens: Floats, image_size: tuple[int, int]) -> bool:
    """Whether the lens model cannot be inverted at a corner of the image."""
    corners = np.array(list(product((0, image_size[0] - 1), (0, image_size[1] - 1))))
    return bool(min(lens[:2]) <= 0 or np.isnan(create_camera(lens).rays(corners)[0]).any())


def choose_terms(problem: Problem, model: Model, image_size: tuple[int, int]) -> tuple[Problem, Model]:
    """Rank the term sets by the normal equations about an adjusted `model`, and confirm the best by a fit.

    Errors that a view's points share make chi-square overstate the evidence, so they raise the penalty.
    """
    equations = NormalEquations(problem, model)
    camera_count = len(model.lenses)
    formal, robust = (np.diag(covariance) for covariance in equations.compute_covariances())
    variance_ratio = float(np.median(robust[formal > 0] / formal[formal > 0]))
    term_penalty = _TERM_PENALTY * camera_count * max(variance_ratio, 1)
    corner_penalty = _INVALID_CORNER_PENALTY * 2 * is_observed(problem.pixels).sum()

    def compute_penalty(terms: frozenset[str], lenses: Floats) -> float:
        invalid_count = sum(has_invalid_corners(lens, image_size) for lens in lenses)
        return float(term_penalty * len(terms) + corner_penalty * invalid_count)

    def predict_score(terms: frozenset[str]) -> tuple[float, frozenset[str], Floats]:
        step = np.zeros(len(equations.rhs))
        camera_steps = step[: CAMERA_PARAMETER_COUNT * camera_count].reshape(camera_count, -1)
        lens_steps = camera_steps[:, :LENS_TERM_COUNT]  # a view of `step`
        lens_steps -= model.lenses * [term not in terms for term in LENS_TERMS]
        inverse = equations.compute_inverse(replace(problem, terms=terms).get_free_mask())
        step += inverse @ (equations.rhs - equations.matrix @ step)
        cost_change = step @ (equations.matrix @ step - 2 * equations.rhs)
        return cost_change + compute_penalty(terms, model.lenses + lens_steps), terms, step

    current_score = problem.compute_cost(model) + compute_penalty(problem.terms, model.lenses)
    predictions = sorted(map(predict_score, _TERM_SETS), key=lambda prediction: prediction[0])
    for _, terms, step in predictions[:_MAX_TRIALS]:
        if terms == problem.terms:
            break
        start = model if terms > problem.terms else equations.apply_step(step)
        if np.all(start.lenses[:, :2] > 0):
            trial = replace(problem, terms=terms)
            fitted = adjust_bundle(trial, start)
            if trial.compute_cost(fitted) + compute_penalty(terms, fitted.lenses) < current_score:
                return trial, fitted
    return problem, model
