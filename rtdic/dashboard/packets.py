"""Builds and encodes the packets that `static/viewport.js` draws.

A packet is encoded as the length of a JSON header, the header, and then the bytes of each array.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from rtdic import rig_offset
from rtdic.arrays import Floats, Image
from rtdic.dashboard.field_quantities import QUANTITIES, get_quantity_labels
from rtdic.exports.mesh import find_cells
from rtdic.field import TimedField

Packet = dict[str, Any]
"""Arrays and JSON values, by the names that the scripts in `static/` read."""
Query = Mapping[str, str]
"""The parameters of a browser's request, such as `view`, `quantity`, and the ID of its cached `mesh`."""

_ALIGNMENT_BYTES = 4  # the browser reads the arrays without copying them
_DTYPES_BY_KIND = {"f": "<f4", "i": "<i4", "u": "u1"}
_JPEG_QUALITY = 70
_SATURATED_COLOUR = (60, 60, 255)  # BGR
_OUTLIER_PERCENT = 0.2  # of the values at each end, which the automatic colour range excludes
_MAX_POINTS_PER_CELL = 10  # Empirical. With fewer cells, the points are scattered and form cells by chance.


def encode_packet(packet: Packet) -> bytes:
    arrays = {
        name: np.ascontiguousarray(value, _DTYPES_BY_KIND[value.dtype.kind])
        for name, value in packet.items()
        if isinstance(value, np.ndarray)
    }
    header = {name: value for name, value in packet.items() if name not in arrays}
    header["arrays"] = [(name, array.dtype.kind, array.size) for name, array in arrays.items()]
    header_bytes = json.dumps(header).encode()
    parts = [len(header_bytes).to_bytes(4, "little"), header_bytes]
    parts += [array.tobytes() for array in arrays.values()]
    padded_parts = []
    for part in parts:
        padded_parts += [part, bytes(-len(part) % _ALIGNMENT_BYTES)]
    return b"".join(padded_parts)


def encode_jpeg(image: Image, saturation_mask: Image | None = None) -> Image:
    """Return the JPEG bytes of an 8-bit monochrome image. Pixels in `saturation_mask` become red."""
    if saturation_mask is not None and saturation_mask.any():
        image = np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        image[saturation_mask] = _SATURATED_COLOUR
    return np.asarray(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1])


def make_map_packet(points: Floats, step: int, values: Floats, query: Query) -> Packet:
    """Return a packet of `values` (N,) at `points` (N, 2) of a grid with `step` px.

    The points and their cells are included only if the browser has not cached this mesh.
    """
    mesh_id = f"{zlib.crc32(points.tobytes())}-{step}"
    packet: Packet = {"mesh": mesh_id, "step": step, "values": values}
    if query.get("mesh") != mesh_id:
        grid_cells = find_cells(points, step)
        is_grid = _MAX_POINTS_PER_CELL * len(grid_cells) >= len(points)
        packet["points"] = points
        packet["cells"] = grid_cells if is_grid else grid_cells[:0]
    if points[:, 0].max() >= rig_offset.RIG_OFFSET_PX:
        shifts, size = rig_offset.arrange_rig_tiles(points)
        packet["rig_layout"] = {
            "pitch": rig_offset.RIG_OFFSET_PX,
            "shifts": shifts.tolist(),
            "size": size.tolist(),
        }
    sorted_values = np.sort(values[np.isfinite(values)])
    if len(sorted_values):
        outlier_count = int(len(sorted_values) * _OUTLIER_PERCENT / 100)
        packet["range"] = sorted_values[[outlier_count, -1 - outlier_count]].tolist()
        packet["extremes"] = sorted_values[[0, -1]].tolist()
    return packet


def _make_surface_entries(field: TimedField) -> Packet:
    """Return the deformed surface in the axes of the reference surface's best-fit plane.

    x and y follow the image axes of camera 1, and z points away from it. If points are invalid, the
    reference surface is included, so that the browser can mark them.
    """
    has_position = np.isfinite(field.position[:, 0])
    points = field.points[has_position]
    positions = field.position[has_position]
    if len(points) < 3:
        return {}
    centroid = positions.mean(axis=0)
    centred_positions = positions - centroid
    in_first_rig = rig_offset.get_rig_indices(points) == rig_offset.get_rig_indices(points[0])
    centred_points = points[in_first_rig] - points[in_first_rig].mean(axis=0)
    jacobian = np.linalg.lstsq(centred_points, centred_positions[in_first_rig])[0]
    left_vectors, _, right_vectors = np.linalg.svd(jacobian, full_matrices=False)
    x_axis, y_axis = left_vectors @ right_vectors  # the orthonormal pair nearest to the Jacobian
    axes = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
    reference_surface = (field.position - centroid) @ axes.T
    entries = {
        "surface": reference_surface + field.displacement @ axes.T,
        "extent": np.abs(axes @ centred_positions.T).max(axis=1).tolist(),
        "axes": axes.T.tolist(),
        "length_unit": field.unit,
    }
    if not field.valid[has_position].all():
        entries["reference_surface"] = reference_surface
    return entries


def get_field_quantity_labels(field: TimedField) -> dict[str, str]:
    axis_count = field.displacement.shape[1]
    return get_quantity_labels(axis_count, field.strain is not None, field.temperature is not None)


def make_field_packet(field: TimedField, step: int, query: Query) -> Packet:
    """Return a packet of the requested quantity, or an empty packet if the field lacks that quantity.

    The view "deformed" adds the current pixel positions, and the view "surface" adds the 3D positions.
    """
    name = query.get("quantity", "")
    if name not in get_field_quantity_labels(field):
        return {}
    quantity = QUANTITIES[name]
    factor, unit = quantity.get_unit(field.unit)
    values = np.where(field.valid, factor * quantity.get_values(field), np.nan)
    packet = make_map_packet(field.points, step, values, query)
    packet |= {"status": field.status, "title": quantity.label, "unit": unit, "frame": field.frame}
    if query.get("view") == "surface" and field.displacement.shape[1] == 3:
        packet |= _make_surface_entries(field)
    elif query.get("view") == "deformed" and field.pixels is not None:
        packet["pixels"] = field.pixels
    return packet
