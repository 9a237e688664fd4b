"""Simulated structures without a speckle pattern: a beam on a shaker, and a bridge."""

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Floats
from rtdic.simulation.natural import draw_weathered_texture
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig

BEAM_DISTANCE = 1760.0
"""In mm. The beam and its motion are those of Shao et al., Engineering Structures, 2023."""
_BEAM_SIZE = 425.0, 50.0  # mm
_BEAM_FIELD_WIDTH = 600.0  # mm
_AMPLITUDE = 3.0  # mm
_FREQUENCY = 3.0  # Hz
_FRAME_RATE = 50.0  # Hz

BRIDGE_DISTANCE = 30_000.0
"""In mm, along camera 1's axis, to the faces of the girder and the piers."""
_BRIDGE_FIELD_WIDTH = 12_000.0  # mm
_DEFLECTION = 3.0  # px at midspan
GIRDER = (0.2, 0.33, 0.8, 0.53)
PIERS = ((0.03, 0.2, 0.16, 0.9), (0.84, 0.2, 0.97, 0.9))
"""x0, y0, x1, y1 as fractions of camera 1's image. Each rectangle lies within its part at any load."""
_SPAN = 0.66  # image widths
_INSET = 0.015  # image widths, from the edge of a part to its rectangle

_FEATURE_SIZE = 4.0  # px


def compute_shaker_load(frame_index: int) -> float:
    """The load of the beam in a frame, from -1 to 1."""
    return float(np.sin(2 * np.pi * _FREQUENCY * frame_index / _FRAME_RATE))


def beam(direction: ArrayLike = (0, 1, 0), size: tuple[int, int] = (1920, 1080), seed: int = 0) -> Scene:
    """Create a scene of a rigid beam, 425 x 50 mm, that faces camera 1 at a distance of 1760 mm.

    Parameters
    ----------
    direction : array_like, shape (3,)
        A load of 1 moves the beam by 3 mm times this vector, in camera 1's frame.
    size : (int, int)
        The width and height of the images in px.
    seed : int
        The seed of the texture.

    Returns
    -------
    Scene
    """

    def compute_position(s: Floats, t: Floats, load: float) -> Floats:
        unloaded = np.stack([s, t, np.full_like(s, BEAM_DISTANCE)], axis=-1)
        return np.asarray(unloaded + _AMPLITUDE * load * np.asarray(direction))

    rig = create_stereo_rig(size, _BEAM_FIELD_WIDTH, BEAM_DISTANCE)
    surface = Surface(compute_position, _BEAM_SIZE, texture=draw_weathered_texture)
    return Scene(rig, [surface], _FEATURE_SIZE * _BEAM_FIELD_WIDTH / size[0], seed)


def create_bridge_scene(size: tuple[int, int] = (960, 540), seed: int = 0) -> Scene:
    """A girder between two fixed piers. The load, from -1 to 1, bends it down in its first mode."""
    field_size = _BRIDGE_FIELD_WIDTH * np.array([1, size[1] / size[0]])
    mm_per_px = _BRIDGE_FIELD_WIDTH / size[0]
    span = _SPAN * _BRIDGE_FIELD_WIDTH

    def compute_position(s: Floats, t: Floats, load: float) -> Floats:
        mode_shape = np.cos(np.pi * np.clip(s / span, -0.5, 0.5))
        deflection = _DEFLECTION * mm_per_px * load * mode_shape
        return np.stack([s, t + deflection, np.full_like(s, BRIDGE_DISTANCE)], axis=-1)

    def compute_edge_distance(s: Floats, t: Floats) -> Floats:
        parts = np.array([(0.1, GIRDER[1], 0.9, GIRDER[3]), *PIERS]).reshape(-1, 2, 2)
        margin = _INSET * _BRIDGE_FIELD_WIDTH + 6 * mm_per_px
        corners = (parts - 0.5) * field_size + np.array([[-1], [1]]) * margin
        distances = [
            np.minimum(np.minimum(s - x0, x1 - s), np.minimum(t - y0, y1 - t))
            for (x0, y0), (x1, y1) in corners
        ]
        return np.asarray(np.max(distances, axis=0))

    # One surface renders several times faster than three.
    surface = Surface(
        compute_position, (field_size[0], field_size[1]), compute_edge_distance, draw_weathered_texture
    )
    rig = create_stereo_rig(size, _BRIDGE_FIELD_WIDTH, BRIDGE_DISTANCE)
    return Scene(rig, [surface], _FEATURE_SIZE * mm_per_px, seed)
