"""The frame counters and timing statistics of a run."""

from dataclasses import dataclass, field
from typing import Any

DROP_CAUSES = ("busy", "unpaired", "outage")
"""Why a frame is dropped: the workers were busy; no complete pair arrived; a process or camera was lost."""
LATENCY_STAGES = ("acquire", "track", "collect", "evaluate")
"""The latency stages. They end when the frame is sent, tracked, published, and checked against alarms."""


@dataclass(frozen=True)
class Progress:
    """Counters of a run. The number of input frames is `frame` + 1, which equals `measured` + `dropped`."""

    frame: int = -1
    time: float = 0.0
    """The exposure time of the last field, in seconds."""
    measured: int = 0
    drops: dict[str, int] = field(default_factory=lambda: dict.fromkeys(DROP_CAUSES, 0))
    unrecorded: int = 0
    """Fields that were measured but not recorded, because the disk was too slow."""
    incomplete: int = 0
    """Camera buffers that arrived with missing data."""
    valid: int = 0
    points: int = 0
    """The published points that were valid in the reference, without those of fixed regions."""
    valid_share: float = 0.0
    """`valid` over `points`. Both it and `valid` are 0 while a gauges-only run has an invalid gauge."""
    rate: float = 0.0
    """Fields per second."""
    latency: float = 0.0
    """The median seconds from exposure, or from reading the file, to publishing."""
    skew: float = 0.0
    """The maximum recent time between the cameras' exposures, in seconds."""

    @property
    def dropped(self) -> int:
        return sum(self.drops.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the counters with the keys that are stored and printed."""
        return {
            "frame": self.frame,
            "time": self.time,
            "measured": self.measured,
            "drops": self.drops,
            "unrecorded": self.unrecorded,
            "incomplete": self.incomplete,
            "valid": self.valid,
            "points": self.points,
            "valid_share": self.valid_share,
            "rate": self.rate,
            "latency": self.latency,
            "skew": self.skew,
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Progress":
        """Invert `to_dict`. All keys are required."""
        return cls(
            frame=values["frame"],
            time=values["time"],
            measured=values["measured"],
            drops=values["drops"],
            unrecorded=values["unrecorded"],
            incomplete=values["incomplete"],
            valid=values["valid"],
            points=values["points"],
            valid_share=values["valid_share"],
            rate=values["rate"],
            latency=values["latency"],
            skew=values["skew"],
        )

    def __str__(self) -> str:
        text = (
            f"{self.rate:.1f} fields/s, latency {self.latency * 1000:.0f} ms, "
            f"{self.valid / max(self.points, 1):.1%} valid, {self.dropped:,} dropped"
        )
        if self.skew:
            text += f", skew {self.skew * 1000:.2f} ms"
        if self.incomplete:
            text += f", {self.incomplete:,} incomplete buffers"
        if self.unrecorded:
            text += f", {self.unrecorded:,} NOT RECORDED"
        return text
