"""Detects dark ellipses, and measures their centroids.

The `axes` of an ellipse are the symmetric 2 x 2 matrix that maps the unit circle onto it.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Image
from rtdic.calibration.targets.pyramid import PyramidLevel

_RAY_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])
# These values, and the thresholds in the functions, are empirical.
_WINDOW_FRACTIONS = 1 / 12, 1 / 40  # of the image's width: the sizes of the adaptive threshold's window
_THRESHOLD_DEPTHS = 1.0, 0.3  # below the local mean, in local mean absolute deviations
_SAMPLES_PER_RAY = 32
_BINNED_RADIUS = 12  # px: larger dots are measured in a binned image, so that the rays skip no pixel
_MAX_ROUGHNESS = 0.1  # the RMS deviation of the edge from an ellipse, in radii
_MAX_LAST_SHIFT = 0.02  # radii


class Ellipses(NamedTuple):
    centres: Floats
    """(N, 2) in px."""
    axes: Floats
    """(N, 2, 2) in px."""

    @property
    def radii(self) -> Floats:
        return np.asarray(np.sqrt(np.linalg.det(self.axes)))


class EllipseMeasurements(NamedTuple):
    centres: Floats
    """(N, 2): the centroids in px. NaN for a dot that is cut off, dirty or not elliptical."""
    areas: Floats
    """(N,) in square px."""
    centre_darkness: Floats
    """(N,): 1 minus the intensity at the centre over that of the background. NaN if the dot is cut off."""


def find_ellipses(image: Image) -> Ellipses:
    """Find the blobs of an 8-bit image that are darker than their surroundings and roughly elliptical."""
    smoothed = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8)
    all_blobs = np.zeros((0, 5))
    for fraction in _WINDOW_FRACTIONS:
        side = max(int(fraction * max(image.shape)), 9) | 1  # odd
        mean = cv2.blur(smoothed, (side, side))
        deviation = cv2.blur(np.abs(smoothed - mean), (side, side))
        for depth in _THRESHOLD_DEPTHS:
            blobs = _find_elliptical_blobs((smoothed < mean - depth * deviation - 1).astype(np.uint8))
            if len(all_blobs):  # drop those that an earlier threshold has found
                distances, _ = KDTree(all_blobs[:, :2]).query(blobs[:, :2])
                blobs = blobs[distances > np.sqrt(blobs[:, 2:4].min(axis=1))]
            all_blobs = np.vstack([all_blobs, blobs])
    variances, directions = np.linalg.eigh(all_blobs[:, [2, 4, 4, 3]].reshape(-1, 2, 2))
    return Ellipses(all_blobs[:, :2], (directions * (2 * np.sqrt(variances[:, None]) + 0.5)) @ directions.mT)


def _find_elliptical_blobs(mask: Image) -> Floats:
    """(N, 5): the centroid and the second moments xx, yy and xy of each outline, with its holes filled."""
    rows = []
    for outline in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if len(outline) >= 6 and cv2.contourArea(outline, oriented=True) < -6:  # a hole's area is positive
            moments = cv2.moments(outline)
            rows.append([moments[name] for name in ("m00", "m10", "m01", "mu20", "mu02", "mu11")])
    table = np.array(rows).reshape(-1, 6)
    area = table[:, 0]
    blobs = table[:, 1:] / table[:, :1]
    xx, yy, xy = blobs[:, 2:].T
    root_determinant = np.sqrt(xx * yy - xy**2)
    # Of all shapes with given second moments, the ellipse has the largest area. A square has 0.955 of it.
    is_elliptical = area > 4 * np.pi * root_determinant * (0.98 - 0.5 / area)
    is_compact = xx + yy < 5 * root_determinant
    return np.asarray(blobs[is_elliptical & is_compact])


def measure_ellipses(image: Image, estimates: Ellipses, ray_length: float) -> EllipseMeasurements:
    """Locate each edge along rays from the centre. They end on the background, after `ray_length` radii."""
    median_radius = float(np.median(estimates.radii))
    level = PyramidLevel.from_image(image, median_radius / _BINNED_RADIUS).apply_blur(0.7)
    centres = estimates.centres
    distances = np.linspace(0, ray_length, _SAMPLES_PER_RAY)
    rays = _UNIT_CIRCLE @ estimates.axes.mT
    for _ in range(3):
        intensities = level.sample_intensities(centres[:, None, None] + rays[:, :, None] * distances[:, None])
        is_inside = np.isfinite(intensities.sum(axis=(1, 2)))
        darkness = _compute_darkness(np.where(is_inside[:, None, None], intensities, 1), distances)
        ink = darkness / np.maximum(darkness.mean(axis=1).max(axis=1), 1e-3)[:, None, None]
        # Everything within the outer edge counts as ink, so a ring's hole or a reflection has no effect.
        coverage = np.maximum.accumulate(np.clip((ink[..., ::-1] - 0.15) / 0.7, 0, 1), axis=2)
        edge_radii = np.maximum(coverage.sum(axis=2) - 0.5, 0.5) * distances[1]
        shift = 2 / 3 * edge_radii**3 @ _UNIT_CIRCLE / np.sum(edge_radii**2, axis=1, keepdims=True)
        centres = centres + np.matvec(estimates.axes, shift)
    harmonics = np.fft.rfft(edge_radii, axis=1) / edge_radii.sum(axis=1, keepdims=True)
    roughness = np.sqrt(2 * np.sum(np.abs(harmonics[:, 3:]) ** 2, axis=1))
    background_variation = ink[..., -2:].mean(axis=2).std(axis=1)
    is_valid = is_inside & (roughness < _MAX_ROUGHNESS) & (np.linalg.norm(shift, axis=1) < _MAX_LAST_SHIFT)
    if is_valid.any():
        is_valid &= _is_typical(roughness, is_valid, 0.01) & _is_typical(background_variation, is_valid, 0.02)
    return EllipseMeasurements(
        np.where(is_valid[:, None], centres, np.nan),
        np.pi * np.mean(edge_radii**2, axis=1) * estimates.radii**2,
        np.where(is_inside, darkness[:, :, :3].mean(axis=(1, 2)), np.nan),
    )


def _compute_darkness(intensities: Floats, distances: Floats) -> Floats:
    """0 for the background and 1 for black, in the (dots, rays, samples) shape of `intensities`.

    The illumination gradient across a dot is divided out. It would bias the centre towards the darker side.
    """
    ray_ends = np.maximum(intensities[..., -2:].mean(axis=2), 1e-3)
    slope = (2 * ray_ends @ _UNIT_CIRCLE / len(_UNIT_CIRCLE)) @ _UNIT_CIRCLE.T
    background = ray_ends.mean(axis=1)[:, None, None] + slope[..., None] * distances / distances[-2:].mean()
    return np.asarray(1 - intensities / np.maximum(background, 1e-3))


def _is_typical(values: Floats, reference_mask: Booleans, min_limit: float) -> Booleans:
    return np.asarray(values < max(4 * float(np.median(values[reference_mask])), min_limit))
