"""Fits a calibration to views of a target, and checks its quality."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.bundle import RIGID_SIGMA, NormalEquations, Problem, adjust_bundle
from rtdic.calibration.corrections import align_numberings, compute_centroid_offsets, estimate_dot_radius
from rtdic.calibration.fit import Fit, compute_pitch_ratios
from rtdic.calibration.initial_estimate import INITIAL_TERMS, estimate_initial_model
from rtdic.calibration.lens_terms import choose_terms
from rtdic.calibration.model import LENS_TERM_COUNT, Model, compute_rms, is_observed
from rtdic.calibration.outliers import find_outlier_points, find_outlier_views
from rtdic.calibration.quality_checks import check_fit
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.finding import View
from rtdic.calibration.view_set import ViewSet

# These values are empirical.
_INITIAL_POINT_SIGMA = 0.02  # in pitches
_MAX_ROUNDS = 8
_CONVERGED_NOISE_RATIO = 0.9  # of the noise estimates of two successive rounds


def fit_views(board: Board, views: Sequence[View]) -> Fit:
    """Raise CalibrationError, with advice, if the views do not give a reliable calibration."""
    image_size = views[0].image_size
    view_set = ViewSet(board, views)
    view_set.check_sufficient()
    grid = view_set.grid
    numberings = [view_set.numberings[index] for index in view_set.kept_indices]
    model, pixels, inconsistent_views = estimate_initial_model(numberings, grid, image_size)
    problem = Problem(pixels, grid.points, INITIAL_TERMS)
    reason = "the cameras see different poses (the images are not a pair, or the files are swapped)"
    problem, model = _remove_views(dict.fromkeys(inconsistent_views, reason), view_set, problem, model)
    for _ in range(2):
        problem = problem.update_noise(model)
        model = adjust_bundle(problem, model)
    dot_radius = estimate_dot_radius(views) * board.pitch
    if dot_radius:
        problem = replace(problem, pixels=problem.pixels - compute_centroid_offsets(model, dot_radius))

    sigma = _INITIAL_POINT_SIGMA * board.pitch
    problem = replace(problem, point_sigma=(sigma, sigma, sigma))
    ambiguous_views = [
        position
        for position, index in enumerate(view_set.kept_indices)
        if all(len(options) != 1 for options in view_set.numberings[index])
    ]
    if ambiguous_views:
        for _ in range(2):
            problem, model = align_numberings(problem, adjust_bundle(problem, model), grid, ambiguous_views)
    problem, model = _refine_model(problem, model, view_set, image_size)

    is_unprojectable = ~is_observed(model.project()) & is_observed(problem.pixels)
    is_outlier = find_outlier_points(problem.compute_residuals(model)) | is_unprojectable
    problem = replace(problem, pixels=np.where(is_outlier[..., None], np.nan, problem.pixels))
    model = adjust_bundle(problem, model)
    fit = Fit(
        board=board,
        grid=grid,
        image_size=image_size,
        model=model.scale_lengths(1 / compute_pitch_ratios(model, problem.pixels, grid).mean()),
        terms=problem.terms,
        pixels=problem.pixels,
        covariance=_compute_covariance(problem, model),
        ideal_rms=_compute_ideal_rms(problem, model),
        view_names=[views[index].name for index in view_set.kept_indices],
        rejected_views=[(views[index].name, reason) for index, reason in sorted(view_set.rejections.items())],
        input_view_count=len(views),
        outlier_count=int(is_outlier.sum()),
    )
    check_fit(fit)
    return fit


def _refine_model(
    problem: Problem, model: Model, view_set: ViewSet, image_size: tuple[int, int]
) -> tuple[Problem, Model]:
    """Iterate until the noise, `point_sigma`, the lens terms and the set of views stop changing."""
    for _ in range(_MAX_ROUNDS):
        previous = problem
        model = adjust_bundle(problem, model)
        point_sigma = NormalEquations(problem, model).estimate_point_sigma()
        problem = replace(problem, point_sigma=point_sigma).update_noise(model)
        residuals = problem.compute_residuals(model)
        problem, model = choose_terms(problem, model, image_size)
        if problem.terms != previous.terms:
            continue  # a view may have large residuals only because a lens term was missing
        if outlier_views := find_outlier_views(model, residuals):
            problem, model = _remove_views(outlier_views, view_set, problem, model)
        elif problem.noise > _CONVERGED_NOISE_RATIO * previous.noise:
            break
    return problem, adjust_bundle(problem, model)


def _remove_views(
    reasons: dict[int, str], view_set: ViewSet, problem: Problem, model: Model
) -> tuple[Problem, Model]:
    """The keys of `reasons` index the views of `problem`."""
    view_set.reject_views({view_set.kept_indices[position]: reason for position, reason in reasons.items()})
    pixels = np.delete(problem.pixels, list(reasons), axis=0)
    poses = np.delete(model.poses, list(reasons), axis=0)
    return replace(problem, pixels=pixels), replace(model, poses=poses)


def _compute_covariance(problem: Problem, model: Model) -> Floats:
    """The formal covariance, with each variance raised to the robust one where that is larger."""
    formal, robust = NormalEquations(problem, model).compute_covariances()
    # The point prior lets the whole target scale, and T with it. That variance is unrelated to the true
    # pitch, so it is subtracted.
    scale_mode = np.pad(model.extrinsics[:, :3, 3], ((0, 0), (LENS_TERM_COUNT + 3, 0))).ravel()
    squared_extent = np.sum(problem.nominal_points**2)
    formal = formal - np.outer(scale_mode, scale_mode) * problem.point_sigma[0] ** 2 / squared_extent
    variances = np.abs(np.diag(formal))
    inflation = np.sqrt(np.maximum(np.diag(robust) / np.where(variances > 0, variances, 1), 1))
    return np.asarray(formal * np.outer(inflation, inflation))


def _compute_ideal_rms(problem: Problem, model: Model) -> float:
    model = replace(model, points=problem.nominal_points)
    problem = replace(problem, point_sigma=(RIGID_SIGMA, RIGID_SIGMA, RIGID_SIGMA)).update_noise(model)
    return float(compute_rms(problem.compute_residuals(adjust_bundle(problem, model))))
