"""Builds packets that show a deflection shape instead of a field's displacement."""

from dataclasses import replace

import numpy as np

from rtdic.analysis.modes import DeflectionShape
from rtdic.dashboard.field_quantities import QUANTITIES
from rtdic.dashboard.packets import Packet, Query, make_field_packet
from rtdic.field import TimedField
from rtdic.status import Status

DEFLECTION_QUANTITIES = [
    name for name, quantity in QUANTITIES.items() if quantity.kind in ("length", "uncertainty")
]
"""The quantities that a deflection shape has."""
_MAX_FREQUENCY = 1e7  # Hz

DeflectionResult = DeflectionShape | str
"""A shape, or the reason why there is none."""


def parse_frequency(query: Query) -> float | None:
    """Return the frequency in Hz of the requested shape, or None for no shape. Raises `ValueError`."""
    if "frequency" not in query:
        return None
    frequency = float(query["frequency"])
    if not 0 < frequency < _MAX_FREQUENCY:
        raise ValueError(f"frequency must be between 0 and {_MAX_FREQUENCY:g} Hz, not {frequency:g}.")
    return frequency


def make_deflection_packet(field: TimedField, shape: DeflectionResult, step: int, query: Query) -> Packet:
    """Return an empty packet if there is no shape, or if the shape has other points than `field`."""
    if isinstance(shape, str) or shape.amplitude.shape != field.displacement.shape:
        return {}
    missing_status = np.where(field.valid, Status.LOST, field.status)
    status = np.where(np.isfinite(shape.amplitude[:, 0]), field.status, missing_status).astype(np.uint8)
    shape_field = replace(field, displacement=shape.deflection, sigma=shape.sigma, status=status, strain=None)
    packet = make_field_packet(shape_field, step, query)
    if packet:
        packet["title"] = f"Shape at {shape.frequency:.4g} Hz, over {shape.duration:.3g} s: {packet['title']}"
        del packet["frame"]
    return packet
