"""Spectra and deflection shapes of a simulated load cycle that is faster than the page's picture rate."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import expect

import rtdic
from rtdic.config.sources import Simulator
from rtdic.dashboard.review.model import ReviewModel
from rtdic.monitoring.snapshot_store import Signal
from rtdic.sources.simulator import SimulatedTest
from tests.dashboard.support import (
    get_readout,
    get_screen_position,
    select_option,
    serve_dashboard,
    wait_for_number,
)

SOURCE = {"width": 256, "height": 160, "cycle": 5, "frame_rate": 40}
RIG = f"""
source = {{kind = "simulator", {", ".join(f"{name} = {value}" for name, value in SOURCE.items())}}}
stream.enabled = false
metrics.enabled = false
pipeline.workers = 1
correlation = {{subset = 21, order = 1}}
grid.step = 24
recording.path = "run.mcap"
[gauges]
tip = {{kind = "point", at = [200, 80]}}
mode = {{kind = "spectrum", gauge = "tip", value = "u", window = 1.6, band = [5, 9.5], nominal = 8.4}}
[alarms]
softened = {{gauge = "mode", value = "shift", kind = "low", trip = -0.03}}
"""
POINT = 200, 80


def compute_true_shape(points):
    """Return the amplitude of u. No frame is at half load, so no single field has these values."""
    return SimulatedTest(Simulator(**SOURCE)).scene.compute_ground_truth(np.array(points), 1.0)[1][:, 0] / 2


def test_a_frequency_trips_an_alarm_and_its_shape_is_drawn_live_and_in_review(page, tmp_path):
    (tmp_path / "rig.toml").write_text(RIG)
    with serve_dashboard(tmp_path, "run", "rig.toml") as (_, address):
        page.goto(address)
        wait_for_number(get_readout(page, "frequency"), 8, 0.016)
        expect(page.get_by_text("Tripped: softened.")).to_be_visible()
        page.locator(".peaks").get_by_role("button", name=re.compile(r"^(8|8\.00\d|7\.99\d) Hz")).click()
        expect(page.locator(".viewport:not([data-frame]) canvas")).to_be_visible()
        page.mouse.move(*get_screen_position(page, (256, 160), POINT, has_colour_bar=True))
        point = [
            float(number) for number in re.findall(r"[\d.]+", page.locator(".tooltip span").inner_text())
        ]
        wait_for_number(page.locator(".tooltip b"), compute_true_shape([point])[0], 0.03)
        select_option(page, "Quantity", "Major strain")
        expect(page.locator('.peaks [data-on="true"]')).to_have_count(0)
        page.goto("about:blank")
    readings = [frame.gauges["mode"] for frame in rtdic.read_gauges(tmp_path / "run.mcap")]
    assert not readings[0].valid
    assert np.nanmedian([reading.value["frequency"] for reading in readings]) == pytest.approx(8, rel=0.002)

    model = ReviewModel(tmp_path / "run.mcap")
    peak = model.vibration.get_spectrum(Signal("tip", "u", "mm")).peaks[0]
    coroutine = model.get_packet({"quantity": "u", "frequency": str(peak.frequency)})
    with ThreadPoolExecutor() as pool:  # Playwright occupies this thread's event loop
        packet = pool.submit(asyncio.run, coroutine).result()
    assert np.nanmedian(np.abs(packet["values"] - compute_true_shape(packet["points"]))) < 0.02
