"""Messages by which a process on another host gets the run's CURVE key from the supervisor."""

from dataclasses import dataclass, field

from rtdic.pipeline.messages.base import MessageSet, TypedMessage


@dataclass(frozen=True)
class KeyRequest(TypedMessage):
    KIND = "key"


@dataclass(frozen=True)
class KeyReply(TypedMessage):
    KIND = "key"
    secret: bytes = field(repr=False)


KEY_REQUESTS = MessageSet(KeyRequest)
KEY_REPLIES = MessageSet(KeyReply)
