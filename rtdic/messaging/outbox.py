"""Ordered, non-blocking sending of messages that must not be dropped when a socket's queue is full."""

from collections import OrderedDict
from collections.abc import Hashable

from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket
from rtdic.messaging.warning_counter import WarningCounter

MAX_PENDING = 10_000  # messages for each peer


class Outbox:
    """Holds the messages that `socket` cannot send now, in one queue for each peer. It is not thread-safe.

    The owner calls `flush` regularly. A message's arrays are not copied, so they must not change until sent.
    If a queue exceeds `max_pending`, its oldest message without a key is dropped, and `dropped` counts and
    logs it. Messages with a key are never dropped, so the owner must use a bounded set of keys.
    """

    def __init__(self, socket: MessageSocket, max_pending: int = MAX_PENDING) -> None:
        self._socket = socket
        self._max_pending = max_pending
        self._queues: dict[bytes | None, OrderedDict[Hashable, Message]] = {}
        self.dropped = WarningCounter("Unsent messages dropped")

    @property
    def pending_count(self) -> int:
        return sum(map(len, self._queues.values()))

    def send(self, message: Message, peer: bytes | None = None, *, key: str | None = None) -> None:
        """Send `message` after all earlier ones for `peer`, or queue it. Never blocks.

        It replaces a queued message with the same `key`, and takes that message's position in the queue.
        """
        queue = self._queues.setdefault(peer, OrderedDict())
        queue[object() if key is None else key] = message
        self._flush_peer(peer)
        if len(queue) > self._max_pending:
            self._drop_oldest(queue)

    def flush(self) -> bool:
        """Send as many queued messages as the socket accepts. Never blocks. Returns True if none is left."""
        for peer in list(self._queues):
            self._flush_peer(peer)
        return not self._queues

    def discard(self, peer: bytes | None = None) -> None:
        """Remove the queued messages for `peer`, for example because it has been replaced."""
        self._queues.pop(peer, None)

    def _flush_peer(self, peer: bytes | None) -> None:
        queue = self._queues[peer]
        while queue:
            if not self._socket.try_send(next(iter(queue.values())), peer):
                return
            queue.popitem(last=False)
        del self._queues[peer]

    def _drop_oldest(self, queue: OrderedDict[Hashable, Message]) -> None:
        oldest = next((key for key in queue if not isinstance(key, str)), None)
        if oldest is not None:
            kind = queue.pop(oldest).kind
            self.dropped.increment(f"was of kind {kind!r}, and its queue had {self._max_pending:,} messages")
