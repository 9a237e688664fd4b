"""Sends small images to the dashboard, at a limited rate and only while a browser is connected."""

import zmq

from rtdic.arrays import Image
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.pictures import FrameThumbnail, PreviewFrame
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.timing import Clock
from rtdic.sources.interfaces import Frame
from rtdic.sources.preview_images import compute_image_diagnostics, create_thumbnail

DISPLAY_INTERVAL = 0.07
"""Mean seconds between displayed frames. As a minimum gap, it would halve a rate of 15 frames a second."""
PICTURE_QUEUE_SIZE = 2
_SUBSCRIBE = b"\x01"  # the first byte of a subscription on an XPUB socket
_SAMPLE_STEP = 8  # px between the samples from which the maximum intensity is estimated


def open_picture_socket(context: ProcessContext) -> MessageSocket | None:
    """Return None if the dashboard is disabled, or shows a stitched field, which has no single image."""
    if not context.config.dashboard.enabled or context.config.is_stitched:
        return None
    return context.open_socket(zmq.XPUB, PICTURE_QUEUE_SIZE).connect(context.endpoints.dashboard_images)


class ThumbnailSender:
    def __init__(self, link: MessageSocket | None, clock: Clock) -> None:
        """`link` is an XPUB socket. If it is None, no frame is ever due."""
        self._link = link
        self._clock = clock
        self._has_subscriber = False
        self._next_time = 0.0
        self._max_intensity = 0

    def claim_slot(self) -> bool:
        """Return whether the current frame should be displayed. If so, the next interval starts."""
        if self._link is None:
            return False
        now = self._clock.monotonic()
        if now < self._next_time:
            return False
        self._next_time = max(self._next_time + DISPLAY_INTERVAL, now)
        while self._link.poll():
            self._has_subscriber = self._link.socket.recv().startswith(_SUBSCRIBE)
        return self._has_subscriber

    def send_frame(self, frame: Frame) -> None:
        """Send the first view."""
        assert self._link is not None
        (first_thumbnail,) = self._create_thumbnails(frame.images[:1])
        self._link.send(FrameThumbnail(frame.number, _get_size(frame), first_thumbnail).encode())

    def send_preview(self, frame: Frame) -> None:
        """Send every view, with its exposure and focus aids."""
        assert self._link is not None
        thumbnails = self._create_thumbnails(frame.images)
        view_aids = tuple(compute_image_diagnostics(image) for image in frame.images)
        self._link.send(PreviewFrame(frame.number, _get_size(frame), thumbnails, view_aids).encode())

    def _create_thumbnails(self, images: tuple[Image, ...]) -> tuple[Image, ...]:
        for image in images:
            self._max_intensity = max(self._max_intensity, int(image[::_SAMPLE_STEP, ::_SAMPLE_STEP].max()))
        return tuple(create_thumbnail(image, self._max_intensity) for image in images)


def _get_size(frame: Frame) -> tuple[int, int]:
    height, width = frame.images[0].shape
    return width, height
