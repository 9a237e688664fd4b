"""Tracks which views a fit uses, why the others were rejected, and whether enough remain."""

from collections import Counter
from collections.abc import Sequence

from rtdic.arrays import Floats
from rtdic.calibration.numbering import find_grid, find_numberings
from rtdic.calibration.poses import select_distinct_views
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.finding import View
from rtdic.errors import CalibrationError

# These three values are empirical.
MIN_POSE_COUNT = 5
_MIN_CONSISTENT_FRACTION = 0.6  # of the pairs that show the target in both images
_MIN_POSE_DISTANCE = 0.3  # see ImagePose.compute_distance
_DETECTION_HINTS = {
    "dots": "Check --board, that the dots are at least 6 px wide, and that a grid without rings is whole.",
    "chessboard": "Check that --board counts inner corners, and that the whole board is in view.",
    "charuco": "Check that --board counts squares, and that the markers are sharp and at least 15 px wide.",
}


class ViewSet:
    def __init__(self, board: Board, views: Sequence[View]) -> None:
        self._board = board
        self._views = views
        self.grid = find_grid(
            board, [detection for view in views for detection in view.detections if detection]
        )
        results = [
            [find_numberings(detection, board, self.grid) for detection in view.detections] for view in views
        ]
        self.numberings = [[[] if isinstance(result, str) else result for result in view] for view in results]
        """The possible numberings of each image, indexed by view and then camera."""
        self.kept_indices = [index for index, view in enumerate(self.numberings) if any(view)]
        """The views that at least one camera can use. A view of one camera still constrains its lens."""
        reasons = map(_describe_failures, results)
        self.rejections = {index: reason for index, reason in enumerate(reasons) if reason}
        """By view index, the reason why one or both cameras cannot use the view."""
        self._complete_count = len(views) - len(self.rejections)

    def reject_views(self, reasons: dict[int, str]) -> None:
        self.rejections |= reasons
        self.kept_indices = [index for index in self.kept_indices if index not in reasons]
        self.check_sufficient()

    def check_sufficient(self) -> None:
        """Raise CalibrationError if the remaining views cannot give a calibration."""
        usable = [self._views[index] for index in self.kept_indices if index not in self.rejections]
        is_stereo = len(self._views[0].detections) == 2
        noun = "pairs" if is_stereo else "images"
        if is_stereo and len(usable) < _MIN_CONSISTENT_FRACTION * self._complete_count:
            raise CalibrationError(
                f"Only {len(usable)} of the {self._complete_count} pairs that show the target agree on where "
                "the cameras are. Check that the files are numbered alike, that both cameras expose at once, "
                "and that neither moved or sees a mirror image."
            )
        if len(usable) < MIN_POSE_COUNT <= len(self._views) or not usable:
            main_reason, count = Counter(self.rejections.values()).most_common(1)[0]
            quantity = f"Only {len(usable)}" if usable else "None"
            raise CalibrationError(
                f"{quantity} of the {len(self._views)} {noun} can be used, and at least {MIN_POSE_COUNT} "
                f"are needed. In {count}, {main_reason}. {_DETECTION_HINTS[self._board.kind]}"
            )
        pose_count = len(select_distinct_views(usable, _MIN_POSE_DISTANCE))
        if pose_count < MIN_POSE_COUNT:
            pose_noun = "poses" if pose_count > 1 else "pose"
            raise CalibrationError(
                f"The {noun} show the target in only {pose_count} different {pose_noun}, and at least "
                f"{MIN_POSE_COUNT} are needed. Take 15 or more, tilted by about 25 degrees "
                "to each side, up and down."
            )


def _describe_failures(results: list[list[Floats] | str]) -> str:
    """Join the reasons among one view's results of `find_numberings`. Empty if there is none."""
    reasons = {camera: result for camera, result in enumerate(results, 1) if isinstance(result, str)}
    if len(reasons) == len(results) and len(set(reasons.values())) == 1:
        return f"{'each' if len(results) > 1 else 'the'} camera {reasons[1]}"
    return " and ".join(f"camera {camera} {reason}" for camera, reason in reasons.items())
