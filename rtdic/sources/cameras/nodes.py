"""Reads and writes the GenICam features of a camera. Every value that is written is read back."""

import logging
import math
from typing import Any

from genicam import genapi, gentl

from rtdic.config.sources import NodeValue
from rtdic.errors import InputError

log = logging.getLogger(__name__)

DEVICE_ERRORS = (genapi.GenericException, gentl.GenericException)
_VALUE_NODE_TYPES = (genapi.IInteger, genapi.IFloat, genapi.IBoolean, genapi.IEnumeration, genapi.IString)
_FLOAT_TOLERANCE = 1e-6  # relative. A register may hold only a 32-bit float


def describe_device_error(error: Exception) -> str:
    """Return the message of a GenICam exception, without the source location that GenICam appends."""
    return str(error).partition(" : ")[0].partition("\n")[0].rstrip(". ") or type(error).__name__


class NodeMap:
    """The features of one camera.

    Each `names` parameter lists alternative names of one feature, such as "Gain|GainRaw". The first name that
    is available is used.
    """

    def __init__(self, node_map: Any, camera_name: str) -> None:
        self._node_map = node_map
        self.camera_name = camera_name

    def find_node(self, names: str) -> Any:
        """Return None if the camera lacks the feature, or if it is unavailable in the current state."""
        for name in names.split("|"):
            if self._node_map.has_node(name):
                node = self._node_map.get_node(name)
                if genapi.is_available(node):
                    return node
        return None

    def get_value(self, names: str, default: Any = None) -> Any:
        """Read the value from the device. Return `default` if the feature is missing or not readable."""
        node = self.find_node(names)
        return default if node is None or not genapi.is_readable(node) else _read_uncached(node)

    def list_choices(self, names: str) -> list[str]:
        """Return the entries of an enumeration, or an empty list for a missing or other feature."""
        node = self.find_node(names)
        return list(node.symbolics) if isinstance(node, genapi.IEnumeration) else []

    def set_value(self, names: str, value: NodeValue, hint: str = "") -> Any:
        """Write `value`, and return the value that is read back. A command is executed if `value` is true.

        A float that the camera rounds is logged as a warning. Any other difference raises `InputError`,
        whose message ends with `hint`.
        """
        name = names.partition("|")[0]
        node = self.find_node(names)
        if node is None:
            raise InputError(
                f"{self.camera_name} has no feature {name}, or its other settings make it unavailable.{hint}"
            )
        try:
            if isinstance(node, genapi.ICommand):
                return node.execute() if value else None
            if not isinstance(node, _VALUE_NODE_TYPES):
                raise InputError(f"{self.camera_name}'s {name} is not a feature that takes a value.")
            if isinstance(node, genapi.IInteger) and isinstance(value, float) and value.is_integer():
                value = int(value)
            if genapi.is_writable(node):
                node.from_string(str(int(value) if isinstance(value, bool) else value))
            actual = _read_uncached(node) if genapi.is_readable(node) else value
        except DEVICE_ERRORS as error:
            is_value_error = isinstance(error, genapi.OutOfRangeException | genapi.InvalidArgumentException)
            detail = "" if is_value_error else f" ({describe_device_error(error)})"
            raise InputError(
                f"{self.camera_name} rejects {name} = {value!r}{detail}. {_describe_range(node)}{hint}"
            ) from None
        if _are_values_equal(actual, value):
            return actual
        message = (
            f"{self.camera_name} has {name} = {actual!r}, not the requested {value!r}. "
            f"{_describe_range(node)}"
        )
        if not (isinstance(node, genapi.IFloat) and genapi.is_writable(node)):
            raise InputError(message + hint)
        log.warning(message)
        return actual

    def set_if_supported(self, names: str, value: NodeValue) -> None:
        """Write `value`, unless the feature is missing, is read-only, or is an enumeration without it."""
        node = self.find_node(names)
        if node is None or not genapi.is_writable(node):
            return
        if not isinstance(node, genapi.IEnumeration) or value in node.symbolics:
            self.set_value(names, value)

    def verify_value(self, names: str, expected: Any) -> None:
        """Raise `InputError` if a later setting has changed this feature from `expected`."""
        actual = self.get_value(names)
        if not _are_values_equal(actual, expected):
            name = names.partition("|")[0]
            raise InputError(
                f"{self.camera_name}'s other settings changed {name} from {expected!r} to {actual!r}. "
                + _describe_range(self.find_node(names))
            )


def _read_uncached(node: Any) -> Any:
    return node.get_value(ignore_cache=True)


def _are_values_equal(actual: Any, expected: Any) -> bool:
    if isinstance(actual, float) and not isinstance(expected, str):
        return math.isclose(actual, expected, rel_tol=_FLOAT_TOLERANCE)
    return bool(actual == expected or str(actual) == str(expected))


def _describe_range(node: Any) -> str:
    """Return a sentence that states the values that `node` accepts."""
    if node is None or not genapi.is_writable(node):
        return "It is not writable in the current state."
    if isinstance(node, genapi.IEnumeration):
        return f"It accepts {', '.join(node.symbolics)}."
    if isinstance(node, genapi.IInteger):
        return f"It accepts {node.min} to {node.max}, in steps of {node.inc}."
    if isinstance(node, genapi.IFloat):
        max_with_unit = f"{node.max:g} {node.unit}".strip()
        return f"It accepts {node.min:g} to {max_with_unit}."
    return "It accepts true or false." if isinstance(node, genapi.IBoolean) else "It accepts text."
