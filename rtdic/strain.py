"""The surface strain tensor, its derived quantities, and conversion between strain measures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rtdic.arrays import Booleans, Floats
from rtdic.errors import InputError

StrainMeasure = Literal["green-lagrange", "engineering", "hencky"]


class _MeasureDefinition(NamedTuple):
    """The relation between a principal stretch and the principal strain in one measure."""

    compute_strain: Callable[[Floats], Floats]
    compute_stretch: Callable[[Floats], Floats]
    derivative_exponent: int
    """The derivative of the strain by the stretch is the stretch raised to this power."""


_MEASURES = {
    "green-lagrange": _MeasureDefinition(
        lambda stretch: (stretch * stretch - 1) / 2, lambda strain: np.sqrt(1 + 2 * strain), 1
    ),
    "engineering": _MeasureDefinition(lambda stretch: stretch - 1, lambda strain: strain + 1, 0),
    "hencky": _MeasureDefinition(np.log, np.exp, -1),
}


@dataclass(frozen=True, eq=False)
class Strain:
    """The strain at N points, in the tangent plane of the reference surface.

    The x axis of that plane is the projection of the field's x axis onto it. Strain is a ratio, not per cent.

    Attributes
    ----------
    tensor : ndarray, shape (N, 3)
        xx, yy and xy, where xy is half the engineering shear strain. NaN where it could not be measured.
    sigma : ndarray, shape (N, 3)
        The standard deviation of each component.
    measure : {"green-lagrange", "engineering", "hencky"}
    gauge_size : int
        The size of the virtual strain gauge in px: (window - 1) * step + subset.
    window : int or None
        The width of the strain window in points. None in older recordings.
    """

    tensor: Floats
    sigma: Floats
    measure: StrainMeasure
    gauge_size: int
    window: int | None = None

    @property
    def valid(self) -> Booleans:
        """The mask of the points that have a strain, shape (N,)."""
        return np.asarray(~np.isnan(self.tensor[:, 0]))

    @property
    def principal(self) -> Floats:
        """The major and minor strain, shape (N, 2)."""
        xx, yy, xy = self.tensor.T
        centre = (xx + yy) / 2
        radius = np.sqrt((xx - yy) ** 2 / 4 + xy * xy)
        return np.column_stack([centre + radius, centre - radius])

    @property
    def direction(self) -> Floats:
        """The direction of the major strain in degrees from x towards y, shape (N,)."""
        xx, yy, xy = self.tensor.T
        return np.asarray(np.degrees(np.arctan2(2 * xy, xx - yy) / 2))

    @property
    def von_mises(self) -> Floats:
        """The equivalent strain of an incompressible material, shape (N,)."""
        xx, yy, xy = self.tensor.T
        return np.asarray(np.sqrt((xx * xx + xx * yy + yy * yy + xy * xy) * 4 / 3))

    def to(self, measure: StrainMeasure) -> "Strain":
        """Convert the strain and its sigma to another measure.

        Parameters
        ----------
        measure : {"green-lagrange", "engineering", "hencky"}

        Returns
        -------
        Strain

        Raises
        ------
        InputError
            If `measure` is unknown.
        """
        if measure not in _MEASURES:
            raise InputError(f"The strain measure must be one of {tuple(_MEASURES)}, not {measure!r}.")
        if measure == self.measure:
            return self
        source = _MEASURES[self.measure]
        target = _MEASURES[measure]
        xx, yy, xy = self.tensor.T
        major, minor = self.principal.T
        stretches = [source.compute_stretch(principal) for principal in (major, minor)]
        new_major, new_minor = map(target.compute_strain, stretches)

        # The principal directions do not change, so Mohr's circle is only shifted and scaled.
        diameter = np.maximum(major - minor, 1e-300)
        diameter_ratio = (new_major - new_minor) / diameter
        centre = (new_major + new_minor) / 2
        half_difference = diameter_ratio * (xx - yy) / 2
        tensor = np.column_stack([centre + half_difference, centre - half_difference, diameter_ratio * xy])

        # Each sigma is scaled by the conversion's derivative, interpolated between the principal directions.
        exponent = target.derivative_exponent - source.derivative_exponent
        major_derivative, minor_derivative = (stretch**exponent for stretch in stretches)
        major_weight = np.clip((xx - minor) / diameter, 0, 1)
        scales = [
            minor_derivative + weight * (major_derivative - minor_derivative)
            for weight in (major_weight, 1 - major_weight, 0.5)
        ]
        return Strain(tensor, self.sigma * np.column_stack(scales), measure, self.gauge_size, self.window)
