"""Selects from a sequence of views those in which the target is stationary in a new pose."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from rtdic.calibration.poses import ImagePose, select_distinct_views
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.finding import View
from rtdic.calibration.view_set import MIN_POSE_COUNT, ViewSet
from rtdic.errors import CalibrationError

_SIDES = {"right": (1, 0), "left": (-1, 0), "top": (0, -1), "bottom": (0, 1)}
_CORNERS = {"top left": (0, 0), "top right": (1, 0), "bottom left": (0, 1), "bottom right": (1, 1)}
# These values are empirical.
_RECOMMENDED_POSE_COUNT = 15
_MIN_TILT = 15.0  # degrees, towards each side
_MAX_STATIONARY_MOTION = 0.0015  # in image widths
_MIN_STATIONARY_TIME = 0.15  # s
_MAX_CORNER_DISTANCE = 0.25  # as a fraction of the image's width and height
_FALLBACK_POSE_DISTANCE = 0.5  # see ImagePose.compute_distance


class PoseSelector:
    """Evaluates views in time order, and holds those that the caller adds."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.views: list[View] = []
        self._poses: list[ImagePose] = []
        self._first_stationary_view: View | None = None

    def evaluate_view(self, view: View) -> str | None:
        """Update the motion state. Return the reason to skip `view`, or None if it should be added."""
        missing = [str(camera) for camera, detection in enumerate(view.detections, 1) if detection is None]
        if missing:
            self._first_stationary_view = None
            return f"No target in camera {' or '.join(missing)}"
        start = self._first_stationary_view
        if start is None or _measure_motion(start, view) > _MAX_STATIONARY_MOTION * max(view.image_size):
            start = self._first_stationary_view = view
        pose = ImagePose.from_view(view)
        if any(pose.compute_distance(other) < 1 for other in self._poses):
            return "This pose is taken"
        if view.time - start.time < _MIN_STATIONARY_TIME:
            return "Hold still"
        try:
            reason = ViewSet(self._board, [*self.views, view]).rejections.get(len(self.views))
        except CalibrationError as error:
            reason = str(error).rstrip(".")
        return None if reason is None else reason[0].upper() + reason[1:]

    def add_view(self, view: View) -> None:
        self.views.append(view)
        self._poses.append(ImagePose.from_view(view))

    def list_hints(self) -> list[str]:
        """Instructions for the poses that are still missing."""
        tilts = np.array([pose.tilt for pose in self._poses]).reshape(-1, 2)
        tilts -= tilts.sum(axis=0) / max(len(tilts), 1)  # the mean pose faces the rig, not camera 1
        hints = [
            f"tilt the target's {side} edge away"
            for side, direction in _SIDES.items()
            if not np.any(tilts @ direction > _MIN_TILT)
        ]
        for camera, detections in enumerate(zip(*(view.detections for view in self.views), strict=True), 1):
            pixels = np.vstack([detection.get_measured_points()[1] for detection in detections])
            positions = pixels / self.views[0].image_size
            hints += [
                f"move the target to the {name} of camera {camera}'s image"
                for name, corner in _CORNERS.items()
                if np.abs(positions - corner).max(axis=1).min() > _MAX_CORNER_DISTANCE
            ]
        if len(self.views) < _RECOMMENDED_POSE_COUNT:
            hints.append("turn the target, or move it nearer or further")
        return hints


def select_views(board: Board, views: Sequence[View]) -> list[View]:
    """The stationary, new poses of a video. If too few are stationary, as in still images, all new poses."""
    selector = PoseSelector(board)
    for view in views:
        if selector.evaluate_view(view) is None:
            selector.add_view(view)
    if len(selector.views) >= MIN_POSE_COUNT:
        return selector.views
    complete_views = [view for view in views if all(view.detections)]
    return select_distinct_views(complete_views, _FALLBACK_POSE_DISTANCE) or list(views)


def _measure_motion(before: View, after: View) -> float:
    """The upper quartile of the points' displacements in px, in the camera where it is largest."""
    motions = []
    for old, new in zip(before.detections, after.detections, strict=True):
        if old and new:
            distances, _ = KDTree(old.get_measured_points()[1]).query(new.get_measured_points()[1])
            motions.append(float(np.percentile(distances, 75)))
    return max(motions)
