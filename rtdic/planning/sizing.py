"""Selection of each subset's size from a target for the scatter."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Floats, Image, Integers
from rtdic.correlation.layout import Layout
from rtdic.correlation.reference.noise import Noise, estimate_noise_from_frames
from rtdic.correlation.reference.texture import estimate_noise, estimate_texture
from rtdic.defaults import NOMINAL_SUBSET
from rtdic.errors import InputError
from rtdic.planning import features
from rtdic.planning.checks import check_image, make_layout
from rtdic.planning.error_model import ErrorModel, load_default_model

log = logging.getLogger(__name__)

SIZES = np.array([*range(11, 41, 2), *range(43, 64, 4), 71, 79, 87, 95, 101])

# These values are empirical.
# Beyond the knee, 1 px more of size lowers the scatter by less than this, in px. With a good pattern, the
# knee is near 31 px.
_KNEE_SLOPE = 1.2e-4
_MIN_GRAIN_COUNT = 10  # with fewer grains, false matches are likely even without noise
_ROBUST_GRAIN_COUNT = 30  # used without a target; also tolerates shadows and a changing pattern
_MAX_SIZE_FOR_GRAINS = 63  # px; a subset does not grow beyond this to include more grains
_MAX_DOUBLING_GAIN = 6.0  # the largest plausible factor by which doubling the size lowers the scatter
_NEAR_BEST_FACTOR = 1.1  # a scatter within this factor of the minimum counts as equally good
_OUT_OF_RANGE_WARNING_FRACTION = 0.05

_CIRCLE_HALF_WIDTH = 0.443  # sqrt(pi) / 4: half the side of a square with the area of a circle of diameter 1

NoiseSource = float | Sequence[Image] | Noise | None


@dataclass(frozen=True, eq=False)
class Choice:
    """The subset sizes that were chosen for N points.

    Attributes
    ----------
    size : (N,) int array
        The sizes in px. A point that cannot meet the target has the size that comes closest.
    sigma : (N, axes) array
        The predicted scatter at that size, in `unit`. It is infinite where there is no pattern.
    met : (N,) bool array
        Whether the point meets the target.
    in_range : (N,) bool array
        False where the pattern is outside the error model's training range, so that `sigma` was increased.
    target : float
        The target scatter, in `unit`.
    unit : str
        "px" or "mm".
    curve : (S,) array
        For each candidate size in `SIZES`, the median over the points of their largest sigma.
    """

    size: Integers
    sigma: Floats
    met: Booleans
    in_range: Booleans
    target: float
    unit: str
    curve: Floats


def _compute_max_sigma(sigma: Floats) -> Floats:
    """Return the maximum over the last of three axes, which is too short for `ndarray.max` to be fast."""
    return np.asarray(reduce(np.maximum, np.moveaxis(sigma, 2, 0)))


@dataclass(frozen=True, eq=False)
class ErrorCurves:
    """The predicted scatter of N points at each of the S `SIZES`."""

    sigma: Floats
    """(N, S, channels), in px. The channels are x and y, for each camera."""
    in_range: Booleans
    grain_count: Floats

    def __add__(self, other: "ErrorCurves") -> "ErrorCurves":
        """Combine the curves of two cameras."""
        return ErrorCurves(
            np.dstack([self.sigma, other.sigma]),
            self.in_range & other.in_range,
            np.minimum(self.grain_count, other.grain_count),
        )

    def choose(self, target: float | None, gains: Floats | None = None) -> Choice:
        """Choose the smallest sizes that meet `target`. If it is None, the knee of the curve is the target.

        `gains` is (N, axes, channels): the mm along each axis for a px in each channel.
        With it, the target is in mm.
        """
        sigma = self.sigma
        if gains is not None:
            sigma = np.sqrt(np.minimum(sigma, 1e9) ** 2 @ np.nan_to_num(gains, nan=1e9).mT ** 2)
            sigma[~np.isfinite(self.sigma).all(axis=2)] = np.inf
        max_sigma = _compute_max_sigma(sigma)
        usable = max_sigma[np.isfinite(max_sigma).any(axis=1)]
        curve = np.median(usable, axis=0) if len(usable) else max_sigma[0]
        has_enough_grains = self.grain_count >= np.minimum(
            _ROBUST_GRAIN_COUNT if target is None else _MIN_GRAIN_COUNT,
            self.grain_count[:, SIZES == _MAX_SIZE_FOR_GRAINS],
        )
        if target is None:
            target = float(curve[np.argmin(curve + _KNEE_SLOPE * SIZES)])
        is_sufficient = (max_sigma <= target) & np.isfinite(max_sigma) & has_enough_grains
        met = np.asarray(is_sufficient.any(axis=1))
        # If no size meets the target, use the smallest that is nearly the best, to keep the subset local.
        closest = (max_sigma <= _NEAR_BEST_FACTOR * max_sigma.min(axis=1, keepdims=True)).argmax(axis=1)
        closest[np.isinf(max_sigma).all(axis=1)] = np.searchsorted(SIZES, NOMINAL_SUBSET)
        point_indices = np.arange(len(met))
        size_indices = np.where(met, is_sufficient.argmax(axis=1), closest)
        return Choice(
            size=SIZES[size_indices],
            sigma=sigma[point_indices, size_indices],
            met=met,
            in_range=self.in_range[point_indices, size_indices],
            target=target,
            unit="px" if gains is None else "mm",
            curve=curve,
        )


def resolve_noise(reference: Image, noise: NoiseSource) -> Noise:
    """Return the noise model from a standard deviation, from static frames, or else from `reference`."""
    if noise is None:
        return estimate_noise(reference)
    if isinstance(noise, Noise):
        return noise
    is_scalar = noise.ndim == 0 if isinstance(noise, np.ndarray) else not isinstance(noise, Sequence)
    if is_scalar:
        if not 0 <= float(noise) < 2**16:  # type: ignore[arg-type]
            raise InputError(f"noise must be a standard deviation in grey levels, not {noise}.")
        return Noise.from_sigma(float(noise))  # type: ignore[arg-type]
    frames = [check_image(frame, "A frame at rest", reference.shape) for frame in noise]  # type: ignore[union-attr]
    frames = [frame for frame in frames if not np.array_equal(frame, reference)]
    return estimate_noise_from_frames(reference, frames) if frames else estimate_noise(reference)


def predict_error_curves(image: Image, layout: Layout, noise: Noise, model: ErrorModel) -> ErrorCurves:
    """Predict the scatter of each point of `layout` at each of `SIZES`. It is infinite outside the image."""
    texture = estimate_texture(image, 0.0)
    shape = (len(layout), len(SIZES))
    curves = ErrorCurves(np.full((*shape, 2), np.inf), np.ones(shape, bool), np.zeros(shape))
    visible_indices = np.flatnonzero(
        np.all((layout.points >= 0) & (layout.points <= np.array(image.shape[::-1]) - 1), axis=1)
    )
    equal_area_sizes = np.rint(_CIRCLE_HALF_WIDTH * SIZES - 0.5).astype(int) * 2 + 1
    for indices in features.split_into_tiles(layout.points[visible_indices]):
        if len(indices) == 0:
            continue
        tile = visible_indices[indices]
        sizes = np.where(layout.circular[tile, None], equal_area_sizes, SIZES)
        tile_features = features.extract_features(
            image, layout.mask, texture, noise, layout.points[tile], sizes, layout.orders[tile]
        )
        curves.sigma[tile], curves.in_range[tile] = model.predict(tile_features)
        curves.grain_count[tile] = tile_features.grain_count
    # Doubling the size halves the scatter. A much larger gain comes from pattern that is far from the point.
    half_size_indices = np.abs(SIZES[:, None] / 2 - SIZES).argmin(axis=1)
    max_sigma = _compute_max_sigma(curves.sigma)
    curves.sigma[
        (SIZES > NOMINAL_SUBSET) & ~(max_sigma[:, half_size_indices] < _MAX_DOUBLING_GAIN * max_sigma)
    ] = np.inf
    return curves


def load_model(path: str | PathLike[str] | None) -> ErrorModel:
    return load_default_model() if path is None else ErrorModel(path)


def check_target(target: float | None, name: str) -> None:
    if target is not None and not 0 < target < np.inf:
        raise InputError(f"{name} must be a positive number, not {target}.")


def warn_if_out_of_range(choice: Choice) -> Choice:
    """Log a warning if many points are outside the error model's training range, and return `choice`."""
    has_pattern = np.isfinite(choice.sigma[:, 0])
    out_of_range_count = np.count_nonzero(~choice.in_range & has_pattern)
    if out_of_range_count > _OUT_OF_RANGE_WARNING_FRACTION * has_pattern.sum():
        log.warning(
            f"The pattern at {out_of_range_count:,} points is outside the error model's range. "
            "Their subset sizes include a safety margin."
        )
    return choice


def choose_subsets(
    reference: Image,
    points: ArrayLike,
    target_sigma: float | None = 0.01,
    noise: NoiseSource = None,
    order: ArrayLike = 1,
    *,
    mask: ArrayLike | None = None,
    model: str | PathLike[str] | None = None,
) -> Choice:
    """Choose for each point the smallest subset whose predicted scatter meets a target.

    Parameters
    ----------
    reference : (H, W) uint8 or uint16 array
        The reference image.
    points : (N, 2) array_like
        The x, y of the points, in px.
    target_sigma : float or None
        The maximum scatter in x and y, in px. None uses the knee of the error curve.
    noise : float or sequence of images, optional
        A standard deviation in grey levels, or more frames at rest. None estimates it from `reference`.
    order : int or (N,) array_like
        The order of the shape function: 0, 1 or 2.
    mask : (H, W) array, optional
        Subsets are trimmed to its non-zero pixels.
    model : path, optional
        An ONNX error model. None uses the included model.

    Returns
    -------
    Choice
        The sizes and their predicted scatter.
    """
    reference = check_image(reference, "The reference")
    check_target(target_sigma, "target_sigma")
    layout = make_layout(reference, points, "auto", order, mask=mask)
    curves = predict_error_curves(reference, layout, resolve_noise(reference, noise), load_model(model))
    return warn_if_out_of_range(curves.choose(target_sigma))
