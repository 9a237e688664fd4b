"""When a run's frames start to flow, and how the run stops."""

from rtdic.errors import RtdicError
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.collector import EndRun
from rtdic.pipeline.messages.frames import StartAcquisition, StopAcquisition
from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.interfaces import Clock
from rtdic.pipeline.supervisor.measuring.roles import THERMOGRAPHY
from rtdic.pipeline.supervisor.outboxes import RunOutboxes

STOP_TIMEOUT = 15.0  # s for the frames that are in the pipeline when a stop is requested
FORCED_STOP_TIMEOUT = 1.0  # s, if a process is missing, so that no frame can be completed


class RunLifecycle:
    def __init__(self, outboxes: RunOutboxes, clock: Clock, frame_rate: float | None) -> None:
        self.epoch: float | None = None
        """The UTC time of frame 0, for sources that simulate a clock. None until the run has started."""
        self.has_ended = False
        """Whether the monitor has evaluated the last field."""
        self._outboxes = outboxes
        self._clock = clock
        self._frame_rate = frame_rate
        self._stop_deadline: float | None = None
        self._is_stop_forced = False

    @property
    def has_started(self) -> bool:
        return self.epoch is not None

    @property
    def is_stopping(self) -> bool:
        return self._stop_deadline is not None

    def start_ready_rigs(self, unready_roles: list[Role], progress: Progress) -> None:
        """A run starts when all its processes are ready. After that, no rig waits for another rig."""
        if not self.has_started:
            if unready_roles:
                return
            if progress.measured and self._frame_rate:  # a resumed run keeps its clock
                self.epoch = progress.time - progress.frame / self._frame_rate
            else:
                self.epoch = self._clock.time()
        awaited_roles = [role for role in unready_roles if role != THERMOGRAPHY]
        for rig_index, acquisition in enumerate(self._outboxes.acquisitions):
            if all(role.belongs_to_rig and role.rig != rig_index for role in awaited_roles):
                acquisition.send(StartAcquisition(self.epoch), key="start")

    def request_stop(self, is_process_missing: bool) -> None:
        """It can be called repeatedly. A process that goes missing during a stop makes it a forced stop."""
        if self.has_ended:
            return
        if is_process_missing and not self._is_stop_forced:
            self._is_stop_forced = True
            self._outboxes.collector.send(EndRun(), key="end")
            self._stop_deadline = self._clock.monotonic() + FORCED_STOP_TIMEOUT
        elif not self.is_stopping:
            for acquisition in self._outboxes.acquisitions:
                acquisition.send(StopAcquisition(), key="stop")
            self._stop_deadline = self._clock.monotonic() + STOP_TIMEOUT

    def check_stop_deadline(self) -> bool:
        """Return whether a forced stop is over. Raise `RtdicError` if a normal stop has timed out."""
        if self._stop_deadline is None or self._clock.monotonic() <= self._stop_deadline:
            return False
        if self._is_stop_forced:
            return True
        raise RtdicError(
            f"The run did not stop within {STOP_TIMEOUT:g} s, so its last frames were discarded."
        )
