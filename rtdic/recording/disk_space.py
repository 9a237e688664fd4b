"""The free disk space at which a recording stops its optional images, and at which it stops altogether."""

import shutil
from pathlib import Path

from rtdic.config.settings import Recording

_IMAGE_RESERVE_FACTOR = 5  # times recording.reserve_gb. The value is empirical


def get_free_gb(path: Path) -> float:
    """Return the free space on the disk of the recording at `path`, which need not exist yet."""
    return shutil.disk_usage(path if path.is_dir() else path.parent).free / 1e9


def get_image_reserve_gb(settings: Recording, initial_free_gb: float) -> float:
    """Return the free space at which optional images stop. Fields get at least half of the initial space."""
    return max(_IMAGE_RESERVE_FACTOR * (settings.reserve_gb or 0.0), initial_free_gb / 2)


def describe_low_space(settings: Recording) -> str:
    return (
        f"The disk of {settings.output_path} has less than {settings.reserve_gb:g} GB free "
        "(recording.reserve_gb)."
    )
