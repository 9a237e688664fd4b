"""The texture of weathered steel or concrete without a speckle pattern. Its constants are empirical."""

import cv2
import numpy as np

from rtdic.arrays import Floats

_NOISE_OCTAVES = ((8, 0.035), (16, 0.045), (40, 0.05), (120, 0.05))  # spacing in texels, RMS brightness
_BARE_PATCH_SPACING = 260  # texels
_TEXELS_PER_SCRATCH, _TEXELS_PER_SEAM = 150_000, 900


def draw_weathered_texture(shape: tuple[int, int], random: np.random.Generator) -> Floats:
    """Draw low-contrast stains of several sizes, bare patches, scratches and straight seams."""
    height, width = shape

    def draw_noise(spacing: int) -> Floats:
        coarse = random.standard_normal((height // spacing + 2, width // spacing + 2), np.float32)
        fine = cv2.resize(coarse, None, fx=spacing, fy=spacing, interpolation=cv2.INTER_CUBIC)
        return np.asarray(fine[:height, :width])

    stains = sum(amplitude * draw_noise(spacing) for spacing, amplitude in _NOISE_OCTAVES)
    brightness = np.asarray(
        0.55 + stains * np.clip(1.5 * draw_noise(_BARE_PATCH_SPACING) + 1.5, 0, 1), np.float32
    )
    for _ in range(height * width // _TEXELS_PER_SCRATCH):
        start = random.uniform(0, (width, height))
        ends = np.array([start, start + random.normal(0, 120, 2)], np.int32)
        cv2.polylines(brightness, [ends], False, (random.uniform(0.3, 0.8),), 3)
    for index, seam in enumerate(np.sort(random.integers(width, size=width // _TEXELS_PER_SEAM))):
        brightness[:, seam:] += 0.12 if index % 2 else -0.12
    return np.asarray(cv2.GaussianBlur(brightness.clip(0, 1), (0, 0), 2.0))
