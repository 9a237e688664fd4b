"""Copies the small input files that a config names to a camera host, which need not have them."""

from contextlib import suppress
from pathlib import Path

from rtdic.config.settings import Config

_FILE_SETTINGS = (
    ("geometry", "calibration"),
    ("geometry", "second_file"),
    ("region", "mask"),
    ("planning", "file"),
    ("planning", "model"),
)

InputFiles = dict[tuple[str, str], bytes]
"""File contents, by the section and the name of the setting."""


def read_input_files(config: Config) -> InputFiles:
    files = {}
    for section_name, setting_name in _FILE_SETTINGS:
        path = getattr(getattr(config, section_name), setting_name)
        if path:
            with suppress(OSError):  # a process that needs the file reports that it is missing
                files[section_name, setting_name] = path.read_bytes()
    return files


def write_input_files(config: Config, files: InputFiles, directory: Path) -> Config:
    """Write `files` under `directory`, and return `config` with the paths of the copies."""
    for (section_name, setting_name), content in files.items():
        section = getattr(config, section_name)
        path = directory / setting_name / getattr(section, setting_name).name
        path.parent.mkdir()
        path.write_bytes(content)
        config = config.model_copy(update={section_name: section.model_copy(update={setting_name: path})})
    return config
