"""Sends the set-up view's edits to the supervisor, and shows the user why one was rejected."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from nicegui import ui

from rtdic.config.draft import Edit
from rtdic.dashboard.live.client import SupervisorClient
from rtdic.dashboard.widgets.controls import notify_error, prompt_choice
from rtdic.dashboard.widgets.number_input import NumberInput
from rtdic.errors import InputError
from rtdic.pipeline.messages.requests import EditRequest, Renaming

_ACCEPT_LIMITS = "Accept the new limits"
_MAX_INTEGER = 1e9  # a larger whole number stays a float


class _InputBinding(NamedTuple):
    keys: Sequence[str]
    get_setting: Callable[[], float | None]


def to_plain_number(value: float | None) -> float | None:
    """Return a whole number as an int, because a number field gives only floats."""
    return int(value) if value is not None and abs(value) < _MAX_INTEGER and value == int(value) else value


def _make_request(edit: Edit, accept_units: bool) -> EditRequest:
    return EditRequest(
        changes=[(list(keys), value) for keys, value in edit.changes],
        renames=[cast(Renaming, rename) for rename in edit.renames],
        preconditions=[(list(keys), value) for keys, value in edit.preconditions],
        accept_units=accept_units,
    )


class Editor:
    def __init__(self, supervisor: SupervisorClient) -> None:
        self._supervisor = supervisor
        self._client = ui.context.client
        self._bindings: dict[NumberInput, _InputBinding] = {}
        self._input_lock = asyncio.Lock()

    def show_error(self, text: str) -> None:
        with self._client:
            notify_error(text)

    async def submit_edit(self, edit: Edit, accept_units: bool = False) -> bool:
        """Return whether the edit was accepted. If not, the user has seen why."""
        with self._client:
            reply = await self._supervisor.send_request(_make_request(edit, accept_units))
            if reply.severity != "error":
                return True
            dependents = reply.details.get("dependents")
            if not dependents:
                self.show_error(reply.text)
                return False
            if reply.details["can_keep"]:
                removal_choice = "Remove the alarm" if len(dependents) == 1 else "Remove the alarms"
                title = "This changes the unit of a limit"
                choice = await prompt_choice(title, reply.text, _ACCEPT_LIMITS, removal_choice)
            else:
                removal_choice = "Remove both" if len(dependents) == 1 else "Remove all"
                choice = await prompt_choice("This gauge is in use", reply.text, removal_choice)
        if choice == removal_choice:
            removals = [(keys, None) for keys in dependents]
            return await self.submit_edit(edit._replace(changes=[*edit.changes, *removals]))
        if choice == _ACCEPT_LIMITS:
            return await self.submit_edit(edit, accept_units=True)
        return False

    def bind_input(
        self, field: NumberInput, keys: Sequence[str], get_setting: Callable[[], float | None]
    ) -> None:
        """The field's text is submitted on Enter and when it loses the focus. Escape restores the setting."""
        self._bindings[field] = _InputBinding(keys, get_setting)
        for event in ("blur", "keydown.enter"):
            field.on(event, lambda: self._commit_input(field), [])
        field.on("keydown.escape", lambda: field.show_number(get_setting()), [])

    @property
    def has_typed_input(self) -> bool:
        return any(field.typed_text is not None for field in self._bindings)

    def refresh_inputs(self) -> None:
        """Show the current settings, except where the user has typed text that is not accepted yet."""
        for field, binding in self._bindings.items():
            if field.typed_text is None and field.value != binding.get_setting():
                field.show_number(binding.get_setting())

    async def commit_inputs(self) -> bool:
        """Submit all typed text. Return False while any is rejected, so that no command runs without it."""
        results = [await self._commit_input(field) for field in self._bindings]
        return all(results)

    async def _commit_input(self, field: NumberInput) -> bool:
        """Rejected text stays in the field, which is marked as invalid."""
        async with self._input_lock:  # a click on a button also takes the focus from a field
            typed_text = field.typed_text
            if typed_text is None:
                return True
            try:
                value = field.read_number()
                edit = Edit([(self._bindings[field].keys, to_plain_number(value))])
                is_accepted = await self.submit_edit(edit)
            except InputError as error:
                self.show_error(str(error))
                is_accepted = False
            if field.typed_text == typed_text:
                field.mark_invalid(not is_accepted)
                if is_accepted:
                    field.show_number(value)
            return is_accepted
