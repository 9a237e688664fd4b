"""Runs roles as child processes on this host. None outlives the supervisor, even if that is killed."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from rtdic.config.settings import Config
from rtdic.messaging.endpoints import Endpoints, make_private_directory
from rtdic.pipeline.launchers.launcher import (
    PROCESS_ENVIRONMENT,
    SHUTDOWN_TIMEOUT,
    STOP_SIGNALS,
    ProcessLocation,
)
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.runner import run_process
from rtdic.pipeline.role import Role

PRELOADED_MODULES = ["rtdic.pipeline.preloaded"]
"""The fork server imports these. It ignores an `ImportError`, so a test checks the names."""
_USES_FORK_SERVER = sys.platform == "linux"
"""Forking from a server that has loaded the libraries saves about a second for each process."""
_ROLES_WITHOUT_CLEANUP = ("worker", "dashboard")


class _Child(NamedTuple):
    process: BaseProcess
    pipe: Connection
    """The writing end of its parent pipe. The child exits when this is written to or closed."""

    def request_exit(self) -> None:
        with suppress(OSError):
            self.pipe.send_bytes(b"")


class LocalLauncher:
    def __init__(self, rig_count: int = 1) -> None:
        self._socket_directory = make_private_directory()
        self.endpoints = Endpoints.create_local(self._socket_directory, rig_count)
        self._multiprocessing: Any = multiprocessing.get_context(
            "forkserver" if _USES_FORK_SERVER else "spawn"
        )
        if _USES_FORK_SERVER:
            self._multiprocessing.set_forkserver_preload(PRELOADED_MODULES)
            _set_fork_server_directory(self._socket_directory)
        self._children: dict[Role, _Child] = {}

    def start_process(self, role: Role, config: Config) -> None:
        self.kill_process(role)
        reading_end, writing_end = self._multiprocessing.Pipe(duplex=False)
        arguments = role, config, self.endpoints, reading_end, self._socket_directory
        process = self._multiprocessing.Process(target=_run_child, args=arguments, name=str(role))
        with reading_end, _add_process_environment(), _block_stop_signals():
            process.start()
        self._children[role] = _Child(process, writing_end)

    def kill_process(self, role: Role, is_unresponsive: bool = False) -> None:
        child = self._children.pop(role, None)
        if child is None:
            return
        child.request_exit()  # if the fork server was killed, only the pipe reaches the child
        child.process.kill()
        child.process.join()
        child.process.close()
        child.pipe.close()

    def request_exit(self, role: Role) -> None:
        if role in self._children:
            self._children[role].request_exit()

    def shut_down_processes(self, roles: Iterable[Role]) -> None:
        children = {role: self._children[role] for role in roles if role in self._children}
        for child in children.values():
            child.request_exit()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT
        for role, child in children.items():
            if role.name not in _ROLES_WITHOUT_CLEANUP:
                child.process.join(max(deadline - time.monotonic(), 0))
            self.kill_process(role)

    def get_locations(self) -> dict[Role, ProcessLocation]:
        return {
            role: ProcessLocation(child.process.pid)
            for role, child in self._children.items()
            if child.process.pid is not None and child.process.exitcode is None
        }

    def get_exit_codes(self) -> dict[Role, int | None]:
        return {role: child.process.exitcode for role, child in self._children.items()}

    def close(self) -> None:
        self.shut_down_processes(list(self._children))
        if _USES_FORK_SERVER:
            _stop_fork_server()
        shutil.rmtree(self._socket_directory, ignore_errors=True)


def _set_fork_server_directory(directory: Path) -> None:
    """Put the fork server's socket in `directory`, which is deleted even if the supervisor is killed.

    `multiprocessing` has no public way to do this.
    """
    multiprocessing.current_process()._config["tempdir"] = str(directory)  # type: ignore[attr-defined]


def _stop_fork_server() -> None:
    """Stop it before the directory of its socket is deleted. `multiprocessing` has no public way to."""
    with suppress(OSError):
        forkserver._forkserver._stop()  # type: ignore[attr-defined]


@contextmanager
def _add_process_environment() -> Iterator[None]:
    """Set the variables of `PROCESS_ENVIRONMENT` that the user has not set, for a child to inherit."""
    added_names = PROCESS_ENVIRONMENT.keys() - os.environ.keys()
    os.environ.update({name: PROCESS_ENVIRONMENT[name] for name in added_names})
    try:
        yield
    finally:
        for name in added_names:
            del os.environ[name]


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Ctrl-C reaches every process of a terminal, but only the supervisor may act on it.

    A child inherits the blocked signals, so none is delivered before the child has set them to be ignored.
    """
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # otherwise it starts with the first child, and unblocks the signals
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_child(
    role: Role, config: Config, endpoints: Endpoints, parent_pipe: Connection, socket_directory: Path
) -> None:
    """The entry point of a child process."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    context = zmq.Context()
    termination_lock = threading.Lock()

    def terminate_context() -> None:
        """Interrupt the role if it is still running, and wait until its last messages are sent."""
        if termination_lock.acquire(blocking=False):
            context.term()

    def watch_parent_pipe() -> None:
        try:
            parent_pipe.recv_bytes()
        except (EOFError, OSError):  # the supervisor was killed
            shutil.rmtree(socket_directory, ignore_errors=True)
        threading.Timer(SHUTDOWN_TIMEOUT, os._exit, [1]).start()
        terminate_context()

    process_context = ProcessContext(role, config, endpoints, context)
    threading.Thread(target=watch_parent_pipe, daemon=True).start()
    run_process(process_context)
    terminate_context()
