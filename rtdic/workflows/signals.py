"""The list of scalar signals that a config produces, with their units."""

from rtdic.config.alarms import Alarm
from rtdic.config.rigs import SEAM_GAUGE_NAME
from rtdic.config.settings import Config
from rtdic.config.sources import Recorded
from rtdic.errors import InputError
from rtdic.monitoring.snapshot_store import Signal
from rtdic.multirig.stitching import SEAM_GAUGE_UNITS
from rtdic.recording.playback import Playback
from rtdic.workflows.gauge_factory import create_field_gauges, create_gauges, prefix_errors
from rtdic.workflows.vibration_gauges import get_vibration_settings, get_vibration_units

_FIELD_SOURCE = "field"  # the source name of whole-field statistics


class SignalCatalog:
    """Raises `InputError` if a gauge is invalid, or an alarm names a signal that does not exist.

    Attributes
    ----------
    all : list of Signal
        Every value that the plant integrations publish: those of the gauges, the seams, the channels, the
        vibration gauges, and the whole-field statistics that alarms monitor, in that order.
    watched : dict of str to Signal
        The signal that each alarm monitors, by the alarm's name.
    """

    def __init__(self, config: Config) -> None:
        length_unit = _get_length_unit(config)
        self.all: list[Signal] = []
        for name, gauge in create_gauges(config).items():
            with prefix_errors(f"Gauge {name!r}"):
                self._add_source(name, gauge.get_units(length_unit, config.axis_count))
        if config.is_stitched:
            self._add_source(SEAM_GAUGE_NAME, SEAM_GAUGE_UNITS)
        for name, channel in config.channels.items():
            self._add_source(name, {"value": channel.unit})
        for name, settings in get_vibration_settings(config).items():
            with prefix_errors(f"Gauge {name!r}"):
                self._add_source(name, get_vibration_units(config, settings, self.all))

        self.by_alarm: dict[str, Signal] = {}
        for name, alarm in config.alarms.items():
            with prefix_errors(f"Alarm {name!r}"):
                signal = self._find_alarm_signal(config, alarm, length_unit)
            self.by_alarm[name] = signal
            if signal not in self.all:
                self.all.append(signal)

    def _add_source(self, source: str, units: dict[str, str]) -> None:
        self.all += [Signal(source, key, unit) for key, unit in units.items()]

    def _find_alarm_signal(self, config: Config, alarm: Alarm, length_unit: str) -> Signal:
        if alarm.field:
            units = create_field_gauges(config)[alarm.field].get_units(length_unit, config.axis_count)
            candidates = {
                key: Signal(_FIELD_SOURCE, f"{alarm.field}_{key}", unit) for key, unit in units.items()
            }
            default_key = "minimum" if alarm.kind == "low" else "maximum"
        else:
            source = _get_alarm_source(config, alarm)
            candidates = {signal.name: signal for signal in self.all if signal.source == source}
            default_key = "value"
        key = alarm.value or default_key
        if key not in candidates:
            raise InputError(f"Its `value` must be one of {', '.join(candidates)}.")
        return candidates[key]


def _get_length_unit(config: Config) -> str:
    if config.axis_count == 3 or config.geometry.scale or config.geometry.calibration:
        return "mm"
    if isinstance(config.source, Recorded):
        return Playback(config.source.path).first_field.unit
    return "px"


def _get_alarm_source(config: Config, alarm: Alarm) -> str | None:
    """Return the name of the alarm's gauge or channel. Raises `InputError` if there is none of that name."""
    if alarm.gauge is None:
        if alarm.channel not in config.channels:
            raise InputError(f"There is no channel {alarm.channel!r}.")
        return alarm.channel
    is_seam_gauge = config.is_stitched and alarm.gauge == SEAM_GAUGE_NAME
    if alarm.gauge not in config.gauges and not is_seam_gauge:
        raise InputError(f"There is no gauge {alarm.gauge!r}.")
    return alarm.gauge
