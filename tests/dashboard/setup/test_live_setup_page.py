"""Editing a rig's file on the set-up page, in Chromium, with a real supervisor."""

import json
import socket
import tomllib

import numpy as np
from playwright.sync_api import expect
from pymodbus.client import ModbusTcpClient

from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest
from tests.dashboard.support import (
    click_button,
    close_dialog,
    get_readout,
    select_option,
    serve_dashboard,
    wait_for_number,
)
from tests.support import run_command
from tools.benchmarks.pipeline import find_free_port

RIG = """[source]
{source}
[pipeline]
workers = 1
[stream]
enabled = false
[metrics]
enabled = false
[correlation]
subset = 21
[region]
holes = [[60, 96, 4], [80, 96, 4], [190, 96, 4]]
# Where it necks
[gauges.neck]
kind = "area"
region = [100, 80, 160, 112]
quantity = "major"
[gauges.pin]
kind = "point"
at = [128, 96]
# From the standard
[alarms.limit]
gauge = "neck"
value = "mean"
trip = 0.02  # agreed
"""
SIMULATOR = 'kind = "simulator"\nwidth = 256\nheight = 192\nframe_rate = 5'


def type_text(page, label, text):
    field = page.get_by_label(label, exact=True)
    field.clear()
    field.press_sequentially(text)


def find_row(page, name):
    return page.locator(".item").filter(has=page.get_by_text(name, exact=True))


def expect_message(page, text):
    expect(page.get_by_text(text).last).to_be_visible()


def save_file(page, path):
    click_button(page, "Save")
    expect(page.get_by_role("button", name="Saved")).to_be_visible()
    return tomllib.loads(path.read_text())


def rename_entry(page, old_name, new_name):
    click_button(page, f"Edit {old_name}")
    page.get_by_label("Name").fill(new_name)
    close_dialog(page, "Apply")
    expect(find_row(page, new_name)).to_be_visible()


def check_file_reload(page, path):
    original = path.read_text()
    click_button(page, "Edit limit")  # this form is stale by the time that it is applied
    path.write_text(original.replace("0.02", "0.008"))
    expect(find_row(page, "limit")).to_contain_text("0.8 %")
    type_text(page, "On delay", "2")
    close_dialog(page, "Apply")
    expected = {"gauge": "neck", "value": "mean", "trip": 0.008, "on_delay": 2}
    assert save_file(page, path)["alarms"]["limit"] == expected

    path.write_text(original + "[grid]\nstep = 1e30\n")
    expect(page.locator(".warning-box")).to_contain_text("grid.step")
    click_button(page, "Start")
    expect(page.locator(".q-notification").last).to_contain_text("Correct the rig's file")
    path.write_text(original)
    expect(page.locator(".warning-box")).to_be_hidden()
    expect(find_row(page, "limit")).to_contain_text("2 %")


def check_second_tab(page, address):
    second_tab = page.context.browser.new_page()
    second_tab.goto(address)
    click_button(second_tab, "Edit limit")
    click_button(page, "Edit limit")
    type_text(page, "Trip", "1,500")
    click_button(page, "Apply")
    expect_message(page, "Trip: '1,500' is ambiguous")
    type_text(page, "Trip", "1,5")
    close_dialog(page, "Apply")
    expect(find_row(page, "limit")).to_contain_text("1.5 %")
    type_text(second_tab, "Warning", "1")
    close_dialog(second_tab, "Apply")
    second_tab.close()
    expect(find_row(page, "limit")).to_contain_text("warns ≥ 1 %, trips ≥ 1.5 %")


def check_dependent_alarm(page):
    click_button(page, "Edit neck")
    select_option(page, "Quantity", "Displacement u")
    click_button(page, "Apply")
    expect_message(page, "would change from 1.5 % to 0.015 mm")
    click_button(page, "Cancel")
    expect(page.get_by_role("dialog")).to_have_count(1)
    close_dialog(page, "Cancel")
    expect(find_row(page, "neck")).to_contain_text("Major strain")

    click_button(page, "Remove neck")
    expect_message(page, "The gauge 'neck' is used by the alarm 'limit'.")
    close_dialog(page, "Remove both")
    expect(find_row(page, "limit")).to_have_count(0)
    click_button(page, "Undo the last change")
    expect(find_row(page, "limit")).to_contain_text("1.5 %")


def check_double_click(page):
    page.get_by_role("button", name="Remove Hole 1").hover()
    page.mouse.down()
    page.mouse.up()
    expect(find_row(page, "Hole 3")).to_have_count(0)
    page.mouse.down(click_count=2)  # on the button of the next row, which has moved up
    page.mouse.up(click_count=2)


def check_rejected_numbers(page):
    for text, message in [("1e30", "Step, px: '1e30' is too large"), ("99999", "Step should be less than")]:
        type_text(page, "Step, px", text)
        page.keyboard.press("Enter")
        expect_message(page, message)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Step, px")).to_have_value("16")
    click_button(page, "Edit pin")
    type_text(page, "At x", "1e7")
    click_button(page, "Apply")
    expect_message(page, "At x of the gauge 'pin' should be less than")
    close_dialog(page, "Cancel")


def check_buttons_after_typing(page, path):
    type_text(page, "Strain window", "4")
    click_button(page, "Start")
    expect_message(page, "Strain window must be odd")
    type_text(page, "Strain window", "7")
    click_button(page, "Save")  # it is rejected if the run has started
    expect_message(page, "Saved the set-up")
    text = path.read_text()
    assert text.endswith("\n[strain]\nwindow = 7\n")
    path.write_text(text.removesuffix("\n[strain]\nwindow = 7\n"))
    expect(page.get_by_label("Strain window")).to_have_value("5")


def test_edits_from_the_page_a_second_tab_and_the_file_are_merged(page, tmp_path):
    path = tmp_path / "rig.toml"
    original = RIG.format(source=SIMULATOR)
    path.write_text(original)
    with serve_dashboard(tmp_path, "setup", "rig.toml", "--no-browser") as (_, address):
        page.goto(address)
        check_buttons_after_typing(page, path)
        check_file_reload(page, path)
        check_second_tab(page, address)
        check_dependent_alarm(page)
        check_double_click(page)
        check_rejected_numbers(page)
        rename_entry(page, "neck", "waist")
        save_file(page, path)
        page.goto("about:blank")
    expected = original.replace("[60, 96, 4], ", "").replace("0.02", "0.015") + "warning = 0.01\n"
    assert path.read_text() == expected.replace("gauges.neck", "gauges.waist").replace('"neck"', '"waist"')


def read_addresses(directory):
    blocks = json.loads((directory / "rig.registers.json").read_text())["blocks"]
    return {tuple(block.get("alarm") or block["signal"]): block["address"] for block in blocks}


def test_a_failed_start_keeps_the_reference_and_renames_keep_their_addresses(
    page, tmp_path, producer, make_bench
):
    images = SimulatedTest(Simulator(width=256, height=192)).read(0).images
    make_bench([images], 5)
    camera_images = np.memmap(tmp_path / "bench", np.uint8)[-2 * 192 * 256 :].reshape(2, 192, 256)
    directory = tmp_path / "rig"
    directory.mkdir()
    path = directory / "rig.toml"
    port = find_free_port()
    source = f"kind = 'cameras'\nproducers = '{producer}'\nleft = 'L100'"
    path.write_text(RIG.format(source=source) + f"[modbus]\nport = {port}\n[health]\ntimeout = 10.0\n")
    assert run_command("registers", path).returncode == 0
    addresses = read_addresses(directory)

    with serve_dashboard(directory, "setup", "rig.toml", "--no-browser") as (_, address):
        page.goto(address)
        expect(page.locator(".camera")).to_have_count(1)
        click_button(page, "Take reference")
        expect_message(page, "The test will count from the reference of")
        camera_images[:] = np.roll(images, 3, axis=2)
        rename_entry(page, "limit", "overload")
        rename_entry(page, "pin", "dot")
        click_button(page, "Plan")
        expect_message(page, "The plan failed. Subset is set")
        with socket.create_server(("127.0.0.1", port)):
            click_button(page, "Start")
            expect(page.locator(".banner")).to_contain_text("The run did not start")
        assert read_addresses(directory) == addresses

        path.write_text(path.read_text().replace("0.02", "0.008"))
        click_button(page, "Start")
        expect(page.get_by_role("dialog").or_(page.locator(".alarm"))).to_be_visible()
        if page.get_by_role("dialog").count():  # the failed run got as far as saving its state
            close_dialog(page, "New zero")
        wait_for_number(get_readout(page, "u"), 3, 0.05)
        expect(page.locator(".alarm")).to_contain_text("0.8 %")
        with ModbusTcpClient("127.0.0.1", port=port) as client:
            registers = client.read_input_registers(addresses["pin", "u"], count=2).registers
            assert abs(client.convert_from_registers(registers, client.DATATYPE.FLOAT32) - 3) < 0.05
            assert client.read_input_registers(addresses[("limit",)] + 1).registers != [0]  # the tag
        click_button(page, "Stop")
        close_dialog(page, "Stop")
        expect_message(page, "If you take no reference, Start does.")
        save_file(page, path)
        page.goto("about:blank")
    new_names = {"limit": "overload", "pin": "dot"}
    expected = {(new_names.get(name, name), *rest): index for (name, *rest), index in addresses.items()}
    assert read_addresses(directory) == expected


def test_a_run_on_files_announces_its_end(tmp_path):
    (tmp_path / "rig.toml").write_text(
        RIG.format(source=SIMULATOR + '\npacing = "file"') + "[log]\nformat = 'json'\n"
    )
    result = run_command("run", tmp_path / "rig.toml", "--frames", 2)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["text"] for event in events if event.get("finished")] == [
        "The run has finished. Frames measured: 2."
    ]
