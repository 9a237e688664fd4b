"""The [source] section, with one class for each kind of source."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rtdic.config.section import Box, ConfigPath, Integer, OneOrMore, Section

# The default limits of the time between the exposures of a stereo pair. The values are empirical.
_SOFTWARE_TRIGGER_SKEW_MS = 5.0
_HARDWARE_TRIGGER_SKEW_MS = 0.2

Rate = Annotated[float, Field(gt=0, le=1e7)]
Pacing = Literal["live", "file"]
Trigger = Literal["software", "hardware", "leader", "ptp", "free"]
Serial = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
NodeValue = bool | int | float | str


class Simulator(Section):
    kind: Literal["simulator"] = "simulator"
    pacing: Pacing = "live"
    frame_rate: Rate = 25.0
    width: Integer = Field(default=1024, ge=128, le=4096)
    height: Integer = Field(default=640, ge=128, le=4096)
    noise: float = Field(default=2.0, ge=0, le=50)
    cycle: Integer = Field(default=100, ge=2, le=1000)
    seed: Integer = Field(default=0, ge=0)
    scene: Literal["tensile", "bridge", "cylinder"] = "tensile"
    bearing: float = 0.0
    shake: float = Field(default=0.0, ge=0, le=50)


class Files(Section):
    kind: Literal["files"] = "files"
    left: ConfigPath
    right: ConfigPath | None = None
    pacing: Pacing = "file"
    frame_rate: Rate | None = None


class Recorded(Section):
    """The raw images in a recording."""

    pacing: ClassVar[Pacing] = "file"
    frame_rate: ClassVar[None] = None
    kind: Literal["recording"] = "recording"
    path: ConfigPath
    stereo: bool = True


class Sensor(Section):
    """The GenICam settings of a camera."""

    exposure_us: float | None = Field(default=None, gt=0)
    gain: float | None = None
    pixel_format: str | None = None
    binning: Integer = Field(default=1, ge=1)
    sensor_region: Box | None = None
    nodes: OneOrMore[dict[str, NodeValue]] = []


class Cameras(Sensor):
    """The inherited sensor settings apply to both cameras. `camera1` and `camera2` override them."""

    pacing: ClassVar[Pacing] = "live"
    kind: Literal["cameras"] = "cameras"
    left: Serial
    right: Serial | None = None
    producers: OneOrMore[ConfigPath] = []
    trigger: Trigger | None = None
    frame_rate: Rate | None = None
    trigger_line: str | None = None
    output_line: str | None = None
    max_skew_ms: float | None = Field(default=None, gt=0, le=1000)
    camera1: Sensor = Sensor()
    camera2: Sensor = Sensor()

    @property
    def serials(self) -> list[str]:
        return [self.left] if self.right is None else [self.left, self.right]

    @property
    def trigger_mode(self) -> Trigger:
        """The trigger mode: `trigger`, or its default for the number of cameras."""
        return self.trigger or ("free" if self.right is None else "software")

    @property
    def max_skew_seconds(self) -> float:
        """The maximum time between the exposures of a stereo pair, in seconds."""
        default_ms = (
            _SOFTWARE_TRIGGER_SKEW_MS if self.trigger_mode == "software" else _HARDWARE_TRIGGER_SKEW_MS
        )
        return (self.max_skew_ms or default_ms) / 1000

    def get_sensor_settings(self, view_index: int) -> Sensor:
        """Return the effective sensor settings of camera 1 (`view_index` 0) or camera 2 (1)."""
        overrides = (self.camera1, self.camera2)[view_index]
        changes = overrides.model_dump(exclude_unset=True) | {"nodes": self.nodes + overrides.nodes}
        return self.model_copy(update=changes)

    @model_validator(mode="after")
    def _check_synchronization(self) -> Self:
        if self.left == self.right:
            raise ValueError("names the same camera twice")
        if self.right is not None and self.trigger_mode == "free":
            raise ValueError(
                'has two cameras that run free, which never expose together. Set trigger to "software", '
                '"hardware", "leader" or "ptp"'
            )
        if self.trigger_mode == "leader" and (self.right is None or self.output_line is None):
            raise ValueError("needs two cameras and an output_line for camera 1 to lead")
        return self


AnySource = Annotated[Simulator | Files | Recorded | Cameras, Field(discriminator="kind")]
