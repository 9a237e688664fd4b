"""Binned copies of an image, in which a target is searched for and measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from rtdic.arrays import Floats, Image

_MAX_COARSEST_SIDE = 1100  # px, empirical
_MIN_SIDE = 16  # px, empirical


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    image: Image
    factor: int
    """The number of full-resolution pixels across one pixel of `image`."""

    @classmethod
    def from_image(cls, image: Image, max_factor: float) -> "PyramidLevel":
        """Bin by the largest integer up to `max_factor`, and by at least 1."""
        factor = max(int(max_factor), 1)
        height, width = (side // factor for side in image.shape)
        cropped = image[: height * factor, : width * factor].astype(np.float32)
        return cls(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA), factor)

    def apply_blur(self, sigma: float) -> "PyramidLevel":
        return PyramidLevel(cv2.GaussianBlur(self.image, (0, 0), sigma), self.factor)

    def to_uint8(self) -> Image:
        """Stretch the intensity range to 8 bits. Percentiles make the range robust to hot pixels."""
        low, high = np.percentile(self.image[::3, ::3], (0.1, 99.9))
        return np.asarray(np.clip((self.image - low) * (255 / max(high - low, 1)), 0, 255).astype(np.uint8))

    def to_full_resolution(self, pixels: Floats) -> Floats:
        return (pixels + 0.5) * self.factor - 0.5

    def sample_intensities(self, pixels: Floats) -> Floats:
        """Interpolate at (N, ..., 2) full-resolution coordinates. NaN outside the image."""
        coordinates = ((pixels + 0.5) / self.factor - 0.5).reshape(len(pixels), -1, 2).astype(np.float32)
        x, y = coordinates[..., 0].copy(), coordinates[..., 1].copy()
        is_inside = (x >= 0) & (y >= 0) & (x <= self.image.shape[1] - 1) & (y <= self.image.shape[0] - 1)
        x[~is_inside] = y[~is_inside] = 0
        intensities = np.where(is_inside, cv2.remap(self.image, x, y, cv2.INTER_LINEAR), np.nan)
        return intensities.reshape(pixels.shape[:-1])


def iterate_search_levels(image: Image) -> Iterator[PyramidLevel]:
    """Yield the coarsest level first, as it is fast and most targets fill the view, then two finer ones."""
    coarsest_factor = math.ceil(max(image.shape) / _MAX_COARSEST_SIDE)
    for factor in sorted({math.ceil(coarsest_factor / divisor) for divisor in (1, 2, 4)}, reverse=True):
        if min(image.shape) >= _MIN_SIDE * factor:
            yield PyramidLevel.from_image(image, factor)
