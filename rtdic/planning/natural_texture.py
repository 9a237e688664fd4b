"""Selection of points on an unpainted surface, where the natural texture constrains both directions."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Image, Integers
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.reference.noise import ROUNDING_VARIANCE
from rtdic.correlation.reference.texture import DERIVATIVE, estimate_noise
from rtdic.correlation.solver.interpolation import make_gaussian_taps
from rtdic.defaults import NOMINAL_SUBSET
from rtdic.errors import InputError
from rtdic.planning.checks import check_image, check_mask, make_layout
from rtdic.planning.grid import grid
from rtdic.status import Status

MAX_COUNT = 20_000
_BLUR_SIGMA = 1.0  # px, applied before the gradient
_CELLS_PER_SUBSET = 7  # sets the spacing of the candidate points
_BORDER = 3  # px beyond a subset that interpolation reads

# Empirical limits. The first three divide the gradient's power in the weaker direction by another power.
_MIN_SIGNAL_TO_NOISE = 1.0  # by that of the noise
_MIN_ISOTROPY = 0.03  # by that in the stronger direction; the aliasing along an edge stays below this
_MIN_RELATIVE_STRENGTH = 0.02  # by that of the best texture in the image
_MAX_SIGMA = 0.15  # px
_MAX_SIGMA_RATIO = 6.0  # the larger principal sigma divided by the smaller one
_MAX_THRESHOLD_TO_BACKGROUND = 10  # limits the strength threshold, relative to the background strength

# Empirical parameters of the selection.
_MIN_CELL_SIZE = 2  # px
# The best texture's strength is that at a rank from the strongest cell: the smaller of these two.
_BEST_CELL_COUNT = 3 * _CELLS_PER_SUBSET**2  # the area of three subsets
_BEST_RANK_DIVISOR = 4  # of the number of textured cells, which gives the upper quartile
_BACKGROUND_RANK_DIVISOR = 20  # the background strength is the 5th percentile of the textured cells
_CANDIDATES_PER_SPACING = 3  # in each direction
_SUBSET_PER_MIN_SPACING = 3
_SELECTION_PASS_COUNT = 7
_RADIUS_REDUCTION = 4  # the exclusion radius of the first pass, divided by that of the last


def pick_points(
    image: Image,
    count: int,
    *,
    mask: ArrayLike | None = None,
    roi: Sequence[int] | None = None,
    subset: int = NOMINAL_SUBSET,
    noise: float | None = None,
) -> Floats:
    """Select well-separated points with the smallest predicted error in their weaker direction.

    Parameters
    ----------
    image : (H, W) uint8 or uint16 array
        The reference image.
    count : int
        The maximum number of points.
    mask : (H, W) array, optional
        Each subset lies entirely on its non-zero pixels.
    roi : (x0, y0, x1, y1), optional
        The inclusive bounds of the points, in px.
    subset : int
        The subset size in px.
    noise : float, optional
        The standard deviation of the camera noise in grey levels. None estimates it from `image`.

    Returns
    -------
    (N, 2) array
        The x, y of the points in px, in row-major order.
    """
    image = check_image(image, "The image")
    if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_COUNT):
        raise InputError(f"The number of points must be from 1 to {MAX_COUNT:,}, not {count!r}.")
    if noise is not None and not 0 <= noise < math.inf:
        raise InputError(f"noise must be a number of grey levels, not {noise}.")
    subset = int(make_layout(image, [(0, 0)], subset, 1).sizes[0])
    variance = estimate_noise(image).variance if noise is None else noise**2 + ROUNDING_VARIANCE
    cell_size = max(round(subset / _CELLS_PER_SUBSET), _MIN_CELL_SIZE)

    strength = _compute_texture_strength(image, cell_size, subset, variance) * _find_allowed_cells(
        image.shape, cell_size, subset, mask, roi
    )
    if noise is None and strength.any():
        # Video compression smooths noise, which then resembles a weak texture in areas without texture.
        sorted_strength = np.sort(strength[strength > 0])
        best = sorted_strength[-min(_BEST_CELL_COUNT, len(sorted_strength) // _BEST_RANK_DIVISOR + 1)]
        background = sorted_strength[len(sorted_strength) // _BACKGROUND_RANK_DIVISOR]
        threshold = min(_MIN_RELATIVE_STRENGTH * best, _MAX_THRESHOLD_TO_BACKGROUND * background)
        strength[strength < threshold] = 0
    spacing = cell_size * math.sqrt(np.count_nonzero(strength) / count)
    block_side = max(int(spacing / cell_size / _CANDIDATES_PER_SPACING), 1)
    candidates = _find_block_maxima(strength, block_side) * cell_size + cell_size // 2
    if len(candidates):
        candidates = candidates[_rank_candidates(image, candidates, subset, variance)]
    if not len(candidates):
        raise InputError(
            f"No subset of {subset} px in the region has texture that fixes both directions. "
            "Check the region, the focus and the lighting, or use a larger subset."
        )
    points = candidates[_select_spaced_points(candidates, count, spacing, subset / _SUBSET_PER_MIN_SPACING)]
    return np.asarray(points[np.lexsort(points.T)], np.float64)


def _compute_texture_strength(image: Image, cell_size: int, subset: int, variance: float) -> Floats:
    """Return the gradient's power in the weaker direction for a subset on each cell, or 0 if too low."""
    rows, columns = (side // cell_size for side in image.shape)
    if not rows or not columns:
        return np.zeros((rows, columns))
    blur = make_gaussian_taps(_BLUR_SIGMA)
    derivative = np.convolve(blur, DERIVATIVE)
    x, y = (
        cv2.sepFilter2D(image, cv2.CV_32F, *taps)[: rows * cell_size, : columns * cell_size]
        for taps in ((derivative, blur), (blur, derivative))
    )
    # Texture at the edge of a subset constrains its centre less, so it has less weight.
    window = np.bartlett((subset // cell_size | 1) + 2)[1:-1]
    xx, xy, yy = (
        cv2.sepFilter2D(cv2.resize(a * b, (columns, rows), interpolation=cv2.INTER_AREA), -1, window, window)
        / window.sum() ** 2
        for a, b in ((x, x), (x, y), (y, y))
    )
    noise_power = variance * np.sum(derivative**2) * np.sum(blur**2)
    smaller, larger = _compute_eigenvalues(xx, xy, yy)
    weaker_power = smaller - noise_power
    stronger_power = larger - noise_power
    threshold = np.maximum(_MIN_SIGNAL_TO_NOISE * noise_power, _MIN_ISOTROPY * stronger_power)
    return np.where(weaker_power > threshold, weaker_power, 0)


def _compute_eigenvalues(xx: Floats, xy: Floats, yy: Floats) -> tuple[Floats, Floats]:
    """Return the smaller and the larger eigenvalue of symmetric 2 x 2 matrices."""
    mean = (xx + yy) / 2
    radius = np.hypot((xx - yy) / 2, xy)
    return mean - radius, mean + radius


def _find_allowed_cells(
    shape: tuple[int, ...], cell_size: int, subset: int, mask: ArrayLike | None, roi: Sequence[int] | None
) -> Booleans:
    height, width = shape
    if roi is not None:
        grid(shape, max(shape), roi)  # raises InputError if `roi` does not fit the image
    x0, y0, x1, y1 = (0, 0, width, height) if roi is None else roi
    y, x = np.ix_(*(np.arange(side // cell_size) * cell_size + cell_size // 2 for side in shape))
    margin = subset // 2 + _BORDER
    is_column_allowed = (x >= max(x0, margin)) & (x <= min(x1, width - 1 - margin))
    is_allowed = is_column_allowed & (y >= max(y0, margin)) & (y <= min(y1, height - 1 - margin))
    if mask is not None:
        eroded_mask = cv2.erode(check_mask(mask, shape).view(np.uint8), np.ones((subset, subset), np.uint8))
        is_allowed &= eroded_mask.view(bool)[y, x]
    return np.asarray(is_allowed)


def _find_block_maxima(strength: Floats, side: int) -> Integers:
    """Return the column and row (N, 2) of the maximum in each non-zero block of `side` x `side` cells."""
    padded = np.pad(strength, [(0, -n % side) for n in strength.shape])
    rows, columns = (n // side for n in padded.shape)
    blocks = padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, side * side)
    row, column = np.nonzero(blocks.any(axis=2))
    row_offset, column_offset = np.divmod(blocks[row, column].argmax(axis=1), side)
    return np.column_stack([column * side + column_offset, row * side + row_offset])


def _rank_candidates(image: Image, points: Integers, subset: int, variance: float) -> Integers:
    """Return the indices of the acceptable points, best first.

    The ranking uses the matcher's covariance, which includes the effect of the shape function.
    """
    subsets = Matcher(image, make_layout(image, points, subset, 1), 1, False).subsets
    min_variance, max_variance = _compute_eigenvalues(*(2 * variance * subsets["covariance"].T))
    variance_limit = np.minimum(_MAX_SIGMA**2, _MAX_SIGMA_RATIO**2 * min_variance)
    is_acceptable = (subsets["status"] == Status.VALID) & (max_variance < variance_limit)
    order = np.argsort(max_variance)
    return np.asarray(order[is_acceptable[order]])


def _select_spaced_points(points: Integers, count: int, spacing: float, min_spacing: float) -> list[int]:
    """Select indices in order, skipping points near a selected one, in passes with a decreasing radius."""
    tree = KDTree(points)
    selected: list[int] = []
    first_radius = max(spacing, min_spacing)
    last_radius = max(spacing / _RADIUS_REDUCTION, min_spacing)
    for radius in np.geomspace(first_radius, last_radius, _SELECTION_PASS_COUNT):
        is_available = np.ones(len(points), bool)
        for neighbours in tree.query_ball_point(points[selected], radius):
            is_available[neighbours] = False
        for index in np.flatnonzero(is_available):
            if is_available[index] and len(selected) < count:
                selected.append(int(index))
                is_available[tree.query_ball_point(points[index], radius)] = False
        if len(selected) == count:
            break
    return selected
