"""The names and the order of the files (parts) of one recording, and its retention policy.

A rotating recording is a directory of numbered files. Any other recording is one file `NAME.mcap`, with
`NAME.part2.mcap` and so on next to it if writing was restarted.
"""

import glob
import math
import re
import time
from pathlib import Path

from natsort import natsorted

from rtdic.config.settings import Recording
from rtdic.errors import InputError

_SECONDS_PER_DAY = 86_400


def list_parts(path: Path) -> list[Path]:
    """Return the existing files of the recording at `path`, in recording order."""
    if path.is_dir():
        return natsorted(
            part
            for part in path.iterdir()
            if part.suffix.lower() == ".mcap" and not part.name.startswith(".")
        )
    candidates = path.parent.glob(f"{glob.escape(path.stem)}.part*{glob.escape(path.suffix)}")
    later_parts = natsorted(part for part in candidates if re.search(r"\.part\d+$", part.stem))
    return [path, *later_parts] if path.exists() else later_parts


def get_part_number(part: Path) -> int:
    """Return 3 for `000003.mcap` or `NAME.part3.mcap`, and 1 for a name without a part number."""
    match = re.search(r"(?:^|\.part)(\d+)$", part.stem)
    return int(match[1]) if match else 1


def get_first_part_path(part: Path) -> Path:
    """Return `NAME.mcap` for `NAME.part2.mcap`. Any other path is returned unchanged."""
    return part.with_name(re.sub(r"(?<=.)\.part\d+(?=(\.[^.]*)?$)", "", part.name))


def prepare_next_part_path(settings: Recording) -> Path:
    """Return the path of the recording's next file. The directory of a rotating recording is created."""
    path = settings.output_path
    if settings.has_rotation:
        path.mkdir(exist_ok=True)
        last_number = max(map(get_part_number, list_parts(path)), default=0)
        return path / f"{last_number + 1:06}.mcap"
    parts = list_parts(path)
    if not parts:
        return path
    last_number = 1 if parts[-1] == path else get_part_number(parts[-1])
    return path.with_name(f"{path.stem}.part{last_number + 1}{path.suffix}")


def check_recording_path(settings: Recording, append: bool = False) -> None:
    """Raise `InputError` if the output path cannot be used. If `append`, the recording may already exist."""
    path = settings.output_path
    if not path.parent.is_dir():
        raise InputError(f"The directory {path.parent} does not exist.")
    if path.exists():
        if settings.has_rotation and not path.is_dir():
            raise InputError(f"{path} is a file, but a rotating recording needs a directory.")
        if not settings.has_rotation and path.is_dir():
            raise InputError(f"{path} is a directory. Name a file to record to, or set recording.rotate_mb.")
    parts = list_parts(path)
    if not parts or append:
        return
    if settings.has_rotation:
        raise InputError(f"{parts[0]} already exists. Choose another directory.")
    if not settings.overwrite:
        raise InputError(f"{parts[0]} already exists. Choose another name, or pass --overwrite.")


def list_expired_parts(settings: Recording) -> list[Path]:
    """Return the numbered files that exceed `keep_days` or `keep_gb`. The newest file is never included."""
    numbered_parts = [part for part in list_parts(settings.output_path) if re.fullmatch(r"\d{6,}", part.stem)]
    min_modification_time = time.time() - _SECONDS_PER_DAY * (settings.keep_days or math.inf)
    max_bytes = 1e9 * (settings.keep_gb or math.inf)
    total_bytes = 0
    for newer_count, part in enumerate(reversed(numbered_parts)):
        try:
            status = part.stat()
        except FileNotFoundError:
            continue
        total_bytes += status.st_size
        if newer_count > 0 and (status.st_mtime < min_modification_time or total_bytes > max_bytes):
            return numbered_parts[:-newer_count]
    return []
