"""Validation of images, masks, points and subsets, so that the kernels can assume valid arguments."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Image, Integers
from rtdic.correlation.layout import Layout
from rtdic.correlation.solver.interpolation import MAX_SUBSET
from rtdic.defaults import NOMINAL_SUBSET, PREFILTER_SIGMA, SUBSET_SHAPE
from rtdic.errors import InputError

MIN_SUBSET = 7
MAX_POINTS = 2_000_000
MIN_SIDE = 16
MAX_SIDE = 16_384
MAX_PREFILTER = 5.0  # px
_MAX_COORDINATE = 1e9  # px

Shape = Literal["square", "circle"]
NO_PATTERN_MESSAGE = "No point lies on a pattern in the reference image. Check the region and the lighting."


def check_image(image: ArrayLike, name: str, shape: tuple[int, ...] | None = None) -> Image:
    """Validate `image`, and return it in native byte order. `shape` is that of its reference image."""
    image = np.asarray(image)
    if image.ndim != 2 or image.dtype.kind != "u" or image.itemsize > 2:
        raise InputError(
            f"{name} must be a 2D uint8 or uint16 array, not {image.dtype} of shape {image.shape}."
        )
    height, width = image.shape
    if shape is not None and image.shape != shape:
        raise InputError(f"{name} is {width} x {height} px, but its reference is {shape[1]} x {shape[0]} px.")
    if not (min(image.shape) >= MIN_SIDE and max(image.shape) <= MAX_SIDE):
        raise InputError(
            f"{name} is {width} x {height} px. Each side must be from {MIN_SIDE} to {MAX_SIDE} px."
        )
    return image.astype(image.dtype.newbyteorder("="), copy=False)


def _broadcast_per_point(value: ArrayLike, point_count: int, allowed: ArrayLike, rule: str) -> Integers:
    """Validate a scalar or per-point `value`, and return one value per point. `rule` begins the error."""
    values = np.asarray(value)
    if values.shape not in ((), (point_count,)):
        raise InputError(
            f"{rule}, given once or for each of the {point_count} points, not in shape {values.shape}."
        )
    is_invalid = ~np.isin(values, allowed)
    if is_invalid.any():
        raise InputError(f"{rule}, not {values[is_invalid].tolist()[0]!r}.")
    return np.broadcast_to(values, point_count)


def check_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Booleans:
    """Check that `mask` has the image's `shape`, and return True at its non-zero pixels."""
    mask = np.asarray(mask)
    if mask.shape != shape:
        size = " x ".join(map(str, mask.shape[::-1]))
        raise InputError(f"The mask is {size} px, but the image is {shape[1]} x {shape[0]} px.")
    return np.asarray(mask != 0)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def make_layout(
    reference: Image,
    points: ArrayLike,
    subset: ArrayLike,
    order: ArrayLike,
    shape: ArrayLike = SUBSET_SHAPE,
    prefilter: float = PREFILTER_SIGMA,
    mask: ArrayLike | None = None,
) -> Layout:
    """Validate the arguments of a tracker, and return its layout.

    `subset="auto"` gives `NOMINAL_SUBSET`, which `make_plan` replaces with the sizes that it chooses.
    """
    try:
        coordinates = np.array(points, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"points must be an (N, 2) array of x, y: {error}") from None
    if coordinates.ndim != 2 or coordinates.shape[1] != 2 or not 0 < len(coordinates) <= MAX_POINTS:
        raise InputError(f"points must be (N, 2), with N from 1 to {MAX_POINTS:,}, not {coordinates.shape}.")
    if not np.all(np.abs(coordinates) < _MAX_COORDINATE):
        raise InputError("points must all be finite pixel coordinates.")
    if not 0 <= prefilter <= MAX_PREFILTER:
        raise InputError(f"prefilter must be from 0 to {MAX_PREFILTER:g} px, not {prefilter}.")
    coordinates.flags.writeable = False  # all results share this array
    if is_auto(subset):
        subset = NOMINAL_SUBSET
    is_adaptive = is_auto(order)
    if is_adaptive:
        order = 1
    odd_sizes = np.arange(MIN_SUBSET, MAX_SUBSET + 1, 2)
    sizes = _broadcast_per_point(
        subset, len(coordinates), odd_sizes, f"subset must be an odd size from {MIN_SUBSET} to {MAX_SUBSET}"
    )
    orders = _broadcast_per_point(order, len(coordinates), (0, 1, 2), "order must be 0, 1 or 2")
    shapes = _broadcast_per_point(
        shape, len(coordinates), ("square", "circle"), "shape must be 'square' or 'circle'"
    )
    return Layout(
        points=coordinates,
        sizes=sizes.astype(np.int64),
        orders=orders.astype(np.int64),
        adaptive=is_adaptive,
        circular=shapes == "circle",
        prefilter=float(prefilter),
        mask=None if mask is None else check_mask(mask, reference.shape),
        anchors=coordinates,
        to_mask=np.broadcast_to(np.eye(2), (len(coordinates), 2, 2)),
    )
