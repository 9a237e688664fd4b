"""Authorization of one browser session, which is one loaded page."""

from collections.abc import Callable

from nicegui import app, ui
from nicegui.events import GenericEventArguments

from rtdic.dashboard.control_key import is_control_key
from rtdic.dashboard.widgets.controls import STATIC_DIRECTORY

_AUTHORIZED_KEY = "authorized"


def is_session_authorized() -> bool:
    """Return whether the session whose event or timer is being handled has presented the control key."""
    return bool(app.storage.client.get(_AUTHORIZED_KEY))


class SessionLogin(ui.element, component=STATIC_DIRECTORY / "session.js"):
    """Compares the keys that the browser holds with `control_key`, and then calls `on_checked`, once."""

    def __init__(self, control_key: str | None, on_checked: Callable[[], None]) -> None:
        super().__init__()
        self._control_key = control_key
        self._on_checked = on_checked
        self.on("keys", self._check_keys)

    def _check_keys(self, event: GenericEventArguments) -> None:
        if _AUTHORIZED_KEY in app.storage.client:
            return
        keys = event.args if isinstance(event.args, dict) else {}
        has_address_key = is_control_key(keys.get("address"), self._control_key)
        app.storage.client[_AUTHORIZED_KEY] = has_address_key or is_control_key(
            keys.get("stored"), self._control_key
        )
        if has_address_key:
            self.run_method("storeKey")
        self._on_checked()
