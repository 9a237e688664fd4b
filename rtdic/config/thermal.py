"""The [thermal] section. docs/how-to/thermal.md explains it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rtdic.config.cluster import ClusterHost
from rtdic.config.positions import RigPixel
from rtdic.config.section import ConfigPath, Pixel, Section
from rtdic.config.sources import Cameras, Files

_PixelPair = Annotated[tuple[RigPixel, Pixel], Field(strict=False)]
"""One surface point, as camera 1 of a rig sees it and as the thermal camera sees it."""


class ThermalTarget(Section):
    """Simultaneous images of a calibration target from a stereo rig and from the thermal camera."""

    board: str
    left: ConfigPath
    right: ConfigPath
    thermal: ConfigPath
    rig: str | None = None
    roll: float | None = None


class Thermal(Section):
    """The temperature is `scale * count + offset`."""

    source: Annotated[Files | Cameras, Field(discriminator="kind")]
    scale: float = Field(gt=0)
    offset: float
    noise: float = Field(default=0.05, ge=0)
    max_age: float = Field(default=0.5, gt=0)
    calibration: ConfigPath | None = None
    focal_mm: float | None = Field(default=None, gt=0)
    pixel_um: float | None = Field(default=None, gt=0)
    pairs: Annotated[list[_PixelPair], Field(max_length=1000)] = []
    target: ThermalTarget | None = None
    host: ClusterHost | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.source.right is not None:
            raise ValueError("is one camera, so its source has only a `left`")
        if isinstance(self.source, Cameras) and self.source.get_sensor_settings(0).pixel_format is None:
            raise ValueError('needs the source.pixel_format in which it is radiometric, such as "Mono16"')
        if bool(self.focal_mm) != bool(self.pixel_um) or bool(self.focal_mm) == bool(self.calibration):
            raise ValueError("needs its lens: either focal_mm and pixel_um, or a calibration")
        if bool(self.pairs) == bool(self.target):
            raise ValueError("needs either pairs or a target for its registration")
        return self
