"""Spatial statistics of a fit's residual, which reveal correlated errors and local mismatches.

The numeric factors in the formulas are empirical.
"""

import math

from rtdic.arrays import Floats, Record
from rtdic.compiled import inline, routine
from rtdic.correlation import simd
from rtdic.correlation.reference.noise import ROUNDING_VARIANCE
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.simd import WIDTH
from rtdic.correlation.solver.icgn import CELL_SIZE, Workspace
from rtdic.correlation.warp import X_POWER, Y_POWER, evaluate_polynomial

# The sums in each cell: the residual times the x and y weight gradients, the squared residual, the pixel
# count, the squared weight gradient, and the residual.
_GRADIENT_X, _GRADIENT_Y, _SQUARES, _PIXELS, _WEIGHT, _SUM = range(6)
# The normals (a, b) of the lines along which cells are summed.
_DIRECTIONS = ((1, 0), (2, 1), (1, 1), (1, 2), (0, 1), (-1, 2), (-1, 1), (-2, 1))

ShapeFit = tuple[float, float]
"""The sum of squares that a displacement shape explains, and its error in px at the subset's centre."""


@inline
def _get_cell_grid_shape(subset: Record) -> tuple[int, int]:
    return (subset.bottom - subset.top) // CELL_SIZE + 1, (subset.right - subset.left) // CELL_SIZE + 1


@routine
def sum_cells(reference: Reference, subset: Record, workspace: Workspace) -> None:
    """Sum the residual after the last step over each cell, and store the sums in `workspace.cells`.

    Parameters
    ----------
    reference : Reference
        The reference data that contains the subset.
    subset : SUBSET record
        The subset.
    workspace : Workspace
        The calling thread's spline, fit records and scratch buffers.
    """
    fit = workspace.fits[0]
    template = reference.template
    pitch = subset.pitch
    term_count = subset.term_count
    row_count = subset.bottom - subset.top + 1
    lane_buffer = workspace.factors[0]
    for strip, strip_x in enumerate(range(subset.left, subset.right + 1, WIDTH)):
        x = simd.make_ramp(strip_x)
        for start in range(0, row_count, CELL_SIZE):
            gradient_x = gradient_y = squares = pixels = weight = error_sum = simd.splat(0)
            for row in range(start, min(start + CELL_SIZE, row_count)):
                run = strip * row_count + row
                y = simd.splat(subset.top + row)
                offset = subset.origin + 3 * pitch * (subset.top + row) + strip_x
                inside = simd.select(reference.stencils[subset.stencil + run], 1, 0)
                weight_x = simd.load(template, offset + pitch)
                weight_y = simd.load(template, offset + 2 * pitch)
                error = (simd.load(workspace.samples, run * WIDTH) - fit.mean) * fit.scale
                error -= simd.load(template, offset) - subset.mean
                error -= weight_x * evaluate_polynomial(fit.step[0], term_count, x, y)
                error = (error - weight_y * evaluate_polynomial(fit.step[1], term_count, x, y)) * inside
                gradient_x += weight_x * error
                gradient_y += weight_y * error
                squares += error * error
                pixels += inside
                weight += (weight_x * weight_x + weight_y * weight_y) * inside
                error_sum += error
            for sum_index, sums in enumerate((gradient_x, gradient_y, squares, pixels, weight, error_sum)):
                simd.store(lane_buffer, 0, sums)
                for i in range(WIDTH // CELL_SIZE):
                    total = (
                        lane_buffer[CELL_SIZE * i]
                        + lane_buffer[CELL_SIZE * i + 1]
                        + lane_buffer[CELL_SIZE * i + 2]
                        + lane_buffer[CELL_SIZE * i + 3]
                    )
                    workspace.cells[start // CELL_SIZE, strip * WIDTH // CELL_SIZE + i, sum_index] = total


@inline
def compute_coarse_fraction(subset: Record, cells: Floats, noise_colour: float) -> float:
    """Return the fraction of the residual that is as coarse as the pattern, and does not average out."""
    (row_count, column_count) = _get_cell_grid_shape(subset)
    sums = 0.0
    squares = 1e-9
    for row in range(row_count):
        for column in range(column_count):
            sums += cells[row, column, _SUM] ** 2
            squares += cells[row, column, _SQUARES]
    noise_ratio = 0.8 * noise_colour
    pattern_ratio = max(0.5 * CELL_SIZE**2 / (1 + 2.5 / subset.grain**2), 1.5 * noise_ratio)
    return float(min(max((sums / squares - noise_ratio) / (pattern_ratio - noise_ratio), 0.0), 1.0))


@inline
def _compute_cell_influence(
    inverse_hessian_row: Floats, term_count: int, cell: Floats, x: float, y: float
) -> float:
    """Return the shift in px that the cell at (x, y) contributes to the solution."""
    influence = 0.0
    for term in range(term_count):
        basis = (1.0, x, x * x)[X_POWER[term]] * (1.0, y, y * y)[Y_POWER[term]]
        influence += basis * (
            inverse_hessian_row[term] * cell[_GRADIENT_X]
            + inverse_hessian_row[term_count + term] * cell[_GRADIENT_Y]
        )
    return influence


@routine
def compute_block_statistics(subset: Record, cells: Floats) -> tuple[float, float]:
    """Evaluate the residual in blocks of cells that are large enough to be independent.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    cells : ndarray of float32, shape (rows, columns, 6)
        The residual sums of each cell, from `sum_cells`.

    Returns
    -------
    variance : float
        The position variance in px^2 from the blocks' influences. It also holds for a correlated residual.
    unevenness : float
        The largest mean squared residual of a block, divided by that of a typical patterned block.
    """
    (row_count, column_count) = _get_cell_grid_shape(subset)
    term_count = subset.term_count
    block_size = max(
        min(round(3.5 * subset.grain / CELL_SIZE), (2 * subset.radius + 4) // (3 * CELL_SIZE)), 1
    )
    variance = max_mean_square = weighted_log_sum = weight_sum = 0.0
    for top in range(0, row_count, block_size):
        for left in range(0, column_count, block_size):
            u = v = squares = pixels = weight = 0.0
            for row in range(top, min(top + block_size, row_count)):
                for column in range(left, min(left + block_size, column_count)):
                    cell = cells[row, column]
                    x = subset.left + CELL_SIZE * (column + 0.5) - 0.5
                    y = subset.top + CELL_SIZE * (row + 0.5) - 0.5
                    u += _compute_cell_influence(subset.inverse_hessian, term_count, cell, x, y)
                    v += _compute_cell_influence(
                        subset.inverse_hessian[2 * term_count * term_count :], term_count, cell, x, y
                    )
                    squares = squares + cell[_SQUARES] + cell[_PIXELS] * ROUNDING_VARIANCE
                    pixels += cell[_PIXELS]
                    weight += cell[_WEIGHT]
            if pixels > 0:
                variance += (u * u + v * v) / 2
                max_mean_square = max(
                    max_mean_square, squares / max(pixels, (block_size * CELL_SIZE) ** 2 / 2)
                )
                weighted_log_sum += weight * math.log(squares / pixels)
                weight_sum += weight
    return variance, max_mean_square / math.exp(weighted_log_sum / weight_sum)


@inline
def _project_cells(subset: Record, cells: Floats, a: int, b: int, bins: Floats) -> tuple[int, float]:
    """Sum cells along lines of equal a x + b y. Return the bin count and the centre's bin coordinate."""
    row_count, column_count = _get_cell_grid_shape(subset)
    bin_count = abs(a) * (column_count - 1) + b * (row_count - 1) + 1
    shift = max(-a, 0) * (column_count - 1)
    weight_sum = 0.0
    for i in range(bin_count):
        bins[i, 0] = bins[i, 1] = bins[i, 2] = 0.0
    for row in range(row_count):
        for column in range(column_count):
            cell = cells[row, column]
            i = a * column + b * row + shift
            bins[i, 0] += cell[_GRADIENT_X]
            bins[i, 1] += cell[_GRADIENT_Y]
            bins[i, 2] += cell[_WEIGHT]
            weight_sum += cell[_WEIGHT]
    for i in range(bin_count):
        bins[i, 2] /= weight_sum
    return bin_count, shift + a * ((0.5 - subset.left) / CELL_SIZE - 0.5) + b * (
        (0.5 - subset.top) / CELL_SIZE - 0.5
    )


@inline
def _fit_profile(
    subset: Record, x: float, y: float, variance: float, centre_value: float
) -> tuple[float, float]:
    """Fit a displacement profile with this `variance` to the projected cost gradient (x, y)."""
    u = x / (variance * subset.shift_hessian[0])
    v = y / (variance * subset.shift_hessian[1])
    return u * x + v * y, math.sqrt(u * u + v * v) * abs(centre_value)


@routine
def fit_unmodelled_shapes(subset: Record, cells: Floats, bins: Floats) -> tuple[ShapeFit, ShapeFit]:
    """Find the displacement step and the curvature that best explain the residual.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    cells : ndarray of float32, shape (rows, columns, 6)
        The residual sums of each cell, from `sum_cells`.
    bins : ndarray, shape (3 * rows, 3)
        Scratch space.

    Returns
    -------
    step, curvature : ShapeFit
        The best discontinuity, as at a crack, and the best quadratic profile, as at a neck.
    """
    best_step = best_curvature = (0.0, 0.0)
    for a, b in _DIRECTIONS:
        bin_count, centre = _project_cells(subset, cells, a, b, bins)
        x = y = p = mean = 0.0
        for i in range(bin_count):
            x += bins[i, 0]
            y += bins[i, 1]
            p += bins[i, 2]
            mean += i * bins[i, 2]
            if 0.1 < p < 0.9:
                # The variance of a unit step, and then the part that the shape function does not absorb.
                q = p * (1 - p)
                q -= q * q * (3 * (subset.term_count > 1) + 5 * (subset.term_count > 3) * (1 - 2 * p) ** 2)
                candidate = _fit_profile(subset, x, y, q, min(p, 1 - p))
                best_step = candidate if candidate[0] > best_step[0] else best_step
        x = y = m2 = m3 = m4 = 0.0
        for i in range(bin_count):
            t = i - mean
            weight = bins[i, 2]
            x, y = x + t * t * bins[i, 0], y + t * t * bins[i, 1]
            m2 += weight * t * t
            m3 += weight * t * t * t
            m4 += weight * t * t * t * t
        t = centre - mean
        variance = m4 - m3 * m3 / m2 - m2 * m2
        if subset.term_count < 6 and variance > 1e-3:
            candidate = _fit_profile(subset, x, y, variance, t * t - t * m3 / m2 - m2)
            best_curvature = candidate if candidate[0] > best_curvature[0] else best_curvature
    return best_step, best_curvature
