"""Planar speckle images without interpolation error: every pixel is evaluated from the formula."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Floats, Image


@dataclass(frozen=True)
class Speckle:
    """A pattern of Gaussian spots at random positions on a plane.

    Parameters
    ----------
    shape : (int, int)
        The height and width of the image in px.
    radius : float
        The radius of a spot at 1/e of its amplitude, in px.
    seed : int
        The seed of the spots' positions.
    margin : int
        The distance in px by which the pattern extends beyond the image.
    """

    shape: tuple[int, int]
    radius: float = 2.25
    seed: int = 0
    margin: int = 32

    def cover(self, gradient: ArrayLike = ((1, 0), (0, 1)), shift: ArrayLike = (0, 0)) -> Floats:
        """Render the pattern after each point x has moved to `centre + gradient @ (x - centre) + shift`.

        Parameters
        ----------
        gradient : array_like, shape (2, 2)
            The deformation gradient.
        shift : array_like, shape (2,)
            The translation along x and y, in px.

        Returns
        -------
        ndarray, shape (height, width)
            The brightness, from 0 to 1.
        """
        height, width = self.shape
        size = np.array([width, height]) + 2 * self.margin
        # The spot density (5.1), the cutoff radius (3.2) and the saturation (1.1) are empirical.
        spot_count = int(size.prod() / (5.1 * self.radius**2))
        spots = (np.random.default_rng(self.seed).random((spot_count, 2)) - 0.5) * size
        spots = spots @ np.transpose(gradient) + self.centre + shift
        kernel_radius = int(3.2 * self.radius * np.linalg.norm(gradient, 2)) + 1
        spots = spots[
            np.all(
                (spots > -kernel_radius) & (spots < (width + kernel_radius, height + kernel_radius)), axis=1
            )
        ]
        pixels = np.rint(spots).astype(int)
        inverse = np.linalg.inv(np.asarray(gradient, float)) / self.radius
        stride = width + 4 * kernel_radius + 1
        padding = 2 * kernel_radius
        canvas = np.zeros((height + 2 * padding + 1) * stride, np.float32)
        order = np.argsort(pixels[:, 1], kind="stable")
        starts = ((pixels + padding) @ (1, stride))[order]
        fractions = (pixels - spots)[order]
        column_offsets = np.arange(-kernel_radius, kernel_radius + 1)
        for row_offset in column_offsets:
            x = (fractions[:, :1] + column_offsets).astype(np.float32)
            y = (fractions[:, 1:] + row_offset).astype(np.float32)
            (a, b), (c, d) = inverse.tolist()
            amplitudes = np.exp(-((a * x + b * y) ** 2) - (c * x + d * y) ** 2)
            np.add.at(
                canvas, (starts[:, None] + column_offsets + row_offset * stride).ravel(), amplitudes.ravel()
            )
        return np.asarray(
            1
            - np.exp(-1.1 * canvas.reshape(-1, stride)[padding : padding + height, padding : padding + width])
        )

    def compute_displacement(
        self, points: ArrayLike, gradient: ArrayLike = ((1, 0), (0, 1)), shift: ArrayLike = (0, 0)
    ) -> Floats:
        """The true displacement in px of (N, 2) `points`, for the same arguments as `cover`."""
        return np.asarray((np.asarray(points) - self.centre) @ (np.asarray(gradient) - np.eye(2)).T + shift)

    @property
    def centre(self) -> Floats:
        return np.array([(self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2])


def photograph(
    cover: Floats, random: np.random.Generator, noise: float = 2.0, contrast: float = 215.0, bits: int = 8
) -> Image:
    """Simulate a camera's image of a brightness array, with noise and quantisation.

    Parameters
    ----------
    cover : ndarray, shape (height, width)
        The brightness, from 0 to 1. A brightness of 0.5 gives the middle of the intensity range.
    random : numpy.random.Generator
        The source of the noise.
    noise : float
        The standard deviation of the noise, in 8-bit grey levels.
    contrast : float
        The difference between a brightness of 0 and of 1, in 8-bit grey levels.
    bits : int
        The bit depth, from 8 to 16.

    Returns
    -------
    ndarray, shape (height, width)
        uint8 if `bits` is 8, otherwise uint16.
    """
    intensity = 127.5 + contrast * (cover - 0.5) + noise * random.standard_normal(cover.shape, np.float32)
    levels = np.clip(np.rint(intensity * 2 ** (bits - 8)), 0, 2**bits - 1)
    return np.asarray(levels, np.uint8 if bits == 8 else np.uint16)
