"""The connection over which a Ray actor gets the run's secret key, as Ray's own traffic is not encrypted.

The connection then stays open with heartbeats, so the actor notices when the supervisor is unreachable.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import zmq

from rtdic.messaging.curve import attach_monitor
from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.keys import KeyPair
from rtdic.messaging.sockets import Context, MessageSocket
from rtdic.pipeline.messages.base import Inbox
from rtdic.pipeline.messages.key_exchange import KEY_REPLIES, KEY_REQUESTS, KeyReply, KeyRequest

_HEARTBEAT_INTERVAL_MS = 300
_HEARTBEAT_TIMEOUT_MS = 1500  # an isolated actor must exit before the supervisor starts its replacement
_KEY_TIMEOUT = 20.0  # s
_MAX_REQUEST_BYTES = 1024  # a request has no values


class KeyServerAddress(NamedTuple):
    endpoint: str
    public_key: bytes


class KeyServer:
    """The supervisor's end. It serves in a thread until `context` is terminated."""

    def __init__(self, context: Context, endpoint: SecureEndpoint) -> None:
        """`endpoint` holds the run's key pair."""
        self._allowed_keys: set[bytes] = set()
        self.address = KeyServerAddress(str(endpoint), endpoint.key_pair.public)
        link = MessageSocket(context, zmq.ROUTER, max_bytes=_MAX_REQUEST_BYTES)
        link.socket.linger = 0
        link.bind(SecureEndpoint.from_address(endpoint, endpoint.key_pair, allowed_keys=self._allowed_keys))
        threading.Thread(target=_serve_key, args=[link, endpoint.key_pair], daemon=True).start()

    @contextmanager
    def allow_client(self, public_key: bytes) -> Iterator[None]:
        self._allowed_keys.add(public_key)
        try:
            yield
        finally:
            self._allowed_keys.discard(public_key)


def _serve_key(link: MessageSocket, run_keys: KeyPair) -> None:
    requests = Inbox(link, KEY_REQUESTS)
    with link.socket, suppress(zmq.ContextTerminated):
        while True:
            requests.receive()
            link.try_send(
                KeyReply(run_keys.secret).encode(), requests.sender
            )  # fails only if the actor is gone


class KeyClient:
    """An actor's end. `on_disconnect` is called once, in another thread, when the connection is lost."""

    def __init__(
        self, address: KeyServerAddress, own_keys: KeyPair, on_disconnect: Callable[[], None]
    ) -> None:
        context: Context = zmq.Context.instance()
        self._endpoint = SecureEndpoint.from_address(address.endpoint, own_keys, address.public_key)
        self._link = MessageSocket(context, zmq.DEALER)
        self._link.socket.heartbeat_ivl = _HEARTBEAT_INTERVAL_MS
        self._link.socket.heartbeat_timeout = _HEARTBEAT_TIMEOUT_MS
        disconnect_events = context.socket(zmq.PAIR)
        attach_monitor(self._link.socket, zmq.EVENT_DISCONNECTED, disconnect_events)

        def wait_for_disconnect() -> None:
            disconnect_events.recv_multipart()
            on_disconnect()

        threading.Thread(target=wait_for_disconnect, daemon=True).start()
        self._link.connect(self._endpoint)

    def fetch_run_keys(self) -> KeyPair:
        self._link.send(KeyRequest().encode())
        reply = Inbox(self._link, KEY_REPLIES).poll(_KEY_TIMEOUT)
        if reply is None:
            raise TimeoutError(f"The key server at {self._endpoint} did not answer in {_KEY_TIMEOUT:g} s.")
        return KeyPair.from_secret(reply.secret)
