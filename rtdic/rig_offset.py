"""The x offset that identifies a point's rig in released formats.

A stitched field lists the points of all rigs in one array, and adds `RIG_OFFSET_PX * rig_index` to each x.
These "stitched coordinates" are in the field's `points` and `pixels`, in the `config` of a recording, and in
the `grounds` of a saved state. This module translates between them and a rig index with unshifted pixels.
"""

import math
from typing import Any

import numpy as np

from rtdic.arrays import Floats, Integers

RIG_OFFSET_PX = 20_000
"""The x offset between consecutive rigs, in px. It is larger than the width of any image."""
_TILE_GAP_PX = 48  # between the rigs in a mosaic view


def get_rig_origin(rig_index: int) -> Floats:
    """Return the stitched coordinates, shape (2,), of pixel (0, 0) of a rig."""
    return np.array([rig_index * RIG_OFFSET_PX, 0.0])


def get_rig_indices(points: Floats) -> Integers:
    """Return the rig index, shape (...), of points in stitched coordinates, shape (..., 2)."""
    return np.asarray(np.maximum(points[..., 0] // RIG_OFFSET_PX, 0), np.int64)


def to_stitched(points: Floats, rig_index: int) -> Floats:
    """Convert (N, 2) pixels of one rig to stitched coordinates."""
    return points + get_rig_origin(rig_index)


def from_stitched(points: Floats, rig_index: int) -> Floats:
    """Convert (N, 2) stitched coordinates of one rig to its pixels."""
    return points - get_rig_origin(rig_index)


def is_polygon(figure: list[Any]) -> bool:
    """Return whether a figure is a list of [x, y], as opposed to a flat list of numbers."""
    return all(isinstance(vertex, list) for vertex in figure)


def get_x_indices(figure: list[Any]) -> tuple[int, ...]:
    """Return the indices of the x values in [x, y], [x, y, radius] or [x0, y0, x1, y1]."""
    return (0, 2) if len(figure) == 4 else (0,)


def figure_to_stitched(figure: list[Any], rig_index: int) -> list[Any]:
    """Convert a point, circle, rectangle or polygon of one rig to stitched coordinates.

    Integers stay integers, so the result is stored exactly as earlier releases stored it.
    """
    if is_polygon(figure):
        return [figure_to_stitched(vertex, rig_index) for vertex in figure]
    stitched = list(figure)
    for index in get_x_indices(figure):
        stitched[index] += rig_index * RIG_OFFSET_PX
    return stitched


def arrange_rig_tiles(points: Floats) -> tuple[Floats, Floats]:
    """Arrange the rigs' points as tiles of one picture, which is about twice as wide as it is high.

    Parameters
    ----------
    points : ndarray, shape (N, 2)
        Stitched coordinates, in px.

    Returns
    -------
    shifts : ndarray, shape (R, 2)
        For each rig index, the shift in px from stitched coordinates to picture coordinates.
    size : ndarray, shape (2,)
        The width and height of the picture, in px.
    """
    rig_indices = get_rig_indices(points)
    bounds = {}
    for rig_index in np.unique(rig_indices):
        rig_points = points[rig_indices == rig_index]
        bounds[rig_index] = rig_points.min(axis=0), rig_points.max(axis=0)
    tile_size = np.max([upper - lower for lower, upper in bounds.values()], axis=0) + _TILE_GAP_PX
    column_count = round(math.sqrt(2 * len(bounds) * tile_size[1] / tile_size[0]))
    column_count = min(max(column_count, 1), len(bounds))
    row_count = math.ceil(len(bounds) / column_count)

    shifts = np.zeros((rig_indices.max() + 1, 2))
    for tile_index, (rig_index, (lower, _)) in enumerate(bounds.items()):
        row, column = divmod(tile_index, column_count)
        shifts[rig_index] = tile_size * (column, row) + _TILE_GAP_PX // 2 - lower
    return shifts, tile_size * (column_count, row_count)
