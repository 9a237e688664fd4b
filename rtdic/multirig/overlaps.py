"""Tie points from the pattern that two rigs both see: found by SIFT features, and refined by correlation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np

from rtdic.arrays import Floats, Image, Integers
from rtdic.correlation import features
from rtdic.geometry.stereo import Calibration
from rtdic.multirig.grid_surface import GridSurface
from rtdic.multirig.poses import Pose, TiePoints
from rtdic.tracking.motion_compensation import sample_indices
from rtdic.tracking.tracker import Tracker

# The values are empirical, unless a comment gives their origin.
_MAX_TILE_COUNT = 100  # in one image
_MIN_TILE_WIDTH_PX = 48
_TILE_MARGIN_PX = 32  # the image around a tile that its descriptors need
_MAX_TILE_STRETCH = 4.0
_MAX_FEATURE_COUNT = 6000  # in one image
_DESCRIPTOR_LENGTH = 128  # of SIFT
_INLIER_TOLERANCE_PX = 2.0
_RANSAC_SAMPLE_COUNT = 100_000  # triples of feature pairs that are drawn
_RANSAC_FIT_COUNT = 200  # of those whose side lengths agree in both rigs, the number that are fitted
_MIN_TRIANGLE_SIDE = 5  # in multiples of the inlier tolerance
_MIN_POINT_COUNT = 12
_MAX_TIE_POINT_COUNT = 400
_RESAMPLING_MARGIN_PX = 6  # around each subset, for its displacement and its interpolation
_MASK_EROSION_WIDTH_PX = 9  # covers the 8 x 8 support of Lanczos interpolation
_PREFILTER_SIGMA_PX = 0.8
_SIGMA_PER_MEDIAN_DISTANCE = 0.65  # the median length of a 3D normal vector is 1.54 sigma
_MIN_CALIBRATION_ERROR_PX = 0.02  # two calibrations never agree better


@dataclass(frozen=True, eq=False)
class RigReference:
    """The reference state of one rig, in the frame of its camera 1."""

    name: str
    image: Image
    """The reference image of camera 1."""
    calibration: Calibration
    surface: GridSurface
    subset: int
    """The median subset width, in px."""

    @cached_property
    def features(self) -> features.Features:
        """The SIFT features on the surface, with 3D positions in mm in place of pixels.

        Neighbouring rigs see their overlap foreshortened in opposite directions, by more than SIFT tolerates.
        The shape is known, so each tile of the image is first rectified to a view along its normal.
        """
        surface = self.surface
        indices = np.flatnonzero(np.isfinite(surface.normals[:, 0]))
        tile_width = max(_MIN_TILE_WIDTH_PX, round(surface.step * (len(indices) / _MAX_TILE_COUNT) ** 0.5))
        tiles, tile_of_point = np.unique(surface.points[indices] // tile_width, axis=0, return_inverse=True)
        all_pixels: list[Floats] = [np.zeros((0, 2))]
        all_descriptors = [np.zeros((0, _DESCRIPTOR_LENGTH), np.float32)]
        for tile_index, tile in enumerate(tiles):
            mean_slope = surface.slopes[indices[tile_of_point.ravel() == tile_index]].mean(axis=0)
            pixels, descriptors = _detect_in_tile(
                self.image, tile, tile_width, mean_slope, _MAX_FEATURE_COUNT / len(tiles)
            )
            all_pixels.append(pixels)
            all_descriptors.append(descriptors)
        position = surface.interpolate(surface.position, np.vstack(all_pixels))
        is_on_surface = np.isfinite(position[:, 0])
        return features.Features(position[is_on_surface], np.vstack(all_descriptors)[is_on_surface])


def _detect_in_tile(
    image: Image, tile: Floats, tile_width: int, slope: Floats, feature_count: float
) -> features.Features:
    """Detect about `feature_count` features in one rectified tile, and return them in image coordinates.

    `tile` is the tile's column and row. `slope`, shape (3, 2), is its mean d position / d pixel.
    """
    _, singular_values, axes = np.linalg.svd(slope)
    stretch_ratio = min(singular_values[0] / singular_values[1], _MAX_TILE_STRETCH)
    stretch = axes.T * (stretch_ratio, 1) @ axes
    centre = (tile + 0.5) * tile_width
    half_size = np.abs(stretch).sum(axis=1) * tile_width / 2 + _TILE_MARGIN_PX
    warp = np.column_stack([stretch, half_size - stretch @ centre])
    rectified = cv2.warpAffine(image, warp, (2 * half_size).astype(int).tolist(), flags=cv2.INTER_CUBIC)
    tile_area = tile_width**2 * np.linalg.det(stretch)
    pixels, descriptors = features.detect_features(
        rectified, round(feature_count * rectified.size / tile_area)
    )
    pixels = (pixels - half_size) @ np.linalg.inv(stretch).T + centre
    is_in_tile = np.all(pixels // tile_width == tile, axis=1)
    return features.Features(pixels[is_in_tile], descriptors[is_in_tile])


def find_pattern_ties(rigs: Sequence[RigReference]) -> Iterator[TiePoints]:
    """Yield the tie points of each pair of rigs that see the same pattern. Body indices are rig indices."""
    for (first_index, first), (second_index, second) in combinations(enumerate(rigs), 2):
        coarse_pose = _estimate_coarse_pose(first, second)
        if coarse_pose is None:
            continue
        points = _correlate_overlap(first, second, coarse_pose)
        if points is None:
            continue
        pose = Pose.fit(*points) or coarse_pose
        distances = np.linalg.norm(pose.to_common_frame(points[0]) - points[1], axis=1)
        scatter = _SIGMA_PER_MEDIAN_DISTANCE * np.median(distances)
        pixel_size = max(first.surface.pixel_size, second.surface.pixel_size)
        if scatter < pixel_size:
            # Overlapping subsets and the two calibrations correlate the points' errors, so both are inflated.
            sigma = float(np.hypot(2 * scatter, 3 * _MIN_CALIBRATION_ERROR_PX * pixel_size))
            description = f"the pattern that rigs {first.name!r} and {second.name!r} share"
            yield TiePoints((first_index, second_index), points, sigma, description)


def _estimate_coarse_pose(first: RigReference, second: RigReference) -> Pose | None:
    """Return the pose of the first rig in the second rig's frame by RANSAC, or None without a consensus."""
    first_points, second_points = features.match_features(first.features, second.features)
    # SIFT returns some locations twice, with different orientations.
    first_points, unique_indices = np.unique(first_points.reshape(-1, 3), axis=0, return_index=True)
    if len(first_points) < _MIN_POINT_COUNT:
        return None
    second_points = second_points[unique_indices]
    tolerance = _INLIER_TOLERANCE_PX * max(first.surface.pixel_size, second.surface.pixel_size)

    triples = np.random.default_rng(0).integers(len(first_points), size=(_RANSAC_SAMPLE_COUNT, 3))
    first_sides = _compute_side_lengths(first_points, triples)
    second_sides = _compute_side_lengths(second_points, triples)
    is_congruent = np.all(np.abs(first_sides - second_sides) < tolerance, axis=1)
    is_large = np.all(first_sides > _MIN_TRIANGLE_SIDE * tolerance, axis=1)

    best_inliers: Integers = np.zeros(0, np.int64)
    for triple in triples[is_congruent & is_large][:_RANSAC_FIT_COUNT]:
        pose = Pose.fit(first_points[triple], second_points[triple])
        if pose is None:
            continue
        distances = np.linalg.norm(pose.to_common_frame(first_points) - second_points, axis=1)
        inliers = np.flatnonzero(distances < tolerance)
        if len(inliers) > len(best_inliers):
            best_inliers = inliers
    if len(best_inliers) < _MIN_POINT_COUNT:
        return None
    return Pose.fit(first_points[best_inliers], second_points[best_inliers])


def _compute_side_lengths(points: Floats, triples: Integers) -> Floats:
    return np.asarray(np.linalg.norm(points[triples] - points[np.roll(triples, 1, axis=1)], axis=2))


def _correlate_overlap(
    first: RigReference, second: RigReference, coarse_pose: Pose
) -> tuple[Floats, Floats] | None:
    """Return the same (N, 3) points in the frame of each rig, or None if too few can be matched.

    The second rig's image is resampled into the first rig's view, which leaves only a small displacement.
    """
    surface = first.surface
    second_camera = second.calibration.camera1

    def to_second_image(pixels: Floats) -> Floats:
        position = surface.interpolate(surface.position, pixels)
        return second_camera.project(coarse_pose.to_common_frame(position))

    second_pixels = second.surface.project_onto_surface(
        second_camera,
        coarse_pose.to_common_frame(surface.position),
        surface.normals @ coarse_pose.rotation.T,
        2 * _INLIER_TOLERANCE_PX,
    )
    indices = sample_indices(np.isfinite(second_pixels[:, 0]), _MAX_TIE_POINT_COUNT)
    if len(indices) < _MIN_POINT_COUNT:
        return None
    points = surface.points[indices]
    columns, rows = np.rint(points).astype(int).T

    is_centre = np.zeros(first.image.shape, np.uint8)
    is_centre[rows, columns] = 1
    patch_width = 2 * (first.subset // 2 + _RESAMPLING_MARGIN_PX) + 1
    y, x = cv2.dilate(is_centre, np.ones((patch_width, patch_width), np.uint8)).nonzero()
    pixel_map = np.full((*first.image.shape, 2), -1, np.float32)
    pixel_map[y, x] = np.nan_to_num(to_second_image(np.column_stack([x, y]).astype(float)), nan=-1)
    # Cubic interpolation would shift the pattern by up to 0.05 px, depending on the subpixel position.
    resampled = cv2.remap(second.image, pixel_map[..., 0], pixel_map[..., 1], cv2.INTER_LANCZOS4)
    is_mapped = (pixel_map.min(axis=2) >= 0).view(np.uint8)
    mask = cv2.erode(is_mapped, np.ones((_MASK_EROSION_WIDTH_PX, _MASK_EROSION_WIDTH_PX), np.uint8))
    if np.count_nonzero(mask[rows, columns]) < _MIN_POINT_COUNT:
        return None

    tracker = Tracker(first.image, points, first.subset, 1, prefilter=_PREFILTER_SIGMA_PX, mask=mask)
    matched_pixels = to_second_image(points + tracker.track(resampled).displacement)
    second_position = second.surface.interpolate(second.surface.position, matched_pixels)
    is_matched = np.isfinite(second_position[:, 0])
    if is_matched.sum() < _MIN_POINT_COUNT:
        return None
    return surface.position[indices[is_matched]], second_position[is_matched]
