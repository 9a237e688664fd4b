"""The [gauges] section. docs/reference/configuration.md and docs/how-to/vibration.md explain the kinds."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictFloat, model_validator

from rtdic import defaults
from rtdic.config.alarms import Quantity
from rtdic.config.positions import RigFigure, RigPixel
from rtdic.config.section import Section


class Point(Section):
    kind: Literal["point"]
    at: RigPixel


class Extensometer(Section):
    kind: Literal["extensometer"]
    start: RigPixel
    end: RigPixel


class Crack(Section):
    kind: Literal["crack"]
    start: RigPixel
    end: RigPixel


class Area(Section):
    kind: Literal["area"]
    region: RigFigure
    also: Annotated[list[RigFigure], Field(max_length=100)] = []
    quantity: Quantity
    coverage: float = Field(default=defaults.AREA_COVERAGE, gt=0, le=1)


class Pose(Section):
    kind: Literal["pose"]
    region: RigFigure
    also: Annotated[list[RigFigure], Field(max_length=100)] = []
    coverage: float = Field(default=defaults.POSE_COVERAGE, gt=0, le=1)


Gauge = Point | Extensometer | Crack | Area | Pose
"""The kinds that read a field."""


class Vibration(Section):
    """A gauge that analyses the spectrum of another gauge or of a channel."""

    kind: Literal["spectrum", "damping", "band"]
    gauge: str | None = None
    channel: str | None = None
    value: str = "value"
    window: float = Field(default=10.0, gt=0, le=86_400)
    """The duration of the analysed signal, in seconds."""
    band: Annotated[tuple[StrictFloat, StrictFloat], Field(strict=False)] | None = None
    """The lowest and highest frequency, in Hz."""
    nominal: float | None = Field(default=None, gt=0)
    """The frequency in Hz from which `shift` is measured."""
    coverage: float = Field(default=0.6, ge=0.5, le=1)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.gauge is None) == (self.channel is None):
            raise ValueError("needs exactly one of gauge and channel")
        if self.band and not 0 <= self.band[0] < self.band[1]:
            raise ValueError(f"needs its band as [low, high], in Hz, not {list(self.band)}")
        if self.nominal and self.kind != "spectrum":
            raise ValueError('has a nominal frequency, which applies only to the kind "spectrum"')
        if self.nominal and self.band and not self.band[0] < self.nominal < self.band[1]:
            raise ValueError(f"has its nominal frequency of {self.nominal:g} Hz outside its band")
        return self
