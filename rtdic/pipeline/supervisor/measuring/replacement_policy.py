"""Decides whether a failed process is replaced, or the run fails."""

from collections import Counter
from collections.abc import Container

from rtdic.pipeline.role import Role
from rtdic.pipeline.supervisor.measuring.progress_tracker import ProgressTracker
from rtdic.pipeline.supervisor.measuring.roles import THERMOGRAPHY
from rtdic.pipeline.supervisor.process_table import ProcessFailure, ProcessTable

MAX_CONSECUTIVE_FAILURES = 5  # of one role with no field between them. A restart then does not help


class ReplacementPolicy:
    def __init__(self, is_live: bool, processes: ProcessTable, progress: ProgressTracker) -> None:
        self._is_live = is_live
        self._processes = processes
        self._progress = progress
        self._failure_counts = Counter[Role]()

    def count_failure(self, failure: ProcessFailure) -> None:
        """An outage is not counted, because the run waits for a device without limit."""
        if not failure.is_outage:
            self._failure_counts[failure.role] += 1

    def reset_failure_counts(self) -> None:
        self._failure_counts.clear()

    def allows_replacement(self, failure: ProcessFailure, faulty_roles: Container[Role]) -> bool:
        """Only a live run that has measured a field replaces processes.

        For an outage, a field from before a resume counts, as cameras may boot more slowly than the host.
        """
        field_count = self._progress.progress.measured if failure.is_outage else self._progress.measured_count
        return (
            self._is_live
            and field_count > 0
            and self._failure_counts[failure.role] < MAX_CONSECUTIVE_FAILURES
            and not self._has_source_ended(failure.role, faulty_roles)
        )

    def _has_source_ended(self, role: Role, faulty_roles: Container[Role]) -> bool:
        """Whether the end of the frames has been sent, so that a replacement might wait for it for ever."""
        if role == THERMOGRAPHY:
            return False
        return any(
            other.name == "acquisition" and exit_code == 0 and other != role and other not in faulty_roles
            for other, exit_code in self._processes.get_exit_codes().items()
            if other.rig == role.rig or not role.belongs_to_rig
        )
