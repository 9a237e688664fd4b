"""The names and units of the exported quantities, which all export formats share."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from rtdic.arrays import Floats
from rtdic.field import CELSIUS, TimedField
from rtdic.messaging.messages import Values

EXPORT_VERSION = 1
STATUS_NAMES = {
    0: "valid",
    1: "out_of_view",
    2: "no_texture",
    3: "lost",
    4: "mismatch",
    5: "no_stereo_match",
    6: "saturated",
    7: "outside_region",
    8: "camera_moved",
    9: "not_rigid",
    10: "no_frame",
}
"""The exported name of each `Status` code. The codes are consecutive from 0."""
_STRAIN_COMPONENTS = ("exx", "eyy", "exy")


class Quantity(NamedTuple):
    """A quantity that has a value at each point of a field."""

    name: str
    components: Sequence[str]
    unit: str
    values: Floats
    """Shape (N, len(components)), or (N,) if there is one component."""


def _get_sigma_names(components: Sequence[str]) -> list[str]:
    return [f"{name}_sigma" for name in components]


def get_quantities(field: TimedField) -> list[Quantity]:
    """Return the quantities that change from frame to frame, as float32, which is their recorded type."""
    axes = "uvw"[: field.displacement.shape[1]]
    quantities = [
        Quantity("displacement", axes, field.unit, field.displacement),
        Quantity("sigma", _get_sigma_names(axes), field.unit, field.sigma),
        Quantity("zncc", ["zncc"], "1", field.zncc),
    ]
    if field.pixels is not None:
        quantities.append(Quantity("pixels", ["column_now", "row_now"], "px", field.pixels))
    temperatures = {"temperature": field.temperature, "temperature_sigma": field.temperature_sigma}
    for name, values in temperatures.items():
        if values is not None:
            quantities.append(Quantity(name, [name], CELSIUS, values))
    if strain := field.strain:
        major, minor = strain.principal.T
        quantities += [
            Quantity("strain", _STRAIN_COMPONENTS, "1", strain.tensor),
            Quantity("strain_sigma", _get_sigma_names(_STRAIN_COMPONENTS), "1", strain.sigma),
            Quantity("major", ["major"], "1", major),
            Quantity("minor", ["minor"], "1", minor),
            Quantity("von_mises", ["von_mises"], "1", strain.von_mises),
        ]
    return [quantity._replace(values=quantity.values.astype(np.float32)) for quantity in quantities]


def has_same_zero(previous_field: TimedField | None, field: TimedField) -> bool:
    """Return whether both fields have the same zero frame and the same positions.

    The positions change at a re-zero, and when a run resumes in other axes.
    """
    return (
        previous_field is not None
        and previous_field.zero == field.zero
        and np.array_equal(previous_field.position, field.position, equal_nan=True)
    )


class Scalar(NamedTuple):
    """One value, sigma or status of a gauge or a channel."""

    group: str
    """Either "gauges" or "channels"."""
    source: str
    name: str
    unit: str | None
    """None for a status."""
    value: float


def iterate_scalars(values: Values) -> Iterator[Scalar]:
    """Yield the scalars of all gauges and channels in a field message or a reading message."""
    for group in ("gauges", "channels"):
        for source, reading in values.get(group, {}).items():
            for name, unit in reading["unit"].items():
                yield Scalar(group, source, name, unit, reading["value"][name])
                yield Scalar(group, source, f"{name}_sigma", unit, reading["sigma"][name])
            yield Scalar(group, source, "status", None, reading["status"])


def percent_encode(text: str, reserved: str = "") -> str:
    """Encode unprintable characters and those in `reserved` as in a URL.

    `urllib.parse.unquote` is the inverse, so distinct names stay distinct. A percent sign is encoded only
    where it would be read as the start of an escape sequence.
    """
    return "".join(
        "".join(f"%{byte:02X}" for byte in character.encode())
        if character in reserved or not character.isprintable()
        else character
        for character in re.sub("%(?=[0-9A-Fa-f]{2})", quote("%"), text)
    )


def format_scalar_name(source: str, name: str, unit: str | None) -> str:
    """Return a column or array name such as `length.strain [1]`.

    Semicolons are encoded, because some spreadsheets treat them as cell separators.
    """
    scalar_name = f"{percent_encode(source, ';')}.{name}"
    if unit is None:
        return scalar_name
    return f"{scalar_name} [{percent_encode(unit, '[];')}]"
