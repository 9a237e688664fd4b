"""The supervisor's side of commands. Each gets one answer, and a refused command never takes effect.

| Command | Steps |
|---|---|
| Re-zero | The collector proposes a zero. The supervisor saves it, and then the collector uses it |
| Acknowledge, shelve | The monitor applies it and reports the alarm states. The answer waits for the disk |
"""

import itertools
import math
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace

from rtdic.errors import RtdicError
from rtdic.monitoring.snapshot_store import Command, Event
from rtdic.pipeline.messages.collector import ApplyZero
from rtdic.pipeline.messages.common import RunCommand
from rtdic.pipeline.messages.reports import AlarmResult, CommandRefused, ZeroProposal
from rtdic.pipeline.role import Role
from rtdic.pipeline.state.store import StateStore
from rtdic.pipeline.supervisor.events import EventPublisher
from rtdic.pipeline.supervisor.interfaces import Clock
from rtdic.pipeline.supervisor.outboxes import RunOutboxes

# A client must wait for longer than _MAX_STALL + _ANSWER_TIMEOUT.
_START_TIMEOUT = 2.0  # s. A command that starts later would act on data that its client did not see
_ANSWER_TIMEOUT = 6.0  # s. It exceeds _START_TIMEOUT by more than the time in which a hung process is killed
_MAX_STALL = 2.0  # s for which a command may have waited unread in the supervisor's socket
_DRAIN_TIME = 1.0  # s after a stall, in which such commands are read


def describe_refusal(command: Command, reason: str) -> str:
    return f"The command by {command.by} to {command.action} is refused. {reason}"


@dataclass
class _PendingCommand:
    command: Command
    client_id: bytes | None
    deadline: float
    outcome: Event | None = None
    """The answer to give once the result is saved."""
    zero_saved: Future[None] | None = None


class CommandCoordinator:
    def __init__(
        self, store: StateStore, outboxes: RunOutboxes, events: EventPublisher, clock: Clock
    ) -> None:
        self._store = store
        self._outboxes = outboxes
        self._events = events
        self._clock = clock
        self._ids = itertools.count()
        self._pending: dict[int, _PendingCommand] = {}
        self._last_active = self._clock.monotonic()
        self._refuse_until = -math.inf

    def submit_command(self, command: Command, client_id: bytes | None) -> None:
        """Raises `RtdicError` if the command is of unknown age, as its client may have timed out."""
        now = self._detect_stall()
        if now < self._refuse_until:
            raise RtdicError(describe_refusal(command, "The run was not responding. Send the command again."))
        command_id = next(self._ids)
        self._pending[command_id] = _PendingCommand(command, client_id, now + _ANSWER_TIMEOUT)
        outbox = self._outboxes.collector if command.action == "rezero" else self._outboxes.monitor
        outbox.send(RunCommand(command_id, command, now + _START_TIMEOUT))

    def on_command_refused(self, report: CommandRefused, role: Role) -> None:
        if report.command_id in self._pending:
            self._refuse(
                report.command_id, report.reason or f"It could not start within {_START_TIMEOUT:g} s."
            )

    def on_zero_proposal(self, report: ZeroProposal, role: Role) -> None:
        if pending := self._pending.get(report.command_id):
            text = f"Frame {report.zero['frame']:,} is the new zero, by {pending.command.by}."
            pending.outcome = Event("command", "info", text)
            pending.zero_saved = self._store.commit_zero(report.zero, pending.deadline)

    def on_alarm_result(self, report: AlarmResult, role: Role) -> None:
        self._store.store_topic("alarms", {"states": report.states})
        if pending := self._pending.get(report.command_id):
            pending.outcome = report.outcome

    def send_zero(self) -> None:
        """Tell the collector to use the saved zero. Repeating this has no effect."""
        if zero := self._store.topics.get("zero"):
            self._outboxes.collector.send(ApplyZero(zero))

    def poll_commands(self) -> None:
        """Answer the commands that have finished or timed out. Call it in every pass of the main loop."""
        now = self._detect_stall()
        for command_id, pending in list(self._pending.items()):
            timeout = f"It did not finish within {_ANSWER_TIMEOUT:g} s." if now > pending.deadline else None
            self._resolve(command_id, timeout)

    def close(self) -> None:
        for command_id, pending in list(self._pending.items()):
            if pending.zero_saved and not pending.zero_saved.cancel():
                wait([pending.zero_saved])
            self._resolve(command_id, "The run has ended.")

    def _detect_stall(self) -> float:
        """Start refusing commands if the main loop has not run for `_MAX_STALL`. Return the time."""
        now = self._clock.monotonic()
        if now - self._last_active > _MAX_STALL:
            self._refuse_until = now + _DRAIN_TIME
        self._last_active = now
        return now

    def _resolve(self, command_id: int, abort_reason: str | None) -> None:
        """Answer the command if it has finished. With `abort_reason`, refuse it if it can still be undone."""
        pending = self._pending[command_id]
        outcome = pending.outcome
        zero_saved = pending.zero_saved
        if outcome is None or (abort_reason and zero_saved and zero_saved.cancel()):
            if abort_reason:
                self._refuse(command_id, abort_reason)
        elif zero_saved is None:
            self._resolve_alarm_command(command_id, outcome, must_answer=abort_reason is not None)
        elif zero_saved.done() and (error := zero_saved.exception()):
            self._refuse(command_id, f"{error} The zero is unchanged.")
        elif zero_saved.done():
            self.send_zero()
            self._answer(command_id, outcome)

    def _resolve_alarm_command(self, command_id: int, outcome: Event, must_answer: bool) -> None:
        """It is in effect even if it cannot be saved, so that a full disk does not lock out the operator."""
        if outcome.severity == "error" or self._store.is_saved("alarms"):
            self._answer(command_id, outcome)
        elif self._store.write_error or must_answer:
            cause = self._store.write_error or ""
            text = f"{outcome.text} This is not saved yet, so a restart may undo it. {cause}"
            self._answer(command_id, Event("command", "warning", text.strip()))

    def _refuse(self, command_id: int, reason: str) -> None:
        text = describe_refusal(self._pending[command_id].command, reason)
        self._answer(command_id, Event("command", "error", text))

    def _answer(self, command_id: int, outcome: Event) -> None:
        client_id = self._pending.pop(command_id).client_id
        self._events.publish(replace(outcome, details={}), client_id)
