"""The socket that receives the stream of fields, validates its messages and diagnoses connection failures."""

import logging
import math
import time
from contextlib import suppress
from typing import NamedTuple

import msgpack
import zmq
from zmq.utils.monitor import recv_monitor_message

from rtdic.errors import InputError, RtdicError
from rtdic.field import TimedField
from rtdic.messaging.curve import attach_monitor
from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.fields import decode_field
from rtdic.messaging.messages import MESSAGE_FORMAT_VERSION, Message
from rtdic.messaging.sockets import MessageSocket

_HANDSHAKE_POLL_INTERVAL = 0.1  # s
# Empirical. A publisher that exits during a handshake causes fewer disconnections than this.
_DISCONNECTS_BEFORE_WARNING = 5
_HANDSHAKE_FAILURE_EVENTS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)

_log = logging.getLogger(__name__)


class _RunEnd(NamedTuple):
    error: str | None
    """None if the run ended normally."""


class Subscriber(MessageSocket):
    """A SUB socket for the stream at `endpoint`. The caller connects it and subscribes."""

    def __init__(self, endpoint: str, queue_size: int) -> None:
        super().__init__(zmq.Context.instance(), zmq.SUB, queue_size, validate=_validate_end_message)
        self._endpoint = endpoint
        self._disconnect_count = 0
        self._event_socket = self.socket.context.socket(zmq.PAIR)
        attach_monitor(self.socket, _HANDSHAKE_FAILURE_EVENTS, self._event_socket)

    def close(self) -> None:
        with suppress(zmq.ZMQError):  # the calling program may have terminated the shared context
            self.socket.disable_monitor()
        self._event_socket.close(linger=0)
        self.socket.close(linger=0)

    def receive_field(self, timeout: float | None) -> TimedField | None:
        """Return the next field, or None at the normal end of the run. See `subscribe` for the errors."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            remaining_time = max(deadline - time.monotonic(), 0)
            if self.poll(min(remaining_time, _HANDSHAKE_POLL_INTERVAL)):
                match self._decode_message(self.receive()):
                    case TimedField() as field:
                        return field
                    case _RunEnd(error) if error:
                        raise RtdicError(f"The run failed. {error}")
                    case _RunEnd():
                        return None
            else:
                self._check_handshake_failures()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"No field came from {self._endpoint} for {timeout:g} s.")

    def _decode_message(self, message: Message) -> TimedField | _RunEnd | None:
        """Return None for an invalid field, which is counted, and for an unknown kind, which is skipped."""
        if message.kind == "end":
            return _RunEnd(message.values["error"])
        if message.kind == "field":
            field = _decode_complete_field(message)
            if field is None:
                self.count_dropped_message("was an incomplete or inconsistent field")
            return field
        return None

    def _check_handshake_failures(self) -> None:
        """Raise `RtdicError` if the keys were refused, and warn about repeated disconnections."""
        endpoint = self._endpoint
        has_keys = isinstance(endpoint, SecureEndpoint)
        while self._event_socket.poll(0):
            event = recv_monitor_message(self._event_socket)["event"]
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise RtdicError(
                    f"{endpoint} refused this key. Add its public file to stream.allowed on the publisher."
                )
            if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                problem = "uses no keys. Omit key and server_key" if has_keys else "needs key and server_key"
                raise RtdicError(f"The stream at {endpoint} {problem}.")
            self._disconnect_count += 1
            # This is only a warning, because a tunnel also disconnects until the publisher has started.
            if self._disconnect_count == _DISCONNECTS_BEFORE_WARNING:
                advice = (
                    "server_key is the publisher's public key" if has_keys else "it needs key and server_key"
                )
                _log.warning("%s repeatedly closes the connection. Check whether %s.", endpoint, advice)

    def _handle_malformed_message(self, header: memoryview) -> None:
        """Raise `InputError` if the stream has a newer format, because no later message would be readable."""
        version = None
        with suppress(ValueError, TypeError, LookupError):
            version = msgpack.unpackb(header)["version"]
        if isinstance(version, int) and version > MESSAGE_FORMAT_VERSION:
            raise InputError(
                f"The stream has format version {version}, and this rtdic reads {MESSAGE_FORMAT_VERSION}. "
                "Upgrade rtdic."
            ) from None
        super()._handle_malformed_message(header)


def _validate_end_message(message: Message) -> None:
    if message.kind != "end":
        return
    if "error" not in message.values or not isinstance(message.values["error"], str | None):
        raise ValueError("an end message needs the key 'error', with a string or None")


def _decode_complete_field(message: Message) -> TimedField | None:
    """Return None if a value is missing or has the wrong type, or if the arrays differ in length."""
    try:
        field = decode_field(message.values)
        arrays = [field.points, field.position, field.displacement, field.sigma, field.zncc, field.status]
        if field.strain:
            arrays += [field.strain.tensor, field.strain.sigma]
        lengths = {array.shape[0] for array in arrays}
    except (ValueError, AttributeError, LookupError, TypeError):
        return None
    has_valid_stamp = isinstance(field.frame, int) and isinstance(field.time, int | float)
    return field if has_valid_stamp and len(lengths) == 1 else None
