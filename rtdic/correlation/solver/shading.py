"""Correction of illumination that changes unevenly across a subset, as at the edge of a shadow.

ZNSSD allows for one gain and one offset. This module fits a gain that is quadratic in x and y.
"""

import math

from rtdic.arrays import Floats, Record
from rtdic.compiled import routine
from rtdic.correlation import simd
from rtdic.correlation.moments import invert_matrix, set_block, sum_moments
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.warp import X_POWER, Y_POWER, evaluate_polynomial

SHADING_TERM_COUNT = 5
"""The number of parameters that a quadratic gain adds to a constant gain."""
# The fraction of the residual that shading must explain, beyond the chance level. Empirical.
_MIN_EXPLAINED_FRACTION = 0.3
_SAMPLES = 0
_INTENSITY = 1
_ONE = 2


@routine
def _fit_gain(subset: Record, factors: Floats, matrices: Floats) -> float:
    """Fit `gain * samples + offset = intensity` by least squares.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    factors : ndarray of float32, shape (planes, pixels)
        Per-pixel values in sample layout, zero outside the stencil.
    matrices : ndarray, shape (3, 6, 6)
        Scratch space. Row [2, 2] receives the six coefficients of the gain.

    Returns
    -------
    float
        The remaining sum of squares in grey levels squared, or infinity if the system is singular.
    """
    normal = matrices[0]
    table = matrices[1]
    right_side = matrices[2, 0]
    means = matrices[2, 1]
    gain = matrices[2, 2]
    sum_moments(subset, factors[_SAMPLES], factors[_SAMPLES], 4, table)
    set_block(normal, 0, 0, 6, table, 1.0)
    for sums, plane in ((right_side, _INTENSITY), (means, _ONE)):
        sum_moments(subset, factors[_SAMPLES], factors[plane], 2, table)
        for i in range(6):
            sums[i] = table[X_POWER[i], Y_POWER[i]]
    for i in range(6):
        for j in range(6):
            normal[i, j] -= means[i] * means[j] / subset.pixel_count
    if not invert_matrix(normal, 6):
        return math.inf
    remaining_squares = subset.energy
    for i in range(6):
        gain[i] = 0.0
        for j in range(6):
            gain[i] += normal[i, j] * right_side[j]
        remaining_squares -= gain[i] * right_side[i]
    return float(remaining_squares)


@routine
def correct_shading(
    reference: Reference,
    subset: Record,
    samples: Floats,
    factors: Floats,
    matrices: Floats,
    residual_squares: float,
) -> bool:
    """Remove shading from the samples, if shading explains enough of the residual.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    samples : ndarray of float32, flat
        The samples, which are corrected in place.
    factors : ndarray of float32, shape (3, pixels)
        Scratch space.
    matrices : ndarray, shape (3, 6, 6)
        Scratch space.
    residual_squares : float
        The sum of squared residuals without correction, in grey levels squared.

    Returns
    -------
    bool
        Whether `samples` was changed.
    """
    if subset.grain_count < SHADING_TERM_COUNT + 1:
        return False
    run = 0
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        for y in range(subset.top, subset.bottom + 1):
            offset = run * WIDTH
            inside = reference.stencils[subset.stencil + run]
            intensity = (
                simd.load(reference.template, subset.origin + 3 * subset.pitch * y + strip_x) - subset.mean
            )
            simd.store(factors[_SAMPLES], offset, simd.select(inside, simd.load(samples, offset), 0))
            simd.store(factors[_INTENSITY], offset, simd.select(inside, intensity, 0))
            simd.store(factors[_ONE], offset, simd.select(inside, 1, 0))
            run += 1
    remaining_squares = _fit_gain(subset, factors, matrices)
    gain = matrices[2, 2]
    if not (
        remaining_squares
        < residual_squares * max(1 - _MIN_EXPLAINED_FRACTION - SHADING_TERM_COUNT / subset.grain_count, 0.2)
        and gain[0] > 0
    ):
        return False
    offset = 0
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        for y in range(subset.top, subset.bottom + 1):
            correction = evaluate_polynomial(gain, 6, simd.make_ramp(strip_x), simd.splat(y)) * (1 / gain[0])
            simd.store(samples, offset, simd.load(samples, offset) * correction)
            offset += WIDTH
    return True
