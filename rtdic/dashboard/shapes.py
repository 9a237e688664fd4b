"""Converts the settings of regions and gauges to the shapes that the viewport draws."""

from typing import Any, TypedDict

from rtdic.messaging.messages import Values

Points = list[list[float]]
"""Pairs of x and y, in pixels of camera 1."""


class Shape(TypedDict):
    role: str
    """One of "outline", "hole" and "gauge"."""
    key: str | int
    """The setting's key for an outline, the index for a hole, and the name for a gauge."""
    geometry: str
    """One of "point", "line", "rectangle", "circle" and "polygon"."""
    points: Points
    """A rectangle has two opposite corners. A circle has its centre and a point on its circumference."""


def _make_area_shape(role: str, key: str | int, area: list[Any]) -> Shape:
    """`area` is a list of vertices, [left, top, right, bottom], or [x, y, radius]."""
    if isinstance(area[0], list):
        return Shape(role=role, key=key, geometry="polygon", points=area)
    if len(area) == 4:
        return Shape(role=role, key=key, geometry="rectangle", points=[area[:2], area[2:]])
    x, y, radius = area
    return Shape(role=role, key=key, geometry="circle", points=[[x, y], [x + radius, y]])


def _make_gauge_shape(name: str, gauge: Values) -> Shape:
    if "region" in gauge:
        return _make_area_shape("gauge", name, gauge["region"])
    if "at" in gauge:
        return Shape(role="gauge", key=name, geometry="point", points=[gauge["at"]])
    return Shape(role="gauge", key=name, geometry="line", points=[gauge["start"], gauge["end"]])


def make_gauge_shapes(settings: Values) -> list[Shape]:
    """Vibration gauges, which have a `window` and no position, are omitted."""
    gauges = settings.get("gauges", {})
    return [_make_gauge_shape(name, gauge) for name, gauge in gauges.items() if "window" not in gauge]


def make_region_shapes(settings: Values) -> list[Shape]:
    region = settings["region"]
    outlines = {"roi": settings["grid"]["roi"], "outline": region["outline"]}
    shapes = [_make_area_shape("outline", key, area) for key, area in outlines.items() if area]
    return shapes + [_make_area_shape("hole", index, hole) for index, hole in enumerate(region["holes"])]
