import stat

import pytest
import zmq
from zmq.auth import load_certificate

from rtdic.errors import InputError
from rtdic.messaging.keys import make_certificates, read_key_pair
from tests.support import run_command, run_failing_command


def test_keys_are_made_once_and_the_secret_is_private(tmp_path):
    result = run_command("keys", tmp_path / "keys" / "rig.2", umask=0)
    public_path, secret_path = sorted((tmp_path / "keys").iterdir())
    assert (result.returncode, public_path.name, secret_path.name) == (0, "rig.2.key", "rig.2.key_secret")
    keys = load_certificate(secret_path)
    assert load_certificate(public_path) == (zmq.curve_public(keys[1]), None)
    assert stat.S_IMODE(secret_path.stat().st_mode) == 0o600 and keys[1].decode() not in result.stdout
    assert (
        "never overwritten" in run_failing_command("keys", public_path)
        and load_certificate(secret_path) == keys
    )


def test_a_secret_that_others_can_read_is_refused(tmp_path):
    public_path, secret_path = make_certificates(tmp_path / "rig")
    secret_path.chmod(0o640)
    with pytest.raises(InputError, match="chmod 600"):
        read_key_pair(secret_path)
    with pytest.raises(InputError, match="holds no secret key"):
        read_key_pair(public_path)


def test_a_certificate_with_a_byte_order_mark_and_crlf_is_read(tmp_path):
    _, secret_path = make_certificates(tmp_path / "rig")
    pair = read_key_pair(secret_path)
    secret_path.write_text(secret_path.read_text(), "utf-8-sig", newline="\r\n")
    assert read_key_pair(secret_path) == pair


@pytest.mark.parametrize("prefix", [b"", b"~~~~~", b"#####", b"00000", b"\xff\xff\xff\xff\xff", b"0"])
def test_a_damaged_secret_is_refused_and_not_quoted(tmp_path, prefix):
    _, secret_path = make_certificates(tmp_path / "rig")
    key = read_key_pair(secret_path).secret
    secret_path.write_bytes(secret_path.read_bytes().replace(key, prefix + key[5:]))
    with pytest.raises(InputError, match=r"not a ZeroMQ certificate|is damaged") as error:
        read_key_pair(secret_path)
    assert key[5:].decode() not in str(error.value)
