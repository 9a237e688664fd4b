"""Camera noise as a function of intensity, estimated from static frames or from a single image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from rtdic.arrays import Floats, Image, Integers

ROUNDING_VARIANCE = 1 / 12
"""The variance of rounding to whole grey levels, which is the minimum noise of an image."""

# The following values are empirical.
_BLOCK_SIZE = 32  # px
_MAX_BLOCKS_PER_AXIS = 24
_MIN_BLOCK_SPACING = 24  # px, approximately
_BIN_COUNT = 4  # the number of intensity levels at which the noise is estimated
_PATCH_SIZE = 4  # px
_FLAT_FRACTION = 0.03  # the fraction of a bin's patches that counts as flat
_MIN_PATCHES_PER_BIN = 300


class Noise(NamedTuple):
    """The noise variances, in grey levels squared, at increasing intensity `levels`."""

    levels: Floats
    variances: Floats

    @classmethod
    def from_sigma(cls, sigma: float) -> "Noise":
        """Make a model with one variance. `sigma` is the noise before rounding, in grey levels."""
        return cls(np.zeros(1), np.array([sigma**2 + ROUNDING_VARIANCE]))

    @property
    def variance(self) -> float:
        """The mean variance over the intensity levels of the pattern."""
        return float(self.variances.mean())

    def interpolate_variance(self, intensity: Floats) -> Floats:
        return np.asarray(np.interp(intensity, self.levels, self.variances))


def sample_patterned_blocks(*images: Image) -> Floats:
    """Sample blocks wherever the first image has a pattern. The shape is (images, N, side, side)."""
    side = min(_BLOCK_SIZE, *images[0].shape)
    windows = [np.lib.stride_tricks.sliding_window_view(image, (side, side)) for image in images]
    counts = [min(_MAX_BLOCKS_PER_AXIS, length // _MIN_BLOCK_SPACING + 2) for length in windows[0].shape[:2]]
    rows = np.linspace(0, windows[0].shape[0] - 1, counts[0]).astype(int)
    columns = np.linspace(0, windows[0].shape[1] - 1, counts[1]).astype(int)
    block_indices = np.ix_(rows, columns)
    blocks = np.array(
        [image_windows[block_indices].reshape(-1, side, side) for image_windows in windows], np.float32
    )
    contrast = np.median(np.abs(blocks[0] - blocks[0].mean((1, 2), keepdims=True)), axis=(1, 2))
    return np.asarray(blocks[:, contrast >= 0.25 * np.quantile(contrast, 0.98)])


def _split_by_intensity(intensity: Floats) -> list[Integers]:
    return [indices for indices in np.array_split(np.argsort(intensity), _BIN_COUNT) if len(indices)]


def estimate_noise_from_flat_patches(blocks: Floats, max_variance: float) -> Noise:
    """Estimate the noise by Ponomarenko's method, limiting its mean variance to `max_variance`.

    The estimate is the highest-frequency power of the patches with the lowest mid-frequency power. A sharp
    pattern has high frequencies of its own, but only at the speckles' edges. For white noise the two
    powers are independent, so selection by one does not bias the other. A dense, aliased pattern has no
    flat patches, and then the estimate is too high.
    """
    patches = np.lib.stride_tricks.sliding_window_view(blocks, (_PATCH_SIZE, _PATCH_SIZE), (1, 2))[
        :, ::2, ::2
    ]
    patches = patches.reshape(-1, _PATCH_SIZE**2)
    darkest = patches.min(axis=1)
    brightest = patches.max(axis=1)
    is_unclipped = (blocks.min() < darkest) & (darkest < brightest) & (brightest < blocks.max())
    patches = patches[is_unclipped]
    if len(patches) < _MIN_PATCHES_PER_BIN * _BIN_COUNT:
        return Noise(np.zeros(1), np.array([max_variance]))
    basis = dct(np.eye(_PATCH_SIZE, dtype=np.float32), norm="ortho")
    power = (patches @ np.kron(basis, basis)) ** 2
    frequency_index = np.add.outer(np.arange(_PATCH_SIZE), np.arange(_PATCH_SIZE)).ravel()
    intensity = patches.mean(axis=1)
    mid_frequency_power = power[:, :-1][:, frequency_index[:-1] >= 3].sum(axis=1)
    levels = []
    variances = []
    for indices in _split_by_intensity(intensity):
        flat = indices[
            np.argsort(mid_frequency_power[indices])[
                : max(int(_FLAT_FRACTION * len(indices)), _MIN_PATCHES_PER_BIN)
            ]
        ]
        levels.append(intensity[indices].mean())
        variances.append(max(float(power[flat, -1].mean()), ROUNDING_VARIANCE))
    return Noise(
        np.array(levels),
        np.maximum(np.array(variances) * min(max_variance / np.mean(variances), 1), ROUNDING_VARIANCE),
    )


def estimate_noise_from_frames(reference: Image, static_frames: Sequence[Image]) -> Noise:
    """Estimate the noise from frame differences, excluding small shifts and lighting changes per block."""
    first, *others = sample_patterned_blocks(reference, *static_frames)
    intensities = []
    squares = []
    for other in others:
        mean = (first + other).astype(np.float64) / 2
        gradient_y, gradient_x = np.gradient(mean, axis=(1, 2))
        regressors = [
            np.ones_like(mean),
            mean,
            gradient_x,
            gradient_y,
            np.gradient(np.gradient(gradient_x, axis=2), axis=2),
        ]
        regressors.append(np.gradient(np.gradient(gradient_y, axis=1), axis=1))
        basis = np.linalg.qr(np.stack(regressors, axis=-1).reshape(len(mean), -1, len(regressors)))[0]
        difference = (other - first).reshape(len(mean), -1, 1)
        intensities.append(mean.ravel())
        squares.append((difference - basis @ (basis.mT @ difference)).ravel() ** 2 / 2)
    intensity = np.concatenate(intensities)
    square = np.concatenate(squares)
    levels, variances = np.array(
        [(intensity[indices].mean(), square[indices].mean()) for indices in _split_by_intensity(intensity)]
    ).T
    return Noise(levels, np.maximum(variances, ROUNDING_VARIANCE))
