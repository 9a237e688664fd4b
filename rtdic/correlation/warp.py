"""Shape functions and operations on their coefficients.

A warp is a (2, 6) array. Its rows are the displacements u and v in px, as polynomials in 1, x, y, x^2, xy
and y^2, where x and y are measured from the subset's centre. Orders 0, 1 and 2 use the first 1, 3 and 6
terms.
"""

import math

import numpy as np

from rtdic.arrays import Floats, Record
from rtdic.compiled import inline, routine
from rtdic.correlation import simd
from rtdic.correlation.simd import Vector

TERMS_OF_ORDER = np.array([1, 3, 6])
# The powers of x and y in each term.
X_POWER = (0, 1, 0, 2, 1, 0)
Y_POWER = (0, 0, 1, 0, 1, 2)

MAX_STRETCH = 4.0
"""The largest accepted principal stretch, and the inverse of the smallest. The value is empirical."""


@inline
def evaluate_displacement(warp: Floats, axis: int, x: float, y: float) -> float:
    """Return the displacement in px along `axis` (0 for x, 1 for y) at (x, y)."""
    c = warp[axis]
    return float(c[0] + x * (c[1] + x * c[3] + y * c[4]) + y * (c[2] + y * c[5]))


@inline
def evaluate_polynomial(coefficients: Floats, term_count: int, x: Vector, y: Vector) -> Vector:
    """Evaluate the first `term_count` (1, 3 or 6) terms of a polynomial at vectors of coordinates."""
    value = simd.splat(coefficients[0])
    if term_count > 1:
        value += x * coefficients[1] + y * coefficients[2]
    if term_count > 3:
        value += (x * coefficients[3] + y * coefficients[4]) * x + y * y * coefficients[5]
    return value


@inline
def blend_warps(out: Floats, out_weight: float, other: Floats, other_weight: float) -> None:
    """Set `out` to `out_weight * out + other_weight * other`."""
    for axis in range(2):
        for term in range(6):
            out[axis, term] = out_weight * out[axis, term] + other_weight * other[axis, term]


@inline
def copy_warp(out: Floats, warp: Floats) -> None:
    for axis in range(2):
        for term in range(6):
            out[axis, term] = warp[axis, term]


@routine
def recentre_warp(out: Floats, warp: Floats, x: float, y: float, term_count: int) -> None:
    """Express a warp about another centre.

    Parameters
    ----------
    out : ndarray, shape (2, 6)
        Receives the result. It may be `warp` itself.
    warp : ndarray, shape (2, 6)
        The warp coefficients, in px.
    x, y : float
        The new centre relative to the old one, in px.
    term_count : int
        The number of terms to keep. The other terms are set to zero.
    """
    for axis in range(2):
        c = warp[axis]
        affine_terms = (
            evaluate_displacement(warp, axis, x, y),
            c[1] + 2 * x * c[3] + y * c[4],
            c[2] + x * c[4] + 2 * y * c[5],
        )
        for term in range(6):
            out[axis, term] = 0.0 if term >= term_count else affine_terms[term] if term < 3 else c[term]


@routine
def compose_affine(out: Floats, warp: Floats, mapping: Floats, x: float, y: float) -> None:
    """Compose a warp with an affine mapping of its input, and add a shift.

    The result moves a point p to the position to which `warp` moves `mapping @ (p, 1)`, plus (x, y).

    Parameters
    ----------
    out : ndarray, shape (2, 6)
        Receives the result.
    warp : ndarray, shape (2, 6)
        The warp coefficients, in px.
    mapping : ndarray, shape (2, 3)
        The affine mapping, in px.
    x, y : float
        The shift, in px.
    """
    a, b, c, d = mapping[0, 0], mapping[0, 1], mapping[1, 0], mapping[1, 1]
    recentre_warp(out, warp, mapping[0, 2], mapping[1, 2], 6)
    for axis in range(2):
        w = out[axis]
        d_dx = w[1] + (axis == 0)
        d_dy = w[2] + (axis == 1)
        xx = w[3]
        xy = w[4]
        yy = w[5]
        w[0] += mapping[axis, 2] + (y if axis else x)
        w[1] = d_dx * a + d_dy * c - (axis == 0)
        w[2] = d_dx * b + d_dy * d - (axis == 1)
        w[3] = xx * a * a + xy * a * c + yy * c * c
        w[5] = xx * b * b + xy * b * d + yy * d * d
        w[4] = 2 * xx * a * b + xy * (a * d + b * c) + 2 * yy * c * d


@inline
def compose_inverse(warp: Floats, step: Floats, term_count: int) -> None:
    """Apply the inverse-compositional update warp(x - step(x)) in place, to first order in `step`.

    The omitted higher orders change neither the solution nor the rate of convergence.
    """
    u, v = step[0], step[1]
    for axis in range(2):
        coefficients = warp[axis]
        # The x derivative of the warped position is ax + bx x + cx y, and likewise for y.
        ax = coefficients[1] + (axis == 0)
        bx = 2 * coefficients[3]
        cx = coefficients[4]
        ay = coefficients[2] + (axis == 1)
        by = coefficients[4]
        cy = 2 * coefficients[5]
        for term in range(term_count):
            coefficients[term] -= ax * u[term] + ay * v[term]
        if term_count == 6:
            coefficients[1] -= bx * u[0] + by * v[0]
            coefficients[2] -= cx * u[0] + cy * v[0]
            coefficients[3] -= bx * u[1] + by * v[1]
            coefficients[4] -= bx * u[2] + by * v[2] + cx * u[1] + cy * v[1]
            coefficients[5] -= cx * u[2] + cy * v[2]


@inline
def compute_rms_shift(change: Floats, radius: float) -> float:
    """Return the approximate RMS distance in px by which a warp increment moves a subset's pixels."""
    x_variance = radius * radius / 3
    mean_square = 0.0
    for axis in range(2):
        c = change[axis]
        mean = c[0] + x_variance * (c[3] + c[5])
        mean_square += (
            mean**2
            + x_variance * (c[1] ** 2 + c[2] ** 2)
            + x_variance**2 * (c[3] ** 2 + c[4] ** 2 + c[5] ** 2)
        )
    return math.sqrt(mean_square)


@inline
def compute_extent(warp: Floats, axis: int, subset: Record) -> tuple[float, float]:
    """Return lower and upper bounds, in image px along `axis`, of the warped subset."""
    x, y = (subset.left + subset.right) / 2, (subset.top + subset.bottom) / 2
    half_width = subset.right - x
    half_height = subset.bottom - y
    coefficients = warp[axis]
    middle = (subset.y + y if axis else subset.x + x) + evaluate_displacement(warp, axis, x, y)
    half_extent = (
        half_width * abs((axis == 0) + coefficients[1] + 2 * x * coefficients[3] + y * coefficients[4])
        + half_height * abs((axis == 1) + coefficients[2] + x * coefficients[4] + 2 * y * coefficients[5])
        + half_width * half_width * abs(coefficients[3])
        + half_width * half_height * abs(coefficients[4])
        + half_height * half_height * abs(coefficients[5])
    )
    return middle - half_extent, middle + half_extent


@inline
def is_plausible(warp: Floats, radius: float) -> bool:
    """Return False if `warp` mirrors, collapses or folds a subset of this `radius`, or contains NaN."""
    xx = 1 + warp[0, 1]
    xy = warp[0, 2]
    yx = warp[1, 1]
    yy = 1 + warp[1, 2]
    conformal = math.sqrt((xx + yy) ** 2 + (yx - xy) ** 2)
    anticonformal = math.sqrt((xx - yy) ** 2 + (yx + xy) ** 2)
    max_stretch = (conformal + anticonformal) / 2
    min_stretch = (conformal - anticonformal) / 2
    curvature_squared = 0.0
    for term in range(3, 6):
        curvature_squared += warp[0, term] ** 2 + warp[1, term] ** 2
    return (
        max_stretch < MAX_STRETCH
        and min_stretch > 1 / MAX_STRETCH
        and 2 * radius * math.sqrt(curvature_squared) < min_stretch
    )


def build_affine_maps(linear: Floats, source: Floats, target: Floats) -> Floats:
    """Build (N, 2, 3) mappings with (N, 2, 2) `linear` parts that map (N, 2) `source` to `target`."""
    return np.concatenate([linear, target[:, :, None] - linear @ source[:, :, None]], axis=2)


def apply_affine_maps(mappings: Floats, positions: Floats) -> Floats:
    """Apply (N, 2, 3) mappings to (N, 2) positions."""
    return np.asarray(np.einsum("nij,nj->ni", mappings[:, :, :2], positions) + mappings[:, :, 2])


def compute_gradients(warps: Floats, positions: Floats) -> Floats:
    """Compute the (N, 2, 2) deformation gradients of (N, 2, 6) warps at (N, 2) subset coordinates."""
    x, y = positions.T[:, :, None]
    d_dx = warps[:, :, 1] + 2 * x * warps[:, :, 3] + y * warps[:, :, 4]
    d_dy = warps[:, :, 2] + x * warps[:, :, 4] + 2 * y * warps[:, :, 5]
    return np.asarray(np.stack([d_dx, d_dy], axis=2) + np.eye(2))
