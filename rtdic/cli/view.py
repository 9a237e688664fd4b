"""The command that opens the dashboard: of a recording, or of a run in progress."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rtdic.cli.browser import open_page
from rtdic.errors import InputError

_BROWSER_START_TIMEOUT = 15.0  # s


def view(
    recording: Annotated[
        Path | None, Argument(metavar="RECORDING", help="An MCAP file, or a directory of them.")
    ] = None,
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="The port on 127.0.0.1. [default: 8350, or a free one]"),
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    pid: Annotated[int | None, Option(metavar="N", help="The run, if several are in progress.")] = None,
) -> None:
    """Open the dashboard of a recording, or of your run.

    A RECORDING is served until Ctrl-C. Without one, this prints and opens the address that gives control
    of your run in progress.
    """
    if recording is None and port is not None:
        raise InputError(f"--port {port} needs a RECORDING. A run's port is its setting dashboard.port.")
    if recording is not None and pid is not None:
        raise InputError(f"Give either the recording {recording} or --pid {pid}, not both.")
    if recording is None:
        _open_run(pid, browser)
    else:
        _review_recording(recording, port, browser)


def _open_run(pid: int | None, open_browser: bool) -> None:
    from rtdic.cli.dashboard_address import load_address

    address = load_address(pid)
    typer.echo(f"The dashboard is at {address}")
    if open_browser and open_page(address):
        typer.echo(f"Opening it in a browser. This command ends in {_BROWSER_START_TIMEOUT:g} s.")
        with suppress(KeyboardInterrupt):
            time.sleep(_BROWSER_START_TIMEOUT)  # the browser must read its file before this process exits


def _review_recording(recording: Path, port: int | None, open_browser: bool) -> None:
    from rtdic.config.dashboard import Dashboard
    from rtdic.dashboard.server import serve_review

    def announce_url(url: str) -> None:
        typer.echo(f"The dashboard is at {url}")
        if open_browser:
            open_page(url)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve_review(Dashboard(port=port) if port else Dashboard(), recording, announce_url)
