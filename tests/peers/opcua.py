"""node-opcua, an OPC UA client that shares no code with asyncua."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.support import find_program, skip_or_fail

CLIENT_DIRECTORY = Path(__file__).with_name("opcua_client")


class RequestError(Exception):
    """The server rejected the request or did not respond."""


class Reading(NamedTuple):
    value: Any
    status: str
    time: float | None


class Client:
    """Nodes are named by their string ids, such as "Signals/gauge/strain", or by OPC UA's own numbers."""

    def __init__(self, process, responses):
        self._process = process
        self._responses = responses
        self._port = None

    def send_request(self, action, timeout=20, **parameters):
        """Run an action of client.js, and return its result."""
        print(
            json.dumps(parameters | {"action": action, "timeout": timeout}),
            file=self._process.stdin,
            flush=True,
        )
        response = json.loads(self._responses.readline())
        if "error" in response:
            raise RequestError(response["error"])
        return response["result"]

    def connect(self, port, timeout=20, mode="None", policy="None", **login):
        """Open a session, and return its authentication token."""
        self._port = None
        self.send_request("open", timeout, port=port, mode=mode, policy=policy)
        token = self.send_request("login", timeout, **login)
        self._port = port
        return token

    def read(self, *names, timeout=20):
        """Read the nodes `names` in one Read request."""
        return [Reading(**reading) for reading in self.send_request("read", timeout, names=names)]

    def take_changes(self):
        """Return the latest reading of each node that the subscription has reported since the last call."""
        return {name: Reading(**reading) for name, reading in self.send_request("changes")}

    def read_health(self, port, timeout=0.5):
        """Return the Healthy value, or None if the server does not respond. Connects if necessary."""
        try:
            if self._port != port:
                self.connect(port, timeout)
            return self.read("Healthy", timeout=timeout)[0].value
        except RequestError:
            self._port = None
            return None


@contextmanager
def start_client():
    """Yield a client immediately. Its first response takes about 2 s, while Node loads."""
    if not (CLIENT_DIRECTORY / "node_modules").exists():
        skip_or_fail(f"node-opcua is not installed: run `npm install` in {CLIENT_DIRECTORY}")
    command = [find_program("node"), CLIENT_DIRECTORY / "client.js"]
    read_descriptor, write_descriptor = os.pipe()  # node-opcua logs to stdout
    with (
        tempfile.TemporaryDirectory() as home,
        os.fdopen(read_descriptor) as responses,
        subprocess.Popen(
            [*command, str(write_descriptor)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            pass_fds=[write_descriptor],
            env=os.environ | {"HOME": home, "XDG_CONFIG_HOME": home},  # its certificate directory
        ) as process,
    ):
        os.close(write_descriptor)
        try:
            yield Client(process, responses)
        finally:
            process.kill()
