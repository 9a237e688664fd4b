"""The connection to an MQTT 5 broker: TLS, login, reconnection and the network loop.

One thread owns each client and calls `process_network_events`. paho's own loops are not used, because:

- With `loop_start`, `publish` appends to an unbounded queue that another thread sends, so a slow broker
  would get old values. Here the publisher sends a new value only when that queue is empty.
- `loop_start` reports a failed connection without its cause, and `loop_stop` waits without a timeout.
- `Client.loop` does not report whether it read data. The channel reader must know when the socket was last
  empty, to limit the age of the values that it reads.
"""

import logging
import os
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from rtdic.config.mqtt import Mqtt
from rtdic.errors import InputError, OutageError

# The names of the environment variables that hold the credentials.
USERNAME_VARIABLE = "RTDIC_MQTT_USERNAME"
PASSWORD_VARIABLE = "RTDIC_MQTT_PASSWORD"
KEY_PASSWORD_VARIABLE = "RTDIC_MQTT_KEY_PASSWORD"

_KEEP_ALIVE = 2  # s. The broker publishes the will after 1.5 times this interval without a packet
_CONNECT_TIMEOUT = 5.0  # s, for the TCP connection, and again for the login
_LOGIN_POLL_INTERVAL = 0.05  # s
_MIN_RETRY_DELAY = 0.1  # s. It doubles after each failed session
_MAX_RETRY_DELAY = 2.0  # s
_CLOSE_TIMEOUT = 0.4  # s, for the session to send its last messages
_MAX_INCOMING_PACKET_BYTES = 2**20

_NO_RESPONSE = "does not answer"
_CLOSED_BEFORE_LOGIN = (
    "closed the connection before the login. Check tls and port, and whether it needs a client certificate"
)

_log = logging.getLogger(__name__)


class _TlsSocket(ssl.SSLSocket):
    """A TLS socket that closes itself after a failed handshake, which paho does not do."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


def _create_tls_context(settings: Mqtt) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"Cannot read {settings.ca_file} as PEM certificates: {error.strerror}.") from None
    if certificate_file := settings.certificate_file:
        try:
            # If the password were None, OpenSSL would prompt for it on the terminal.
            context.load_cert_chain(
                certificate_file, settings.key_file, os.environ.get(KEY_PASSWORD_VARIABLE, "")
            )
        except OSError as error:
            raise InputError(
                f"Cannot use {certificate_file} with the key in {settings.key_file or certificate_file}: "
                f"{error.strerror}. Both must be PEM, and an encrypted key needs {KEY_PASSWORD_VARIABLE}."
            ) from None
    context.sslsocket_class = _TlsSocket
    return context


def _get_socket(client: Client) -> socket.socket | None:
    return cast(socket.socket | None, client.socket())


def process_network_events(client: Client, timeout: float) -> bool:
    """Send the client's queued packets, and read those that arrive within `timeout` seconds.

    Returns whether any data was read. Raises `OutageError` if the connection is lost.
    """
    client_socket = _get_socket(client)
    if client_socket is None:
        raise OutageError(_NO_RESPONSE)
    # `select` does not report data that TLS has already decrypted into its own buffer.
    has_buffered_data = isinstance(client_socket, ssl.SSLSocket) and client_socket.pending() > 0
    write_sockets = [client_socket] if client.want_write() else []
    readable, writable, _ = select.select(
        [client_socket], write_sockets, [], 0 if has_buffered_data else timeout
    )
    has_data = bool(readable) or has_buffered_data
    # Each of paho's loop functions returns an error code, which is zero on success.
    if (has_data and client.loop_read()) or (writable and client.loop_write()) or client.loop_misc():
        raise OutageError(_NO_RESPONSE)
    return has_data


class BrokerConnection:
    """Runs an MQTT session in a thread, restarts it after each failure, and logs failures and recoveries.

    `purpose` completes the sentence "rtdic keeps trying to ...", for example "publish". A session reports a
    failure by raising `OutageError`, whose text completes the sentence "The MQTT broker at HOST:PORT ...".
    It must return soon after `close_requested` is set.
    """

    def __init__(self, settings: Mqtt, purpose: str) -> None:
        self._host, self._port = settings.address
        self._purpose = purpose
        self._display_name = f"The MQTT broker at {self._host}:{self._port}"
        self._username = os.environ.get(USERNAME_VARIABLE) or None
        self._password = os.environ.get(PASSWORD_VARIABLE) or None
        if self._password and not self._username:
            raise InputError(f"{PASSWORD_VARIABLE} is set, but {USERNAME_VARIABLE} is not.")
        if self._username and not (settings.is_encrypted or settings.is_loopback):
            raise InputError(
                f"The MQTT login would be sent to {settings.host} unencrypted. "
                f"Remove mqtt.tls = false, or unset {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}."
            )
        self._tls_context = _create_tls_context(settings) if settings.is_encrypted else None
        self._reported_problems: set[str] = set()
        self._retry_delay = _MIN_RETRY_DELAY
        self.close_requested = threading.Event()

    def start_sessions(self, session: Callable[[], None]) -> None:
        """Call `session` repeatedly in a new thread, until `close` is called."""
        self._thread = threading.Thread(target=self._run_sessions, args=[session], name="mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.close_requested.set()
        self._thread.join(_CLOSE_TIMEOUT)

    def _run_sessions(self, session: Callable[[], None]) -> None:
        while not self.close_requested.is_set():
            try:
                session()
            except OutageError as outage:
                if not self.close_requested.is_set():
                    self.report_problem(str(outage))
                self.close_requested.wait(self._retry_delay)
                self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_DELAY)

    def report_problem(self, problem: str) -> None:
        """Log `problem` as a warning, unless it has been logged since the last `report_success`."""
        if problem not in self._reported_problems:
            self._reported_problems.add(problem)
            _log.warning("%s %s. rtdic keeps trying to %s.", self._display_name, problem, self._purpose)

    def report_success(self) -> None:
        """Log the recovery from any reported problem, and reset the retry delay."""
        if self._reported_problems:
            _log.info("%s now lets rtdic %s.", self._display_name, self._purpose)
        self._reported_problems.clear()
        self._retry_delay = _MIN_RETRY_DELAY

    @contextmanager
    def open_client(self, client_id: str, will: tuple[str, str] | None = None) -> Iterator[Client]:
        """Yield a client that is connected and logged in. Pass it to `process_network_events` regularly.

        `will` is a topic and a payload. The broker publishes it on any disconnection, including a normal one.
        """
        client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
        client.connect_timeout = _CONNECT_TIMEOUT
        client.username_pw_set(self._username, self._password)
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        disconnect_reason = None
        if will:
            client.will_set(*will)
            disconnect_reason = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
        try:
            self._connect_client(client)
            self._wait_for_login(client)
            yield client
        finally:
            client.disconnect(disconnect_reason)
            if client_socket := _get_socket(client):
                client_socket.close()

    def _connect_client(self, client: Client) -> None:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.MaximumPacketSize = _MAX_INCOMING_PACKET_BYTES
        try:
            client.connect(self._host, self._port, _KEEP_ALIVE, clean_start=True, properties=properties)
        except ssl.SSLCertVerificationError as error:
            reason = error.verify_message.rstrip(".")
            raise OutageError(
                f"has a certificate that is not trusted: {reason}. Check ca_file and host"
            ) from None
        except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
            raise OutageError(_CLOSED_BEFORE_LOGIN) from None
        except socket.gaierror:
            raise OutageError("has a name that cannot be looked up") from None
        except OSError:
            raise OutageError(_NO_RESPONSE) from None
        if client_socket := _get_socket(client):
            client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def _wait_for_login(self, client: Client) -> None:
        replies: list[ReasonCode] = []
        client.on_connect = lambda _client, _data, _flags, reason, _properties: replies.append(reason)
        start_time = time.monotonic()
        deadline = start_time + _CONNECT_TIMEOUT
        try:
            while not replies and time.monotonic() < deadline and not self.close_requested.is_set():
                process_network_events(client, _LOGIN_POLL_INTERVAL)
        except OutageError:
            # After the keep-alive interval, paho itself closes a connection that has had no reply.
            if not replies and time.monotonic() - start_time < _KEEP_ALIVE:
                raise OutageError(_CLOSED_BEFORE_LOGIN) from None
        if not replies:
            raise OutageError(_NO_RESPONSE)
        reply = replies[0]
        if reply in ("Not authorized", "Bad user name or password"):
            raise OutageError(f"rejects the login. Check {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}")
        if reply.is_failure:
            raise OutageError(f"rejects an MQTT 5 connection: {reply}")
