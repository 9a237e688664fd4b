"""Only the owner of a run can control it from the page."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urldefrag, urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from rtdic.config.dashboard import TOKEN_VARIABLE
from rtdic.dashboard.control_key import is_control_key
from tests.dashboard.support import (
    click_button,
    close_dialog,
    get_button,
    get_role_pid,
    serve_dashboard,
    wait_until,
)
from tests.support import RTDIC_COMMAND, run_command, run_failing_command, wait_for_line
from tools.benchmarks.pipeline import find_free_port

RIG = """
source = {{kind = "simulator", width = 128, height = 128, cycle = 4, frame_rate = 4}}
correlation.subset = 25
pipeline.workers = 1
health.timeout = 30.0
stream.enabled = false
metrics.enabled = false
dashboard.port = {port}
"""


@pytest.fixture
def rig_path(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text(RIG.format(port=find_free_port()))
    return path


def test_only_the_printed_address_gives_control(browser, rig_path, tmp_path):
    arguments = "run", rig_path, "--out", "run.mcap"
    with (
        serve_dashboard(tmp_path, *arguments) as (process, address),
        browser.new_context() as owner_context,
        browser.new_context() as viewer_context,
    ):
        public_url, fragment = urldefrag(address)
        key = fragment.removeprefix("key=")
        owner = owner_context.new_page()
        viewer = viewer_context.new_page()
        owner.goto(address)
        expect(get_button(owner, "Re-zero")).to_be_enabled()
        viewer.goto(f"{public_url}#key=incorrect")
        expect(viewer.locator(".viewport[data-frame]")).to_be_visible()
        expect(viewer.locator(".header button:visible")).to_have_text([re.compile("View only")])
        click_button(viewer, "View only: get control")
        expect(viewer.get_by_text("rtdic view")).to_be_visible()
        assert len(key) >= 32
        assert key not in viewer.content()
        assert owner.url == public_url
        assert owner_context.cookies() == []
        assert run_command("view", "--no-browser").stdout.split()[-1] == address
        (address_path,) = Path(os.environ["XDG_STATE_HOME"], "rtdic", "dashboards").iterdir()
        assert address_path.stat().st_mode & 0o077 == 0

        click_button(owner, "Stop")
        close_dialog(owner, "Stop")
        expect(get_button(owner, "Start")).to_be_enabled()
        # The server refuses the request, even if the browser does not disable the button.
        viewer.locator("button", has_text="Take reference").dispatch_event("click")
        expect(viewer.get_by_text("This page can only watch").last).to_be_visible()
        expect(viewer.get_by_text("If you take no reference")).to_be_visible()
        viewer.goto(address)  # it differs from the page's address only in the fragment
        expect(get_button(viewer, "Start")).to_be_enabled()
        viewer.close()

        server_pid = get_role_pid("dashboard")
        with owner.expect_event("load", timeout=60_000):
            os.kill(server_pid, signal.SIGKILL)
            assert wait_for_line(process, "The dashboard is at").split()[-1] == address
        click_button(owner, "Take reference")
        expect(owner.get_by_text("The test will count from the reference of")).to_be_visible()
    assert not address_path.exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


def test_the_key_is_in_no_log_file_and_no_command_line(browser, rig_path, tmp_path):
    script_path = tmp_path / "browser.py"
    script_path.write_text("import sys\nprint('Browser arguments:', *sys.argv[1:], flush=True)\n")
    environment = os.environ | {
        "BROWSER": f"{sys.executable} {script_path} %s",
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }
    log_path = tmp_path / "run.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen([*RTDIC_COMMAND, "setup", rig_path], stdout=log, env=environment) as process,
    ):
        try:
            target = wait_until(lambda: re.search(r"Browser arguments: (\S+)\n", log_path.read_text()))[1]
            redirect_path = Path(url2pathname(urlsplit(target).path))
            assert target.startswith("file:") and redirect_path.stat().st_mode & 0o077 == 0
            key = re.search(r"key=([\w-]+)", redirect_path.read_text())[1]
            with browser.new_context() as context:
                owner = context.new_page()
                owner.goto(target)
                expect(get_button(owner, "Start")).to_be_enabled()
        finally:
            process.terminate()
    assert key not in log_path.read_text() and "rtdic view" in log_path.read_text()
    assert not redirect_path.exists()


def test_the_token_gives_control_and_its_cookie_alone_does_not(browser, rig_path, tmp_path):
    token = "correct horse & bättery"
    with (
        serve_dashboard(tmp_path, "setup", rig_path, "--no-browser", **{TOKEN_VARIABLE: token}) as (
            _,
            address,
        ),
        browser.new_context() as owner_context,
        browser.new_context() as other_context,
    ):
        owner = owner_context.new_page()
        owner.goto(address)
        owner.get_by_label("Token").fill(token)
        click_button(owner, "Open")
        expect(get_button(owner, "Start")).to_be_enabled()
        owner.wait_for_function("localStorage.length > 0")
        owner.goto(address)
        expect(get_button(owner, "Start")).to_be_enabled()
        other_context.add_cookies(owner_context.cookies())
        other = other_context.new_page()
        other.goto(address)
        expect(get_button(other, "View only: get control")).to_be_visible()


@pytest.mark.parametrize(
    ("candidate", "key"), [(None, None), ("", ""), ("", None), ("a", "ab"), ("ä", "a"), (["a"], "a")]
)
def test_a_missing_or_malformed_key_never_matches(candidate, key):
    assert not is_control_key(candidate, key)


def test_view_without_a_recording_needs_a_run():
    assert "not running" in run_failing_command("view")
