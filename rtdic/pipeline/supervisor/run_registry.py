"""The registry through which commands find the runs of this user on this host.

Each run has a file `running/PID.json` in the user's state directory. It holds a JSON array: the start time,
the PID, the request endpoint and, if that endpoint uses CURVE, its secret key.
"""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
import zmq

from rtdic.errors import InputError
from rtdic.messaging.endpoints import SecureEndpoint
from rtdic.messaging.keys import KeyPair, write_new_file

_PROBE_TIMEOUT = 0.2  # s


class RegisteredRun(NamedTuple):
    start_time: float
    pid: int
    request_endpoint: str


@contextmanager
def register_run(request_endpoint: str) -> Iterator[bool]:
    """Register this process. Yields whether its entry could be written."""
    path = _get_registry_directory() / f"{os.getpid()}.json"
    try:
        _write_entry(path, RegisteredRun(time.time(), os.getpid(), request_endpoint))
        is_registered = True
    except OSError:
        is_registered = False
    try:
        yield is_registered
    finally:
        with suppress(OSError):
            path.unlink()


def list_runs() -> list[RegisteredRun]:
    """Return the runs, newest first. Delete the entries of killed runs, which refuse connections."""
    active_runs = []
    for path in _get_registry_directory().glob("*.json"):
        try:
            run = _decode_entry(*json.loads(path.read_bytes()))
            _probe_endpoint(run.request_endpoint)
        except (OSError, ValueError, TypeError, zmq.ZMQError):
            with suppress(OSError):
                path.unlink()
        else:
            active_runs.append(run)
    return sorted(active_runs, reverse=True)


def find_run(pid: int | None, require_unique: bool) -> RegisteredRun:
    """Return the run with `pid`, or else the newest. With `require_unique`, several runs are an error."""
    matching_runs = [run for run in list_runs() if pid in (None, run.pid)]
    if not matching_runs:
        scope = f"with the pid {pid}" if pid else "here, for this user"
        raise InputError(f"rtdic is not running {scope}.")
    if require_unique and len(matching_runs) > 1:
        pids = ", ".join(str(run.pid) for run in matching_runs)
        raise InputError(f"Several runs are going. Choose one with --pid: {pids}.")
    return matching_runs[0]


def _get_registry_directory() -> Path:
    return platformdirs.user_state_path("rtdic") / "running"


def _write_entry(path: Path, run: RegisteredRun) -> None:
    entry = [run.start_time, run.pid, run.request_endpoint]
    if isinstance(run.request_endpoint, SecureEndpoint):
        entry.append(run.request_endpoint.key_pair.secret.decode())
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".part")
    temporary_path.unlink(missing_ok=True)
    write_new_file(temporary_path, json.dumps(entry).encode())
    temporary_path.replace(path)


def _decode_entry(start_time: float, pid: int, endpoint: str, secret_key: str | None = None) -> RegisteredRun:
    if secret_key:
        endpoint = SecureEndpoint.from_address(endpoint, KeyPair.from_secret(bytes(secret_key, "ascii")))
    return RegisteredRun(start_time, pid, endpoint)


def _probe_endpoint(endpoint: str) -> None:
    """Raise `OSError` if nothing listens there. A run that is too busy to accept counts as present."""
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    with (
        socket.socket(socket.AF_UNIX if scheme == "ipc" else socket.AF_INET) as probe,
        suppress(TimeoutError, BlockingIOError),
    ):
        probe.settimeout(_PROBE_TIMEOUT)
        probe.connect(address if scheme == "ipc" else (host, int(port)))
