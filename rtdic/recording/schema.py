"""The identifiers and keys of the recording format. Those of fields are in `messaging.fields`."""

from rtdic.messaging.messages import Message
from rtdic.monitoring.snapshot_store import Event

MCAP_PROFILE = "rtdic"
FORMAT_VERSION = 2
METADATA_NAME = "rtdic"
"""The name of the MCAP metadata record that holds the config as JSON."""

REFERENCE_KEYS = ("points", "position", "unit", "clock")
"""The keys of a field that change only at a re-zero. They are stored in `reference` messages instead."""
FRAME_KINDS = ("field", "reading")
"""Each measured frame has one message of one of these kinds. Both hold its gauges and channels."""


def decode_event(message: Message) -> Event:
    """Decode a message of the kind `event`."""
    values = message.values
    return Event(
        type=values["type"],
        severity=values["severity"],
        text=values["text"],
        details=values["details"],
        time=values["time"],
    )
