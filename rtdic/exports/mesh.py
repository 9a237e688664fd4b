"""The quadrilateral cells that connect the grid points of a field."""

import numpy as np

from rtdic.arrays import Floats, Integers
from rtdic.messaging.messages import Values

# A point (x, y) is encoded as y + x * 1j, because complex numbers sort by their real part first.
_X_UNIT = 1j
_Y_UNIT = 1
_CORNER_OFFSETS = np.array([0, _X_UNIT, _X_UNIT + _Y_UNIT, _Y_UNIT])
_MIN_CORNER_COUNT = 3


def get_grid_step(points: Floats, config: Values) -> int:
    """Return the grid step in px. If `config` lacks it, estimate it from `points`, of shape (N, 2)."""
    if step := config.get("grid", {}).get("step"):
        return int(step)
    spacings = np.abs(np.diff(points, axis=0)).max(axis=1)
    return int(max(np.median(spacings), 1)) if len(spacings) else 1


def find_cells(points: Floats, step: int) -> Integers:
    """Find the grid cells that have at least three corners among `points`.

    Parameters
    ----------
    points : ndarray, shape (N, 2)
        Image positions (x, y) in px. Points off the grid, such as a gauge's own, belong to no cell.
    step : int
        The grid step in px.

    Returns
    -------
    ndarray, shape (M, 4)
        Indices into `points`, with -1 for a missing corner. Cells are in row-major order, and their
        corners are clockwise in the image, from the top left.
    """
    keys = points @ np.array([_X_UNIT, _Y_UNIT])
    # A cell with three corners has its top left corner, its top right corner, or both.
    top_left_keys = np.union1d(keys, keys - step * _X_UNIT)
    corner_keys = top_left_keys[:, None] + step * _CORNER_OFFSETS
    order = np.argsort(keys)
    indices = order[np.searchsorted(keys[order], corner_keys).clip(max=len(keys) - 1)]
    is_present = keys[indices] == corner_keys
    return np.asarray(np.where(is_present, indices, -1)[is_present.sum(axis=1) >= _MIN_CORNER_COUNT])


def find_complete_cells(points: Floats, step: int) -> Integers:
    """Return the cells that have all four corners, counter-clockwise so that they face camera 1."""
    corners = find_cells(points, step)
    is_complete = (corners >= 0).all(axis=1)
    return np.asarray(corners[is_complete][:, [0, 3, 2, 1]])
