"""A number field that parses its own text. A browser's number field drops a comma, so "1,5" gives 15."""

import re
from typing import Any

from nicegui import ui
from nicegui.events import GenericEventArguments

from rtdic.errors import InputError

_MAX_MAGNITUDE = 1e15
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def parse_number(text: str) -> float | None:
    """Accept a decimal point or a decimal comma. Returns None for empty text, and raises `InputError`."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not text:
        return None
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{text!r} is not a number. Type digits only, with no unit or thousands separator.")
    if _AMBIGUOUS_COMMA.fullmatch(text):
        raise InputError(f"{text!r} is ambiguous. Type {text.replace(',', '.')} or {text.replace(',', '')}.")
    value = float(text.replace(",", "."))
    if abs(value) > _MAX_MAGNITUDE:
        raise InputError(f"{text!r} is too large.")
    return value


class NumberInput(ui.number):
    """`value` is None while the text is empty or not a number. `read_number` distinguishes the two."""

    typed_text: str | None = None
    """What the user has typed since the program last set the value."""

    def __init__(self, label: str, **options: Any) -> None:
        super().__init__(label, **options)
        self.props("type=text autocomplete=off dense outlined stack-label no-error-icon hide-bottom-space")

    def read_number(self) -> float | None:
        """Raises `InputError`, with the label in its message, if the text is not a number."""
        try:
            return self.value if self.typed_text is None else parse_number(self.typed_text)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None

    def show_number(self, value: float | None) -> None:
        """Replace the typed text."""
        self.typed_text = None
        self.value = value
        self.props[self.VALUE_PROP] = self._value_to_model_value(value)
        self.mark_invalid(False)
        self._forget_client_value()
        self.update()

    def mark_invalid(self, is_invalid: bool) -> None:
        if bool(self.props.get("error")) != is_invalid:
            self.props["error"] = is_invalid

    def sanitize(self) -> None:
        """NiceGUI calls this when the field loses the focus."""
        try:
            self.read_number()
        except InputError:
            self.mark_invalid(True)

    def _event_args_to_value(self, e: GenericEventArguments) -> float | None:
        self.typed_text = str(e.args or "")
        with self.props.suspend_updates():
            self.props[self.VALUE_PROP] = self.typed_text
        self.mark_invalid(False)
        return self._parse_typed_text()

    def _parse_typed_text(self) -> float | None:
        try:
            return parse_number(self.typed_text or "")
        except InputError:
            return None

    def _value_to_model_value(self, value: Any) -> Any:
        if self.typed_text is not None and value == self._parse_typed_text():
            return self.typed_text
        self.typed_text = None
        return "" if value is None else f"{value:.15g}"
