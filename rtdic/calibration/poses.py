"""Estimates a target's pose from one image without a calibration, to compare poses with each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtdic.arrays import Floats
from rtdic.calibration.targets.finding import View
from rtdic.calibration.targets.homography import compute_grid_basis, fit_homography

# The differences that make a pose new. They are empirical.
_POSITION_STEP = 0.1  # in image widths
_LOG_PITCH_STEP = 0.12
_TILT_STEP = 8.0  # degrees
_ROLL_STEP = 20.0  # degrees


@dataclass(frozen=True, eq=False)
class ImagePose:
    """The target's pose in camera 1's image. It does not depend on the numbering of the points."""

    position: Floats
    """(2,): the centre of the points, in image widths."""
    log_pitch: float
    """The logarithm of the pitch in px."""
    tilt: Floats
    """(2,) in degrees. In the image, it points to the side of the target that is further from the camera."""
    roll: float
    """The rotation in the image plane, in degrees. Values 90 degrees apart are equivalent."""

    @classmethod
    def from_view(cls, view: View) -> "ImagePose":
        detection = view.detections[0]
        assert detection is not None
        indices, pixels = detection.get_measured_points()
        homography = fit_homography(indices - indices.mean(axis=0), pixels)
        basis = compute_grid_basis(homography, np.zeros(2))
        left, (long_pitch, short_pitch), right = np.linalg.svd(basis)
        # Foreshortening gives the tilt's angle and axis. Perspective gives the side that is further away.
        tilt_angle = np.degrees(np.arccos(short_pitch / long_pitch))
        tilt_direction = left[:, 1] * np.sign(homography[2, :2] @ np.linalg.solve(basis, left[:, 1]))
        cosine, sine = (left @ right)[:, 0]
        return cls(
            position=pixels.mean(axis=0) / max(view.image_size),
            log_pitch=np.log(long_pitch),
            tilt=tilt_angle * tilt_direction,
            roll=np.degrees(np.arctan2(sine, cosine)),
        )

    def compute_distance(self, other: "ImagePose") -> float:
        """At 1 or more, the poses differ enough for both to be useful in a calibration."""
        return max(
            float(np.linalg.norm(self.position - other.position)) / _POSITION_STEP,
            abs(self.log_pitch - other.log_pitch) / _LOG_PITCH_STEP,
            float(np.linalg.norm(self.tilt - other.tilt)) / _TILT_STEP,
            abs((self.roll - other.roll + 45) % 90 - 45) / _ROLL_STEP,
        )


def select_distinct_views(views: Sequence[View], min_distance: float) -> list[View]:
    """Select, in order, each view whose pose is at least `min_distance` from those selected before it."""
    selected: list[View] = []
    poses: list[ImagePose] = []
    for view in views:
        pose = ImagePose.from_view(view)
        if all(pose.compute_distance(other) >= min_distance for other in poses):
            selected.append(view)
            poses.append(pose)
    return selected
