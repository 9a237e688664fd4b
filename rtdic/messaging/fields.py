"""The conversion between fields and the values of `field` and `reading` messages.

The keys in this module are part of the stream and recording formats, and must never change.
"""

from typing import Any

import numpy as np

from rtdic.errors import InputError
from rtdic.field import Field, Reading, TimedField, TimedReadings
from rtdic.messaging.messages import Values
from rtdic.status import Status
from rtdic.strain import Strain

_READING_MESSAGE_KEYS = ("frame", "time", "dropped", "zero", "gauges", "channels")


def encode_field(
    field: Field,
    strain: Strain | None,
    *,
    gauges: dict[str, Reading] | None = None,
    channels: dict[str, Reading] | None = None,
) -> Values:
    """Return the values of a `field` message, except those that identify the frame (`frame`, `time`, ...).

    Measured arrays are converted to float32, whose seven digits exceed the precision of any measurement.
    An argument or attribute that is None has no key.
    """
    values: Values = {
        "points": field.points,
        "position": field.position,
        "unit": field.unit,
        "status": field.status,
        "displacement": field.displacement.astype(np.float32),
        "sigma": field.sigma.astype(np.float32),
        "zncc": field.zncc.astype(np.float32),
    }
    for key, array, dtype in (
        ("pixels", field.pixels, np.float32),
        ("temperature", field.temperature, np.float32),
        ("temperature_sigma", field.temperature_sigma, np.float32),
        ("common_sigma", field.common_sigma, np.float32),
        ("subset_size", field.subset_size, np.uint8),
        ("subset_order", field.subset_order, np.uint8),
    ):
        if array is not None:
            values[key] = array.astype(dtype)
    if field.rigid_groups:
        values["rigid_groups"] = True
    if not field.is_common_error_rigid:
        values["is_common_error_rigid"] = False
    if strain is not None:
        values["strain"] = strain.tensor.astype(np.float32)
        values["strain_sigma"] = strain.sigma.astype(np.float32)
        values["strain_measure"] = strain.measure
        values["strain_gauge_size"] = strain.gauge_size
        values["strain_window"] = strain.window
    if gauges is not None:
        values["gauges"] = _encode_readings(gauges)
    if channels is not None:
        values["channels"] = _encode_readings(channels)
    return values


def decode_field(values: Values) -> TimedField:
    """Decode the values of a `field` message. The result has its own copies of the arrays, as float64.

    Unknown keys are ignored, and keys that earlier versions did not write have defaults. Raises `InputError`
    if a required key is missing.
    """
    values = {key: _copy_if_array(value) for key, value in values.items()}
    try:
        return TimedField(
            points=values["points"],
            position=values["position"],
            unit=values["unit"],
            status=values["status"],
            displacement=values["displacement"],
            sigma=values["sigma"],
            zncc=values["zncc"],
            pixels=values.get("pixels"),
            temperature=values.get("temperature"),
            temperature_sigma=values.get("temperature_sigma"),
            common_sigma=values.get("common_sigma"),
            subset_size=_convert_to_int64(values.get("subset_size")),
            subset_order=_convert_to_int64(values.get("subset_order")),
            rigid_groups=values.get("rigid_groups", False),
            is_common_error_rigid=values.get("is_common_error_rigid", True),
            strain=_decode_strain(values),
            gauges=_decode_readings(values.get("gauges", {})),
            channels=_decode_readings(values.get("channels", {})),
            frame=values["frame"],
            time=values["time"],
            clock=values["clock"],
            dropped=values["dropped"],
            source=values["source"],
            skew=values.get("skew", 0.0),
            zero=values.get("zero", 0),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"A field message has a missing key or an invalid value: {error}.") from None


def select_reading_values(field_values: Values) -> Values:
    """Return the values of the `reading` message that replaces a `field` message which is not recorded."""
    return {key: field_values[key] for key in _READING_MESSAGE_KEYS}


def decode_timed_readings(values: Values) -> TimedReadings:
    """Decode the gauges and channels of a `field` or `reading` message."""
    return TimedReadings(
        frame=values["frame"],
        time=values["time"],
        zero=values.get("zero", 0),
        gauges=_decode_readings(values.get("gauges", {})),
        channels=_decode_readings(values.get("channels", {})),
    )


def _encode_readings(readings: dict[str, Reading]) -> Values:
    return {
        name: {"status": reading.status, "value": reading.value, "sigma": reading.sigma, "unit": reading.unit}
        for name, reading in readings.items()
    }


def _decode_readings(entries: Values) -> dict[str, Reading]:
    return {
        name: Reading(Status(entry["status"]), entry["value"], entry["sigma"], entry["unit"])
        for name, entry in entries.items()
    }


def _decode_strain(values: Values) -> Strain | None:
    if "strain" not in values:
        return None
    return Strain(
        tensor=values["strain"],
        sigma=values["strain_sigma"],
        measure=values["strain_measure"],
        gauge_size=values["strain_gauge_size"],
        window=values.get("strain_window"),
    )


def _copy_if_array(value: Any) -> Any:
    """Return a copy of an array, with floats as float64. Any other value is returned unchanged."""
    if not isinstance(value, np.ndarray):
        return value
    return value.astype(np.float64 if value.dtype.kind == "f" else value.dtype)


def _convert_to_int64(array: Any) -> Any:
    return None if array is None else array.astype(np.int64)
