"""Measures how soon the plant links report a field, a fault and a recovery, also with faulty peers."""

import signal
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tests.gentl.bench import build_producer
from tests.peers import modbus
from tests.peers.plant import INJECTED_FAULTS, Plant
from tools.benchmarks.pipeline import find_free_port, start_run

DEMO_SETTINGS = """
source.kind = "simulator"
grid = {roi = [48, 80, 976, 560], step = 12}
alarms.neck = {field = "major", trip = 0.05}
"""
_FAULT_NAMES = {signal.SIGKILL: "killed", signal.SIGSTOP: "frozen", None: "covered"}


def _open_stalled_client(port, request):
    """Return a client that repeats `request` and never reads the responses."""
    client = socket.create_connection(("127.0.0.1", port))

    def send_requests():
        with suppress(OSError):
            client.sendall(request * 100_000)

    threading.Thread(target=send_requests, daemon=True).start()
    return client


def _measure_latency(has_faulty_peers):
    """Return fields/s, the median latency in ms, and the median and maximum Modbus delay in ms."""
    ports = find_free_port(), find_free_port()
    settings = DEMO_SETTINGS + f"modbus.port = {ports[0]}\nmetrics.port = {ports[1]}\n"
    if has_faulty_peers:
        settings += f"mqtt.port = {find_free_port()}"
    with start_run(settings, "--frames", 300) as stream, ExitStack() as stack:
        next(stream)
        if has_faulty_peers:
            stack.enter_context(_open_stalled_client(ports[0], modbus.build_frame(b"\x04\0\0\0\x14")))
            stack.enter_context(_open_stalled_client(ports[1], b"GET"))
        plc = stack.enter_context(modbus.Client(ports[0]))
        rows = []
        for field in stream:
            if len(rows) < 280:
                arrival_time = time.time()
                while plc.read(0)[0] <= field.frame - field.dropped:
                    pass
                rows.append((arrival_time, arrival_time - field.time, time.time() - arrival_time))
    arrival_time, latency, modbus_delay = np.array(rows[30:]).T
    return (
        (len(arrival_time) - 1) / np.ptp(arrival_time),
        1000 * np.median(latency),
        1000 * np.percentile(modbus_delay, (50, 100)),
    )


def report():
    for has_faulty_peers, name in ((False, "the demo's load"), (True, "with stalled clients and no broker")):
        rate, latency, modbus_delay = _measure_latency(has_faulty_peers)
        yield (
            f"{name}: {rate:.1f} fields/s, latency {latency:.1f} ms; "
            f"readable by Modbus {modbus_delay[0]:.1f} ms after the field, at most {modbus_delay[1]:.1f}"
        )
    with (
        tempfile.TemporaryDirectory() as directory,
        Plant(Path(directory), build_producer(directory)) as plant,
    ):
        plant.wait_for_health(True)
        plant.set_specimen(loaded=True)
        for role, signal_number in INJECTED_FAULTS:
            time.sleep(1.5)
            detection_time, recovery_time = plant.inject_fault(role, signal_number)
            yield (
                f"{role} {_FAULT_NAMES[signal_number]}: on all links in {detection_time:.2f} s, "
                f"healthy {recovery_time:.1f} s later"
            )
        plant.stop_and_read_log()
