"""Maps the images of a registered thermal camera onto the points of a field."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Image
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.camera import Camera
from rtdic.multirig.poses import Pose

# Lengths in px are in the thermal camera's pixels. The values are empirical, unless a comment says otherwise.
_MIN_PAIR_COUNT = 4  # three points fit up to four poses
_MAX_REGISTRATION_ERROR_PX = 1.5
_MIN_REGISTRATION_SIGMA_PX = 0.2
_MIN_VIEW_COSINE = math.cos(math.radians(70))  # at a larger angle, a surface reflects more than it emits
_FULL_SCALE_COUNTS = [2**bit_depth - 1 for bit_depth in (8, 10, 12, 14, 16)]
_HISTORY_LENGTH = 32  # the number of fields that are kept for a thermal image that arrives late
_SPACING_SAMPLE_COUNT = 500
_DEPTH_CELL_SPACINGS = 1.5  # the width of a depth-buffer cell, in point spacings
_OCCLUSION_DEPTH_CELLS = 6  # a point is hidden if it is this many cell widths behind its cell's nearest point


def _pad_to_3d(vectors: Floats) -> Floats:
    """Return (N, 3) vectors. The plane of a 2D measurement is z = 0."""
    return vectors if vectors.shape[1] == 3 else np.pad(vectors, ((0, 0), (0, 1)))


@dataclass(frozen=True, eq=False)
class ThermalView:
    """A thermal camera, and its pose in the frame of the field."""

    camera: Camera
    pose: Pose
    rms_error: float
    """The RMS reprojection error of the registration, in thermal px."""

    @classmethod
    def fit(cls, camera: Camera, position: Floats, pixels: Floats) -> "ThermalView":
        """Fit the pose to (N, 2 or 3) surface positions and their (N, 2) thermal pixels.

        Raises `InputError` if the points do not determine a pose, or do not fit one.
        """
        position = _pad_to_3d(position)
        if len(position) < _MIN_PAIR_COUNT or Pose.fit(position, position) is None:
            raise InputError(
                f"The thermal camera needs {_MIN_PAIR_COUNT} or more points that are not in line."
            )
        centre = position.mean(axis=0)
        # The rays are undistorted and normalized, so the camera matrix is the identity.
        pnp_arguments = position - centre, camera.rays(pixels)[0], np.eye(3), np.zeros(4)
        try:
            _, rotation_vector, translation = cv2.solvePnP(*pnp_arguments, flags=cv2.SOLVEPNP_SQPNP)
            rotation_vector, translation = cv2.solvePnPRefineLM(*pnp_arguments, rotation_vector, translation)
        except cv2.error:
            raise InputError(
                "The thermal camera's points fit no pose. Check that they are all different."
            ) from None
        rotation = np.asarray(cv2.Rodrigues(rotation_vector)[0], float)
        pose = Pose(rotation.T, centre - rotation.T @ translation.ravel())
        errors = np.linalg.norm(camera.project(pose.to_body_frame(position)) - pixels, axis=1)
        errors = np.nan_to_num(errors, nan=np.inf)
        rms_error = math.sqrt(np.sum(errors**2) / (len(errors) - 3))  # the pose absorbs three 2D points
        if not rms_error <= _MAX_REGISTRATION_ERROR_PX:
            x, y = pixels[errors.argmax()]
            raise InputError(
                f"The thermal camera's points are {rms_error:.3g} px off, most of all that at {x:.0f}, "
                f"{y:.0f}. Check the points and the lens settings."
            )
        return cls(camera, pose, rms_error)


class _TimedArray(NamedTuple):
    time: float
    values: Floats


class ThermalProjector:
    """Adds temperatures to the fields of one run.

    A temperature is sampled where its point was when the thermal image was exposed. The point keeps that
    temperature until the next image.

    Parameters
    ----------
    view : ThermalView
    reference : Field
        The reference field, with N points.
    normals : ndarray, shape (N, 3)
        The surface normals in the field's frame. A point whose normal is NaN is never taken as oblique.
    max_age : float
        How long a temperature stays valid, in the unit of the times (seconds or frames).
    """

    def __init__(self, view: ThermalView, reference: Field, normals: Floats, max_age: float) -> None:
        self._view = view
        self._max_age = max_age
        self._normals = normals @ view.pose.rotation
        self._position_history: deque[_TimedArray] = deque(maxlen=_HISTORY_LENGTH)
        self._pending_images: deque[_TimedArray] = deque(maxlen=_HISTORY_LENGTH)
        self._sample_time = -math.inf
        self._temperature = np.full(len(reference.points), np.nan)
        self._sigma = np.full(len(reference.points), np.nan)
        self._point_spacing = _estimate_spacing(
            view.pose.to_body_frame(_pad_to_3d(reference.position[reference.valid]))
        )

    def add_image(self, time: float, temperatures: Floats) -> None:
        """Queue the next thermal image, in degrees. NaN marks a pixel that is out of range."""
        self._pending_images.append(_TimedArray(time, temperatures))

    def add_temperatures(self, field: Field, time: float, noise: float, time_tolerance: float = 0.0) -> Field:
        """Return `field` with `temperature` and `temperature_sigma`.

        `noise` is the camera's standard deviation, in degrees. An image that is at most `time_tolerance`
        later than the field counts as simultaneous with it.
        """
        self._position_history.append(_TimedArray(time, _pad_to_3d(field.position + field.displacement)))
        image = None
        while self._pending_images and self._pending_images[0].time <= time + time_tolerance:
            image = self._pending_images.popleft()
        if image is not None and self._is_in_history(image.time) and time - image.time <= self._max_age:
            self._sample_time = image.time
            position = self._interpolate_position(image.time)
            self._temperature, self._sigma = self._sample_image(position, image.values, noise)
        is_fresh = abs(time - self._sample_time) <= self._max_age  # the age is negative after a clock step
        is_known = field.valid & is_fresh
        return replace(
            field,
            temperature=np.where(is_known, self._temperature, np.nan),
            temperature_sigma=np.where(is_known, self._sigma, np.nan),
        )

    def mark_visible_points(self, reference: Field, image_shape: tuple[int, int]) -> Field:
        """Return `reference` with a temperature of 0 where the camera sees a point, and NaN elsewhere."""
        blank_image = np.zeros(image_shape, np.float32)
        temperature, sigma = self._sample_image(_pad_to_3d(reference.position), blank_image, 0.0)
        if np.isnan(temperature).all():
            raise InputError(
                "The thermal camera sees no point from the front. Check whether its image is mirrored."
            )
        return replace(reference, temperature=temperature, temperature_sigma=sigma)

    def _is_in_history(self, time: float) -> bool:
        """Return False if the positions at `time` have been discarded."""
        return len(self._position_history) < _HISTORY_LENGTH or time >= self._position_history[0].time

    def _interpolate_position(self, time: float) -> Floats:
        """Interpolate linearly between the fields before and after `time`, or return the nearest field's."""
        history = self._position_history
        later_index = next(
            (index for index, entry in enumerate(history) if entry.time >= time), len(history) - 1
        )
        earlier = history[max(later_index - 1, 0)]
        later = history[later_index]
        if not earlier.time < time < later.time:
            return later.values
        fraction = (time - earlier.time) / (later.time - earlier.time)
        return earlier.values + (later.values - earlier.values) * fraction

    def _sample_image(self, position: Floats, image: Floats, noise: float) -> tuple[Floats, Floats]:
        """Return the temperatures at (N, 3) positions, and their sigmas. Both are NaN where not visible.

        A sigma combines `noise` with the temperature gradient times the registration error.
        """
        camera_position = self._view.pose.to_body_frame(position)
        pixels = self._view.camera.project(camera_position)
        distance = np.linalg.norm(camera_position, axis=1)
        is_oblique = np.vecdot(self._normals, camera_position) > -_MIN_VIEW_COSINE * distance
        is_visible = np.all((pixels >= 0) & (pixels <= np.array(image.shape[::-1]) - 1), axis=1)
        is_visible &= ~is_oblique
        is_visible[is_visible] = ~self._find_occluded(pixels[is_visible], camera_position[is_visible, 2])

        registration_sigma_px = max(self._view.rms_error, _MIN_REGISTRATION_SIGMA_PX)
        sigma_image = np.hypot(np.hypot(*np.gradient(image)) * registration_sigma_px, noise)
        rows_and_columns = pixels[is_visible].T[::-1]
        temperature = np.full(len(position), np.nan)
        temperature[is_visible] = map_coordinates(image, rows_and_columns, order=1, mode="nearest")
        sigma = np.full(len(position), np.nan)
        sigma[is_visible] = map_coordinates(sigma_image, rows_and_columns, order=1, mode="nearest")
        temperature[np.isnan(sigma)] = np.nan
        return temperature, sigma

    def _find_occluded(self, pixels: Floats, depth: Floats) -> Booleans:
        """Return which points lie behind another part of the measured surface, by a coarse depth buffer."""
        if not len(depth):
            return np.zeros(0, bool)
        focal_length = self._view.camera.focal_length
        cell_width_px = _DEPTH_CELL_SPACINGS * self._point_spacing * focal_length / float(np.median(depth))
        cell_width_px = max(cell_width_px, 1.0)
        columns, rows = (pixels // cell_width_px).astype(np.int64).T
        min_depth = np.full((rows.max() + 1, columns.max() + 1), np.inf)
        np.minimum.at(min_depth, (rows, columns), depth)
        tolerance = _OCCLUSION_DEPTH_CELLS * cell_width_px * depth / focal_length
        return np.asarray(depth > min_depth[rows, columns] + tolerance)


def _estimate_spacing(position: Floats) -> float:
    """Return the median distance between neighbours among (N, 3) points. It is about 0 for one point."""
    stride = max(len(position) // _SPACING_SAMPLE_COUNT, 1)
    distances, _ = KDTree(position).query(position[::stride], 2)
    extent = float(np.ptp(position, axis=0).max())
    return min(float(np.median(distances[:, 1])), extent + 1e-9)


def counts_to_temperatures(counts: Image, scale: float, offset: float) -> Floats:
    """Return `counts * scale + offset` as float32, with NaN where a count is clipped.

    A count is clipped at 0 and at full scale. The camera may use fewer bits than the array has, so the
    image's maximum is taken as full scale if it is that of a common bit depth.
    """
    max_count = counts.max()
    is_clipped = counts == 0
    if max_count in _FULL_SCALE_COUNTS:
        is_clipped |= counts == max_count
    return np.where(is_clipped, np.float32("nan"), counts * np.float32(scale) + np.float32(offset))
