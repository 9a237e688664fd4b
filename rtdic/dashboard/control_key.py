"""The secret that a browser session must present before it may send requests to a run.

The key is in the fragment of the owner's URL. Browsers send a fragment in no request and no `Referer` header.
The page keeps the key in local storage, which, unlike a cookie, is not shared with other ports of the host.
"""

import hmac
import os

CONTROL_KEY_VARIABLE = "_RTDIC_CONTROL_KEY"
"""The environment variable in which the supervisor passes a run's key to each dashboard process."""


def derive_control_key(token: str) -> str:
    """Return the key of a dashboard that has a `token`. It cannot be computed from the login cookie."""
    return hmac.new(os.fsencode(token), b"control", "sha256").hexdigest()


def add_control_key(url: str, key: str) -> str:
    """`url` has no path. If it is empty, the result is relative to the server."""
    return f"{url}/#key={key}"


def is_control_key(candidate: object, key: str | None) -> bool:
    """`candidate` is unvalidated input from a browser. If `key` is None or empty, nothing matches."""
    if not (key and isinstance(candidate, str) and candidate.isascii()):
        return False
    return hmac.compare_digest(candidate, key)
