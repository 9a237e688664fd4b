"""The data of a recording for the review page. It can be displayed while a thread still scans the file."""

import asyncio
from collections import deque
from functools import lru_cache
from pathlib import Path

import numpy as np

from rtdic.arrays import Floats
from rtdic.dashboard.deflection_shapes import make_deflection_packet, parse_frequency
from rtdic.dashboard.field_quantities import QUANTITIES
from rtdic.dashboard.history import History
from rtdic.dashboard.packets import Packet, Query, encode_jpeg, make_field_packet
from rtdic.dashboard.review.vibration import RecordedVibration
from rtdic.errors import RtdicError
from rtdic.exports.mesh import get_grid_step
from rtdic.field import TimedField, TimedReadings
from rtdic.messaging.messages import Values
from rtdic.monitoring.snapshot_store import Event, Quality, Signal, Value
from rtdic.recording.playback import Playback
from rtdic.sources.preview_images import create_thumbnail

MAX_POINT_CURVE_FIELDS = 500
_ROWS_PER_BATCH = 256
_MAX_EVENTS = 200
_FIELD_CACHE_SIZE = 4


def get_signal_values(frame: TimedField | TimedReadings) -> dict[Signal, Value]:
    return {
        Signal(source, name, reading.unit[name]): Value(value, reading.sigma[name], Quality(reading.valid))
        for source, reading in (frame.gauges | frame.channels).items()
        for name, value in reading.value.items()
    }


class ReviewModel:
    def __init__(self, path: Path) -> None:
        playback = Playback(path)
        self.playback = playback
        self.read_field = lru_cache(_FIELD_CACHE_SIZE)(playback.read_field)
        self.settings: Values = playback.run.get("config", {})
        self.history = History(list(get_signal_values(playback.first_field)))
        self.events: deque[tuple[int, Event]] = deque(maxlen=_MAX_EVENTS)
        """The last events, each with the index of the preceding field."""
        self.is_scanned = False
        self.vibration = RecordedVibration(playback)
        points = playback.first_field.points
        self._grid_step = get_grid_step(points, self.settings)
        image = playback.run.get("left")
        self._reference_jpeg = None
        if image is None:
            self._image_size = (points.max(0) + points.min(0)).tolist()  # equal margins around the points
        else:
            self._image_size = image.shape[::-1]
            self._reference_jpeg = encode_jpeg(create_thumbnail(image, int(image.max())))

    def scan_recording(self) -> None:
        """Read the whole recording into `history` and `events`."""
        rows = []
        try:
            for record in self.playback.build_index():
                if isinstance(record, Event):
                    self.events.append((self.playback.field_count - 1, record))
                    continue
                values = get_signal_values(record)
                row = [values.get(signal, Value()).value for signal in self.history.signals]
                rows.append([record.time, *row])
                if len(rows) == _ROWS_PER_BATCH:
                    self.history.add_rows(np.array(rows))
                    rows = []
        except RtdicError as error:
            self.playback.damage = str(error)
        if rows:
            self.history.add_rows(np.array(rows))
        self.is_scanned = True

    def clamp_index(self, index: int) -> int:
        """Return the nearest index of a field that has been scanned."""
        return min(max(index, 0), self.playback.field_count - 1)

    async def get_packet(self, query: Query) -> Packet:
        index = self.clamp_index(int(query.get("index", 0)))
        field = await asyncio.to_thread(self.read_field, index)
        if frequency := parse_frequency(query):
            shape = await asyncio.to_thread(self.vibration.get_deflection_shape, frequency)
            packet = make_deflection_packet(field, shape, self._grid_step, query)
        else:
            packet = make_field_packet(field, self._grid_step, query)
        packet |= {"is_static": True, "index": index, "size": self._image_size}
        if query.get("view") == "reference" and self._reference_jpeg is not None:
            packet["image"] = self._reference_jpeg
        return packet

    def read_point_curve(self, point_index: int, quantity_name: str) -> Floats:
        """Return (N, 2): the time since the first field, and the point's value in the displayed unit."""
        first_field = self.playback.first_field
        quantity = QUANTITIES[quantity_name]
        factor, _ = quantity.get_unit(first_field.unit)
        rows = []
        for field in self.playback.sample_fields(MAX_POINT_CURVE_FIELDS):
            value = quantity.get_values(field)[point_index] if field.valid[point_index] else np.nan
            rows.append((field.time - first_field.time, factor * value))
        return np.array(rows)
