"""CURVE encryption of ZeroMQ sockets, and authentication of clients by their public keys.

This module answers libzmq's authentication requests (ZAP, ZeroMQ RFC 27) itself. pyzmq's
`zmq.auth.thread.ThreadAuthenticator` is not used, for these reasons:

- It must be stopped before its context is terminated. Otherwise its ZAP socket stays open and `Context.term`
  blocks, or `Context.destroy` closes that socket while the thread uses it. Here the threads end with the
  context, so the owner of a context does not need to know whether any of its sockets uses CURVE.
- An exception in its key callback ends its thread, and no later client gets an answer.
- Its key callback does not get the client's address, which the warning about a refused client names.
"""

import errno
import secrets
import threading
from contextlib import suppress
from typing import NamedTuple

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.warning_counter import WarningCounter

Socket = zmq.Socket[bytes]

_ZAP_ADDRESS = "inproc://zeromq.zap.01"  # if no socket is bound here, libzmq accepts every client
_ZAP_ACCEPTED = b"200"
_ZAP_REFUSED = b"400"


class _AccessPolicy(NamedTuple):
    endpoint: SecureEndpoint
    refusals: WarningCounter

    def authorize_client(self, raw_key: bytes, host: str) -> bool:
        key = z85.encode(raw_key)
        if key in self.endpoint.allowed_keys:
            return True
        self.refusals.increment(f"came from {host} with the unknown public key {key.decode()}")
        return False


_policies_by_domain: dict[bytes, _AccessPolicy] = {}
"""Each server socket has its own ZAP domain."""


def configure_client(socket: Socket, endpoint: SecureEndpoint) -> None:
    """Enable CURVE on `socket`. Call this before connecting."""
    socket.curve_publickey = endpoint.key_pair.public
    socket.curve_secretkey = endpoint.key_pair.secret
    socket.curve_serverkey = endpoint.server_key


def configure_server(socket: Socket, endpoint: SecureEndpoint) -> None:
    """Enable CURVE and client authentication on `socket`. Call this before binding.

    The threads that this starts end when the socket's context is terminated.
    """
    _start_authenticator(socket.context)
    domain = secrets.token_hex(8).encode()
    _policies_by_domain[domain] = _AccessPolicy(endpoint, WarningCounter(f"Clients refused at {endpoint}"))
    socket.curve_server = True
    socket.curve_secretkey = endpoint.key_pair.secret
    socket.zap_domain = domain
    event_socket = _create_untracked_socket(socket.context, zmq.PAIR)
    attach_monitor(socket, zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_MONITOR_STOPPED, event_socket)
    threading.Thread(
        target=_count_handshake_failures, args=[event_socket, domain], name="handshakes", daemon=True
    ).start()


def attach_monitor(socket: Socket, event_mask: int, event_socket: Socket) -> None:
    """Send the events of `socket` that are in `event_mask` to `event_socket`, an unconnected PAIR socket."""
    address = f"inproc://{secrets.token_hex(8)}"
    event_socket.rcvhwm = 0  # unlimited, because a full queue would block all I/O of the context
    socket.monitor(address, event_mask)
    event_socket.connect(address)


def _create_untracked_socket(context: zmq.Context[Socket], socket_type: int) -> Socket:
    """Return a socket that `context.destroy` does not close, because another thread will be using it."""
    socket: Socket = zmq.Socket(context, socket_type)
    socket.linger = 0
    return socket


def _start_authenticator(context: zmq.Context[Socket]) -> None:
    """Start the one authenticator thread of `context`, unless it is already running."""
    zap_socket = _create_untracked_socket(context, zmq.REP)
    try:
        zap_socket.bind(_ZAP_ADDRESS)
    except zmq.ZMQError as error:
        zap_socket.close()
        if error.errno != errno.EADDRINUSE:
            raise
    else:
        threading.Thread(
            target=_answer_zap_requests, args=[zap_socket], name="authenticator", daemon=True
        ).start()


def _answer_zap_requests(zap_socket: Socket) -> None:
    with zap_socket, suppress(zmq.ContextTerminated):
        while True:
            version, request_id, domain, address, _, mechanism, *credentials = zap_socket.recv_multipart()
            status = _ZAP_REFUSED
            # If an error ended this thread, the ZAP socket would close and libzmq would accept every client.
            with suppress(Exception):
                policy = _policies_by_domain[domain]
                if mechanism == b"CURVE" and policy.authorize_client(credentials[0], address.decode()):
                    status = _ZAP_ACCEPTED
            zap_socket.send_multipart([version, request_id, status, b"", b"", b""])


def _count_handshake_failures(event_socket: Socket, domain: bytes) -> None:
    """Count the clients whose handshake fails before libzmq sends an authentication request."""
    with event_socket, suppress(zmq.ContextTerminated):
        while recv_monitor_message(event_socket)["event"] != zmq.EVENT_MONITOR_STOPPED:
            _policies_by_domain[domain].refusals.increment("had no keys, or the wrong key for this server")
    del _policies_by_domain[domain]
