"""Strain on a stitched field, whose surface may face in every direction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtdic import rig_offset
from rtdic.analysis.reference_frames import SpecimenFrame
from rtdic.analysis.surface_strain import SurfaceStrain
from rtdic.arrays import Booleans, Floats, Integers
from rtdic.field import Field
from rtdic.strain import Strain, StrainMeasure

_AXIS_PREFERENCE = 0, 2, 1  # x, then z, then y
_MAX_AXIS_NORMAL_COSINE = 0.5  # an axis counts as tangent to a surface within 30 degrees of it


class StitchedStrain:
    """Fits each rig's strain in a frame whose z is the mean normal of that rig's part of the surface.

    All those frames share the axis of the field that is tangent to every part. Around a cylinder, one strain
    component is therefore axial and the other is hoop, on both sides of each seam.

    Parameters
    ----------
    reference : Field
        The N grid points of the stitched reference field, in the order of the rigs.
    rig_indices : ndarray of int, shape (N,)
        The rig of each point.
    window : int
        The width of the strain window, in grid points.
    subsets : sequence of int
        Each rig's median subset width, in px.
    masks : sequence of (ndarray of bool, or None)
        Each rig's specimen mask.
    measure : str
        The strain measure.
    """

    def __init__(
        self,
        reference: Field,
        rig_indices: Integers,
        window: int,
        subsets: Sequence[int],
        masks: Sequence[Booleans | None],
        measure: StrainMeasure,
    ) -> None:
        self._point_indices = {
            rig_index: np.flatnonzero(rig_indices == rig_index)
            for rig_index in np.unique(rig_indices).tolist()
        }
        normals = {
            rig_index: _fit_mean_normal(reference.take(indices))
            for rig_index, indices in self._point_indices.items()
        }
        shared_axis = _choose_shared_axis(np.array(list(normals.values())))
        self._frames = {
            rig_index: _make_tangent_frame(normal, shared_axis) for rig_index, normal in normals.items()
        }
        self._surface_strains = {
            rig_index: SurfaceStrain(
                self._extract_rig_field(reference, rig_index),
                window,
                subsets[rig_index],
                masks[rig_index],
                measure,
            )
            for rig_index in self._point_indices
        }

    def _extract_rig_field(self, field: Field, rig_index: int) -> Field:
        """Return one rig's points, with its own pixels and in its tangent frame."""
        rig_field = field.take(self._point_indices[rig_index]).remove_common_sigma()
        rig_field = replace(rig_field, points=rig_offset.from_stitched(rig_field.points, rig_index))
        return self._frames[rig_index].apply(rig_field)

    def measure(self, field: Field) -> Strain:
        """Return the strain of a field that has the reference's points."""
        strains = [
            surface_strain.measure(self._extract_rig_field(field, rig_index))
            for rig_index, surface_strain in self._surface_strains.items()
        ]
        tensor = np.vstack([strain.tensor for strain in strains])
        sigma = np.vstack([strain.sigma for strain in strains])
        gauge_size = max(strain.gauge_size for strain in strains)
        return Strain(tensor, sigma, strains[0].measure, gauge_size, strains[0].window)


def _fit_mean_normal(field: Field) -> Floats:
    """Return the unit normal of the best-fit plane, pointing away from the cameras. The default is +z."""
    default = np.array([0.0, 0.0, 1.0])
    points = field.points[field.valid]
    position = field.position[field.valid]
    if len(points) < 3:
        return default
    along_x, along_y = np.linalg.lstsq(points - points.mean(axis=0), position - position.mean(axis=0))[0]
    normal = np.cross(along_x, along_y)
    return np.asarray(normal / np.linalg.norm(normal)) if normal.any() else default


def _choose_shared_axis(normals: Floats) -> int:
    """Return the first preferred axis that is tangent for all (R, 3) normals, or else the nearest to it."""
    max_cosines = np.abs(normals).max(axis=0)
    for axis in _AXIS_PREFERENCE:
        if max_cosines[axis] < _MAX_AXIS_NORMAL_COSINE:
            return axis
    return int(max_cosines.argmin())


def _make_tangent_frame(normal: Floats, shared_axis: int) -> SpecimenFrame:
    """Project the shared axis onto the tangent plane. A shared x stays x, and a shared y or z becomes y."""
    tangent = np.eye(3)[shared_axis] - normal[shared_axis] * normal
    tangent /= np.linalg.norm(tangent)
    x_axis = tangent if shared_axis == 0 else np.cross(tangent, normal)
    return SpecimenFrame(np.zeros(3), np.array([x_axis, np.cross(normal, x_axis), normal]))
