"""Adds a thermal camera's temperatures to fields."""

import logging
import math

from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.multirig.thermal import ThermalProjector, counts_to_temperatures
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.collector import ThermalImage
from rtdic.pipeline.messages.frames import SourceEnd
from rtdic.pipeline.messages.parts import ThermalCameraInfo
from rtdic.workflows.assembly import FieldAssembly
from rtdic.workflows.registration import register_thermal_camera

log = logging.getLogger(__name__)

_TIME_TOLERANCE = 2e-3  # s, or frames, within which a thermal image is simultaneous with a field


class TemperatureMapper:
    """Receives the thermal process's images from `inbox`."""

    def __init__(
        self, config: Config, assembly: FieldAssembly, camera: ThermalCameraInfo, inbox: Inbox[TypedMessage]
    ) -> None:
        assert config.thermal is not None
        if camera.clock != assembly.clock:
            raise InputError(
                f"The thermal images' times are in {camera.clock}, and the others' in {assembly.clock}. "
                "Give both sources a frame_rate."
            )
        self._settings = config.thermal
        self._is_live = config.source.pacing == "live"
        self._inbox = inbox
        self._newest_image_time = -math.inf
        self._image_shape = (camera.height, camera.width)
        view = register_thermal_camera(
            config, (camera.width, camera.height), assembly.reference, assembly.rigs
        )
        self._thermography = ThermalProjector(
            view, assembly.reference, assembly.compute_normals(), self._settings.max_age
        )

    def mark_visible_points(self, reference: Field) -> Field:
        """Return `reference` with 0 degrees at each point that the camera sees, for gauges to select from."""
        return self._thermography.mark_visible_points(reference, self._image_shape)

    def receive_pending_images(self) -> None:
        """In a live run, call this between fields too: the queue is short, and drops the newest when full."""
        while self._is_live and (message := self._inbox.poll()):
            dispatch(self, message)

    def add_temperatures(self, field: Field, time: float) -> Field:
        """A live run uses the images that have arrived. A run on files waits for all images up to `time`."""
        self.receive_pending_images()
        while not self._is_live and self._newest_image_time < time:
            dispatch(self, self._inbox.receive())
        return self._thermography.add_temperatures(field, time, self._settings.noise, _TIME_TOLERANCE)

    def on_thermal_image(self, image: ThermalImage) -> None:
        self._newest_image_time = image.time
        if image.counts.shape == self._image_shape:
            degrees = counts_to_temperatures(image.counts, self._settings.scale, self._settings.offset)
            self._thermography.add_image(image.time, degrees)

    def on_source_end(self, end: SourceEnd) -> None:
        if end.error:
            raise InputError(end.error)
        log.warning("The thermal images have ended, so later fields have no temperatures.")
        self._newest_image_time = math.inf
