"""The simulated tensile test: a curved strip that stretches, bows and begins to neck."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import erf

from rtdic.arrays import Floats
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig

_FIELD_WIDTH = 100.0  # mm
_DISTANCE = 400.0  # mm
_STEREO_ANGLE = 24.0  # degrees
_RADIUS = 120.0  # mm, of the strip's curve across its width
_STRAIN = 0.02  # at full load, away from the neck
_NECK_STRAIN = 0.04  # at full load, in addition to _STRAIN
_NECK_LENGTH = 12.0  # mm
_SPECKLE_SIZE = 4.0  # px


def compute_load(frame_index: int, cycle_length: int) -> float:
    """The load rises from 0 to 1 and returns once in `cycle_length` frames."""
    return float(1 - np.cos(2 * np.pi * frame_index / cycle_length)) / 2


def compute_force(load: float) -> float:
    """The force in kN. The strip yields, hardens, and softens as it necks."""
    return float(12 * np.tanh(6 * load) + 4 * load - 3 * load**4)


def tensile_test(size: tuple[int, int] = (1024, 640), seed: int = 0) -> Scene:
    """Create a scene of a speckled strip in tension. Its load runs from 0 to 1.

    The strip lies along x, and is slightly narrower than the field of view, which is 100 mm wide.

    Parameters
    ----------
    size : (int, int)
        The width and height of the images in px.
    seed : int
        The seed of the speckle pattern.

    Returns
    -------
    Scene
    """
    width = 0.84 * _FIELD_WIDTH * size[1] / size[0]
    orientation = Rotation.from_euler("y", -_STEREO_ANGLE / 2, degrees=True).as_matrix()

    def compute_position(s: Floats, t: Floats, load: float) -> Floats:
        neck_strain = _NECK_STRAIN * load**3
        strain = _STRAIN * load + neck_strain * np.exp(-((s / _NECK_LENGTH) ** 2))
        x = (
            s
            + _STRAIN * load * (s + 20)
            + neck_strain * _NECK_LENGTH * np.sqrt(np.pi) / 2 * erf(s / _NECK_LENGTH)
        )
        y = t * (1 - 0.4 * strain)
        z = t**2 / (2 * _RADIUS) + 3 * strain - 0.6 * load * np.cos(s / 40)
        return np.asarray(np.stack([x, y, z], axis=-1) @ orientation.T + (0, 0, _DISTANCE))

    rig = create_stereo_rig(size, _FIELD_WIDTH, _DISTANCE, _STEREO_ANGLE)
    return Scene(
        rig,
        [Surface(compute_position, (1.2 * _FIELD_WIDTH, width))],
        _SPECKLE_SIZE * _FIELD_WIDTH / size[0],
        seed,
    )
