"""Encoding, decoding and dispatching of typed messages.

A sender calls ``link.send(message.encode())``. A receiver decodes with the `MessageSet` of its socket,
usually through an `Inbox`, and calls `dispatch`, which runs the handler that is named after the message's
class: ``on_credit`` for `Credit`.
"""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from rtdic.messaging.messages import Message, Values
from rtdic.messaging.sockets import MessageSocket

_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)


class InvalidMessageError(ValueError):
    """A message has an unknown kind, lacks a key, has a value of the wrong type, or has no handler."""


@dataclass(frozen=True)
class TypedMessage:
    """Base class of all messages between processes.

    By default each attribute is one wire value, whose type is validated strictly when it is decoded. A
    class with nested parts, or one that is sent for every frame, overrides `to_values` and `from_values`.
    """

    KIND: ClassVar[str]
    """The wire-level kind."""
    WIRE_KEYS: ClassVar[Mapping[str, str]] = {}
    """The wire key of each attribute whose name differs from its key."""
    HANDLER_NAME: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.HANDLER_NAME = "on" + re.sub("[A-Z]", r"_\g<0>", cls.__name__).lower()

    def encode(self) -> Message:
        return Message(self.KIND, self.to_values())

    def to_values(self) -> Values:
        return {codec.key: getattr(self, codec.name) for codec in _get_codecs(type(self))}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        """Raise `KeyError`, `TypeError` or `ValueError` if `values` is malformed."""
        arguments = {
            codec.name: codec.adapter.validate_python(values[codec.key])
            for codec in _get_codecs(cls)
            if codec.is_required or codec.key in values
        }
        return cls(**arguments)

    @classmethod
    def accepts(cls, values: Values) -> bool:
        """Distinguish between classes that have the same `KIND` on one socket."""
        return True


class _AttributeCodec(NamedTuple):
    name: str
    key: str
    adapter: TypeAdapter[Any]
    is_required: bool


_codecs_by_class: dict[type, list[_AttributeCodec]] = {}


def _get_codecs(message_class: type[TypedMessage]) -> list[_AttributeCodec]:
    """Codecs are created on first use, which keeps the import of this package fast."""
    if message_class not in _codecs_by_class:
        _codecs_by_class[message_class] = _create_codecs(message_class)
    return _codecs_by_class[message_class]


def _create_codecs(message_class: type[TypedMessage]) -> list[_AttributeCodec]:
    hints = get_type_hints(message_class, include_extras=True)
    return [
        _AttributeCodec(
            name=attribute.name,
            key=message_class.WIRE_KEYS.get(attribute.name, attribute.name),
            adapter=TypeAdapter(hints[attribute.name], config=_STRICT),
            is_required=attribute.default is MISSING and attribute.default_factory is MISSING,
        )
        for attribute in fields(message_class)
    ]


MessageT = TypeVar("MessageT", bound=TypedMessage)


class MessageSet(Generic[MessageT]):
    """The message classes that one socket receives. A wire kind can mean another class on another socket."""

    def __init__(self, *classes: type[MessageT]) -> None:
        self.classes = classes
        self._classes_by_kind: dict[str, list[type[MessageT]]] = {}
        for message_class in classes:
            self._classes_by_kind.setdefault(message_class.KIND, []).append(message_class)

    def decode(self, message: Message) -> MessageT:
        """Raise `InvalidMessageError` if `message` is malformed, or its kind is not in this set."""
        for message_class in self._classes_by_kind.get(message.kind, ()):
            if message_class.accepts(message.values):
                try:
                    return message_class.from_values(message.values)
                except (LookupError, TypeError, ValueError) as error:
                    raise InvalidMessageError(f"Malformed {message_class.__name__}: {error!r}.") from error
        raise InvalidMessageError(f"Unknown message kind {message.kind!r}.")


def dispatch(handler: object, message: TypedMessage, *arguments: object) -> Any:
    """Return ``handler.on_<class name in snake case>(message, *arguments)``.

    Raise `InvalidMessageError` if `handler` has no such method.
    """
    method = getattr(handler, message.HANDLER_NAME, None)
    if method is None:
        raise InvalidMessageError(f"{type(handler).__name__} has no handler {message.HANDLER_NAME}.")
    return method(message, *arguments)


class Inbox(Generic[MessageT]):
    """Receives typed messages from `link`. An invalid message is skipped, and counted in `link.dropped`."""

    def __init__(self, link: MessageSocket, message_set: MessageSet[MessageT]) -> None:
        self.link = link
        self._message_set = message_set
        self.sender = b""
        """On a ROUTER socket, the routing ID of the peer that sent the last message."""

    def receive(self) -> MessageT:
        """Wait without a timeout for the next valid message."""
        while True:
            message = self._receive_one()
            if message is not None:
                return message

    def poll(self, timeout: float | None = 0) -> MessageT | None:
        """Return the next valid message, or None after `timeout` seconds. None waits without limit.

        An invalid message restarts the timeout.
        """
        while self.link.poll(timeout):
            message = self._receive_one()
            if message is not None:
                return message
        return None

    def _receive_one(self) -> MessageT | None:
        self.sender, message = self.link.receive_from()
        try:
            return self._message_set.decode(message)
        except InvalidMessageError:  # its text is not logged, because it can quote the sender
            self.link.count_dropped_message("had an unknown kind or invalid values")
            return None
