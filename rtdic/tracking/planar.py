"""Tracking a flat specimen with one camera."""

from typing import Unpack

from numpy.typing import ArrayLike

from rtdic.arrays import Image
from rtdic.correlation.rows import Rows
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.plane import Plane
from rtdic.planning.sizing import Choice
from rtdic.tracking.motion_compensation import validate_fixed_mask
from rtdic.tracking.options import Options, prepare_tracking
from rtdic.tracking.solvers import PlanarSolver
from rtdic.tracking.tracker import create_view_trackers


class PlanarTracker:
    """Measures 2D displacement in mm in a plane, which the specimen must not leave.

    Parameters
    ----------
    reference : ndarray of uint8 or uint16, shape (height, width)
        The reference image.
    plane : Plane, float or None
        The calibrated plane, or a scale in mm per px, or None for results in px.
    points : array_like, shape (N, 2)
        x, y in px in `reference`.
    subset, order, threads, **options
        See `Tracker`.
    fixed : array_like of bool, shape (N,), optional
        The points that are known not to move. Camera motion is estimated from them and removed.
    """

    choice: Choice | None = None

    def __init__(
        self,
        reference: Image,
        plane: Plane | float | None,
        points: ArrayLike,
        subset: ArrayLike = "auto",
        order: ArrayLike = "auto",
        threads: int = 1,
        *,
        fixed: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(plane, Plane | int | float | None):
            raise InputError(
                f"plane must be a Plane, a scale in mm per px or None, not {type(plane).__name__}."
            )
        plane = Plane.from_scale(plane) if isinstance(plane, int | float) else plane
        plan, tracker_options, self.choice = prepare_tracking(
            {"The reference": reference}, plane, points, subset, order, threads, options
        )
        self.plane = plane
        self.layout = plan.layout
        self.views = create_view_trackers(plan, tracker_options)
        self._solver = PlanarSolver(plane, plan.layout, validate_fixed_mask(fixed, len(plan.layout)))

    def track(self, image: Image | Rows, time: float | None = None) -> Field:
        """Measure the next frame.

        Parameters
        ----------
        image : ndarray of uint8 or uint16, shape (height, width)
            With the shape of the reference.
        time : float, optional
            See `Tracker.track`.

        Returns
        -------
        Field
            The displacement, sigma and status of each point.
        """
        match = self.views[0].track(image, time)
        return self._solver.solve([match], self.views[0].time)
