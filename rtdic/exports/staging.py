"""Atomic writing of exports and reports: an output appears complete or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rtdic.errors import InputError
from rtdic.exports.paraview import FRAME_FILE_PATTERN
from rtdic.recording.locking import lock_output
from rtdic.recording.parts import list_parts


def _check_output(
    output_path: Path, frames_directory: Path | None, recording_path: Path, overwrite: bool
) -> None:
    if output_path.is_dir():
        raise InputError(f"{output_path} is a directory. Give the name of a file.")
    if not output_path.parent.is_dir():
        raise InputError(f"The directory {output_path.parent} does not exist. Create it, or choose another.")
    if output_path.exists() and any(output_path.samefile(part) for part in list_parts(recording_path)):
        raise InputError(f"{output_path} is the recording itself. Choose another name.")
    if (
        frames_directory
        and frames_directory.exists()
        and not all(path.match(FRAME_FILE_PATTERN) for path in frames_directory.iterdir())
    ):
        raise InputError(
            f"{frames_directory} contains files that are not part of an export. Choose another name."
        )
    for path in (output_path, frames_directory):
        if path and path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or add --overwrite.")


@contextmanager
def stage_output(
    output_path: Path, recording_path: Path, overwrite: bool, frames_directory: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path, and move it to `output_path` if the block raises no exception.

    For a ParaView series, the caller also creates a directory with the name of `frames_directory` beside
    the temporary path, and that is moved too. An `OSError` is raised as an `InputError`.
    """
    try:
        _check_output(output_path, frames_directory, recording_path, overwrite)
        with (
            lock_output(output_path),
            TemporaryDirectory(prefix=".rtdic-", dir=output_path.parent) as temporary_directory,
        ):
            temporary_path = Path(temporary_directory, output_path.name)
            yield temporary_path
            # Writing can take hours, during which another program may have created the output.
            _check_output(output_path, frames_directory, recording_path, overwrite)
            if frames_directory:
                if frames_directory.exists():
                    frames_directory.replace(Path(temporary_directory, "replaced"))
                temporary_path.with_name(frames_directory.name).replace(frames_directory)
            temporary_path.replace(output_path)
    except OSError as error:
        raise InputError(f"Cannot write {output_path}: {error.strerror or error}.") from None
