"""Renders moving, textured surfaces through a calibrated rig, and gives their true motion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from rtdic.arrays import Floats
from rtdic.geometry.camera import Camera
from rtdic.geometry.stereo import Calibration

TEXELS_PER_SPECKLE = 12  # enough that linear interpolation of the texture adds no error that DIC can detect
_NODE_SPACING = 16  # px between traced rays. A spline interpolates between them


def create_stereo_rig(
    size: tuple[int, int], field: float = 100.0, distance: float = 400.0, angle: float = 24.0
) -> Calibration:
    """A rig of two unequal lenses with distortion, whose view is `field` mm wide at `distance` mm.

    `size` is the width and height of the images in px. `angle` is the stereo angle in degrees.
    """
    width, height = size
    focal_length = width * distance / field

    def create_camera(
        zoom: float, skew: float, centre_offset: tuple[float, float], distortion: list[float]
    ) -> Camera:
        x, y = (width - 1) / 2 + centre_offset[0], (height - 1) / 2 + centre_offset[1]
        return Camera(
            np.array([[zoom * focal_length, skew, x], [0, zoom * focal_length * 1.0003, y], [0, 0, 1]]),
            np.array(distortion),
        )

    rotation = Rotation.from_euler("yxz", (angle, 0.4, -0.3), degrees=True).as_matrix()
    convergence_point = np.array([0, 0, distance])
    first = create_camera(1.0, 0.3, (5.0, -3.0), [-0.18, 0.25, 4e-4, -3e-4, 0.0])
    second = create_camera(0.99, -0.4, (-4.0, 6.0), [-0.15, 0.1, -2e-4, 5e-4, 0.0])
    return Calibration(first, second, rotation, convergence_point - rotation @ convergence_point, size)


def draw_speckle_texture(shape: tuple[int, int], random: np.random.Generator) -> Floats:
    height, width = shape
    spots = cv2.GaussianBlur(random.standard_normal((height // 4, width // 4), np.float32), (0, 0), 1.15)
    spots = cv2.resize(spots / spots.std(), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.asarray(cv2.GaussianBlur(0.5 + 0.5 * np.tanh(1.2 * spots), (0, 0), 1.5))


@dataclass(frozen=True)
class Surface:
    position_function: Callable[[Floats, Floats, float], Floats]
    """Maps material coordinates s, t in mm and a load to (..., 3) positions in camera 1's frame.

    It must be smooth, and be defined over both views, beyond the surface's edges.
    """
    size: tuple[float, float]
    """The extent in mm along s and t, which are zero at the centre."""
    outline: Callable[[Floats, Floats], Floats] | None = None
    """The signed distance in mm from the edge, positive on the surface. None for the whole rectangle."""
    texture: Callable[[tuple[int, int], np.random.Generator], Floats] = draw_speckle_texture
    """Draws the brightness, float32 from 0 to 1, for a shape in texels. A speckle is 12 texels wide."""


class Scene:
    """Surfaces that deform with a load, in front of a stereo rig.

    Parameters
    ----------
    rig : Calibration
        The cameras. It must have an `image_size`.
    surfaces : sequence of Surface
    speckle_size : float
        The diameter of the speckles in mm.
    seed : int
        The seed of the textures.
    """

    def __init__(
        self, rig: Calibration, surfaces: Sequence[Surface], speckle_size: float, seed: int = 0
    ) -> None:
        assert rig.image_size is not None
        self.rig = rig
        self.surfaces = surfaces
        self._size = rig.image_size
        self._texel_size = speckle_size / TEXELS_PER_SPECKLE
        random = np.random.default_rng(seed)
        self._textures = [self._draw_texture(surface, random) for surface in surfaces]
        self._nodes = [np.linspace(0, n - 1, max(n // _NODE_SPACING, 4)) for n in self._size]
        self._interpolators = [
            make_interp_spline(x, np.eye(len(x)))(np.arange(x[-1] + 1)) for x in self._nodes
        ]
        nodes = np.stack(np.meshgrid(*self._nodes), axis=-1).reshape(-1, 2)
        self._rays = [camera.rays(nodes)[0] for camera in (rig.camera1, rig.camera2)]

    def _draw_texture(self, surface: Surface, random: np.random.Generator) -> Floats:
        """The brightness and, if there are other surfaces, the opacity of each texel as a second channel."""
        width, height = (int(side / self._texel_size) // 4 * 4 + 32 for side in surface.size)
        s, t = ((np.arange(n, dtype=np.float32) - (n - 1) / 2) * self._texel_size for n in (width, height))
        coverage = cv2.GaussianBlur(self._is_inside(surface, s, t[:, None]).astype(np.float32), (0, 0), 2.5)
        texture = surface.texture((height, width), random)
        return np.asarray(
            cv2.merge([texture * coverage, coverage]) if len(self.surfaces) > 1 else texture * coverage
        )

    @staticmethod
    def _is_inside(surface: Surface, s: Floats, t: Floats) -> Floats:
        inside = (np.abs(s) <= surface.size[0] / 2) & (np.abs(t) <= surface.size[1] / 2)
        return np.asarray(inside if surface.outline is None else inside & (surface.outline(s, t) >= 0))

    def _trace_rays(
        self, surface: Surface, view: int, rays: Floats, load: float
    ) -> tuple[Floats, Floats, Floats]:
        """The s, t and depth in mm at which `rays` intersect `surface`, by Newton's method."""

        def compute_ray_error(s: Floats, t: Floats) -> tuple[Floats, Floats]:
            points = surface.position_function(s, t, load)
            points = points @ self.rig.rotation.T + self.rig.translation if view else points
            return points[:, :2] / points[:, 2:] - rays, points[:, 2]

        s, t = np.zeros(len(rays)), np.zeros(len(rays))
        step = 1e-4  # mm, for finite differences
        for _ in range(50):
            error, depth = compute_ray_error(s, t)
            if not np.any(np.abs(error) > 1e-10):
                return s, t, depth
            a, c = ((compute_ray_error(s + step, t)[0] - error) / step).T
            b, d = ((compute_ray_error(s, t + step)[0] - error) / step).T
            s = s - (d * error[:, 0] - b * error[:, 1]) / (a * d - b * c)
            t = t - (a * error[:, 1] - c * error[:, 0]) / (a * d - b * c)
        raise ValueError(f"Ray tracing diverged for view {view} at load {load}: a surface faces away.")

    def render(self, view: int, load: float, camera_rotation: ArrayLike = (0, 0, 0)) -> Floats:
        """Render one camera's image, without noise.

        Parameters
        ----------
        view : int
            0 for camera 1, or 1 for camera 2.
        load : float
            The load that deforms the surfaces.
        camera_rotation : array_like, shape (3,)
            A rotation of the camera about its projection centre, as a rotation vector in degrees.

        Returns
        -------
        ndarray, shape (height, width)
            The brightness, from 0 to 1.
        """
        rays = Rotation.from_rotvec(camera_rotation, degrees=True).apply(
            np.pad(self._rays[view], ((0, 0), (0, 1)), constant_values=1)
        )
        along_x = self._interpolators[0].astype(np.float32)
        along_y = self._interpolators[1]
        image = np.zeros((*self._size[::-1], 2), np.float32)
        min_depth = np.array(np.inf)

        def interpolate_nodes(values: Floats) -> Floats:
            return np.asarray((along_y @ values.reshape(along_y.shape[1], -1)).astype(np.float32) @ along_x.T)

        for surface, texture in zip(self.surfaces, self._textures, strict=True):
            s, t, depth = self._trace_rays(surface, view, rays[:, :2] / rays[:, 2:], load)
            x, y = (
                interpolate_nodes(coordinate / self._texel_size + (n - 1) / 2)
                for coordinate, n in zip((s, t), texture.shape[1::-1], strict=True)
            )
            layer = cv2.remap(texture, x, y, cv2.INTER_LINEAR)
            if len(self.surfaces) == 1:
                return np.asarray(layer)
            depth = np.where(layer[:, :, 1] > 0, interpolate_nodes(depth), np.inf)
            over = layer + image * (1 - layer[:, :, 1:])
            under = image + layer * (1 - image[:, :, 1:])
            image = np.where((depth < min_depth)[:, :, None], over, under)
            min_depth = np.minimum(min_depth, depth)
        return image[:, :, 0]

    def compute_ground_truth(self, points: Floats, load: float, start: float = 0.0) -> tuple[Floats, Floats]:
        """The (N, 3) positions and displacements in mm of what camera 1 sees at the (N, 2) pixels `points`.

        Positions are at the load `start`, and displacements from there to `load`. NaN where no surface is.
        """
        rays = self.rig.camera1.rays(points)[0]
        before, after = np.full((2, len(points), 3), np.nan)
        for surface in self.surfaces:
            s, t, depth = self._trace_rays(surface, 0, rays, start)
            is_visible = self._is_inside(surface, s, t) & ~(depth >= before[:, 2])
            before[is_visible] = surface.position_function(s, t, start)[is_visible]
            after[is_visible] = surface.position_function(s, t, load)[is_visible]
        return before, after - before
