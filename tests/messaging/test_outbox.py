"""The outbox delivers in order what a full socket or an absent peer cannot accept."""

import time

import pytest
import zmq

from rtdic.messaging.messages import Message
from rtdic.messaging.outbox import Outbox
from rtdic.messaging.sockets import MessageSocket

ENDPOINT = "inproc://outbox"


@pytest.fixture
def make_socket():
    context = zmq.Context()
    open_sockets = []

    def make_socket(socket_type, queue_size=4, routing_id=None):
        open_sockets.append(MessageSocket(context, socket_type, queue_size, routing_id))
        return open_sockets[-1]

    yield make_socket
    context.destroy(linger=0)


def receive_all(outbox, receiver):
    numbers = []
    deadline = time.monotonic() + 30
    while not outbox.flush() or receiver.poll():
        assert time.monotonic() < deadline
        if receiver.poll(0.01):
            numbers.append(receiver.receive().values["number"])
    return numbers


def make_message(number):
    return Message("test", {"number": number})


def test_messages_beyond_the_socket_queue_arrive_in_order(make_socket):
    receiver = make_socket(zmq.PULL, queue_size=2).bind(ENDPOINT)
    outbox = Outbox(make_socket(zmq.PUSH, queue_size=2).connect(ENDPOINT))
    for number in range(200):
        outbox.send(make_message(number))
    assert outbox.pending_count > 100
    assert receive_all(outbox, receiver) == list(range(200))
    assert outbox.dropped.count == 0


def test_an_absent_peer_does_not_delay_another(make_socket):
    outbox = Outbox(make_socket(zmq.ROUTER).bind(ENDPOINT))
    outbox.send(make_message(0), b"late")
    early = make_socket(zmq.DEALER, routing_id=b"early").connect(ENDPOINT)
    outbox.send(make_message(1), b"early")
    deadline = time.monotonic() + 30
    while not early.poll(0.01):
        assert time.monotonic() < deadline
        assert not outbox.flush()
    assert receive_all(outbox, make_socket(zmq.DEALER, routing_id=b"late").connect(ENDPOINT)) == [0]


def test_overflow_drops_the_oldest_unkeyed_messages_and_is_logged(make_socket, caplog):
    outbox = Outbox(make_socket(zmq.PUSH).bind(ENDPOINT), max_pending=4)
    outbox.send(make_message(100), key="state")
    for number in range(10):
        outbox.send(make_message(number))
    outbox.send(make_message(101), key="state")
    assert outbox.dropped.count == 7
    assert "Unsent messages dropped: 1 so far" in caplog.text
    assert receive_all(outbox, make_socket(zmq.PULL).connect(ENDPOINT)) == [101, 7, 8, 9]
