"""The description of a recording's damage, with the frames between which each problem was found."""

from pathlib import Path

from rtdic.errors import DamageError

_MAX_LISTED_PROBLEMS = 20


class DamageReport:
    """Collects the problems that are found while a recording is read in order."""

    def __init__(self) -> None:
        self._descriptions: list[str] = []
        self._problems_since_last_frame: list[str] = []
        self._problem_count = 0
        self._last_frame: int | None = None

    def add_problem(self, problem: str) -> None:
        self._problem_count += 1
        if self._problem_count <= _MAX_LISTED_PROBLEMS and problem not in self._problems_since_last_frame:
            self._problems_since_last_frame.append(problem)

    def add_intact_frame(self, frame: int) -> None:
        self._describe_pending_problems(frame)
        self._last_frame = frame

    def raise_if_damaged(self, path: Path) -> None:
        """Call this at the end of the recording. Raises `DamageError` if any problem was added."""
        self._describe_pending_problems(None)
        if self._descriptions:
            suffix = "; and more" if self._problem_count > _MAX_LISTED_PROBLEMS else ""
            raise DamageError(f"{path} is cut short or damaged: {'; '.join(self._descriptions)}{suffix}.")

    def _describe_pending_problems(self, next_frame: int | None) -> None:
        if not self._problems_since_last_frame:
            return
        bounds = []
        if self._last_frame is not None:
            bounds.append(f"after frame {self._last_frame}")
        if next_frame is not None:
            bounds.append(f"before frame {next_frame}")
        location = " and ".join(bounds) or "no frame is left"
        self._descriptions.append(f"{' and '.join(self._problems_since_last_frame)} ({location})")
        self._problems_since_last_frame = []
