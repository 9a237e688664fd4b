"""The identity of a process within a run."""

from dataclasses import dataclass, field

from rtdic.config.settings import Config

# Routing IDs on acquisition's socket.
SUPERVISOR_ID = b"supervisor"
COLLECTOR_ID = b"collector"


def get_worker_id(index: int) -> bytes:
    return b"%d" % index


@dataclass(frozen=True)
class Role:
    name: str
    """A key of `runner.ENTRY_POINTS`."""
    index: int = 0
    """A worker's band. 0 for the other roles."""
    rig: int = 0
    generation: int = field(default=0, compare=False)
    """Increases with each process that replaces another. Equality ignores it."""

    def __str__(self) -> str:
        return f"worker {self.index}" if self.name == "worker" else self.name

    @property
    def belongs_to_rig(self) -> bool:
        """Whether each rig has its own process in this role."""
        return self.name in ("acquisition", "worker")

    def get_title(self, config: Config) -> str:
        """Return the role's name for messages to the user, with its rig's name if the rig has one."""
        if not (config.is_stitched and self.belongs_to_rig):
            return str(self)
        return f"{self} of rig {config.rig_list[self.rig].name!r}"
