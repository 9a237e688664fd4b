"""Opens one rig's frame source, and loads its geometry, from its config."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from typing import Any

from rtdic.arrays import Image
from rtdic.calibration.files import from_document, load_calibration, load_lens, load_plane, read_document
from rtdic.calibration.sensor import adapt_to_windows
from rtdic.config.settings import Config
from rtdic.config.sources import Cameras, Files, Recorded, Simulator
from rtdic.errors import InputError
from rtdic.geometry.plane import Plane
from rtdic.planning.plan import Geometry
from rtdic.planning.sizing import NoiseSource, resolve_noise
from rtdic.sources.factory import create_playback_source, open_cameras, open_files
from rtdic.sources.interfaces import Frame, FrameSource
from rtdic.sources.recorded import RecordedImageReader
from rtdic.sources.simulator import SimulatedTest

_PREVIEW_TIMEOUT_S = 0.2
_OPTIONAL_FRAME_TIMEOUT_S = 1.0  # for a frame that only improves the noise estimate


def _load_geometry(config: Config) -> tuple[Geometry, Any]:
    """Return the geometry, and the sensor windows that its file records.

    The windows are None if the file has none, or if the source is not cameras.
    """
    settings = config.geometry
    if settings.calibration is None:
        plane = None if settings.scale is None else Plane.from_scale(settings.scale)
        return plane, None
    paths = [path for path in (settings.calibration, settings.second_file) if path is not None]
    geometry: Geometry
    if config.is_stereo:
        geometry = load_calibration(*paths, units=settings.units)
    elif config.groups:
        geometry = load_lens(*paths, units=settings.units)
    else:
        geometry = load_plane(settings.calibration, settings.target_thickness)
    if not isinstance(config.source, Cameras):
        return geometry, None
    return geometry, read_document(*paths, units=settings.units).get("sensor")


class RigSource:
    """The open frame source and the geometry of one rig. Call `close` to release its cameras.

    Parameters
    ----------
    config : Config
        The config of this rig.
    load_geometry : bool
        If False, the config's calibration is not read.
    camera_timeout : float
        How long to wait for cameras that are not connected, in seconds.
    reference : Frame, optional
        A reference that these cameras captured earlier. Other sources ignore it.

    Attributes
    ----------
    source : Source
    geometry : Geometry
        None for a measurement in px.
    windows : list of dict, or None
        The sensor window of each real camera, in its stored form.
    has_earlier_reference : bool
        Whether `reference` is used. The specimen may have been gripped since it was captured.
    """

    source: FrameSource

    def __init__(
        self,
        config: Config,
        load_geometry: bool = True,
        camera_timeout: float = 0.0,
        reference: Frame | None = None,
    ) -> None:
        self._config = config
        self.geometry: Geometry = None
        self.windows: list[dict[str, Any]] | None = None
        self.has_earlier_reference = False
        settings = config.source
        if isinstance(settings, Simulator):
            self._simulation = SimulatedTest(settings)
            self.source = create_playback_source(self._simulation, settings)
            self.geometry = self._simulation.scene.rig
            return
        calibrated_windows = None
        if load_geometry:
            self.geometry, calibrated_windows = _load_geometry(config)
        if isinstance(settings, Cameras):
            self._open_cameras(settings, camera_timeout, reference)
            self._fit_geometry_to_windows(calibrated_windows)
        else:
            self._open_files(settings)

    def _open_files(self, settings: Files | Recorded) -> None:
        frame_source = open_files(settings)
        self.source = create_playback_source(frame_source, settings)
        if not isinstance(frame_source, RecordedImageReader):
            return
        if self.geometry is None and frame_source.run_metadata["calibration"]:
            self.geometry = from_document(frame_source.run_metadata["calibration"])
        is_stereo = frame_source.run_metadata["right"] is not None
        if is_stereo != self._config.is_stereo:
            raise InputError(f"Set source.stereo = {str(is_stereo).lower()} for this recording.")

    def _open_cameras(self, settings: Cameras, timeout: float, reference: Frame | None) -> None:
        self._cameras = open_cameras(settings, timeout)
        self._cameras.reference_frame = reference
        self.source = self._cameras
        self.has_earlier_reference = reference is not None
        self.windows = [window.to_json() for window in self._cameras.sensor_windows]

    def _fit_geometry_to_windows(self, calibrated_windows: Any) -> None:
        """Adapt a calibration to the cameras' current sensor windows. An error closes the cameras."""
        settings = self._config.geometry
        if self.geometry and settings.calibration and (calibrated_windows or not settings.same_region):
            with ExitStack() as on_error:
                on_error.callback(self.close)
                self.geometry = adapt_to_windows(
                    self.geometry, calibrated_windows, self._cameras.sensor_windows
                )
                on_error.pop_all()

    def close(self) -> None:
        self.source.close()

    def iterate_preview_frames(self) -> Iterator[Frame | None]:
        """Yield frames for the preview before a run, without end. None means that no new frame arrived."""
        settings = self._config.source
        for cycle_index in count():
            if isinstance(settings, Cameras):
                yield self._cameras.wait_for_frame(_PREVIEW_TIMEOUT_S)
            elif isinstance(settings, Simulator):
                yield self._simulation.read(cycle_index * settings.cycle)
            else:
                yield self.source.get_reference_frame()

    @cached_property
    def static_frames(self) -> list[tuple[Image, ...]]:
        """The `planning.static_frames` frames after the reference.

        With an earlier reference there is one more frame, which the others are compared with.
        """
        requested_count = self._config.planning.static_frames
        if requested_count == 0:
            return []
        frames = self._read_following_frames(requested_count, math.inf)
        if len(frames) < requested_count:
            raise InputError(
                f"planning.static_frames is {requested_count}, but only {len(frames)} frames follow "
                "the first."
            )
        return frames

    def estimate_noise(self, reference_images: tuple[Image, ...], view_index: int) -> NoiseSource:
        """Return one camera's noise, or the static images that planning computes it from."""
        if static_images := [frame[view_index] for frame in self.static_frames]:
            if self.has_earlier_reference:
                return resolve_noise(static_images[0], static_images[1:])
            return static_images
        if self._config.planning.noise is not None:
            return self._config.planning.noise
        # The next frame is probably static too. Motion can only raise its estimate, so the lower one is used.
        reference_image = reference_images[view_index]
        images = [frame[view_index] for frame in self._next_frames]
        if not (self.has_earlier_reference and images):
            images.insert(0, reference_image)
        estimates = resolve_noise(reference_image, None), resolve_noise(images[0], images[1:])
        return min(estimates, key=lambda noise: noise.variance)

    @cached_property
    def _next_frames(self) -> list[tuple[Image, ...]]:
        try:
            return self._read_following_frames(1, _OPTIONAL_FRAME_TIMEOUT_S)
        except InputError:  # the run reports the error after it has measured the reference
            return []

    def _read_following_frames(self, frame_count: int, timeout: float) -> list[tuple[Image, ...]]:
        """Return up to `frame_count` frames after the reference, plus one with an earlier reference.

        `timeout` is the wait for each frame from cameras, in seconds.
        """
        if self.has_earlier_reference:
            frame_count += 1
        settings = self._config.source
        if isinstance(settings, Cameras):
            captured = (self._cameras.wait_for_frame(timeout) for _ in range(frame_count))
            return [frame.images for frame in captured if frame]
        frame_source = self._simulation if isinstance(settings, Simulator) else open_files(settings)
        stride = settings.cycle if isinstance(settings, Simulator) else 1  # it is unloaded once in each cycle
        frames = (frame_source.read(index * stride) for index in range(frame_count + 1))
        return [frame.images for frame in frames if frame][1:]
