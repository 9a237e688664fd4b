"""A run on simulated cameras at the demo's rate, with every link on and an independent peer at each."""

import json
import os
import signal
import time
from contextlib import ExitStack

import numpy as np

from rtdic.config.loading import load_config
from rtdic.config.sources import Simulator
from rtdic.integrations.registers import get_register_rows
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import send_request
from rtdic.pipeline.supervisor.run_registry import find_run
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows.signals import SignalCatalog
from tests.gentl.bench import BENCH_STATE, CameraBench
from tests.peers import modbus, opcua, prometheus
from tests.peers.mqtt import Mosquitto, wait_until
from tests.support import launch_run, make_calibration_json
from tools.benchmarks.pipeline import find_free_port

GAUGE_ENDPOINTS = np.array([[80.0, 128.0], [300.0, 128.0]])
INJECTED_FAULTS = [
    *(
        (role, signal_number)
        for role in ("worker", "collector", "acquisition")
        for signal_number in (signal.SIGKILL, signal.SIGSTOP)
    ),
    ("lens", None),
]


class Plant(ExitStack):
    """The run and its peers. The specimen is static, either unloaded or at full load."""

    def __init__(self, directory, producer):
        super().__init__()
        test = SimulatedTest(Simulator(width=384, height=256, cycle=2))
        self._scenes = [np.array([test.read(2 * n + loaded).images for n in range(8)]) for loaded in (0, 1)]
        reference, displacement = test.scene.compute_ground_truth(GAUGE_ENDPOINTS, 1.0)
        self.strain = (
            np.linalg.norm(np.diff(reference + displacement, axis=0))
            / np.linalg.norm(np.diff(reference, axis=0))
            - 1
        )
        os.environ["RTDIC_TEST_BENCH"] = str(directory)
        CameraBench(directory, self._scenes[0], 25)
        self._pixels = np.memmap(
            directory / "bench", np.uint8, offset=BENCH_STATE.itemsize, shape=self._scenes[0].shape
        )

        self.ports = ports = {name: find_free_port() for name in ("stream", "modbus", "opcua", "metrics")}
        with ExitStack() as peers:  # either may skip the test
            self.opcua = peers.enter_context(opcua.start_client())
            self.broker = peers.enter_context(Mosquitto(directory))
            self.subscriber = self.broker.subscribe()
            self.push(peers.pop_all())
        (directory / "calibration.json").write_text(make_calibration_json(test.scene.rig))
        start, end = GAUGE_ENDPOINTS.tolist()
        rig = directory / "rig.toml"
        rig.write_text(
            "".join(f"{name}.port = {port}\n" for name, port in ports.items())
            + f"""
            modbus.allow_acknowledge = true
            mqtt.port = {self.broker.port}
            geometry.calibration = "calibration.json"
            grid.roi = [48, 48, 336, 208]
            correlation = {{subset = 31, order = 2}}
            pipeline.workers = 2
            dashboard.enabled = false
            log.format = "json"
            gauges.length = {{kind = "extensometer", start = {start}, end = {end}}}
            channels.load = {{kind = "mqtt", topic = "plc/load", unit = "kN", scale = 1e-3, max_age = 600}}
            alarms.neck = {{field = "major", warning = 0.02, trip = 0.04}}
            [source]
            kind = "cameras"
            producers = '{producer}'
            left = "L100"
            right = "R200"
            trigger = "hardware"
            """
        )
        config = load_config(rig)
        self.rows = get_register_rows(config.modbus, SignalCatalog(config).all, ["neck"])
        self.process, self.stream = self.enter_context(
            launch_run(rig, ports["stream"], "--out", directory / "run.mcap")
        )
        self.callback(self.process.terminate)

    def set_specimen(self, loaded):
        self._pixels[:] = self._scenes[loaded]

    def get_status(self):
        return send_request(
            find_run(self.process.pid, require_unique=True).request_endpoint, Message("status", {})
        )

    def wait_for_health(self, expected, timeout=60):
        """Return the seconds until each link reported the health `expected`."""
        ports = self.ports
        start = time.monotonic()
        seconds = {}
        links = {
            "Modbus": lambda: modbus.read_health(ports["modbus"]),
            "OPC UA": lambda: self.opcua.read_health(ports["opcua"]),
            "MQTT": lambda: self.subscriber.get_latest("health").get("healthy"),
            "Prometheus": lambda: prometheus.read_health(ports["metrics"]),
        }

        def all_links_match():
            time.sleep(0.02)
            for name in links.keys() - seconds.keys():
                if links[name]() == expected:
                    seconds[name] = time.monotonic() - start
            return len(seconds) == len(links)

        wait_until(all_links_match, timeout)
        return seconds

    def inject_fault(self, role, signal_number):
        """Signal the process with `role`, or cover a lens. The specimen must be loaded.

        Return the maximum seconds that a link took to report the fault, and then the recovery.
        """
        if role == "lens":
            self._pixels[:, 1] = 12
        else:
            os.kill(
                next(process["pid"] for process in self.get_status()["processes"] if process["role"] == role),
                signal_number,
            )
        detection_times = self.wait_for_health(False)
        self.set_specimen(loaded=True)
        return max(detection_times.values()), max(self.wait_for_health(True).values())

    def stop_and_read_log(self):
        """Terminate the run, and return its log entries."""
        self.process.terminate()
        return [json.loads(line) for line in self.process.communicate(timeout=30)[0].splitlines()]
