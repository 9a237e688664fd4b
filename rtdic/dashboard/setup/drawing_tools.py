"""The tools that draw regions and gauges, and the edits of the settings that they produce.

`explicit_settings` are the settings as the rig's file has them, without their defaults.
"""

import math
from itertools import count
from typing import Any, NamedTuple

from rtdic.config.draft import Edit
from rtdic.config.toml_editing import get_value
from rtdic.dashboard.shapes import Points, Shape
from rtdic.messaging.messages import Values


class Tool(NamedTuple):
    label: str
    icon: str
    role: str
    """One of "outline", "hole" and the kinds of gauge."""
    geometry: str


TOOLS = [
    Tool("Rectangular region", "crop_square", "outline", "rectangle"),
    Tool("Polygonal region", "sym_o_pentagon", "outline", "polygon"),
    Tool("Round hole", "sym_o_block", "hole", "circle"),
    Tool("Polygonal hole", "content_cut", "hole", "polygon"),
    Tool("Extensometer", "straighten", "extensometer", "line"),
    Tool("Point gauge", "my_location", "point", "point"),
    Tool("Crack gauge", "bolt", "crack", "line"),
    Tool("Area gauge", "sym_o_select", "area", "rectangle"),
    Tool("Pose gauge", "3d_rotation", "pose", "rectangle"),
]


def _make_area_setting(geometry: str, points: Points) -> list[Any]:
    if geometry == "rectangle":
        x_values, y_values = zip(*points, strict=True)
        return [min(x_values), min(y_values), max(x_values), max(y_values)]
    if geometry == "circle":
        return [*points[0], round(math.dist(*points))]
    return points


def _make_position_settings(geometry: str, points: Points) -> Values:
    if geometry == "line":
        return {"start": points[0], "end": points[1]}
    if geometry == "point":
        return {"at": points[0]}
    return {"region": _make_area_setting(geometry, points)}


def make_unique_name(stem: str, existing_entries: Values) -> str:
    if stem not in existing_entries:
        return stem
    numbered_names = (f"{stem} {number}" for number in count(2))
    return next(name for name in numbered_names if name not in existing_entries)


def _make_holes_edit(explicit_settings: Values, holes: list[Any]) -> Edit:
    """Holes are identified by index, so the edit is valid only for the list that the page showed."""
    keys = "region", "holes"
    return Edit([(keys, holes or None)], preconditions=[(keys, get_value(explicit_settings, keys))])


def make_creation_edit(explicit_settings: Values, tool: Tool, points: Points, quantity: str) -> Edit:
    """Return the edit that adds a drawn shape. An area gauge measures `quantity`."""
    if tool.role == "outline":  # an outline also replaces the ROI
        outline = _make_area_setting(tool.geometry, points)
        return Edit([(("region", "outline"), outline), (("grid", "roi"), None)])
    if tool.role == "hole":
        holes = explicit_settings["region"].get("holes", [])
        return _make_holes_edit(explicit_settings, [*holes, _make_area_setting(tool.geometry, points)])
    gauge = {"kind": tool.role, **_make_position_settings(tool.geometry, points)}
    if tool.role == "area":
        gauge["quantity"] = quantity
    name = make_unique_name(tool.role, explicit_settings["gauges"] | explicit_settings["channels"])
    keys = "gauges", name
    return Edit([(keys, gauge)], preconditions=[(keys, None)])


def make_move_edit(explicit_settings: Values, shape: Shape, points: Points | None) -> Edit:
    """Return the edit that moves `shape` to `points`, or removes it if `points` is None."""
    key = str(shape["key"])
    if shape["role"] == "gauge":
        if not points:
            return Edit([(("gauges", key), None)])
        position_settings = _make_position_settings(shape["geometry"], points)
        return Edit([(("gauges", key, name), value) for name, value in position_settings.items()])
    area = _make_area_setting(shape["geometry"], points) if points else None
    if shape["role"] == "outline":
        section = "grid" if key == "roi" else "region"
        return Edit([((section, key), area)])
    previous_holes = explicit_settings["region"]["holes"]
    holes = [area if index == shape["key"] else hole for index, hole in enumerate(previous_holes)]
    return _make_holes_edit(explicit_settings, [hole for hole in holes if hole])
