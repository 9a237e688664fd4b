"""Publishes events: to the log, the dashboard, the present phase's processes, and a waiting client."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.dashboard_feed import DashboardFeed
from rtdic.pipeline.supervisor.interfaces import RunObserver, SettingsSession
from rtdic.pipeline.supervisor.page_messages import translate_message

EventForwarder = Callable[[Event, Role | None], None]


class EventPublisher:
    def __init__(
        self,
        observer: RunObserver,
        dashboard: DashboardFeed,
        settings: SettingsSession,
        send_reply: Callable[[TypedMessage, bytes], None],
    ) -> None:
        self._observer = observer
        self._dashboard = dashboard
        self._settings = settings
        self._send_reply = send_reply
        self._forward_event: EventForwarder | None = None
        self._replies_use_page_labels = False

    @contextmanager
    def attach_phase(self, forward_event: EventForwarder, replies_use_page_labels: bool) -> Iterator[None]:
        """`replies_use_page_labels` is for a phase whose requests come only from the dashboard."""
        self._forward_event = forward_event
        self._replies_use_page_labels = replies_use_page_labels
        try:
            yield
        finally:
            self._forward_event = None

    def publish(self, event: Event, client_id: bytes | None = None, origin: Role | None = None) -> None:
        """`client_id` is that of a client whose request `event` answers. `origin` is the sending process."""
        page_event = self._translate_for_page(event)
        if client_id:
            self._send_reply(EventMessage(page_event if self._replies_use_page_labels else event), client_id)
        self._observer.show_event(event)
        self._dashboard.send(EventMessage(page_event))
        if self._forward_event:
            self._forward_event(event, origin)

    def reply_to_page(self, event: Event, client_id: bytes) -> None:
        """Answer a request of the dashboard without logging the answer."""
        self._send_reply(EventMessage(self._translate_for_page(event)), client_id)

    def _translate_for_page(self, event: Event) -> Event:
        """Replace setting keys with the page's labels, except in a message about the config file."""
        is_problem = event.severity != "info" and event.type in ("fault", "command", "notice")
        if not is_problem or event.details.get("about_file"):
            return event
        return replace(event, text=translate_message(event.text, self._settings.draft.path))
