"""The address that gives control of a run's dashboard, and the private file in which its owner finds it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from rtdic.config.dashboard import TOKEN_VARIABLE, Dashboard
from rtdic.dashboard.control_key import CONTROL_KEY_VARIABLE
from rtdic.errors import InputError
from rtdic.messaging.keys import write_new_file
from rtdic.pipeline.supervisor.run_registry import find_run, list_runs


def _get_address_path(pid: int) -> Path:
    return platformdirs.user_state_path("rtdic") / "dashboards" / str(pid)


@contextmanager
def create_control_key(settings: Dashboard) -> Iterator[str | None]:
    """Yield a new key, which processes started in the context inherit. The saved address is removed after it.

    The key is None if the dashboard is read-only, or if its token gives control.
    """
    key = secrets.token_urlsafe(24)
    os.environ[CONTROL_KEY_VARIABLE] = key
    try:
        yield key if settings.control and not os.environ.get(TOKEN_VARIABLE, "").strip() else None
    finally:
        del os.environ[CONTROL_KEY_VARIABLE]
        with suppress(OSError):
            _get_address_path(os.getpid()).unlink()


def save_address(address: str) -> None:
    """Save the address of this process's run. The supervisor warns if the state directory is not writable."""
    path = _get_address_path(os.getpid())
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        write_new_file(path, address.encode())


def load_address(pid: int | None) -> str:
    """Return the address of the run with `pid`, or of the only run for None. Delete those of killed runs."""
    path = _get_address_path(find_run(pid, require_unique=True).pid)
    saved_paths = set(path.parent.glob("*"))
    active_paths = {_get_address_path(run.pid) for run in list_runs()}
    for obsolete_path in saved_paths - active_paths:
        obsolete_path.unlink(missing_ok=True)
    try:
        return path.read_text()
    except OSError:
        raise InputError(
            f"The run with the pid {path.name} has no dashboard. It is still starting, or "
            "dashboard.enabled is false."
        ) from None
