"""Tracks a group of processes: which are ready, which have died or hang, and when to replace them."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from rtdic.config.settings import Config
from rtdic.pipeline.launchers.launcher import SHUTDOWN_TIMEOUT, Launcher
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.interfaces import Clock

HEARTBEAT_TIMEOUT = 3.0  # s
STARTUP_HEARTBEAT_TIMEOUT = 60.0  # s. A GenTL producer that searches for cameras holds the GIL
MAX_BUSY_DURATION = 60.0  # s on one frame
MIN_RESTART_INTERVAL = 1.0  # s between two starts of one role
_MAX_CHECK_INTERVAL = HEARTBEAT_TIMEOUT / 3  # after a longer one, the supervisor itself was suspended

ExitCodes = dict[Role, int | None]


class ProcessFailure(NamedTuple):
    role: Role
    text: str
    is_outage: bool = False
    """Whether the cause may be an unavailable device or network link, which can return."""


@dataclass
class _Process:
    role: Role
    config: Config
    start_time: float
    heartbeat_time: float
    busy_duration: float = 0.0
    is_ready: bool = False
    is_done: bool = False
    exit_deadline: float | None = None
    """Set once it has failed. It is replaced when it has exited, or at this time."""


class ProcessTable:
    """The processes of one phase, or the dashboard's. All times are monotonic."""

    _generations = itertools.count()

    def __init__(self, launcher: Launcher, clock: Clock) -> None:
        self.restart_counts: dict[str, int] = {}
        """By role name."""
        self._launcher = launcher
        self._clock = clock
        self._processes: dict[Role, _Process] = {}
        self._last_check_time = clock.monotonic()

    @property
    def unready_roles(self) -> list[Role]:
        return [role for role, process in self._processes.items() if not process.is_ready]

    @property
    def is_ready(self) -> bool:
        return not self.unready_roles

    def has_role(self, role: Role) -> bool:
        return role in self._processes

    def is_current(self, sender: Role) -> bool:
        """Whether `sender` is the role's present process, and has not failed.

        A process's last messages may arrive after its replacement has started.
        """
        process = self._processes.get(sender)
        return (
            process is not None
            and process.role.generation == sender.generation
            and process.exit_deadline is None
        )

    def start_process(self, role: Role, config: Config) -> None:
        now = self._clock.monotonic()
        new_role = Role(role.name, role.index, role.rig, next(self._generations))
        self._processes[role] = _Process(new_role, config, start_time=now, heartbeat_time=now)
        self.restart_counts.setdefault(role.name, 0)
        self._launcher.start_process(new_role, config)

    def shut_down_process(self, role: Role) -> None:
        if self._processes.pop(role, None):
            self._launcher.shut_down_processes([role])

    def shut_down_all(self) -> None:
        roles = list(self._processes)
        self._processes.clear()
        self._launcher.shut_down_processes(roles)

    def record_heartbeat(self, role: Role, busy_duration: float) -> None:
        self._processes[role].heartbeat_time = self._clock.monotonic()
        self._processes[role].busy_duration = busy_duration

    def mark_ready(self, role: Role) -> None:
        self._processes[role].is_ready = True

    def mark_done(self, role: Role) -> None:
        self._processes[role].is_done = True

    def get_exit_codes(self) -> ExitCodes:
        """A process that is done and waits to be shut down has 0. One that is running has None."""
        exit_codes = self._launcher.get_exit_codes()
        return exit_codes | {
            role: exit_codes.get(role) or 0 for role, process in self._processes.items() if process.is_done
        }

    def detect_failures(self, exit_codes: ExitCodes, check_heartbeats: bool) -> list[ProcessFailure]:
        """Return the processes that have died or hang, and are not being replaced. Kill those that hang."""
        now = self._clock.monotonic()
        was_suspended = now - self._last_check_time > _MAX_CHECK_INTERVAL  # as by Ctrl-Z
        self._last_check_time = now
        failures = []
        for role, process in self._processes.items():
            if was_suspended:
                process.heartbeat_time = now
            if process.exit_deadline is not None:
                continue
            exit_code = exit_codes.get(role)
            if exit_code:
                failures.append(ProcessFailure(role, _describe_death(process, exit_code)))
            elif exit_code is None and check_heartbeats:
                timeout = HEARTBEAT_TIMEOUT if process.is_ready else STARTUP_HEARTBEAT_TIMEOUT
                is_unresponsive = now - process.heartbeat_time > timeout
                if is_unresponsive or process.busy_duration > MAX_BUSY_DURATION:
                    self._launcher.kill_process(role, is_unresponsive)
                    is_outage = is_unresponsive and process.config.cluster is not None
                    failures.append(ProcessFailure(role, _describe_hang(process), is_outage))
        return failures

    def schedule_replacement(self, role: Role) -> None:
        """Ask the process to exit, so that it releases its cameras before its replacement starts."""
        self._processes[role].is_ready = False
        self._processes[role].exit_deadline = self._clock.monotonic() + SHUTDOWN_TIMEOUT
        self._launcher.request_exit(role)

    def start_replacements(self) -> None:
        now = self._clock.monotonic()
        exit_codes = self._launcher.get_exit_codes()
        for role, process in self._processes.items():
            if process.exit_deadline is None or now <= process.start_time + MIN_RESTART_INTERVAL:
                continue
            has_exited = exit_codes.get(role, 0) is not None
            if has_exited or now > process.exit_deadline:
                self.restart_counts[role.name] += 1
                self.start_process(role, process.config)


def _describe_death(process: _Process, exit_code: int) -> str:
    title = process.role.get_title(process.config)
    if process.config.cluster is not None:  # Ray gives no exit code
        return f"The {title} process died."
    cause = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
    return f"The {title} process died ({cause})."


def _describe_hang(process: _Process) -> str:
    title = process.role.get_title(process.config)
    if process.config.cluster is not None:
        return f"The {title} process hung, or is cut off."
    return f"The {title} process hung."
