"""Pixels and figures that belong to one rig.

With a [rigs] section, the file gives a position under its rig's name, as in `at = {north = [400, 700]}`.
After validation, a position is a rig index and unshifted pixels. `model_dump` writes stitched coordinates,
because recordings and saved states store those.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import GetCoreSchemaHandler, ValidatorFunctionWrapHandler
from pydantic_core import CoreSchema, core_schema

from rtdic import rig_offset
from rtdic.config.section import Figure, Pixel


@dataclass(frozen=True)
class _ResolvedValue:
    """A position from the file whose rig name is resolved, and whose value is not yet validated."""

    rig_index: int
    value: Any

    def __repr__(self) -> str:
        return repr(self.value)  # error messages quote the value as the user wrote it


@dataclass(frozen=True)
class _RigPosition:
    rig_index: int
    coordinates: Any
    """In px, in the reference image of the rig's camera 1."""
    _coordinate_type: ClassVar[Any]

    @property
    def stitched(self) -> Any:
        """The coordinates in the stitched field. For rig 0 they equal `coordinates`."""
        stitched = rig_offset.figure_to_stitched(list(self.coordinates), self.rig_index)
        return type(self.coordinates)(stitched)

    @classmethod
    def _validate(cls, value: Any, validate_coordinates: ValidatorFunctionWrapHandler) -> Self:
        if isinstance(value, _ResolvedValue):
            return cls(value.rig_index, validate_coordinates(value.value))
        return cls(0, validate_coordinates(value))

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_wrap_validator_function(
            cls._validate,
            handler.generate_schema(cls._coordinate_type),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda value: value.stitched),
        )


class RigPixel(_RigPosition):
    """A pixel (x, y) of one rig."""

    coordinates: tuple[float, float]
    _coordinate_type = Pixel


class RigFigure(_RigPosition):
    """A rectangle, circle or polygon of one rig."""

    coordinates: list[Any]
    _coordinate_type = Figure


def resolve_rig_names(document: dict[str, Any], rig_names: list[str]) -> None:
    """Replace the rig name of each position in `document` with its index, in place.

    Raises `ValueError` for a position without a known rig. Other malformed values are left for validation.
    """
    for gauge_name, gauge in _get_table(document, "gauges").items():
        if isinstance(gauge, dict):
            _resolve_gauge(gauge, rig_names, f"gauges.{gauge_name}")

    output = _get_table(document, "output")
    if isinstance(output.get("frame"), list):
        output["frame"] = [_resolve_one(pixel, rig_names, "output.frame") for pixel in output["frame"]]
    rigid_region = output.get("remove_rigid_motion", False)
    if not isinstance(rigid_region, bool):
        output["remove_rigid_motion"] = _resolve_one(rigid_region, rig_names, "output.remove_rigid_motion")

    pairs = _get_table(document, "thermal").get("pairs")
    if isinstance(pairs, list):
        for pair in pairs:
            if isinstance(pair, list) and pair:
                pair[0] = _resolve_one(pair[0], rig_names, "thermal.pairs")


def _get_table(document: dict[str, Any], name: str) -> dict[str, Any]:
    table = document.get(name)
    return table if isinstance(table, dict) else {}


def _resolve_gauge(gauge: dict[str, Any], rig_names: list[str], key_path: str) -> None:
    for key in ("at", "start", "end"):
        if key in gauge:
            gauge[key] = _resolve_one(gauge[key], rig_names, f"{key_path}.{key}")
    if "region" in gauge:
        gauge["region"], *other_figures = _resolve_all(gauge["region"], rig_names, f"{key_path}.region")
        is_in_first_rig = gauge["region"].rig_index == 0 and not other_figures
        other_figures += _resolve_also(gauge.get("also", []), rig_names, is_in_first_rig, f"{key_path}.also")
        if other_figures:
            gauge["also"] = other_figures


def _resolve_also(
    also: Any, rig_names: list[str], is_in_first_rig: bool, key_path: str
) -> list[_ResolvedValue]:
    """Return the figures of `also`, which is a table of lists of figures by rig name.

    A plain list is in the first rig. It requires `is_in_first_rig`: the region is in that rig alone.
    """
    if also in ([], {}):
        return []
    if isinstance(also, list) and is_in_first_rig:
        also = {rig_names[0]: also}
    if not isinstance(also, dict) or not all(map(_is_list_of_lists, also.values())):
        example = f"{{{rig_names[0]} = [[x0, y0, x1, y1]]}}"
        raise ValueError(f"{key_path} must name the rig of each list of figures, as in {example}")
    return [
        _resolve_one({name: figure}, rig_names, key_path)
        for name, figures in also.items()
        for figure in figures
    ]


def _is_list_of_lists(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, list) for item in value)


def _resolve_one(by_rig_name: Any, rig_names: list[str], key_path: str) -> _ResolvedValue:
    if isinstance(by_rig_name, dict) and len(by_rig_name) > 1:
        raise _make_missing_rig_error(rig_names, key_path)
    return _resolve_all(by_rig_name, rig_names, key_path)[0]


def _resolve_all(by_rig_name: Any, rig_names: list[str], key_path: str) -> list[_ResolvedValue]:
    if not isinstance(by_rig_name, dict) or not by_rig_name:
        raise _make_missing_rig_error(rig_names, key_path)
    for name in by_rig_name:
        if name not in rig_names:
            raise ValueError(f"{key_path} names the rig {name!r}, but the rigs are {', '.join(rig_names)}")
    for value in by_rig_name.values():
        _check_x_range(value, key_path)
    return [_ResolvedValue(rig_names.index(name), value) for name, value in by_rig_name.items()]


def _make_missing_rig_error(rig_names: list[str], key_path: str) -> ValueError:
    return ValueError(f"{key_path} must name its rig, as in {{{rig_names[0]} = [x, y]}}")


def _check_x_range(figure: Any, key_path: str) -> None:
    """Raise `ValueError` for an x that would belong to another rig in stitched coordinates."""
    if not isinstance(figure, list):
        return
    if rig_offset.is_polygon(figure):
        for vertex in figure:
            _check_x_range(vertex, key_path)
        return
    for index in rig_offset.get_x_indices(figure):
        x = figure[index]
        if type(x) in (int, float) and not 0 <= x < rig_offset.RIG_OFFSET_PX:
            raise ValueError(f"{key_path} lies outside its rig's image, at x = {x}")
