"""Health, re-zeros and alarm states of real runs on a simulated camera, as Modbus reports them."""

import json
import os
import resource
import signal
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from rtdic.config.loading import load_config
from rtdic.config.sources import Simulator
from rtdic.errors import RtdicError
from rtdic.integrations.registers import get_register_rows
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import send_request
from rtdic.pipeline.state.files import load_state
from rtdic.pipeline.supervisor.run_registry import find_run
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows.signals import SignalCatalog
from tests.gentl.bench import BENCH_STATE
from tests.peers import modbus
from tests.peers.mqtt import wait_until
from tests.support import launch_run
from tools.benchmarks.pipeline import find_free_port

TIMEOUT = 90  # s
HEARTBEAT, HEALTH, PERMIT = range(3)  # register addresses
LATCHED = 5


class LiveRun:
    def __init__(self, directory, producer, make_bench):
        self._directory = directory
        self._producer = producer
        scene = SimulatedTest(Simulator(width=320, height=192, cycle=2))
        self._images = np.array([scene.read(2 * index).images for index in range(4)])
        make_bench(self._images, 10)
        self.pixels = np.memmap(
            directory / "bench", np.uint8, offset=BENCH_STATE.itemsize, shape=self._images.shape
        )
        self.state_directory = directory / "rig.state"

    @contextmanager
    def start(self, settings, *options):
        stream_port = find_free_port()
        self.port = find_free_port()
        path = self._directory / "rig.toml"
        path.write_text(
            f"""
            source = {{kind = "cameras", producers = '{self._producer}', left = "L100"}}
            dashboard.enabled = false
            metrics.enabled = false
            log.format = "json"
            stream.port = {stream_port}
            modbus.port = {self.port}
            health.timeout = {TIMEOUT}
            pipeline.workers = 1
            correlation = {{subset = 21, order = 1}}
            {settings}
            """
        )
        config = load_config(path)
        self._rows = get_register_rows(config.modbus, SignalCatalog(config).all, list(config.alarms))
        with launch_run(path, stream_port, *options) as (self.process, _):
            wait_until(lambda: modbus.read_health(self.port) or self.process.poll() is not None, TIMEOUT)
            assert self.process.poll() is None
            wait_until(lambda: self.request("status")["problem"] is None, TIMEOUT)
            yield
            self.process.terminate()
            output = self.process.communicate(timeout=TIMEOUT)[0]
            self.log = [json.loads(line) for line in output.splitlines()]
        (self._directory / "t").rmdir()

    def shift_specimen(self, pixel_count):
        self.pixels[:] = np.roll(self._images, pixel_count, axis=-1)

    def read_register(self, name):
        return modbus.read_value(self.port, self._rows, name)

    def read_header(self):
        with modbus.Client(self.port, timeout=TIMEOUT) as client:
            return client.read(0, 3)

    def wait_for_fields(self, field_count):
        """Return the permits that were read in that time."""
        headers = [self.read_header()]

        def has_advanced():
            headers.append(self.read_header())
            return headers[-1][HEARTBEAT] >= headers[0][HEARTBEAT] + field_count

        wait_until(has_advanced, TIMEOUT)
        return {header[PERMIT] for header in headers}

    def wait_for_value(self, name, expected):
        wait_until(lambda: self.read_register(name) == pytest.approx(expected, abs=0.1), TIMEOUT)

    def request(self, kind, timeout=TIMEOUT, **values):
        return send_request(
            find_run(self.process.pid, require_unique=True).request_endpoint, Message(kind, values), timeout
        )

    def send_command(self, action, timeout=TIMEOUT):
        return self.request("command", timeout, action=action, by="a test")

    @contextmanager
    def suspend_process(self, role):
        pid = next(each["pid"] for each in self.request("status")["processes"] if each["role"] == role)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            if psutil.pid_exists(pid):
                os.kill(pid, signal.SIGCONT)


@pytest.fixture
def run(tmp_path, producer, make_bench):
    return LiveRun(tmp_path, producer, make_bench)


HIDDEN_CASES = {
    "fixed regions": """
        geometry = {focal_mm = 50, pixel_um = 5}
        grid = {roi = [40, 80, 72, 112], step = 8}
        steadying.fixed = [[130, 30, 300, 162]]
        """,
    "rigid motion region": """
        grid = {roi = [70, 40, 300, 152], step = 8}
        output.remove_rigid_motion = [66, 40, 82, 152]
        """,
    "gauges only": """
        grid = {roi = [40, 40, 300, 152], step = 8, gauges_only = true}
        gauges.tip = {kind = "point", at = [60, 96]}
        gauges.area = {kind = "area", region = [150, 50, 280, 140], quantity = "u"}
        """,
}


@pytest.mark.parametrize("case", HIDDEN_CASES)
def test_health_is_evaluated_on_the_published_points(run, case):
    with run.start(HIDDEN_CASES[case]):
        assert run.read_register("valid share") > 9000
        run.pixels[..., :88] = 12
        wait_until(lambda: run.read_register("valid share") < 9000, TIMEOUT)
        run.wait_for_fields(5)
        assert run.read_header()[HEALTH:] == [0, 0]
        assert run.read_register("valid share") == 0
        status = wait_until(lambda: (each := run.request("status"))["progress"]["valid"] == 0 and each)
        assert status["progress"]["valid_share"] == 0
        assert ("gauges are invalid: 'tip'" in status["problem"]) == (case == "gauges only")


GAUGE = """
    grid = {roi = [100, 60, 220, 132], step = 12}
    gauges.tip = {kind = "point", at = [160, 96]}
    """


def test_a_rezero_keeps_the_permit_and_a_late_one_is_refused(run):
    alarm = 'alarms.speed = {gauge = "tip", value = "u", kind = "rate", trip = 0.5, latch = false}'
    with run.start(GAUGE + alarm):
        wait_until(lambda: run.read_header()[PERMIT], TIMEOUT)
        run.shift_specimen(2)
        run.wait_for_value("tip: u: value", 2)
        run.wait_for_fields(15)
        wait_until(lambda: run.read_header()[PERMIT], TIMEOUT)

        # The client times out while its command waits in the socket of a stopped supervisor.
        with run.suspend_process("supervisor"), pytest.raises(RtdicError, match="does not answer"):
            run.send_command("rezero", timeout=2.5)
        assert run.wait_for_fields(15) == {1}
        assert run.read_register("tip: u: value") == pytest.approx(2, abs=0.1)

        assert "is the new zero" in run.send_command("rezero")["text"]
        assert run.wait_for_fields(15) == {1}
        assert run.read_register("tip: u: value") == pytest.approx(0, abs=0.1)

        run.shift_specimen(4)
        run.wait_for_value("tip: u: value", 2)
        with run.suspend_process("collector"):
            outcome = run.send_command("rezero")
        assert outcome["severity"] == "error"
        assert "refused" in outcome["text"]
        wait_until(lambda: modbus.read_health(run.port), TIMEOUT)
        run.wait_for_fields(5)
        assert run.read_register("tip: u: value") == pytest.approx(2, abs=0.1)
    assert any("px/s, trip limit 0.5 px/s)" in entry["text"] for entry in run.log)


def test_a_failing_disk_keeps_the_old_zero_and_a_trip(run):
    settings = GAUGE + 'alarms.travel = {gauge = "tip", value = "u", trip = 3}'
    with run.start(settings):
        run.shift_specimen(1)
        run.wait_for_value("tip: u: value", 1)
        assert "is the new zero" in run.send_command("rezero")["text"]
        saved_frame = load_state(run.state_directory, pytest.fail)["zero"]["frame"]
        run.shift_specimen(3)
        run.wait_for_value("tip: u: value", 2)

        supervisor = psutil.Process(run.process.pid)
        supervisor.rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        outcome = run.send_command("rezero")
        assert outcome["severity"] == "error"
        assert "Cannot save the state" in outcome["text"]
        supervisor.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: run.request("status")["disk_fault"] is None, TIMEOUT)
        run.wait_for_fields(15)
        assert run.read_register("tip: u: value") == pytest.approx(2, abs=0.1)

        supervisor.rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        run.shift_specimen(5)
        run.wait_for_value("tip: u: value", 4)
        outcome = run.send_command("acknowledge")
        assert outcome["severity"] == "warning"
        assert "not saved" in outcome["text"]
    assert load_state(run.state_directory, lambda _: None)["zero"]["frame"] == saved_frame

    run.shift_specimen(3)
    with run.start(settings, "--resume"):
        run.wait_for_value("tip: u: value", 2)
        assert int(run.read_register("alarm: travel: status")) >> 8 == LATCHED
        assert run.read_header()[PERMIT] == 0
        wait_until(lambda: not run.request("status")["alarms"]["travel"]["fault"], TIMEOUT)
        assert run.send_command("acknowledge")["severity"] == "info"
        assert load_state(run.state_directory, pytest.fail)["alarms"]["states"]["travel"] == [1, 1, None]
        assert run.read_header()[PERMIT] == 1
