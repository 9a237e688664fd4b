"""Epipolar coordinates, in which both views of a point have the same row for any camera orientation."""

import numpy as np

from rtdic.arrays import Floats
from rtdic.geometry.stereo import Calibration


class EpipolarAngles:
    """Converts between pixels and the angles `along` (from the baseline) and `around` (the epipolar
    plane).

    Both angles are multiplied by camera 1's focal length, so their unit is about one pixel. A point has
    the same `around` in both cameras. Its `along` is larger in camera 2, and more so for a nearer point.
    """

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._pixels_per_radian = calibration.camera1.focal_length
        baseline = -calibration.rotation.T @ calibration.translation
        baseline /= np.linalg.norm(baseline)
        # The small y component keeps the product nonzero for a baseline along the optical axis.
        side = np.cross((0, 1e-9, 1), baseline)
        side /= np.linalg.norm(side)
        self._axes = np.array([baseline, side, np.cross(baseline, side)])
        self.max_along = np.pi * self._pixels_per_radian
        """The largest value of `along`, in px."""

    def convert_from_pixels1(self, pixels: Floats) -> Floats:
        """Convert (N, 2) pixels of camera 1 to (N, 2) angles: along, around."""
        rays, _ = self._calibration.camera1.rays(pixels)
        x, y, z = self._axes @ np.vstack([rays.T, np.ones(len(rays))])
        return np.column_stack(
            [
                np.arctan2(np.hypot(y, z), x) * self._pixels_per_radian,
                np.arctan2(y, z) * self._pixels_per_radian,
            ]
        )

    def _compute_directions(self, along: Floats, around: Floats) -> Floats:
        along = along / self._pixels_per_radian
        around = around / self._pixels_per_radian
        components = np.cos(along), np.sin(along) * np.sin(around), np.sin(along) * np.cos(around)
        return np.asarray(np.stack(np.broadcast_arrays(*components), axis=-1) @ self._axes)

    def convert_to_pixels1(self, along: Floats, around: Floats) -> Floats:
        """Convert angles, which are broadcast together, to (..., 2) pixels of camera 1."""
        return self._calibration.camera1.project(self._compute_directions(along, around))

    def convert_to_pixels2(self, along: Floats, around: Floats) -> Floats:
        """Convert angles, which are broadcast together, to (..., 2) pixels of camera 2."""
        return self._calibration.camera2.project(
            self._compute_directions(along, around) @ self._calibration.rotation.T
        )
