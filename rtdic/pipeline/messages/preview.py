"""Messages to the preview process."""

from dataclasses import dataclass
from typing import ClassVar

from rtdic.pipeline.messages.base import MessageSet, TypedMessage


@dataclass(frozen=True)
class CaptureReference(TypedMessage):
    """Supervisor to preview: use the first frame that is exposed after `request_time` as the reference."""

    KIND = "take"
    WIRE_KEYS: ClassVar = {"client_id": "ticket", "request_time": "given"}
    client_id: bytes | None
    """The routing ID of the client that waits for the reply."""
    request_time: float
    """In UTC seconds."""


PREVIEW_MESSAGES = MessageSet(CaptureReference)
