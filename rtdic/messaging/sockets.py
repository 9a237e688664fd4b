"""ZeroMQ sockets that send and receive `Message` objects through bounded queues."""

import errno
import re
import time
from collections.abc import Callable

import zmq

from rtdic.errors import InputError, PortInUseError, RtdicError
from rtdic.messaging.curve import configure_client, configure_server
from rtdic.messaging.endpoints import SecureEndpoint, is_local_address
from rtdic.messaging.messages import MESSAGE_FORMAT_VERSION, Message, Values, pack_message, unpack_message
from rtdic.messaging.warning_counter import WarningCounter

Context = zmq.Context[zmq.Socket[bytes]]

_SEND_MORE = int(zmq.SNDMORE)  # an int, because operations on the enum are slow
_MAX_MESSAGE_BYTES = 2**30
_MAX_SUBSCRIBER_PART_BYTES = 1024  # large enough for the CURVE handshake
# Below this size, copying a part is faster than waiting for libzmq's I/O thread to release the buffer.
_MIN_ZERO_COPY_BYTES = 2**19

# These times are empirical.
_RECONNECT_INTERVAL_MS = 20
_PUBLISHER_LINGER_MS = 200  # finite, so that no subscriber can delay the end of a run
_REMOTE_CONNECT_TIMEOUT_MS = 2000
_KEEPALIVE_IDLE_S = 3
_KEEPALIVE_INTERVAL_S = 2


class MessageSocket:
    """A ZeroMQ socket for messages. It is not thread-safe.

    A received message that is malformed, too large or rejected by `validate` is discarded, and is counted in
    `dropped`.

    Parameters
    ----------
    context
        The context that owns the socket.
    socket_type
        A ZeroMQ socket type, such as `zmq.PULL`.
    queue_size
        The maximum number of queued messages for each peer, in each direction.
    routing_id
        The identity of this socket at a ROUTER peer. If None, the peer generates one.
    max_bytes
        The maximum total size of a received message.
    validate
        Called with each received message. It raises `ValueError` to reject the message.
    """

    def __init__(
        self,
        context: Context,
        socket_type: int,
        queue_size: int = 4,
        routing_id: bytes | None = None,
        *,
        max_bytes: int = _MAX_MESSAGE_BYTES,
        validate: Callable[[Message], None] | None = None,
    ) -> None:
        self._is_publisher = socket_type in (zmq.PUB, zmq.XPUB)
        self._is_router = socket_type == zmq.ROUTER
        self._max_bytes = max_bytes
        self._validate = validate
        self._address = ""
        self._next_message: Message | None = None
        self._last_sender = b""
        self.dropped = WarningCounter("Messages dropped")

        self.socket = context.socket(socket_type)
        self.socket.hwm = queue_size
        self.socket.reconnect_ivl = _RECONNECT_INTERVAL_MS
        self.socket.linger = _PUBLISHER_LINGER_MS if self._is_publisher else -1
        self.socket.copy_threshold = _MIN_ZERO_COPY_BYTES
        if routing_id is not None:
            self.socket.routing_id = routing_id
        if self._is_router:
            self.socket.router_mandatory = True  # block or raise, instead of silently dropping a message
            self.socket.router_handover = True  # a restarted peer takes over its routing ID

    def bind(self, endpoint: str) -> "MessageSocket":
        """Listen on `endpoint`, which must be a `SecureEndpoint` unless it is local. Returns `self`."""
        # If one part exceeds `maxmsgsize`, libzmq silently disconnects the peer, which then reconnects. The
        # limit is not set on a connecting socket, because that would not reconnect.
        self.socket.maxmsgsize = _MAX_SUBSCRIBER_PART_BYTES if self._is_publisher else 2 * _MAX_MESSAGE_BYTES
        self._configure_transport(endpoint, configure_server)
        try:
            self.socket.bind(endpoint)
        except zmq.ZMQError as error:
            if error.errno == errno.EADDRINUSE and endpoint.startswith("tcp:"):
                raise PortInUseError(int(endpoint.rpartition(":")[2])) from None
            raise InputError(f"Cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}.") from None
        return self

    def connect(self, endpoint: str) -> "MessageSocket":
        """Connect to `endpoint`, which must be a `SecureEndpoint` unless it is local. Returns `self`."""
        self._configure_transport(endpoint, configure_client)
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError:
            raise _make_address_error(endpoint) from None
        return self

    def _configure_transport(
        self, endpoint: str, configure_curve: Callable[[zmq.Socket[bytes], SecureEndpoint], None]
    ) -> None:
        if not re.fullmatch(r"(ipc|inproc)://.+|tcp://.+:(\d+|\*)", endpoint):
            raise _make_address_error(endpoint)
        is_remote = not is_local_address(endpoint)
        if isinstance(endpoint, SecureEndpoint):
            configure_curve(self.socket, endpoint)
        elif is_remote:
            raise InputError(
                f"{endpoint} is not on loopback, so it needs keys. Create them with `rtdic keys`."
            )
        if is_remote:
            # Without keep-alive, a peer that exits during a network outage would appear to stay connected.
            self.socket.tcp_keepalive = 1
            self.socket.tcp_keepalive_idle = _KEEPALIVE_IDLE_S
            self.socket.tcp_keepalive_intvl = _KEEPALIVE_INTERVAL_S
            self.socket.connect_timeout = _REMOTE_CONNECT_TIMEOUT_MS
        self.socket.ipv6 = endpoint.startswith("tcp://[")
        self._address = str(endpoint)

    def send(self, message: Message, peer: bytes | None = None, flags: int = 0) -> None:
        """Send `message`. Blocks while the queue is full, except on a PUB socket, which drops the message.

        On a ROUTER socket, `peer` is the routing ID of the recipient.
        """
        parts = pack_message(message)
        if peer is not None:
            parts.insert(0, peer)
        last_part = parts.pop()
        # `send_multipart` is not used, because its checks take longer than sending a small part.
        for part in parts:
            self.socket.send(part, flags | _SEND_MORE, copy=False)
        self.socket.send(last_part, flags, copy=False)

    def try_send(self, message: Message, peer: bytes | None = None) -> bool:
        """Send `message` without blocking. Returns False if the queue is full or `peer` is not connected."""
        try:
            self.send(message, peer, zmq.DONTWAIT)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True

    def poll(self, timeout: float | None = 0) -> bool:
        """Wait up to `timeout` seconds for a valid message, or without a limit if `timeout` is None.

        If this returns True, the next `receive` does not block. On a publisher, True means that a
        subscription has arrived, which the caller reads from `socket`.
        """
        start_time = time.monotonic()
        remaining_time = timeout
        while self._next_message is None:
            if not self.socket.poll(None if remaining_time is None else int(remaining_time * 1000)):
                return False
            if self._is_publisher:
                break
            self._next_message = self._read_message()
            if timeout:
                remaining_time = max(start_time + timeout - time.monotonic(), 0)
        return True

    def receive(self) -> Message:
        """Block until a valid message arrives, and return it."""
        message = self._next_message
        self._next_message = None
        while message is None:
            message = self._read_message()
        return message

    def receive_from(self) -> tuple[bytes, Message]:
        """Like `receive`, for a ROUTER socket. Returns the sender's routing ID and the message."""
        message = self.receive()
        return self._last_sender, message

    def count_dropped_message(self, reason: str) -> None:
        """Count a received message as dropped. `reason` is a predicate, such as "was malformed"."""
        self.dropped.increment(f"came through {self._address} and {reason}")

    def _read_message(self) -> Message | None:
        """Read one message from the socket. Returns None if it was dropped."""
        if self._is_router:
            self._last_sender = self.socket.recv()
        parts = []
        byte_count = 0
        while True:
            frame = self.socket.recv(copy=False)
            parts.append(frame.buffer)
            byte_count += len(frame)
            if not frame.more:
                break
        if byte_count > self._max_bytes:
            self.count_dropped_message(f"had more than {self._max_bytes:,} bytes")
            return None
        try:
            message = unpack_message(parts)
            if self._validate:
                self._validate(message)
        except (ValueError, OverflowError, MemoryError):
            self._handle_malformed_message(parts[0])
            return None
        return message

    def _handle_malformed_message(self, header: memoryview) -> None:
        """Count the message. The exception's text is not logged, because it may quote the sender's data."""
        self.count_dropped_message(f"was malformed, or not of format version {MESSAGE_FORMAT_VERSION}")


def _make_address_error(endpoint: str) -> InputError:
    return InputError(f"{endpoint!r} is not an address like tcp://127.0.0.1:5590.")


def send_request(endpoint: str, message: Message, timeout: float = 3.0) -> Values:
    """Send one request to the supervisor at `endpoint`, and return the values of its reply. Thread-safe.

    Raises `RtdicError` if no reply arrives within `timeout` seconds.
    """
    connection = MessageSocket(zmq.Context.instance(), zmq.DEALER)
    try:
        connection.connect(endpoint).send(message)
        if not connection.poll(timeout):
            raise RtdicError("The run does not answer.")
        return connection.receive().values
    finally:
        connection.socket.close(linger=0)
