"""Selection of the frames to export, in one pass through the recording."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rtdic.errors import DamageError, InputError
from rtdic.field import TimedField
from rtdic.messaging.fields import decode_field
from rtdic.messaging.messages import Message, Values
from rtdic.recording.playback import Playback
from rtdic.recording.reading import read_messages


class Selection:
    """Every `every`th field and every `every`th reading, from frame `first` to frame `last` inclusive.

    If `last` is None, the range extends to the end of the recording.
    """

    def __init__(self, path: Path, first: int = 0, last: int | None = None, every: int = 1) -> None:
        if every < 1:
            raise InputError(f"--every must be 1 or more, but is {every}.")
        if first < 0:
            raise InputError(f"--first must be 0 or more, but is {first}.")
        if last is not None and first > last:
            raise InputError(f"--first ({first}) must not be greater than --last ({last}).")
        self._first_frame = first
        self._last_frame = math.inf if last is None else last
        self._stride = every

        playback = Playback(path)
        self.path = path
        self.run_metadata = playback.run
        self.first_field = playback.first_field
        """The first field of the recording, even if it is not selected."""
        self.config: Values = self.run_metadata.get("config", {})
        self.selected_counts = Counter[str]()
        """The number of fields and of readings that were yielded so far."""
        self.omissions: list[str] = []
        """Sentences that describe damaged or omitted data. The list is complete when the pass has ended."""
        self._template: TimedField | None = None

    def iterate_messages(self, *kinds: str) -> Iterator[Message]:
        """Yield the selected messages of `kinds`, which are "field", "reading" or "event".

        A field contains its frame's readings, so it also counts as a reading. Events are not filtered.
        """
        seen_counts = Counter[str]()
        frame = 0
        try:
            # Reading continues after the last frame, because damage is reported only at the end.
            for _, (kind, values) in read_messages(self.path):
                if kind == "event" and kind in kinds:
                    yield Message(kind, values)
                if kind not in ("field", "reading"):
                    continue
                frame = values["frame"]
                if not self._first_frame <= frame <= self._last_frame:
                    continue
                for requested_kind in kinds:
                    if requested_kind not in (kind, "reading"):
                        continue
                    if seen_counts[requested_kind] % self._stride == 0:
                        self.selected_counts[requested_kind] += 1
                        yield Message(requested_kind, values)
                    seen_counts[requested_kind] += 1
        except DamageError as error:
            self.omissions.append(str(error))
        if not self.selected_counts:
            message = f"{self.path} has no {kinds[0]} in that range. It ends at frame {frame:,}."
            raise InputError(" ".join([message, *self.omissions]))

    def iterate_fields(self) -> Iterator[TimedField]:
        return (self.decode_field(values) for _, values in self.iterate_messages("field"))

    def decode_field(self, values: Values) -> TimedField:
        """Decode a field, with the same quantities and strain measure as the first field decoded.

        A run may resume with other settings, but all fields of an export have the same columns.
        """
        field = decode_field(values)
        if self._template is None:
            self._template = field
        field = self._conform_strain(field, self._template)
        return self._conform_temperature(field, self._template)

    def _conform_strain(self, field: TimedField, template: TimedField) -> TimedField:
        if template.strain is None:
            if field.strain is not None:
                self._add_omission("Strain", field.frame)
            return replace(field, strain=None)
        if field.strain is not None:
            return replace(field, strain=field.strain.to(template.strain.measure))
        nan_tensor = np.full_like(template.strain.tensor, np.nan)
        return replace(field, strain=replace(template.strain, tensor=nan_tensor, sigma=nan_tensor))

    def _conform_temperature(self, field: TimedField, template: TimedField) -> TimedField:
        if template.temperature is None:
            if field.temperature is not None:
                self._add_omission("Temperature", field.frame)
            return replace(field, temperature=None, temperature_sigma=None)
        if field.temperature is not None:
            return field
        nan_values = np.full_like(template.temperature, np.nan)
        return replace(field, temperature=nan_values, temperature_sigma=nan_values)

    def _add_omission(self, quantity_name: str, frame: int) -> None:
        notice = f"{quantity_name} is absent from the first exported field, so it is omitted."
        if not any(omission.startswith(notice) for omission in self.omissions):
            self.omissions.append(f"{notice} Export it with --first {frame}.")
