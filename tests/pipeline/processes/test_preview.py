"""The preview process."""

import numpy as np
import zmq

from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.parts import ReferenceImages
from rtdic.pipeline.messages.pictures import PICTURE_MESSAGES
from rtdic.pipeline.messages.preview import CaptureReference
from rtdic.pipeline.messages.reports import Fault, SaveState
from rtdic.pipeline.processes.preview import Preview, create_reference_frame
from rtdic.pipeline.processes.thumbnails import DISPLAY_INTERVAL, ThumbnailSender
from rtdic.sources.interfaces import Frame
from tests.pipeline.processes.doubles import TIMEOUT, make_frame, receive_pending


def test_reference_is_the_first_frame_exposed_after_the_request(sockets, reporter, clock):
    link, supervisor_link = sockets.create_pair()
    preview = Preview(link, ThumbnailSender(None, clock), reporter, has_cameras=True)
    supervisor_link.send(CaptureReference(b"client", request_time=1.5).encode())
    preview.wait_for_request(TIMEOUT)
    for number in range(4):
        preview.handle_frame(make_frame(number), None)
    state, reply = reporter.reports
    assert isinstance(state, SaveState)
    reference = create_reference_frame(ReferenceImages.from_values(state.values))
    assert (state.topic, reference.number, reference.time) == ("reference", 0, 2.0)
    np.testing.assert_array_equal(reference.images, make_frame(2).images)
    assert isinstance(reply, EventMessage)
    assert reply.event.details == {"ticket": b"client"}


def test_fault_is_reported_when_it_changes(sockets, reporter, clock):
    preview = Preview(sockets.create_pair()[0], ThumbnailSender(None, clock), reporter, has_cameras=True)
    for fault in (None, "Lost.", "Lost.", None):
        preview.handle_frame(None, fault)
    assert reporter.reports == [Fault("Lost."), Fault(None)]


def test_previews_are_sent_only_to_a_subscriber_and_at_a_limited_rate(sockets, reporter, clock):
    picture_link, dashboard_link = sockets.create_pair(zmq.XPUB, zmq.SUB)
    thumbnail_sender = ThumbnailSender(picture_link, clock)
    preview = Preview(sockets.create_pair()[0], thumbnail_sender, reporter, has_cameras=False)
    assert not thumbnail_sender.claim_slot()
    dashboard_link.socket.subscribe(b"")
    assert picture_link.poll(TIMEOUT)
    image = np.random.default_rng(0).integers(0, 200, (48, 64), np.uint8)
    for number in range(1, 7):
        clock.sleep(0.51 * DISPLAY_INTERVAL)
        preview.handle_frame(Frame(number, 0.0, (image, image)), None)
    previews = receive_pending(dashboard_link, PICTURE_MESSAGES)
    assert [(each.frame, each.size, len(each.aids)) for each in previews] == [
        (n, (64, 48), 2) for n in (2, 4, 6)
    ]
