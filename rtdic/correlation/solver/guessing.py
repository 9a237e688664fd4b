"""Kernels that match points from three kinds of initial guess: prediction, neighbour and search."""

import heapq

import numpy as np

from rtdic.arrays import Floats, Integers, Record
from rtdic.compiled import inline, kernel
from rtdic.correlation import warp
from rtdic.correlation.solver.icgn import Workspace
from rtdic.correlation.solver.tracks import (
    VALID,
    SolverLimits,
    TrackedPoints,
    accept_match,
    match_point,
    reject_match,
)
from rtdic.status import Status

# All limits in this module are empirical.
_MAX_GUESS_MISFIT = 0.6  # a worse guess is not refined
_MAX_SEARCH_MISFIT = 0.7  # the same limit for a guess from a search
_MIN_CORRECTION_SHAPE = 0.1  # px RMS; the gradients of a smaller correction are mostly noise
_MAX_CORRECTION_DISTANCE = 4  # subset radii between a point and the previous point
_MIN_RIVAL_DISTANCE = 1  # px between matches that count as different positions
_LARGE_CORRECTION = 0.5  # px
_MIN_RIVAL_RATIO = 3  # of the residuals of the second best and the best position
_TRACKING_TOLERANCE = 0.25  # in units of sigma
# In units of sigma. It is small so that a recovered point's value does not depend on its initial guess.
_RECOVERY_TOLERANCE = 0.05
_MIN_GUESS_DISTANCE = 0.5  # px; a guess this close to a failed guess would also fail
_MAX_TRIES = 3  # guesses from neighbours, per point and frame


@inline
def _add_correction(guess: Floats, correction: Floats, subset: Record, x: float, y: float) -> bool:
    """Add the previous point's prediction error to `guess`, and return whether its shift is large.

    (x, y) is the subset's position in px relative to the previous point. `correction` is overwritten.
    """
    u = correction[0, 0]
    v = correction[1, 0]
    correction[0, 0] = 0.0
    correction[1, 0] = 0.0
    if warp.compute_rms_shift(correction, subset.radius) > _MIN_CORRECTION_SHAPE:
        warp.recentre_warp(correction, correction, x, y, min(subset.term_count, 3))
        warp.blend_warps(guess, 1.0, correction, 1.0)
    guess[0, 0] += u
    guess[1, 0] += v
    return bool(abs(u) + abs(v) > _LARGE_CORRECTION)


@kernel
def track_points(points: TrackedPoints, workspace: Workspace, indices: Integers, time: float) -> None:
    """Match points that were valid in the last frame, each from its predicted warp.

    The prediction assumes constant velocity, and adds the prediction error of the previous point in the
    same grid row. One pass is then usually enough, even under vibration. Rows are independent, so the
    result does not depend on the number of threads or workers.

    Parameters
    ----------
    points : TrackedPoints
        The references, tracks and links of all points. Tracks are updated in place.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    indices : ndarray of int, shape (M,)
        The points to match, in grid order.
    time : float
        The time of the current frame, in the unit of the tracks' times.
    """
    limits = SolverLimits(_TRACKING_TOLERANCE, _MAX_GUESS_MISFIT, 0.0, True)
    fit = workspace.fits[0]
    subsets = points.first.subsets
    tracks = points.tracks
    prediction = np.zeros((2, 6))
    guess = np.zeros((2, 6))
    correction = np.zeros((2, 6))
    previous_index = -1
    for index in indices:
        subset = subsets[index]
        track = tracks[index]
        has_large_correction = False
        warp.copy_warp(prediction, track.warp)
        warp.blend_warps(prediction, 1.0, track.velocity, time - track.time)
        warp.copy_warp(guess, prediction)
        if previous_index >= 0 and tracks[previous_index].row == track.row:
            x = np.float64(subset.x - subsets[previous_index].x)
            y = np.float64(subset.y - subsets[previous_index].y)
            if abs(x) + abs(y) <= _MAX_CORRECTION_DISTANCE * subset.radius:
                has_large_correction = _add_correction(guess, correction, subset, x, y)
        status = match_point(points, index, workspace, guess, limits)
        # The previous point may be on another body, so retry without its correction.
        if has_large_correction and status != VALID and status != Status.OUT_OF_VIEW:
            warp.copy_warp(guess, prediction)
            status = match_point(points, index, workspace, guess, limits)
        if status == VALID:
            warp.copy_warp(correction, fit.total_warp)
            warp.blend_warps(correction, 1.0, prediction, -1.0)
            accept_match(points, index, fit, time)
        else:
            reject_match(track, status, guess, time)
        previous_index = index if status == VALID else -1


@kernel
def propagate_matches(points: TrackedPoints, workspace: Workspace, neighbours: Integers, time: float) -> None:
    """Propagate guesses from valid points to their lost neighbours, in order of decreasing ZNCC.

    Guesses also propagate through points that are out of view, which requires no sampling.

    Parameters
    ----------
    points : TrackedPoints
        The references, tracks and links of all points. Tracks are updated in place.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    neighbours : ndarray of int, shape (N, 8)
        The indices of each point's neighbours. Unused entries hold the point's own index.
    time : float
        The time of the current frame, in the unit of the tracks' times.
    """
    subsets = points.first.subsets
    tracks = points.tracks
    guess = np.zeros((2, 6))
    limits = SolverLimits(_RECOVERY_TOLERANCE, _MAX_GUESS_MISFIT, 0.0, False)
    is_queued = np.zeros(len(tracks), np.bool_)
    queue = [(np.float32(0), 0) for _ in range(0)]  # an empty list whose type numba can infer
    for target in range(len(tracks)):
        if subsets[target].status == VALID and tracks[target].status != VALID and tracks[target].tries == 0:
            for source in neighbours[target]:
                if tracks[source].status == VALID and not is_queued[source]:
                    is_queued[source] = True
                    heapq.heappush(queue, (-tracks[source].zncc, source))
    while queue:
        source = heapq.heappop(queue)[1]
        for target in neighbours[source]:
            subset = subsets[target]
            track = tracks[target]
            if subset.status != VALID or track.status == VALID or track.tries >= _MAX_TRIES:
                continue
            if track.tries and tracks[source].status != VALID:
                continue
            x = np.float64(subset.x - subsets[source].x)
            y = np.float64(subset.y - subsets[source].y)
            is_near = tracks[source].status == VALID and abs(x) + abs(y) <= subsets[source].radius
            warp.recentre_warp(guess, tracks[source].warp, 0.0, 0.0, 6 if is_near else 3)
            warp.recentre_warp(guess, guess, x, y, subset.term_count)
            distance = abs(guess[0, 0] - track.last_guess[0]) + abs(guess[1, 0] - track.last_guess[1])
            if track.tries and distance < _MIN_GUESS_DISTANCE:
                continue
            track.tries += 1
            track.last_guess[0] = guess[0, 0]
            track.last_guess[1] = guess[1, 0]
            status = match_point(points, target, workspace, guess, limits)
            if status == VALID:
                accept_match(points, target, workspace.fits[0], time)
                heapq.heappush(queue, (-track.zncc, target))
            else:
                reject_match(track, status, guess, time)
                if status == Status.OUT_OF_VIEW and track.tries == 1:
                    heapq.heappush(queue, (np.float32(1), target))


@kernel
def select_best_guess(
    points: TrackedPoints,
    workspace: Workspace,
    index: int,
    guesses: Floats,
    log_candidate_count: float,
    time: float,
) -> bool:
    """Accept the best of several guesses for one point, unless another position matches nearly as well.

    Parameters
    ----------
    points : TrackedPoints
        The references, tracks and links of all points. Tracks are updated in place.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    index : int
        The index of the point.
    guesses : ndarray, shape (M, 2, 6)
        The candidate warps.
    log_candidate_count : float
        The natural logarithm of the number of positions from which a search chose the guess; 0 without a
        search.
    time : float
        The time of the current frame, in the unit of the tracks' times.

    Returns
    -------
    bool
        Whether a match was accepted.
    """
    fit = workspace.fits[0]
    best = np.zeros_like(workspace.fits)
    rival_residual = np.inf
    best[0].baseline = np.inf
    guess = np.zeros((2, 6))
    limits = SolverLimits(_RECOVERY_TOLERANCE, _MAX_SEARCH_MISFIT, log_candidate_count, False)
    for i in range(len(guesses)):
        warp.recentre_warp(guess, guesses[i], 0.0, 0.0, points.first.subsets[index].term_count)
        if match_point(points, index, workspace, guess, limits) != VALID:
            continue
        distance_x = abs(fit.total_warp[0, 0] - best[0].total_warp[0, 0])
        distance_y = abs(fit.total_warp[1, 0] - best[0].total_warp[1, 0])
        if distance_x + distance_y > _MIN_RIVAL_DISTANCE:
            rival_residual = min(rival_residual, max(fit.baseline, best[0].baseline))
        if fit.baseline < best[0].baseline:
            best[0] = fit
    if not _MIN_RIVAL_RATIO * best[0].baseline < rival_residual:
        return False
    accept_match(points, index, best[0], time)
    return True
