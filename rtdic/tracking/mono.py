"""Tracking rigid bodies in 3D with one camera."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Image
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.camera import Camera
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration
from rtdic.planning.stereo_match import check_image_size
from rtdic.tracking.groups import Group, Length
from rtdic.tracking.motion_compensation import validate_fixed_mask
from rtdic.tracking.options import Options, prepare_tracking
from rtdic.tracking.solvers import MonoSolver
from rtdic.tracking.tracker import create_view_trackers

# Focal lengths, in image sizes, outside which the arguments are probably in the wrong units. Empirical.
_MIN_RELATIVE_FOCAL_LENGTH = 0.1
_MAX_RELATIVE_FOCAL_LENGTH = 2000


def nominal_camera(focal_mm: float, pixel_um: float, image_size: tuple[int, int]) -> Camera:
    """Create a centred camera model without distortion, for use when there is no calibration.

    Parameters
    ----------
    focal_mm : float
        The focal length in mm.
    pixel_um : float
        The pitch of the image's pixels in micrometres. In a video, it is often larger than the sensor's.
    image_size : tuple of int
        The width and height in px.

    Returns
    -------
    Camera
    """
    if not (0 < focal_mm < math.inf and 0 < pixel_um < math.inf):
        raise InputError(
            f"The focal length and the pixel size must be positive, not {focal_mm} mm and {pixel_um} um."
        )
    focal_px = 1000 * focal_mm / pixel_um
    width, height = image_size
    if not _MIN_RELATIVE_FOCAL_LENGTH < focal_px / max(width, height, 1) < _MAX_RELATIVE_FOCAL_LENGTH:
        raise InputError(
            f"No lens of {focal_mm:g} mm fits a sensor {width * pixel_um / 1000:.3g} mm wide. "
            "Give the focal length in mm, and the pixel size in micrometres."
        )
    return Camera(np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]]))


class MonoTracker:
    """Measures 3D displacement in mm, in the camera's frame, of points that move as a rigid body.

    Give exactly one of `distance`, `length` and `groups`.

    Parameters
    ----------
    reference : ndarray of uint8 or uint16, shape (height, width)
        The reference image.
    calibration : Calibration, Plane or Camera
        Only the first camera's lens model is used.
    distance, length : optional
        The scale, as `Group` defines it, if all points that are not fixed form one body.
    groups : sequence of Group, optional
        The bodies, each with its own scale.
    points : array_like, shape (N, 2)
        x, y in px in `reference`.
    subset, order, threads, **options
        See `Tracker`.
    fixed : array_like of bool, shape (N,), optional
        The points that are known not to move. Camera motion is estimated from them and removed.
    """

    def __init__(
        self,
        reference: Image,
        calibration: Calibration | Plane | Camera,
        points: ArrayLike,
        distance: float | None = None,
        subset: ArrayLike = "auto",
        order: ArrayLike = "auto",
        threads: int = 1,
        *,
        length: Length | None = None,
        groups: Sequence[Group] | None = None,
        fixed: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        match calibration:
            case (
                Calibration(camera1=camera, image_size=image_size)
                | Plane(camera=camera, image_size=image_size)
            ):
                self.camera = camera
            case Camera():
                self.camera = calibration
                image_size = None
            case _:
                raise InputError(
                    "calibration must be a Calibration, a Plane or a Camera, "
                    f"not {type(calibration).__name__}. Without one, use nominal_camera."
                )
        if sum(scale is not None for scale in (distance, length, groups)) != 1:
            raise InputError("One camera has no scale of its own. Give one of distance, length and groups.")
        plan, tracker_options, self.choice = prepare_tracking(
            {"The reference": reference}, None, points, subset, order, threads, options
        )
        check_image_size(plan.left, image_size)
        self.layout = plan.layout
        self.views = create_view_trackers(plan, tracker_options)
        fixed = validate_fixed_mask(fixed, len(plan.layout))
        moving_indices = np.arange(len(plan.layout)) if fixed is None else np.flatnonzero(~fixed)
        groups = [Group(moving_indices, "all", distance, length)] if groups is None else groups
        self._solver = MonoSolver(self.camera, plan.layout, groups, fixed)

    @property
    def problem(self) -> str | None:
        """Which groups had no value in the last frame although their points were found, and why."""
        return self._solver.problem

    def track(self, image: Image, time: float | None = None) -> Field:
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
