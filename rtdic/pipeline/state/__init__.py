"""The state of a run that outlives its processes: in memory, on the disk, and in the archive."""
