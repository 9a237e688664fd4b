"""Applies the settings to a camera's features, and reads back its sensor window.

Feature names follow the GenICam Standard Features Naming Convention, with older names as alternatives.
"""

import re
from contextlib import suppress
from typing import Any

from rtdic.calibration.sensor import Window
from rtdic.config.sources import Cameras, NodeValue
from rtdic.errors import InputError
from rtdic.sources.cameras.nodes import NodeMap
from rtdic.sources.cameras.pixels import PIXEL_FORMATS, check_pixel_format

EXPOSURE_FEATURE = "ExposureTime|ExposureTimeAbs"
_FRAME_RATE_FEATURE = "AcquisitionFrameRate|AcquisitionFrameRateAbs"
_FRAME_RATE_ENABLE_FEATURE = "AcquisitionFrameRateEnable|AcquisitionFrameRateEnabled"
_TRIGGER_DELAY_FEATURE = "TriggerDelay|TriggerDelayAbs"


def configure_camera(nodes: NodeMap, settings: Cameras, view: int) -> None:
    """Configure the camera with index `view`. Raise `InputError` if it rejects or changes a setting."""
    _CameraConfigurator(nodes, settings, view).apply_settings()


class _CameraConfigurator:
    def __init__(self, nodes: NodeMap, settings: Cameras, view: int) -> None:
        self._nodes = nodes
        self._settings = settings
        self._view = view
        self._sensor = settings.get_sensor_settings(view)
        self._required_values: dict[str, Any] = {}

    def apply_settings(self) -> None:
        nodes = self._nodes
        self._reset_acquisition()
        self._configure_image_format()
        if self._sensor.exposure_us is not None:
            nodes.set_if_supported("ExposureAuto", "Off")
            nodes.set_if_supported("ExposureMode", "Timed")
        trigger_source = self._configure_trigger()
        self._configure_timing(self._settings.frame_rate if trigger_source is None else None)
        if self._sensor.gain is not None:
            nodes.set_if_supported("GainAuto", "Off")
            self._set_required("Gain|GainRaw", self._sensor.gain)
        for table in self._sensor.nodes:
            for name, value in table.items():
                nodes.set_value(name, value)
        self._verify_settings(trigger_source)

    def _set_required(self, names: str, value: NodeValue) -> None:
        """Set a feature, and store the result for `_verify_settings`."""
        self._required_values[names] = self._nodes.set_value(names, value)

    def _verify_settings(self, trigger_source: str | None) -> None:
        """Check that no later setting has changed an earlier one."""
        nodes = self._nodes
        for names, value in self._required_values.items():
            nodes.verify_value(names, value)
        if trigger_source is not None:
            self._select_frame_start_trigger()
            nodes.verify_value("TriggerMode", "On")
            nodes.verify_value("TriggerSource", trigger_source)
        check_pixel_format(nodes.get_value("PixelFormat"), nodes.camera_name)

    def _reset_acquisition(self) -> None:
        nodes = self._nodes
        # A killed program leaves the camera streaming, with its image size locked. A camera that is not
        # streaming may reject the command.
        with suppress(InputError):
            nodes.set_if_supported("AcquisitionStop", True)
        nodes.set_if_supported("TLParamsLocked", 0)
        nodes.set_if_supported("AcquisitionMode", "Continuous")
        # In chunk mode, a producer need not report the offset of the image in the buffer.
        nodes.set_if_supported("ChunkModeActive", False)

    def _configure_image_format(self) -> None:
        """Features that the settings omit are reset, so that a power cycle does not change the images."""
        nodes, sensor = self._nodes, self._sensor
        if sensor.pixel_format is not None:
            self._set_required("PixelFormat", sensor.pixel_format)
        else:
            choices = nodes.list_choices("PixelFormat")
            if supported := [name for name in PIXEL_FORMATS if name in choices]:
                nodes.set_if_supported("PixelFormat", supported[0])
        for axis in ("Horizontal", "Vertical"):
            nodes.set_if_supported(f"Decimation{axis}", 1)
            if sensor.binning == 1:
                nodes.set_if_supported(f"Binning{axis}", 1)
            else:
                self._set_required(f"Binning{axis}", sensor.binning)
        for name in ("OffsetX", "OffsetY"):
            nodes.set_if_supported(name, 0)
        if sensor.sensor_region is None:
            self._maximize_dimension("Width")
            self._maximize_dimension("Height")
            return
        x, y, width, height = sensor.sensor_region
        for name, value in {"Width": width, "Height": height, "OffsetX": x, "OffsetY": y}.items():
            if value != 0 or nodes.find_node(name):
                self._set_required(name, value)

    def _maximize_dimension(self, name: str) -> None:
        """Set "Width" or "Height" to the size of the sensor.

        The range of the feature may be that of the camera's interface electronics, which can be larger.
        """
        reported_limits = [self._nodes.get_value(feature) for feature in (f"{name}Max", f"Sensor{name}")]
        limits = [limit for limit in reported_limits if limit]
        node = self._nodes.find_node(name)
        if node is not None and limits:
            max_size = min(node.max, *limits)
            self._nodes.set_if_supported(name, max_size - (max_size - node.min) % node.inc)

    def _configure_timing(self, frame_rate: float | None) -> None:
        """Set the exposure time, and `frame_rate` (Hz) unless it is None.

        The two limit each other, so a lower frame rate is set before the exposure time, and a higher after.
        """
        if frame_rate is None:
            self._configure_exposure()
            return
        nodes = self._nodes
        nodes.set_if_supported("AcquisitionFrameRateAuto", "Off")
        nodes.set_if_supported(_FRAME_RATE_ENABLE_FEATURE, True)
        if frame_rate < nodes.get_value(_FRAME_RATE_FEATURE, 0):
            nodes.set_value(_FRAME_RATE_FEATURE, frame_rate)
            self._configure_exposure()
        else:
            self._configure_exposure()
            nodes.set_value(_FRAME_RATE_FEATURE, frame_rate)

    def _configure_exposure(self) -> None:
        if self._sensor.exposure_us is not None:
            self._set_required(EXPOSURE_FEATURE, self._sensor.exposure_us)

    def _configure_trigger(self) -> str | None:
        """Return the trigger source, or None if the camera is free-running."""
        nodes, settings = self._nodes, self._settings
        for selector in nodes.list_choices("TriggerSelector"):  # a trigger that stays on would block frames
            nodes.set_if_supported("TriggerSelector", selector)
            nodes.set_if_supported("TriggerMode", "Off")
        nodes.set_if_supported("TriggerMode", "Off")
        if settings.trigger_mode == "ptp":
            nodes.set_value("PtpEnable|GevIEEE1588", True, " Without PTP, choose another source.trigger.")
        is_leader = settings.trigger_mode == "leader" and self._view == 0
        if is_leader:
            self._configure_output_line()
        if is_leader or settings.trigger_mode in ("free", "ptp"):
            return None
        # A frame rate limit would make the camera ignore triggers.
        nodes.set_if_supported(_FRAME_RATE_ENABLE_FEATURE, False)
        self._select_frame_start_trigger()
        source = (
            "Software" if settings.trigger_mode == "software" else settings.trigger_line or self._find_line()
        )
        hint = " Two cameras need a trigger or PTP to expose simultaneously." if settings.right else ""
        # Some cameras accept the trigger options only while the trigger is off, others only while it is on.
        self._set_trigger_options(source)
        nodes.set_value("TriggerMode", "On", hint)
        self._set_trigger_options(source)
        nodes.set_value("TriggerSource", source)
        return source

    def _set_trigger_options(self, source: str) -> None:
        nodes = self._nodes
        nodes.set_if_supported("TriggerSource", source)
        if source != "Software":
            nodes.set_if_supported("TriggerActivation", "RisingEdge")
        # With software triggers, a trigger delay would cause a skew that rtdic cannot measure.
        delay_node = nodes.find_node(_TRIGGER_DELAY_FEATURE)
        if delay_node is not None:
            nodes.set_if_supported(_TRIGGER_DELAY_FEATURE, delay_node.min)

    def _select_frame_start_trigger(self) -> None:
        choices = self._nodes.list_choices("TriggerSelector")
        if selectors := [name for name in ("FrameStart", "ExposureStart") if name in choices]:
            self._nodes.set_value("TriggerSelector", selectors[0])

    def _find_line(self) -> str:
        """Return the default trigger input, which is the first line in alphabetical order."""
        lines = [name for name in self._nodes.list_choices("TriggerSource") if "Line" in name]
        return min(lines, default="Line0")

    def _configure_output_line(self) -> None:
        """Make the leader's output active during its exposure, to trigger the other camera."""
        assert self._settings.output_line is not None
        self._nodes.set_value("LineSelector", self._settings.output_line)
        self._nodes.set_if_supported("LineMode", "Output")
        self._nodes.set_value("LineSource", "ExposureActive")


def _parse_integer(value: NodeValue) -> int:
    """Some vendors report a factor as an enumeration entry, such as "BinningHorizontal2"."""
    return int(re.sub(r"\D", "", value) or 1) if isinstance(value, str) else int(value)


def read_sensor_window(nodes: NodeMap, serial: str) -> Window:
    def read_xy(x_name: str, y_name: str, default: int) -> tuple[int, int]:
        x, y = (_parse_integer(nodes.get_value(name, default)) for name in (x_name, y_name))
        return x, y

    size = read_xy("Width", "Height", 0)
    offset = read_xy("OffsetX", "OffsetY", 0)
    full_width = nodes.get_value("WidthMax", offset[0] + size[0])
    full_height = nodes.get_value("HeightMax", offset[1] + size[1])
    return Window(
        serial=serial,
        offset=offset,
        size=size,
        full=(full_width, full_height),
        binning=read_xy("BinningHorizontal", "BinningVertical", 1),
        decimation=read_xy("DecimationHorizontal", "DecimationVertical", 1),
        reverse=read_xy("ReverseX", "ReverseY", 0),
        mosaic=str(nodes.get_value("PixelFormat")).startswith("Bayer"),
    )
