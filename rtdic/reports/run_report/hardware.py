"""The hardware table that the iDICs Good Practices Guide requires, with one column for each rig."""

import numpy as np

from rtdic import rig_offset
from rtdic.arrays import Floats
from rtdic.exports.mesh import find_complete_cells, get_grid_step
from rtdic.messaging.messages import Values
from rtdic.recording.rigs import RecordedRig, list_recorded_rigs
from rtdic.reports.formatting import render_table
from rtdic.reports.run_report.summary import RunSummary

NOT_RECORDED = "Not recorded: add it"
_ROW_NAMES = (
    "Camera make and model",
    "Image size",
    "Lens make, model and focal length",
    "Aperture",
    "Field of view",
    "Image scale",
    "Stereo angle",
    "Stand-off distance",
    "Image acquisition rate",
    "Exposure time",
    "Patterning technique",
    "Pattern feature size",
)
_MIN_PIXEL_DISTANCE = 1e-9  # Avoids a division by zero if two points coincide.


def _get_rig_points(summary: RunSummary, rig_index: int) -> tuple[Floats, Floats]:
    """Return the image points and the positions of those points of a rig that have a position."""
    field = summary.first_field
    is_selected = np.isfinite(field.position).all(axis=1) & (
        rig_offset.get_rig_indices(field.points) == rig_index
    )
    return field.points[is_selected], field.position[is_selected]


def _estimate_scale(summary: RunSummary, rig_index: int) -> float | None:
    """Return the median mm/px along the edges of grid cells, or between consecutive points if none exist."""
    points, positions = _get_rig_points(summary, rig_index)
    if summary.first_field.unit != "mm" or len(points) < 2:
        return None
    quads = find_complete_cells(points, get_grid_step(summary.first_field.points, summary.config))
    if len(quads):
        starts = quads[:, :2].ravel()
        ends = quads[:, 1:3].ravel()
    else:
        starts = np.arange(len(points) - 1)
        ends = starts + 1
    distances_mm = np.linalg.norm(positions[starts] - positions[ends], axis=1)
    distances_px = np.linalg.norm(points[starts] - points[ends], axis=1)
    return float(np.median(distances_mm / np.maximum(distances_px, _MIN_PIXEL_DISTANCE)))


def estimate_scales(summary: RunSummary) -> list[float | None]:
    """Return each rig's scale on the specimen's surface in mm/px, or None where it is unknown."""
    return [_estimate_scale(summary, index) for index in range(len(list_recorded_rigs(summary.run_metadata)))]


def _describe_cameras(source_config: Values) -> dict[str, str]:
    if source_config.get("kind") == "simulator":
        return {"Camera make and model": "None: the images are simulated"}
    if source_config.get("kind") != "cameras":
        return {}
    serial_numbers = " and ".join(filter(None, (source_config["left"], source_config["right"])))
    rows = {"Camera make and model": f"{NOT_RECORDED}. Serial numbers: {serial_numbers}"}
    cameras = ("camera1", "camera2") if source_config["right"] else ("camera1",)
    exposures = [source_config[camera]["exposure_us"] or source_config["exposure_us"] for camera in cameras]
    if all(exposures):
        rows["Exposure time"] = " and ".join(dict.fromkeys(f"{exposure:g} us" for exposure in exposures))
    return rows


def _describe_optics(summary: RunSummary, rig_index: int, rig: RecordedRig) -> dict[str, str]:
    rows = {}
    scale = _estimate_scale(summary, rig_index)
    calibration = rig.plan.get("calibration") or {}
    has_stereo_calibration = "R" in calibration and summary.is_stereo
    if (image := rig.plan.get("left")) is not None:
        height, width = image.shape
        rows["Image size"] = f"{width} x {height} px, stored in {8 * image.itemsize} bits"
        if scale:
            rows["Field of view"] = f"about {width * scale:.4g} x {height * scale:.4g} mm"
    if scale:
        rows["Image scale"] = f"{1 / scale:.4g} px/mm on the specimen, in camera 1"
    if "K1" in calibration:
        focal_lengths = " and ".join(
            f"{calibration[name][0][0]:.0f}" for name in ("K1", "K2") if name in calibration
        )
        rows["Lens make, model and focal length"] = (
            f"{NOT_RECORDED}. Calibrated focal length: {focal_lengths} px"
        )
    if scale and has_stereo_calibration and summary.config["output"]["frame"] == "camera":
        _, positions = _get_rig_points(summary, rig_index)
        distance = np.median(np.linalg.norm(positions - rig.translation, axis=1))
        rows["Stand-off distance"] = f"{distance:.0f} mm from camera 1's optical centre"
    elif scale and "K1" in calibration:
        rows["Stand-off distance"] = f"about {calibration['K1'][0][0] * scale:.0f} mm, from the image scale"
    if has_stereo_calibration:
        angle = np.degrees(np.arccos(np.clip(calibration["R"][2][2], -1, 1)))
        baseline = np.linalg.norm(calibration["T"])
        rows["Stereo angle"] = f"{angle:.1f}° between the optical axes, with a baseline of {baseline:.1f} mm"
    if (epipolar_error := rig.plan.get("epipolar_error")) is not None:
        rows["Epipolar error"] = f"{epipolar_error:.2f} px"
    return rows


def render_hardware_table(summary: RunSummary) -> str:
    common_rows = {name: NOT_RECORDED for name in _ROW_NAMES if summary.is_stereo or name != "Stereo angle"}
    duration = summary.end_time - summary.start_time
    if summary.first_field.clock != "frames" and duration:
        frame_rate = (summary.last_frame - summary.first_frame) / duration
        common_rows["Image acquisition rate"] = f"{frame_rate:.4g} Hz on average"
    rigs = list_recorded_rigs(summary.run_metadata)
    columns = [
        common_rows | _describe_cameras(rig.source) | _describe_optics(summary, rig_index, rig)
        for rig_index, rig in enumerate(rigs)
    ]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    rig_names = [rig.name for rig in rigs if rig.name is not None]
    return render_table(rows, ["Rig", *rig_names] if rig_names else [])
