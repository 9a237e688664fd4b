"""Receives the samples of channels from an MQTT broker."""

import logging
import math
import secrets
import time

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from rtdic.config.mqtt import Mqtt, MqttChannel
from rtdic.errors import InputError, OutageError
from rtdic.messaging.mqtt_connection import BrokerConnection, process_network_events
from rtdic.sources.channels.history import SampleHistory
from rtdic.sources.channels.mqtt_payloads import parse_payload

_MAX_MESSAGE_RATE = 5000  # messages per second, on all topics together
_MAX_CLOCK_LEAD = 1.0  # s by which a sender's clock may be ahead of the host's
_MAX_QUEUE_DELAY = 0.25  # s that a message may wait in the socket, if its arrival time is its timestamp
_WARNING_RESET_TIME = 10.0  # s without a problem, after which the same problem is logged again
_STABLE_SESSION_TIME = 2.0  # s. An excessive message rate ends a session before this time
_POLL_TIMEOUT = 0.05  # s
_LOGGED_PAYLOAD_BYTES = 80

_log = logging.getLogger(__name__)


class _Subscription:
    """Converts the messages of a topic to the samples of one channel."""

    def __init__(self, name: str, settings: MqttChannel, history: SampleHistory) -> None:
        self._name = name
        self._settings = settings
        self._history = history
        self._last_problem_times: dict[str, float] = {}

    def handle_message(self, message: MQTTMessage, arrival_time: float, was_delayed: bool) -> None:
        """`arrival_time` is in UTC seconds. If `was_delayed`, the message may have arrived much earlier."""
        if message.retain and not self._settings.time_key:
            return  # its age is unknown
        try:
            timestamp, value = self._parse_sample(message, arrival_time, was_delayed)
        except InputError as error:
            self._history.add_sample(arrival_time, math.nan)
            self._log_problem(str(error), message)
            return
        self._history.add_sample(min(timestamp, arrival_time), value)
        if arrival_time - timestamp > self._settings.max_age and not message.retain:
            problem = "is older than max_age. Check that the sender's clock is correct, and in UTC"
            self._log_problem(problem, message)

    def _parse_sample(
        self, message: MQTTMessage, arrival_time: float, was_delayed: bool
    ) -> tuple[float, float]:
        timestamp, value = parse_payload(bytes(message.payload), self._settings)
        if timestamp is None:
            if was_delayed:
                raise InputError(
                    "arrived while rtdic was too busy to timestamp it. Send fewer messages, or set time_key"
                )
            return arrival_time, value
        if timestamp > arrival_time + _MAX_CLOCK_LEAD:
            raise InputError("is dated in the future. Check that the sender's clock is correct, and in UTC")
        return timestamp, value

    def _log_problem(self, problem: str, message: MQTTMessage) -> None:
        """Log a warning, unless the same problem occurred recently."""
        now = time.monotonic()
        last_time = self._last_problem_times.get(problem, -math.inf)
        if now - last_time > max(_WARNING_RESET_TIME, self._settings.max_age):
            excerpt = message.payload[:_LOGGED_PAYLOAD_BYTES].decode(errors="replace")
            _log.warning("Channel %r has no value: the message %r %s.", self._name, excerpt, problem)
        self._last_problem_times[problem] = now


class MqttReader:
    """Receives all MQTT channels over one connection, in a background thread.

    The constructor raises `InputError` if the login or the certificates cannot be used.
    """

    def __init__(self, settings: Mqtt, channels: dict[str, tuple[MqttChannel, SampleHistory]]) -> None:
        self._subscriptions: dict[str, list[_Subscription]] = {}  # by topic
        for name, (channel, history) in channels.items():
            self._subscriptions.setdefault(channel.topic, []).append(_Subscription(name, channel, history))
        self._histories = [history for _, history in channels.values()]
        self._last_drain_time = -math.inf  # when the socket was last empty
        self._rate_window_start = -math.inf
        self._rate_window_count = 0
        self._broker = BrokerConnection(settings, "read channels")
        self._broker.start_sessions(self._run_session if channels else self._broker.close_requested.set)

    def close(self) -> None:
        self._broker.close()

    def _run_session(self) -> None:
        """Receive messages until the connection ends. Then mark the values of all channels as unknown."""
        with self._broker.open_client("rtdic" + secrets.token_hex(9)) as client:
            client.on_message = self._on_message
            client.on_subscribe = self._on_subscribe
            client.subscribe([(topic, 0) for topic in self._subscriptions])
            start_time = self._last_drain_time = time.monotonic()
            is_stable = False
            try:
                while not self._broker.close_requested.is_set():
                    if not process_network_events(client, 0):
                        self._last_drain_time = time.monotonic()
                        process_network_events(client, _POLL_TIMEOUT)
                    if not is_stable and time.monotonic() - start_time > _STABLE_SESSION_TIME:
                        self._broker.report_success()
                        is_stable = True
            finally:
                for history in self._histories:
                    history.add_sample(time.time(), math.nan)

    def _on_subscribe(
        self, _client: Client, _data: None, _id: int, reasons: list[ReasonCode], _: Properties | None
    ) -> None:
        for topic, reason in zip(self._subscriptions, reasons, strict=False):
            if reason.is_failure:
                _log.warning("The MQTT broker refuses a subscription to %r: %s.", topic, reason)

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        arrival_time = time.time()
        now = time.monotonic()
        if now - self._rate_window_start > 1:
            self._rate_window_start = now
            self._rate_window_count = 0
        self._rate_window_count += 1
        if self._rate_window_count > _MAX_MESSAGE_RATE:
            raise OutageError(
                f"sends more than {_MAX_MESSAGE_RATE:,} messages a second. Reduce the sender's rate"
            )
        was_delayed = now - self._last_drain_time > _MAX_QUEUE_DELAY
        for subscription in self._subscriptions.get(message.topic, []):
            subscription.handle_message(message, arrival_time, was_delayed)
