"""The Ray actor that runs one role on a host of the cluster."""

import os
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import zmq

from rtdic.config.settings import Config
from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.keys import KeyPair
from rtdic.pipeline.launchers.input_transfer import InputFiles, write_input_files
from rtdic.pipeline.launchers.key_exchange import KeyClient, KeyServerAddress
from rtdic.pipeline.launchers.launcher import SHUTDOWN_TIMEOUT, ProcessLocation
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.runner import run_process
from rtdic.pipeline.role import Role


class ActorIdentity(NamedTuple):
    public_key: bytes
    node_id: str
    location: ProcessLocation


class Actor:
    """It exits when it loses the supervisor, before its replacement starts, so a role never runs twice."""

    def __init__(self) -> None:
        self._keys = KeyPair.generate()
        self._context = zmq.Context()
        self._termination_lock = threading.Lock()
        self._is_disconnected = False

    def get_identity(self) -> ActorIdentity:
        import ray

        location = ProcessLocation(os.getpid(), ray.util.get_node_ip_address())
        return ActorIdentity(self._keys.public, ray.get_runtime_context().get_node_id(), location)

    def run_role(
        self,
        role: Role,
        config: Config,
        input_files: InputFiles,
        endpoints_without_keys: Endpoints,
        key_server: KeyServerAddress,
    ) -> int:
        """Return the exit code.

        It is 1 after a disconnection. Ray may survive one, and it must not look like a normal end.
        """
        self._key_client = KeyClient(key_server, self._keys, self._handle_disconnect)
        endpoints = endpoints_without_keys.replace_keys(self._key_client.fetch_run_keys())
        with tempfile.TemporaryDirectory(prefix="rtdic-") as directory:
            config = write_input_files(config, input_files, Path(directory))
            run_process(ProcessContext(role, config, endpoints, self._context))
        self.stop_role()
        return 1 if self._is_disconnected else 0

    def stop_role(self) -> None:
        """Interrupt the role if it is still running, and wait until its last messages are sent."""
        if self._termination_lock.acquire(blocking=False):
            self._context.term()

    def _handle_disconnect(self) -> None:
        self._is_disconnected = True
        threading.Timer(SHUTDOWN_TIMEOUT, os._exit, [1]).start()
        self.stop_role()
