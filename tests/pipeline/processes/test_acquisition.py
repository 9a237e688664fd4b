"""The acquisition process: planning, and the dispatcher with a worker whose messages are sent in advance."""

from contextlib import closing

import pytest
import zmq

from rtdic.config.loading import make_config
from rtdic.messaging.messages import Message
from rtdic.pipeline.messages.frames import (
    WORKER_MESSAGES,
    Credit,
    CreditRequest,
    FrameId,
    ImageRequest,
    SourceEnd,
    StartAcquisition,
    StopAcquisition,
)
from rtdic.pipeline.messages.reports import Fault, Planned, Ready, SaveState
from rtdic.pipeline.messages.startup import AcquisitionStartup
from rtdic.pipeline.processes.acquisition import prepare_division
from rtdic.pipeline.processes.dispatcher import Dispatcher
from rtdic.pipeline.processes.recording_senders import ImageSender
from rtdic.pipeline.processes.thumbnails import ThumbnailSender
from rtdic.pipeline.processes.timing import BusyTimer
from rtdic.pipeline.role import get_worker_id
from rtdic.sources.interfaces import ResumePoint
from rtdic.workflows.rig_source import RigSource
from tests.pipeline.processes.doubles import ScriptedSource, make_frame, receive_pending

GENERATION = 7
ROWS = ((1, 3), (2, 6))


def list_saved_topics(reports):
    return [report.topic for report in reports if isinstance(report, SaveState)]


def test_only_missing_topics_are_created(planned_run, reporter):
    assert list_saved_topics(planned_run.reports) == ["plan", "division"]
    assert planned_run.reports[-1] == Planned(None)
    config = planned_run.config
    with closing(RigSource(config)) as rig:
        replacement = AcquisitionStartup(plan=planned_run.plan, division=planned_run.division.to_values())
        assert prepare_division(config, rig, replacement, reporter).bands == planned_run.division.bands
        assert reporter.reports == []
        resumed = AcquisitionStartup(plan=planned_run.plan)
        assert prepare_division(config, rig, resumed, reporter).bands == planned_run.division.bands
        assert list_saved_topics(reporter.reports) == ["division"]


class DispatcherDriver:
    """The worker's socket also sends the supervisor's messages, which keeps all messages in order."""

    def __init__(self, sockets, reporter, clock):
        config = make_config({"source": {"kind": "simulator"}})
        self.source = ScriptedSource([make_frame(0), "Lost.", make_frame(5, unpaired_count=1), make_frame(6)])
        self.link = sockets.create_socket(zmq.ROUTER).bind("inproc://frames")
        self.worker_link = sockets.create_socket(zmq.DEALER, name=get_worker_id(0)).connect("inproc://frames")
        senders = (ImageSender(config, None, reporter, False), ThumbnailSender(None, clock))
        self.dispatcher = Dispatcher(
            config, self.source, 1, GENERATION, self.link, *senders, reporter, BusyTimer(), clock
        )

    def send(self, *messages):
        for message in messages:
            self.worker_link.send(message.encode())

    def receive(self):
        return receive_pending(self.worker_link, WORKER_MESSAGES)

    def send_two_frames(self):
        self.send(Credit(1, None, None, ROWS), StartAcquisition(3.0))
        self.dispatcher.start(None)
        self.dispatcher.send_frames(2)
        return [message for message in self.receive() if message != CreditRequest()]


@pytest.fixture
def driver(sockets, reporter, clock):
    return DispatcherDriver(sockets, reporter, clock)


def test_worker_gets_its_rows_and_the_causes_of_skipped_frames(driver, reporter):
    first, second = driver.send_two_frames()
    assert [strip[:, 0].tolist() for strip in first.strips] == [[1, 2], [102, 103, 104, 105]]
    assert (second.frame_id, second.worker_generation, second.stamp.frame) == ((GENERATION, 1), 1, 5)
    assert (second.trace.unpaired_count, second.trace.busy_count) == (1, 3)
    assert reporter.reports == [Ready(), Fault("Lost.")]
    assert driver.source.epoch == 3.0


def test_whole_images_are_served_until_all_frames_are_acknowledged(driver):
    driver.send_two_frames()
    first_credit = Credit(1, FrameId(GENERATION, 0), (0, 0.0), ROWS)
    driver.send(first_credit, first_credit, Credit(1, FrameId(GENERATION - 1, 1), None, ROWS))
    driver.send(ImageRequest(FrameId(GENERATION, 1), 1), ImageRequest(FrameId(GENERATION - 1, 1), 1))
    driver.send(Credit(1, FrameId(GENERATION, 1), (5, 5.0), ROWS))
    driver.dispatcher.finish("Bad.")
    reply, predecessors_reply, end = driver.receive()
    assert reply.image[:, 0].tolist() == list(range(105, 111))
    assert predecessors_reply.image is None
    assert end == SourceEnd("Bad.")


def test_new_worker_returns_the_credits_of_its_predecessor(driver):
    driver.send_two_frames()
    driver.send(Credit(2, None, None, ROWS))
    driver.dispatcher.send_frames(None)
    (frame,) = driver.receive()
    assert (frame.stamp.frame, frame.worker_generation) == (6, 2)


def test_continued_run_starts_after_the_last_frame_that_a_worker_finished(driver):
    driver.send(Credit(1, FrameId(GENERATION - 1, 40), (52, 5.2), ROWS), StartAcquisition(None))
    driver.dispatcher.start(ResumePoint(50, 5.0))
    assert driver.source.resume_point == (52, 5.2)


def test_unknown_message_does_not_start_the_source(driver):
    driver.worker_link.send(Message("unknown", {}))
    driver.send(Credit(1, None, None, ROWS), StopAcquisition())
    driver.dispatcher.start(None)
    driver.dispatcher.send_frames(None)
    assert driver.link.dropped.count == 1
    assert len(driver.source.script) == 4
