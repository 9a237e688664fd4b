"""Tracking in two cameras, and triangulation."""

import logging
from typing import Unpack

from numpy.typing import ArrayLike

from rtdic.arrays import Image
from rtdic.correlation.rows import Rows
from rtdic.defaults import SELF_CHECK
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.stereo import Calibration
from rtdic.planning.sizing import Choice
from rtdic.tracking.motion_compensation import validate_fixed_mask
from rtdic.tracking.options import Options, prepare_tracking
from rtdic.tracking.solvers import StereoSolver
from rtdic.tracking.tracker import create_view_trackers, track_views

log = logging.getLogger(__name__)


class StereoTracker:
    """Measures 3D displacement, in mm in camera 1's frame, from pairs of images.

    Parameters
    ----------
    left, right : ndarray of uint8 or uint16, shape (height, width)
        The reference images of cameras 1 and 2.
    calibration : Calibration
        The stereo calibration.
    points : array_like, shape (N, 2)
        x, y in px in `left`.
    subset, order, threads, **options
        See `Tracker`.
    fixed : array_like of bool, shape (N,), optional
        The points that are known not to move. Camera motion is estimated from them and removed.
    self_check : bool
        Whether to check each frame for a camera that has moved.

    Raises
    ------
    CalibrationError
        If the calibration does not fit the images.
    """

    choice: Choice | None = None

    def __init__(
        self,
        left: Image,
        right: Image,
        calibration: Calibration,
        points: ArrayLike,
        subset: ArrayLike = "auto",
        order: ArrayLike = "auto",
        threads: int = 1,
        *,
        fixed: ArrayLike | None = None,
        self_check: bool = SELF_CHECK,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(calibration, Calibration):
            raise InputError("calibration must be a Calibration, such as `load_calibration` returns.")
        references = {"The left reference": left, "The right reference": right}
        plan, tracker_options, self.choice = prepare_tracking(
            references, calibration, points, subset, order, threads, options
        )
        assert plan.match is not None
        self.calibration = calibration
        self.layout = plan.layout
        self.match = plan.match
        self.views = create_view_trackers(plan, tracker_options)
        fixed = validate_fixed_mask(fixed, len(plan.layout))
        self._solver = StereoSolver(calibration, plan.layout, plan.match, fixed, self_check)
        self.corrections: list[str] = []
        """One message for each jump in a camera's pose that has been corrected."""

    @property
    def problem(self) -> str | None:
        """The cause and remedy if the last field's points are `CAMERA_MOVED`, and otherwise None."""
        return self._solver.problem

    @property
    def epipolar_error(self) -> float:
        """The median distance in px from the reference matches to their epipolar lines."""
        return self.match.epipolar_error

    def track(self, left: Image | Rows, right: Image | Rows, time: float | None = None) -> Field:
        """Measure the next frame.

        Parameters
        ----------
        left, right : ndarray of uint8 or uint16, shape (height, width)
            With the shape of the reference.
        time : float, optional
            See `Tracker.track`.

        Returns
        -------
        Field
            The displacement, sigma and status of each point.
        """
        matches = track_views(self.views, (left, right), time)
        field = self._solver.solve(matches, self.views[0].time)
        while self._solver.corrections:
            self.corrections.append(self._solver.corrections.pop(0))
            log.warning(self.corrections[-1])
        return field
