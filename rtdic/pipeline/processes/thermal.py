"""The thermal process: sends a thermal camera's images to the collector.

It is a process of its own, so that measuring continues if that camera fails.
"""

import time
from contextlib import closing

import zmq

from rtdic.config.settings import Config
from rtdic.config.sources import Cameras
from rtdic.errors import InputError
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.collector import ThermalImage
from rtdic.pipeline.messages.frames import SourceEnd
from rtdic.pipeline.messages.parts import ThermalCameraInfo
from rtdic.pipeline.messages.reports import Fault, Ready, SaveState
from rtdic.pipeline.messages.startup import ThermalStartup
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.timing import BusyTimer, Clock
from rtdic.sources.factory import create_playback_source, open_cameras, open_files
from rtdic.sources.interfaces import FrameSource

_MAX_POLL_INTERVAL = 0.01  # s


def run(context: ProcessContext) -> None:
    config = context.config
    source = context.resources.enter_context(closing(_open_source(config)))
    link = context.open_socket(zmq.PUSH).connect(context.endpoints.thermal)
    is_live = config.source.pacing == "live"
    sender = ThermalSender(source, link, is_live, context.reporter, context.busy_timer, time)
    sender.report_ready()
    sender.run(context.request_startup_state(ThermalStartup).epoch)


def _open_source(config: Config) -> FrameSource:
    """Thermal files are paced like the rig's source."""
    assert config.thermal is not None
    settings = config.thermal.source
    if isinstance(settings, Cameras):
        return open_cameras(settings)
    frame_rate = settings.frame_rate or config.source.frame_rate
    settings = settings.model_copy(update={"pacing": config.source.pacing, "frame_rate": frame_rate})
    return create_playback_source(open_files(settings), settings)


class ThermalSender:
    """In a live run, an image is dropped if the collector's queue is full. Otherwise sending waits."""

    def __init__(
        self,
        source: FrameSource,
        link: MessageSocket,
        is_live: bool,
        reporter: Reporter,
        busy_timer: BusyTimer,
        clock: Clock,
    ) -> None:
        self._source = source
        self._link = link
        self._is_live = is_live
        self._reporter = reporter
        self._busy_timer = busy_timer
        self._clock = clock

    def report_ready(self) -> None:
        """Also saves the camera's properties, which the collector needs to start."""
        height, width = self._source.get_reference_frame().images[0].shape
        camera = ThermalCameraInfo(width, height, self._source.clock)
        self._reporter.send(SaveState("thermal", camera.to_values()))
        self._reporter.send(Ready())

    def run(self, epoch: float | None) -> None:
        """Send all images, and then `SourceEnd`. `epoch` is the UTC time of frame 0."""
        self._source.epoch = epoch
        self._source.start(None)
        error_text = None
        try:
            self._send_images()
        except InputError as error:
            if self._is_live:
                raise
            error_text = str(error)  # it is sent after the earlier images, so that their fields are kept
        self._link.send(SourceEnd(error_text).encode())

    def _send_images(self) -> None:
        source = self._source
        send = self._link.try_send if self._is_live else self._link.send
        reported_fault = None
        while not source.has_ended:
            with self._busy_timer:
                service_interval = source.poll_devices()
            if source.fault != reported_fault:
                reported_fault = source.fault
                self._reporter.send(Fault(source.fault))
            frame_delay = source.get_wait_time()
            if frame_delay > 0:
                self._clock.sleep(min(frame_delay, service_interval, _MAX_POLL_INTERVAL))
            elif frame := source.take_frame():
                send(ThermalImage(frame.time, frame.images[0]).encode())
