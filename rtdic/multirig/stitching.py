"""Joins the fields of several rigs into one. Overlaps are checked for agreement, and averaged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from rtdic import rig_offset
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.field import Field, Reading
from rtdic.geometry.uncertainty import compute_sigma, propagate_covariance
from rtdic.multirig.blending import (
    ACCUMULATOR_SHAPE,
    EXCESS_PX,
    SQUARED_DISTANCE,
    SQUARED_SIGMAS,
    accumulate_overlap,
    blend_common_covariance,
    blend_displacements,
    compare_displacements,
)
from rtdic.multirig.overlaps import RigReference
from rtdic.multirig.poses import Pose
from rtdic.status import Status

SEAM_GAUGE_UNITS = {"rms": "mm", "worst": "mm", "sigmas": ""}
"""The units of the values of the gauge that reports the rigs' disagreement, by key."""

# The values are empirical.
_SAME_SURFACE_TOLERANCE_PX = 1.5
_FEATHER_WIDTH_STEPS = 4.0  # a rig's weight fades over this distance from its edge, so a seam is continuous
_MIN_WEIGHT = 1e-3
_MAX_POINT_EXCESS_PX = 0.3  # the disagreement beyond noise at which one point is invalid
_MAX_SEAM_EXCESS_PX = 0.1  # two rigs disagree if over half of their seam exceeds this
_MIN_SEAM_POINT_COUNT = 12  # for a decision on whether two rigs agree


class _Seam(NamedTuple):
    """The M points of one rig that another rig also sees. Point indices refer to the stitched field."""

    rig_index: int
    other_rig_index: int
    point_indices: Integers
    other_pixels: Floats
    """(M, 2): where the other rig's camera 1 sees the points."""
    other_point_indices: Integers
    """The other rig's nearest points."""
    other_weights: Floats
    """The other rig's blending weights at `other_pixels`."""


class Stitcher:
    """Joins the rigs' fields in the common frame.

    Every rig keeps all its points. In an overlap, each point gets the weighted mean of all rigs that see it.

    Attributes
    ----------
    rig_indices : ndarray of int, shape (N,)
        The rig of each point of the stitched field.
    points : ndarray, shape (N, 2)
        The reference pixels, in stitched coordinates.
    position, normals : ndarray, shape (N, 3)
        The reference shape in mm and its unit normals, in the common frame.
    conflicts : ndarray of bool, shape (R, R)
        The pairs of rigs that disagreed when they could last be compared.
    disagreement : Reading
        The disagreement in the overlaps of the last field.
    problem : str or None
        Why the last field is invalid for a rig that had a frame.
    """

    def __init__(self, rigs: Sequence[RigReference], poses: Sequence[Pose]) -> None:
        self._rigs = rigs
        self._poses = poses
        surfaces = [rig.surface for rig in rigs]
        point_counts = [len(surface.points) for surface in surfaces]
        self._start_indices = np.cumsum([0, *point_counts])
        self.rig_indices: Integers = np.repeat(np.arange(len(rigs)), point_counts)
        self.points = np.vstack(
            [rig_offset.to_stitched(surface.points, rig_index) for rig_index, surface in enumerate(surfaces)]
        )
        posed_surfaces = list(zip(poses, surfaces, strict=True))
        self.position = np.vstack(
            [pose.to_common_frame(surface.position) for pose, surface in posed_surfaces]
        )
        self.normals = np.vstack(
            [
                surface.find_nearest_normals(surface.points) @ pose.rotation.T
                for pose, surface in posed_surfaces
            ]
        )
        self._subset_sizes = np.repeat([rig.subset for rig in rigs], point_counts)
        self._weights = np.concatenate(
            [_compute_weights(surface.compute_edge_distance(surface.points)) for surface in surfaces]
        )
        seams = (self._find_seam(*rig_pair) for rig_pair in permutations(range(len(rigs)), 2))
        self._seams = [seam for seam in seams if seam is not None]
        self.conflicts = np.zeros((len(rigs), len(rigs)), bool)
        self.disagreement = _summarize_disagreement([])
        self.problem: str | None = None

    def get_rig_slice(self, rig_index: int) -> slice:
        """Return the range of one rig's points in the stitched field."""
        return slice(self._start_indices[rig_index], self._start_indices[rig_index + 1])

    def _find_seam(self, rig_index: int, other_rig_index: int) -> _Seam | None:
        rig_slice = self.get_rig_slice(rig_index)
        other_rig = self._rigs[other_rig_index]
        other_pose = self._poses[other_rig_index]
        pixels = other_rig.surface.project_onto_surface(
            other_rig.calibration.camera1,
            other_pose.to_body_frame(self.position[rig_slice]),
            self.normals[rig_slice] @ other_pose.rotation,
            _SAME_SURFACE_TOLERANCE_PX,
        )
        shared_indices = np.flatnonzero(np.isfinite(pixels[:, 0]))
        if not len(shared_indices):
            return None
        pixels = pixels[shared_indices]
        return _Seam(
            rig_index,
            other_rig_index,
            point_indices=shared_indices + rig_slice.start,
            other_pixels=pixels,
            other_point_indices=other_rig.surface.find_nearest_nodes(pixels)
            + self._start_indices[other_rig_index],
            other_weights=_compute_weights(other_rig.surface.compute_edge_distance(pixels)),
        )

    def stitch(self, fields: Sequence[Field | None]) -> Field:
        """Join one field of each rig, in that rig's own frame. None stands for a rig without a frame."""
        joined = self._concatenate_fields(fields)
        displacement = joined.displacement
        covariance = joined.get_covariance()
        status = joined.status

        other_displacements = []
        comparisons = []
        for seam in self._seams:
            other_surface = self._rigs[seam.other_rig_index].surface
            other_slice = self.get_rig_slice(seam.other_rig_index)
            other_displacement = other_surface.interpolate(displacement[other_slice], seam.other_pixels)
            pixel_size = max(self._rigs[seam.rig_index].surface.pixel_size, other_surface.pixel_size)
            other_displacements.append(other_displacement)
            comparisons.append(
                compare_displacements(
                    displacement,
                    covariance,
                    seam.point_indices,
                    other_displacement,
                    seam.other_point_indices,
                    pixel_size,
                )
            )
        self.disagreement = _summarize_disagreement(comparisons)
        has_frame = np.array([field is not None for field in fields])
        is_rejected = self._find_outvoted_rigs(comparisons) & has_frame
        rejected_rigs = np.flatnonzero(is_rejected).tolist()
        self.problem = self._describe_conflict(rejected_rigs) if rejected_rigs else None

        blended_seams = []
        accumulators = np.zeros((len(displacement), *ACCUMULATOR_SHAPE))
        for seam, other_displacement, comparison in zip(
            self._seams, other_displacements, comparisons, strict=True
        ):
            if is_rejected[seam.rig_index] or is_rejected[seam.other_rig_index]:
                continue
            status[seam.point_indices[comparison[:, EXCESS_PX] > _MAX_POINT_EXCESS_PX]] = Status.MISMATCH
            blended_seams.append((seam, np.isfinite(comparison[:, SQUARED_DISTANCE])))
            accumulate_overlap(
                accumulators,
                covariance,
                seam.point_indices,
                other_displacement,
                seam.other_point_indices,
                seam.other_weights,
            )
        common_covariance = self._concatenate_common_covariances(fields)
        if common_covariance is not None and blended_seams:
            blend_common_covariance(common_covariance, covariance, *self._list_blend_terms(blended_seams))
        blend_displacements(accumulators, displacement, covariance, self._weights)

        for rig_index in rejected_rigs:
            rig_status = status[self.get_rig_slice(rig_index)]
            rig_status[rig_status == Status.VALID] = Status.CAMERA_MOVED
        assert joined.pixels is not None
        invalid_indices = np.flatnonzero(status)
        for values in (displacement, covariance, joined.zncc, joined.pixels):
            values[invalid_indices] = np.nan
        if common_covariance is None:
            return replace(joined, sigma=compute_sigma(covariance))
        return replace(
            joined,
            sigma=compute_sigma(covariance),
            common_sigma=compute_sigma(common_covariance),
            common_covariance=common_covariance,
            is_common_error_rigid=False,
        )

    def _concatenate_common_covariances(self, fields: Sequence[Field | None]) -> Floats | None:
        """Return (N, 3, 3) in the common frame, or None if no rig has a `common_sigma`."""
        common_covariance = None
        for rig_index, (field, pose) in enumerate(zip(fields, self._poses, strict=True)):
            if field is None or field.common_sigma is None:
                continue
            if common_covariance is None:
                common_covariance = np.zeros((len(self.points), 3, 3))
            rig_slice = self.get_rig_slice(rig_index)
            common_covariance[rig_slice] = propagate_covariance(pose.rotation, field.get_common_covariance())
        return common_covariance

    def _list_blend_terms(self, seams: list[tuple[_Seam, Booleans]]) -> tuple[Integers, Integers, Floats]:
        """Return targets, sources and weights, from each seam and its mask of points valid in both rigs."""
        targets = np.concatenate([seam.point_indices[mask] for seam, mask in seams])
        sources = np.concatenate([seam.other_point_indices[mask] for seam, mask in seams])
        weights = np.concatenate([seam.other_weights[mask] for seam, mask in seams])
        own_indices = np.unique(targets)
        return (
            np.concatenate([targets, own_indices]),
            np.concatenate([sources, own_indices]),
            np.concatenate([weights, self._weights[own_indices]]),
        )

    def _concatenate_fields(self, fields: Sequence[Field | None]) -> Field:
        """Return all rigs' points in the common frame. The result's `sigma` is a placeholder."""
        point_count = len(self.points)
        displacement = np.full((point_count, 3), np.nan)
        covariance = np.full((point_count, 3, 3), np.nan)
        pixels = np.full((point_count, 2), np.nan)
        zncc = np.full(point_count, np.nan)
        status = np.full(point_count, Status.NO_FRAME, np.uint8)
        subset_sizes = self._subset_sizes.copy()
        subset_orders = np.ones(point_count, np.int64)
        for rig_index, (field, pose) in enumerate(zip(fields, self._poses, strict=True)):
            if field is None or field.pixels is None:
                continue
            rig_slice = self.get_rig_slice(rig_index)
            displacement[rig_slice] = field.displacement @ pose.rotation.T
            covariance[rig_slice] = propagate_covariance(pose.rotation, field.get_covariance())
            status[rig_slice] = field.status
            zncc[rig_slice] = field.zncc
            pixels[rig_slice] = rig_offset.to_stitched(field.pixels, rig_index)
            if field.subset_size is not None and field.subset_order is not None:
                subset_sizes[rig_slice] = field.subset_size
                subset_orders[rig_slice] = field.subset_order
        return Field(
            points=self.points,
            position=self.position,
            pixels=pixels,
            displacement=displacement,
            sigma=displacement,
            covariance=covariance,
            status=status,
            zncc=zncc,
            unit="mm",
            subset_size=subset_sizes,
            subset_order=subset_orders,
        )

    def _find_outvoted_rigs(self, comparisons: list[Floats]) -> Booleans:
        """Update `conflicts`, and return for each rig whether it loses a majority vote.

        A rig cannot detect that both of its cameras have moved together, so only its seams show this. Rigs
        that agree form a group, and a group loses if it conflicts with one that is at least as large. A
        conflict stays until its two rigs agree again, also while their seam cannot be compared.
        """
        rig_count = len(self._rigs)
        agrees = np.zeros((rig_count, rig_count), bool)
        disagrees = np.zeros((rig_count, rig_count), bool)
        for seam, comparison in zip(self._seams, comparisons, strict=True):
            excess = comparison[:, EXCESS_PX]
            compared_count = np.count_nonzero(np.isfinite(excess))
            if compared_count < _MIN_SEAM_POINT_COUNT:
                continue
            if 2 * np.count_nonzero(excess > _MAX_SEAM_EXCESS_PX) > compared_count:
                disagrees[seam.rig_index, seam.other_rig_index] = True
            else:
                agrees[seam.rig_index, seam.other_rig_index] = True
        self.conflicts = disagrees | disagrees.T | (self.conflicts & ~(agrees | agrees.T))
        if not self.conflicts.any():
            return np.zeros(rig_count, bool)
        _, group_labels = connected_components(agrees & ~self.conflicts, directed=False)
        group_sizes = np.bincount(group_labels)[group_labels]
        is_outvoted = np.any(self.conflicts & (group_sizes >= group_sizes[:, None]), axis=1)
        return np.isin(group_labels, group_labels[is_outvoted])

    def _describe_conflict(self, rig_indices: list[int]) -> str:
        names = " or ".join(repr(self._rigs[rig_index].name) for rig_index in rig_indices)
        return f"The rigs disagree where they overlap. If {names} has been moved, restore its position."


def _summarize_disagreement(comparisons: list[Floats]) -> Reading:
    """Return the seam gauge's reading, from each seam's result of `compare_displacements`."""
    units = SEAM_GAUGE_UNITS
    valid_rows = (comparison[np.isfinite(comparison[:, SQUARED_DISTANCE])] for comparison in comparisons)
    seams = [rows for rows in valid_rows if len(rows)]
    if not seams:
        return Reading(Status.LOST, dict.fromkeys(units, math.nan), dict.fromkeys(units, math.nan), units)
    point_count = sum(map(len, seams))
    means = sum((rows.sum(axis=0) for rows in seams), np.zeros(3)) / point_count
    values = {
        "rms": math.sqrt(means[SQUARED_DISTANCE]),
        "worst": math.sqrt(max(rows[:, SQUARED_DISTANCE].mean() for rows in seams)),
        "sigmas": math.sqrt(means[SQUARED_SIGMAS]),
    }
    sigmas = {key: value / point_count**0.5 for key, value in values.items()}
    return Reading(Status.VALID, values, sigmas, units)


def _compute_weights(edge_distance: Floats) -> Floats:
    """Return blending weights for distances from a rig's edge, in grid steps."""
    return np.asarray(np.minimum(edge_distance / _FEATHER_WIDTH_STEPS, 1) ** 2 + _MIN_WEIGHT)
