"""Regular grids of points."""

from collections.abc import Sequence

import numpy as np

from rtdic.arrays import Booleans, Floats, Image
from rtdic.defaults import GRID_STEP
from rtdic.errors import InputError
from rtdic.planning.checks import MAX_POINTS, check_mask


def grid(
    shape: tuple[int, ...],
    step: int = GRID_STEP,
    roi: Sequence[int] | None = None,
    mask: Image | Booleans | None = None,
    margin: int = 18,
) -> Floats:
    """Return a regular grid of points.

    Parameters
    ----------
    shape : (height, width)
        The shape of the image.
    step : int
        The distance between points, in px.
    roi : (x0, y0, x1, y1), optional
        The inclusive bounds of the points, in px. The first point is at x0, y0.
    mask : (height, width) array, optional
        Only the points on its non-zero pixels are returned.
    margin : int
        The minimum distance from the image's edges in px, if `roi` is None.

    Returns
    -------
    (N, 2) array
        The x, y of the points in px, in row-major order.
    """
    height, width = shape
    x0, y0, x1, y1 = (margin, margin, width - 1 - margin, height - 1 - margin) if roi is None else roi
    if not (0 <= x0 <= x1 < width and 0 <= y0 <= y1 < height):
        raise InputError(
            f"The region {x0},{y0},{x1},{y1} does not fit the {width} x {height} px image. "
            "Give it as X0,Y0,X1,Y1, with X0 <= X1 and Y0 <= Y1."
        )
    if step < 1:
        raise InputError(f"The step must be at least 1 px, not {step}.")
    step = min(step, max(shape))  # a larger step gives the same single point, and can overflow an integer
    x = np.arange(x0, x1 + 1, step)
    y = np.arange(y0, y1 + 1, step)
    is_included = np.ones((len(y), len(x)), bool) if mask is None else check_mask(mask, shape)[np.ix_(y, x)]
    if not is_included.any():
        raise InputError("The mask leaves no points. Its non-zero pixels mark the specimen.")
    if is_included.sum() > MAX_POINTS:
        raise InputError(
            f"A step of {step} px gives {is_included.sum():,} points. The limit is {MAX_POINTS:,}."
        )
    rows, columns = np.nonzero(is_included)
    return np.column_stack([x[columns], y[rows]]).astype(np.float64)
