"""The rate at which a subscriber gets fields from two workers, compared with one `StereoTracker` thread."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest

CYCLE = 160  # frames in one load cycle
WARM_UP_COUNT = 10  # frames that are not timed


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_run(toml, *options):
    """Start `rtdic run` with the settings `toml`, and yield an iterator over its fields."""
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "rig.toml").write_text(f"{toml}\n[stream]\nport = {port}\n")
        command = [sys.executable, "-m", "rtdic", "run", "rig.toml", *map(str, options)]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL):
            yield rtdic.subscribe(f"tcp://127.0.0.1:{port}", timeout=120)


def measure_tracker_rate(simulation, points, frame_count):
    tracker = rtdic.StereoTracker(
        *simulation.read(0).images, simulation.scene.rig, points, subset=31, order=1
    )
    seconds = []
    for number in range(frame_count):
        images = simulation.read(number).images
        start = time.perf_counter()
        tracker.track(*images)
        seconds.append(time.perf_counter() - start)
    return 1 / np.mean(seconds[WARM_UP_COUNT:])


def report():
    for side in (1024, 2048):
        roi = [side // 16, side // 8, side - side // 16, side - side // 8]
        frame_count = CYCLE * 2048 // side
        points = rtdic.grid((side, side), 14, roi)
        base_rate = measure_tracker_rate(
            SimulatedTest(Simulator(width=side, height=side, cycle=CYCLE)), points, frame_count
        )
        yield f"{side**2 / 2**20:g} MP, {len(points):,} points: StereoTracker gives {base_rate:.1f} pairs/s"
        for name, pacing, options in [
            ("every frame", "pacing = 'file'", ()),
            ("every frame, recorded", "pacing = 'file'", ("--out", "run.mcap")),
            ("live, overloaded", f"frame_rate = {2.5 * base_rate}", ()),
        ]:
            toml = (
                f"[source]\nkind = 'simulator'\nwidth = {side}\nheight = {side}\ncycle = {CYCLE}\n{pacing}\n"
                f"[grid]\nroi = {roi}\nstep = 14\n"
                "[correlation]\nsubset = 31\norder = 1\n[pipeline]\nworkers = 2"
            )
            with start_run(toml, "--frames", frame_count, *options) as stream:
                samples = [(time.time(), time.time() - field.time) for field in stream]
            arrivals, delays = np.array(samples[WARM_UP_COUNT:]).T
            rate = (len(arrivals) - 1) / np.ptp(arrivals)
            latency = f", median latency {1000 * np.median(delays):.0f} ms" if "live" in name else ""
            yield f"  {name}: {rate:.1f} pairs/s, {rate / (2 * base_rate):.0%} of twice that{latency}"
