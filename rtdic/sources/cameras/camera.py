"""Streams from one camera: fetches and decodes its buffers, and dates its exposures on the host's clock."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from genicam import gentl
from harvesters.core import Callback
from harvesters.util.pfnc import dict_by_ints

from rtdic.arrays import Image
from rtdic.errors import InputError, OutageError
from rtdic.sources.cameras.clock import CameraClock, ClockSample, TimeEstimate
from rtdic.sources.cameras.configuration import EXPOSURE_FEATURE
from rtdic.sources.cameras.nodes import NodeMap
from rtdic.sources.cameras.pixels import BufferLayout, PixelDecoder, check_pixel_format

_BUFFER_POOL_BYTES = 2**28
_MIN_BUFFER_COUNT = 8
_MAX_BUFFER_COUNT = 64
_FETCH_TIMEOUT = 2e-5  # s. A fetch holds the GIL, so this is short. A timeout of 0 would block indefinitely
_BIG_ENDIAN = 2  # GenTL's PIXELENDIANNESS_BIG
_GIGE_ID_LIMIT = 2**16  # GigE Vision frame ids wrap around from 65535 to 1
_WRAPAROUND_MARGIN = 2**10  # two ids this close to the ends of the 16-bit range count as a wraparound
_CLOCK_SAMPLE_INTERVAL = 0.15  # s between the first two clock samples
# The interval in which a timestamp must lie for its unit to be accepted. Both margins are empirical.
_MAX_TIME_BEFORE_START = 1.0  # s
_MAX_TIME_IN_FUTURE = 1e-3  # s

# The standard names, then the older GigE Vision names, then those of Teledyne DALSA and older FLIR cameras.
_LATCH_FEATURE = "TimestampLatch|GevTimestampControlLatch|timestampControlLatch"
_LATCH_VALUE_FEATURE = "TimestampLatchValue|GevTimestampValue|timestampValue|Timestamp"
_TICK_RATE_FEATURE = "GevTimestampTickFrequency|timestampTickFrequency"


@dataclass
class Capture:
    """One exposure, whose data is still in a GenTL buffer. The owner must call `release`."""

    frame_increment: int
    """A lower bound on the number of exposures since the camera's previous capture, including this one."""
    ticks: int | None
    """The timestamp, on the clock that the camera latches. None if it is unknown."""
    buffer: Any

    def release(self) -> None:
        """Return the buffer to the camera's input queue."""
        self.buffer.parent.queue_buffer(self.buffer, False)


def compute_frame_increment(previous_id: int | None, current_id: int | None) -> int:
    """Return a lower bound on the number of frames from one frame id to the next. None is an unknown id."""
    if previous_id is None or current_id is None:
        return 1
    if current_id < _WRAPAROUND_MARGIN and 0 < _GIGE_ID_LIMIT - previous_id < _WRAPAROUND_MARGIN:
        return _GIGE_ID_LIMIT - 1 - previous_id + max(current_id, 1)
    return max(current_id - previous_id, 1)


def _get_buffer_info(buffer: Any, name: str, default: Any = None) -> Any:
    """Return an attribute of a GenTL buffer, or `default`. Almost all of them are optional for a producer."""
    try:
        return getattr(buffer, name)
    except gentl.GenericException:
        return default


class Camera(Callback):  # type: ignore[misc]
    """An open, configured camera. Its methods raise GenICam exceptions if the device is disconnected."""

    def __init__(self, acquirer: Any, nodes: NodeMap) -> None:
        self.name = nodes.camera_name
        self.nodes = nodes
        self._acquirer = acquirer
        self.incomplete_count = 0
        self.exposure_time = self._read_exposure_time()
        """In seconds."""
        self._latch_command = nodes.find_node(_LATCH_FEATURE)
        self._configured_layout = BufferLayout(
            nodes.get_value("PixelFormat"), nodes.get_value("Width"), nodes.get_value("Height")
        )
        self._decoder = PixelDecoder(self._configured_layout)
        self._decoder.decode_image(bytes(self._decoder.byte_count))  # compiles the kernel before streaming
        pool_capacity = _BUFFER_POOL_BYTES // self._decoder.byte_count
        self.buffer_count = min(max(pool_capacity, _MIN_BUFFER_COUNT), _MAX_BUFFER_COUNT)
        acquirer.num_buffers = max(self.buffer_count, acquirer.min_num_buffers)
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, self)
        self.clock: CameraClock | None = None
        self._ticks_per_timestamp_unit: tuple[int, int] | None = None  # numerator and denominator

    def emit(self, context: object = None) -> None:
        """Count an incomplete buffer. harvesters calls this, discards the buffer, and reports a timeout."""
        self.incomplete_count += 1

    def restart_stream(self) -> None:
        """Start or restart acquisition. This discards all buffers, so every capture must be released."""
        self._acquirer.stop()
        self._last_frame_id: int | None = None
        self._start_time = time.monotonic()
        self._acquirer.start()
        # Some cameras make this command available only while they stream.
        self._trigger_command = self.nodes.find_node("TriggerSoftware")

    def calibrate_clock(self) -> None:
        """Create `clock`. It stays None if the camera cannot latch a running clock."""
        if self._latch_command is None or self.nodes.get_value(_LATCH_VALUE_FEATURE) is None:
            return
        first = self._sample_clock()
        time.sleep(_CLOCK_SAMPLE_INTERVAL)
        second = self._sample_clock()
        if second.ticks > first.ticks:
            self.clock = CameraClock(first, second)

    def check_device(self) -> None:
        """Update the exposure time and the clock model. Only a device access can detect a disconnection."""
        self.exposure_time = self._read_exposure_time()
        if self.clock is None:
            self.nodes.get_value("Width")
        elif not self.clock.add_sample(self._sample_clock()):
            raise OutageError(f"{self.name}'s clock has jumped.")

    def _read_exposure_time(self) -> float:
        return float(self.nodes.get_value(EXPOSURE_FEATURE, 0.0) * 1e-6)

    def _sample_clock(self) -> ClockSample:
        """Return the more precise of two samples, because one command may be delayed."""
        samples = []
        for _ in range(2):
            command_start = time.monotonic()
            self._latch_command.execute()
            host_time = TimeEstimate.from_interval(command_start, time.monotonic())
            samples.append(ClockSample(self.nodes.get_value(_LATCH_VALUE_FEATURE), host_time))
        return min(samples, key=lambda sample: sample.host_time.max_error)

    def send_trigger(self) -> TimeEstimate:
        """Send a software trigger, and return the midpoint of the exposure that it starts."""
        if self._trigger_command is None:
            raise InputError(f"{self.name} has no feature TriggerSoftware. Choose another source.trigger.")
        command_start = time.monotonic()
        self._trigger_command.execute()
        command_end = time.monotonic()
        half_exposure = self.exposure_time / 2
        return TimeEstimate.from_interval(command_start + half_exposure, command_end + half_exposure)

    def estimate_midpoint(self, ticks: int) -> TimeEstimate:
        """Return the midpoint of the exposure that started at the timestamp `ticks`."""
        assert self.clock is not None
        start = self.clock.estimate_host_time(ticks)
        return TimeEstimate(start.time + self.exposure_time / 2, start.max_error)

    def fetch_captures(self) -> Iterator[Capture]:
        """Yield the captures that have arrived, oldest first."""
        for _ in range(self.buffer_count):
            previous_incomplete_count = self.incomplete_count
            buffer = self._acquirer.try_fetch(timeout=_FETCH_TIMEOUT, is_raw=True)
            if isinstance(buffer, list):
                raise InputError(f"{self.name} has several streams. rtdic supports only cameras with one.")
            if buffer is None:
                if self.incomplete_count == previous_incomplete_count:
                    return
                continue
            frame_id = _get_buffer_info(buffer, "frame_id")
            frame_increment = compute_frame_increment(self._last_frame_id, frame_id)
            self._last_frame_id = frame_id
            yield Capture(frame_increment, self._read_ticks(buffer), buffer)

    def _read_ticks(self, buffer: Any) -> int | None:
        """Return the timestamp of `buffer` in camera ticks, or None if it has no usable timestamp."""
        if self.clock is None:
            return None
        timestamp = _get_buffer_info(buffer, "timestamp")
        if not timestamp:
            return None
        if self._ticks_per_timestamp_unit is None:
            self._ticks_per_timestamp_unit = self._detect_timestamp_unit(self.clock, timestamp)
        if self._ticks_per_timestamp_unit is None:
            return None
        numerator, denominator = self._ticks_per_timestamp_unit
        return int(timestamp * numerator // denominator)

    def _detect_timestamp_unit(self, clock: CameraClock, timestamp: int) -> tuple[int, int] | None:
        """Return the ticks per timestamp unit as a fraction, or None if no unit gives a plausible time.

        Some producers convert timestamps to nanoseconds, although the camera latches its own ticks.
        """
        tick_rate = self.nodes.get_value(_TICK_RATE_FEATURE, 1)
        for numerator, denominator in ((1, 1), (tick_rate, 10**9)):
            estimate = clock.estimate_host_time(timestamp * numerator // denominator)
            max_time = time.monotonic() + estimate.max_error + _MAX_TIME_IN_FUTURE
            if self._start_time - _MAX_TIME_BEFORE_START < estimate.time < max_time:
                return numerator, denominator
        return None

    def decode_capture(self, capture: Capture) -> Image | None:
        """Return the image. If the buffer holds less than a full image, count it and return None."""
        buffer = capture.buffer
        layout = self._read_layout(buffer)
        if layout != self._decoder.layout:
            check_pixel_format(layout.pixel_format, self.name)
            self._decoder = PixelDecoder(layout)
        data = buffer.raw_buffer
        offset = _get_buffer_info(buffer, "image_offset", 0)
        filled_size = min(_get_buffer_info(buffer, "size_filled") or len(data), len(data))
        configured = self._configured_layout
        has_configured_size = (layout.width, layout.height) == (configured.width, configured.height)
        if not has_configured_size or offset + self._decoder.byte_count > filled_size:
            self.incomplete_count += 1
            return None
        return self._decoder.decode_image(data, offset)

    def _read_layout(self, buffer: Any) -> BufferLayout:
        """Use the configured value for each property that the producer does not report."""
        configured = self._configured_layout
        height = _get_buffer_info(buffer, "delivered_image_height") or _get_buffer_info(buffer, "height")
        return BufferLayout(
            pixel_format=dict_by_ints.get(_get_buffer_info(buffer, "pixel_format"), configured.pixel_format),
            width=_get_buffer_info(buffer, "width") or configured.width,
            height=height or configured.height,
            padding=_get_buffer_info(buffer, "padding_x", 0),
            is_big_endian=_get_buffer_info(buffer, "pixel_endianness") == _BIG_ENDIAN,
        )

    def close(self) -> None:
        with suppress(Exception):  # closing a disconnected device can raise any exception
            self._acquirer.destroy()
