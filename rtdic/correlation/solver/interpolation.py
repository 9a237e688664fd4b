"""Spline coefficients for interpolating intensities between pixels.

The interpolant is the cubic B-spline plus 1/18 of its second derivative: one of the splines of maximal
order and minimal support (MOMS) of Blu, Thevenaz and Unser. It costs the same as the B-spline. With the
weight 1/18, the phase errors of the two nearest aliases cancel. These errors are what biases a sub-pixel
shift.
"""

import math
from typing import NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats, Image
from rtdic.compiled import inline, routine
from rtdic.correlation import simd
from rtdic.correlation.simd import CACHE_LINE_FLOATS, WIDTH

SECOND_DERIVATIVE_WEIGHT = 6 / 18  # 1/18, multiplied by 6 like all weights. A value of 0 gives the B-spline.
WHOLE_PIXEL_WEIGHTS = np.array([2, 5, 2]) / 9
"""The spline's weights at whole pixels."""

MAX_SUBSET = 255  # the largest subset width, px
MARGIN = 4  # the number of coefficients stored beyond each edge of the image
_TILE_WIDTH = 128
_TILE_HEIGHT = 16


def make_coefficient_filter(prefilter: float) -> Floats:
    """Return the taps that convert pixels to spline coefficients, with a blur of sigma `prefilter` px.

    Three taps invert the spline's own blur to fourth order. The remainder attenuates only frequencies near
    Nyquist, which contain more noise and aliasing than pattern. The reference is filtered in the same way.
    """
    return np.convolve(np.array([-2, 13, -2]) / 9, make_gaussian_taps(prefilter))


def make_gaussian_taps(sigma: float) -> Floats:
    """Return normalised Gaussian taps that extend to 3 `sigma` (in px). A sigma of 0 gives one tap."""
    if sigma == 0:
        return np.ones(1)
    filter_radius = math.ceil(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-filter_radius, filter_radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


class Spline(NamedTuple):
    """The spline of one image. Coefficients are computed one tile at a time, when a subset needs them."""

    coefficients: Floats
    stride: int
    width: int
    height: int
    taps: Floats
    tile_ready: Booleans
    """For each tile, whether its coefficients were computed from the current image."""
    tile_buffer: Floats
    """Scratch space for one tile."""
    strip_buffer: Floats
    """Scratch space for one strip of a subset."""
    pixels8: Image
    pixels16: Image
    """One of `pixels8` and `pixels16` holds the image rows from `top` on. The other is empty."""
    top: int


def allocate_spline(shape: tuple[int, ...], prefilter: float) -> Spline:
    """Allocate a spline for images of `shape`. Pages that no subset accesses use no physical memory."""
    height, width = shape
    tile_row_count = math.ceil((height + 2 * MARGIN) / _TILE_HEIGHT)
    tile_column_count = math.ceil((width + 2 * MARGIN) / _TILE_WIDTH)
    # The stride is an odd number of cache lines, so that rows do not evict each other.
    stride = tile_column_count * _TILE_WIDTH + CACHE_LINE_FLOATS
    taps = make_coefficient_filter(prefilter).astype(np.float32)
    coefficients = simd.allocate_aligned(tile_row_count * _TILE_HEIGHT * stride)
    padding = CACHE_LINE_FLOATS * (len(taps) // CACHE_LINE_FLOATS + 1)
    tile_buffer = simd.allocate_aligned(_TILE_HEIGHT + len(taps), _TILE_WIDTH + padding)
    tile_ready = np.zeros((tile_row_count, tile_column_count), bool)
    strip_buffer = simd.allocate_aligned(3 * WIDTH * MAX_SUBSET)
    no_pixels = np.zeros((0, 0), np.uint8)
    empty = Spline(
        coefficients,
        stride,
        width,
        height,
        taps,
        tile_ready,
        tile_buffer,
        strip_buffer,
        no_pixels,
        no_pixels,
        0,
    )
    return attach_image(empty, no_pixels, 0)


def attach_image(spline: Spline, rows: Image, top: int) -> Spline:
    """Reuse the buffers of `spline` for another image, given as its `rows` from row index `top` on."""

    def view_pixels_as(dtype: type) -> Image:
        pixels = np.ascontiguousarray(rows).view() if rows.dtype == dtype else np.zeros((0, 0), dtype)
        # numba compiles separately for writable and read-only arrays, so always pass read-only ones.
        pixels.flags.writeable = False
        return pixels

    spline.tile_ready[:] = False
    return spline._replace(pixels8=view_pixels_as(np.uint8), pixels16=view_pixels_as(np.uint16), top=top)


@inline
def _read_row(pixels: Image, row: int, left: int, count: int, out: Floats) -> None:
    """Convert `count` pixels from column `left` on to floats, replicating the image's edge pixels."""
    source = pixels[row]
    start = min(max(-left, 0), count)
    stop = max(min(len(source) - left, count), start)
    for i in range(start):
        out[i] = source[0]
    inside = source[left + start :]
    target = out[start:]
    for i in range(stop - start):
        target[i] = inside[i]
    for i in range(stop, count):
        out[i] = source[-1]


@inline
def _filter_row(source: Floats, offset: int, pitch: int, taps: Floats, out: Floats, out_offset: int) -> None:
    """Convolve one tile row with `taps`. The inputs of consecutive taps are `pitch` elements apart."""
    for x in range(0, _TILE_WIDTH, 4 * WIDTH):
        a = b = c = d = simd.splat(0)
        for k in range(len(taps)):
            tap_offset = offset + x + k * pitch
            a += simd.load(source, tap_offset) * taps[k]
            b += simd.load(source, tap_offset + WIDTH) * taps[k]
            c += simd.load(source, tap_offset + 2 * WIDTH) * taps[k]
            d += simd.load(source, tap_offset + 3 * WIDTH) * taps[k]
        simd.store(out, out_offset + x, a)
        simd.store(out, out_offset + x + WIDTH, b)
        simd.store(out, out_offset + x + 2 * WIDTH, c)
        simd.store(out, out_offset + x + 3 * WIDTH, d)


@routine
def _fill_tile(spline: Spline, row: int, column: int) -> bool:
    """Compute the coefficients of one tile.

    Parameters
    ----------
    spline : Spline
        The spline of the current image.
    row, column : int
        The indices of the tile.

    Returns
    -------
    bool
        False if an image row that the tile needs is not attached to `spline`.
    """
    filter_radius = len(spline.taps) // 2
    top = row * _TILE_HEIGHT - MARGIN - filter_radius
    left = column * _TILE_WIDTH - MARGIN - filter_radius
    tile_buffer = spline.tile_buffer
    pitch = spline.tile_buffer.shape[1]
    for j in range(_TILE_HEIGHT + 2 * filter_radius):
        y = min(max(top + j, 0), spline.height - 1) - spline.top
        if 0 <= y < len(spline.pixels8):
            _read_row(spline.pixels8, y, left, _TILE_WIDTH + 2 * filter_radius, tile_buffer[j + 1])
        elif 0 <= y < len(spline.pixels16):
            _read_row(spline.pixels16, y, left, _TILE_WIDTH + 2 * filter_radius, tile_buffer[j + 1])
        else:
            return False
    for j in range(_TILE_HEIGHT + 2 * filter_radius):
        _filter_row(tile_buffer, (j + 1) * pitch, 1, spline.taps, tile_buffer, j * pitch)
    for j in range(_TILE_HEIGHT):
        out_offset = (row * _TILE_HEIGHT + j) * spline.stride + column * _TILE_WIDTH
        _filter_row(tile_buffer, j * pitch, pitch, spline.taps, spline.coefficients, out_offset)
    return True


@inline
def prepare_coefficients(spline: Spline, left: float, right: float, top: float, bottom: float) -> bool:
    """Compute the coefficients for a box in image px. Return False if a required row is not attached."""
    for row in range((int(top) + MARGIN - 2) // _TILE_HEIGHT, (int(bottom) + MARGIN + 3) // _TILE_HEIGHT + 1):
        for column in range(
            (int(left) + MARGIN - 2) // _TILE_WIDTH, (int(right) + MARGIN + 3) // _TILE_WIDTH + 1
        ):
            if not spline.tile_ready[row, column]:
                if not _fill_tile(spline, row, column):
                    return False
                spline.tile_ready[row, column] = True
    return True


def compute_row_range(top: float, bottom: float, tap_count: int) -> tuple[int, int]:
    """Return the start and stop of the image rows that `prepare_coefficients` reads for a box."""
    first_tile = (int(top) + MARGIN - 2) // _TILE_HEIGHT
    end_tile = (int(bottom) + MARGIN + 3) // _TILE_HEIGHT + 1
    return (
        first_tile * _TILE_HEIGHT - MARGIN - tap_count // 2,
        end_tile * _TILE_HEIGHT - MARGIN + tap_count // 2,
    )
