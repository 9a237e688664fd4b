"""Counts every frame of a run as measured or as dropped."""

from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.monitor import Counts
from rtdic.pipeline.messages.parts import Trace


class FrameCounters:
    """Continues from `progress`, the last report of a replaced collector or of a resumed run."""

    def __init__(self, progress: Progress) -> None:
        self.last_frame = progress.frame
        self.measured_count = progress.measured
        self.unrecorded_count = progress.unrecorded
        self._drops_by_cause = dict(progress.drops)
        self._incomplete_count = progress.incomplete

    @property
    def dropped_count(self) -> int:
        return sum(self._drops_by_cause.values())

    def count_frame(self, frame: int, trace: Trace) -> None:
        """Skipped frames that `trace` does not explain were lost with a process or a camera."""
        skipped_count = frame - self.last_frame - 1
        for cause, reported_count in (("unpaired", trace.unpaired_count), ("busy", trace.busy_count)):
            explained_count = min(reported_count, skipped_count)
            self._drops_by_cause[cause] += explained_count
            skipped_count -= explained_count
        self._drops_by_cause["outage"] += skipped_count
        self.last_frame = frame
        self.measured_count += 1
        self._incomplete_count += trace.incomplete_count
        self.unrecorded_count += trace.unrecorded_count

    def get_counts(self, valid_count: int, point_count: int) -> Counts:
        return Counts(
            frame=self.last_frame,
            measured=self.measured_count,
            drops=dict(self._drops_by_cause),
            incomplete=self._incomplete_count,
            unrecorded=self.unrecorded_count,
            valid=valid_count,
            points=point_count,
        )
