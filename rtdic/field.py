"""Measurement results. A value that could not be measured is NaN, and `status` gives the reason."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.status import Status
from rtdic.strain import Strain

Clock = Literal["utc", "seconds", "frames"]
CELSIUS = "degC"


def _make_diagonal_covariance(sigma: Floats) -> Floats:
    return np.asarray(sigma[:, :, None] ** 2 * np.eye(sigma.shape[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The attributes that `Match` and `Field` have in common, for N points.

    Attributes
    ----------
    points : ndarray, shape (N, 2)
        x and y in camera 1's reference image, in px.
    displacement : ndarray, shape (N, axes)
        The displacement since the reference, in `unit`. There are 3 axes for a 3D measurement, else 2.
    sigma : ndarray, shape (N, axes)
        The standard deviation of each component of `displacement`.
    covariance : ndarray, shape (N, axes, axes), or None
        The covariance of `displacement`. Trackers provide it. Streams and recordings do not.
    status : ndarray of uint8, shape (N,)
        The `Status` of each point.
    zncc : ndarray, shape (N,)
        The correlation coefficient. With two cameras it is the lower of the two.
    unit : {"mm", "px"}
        The unit of all lengths other than image coordinates.
    subset_order : ndarray of int, shape (N,), or None
        The order of each subset's shape function in this frame.
    """

    points: Floats
    displacement: Floats
    sigma: Floats
    covariance: Floats | None = None
    status: NDArray[np.uint8]
    zncc: Floats
    unit: str
    subset_order: Integers | None = None

    @property
    def valid(self) -> Booleans:
        """The mask of the points whose status is `VALID`, shape (N,)."""
        return np.asarray(self.status == Status.VALID.value)

    def get_covariance(self) -> Floats:
        """Return `covariance`, or the diagonal covariance from `sigma` if that is None."""
        if self.covariance is not None:
            return self.covariance
        return _make_diagonal_covariance(self.sigma)


@dataclass(frozen=True, eq=False, kw_only=True)
class Match(Result):
    """The displacements of the points in one camera's image, in px. See `Result` for the attributes."""

    covariance: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(Result):
    """The displacement of a surface. It has the attributes of `Result`, and those below.

    Attributes
    ----------
    position : ndarray, shape (N, axes)
        The reference shape, with the axes and unit of `displacement`.
    pixels : ndarray, shape (N, 2), or None
        The current positions in camera 1's image, in px. None in recordings of rtdic 0.1.
    temperature, temperature_sigma : ndarray, shape (N,), or None
        In degrees Celsius. None without a thermal camera, and NaN for a point with no recent reading.
    subset_size : ndarray of int, shape (N,), or None
        The width of each subset in this frame, in px. None in older recordings.
    rigid_groups : bool
        Whether the displacements come from rigid motions fitted to groups, whose points share one error.
    common_sigma : ndarray, shape (N, axes), or None
        The part of `sigma` that comes from an estimated and removed rigid motion, of the cameras or of the
        specimen. All points share this error, so averaging does not reduce it.
    common_covariance : ndarray, shape (N, axes, axes), or None
        The same part of `covariance`. If it is None, that part is diagonal.
    is_common_error_rigid : bool
        Whether the error of `common_sigma` is one rigid motion of all points. It is False for stitched rigs
        with fixed regions, because each rig has its own error.
    """

    position: Floats
    pixels: Floats | None = None
    temperature: Floats | None = None
    temperature_sigma: Floats | None = None
    subset_size: Integers | None = None
    rigid_groups: bool = False
    common_sigma: Floats | None = None
    common_covariance: Floats | None = None
    is_common_error_rigid: bool = True

    def get_common_covariance(self) -> Floats:
        """Return the common part of the covariance, shape (N, axes, axes). It requires a `common_sigma`."""
        if self.common_covariance is not None:
            return self.common_covariance
        assert self.common_sigma is not None
        return _make_diagonal_covariance(self.common_sigma)

    def remove_common_sigma(self) -> Self:
        """Return the field with only each point's own uncertainty, for results that ignore rigid motion.

        A common error that is not rigid does not cancel between points, so it remains in `sigma`.
        """
        if self.common_sigma is None:
            return self
        if not self.is_common_error_rigid:
            return replace(self, common_sigma=None, common_covariance=None, is_common_error_rigid=True)
        covariance = self.get_covariance() - self.get_common_covariance()
        diagonal = np.einsum("nkk->nk", covariance)
        np.maximum(diagonal, 0, out=diagonal)
        sigma = np.sqrt(diagonal, order="C")
        return replace(self, sigma=sigma, covariance=covariance, common_sigma=None, common_covariance=None)

    def take(self, points: Integers) -> "Field":
        """Select points, as `numpy.take` selects rows.

        Parameters
        ----------
        points : ndarray of int, shape (n,)
            The indices of the points.

        Returns
        -------
        Field
            A field of n points. It lacks the additional attributes of a `TimedField`.
        """
        attributes: dict[str, Any] = {}
        for attribute in fields(Field):
            value = getattr(self, attribute.name)
            attributes[attribute.name] = value.take(points, 0) if isinstance(value, np.ndarray) else value
        return Field(**attributes)


@dataclass(frozen=True)
class Reading:
    """The values of one gauge or channel in one frame.

    Attributes
    ----------
    status : Status
    value, sigma : dict of str to float
        Each value and its standard deviation by name, such as "strain". They are NaN unless `valid` is true.
    unit : dict of str to str
        The unit of each value.
    """

    status: Status
    value: dict[str, float]
    sigma: dict[str, float]
    unit: dict[str, str]

    @property
    def valid(self) -> bool:
        return self.status == Status.VALID


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedField(Field):
    """A field from a run's stream or recording. It has the attributes of `Field`, and those below.

    Attributes
    ----------
    frame : int
        The source's frame number. The reference is frame 0, and dropped frames leave gaps.
    time : float
        The time of the exposure on `clock`.
    clock : {"utc", "seconds", "frames"}
        Seconds since 1970, seconds since the first frame, or frame numbers if the source has no times.
    dropped : int
        The number of frames that the run skipped before this one.
    source : str
        The name of camera 1's image file, if the image came from a file.
    skew : float
        The delay of camera 2's exposure after camera 1's in seconds, according to the cameras' clocks.
    strain : Strain or None
    gauges : dict of str to Reading
    channels : dict of str to Reading
        External inputs at the time of the exposure. Each has one value, named "value".
    zero : int
        The frame from which displacement is measured: the reference, or the frame of the last re-zero.
    """

    frame: int
    time: float
    clock: Clock
    dropped: int
    source: str
    skew: float = 0.0
    strain: Strain | None
    gauges: dict[str, Reading]
    channels: dict[str, Reading] = field(default_factory=dict)
    zero: int = 0


@dataclass(frozen=True)
class TimedReadings:
    """The readings of one frame, without its points. See `TimedField` for the attributes."""

    frame: int
    time: float
    zero: int
    gauges: dict[str, Reading]
    channels: dict[str, Reading]
