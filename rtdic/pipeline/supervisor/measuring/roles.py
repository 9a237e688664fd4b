"""The roles of which a run has at most one process."""

from rtdic.pipeline.role import Role

COLLECTOR = Role("collector")
MONITOR = Role("monitor")
RECORDER = Role("recorder")
THERMOGRAPHY = Role("thermography")
