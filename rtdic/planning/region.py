"""Masks of the specimen, made from an outline with holes or detected from the speckle pattern."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Floats, Image
from rtdic.correlation.reference.texture import estimate_texture
from rtdic.defaults import NOMINAL_SUBSET
from rtdic.errors import InputError
from rtdic.planning.checks import check_image

_FRACTION_BITS = 8  # of the fixed-point coordinates that cv2.fillPoly takes
_BLUR_SIGMA = 1.3  # px, applied before the gradient; empirical
_MAX_COORDINATE = 1e6  # px; fits an int32 with the fraction bits
_CIRCLE_VERTEX_COUNT = 256
_SOBEL_SCALE = 1 / 8  # converts the 3 x 3 Sobel filter's output to grey levels per px

# The empirical constants of `find_region`.
_SOBEL_BLUR_VARIANCE = 0.4  # px squared, which the Sobel filter adds to the blur
_SAMPLE_STEP = 4  # px between the samples for the typical gradient
_MIN_GRADIENT_SIGMAS = 4  # of the noise, for a pixel on the pattern
_MIN_RELATIVE_GRADIENT = 0.25  # of the typical gradient, likewise
_SUBSET_PER_CLOSING_RADIUS = 3
_MIN_CLOSING_RADIUS = 6  # px
_OPENING_EROSION_RADIUS = 6  # px
_OPENING_DILATION_RADIUS = 4  # px


def make_polygon(shape: ArrayLike) -> Floats:
    """Return the vertices (N, 2) of a polygon, a rectangle x0, y0, x1, y1, or a circle x, y, radius."""
    try:
        values = np.array(shape, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if np.all(np.abs(values) < _MAX_COORDINATE):
        if values.shape == (4,):
            return values[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        if values.shape == (3,) and values[2] > 0:
            angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
            return np.asarray(values[:2] + values[2] * np.column_stack([np.cos(angles), np.sin(angles)]))
        if values.ndim == 2 and values.shape[1] == 2 and len(values) >= 3:
            return values
    raise InputError(f"A shape is [x0, y0, x1, y1], [x, y, radius] or three or more [x, y], not {shape!r}.")


def is_inside_polygon(points: Floats, shape: ArrayLike) -> Booleans:
    """Return True for each of `points` (N, 2) that is inside `shape` or on its edge."""
    outline = make_polygon(shape).astype(np.float32)
    is_inside = np.all((points >= outline.min(axis=0)) & (points <= outline.max(axis=0)), axis=1)
    is_inside[is_inside] = [
        cv2.pointPolygonTest(outline, point, False) >= 0 for point in points[is_inside].tolist()
    ]
    return np.asarray(is_inside)


def region(
    shape: tuple[int, ...], outline: ArrayLike | None = None, holes: Sequence[ArrayLike] = ()
) -> Booleans:
    """Make a mask from an outline and holes.

    Parameters
    ----------
    shape : (height, width)
        The shape of the image.
    outline : array_like, optional
        A rectangle x0, y0, x1, y1, a circle x, y, radius, or a polygon (N, 2), in px. None is all pixels.
    holes : sequence of array_like
        The areas to exclude, each in one of the forms of `outline`.

    Returns
    -------
    (height, width) bool array
        True inside the outline and outside the holes.
    """
    mask = np.full(shape, outline is None, np.uint8)
    if outline is not None:
        _fill_shape(mask, outline, 1)
    for hole in holes:
        _fill_shape(mask, hole, 0)
    return mask.view(bool)


def _fill_shape(mask: Image, shape: ArrayLike, value: int) -> None:
    vertices = np.rint(make_polygon(shape) * 2**_FRACTION_BITS).astype(np.int32)
    cv2.fillPoly(mask, [vertices], (value,), shift=_FRACTION_BITS)


def _dilate(mask: Image, radius: float) -> Image:
    """Dilate a mask of 0 and 1 by a disc of `radius` px. The cost does not depend on `radius`."""
    distance = cv2.distanceTransform(1 - mask, cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.asarray(distance <= radius).view(np.uint8)


def _erode(mask: Image, radius: float) -> Image:
    return 1 - _dilate(1 - mask, radius)


def find_region(image: Image, subset: int = NOMINAL_SUBSET) -> Booleans:
    """Detect the part of an image that has a speckle pattern.

    Parameters
    ----------
    image : (H, W) uint8 or uint16 array
        The reference image.
    subset : int
        The subset size in px. Gaps that are much narrower than this count as part of the pattern.

    Returns
    -------
    (H, W) bool array
        True on the pattern.
    """
    image = check_image(image, "The image")
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), _BLUR_SIGMA)
    gradient = cv2.magnitude(*(cv2.Sobel(smooth, -1, dx, 1 - dx, scale=_SOBEL_SCALE) for dx in (1, 0)))
    # The noise of each gradient component.
    blur_variance = _BLUR_SIGMA**2 + _SOBEL_BLUR_VARIANCE
    noise = math.sqrt(estimate_texture(image, 0.0).raw_noise / (8 * math.pi)) / blur_variance
    noise_threshold = _MIN_GRADIENT_SIGMAS * noise
    sample = gradient[::_SAMPLE_STEP, ::_SAMPLE_STEP]
    is_above_noise = sample > noise_threshold
    typical_gradient = np.median(sample[is_above_noise]) if is_above_noise.any() else 0.0
    mask = (gradient > max(noise_threshold, _MIN_RELATIVE_GRADIENT * typical_gradient)).view(np.uint8)

    closing_radius = max(subset / _SUBSET_PER_CLOSING_RADIUS, _MIN_CLOSING_RADIUS)
    mask = _erode(_dilate(mask, closing_radius), closing_radius)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(1 - mask)
    mask |= (stats[:, cv2.CC_STAT_AREA] < subset**2).take(np.asarray(labels))
    # The opening removes isolated edges. Its dilation is smaller, to remove the border that the blur added.
    return _dilate(_erode(mask, _OPENING_EROSION_RADIUS), _OPENING_DILATION_RADIUS).view(bool)
