"""Formats signals, units and values for people to read."""

import math

from rtdic.field import CELSIUS
from rtdic.monitoring.snapshot_store import Signal

NO_VALUE_TEXT = "—"
_MAX_DECIMALS = 6


def get_display_unit(unit: str) -> tuple[float, str]:
    """Return the factor that converts `unit` to its displayed unit, and that unit. Ratios are in per cent."""
    if unit == "1":
        return 100.0, "%"
    return 1.0, "°C" if unit == CELSIUS else unit


def format_signal_name(signal: Signal) -> str:
    return signal.source if signal.name == "value" else f"{signal.source} {signal.name.replace('_', ' ')}"


def format_value(value: float, sigma: float = math.nan) -> str:
    """Round to the second significant digit of `sigma`, or to four significant digits without a sigma."""
    if not math.isfinite(value):
        return NO_VALUE_TEXT
    resolution = sigma / 10 if sigma > 0 and math.isfinite(sigma) else max(abs(value), 0.1) / 1000
    decimals = min(max(-math.floor(math.log10(resolution)), 0), _MAX_DECIMALS)
    return f"{value:z.{decimals}f}"
