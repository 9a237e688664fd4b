"""The files of a saved state: their names, their format, and loading them.

A run's state is divided into topics. Each saved topic is one file, `TOPIC.rtdic`.

| Topic | From | Holds |
|---|---|---|
| `plan` | acquisition | The reference images, the points, the subsets and the calibration |
| `zero` | collector | The field of the last re-zero |
| `cameras` | collector | The camera pose jumps that have been corrected, and any that is unresolved |
| `alarms` | monitor | The alarm states |
| `progress` | monitor | The frame counters |
| `points-A-B` | a worker | The warps, later references and links of points A to B - 1 of the plan |
| `division` | acquisition | The workers' bands. Not saved |
| `reference` | preview | The reference images that were taken before planning. Not saved |
| `thermal` | thermography | The size of its images. Not saved |

With several rigs, each rig's `plan` and `points` are in a directory of its own, `rig0/`, `rig1/`, ...
The run's `plan` then holds the rigs' poses.

`zeros/` holds the zeros that re-zeros have replaced. `alarms.rtdic` is renamed to `alarms-outdated.rtdic`
while newer states cannot be written.

A file is a big-endian CRC-32 of its remainder, followed by a message of the kind "state". The message holds
the topic's values, `state_version`, and `run`, which is the `id` of the plan.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path

from rtdic.disk import replace_atomically
from rtdic.errors import InputError
from rtdic.messaging.messages import Message, Values, deserialize_message, serialize_message
from rtdic.monitoring.progress import Progress

STATE_VERSION = 1
REQUIRED_TOPICS = ("zero", "cameras", "alarms", "progress", "plan")
"""In the order of writing. The plan is last, because a directory counts as a state once it has one."""
STATE_SUFFIX = ".rtdic"
OUTDATED_ALARMS_NAME = "alarms-outdated"
REPLACED_ZEROS_DIRECTORY = "zeros"
PRIVATE_DIRECTORY_MODE = 0o700
_PRIVATE_FILE_MODE = 0o600
_CHECKSUM_SIZE = 4  # bytes

Topics = dict[str, Values]
"""The values of each topic, by its name."""


def get_point_range(topic: str) -> range:
    """Return the indices of the plan's points that `topic` covers. It is empty except for `points-A-B`."""
    if not topic.startswith("points-"):
        return range(0)
    _, start, stop = topic.split("-")
    return range(int(start), int(stop))


def ranges_overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def get_rig_topic(rig_index: int) -> str:
    """Return the key under which `load_state` gives a rig's topics. It is also their directory's name."""
    return f"rig{rig_index}"


def get_topic_path(directory: Path, topic: str) -> Path:
    return directory / f"{topic}{STATE_SUFFIX}"


def list_point_topics(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob(f"points-*{STATE_SUFFIX}"))


def has_saved_state(directory: Path) -> bool:
    return get_topic_path(directory, "plan").exists()


def encode_counters(progress: Progress) -> Values:
    """Return the topic `progress`."""
    return {
        "frame": progress.frame,
        "time": progress.time,
        "measured": progress.measured,
        "drops": progress.drops,
        "incomplete": progress.incomplete,
    }


def decode_counters(values: Values) -> Progress:
    """Read the topic `progress`, which is empty until the first field."""
    if not values:
        return Progress()
    return Progress(
        frame=values["frame"],
        time=values["time"],
        measured=values["measured"],
        drops=values["drops"],
        incomplete=values["incomplete"],
    )


def load_state(directory: Path, warn: Callable[[str], None], run_id: str | None = None) -> Topics:
    """Read all topics. If `run_id` is given, the plan must belong to that run.

    Raises `InputError` if a required topic cannot be read. An unreadable `points` file only causes a
    warning, because its points can be found again.
    """
    topics: Topics = {}
    for topic in (*reversed(REQUIRED_TOPICS), *list_point_topics(directory)):
        if topic == "alarms" and _has_outdated_alarms(directory):
            topics[topic] = {"outdated": True}
            warn(
                f"The last alarm states could not be saved in {directory}, so a trip may have been lost. "
                "Every latching alarm starts latched, and none is shelved. Check, then acknowledge."
            )
            continue
        expected_run_id = topics.get("plan", {}).get("id", run_id)
        try:
            topics[topic] = _read_topic_file(get_topic_path(directory, topic), expected_run_id)
        except InputError as error:
            if topic in REQUIRED_TOPICS:
                raise InputError(
                    f"{error} Restore it and use --resume, or take a new zero with --new."
                ) from None
            warn(f"{error} Its points are searched for from the first reference.")
    for rig_index, rig_run_id in enumerate(topics["plan"].get("rigs", ())):
        topics[get_rig_topic(rig_index)] = load_state(directory / get_rig_topic(rig_index), warn, rig_run_id)
    return topics


def _has_outdated_alarms(directory: Path) -> bool:
    return (
        get_topic_path(directory, OUTDATED_ALARMS_NAME).exists()
        and not get_topic_path(directory, "alarms").exists()
    )


def _read_topic_file(path: Path, expected_run_id: str | None) -> Values:
    try:
        content = memoryview(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the saved state {path}: {error.strerror}.") from None
    checksum = int.from_bytes(content[:_CHECKSUM_SIZE])
    payload = content[_CHECKSUM_SIZE:]
    if not payload or zlib.crc32(payload) != checksum:
        raise InputError(f"The saved state {path} is damaged.")
    values = deserialize_message(payload).values
    version = values.pop("state_version")
    if version != STATE_VERSION:
        raise InputError(
            f"The saved state {path} has version {version}, and this rtdic reads {STATE_VERSION}."
        )
    run_id = values.pop("run")
    if expected_run_id is not None and run_id != expected_run_id:
        raise InputError(f"The saved state {path} is of another run.")
    return values


def write_topic_file(
    path: Path, values: Values, run_id: str, before_replace: Callable[[], None] | None = None
) -> None:
    """Replace `path` atomically. The temporary file has a fixed name, so kills leave at most one.

    `before_replace` is called once the temporary file is on the disk. If it raises, `path` is unchanged.
    """
    payload = serialize_message(Message("state", values | {"state_version": STATE_VERSION, "run": run_id}))
    with (
        replace_atomically(path, path.with_suffix(".part")) as temporary_path,
        open(temporary_path, "wb", opener=_open_private_file) as file,
    ):
        file.writelines([zlib.crc32(payload).to_bytes(_CHECKSUM_SIZE), payload])
        if before_replace:
            file.flush()
            os.fsync(file.fileno())
            before_replace()


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE_FILE_MODE)


def describe_write_error(directory: Path, error: OSError) -> str:
    return f"Cannot save the state in {directory}: {error.strerror}."
