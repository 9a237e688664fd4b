"""One mode of vibration: its modal parameters, and the fit of its deflection shape to fields."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rtdic.analysis.resampling import estimate_frame_interval
from rtdic.arrays import Floats
from rtdic.errors import InputError

_MIN_CYCLE_COUNT = 2
_MIN_FIELD_COUNT = 12
_TERM_COUNT = 4
"""The terms of the fit: cosine, sine, constant and linear trend."""
_CONSTANT_TERM = 2
_RECENT_TIME_COUNT = 256
"""The number of the latest times from which the frame rate is estimated."""
_MIN_RELATIVE_DETERMINANT = 1e-3
"""The determinant of the normal matrix over the product of its diagonal. The value is empirical."""


@dataclass(frozen=True)
class Peak:
    """A peak of a `Spectrum`. Each `_sigma` is a standard deviation.

    Attributes
    ----------
    frequency, frequency_sigma : float
        In Hz.
    amplitude, amplitude_sigma : float
        The amplitude of a steady sinusoid with the same RMS over the history, in the unit of the values.
    damping, damping_sigma : float
        The ratio to critical damping. NaN if the history does not resolve it.
    damping_bound : float
        An upper bound of `damping`, whether or not that is resolved.
    """

    frequency: float
    frequency_sigma: float
    amplitude: float
    amplitude_sigma: float
    damping: float
    damping_sigma: float
    damping_bound: float


@dataclass(frozen=True, eq=False)
class DeflectionShape:
    """The motion of N points at one frequency: amplitude * cos(2 pi frequency (t - start) + phase).

    The arrays are NaN for points whose motion is not known.

    Attributes
    ----------
    frequency : float
        In Hz.
    start, duration : float
        The time of the first field, and the time from there to the last, in seconds.
    amplitude : ndarray, shape (N, components)
        In the unit of the displacement.
    phase : ndarray, shape (N, components)
        In radians.
    sigma : ndarray, shape (N, components)
        The standard deviation of `amplitude`. Motion at other frequencies counts as noise.
    deflection : ndarray, shape (N, components)
        The displacement at the instant of maximum deflection. Its largest entry is positive.
    """

    frequency: float
    start: float
    duration: float
    amplitude: Floats
    phase: Floats
    sigma: Floats
    deflection: Floats


class ShapeFit:
    """Fits a sinusoid and a linear trend to the displacement of every point, at the fields' true times.

    It accumulates sums, so its memory does not grow with the number of fields.

    Parameters
    ----------
    frequency : float
        In Hz. It must be positive.
    """

    def __init__(self, frequency: float) -> None:
        if not 0 < frequency < math.inf:
            raise InputError(f"A shape's frequency must be above 0 Hz and finite, not {frequency:g}.")
        self.frequency = frequency
        self._start_time = 0.0
        self._field_count = 0
        self._recent_times = deque[float](maxlen=_RECENT_TIME_COUNT)

    @property
    def duration(self) -> float:
        """The time from the first field to the last, in seconds."""
        return self._recent_times[-1] if self._recent_times else 0.0

    def _initialize_sums(self, time: float, displacement: Floats) -> None:
        self._start_time = time
        self._initial_displacement = np.nan_to_num(displacement)
        # A point's normal matrix is that of all fields, minus that of the fields in which it was not valid.
        self._normal_matrix = np.zeros((_TERM_COUNT, _TERM_COUNT))
        self._invalid_normal_matrices = np.zeros((len(displacement), _TERM_COUNT, _TERM_COUNT))
        self._projections = np.zeros((_TERM_COUNT, *displacement.shape))
        self._squared_sums = np.zeros(displacement.shape)

    def add(self, time: float, displacement: ArrayLike) -> None:
        """Add the next field to the fit.

        Parameters
        ----------
        time : float
            In seconds.
        displacement : array_like, shape (N, components)
            NaN for points that are not valid.
        """
        displacement = np.asarray(displacement, float)
        if not self._field_count:
            self._initialize_sums(time, displacement)
        self._field_count += 1
        self._recent_times.append(time - self._start_time)

        angle = 2 * math.pi * self.frequency * self.duration
        terms = np.array([math.cos(angle), -math.sin(angle), 1, self.frequency * self.duration])
        change = displacement - self._initial_displacement
        invalid = ~np.isfinite(change.sum(axis=1))
        change[invalid] = 0
        self._normal_matrix += np.outer(terms, terms)
        self._invalid_normal_matrices[invalid] += np.outer(terms, terms)
        self._projections += np.multiply.outer(terms, change)
        self._squared_sums += change**2

    def _check_sampling(self) -> None:
        subject = f"A shape at {self.frequency:.4g} Hz"
        if self._field_count < _MIN_FIELD_COUNT or self.duration * self.frequency < _MIN_CYCLE_COUNT:
            raise InputError(
                f"{subject} needs at least {_MIN_CYCLE_COUNT} cycles and {_MIN_FIELD_COUNT} fields."
            )
        frame_rate = 1 / estimate_frame_interval(np.array(self._recent_times))
        if frame_rate <= 2 * self.frequency:
            raise InputError(
                f"{subject} needs more than 2 fields per cycle, but there are {frame_rate:.4g} a second."
            )

    def shape(self) -> DeflectionShape:
        """Solve the fit for the fields that have been added.

        Returns
        -------
        DeflectionShape
            NaN for a point that was valid in under half of the fields.

        Raises
        ------
        InputError
            If the fields are too few, or too far apart for `frequency`.
        """
        self._check_sampling()
        normal_matrices = self._normal_matrix - self._invalid_normal_matrices
        valid_counts = normal_matrices[:, _CONSTANT_TERM, _CONSTANT_TERM]
        # Gaps that are synchronous with the cycle can make the sine and the cosine linearly dependent.
        diagonal_products = normal_matrices.diagonal(axis1=1, axis2=2).prod(axis=1)
        is_regular = np.linalg.det(normal_matrices) > _MIN_RELATIVE_DETERMINANT * diagonal_products
        solvable = is_regular & (valid_counts >= self._field_count / 2)
        inverses = np.full_like(normal_matrices, np.nan)
        inverses[solvable] = np.linalg.inv(normal_matrices[solvable])

        projections = self._projections.transpose(1, 0, 2)
        coefficients = inverses @ projections
        squared_residuals = np.maximum(self._squared_sums - (coefficients * projections).sum(axis=1), 0)
        variance_factors = (
            (inverses[:, 0, 0] + inverses[:, 1, 1]) / 2 / np.maximum(valid_counts - _TERM_COUNT, 1)
        )

        phasors = coefficients[:, 0] + 1j * coefficients[:, 1]
        deflection = (phasors * np.exp(-0.5j * np.angle(np.nansum(phasors**2)))).real
        largest_entry = deflection.flat[np.nan_to_num(np.abs(deflection)).argmax()]
        return DeflectionShape(
            frequency=self.frequency,
            start=self._start_time,
            duration=self.duration,
            amplitude=np.abs(phasors),
            phase=np.angle(phasors),
            sigma=np.sqrt(squared_residuals * variance_factors[:, None]),
            deflection=deflection * np.copysign(1, largest_entry),
        )
