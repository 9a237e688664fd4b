"""The preview process: displays the cameras while a test is set up, and captures the reference on request."""

import time
from contextlib import closing

import zmq

from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.base import Inbox, dispatch
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.parts import ReferenceImages
from rtdic.pipeline.messages.preview import PREVIEW_MESSAGES, CaptureReference
from rtdic.pipeline.messages.reports import Fault, Ready, SaveState
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.thumbnails import ThumbnailSender, open_picture_socket
from rtdic.sources.interfaces import Frame
from rtdic.workflows.rig_source import RigSource

_FRAME_INTERVAL = 0.1  # s


def run(context: ProcessContext) -> None:
    link = context.open_socket(zmq.PULL).bind(context.endpoints.preview)
    thumbnail_sender = ThumbnailSender(open_picture_socket(context), time)
    rig = context.resources.enter_context(closing(RigSource(context.config, load_geometry=False)))
    preview = Preview(link, thumbnail_sender, context.reporter, has_cameras=rig.windows is not None)
    context.reporter.send(Ready())
    for frame in rig.iterate_preview_frames():
        preview.handle_frame(frame, rig.source.fault)
        preview.wait_for_request(_FRAME_INTERVAL)


def create_reference_frame(reference: ReferenceImages | None) -> Frame | None:
    """Return the reference that the preview captured, as frame 0."""
    return Frame(0, reference.time, reference.images) if reference else None


class Preview:
    def __init__(
        self, link: MessageSocket, thumbnail_sender: ThumbnailSender, reporter: Reporter, has_cameras: bool
    ) -> None:
        """`link` receives the supervisor's requests. With `has_cameras`, frames have UTC exposure times."""
        self._inbox = Inbox(link, PREVIEW_MESSAGES)
        self._thumbnail_sender = thumbnail_sender
        self._reporter = reporter
        self._has_cameras = has_cameras
        self._request: CaptureReference | None = None
        self._reported_fault: str | None = None

    def handle_frame(self, frame: Frame | None, fault: str | None) -> None:
        """`frame` is None if the source has no new frame. `fault` is the source's current fault."""
        if fault != self._reported_fault:
            self._reported_fault = fault
            self._reporter.send(Fault(fault))
        if frame is None:
            return
        # A camera's frame may have been exposed before the request, and have waited in a buffer.
        if self._request and (not self._has_cameras or frame.time > self._request.request_time):
            self._reporter.send(SaveState("reference", ReferenceImages(frame.images, frame.time).to_values()))
            reply = Event("command", "info", "The reference is taken.", {"ticket": self._request.client_id})
            self._reporter.send(EventMessage(reply))
            self._request = None
        if self._thumbnail_sender.claim_slot():
            self._thumbnail_sender.send_preview(frame)

    def wait_for_request(self, timeout: float) -> None:
        """Handle one request, if it arrives within `timeout` seconds."""
        if request := self._inbox.poll(timeout):
            dispatch(self, request)

    def on_capture_reference(self, request: CaptureReference) -> None:
        self._request = request
