"""The supervisor's messages to the dashboard process."""

from collections.abc import Callable

from rtdic.messaging.messages import Message
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.dashboard import DraftSettings
from rtdic.pipeline.supervisor.interfaces import SettingsSession

# The page edits these sections without adding their defaults.
_EXPLICIT_SECTIONS = ("region", "gauges", "channels", "alarms")


class DashboardFeed:
    """A message is dropped if the dashboard's queue is full, as the page must not delay the supervisor."""

    def __init__(self, try_send: Callable[[Message], object] | None) -> None:
        """`try_send` is None if there is no dashboard."""
        self._try_send = try_send
        self._retained_messages: dict[str, TypedMessage] = {}

    @property
    def is_enabled(self) -> bool:
        return self._try_send is not None

    def disable(self) -> None:
        self._try_send = None

    def send(self, message: TypedMessage) -> None:
        if self._try_send:
            self._try_send(message.encode())

    def send_retained(self, message: TypedMessage) -> None:
        """The last retained message of each kind is sent again to a replacement of the dashboard."""
        self._retained_messages[message.KIND] = message
        self.send(message)

    def resend_retained(self) -> None:
        for message in self._retained_messages.values():
            self.send(message)

    def send_settings(self, settings: SettingsSession) -> None:
        draft = settings.draft
        config = draft.to_config(allow_uncalibrated=True)
        self.send_retained(
            DraftSettings(
                settings=config.model_dump(mode="json"),
                explicit_settings={name: draft.document.get(name, {}) for name in _EXPLICIT_SECTIONS},
                is_stereo=config.is_stereo,
                axis_count=config.axis_count,
                has_strain=config.has_strain,
                has_thermal=config.thermal is not None,
                has_unsaved_changes=bool(draft.unsaved_edits),
                file_error=settings.file_error,
                path=str(draft.path.absolute()) if draft.path else None,
            )
        )
