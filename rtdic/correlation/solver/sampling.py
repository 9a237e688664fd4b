"""Interpolation of a warped subset from a spline.

A subset is divided into *strips* of WIDTH columns. A *run* is one row of a strip, and fills one SIMD
vector. The *sample layout* stores the runs from top to bottom, for each strip from left to right.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rtdic.arrays import Floats, Record
from rtdic.compiled import inline, routine
from rtdic.correlation import simd
from rtdic.correlation.simd import ALL_LANES, CACHE_LINE_FLOATS, WIDTH, Vector
from rtdic.correlation.solver.interpolation import (
    MARGIN,
    SECOND_DERIVATIVE_WEIGHT,
    WHOLE_PIXEL_WEIGHTS,
    Spline,
)
from rtdic.correlation.warp import evaluate_displacement

MAX_SHEAR = 0.03
"""The largest slope dx/dy of a warped subset's columns for two-pass sampling. Empirical."""
# Within this distance in px of a whole pixel, one spline segment is used for both sides. Empirical.
_WHOLE_PIXEL_TOLERANCE = 0.03
_SPLINE_VARIANCE = 2 * WHOLE_PIXEL_WEIGHTS[0]  # the variance of the spline's weights
# The largest quadratic deviation of the row positions within a column for two-pass sampling.
_MAX_ROW_CURVATURE = 0.05  # px; empirical
_MAX_EXACT_INTEGER = 2**24  # float32 represents every integer up to this value

Parabola = tuple[Vector, Vector, Vector]
"""For each lane, the coefficients of 1, n and n^2, where n is the run index."""


class _Strip(NamedTuple):
    strip_x: int
    """The strip's first column, in px from the subset's centre."""
    centre: int
    """The index of the first spline coefficient that the subset's centre needs."""
    out: Floats


class _PrefetchRange(NamedTuple):
    """A column of template cache lines. One is prefetched with each run, while the memory bus is idle."""

    template: Floats
    offset: int
    step: int


PrefetchRanges = tuple[_PrefetchRange, _PrefetchRange]


@inline
def _prefetch_row(prefetch_range: _PrefetchRange, row: int) -> None:
    simd.prefetch(prefetch_range.template, prefetch_range.offset + row * prefetch_range.step)


@inline
def _make_prefetch_range(subset: Record, template: Floats, range_index: int) -> _PrefetchRange:
    """Select a column to prefetch: each plane in turn, leftwards from the end of the row's next subset."""
    top = subset.origin + (3 * subset.top + range_index % 3) * subset.pitch
    return _PrefetchRange(
        template, top + subset.right + CACHE_LINE_FLOATS * (1 - range_index // 3), 3 * subset.pitch
    )


@inline
def _compute_weights(t: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Return six times the weights of the four coefficients around the fractional position `t`."""
    s = 1 - t
    s_squared = s * s + SECOND_DERIVATIVE_WEIGHT
    t_squared = t * t + SECOND_DERIVATIVE_WEIGHT
    first = s * s_squared
    last = t * t_squared
    second = last * 3 + (t_squared * -6 + (4 + 4 * SECOND_DERIVATIVE_WEIGHT))
    return first, second, (6 - first) - (second + last), last


@inline
def _compute_dot_product(values: tuple[Vector, ...], weights: tuple[Vector, ...]) -> Vector:
    return values[0] * weights[0] + values[1] * weights[1] + values[2] * weights[2] + values[3] * weights[3]


@inline
def _load_four_taps(data: Floats, offset: int, tap_stride: int) -> tuple[Vector, ...]:
    load = simd.load
    return (
        load(data, offset),
        load(data, offset + tap_stride),
        load(data, offset + 2 * tap_stride),
        load(data, offset + 3 * tap_stride),
    )


@inline
def _interpolate_contiguous(
    data: Floats, offset: int, stride: int, x_weights: tuple[Vector, ...], y_weights: tuple[Vector, ...]
) -> Vector:
    """Interpolate lanes that lie in consecutive pixels."""
    rows = (
        _compute_dot_product(_load_four_taps(data, offset, 1), x_weights),
        _compute_dot_product(_load_four_taps(data, offset + stride, 1), x_weights),
        _compute_dot_product(_load_four_taps(data, offset + 2 * stride, 1), x_weights),
        _compute_dot_product(_load_four_taps(data, offset + 3 * stride, 1), x_weights),
    )
    return _compute_dot_product(rows, y_weights)


@inline
def _interpolate_scattered(
    data: Floats,
    offset: int,
    offsets: Vector,
    stride: int,
    x_weights: tuple[Vector, ...],
    y_weights: tuple[Vector, ...],
) -> Vector:
    """Interpolate lanes that lie at arbitrary `offsets`."""
    rows = (
        _compute_dot_product(simd.gather_four(data, offset, offsets), x_weights),
        _compute_dot_product(simd.gather_four(data, offset + stride, offsets), x_weights),
        _compute_dot_product(simd.gather_four(data, offset + 2 * stride, offsets), x_weights),
        _compute_dot_product(simd.gather_four(data, offset + 3 * stride, offsets), x_weights),
    )
    return _compute_dot_product(rows, y_weights)


SAMPLE_GAIN = 36.0
"""Samples are this multiple of the intensity. ZNSSD is invariant to it, and it saves two multiplications."""


@inline
def _locate_runs(
    subset: Record, warp: Floats, strip_x: int, stride: int, bounds: tuple[int, int, int], out: Floats
) -> None:
    """Store three vectors for each run of a strip: coefficient offsets, x fractions and y fractions."""
    u = warp[0]
    v = warp[1]
    x = simd.make_ramp(strip_x)
    u0 = (x * u[3] + u[1]) * x + (u[0] - np.floor(u[0]))
    u1 = x * u[4] + u[2]
    u2 = simd.splat(u[5])
    v0 = (x * v[3] + v[1]) * x + (v[0] - np.floor(v[0]))
    v1 = x * v[4] + (v[2] + 1)
    v2 = simd.splat(v[5])
    start, min_offset, max_offset = bounds
    y = simd.splat(subset.top)
    for out_offset in range(0, 3 * WIDTH * (subset.bottom - subset.top + 1), 3 * WIDTH):
        warped_x, warped_y = (u2 * y + u1) * y + u0, (v2 * y + v1) * y + v0
        column = simd.floor(warped_x)
        row = simd.floor(warped_y)
        simd.store(out, out_offset, simd.clamp(row * stride + (column + start), min_offset, max_offset))
        simd.store(out, out_offset + WIDTH, warped_x - column)
        simd.store(out, out_offset + 2 * WIDTH, warped_y - row)
        y += 1


@inline
def _interpolate_run(data: Floats, offset: int, stride: int, locations: Floats, run_offset: int) -> Vector:
    """Interpolate one run. Adjacent pixels nearly always have equal offsets, so loads replace gathers."""
    offsets = simd.load(locations, run_offset)
    x_weights = _compute_weights(simd.load(locations, run_offset + WIDTH))
    y_weights = _compute_weights(simd.load(locations, run_offset + 2 * WIDTH))
    first_offset = locations[np.uintp(run_offset)]
    first_mask = simd.compare_equal(offsets, first_offset)
    if first_mask == ALL_LANES:
        return _interpolate_contiguous(data, offset + int(first_offset), stride, x_weights, y_weights)
    last_offset = locations[np.uintp(run_offset + WIDTH - 1)]
    if first_mask | simd.compare_equal(offsets, last_offset) == ALL_LANES:
        first_values = _interpolate_contiguous(data, offset + int(first_offset), stride, x_weights, y_weights)
        return simd.select(
            first_mask,
            first_values,
            _interpolate_contiguous(data, offset + int(last_offset), stride, x_weights, y_weights),
        )
    return _interpolate_scattered(data, offset, offsets + simd.make_ramp(0), stride, x_weights, y_weights)


@inline
def _sample_in_one_pass(
    spline: Spline, subset: Record, warp: Floats, strip: _Strip, prefetch_ranges: PrefetchRanges
) -> None:
    """Sample a strip under any warp. Offsets are clamped, so even NaN cannot cause an out-of-bounds read."""
    data = spline.coefficients
    stride = spline.stride
    locations = spline.strip_buffer
    (strip_x, centre, out) = strip
    max_offset = len(data) - 3 * stride - 2 * WIDTH - 4
    offset = min(max(centre + strip_x, 0), max_offset)
    bounds = (
        centre + strip_x - offset,
        max(-offset, -_MAX_EXACT_INTEGER // 2),
        min(max_offset - offset, _MAX_EXACT_INTEGER // 2),
    )
    _locate_runs(subset, warp, strip_x, stride, bounds, locations)
    for row in range(subset.bottom - subset.top + 1):
        simd.store(out, row * WIDTH, _interpolate_run(data, offset, stride, locations, 3 * WIDTH * row))
        _prefetch_row(prefetch_ranges[0], row)
        _prefetch_row(prefetch_ranges[1], row)


@inline
def _stays_in_interval(shift: Parabola, run_count: int, low: float, width: float) -> bool:
    """Return whether `shift` lies in [low, low + width) for every lane of every run."""
    start = shift[0] - low
    max_deviation = shift[2] * (run_count * run_count / 4)
    inside_mask = ALL_LANES
    end = (shift[2] * (run_count - 1) + shift[1]) * (run_count - 1) + start
    for bound in (start, end, start - max_deviation, end - max_deviation):
        inside_mask &= simd.compare_equal(simd.floor(bound * (1 / width)), 0)
    return bool(inside_mask == ALL_LANES)


@inline
def _resample_axis(
    data: Floats,
    offset: int,
    step: int,
    tap_stride: int,
    shift: Parabola,
    run_count: int,
    out: Floats,
    prefetch_range: _PrefetchRange,
) -> None:
    """Interpolate `run_count` runs along one axis, whose values are `tap_stride` elements apart.

    Run n is read at `offset + n * step`, displaced by `shift` taps.
    """
    position = shift[0]
    increment = shift[1] + shift[2]
    second_difference = shift[2] * 2
    pixel = simd.extract_lane(simd.floor(position), 0)
    whole_pixel = simd.extract_lane(simd.floor(position + 0.5), 0)
    if _stays_in_interval(shift, run_count, pixel, 1.0) or _stays_in_interval(
        shift, run_count, whole_pixel - _WHOLE_PIXEL_TOLERANCE, 2 * _WHOLE_PIXEL_TOLERANCE
    ):
        fraction = position - pixel
        offset += int(pixel) * tap_stride
        for run in range(run_count):
            simd.store(
                out,
                run * WIDTH,
                _compute_dot_product(
                    _load_four_taps(data, offset + run * step, tap_stride), _compute_weights(fraction)
                ),
            )
            _prefetch_row(prefetch_range, run)
            fraction += increment
            increment += second_difference
        return
    n = simd.splat(0)
    for run in range(run_count):  # some lanes cross a pixel boundary
        position = (shift[2] * n + shift[1]) * n + shift[0]
        pixels = simd.floor(position)
        weights = _compute_weights(position - pixels)
        pixel = simd.extract_lane(pixels, 0)
        value = _compute_dot_product(
            _load_four_taps(data, offset + int(pixel) * tap_stride, tap_stride), weights
        )
        done_mask = simd.compare_equal(pixels, pixel)
        while done_mask != ALL_LANES:
            pixel = simd.extract_lane(pixels, trailing_zeros(~done_mask))
            value = simd.select(
                done_mask,
                value,
                _compute_dot_product(
                    _load_four_taps(data, offset + int(pixel) * tap_stride, tap_stride), weights
                ),
            )
            done_mask |= simd.compare_equal(pixels, pixel)
        simd.store(out, run * WIDTH, value)
        _prefetch_row(prefetch_range, run)
        n += 1
        offset += step


@inline
def _is_upright(subset: Record, warp: Floats) -> bool:
    """Return whether the columns stay nearly vertical and the rows fit the two-pass buffer.

    The result is False if `warp` contains NaN.
    """
    u = warp[0]
    v = warp[1]
    padded_radius = subset.radius + WIDTH
    stretch = padded_radius * (abs(v[4]) + 2 * abs(v[5]))
    return bool(
        abs(u[2]) + subset.radius * (abs(u[4]) + 2 * abs(u[5])) <= MAX_SHEAR * (1 + v[2])
        and abs(v[5]) * subset.radius**2 <= _MAX_ROW_CURVATURE
        and v[2] - stretch >= -0.5
        and v[2] + stretch <= 1.5
        and abs(u[1]) + abs(v[1]) + 2 * padded_radius * (abs(u[3]) + abs(v[3]) + abs(u[4])) <= 1.5
        and abs(u[0]) + abs(v[0]) < _MAX_EXACT_INTEGER
    )


@inline
def _sample_in_two_passes(
    spline: Spline, subset: Record, warp: Floats, strip: _Strip, prefetch_ranges: PrefetchRanges
) -> bool:
    """Sample a strip along the image rows and then along the subset's columns (Catmull and Smith).

    This takes half the work of one pass. The interpolant is the same spline, sheared like the columns.
    Return False, and sample nothing, if a read would be outside the coefficients.
    """
    strip_x, centre, out = strip
    u = warp[0]
    v = warp[1]
    x = simd.make_ramp(strip_x)
    top = subset.top
    data = spline.coefficients
    stride = spline.stride
    origin = np.floor(v[0])
    row_margin = abs(v[3]) * WIDTH**2 / 4 + _WHOLE_PIXEL_TOLERANCE + 0.01
    last_x = strip_x + WIDTH - 1
    min_y = top + min(
        evaluate_displacement(warp, 1, strip_x, top), evaluate_displacement(warp, 1, last_x, top)
    )
    max_y = subset.bottom + max(
        evaluate_displacement(warp, 1, strip_x, subset.bottom),
        evaluate_displacement(warp, 1, last_x, subset.bottom),
    )
    first_row = math.floor(min_y - origin - row_margin)
    row_count = math.floor(max_y - origin + row_margin) - first_row + 4
    offset = centre + first_row * stride + strip_x
    index_margin = 4 * subset.radius + 512  # covers the largest shifts that `_is_upright` accepts
    if offset < index_margin or offset + row_count * stride + index_margin > len(data):
        return False

    u0, u1 = (x * u[3] + u[1]) * x + (u[0] - np.floor(u[0])), x * u[4] + u[2]
    v0, v1 = (x * v[3] + v[1]) * x + (v[0] - origin), x * v[4] + (v[2] + 1)
    row_ratio = simd.reciprocal(v1)  # subset rows per image row
    y = (first_row - 1 - v0) * row_ratio
    curvature = u[5] - u1 * v[5] * row_ratio
    # The spline's blur along a curved column would shift a sample sideways, so this is compensated.
    image_curvature = curvature * row_ratio * row_ratio
    x_shift = (
        (curvature * y + u1) * y + u0 - image_curvature * _SPLINE_VARIANCE,
        (curvature * y * 2 + u1) * row_ratio,
        image_curvature,
    )
    _resample_axis(data, offset, stride, 1, x_shift, row_count, spline.strip_buffer, prefetch_ranges[0])
    y_shift = (v1 + v[5] * top) * top + (v0 - first_row), v1 + (2 * v[5] * top - 1), simd.splat(v[5])
    _resample_axis(
        spline.strip_buffer, 0, WIDTH, WIDTH, y_shift, subset.bottom - top + 1, out, prefetch_ranges[1]
    )
    return True


@routine
def sample_subset(spline: Spline, subset: Record, warp: Floats, out: Floats, template: Floats) -> None:
    """Interpolate a warped subset of any order and shape.

    The samples are correct where `prepare_coefficients` has been called.

    Parameters
    ----------
    spline : Spline
        The spline of the current image.
    subset : SUBSET record
        The subset.
    warp : ndarray, shape (2, 6)
        The warp coefficients, in px.
    out : ndarray of float32, flat
        Receives SAMPLE_GAIN times the intensities, in sample layout.
    template : ndarray of float32, flat
        The reference template, which is only prefetched into the cache.
    """
    stride = spline.stride
    row_count = subset.bottom - subset.top + 1
    is_upright = _is_upright(subset, warp)
    centre = (subset.y + MARGIN - 1) * stride + subset.x + MARGIN - 1
    if abs(warp[0, 0]) + abs(warp[1, 0]) < _MAX_EXACT_INTEGER:
        centre += math.floor(warp[1, 0]) * stride + math.floor(warp[0, 0])
    for strip_index, strip_x in enumerate(range(subset.left, subset.right + 1, WIDTH)):
        strip = _Strip(strip_x, centre, out[strip_index * row_count * WIDTH :])
        prefetch_ranges = (
            _make_prefetch_range(subset, template, 2 * strip_index),
            _make_prefetch_range(subset, template, 2 * strip_index + 1),
        )
        if not (is_upright and _sample_in_two_passes(spline, subset, warp, strip, prefetch_ranges)):
            _sample_in_one_pass(spline, subset, warp, strip, prefetch_ranges)
