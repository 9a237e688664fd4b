"""Opens the dashboard in the user's web browser."""

import atexit
import html
import os
import sys
import tempfile
import threading
import webbrowser
from functools import partial
from pathlib import Path
from urllib.parse import urldefrag

_REDIRECT_LIFETIME = 60.0  # s that a browser has to start and read the redirect file


def open_page(url: str) -> bool:
    """Open `url`, except on a Linux host without a desktop, where a text browser would occupy the terminal.

    Every user of the host can read a browser's command line. So a `url` with a fragment, which holds the
    control key, is opened through a private file. The file exists for `_REDIRECT_LIFETIME`, or until this
    process exits. Returns whether a browser is being started.
    """
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        return False
    public_url, fragment = urldefrag(url)
    redirect_path = _write_redirect(url) if fragment else None
    target = redirect_path.as_uri() if redirect_path else public_url
    threading.Thread(target=webbrowser.open, args=[target], daemon=True).start()
    return True


def _write_redirect(url: str) -> Path | None:
    """Write an HTML file that redirects to `url`, and return its path, or None if it cannot be written.

    The file is in the home directory and is not hidden, because snap browsers can read only such files.
    """
    try:
        descriptor, name = tempfile.mkstemp(".html", "rtdic-dashboard-", Path.home())
        remove_file = partial(Path(name).unlink, missing_ok=True)
        atexit.register(remove_file)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    except OSError:
        return None
    timer = threading.Timer(_REDIRECT_LIFETIME, remove_file)
    timer.daemon = True
    timer.start()
    return Path(name)
