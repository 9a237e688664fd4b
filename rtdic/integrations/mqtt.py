"""Publishes health, alarms, values and events to an MQTT broker.

No message is retained, because the broker would deliver it after it has expired. Health is repeated instead.

This module runs the network loop itself, for the reasons in `rtdic.messaging.mqtt_connection`. The loop skips
a snapshot while paho has unsent packets, so a slow broker causes no backlog of old messages in paho's queue.
Before each connection, it checks that no other rig publishes under the prefix.
"""

import hashlib
import itertools
import json
import math
import secrets
import socket
import time
from collections import deque
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from rtdic.config.mqtt import Mqtt
from rtdic.messaging.mqtt_connection import BrokerConnection, process_network_events
from rtdic.monitoring.snapshot_store import Event, Snapshot, SnapshotStore

_VERSION = 1
_POLL_INTERVAL = 0.02  # seconds between reads of the snapshot store
_REPEAT_INTERVAL = 0.25  # seconds between health and alarm messages when nothing has changed
_MESSAGE_LIFETIME = 1  # seconds for which a health or alarm message is valid
_PREFIX_CHECK_DURATION = 0.6  # seconds without messages from another publisher before this one starts
_MAX_QUEUED_EVENTS = 1000  # events that are queued while the broker is unreachable
_MAX_IN_FLIGHT_EVENTS = 10  # events that are sent but not yet acknowledged by the broker

Document = dict[str, Any]


class _Publication(NamedTuple):
    """The content and the monotonic time of the last message on a topic."""

    content: object = None
    time: float = -math.inf


def _encode_payload(document: Document) -> str:
    """Return compact JSON in which NaN and infinity are null."""
    json_with_nan = json.dumps({"version": _VERSION} | document, default=str)
    return json.dumps(json.loads(json_with_nan, parse_constant=lambda _: None), separators=(",", ":"))


def _describe_frame(snapshot: Snapshot) -> Document:
    progress = snapshot.progress
    has_frame = progress.frame >= 0
    return {
        "heartbeat": progress.measured,
        "frame": progress.frame if has_frame else None,
        "time": progress.time if has_frame else None,
    }


def _describe_health(snapshot: Snapshot) -> Document:
    health = {"healthy": snapshot.healthy, "permit": snapshot.permit, "problem": snapshot.problem}
    return health | _describe_frame(snapshot) | {"age": snapshot.age, "host": socket.gethostname()}


def _describe_alarms(snapshot: Snapshot) -> Document:
    alarms = {name: view.to_dict() for name, view in snapshot.alarms.items()}
    return _describe_frame(snapshot) | {"alarms": alarms}


def _describe_values(snapshot: Snapshot) -> Document:
    sources: dict[str, Document] = {}
    for (source, name, unit), (value, sigma, quality) in snapshot.values.items():
        reading = {
            "value": float(value),
            "sigma": float(sigma),
            "unit": unit,
            "quality": quality.name.lower(),
        }
        sources.setdefault(source, {})[name] = reading
    return _describe_frame(snapshot) | {"values": sources}


class MqttLink:
    """Publishes from a background thread, and reconnects when the broker is lost."""

    def __init__(self, settings: Mqtt, store: SnapshotStore) -> None:
        self._settings = settings
        self._store = store
        self._broker = BrokerConnection(settings, "publish")
        offline_snapshot = Snapshot({}, {}, "rtdic has stopped, or has lost the broker.")
        self._will = (
            self._get_topic("health"),
            _encode_payload(_describe_health(offline_snapshot) | {"valid_until": 0}),
        )
        self._expiry_properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        self._expiry_properties.MessageExpiryInterval = (
            _MESSAGE_LIFETIME + 1
        )  # brokers count in whole seconds
        self._event_numbers = itertools.count(1)
        self._queued_events: deque[tuple[int, Event]] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._unacknowledged_events: dict[int, str] = {}  # by packet identifier, in the order of sending
        self._broker.start_sessions(
            self._run_session if settings.enabled else self._broker.close_requested.set
        )

    def publish_event(self, event: Event) -> None:
        self._queued_events.append((next(self._event_numbers), event))

    def close(self) -> None:
        self._broker.close()

    def _get_topic(self, subtopic: str) -> str:
        return f"{self._settings.prefix}/{subtopic}"

    def _run_session(self) -> None:
        self._wait_for_free_prefix()
        if self._broker.close_requested.is_set():
            return
        # With one client ID per prefix, the broker closes a previous connection and sends its will first.
        client_id = "rtdic" + hashlib.sha256(self._settings.prefix.encode()).hexdigest()[:18]
        with self._broker.open_client(client_id, self._will) as client:
            self._broker.report_success()
            client.on_publish = self._on_publish
            self._unacknowledged_events = {
                self._send_event(client, payload): payload for payload in self._unacknowledged_events.values()
            }
            self._last_state = self._last_values = _Publication()
            while not self._broker.close_requested.is_set():
                if not client.want_write():  # a slow broker gets fewer messages, not older ones
                    self._publish_snapshot(client)
                self._forward_events(client)
                process_network_events(client, _POLL_INTERVAL)
            # Publish the final snapshot regardless of the intervals.
            self._last_state = self._last_values = _Publication()
            self._publish_snapshot(client)
            self._forward_events(client)
            while self._unacknowledged_events and process_network_events(client, 0.2):
                self._forward_events(client)

    def _wait_for_free_prefix(self) -> None:
        """Wait until no other rig publishes under the prefix."""
        last_message_time = time.monotonic()

        def on_message(_client: Client, _data: None, message: MQTTMessage) -> None:
            nonlocal last_message_time
            if not message.retain and message.payload != self._will[1].encode():
                last_message_time = time.monotonic()
                self._broker.report_problem(
                    f"already has a publisher under {self._settings.prefix!r}, so what is there is not of "
                    "this rig. Give each rig its own mqtt.prefix"
                )

        with self._broker.open_client("rtdic" + secrets.token_hex(9)) as client:
            client.on_message = on_message
            client.subscribe(self._get_topic("health"))
            last_message_time = time.monotonic()
            while (
                time.monotonic() - last_message_time < _PREFIX_CHECK_DURATION
                and not self._broker.close_requested.is_set()
            ):
                process_network_events(client, _POLL_INTERVAL)

    def _publish_snapshot(self, client: Client) -> None:
        """Publish the messages whose content has changed or whose interval has elapsed."""
        snapshot = self._store.get_snapshot()
        now = time.monotonic()
        state = snapshot.healthy, snapshot.alarms
        if state != self._last_state.content or now - self._last_state.time >= _REPEAT_INTERVAL:
            self._last_state = _Publication(state, now)
            validity = {"valid_until": time.time() + _MESSAGE_LIFETIME}
            self._publish_document(client, "health", _describe_health(snapshot) | validity)
            self._publish_document(client, "alarms", _describe_alarms(snapshot) | validity)
        if now - self._last_values.time >= self._settings.interval:
            reading = _describe_frame(snapshot), [value.quality for value in snapshot.values.values()]
            if reading != self._last_values.content:
                self._last_values = _Publication(reading, now)
                self._publish_document(client, "values", _describe_values(snapshot))

    def _forward_events(self, client: Client) -> None:
        while self._queued_events and len(self._unacknowledged_events) < _MAX_IN_FLIGHT_EVENTS:
            number, event = self._queued_events.popleft()
            payload = _encode_payload({"number": number} | event.to_dict())
            self._unacknowledged_events[self._send_event(client, payload)] = payload

    def _publish_document(self, client: Client, subtopic: str, document: Document) -> None:
        client.publish(
            self._get_topic(subtopic), _encode_payload(document), properties=self._expiry_properties
        )

    def _send_event(self, client: Client, payload: str) -> int:
        return client.publish(self._get_topic("events"), payload, qos=1).mid

    def _on_publish(
        self, _client: Client, _data: None, packet_id: int, reason: ReasonCode, _: Properties
    ) -> None:
        if reason.is_failure:
            self._broker.report_problem(f"refuses messages on {self._get_topic('events')!r}: {reason}")
        self._unacknowledged_events.pop(packet_id, None)
