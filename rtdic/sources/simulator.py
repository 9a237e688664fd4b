"""Generates the frames of a simulated stereo test."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import cv2
import numpy as np

from rtdic.arrays import Image
from rtdic.config.sources import Simulator
from rtdic.errors import InputError
from rtdic.field import Clock
from rtdic.simulation.beam import create_bridge_scene
from rtdic.simulation.cylinder import Cylinder
from rtdic.simulation.scene import Scene
from rtdic.simulation.tensile import compute_load, tensile_test
from rtdic.sources.interfaces import Frame

# A rendered brightness from 0 to 1 maps to 20 to 230, so that noise rarely saturates an 8-bit pixel.
_BLACK_LEVEL = 20
_INTENSITY_RANGE = 210
_MAX_CACHE_BYTES = 2**31


def _create_scene(settings: Simulator) -> Scene | Cylinder:
    image_size = settings.width, settings.height
    if settings.scene == "cylinder":
        return Cylinder(image_size, settings.seed, bearing=settings.bearing)
    if settings.scene == "bridge":
        return create_bridge_scene(image_size, settings.seed)
    return tensile_test(image_size, settings.seed)


class SimulatedTest:
    """A frame reader for a specimen that is loaded and unloaded in an endless cycle.

    A thread renders one cycle without noise while the run is planned. After that, a frame costs only the
    addition of noise, which leaves the CPU cores to the workers.
    """

    clock: Clock = "seconds"
    frame_count: int | None = None
    frame_rate: float | None

    def __init__(self, settings: Simulator) -> None:
        self._settings = settings
        self.frame_rate = settings.frame_rate
        pixel_count = settings.width * settings.height
        # Unloading reuses the images of loading, unless the cameras shake.
        step_count = settings.cycle if settings.shake else settings.cycle // 2 + 1
        if 2 * pixel_count * step_count > _MAX_CACHE_BYTES:
            raise InputError(
                f"The simulator would need over 2 GiB for a cycle of {settings.cycle} frames of "
                f"{settings.width} x {settings.height} px. Reduce source.cycle, width or height."
            )
        self.scene = _create_scene(settings)
        executor = ThreadPoolExecutor(1)
        self._rendered_steps = [executor.submit(self._render_step, step) for step in range(step_count)]
        executor.shutdown(wait=False)
        # The seed includes the bearing, so that several rigs around one specimen have independent noise.
        generator = np.random.default_rng(settings.seed + round(settings.bearing % 360 * 1000))
        noise = generator.standard_normal(2 * pixel_count, np.float32) * settings.noise
        # Two saturating unsigned operations are several times faster than one signed addition.
        self._positive_noise = np.rint(noise.clip(0, 255)).astype(np.uint8)
        self._negative_noise = np.rint((-noise).clip(0, 255)).astype(np.uint8)

    def compute_load(self, number: int) -> float:
        """Return the load at frame `number`, from 0 to 1. The scene gives the true motion at that load."""
        return compute_load(number, self._settings.cycle)

    def read(self, number: int) -> Frame:
        phase = number % self._settings.cycle
        if phase != 0:  # wait for the whole cycle, so that rendering does not compete with the first frames
            self._rendered_steps[-1].result()
        step = phase if phase < len(self._rendered_steps) else self._settings.cycle - phase
        generator = Random(number)
        images = tuple(self._add_noise(image, generator) for image in self._rendered_steps[step].result())
        return Frame(number, number / self._settings.frame_rate, images)

    def _render_step(self, step: int) -> list[Image]:
        shake_px = self._settings.shake if step > 0 else 0.0
        shake_degrees = np.degrees(shake_px / self.scene.rig.camera1.focal_length)
        rotations = np.random.default_rng(step).normal(0, shake_degrees / 2**0.5, (2, 3))
        views = (self.scene.render(view, self.compute_load(step), rotations[view]) for view in (0, 1))
        return [cv2.convertScaleAbs(view, alpha=_INTENSITY_RANGE, beta=_BLACK_LEVEL) for view in views]

    def _add_noise(self, image: Image, generator: Random) -> Image:
        """Return `image` plus a slice of the precomputed noise that starts at a random offset."""
        offset = generator.randrange(image.size)
        noise_range = slice(offset, offset + image.size)
        noisy = cv2.add(image, self._positive_noise[noise_range].reshape(image.shape))
        return cv2.subtract(noisy, self._negative_noise[noise_range].reshape(image.shape), dst=noisy)
