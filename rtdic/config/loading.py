"""Loads a `Config` from a TOML file or a parsed document, and converts errors to one `InputError`."""

import copy
import difflib
import json
import re
import tomllib
from pathlib import Path
from reprlib import repr as short_repr
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rtdic.config.section import list_section_classes
from rtdic.config.settings import Config
from rtdic.config.sources import AnySource
from rtdic.errors import InputError

_MAX_FILE_BYTES = 2**20
_MAX_REPORTED_ERRORS = 5
_SYNTAX_HINTS = {
    r"[\u2018-\u201f«»]": "Use straight quotes, not a word processor's curly ones.",
    r"[\xa0\u2009\u200b\u202f\u2013\u2212]": "Use plain spaces and minus signs, not a word processor's.",
    r'"[^"]*\\': "Write Windows paths in 'single quotes'.",
    r"=\s*[-+]?\d+,\d": "Write decimals with a point, and no thousands separator.",
    r"=\s*[-+]?\.\d": "Write a 0 before the point.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*(?!true|false)([^\W\d]|0\d)": "Put text, and serial numbers, in quotes.",
}
"""Patterns of common mistakes in a line that is not valid TOML, each with its remedy."""

Document = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)


class _SourceOnly(BaseModel):
    source: AnySource


def read_text(path: Path) -> tuple[str, str]:
    """Return the text with LF line endings, and the line ending to use when it is saved."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than 1 MiB, so it is not a config file.")
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))  # Notepad and PowerShell may write UTF-16
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text), "\r\n" if "\r\n" in text else "\n"


def read_document(path: Path) -> Document:
    text, _ = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line_match = re.search(r"at line (\d+)", str(error))
        line_index = int(line_match[1]) - 1 if line_match else -1
        line = text.split("\n")[line_index].partition("#")[0]
        hint = next(
            (f" {remedy}" for pattern, remedy in _SYNTAX_HINTS.items() if re.search(pattern, line)), ""
        )
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def load_source(path: Path) -> AnySource:
    """Load only the [source] section. Before a rig is calibrated, its other sections may be invalid."""
    document = read_document(path)
    if "rigs" in document:
        raise InputError(f"{path} has several rigs. Calibrate each from a file of its own.")
    return _validate_document(_SourceOnly, document, path).source


def load_config(path: Path) -> Config:
    return make_config(read_document(path), path)


def make_config(document: Document, path: Path | None = None, allow_uncalibrated: bool = False) -> Config:
    """Validate a parsed document, or raise `InputError`.

    `path` is the file that the document came from, or None. Relative paths start at its directory, and
    default file names derive from its name. With `allow_uncalibrated`, two cameras need no calibration.
    """
    document = copy.deepcopy(document)
    if path is not None:
        _add_default_paths(document, path)
    return _validate_document(Config, document, path, allow_uncalibrated)


def _add_default_paths(document: Document, path: Path) -> None:
    def set_default(section: str, key: str, value: str) -> None:
        if isinstance(document.setdefault(section, {}), dict):
            document[section].setdefault(key, value)

    set_default("planning", "file", f"{path.stem}.plan.json")
    if "modbus" in document:
        set_default("modbus", "file", f"{path.stem}.registers.json")
    camera_source = _get_camera_source(document)
    rigs = document.get("rigs")
    has_rig_cameras = isinstance(rigs, dict) and any(map(_get_camera_source, rigs.values()))
    if camera_source or has_rig_cameras or "state" in document:
        set_default("state", "folder", f"{path.stem}.state")
    if "right" in camera_source and path.with_name("calibration.json").exists():
        set_default("geometry", "calibration", "calibration.json")


def _get_camera_source(table: Any) -> Document:
    """Return the `source` of `table` if its kind is "cameras", and otherwise an empty table."""
    source = table.get("source") if isinstance(table, dict) else None
    return source if isinstance(source, dict) and source.get("kind") == "cameras" else {}


def _validate_document(
    model: type[Model], document: Document, path: Path | None, allow_uncalibrated: bool = False
) -> Model:
    context = {"directory": path.parent if path else "", "allow_uncalibrated": allow_uncalibrated}
    try:
        return model.model_validate(document, context=context)
    except ValidationError as error:
        unique_descriptions = list(dict.fromkeys(map(_describe_error, error.errors())))
        problems = "; ".join(unique_descriptions[:_MAX_REPORTED_ERRORS])
        message = f"In {path}: {problems}." if path else f"{problems[0].upper()}{problems[1:]}."
        raise InputError(message) from None


def _get_key_path(error: ErrorDetails) -> list[str]:
    """Return the setting's key path, without the `kind` that pydantic inserts for a tagged union."""
    keys = [str(part) for part in error["loc"]]
    for source_keys in (["source"], ["thermal", "source"], ["rigs", *keys[1:2], "source"]):
        depth = len(source_keys)
        if keys[:depth] == source_keys:
            del keys[depth : depth + 1]
    if keys[:1] in (["gauges"], ["channels"]):
        del keys[2:3]
    return keys


def _describe_error(error: ErrorDetails) -> str:
    keys = _get_key_path(error)
    return _describe_union_error(error, keys) or _describe_by_error_type(error, keys)


def _describe_union_error(error: ErrorDetails, keys: list[str]) -> str | None:
    """Return one message for a setting that accepts several types, or None for any other setting.

    pydantic reports a separate error for each accepted type.
    """
    if keys[:2] == ["correlation", "subset"]:
        return f'correlation.subset must be odd, from 7 to 255, or "auto", not {error["input"]!r}'
    if keys[:2] == ["correlation", "order"]:
        return f'correlation.order must be 0, 1, 2 or "auto", not {error["input"]!r}'
    if keys[:2] == ["recording", "frames"]:
        return 'recording.frames must be "auto", "all", "alarm", or a number N for every Nth'
    if keys[:2] == ["output", "frame"]:
        return 'output.frame must be "camera", "best-fit" or three [x, y]'
    if keys[:2] == ["output", "remove_rigid_motion"]:
        return "output.remove_rigid_motion must be true, false or a region"
    if "source" in keys[:3] and "nodes" in keys:
        name = ".".join(keys[: keys.index("nodes") + 1])
        return f"{name} must be a table of numbers, text, true or false, or a list of such tables"
    return None


def _describe_by_error_type(error: ErrorDetails, keys: list[str]) -> str:
    name = ".".join(keys)
    match error["type"]:
        case "extra_forbidden":
            known_keys = {key for model in list_section_classes() for key in model.model_fields}
            if keys[-1] in known_keys:
                return f"{name} is not a setting in this section"
            similar_keys = difflib.get_close_matches(keys[-1], known_keys, 1)
            hint = f" (did you mean {similar_keys[0]}?)" if similar_keys else ""
            return f"{name} is not a setting{hint}"
        case "missing" if isinstance(error["loc"][-1], int):
            return f"{'.'.join(keys[:-1])} has too few values: {error['input']!r}"
        case "missing":
            return f"{name} is missing"
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"{name} must be a table, not {short_repr(error['input'])}"
        case "tuple_type":
            return f"{name} must be a list, not {short_repr(error['input'])}"
        case "path_type":
            return f"{name} must be a path in quotes, not {short_repr(error['input'])}"
        case "too_long" | "too_short":
            min_length = error["ctx"].get("min_length")
            limit = f"at least {min_length}" if min_length else f"at most {error['ctx'].get('max_length')}"
            return f"{name} should have {limit} values, not {short_repr(error['input'])}"
        case "union_tag_not_found":
            return f"{name}.kind is missing"
        case "union_tag_invalid":
            return f"{name}.kind must be one of {error['ctx']['expected_tags']}, not {error['ctx']['tag']!r}"
        case "value_error":
            return f"{name} {error['ctx']['error']}".strip()
    return f"{name} {error['msg'].removeprefix('Input ')}, not {short_repr(error['input'])}"
