"""Runs the workers, and the roles that hold cameras, as Ray actors. The other roles stay on this host.

Ray takes a minute to notice a lost network link, so it only schedules and starts processes. The supervisor
monitors them by their heartbeats, as it does on one host. Frames and fields never pass through Ray.
"""

import itertools
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import zmq

from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.messaging.endpoints import Endpoints, SecureEndpoint
from rtdic.messaging.keys import KeyPair
from rtdic.pipeline.launchers.actor import Actor, ActorIdentity
from rtdic.pipeline.launchers.input_transfer import read_input_files
from rtdic.pipeline.launchers.key_exchange import KeyServer
from rtdic.pipeline.launchers.launcher import (
    PROCESS_ENVIRONMENT,
    SHUTDOWN_TIMEOUT,
    STOP_SIGNALS,
    ProcessLocation,
)
from rtdic.pipeline.launchers.local import LocalLauncher
from rtdic.pipeline.role import Role

_NODE_EXCLUSION_TIME = 90.0  # s without new workers on an unresponsive node. By then Ray knows if it is dead
_HEAD_CONNECT_TIMEOUT = 2.0  # s
_NODE_RESOURCE_SHARE = 1e-3  # of the node's own resource, of which Ray gives each node 1. It pins an actor
# At Ray's default niceness of 15, any other program takes the CPU from an actor.
_ACTOR_ENVIRONMENT = PROCESS_ENVIRONMENT | {"RAY_worker_niceness": "0"}
_CAMERA_ROLES = ("acquisition", "thermography")


@dataclass
class _ActorState:
    handle: Any
    identity: ActorIdentity | None = None
    """None until Ray has started the actor."""
    exit_code: int | None = None
    has_exited: threading.Event = field(default_factory=threading.Event)


class ClusterLauncher:
    def __init__(self, config: Config) -> None:
        assert config.cluster is not None
        own_host = config.cluster.host
        self._ray = _connect_to_ray(own_host, config.cluster.head_port)
        # One thread runs the role, and the other takes the request to stop it.
        self._actor_class = self._ray.remote(max_concurrency=2, max_restarts=0)(Actor)
        self._actors: dict[Role, _ActorState] = {}
        self._excluded_until: dict[str, float] = {}  # monotonic time, by node ID
        self._worker_count = sum(config.for_rig(rig).pipeline.workers for rig in range(config.rig_count))
        rig_hosts = [config.get_camera_host(rig) for rig in range(config.rig_count)]
        thermal_hosts = [config.get_camera_host(None)] if config.thermal else []
        self._check_hosts({*rig_hosts, *thermal_hosts})

        run_keys = KeyPair.generate()
        ports = itertools.count(config.cluster.port)

        def allocate_endpoint(host: str | None) -> SecureEndpoint:
            return SecureEndpoint.from_address(f"tcp://{host}:{next(ports)}", run_keys)

        self._context = zmq.Context()
        self._key_server = KeyServer(self._context, allocate_endpoint(own_host))
        self._local = LocalLauncher(config.rig_count)
        self.endpoints = _create_endpoints(self._local.endpoints, allocate_endpoint, own_host, rig_hosts)
        self._local.endpoints = self.endpoints

    def _check_hosts(self, hosts: set[str | None]) -> None:
        known_hosts = {node["NodeManagerAddress"] for node in self._ray.nodes() if node["Alive"]}
        if missing_hosts := hosts - known_hosts:
            self._ray.shutdown()
            raise InputError(
                f"Ray has no node at {missing_hosts.pop()}. "
                f"Its nodes are at {', '.join(sorted(known_hosts))}."
            )

    def start_process(self, role: Role, config: Config) -> None:
        if role.name not in ("worker", *_CAMERA_ROLES):
            self._local.start_process(role, config)
            return
        self.kill_process(role)
        if role.name in _CAMERA_ROLES:
            host = config.get_camera_host(role.rig if role.name == "acquisition" else None)
            options = {"num_cpus": 0, "resources": {f"node:{host}": _NODE_RESOURCE_SHARE}}
        else:
            options = self._get_worker_options()
        handle = self._actor_class.options(**options, runtime_env={"env_vars": _ACTOR_ENVIRONMENT}).remote()
        actor = _ActorState(handle)
        self._actors[role] = actor
        threading.Thread(target=self._run_actor, args=[actor, role, config], daemon=True).start()

    def _get_worker_options(self) -> dict[str, Any]:
        """Each worker gets a core if there are enough. Otherwise they share, and the run is slower."""
        nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        now = time.monotonic()
        usable_nodes = [node for node in nodes if self._excluded_until.get(node["NodeID"], 0) < now] or nodes
        has_enough_cores = sum(node["Resources"]["CPU"] for node in usable_nodes) >= self._worker_count
        label_selector = {}
        if usable_nodes and (usable_nodes != nodes or not has_enough_cores):
            node_ids = ",".join(node["NodeID"] for node in usable_nodes)
            label_selector = {"ray.io/node-id": f"in({node_ids})"}
        return {
            "num_cpus": 1 if has_enough_cores else 0,
            "label_selector": label_selector,
            "scheduling_strategy": "SPREAD",
        }

    def _run_actor(self, actor: _ActorState, role: Role, config: Config) -> None:
        """Run the role on `actor`, and wait for its exit code. Each actor has a thread for this."""
        try:
            identity: ActorIdentity = self._ray.get(actor.handle.get_identity.remote())
            actor.identity = identity
            with self._key_server.allow_client(identity.public_key):
                input_files = read_input_files(config) if role.name == "acquisition" else {}
                result = actor.handle.run_role.remote(
                    role, config, input_files, self.endpoints.replace_keys(None), self._key_server.address
                )
                actor.exit_code = self._ray.get(result)
        except Exception:  # Ray has many exception types for an actor that has died
            actor.exit_code = 1
        actor.has_exited.set()

    def kill_process(self, role: Role, is_unresponsive: bool = False) -> None:
        self._local.kill_process(role)
        actor = self._actors.pop(role, None)
        if actor is None:
            return
        if is_unresponsive and actor.identity:
            self._excluded_until[actor.identity.node_id] = time.monotonic() + _NODE_EXCLUSION_TIME
        self._ray.kill(actor.handle)

    def request_exit(self, role: Role) -> None:
        self._local.request_exit(role)
        actor = self._actors.get(role)
        if actor and actor.exit_code is None:
            actor.handle.stop_role.remote()

    def shut_down_processes(self, roles: Iterable[Role]) -> None:
        roles = list(roles)
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT
        camera_actors = [
            self._actors[role] for role in roles if role.name in _CAMERA_ROLES and role in self._actors
        ]
        for actor in camera_actors:
            actor.handle.stop_role.remote()
        self._local.shut_down_processes(roles)
        for actor in camera_actors:
            actor.has_exited.wait(deadline - time.monotonic())
        for role in roles:
            self.kill_process(role)

    def get_locations(self) -> dict[Role, ProcessLocation]:
        return self._local.get_locations() | {
            role: actor.identity.location
            for role, actor in self._actors.items()
            if actor.identity and actor.exit_code is None
        }

    def get_exit_codes(self) -> dict[Role, int | None]:
        return self._local.get_exit_codes() | {role: actor.exit_code for role, actor in self._actors.items()}

    def close(self) -> None:
        self.shut_down_processes(list(self._actors))
        self._local.close()
        self._context.term()
        self._ray.shutdown()


def _create_endpoints(
    local: Endpoints,
    allocate_endpoint: Callable[[str | None], SecureEndpoint],
    own_host: str,
    rig_hosts: list[str | None],
) -> Endpoints:
    """Give a TCP port to each endpoint that an actor uses. Firewall rules depend on the order."""
    return Endpoints(
        events=allocate_endpoint(own_host),
        requests=allocate_endpoint(own_host),
        bands=allocate_endpoint(own_host),
        thermal=allocate_endpoint(own_host),
        recorder=allocate_endpoint(own_host),
        dashboard_images=allocate_endpoint(own_host),
        frames=tuple(map(allocate_endpoint, rig_hosts)),
        monitor=local.monitor,
        preview=local.preview,
        dashboard=local.dashboard,
    )


def _connect_to_ray(host: str, port: int) -> Any:
    """Return the `ray` module. The head node must be on this host, as Ray ends a program that loses it."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError(
            "[cluster] needs Ray. Install rtdic with its extra: pip install '.[cluster]'"
        ) from None
    signal_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in STOP_SIGNALS}
    try:
        # Ray itself would retry for minutes.
        socket.create_connection((host, port), timeout=_HEAD_CONNECT_TIMEOUT).close()
        ray.init(f"{host}:{port}", _node_ip_address=host, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot join Ray at {host}:{port} ({cause}). Start its head there, with a token."
        ) from None
    finally:
        for signal_number, handler in signal_handlers.items():
            with suppress(ValueError):  # outside the main thread, Ray has replaced no handler
                signal.signal(signal_number, handler)
    # Ray would print its own errors among the lines of the log. It has no public setting against that.
    ray._private.worker._worker_logs_enabled = False
    return ray
