"""The mapping from one camera's pixels to millimetres in the plane of a flat specimen."""

from dataclasses import dataclass, replace

import numpy as np

from rtdic.arrays import Floats
from rtdic.errors import CalibrationError, InputError
from rtdic.geometry.camera import Camera, require_finite_array, require_rotation


@dataclass(frozen=True, eq=False)
class Plane:
    """The plane z = 0 of a frame whose point X is `rotation @ X + translation` in the camera's frame.

    Parameters
    ----------
    camera : Camera
        The camera that views the plane.
    rotation : array_like, shape (3, 3)
        The rotation from the plane's frame to the camera's frame.
    translation : array_like, shape (3,)
        The plane's origin in the camera's frame, in mm.
    image_size : tuple of 2 ints, optional
        The width and height in px of the calibration images, if known.
    """

    camera: Camera
    rotation: Floats
    translation: Floats
    image_size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rotation", require_rotation(self.rotation, "The plane's R"))
        object.__setattr__(self, "translation", require_finite_array(self.translation, (3,), "The plane's T"))
        if self.rotation[:, 2] @ self.translation == 0:
            raise CalibrationError(
                f"The plane passes through the camera: T = {self.translation.tolist()}. Check R and T."
            )

    @classmethod
    def from_scale(cls, mm_per_px: float) -> "Plane":
        """Make a plane perpendicular to a distortion-free camera, with the image's axes and origin.

        Parameters
        ----------
        mm_per_px : float
            The scale, which must be positive and finite.

        Returns
        -------
        Plane
            The plane.
        """
        if not 0 < mm_per_px < np.inf:
            raise InputError(f"The scale must be a positive number of mm per px, not {mm_per_px}.")
        return cls(Camera(np.eye(3)), np.eye(3), np.array([0, 0, mm_per_px]))

    def behind(self, thickness: float) -> "Plane":
        """Move the plane away from the camera, from the face of a calibration target to the specimen.

        Parameters
        ----------
        thickness : float
            The thickness in mm of the target, which lay on the specimen.

        Returns
        -------
        Plane
            The specimen's plane.
        """
        normal = self.rotation[:, 2]
        return replace(
            self, translation=self.translation + thickness * normal * np.sign(normal @ self.translation)
        )

    def locate(self, pixels: Floats) -> tuple[Floats, Floats]:
        """Intersect the rays of pixels with the plane.

        Parameters
        ----------
        pixels : ndarray, shape (N, 2)
            Image coordinates x, y in px.

        Returns
        -------
        position : ndarray, shape (N, 2)
            x, y in the plane, in mm. NaN beyond the plane's horizon.
        jacobian : ndarray, shape (N, 2, 2)
            The derivative of each position with respect to its pixel, in mm/px.
        """
        rays, jacobians = self.camera.rays(pixels)
        inverse = np.linalg.inv(np.column_stack([self.rotation[:, :2], self.translation]))
        homogeneous = rays @ inverse[:, :2].T + inverse[:, 2]
        depth = 1 / np.where(homogeneous[:, 2:] > 0, homogeneous[:, 2:], np.nan)
        position = homogeneous[:, :2] * depth
        ray_jacobian = (inverse[:2, :2] - position[:, :, None] * inverse[2, :2]) * depth[:, :, None]
        return position, ray_jacobian[:, :, :1] * jacobians[:, :1] + ray_jacobian[:, :, 1:] * jacobians[:, 1:]
