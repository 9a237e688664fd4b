"""Validation of a converged fit, and the contribution of its residual to the uncertainty.

A fixed ZNCC threshold accepts wrong matches in clean images and rejects correct matches in noisy images.
This module instead tests the residual against the noise, against the probability of a chance match, for
spatial uniformity, and against the neighbours. The numeric factors in the formulas are empirical.
"""

import math

import numpy as np

from rtdic.arrays import Integers, Record, Records
from rtdic.compiled import inline, kernel, routine
from rtdic.correlation import warp
from rtdic.correlation.reference.noise import ROUNDING_VARIANCE
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.solver.icgn import Workspace, compute_max_zncc
from rtdic.correlation.solver.shading import SHADING_TERM_COUNT
from rtdic.correlation.validation import residual
from rtdic.status import Status

# The bits of `validity_flags`. All except the last are resolved by comparison with the neighbours.
LOW_SIGNIFICANCE = 1  # the match could be due to chance
VERY_LOW_SIGNIFICANCE = 2  # the match could easily be due to chance
UNPREDICTED = 4  # the match is not at the predicted position
HIGH_RESIDUAL = 8  # the residual exceeds the noise, and may far exceed that of the neighbours
UNEVEN_RESIDUAL = 16  # part of the subset has a higher residual, so it cannot become a reference
NEIGHBOUR_CHECK_FLAGS = LOW_SIGNIFICANCE | VERY_LOW_SIGNIFICANCE | UNPREDICTED | HIGH_RESIDUAL

# The following limits are empirical.
MAX_MISFIT = 0.1
INSPECTION_RATIO = 1.4
"""The factor by which 1 - ZNCC must increase over its baseline to trigger a new inspection."""
_MIN_SIGNIFICANCE = 14.0  # nats; about one chance fit in a million
_VERY_LOW_SIGNIFICANCE_LIMIT = 8.0  # nats
_MAX_PREDICTION_ERROR = 1.0  # px RMS between the guess and a fit that confirms it
_MAX_UNEVENNESS = 8.0  # the worst block's residual divided by the typical block's
_UNEVENNESS_FLAG_LIMIT = 5.0  # the same ratio, above which UNEVEN_RESIDUAL is set
_NEGLIGIBLE_SIGMA = 0.022  # px; with a smaller sigma, an uneven residual is accepted
_SUDDEN_RESIDUAL_RATIO = (
    30.0  # after a larger increase of the residual, the lower limit on unevenness applies
)
_HIGH_RESIDUAL_MISFIT = 0.005  # a larger misfit sets HIGH_RESIDUAL
_MAX_NEIGHBOUR_RATIO = 12.0  # the misfit divided by the best neighbour's 1 - ZNCC
_MAX_STEP_ERROR = 0.1  # px by which a displacement step may move the centre
_MAX_CURVATURE_ERROR = (
    0.25  # px; the same for curvature, whose effect is better known and is included in sigma
)


@inline
def _compute_significance(subset: Record, fit: Record, guess_error: float) -> float:
    """Return minus the log of the probability that an unrelated patch of similar pattern fits as well."""
    # The noise's contribution to the residual is uncertain, especially in a small subset.
    unexplained = 2 * max(fit.misfit, (0.1 + 2 / math.sqrt(subset.pixel_count)) * (1 - fit.zncc), 1e-4)
    # A closer fit involves finer detail, and therefore more independent samples.
    detail_factor = 1 - math.log(max(2 * (1 - fit.zncc), 2e-4)) / 4
    agreement = (
        (subset.grain_count - subset.term_count / 2 - fit.is_shaded * SHADING_TERM_COUNT)
        / 2
        * -math.log(unexplained)
        * detail_factor
    )
    search_penalty = subset.term_count * math.log(
        1 + guess_error / (subset.grain * math.sqrt(unexplained / subset.grain_count))
    )
    return float(agreement - search_penalty)


@routine
def _inspect_residual(
    reference: Reference, subset: Record, workspace: Workspace, residual_ratio: float
) -> bool:
    """Set the variance inflation and flags of `workspace.fits[0]` from the structure of its residual.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    residual_ratio : float
        The residual divided by its baseline or by the noise, whichever is larger.

    Returns
    -------
    bool
        Whether the fit is acceptable.
    """
    fit = workspace.fits[0]
    residual.sum_cells(reference, subset, workspace)
    variance, unevenness = residual.compute_block_statistics(subset, workspace.cells)
    step_fit, curvature_fit = residual.fit_unmodelled_shapes(subset, workspace.cells, workspace.bins)
    squares = fit.residual * subset.pixel_count
    chance_fraction = 0.04 + 10 / subset.grain_count
    is_curved = curvature_fit[0] > max(step_fit[0], chance_fraction * squares)
    step_fraction = chance_fraction / 5 if unevenness > _UNEVENNESS_FLAG_LIMIT else chance_fraction
    has_step = not is_curved and step_fit[0] > step_fraction * squares
    centre_error = curvature_fit[1] * is_curved + step_fit[1] * has_step
    white_noise_variance = (
        max(fit.residual, ROUNDING_VARIANCE) * np.float64(subset.covariance[0] + subset.covariance[2]) / 2
    )

    # Residual beyond the reference's noise averages out less, unless it is as fine as noise.
    structured_fraction = max(1 - INSPECTION_RATIO * (1 - fit.misfit / max(1 - fit.zncc, 1e-9)), 0.0)
    structured_fraction = min(
        structured_fraction,
        residual.compute_coarse_fraction(subset, workspace.cells, reference.texture.noise_colour_factor),
    )
    coarseness = max(
        subset.pixel_count / (2 * subset.grain_count * reference.texture.noise_colour_factor), 1.0
    )
    # The fit has absorbed some of the degrees of freedom.
    coarseness *= subset.grain_count / max(subset.grain_count - subset.term_count, 0.5)
    # There are few blocks, so their variance is used only where it clearly exceeds this estimate.
    fit.systematic = (
        max(structured_fraction * coarseness, 1.3 * variance / white_noise_variance - 2)
        + centre_error * centre_error / white_noise_variance
    )
    fit.inflation = 1 - structured_fraction + fit.systematic
    if is_curved:  # real deformation, which leaves an uneven residual
        fit.validity_flags |= UNEVEN_RESIDUAL
        return centre_error < _MAX_CURVATURE_ERROR
    if has_step or unevenness > _UNEVENNESS_FLAG_LIMIT:
        fit.validity_flags |= UNEVEN_RESIDUAL
    if fit.misfit > _HIGH_RESIDUAL_MISFIT:
        fit.validity_flags |= HIGH_RESIDUAL
    if centre_error > _MAX_STEP_ERROR:
        return False
    max_unevenness = _UNEVENNESS_FLAG_LIMIT if residual_ratio > _SUDDEN_RESIDUAL_RATIO else _MAX_UNEVENNESS
    return unevenness < max_unevenness or variance < _NEGLIGIBLE_SIGMA**2


@routine
def _validate_changed_match(
    reference: Reference,
    subset: Record,
    workspace: Workspace,
    baseline: float,
    guess_error: float,
    matches_prediction: bool,
    log_candidate_count: float,
) -> bool:
    """Test the significance and the residual of a fit that differs from the point's last fit.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    baseline : float
        1 - ZNCC at the point's last inspection.
    guess_error : float
        The RMS distance in px between the guess and the solution.
    matches_prediction : bool
        Whether the solution is close to a guess that was predicted from the last frame.
    log_candidate_count : float
        The natural logarithm of the number of positions from which a search chose the guess; 0 without a
        search.

    Returns
    -------
    bool
        Whether the fit is acceptable.
    """
    fit = workspace.fits[0]
    significance = _compute_significance(subset, fit, guess_error) - log_candidate_count
    residual_ratio = fit.baseline / max(baseline, 1 - compute_max_zncc(reference, subset, 1.0))
    if significance < _MIN_SIGNIFICANCE and not (matches_prediction and residual_ratio < INSPECTION_RATIO):
        return False
    fit.validity_flags = 0
    if significance < _MIN_SIGNIFICANCE:
        fit.validity_flags |= LOW_SIGNIFICANCE
    if significance < _VERY_LOW_SIGNIFICANCE_LIMIT:
        fit.validity_flags |= VERY_LOW_SIGNIFICANCE
    if not matches_prediction:
        fit.validity_flags |= UNPREDICTED
    return _inspect_residual(reference, subset, workspace, residual_ratio)


@inline
def validate_match(
    reference: Reference,
    subset: Record,
    workspace: Workspace,
    baseline: float,
    is_predicted: bool,
    log_candidate_count: float,
) -> bool:
    """Decide whether to accept `workspace.fits[0]`. A fit similar to the last one is not inspected again.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    baseline : float
        1 - ZNCC at the point's last inspection.
    is_predicted : bool
        Whether the guess was predicted from a valid match in the last frame.
    log_candidate_count : float
        The natural logarithm of the number of positions from which a search chose the guess; 0 without a
        search.

    Returns
    -------
    bool
        Whether the fit is acceptable.
    """
    fit = workspace.fits[0]
    if not fit.misfit <= MAX_MISFIT:
        return False
    warp.blend_warps(fit.guess, -1.0, fit.warp, 1.0)
    guess_error = warp.compute_rms_shift(fit.guess, subset.radius)
    fit.baseline = max(1 - fit.zncc, ROUNDING_VARIANCE * subset.pixel_count / subset.energy)
    matches_prediction = is_predicted and guess_error < _MAX_PREDICTION_ERROR
    if matches_prediction and baseline / 2 < fit.baseline < baseline * INSPECTION_RATIO:
        fit.baseline = baseline
        fit.validity_flags = fit.validity_flags & (LOW_SIGNIFICANCE | VERY_LOW_SIGNIFICANCE | UNEVEN_RESIDUAL)
        return True
    return _validate_changed_match(
        reference, subset, workspace, baseline, guess_error, matches_prediction, log_candidate_count
    )


@inline
def _tracks_agree(track: Record, other: Record, x: float, y: float) -> bool:
    """Return whether two tracks move their midpoint equally. `other` is at (x, y) px from `track`."""
    u = warp.evaluate_displacement(track.warp, 0, x / 2, y / 2) - warp.evaluate_displacement(
        other.warp, 0, -x / 2, -y / 2
    )
    v = warp.evaluate_displacement(track.warp, 1, x / 2, y / 2) - warp.evaluate_displacement(
        other.warp, 1, -x / 2, -y / 2
    )
    noise = track.covariance[0] + track.covariance[2] + other.covariance[0] + other.covariance[2]
    return bool(u * u + v * v < 0.25 + 16 * noise)


@routine
def _is_unsupported(subsets: Records, tracks: Records, neighbours: Integers, index: int) -> bool:
    """Compare a flagged match with its neighbours.

    Parameters
    ----------
    subsets : SUBSET array, shape (N,)
        The subset of each point.
    tracks : TRACK array, shape (N,)
        The track of each point.
    neighbours : ndarray of int, shape (N, 8)
        The indices of each point's neighbours. Unused entries hold the point's own index.
    index : int
        The index of the point.

    Returns
    -------
    bool
        True if too few neighbours agree with it, or if its residual far exceeds theirs.
    """
    usable_count = overlapping_count = agreeing_count = 0
    min_neighbour_residual = math.inf
    flags = tracks[index].validity_flags
    for neighbour in neighbours[index]:
        if neighbour == index or subsets[neighbour].status != Status.VALID:
            continue
        x = subsets[neighbour].x - subsets[index].x
        y = subsets[neighbour].y - subsets[index].y
        overlaps = max(abs(x), abs(y)) <= 2 * subsets[index].radius
        usable_count += 1
        overlapping_count += overlaps
        if tracks[neighbour].status == Status.VALID:
            agreeing_count += _tracks_agree(tracks[index], tracks[neighbour], x, y)
            # A newer reference always has a lower residual, so compare only references of equal age.
            if overlaps and tracks[neighbour].reference_time == tracks[index].reference_time:
                min_neighbour_residual = min(min_neighbour_residual, 1 - tracks[neighbour].zncc)
    # A correct match propagates to the subsets that overlap it, so an isolated match is rejected.
    required_count = max(
        3 if flags & VERY_LOW_SIGNIFICANCE else 0,
        (usable_count + 1) // 2 if flags & LOW_SIGNIFICANCE else 0,
        (overlapping_count + 1) // 4,
    )
    is_outlier = (
        flags & HIGH_RESIDUAL and tracks[index].misfit > _MAX_NEIGHBOUR_RATIO * min_neighbour_residual
    )
    return bool(agreeing_count < required_count or is_outlier)


@kernel
def reject_unsupported_matches(subsets: Records, tracks: Records, neighbours: Integers) -> None:
    """Set flagged matches that their neighbours do not support to MISMATCH, repeating until none remain.

    Parameters
    ----------
    subsets : SUBSET array, shape (N,)
        The subset of each point.
    tracks : TRACK array, shape (N,)
        The track of each point.
    neighbours : ndarray of int, shape (N, 8)
        The indices of each point's neighbours. Unused entries hold the point's own index.
    """
    flagged = [
        index
        for index, track in enumerate(tracks)
        if track.status == Status.VALID and track.validity_flags & NEIGHBOUR_CHECK_FLAGS
    ]
    while True:
        rejected = [
            index
            for index in flagged
            if tracks[index].status == Status.VALID and _is_unsupported(subsets, tracks, neighbours, index)
        ]
        if not rejected:
            return
        for index in rejected:
            tracks[index].status = Status.MISMATCH.value
