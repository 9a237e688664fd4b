"""Stencils: the pixels that belong to each subset, after trimming its shape to the mask and the view."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Floats, Record
from rtdic.compiled import inline, kernel, routine
from rtdic.correlation.reference.subsets import Reference
from rtdic.correlation.simd import WIDTH
from rtdic.status import Status

_MIN_COVERAGE = 0.15  # the required fraction of the full square; empirical
_OFF = 0
_ON = 1
_CONNECTED = 2


class TrimRegion(NamedTuple):
    """The region to which subsets are trimmed. Mappings are (N, 2, 3), from subset coordinates in px."""

    mask: NDArray[np.bool_]
    """True on the specimen. Outside the array, the nearest edge value applies."""
    to_mask: Floats
    bounds: tuple[float, float, float, float]
    """The limits of the view in px: x0, y0, x1, y1."""
    to_view: Floats


@inline
def _apply_affine(mapping: Floats, x: int, y: int) -> tuple[float, float]:
    u = mapping[0, 0] * x + mapping[0, 1] * y + mapping[0, 2]
    v = mapping[1, 0] * x + mapping[1, 1] * y + mapping[1, 2]
    return u, v


@routine
def _sample_mask(
    mask: NDArray[np.bool_], mapping: Floats, half_width: int, local_mask: NDArray[np.uint8]
) -> bool:
    """Copy the mask around a subset's centre.

    Parameters
    ----------
    mask : ndarray of bool, shape (height, width)
        True on the specimen.
    mapping : ndarray, shape (2, 3)
        The mapping from subset coordinates to mask pixels.
    half_width : int
        The distance in px from the centre to copy.
    local_mask : ndarray of uint8, at least 2 * half_width + 1 square
        Receives _ON or _OFF for each pixel.

    Returns
    -------
    bool
        Whether all copied pixels are on the specimen.
    """
    is_unmasked = True
    for y in range(-half_width, half_width + 1):
        for x in range(-half_width, half_width + 1):
            u, v = _apply_affine(mapping, x, y)
            is_on_specimen = mask[
                min(max(int(v + 0.5), 0), mask.shape[0] - 1), min(max(int(u + 0.5), 0), mask.shape[1] - 1)
            ]
            local_mask[y + half_width, x + half_width] = is_on_specimen
            is_unmasked = is_unmasked and is_on_specimen
    return is_unmasked


@routine
def _mark_connected_pixels(local_mask: NDArray[np.uint8], half_width: int, stack: NDArray[np.int32]) -> None:
    """Flood-fill from the centre, so that a subset excludes the far side of a slit.

    Parameters
    ----------
    local_mask : ndarray of uint8, at least 2 * half_width + 1 square
        The result of `_sample_mask`. Pixels connected to the centre become _CONNECTED.
    half_width : int
        The index of the centre on both axes.
    stack : ndarray of int32, shape (local_mask.size, 2)
        Scratch space.
    """
    local_mask[half_width, half_width] = _CONNECTED
    stack[0, 0] = half_width
    stack[0, 1] = half_width
    stack_size = 1
    while stack_size:
        stack_size -= 1
        y, x = stack[stack_size, 0], stack[stack_size, 1]
        # Adding 0 converts int32 to int64, so that all tuples have the same numba type.
        for j, i in ((y - 1, x + 0), (y + 1, x + 0), (y + 0, x - 1), (y + 0, x + 1)):
            if 0 <= i <= 2 * half_width and 0 <= j <= 2 * half_width and local_mask[j, i] == _ON:
                local_mask[j, i] = _CONNECTED
                stack[stack_size, 0] = j
                stack[stack_size, 1] = i
                stack_size += 1


@inline
def _is_interior(local_mask: NDArray[np.uint8], y: int, x: int) -> bool:
    """Return whether a pixel and its four neighbours are connected. Edge pixels contain some background."""
    return bool(
        min(
            local_mask[y, x],
            local_mask[y - 1, x],
            local_mask[y + 1, x],
            local_mask[y, x - 1],
            local_mask[y, x + 1],
        )
        == _CONNECTED
    )


@routine
def _draw_stencil(
    subset: Record,
    trim: TrimRegion,
    index: int,
    local_mask: NDArray[np.uint8],
    is_unmasked: bool,
    out: NDArray[np.uint16],
) -> None:
    """Write one subset's stencil, and shrink its bounds to the remaining pixels.

    Parameters
    ----------
    subset : SUBSET record
        The subset.
    trim : TrimRegion
        The mask and view bounds, and the mappings to them.
    index : int
        The index of the point.
    local_mask : ndarray of uint8, 2D
        The result of `_mark_connected_pixels`.
    is_unmasked : bool
        If True, the whole subset is on the specimen and `local_mask` is ignored.
    out : ndarray of uint16, flat
        Receives the lane mask of each run.
    """
    half_width = subset.radius + 1
    (x0, y0, x1, y1) = trim.bounds
    max_radius_squared = (subset.radius + 0.5) ** 2 if subset.circular else np.inf
    left = half_width
    right = -half_width
    top = half_width
    bottom = -half_width
    for is_last_pass in (False, True):
        run = pixel_count = 0
        for strip_x in range(subset.left, subset.right + 1, WIDTH):
            for y in range(subset.top, subset.bottom + 1):
                bits = 0
                for x in range(strip_x, min(strip_x + WIDTH, subset.right + 1)):
                    u, v = _apply_affine(trim.to_view[index], x, y)
                    in_view = x0 <= u <= x1 and y0 <= v <= y1
                    if (
                        in_view
                        and x * x + y * y <= max_radius_squared
                        and (is_unmasked or _is_interior(local_mask, y + half_width, x + half_width))
                    ):
                        bits = bits | 1 << (x - strip_x)
                        pixel_count += 1
                        left = min(left, x)
                        right = max(right, x)
                        top = min(top, y)
                        bottom = max(bottom, y)
                out[run] = bits
                run += 1
        subset.pixel_count = pixel_count
        if is_last_pass or (left, right, top, bottom) == (
            subset.left,
            subset.right,
            subset.top,
            subset.bottom,
        ):
            return
        subset.left = left
        subset.right = right
        subset.top = top
        subset.bottom = bottom


@kernel
def draw_stencils(reference: Reference, trim: TrimRegion) -> None:
    """Write the stencils of all valid subsets, and invalidate subsets with too few pixels.

    Parameters
    ----------
    reference : Reference
        Its stencils, and its subsets' bounds, pixel counts and statuses, are updated.
    trim : TrimRegion
        The mask and view bounds, and the mappings to them.
    """
    side = 3  # the largest subset's width, with a border of one pixel
    for subset in reference.subsets:
        side = max(side, 2 * subset.radius + 3)
    local_mask = np.zeros((side, side), np.uint8)
    stack = np.zeros((side * side, 2), np.int32)
    for index, subset in enumerate(reference.subsets):
        if subset.status != Status.VALID:
            continue
        half_width = subset.radius + 1
        is_unmasked = trim.mask.size == 1 or _sample_mask(
            trim.mask, trim.to_mask[index], half_width, local_mask
        )
        if not is_unmasked:
            _mark_connected_pixels(local_mask, half_width, stack)
        _draw_stencil(subset, trim, index, local_mask, is_unmasked, reference.stencils[subset.stencil :])
        if subset.pixel_count < max(_MIN_COVERAGE * (2 * subset.radius + 1) ** 2, 4 * subset.term_count):
            subset.status = (Status.OUT_OF_VIEW if is_unmasked else Status.OUTSIDE_REGION).value
