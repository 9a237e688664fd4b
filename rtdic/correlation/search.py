"""Whole-pixel initial guesses by normalised cross-correlation of a template over a search window."""

import math

import cv2
import numpy as np

from rtdic.arrays import Floats, Image

MIN_HALF_WIDTH = 12
"""The smallest template half-width in px. A smaller template is not unique in a large window."""
_MIN_PEAK = 0.4  # the lowest correlation of a candidate; empirical
# A peak this close to the highest may be the true match, or show that the pattern is periodic. Empirical.
_PEAK_MARGIN = 0.2


def find_peaks(window: Floats, template: Floats, max_count: int = 3) -> tuple[Floats, Floats]:
    """Return the best (N, 2) positions x, y of the template's centre in `window`, and their correlations."""
    if np.any(np.less(window.shape, template.shape)):
        return np.zeros((0, 2)), np.zeros(0)
    scores = cv2.matchTemplate(window - window.mean(), template - template.mean(), cv2.TM_CCOEFF_NORMED)
    threshold = max(scores.max() - _PEAK_MARGIN, _MIN_PEAK)
    is_peak = scores >= np.maximum(cv2.dilate(scores, np.ones((5, 5))), threshold)
    positions = np.argwhere(is_peak)[:, ::-1]
    heights = scores[is_peak]
    best = np.argsort(-heights)[:max_count]
    return positions[best] + (np.array(template.shape[::-1]) - 1) / 2, heights[best]


def compute_log_candidate_count(window: Floats, grain: float) -> float:
    """Return the log of the number of independent positions in `window`, for a `grain` size in px."""
    return math.log(1 + window.size / (math.pi * grain**2))


def build_affine_warps(displacements: Floats, gradient: Floats) -> Floats:
    """Build (N, 2, 6) warps from (N, 2) displacements and one deformation gradient, or one for each."""
    warps = np.zeros((len(displacements), 2, 6))
    warps[:, :, 0] = displacements
    warps[:, :, 1:3] = gradient - np.eye(2)
    return warps


def render_template(pattern: Image, centre: Floats, gradient: Floats, radius: int) -> Floats:
    """Render the pattern around `centre` as it appears after deformation by the (2, 2) `gradient`."""
    half_width = max(radius, MIN_HALF_WIDTH)
    inverse_gradient = np.linalg.pinv(gradient)
    mapping = np.column_stack([inverse_gradient, centre - inverse_gradient @ (half_width, half_width)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        pattern, mapping, (2 * half_width + 1,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE
    ).astype(np.float32)


def search_near(image: Image, template: Floats, position: Floats, distance: int) -> tuple[Floats, Floats]:
    """Return the best positions of `template` within `distance` px of `position`, and the search window."""
    middle = np.clip(position, 0, image.shape[::-1]).astype(int)
    distance = distance + len(template) // 2
    corner = np.maximum(middle - distance, 0)
    end = middle + distance + 1
    window = image[corner[1] : end[1], corner[0] : end[0]].astype(np.float32)
    return find_peaks(window, template)[0] + corner, window
