"""The peak memory of the current process."""

from pathlib import Path


def get_peak_memory_mb():
    """Return the peak resident set size in MiB. Unlike that of `getrusage`, it excludes the parent's peak."""
    status = Path("/proc/self/status").read_text()
    kibibytes = int(status.partition("VmHWM:")[2].split()[0])
    return kibibytes / 1024
