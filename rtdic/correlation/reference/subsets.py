"""The reference data of each subset, which is constant until the subset's reference changes.

The Gauss-Newton step weights the residual with the *weight gradient*: the reference's gradient, smoothed
enough to suppress its own noise. The Hessian is the product of the weight gradient and the unsmoothed
gradient.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Floats, Integers, Record, Records
from rtdic.compiled import kernel, routine
from rtdic.correlation import simd
from rtdic.correlation.moments import evaluate_bilinear_form, invert_matrix, set_block, sum_moments
from rtdic.correlation.reference.texture import Texture
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.warp import X_POWER, Y_POWER
from rtdic.status import Status

_DENSE_SPECKLE_KURTOSIS = 2.5  # mean(|gradient|^4) / mean(|gradient|^2)^2 for dense speckle
_MAX_NOISE_FRACTION = 0.6  # of the Hessian, in its weakest direction; empirical
# The empirical limit on how much each shape function term may increase the scatter at the centre.
_MAX_LEVERAGE_PER_TERM = 1.2

SUBSET = np.dtype(
    [
        ("x", "i4"),  # the centre pixel
        ("y", "i4"),
        ("left", "i4"),  # the bounds of its pixels, from the centre, inclusive
        ("right", "i4"),
        ("top", "i4"),
        ("bottom", "i4"),
        ("radius", "i4"),
        ("term_count", "i8"),
        ("origin", "i8"),  # the index of the centre's intensity in the template
        ("pitch", "i8"),  # the index distance between consecutive planes of the template
        ("stencil", "i8"),  # the index of its first run in the stencils
        ("status", "u1"),
        ("circular", "?"),
        ("pixel_count", "f4"),  # of pixels
        ("mean", "f4"),
        ("grain", "f4"),  # the pattern's correlation length, px
        ("grain_count", "f4"),  # the number of independent pattern patches
        ("noise_fraction", "f4"),  # of the Hessian, in its weakest direction
        ("shift_hessian", "f4", (2,)),  # the Hessian's terms for a shift in x and in y
        ("energy", "f8"),  # the sum of squares about the mean
        ("covariance", "f4", (3,)),  # xx, xy, yy of the centre, for a residual variance of 1
        ("weight_sums", "f4", (12,)),
        ("weight_products", "f4", (12,)),  # sums of weight gradient * term * zero-mean intensity
        ("inverse_hessian", "f4", (144,)),  # packed, with 2 * term_count values in each row
    ],
    align=True,
)


class Reference(NamedTuple):
    subsets: Records
    template: Floats
    """Flat, with three planes for each row: intensity, x weight gradient, y weight gradient."""
    stencils: NDArray[np.uint16]
    """For each run of a subset, the mask of the lanes that belong to the subset."""
    texture: Texture


def count_runs(subsets: Records) -> Integers:
    """Return the number of SIMD runs that cover each subset."""
    strip_counts = (subsets["right"] - subsets["left"]) // WIDTH + 1
    return np.asarray(np.maximum(strip_counts, 0) * np.maximum(subsets["bottom"] - subsets["top"] + 1, 0))


# The plane indices in `factors`. Each gradient has two planes, for x and y.
_ONE = 0
_INTENSITY = 1
_WEIGHT_GRADIENT = 2
_GRADIENT = 4
_FACTOR_COUNT = 6


@routine
def _gather_factors(reference: Reference, subset: Record, gradient: Floats, factors: Floats) -> None:
    """Copy the template planes under a subset into `factors`.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    gradient : ndarray of float32, flat
        The unsmoothed gradient in grey levels per px, in the layout of `reference.template`.
    factors : ndarray of float32, shape (planes, pixels)
        Per-pixel values in sample layout, zero outside the stencil.
    """
    run = 0
    for strip_x in range(subset.left, subset.right + 1, WIDTH):
        for y in range(subset.top, subset.bottom + 1):
            offset = subset.origin + 3 * subset.pitch * y + strip_x
            inside = reference.stencils[subset.stencil + run]
            intensity = simd.load(reference.template, offset) - subset.mean
            simd.store(factors[_ONE], run * WIDTH, simd.select(inside, 1, 0))
            simd.store(factors[_INTENSITY], run * WIDTH, simd.select(inside, intensity, 0))
            for axis in range(2):
                offset += subset.pitch
                weight_gradient = simd.load(reference.template, offset)
                slope = simd.load(gradient, offset)
                simd.store(
                    factors[_WEIGHT_GRADIENT + axis], run * WIDTH, simd.select(inside, weight_gradient, 0)
                )
                simd.store(factors[_GRADIENT + axis], run * WIDTH, simd.select(inside, slope, 0))
            run += 1


@routine
def _project_onto_jacobian(
    subset: Record, factors: Floats, vector_plane: int, scalar_plane: int, table: Floats, out: Floats
) -> None:
    """Sum the product of one plane with each Jacobian column, which is a gradient times a term.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    factors : ndarray of float32, shape (planes, pixels)
        Per-pixel values in sample layout, zero outside the stencil.
    vector_plane : int
        The index in `factors` of the gradient's x plane. The y plane follows it.
    scalar_plane : int
        The index in `factors` of the other plane.
    table : ndarray, at least (5, 5)
        Scratch space for a table of moments.
    out : ndarray, at least (2 * term_count,)
        Receives the sums.
    """
    for axis in range(2):
        sum_moments(
            subset, factors[vector_plane + axis], factors[scalar_plane], subset.term_count // 3, table
        )
        for i in range(subset.term_count):
            out[axis * subset.term_count + i] = table[X_POWER[i], Y_POWER[i]]


@routine
def _multiply_jacobians(
    subset: Record, factors: Floats, vector_plane: int, table: Floats, sums: Floats, out: Floats
) -> None:
    """Multiply the weight gradient's Jacobian by another, and project out brightness and contrast.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    factors : ndarray of float32, shape (planes, pixels)
        Per-pixel values in sample layout, zero outside the stencil.
    vector_plane : int
        The index in `factors` of the other gradient's x plane.
    table : ndarray, at least (5, 5)
        Scratch space for a table of moments.
    sums : ndarray, at least (2, 2 * term_count)
        Scratch space.
    out : ndarray, at least (2 * term_count, 2 * term_count)
        Receives the product.
    """
    term_count = subset.term_count
    for row in range(2):
        for column in range(2):
            sum_moments(
                subset,
                factors[_WEIGHT_GRADIENT + row],
                factors[vector_plane + column],
                term_count // 3 * 2,
                table,
            )
            set_block(out, row, column, term_count, table, 1.0)
    _project_onto_jacobian(subset, factors, vector_plane, _ONE, table, sums[0])
    _project_onto_jacobian(subset, factors, vector_plane, _INTENSITY, table, sums[1])
    for i in range(2 * term_count):
        for j in range(2 * term_count):
            out[i, j] -= subset.weight_sums[i] * sums[0, j] / subset.pixel_count
            out[i, j] -= subset.weight_products[i] * sums[1, j] / subset.energy


@routine
def _estimate_textured_pixel_count(subset: Record, weight_x: Floats, weight_y: Floats) -> float:
    """Estimate how many pixels contribute to the gradient.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    weight_x, weight_y : ndarray of float32, flat
        The weight gradient in sample layout, zero outside the stencil.

    Returns
    -------
    float
        The subset's pixel count for dense speckle, and much less for one dot on a plain background.
    """
    squares = fourths = simd.splat(0)
    run_count = ((subset.right - subset.left) // WIDTH + 1) * (subset.bottom - subset.top + 1)
    for offset in range(0, run_count * WIDTH, WIDTH):
        x, y = simd.load(weight_x, offset), simd.load(weight_y, offset)
        square = x * x + y * y
        squares += square
        fourths += square * square
    return float(
        min(
            _DENSE_SPECKLE_KURTOSIS * np.float64(simd.reduce_sum(squares)) ** 2 / simd.reduce_sum(fourths),
            subset.pixel_count,
        )
    )


@routine
def _precompute_subset(
    reference: Reference, subset: Record, gradient: Floats, factors: Floats, matrices: Floats
) -> Status:
    """Compute one subset's statistics, inverse Hessian and unit covariance.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    gradient : ndarray of float32, flat
        The unsmoothed gradient in grey levels per px, in the layout of `reference.template`.
    factors : ndarray of float32, shape (6, pixels)
        Scratch space.
    matrices : ndarray, shape (5, 12, 12)
        Scratch space.

    Returns
    -------
    Status
        VALID, or NO_TEXTURE if the pattern does not determine the warp.
    """
    hessian = matrices[0]
    weight_product = matrices[1]
    noise_hessian = matrices[2]
    table = matrices[3]
    sums = matrices[4]
    texture = reference.texture
    term_count = subset.term_count
    parameter_count = 2 * subset.term_count
    for _ in range(2):  # the first pass finds the mean, and the second subtracts it
        _gather_factors(reference, subset, gradient, factors)
        sum_moments(subset, factors[_INTENSITY], factors[_ONE], 0, table)
        subset.mean += table[0, 0] / subset.pixel_count
    sum_moments(subset, factors[_INTENSITY], factors[_INTENSITY], 0, table)
    subset.energy = table[0, 0]
    gradient_energy = 0.0
    for axis in range(2):
        sum_moments(subset, factors[_GRADIENT + axis], factors[_GRADIENT + axis], 0, table)
        gradient_energy += table[0, 0] / 2 - subset.pixel_count * texture.gradient_noise / 2
    pattern_energy = subset.energy - subset.pixel_count * texture.noise
    if pattern_energy <= 0 or gradient_energy <= 0:
        return Status.NO_TEXTURE
    subset.grain = math.sqrt(pattern_energy / gradient_energy)
    subset.grain_count = _estimate_textured_pixel_count(
        subset, factors[_WEIGHT_GRADIENT], factors[_WEIGHT_GRADIENT + 1]
    ) / (math.pi * subset.grain**2)

    _project_onto_jacobian(subset, factors, _WEIGHT_GRADIENT, _ONE, table, subset.weight_sums)
    _project_onto_jacobian(subset, factors, _WEIGHT_GRADIENT, _INTENSITY, table, subset.weight_products)
    _multiply_jacobians(subset, factors, _WEIGHT_GRADIENT, table, sums, weight_product)
    _multiply_jacobians(subset, factors, _GRADIENT, table, sums, hessian)
    # The reference's own noise inflates the Hessian, which would shorten every step and shrink sigma.
    sum_moments(subset, factors[_ONE], factors[_ONE], term_count // 3 * 2, table)
    for row in range(2):
        for column in range(2):
            set_block(noise_hessian, row, column, term_count, table, texture.hessian_noise * (row == column))
    for i in range(parameter_count):
        for j in range(parameter_count):
            hessian[i, j] -= noise_hessian[i, j]
    subset.shift_hessian[0] = hessian[0, 0]
    subset.shift_hessian[1] = hessian[term_count, term_count]
    if not invert_matrix(hessian, parameter_count):
        return Status.NO_TEXTURE

    for i in range(parameter_count):
        for j in range(parameter_count):
            subset.inverse_hessian[i * parameter_count + j] = hessian[i, j]
    u, v = hessian[0], hessian[term_count]
    subset.covariance[0] = texture.noise_colour_factor * evaluate_bilinear_form(
        u, weight_product, u, parameter_count
    )
    subset.covariance[1] = texture.noise_colour_factor * evaluate_bilinear_form(
        u, weight_product, v, parameter_count
    )
    subset.covariance[2] = texture.noise_colour_factor * evaluate_bilinear_form(
        v, weight_product, v, parameter_count
    )
    noise_ratio = max(
        evaluate_bilinear_form(u, noise_hessian, u, parameter_count) / u[0],
        evaluate_bilinear_form(v, noise_hessian, v, parameter_count) / v[term_count],
    )
    subset.noise_fraction = noise_ratio / (1 + noise_ratio)
    # A pattern on one side of the subset, or with one direction, constrains the centre poorly.
    leverage = math.sqrt(max(u[0] * subset.shift_hessian[0], v[term_count] * subset.shift_hessian[1]))
    if subset.noise_fraction > _MAX_NOISE_FRACTION or leverage > 3 + _MAX_LEVERAGE_PER_TERM * term_count:
        return Status.NO_TEXTURE
    return Status.VALID


@kernel
def precompute_subsets(reference: Reference, gradient: Floats) -> None:
    """Compute the statistics and the status of all valid subsets.

    Parameters
    ----------
    reference : Reference
        Its stencils must be drawn. Its subsets are updated.
    gradient : ndarray of float32, flat
        The unsmoothed gradient in grey levels per px, in the layout of `reference.template`.
    """
    side = 1
    for subset in reference.subsets:
        side = max(side, 2 * subset.radius + 1)
    factors = np.zeros((_FACTOR_COUNT, side * (side + WIDTH)), np.float32)
    matrices = np.zeros((5, 12, 12))
    for subset in reference.subsets:
        if subset.status == Status.VALID:
            subset.status = _precompute_subset(reference, subset, gradient, factors, matrices).value


@kernel
def copy_subsets(target: Reference, indices: Integers, source: Reference) -> None:
    """Copy the valid subsets of one reference, with their pixels and stencils, into another.

    Parameters
    ----------
    target : Reference
        The destination. Its subsets at `indices` must have allocated origins, pitches and stencils, which
        are kept.
    indices : ndarray of int, shape (M,)
        The index in `target` of each subset of `source`.
    source : Reference
        The M subsets to copy.
    """
    for subset, index in zip(source.subsets, indices):  # noqa: B905  (numba has no strict)
        if subset.status != Status.VALID:
            continue
        origin = target.subsets[index].origin
        pitch = target.subsets[index].pitch
        stencil = target.subsets[index].stencil
        run = 0
        for strip_x in range(subset.left, subset.right + 1, WIDTH):
            for row in range(3 * subset.top, 3 * subset.bottom + 3):
                values = simd.load(source.template, subset.origin + row * subset.pitch + strip_x)
                simd.store(target.template, origin + row * pitch + strip_x, values)
            for _ in range(subset.top, subset.bottom + 1):
                target.stencils[stencil + run] = source.stencils[subset.stencil + run]
                run += 1
        target.subsets[index] = subset
        target.subsets[index].origin = origin
        target.subsets[index].pitch = pitch
        target.subsets[index].stencil = stencil
