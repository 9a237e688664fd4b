"""The least-squares rigid motion of a set of points, in two or three dimensions."""

from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats

_MIN_SINGULAR_VALUE_RATIO = 1e-4  # below this, the points do not determine the rotation. Empirical


class RigidMotion(NamedTuple):
    """The motion that moves a point X to `rotation @ (X - centre) + centre + translation`."""

    rotation: Floats
    centre: Floats
    translation: Floats

    def apply_inverse(self, points: Floats) -> Floats:
        """Return the positions that (N, D) `points` had before the motion."""
        return np.asarray((points - (self.centre + self.translation)) @ self.rotation + self.centre)


def fit_rigid_motion(position: Floats, displacement: Floats) -> RigidMotion | None:
    """Fit a rigid motion to (N, D) positions and displacements by Kabsch's method.

    Return None if there are fewer than D points, or if 3D points are nearly collinear.
    """
    point_count, dimension = position.shape
    if point_count < dimension:
        return None
    weights = np.full(point_count, 1 / point_count)
    centre = weights @ position
    translation = weights @ displacement
    centred = position - centre
    left, singular_values, right = np.linalg.svd((centred + displacement - translation).T @ centred)
    if not singular_values[dimension - 2] > _MIN_SINGULAR_VALUE_RATIO * singular_values[0]:
        return None
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    return RigidMotion(left @ right, centre, translation)
