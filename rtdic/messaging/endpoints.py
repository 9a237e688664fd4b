"""The ZeroMQ addresses of a run's sockets, and the CURVE keys that protect them."""

import ipaddress
import socket
import sys
import tempfile
from collections.abc import Callable, Container
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import zmq

from rtdic.messaging.keys import KeyPair

_MAX_SOCKET_NAME_BYTES = 24  # of a socket file in the run's directory, including that of the fork server


class SecureEndpoint(str):
    """An address whose sockets use CURVE. It prints as the address alone, and is pickled with its keys."""

    key_pair: KeyPair
    """The keys of the local socket."""
    server_key: bytes
    """The public key that a connecting socket requires of the server."""
    allowed_keys: Container[bytes]
    """The public keys of the clients that a binding socket accepts."""

    @classmethod
    def from_address(
        cls,
        address: str,
        key_pair: KeyPair,
        server_key: bytes | None = None,
        allowed_keys: Container[bytes] | None = None,
    ) -> Self:
        """By default, the server and all its clients share `key_pair`."""
        endpoint = cls(address)
        endpoint.key_pair = key_pair
        endpoint.server_key = server_key or key_pair.public
        endpoint.allowed_keys = {key_pair.public} if allowed_keys is None else allowed_keys
        return endpoint


def is_local_address(address: str) -> bool:
    """Whether `address` is an in-process, Unix-socket or loopback address."""
    scheme, _, location = address.partition("://")
    host = location.rpartition(":")[0].strip("[]")
    if scheme in ("ipc", "inproc") or host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Endpoints:
    """The addresses at which the processes of one run communicate."""

    frames: tuple[str, ...]
    """For each rig: its acquisition process sends frames to its workers, and receives commands."""
    bands: str
    """The collector receives the workers' results."""
    thermal: str
    """The collector receives the images of a thermal camera."""
    recorder: str
    """The recorder receives fields, images and events."""
    monitor: str
    """The monitor receives the summary of each field, and the supervisor's messages."""
    preview: str
    """During setup, the preview process receives commands."""
    dashboard: str
    """The dashboard receives the supervisor's messages."""
    dashboard_images: str
    """While a browser is connected, the dashboard subscribes to images and their fields."""
    events: str
    """The supervisor receives the reports of all processes."""
    requests: str
    """The supervisor answers the requests of processes (startup state) and of users (status, commands)."""

    @classmethod
    def _build(cls, make_address: Callable[[str], str], rig_count: int) -> "Endpoints":
        """`make_address` returns a new address for the socket with the given name."""
        return cls(
            frames=tuple(make_address(f"frames{rig_index}") for rig_index in range(rig_count)),
            bands=make_address("bands"),
            thermal=make_address("thermal"),
            recorder=make_address("recorder"),
            monitor=make_address("monitor"),
            preview=make_address("preview"),
            dashboard=make_address("dashboard"),
            dashboard_images=make_address("images"),
            events=make_address("events"),
            requests=make_address("requests"),
        )

    @classmethod
    def create_on_loopback(cls, rig_count: int = 1) -> "Endpoints":
        """Use free loopback TCP ports. Any local user can connect to those, so they get a new CURVE key."""
        with ExitStack() as stack:

            def reserve_port(_name: str) -> str:
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                return f"tcp://127.0.0.1:{listener.getsockname()[1]}"

            return cls._build(reserve_port, rig_count).replace_keys(KeyPair.generate())

    @classmethod
    def create_local(cls, directory: Path, rig_count: int = 1) -> "Endpoints":
        """Use Unix sockets in `directory` if possible, and otherwise loopback TCP.

        Unix sockets are faster than TCP, and the directory's permissions control access to them.
        """
        if _supports_unix_sockets(directory):
            return cls._build(lambda name: f"ipc://{directory / name}", rig_count)
        return cls.create_on_loopback(rig_count)

    def replace_keys(self, key_pair: KeyPair | None) -> "Endpoints":
        """Return a copy whose TCP addresses use `key_pair`. If it is None, the copy has no keys."""

        def convert_address(address: str) -> str:
            if key_pair and address.startswith("tcp:"):
                return SecureEndpoint.from_address(str(address), key_pair)
            return str(address)

        return Endpoints(
            frames=tuple(map(convert_address, self.frames)),
            bands=convert_address(self.bands),
            thermal=convert_address(self.thermal),
            recorder=convert_address(self.recorder),
            monitor=convert_address(self.monitor),
            preview=convert_address(self.preview),
            dashboard=convert_address(self.dashboard),
            dashboard_images=convert_address(self.dashboard_images),
            events=convert_address(self.events),
            requests=convert_address(self.requests),
        )


def _supports_unix_sockets(directory: Path) -> bool:
    return sys.platform != "win32" and len(bytes(directory)) + _MAX_SOCKET_NAME_BYTES <= zmq.IPC_PATH_MAX_LEN


def make_private_directory() -> Path:
    """Create a temporary directory that only the current user can access.

    It is under `/tmp` if the default location would make the paths of Unix sockets too long.
    """
    directory = Path(tempfile.mkdtemp(prefix="rtdic-"))
    if not _supports_unix_sockets(directory) and _supports_unix_sockets(Path("/tmp", directory.name)):
        with suppress(OSError):
            short_directory = Path(tempfile.mkdtemp(prefix="rtdic-", dir="/tmp"))
            directory.rmdir()
            return short_directory
    return directory
