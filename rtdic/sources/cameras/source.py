"""The frame source for a rig of one or two GenICam cameras."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rtdic.config.sources import Cameras
from rtdic.errors import InputError, OutageError
from rtdic.field import Clock
from rtdic.sources.cameras.camera import Camera
from rtdic.sources.cameras.configuration import configure_camera, read_sensor_window
from rtdic.sources.cameras.nodes import DEVICE_ERRORS, NodeMap, describe_device_error
from rtdic.sources.cameras.pairing import CapturePair, Pairing
from rtdic.sources.cameras.producers import INSTALL_HINT, DeviceInfo, ProducerSet
from rtdic.sources.cameras.ptp import diagnose_ptp, wait_for_ptp_lock
from rtdic.sources.cameras.timestamp_pairing import TimestampPairing
from rtdic.sources.cameras.trigger_pairing import SoftwareTriggerPairing
from rtdic.sources.host_clock import measure_utc_offset
from rtdic.sources.interfaces import Frame, FrameSource, ResumePoint

log = logging.getLogger(__name__)

_DEFAULT_TRIGGER_RATE = 10.0  # Hz
_DISCOVERY_INTERVAL = 0.3  # s between searches for a missing camera
_DEVICE_CHECK_INTERVAL = 0.25  # s between clock samples, which also detect a disconnected camera
# A fault is reported if no pair arrives within a timeout. These values are empirical.
_MIN_PAIR_TIMEOUT = 0.6  # s
_PAIR_TIMEOUT_PERIODS = 3  # frame periods
_OUTAGE_TIMEOUT_FACTOR = 8  # timeouts, after which the fault is raised as an `Outage`
_MAX_STRAY_FRAMES = 2  # so few incomplete or unpaired frames do not indicate a fault

_SKEW_HINTS = {
    "software": "Raise source.max_skew_ms if the specimen moves slowly, or connect a hardware trigger.",
    "ptp": "Set the features that start exposures on the PTP clock, in source.nodes.",
}
_DEFAULT_SKEW_HINT = "Give both cameras the same trigger, trigger delay and exposure time."


def _find_device_index(devices: list[DeviceInfo], serial: str) -> int:
    """If several producers list the camera, prefer one through which it is available."""
    indices = [index for index, device in enumerate(devices) if device.serial == serial]
    if not indices:
        serials = ", ".join(dict.fromkeys(device.serial for device in devices))
        hint = f"The cameras found are {serials}." if serials else "None was found. Check power and cables."
        raise OutageError(f"There is no camera with the serial number {serial}. {hint}")
    return max(indices, key=lambda index: devices[index].available)


def _wait_for_devices(producers: ProducerSet, serials: list[str], timeout: float) -> list[int]:
    """Return the device index of each serial. Raise `Outage` if one is missing after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        devices = producers.list_devices()
        try:
            return [_find_device_index(devices, serial) for serial in serials]
        except OutageError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_DISCOVERY_INTERVAL)


class CameraRig(FrameSource):
    """Delivers the newest pair of images.

    Its methods raise `Outage` if a camera is disconnected. Producers reconnect only in a new process.
    """

    clock: Clock = "utc"
    credit_limit = 2
    reference_frame: Frame | None = None
    """The reference frame. It is acquired on first use, unless the caller has assigned one."""

    def __init__(self, settings: Cameras, timeout: float = 0.0) -> None:
        """Open and start the cameras. Wait up to `timeout` seconds for a camera that is missing."""
        self._settings = settings
        self._cameras: list[Camera] = []
        with ExitStack() as resources:
            producers = ProducerSet(settings.producers)
            resources.callback(producers.close)
            if not producers.paths:
                raise InputError(f"No GenTL producer was found. {INSTALL_HINT} Or set source.producers.")
            with self._translate_device_errors():
                for view, index in enumerate(_wait_for_devices(producers, settings.serials, timeout)):
                    camera = self._open_camera(producers, index, view)
                    resources.callback(camera.close)
                    self._cameras.append(camera)
                self.sensor_windows = [
                    read_sensor_window(camera.nodes, serial)
                    for camera, serial in zip(self._cameras, settings.serials, strict=True)
                ]
                self._check_image_sizes()
                self._pairing = self._create_pairing()
                for camera in reversed(self._cameras):  # a leader must start after the camera it triggers
                    camera.restart_stream()
            self._resources = resources.pop_all()
        self._newest_pair: CapturePair | None = None
        self._frame_number = -1
        self._unpaired_count = 0
        self._pending_reference: Frame | None = None
        self._resume_point: ResumePoint | None = None
        self._last_check_time = self._last_pair_time = time.monotonic()
        self._incomplete_counts_at_last_pair = [0] * len(self._cameras)

    def _open_camera(self, producers: ProducerSet, index: int, view: int) -> Camera:
        name = f"Camera {view + 1} ({self._settings.serials[view]})"
        try:
            acquirer = producers.open_device(index)
        except DEVICE_ERRORS as error:
            cause = describe_device_error(error)
            raise OutageError(
                f"{name} cannot be opened ({cause}). Close any other program that uses it."
            ) from None
        nodes = NodeMap(acquirer.remote_device.node_map, name)
        configure_camera(nodes, self._settings, view)
        return Camera(acquirer, nodes)

    def _check_image_sizes(self) -> None:
        sizes = [f"{window.size[0]} x {window.size[1]}" for window in self.sensor_windows]
        if sizes[0] != sizes[-1]:
            raise InputError(
                f"The cameras' images are {sizes[0]} and {sizes[-1]} px. "
                "Give both cameras a sensor_region of the same size."
            )

    def _create_pairing(self) -> Pairing:
        settings = self._settings
        if settings.trigger_mode == "software":
            frame_rate = settings.frame_rate or _DEFAULT_TRIGGER_RATE
            return SoftwareTriggerPairing(self._cameras, settings.max_skew_seconds, frame_rate)
        if settings.trigger_mode == "ptp":
            log.info("Waiting for the cameras' PTP clocks to lock.")
            wait_for_ptp_lock([camera.nodes for camera in self._cameras])
        return TimestampPairing(
            self._cameras, settings.max_skew_seconds, has_shared_clock=settings.trigger_mode == "ptp"
        )

    @contextmanager
    def _translate_device_errors(self) -> Iterator[None]:
        """Convert a GenICam exception to an `Outage`, which names the disconnected camera if there is one."""
        try:
            yield
        except DEVICE_ERRORS as error:
            for camera in self._cameras:
                try:
                    camera.check_device()
                except DEVICE_ERRORS:
                    raise OutageError(f"{camera.name} is lost. Check its cable and its power.") from None
            raise OutageError(f"The cameras' producer failed: {describe_device_error(error)}.") from None

    def close(self) -> None:
        self._resources.close()

    def get_reference_frame(self) -> Frame:
        if self.reference_frame is None:
            if self._settings.trigger_mode == "hardware":
                log.info("Waiting for a trigger, to take the reference.")
            self.reference_frame = self.acquire_frame()
        return replace(self.reference_frame, number=0, unpaired_count=0)

    def acquire_frame(self) -> Frame:
        """Wait for a frame, without a timeout."""
        frame = self.wait_for_frame(math.inf)
        assert frame is not None
        return frame

    def wait_for_frame(self, timeout: float) -> Frame | None:
        """Return the newest frame, or None if there is none within `timeout` seconds.

        Raises `InputError` if the cameras send frames that cannot be paired.
        """
        deadline = time.monotonic() + timeout
        try:
            while time.monotonic() < deadline:
                poll_delay = self.poll_devices()
                if self._newest_pair is None:
                    time.sleep(poll_delay)
                elif frame := self._decode_newest_pair():
                    return frame
        except OutageError:
            if self.fault:
                raise InputError(self.fault) from None
            raise
        return None

    def start(self, resume_point: ResumePoint | None) -> None:
        """Discard the frames that were exposed while the run was planned, and restart the counters."""
        self._last_pair_time = time.monotonic()
        self.poll_devices()
        self._replace_newest_pair(None)
        self._frame_number = 0
        self._unpaired_count = 0
        self._pending_reference = self.get_reference_frame() if resume_point is None else None
        self._resume_point = resume_point

    def poll_devices(self) -> float:
        with self._translate_device_errors():
            if time.monotonic() > self._last_check_time + _DEVICE_CHECK_INTERVAL:
                self._check_devices()
            for pair in self._pairing.poll_pairs(is_holding_pair=self._newest_pair is not None):
                self._accept_pair(pair)
        self._check_pair_timeout()
        return min(self._pairing.get_poll_delay(), _DEVICE_CHECK_INTERVAL)

    def get_wait_time(self) -> float:
        has_frame = self._pending_reference is not None or self._newest_pair is not None
        return 0.0 if has_frame else math.inf

    def take_frame(self) -> Frame | None:
        if self._pending_reference is None:
            return self._decode_newest_pair()
        frame = self._pending_reference
        self._pending_reference = None
        return frame

    def _replace_newest_pair(self, pair: CapturePair | None) -> None:
        if self._newest_pair is not None:
            self._newest_pair.release()
        self._newest_pair = pair

    def _accept_pair(self, pair: CapturePair) -> None:
        self._replace_newest_pair(pair)
        self._last_pair_time = time.monotonic()
        self.fault = None
        self._frame_number += pair.frame_increment
        self._unpaired_count += pair.missed_count
        self._incomplete_counts_at_last_pair = [camera.incomplete_count for camera in self._cameras]

    def _check_devices(self) -> None:
        now = time.monotonic()
        if now - self._last_check_time > 2 * _DEVICE_CHECK_INTERVAL:
            self._last_pair_time = now  # the rig was not polled, so the lack of pairs is not a fault
        self._last_check_time = now
        for camera in self._cameras:
            camera.check_device()
        if self._settings.trigger_mode == "ptp":
            problem = diagnose_ptp([camera.nodes for camera in self._cameras])
            if problem:
                raise OutageError(problem)

    def _check_pair_timeout(self) -> None:
        """Set `fault` if no pair has arrived in time. Raise `Outage` if the fault persists."""
        frame_period = self._pairing.frame_period
        if frame_period == math.inf:
            frame_period = 1 / (self._settings.frame_rate or 1)
        exposure_time = self._cameras[0].exposure_time
        timeout = max(_MIN_PAIR_TIMEOUT, _PAIR_TIMEOUT_PERIODS * frame_period) + exposure_time
        elapsed = time.monotonic() - self._last_pair_time
        if elapsed > timeout:
            self.fault = self._diagnose_missing_pairs()
            if self.fault and elapsed > _OUTAGE_TIMEOUT_FACTOR * timeout:
                raise OutageError(self.fault)

    def _diagnose_missing_pairs(self) -> str | None:
        """Return why no pairs arrive, or None if the cause may be a pause of an external trigger."""
        mode = self._settings.trigger_mode
        arrival_counts = self._pairing.arrival_counts
        for view, camera in enumerate(self._cameras):
            incomplete_count = camera.incomplete_count - self._incomplete_counts_at_last_pair[view]
            if incomplete_count > max(arrival_counts[view], _MAX_STRAY_FRAMES):
                return f"{camera.name} sends incomplete frames. Check its packet size and the link's load."
        if mode == "hardware" and max(arrival_counts) <= _MAX_STRAY_FRAMES:
            return None
        for camera, arrival_count in zip(self._cameras, arrival_counts, strict=True):
            if arrival_count == 0:
                connection = "trigger cable" if mode in ("hardware", "leader") else "link"
                return f"{camera.name} sends no frames. Check its {connection}."
        skew = self._pairing.min_rejected_skew
        if skew is None:
            return "The cameras do not send exactly one frame for each trigger. Check source.nodes."
        hint = _SKEW_HINTS.get(mode, _DEFAULT_SKEW_HINT)
        return f"The cameras expose {1000 * skew:.2f} ms apart, so their frames are not paired. {hint}"

    def _decode_newest_pair(self) -> Frame | None:
        """Decode and release the pair. Return None if one of its buffers is incomplete."""
        pair = self._newest_pair
        assert pair is not None
        self._newest_pair = None
        with self._translate_device_errors():
            decoded = [
                camera.decode_capture(capture)
                for camera, capture in zip(self._cameras, pair.captures, strict=True)
            ]
            pair.release()
        images = tuple(image for image in decoded if image is not None)
        if len(images) < len(decoded):
            self._unpaired_count += 1
            return None
        exposure_utc = pair.time + measure_utc_offset()
        if self._resume_point is not None:  # the frame numbers continue as if there had been no outage
            elapsed_periods = round((exposure_utc - self._resume_point.time) / self._pairing.frame_period)
            self._frame_number = self._resume_point.frame + max(elapsed_periods, 1)
            self._unpaired_count = 0
            self._resume_point = None
        return Frame(
            number=self._frame_number,
            time=exposure_utc,
            images=images,
            skew=pair.skew,
            unpaired_count=self._unpaired_count,
            incomplete_count=sum(camera.incomplete_count for camera in self._cameras),
        )
