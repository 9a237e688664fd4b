"""The complete `Config`, and the checks between its sections.

docs/reference/configuration.md lists the settings.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from rtdic.config.alarms import Alarm, Health
from rtdic.config.cluster import Cluster
from rtdic.config.dashboard import Dashboard
from rtdic.config.gauges import Area, Crack, Gauge, Vibration
from rtdic.config.measurement import (
    Correlation,
    Geometry,
    Grid,
    Group,
    MotionCompensation,
    Output,
    Planning,
    Region,
    Strain,
)
from rtdic.config.metrics import Metrics
from rtdic.config.modbus import Modbus, ModbusChannel
from rtdic.config.mqtt import Mqtt, MqttChannel
from rtdic.config.opcua import OpcUa
from rtdic.config.rigs import (
    MAX_RIG_COUNT,
    PER_RIG_SECTIONS,
    SEAM_GAUGE_NAME,
    RigSection,
    Stitching,
    expand_rig_sections,
)
from rtdic.config.section import Channel, ConfigPath, Integer, Section
from rtdic.config.sources import AnySource, Cameras, Recorded, Simulator
from rtdic.config.stream import Stream
from rtdic.config.thermal import Thermal

_MAX_DEFAULT_WORKER_COUNT = 16


def _get_default_worker_count() -> int:
    """Return one worker for each usable core. Above four core_count, one is left for the other processes."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count if core_count <= 4 else core_count - 1, _MAX_DEFAULT_WORKER_COUNT)


class SimulatedChannel(Channel):
    """The force on the simulator's specimen."""

    kind: Literal["simulator"]
    unit: str = "kN"


AnyChannel = Annotated[ModbusChannel | MqttChannel | SimulatedChannel, Field(discriminator="kind")]


class State(Section):
    """Where a live run saves what it needs to resume."""

    folder: ConfigPath | None = None


class Log(Section):
    format: Literal["text", "json"] = "text"


class Pipeline(Section):
    workers: Integer = Field(default_factory=_get_default_worker_count, ge=1, le=256)
    frames: Integer | None = Field(default=None, ge=1)
    """The number of frames after which the run ends. None means no limit."""


class Recording(Section):
    enabled: bool | None = None
    """By default, a run is recorded if it has a `path`, uses cameras, or is started from the dashboard."""
    path: ConfigPath | None = None
    """By default, a new dated file beside the config file."""
    reserve_gb: float | None = Field(default=None, ge=0)
    overwrite: bool = False
    every: Integer = Field(default=1, ge=1)
    rotate_mb: float | None = Field(default=None, gt=0)
    rotate_minutes: float | None = Field(default=None, gt=0)
    keep_gb: float | None = Field(default=None, gt=0)
    keep_days: float | None = Field(default=None, gt=0)
    frames: Literal["all", "alarm", "auto"] | Annotated[Integer, Field(ge=0)] = 0
    before: float = Field(default=5.0, ge=0)
    after: float = Field(default=5.0, ge=0)
    ring_mb: float = Field(default=500.0, gt=0)

    @property
    def output_path(self) -> Path:
        """`path`, in the settings of a recording that has been started."""
        assert self.path is not None
        return self.path

    @property
    def has_rotation(self) -> bool:
        return bool(self.rotate_mb or self.rotate_minutes)

    @model_validator(mode="after")
    def _check_retention(self) -> Self:
        if (self.keep_gb or self.keep_days) and not self.has_rotation:
            raise ValueError("deletes whole files to keep its limit, so it needs rotate_mb or rotate_minutes")
        return self


@dataclass(frozen=True)
class View:
    """One camera of a rig."""

    index: int
    """0 for camera 1 (`left`), and 1 for camera 2 (`right`)."""
    serial: str | None
    """The serial number of a real camera. None for files, recordings and the simulator."""
    target_image: Path | None
    """This camera's image of the target that registers several rigs, if the rig has one."""


@dataclass(frozen=True)
class RigConfig:
    """One entry of `Config.rig_list`."""

    index: int
    name: str | None
    """None for the only rig of a config that has no [rigs] section."""
    config: "Config"
    """The config with this rig's source, geometry, region, grid, plan file and worker count."""
    views: list[View]
    marks: dict[str, tuple[float, float]]
    """The pixel of each registration mark in camera 1's reference image, by name."""
    host: str | None
    """The cluster host of this rig's cameras, if the rig names one."""

    def prefix_with_name(self, text: str) -> str:
        """Return a message about this rig. The message is unchanged if the rig has no name."""
        return text if self.name is None else f"Rig {self.name!r}: {text}"


class Config(Section):
    """All settings of a run.

    With a [rigs] section, `source`, `geometry`, `region` and `steadying` are those of the first rig.
    Use `rig_list` to get the settings of each rig.
    """

    source: AnySource
    rigs: Annotated[dict[str, RigSection], Field(max_length=MAX_RIG_COUNT)] = {}
    stitching: Stitching = Stitching()
    thermal: Thermal | None = None
    cluster: Cluster | None = None
    geometry: Geometry = Geometry()
    grid: Grid = Grid()
    region: Region = Region()
    steadying: MotionCompensation = MotionCompensation()
    groups: Annotated[dict[str, Group], Field(max_length=100)] = {}
    correlation: Correlation = Correlation()
    planning: Planning = Planning()
    strain: Strain = Strain()
    output: Output = Output()
    gauges: Annotated[
        dict[str, Annotated[Gauge | Vibration, Field(discriminator="kind")]], Field(max_length=1000)
    ] = {}
    channels: Annotated[dict[str, AnyChannel], Field(max_length=100)] = {}
    alarms: Annotated[dict[str, Alarm], Field(max_length=1000)] = {}
    health: Health = Health()
    modbus: Modbus | None = None
    opcua: OpcUa | None = None
    mqtt: Mqtt | None = None
    metrics: Metrics = Metrics()
    dashboard: Dashboard = Dashboard()
    state: State | None = None
    log: Log = Log()
    pipeline: Pipeline = Field(default_factory=Pipeline)
    stream: Stream = Stream()
    recording: Recording | None = None
    _rig_index: int = PrivateAttr(0)

    @property
    def rig_index(self) -> int:
        """The argument of the `for_rig` call that made this config, and otherwise 0."""
        return self._rig_index

    @property
    def rig_count(self) -> int:
        return len(self.rigs) or 1

    @property
    def is_stitched(self) -> bool:
        """Whether the config has a [rigs] section. Its fields are then stitched, even those of one rig."""
        return bool(self.rigs)

    @property
    def rig_list(self) -> list[RigConfig]:
        """All rigs, in order. A config without a [rigs] section has one rig, whose name is None."""
        if not self.is_stitched:
            return [RigConfig(0, None, self, self._list_views(None), {}, None)]
        rig_list = []
        for index, (name, section) in enumerate(self.rigs.items()):
            config = self.for_rig(index)
            views = config._list_views(section.target)
            rig_list.append(RigConfig(index, name, config, views, section.marks, section.host))
        return rig_list

    def _list_views(self, target_images: tuple[Path, Path] | None) -> list[View]:
        return [
            View(
                index,
                self.source.serials[index] if isinstance(self.source, Cameras) else None,
                target_images[index] if target_images else None,
            )
            for index in range(2 if self.is_stereo else 1)
        ]

    def for_rig(self, rig_index: int) -> Self:
        """Return the config for the processes of one rig. Call it on the config of the whole run."""
        if not self.is_stitched:
            return self
        section = list(self.rigs.values())[rig_index]
        plan_path = self.planning.file
        if plan_path is not None:
            plan_path = plan_path.with_stem(f"{plan_path.stem}-{rig_index + 1}")
        worker_count = section.workers or max(self.pipeline.workers // self.rig_count, 1)
        updates = {name: getattr(section, name) for name in PER_RIG_SECTIONS}
        updates["grid"] = self.grid.model_copy(update={"roi": section.roi or self.grid.roi})
        updates["planning"] = self.planning.model_copy(update={"file": plan_path})
        updates["pipeline"] = self.pipeline.model_copy(update={"workers": worker_count})
        config = self.model_copy(update=updates)
        config._rig_index = rig_index
        return config

    def get_camera_host(self, rig_index: int | None) -> str | None:
        """Return the cluster host of a rig's cameras, or of the thermal camera if `rig_index` is None.

        Returns None if there is no cluster.
        """
        if self.cluster is None:
            return None
        device = self.thermal if rig_index is None else self.rig_list[rig_index]
        host = device.host if device else None
        return host or self.cluster.cameras or self.cluster.host

    @property
    def can_be_set_up(self) -> bool:
        """Whether the dashboard's set-up page applies. It shows one rig, with cameras on its own host."""
        return not self.is_stitched and (self.cluster is None or self.get_camera_host(0) == self.cluster.host)

    @property
    def is_stereo(self) -> bool:
        source = self.source
        if isinstance(source, Recorded):
            return source.stereo
        return isinstance(source, Simulator) or source.right is not None

    @property
    def axis_count(self) -> int:
        """The number of components of a position or displacement."""
        return 3 if self.is_stereo or self.groups else 2

    @property
    def has_strain(self) -> bool:
        """Whether strain is computed. It needs a regular grid, and rigid groups have no strain."""
        return self.strain.enabled and not (self.grid.natural or self.groups)

    @property
    def enabled_integrations(self) -> dict[str, Modbus | OpcUa | Mqtt | Metrics]:
        """The settings of the enabled plant integrations, by section name."""
        by_name: dict[str, Modbus | OpcUa | Mqtt | Metrics | None] = {
            "modbus": self.modbus,
            "metrics": self.metrics,
            "mqtt": self.mqtt,
            "opcua": self.opcua,
        }
        return {name: section for name, section in by_name.items() if section and section.enabled}

    @property
    def is_offline(self) -> bool:
        """Whether the run processes saved frames with no stream, dashboard or plant integration."""
        has_live_output = self.stream.enabled or self.dashboard.enabled or self.enabled_integrations
        return self.source.pacing == "file" and not has_live_output

    @model_validator(mode="before")
    @classmethod
    def _expand_rigs(cls, document: Any) -> Any:
        return expand_rig_sections(document) if "rigs" in document else document

    @model_validator(mode="after")
    def _check_sections_agree(self, info: ValidationInfo) -> Self:
        allow_uncalibrated = bool((info.context or {}).get("allow_uncalibrated"))
        for rig in self.rig_list:
            try:
                rig.config._check_geometry(allow_uncalibrated)
                rig.config._check_run_options()
            except ValueError as error:
                raise ValueError(error if rig.name is None else f"for rig {rig.name!r}, {error}") from None
        if self.is_stitched:
            self._check_stitched_rigs()
        elif self.stitching != Stitching():
            raise ValueError("[stitching] is for several rigs")
        has_remote_camera = any(device and device.host for device in (*self.rigs.values(), self.thermal))
        if has_remote_camera and not self.cluster:
            raise ValueError("cameras on another host need a [cluster]")
        if self.thermal:
            self._check_thermal(self.thermal)
        self._check_signals()
        return self

    def _check_geometry(self, allow_uncalibrated: bool) -> None:
        geometry = self.geometry
        is_recording = isinstance(self.source, Recorded)  # a recording contains its calibration
        if self.is_stitched and not self.is_stereo:
            raise ValueError("two cameras are needed, as only 3D fields can be stitched")
        if isinstance(self.source, Simulator):
            if geometry != Geometry():
                raise ValueError("the simulator has its own calibration, so leave out [geometry]")
        elif self.is_stereo and geometry.calibration is None and not (is_recording or allow_uncalibrated):
            raise ValueError("two cameras need a calibration")
        if geometry.scale is not None and geometry.calibration is not None:
            raise ValueError("give a scale or a calibration, not both")
        if bool(geometry.focal_mm) != bool(geometry.pixel_um) or (geometry.focal_mm and geometry.calibration):
            raise ValueError("give focal_mm with pixel_um, and only instead of a calibration")
        has_lens_model = self.is_stereo or geometry.calibration or geometry.focal_mm or is_recording
        if (self.steadying.fixed or self.groups) and not has_lens_model:
            raise ValueError("groups and fixed regions need a calibration, or geometry.focal_mm and pixel_um")
        if self.groups and (self.is_stereo or geometry.scale or self.planning.target_um):
            raise ValueError("groups are for one camera, with no scale and no target in um")
        if geometry.target_thickness and (self.is_stereo or geometry.calibration is None):
            raise ValueError("the target's thickness applies only to one camera with a calibrated plane")
        if self.output.frame != "camera" and not self.is_stereo:
            raise ValueError("a specimen frame needs two cameras")

    def _check_run_options(self) -> None:
        if self.correlation.subset != "auto" and (self.planning.target_px or self.planning.target_um):
            raise ValueError("give a subset size or a target, not both")
        if (
            isinstance(self.source, Recorded)
            and self.recording
            and self.recording.path
            and self.recording.path.resolve() == self.source.path.resolve()
        ):
            raise ValueError("a recording cannot replace the one that it is measured from")
        if self.state and self.source.pacing != "live":
            raise ValueError("[state] is for live runs. Saved frames can be measured again")
        if self.grid.gauges_only and not self.gauges:
            raise ValueError("a gauges-only run needs gauges")

    def _check_stitched_rigs(self) -> None:
        sources = [rig.source for rig in self.rigs.values()]
        if len({(source.kind, source.pacing, source.frame_rate) for source in sources}) > 1:
            raise ValueError("all rigs must have one kind of source, one pacing and one frame rate")
        if self.source.pacing == "live" and not self.source.frame_rate:
            raise ValueError("several live rigs need source.frame_rate to group simultaneous frames")
        views = [view for rig in self.rig_list for view in rig.views]
        serials = [view.serial for view in views if view.serial is not None]
        if len(set(serials)) < len(serials):
            raise ValueError("two rigs name the same camera")
        if self.recording and self.recording.frames not in (0, "auto"):
            raise ValueError("raw frames are recorded only from a single rig, so leave out recording.frames")
        if SEAM_GAUGE_NAME in self.gauges or SEAM_GAUGE_NAME in self.channels:
            raise ValueError(
                f'"{SEAM_GAUGE_NAME}" names the disagreement of the rigs, so choose another name'
            )
        if any(view.target_image for view in views) and not self.stitching.board:
            raise ValueError("images of a target need stitching.board")
        for name, gauge in self.gauges.items():
            if isinstance(gauge, Crack) and gauge.start.rig_index != gauge.end.rig_index:
                raise ValueError(f"both sides of the crack {name!r} must be in one rig")

    def _check_thermal(self, thermal: Thermal) -> None:
        if thermal.source.kind == "cameras" and self.source.pacing != "live":
            raise ValueError("a live thermal camera cannot be matched to saved frames")
        rig_names = [rig.name for rig in self.rig_list]
        if thermal.target and not (self.is_stereo and thermal.target.rig in rig_names):
            raise ValueError(
                "thermal.target needs two cameras. With [rigs], thermal.target.rig must name their rig"
            )

    def _check_signals(self) -> None:
        """Check that the names of gauges and channels are unique, and that each has its data source."""
        for name in self.channels:
            if name in self.gauges:
                raise ValueError(f"a gauge and a channel are both called {name!r}")
        alarm_quantities = [alarm.field for alarm in self.alarms.values() if alarm.field]
        if "field" in self.channels or ("field" in self.gauges and alarm_quantities):
            raise ValueError('"field" names the statistics of the whole field, so choose another name')
        gauge_quantities = [gauge.quantity for gauge in self.gauges.values() if isinstance(gauge, Area)]
        if "temperature" in gauge_quantities + alarm_quantities and not self.thermal:
            raise ValueError("a temperature needs a camera, in [thermal]")
        for name, alarm in self.alarms.items():
            if alarm.field and self.grid.gauges_only:
                raise ValueError(f"alarm {name!r} is on the field, which a gauges-only run does not have")
        for name, channel in self.channels.items():
            if channel.kind == "simulator" and not isinstance(self.source, Simulator):
                raise ValueError(f"channel {name!r} needs the simulator as the source")
            if channel.kind != "simulator" and self.source.pacing != "live":
                raise ValueError(f"channel {name!r} is live, so it cannot be matched to saved frames")
            if channel.kind == "mqtt" and self.mqtt is None:
                raise ValueError(f"channel {name!r} needs a broker, in [mqtt]")
