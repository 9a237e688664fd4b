"""The command `rtdic keys`."""

from pathlib import Path
from typing import Annotated

import typer

from rtdic.errors import InputError


def create_keys(
    name: Annotated[Path, typer.Argument(metavar="NAME", help="Write NAME.key and NAME.key_secret.")],
) -> None:
    """Create a key pair for the stream, or for a subscriber."""
    from rtdic.messaging.keys import PUBLIC_KEY_SUFFIX, SECRET_KEY_SUFFIX, make_certificates

    if name.is_dir():
        raise InputError(f"{name} is a directory. Give a file name for the keys, such as {name / 'rig'}.")
    has_key_suffix = name.suffix in (PUBLIC_KEY_SUFFIX, SECRET_KEY_SUFFIX)
    public_path, secret_path = make_certificates(name.with_suffix("") if has_key_suffix else name)
    typer.echo(f"Wrote {public_path}, to copy to the other host, and {secret_path}, to keep on this host.")
