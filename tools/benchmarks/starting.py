"""The startup time of the commands, with an empty and with a filled compile cache."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import rtdic
from tools.benchmarks.pipeline import find_free_port

RTDIC_COMMAND = [sys.executable, "-m", "rtdic"]


def time_help_command():
    start_time = time.perf_counter()
    subprocess.run([*RTDIC_COMMAND, "--help"], capture_output=True, check=True)
    return time.perf_counter() - start_time


def time_first_demo_field(cache_directory):
    port = find_free_port()
    arguments = [*RTDIC_COMMAND, "demo", "--no-browser", "--frames", "3", "--port", str(port)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    start_time = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, env=environment):
        next(rtdic.subscribe(f"tcp://127.0.0.1:{port}", timeout=300))
        return time.perf_counter() - start_time


def report():
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = time_first_demo_field(cache_directory)
        warm_seconds = np.median([time_first_demo_field(cache_directory) for _ in range(3)])
    yield f"rtdic --help: {np.median([time_help_command() for _ in range(5)]):.2f} s"
    yield (
        f"the demo's first field: {warm_seconds:.1f} s, "
        f"and {cold_seconds - warm_seconds:.0f} s more the first time, to compile"
    )
