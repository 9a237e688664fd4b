import hashlib
import logging

import pytest
from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)
from pydantic import ValidationError

from rtdic.config.opcua import OpcUa
from rtdic.errors import InputError
from rtdic.integrations.opcua import OpcUaLink
from rtdic.integrations.opcua_security import Identity
from rtdic.monitoring.snapshot_store import SnapshotStore


@pytest.fixture(scope="module")
def make_settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    key = cert_gen.generate_private_key()

    def make_certificate(name, encoding=Encoding.PEM, days=1):
        generated = cert_gen.generate_self_signed_app_certificate(key, "rig", {}, [name], [], days)
        return generated.public_bytes(encoding)

    uri = x509.UniformResourceIdentifier("urn:plant:rig")
    unencrypted = (PrivateFormat.PKCS8, NoEncryption())
    for name, data in {
        "cert.pem": make_certificate(uri),
        "cert.der": make_certificate(uri, Encoding.DER),
        "windows.pem": b"\xef\xbb\xbf" + make_certificate(uri).replace(b"\n", b"\r\n"),
        "old.pem": make_certificate(uri, days=0),
        "web.pem": make_certificate(x509.DNSName("rig")),
        "key.pem": key.private_bytes(Encoding.PEM, *unencrypted),
        "key.der": key.private_bytes(Encoding.DER, *unencrypted),
        "locked.pem": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"word")),
        "other.pem": cert_gen.generate_private_key().private_bytes(Encoding.PEM, *unencrypted),
    }.items():
        (directory / name).write_bytes(data)
    return lambda certificate, key: OpcUa(certificate=directory / certificate, key=directory / key)


def test_only_loopback_without_a_certificate_is_unencrypted(make_settings):
    assert not OpcUa().is_encrypted and not OpcUa(host="::1").is_encrypted
    assert OpcUa(host="0.0.0.0").is_encrypted and make_settings("cert.pem", "key.pem").is_encrypted
    with pytest.raises(ValidationError, match="both"):
        OpcUa(key="key.pem")


def test_a_secure_server_does_not_start_without_a_password(monkeypatch):
    monkeypatch.setenv("RTDIC_OPCUA_USER", "plc")
    monkeypatch.setenv("RTDIC_OPCUA_PASSWORD", "")
    with pytest.raises(InputError, match="RTDIC_OPCUA_PASSWORD"):
        OpcUaLink(OpcUa(secure=True), SnapshotStore([], [], print))


def test_a_self_signed_pair_is_made_once_and_kept_private(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    caplog.set_level(logging.INFO)
    certificate = Identity(OpcUa()).certificate
    assert Identity(OpcUa()).certificate == certificate
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "rtdic").iterdir()] == [0o600]
    assert hashlib.sha1(certificate.public_bytes(Encoding.DER)).hexdigest().upper() in caplog.text


@pytest.mark.parametrize(
    "pair", [("cert.pem", "key.der"), ("cert.der", "key.pem"), ("windows.pem", "key.pem")]
)
def test_application_uri_comes_from_the_certificate(make_settings, pair):
    assert Identity(make_settings(*pair)).uri == "urn:plant:rig"


@pytest.mark.parametrize(
    ("certificate", "key", "expected_message"),
    [
        ("absent.pem", "key.pem", "absent.pem: No such file"),
        ("key.pem", "cert.pem", "not a certificate"),
        ("cert.pem", "locked.pem", "no password"),
        ("cert.pem", "other.pem", "not the key"),
        ("old.pem", "key.pem", "expired"),
        ("web.pem", "key.pem", "needs a URI"),
    ],
)
def test_unusable_certificate_or_key_raises_input_error(make_settings, certificate, key, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Identity(make_settings(certificate, key))
