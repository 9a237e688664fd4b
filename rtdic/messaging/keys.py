"""CURVE key pairs, and the ZeroMQ certificate files that store them."""

import os
import struct
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.auth import create_certificates, load_certificate
from zmq.utils import z85

from rtdic.errors import InputError

PUBLIC_KEY_SUFFIX = ".key"
SECRET_KEY_SUFFIX = ".key_secret"
_KEY_BYTES = 32  # of a Curve25519 key
_MAX_CERTIFICATE_BYTES = 2**16  # a real certificate has a few hundred bytes
_GROUP_AND_OTHER_PERMISSIONS = 0o077


@dataclass(frozen=True)
class KeyPair:
    """A CURVE key pair. Both keys are Z85 text."""

    public: bytes
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "KeyPair":
        return cls(*zmq.curve_keypair())

    @classmethod
    def from_secret(cls, secret: bytes) -> "KeyPair":
        return cls(zmq.curve_public(secret), secret)


def write_new_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Create the file `path`, which has the permissions `mode` from its creation. It must not exist."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)


def make_certificates(base_path: Path) -> tuple[Path, Path]:
    """Generate a key pair, and return the paths of its new files `BASE.key` and `BASE.key_secret`."""
    public_path = Path(f"{base_path}{PUBLIC_KEY_SUFFIX}")
    secret_path = Path(f"{base_path}{SECRET_KEY_SUFFIX}")
    for path in (secret_path, public_path):
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and keys are never overwritten. Choose another name.")
    try:
        public_path.parent.mkdir(parents=True, exist_ok=True)
        # pyzmq creates world-readable files and overwrites existing ones, so it gets a private directory.
        with tempfile.TemporaryDirectory(dir=public_path.parent) as private_directory:
            temporary_public, temporary_secret = create_certificates(private_directory, "new")
            public_content = Path(temporary_public).read_bytes()
            secret_content = Path(temporary_secret).read_bytes()
        write_new_file(secret_path, secret_content)
        write_new_file(public_path, public_content, 0o644)
    except OSError as error:
        raise InputError(f"Cannot write {secret_path}: {error.strerror}.") from None
    return public_path, secret_path


def _read_certificate(path: Path) -> tuple[bytes, bytes | None]:
    """Return the public key and the secret key, if any. No error quotes the file, which may hold a secret."""
    try:
        if path.stat().st_size <= _MAX_CERTIFICATE_BYTES and path.is_file():
            keys = load_certificate(path)
            if all(len(z85.decode(key)) == _KEY_BYTES for key in keys if key is not None):
                return keys
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}.") from None
    except (ValueError, LookupError, struct.error):
        pass
    raise InputError(f"{path} is not a ZeroMQ certificate in UTF-8. Create one with `rtdic keys`.")


def read_public_key(path: Path) -> bytes:
    public, _ = _read_certificate(path)
    return public


def read_key_pair(path: Path) -> KeyPair:
    """Read a secret certificate. On POSIX, a file that other users can access is an `InputError`."""
    public, secret = _read_certificate(path)
    if secret is None:
        raise InputError(f"{path} holds no secret key. Use the file whose name ends in {SECRET_KEY_SUFFIX}.")
    if os.name == "posix" and path.stat().st_mode & _GROUP_AND_OTHER_PERMISSIONS:
        raise InputError(f"Other users have access to the secret key {path}. Run chmod 600 on it.")
    key_pair = KeyPair.from_secret(secret)
    if key_pair.public != public:
        raise InputError(f"{path} is damaged: its public key does not match its secret key.")
    return key_pair


def list_certificates(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by its public certificates.

    Hidden files are skipped, because macOS creates `._NAME` files with the same suffix.
    """
    files = []
    for path in paths:
        try:
            files += sorted(file for file in path.iterdir() if file.match(f"[!.]*{PUBLIC_KEY_SUFFIX}"))
        except OSError:  # `path` is a file, or it is inaccessible, which reading it will report
            files.append(path)
    return files


@dataclass(frozen=True)
class AllowedKeyFiles:
    """The public keys in the files and directories `paths`, which are read again at each membership test."""

    paths: tuple[Path, ...]

    def __contains__(self, key: object) -> bool:
        for file in list_certificates(self.paths):
            with suppress(InputError):  # an invalid file must not disable the keys in the other files
                if read_public_key(file) == key:
                    return True
        return False
