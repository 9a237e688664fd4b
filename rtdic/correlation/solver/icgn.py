"""Inverse-compositional Gauss-Newton (IC-GN) minimisation of the ZNSSD criterion for one subset.

ZNSSD is the zero-normalised sum of squared differences, and ZNCC the zero-normalised cross-correlation.
"""

import math
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats, Record, Records
from rtdic.compiled import inline, routine
from rtdic.correlation import simd, warp
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.solver.interpolation import Spline, prepare_coefficients
from rtdic.correlation.solver.sampling import SAMPLE_GAIN, sample_subset
from rtdic.correlation.solver.shading import correct_shading
from rtdic.status import Status

NEEDS_ROWS = 255
"""An internal status: the subset needs image rows that are not attached to the spline."""

CELL_SIZE = 4
"""The width in px of the square cells in which a residual is summed for inspection."""

# The following limits are empirical.
MAX_PASSES = 30
_MAX_OUT_OF_VIEW_MISFIT = 0.3  # a worse fit that leaves the image has diverged, and is LOST
_MAX_SHADING_MISFIT = 0.6  # shading is not fitted to a worse match
_STALL_MISFIT = 0.2  # a worse fit is abandoned if it stops improving
_MIN_ZNCC_INCREASE = 0.02  # the increase per pass that counts as an improvement
_MIN_SAMPLE_VARIANCE = 1e-3  # grey levels squared; flatter samples have no defined ZNCC
_SHADING_RATE_PENALTY = 0.1  # added to the convergence rate after a shading correction
_MAX_CONVERGENCE_RATE = 0.9
_MIN_CONVERGENCE_RATE = 0.02  # the relative error of a step, even on a clean pattern
_MIN_TOLERANCE = 1e-4  # px; a smaller remaining error is not refined
# In units of 1 - ZNCC. Weaker shading moves a match by only a few thousandths of a pixel.
_MIN_SHADING_THRESHOLD = 1e-3
_MAX_NOISE_FRACTION = 0.6  # the largest part of a subset's variance attributed to noise

FIT = np.dtype(
    [
        ("warp", "f8", (2, 6)),  # the initial guess on input, the solution on output
        ("guess", "f8", (2, 6)),
        ("total_warp", "f8", (2, 6)),  # the solution, relative to the first reference
        ("step", "f8", (2, 6)),  # the last Gauss-Newton step
        ("weighted_sums", "f8", (2, 6)),  # sums of sample * weight gradient * term
        ("cost_gradient", "f8", (12,)),  # packed like a row of the Hessian
        ("mean", "f8"),  # of the last samples
        ("scale", "f8"),  # scales the samples to the reference's contrast
        ("gain", "f8"),  # scales the image's intensities to the reference's contrast
        ("zncc", "f8"),
        ("misfit", "f8"),  # the fraction of the pattern that does not correlate, excluding noise
        ("residual", "f8"),  # the residual's variance, in the reference's grey levels squared
        ("baseline", "f8"),  # 1 - ZNCC at the last inspection of the residual
        ("inflation", "f8"),  # the variance from that inspection, divided by that for white noise
        ("passes", "i8"),
        ("systematic", "f8"),  # the part of `inflation` that is not noise
        ("validity_flags", "u1"),  # see `validity`
        ("against", "u1"),  # the kind of reference; see `tracks`
        ("is_shaded", "?"),
    ],
    align=True,
)


class Workspace(NamedTuple):
    """The buffers that one thread needs to match subsets in one image."""

    spline: Spline
    samples: Floats
    fits: Records
    """FIT array, shape (2,): the current fit, and a backup."""
    factors: Floats
    matrices: Floats
    cells: Floats
    bins: Floats


def allocate_workspace(max_size: int, spline: Spline) -> Workspace:
    """Allocate a workspace for subsets of up to `max_size` px in width."""
    sample_count = max_size * (max_size // WIDTH + 1) * WIDTH
    cell_count = (max_size + WIDTH) // CELL_SIZE + 1
    return Workspace(
        spline=spline,
        samples=simd.allocate_aligned(sample_count),
        fits=np.zeros(2, FIT),
        factors=simd.allocate_aligned(3, sample_count),
        matrices=np.zeros((3, 6, 6)),
        cells=simd.allocate_aligned(cell_count, cell_count, 6),
        bins=np.zeros((3 * cell_count, 3)),
    )


@routine
def _accumulate_sums(
    reference: Reference, subset: Record, samples: Floats, sample_offset: float, out: Floats
) -> tuple[float, ...]:
    """Compute all sums for the Gauss-Newton step and the ZNCC in one pass over the samples.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    samples : ndarray of float32, flat
        The samples, in sample layout.
    sample_offset : float
        A typical sample. It is subtracted from all samples to preserve float32 precision.
    out : ndarray, shape (2, 6)
        Receives the sums of sample * weight gradient * term, for x and y.

    Returns
    -------
    tuple of 3 floats
        The sums of the samples, of their squares, and of their products with the zero-mean reference.
    """
    template = reference.template
    stencils = reference.stencils[subset.stencil :]
    pitch = subset.pitch
    mean = subset.mean
    linear = squares = products = simd.splat(0)
    u = ux = uy = uxx = uxy = uyy = v = vx = vy = vxx = vxy = vyy = simd.splat(0)
    run = 0
    is_quadratic = subset.term_count == 6
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        u0 = u1 = u2 = v0 = v1 = v2 = simd.splat(0)
        y = simd.splat(subset.top)
        offset = subset.origin + 3 * pitch * subset.top + strip_x
        for _ in range(subset.top, subset.bottom + 1):
            sample = simd.select(stencils[np.uintp(run)], simd.load(samples, run * WIDTH) - sample_offset, 0)
            linear += sample
            squares += sample * sample
            products += sample * (simd.load(template, offset) - mean)
            weight_x = simd.load(template, offset + pitch)
            weight_y = simd.load(template, offset + 2 * pitch)
            sample_y = sample * y
            u0 += weight_x * sample
            u1 += weight_x * sample_y
            v0 += weight_y * sample
            v1 += weight_y * sample_y
            if is_quadratic:
                u2 += weight_x * (sample_y * y)
                v2 += weight_y * (sample_y * y)
            run += 1
            y += 1
            offset += 3 * pitch
        x = simd.make_ramp(strip_x)
        u += u0
        ux += u0 * x
        uy += u1
        uxx += u0 * x * x
        uxy += u1 * x
        uyy += u2
        v += v0
        vx += v0 * x
        vy += v1
        vxx += v0 * x * x
        vxy += v1 * x
        vyy += v2
    for term in range(subset.term_count):
        out[0, term] = simd.reduce_sum((u, ux, uy, uxx, uxy, uyy)[term])
        out[1, term] = simd.reduce_sum((v, vx, vy, vxx, vxy, vyy)[term])
    return (
        np.float64(simd.reduce_sum(linear)),
        np.float64(simd.reduce_sum(squares)),
        np.float64(simd.reduce_sum(products)),
    )


@inline
def _solve_step(subset: Record, fit: Record, mean_sample: float) -> float:
    """Store the Gauss-Newton step in `fit`, and return the predicted decrease of the sum of squares."""
    term_count = subset.term_count
    parameter_count = 2 * subset.term_count
    cost_decrease = 0.0
    for axis in range(2):
        for term in range(term_count):
            i = axis * term_count + term
            fit.cost_gradient[i] = (
                fit.scale * (fit.weighted_sums[axis, term] - mean_sample * subset.weight_sums[i])
                - subset.weight_products[i]
            )
    for axis in range(2):
        for term in range(6):
            step = 0.0
            if term < term_count:
                i = axis * term_count + term
                row = subset.inverse_hessian[i * parameter_count :]
                for j in range(parameter_count):
                    step += row[j] * fit.cost_gradient[j]
                cost_decrease += step * fit.cost_gradient[i]
            fit.step[axis, term] = step
    return cost_decrease


@inline
def compute_max_zncc(reference: Reference, subset: Record, gain: float) -> float:
    """Return the ZNCC of a perfect match with noise. `gain` scales the image to the reference's contrast."""
    noise_fraction = reference.texture.noise * subset.pixel_count / subset.energy
    return math.sqrt(
        (1 - min(noise_fraction, _MAX_NOISE_FRACTION))
        * (1 - min(noise_fraction * gain * gain, _MAX_NOISE_FRACTION))
    )


@inline
def _evaluate_samples(reference: Reference, subset: Record, workspace: Workspace) -> float:
    """Compute the step and the predicted statistics after it. Return the ZNCC before the step."""
    fit = workspace.fits[0]
    sample_offset = workspace.samples[(subset.bottom - subset.top) // 2 * WIDTH]
    linear, squares, products = _accumulate_sums(
        reference, subset, workspace.samples, sample_offset, fit.weighted_sums
    )
    mean_sample = linear / subset.pixel_count
    energy = squares - linear * mean_sample
    if not energy > _MIN_SAMPLE_VARIANCE * SAMPLE_GAIN**2 * subset.pixel_count:
        fit.zncc = 0.0
        fit.misfit = 1.0
        return 0.0
    fit.mean = sample_offset + mean_sample
    fit.scale = math.sqrt(subset.energy / energy)
    zncc = products * fit.scale / subset.energy
    fit.gain = fit.scale * SAMPLE_GAIN
    fit.zncc = min(zncc + _solve_step(subset, fit, mean_sample) / (2 * subset.energy), 1.0)
    fit.residual = 2 * subset.energy * (1 - fit.zncc) / (subset.pixel_count - 2 * subset.term_count - 2)
    fit.misfit = max(1 - fit.zncc / compute_max_zncc(reference, subset, fit.gain), 0.0)
    return float(zncc)


@inline
def _is_inside_image(spline: Spline, left: float, right: float, top: float, bottom: float) -> bool:
    return left >= 0 and top >= 0 and right <= spline.width - 1 and bottom <= spline.height - 1


@routine
def _compute_exact_extent(
    reference: Reference, subset: Record, coefficients: Floats
) -> tuple[float, float, float, float]:
    """Compute the bounding box of a warped subset whose stencil does not fill its bounds.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    coefficients : ndarray, shape (2, 6)
        The warp.

    Returns
    -------
    left, right, top, bottom : float
        The box, in image px.
    """
    left = math.inf
    right = -math.inf
    top = math.inf
    bottom = -math.inf
    run = subset.stencil
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        for y in range(subset.top, subset.bottom + 1):
            bits = np.int64(reference.stencils[run])
            end_mask = bits & ~(bits << 1 & bits >> 1)
            for lane in range(WIDTH):
                if end_mask >> lane & 1:
                    x = strip_x + lane
                    u = subset.x + x + warp.evaluate_displacement(coefficients, 0, x, y)
                    v = subset.y + y + warp.evaluate_displacement(coefficients, 1, x, y)
                    left = min(left, u)
                    right = max(right, u)
                    top = min(top, v)
                    bottom = max(bottom, v)
            run += 1
    return left, right, top, bottom


@routine
def refine_fit(
    reference: Reference,
    subset: Record,
    workspace: Workspace,
    tolerance: float,
    max_misfit: float,
    shading_threshold: float,
) -> int:
    """Iterate IC-GN on `workspace.fits[0]`, starting from its warp.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    tolerance : float
        Iteration ends when the estimated remaining error is below this multiple of sigma.
    max_misfit : float
        The fit is abandoned as soon as its misfit exceeds this value.
    shading_threshold : float
        Shading correction is attempted if 1 - ZNCC exceeds this value.

    Returns
    -------
    int
        The `Status` value VALID (converged), OUT_OF_VIEW or LOST, or NEEDS_ROWS.
    """
    fit = workspace.fits[0]
    spline = workspace.spline
    warp.copy_warp(fit.guess, fit.warp)
    variance = (subset.covariance[0] + subset.covariance[2]) / 2
    shading_threshold = max(shading_threshold, _MIN_SHADING_THRESHOLD)
    last_step_size = math.inf
    last_zncc = -1.0
    fit.is_shaded = False
    fit.passes = 0
    while fit.passes < MAX_PASSES and warp.is_plausible(fit.warp, subset.radius):
        left, right = warp.compute_extent(fit.warp, 0, subset)
        top, bottom = warp.compute_extent(fit.warp, 1, subset)
        is_full_square = subset.pixel_count >= (2 * subset.radius + 1) ** 2
        if not is_full_square and not _is_inside_image(spline, left, right, top, bottom):
            left, right, top, bottom = _compute_exact_extent(reference, subset, fit.warp)
        if not _is_inside_image(spline, left, right, top, bottom):
            is_out_of_view = fit.passes == 0 or fit.misfit < _MAX_OUT_OF_VIEW_MISFIT
            return Status.OUT_OF_VIEW.value if is_out_of_view else Status.LOST.value
        if not prepare_coefficients(spline, left, right, top, bottom):
            return NEEDS_ROWS
        fit.passes += 1
        sample_subset(spline, subset, fit.warp, workspace.samples, reference.template)
        zncc = _evaluate_samples(reference, subset, workspace)
        if fit.misfit < _MAX_SHADING_MISFIT and 1 - fit.zncc > shading_threshold:
            squares = math.inf if fit.is_shaded else subset.energy * (1 - zncc * zncc)
            if correct_shading(
                reference, subset, workspace.samples, workspace.factors, workspace.matrices, squares
            ):
                zncc = _evaluate_samples(reference, subset, workspace)
                fit.is_shaded = True
        has_stalled = fit.passes >= 3 and fit.misfit > _STALL_MISFIT and zncc < last_zncc + _MIN_ZNCC_INCREASE
        if fit.misfit > max_misfit or has_stalled:
            break
        warp.compose_inverse(fit.warp, fit.step, subset.term_count)

        # `rate` estimates the relative error of a step. The remaining error is a geometric series.
        step_size = warp.compute_rms_shift(fit.step, subset.radius)
        sigma = math.sqrt(fit.residual * variance)
        rate = (
            _MIN_CONVERGENCE_RATE
            + subset.noise_fraction / 2
            + math.sqrt(fit.misfit)
            + (step_size + sigma) / subset.grain
        )
        rate = min(
            max(rate + _SHADING_RATE_PENALTY * fit.is_shaded, step_size / last_step_size),
            _MAX_CONVERGENCE_RATE,
        )
        if step_size * rate / (1 - rate) <= max(tolerance * sigma, _MIN_TOLERANCE):
            return Status.VALID.value
        last_step_size = step_size
        last_zncc = zncc
    return Status.LOST.value
