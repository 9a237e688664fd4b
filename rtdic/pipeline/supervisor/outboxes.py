"""The sockets through which the supervisor sends to its processes and its clients."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import zmq

from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.outbox import Outbox
from rtdic.messaging.sockets import Context, MessageSocket
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.role import SUPERVISOR_ID
from rtdic.pipeline.supervisor.interfaces import Clock, MessageSink

# The sizes of the sockets' queues, in messages. The monitor and the recorder get every event.
DEFAULT_QUEUE_SIZE = 100
_MONITOR_QUEUE_SIZE = 1000
_RECORDER_QUEUE_SIZE = 100_000
REPLY_LIFETIME = 30.0  # s. It is longer than any client's timeout


class ProcessOutbox:
    """A `MessageSink` on a socket."""

    def __init__(self, link: MessageSocket) -> None:
        self._outbox = Outbox(link)

    def send(self, message: TypedMessage, *, key: str | None = None) -> None:
        self._outbox.send(message.encode(), key=key)

    def flush(self) -> bool:
        return self._outbox.flush()


class ReplyOutbox:
    """Replies on the request socket. A reply that cannot be sent is retried for `REPLY_LIFETIME`.

    The limit frees the replies to clients that have disconnected, as those can never be sent.
    """

    def __init__(self, link: MessageSocket, clock: Clock) -> None:
        self._outbox = Outbox(link)
        self._clock = clock
        self._deadlines: dict[bytes, float] = {}

    @property
    def pending_count(self) -> int:
        return self._outbox.pending_count

    def send(self, reply: TypedMessage, client_id: bytes) -> None:
        self._outbox.send(reply.encode(), client_id)
        self._deadlines.setdefault(client_id, self._clock.monotonic() + REPLY_LIFETIME)

    def flush(self) -> None:
        if self._outbox.flush():
            self._deadlines.clear()
        now = self._clock.monotonic()
        for client_id, deadline in list(self._deadlines.items()):
            if now > deadline:
                self._outbox.discard(client_id)
                del self._deadlines[client_id]


@dataclass(frozen=True)
class RunOutboxes:
    acquisitions: Sequence[MessageSink]
    """One for each rig."""
    collector: MessageSink
    monitor: MessageSink
    recorder: MessageSink

    def flush(self) -> None:
        for outbox in (self.collector, self.monitor, self.recorder, *self.acquisitions):
            outbox.flush()


@contextmanager
def open_outbox(
    context: Context,
    socket_type: int,
    endpoint: str,
    queue_size: int = DEFAULT_QUEUE_SIZE,
    routing_id: bytes | None = None,
) -> Iterator[ProcessOutbox]:
    """Unsent messages are discarded at the end, so that none reaches a process of a later phase."""
    link = MessageSocket(context, socket_type, queue_size, routing_id).connect(endpoint)
    try:
        yield ProcessOutbox(link)
    finally:
        link.socket.close(linger=0)


@contextmanager
def open_run_outboxes(context: Context, endpoints: Endpoints) -> Iterator[RunOutboxes]:
    with ExitStack() as stack:
        enter = stack.enter_context
        yield RunOutboxes(
            acquisitions=[
                enter(open_outbox(context, zmq.DEALER, endpoint, routing_id=SUPERVISOR_ID))
                for endpoint in endpoints.frames
            ],
            collector=enter(open_outbox(context, zmq.PUSH, endpoints.bands)),
            monitor=enter(open_outbox(context, zmq.PUSH, endpoints.monitor, _MONITOR_QUEUE_SIZE)),
            recorder=enter(open_outbox(context, zmq.PUSH, endpoints.recorder, _RECORDER_QUEUE_SIZE)),
        )
