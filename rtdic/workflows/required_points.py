"""The points that gauges, the specimen frame and registration need a run to track."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rtdic import rig_offset
from rtdic.analysis import gauges
from rtdic.analysis.region_sampling import STRAIN_QUANTITIES
from rtdic.arrays import Booleans, Floats
from rtdic.config import gauges as gauge_settings
from rtdic.config.positions import RigPixel
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.planning.region import is_inside_polygon
from rtdic.status import Status
from rtdic.workflows.gauge_factory import create_gauges

_ROW_KEY_FACTOR = 2**20  # larger than any stitched x, so x + y * factor identifies a grid node


class PinnedPoint(NamedTuple):
    """A point that is tracked in addition to the grid."""

    owner: str
    """What needs the point, worded as the subject of a sentence, such as "Gauge 'tip'"."""
    rig_index: int
    pixel: Floats
    """(2,): x and y in that rig's reference image."""


def list_pinned_points(config: Config) -> list[PinnedPoint]:
    """Return the pinned points of the gauges, the specimen frame and the thermal pairs, of all rigs."""
    pinned_points = []
    for name, gauge in create_gauges(config).items():
        if isinstance(gauge, gauges.PointBasedGauge):
            rig_indices = _get_rig_indices(config.gauges[name], len(gauge.points))
            for rig_index, stitched_point in zip(rig_indices, gauge.points, strict=True):
                pinned_points.append(_pin_stitched_point(f"Gauge {name!r}", rig_index, stitched_point))
    if isinstance(config.output.frame, tuple):
        pinned_points += [_pin_pixel("The specimen frame", pixel) for pixel in config.output.frame]
    if config.thermal:
        pinned_points += [_pin_pixel("A thermal pair", pixel) for pixel, _ in config.thermal.pairs]
    return pinned_points


def _get_rig_indices(settings: object, point_count: int) -> list[int]:
    """Return the rig of each of a pinned gauge's points."""
    if isinstance(settings, gauge_settings.Point):
        return [settings.at.rig_index]
    if isinstance(settings, gauge_settings.Extensometer):
        return [settings.start.rig_index, settings.end.rig_index]
    assert isinstance(settings, gauge_settings.Crack)
    return [settings.start.rig_index for _ in range(point_count)]


def _pin_pixel(owner: str, pixel: RigPixel) -> PinnedPoint:
    return _pin_stitched_point(owner, pixel.rig_index, np.array(pixel.stitched))


def _pin_stitched_point(owner: str, rig_index: int, stitched_point: Floats) -> PinnedPoint:
    # Adding the rig's offset rounds x in its last bits. Saved plans hold the rounded pixel, and are compared
    # exactly on resume, so the pixel is derived from the stitched point.
    return PinnedPoint(owner, rig_index, rig_offset.from_stitched(stitched_point, rig_index))


def list_rig_pinned_points(rig_config: Config) -> list[PinnedPoint]:
    """Return the pinned points of one rig, followed by its registration marks."""
    rig_index = rig_config.rig_index
    pinned_points = [point for point in list_pinned_points(rig_config) if point.rig_index == rig_index]
    for name, pixel in rig_config.rig_list[rig_index].marks.items():
        pinned_points.append(PinnedPoint(f"The mark {name!r}", rig_index, np.array(pixel)))
    return pinned_points


def find_point_index(points: Floats, point: Floats | tuple[float, float]) -> int:
    """Return the index of the first of (N, 2) `points` that equals `point`, which must be among them."""
    return int(np.all(points == point, axis=1).argmax())


def check_pinned_points(config: Config, reference: Field, pinned_points: Iterable[PinnedPoint]) -> None:
    """Raise `InputError` if a pinned point is not valid in `reference`, which has stitched coordinates."""
    for point in pinned_points:
        stitched_point = rig_offset.to_stitched(point.pixel, point.rig_index)
        status = Status(reference.status[find_point_index(reference.points, stitched_point)])
        if status == Status.VALID:
            continue
        x, y = point.pixel
        rig_name = config.rig_list[point.rig_index].name
        location = f"{x:g}, {y:g}" if rig_name is None else f"{x:g}, {y:g} in rig {rig_name!r}"
        reason = status.name.lower().replace("_", " ")
        raise InputError(f"{point.owner} needs the point at {location}, which cannot be measured: {reason}.")


def select_required_nodes(rig_config: Config, nodes: Floats) -> Booleans:
    """Return which of a rig's (N, 2) grid nodes a gauges-only run must track.

    Those are the nodes in a gauge's region, in the strain window of such a node if the gauge reads strain,
    and in the region whose rigid motion is removed.
    """
    nodes = rig_offset.to_stitched(nodes, rig_config.rig_index)
    node_keys = nodes @ (1, _ROW_KEY_FACTOR)
    half_window = rig_config.strain.window // 2
    offsets_px = np.arange(-half_window, half_window + 1) * rig_config.grid.step
    window_key_offsets = np.add.outer(offsets_px, offsets_px * _ROW_KEY_FACTOR)

    is_required = np.zeros(len(nodes), bool)
    for gauge in create_gauges(rig_config).values():
        if not isinstance(gauge, gauges.RegionGauge):
            continue
        is_inside = gauge.contains_points(nodes)
        is_required |= is_inside
        if isinstance(gauge, gauges.AreaGauge) and gauge.quantity in STRAIN_QUANTITIES:
            is_required |= np.isin(node_keys, np.add.outer(node_keys[is_inside], window_key_offsets))
    rigid_region = rig_config.output.remove_rigid_motion
    if not isinstance(rigid_region, bool):
        is_required |= is_inside_polygon(nodes, rigid_region.stitched)
    return is_required
