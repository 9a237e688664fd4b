"""The state of each tracked point, and the steps from an initial guess to an accepted match.

A track's warp is always relative to the point's first reference. If the point has a later reference, a
*link* holds the affine mappings between the two. The guess is mapped to the later reference, and the
solution is mapped back.
"""

import math
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats, Record, Records
from rtdic.compiled import inline, inline_wrapper, routine
from rtdic.correlation import warp
from rtdic.correlation.reference.noise import ROUNDING_VARIANCE
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.solver.icgn import Workspace, refine_fit
from rtdic.correlation.validation.validity import INSPECTION_RATIO, UNEVEN_RESIDUAL, validate_match
from rtdic.status import Status

VALID = Status.VALID.value
_MISMATCH = Status.MISMATCH.value

# The kinds of reference against which a point is matched.
FIRST = 0
TRIMMED = 1  # the part of the first reference that is in view
RENEWED = 2  # a subset from a later frame

INITIAL_BASELINE = 1e-9
"""The baseline of a point that is being tracked, but whose residual has not been inspected."""
RETURN_MISFIT = 0.02
"""A point returns to its first reference when the misfit against it is below this empirical value."""

_MAX_TRIMMED_RETURN_MISFIT = 0.2  # a trimmed point's full subset is not refined above this. Empirical
_MAX_RETRY_DELAY = 8.0  # frames; empirical

TRACK = np.dtype(
    [
        ("warp", "f8", (2, 6)),  # the last accepted warp, or else the best guess
        ("velocity", "f4", (2, 6)),
        ("time", "f8"),  # of that warp
        ("offset", "f8", (2,)),  # of the point from its first subset's centre pixel
        ("displacement", "f8", (2,)),
        ("covariance", "f4", (3,)),  # xx, xy, yy, in px^2
        ("systematic", "f4"),  # px; the part of sigma that is not noise, and may add up over links
        ("zncc", "f4"),
        ("misfit", "f4"),
        ("previous_misfit", "f4"),
        ("gain", "f4"),  # scales the image to the reference's contrast
        ("noise", "f4"),  # the residual's effective variance, excluding unmodelled curvature
        ("baseline", "f4"),  # see `validity.validate_match`
        ("inflation", "f4"),
        ("own_systematic", "f4"),
        ("reference_time", "f8"),  # the time of the reference in use
        ("last_guess", "f4", (2,)),  # the last guess from a neighbour
        ("row", "i4"),  # of the grid
        ("status", "u1"),
        ("validity_flags", "u1"),
        ("against", "u1"),  # the kind of reference: FIRST, TRIMMED or RENEWED
        ("retry_delay", "u1"),  # frames until the first reference is tried again
        ("tries", "u1"),  # from neighbours, in this frame
        ("passes", "u2"),  # in this frame
    ],
    align=True,
)
LINK = np.dtype(
    [
        ("forward", "f8", (2, 3)),  # maps coordinates in the first subset to the later subset
        ("backward", "f8", (2, 3)),
        ("covariance", "f4", (3,)),  # of the point's position in the later subset, px^2
        ("systematic", "f4"),
    ],
    align=True,
)


class TrackedPoints(NamedTuple):
    """The references, TRACK records and LINK records of all points, indexed by point."""

    first: Reference
    later: Reference
    tracks: Records
    links: Records
    prefers_first_reference: bool
    """Whether points return to their first reference when possible, or only when the later one fails."""


class SolverLimits(NamedTuple):
    tolerance: float
    """The convergence tolerance in units of sigma. The error estimate that is compared with it is about
    four times too large.
    """
    max_misfit: float
    """A guess with a larger misfit is not refined."""
    log_candidate_count: float
    """See `validity.validate_match`."""
    is_predicted: bool
    """Whether the guess was predicted from a valid match in the last frame."""


@inline_wrapper
def _refine_and_validate(
    reference: Reference,
    index: int,
    track: Record,
    workspace: Workspace,
    limits: SolverLimits,
    is_predicted: bool,
) -> int:
    fit = workspace.fits[0]
    subset = reference.subsets[index]
    status = refine_fit(
        reference,
        subset,
        workspace,
        limits.tolerance,
        limits.max_misfit,
        INSPECTION_RATIO * np.float64(track.baseline),
    )
    track.passes += fit.passes
    fit.inflation = track.inflation
    fit.systematic = track.own_systematic
    fit.validity_flags = track.validity_flags
    if status == VALID and not validate_match(
        reference, subset, workspace, np.float64(track.baseline), is_predicted, limits.log_candidate_count
    ):
        return _MISMATCH
    return status


@routine
def match_point(
    points: TrackedPoints, index: int, workspace: Workspace, guess: Floats, limits: SolverLimits
) -> int:
    """Match one point from a guess, against its later reference, its first reference or both.

    Parameters
    ----------
    points : TrackedPoints
        The references, tracks and links of all points. Tracks are updated in place.
    index : int
        The index of the point.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    guess : ndarray, shape (2, 6)
        The initial warp, relative to the first reference.
    limits : SolverLimits
        The convergence and rejection limits.

    Returns
    -------
    int
        A `Status` value or NEEDS_ROWS. If it is VALID, pass `workspace.fits[0]` to `accept_match`.
    """
    track = points.tracks[index]
    link = points.links[index]
    fit = workspace.fits[0]
    is_predicted = limits.is_predicted and track.baseline > 0
    status = Status.LOST.value
    if track.against != FIRST:
        x = points.later.subsets[index].x - points.first.subsets[index].x
        y = points.later.subsets[index].y - points.first.subsets[index].y
        warp.compose_affine(fit.warp, guess, link.backward, -1.0 * x, -1.0 * y)
        status = _refine_and_validate(points.later, index, track, workspace, limits, is_predicted)
        warp.compose_affine(fit.total_warp, fit.warp, link.forward, 1.0 * x, 1.0 * y)
        fit.against = track.against
        is_predicted = False
        if status == VALID:
            track.retry_delay = max(track.retry_delay - 1, 0) if fit.baseline == track.baseline else 0
            if track.retry_delay > 0 or not points.prefers_first_reference:
                return status
            workspace.fits[1] = fit
            warp.copy_warp(fit.warp, fit.total_warp)
            limits = SolverLimits(
                limits.tolerance,
                _MAX_TRIMMED_RETURN_MISFIT if track.against == TRIMMED else 1.5 * RETURN_MISFIT,
                0.0,
                is_predicted,
            )
    if status != VALID:
        warp.copy_warp(fit.warp, guess)
    fit.misfit = 1.0
    first_status = _refine_and_validate(points.first, index, track, workspace, limits, is_predicted)
    if first_status == VALID and (status != VALID or track.against == TRIMMED or fit.misfit < RETURN_MISFIT):
        warp.copy_warp(fit.total_warp, fit.warp)
        fit.against = FIRST
        return first_status
    if status == VALID:
        retry_delay = int(min(fit.misfit / RETURN_MISFIT, _MAX_RETRY_DELAY))
        track.retry_delay = retry_delay if track.against == RENEWED else 0
        workspace.fits[0] = workspace.fits[1]
    return first_status if track.against == FIRST else status


@inline
def _store_warp(track: Record, new_warp: Floats, time: float) -> None:
    for axis in range(2):
        if time > track.time:
            inverse_interval = 1 / (time - track.time)
            for term in range(6):
                change = new_warp[axis, term] - track.warp[axis, term]
                track.velocity[axis, term] = change * inverse_interval
        track.displacement[axis] = warp.evaluate_displacement(
            new_warp, axis, track.offset[0], track.offset[1]
        )
    warp.copy_warp(track.warp, new_warp)
    track.time = time


@routine
def accept_match(points: TrackedPoints, index: int, fit: Record, time: float) -> None:
    """Store a validated fit in the point's track, and compute its covariance in px^2.

    Parameters
    ----------
    points : TrackedPoints
        The references, tracks and links of all points. Tracks are updated in place.
    index : int
        The index of the point.
    fit : FIT record
        The result of `match_point`.
    time : float
        The time of the current frame, in the unit of the tracks' times.
    """
    track = points.tracks[index]
    link = points.links[index]
    subset = points.first.subsets[index] if fit.against == FIRST else points.later.subsets[index]
    _store_warp(track, fit.total_warp, time)
    track.previous_misfit = track.misfit if fit.against == track.against else 0.0
    track.status = VALID
    track.against = fit.against
    track.zncc = fit.zncc
    track.misfit = fit.misfit
    track.baseline = fit.baseline
    track.inflation = fit.inflation
    track.validity_flags = fit.validity_flags
    track.gain = fit.gain

    noise = max(fit.residual, ROUNDING_VARIANCE)
    # Unmodelled curvature is not noise. A changing pattern acts like noise, with an empirical factor of 4.
    structured_fraction = 0.0 if fit.validity_flags & UNEVEN_RESIDUAL else 1 - fit.inflation + fit.systematic
    track.noise = noise * (fit.inflation - fit.systematic + 4 * structured_fraction)
    xx = subset.covariance[0] * noise
    xy = subset.covariance[1] * noise
    yy = subset.covariance[2] * noise
    own_systematic = math.sqrt(fit.systematic * (xx + yy) / 2)
    track.own_systematic = fit.systematic
    if fit.against != RENEWED:
        track.reference_time = 0.0
    xx = xx * fit.inflation
    xy = xy * fit.inflation
    yy = yy * fit.inflation
    track.systematic = own_systematic
    if fit.against == RENEWED:
        # A changing pattern biases each link in the same direction, so these errors add linearly.
        xx += link.covariance[0] + 2 * own_systematic * link.systematic
        yy += link.covariance[2] + 2 * own_systematic * link.systematic
        xy += link.covariance[1]
        track.systematic = own_systematic + link.systematic
    # The covariance is in reference pixels. Transform it to image pixels with the warp's gradient.
    a = 1 + fit.warp[0, 1]
    b = fit.warp[0, 2]
    c = fit.warp[1, 1]
    d = 1 + fit.warp[1, 2]
    track.covariance[0] = a * a * xx + 2 * a * b * xy + b * b * yy
    track.covariance[1] = a * c * xx + (a * d + b * c) * xy + b * d * yy
    track.covariance[2] = c * c * xx + 2 * c * d * xy + d * d * yy


@routine
def reject_match(track: Record, status: int, guess: Floats, time: float) -> None:
    """Record a failed match. A point that is out of view keeps the guess, to predict where it returns.

    Parameters
    ----------
    track : TRACK record
        The point's track, which is updated.
    status : int
        The result of `match_point`.
    guess : ndarray, shape (2, 6)
        The initial warp of the failed match.
    time : float
        The time of the current frame, in the unit of the tracks' times.
    """
    track.status = status
    if status == Status.OUT_OF_VIEW:
        _store_warp(track, guess, time)
