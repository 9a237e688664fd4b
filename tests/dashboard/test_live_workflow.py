"""Setting up, watching and reviewing a test in Chromium, with the real pipeline and simulated cameras."""

import os
import re
import signal
import tomllib
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

import rtdic
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.dashboard.support import (
    click_button,
    close_dialog,
    drag_pointer,
    get_readout,
    get_role_pid,
    get_screen_position,
    read_plot_points,
    select_option,
    select_tool,
    serve_dashboard,
    wait_for_number,
)
from tests.gentl.bench import BENCH_STATE
from tests.support import make_calibration_json, run_failing_command
from tools.benchmarks.pipeline import find_free_port

IMAGE_SIZE = 384, 256
GAUGE_NAME = "<img src=x onerror=alert(1)> `${a}` {b|c} \\"
VERSION_1_RECORDING = Path(__file__).parents[1] / "stored" / "version-1.mcap"
RIG = """# The rig by the window
[source]
kind = "cameras"
producers = '{producer}'
left = "L100"   # the upper one
right = "R200"
trigger = "hardware"
[geometry]
same_region = true
[pipeline]
workers = 1
[health]
timeout = 2.0
[stream]
enabled = false
[metrics]
enabled = false
"""


def set_up_rig(page, directory):
    expect(page.locator(".camera")).to_have_count(2)
    click_button(page, "Start")
    expect(page.get_by_text("Two cameras need a calibration").last).to_be_visible()
    select_option(page, "Calibration", "stereo.json")

    select_tool(page, "Rectangular region")
    drag_pointer(page, IMAGE_SIZE, (330, 200), (60, 50))
    select_tool(page, "Round hole")
    drag_pointer(page, IMAGE_SIZE, (190, 80), (202, 80))
    expect(page.locator(".item")).to_have_count(2)
    drag_pointer(page, IMAGE_SIZE, (60, 50), (50, 46))
    select_tool(page, "Polygonal hole")
    for corner in [(290, 60), (320, 60), (320, 85), (290, 60)]:
        page.mouse.click(*get_screen_position(page, IMAGE_SIZE, corner))
    select_tool(page, "Extensometer")
    drag_pointer(page, IMAGE_SIZE, (100, 140), (280, 140))
    expect(page.locator(".item")).to_have_count(4)

    click_button(page, "Add an alarm")
    page.get_by_label("Trip", exact=True).fill("1")
    close_dialog(page, "Apply")
    expect(page.locator(".item")).to_have_count(5)
    click_button(page, "Edit extensometer")
    page.get_by_label("Name").fill(GAUGE_NAME)
    close_dialog(page, "Apply")
    expect(page.locator(".item").last).to_contain_text(f"{GAUGE_NAME} strain: trips ≥ 1 %")

    page.get_by_label("Strain window").fill("4")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Strain window must be odd").last).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_label("Strain window")).to_have_value("5")

    click_button(page, "Take reference")
    expect(page.get_by_text("The test will count from the reference of")).to_be_visible()
    click_button(page, "Plan")
    expect(page.locator(".plan-entry", has_text="Predicted scatter")).to_be_visible()
    click_button(page, "Save")
    expect(page.get_by_role("button", name="Saved")).to_be_visible()
    text = (directory / "rig.toml").read_text()
    assert "# The rig by the window" in text and "# the upper one" in text
    saved = tomllib.loads(text)
    assert saved["region"] == {
        "outline": [50, 46, 330, 200],
        "holes": [[190, 80, 12], [[290, 60], [320, 60], [320, 85]]],
    }
    assert saved["gauges"] == {GAUGE_NAME: {"kind": "extensometer", "start": [100, 140], "end": [280, 140]}}
    assert saved["alarms"] == {"limit": {"gauge": GAUGE_NAME, "value": "strain", "trip": 0.01}}


def test_a_test_is_set_up_watched_and_reviewed(page, tmp_path, producer, make_bench):
    simulation = SimulatedTest(Simulator(width=IMAGE_SIZE[0], height=IMAGE_SIZE[1], cycle=16))
    bench = make_bench([simulation.read(0).images], 10)
    camera_images = np.memmap(
        tmp_path / "bench", np.uint8, offset=BENCH_STATE.itemsize, shape=(2, *IMAGE_SIZE[::-1])
    )
    directory = tmp_path / "rig"
    directory.mkdir()
    (directory / "rig.toml").write_text(RIG.format(producer=producer))
    (directory / "stereo.json").write_text(make_calibration_json(simulation.scene.rig))
    ends, displacements = simulation.scene.compute_ground_truth(
        np.array([(100.0, 140), (280, 140)]), simulation.compute_load(4)
    )
    reference_length = np.linalg.norm(np.subtract(*ends))
    deformed_length = np.linalg.norm(np.subtract(*(ends + displacements)))
    strain = 100 * (deformed_length / reference_length - 1)
    assert strain > 1.1

    with serve_dashboard(directory, "setup", "rig.toml", "--no-browser") as (_, address):
        page.goto(address)
        set_up_rig(page, directory)
        # The images change, so the values are correct only if they are relative to the taken reference.
        camera_images[:] = simulation.read(1).images
        click_button(page, "Start")
        expect(page.get_by_role("button", name="Stop recording")).to_be_visible()
        expect(page.locator(".alarm .state")).to_have_text("Normal")
        for frame in (2, 3, 4):
            camera_images[:] = simulation.read(frame).images
            page.wait_for_timeout(250)
        wait_for_number(get_readout(page, "strain"), strain, 0.02)
        expect(page.locator(".source")).to_have_text(GAUGE_NAME)
        expect(page.locator(".alarm .state")).to_contain_text("Tripped")
        expect(page.locator(".banner")).to_contain_text("Tripped: limit")
        click_button(page, "Acknowledge")
        expect(page.locator(".alarm .state")).to_have_text("Tripped, acknowledged")

        page.locator(".chart").first.hover()
        expect(page.locator(".chart").first).to_contain_text(f"{GAUGE_NAME} strain")
        assert page.locator("img").count() == 0

        occluded_images = camera_images.copy()
        occluded_images[:, 150:, 170:215] = 128
        camera_images[:] = occluded_images
        page.mouse.move(*get_screen_position(page, IMAGE_SIZE, (192, 178), has_colour_bar=True))
        expect(page.locator(".tooltip b")).to_contain_text(re.compile("Invalid: (lost|mismatch)"))
        camera_images[:] = simulation.read(4).images
        expect(page.locator(".tooltip b")).to_contain_text("%")

        bench.cameras[1].unplugged = 1
        expect(page.locator(".overlay")).to_contain_text("Stale")
        expect(page.locator(".pill")).to_have_text("Stale")
        expect(page.locator(".banner")).to_contain_text("Camera 2 (R200) is lost")
        expect(get_readout(page, "strain")).to_have_text("—")
        bench.power_up(bench.cameras[1])
        expect(page.locator(".pill")).to_have_text("Live")
        wait_for_number(get_readout(page, "strain"), strain, 0.02)
        click_button(page, "Stop recording")

        click_button(page, "Re-zero")
        close_dialog(page, "Cancel")
        wait_for_number(get_readout(page, "strain"), strain, 0.02)
        click_button(page, "Re-zero")
        close_dialog(page, "Re-zero")
        wait_for_number(get_readout(page, "strain"), 0, 0.02)
        click_button(page, "Stop")
        close_dialog(page, "Stop")
        click_button(page, "Start")
        expect(page.get_by_role("dialog")).to_contain_text("the zero of an earlier run")
        page.goto("about:blank")

    (recording,) = directory.glob("*.mcap")
    other_files = {file.name for file in directory.iterdir()} - {recording.name}
    assert other_files == {"rig.toml", "stereo.json", "rig.state", "rig.plan.json", "rig.plan.html"}
    fields = list(rtdic.read(recording))
    with serve_dashboard(directory, "view", recording, "--no-browser") as (_, address):
        page.goto(address)
        expect(page.get_by_text(f"{len(fields)} fields", exact=True)).to_be_visible()
        page.locator(".timeline .q-slider").click()
        page.keyboard.press("End")
        expect(page.locator(".viewport")).to_have_attribute("data-frame", str(fields[-1].frame))
        wait_for_number(get_readout(page, "strain"), strain, 0.02)
        expect(page.locator(".event", has_text="acknowledged, by the dashboard")).to_be_visible()

        select_option(page, "Quantity", "Displacement u")
        point_index = np.abs(fields[0].points - (80, 110)).sum(axis=1).argmin()
        page.mouse.click(
            *get_screen_position(page, IMAGE_SIZE, fields[0].points[point_index], has_colour_bar=True)
        )
        expect(page.get_by_text("Displacement u at")).to_be_visible()
        history = [field.displacement[point_index, 0] for field in fields]
        np.testing.assert_allclose(read_plot_points(page, "Displacement u at")[:, 1], history, atol=1e-6)
        wait_for_number(page.locator(".tooltip b"), history[-1], 0.001)

        click_button(page, "3D")
        canvas = page.locator(".viewport canvas")
        page.wait_for_timeout(500)
        before = canvas.evaluate("canvas => canvas.toDataURL()")
        drag_pointer(page, IMAGE_SIZE, (190, 120), (260, 140))
        page.wait_for_function(
            "([canvas, before]) => canvas.toDataURL() !== before", arg=[canvas.element_handle(), before]
        )
        page.goto("about:blank")


def test_a_read_only_page_shows_a_run_and_reports_a_frozen_server(page, tmp_path):
    (tmp_path / "rig.toml").write_text(
        "source = {kind = 'simulator', width = 256, height = 192, cycle = 20, frame_rate = 10}\n"
        "correlation.subset = 25\npipeline.workers = 1\nstream.enabled = false\nmetrics.enabled = false\n"
        "gauges.length = {kind = 'extensometer', start = [70, 96], end = [190, 96]}\n"
        f"channels.load.kind = 'simulator'\ndashboard = {{port = {find_free_port()}, control = false}}\n"
    )
    with serve_dashboard(tmp_path, "run", "rig.toml") as (process, address):
        page.goto(address)
        expect(page.locator(".viewport[data-frame]")).to_be_visible()
        expect(page.locator(".header button:visible")).to_have_count(0)
        expect(page.locator(".plot").nth(1)).to_contain_text(re.compile("load.*against.*length strain"))
        assert read_plot_points(page, "against").shape[1] == 2
        assert "already in use" in run_failing_command(
            "view", VERSION_1_RECORDING, "--port", address.rpartition(":")[2]
        )

        server_pid = get_role_pid("dashboard")
        os.kill(process.pid, signal.SIGSTOP)
        expect(page.locator(".banner")).to_have_text("The run does not answer.")
        expect(get_readout(page, "strain")).to_have_text("—")
        os.kill(server_pid, signal.SIGSTOP)
        expect(page.locator(".disconnected")).to_contain_text("Connection lost")
        for pid in (server_pid, process.pid):
            os.kill(pid, signal.SIGCONT)
        expect(page.locator(".disconnected")).to_have_count(0)
        page.goto("about:blank")


def test_a_truncated_version_1_recording_can_be_reviewed(page, tmp_path):
    contents = VERSION_1_RECORDING.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(contents[: len(contents) * 95 // 100])
    with serve_dashboard(tmp_path, "view", "cut.mcap", "--no-browser") as (_, address):
        page.goto(address)
        expect(page.locator(".banner")).to_contain_text("cut.mcap")
        click_button(page, "Play or pause")
        expect(page.locator(".viewport")).to_have_attribute(
            "data-frame", str(list(rtdic.read(VERSION_1_RECORDING))[-1].frame)
        )
        page.goto("about:blank")
    assert [file.name for file in tmp_path.iterdir()] == ["cut.mcap"]


def test_view_rejects_a_file_that_is_not_a_recording(tmp_path):
    (tmp_path / "notes.mcap").write_text("notes")
    assert "notes.mcap" in run_failing_command("view", tmp_path / "notes.mcap")
