"""Starts the readers of all configured channels, and samples the channels together."""

from contextlib import ExitStack, closing

from rtdic.config.settings import Config
from rtdic.config.sources import Simulator
from rtdic.field import Reading
from rtdic.simulation.tensile import compute_force, compute_load
from rtdic.sources.channels.history import SampleHistory


class ChannelSampler:
    """The channels of a config. A protocol's library is imported only if a channel uses that protocol."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._readers = ExitStack()
        self._histories = {name: SampleHistory(channel) for name, channel in config.channels.items()}
        mqtt_channels = {}
        for name, channel in config.channels.items():
            if channel.kind == "modbus":
                from rtdic.sources.channels.modbus import ModbusReader

                self._readers.enter_context(closing(ModbusReader(name, channel, self._histories[name])))
            elif channel.kind == "mqtt":
                mqtt_channels[name] = channel, self._histories[name]
        if mqtt_channels and config.mqtt:
            from rtdic.sources.channels.mqtt import MqttReader

            self._readers.enter_context(closing(MqttReader(config.mqtt, mqtt_channels)))

    def get_readings(self, frame_number: int, time: float) -> dict[str, Reading]:
        """Return each channel's reading at the exposure `time`. Simulated channels use `frame_number`."""
        source = self._config.source
        for name, channel in self._config.channels.items():
            if channel.kind == "simulator" and isinstance(source, Simulator):
                self._histories[name].add_sample(
                    time, compute_force(compute_load(frame_number, source.cycle))
                )
        return {name: history.get_reading(time) for name, history in self._histories.items()}

    def close(self) -> None:
        self._readers.close()
