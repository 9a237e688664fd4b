"""The OPC UA server's certificate, and the authentication of clients."""

import hashlib
import hmac
import ipaddress
import logging
import os
import socket
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs
from asyncua.crypto import cert_gen
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID

from rtdic.config.opcua import OpcUa
from rtdic.errors import InputError

log = logging.getLogger(__name__)

_PEM_MARKER = b"-----BEGIN"


def get_application_uri() -> str:
    return f"urn:{socket.gethostname()}:rtdic"


class EnvironmentUserManager(UserManager):
    """Authenticates the single user whose name and password are set in the environment."""

    def __init__(self) -> None:
        user = os.environ.get("RTDIC_OPCUA_USER")
        password = os.environ.get("RTDIC_OPCUA_PASSWORD")
        if not (user and password):
            raise InputError(
                "The OPC UA server needs a login when it is secure or off loopback. "
                "Set RTDIC_OPCUA_USER and RTDIC_OPCUA_PASSWORD in the environment."
            )
        self._expected_hash = _hash_credentials(user, password)
        self._has_warned = False

    def get_user(
        self, iserver: Any, username: str | None = None, password: str | None = None, certificate: Any = None
    ) -> User | None:
        if hmac.compare_digest(_hash_credentials(username, password), self._expected_hash):
            self._has_warned = False
            return User(UserRole.User)
        if not self._has_warned:
            log.warning("An OPC UA client was refused for a wrong user or password.")
        self._has_warned = True
        return None


def _hash_credentials(user: str | None, password: str | None) -> bytes:
    """Return a fixed-length hash, so that the comparison time does not reveal the lengths."""
    return hashlib.sha256(ascii((user, password)).encode()).digest()


class Identity:
    """The certificate and key of the settings, or else this user's self-signed pair."""

    def __init__(self, settings: OpcUa) -> None:
        try:
            path = settings.certificate or _ensure_self_signed_certificate(settings.host)
            self.certificate = _load_certificate(path)
            self.key = _load_private_key(settings.key or path)
        except OSError as error:
            raise InputError(f"The OPC UA server cannot use {error.filename}: {error.strerror}.") from None
        if self.key.public_key() != self.certificate.public_key():
            raise InputError(f"{settings.key or path} is not the key of the certificate {path}.")
        expiry_time = self.certificate.not_valid_after_utc
        if expiry_time < datetime.now(UTC):
            remedy = "Renew it" if settings.certificate else "Delete it, and a new one will be made"
            raise InputError(f"The certificate {path} expired on {expiry_time:%Y-%m-%d}. {remedy}.")
        self.uri = _get_certificate_uri(self.certificate, path)
        thumbprint = self.certificate.fingerprint(hashes.SHA1()).hex().upper()  # as OPC UA clients show it
        log.info("The OPC UA certificate is %s, with the SHA-1 fingerprint %s.", path, thumbprint)


def _load_certificate(path: Path) -> x509.Certificate:
    data = path.read_bytes()
    try:
        if _PEM_MARKER in data:
            return x509.load_pem_x509_certificate(data)
        return x509.load_der_x509_certificate(data)
    except ValueError:
        raise InputError(f"{path} is not a certificate in PEM or DER form.") from None


def _load_private_key(path: Path) -> RSAPrivateKey:
    data = path.read_bytes()
    load_key = (
        serialization.load_pem_private_key if _PEM_MARKER in data else serialization.load_der_private_key
    )
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_key(data, None)
        if isinstance(key, RSAPrivateKey) and 2048 <= key.key_size <= 4096:
            return key
    raise InputError(f"{path} must be an RSA key of 2048 to 4096 bits, in PEM or DER form, with no password.")


def _get_certificate_uri(certificate: x509.Certificate, path: Path) -> str:
    """Return the certificate's URI. Clients check that it equals the server's application URI."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except (x509.ExtensionNotFound, IndexError):
        raise InputError(
            f"OPC UA needs a URI, such as {get_application_uri()}, "
            f"among the subject alternative names of {path}."
        ) from None


def _ensure_self_signed_certificate(host: str) -> Path:
    """Return the path of the self-signed certificate, and create it if it does not exist.

    The key is in the same file, so that a killed or concurrent process cannot leave a mismatched pair.
    """
    path = platformdirs.user_state_path("rtdic") / "opcua.pem"
    if path.exists():
        return path
    names = [x509.UniformResourceIdentifier(get_application_uri()), x509.DNSName(socket.gethostname())]
    address = ipaddress.ip_address(host)
    if not address.is_unspecified:
        names.append(x509.IPAddress(address))
    key = cert_gen.generate_private_key()
    key_usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, "rtdic", {}, names, key_usages, days=3650
    )
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with (
        tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as temporary_file,
        suppress(FileExistsError),
    ):
        temporary_file.write(
            cert_gen.dump_private_key_as_pem(key) + certificate.public_bytes(serialization.Encoding.PEM)
        )
        os.fsync(temporary_file.fileno())
        path.hardlink_to(temporary_file.name)  # keeps mode 0600, and never replaces a file
    return path
