"""The status that the page shows for a real run: its permit, its alarms, stale data and its end."""

import os
import signal
import socket
import subprocess

import cv2
import pytest
from playwright.sync_api import expect

from rtdic.simulation.speckle import Speckle, photograph
from tests.dashboard.support import (
    click_button,
    get_button,
    get_readout,
    get_role_pid,
    serve_dashboard,
    wait_until,
)
from tests.support import RTDIC_COMMAND, list_pipeline_processes
from tools.benchmarks.pipeline import find_free_port

GREEN = "rgb(63, 185, 80)"
SETTINGS = """
correlation.subset = 25
pipeline.workers = 1
stream.enabled = false
metrics.enabled = false
gauges.length = {kind = "extensometer", start = [40, 64], end = [90, 64]}
"""
SIMULATOR = """
source = {kind = "simulator", width = 128, height = 128, cycle = 200, frame_rate = 1}
health = {timeout = 30.0, valid_share = 0.1}
"""
NORMAL_ALARM = 'alarms.normal{index} = {{gauge = "length", value = "strain", trip = 0.5}}\n'
ACTIVE_ALARMS = """
alarms.early = {gauge = "length", value = "strain", kind = "low", warning = 0.25}
alarms.limit = {gauge = "length", value = "strain", kind = "low", trip = 0.125}
"""
COUNT_MISSING_OVERLAYS_JS = """() => {
    window.missingOverlayCount = 0;
    const checkOverlay = () => {
        const hasNoValue = document.querySelector(".readout .value").textContent === "—";
        if (hasNoValue && !document.querySelector(".overlay")) window.missingOverlayCount++;
    };
    const changes = { subtree: true, childList: true, characterData: true };
    new MutationObserver(checkOverlay).observe(document.body, changes);
}"""


def get_alarm_row(page, name):
    return page.locator(".alarm").filter(has=page.get_by_text(name, exact=True))


@pytest.fixture(scope="module")
def watch_page(browser, tmp_path_factory):
    """A healthy run with the last two of eight alarms active. `page.state_home` is its XDG_STATE_HOME."""
    directory = tmp_path_factory.mktemp("run")
    normal_alarms = "".join(NORMAL_ALARM.format(index=index) for index in range(6))
    port_setting = f"dashboard.port = {find_free_port()}\n"
    (directory / "rig.toml").write_text(SETTINGS + SIMULATOR + normal_alarms + ACTIVE_ALARMS + port_setting)
    with (
        serve_dashboard(directory, "run", "rig.toml", XDG_STATE_HOME=str(directory)) as (_, address),
        browser.new_page(viewport={"width": 1366, "height": 768}) as page,
    ):
        page.state_home = str(directory)
        page.goto(address)
        expect(get_alarm_row(page, "limit")).to_contain_text("Tripped")
        expect(page.locator(".pill")).to_have_text("Live")
        yield page


def test_the_header_is_green_only_while_the_permit_is_given(watch_page):
    page = watch_page
    expect(page.locator(".pill")).not_to_have_css("color", GREEN, timeout=5000)
    expect(page.get_by_text("Permit withheld")).to_be_visible()
    shelve_button = get_alarm_row(page, "limit").get_by_role("button", name="Shelve")
    shelve_button.click()
    page.get_by_text("Shelve for an hour").click()
    expect(page.locator(".pill")).to_have_css("color", GREEN)
    expect(page.get_by_text("Permit withheld")).to_be_hidden()
    expect(page.locator(".banner")).to_have_text("Warning: early. Shelved: limit.")
    shelve_button.click()
    page.get_by_text("Bring back").click()
    expect(page.get_by_text("Permit withheld")).to_be_visible()


def test_active_alarms_are_in_view_without_scrolling(watch_page):
    page = watch_page
    page.locator(".alarms .scroll").evaluate("list => list.scrollTo(0, 0)")
    for name in ("limit", "early"):
        expect(get_alarm_row(page, name)).to_be_in_viewport(ratio=0.99, timeout=5000)
    expect(page.locator(".banner")).to_have_text("Tripped: limit. Warning: early.")
    expect(get_alarm_row(page, "limit")).to_contain_text("length strain: trips ≤ 12.5 %")
    get_alarm_row(page, "limit").get_by_role("button", name="Acknowledge").dblclick()
    expect(get_alarm_row(page, "limit").locator(".state")).to_have_text("Tripped, acknowledged")
    expect(get_alarm_row(page, "early").locator(".state")).to_have_text("Warning")


def test_the_stale_overlay_remains_until_a_fresh_field_arrives(watch_page, monkeypatch):
    page = watch_page
    monkeypatch.setenv("XDG_STATE_HOME", page.state_home)
    page.evaluate(COUNT_MISSING_OVERLAYS_JS)
    os.kill(get_role_pid("acquisition"), signal.SIGKILL)
    expect(page.locator(".event", has_text="Measuring goes on")).to_be_attached()
    expect(get_readout(page, "strain")).not_to_have_text("—")
    expect(page.locator(".overlay")).to_have_count(0)
    assert page.evaluate("window.missingOverlayCount") == 0


@pytest.fixture
def files_port(tmp_path, random):
    """Writes rig.toml for three image files, and returns its dashboard's port."""
    pattern = Speckle((128, 128)).cover()
    for index in range(3):
        cv2.imwrite(str(tmp_path / f"image{index}.png"), photograph(pattern, random))
    port = find_free_port()
    source = f'source = {{kind = "files", left = "image*.png"}}\ndashboard.port = {port}\n'
    (tmp_path / "rig.toml").write_text(SETTINGS + source)
    return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_run_started_from_the_page_is_reported_as_finished(page, tmp_path, files_port):
    with serve_dashboard(tmp_path, "setup", "rig.toml", "--no-browser") as (_, address):
        page.goto(address)
        click_button(page, "Start")
        expect(page.locator(".finished")).to_contain_text("The run has finished")
        expect(get_button(page, "Start")).to_be_enabled()
        page.reload()
        expect(page.locator(".finished")).to_be_in_viewport()
        click_button(page, "Watch")
        expect(page.locator(".overlay")).to_have_text("Finished")
        page.goto("about:blank")


def test_the_page_reports_the_finished_run_after_its_server_exits(browser, tmp_path, files_port):
    with (
        subprocess.Popen(
            [*RTDIC_COMMAND, "run", "rig.toml"], cwd=tmp_path, stdout=subprocess.DEVNULL
        ) as process,
        browser.new_page() as page,
    ):
        try:
            wait_until(lambda: list_pipeline_processes(process))
            process.send_signal(signal.SIGSTOP)  # so that the run cannot end before the page is open
            wait_until(lambda: is_listening(files_port))
            page.goto(f"http://127.0.0.1:{files_port}")
            expect(get_button(page, "View only: get control")).to_be_visible()
            process.send_signal(signal.SIGCONT)
            assert process.wait(120) == 0
        finally:
            process.kill()
        expect(page.locator(".disconnected")).to_contain_text("The run has finished")
        expect(page.locator(".disconnected")).not_to_contain_text("Connection lost")
