"""Starts a command that serves the dashboard, and operates its page in a browser."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import numpy as np
from playwright.sync_api import expect

from tests.support import RTDIC_COMMAND, run_command, wait_for_line

# These two values are defined in rtdic/dashboard/static/.
COLOUR_BAR_WIDTH = 104
IMAGE_MARGIN = 16


@contextmanager
def serve_dashboard(directory, *arguments, **environment):
    """Yield the process and the page's URL. On Ctrl-C, the process must exit with 0 and an empty stderr."""
    process = subprocess.Popen(
        [*RTDIC_COMMAND, *map(str, arguments)],
        cwd=directory,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        yield process, wait_for_line(process, "The dashboard is at").split()[-1]
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=30)
        assert (stderr, process.returncode) == ("", 0), stderr
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        if not process.stdout.closed:
            error.add_note("".join(process.communicate()))
        raise


def get_role_pid(role):
    processes = json.loads(run_command("status", "--json").stdout)["processes"]
    return next(process["pid"] for process in processes if process["role"] == role)


def wait_until(condition, timeout=60):
    """Return the first true result of `condition`. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click_button(page, name):
    get_button(page, name).last.click()


def close_dialog(page, button_name):
    page.get_by_role("dialog").get_by_role("button", name=button_name, exact=True).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def select_option(page, label, option):
    page.get_by_label(label, exact=True).first.click()
    page.get_by_role("option", name=option, exact=True).click()


def get_screen_position(page, image_size, pixel, has_colour_bar=False):
    """Return the position of an image's pixel, in a viewport that is not zoomed."""
    bounds = page.locator(".viewport").bounding_box()
    width = bounds["width"] - COLOUR_BAR_WIDTH if has_colour_bar else bounds["width"]
    available_size = np.array([width, bounds["height"]])
    scale = ((available_size - IMAGE_MARGIN) / image_size).min()
    image_centre = (np.array(image_size) - 1) / 2
    return (bounds["x"], bounds["y"]) + available_size / 2 + scale * (pixel - image_centre)


def drag_pointer(page, image_size, start, end):
    page.mouse.move(*get_screen_position(page, image_size, start))
    page.mouse.down()
    page.mouse.move(*get_screen_position(page, image_size, end), steps=2)
    page.mouse.up()


def select_tool(page, name):
    click_button(page, name)
    expect(page.locator(".hint")).to_contain_text(name)


def get_readout(page, name):
    return page.locator(".readout").filter(has=page.get_by_text(name, exact=True)).locator(".value")


def wait_for_number(locator, expected, tolerance):
    """Wait until the element's text begins with a number that is within `tolerance` of `expected`."""
    is_close_js = """([element, expected, tolerance]) =>
        Math.abs(parseFloat(element.textContent.replace("\u2212", "-")) - expected) <= tolerance"""
    arguments = [locator.element_handle(), float(expected), tolerance]
    locator.page.wait_for_function(is_close_js, arg=arguments, polling=50)


def read_plot_points(page, text):
    """Return the points of the first series in the plot that contains `text`."""
    chart = page.locator(".plot:visible", has_text=text).locator(".chart").element_handle()
    get_points_js = """element => {
        const data = getElement(+element.id.match(/[0-9]+/)).chart?.getOption()?.series[0]?.data;
        return data?.length && data;
    }"""
    return np.array(page.wait_for_function(get_points_js, arg=chart, polling=50).json_value(), float)
