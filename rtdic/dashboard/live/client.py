"""Sends the page's requests to the supervisor, if the browser session is allowed to."""

import asyncio
from collections.abc import Callable

from rtdic.errors import RtdicError
from rtdic.messaging.sockets import send_request
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.common import EventMessage

HOW_TO_GET_CONTROL = (
    "To control the run, open the whole address that rtdic printed when it started. "
    'The user who started the run gets that address again with the command "rtdic view".'
)
_REPLY_TIMEOUT = 15.0  # s


class SupervisorClient:
    """Every request of the page passes through this class, so access is checked only here."""

    def __init__(
        self, request_endpoint: str, is_read_only: bool, is_session_authorized: Callable[[], bool]
    ) -> None:
        self.is_read_only = is_read_only
        self._request_endpoint = request_endpoint
        self._is_session_authorized = is_session_authorized

    @property
    def has_control(self) -> bool:
        """Whether the calling browser session may send requests."""
        return not self.is_read_only and self._is_session_authorized()

    async def send_request(self, request: TypedMessage) -> Event:
        """Return the supervisor's reply. A refusal or a timeout is an event of severity "error"."""
        if self.is_read_only:
            return Event("command", "error", "This dashboard is read-only.")
        if not self.has_control:
            return Event("command", "error", f"This page can only watch. {HOW_TO_GET_CONTROL}")
        try:
            reply = await asyncio.to_thread(
                send_request, self._request_endpoint, request.encode(), _REPLY_TIMEOUT
            )
        except RtdicError as error:
            return Event("command", "error", str(error))
        return EventMessage.from_values(reply).event
