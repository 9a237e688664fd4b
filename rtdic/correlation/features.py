"""Initial guesses from SIFT features, which tolerate any shift, rotation and scale, but are slow."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Floats, Image, Integers
from rtdic.correlation.search import build_affine_warps

# The following limits are empirical.
_MAX_PIXELS = 1_200_000  # a larger image is downscaled to this size
_MAX_FEATURES = 6000
_PAIRS_PER_FIT = 12  # the number of feature pairs in one local affine fit
_MIN_INLIERS = 5
_MAX_DISTANCE_RATIO = 0.75  # Lowe's ratio test: the nearest descriptor's distance over the second nearest's
_BLOCK_SIZE = 500  # descriptors compared at once, which bounds memory
_DESCRIPTOR_LENGTH = 128


class Features(NamedTuple):
    positions: Floats
    """(N, 2): the coordinates of each feature."""
    descriptors: Floats


def detect_features(image: Image, max_count: int = _MAX_FEATURES) -> Features:
    """Detect at most about `max_count` features. Their positions are in px of the full-size `image`."""
    scale = min(1.0, (_MAX_PIXELS / image.size) ** 0.5)
    scaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    dark, bright = np.percentile(scaled[::3, ::3], (0.5, 99.5))
    stretched = np.clip((scaled - dark) * (255 / max(bright - dark, 1)), 0, 255).astype(np.uint8)
    sift = cv2.SIFT.create(max_count, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(stretched, None)
    positions = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    descriptor_rows = np.reshape(descriptors if keypoints else [], (-1, _DESCRIPTOR_LENGTH)).astype(
        np.float32
    )
    return Features((positions + 0.5) / scale - 0.5, descriptor_rows)


def match_features(first: Features, second: Features) -> tuple[Floats, Floats]:
    """Return the positions, in both sets, of the features that have one unambiguous match."""
    if min(len(first.positions), len(second.positions)) < 2:
        return np.zeros((0, 2)), np.zeros((0, 2))
    second_norms = np.vecdot(second.descriptors, second.descriptors)
    is_unambiguous = []
    partner_indices = []
    for block in np.array_split(first.descriptors, 1 + len(first.descriptors) // _BLOCK_SIZE):
        # A matrix product is several times faster than OpenCV's matcher.
        distances = second_norms - 2 * block @ second.descriptors.T
        best_indices = np.arange(len(block)), distances.argmin(axis=1)
        block_norms = np.vecdot(block, block)
        nearest = distances[best_indices]
        distances[best_indices] = np.inf
        is_unambiguous.append(
            block_norms + nearest < _MAX_DISTANCE_RATIO**2 * (block_norms + distances.min(axis=1))
        )
        partner_indices.append(best_indices[1][is_unambiguous[-1]])
    return first.positions[np.concatenate(is_unambiguous)], second.positions[np.concatenate(partner_indices)]


def fit_local_warps(
    reference_positions: Floats, current_positions: Floats, centres: Integers
) -> dict[int, Floats]:
    """Fit an affine warp to the feature pairs near each of the (N, 2) `centres`.

    The result maps a centre's index to its (1, 2, 6) warp. Centres without a consistent fit are omitted.
    """
    if len(reference_positions) < _MIN_INLIERS:
        return {}
    warps = {}
    for index, nearby in enumerate(
        KDTree(reference_positions).query(centres, k=min(_PAIRS_PER_FIT, len(reference_positions)))[1]
    ):
        fit, inliers = cv2.estimateAffine2D(
            reference_positions[nearby] - centres[index],
            current_positions[nearby] - centres[index],
            maxIters=200,
        )
        if fit is not None and inliers.sum() >= _MIN_INLIERS:
            warps[index] = build_affine_warps(fit[None, :, 2], fit[:, :2])
    return warps
