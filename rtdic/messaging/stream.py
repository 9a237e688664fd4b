"""The stream of fields: the publisher's endpoint and keys, and the public `subscribe` function."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rtdic.errors import InputError
from rtdic.field import TimedField
from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.keys import (
    PUBLIC_KEY_SUFFIX,
    AllowedKeyFiles,
    list_certificates,
    read_key_pair,
    read_public_key,
)
from rtdic.messaging.subscriber import Subscriber

if TYPE_CHECKING:
    from rtdic.config.stream import Stream

STREAM_QUEUE_SIZE = 64
"""Fields queued for a subscriber, at each end. A slower subscriber misses fields and delays nothing."""


def make_publisher_endpoint(settings: "Stream") -> str:
    """Return the endpoint that the publisher binds, with its keys if `stream.key` is set."""
    if settings.key is None:
        return settings.endpoint
    return SecureEndpoint.from_address(
        settings.endpoint, read_key_pair(settings.key), allowed_keys=AllowedKeyFiles(tuple(settings.allowed))
    )


def check_stream_keys(settings: "Stream") -> None:
    """Raise `InputError` if a key file of the stream is invalid, or if no subscriber is allowed.

    Call this only before a run. During a run, even the last subscriber's key may be removed.
    """
    if settings.enabled and settings.key:
        read_key_pair(settings.key)
        allowed_public_keys = [read_public_key(file) for file in list_certificates(settings.allowed)]
        if not allowed_public_keys:
            raise InputError(
                f"stream.allowed holds no *{PUBLIC_KEY_SUFFIX} file. Copy a subscriber's public key there."
            )


def subscribe(
    endpoint: str = "tcp://127.0.0.1:5590",
    timeout: float | None = None,
    *,
    key: str | Path | None = None,
    server_key: str | Path | None = None,
) -> Iterator[TimedField]:
    """Receive the fields of a run as they are measured.

    The iterator connects when the first field is requested, waits for the publisher to start, and stops when
    the run ends. A malformed message is dropped with a logged warning.

    Parameters
    ----------
    endpoint : str
        The ZeroMQ address of the stream. An address that is not on loopback needs `key` and `server_key`.
    timeout : float, optional
        The maximum time to wait for each field, in seconds. If None, there is no limit. A run that is killed
        sends no end message, so only a timeout detects it.
    key : str or Path, optional
        The path of this subscriber's secret key file (`*.key_secret`), for a stream with keys.
    server_key : str or Path, optional
        The path of the publisher's public key file (`*.key`), for a stream with keys.

    Yields
    ------
    TimedField
        Each received field. A subscriber that is slower than the run misses fields.

    Raises
    ------
    TimeoutError
        If no field arrives for `timeout` seconds.
    InputError
        If the address or a key file is invalid, or the stream has a newer format version.
    RtdicError
        If the publisher refuses the subscriber, or the run ends with an error.
    """
    if key and server_key:
        own_keys = read_key_pair(Path(key).expanduser())
        server_public_key = read_public_key(Path(server_key).expanduser())
        endpoint = SecureEndpoint.from_address(endpoint, own_keys, server_public_key)
    elif key or server_key:
        raise InputError("Pass both key and server_key, or neither.")
    with closing(Subscriber(endpoint, STREAM_QUEUE_SIZE)) as subscriber:
        subscriber.connect(endpoint)
        subscriber.socket.subscribe(b"")
        while (field := subscriber.receive_field(timeout)) is not None:
            yield field
