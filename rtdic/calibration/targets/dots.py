"""Detects grids of dots, dark on light or light on dark, with or without rings."""

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Floats, Image, Integers
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.ellipses import Ellipses, find_ellipses, measure_ellipses
from rtdic.calibration.targets.homography import compute_grid_basis, fit_homography, has_visible_border
from rtdic.calibration.targets.lattice import find_largest_grid
from rtdic.calibration.targets.pyramid import PyramidLevel, iterate_search_levels

_MIN_DOT_COUNT = 9  # the smallest board is 3 x 3
# These values are empirical.
_RESOLVED_RADIUS = 4.0  # px at the searched level. If the dots are smaller, a finer level may show more
_MIN_RING_CONTRAST = 0.04
_MIN_RING_NOISE_RATIO = 8  # to the median absolute contrast of all dots
_MIN_RING_FRACTION = 0.25  # of the third highest contrast, as a target has three rings


def find_dots(image: Image, expected_count: int) -> Detection | None:
    """The largest grid in `image`. The search stops at a well resolved one with half of `expected_count`."""
    best_detection = None
    best_count = _MIN_DOT_COUNT - 1
    for level in iterate_search_levels(image):
        search_image = level.to_uint8()
        for has_light_dots in (False, True):
            detection = _detect_at_level(image, level, search_image, has_light_dots)
            if detection is None:
                continue
            measured_count = len(detection.get_measured_points()[0])
            if measured_count > best_count:
                best_detection = detection
                best_count = measured_count
                assert detection.areas is not None
                is_resolved = np.median(detection.areas) > np.pi * (_RESOLVED_RADIUS * level.factor) ** 2
                if len(detection.indices) >= (0.5 if is_resolved else 1) * expected_count:
                    return best_detection
    return best_detection


def _detect_at_level(
    image: Image, level: PyramidLevel, search_image: Image, has_light_dots: bool
) -> Detection | None:
    blobs = find_ellipses(255 - search_image if has_light_dots else search_image)
    members, indices = find_largest_grid(blobs)
    if len(members) < _MIN_DOT_COUNT:
        return None
    dots = Ellipses(level.to_full_resolution(blobs.centres[members]), blobs.axes[members] * level.factor)
    homography = fit_homography(indices, dots.centres)
    pitches = np.sqrt(np.abs(np.linalg.det(compute_grid_basis(homography, indices))))
    # In radii: 1.5 radii plus 2 px, but not beyond halfway to the next dot.
    ray_length = min(np.median(pitches / dots.radii) / 2, 1.5 + 2 / np.median(dots.radii))
    measurements = measure_ellipses(image.max() - image if has_light_dots else image, dots, float(ray_length))
    if np.isfinite(measurements.centres).mean() < 0.5:
        return None
    is_inside = np.isfinite(measurements.centre_darkness)
    rings = _find_rings(indices[is_inside], measurements.centre_darkness[is_inside])
    is_complete = has_visible_border(homography, indices, image.shape)
    return Detection(indices, measurements.centres, is_complete, rings, measurements.areas)


def _find_rings(indices: Integers, centre_darkness: Floats) -> Integers:
    """Blur can close a ring's hole, but its centre stays lighter than the centres of its neighbours."""
    neighbours = KDTree(indices).query(indices, min(9, len(indices)))[1]
    contrast = 1 - centre_darkness / np.maximum(np.median(centre_darkness[neighbours], axis=1), 1e-3)
    threshold = max(
        _MIN_RING_CONTRAST,
        _MIN_RING_NOISE_RATIO * np.median(np.abs(contrast)),
        _MIN_RING_FRACTION * np.sort(contrast)[-3],
    )
    return np.asarray(indices[contrast > threshold])
