import pytest
from playwright.sync_api import expect

from tests.support import find_program
from tools.benchmarks.dashboard import launch_chromium

TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium(find_program("chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails the test if it logs an error, or sends a request to another host."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(TIMEOUT_MS)
    errors = []

    def check_console_message(message):
        if message.type == "error":
            errors.append(message.text)

    def check_request_host(request):
        if "://127.0.0.1:" not in request.url:
            errors.append(request.url)

    page.on("console", check_console_message)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", check_request_host)
    page.on("websocket", check_request_host)
    yield page
    page.close()
    assert not errors
