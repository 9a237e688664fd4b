"""The quantities of a field that can be drawn on the specimen."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.field import CELSIUS
from rtdic.monitoring.formatting import get_display_unit


class Quantity(NamedTuple):
    label: str
    kind: Literal["length", "strain", "uncertainty", "score", "temperature"]
    get_values: Callable[[Any], Floats]
    """Returns the value at each point of a `TimedField`."""
    min_axis_count: int = 2
    """The number of displacement components that the field must have."""

    def get_unit(self, length_unit: str) -> tuple[float, str]:
        """Return the factor that converts values to the displayed unit, and that unit."""
        if self.kind == "uncertainty" and length_unit == "mm":
            return 1000.0, "µm"
        return get_display_unit(
            {"strain": "1", "score": "", "temperature": CELSIUS}.get(self.kind, length_unit)
        )


QUANTITIES = {
    "exx": Quantity("Strain εxx", "strain", lambda field: field.strain.tensor[:, 0]),
    "eyy": Quantity("Strain εyy", "strain", lambda field: field.strain.tensor[:, 1]),
    "exy": Quantity("Strain εxy", "strain", lambda field: field.strain.tensor[:, 2]),
    "major": Quantity("Major strain", "strain", lambda field: field.strain.principal[:, 0]),
    "minor": Quantity("Minor strain", "strain", lambda field: field.strain.principal[:, 1]),
    "von_mises": Quantity("Von Mises strain", "strain", lambda field: field.strain.von_mises),
    "u": Quantity("Displacement u", "length", lambda field: field.displacement[:, 0]),
    "v": Quantity("Displacement v", "length", lambda field: field.displacement[:, 1]),
    "w": Quantity("Displacement w", "length", lambda field: field.displacement[:, 2], min_axis_count=3),
    "magnitude": Quantity(
        "Displacement magnitude", "length", lambda field: np.linalg.norm(field.displacement, axis=1)
    ),
    "sigma": Quantity(
        "Sigma, worst axis", "uncertainty", lambda field: np.maximum.reduce(list(field.sigma.T))
    ),
    "zncc": Quantity("ZNCC", "score", lambda field: field.zncc),
    "temperature": Quantity("Temperature", "temperature", lambda field: field.temperature),
}


def get_quantity_labels(axis_count: int, has_strain: bool, has_temperature: bool) -> dict[str, str]:
    """Return the labels, by name, of the quantities that such a field has."""
    return {
        name: quantity.label
        for name, quantity in QUANTITIES.items()
        if quantity.min_axis_count <= axis_count
        and (has_strain or quantity.kind != "strain")
        and (has_temperature or quantity.kind != "temperature")
    }


def get_default_quantity(quantity_labels: dict[str, str]) -> str:
    return "major" if "major" in quantity_labels else "magnitude"
