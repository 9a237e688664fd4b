"""A simulated cylinder that stretches, twists, bends and bulges, for several rigs around it."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from rtdic.arrays import Floats
from rtdic.simulation.scene import TEXELS_PER_SPECKLE, create_stereo_rig, draw_speckle_texture

RADIUS, HEIGHT = 40.0, 100.0  # mm
_FIELD_WIDTH = 100.0  # mm
_DISTANCE = 400.0  # mm
_STEREO_ANGLE = 20.0  # degrees
# The deformation at a load of 1.
_STRAIN = 0.01
_TWIST = 0.0004  # rad/mm
_BULGE = 0.5  # mm
_BEND = 0.6, 0.3  # mm, along x and z
_SPECKLE_SIZE = 5.0  # px
_OVERSAMPLING = 2  # samples across a pixel, as the pattern is foreshortened towards the edges


@cache
def _draw_texture(texel_size: float, seed: int) -> Floats:
    rows, columns = (int(side / texel_size) // 4 * 4 for side in (HEIGHT, 2 * np.pi * RADIUS))
    return draw_speckle_texture((rows, columns), np.random.default_rng(seed))


def _compute_section(y: Floats, load: float) -> tuple[Floats, Floats, Floats]:
    """The x and z of the axis, and the radius, at the height `y`. All are in mm."""
    bending = load * (1 - (2 * y / HEIGHT) ** 2)
    return _BEND[0] * bending, _BEND[1] * bending, RADIUS + _BULGE * load * np.exp(-((y / 20) ** 2))


def _compute_position(angle: Floats, height: Floats, load: float) -> Floats:
    """The position of material points in the cylinder's frame. Its axis is y. `angle` runs from -z to x."""
    y = height * (1 + _STRAIN * load)
    twisted_angle = angle + _TWIST * load * height
    x, z, radius = _compute_section(y, load)
    return np.stack([x + radius * np.sin(twisted_angle), y, z - radius * np.cos(twisted_angle)], axis=-1)


class Cylinder:
    """The cylinder as one rig sees it, from `bearing` degrees around it. It has the methods of `Scene`."""

    def __init__(self, size: tuple[int, int], seed: int = 0, bearing: float = 0.0) -> None:
        self.rig = create_stereo_rig(size, _FIELD_WIDTH, _DISTANCE, _STEREO_ANGLE)
        self._size = size
        self._texel_size = _SPECKLE_SIZE * _FIELD_WIDTH / size[0] / TEXELS_PER_SPECKLE
        self._texture = _draw_texture(self._texel_size, seed)
        self.rotation = Rotation.from_euler("y", _STEREO_ANGLE / 2 - bearing, degrees=True).as_matrix()
        self.translation = -self.rotation[:, 2] * (_DISTANCE + 0.7 * RADIUS)
        """With `rotation`, the transform from camera 1's frame to the cylinder's."""
        x, y = ((np.arange(_OVERSAMPLING * n) + 0.5) / _OVERSAMPLING - 0.5 for n in size)
        pixels = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
        self._rays = [
            camera.rays(pixels)[0].astype(np.float32) for camera in (self.rig.camera1, self.rig.camera2)
        ]

    def _trace_rays(
        self, view: int, rays: Floats, load: float, camera_rotation: ArrayLike = (0, 0, 0)
    ) -> tuple[Floats, Floats]:
        """The angle and height of the material points that `rays` hit. The height is NaN for a miss."""
        axes = self.rotation @ self.rig.rotation.T if view else self.rotation
        origin = (self.translation - view * axes @ self.rig.translation).tolist()
        axes = (axes @ Rotation.from_rotvec(camera_rotation, degrees=True).as_matrix()).astype(rays.dtype)
        dx, dy, dz = axes[:, :2] @ rays.T + axes[:, 2:]
        y = origin[1] + _DISTANCE * dy
        squared_length = dx * dx + dz * dz
        for _ in range(3 if load else 1):
            x, z, radius = _compute_section(y, load)
            x, z = origin[0] - x, origin[2] - z
            discriminant = radius**2 * squared_length - (x * dz - z * dx) ** 2
            depth = (-(x * dx + z * dz) - np.sqrt(np.maximum(discriminant, 0))) / squared_length
            y = origin[1] + depth * dy
        height = np.where(discriminant > 0, y / (1 + _STRAIN * load), np.nan)
        return np.arctan2(x + depth * dx, -(z + depth * dz)) - _TWIST * load * height, height

    def render(self, view: int, load: float, camera_rotation: ArrayLike = (0, 0, 0)) -> Floats:
        angle, height = self._trace_rays(view, self._rays[view], load, camera_rotation)
        rows, columns = self._texture.shape
        x, y = np.nan_to_num([angle * (columns / 2 / np.pi), height / self._texel_size + rows / 2])
        shape = _OVERSAMPLING * self._size[1], _OVERSAMPLING * self._size[0]
        x, y = (values.astype(np.float32).reshape(shape) for values in (x, y))
        image = cv2.remap(self._texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        image[~(np.abs(height.reshape(shape)) < 0.48 * HEIGHT)] = 0
        return np.asarray(cv2.resize(image, self._size, interpolation=cv2.INTER_AREA))

    def compute_ground_truth(self, points: Floats, load: float, start: float = 0.0) -> tuple[Floats, Floats]:
        """Like `Scene.compute_ground_truth`, in camera 1's frame."""
        material = self._trace_rays(0, self.rig.camera1.rays(points)[0], start)
        before = (_compute_position(*material, start) - self.translation) @ self.rotation
        after = (_compute_position(*material, load) - self.translation) @ self.rotation
        return before, after - before
