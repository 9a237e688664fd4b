"""A mosquitto broker on loopback, read by mosquitto_sub and written by mosquitto_pub."""

import getpass
import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack

from tests.support import find_program
from tools.benchmarks.pipeline import find_free_port


def wait_until(condition, timeout=10):
    """Return the first true result of `condition`. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} s."
        time.sleep(0.01)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _reject_constant(constant):
    raise ValueError(f"{constant} is not JSON")


class Subscriber:
    """Stores all messages under `prefix` in a background thread."""

    def __init__(self, command, prefix):
        self._prefix = prefix
        self._messages = []
        self.is_ready = False
        self.process = subprocess.Popen(
            [*command, "-t", f"{prefix}/#", "-t", "ready", "-F", "%t %p"], stdout=subprocess.PIPE, text=True
        )
        self._thread = threading.Thread(target=self._read_messages, daemon=True)
        self._thread.start()

    def _read_messages(self):
        for line in self.process.stdout:
            self.is_ready = True
            self._messages.append(line.partition(" ")[::2])

    def _decode_messages(self, subtopic, messages):
        expected = f"{self._prefix}/{subtopic}"
        return (
            json.loads(text, parse_constant=_reject_constant) for topic, text in messages if topic == expected
        )

    def get_messages(self, subtopic):
        """Return the messages received on `subtopic`: "health", "alarms", "values" or "events"."""
        return list(self._decode_messages(subtopic, self._messages))

    def get_latest(self, subtopic):
        return next(self._decode_messages(subtopic, reversed(self._messages)), {})

    def is_healthy(self):
        """Apply the rule in docs/reference/mqtt.md."""
        health = self.get_latest("health")
        return bool(health) and health["healthy"] and time.time() < health["valid_until"]

    def wait_for_value(self, source, name):
        return wait_until(lambda: self.get_latest("values"))["values"][source][name]

    def wait_for_alarm(self, name):
        return wait_until(lambda: self.get_latest("alarms"))["alarms"][name]

    def close(self):
        self.process.kill()
        self._thread.join()
        self.process.communicate()


class Mosquitto(ExitStack):
    """`port` is anonymous. `secure_options` are mosquitto.conf lines for a listener on `secure_port`."""

    def __init__(self, directory, *secure_options):
        super().__init__()
        self.port = find_free_port()
        self.secure_port = find_free_port()
        self.log = directory / "mosquitto.log"
        self._config = directory / "mosquitto.conf"
        lines = [
            f"user {getpass.getuser()}",
            "per_listener_settings true",
            "persistence true",
            f"persistence_location {directory}/",
            "set_tcp_nodelay true",
            *([f"listener {self.secure_port} 127.0.0.1", *secure_options] if secure_options else []),
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
        ]
        self._config.write_text("\n".join(lines) + "\n")
        self.start()
        self.callback(self.stop)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [find_program("mosquitto"), "-c", self._config], stdout=log, stderr=log
            )
        wait_until(lambda: is_listening(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def _get_client_command(self, name):
        return [find_program(name), "-h", "127.0.0.1", "-p", str(self.port), "-V", "5"]

    def publish(self, topic, payload, *options):
        """The options are mosquitto_pub's, and by default the payload is one message."""
        command = [*self._get_client_command("mosquitto_pub"), "-t", topic, *options]
        if "-l" not in options:
            command.append("-s")
        subprocess.run(command, input=payload, text=True, check=True, timeout=10)

    def subscribe(self, prefix="rtdic"):
        subscriber = Subscriber(self._get_client_command("mosquitto_sub"), prefix)
        self.callback(subscriber.close)
        wait_until(lambda: self.publish("ready", "?") or subscriber.is_ready)
        return subscriber
