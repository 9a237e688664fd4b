"""The interface through which the supervisor starts and stops processes, and what all launchers share."""

import signal
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from rtdic.config.settings import Config
from rtdic.messaging.endpoints import Endpoints
from rtdic.pipeline.role import Role

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHUTDOWN_TIMEOUT = 1.0  # s in which a process must close its files, once it is asked to exit or is orphaned
PROCESS_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # the workers already use all cores
    "OPENCV_LOG_LEVEL": "SILENT",  # rtdic reports unreadable files itself
    "OPENCV_FFMPEG_LOGLEVEL": "-8",  # FFmpeg's AV_LOG_QUIET
}


class ProcessLocation(NamedTuple):
    pid: int
    host: str | None = None
    """The IP address of its Ray node. None for a child process of the supervisor."""


class Launcher(Protocol):
    """Runs at most one process for each role."""

    endpoints: Endpoints

    def start_process(self, role: Role, config: Config) -> None:
        """Start a process for `role`, after killing the role's previous process if there is one."""

    def kill_process(self, role: Role, is_unresponsive: bool = False) -> None:
        """Kill the process now. If it `is_unresponsive`, its host may be unreachable."""

    def request_exit(self, role: Role) -> None:
        """Ask the process to close its sockets and exit. Does not wait."""

    def shut_down_processes(self, roles: Iterable[Role]) -> None:
        """End the processes. Those with a file, cameras or links to close get `SHUTDOWN_TIMEOUT` for it."""

    def get_locations(self) -> dict[Role, ProcessLocation]:
        """Return the location of each process that is running."""

    def get_exit_codes(self) -> dict[Role, int | None]:
        """Return the exit code of each process, or None for one that is still running."""

    def close(self) -> None:
        """End all processes, and release the endpoints."""
