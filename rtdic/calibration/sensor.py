"""Adapts a calibration to another region or binning of the same sensor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rtdic.errors import CalibrationError
from rtdic.geometry.camera import Camera
from rtdic.geometry.plane import Plane
from rtdic.geometry.stereo import Calibration

XY = tuple[int, int]

_OPTIONAL_KEYS = {"binning": (1, 1), "decimation": (1, 1), "reverse": (0, 0), "mosaic": False}
_REQUIRED_KEYS = {"serial", "offset", "size", "full"}


@dataclass(frozen=True)
class Window:
    """The region of a sensor that a camera sends. `offset`, `size` and `full` are in px after binning."""

    serial: str
    offset: XY
    size: XY
    full: XY
    """The size of the whole sensor."""
    binning: XY = (1, 1)
    decimation: XY = (1, 1)
    reverse: XY = (0, 0)
    """1 for each axis along which the camera flips the image."""
    mosaic: bool = False
    """Whether the pixel format is a Bayer mosaic."""

    def to_json(self) -> dict[str, Any]:
        """The form that the calibration JSON and the saved state store. Its keys must not change."""
        return {
            "serial": self.serial,
            "offset": self.offset,
            "size": self.size,
            "full": self.full,
            "binning": self.binning,
            "decimation": self.decimation,
            "reverse": self.reverse,
            "mosaic": self.mosaic,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Window":
        """The inverse of `to_json`. Raise ValueError if a key is missing or unknown."""
        if stored.keys() - _OPTIONAL_KEYS.keys() != _REQUIRED_KEYS:
            raise ValueError(f"A sensor window needs the keys {sorted(_REQUIRED_KEYS)}, not {list(stored)}.")
        values: dict[str, Any] = {
            key: tuple(map(int, value)) if isinstance(value, list | tuple) else value
            for key, value in (_OPTIONAL_KEYS | stored).items()
        }
        return cls(
            serial=values["serial"],
            offset=values["offset"],
            size=values["size"],
            full=values["full"],
            binning=values["binning"],
            decimation=values["decimation"],
            reverse=values["reverse"],
            mosaic=values["mosaic"],
        )

    def __str__(self) -> str:
        text = f"{self.size[0]} x {self.size[1]} px from {self.offset[0]}, {self.offset[1]}"
        if self.binning != (1, 1):
            text += f", binned {self.binning[0]} x {self.binning[1]}"
        return text


def adapt_to_windows(
    geometry: Calibration | Plane, stored_windows: Any, windows: list[Window]
) -> Calibration | Plane:
    """Adapt `geometry` to `windows`. `stored_windows` is the calibration's key `sensor`, or None."""
    cameras = [geometry.camera] if isinstance(geometry, Plane) else [geometry.camera1, geometry.camera2]
    try:
        calibrated = [Window.from_json(values) for values in stored_windows or []][: len(windows)]
        if not calibrated:
            calibrated = [_infer_calibrated_window(geometry.image_size, window) for window in windows]
        adapted = [_adapt_camera(*arguments) for arguments in zip(cameras, calibrated, windows, strict=True)]
    except CalibrationError:
        raise
    except (TypeError, ValueError, AttributeError, ArithmeticError, IndexError):
        raise CalibrationError("The calibration's key `sensor` is damaged.") from None
    if isinstance(geometry, Plane):
        return replace(geometry, camera=adapted[0], image_size=windows[0].size)
    return replace(geometry, camera1=adapted[0], camera2=adapted[1], image_size=windows[0].size)


def _infer_calibrated_window(image_size: XY | None, current: Window) -> Window:
    """The window of a calibration that stores none. An image size identifies only the whole sensor."""
    is_whole_sensor = current.size == current.full and current.decimation == (1, 1)
    if is_whole_sensor and (image_size == current.size or (image_size is None and current.binning == (1, 1))):
        return current
    if image_size is not None and tuple(np.array(image_size) // current.binning) == current.full:
        return replace(
            current, offset=(0, 0), size=image_size, full=image_size, binning=(1, 1), decimation=(1, 1)
        )
    size_text = "an unknown size of image" if image_size is None else f"{image_size[0]} x {image_size[1]} px"
    raise CalibrationError(
        f"Camera {current.serial} sends {current}, of {current.full[0]} x {current.full[1]}. The calibration "
        f"is for {size_text}, and does not say where on the sensor. If it was made with the same region, set "
        "geometry.same_region."
    )


def _adapt_camera(camera: Camera, calibrated: Window, current: Window) -> Camera:
    if calibrated.serial != current.serial:
        raise CalibrationError(
            f"The calibration has camera {calibrated.serial} where the config has {current.serial}. "
            "Are left and right swapped?"
        )
    if calibrated == current:
        return camera
    # Manufacturers differ in whether they flip before cropping, in which pixels decimation skips, and in
    # which pixels of a mosaic they bin together. So the mapping between such windows is unknown.
    is_flipped_or_decimated = any(
        window.reverse != (0, 0) or window.decimation != (1, 1) for window in (calibrated, current)
    )
    is_rebinned_mosaic = calibrated.binning != current.binning and (calibrated.mosaic or current.mosaic)
    if is_flipped_or_decimated or is_rebinned_mosaic:
        if replace(calibrated, mosaic=current.mosaic) == current:
            return camera
        raise CalibrationError(
            f"Camera {current.serial} sends {current}, but was calibrated with {calibrated}, and is flipped, "
            "decimated or a binned mosaic in one of them. Calibrate it with its current settings."
        )
    scale = np.divide(calibrated.binning, current.binning)
    shift = (np.add(calibrated.offset, 0.5) * scale - 0.5) - current.offset
    pixel_transform = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    return Camera(pixel_transform @ camera.matrix, camera.distortion)
