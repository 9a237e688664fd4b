"""Parses JSON, XML, YAML and numbers from untrusted files, with limits on size and depth."""

import json
import math
import re
import reprlib
from collections.abc import Iterable
from typing import Any, TypeVar
from xml.etree import ElementTree

import yaml

from rtdic.errors import CalibrationError

# These limits bound time and memory. They are far above what a real calibration needs.
_MAX_DEPTH = 50
_MAX_LINE_COUNT = 100_000
_MAX_NODE_COUNT = 1_000_000
_MAX_ALIAS_SIZE = 100_000  # characters that YAML's aliases may expand to
# The C parser is faster, but some builds of PyYAML lack it.
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

Tree = dict[str, Any]
Value = TypeVar("Value")

format_value = reprlib.repr


def normalize_label(label: str) -> str:
    """Convert to lower case, and remove spaces and punctuation."""
    return re.sub(r"[^a-z0-9]", "", label.lower())


def build_unique_dict(pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Like `dict(pairs)`, but raise CalibrationError if a key repeats with a different value."""
    mapping: dict[str, Value] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise CalibrationError(f"It gives {format_value(key)} twice, with different values.")
    return mapping


def split_lines(text: str) -> list[str]:
    if text.count("\n") > _MAX_LINE_COUNT:
        raise CalibrationError(f"It has more than {_MAX_LINE_COUNT} lines.")
    return text.split("\n")


def parse_number(text: str, name: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise CalibrationError(f"{name} must be a finite number, not {format_value(text)}.")
    return value


def parse_decimals(texts: dict[str, str]) -> dict[str, float]:
    """Accept decimal points or decimal commas. Reject a file with both, in which 1,234 is ambiguous."""
    comma_names = [name for name, text in texts.items() if "," in text]
    if comma_names and any("." in text for text in texts.values()):
        raise CalibrationError(
            f"Its numbers have both points and commas: {comma_names[0]} is "
            f"{format_value(texts[comma_names[0]])}."
            " Use one decimal mark, and no thousands separator."
        )
    return {name: parse_number(text.replace(",", "."), name) for name, text in texts.items()}


def _build_json_object(pairs: list[tuple[str, Any]]) -> Tree:
    """Reject conflicting arrays, objects and `units`. Other keys, such as "comment", may repeat."""
    build_unique_dict(
        (key, value) for key, value in pairs if isinstance(value, list | dict) or key == "units"
    )
    return dict(pairs)


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_build_json_object)
    except CalibrationError:
        raise
    except (ValueError, RecursionError) as error:
        if '"opencv-matrix"' in text:  # OpenCV's JSON may have comments and .Inf; the rest of it is YAML
            return parse_yaml(re.sub(r"(?m)^[ \t]*//.*", "", text))
        raise CalibrationError(f"It is not valid JSON: {error}.") from None


def parse_xml(text: str) -> ElementTree.Element:
    """Wrap the text in a root element. No DTD is valid inside it, so the file cannot define entities."""
    body = re.sub(r"<\?xml[^<>]*>|<!DOCTYPE[^<>\[]*>", "", text)
    if "<!DOCTYPE" in body:
        raise CalibrationError("Its DOCTYPE has declarations of its own, which rtdic does not read.")
    try:
        return ElementTree.fromstring(f"<file>{body}</file>")
    except ElementTree.ParseError as error:
        raise CalibrationError(f"It is not well-formed XML: {error}.") from None


def parse_yaml(text: str) -> Tree:
    """Merge the keys of all documents. Tags are ignored, and every scalar stays text."""
    text = re.sub(r"(?m)^%YAML.*", "", text)  # OpenCV's "%YAML:1.0" is not YAML
    try:
        documents = _BoundedYamlComposer(text).compose_documents()
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CalibrationError(f"It is not valid YAML: {error.problem}{line}.") from None
    except yaml.YAMLError:
        raise CalibrationError("It is not valid YAML: it holds control characters.") from None
    return build_unique_dict(pair for tree in documents if isinstance(tree, dict) for pair in tree.items())


class _BoundedYamlComposer:
    """Builds trees from the events of PyYAML's public parser, in place of `yaml.load_all`.

    PyYAML's loaders do not limit the nesting depth, the node count or the expansion of aliases. So a small
    file can overflow the C loader's stack, or exhaust memory when its aliases are converted to an array. They
    also keep only the last of two conflicting keys, without an error. This class rejects all such files.
    """

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, _YAML_LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._node_count = self._expanded_size = self._alias_size = 0

    def compose_documents(self) -> list[Any]:
        return self._compose_nodes(0)

    def _compose_nodes(self, depth: int) -> list[Any]:
        """The nodes up to the end of the collection, or of the file."""
        if depth > _MAX_DEPTH:
            raise CalibrationError(f"It is nested more than {_MAX_DEPTH} deep.")
        nodes = []
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            if isinstance(event, yaml.AliasEvent):
                nodes.append(self._resolve_alias(str(event.anchor)))
            elif isinstance(event, yaml.NodeEvent):
                nodes.append(self._compose_node(event, depth))
        return nodes

    def _compose_node(self, event: yaml.NodeEvent, depth: int) -> Any:
        self._node_count += 1
        if self._node_count > _MAX_NODE_COUNT:
            raise CalibrationError(f"It has more than {_MAX_NODE_COUNT} values.")
        start = self._expanded_size
        node: Any = event.value if isinstance(event, yaml.ScalarEvent) else self._compose_nodes(depth + 1)
        self._expanded_size += 1 + len(node)
        if isinstance(event, yaml.MappingStartEvent):
            node = build_unique_dict(zip(map(str, node[::2]), node[1::2], strict=True))
        if event.anchor:
            self._anchors[event.anchor] = node, self._expanded_size - start
        return node

    def _resolve_alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise CalibrationError(f"Its alias {format_value(anchor)} refers to nothing before it.")
        node, size = self._anchors[anchor]
        self._expanded_size += size
        self._alias_size += size
        if self._alias_size > _MAX_ALIAS_SIZE:
            raise CalibrationError(f"Its aliases repeat more than {_MAX_ALIAS_SIZE} characters.")
        return node
