"""The sections that select the points and control correlation, strain and the output frame."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictFloat, model_validator

from rtdic import defaults
from rtdic.config.positions import RigFigure, RigPixel
from rtdic.config.section import Box, ConfigPath, Figure, Integer, Pixel, Section
from rtdic.strain import StrainMeasure

# The limits of a scale, a lens dimension or a target scatter, in its own unit. Squares and products of
# values within them stay finite and above 0.
_MIN_LENGTH = 1e-9
_MAX_LENGTH = 1e9


def _check_min_length(length: float) -> float:
    if length < _MIN_LENGTH:
        raise ValueError(f"must be at least {_MIN_LENGTH:g}, not {length:g}")
    return length


Length = Annotated[float, Field(gt=0, le=_MAX_LENGTH), AfterValidator(_check_min_length)]


def _check_odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError(f"must be odd, such as {size + 1}")
    return size


class Geometry(Section):
    calibration: ConfigPath | None = None
    second_file: ConfigPath | None = None
    units: str | None = None
    same_region: bool = False
    scale: Length | None = None
    focal_mm: Length | None = None
    pixel_um: Length | None = None
    target_thickness: float = Field(default=0.0, ge=0)


class Grid(Section):
    step: Integer = Field(default=defaults.GRID_STEP, ge=1, le=16_384)
    roi: Box | None = None
    gauges_only: bool = False
    natural: Integer | None = Field(default=None, ge=1, le=20_000)


class Region(Section):
    outline: Figure | None = None
    holes: Annotated[list[Figure], Field(max_length=1000)] = []
    mask: ConfigPath | None = None
    from_pattern: bool | None = None


class Group(Section):
    """A rigid body that one camera tracks in 3D. Its `distance` or a known `length` gives the scale."""

    region: Figure | None = None
    distance: Length | None = None
    length: Annotated[tuple[Pixel, Pixel, StrictFloat], Field(strict=False)] | None = None

    @model_validator(mode="after")
    def _check_scale_is_given(self) -> Self:
        if (self.distance is None) == (self.length is None):
            raise ValueError("needs either a distance or a length")
        return self


class MotionCompensation(Section):
    """The [steadying] section. `fixed` lists the regions that do not move, which show camera motion."""

    fixed: Annotated[list[Figure], Field(max_length=100)] = []
    self_check: bool = defaults.SELF_CHECK


class Correlation(Section):
    subset: Annotated[Integer, Field(ge=7, le=255), AfterValidator(_check_odd)] | Literal["auto"] = "auto"
    order: Annotated[Integer, Field(ge=0, le=2)] | Literal["auto"] = "auto"
    shape: Literal["square", "circle"] = defaults.SUBSET_SHAPE
    references: Literal["incremental", "fixed", "every-frame"] = defaults.REFERENCE_STRATEGY
    prefilter: float = Field(default=defaults.PREFILTER_SIGMA, ge=0, le=5)

    @property
    def nominal_subset(self) -> int:
        """The subset width in px for margins, which are set before automatic widths are chosen."""
        return defaults.NOMINAL_SUBSET if self.subset == "auto" else self.subset


class Planning(Section):
    target_px: Length | None = None
    target_um: Length | None = None
    static_frames: Integer = Field(default=0, ge=0, le=100)
    noise: float | None = Field(default=None, ge=0, lt=2**16)
    model: ConfigPath | None = None
    file: ConfigPath | None = None


class Strain(Section):
    enabled: bool = True
    window: Annotated[Integer, AfterValidator(_check_odd)] = Field(
        default=defaults.STRAIN_WINDOW, ge=3, le=51
    )
    measure: StrainMeasure = defaults.STRAIN_MEASURE


_FramePoints = Annotated[tuple[RigPixel, RigPixel, RigPixel], Field(strict=False)]


class Output(Section):
    frame: Literal["camera", "best-fit"] | _FramePoints = "camera"
    """Three points give the origin, a point on the x axis, and a point in the xy plane."""
    remove_rigid_motion: bool | RigFigure = False
    """True removes the rigid motion of all points. A figure removes that of the points within it."""
