"""Lists the files that a run or a calibration reads, and checks that no output would replace one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from rtdic.config.settings import Config, Recording, State
from rtdic.config.sources import Recorded
from rtdic.errors import InputError
from rtdic.recording.locking import check_inputs_are_kept, check_not_part_of
from rtdic.recording.parts import list_parts
from rtdic.sources.file_sequences import list_images


def find_input_files(value: object) -> Iterator[Path]:
    """Yield the paths in `value`: a path, a config section, or a collection of those.

    A directory or a glob also yields its images. A path need not exist.
    """
    match value:
        case Recording():  # its path is an output
            return
        case Recorded():
            yield from list_parts(value.path)
        case State(folder=Path() as directory):
            yield from (path for path in directory.rglob("*") if path.suffix.lower() != ".mcap")
        case Path():
            yield value
            with suppress(InputError):
                yield from list_images(value)
        case BaseModel():
            yield from find_input_files(dict(value))
        case dict():
            yield from find_input_files(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from find_input_files(item)


def check_recording_preserves_inputs(recording_path: Path, sources: list[object], inputs: object) -> None:
    """Raise `InputError` if recording to `recording_path` would change a source or one of `inputs`."""
    for source in sources:
        if isinstance(source, Recorded):
            check_not_part_of(recording_path, source.path)
    check_inputs_are_kept(list_parts(recording_path), find_input_files(inputs))


def check_plan_preserves_inputs(config: Config, config_path: Path) -> None:
    """Raise `InputError` if `planning.file` is a file that planning reads."""
    plan_paths = [rig.config.planning.file for rig in config.rig_list if rig.config.planning.file]
    inputs = [config_path, dict(config) | {"planning": config.planning.model}]
    check_inputs_are_kept(plan_paths, find_input_files(inputs))
