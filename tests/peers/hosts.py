"""A Ray cluster whose hosts are network namespaces on one switch, with no route out."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from rtdic import compiled

RAY_COMMAND = str(Path(sys.executable).with_name("ray"))
HEAD_PORT = 6379
NODE_START_TIMEOUT = 300  # s


def run_ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class NamespaceCluster:
    """`core_counts` has an entry for each host, by name. The first is Ray's head.

    The other hosts cannot see `private_directory`.
    """

    def __init__(self, core_counts, private_directory):
        self._core_counts = core_counts
        self._private_directory = private_directory
        self._prefix = f"rtdic{secrets.token_hex(3)}"  # also the name of the switch's namespace
        self._head = next(iter(core_counts))
        self._start_commands = []
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(core_counts, 1)}

    def __enter__(self):
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, as it holds Unix sockets
        # Without this file, Ray queries the cloud providers' metadata services.
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")
        (self._home / "t").mkdir()
        self._environment = os.environ | {
            "HOME": str(self._home),
            "NUMBA_CACHE_DIR": str(compiled.CACHE_DIRECTORY.parent),
            "RAY_TMPDIR": str(self._home / "t"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        try:
            self._create_network()
            self._start_nodes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in (*self._core_counts, ""):
            with suppress(subprocess.CalledProcessError):
                self.kill_host(host)
                run_ip("netns", "delete", self._prefix + host)
        for process in self._start_commands:
            process.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def start_process(self, host, command, **options):
        return subprocess.Popen(
            ["ip", "netns", "exec", self._prefix + host, *map(str, command)],
            env=self._environment,
            text=True,
            **options,
        )

    def disconnect_host(self, host):
        """The port is disabled at the switch, so the host's own link stays up."""
        run_ip("-n", self._prefix, "link", "set", host, "nomaster")

    def connect_host(self, host):
        run_ip("-n", self._prefix, "link", "set", host, "master", "switch", "up")

    def kill_host(self, host):
        """Kill every process in the host's namespace."""
        while pids := run_ip("netns", "pids", self._prefix + host).split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.02)

    def _create_network(self):
        switch = self._prefix
        run_ip("netns", "add", switch)
        run_ip("-n", switch, "link", "add", "switch", "up", "type", "bridge")
        for host, address in self.addresses.items():
            namespace = self._prefix + host
            run_ip("netns", "add", namespace)
            run_ip("-n", switch, "link", "add", host, "type", "veth", "peer", "eth0", "netns", namespace)
            self.connect_host(host)
            run_ip("-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                run_ip("-n", namespace, "link", "set", device, "up")
            assert "default" not in run_ip("-n", namespace, "route")

    def _start_nodes(self):
        for host in self._core_counts:
            with (self._home / f"{host}.log").open("w") as log:
                process = self.start_process(host, self._get_node_command(host), stdout=log, stderr=log)
            self._start_commands.append(process)
        for host, process in zip(self._core_counts, self._start_commands, strict=True):
            assert process.wait(NODE_START_TIMEOUT) == 0, (self._home / f"{host}.log").read_text()

    def _get_node_command(self, host):
        command = [
            RAY_COMMAND,
            "start",
            "--disable-usage-stats",
            f"--num-cpus={self._core_counts[host]}",
            "--num-gpus=0",
            f"--node-ip-address={self.addresses[host]}",
            "--object-store-memory=80000000",
        ]
        if host == self._head:
            return [*command, "--head", f"--port={HEAD_PORT}", "--include-dashboard=false"]
        hide_directories = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$RAY_TMPDIR" && exec "$@"'
        head_address = f"--address={self.addresses[self._head]}:{HEAD_PORT}"
        return ["sh", "-c", hide_directories, str(self._private_directory), *command, head_address]
