"""Base classes and validated value types of the config's sections."""

import ipaddress
import os.path
import re
import reprlib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    ValidationInfo,
    field_validator,
)

MAX_COORDINATE = 999_999  # px
_MAX_INTEGER = 2**63 - 1  # the largest that messages and NumPy can hold
_MAX_FLOAT = 1e15  # far above any physical setting


def _check_magnitude(value: Any) -> None:
    """Raise `ValueError` if `value` is or contains a number that no setting can use."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_magnitude(item)
    elif isinstance(value, int | float):
        limit = _MAX_INTEGER if isinstance(value, int) else _MAX_FLOAT
        if not abs(value) <= limit:
            raise ValueError(f"must be from {-limit:.2g} to {limit:.2g}, not {reprlib.repr(value)}")


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Expand `~`, and join a relative path to the "directory" of the validation context."""
    if re.search(r"[\x00-\x1f]", str(path)):  # in double quotes, TOML reads the \t of "images\test" as a tab
        raise ValueError(f"has a control character: {str(path)!r}. Write Windows paths in 'single quotes'")
    # Path.expanduser raises if a name starts with ~ and is not a user's name.
    return Path((info.context or {}).get("directory", ""), os.path.expanduser(path))  # noqa: PTH111


def _convert_integral_float(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _normalize_bind_address(host: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        raise ValueError('must be an IP address of this host, or "0.0.0.0" for all of them') from None


def _normalize_host_name(host: str) -> str:
    # A name whose last label is numeric is a mistyped address, and the resolver would read 010 as octal.
    if re.fullmatch(r"([\w-]{1,63}\.)*(?!\d+\.?$)[\w-]{1,63}\.?", host, re.ASCII):
        return host
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        raise ValueError(
            "must be a host name or an IP address alone, with no scheme, login, port or leading zeros"
        ) from None


def _is_number_list(items: Any, length: int) -> bool:
    """Return whether `items` is a list of `length` numbers. Booleans do not count as numbers."""
    return (
        isinstance(items, list) and len(items) == length and all(type(item) in (int, float) for item in items)
    )


def _check_figure(figure: list[Any]) -> list[Any]:
    is_circle = _is_number_list(figure, 3)
    is_rectangle = _is_number_list(figure, 4)
    is_polygon = len(figure) >= 3 and all(_is_number_list(vertex, 2) for vertex in figure)
    if not (is_circle or is_rectangle or is_polygon):
        raise ValueError("must be [x0, y0, x1, y1], [x, y, radius], or a list of three or more [x, y]")
    coordinates = [coordinate for vertex in figure for coordinate in vertex] if is_polygon else figure
    if not all(abs(coordinate) <= MAX_COORDINATE for coordinate in coordinates):
        raise ValueError(f"must have coordinates from {-MAX_COORDINATE} to {MAX_COORDINATE} px")
    if is_circle and figure[2] <= 0:
        raise ValueError(f"must have a radius above 0, not {figure[2]}")
    return figure


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


Coordinate = Annotated[StrictFloat, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Pixel = Annotated[tuple[Coordinate, Coordinate], Field(strict=False)]
Figure = Annotated[list[Any], Field(max_length=10_000), AfterValidator(_check_figure)]
"""A rectangle [x0, y0, x1, y1], a circle [x, y, radius] or a polygon [[x, y], ...], in px."""
BindAddress = Annotated[str, AfterValidator(_normalize_bind_address)]
HostName = Annotated[str, AfterValidator(_normalize_host_name)]
ConfigPath = Annotated[Path, Field(strict=False), AfterValidator(_resolve_path)]
"""A path. A relative path starts at the directory of the config file."""
Integer = Annotated[int, BeforeValidator(_convert_integral_float)]
"""An integer, which may be written as 16.0."""
Box = Annotated[list[Integer], Field(min_length=4, max_length=4)]
Port = Annotated[Integer, Field(ge=1, le=65535)]
Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_wrap_in_list), Field(max_length=1000)]
"""A list. A single item may be written without brackets."""


class Section(BaseModel):
    """An immutable table of settings that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _limit_magnitude(cls, value: Any) -> Any:
        _check_magnitude(value)
        return value


def list_section_classes(base: type[Section] = Section) -> list[type[Section]]:
    """Return all direct and indirect subclasses of `base`."""
    return [section for child in base.__subclasses__() for section in (child, *list_section_classes(child))]


class Server(Section):
    """The settings that all listening services have."""

    enabled: bool = True
    host: BindAddress = "127.0.0.1"
    port: Port

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback


class Channel(Section):
    """An external signal. Each received value is multiplied by `scale`, and then `offset` is added."""

    unit: str = ""
    scale: float = 1.0
    offset: float = 0.0
    max_age: float = Field(default=1.0, gt=0)
    """The time in seconds for which a sample stays valid."""
