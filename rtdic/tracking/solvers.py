"""Solvers, which compute a field from each camera's matches. The trackers and the collector use them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.compiled import kernel
from rtdic.correlation.layout import Layout
from rtdic.errors import InputError
from rtdic.field import Field, Match
from rtdic.geometry.camera import Camera
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration
from rtdic.geometry.uncertainty import compute_sigma, propagate_covariance
from rtdic.planning.stereo_match import StereoMatch
from rtdic.status import Status
from rtdic.tracking.compensation_uncertainty import CompensationUncertainty, add_camera_rotation_error
from rtdic.tracking.groups import Group, GroupSolver
from rtdic.tracking.motion_compensation import (
    UNKNOWN_MOTION_MESSAGE,
    MotionCompensator,
    RotationEstimate,
    compute_overlap_factor,
)
from rtdic.tracking.self_check import StereoSelfCheck, rotate_cameras

# The epipolar error that a point may have is the sum of three terms, whose values are empirical.
_EPIPOLAR_TOLERANCE = 0.3  # px
_NOISE_SIGMAS = 5
_TOLERANCE_PER_PIXEL = 0.01  # per px of travel, over which an imperfect calibration's error changes


def _get_angle_covariance(estimate: RotationEstimate | None) -> Floats:
    """Return (3, 3) in radians squared. It is zero for an unknown rotation, where no point is valid."""
    return np.zeros((3, 3)) if estimate is None else estimate.covariance


class Solver(ABC):
    """Computes the field of each frame from the matches of one rig's cameras."""

    problem: str | None = None
    """Why the last field lacks points that were matched."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.corrections: list[str] = []
        """One message for each corrected camera pose. The caller that reports them clears the list."""

    @abstractmethod
    def solve(self, matches: Sequence[Match], time: float) -> Field:
        """Compute the next frame's field from one match per camera. `time` increases, in any unit."""

    def _add_subsets(self, field: Field, match: Match) -> Field:
        """Return `field` with the sizes and orders of camera 1's subsets."""
        orders = self._layout.orders if match.subset_order is None else match.subset_order
        return replace(field, subset_size=self._layout.sizes, subset_order=orders)

    def export_state(self) -> dict[str, Any]:
        """Return the state to save for a restart. It changes only with `corrections` or `problem`."""
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restore a `state` from `export_state`. An empty `state` changes nothing."""


class OneCameraSolver(Solver):
    """The base of the solvers for one camera. It compensates camera motion if points are `fixed`."""

    def __init__(self, camera: Camera | None, layout: Layout, fixed: Booleans | None) -> None:
        super().__init__(layout)
        if fixed is not None and camera is None:
            raise InputError(
                "Fixed points need the camera's lens, because a rotation moves the image unevenly."
            )
        self._compensator = MotionCompensator(camera, layout, fixed) if camera and fixed is not None else None

    def solve(self, matches: Sequence[Match], time: float) -> Field:
        (raw_match,) = matches
        match = raw_match
        estimate = None
        if self._compensator:
            estimate = self._compensator.estimate_rotation(raw_match)
            match = self._compensator.remove_rotation(raw_match, estimate)
        self.problem = UNKNOWN_MOTION_MESSAGE if np.any(match.status == Status.CAMERA_MOVED) else None
        field = self._compute_field(match, raw_match.points + raw_match.displacement)
        field = self._add_subsets(field, raw_match)
        if self._compensator:
            return self._add_compensation_uncertainty(field, _get_angle_covariance(estimate))
        return field

    @abstractmethod
    def _add_compensation_uncertainty(self, field: Field, angle_covariance: Floats) -> Field:
        """Return `field` with the uncertainty of the camera's rotation, (3, 3) in radians squared."""

    @abstractmethod
    def _compute_field(self, match: Match, pixels: Floats) -> Field:
        """`match` is compensated for camera motion. `pixels` (N, 2) are the uncompensated positions."""


class PlanarSolver(OneCameraSolver):
    """Computes 2D displacement in mm in `plane`, or in px if `plane` is None."""

    def __init__(
        self, plane: Plane | None, layout: Layout, fixed: Booleans | None = None, lens: Camera | None = None
    ) -> None:
        """`lens` is the camera model for motion compensation, if `plane` is only a scale or is None."""
        if lens is None and plane and plane.camera.focal_length > 1:
            lens = plane.camera
        super().__init__(lens, layout, fixed)
        self._plane = plane
        self._position = layout.points
        if plane is not None:
            self._position = plane.locate(layout.points)[0]
            self._position.flags.writeable = False  # every field shares it
        if self._compensator:
            jacobian = self._compensator.rotation_jacobian
            if plane is not None:
                jacobian = plane.locate(layout.points)[1] @ jacobian
            self._compensation_uncertainty = CompensationUncertainty(self._position, jacobian)

    def _add_compensation_uncertainty(self, field: Field, angle_covariance: Floats) -> Field:
        return self._compensation_uncertainty.add_to(field, [angle_covariance])

    def _compute_field(self, match: Match, pixels: Floats) -> Field:
        displacement = match.displacement
        sigma = match.sigma
        covariance = match.covariance
        status = match.status
        zncc = match.zncc
        if self._plane is not None:
            position, jacobian = self._plane.locate(match.points + match.displacement)
            displacement = position - self._position
            covariance = propagate_covariance(jacobian, covariance)
            is_out_of_view = match.valid & np.isnan(displacement[:, 0])
            if is_out_of_view.any():
                status = np.where(is_out_of_view, np.uint8(Status.OUT_OF_VIEW), status)
                zncc = np.where(is_out_of_view, np.nan, zncc)
                covariance[is_out_of_view] = np.nan
            sigma = compute_sigma(covariance)
        return Field(
            points=match.points,
            position=self._position,
            pixels=pixels,
            displacement=displacement,
            sigma=sigma,
            covariance=covariance,
            status=status,
            zncc=zncc,
            unit="px" if self._plane is None else "mm",
        )


class MonoSolver(OneCameraSolver):
    """Computes 3D displacement in mm of rigid groups of points."""

    def __init__(
        self, camera: Camera, layout: Layout, groups: Sequence[Group], fixed: Booleans | None
    ) -> None:
        super().__init__(camera, layout, fixed)
        self._groups = GroupSolver(
            camera, layout.points, groups, compute_overlap_factor(layout, np.arange(len(layout)))
        )

    def _add_compensation_uncertainty(self, field: Field, angle_covariance: Floats) -> Field:
        return add_camera_rotation_error(field, angle_covariance)

    def _compute_field(self, match: Match, pixels: Floats) -> Field:
        field = self._groups.solve(match)
        self.problem = self.problem or self._groups.problem
        return replace(field, pixels=np.where(field.valid[:, None], pixels, np.nan), rigid_groups=True)


class StereoSolver(Solver):
    """Triangulates two cameras' matches, with optional motion compensation and self-check."""

    def __init__(
        self,
        calibration: Calibration,
        layout: Layout,
        match: StereoMatch,
        fixed: Booleans | None = None,
        self_check: bool = True,
    ) -> None:
        super().__init__(layout)
        self._calibration = calibration
        self._rig = calibration
        self._points = layout.points
        self._match = match
        layouts = match.make_layouts(layout)
        self._is_unmatched = match.status != Status.VALID
        self._reference = calibration.triangulate(layout.points, match.pixels2)
        self._reference.position.flags.writeable = False  # every field shares it
        cameras = calibration.camera1, calibration.camera2
        self._compensators = (
            []
            if fixed is None
            else [MotionCompensator(*view, fixed) for view in zip(cameras, layouts, strict=True)]
        )
        if self._compensators:
            self._compensation_uncertainty = CompensationUncertainty.from_stereo(
                calibration,
                (layout.points, match.pixels2),
                [compensator.rotation_jacobian for compensator in self._compensators],
            )
        self._self_check = StereoSelfCheck(calibration, layouts, ~self._is_unmatched) if self_check else None
        self._rotations: list[Floats] | None = None
        if self._self_check:
            self.corrections = self._self_check.corrections

    def export_state(self) -> dict[str, Any]:
        return self._self_check.export_state() if self._self_check else {}

    def restore_state(self, state: dict[str, Any]) -> None:
        if self._self_check and state:
            self._self_check.restore_state(state)
            self._set_rotations(self._self_check.rotations)

    def _set_rotations(self, rotations: list[Floats]) -> None:
        self._rotations = rotations
        self._rig = rotate_cameras(self._calibration, rotations)

    def solve(self, matches: Sequence[Match], time: float) -> Field:
        first, second = matches
        pixels = [match.points + match.displacement for match in matches]
        covariances = [match.covariance for match in matches]
        self.problem = None
        self_check = self._self_check
        estimates = [
            compensator.estimate_rotation(match)
            for compensator, match in zip(self._compensators, matches, strict=False)
        ]
        if None in estimates:
            self.problem = UNKNOWN_MOTION_MESSAGE
        elif estimates:
            self._set_rotations([estimate.rotation for estimate in estimates if estimate])
        previous_variances = list(self_check.added_variances) if self_check else []
        triangulation = self._rig.triangulate(*pixels, *self._inflate_covariances(covariances))
        if self_check and not self.problem:
            epipolar_change = triangulation.epipolar - self._reference.epipolar
            if self_check.check_frame(time, pixels, epipolar_change, is_compensated=bool(estimates)):
                self._set_rotations(self_check.rotations)
            if self_check.added_variances != previous_variances or self_check.corrections:
                triangulation = self._rig.triangulate(*pixels, *self._inflate_covariances(covariances))
            self.problem = self_check.problem

        status = np.where(
            self._is_unmatched, self._match.status, np.where(first.status, first.status, second.status)
        )
        # The rotation is applied to the positions only: its effect on the covariances is negligible.
        position = (
            triangulation.position
            if self._rotations is None
            else triangulation.position @ self._rotations[0].T
        )
        displacement = position - self._reference.position
        zncc = np.minimum(first.zncc, second.zncc)
        if self.problem:
            is_rejected = status == Status.VALID
            rejection_status = Status.CAMERA_MOVED
        else:
            is_rejected = _find_stereo_mismatches(
                triangulation.epipolar - self._reference.epipolar,
                displacement,
                (first.sigma, second.sigma),
                (first.displacement, second.displacement),
            )
            rejection_status = Status.MISMATCH
        if is_rejected.any():
            status[is_rejected] = rejection_status
            for values in (displacement, triangulation.covariance, zncc, pixels[0]):
                values[is_rejected] = np.nan
        field = Field(
            points=self._points,
            position=self._reference.position,
            pixels=pixels[0],
            displacement=displacement,
            sigma=compute_sigma(triangulation.covariance),
            covariance=triangulation.covariance,
            status=status,
            zncc=zncc,
            unit="mm",
        )
        if estimates:
            field = self._compensation_uncertainty.add_to(
                field, [_get_angle_covariance(estimate) for estimate in estimates]
            )
        return self._add_subsets(field, first)

    def _inflate_covariances(self, covariances: list[Floats]) -> list[Floats]:
        added_variances = self._self_check.added_variances if self._self_check else [0.0, 0.0]
        return [
            covariance + variance * np.eye(2) if variance else covariance
            for covariance, variance in zip(covariances, added_variances, strict=True)
        ]


@kernel
def _find_stereo_mismatches(
    epipolar_change: Floats,
    displacement: Floats,
    sigmas: tuple[Floats, Floats],
    image_displacements: tuple[Floats, Floats],
) -> Booleans:
    """Find the points that both cameras matched, but not on one epipolar plane or not in front of them.

    Parameters
    ----------
    epipolar_change : ndarray, shape (N,)
        The change in epipolar error since the reference, in px.
    displacement : ndarray, shape (N, 3)
        In mm. It is NaN where triangulation failed.
    sigmas, image_displacements : tuple of two ndarrays, shape (N, 2)
        Of each camera, in px.

    Returns
    -------
    ndarray of bool, shape (N,)
    """
    result = np.zeros(len(epipolar_change), np.bool_)
    first, second = image_displacements
    for k in range(len(epipolar_change)):
        travel = noise = 0.0
        for axis in range(2):
            travel += abs(first[k, axis]) + abs(second[k, axis] - first[k, axis])
            noise += (sigmas[0][k, axis] ** 2 + sigmas[1][k, axis] ** 2) / 2
        tolerance = _EPIPOLAR_TOLERANCE + _NOISE_SIGMAS * math.sqrt(noise) + _TOLERANCE_PER_PIXEL * travel
        result[k] = not math.isnan(tolerance) and (
            math.isnan(displacement[k, 0]) or not abs(epipolar_change[k]) <= tolerance
        )
    return result
