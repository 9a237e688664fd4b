"""Measures the dashboard with 15,000 points in headless Chromium: its picture rate and its CPU usage."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from rtdic.dashboard.history import History
from rtdic.monitoring.snapshot_store import Signal
from tools.benchmarks.pipeline import find_free_port

DURATION = 10  # s of each measurement
OFFLINE_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The subsets are small, so that two cores can measure this many points and also run a browser.
RIG = """
source = {{kind = "simulator", frame_rate = 14, cycle = 140}}
grid = {{roi = [64, 72, 958, 566], step = 5}}
correlation = {{subset = 13, order = 1}}
gauges.extensometer = {{kind = "extensometer", start = [256, 320], end = [768, 320]}}
channels.load.kind = "simulator"
pipeline.workers = 1
metrics.enabled = false
stream.enabled = false
dashboard.port = {port}
"""
MEASURE_PICTURE_RATE_JS = """seconds => new Promise((resolve) => {
    const viewport = document.querySelector(".viewport");
    let count = 0;
    new MutationObserver(() => count++).observe(viewport, { attributeFilter: ["data-frame"] });
    setTimeout(() => resolve(count / seconds), 1000 * seconds);
})"""
MEASURE_FRAME_LAG_JS = """async () => {
    const displayedFrame = document.querySelector(".viewport").dataset.frame;
    const response = await fetch("picture?quantity=zncc");
    return (await response.text()).match(/"frame": ([0-9]+)/)[1] - displayedFrame;
}"""


@contextmanager
def launch_chromium(executable_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=OFFLINE_ARGUMENTS)
        yield browser
        browser.close()


def measure_cpu_usage(process, function):
    """Return the share of one core that `process` uses while `function` runs, and the function's result."""
    process.cpu_percent()
    result = function()
    return process.cpu_percent() / 100, result


def measure_views(port, dashboard_process, get_status):
    with launch_chromium(shutil.which("chromium")) as browser:
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(f"http://127.0.0.1:{port}")
        page.wait_for_selector(".viewport[data-frame]")
        devtools = page.context.new_cdp_session(page)
        for view, slowdown in [("Image", 1), ("3D", 1), ("Image", 6)]:
            page.get_by_role("button", name=view, exact=True).click()
            devtools.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
            page.wait_for_timeout(2000)
            cpu_usage, picture_rate = measure_cpu_usage(
                dashboard_process, lambda: page.evaluate(MEASURE_PICTURE_RATE_JS, DURATION)
            )
            frame_lag = page.evaluate(MEASURE_FRAME_LAG_JS)
            status = get_status()
            label = f"{view}, browser slowed {slowdown} times" if slowdown > 1 else view
            yield (
                f"{label}: {picture_rate:.1f} pictures/s of "
                f"{status['rate']:.1f} fields/s with {status['points']:,} points, "
                f"{frame_lag} frames behind, {cpu_usage:.1%} of a core"
            )


def measure_live_run(directory):
    port = find_free_port()
    Path(directory, "rig.toml").write_text(RIG.format(port=port))
    command = [sys.executable, "-m", "rtdic"]
    options = {"cwd": directory, "env": os.environ | {"XDG_STATE_HOME": directory}, "text": True}

    def get_status():
        result = subprocess.run([*command, "status", "--json"], capture_output=True, **options)
        return json.loads(result.stdout)

    with subprocess.Popen([*command, "run", "rig.toml"], stdout=subprocess.PIPE, **options) as run:
        try:
            next(line for line in run.stdout if "measured" in line)
            time.sleep(3)
            pids = {process["role"]: process["pid"] for process in get_status()["processes"]}
            dashboard_process = psutil.Process(pids["dashboard"])
            cpu_usage, _ = measure_cpu_usage(dashboard_process, lambda: time.sleep(DURATION))
            yield f"No browser: {cpu_usage:.1%} of a core"
            yield from measure_views(port, dashboard_process, get_status)
        finally:
            run.send_signal(signal.SIGINT)


def measure_one_day_history():
    signal_count = 5
    history = History([Signal("gauge", str(index), "mm") for index in range(signal_count)])
    times = np.arange(86_400 * 25) / 25
    for batch in np.array_split(times, 500):
        values = np.tile(np.sin(batch)[:, None], signal_count)
        history.add_rows(np.column_stack([batch, values]))
    start_time = time.perf_counter()
    curve = history.get_curve(history.signals[0])
    duration = time.perf_counter() - start_time
    return f"A day at 25 Hz: a curve of {len(curve):,} points, in {duration * 1000:.2f} ms"


def report():
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_live_run(directory)
    yield measure_one_day_history()
