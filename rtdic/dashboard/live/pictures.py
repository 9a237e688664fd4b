"""Stores the latest images and field, and answers the browsers' long polls with packets."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from rtdic.analysis.modes import DeflectionShape
from rtdic.arrays import Image
from rtdic.dashboard.deflection_shapes import make_deflection_packet, parse_frequency
from rtdic.dashboard.live.deflection_cache import DeflectionCache
from rtdic.dashboard.packets import Packet, Query, encode_jpeg, make_field_packet, make_map_packet
from rtdic.messaging.fields import decode_field
from rtdic.pipeline.messages.common import FieldMessage
from rtdic.pipeline.messages.dashboard import ReferenceThumbnail
from rtdic.pipeline.messages.pictures import FrameThumbnail, ModeShape, PreviewFrame
from rtdic.pipeline.messages.reports import PlanResult

MAP_VIEW_PREFIX = "map."
"""The view that shows a map of the plan is this prefix and the map's key."""
_CAMERA_INDICES = {"camera1": 0, "camera2": 1}
_SUBSCRIPTION_LIFETIME = 3.0  # s after the last request of a browser
_LONG_POLL_TIMEOUT = 1.0  # s
_LONG_POLL_INTERVAL = 0.015  # s
_MAX_THUMBNAILS = 8  # that wait for the fields of their frames
_MAX_PREVIEW_SIDE = 400  # px


@dataclass
class _Background:
    """An image that is compressed at most once, however many browsers request it."""

    thumbnail: Image
    size: tuple[int, int]
    """The width and height of the full image."""
    saturation_mask: Image | None = None

    @cached_property
    def jpeg(self) -> Image:
        return encode_jpeg(self.thumbnail, self.saturation_mask)


class _Preview(NamedTuple):
    message: PreviewFrame
    camera_backgrounds: list[_Background]
    """With saturated pixels marked."""
    plain_background: _Background


class _DisplayedField(NamedTuple):
    message: FieldMessage
    background: _Background | None
    grid_step: int

    @property
    def frame(self) -> int:
        return int(self.message.values["frame"])


def split_map_key(key: str) -> tuple[str, str]:
    """Return the title and the unit of a plan's map."""
    title, _, unit = key.rpartition(", ")
    return title, unit.replace("um", "µm")


def _make_background_packet(background: _Background | None) -> Packet:
    return {"size": background.size, "image": background.jpeg} if background else {}


def _resize_image(image: Image, scale: float) -> Image:
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def _make_previews_packet(preview: PreviewFrame) -> Packet:
    """For each camera: a small image, an unscaled crop of its centre, and exposure and focus statistics."""
    packet: Packet = {"cameras": []}
    for number, (thumbnail, aids) in enumerate(zip(preview.thumbnails, preview.aids, strict=True), 1):
        statistics = {
            "histogram": aids["histogram"],
            "white_level": aids["white"],
            "saturated_share": aids["saturated_share"],
            "sharpness": aids["sharpness"],
        }
        packet["cameras"].append(statistics)
        scale = min(_MAX_PREVIEW_SIDE / max(thumbnail.shape), 1)
        saturation_mask = _resize_image(aids["saturated"] * np.uint8(255), scale) > 0
        packet[f"image{number}"] = encode_jpeg(_resize_image(thumbnail, scale), saturation_mask)
        packet[f"crop{number}"] = encode_jpeg(aids["loupe"])
    return packet


class PictureStore:
    """The receiving thread calls the `on_` and `set_` methods, and the server's thread reads.

    Every change gets a new serial number. A browser sends the number of its last packet with each request.
    """

    def __init__(self, get_time: Callable[[], float]) -> None:
        self._get_time = get_time
        self.deflection_cache = DeflectionCache(get_time)
        self.clock = "seconds"
        """The clock of the last field."""
        self.last_field_time = -math.inf
        self._last_request_time = -math.inf
        self._serials = count(time.time_ns() // 1000)  # a restarted process must not repeat a number
        self._serial = 0
        self._grid_step = 1
        self._reference: _Background | None = None
        self._plan: PlanResult | None = None
        self._preview: _Preview | None = None
        self._thumbnails: OrderedDict[int, _Background] = OrderedDict()
        self._field: _DisplayedField | None = None

    @property
    def has_viewers(self) -> bool:
        return self._get_time() < self._last_request_time + _SUBSCRIPTION_LIFETIME

    @property
    def displayed_frame(self) -> int | None:
        field = self._field
        return field.frame if field else None

    def set_grid_step(self, grid_step: int) -> None:
        """A field that is already displayed keeps its own step."""
        self._grid_step = grid_step
        self._advance_serial()

    def set_reference(self, reference: ReferenceThumbnail | None) -> None:
        self._reference = _Background(reference.image, reference.size) if reference else None
        self._advance_serial()

    def set_plan(self, plan: PlanResult | None) -> None:
        self._plan = plan
        self._advance_serial()

    def on_preview_frame(self, message: PreviewFrame) -> None:
        camera_backgrounds = [
            _Background(thumbnail, message.size, aids["saturated"])
            for thumbnail, aids in zip(message.thumbnails, message.aids, strict=True)
        ]
        plain_background = _Background(message.thumbnails[0], message.size)
        self._preview = _Preview(message, camera_backgrounds, plain_background)
        self._advance_serial()

    def on_frame_thumbnail(self, message: FrameThumbnail) -> None:
        self._thumbnails[message.frame] = _Background(message.thumbnail, message.size)
        if len(self._thumbnails) > _MAX_THUMBNAILS:
            self._thumbnails.popitem(last=False)
        if self._field and self._field.frame == message.frame:  # the field arrived before its image
            self.on_field_message(self._field.message)

    def on_field_message(self, message: FieldMessage) -> None:
        """A field is drawn only on the image of its own frame, or else on no image."""
        self._field = _DisplayedField(message, self._thumbnails.get(message.values["frame"]), self._grid_step)
        self.clock = message.values["clock"]
        self.last_field_time = self._get_time()
        self._advance_serial()

    def on_mode_shape(self, message: ModeShape) -> None:
        result = message.values.get("problem") or DeflectionShape(**message.values)
        self.deflection_cache.store_result(message.values["frequency"], result)

    def clear_frames(self) -> None:
        """Discard the preview and the field, so that the next viewer does not take them for current ones."""
        self._preview = None
        self._field = None
        self._thumbnails.clear()
        self._advance_serial()

    def _advance_serial(self) -> None:
        self._serial = next(self._serials)

    async def get_packet(self, query: Query) -> Packet | None:
        """Wait until the serial number differs from the query's `after`. Return None after a timeout."""
        self._last_request_time = self._get_time()
        deadline = self._last_request_time + _LONG_POLL_TIMEOUT
        while query.get("after") == str(self._serial):
            if self._get_time() > deadline:
                return None
            await asyncio.sleep(_LONG_POLL_INTERVAL)
        return {"serial": self._serial} | self._make_packet(query)

    def _make_packet(self, query: Query) -> Packet:
        view = query.get("view", "")
        preview = self._preview
        if view == "previews":
            return _make_previews_packet(preview.message) if preview else {"cameras": []}
        if view in _CAMERA_INDICES:
            backgrounds = dict(enumerate(preview.camera_backgrounds)) if preview else {}
            return _make_background_packet(backgrounds.get(_CAMERA_INDICES[view]))
        if view == "reference" or view.startswith(MAP_VIEW_PREFIX):
            background = self._reference or (preview.plain_background if preview else None)
            map_packet = self._make_plan_packet(view.removeprefix(MAP_VIEW_PREFIX), query)
            return _make_background_packet(background) | map_packet
        return self._make_field_packet(query)

    def _make_plan_packet(self, map_key: str, query: Query) -> Packet:
        plan = self._plan
        if plan is None or map_key not in plan.maps:
            return {}
        title, unit = split_map_key(map_key)
        packet = make_map_packet(plan.points, self._grid_step, np.asarray(plan.maps[map_key], float), query)
        return packet | {"title": title, "unit": unit}

    def _make_field_packet(self, query: Query) -> Packet:
        displayed = self._field
        if displayed is None:
            return {}
        field = decode_field(displayed.message.values)
        if frequency := parse_frequency(query):
            shape = self.deflection_cache.request_shape(frequency)
            packet = make_deflection_packet(field, shape, displayed.grid_step, query)
        else:
            packet = make_field_packet(field, displayed.grid_step, query)
        if query.get("view") == "surface":
            return packet
        return packet | _make_background_packet(displayed.background)
