"""Changes values and keys in TOML text, and preserves its layout and comments."""

import copy
import re
import tomllib
import uuid
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import tomlkit

Change = tuple[Sequence[str], Any]
"""The key path of a setting, and its new value. None removes the setting."""

_MARKER = uuid.uuid4().hex + "-"  # a bare key that no document contains
# Matches a comment, a multi-line string, or (in the group "key") a token that could be a key.
_TOKEN = re.compile(
    r"""\#.* | \"{3}(?:\\[\s\S]|[^\\])*?\"{3,5} | '{3}[\s\S]*?'{3,5}
    | (?P<key> [\w-]+ | "(?:\\.|[^"\\\n])*" | '[^'\n]*' )""",
    re.ASCII | re.VERBOSE,
)


def get_value(document: Any, keys: Sequence[str]) -> Any:
    """Return the value at a key path, or None if there is none."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def apply_changes(document: MutableMapping[str, Any], changes: Sequence[Change]) -> None:
    """Modify a plain or a tomlkit document in place."""
    for (*parent_keys, key), value in copy.deepcopy(changes):
        if value is None:
            if parent := get_value(document, parent_keys):
                parent.pop(key, None)
            continue
        table = document
        for parent_key in parent_keys:
            if parent_key not in table:
                table[parent_key] = {}
            table = table[parent_key]
        if key in table:
            _assign_value(table, key, value)
        else:
            table[key] = value


def _assign_value(container: Any, key: str | int, value: Any) -> None:
    """Replace only the items that differ, because tomlkit attaches comments to items."""
    old_value = container[key]
    if isinstance(value, dict) and isinstance(old_value, dict):
        removals: list[Change] = [([name], None) for name in old_value if name not in value]
        apply_changes(old_value, removals + [([name], item) for name, item in value.items()])
    elif isinstance(value, list) and isinstance(old_value, list):
        _assign_items(old_value, value)
    elif old_value != value or isinstance(old_value, bool) != isinstance(value, bool):
        container[key] = value


def _assign_items(array: list[Any], items: list[Any]) -> None:
    """A difference in length is resolved at the first index where the items differ."""
    common_length = min(len(array), len(items))
    first_index = next((i for i in range(common_length) if array[i] != items[i]), common_length)
    while len(array) > len(items):
        del array[first_index]
    for item in reversed(items[first_index : first_index + len(items) - len(array)]):
        array.insert(first_index, item)
    for index, item in enumerate(items):
        _assign_value(array, index, item)


def rewrite_values(text: str, changes: Sequence[Change]) -> str:
    """Apply `changes` to TOML text.

    tomlkit assigns the comments above a header to the preceding table. It would add settings below them, or
    remove them with that table. They are therefore attached to their header's line during the edit.
    """
    comments: list[str] = []

    def attach_comment(match: re.Match[str]) -> str:
        comments.append(match[1])
        return f"{match[2]} #{_MARKER}{len(comments) - 1}" if match[2] else match[1]

    document = tomlkit.parse(re.sub(r"(?m)^((?:[ \t]*#.*\n)+)([ \t]*\[.*)?", attach_comment, text))
    dotted_sections = {key.key for key, _ in document.body if key and key.is_dotted()}
    for keys, value in changes:
        # A new table header would capture the dotted keys that follow it.
        if keys[0] in dotted_sections and isinstance(value, dict):
            table = tomlkit.inline_table()
            table.update(value)
            value = table
        apply_changes(document, [(keys, value)])
    return re.sub(
        rf"(?m)^(.*) #{_MARKER}(\d+)", lambda match: comments[int(match[2])] + match[1], document.as_string()
    )


def rename_key(text: str, section: str, old_name: str, new_name: str) -> str:
    """Rename `section.old_name` in headers, dotted keys and inline tables. No other character changes."""
    new_token = tomlkit.key(new_name).as_string()

    def replace_token(match: re.Match[str]) -> str:
        with suppress(tomllib.TOMLDecodeError):
            if match["key"] and old_name in tomllib.loads(f"{match['key']} = 0"):
                # The parser decides whether this occurrence is a key of the section.
                probe = tomllib.loads(text[: match.start()] + _MARKER + text[match.end() :])
                if get_value(probe, [section, _MARKER]) is not None:
                    return new_token
        return match[0]

    return _TOKEN.sub(replace_token, text)
