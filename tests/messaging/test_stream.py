"""The stream's keys and settings, and how `rtdic.subscribe` treats invalid messages."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

import rtdic
from rtdic.config.loading import make_config
from rtdic.config.stream import Stream
from rtdic.errors import InputError, RtdicError
from rtdic.messaging.fields import encode_field
from rtdic.messaging.keys import make_certificates, read_public_key
from rtdic.messaging.messages import Message, pack_message
from rtdic.messaging.sockets import MessageSocket
from rtdic.messaging.stream import check_stream_keys, make_publisher_endpoint
from tests.support import make_exact_field
from tools.benchmarks.pipeline import find_free_port

STAMP = {"frame": 7, "time": 0.5, "clock": "utc", "dropped": 0, "source": ""}
FIELD = make_exact_field(np.zeros((4, 2)), np.zeros((4, 3)), np.full((4, 3), 0.25))
FIELD_VALUES = encode_field(FIELD, None) | STAMP
FIELD_PARTS = pack_message(Message("field", FIELD_VALUES))
END_PARTS = pack_message(Message("end", {"error": None}))
SUBSCRIBE_TO_ALL = b"\x01"


@contextmanager
def run_publisher(settings, packed_messages=(FIELD_PARTS, END_PARTS)):
    """Send `packed_messages` to each accepted subscriber. Yields the address."""
    context = zmq.Context()
    publisher = MessageSocket(context, zmq.XPUB, 100).bind(make_publisher_endpoint(settings))
    publisher.socket.xpub_verbose = True

    def publish_on_subscription():
        with publisher.socket, suppress(zmq.ContextTerminated):
            while True:
                if publisher.socket.recv() == SUBSCRIBE_TO_ALL:
                    for parts in packed_messages:
                        publisher.socket.send_multipart(parts)

    threading.Thread(target=publish_on_subscription, daemon=True).start()
    try:
        yield settings.endpoint
    finally:
        context.term()


@pytest.fixture
def plain_settings():
    return Stream(port=find_free_port())


@pytest.fixture
def secure_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rig", "allowed/lab", "unknown"):
        make_certificates(tmp_path / name)
    return Stream(port=find_free_port(), key="rig.key_secret", allowed="allowed")


def receive_frame_numbers(endpoint, key_name=None, server_key="rig.key", timeout=10):
    keys = {"key": f"{key_name}.key_secret", "server_key": server_key} if key_name else {}
    return [field.frame for field in rtdic.subscribe(endpoint, timeout, **keys)]


def test_a_client_with_an_unknown_key_or_no_key_is_refused(secure_settings, caplog):
    with run_publisher(secure_settings) as endpoint:
        with pytest.raises(RtdicError, match="refused this key"):
            receive_frame_numbers(endpoint, "unknown")
        with pytest.raises(RtdicError, match="needs key and server_key"):
            # The server may disconnect many times before the client receives its greeting.
            receive_frame_numbers(endpoint, timeout=60)
        assert receive_frame_numbers(endpoint, "allowed/lab") == [7]
    unknown_key = read_public_key(Path("unknown.key")).decode()
    assert f"127.0.0.1 with the unknown public key {unknown_key}" in caplog.text


def test_keys_are_added_and_removed_without_a_restart(secure_settings):
    with run_publisher(secure_settings) as endpoint:
        assert receive_frame_numbers(endpoint, "allowed/lab") == [7]
        Path("allowed/lab.key").unlink()
        Path("allowed/broken.key").write_text("public-key")
        Path("unknown.key").rename("allowed/new.key")
        assert receive_frame_numbers(endpoint, "unknown") == [7]
        with pytest.raises(RtdicError, match="refused this key"):
            receive_frame_numbers(endpoint, "allowed/lab")


def test_a_wrong_server_key_is_logged_at_both_ends(secure_settings, caplog):
    with run_publisher(secure_settings) as endpoint, pytest.raises(TimeoutError):
        receive_frame_numbers(endpoint, "allowed/lab", "unknown.key", timeout=1)
    assert "Check whether server_key is the publisher's public key" in caplog.text
    assert "the wrong key for this server" in caplog.text


def test_a_subscriber_never_falls_back_to_an_unencrypted_connection(secure_settings, plain_settings):
    with run_publisher(plain_settings) as endpoint:
        with pytest.raises(RtdicError, match="uses no keys"):
            receive_frame_numbers(endpoint, "allowed/lab")
        with pytest.raises(InputError, match="both key and server_key"):
            receive_frame_numbers(endpoint, "allowed/lab", None)
        with pytest.raises(InputError, match="not on loopback"):
            receive_frame_numbers(endpoint.replace("127.0.0.1", "0.0.0.0"))


@pytest.mark.parametrize(
    ("stream", "expected_error"),
    [
        ({"host": "0.0.0.0"}, "stream on 0.0.0.0 can be reached from other hosts"),
        ({"host": "::", "key": "a", "allowed": []}, "needs stream.key and stream.allowed"),
        ({"host": "0.0.0.0", "allowed": ["a"]}, "needs stream.key and stream.allowed"),
        ({"key": "a"}, "stream needs both key and allowed"),
    ],
)
def test_settings_without_authentication_are_rejected(stream, expected_error):
    with pytest.raises(InputError, match=f"(?i){expected_error}"):
        make_config({"source": {"kind": "simulator"}, "stream": stream})


def test_a_run_needs_an_allowed_key_to_start(secure_settings):
    check_stream_keys(secure_settings)
    Path("allowed/lab.key").unlink()
    with pytest.raises(InputError, match=r"holds no \*\.key file"):
        check_stream_keys(secure_settings)
    Path("allowed").rename("moved")
    with pytest.raises(InputError, match="Cannot read the key allowed: No such file"):
        check_stream_keys(secure_settings)


def test_malformed_messages_are_dropped_with_a_warning(plain_settings, caplog):
    overrides = [{"status": np.zeros(3, np.uint8)}, {"sigma": "small"}, {"gauges": 3}, {"frame": None}]
    malformed = [pack_message(Message("field", FIELD_VALUES | override)) for override in overrides]
    malformed += [
        [b"malformed"],
        FIELD_PARTS[:-1],
        pack_message(Message("field", {})),
        pack_message(Message("end", {})),
    ]
    with run_publisher(plain_settings, [*malformed, FIELD_PARTS, END_PARTS]) as endpoint:
        assert receive_frame_numbers(endpoint) == [7]
    assert f"Messages dropped: 1 so far. The last came through {endpoint}" in caplog.text


def test_unknown_kinds_and_keys_are_skipped_without_a_warning(plain_settings, caplog):
    unknown_kind = pack_message(Message("new kind", FIELD_VALUES | {"error": "text"}))
    unknown_key = pack_message(Message("field", FIELD_VALUES | {"new key": np.zeros(9)}))
    with run_publisher(plain_settings, [unknown_kind, unknown_key, END_PARTS]) as endpoint:
        assert receive_frame_numbers(endpoint) == [7]
    assert endpoint not in caplog.text


def test_an_end_message_with_an_error_is_raised(plain_settings):
    with (
        run_publisher(
            plain_settings, [pack_message(Message("end", {"error": "The disk is full."}))]
        ) as endpoint,
        pytest.raises(RtdicError, match=r"The run failed\. The disk is full\."),
    ):
        receive_frame_numbers(endpoint)


def test_a_newer_format_version_is_an_error(plain_settings):
    with (
        run_publisher(plain_settings, [[msgpack.packb({"version": 2})]]) as endpoint,
        pytest.raises(InputError, match="version 2, and this rtdic reads 1"),
    ):
        receive_frame_numbers(endpoint)


@pytest.mark.parametrize("key_paths", [[], ["allowed/lab.key_secret", "rig.key"]])
def test_the_subscriber_script_of_the_manual_prints_a_field(secure_settings, plain_settings, key_paths):
    (page,) = (Path(__file__).parents[2] / "docs").rglob("stream.md")
    (script,) = re.findall(r"```python\n(import .*?)```", page.read_text(), re.DOTALL)
    assert len(script.splitlines()) <= 20
    assert "rtdic" not in script
    with run_publisher(secure_settings if key_paths else plain_settings) as endpoint:
        output = subprocess.check_output([sys.executable, "-c", script, endpoint, *key_paths], timeout=20)
    assert output.split() == b"7 mm 0.25 0.25 0.25".split()
