"""CURVE sockets accept only allowed keys, alone and in a whole run."""

import json
import os
import pickle
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import zmq

import rtdic
from rtdic.errors import RtdicError
from rtdic.messaging.endpoints import Endpoints, SecureEndpoint
from rtdic.messaging.keys import KeyPair, make_certificates, read_key_pair
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket, send_request
from rtdic.pipeline.supervisor.run_registry import find_run
from tests.support import wait_for_line
from tools.benchmarks.pipeline import find_free_port

MAIN_WITHOUT_UNIX_SOCKETS = "import zmq, rtdic.cli; zmq.IPC_PATH_MAX_LEN = 0; rtdic.cli.main()"
INVALID_REQUESTS = [
    Message("brief", {}),
    Message("brief", {"role": "worker", "index": "0"}),
    Message("brief", {"role": "worker", "index": -7}),
    Message("brief", {"role": "nobody", "index": 0}),
    Message("command", {}),
    Message("command", {"action": "acknowledge", "by": "me", "alarm": []}),
    Message("command", {"action": "shelve", "by": "me", "seconds": "long"}),
    Message("command", {"action": "rezero", "by": "me", "more": 1}),
    Message("record", {}),
    Message("status", {"padding": np.zeros(2**24 + 1, np.uint8)}),
]


def test_only_a_client_with_the_key_of_the_run_is_accepted():
    address = Endpoints.create_on_loopback().requests
    context = zmq.Context()
    listener = MessageSocket(context, zmq.PULL).bind(address)
    with_unknown_client_key = SecureEndpoint.from_address(address, KeyPair.generate(), address.server_key)
    with_wrong_server_key = SecureEndpoint.from_address(address, KeyPair.generate())
    without_keys = str(address)
    failure_mask = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
    for client_address in (with_unknown_client_key, with_wrong_server_key, without_keys):
        client = MessageSocket(context, zmq.PUSH)
        with client.socket.get_monitor_socket(failure_mask) as failure_events:
            client.connect(client_address).try_send(Message("unauthorized", {}))
            assert failure_events.poll(5000)
            client.socket.disable_monitor()
        client.socket.close(linger=0)
    client = MessageSocket(context, zmq.PUSH).connect(pickle.loads(pickle.dumps(address)))
    client.send(Message("authorized", {}))
    assert listener.receive().kind == "authorized"
    assert not listener.poll()
    context.destroy(linger=0)


def test_the_authenticator_thread_ends_with_its_context():
    initial_threads = set(threading.enumerate())
    context = zmq.Context()
    endpoints = Endpoints.create_on_loopback()
    listeners = [
        MessageSocket(context, zmq.PULL).bind(address) for address in (endpoints.requests, endpoints.events)
    ]
    new_threads = set(threading.enumerate()) - initial_threads
    assert [thread.name for thread in new_threads].count("authenticator") == 1
    for listener in listeners:
        listener.socket.close()
    terminating_thread = threading.Thread(target=context.term, daemon=True)
    terminating_thread.start()
    for thread in (terminating_thread, *new_threads):
        thread.join(5)
        assert not thread.is_alive()


def test_a_run_over_tcp_refuses_unknown_keys_and_survives_invalid_requests(tmp_path):
    server_public_path, server_secret_path = make_certificates(tmp_path / "rig")
    _, allowed_secret_path = make_certificates(tmp_path / "lab")
    _, unknown_secret_path = make_certificates(tmp_path / "unknown")
    port = find_free_port()
    (tmp_path / "rig.toml").write_text(
        "source = {kind = 'simulator', width = 320, height = 240}\n"
        "grid = {roi = [40, 50, 280, 190], step = 40}\ncorrelation = {subset = 31, order = 1}\n"
        f"stream = {{port = {port}, key = 'rig.key_secret', allowed = 'lab.key'}}\n"
        "pipeline.workers = 1\ndashboard.enabled = false\nmetrics.enabled = false\nlog.format = 'json'\n"
    )
    stream_address = f"tcp://127.0.0.1:{port}"
    arguments = [sys.executable, "-c", MAIN_WITHOUT_UNIX_SOCKETS, "run", "rig.toml", "--out", "run.mcap"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            fields = rtdic.subscribe(
                stream_address, 90, key=allowed_secret_path, server_key=server_public_path
            )
            first_field = next(fields)
            request_address = find_run(process.pid, require_unique=True).request_endpoint
            assert request_address.startswith("tcp://")
            (registry_file,) = Path(os.environ["XDG_STATE_HOME"]).rglob("*.json")
            assert stat.S_IMODE(registry_file.stat().st_mode) == 0o600

            with pytest.raises(RtdicError, match="refused this key"):
                next(
                    rtdic.subscribe(
                        stream_address, 20, key=unknown_secret_path, server_key=server_public_path
                    )
                )
            log = wait_for_line(process, f"Clients refused at {stream_address}")
            with_unknown_key = SecureEndpoint.from_address(
                request_address, KeyPair.generate(), request_address.server_key
            )
            with pytest.raises(RtdicError, match="does not answer"):
                send_request(with_unknown_key, Message("stop", {}), 0.1)
            log += wait_for_line(process, f"Clients refused at {request_address}")

            client = MessageSocket(zmq.Context.instance(), zmq.DEALER, 100).connect(request_address)
            with client.socket:
                client.socket.send(b"malformed")
                for message in (*INVALID_REQUESTS, Message("status", {})):
                    client.send(message)
                assert client.poll(20)
                assert client.receive().values["phase"] in ("starting", "measuring")
            log += wait_for_line(process, "Messages dropped")
            assert next(fields).frame > first_field.frame
        finally:
            process.terminate()
        log += process.stdout.read()
    assert process.returncode == 0, log
    assert {json.loads(line)["severity"] for line in log.splitlines()} == {"info", "warning"}
    assert all(field.valid.all() for field in (first_field, *rtdic.read(tmp_path / "run.mcap")))
    for secret in (request_address.key_pair.secret, read_key_pair(server_secret_path).secret):
        assert secret not in log.encode() + (tmp_path / "run.mcap").read_bytes()
