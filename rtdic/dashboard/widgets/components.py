"""The Python classes of the Vue components in `static/`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from nicegui import ui

from rtdic.dashboard.widgets.controls import STATIC_DIRECTORY
from rtdic.reports.formatting import apply_colour_map
from rtdic.status import Status

_STATUS_DESCRIPTIONS = {
    Status.VALID: "too few valid neighbours for a strain, or no thermal view",
    Status.OUT_OF_VIEW: "out of a camera's view",
    Status.NO_TEXTURE: "too little pattern",
    Status.LOST: "lost: not found in this frame",
    Status.MISMATCH: "mismatch: the match cannot be trusted",
    Status.NO_STEREO_MATCH: "not found in camera 2's reference",
    Status.CAMERA_MOVED: "a camera has moved",
    Status.NO_FRAME: "its rig gave no frame",
}
"""Why a point has no value. Any other status is described by its name."""
_PALETTE_SIZE = 256
_REFRESH_INTERVAL = 0.2  # s
_HEARTBEAT_REPLY_TIMEOUT = 30  # s


class Viewport(
    ui.element, component=STATIC_DIRECTORY / "viewport.js", dependencies=[STATIC_DIRECTORY / "viewport_*.js"]
):
    """Draws the packets for its `query` prop. The browser fetches them as fast as it can draw them."""

    def __init__(self, **props: Any) -> None:
        super().__init__()
        rgb_colours = apply_colour_map(np.linspace(0, 1, _PALETTE_SIZE))[0, :, ::-1]
        descriptions = [
            _STATUS_DESCRIPTIONS.get(status, status.name.lower().replace("_", " ")) for status in Status
        ]
        self.props.update(
            palette=tuple(rgb_colours.ravel().tolist()), statusDescriptions=descriptions, **props
        )


class CameraPreviews(ui.element, component=STATIC_DIRECTORY / "camera_previews.js"):
    """Shows each camera's image with the statistics for setting its exposure and focus."""


class Heartbeat(ui.element, component=STATIC_DIRECTORY / "heartbeat.js"):
    """Calls `refresh_page` periodically, each time after the browser has replied to the last heartbeat.

    The browser covers the page if the heartbeats stop.
    """

    def __init__(self, refresh_page: Callable[[], None]) -> None:
        super().__init__()

        async def send_heartbeat() -> None:
            refresh_page()
            with suppress(TimeoutError):
                await self.run_method("resetTimeout", timeout=_HEARTBEAT_REPLY_TIMEOUT)

        ui.timer(_REFRESH_INTERVAL, send_heartbeat)
