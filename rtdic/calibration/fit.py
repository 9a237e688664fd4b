"""The result of a calibration: its parameters, their uncertainty, and measures of its quality."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rtdic.arrays import Floats, Integers
from rtdic.calibration.model import (
    CAMERA_PARAMETER_COUNT,
    LENS_TERM_COUNT,
    LENS_TERMS,
    Model,
    compute_rms,
    is_observed,
)
from rtdic.calibration.numbering import RIGHT_ANGLE_ROTATIONS, Grid
from rtdic.calibration.targets.board import Board
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration


class Estimate(NamedTuple):
    value: float
    deviation: float
    """One standard deviation."""


def compute_pitch_ratios(model: Model, pixels: Floats, grid: Grid) -> Floats:
    """The largest and smallest pitch of the fitted target in any direction, over the nominal pitch."""
    observed = np.any(is_observed(pixels), axis=(0, 1))
    design = np.pad(grid.points[observed, :2], ((0, 0), (0, 1)), constant_values=1)
    return np.linalg.svd(np.linalg.lstsq(design, model.points[observed])[0][:2], compute_uv=False)


@dataclass(frozen=True, eq=False)
class Fit:
    board: Board
    grid: Grid
    image_size: tuple[int, int]
    """The width and height of the images, in px."""
    model: Model
    terms: frozenset[str]
    """The lens terms that were fitted."""
    pixels: Floats
    """(V, C, P, 2): the fitted observations. Dot centres are corrected for perspective."""
    covariance: Floats
    """The covariance of the camera parameters, assuming that the target's pitch is exact."""
    ideal_rms: float
    """The RMS in px of a second fit of the same points and terms, with the target's nominal shape."""
    view_names: list[str]
    """The names of the fitted views."""
    rejected_views: list[tuple[str, str]]
    """The name of each view that one or both cameras could not use, and the reason."""
    input_view_count: int
    outlier_count: int
    """The number of single points that were excluded."""

    @cached_property
    def residuals(self) -> Floats:
        return self.pixels - self.model.project()

    @property
    def rms(self) -> float:
        return float(compute_rms(self.residuals))

    @property
    def camera_indices(self) -> range:
        return range(len(self.model.lenses))

    @property
    def is_stereo(self) -> bool:
        return len(self.camera_indices) == 2

    @property
    def distances(self) -> Floats:
        """(V,) in mm: the distance from camera 1 to the target."""
        return np.asarray(np.linalg.norm(self.model.poses[:, :3, 3], axis=1))

    @property
    def used_view_names(self) -> list[str]:
        """The names of the views in which every camera observed the target."""
        point_counts = np.count_nonzero(is_observed(self.pixels), axis=2)
        return [name for name, counts in zip(self.view_names, point_counts, strict=True) if counts.all()]

    def to_calibration(self) -> Calibration:
        camera1, camera2 = self.model.cameras
        extrinsic = self.model.extrinsics[1]
        return Calibration(camera1, camera2, extrinsic[:3, :3], extrinsic[:3, 3], self.image_size)

    def find_upright_rotation(self, view_index: int) -> Integers:
        """(2, 2): its columns are the grid directions that are closest to the image's x and y axes."""
        axes = self.model.poses[view_index, :2, :2]
        return max(RIGHT_ANGLE_ROTATIONS, key=lambda rotation: float(np.trace(axes @ rotation)))

    def to_plane(self, view_index: int) -> Plane:
        """The target's face, with the origin at its centre and the axes closest to the image's axes."""
        pose = self.model.poses[view_index]
        axes = np.column_stack([pose[:3, :2] @ self.find_upright_rotation(view_index), pose[:3, 2]])
        return Plane(self.model.cameras[0], axes, pose[:3, 3], self.image_size)

    def get_lens_estimates(self, camera_index: int) -> dict[str, Estimate]:
        deviations = np.sqrt(np.diag(self.covariance))[CAMERA_PARAMETER_COUNT * camera_index :]
        return {
            term: Estimate(float(self.model.lenses[camera_index, index]), float(deviations[index]))
            for index, term in enumerate(LENS_TERMS)
            if term in self.terms
        }

    def compute_rig_estimates(self) -> dict[str, Estimate]:
        """The baseline and T in mm. The angle between the optical axes and R, as a vector, in degrees."""
        extrinsic = self.model.extrinsics[1]
        start = CAMERA_PARAMETER_COUNT + LENS_TERM_COUNT
        covariance = self.covariance[start:, start:]
        translation = extrinsic[:3, 3]
        baseline = np.linalg.norm(translation)
        # For finite differences: the rotation itself, then the rotation plus 1e-6 rad about each axis.
        rotations = Rotation.from_rotvec(1e-6 * np.eye(4, 3, -1)) * Rotation.from_matrix(extrinsic[:3, :3])
        vectors = np.degrees(rotations.as_rotvec())
        angles = np.degrees(np.arccos(rotations.as_matrix()[:, 2, 2].clip(max=1)))
        zeros = np.zeros(3)
        values_and_gradients = {
            "baseline": (baseline, np.r_[zeros, translation / max(baseline, 1e-12)]),
            "angle": (angles[0], np.r_[(angles[1:] - angles[0]) * 1e6, zeros]),
            **{f"T{axis}": (translation[i], np.eye(6)[3 + i]) for i, axis in enumerate("xyz")},
            **{
                f"R{axis}": (vectors[0, i], np.r_[(vectors[1:, i] - vectors[0, i]) * 1e6, zeros])
                for i, axis in enumerate("xyz")
            },
        }
        return {
            name: Estimate(float(value), float(np.sqrt(abs(gradient @ covariance @ gradient))))
            for name, (value, gradient) in values_and_gradients.items()
        }

    def compute_coverage(self, camera_index: int) -> float:
        """The fraction of the image that lies within the convex hull of the observed points."""
        pixels = self.pixels[:, camera_index]
        return float(ConvexHull(pixels[is_observed(pixels)]).volume / np.prod(self.image_size))

    @property
    def shape_errors(self) -> Floats:
        """(P, 3) in mm: each point's fitted minus nominal position. NaN if it was never observed."""
        counts = np.count_nonzero(is_observed(self.pixels), axis=(0, 1))
        return np.where(counts[:, None], self.model.points - self.grid.points, np.nan)

    @property
    def pitch_anisotropy(self) -> float:
        """The fraction by which the target's largest pitch exceeds its smallest."""
        max_ratio, min_ratio = compute_pitch_ratios(self.model, self.pixels, self.grid)
        return float(max_ratio / min_ratio - 1)

    def to_metadata(self) -> dict[str, Any]:
        """The keys that the calibration JSON stores in addition to the geometry."""
        groups = {f"camera{index + 1}": self.get_lens_estimates(index) for index in self.camera_indices}
        if self.is_stereo:
            groups["rig"] = self.compute_rig_estimates()
        return {
            "board": str(self.board),
            "rms_px": self.rms,
            "rms_ideal_board_px": self.ideal_rms,
            "views_offered": self.input_view_count,
            "views_used": self.used_view_names,
            "views_rejected": [{"name": name, "reason": reason} for name, reason in self.rejected_views],
            "standard_deviations": {
                group: {name: estimate.deviation for name, estimate in estimates.items()}
                for group, estimates in groups.items()
            },
        }
