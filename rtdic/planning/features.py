"""The input features of the error model, for both training and planning.

Every sum comes from a summed-area table, so the cost does not depend on the subset size.
"""

import math
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats, Image, Integers
from rtdic.compiled import inline, kernel, routine
from rtdic.correlation.moments import invert_matrix
from rtdic.correlation.reference.noise import Noise
from rtdic.correlation.reference.templates import BORDER, TemplateBuilder
from rtdic.correlation.reference.texture import Texture
from rtdic.correlation.warp import TERMS_OF_ORDER, X_POWER, Y_POWER

FEATURE_NAMES = (
    "order",
    "log pixels",
    "log leverage",  # the factor by which the shape function raises the variance, given the pattern's layout
    "log guided over formula",  # the correlation kernel's estimate, which uses the smoothed weight gradient
    "noise share of gradient",
    "noise share of Hessian",
    "noise share of Hessian across",
    "log noise over contrast",
)
"""The names in the model's metadata. Each feature is for one direction, and has no unit other than pixels."""

_TILE_SIZE = 384  # px; the points in one tile share one set of tables
_CELLS_PER_SIDE = 4  # the pattern's weight is assumed to be uniform within each cell of a subset
_MIN_COVERAGE = 0.15  # the fraction of a subset that must be inside the image and the mask

# The planes of the summed-area tables.
_PIXEL_COUNT = 0
_INTENSITY = 1
_INTENSITY_SQUARED = 2
_NOISE = 3
_GRADIENT_SQUARED = 4  # x, then y
_GRADIENT_CROSS = 6
_HESSIAN = 7  # x, then y
_HESSIAN_CROSS = 9
_WEIGHTED_NOISE = 10  # x, then y
_PLANE_COUNT = 12


class Features(NamedTuple):
    """The features of N points at S subset sizes, in the directions x and y."""

    values: Floats
    """(N, S, 2, features)."""
    formula: Floats
    """(N, S, 2): sqrt(2) x noise x sqrt(inverse Hessian), in px. Infinite where there is no pattern."""
    grain_count: Floats
    """(N, S): the number of independent patches of pattern in the subset."""


def split_into_tiles(points: Floats) -> list[Integers]:
    """Return the indices of the points in each tile. Processing one tile at a time limits the memory use."""
    keys = (points // _TILE_SIZE) @ (1, 2**24)
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def extract_features(
    image: Image,
    mask: Booleans | None,
    texture: Texture,
    noise: Noise,
    points: Floats,
    sizes: Integers,
    orders: Integers,
) -> Features:
    """Compute the features at `points` (N, 2), for `sizes` (N, S) in px and shape function `orders` (N,)."""
    template_builder = TemplateBuilder(texture, 0.0)
    image_size = np.array(image.shape[::-1])
    centres = np.rint(points).astype(np.int64)
    margin = sizes.max() // 2 + template_builder.filter_radius
    corner = np.clip(centres.min(0) - margin, 0, image_size - 1)
    end = np.clip(centres.max(0) + margin + 1, 1, image_size)
    box = np.s_[corner[1] : end[1], corner[0] : end[0]]
    pixels = image[box]
    inside = np.ones(pixels.shape, np.float32) if mask is None else mask[box].astype(np.float32)
    for axis, index in enumerate(np.ogrid[box]):
        inside *= (index >= BORDER) & (index < image.shape[axis] - BORDER)
    template, gradient = template_builder.compute_planes(pixels)
    intensity = template[:, 0, : pixels.shape[1]]
    tables = _build_summed_area_tables(
        template,
        gradient,
        inside,
        noise.interpolate_variance(intensity).astype(np.float32),
        float(intensity.mean()),
    )
    sizes = np.array(sizes, np.int64, order="C")
    orders = np.array(orders, np.int64, order="C")
    return Features(*_compute_features(tables, texture, centres - corner, sizes, orders))


@kernel
def _build_summed_area_tables(
    template: Floats, gradient: Floats, inside: Floats, variance: Floats, mean: float
) -> Floats:
    """Build the summed-area table of each plane.

    Parameters
    ----------
    template, gradient : (H, planes, >= W) arrays
        The intensity with its weight gradient, and the image gradient. Planes 1 and 2 are x and y.
    inside, variance : (H, W) arrays
        Non-zero at the pixels to include, and the noise variance in grey levels squared.
    mean : float
        The intensity to subtract, in grey levels.

    Returns
    -------
    (H + 1, W + 1, _PLANE_COUNT) array
    """
    height, width = inside.shape
    tables = np.zeros((height + 1, width + 1, _PLANE_COUNT))
    row_sums = np.zeros(_PLANE_COUNT)
    for j in range(height):
        for plane in range(len(row_sums)):
            row_sums[plane] = 0.0
        for i in range(width):
            if inside[j, i]:
                intensity = template[j, 0, i] - mean
                weight_x, weight_y = template[j, 1, i], template[j, 2, i]
                x, y = gradient[j, 1, i], gradient[j, 2, i]
                noise = variance[j, i]
                row_sums[_PIXEL_COUNT] += 1
                row_sums[_INTENSITY] += intensity
                row_sums[_INTENSITY_SQUARED] += intensity * intensity
                row_sums[_NOISE] += noise
                row_sums[_GRADIENT_CROSS] += x * y
                row_sums[_HESSIAN_CROSS] += weight_x * y
                for axis, (weight_gradient, image_gradient) in enumerate(((weight_x, x), (weight_y, y))):
                    row_sums[_GRADIENT_SQUARED + axis] += image_gradient * image_gradient
                    row_sums[_HESSIAN + axis] += weight_gradient * image_gradient
                    row_sums[_WEIGHTED_NOISE + axis] += weight_gradient * weight_gradient * noise
            for plane in range(len(row_sums)):
                tables[j + 1, i + 1, plane] = tables[j, i + 1, plane] + row_sums[plane]
    return tables


@inline
def _sum_box(tables: Floats, plane: int, left: int, top: int, right: int, bottom: int) -> float:
    """Return the sum of `plane` over a box in px that excludes `right` and `bottom`, clipped to fit."""
    height = tables.shape[0] - 1
    width = tables.shape[1] - 1
    x0 = min(max(left, 0), width)
    x1 = min(max(right, 0), width)
    y0 = min(max(top, 0), height)
    y1 = min(max(bottom, 0), height)
    return float(
        tables[y1, x1, plane] - tables[y1, x0, plane] - tables[y0, x1, plane] + tables[y0, x0, plane]
    )


@routine
def _compute_cell_powers(size: int, powers: Floats) -> None:
    """Compute the mean over each cell of the powers 0 to 4 of the subset coordinate, which is from -1 to 1.

    Parameters
    ----------
    size : int
        The subset size in px.
    powers : (6, 6) array
        The output, indexed by cell and exponent.
    """
    for i in range(_CELLS_PER_SIDE):
        start = 2 * (i * size // _CELLS_PER_SIDE) / size - 1
        stop = 2 * ((i + 1) * size // _CELLS_PER_SIDE) / size - 1
        start_power, stop_power = start, stop
        for n in range(5):
            powers[i, n] = (stop_power - start_power) / ((n + 1) * (stop - start))
            start_power *= start
            stop_power *= stop


@routine
def _compute_leverage(
    tables: Floats, plane: int, corner: tuple[int, int], size: int, term_count: int, workspace: Floats
) -> float:
    """Return the variance of the centre's displacement with all terms free, over that with translation only.

    Parameters
    ----------
    tables, plane : (H + 1, W + 1, _PLANE_COUNT) array, int
        The summed-area tables, and the plane that weights the cells.
    corner, size : (x, y), int
        The subset's top left corner and size, in px.
    term_count : int
        The number of terms of the shape function in one direction.
    workspace : (3, 6, 6) array
        The result of `_compute_cell_powers`, followed by two matrices that are overwritten.

    Returns
    -------
    float
        The ratio, which is infinite if the moment matrix is singular.
    """
    powers, moments, matrix = workspace[0], workspace[1], workspace[2]
    x, y = corner
    degree = term_count // 3 * 2  # twice the order
    for a in range(5):
        for b in range(5):
            moments[a, b] = 0.0
    for j in range(_CELLS_PER_SIDE):
        top, bottom = y + j * size // _CELLS_PER_SIDE, y + (j + 1) * size // _CELLS_PER_SIDE
        s0 = s1 = s2 = s3 = s4 = 0.0
        for i in range(_CELLS_PER_SIDE):
            weight = _sum_box(
                tables,
                plane,
                x + i * size // _CELLS_PER_SIDE,
                top,
                x + (i + 1) * size // _CELLS_PER_SIDE,
                bottom,
            )
            weight = max(weight, 0.0)
            row = powers[i]
            s0 += weight
            s1 += weight * row[1]
            s2 += weight * row[2]
            s3 += weight * row[3]
            s4 += weight * row[4]
        for a, total in enumerate((s0, s1, s2, s3, s4)):
            for b in range(degree + 1 - a):
                moments[a, b] += total * powers[j, b]
    for i in range(term_count):
        for j in range(term_count):
            matrix[i, j] = moments[X_POWER[i] + X_POWER[j], Y_POWER[i] + Y_POWER[j]]
    return float(matrix[0, 0] * moments[0, 0]) if invert_matrix(matrix, term_count) else math.inf


@kernel
def _compute_features(
    tables: Floats, texture: Texture, centres: Integers, sizes: Integers, orders: Integers
) -> tuple[Floats, Floats, Floats]:
    """Compute the features from the summed-area tables.

    Parameters
    ----------
    tables, texture : (H + 1, W + 1, _PLANE_COUNT) array, Texture
        The summed-area tables, and the noise statistics of the image.
    centres, sizes, orders : (N, 2), (N, S) and (N,) arrays
        The subsets' centres in the tables and their sizes, in px, and their shape function orders.

    Returns
    -------
    values, formula, grain_count : arrays
        The fields of `Features`.
    """
    values = np.zeros((*sizes.shape, 2, len(FEATURE_NAMES)), np.float32)
    formula = np.full((*sizes.shape, 2), np.inf)
    grain_count = np.zeros(sizes.shape)
    sums = np.zeros(tables.shape[2])
    workspaces = np.zeros((sizes.max() + 1, 3, 6, 6))
    for size in range(_CELLS_PER_SIDE, len(workspaces)):
        _compute_cell_powers(size, workspaces[size, 0])
    for k in range(len(centres)):
        x, y = centres[k, 0], centres[k, 1]
        term_count = TERMS_OF_ORDER[orders[k]]
        for s, size in enumerate(sizes[k]):
            corner = left, top = x - size // 2, y - size // 2
            for plane in range(len(sums)):
                sums[plane] = _sum_box(tables, plane, left, top, left + size, top + size)
            count = sums[_PIXEL_COUNT]
            # The noise terms of `texture` are for one pixel, and this factor scales them to the subset.
            noise_scale = sums[_NOISE] / texture.raw_noise
            pattern_energy = (
                sums[_INTENSITY_SQUARED] - sums[_INTENSITY] ** 2 / count - noise_scale * texture.noise
            )
            gradient_energy = (
                sums[_GRADIENT_SQUARED] + sums[_GRADIENT_SQUARED + 1]
            ) / 2 - noise_scale * texture.gradient_noise
            hessians = (
                sums[_HESSIAN] - noise_scale * texture.hessian_noise,
                sums[_HESSIAN + 1] - noise_scale * texture.hessian_noise,
            )
            if not (
                count > _MIN_COVERAGE * size * size and min(pattern_energy, hessians[0], hessians[1]) > 0
            ):
                continue
            grain_radius = math.sqrt(pattern_energy / max(gradient_energy, (hessians[0] + hessians[1]) / 2))
            grain_count[k, s] = count / (math.pi * grain_radius**2)
            # One minus the squared correlation between the x and y gradients.
            independence = 1 - sums[_GRADIENT_CROSS] ** 2 / (
                sums[_GRADIENT_SQUARED] * sums[_GRADIENT_SQUARED + 1]
            )
            weighted_independence = 1 - sums[_HESSIAN_CROSS] ** 2 / (hessians[0] * hessians[1])
            for axis in range(2):
                leverage = _compute_leverage(
                    tables, _HESSIAN + axis, corner, size, term_count, workspaces[size]
                )
                if not (min(independence, weighted_independence) > 0 and leverage < math.inf):
                    continue
                formula[k, s, axis] = formula_sigma = math.sqrt(
                    2 * sums[_NOISE] / count * leverage / (sums[_GRADIENT_SQUARED + axis] * independence)
                )
                weighted_noise = (
                    2
                    * texture.noise_colour_factor
                    * texture.noise
                    / texture.raw_noise
                    * sums[_WEIGHTED_NOISE + axis]
                )
                weighted_sigma = math.sqrt(weighted_noise * leverage / weighted_independence) / hessians[axis]
                row = (
                    float(orders[k]),
                    math.log(count),
                    math.log(leverage),
                    math.log(weighted_sigma / formula_sigma),
                    noise_scale * texture.gradient_noise / (sums[_GRADIENT_SQUARED + axis] * independence),
                    noise_scale
                    * texture.hessian_noise
                    / (noise_scale * texture.hessian_noise + hessians[axis] * weighted_independence),
                    noise_scale * texture.hessian_noise / sums[_HESSIAN + 1 - axis],
                    math.log(sums[_NOISE] / pattern_energy) / 2,
                )
                for i, value in enumerate(row):
                    values[k, s, axis, i] = value
    return values, formula, grain_count
