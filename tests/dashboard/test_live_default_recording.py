"""A run that is started from the page is recorded by default."""

from playwright.sync_api import expect

import rtdic
from tests.dashboard.support import click_button, serve_dashboard
from tests.support import wait_for_line
from tools.benchmarks.pipeline import find_free_port


def test_a_run_started_from_the_page_is_recorded_from_its_first_frame(page, tmp_path):
    (tmp_path / "rig.toml").write_text(
        "source = {kind = 'simulator', width = 256, height = 192, cycle = 20, frame_rate = 10}\n"
        "correlation.subset = 25\npipeline.workers = 1\nstream.enabled = false\nmetrics.enabled = false\n"
        f"dashboard.port = {find_free_port()}\nrecording.reserve_gb = 0.01\n"
    )
    with serve_dashboard(tmp_path, "setup", "rig.toml", "--no-browser") as (process, address):
        page.goto(address)
        expect(page.locator(".camera")).to_have_count(2)
        click_button(page, "Start")
        expect(page.get_by_role("button", name="Stop recording")).to_be_visible()
        expect(page.locator(".viewport[data-frame]")).to_be_visible()
        assert "with images" in wait_for_line(process, "Recording to")
        click_button(page, "Stop recording")
        wait_for_line(process, "Recorded to")
        (first_recording,) = tmp_path.glob("rig-*.mcap")
        click_button(page, "Record")
        wait_for_line(process, "Recording to")
        page.goto("about:blank")
    fields = list(rtdic.read(first_recording))
    assert [field.frame - field.dropped for field in fields] == list(range(len(fields)))
    assert fields
    assert not list(tmp_path.glob(".*"))
