"""The addresses of a run's sockets."""

import shutil
import stat
import tempfile
from dataclasses import astuple

import pytest
import zmq

from rtdic.messaging.endpoints import Endpoints, SecureEndpoint, is_local_address, make_private_directory
from rtdic.messaging.sockets import MessageSocket


def list_addresses(endpoints):
    frame_addresses, *other_addresses = astuple(endpoints)
    return [*frame_addresses, *other_addresses]


def test_only_ipc_and_loopback_addresses_are_local():
    assert all(map(is_local_address, ["ipc:///a", "tcp://127.0.0.2:1", "tcp://[::1]:1", "tcp://localhost:1"]))
    hosts = ["*", "0.0.0.0", "[::]", "eth0", "127.0.0.1.example", "127.0.0.1:1;192.0.2.1"]
    assert not any(is_local_address(f"tcp://{host}:1") for host in hosts)


@pytest.mark.parametrize("name", ["short", "long" * 6, "long" * 30])
def test_unix_sockets_are_bound_in_a_private_directory(tmp_path, monkeypatch, name):
    temporary_root = tmp_path / name
    temporary_root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_root))
    socket_directory = make_private_directory()
    try:
        with zmq.Context() as context:
            for address in list_addresses(Endpoints.create_local(socket_directory, 16)):
                MessageSocket(context, zmq.PULL).bind(address).socket.close()
                assert address.startswith(f"ipc://{socket_directory}/")
        assert stat.S_IMODE(socket_directory.stat().st_mode) == 0o700
    finally:
        shutil.rmtree(socket_directory)
    assert not list(temporary_root.iterdir())


def test_loopback_addresses_are_distinct_and_their_keys_can_be_removed():
    endpoints = Endpoints.create_on_loopback(2)
    secure_addresses = list_addresses(endpoints)
    plain_addresses = list_addresses(endpoints.replace_keys(None))
    assert len(set(secure_addresses)) == len(secure_addresses)
    assert plain_addresses == secure_addresses
    assert all(isinstance(address, SecureEndpoint) for address in secure_addresses)
    assert not any(isinstance(address, SecureEndpoint) for address in plain_addresses)


def test_the_text_of_an_endpoint_does_not_contain_its_secret_key():
    endpoints = Endpoints.create_on_loopback()
    secret = endpoints.requests.key_pair.secret.decode()
    assert secret not in f"{endpoints} {endpoints.requests!r} {vars(endpoints.requests)}"
