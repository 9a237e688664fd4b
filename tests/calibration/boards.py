"""Synthetic images of calibration targets with known ground truth. They share no code with the detectors.

target = SyntheticTarget("dots:14x10:7")
rig = stereo_rig((640, 480), field=140, distance=300)
for pose in create_poses(10, 300, random):
    left, right = target.render_pair(rig, pose, random)
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from rtdic.calibration.targets.board import parse_board
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.finding import View
from rtdic.simulation.speckle import photograph

TEXELS_PER_PITCH = 80
VIC_RINGS = ((2, 7), (11, 7), (2, 2))


def create_pose(distance, tilt=(0, 0), roll=0, shift=(0, 0)):
    """The 4 x 4 transform from a target to camera 1. Angles are in degrees."""
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("zxy", (roll, *tilt), degrees=True).as_matrix()
    transform[:3, 3] = *shift, distance
    return transform


def create_poses(count, distance, random, tilt=28, roll=20, shift=0.03, facing=-12):
    """Tilted to every side of the direction that lies `facing` degrees towards camera 2."""
    directions = 2.4 * np.arange(count)  # the golden angle
    return [
        create_pose(
            distance * random.uniform(0.95, 1.08),
            tilt * random.uniform(0.7, 1) * np.array([np.cos(direction), np.sin(direction)]) + (0, facing),
            random.uniform(-roll, roll),
            distance * random.uniform(-shift, shift, 2),
        )
        for direction in directions
    ]


def get_extrinsic(rig):
    return np.block([[rig.rotation, rig.translation[:, None]], [np.eye(4)[3]]])


@lru_cache(4)
def _compute_rays(camera, size):
    pixels = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1).reshape(-1, 2)
    rays = np.nan_to_num(camera.rays(pixels)[0], nan=100)
    return np.vstack([rays.T, np.ones(len(rays))]).astype(np.float32)


@dataclass(frozen=True)
class SyntheticTarget:
    board: str
    rings: tuple = VIC_RINGS
    radius: float = 0.2
    """The radius of a dot, in pitches."""
    negative: bool = False
    stretch: float = 0.0
    """The fraction by which the pitch is longer along the rows than down the columns. Its mean is true."""
    bend: float = 0.0
    """In mm: how far the end of the rows is lifted. The other end lies flat."""
    dictionary: int = cv2.aruco.DICT_4X4_250
    legacy: bool = False

    @cached_property
    def _board(self):
        return parse_board(self.board)

    @property
    def counts(self):
        """The columns and rows of detectable points."""
        return np.array([self._board.columns, self._board.rows]) - (self._board.kind == "charuco")

    @cached_property
    def _texture(self):
        """Brightness, with the first point two pitches in from the corner."""
        x, y = np.meshgrid(
            *((np.arange((n + 3) * TEXELS_PER_PITCH) + 0.5) / TEXELS_PER_PITCH - 2 for n in self.counts)
        )
        if self._board.kind == "dots":
            column, row = np.rint(x).clip(0, self.counts[0] - 1), np.rint(y).clip(0, self.counts[1] - 1)
            distance = np.hypot(x - column, y - row)
            edge = distance - self.radius
            for ring in self.rings:
                is_ring = (column == ring[0]) & (row == ring[1])
                edge[is_ring] = np.maximum(edge[is_ring], 0.4 * self.radius - distance[is_ring])
            texture = np.clip(0.5 + edge * TEXELS_PER_PITCH, 0, 1)
        else:
            texture = np.ones_like(x)
            texture[TEXELS_PER_PITCH:-TEXELS_PER_PITCH, TEXELS_PER_PITCH:-TEXELS_PER_PITCH] = (
                self._draw_squares()
            )
        return cv2.GaussianBlur((1 - texture if self.negative else texture).astype(np.float32), (0, 0), 0.8)

    def _draw_squares(self):
        column_count, row_count = (self.counts + 1).tolist()
        if self._board.kind == "chessboard":
            return np.kron(
                np.indices((row_count, column_count)).sum(axis=0) % 2,
                np.ones((TEXELS_PER_PITCH, TEXELS_PER_PITCH)),
            )
        board = cv2.aruco.CharucoBoard(
            (column_count, row_count), 1, 0.7, cv2.aruco.getPredefinedDictionary(self.dictionary)
        )
        board.setLegacyPattern(self.legacy)
        return board.generateImage((column_count * TEXELS_PER_PITCH, row_count * TEXELS_PER_PITCH)) / 255

    @property
    def _pitches(self):
        return self._board.pitch * (1 + np.array([0.5, -0.5]) * self.stretch)

    def _compute_height(self, x):
        return self.bend * np.maximum(x / (self._pitches[0] * (self.counts[0] - 1) / 2), 0).clip(0, 2) ** 2

    @property
    def points(self):
        """(P, 3), row by row."""
        indices = np.argwhere(np.ones(self.counts[::-1]))[:, ::-1]
        flat = (indices - (self.counts - 1) / 2) * self._pitches
        return np.column_stack([flat, self._compute_height(flat[:, 0])])

    def project_points(self, camera, transform):
        return camera.project(self.points @ transform[:3, :3].T + transform[:3, 3])

    def render_image(self, camera, size, transform, random, blur=0.7, shading=0.3, clutter=False, **exposure):
        """`shading` is the fraction of light lost across the image. `exposure` goes to `photograph`."""
        inverse = np.linalg.inv(transform).astype(np.float32)
        dx, dy, dz = inverse[:3, :3] @ _compute_rays(camera, size)
        x0, y0, z0 = inverse[:3, 3]
        height = 0
        for _ in range(4 if self.bend else 1):
            depth = (height - z0) / dz
            x, y = x0 + depth * dx, y0 + depth * dy
            height = self._compute_height(x) if self.bend else 0.0
        maps = [
            cv2.resize(
                np.float32(
                    np.where(depth > 0, mm / pitch + (n + 3) / 2, -9) * TEXELS_PER_PITCH - 0.5
                ).reshape(size[::-1]),
                None,
                fx=2,
                fy=2,
            )
            for mm, pitch, n in zip((x, y), self._pitches.tolist(), self.counts.tolist(), strict=True)
        ]
        background = (
            _draw_clutter(maps[0].shape, random) if clutter else np.full(maps[0].shape, 0.1, np.float32)
        )
        fine = cv2.remap(self._texture, *maps, cv2.INTER_LINEAR, background, cv2.BORDER_TRANSPARENT)
        illumination = 1 - shading * np.linspace(0, 1, size[0], dtype=np.float32)
        brightness = cv2.resize(cv2.GaussianBlur(fine, (0, 0), 2 * blur), size, interpolation=cv2.INTER_AREA)
        return photograph((brightness + 0.09) * illumination - 0.09, random, **{"noise": 1.0} | exposure)

    def render_pair(self, rig, transform, random, **options):
        views = (rig.camera1, transform), (rig.camera2, get_extrinsic(rig) @ transform)
        return tuple(
            self.render_image(camera, rig.image_size, camera_pose, random, **options)
            for camera, camera_pose in views
        )

    def simulate_view(self, rig, transform, random, noise=0.03, name="view", second_transform=None):
        """What a detector would give, with no image: the points in view, numbered from any corner.

        `second_transform` is the pose during camera 2's exposure, if that differs.
        """
        detections = []
        indices = np.argwhere(np.ones(self.counts[::-1]))[:, ::-1]
        second_pose = get_extrinsic(rig) @ (transform if second_transform is None else second_transform)
        for camera, camera_pose in ((rig.camera1, transform), (rig.camera2, second_pose)):
            pixels = self.project_points(camera, camera_pose) + random.normal(0, noise, indices.shape)
            is_inside = np.all((pixels > 0) & (pixels < rig.image_size), axis=1)
            rotation = np.linalg.matrix_power([[0, -1], [1, 0]], random.integers(4))
            rings = [ring for ring in self.rings if np.all(indices[is_inside] == ring, axis=1).any()]
            dots = np.reshape(rings, (-1, 2)) @ rotation, np.zeros(is_inside.sum())
            dot_fields = dots if self._board.kind == "dots" else ()
            detections.append(
                Detection(indices[is_inside] @ rotation, pixels[is_inside], is_inside.all(), *dot_fields)
            )
        return View(name, tuple(detections), rig.image_size)


def _draw_clutter(shape, random):
    """Discs and rectangles of every intensity, many of them similar to the target's marks."""
    background = np.full(shape, 0.6, np.float32)
    for x, y, scale, intensity in random.random((600, 4)):
        corner = int(x * shape[1]), int(y * shape[0])
        radius = int(4 + 24 * scale)
        if radius % 3:
            cv2.circle(background, corner, radius, intensity, cv2.FILLED)
        else:
            cv2.rectangle(background, (*corner, 2 * radius, 2 * radius), intensity, cv2.FILLED)
    return background
