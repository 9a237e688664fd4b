"""Message sockets drop and count invalid messages, and refuse unencrypted remote addresses."""

import logging
import time

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from rtdic.errors import InputError
from rtdic.messaging import warning_counter
from rtdic.messaging.messages import Message, pack_message
from rtdic.messaging.sockets import MessageSocket

VALID_MESSAGE = Message("valid", {"number": 1})


def make_header(**overrides):
    return msgpack.packb({"version": 1, "kind": "invalid", "values": {}, "arrays": []} | overrides)


@pytest.fixture
def make_socket_pair():
    context = zmq.Context()
    open_sockets = []

    def make_socket_pair(server_type=zmq.PULL, client_type=zmq.PUSH, max_size=2**20):
        server = MessageSocket(context, server_type, 100, max_bytes=max_size).bind("tcp://127.0.0.1:*")
        client = MessageSocket(context, client_type, 100, b"client", max_bytes=max_size)
        open_sockets.extend([server, client])
        client.connect(server.socket.last_endpoint.decode())
        return server, client

    yield make_socket_pair
    context.destroy(linger=0)


@pytest.mark.parametrize(
    "parts",
    [
        [b""],
        [b"\xc1"],
        [b"\x91" * 5000],
        [make_header(version=2)],
        [make_header(values=7)],
        [make_header(), b"an undeclared part"],
        [make_header(arrays=[["a", "<f8", [2]]]), b"short"],
        [make_header(arrays=[["a", "|O", [1]]]), bytes(8)],
        [make_header(arrays=[["a", "<f8", ["x", 2**63]]]), b""],
        [make_header(arrays=[["a", "<f8", ["x", 2**62]]]), b""],
    ],
)
def test_a_malformed_message_is_counted_and_dropped(make_socket_pair, parts):
    server, client = make_socket_pair(zmq.ROUTER, zmq.DEALER)
    client.socket.send_multipart(parts)
    client.send(VALID_MESSAGE)
    assert server.receive_from() == (b"client", VALID_MESSAGE)
    assert server.dropped.count == 1


def test_polling_reports_only_valid_messages(make_socket_pair):
    server, client = make_socket_pair()
    client.socket.send(b"malformed")
    assert server.socket.poll(5000)
    assert not server.poll()
    client.send(VALID_MESSAGE)
    assert server.poll(5)
    assert server.poll()
    assert server.receive() == VALID_MESSAGE
    assert not server.poll()


def test_a_corrupted_header_is_either_received_or_counted(make_socket_pair):
    server, client = make_socket_pair()
    header = bytes(pack_message(Message("field", {"frame": 3, "a": np.zeros((2, 2))}))[0])

    @given(st.integers(0, len(header)), st.binary(max_size=4))
    def check_corruption(index, replacement):
        initial_drop_count = server.dropped.count
        client.socket.send_multipart([header[:index] + replacement + header[index + 1 :], bytes(32)])
        client.send(VALID_MESSAGE)
        received_count = len(list(iter(server.receive, VALID_MESSAGE)))
        assert received_count + server.dropped.count - initial_drop_count == 1

    check_corruption()


def test_the_size_limit_applies_to_the_sum_of_the_parts_in_both_directions(make_socket_pair):
    server, client = make_socket_pair(zmq.DEALER, zmq.DEALER, max_size=1000)
    for sender, receiver in (client, server), (server, client):
        sender.send(Message("large", {str(index): np.zeros(50) for index in range(3)}))
        sender.send(VALID_MESSAGE)
        assert receiver.receive() == VALID_MESSAGE
        assert receiver.dropped.count == 1


def test_a_publisher_disconnects_on_an_oversized_subscription(make_socket_pair):
    server, client = make_socket_pair(zmq.XPUB, zmq.XSUB)
    with client.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as disconnect_events:
        client.socket.send(b"\x01short")
        assert server.poll(5)
        assert server.socket.recv() == b"\x01short"
        client.socket.send(b"\x01" + bytes(2000))
        assert disconnect_events.poll(5000)
        client.socket.disable_monitor()


def test_the_first_error_is_logged_immediately_and_later_ones_as_a_total(monkeypatch, caplog):
    monkeypatch.setattr(warning_counter, "WARNING_INTERVAL", 0.2)
    counter = warning_counter.WarningCounter("Test errors")
    for _ in range(1000):
        counter.increment("was invalid")
    while "Test errors: 1,000 so far" not in caplog.text:
        time.sleep(0.01)
    records = [record for record in caplog.records if "Test errors" in record.message]
    assert records[0].message == "Test errors: 1 so far. The last was invalid."
    assert records[0].levelno == logging.WARNING
    assert len(records) < 10


def test_an_address_off_loopback_is_refused_without_keys(make_socket_pair):
    server, client = make_socket_pair()
    # The port is in use, so the test could not open it to the network even if the check failed.
    port = server.socket.last_endpoint.decode().rpartition(":")[2]
    for bind_or_connect in (client.bind, client.connect):
        with pytest.raises(InputError, match="needs keys"):
            bind_or_connect(f"tcp://0.0.0.0:{port}")
