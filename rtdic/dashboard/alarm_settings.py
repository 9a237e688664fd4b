"""Interprets an alarm's settings, in their JSON form, for display."""

from rtdic.messaging.messages import Values
from rtdic.monitoring.formatting import format_signal_name, get_display_unit
from rtdic.monitoring.snapshot_store import Signal

_LIMIT_VERBS = {"warning": "warns", "trip": "trips"}


def is_alarm_signal(alarm: Values, signal: Signal) -> bool:
    """Return whether `signal` is the one that the alarm monitors."""
    if alarm["field"]:
        statistic = alarm["value"] or ("minimum" if alarm["kind"] == "low" else "maximum")
        return (signal.source, signal.name) == ("field", f"{alarm['field']}_{statistic}")
    source = alarm["channel"] if alarm["gauge"] is None else alarm["gauge"]
    return (signal.source, signal.name) == (source, alarm["value"] or "value")


def describe_alarm(alarm: Values, signals: list[Signal]) -> str:
    """Return the alarm's signal and limits, or an empty string if its signal is not in `signals`."""
    signal = next((candidate for candidate in signals if is_alarm_signal(alarm, candidate)), None)
    if signal is None:
        return ""
    factor, unit = get_display_unit(signal.unit)
    if alarm["kind"] == "rate":
        unit = f"{unit}/s"
    operator = "≤" if alarm["kind"] == "low" else "≥"
    limits = [
        f"{verb} {operator} {factor * alarm[level]:g} {unit}".replace(" ", "\N{NO-BREAK SPACE}")
        for level, verb in _LIMIT_VERBS.items()
        if alarm[level] is not None
    ]
    return f"{format_signal_name(signal)}: {', '.join(limits)}"
