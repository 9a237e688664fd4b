"""The recorder process's order of messages, and its handling of a slow or failing disk."""

import errno
import resource

import numpy as np
import pytest
import zmq

from rtdic.config.loading import make_config
from rtdic.config.settings import Recording
from rtdic.errors import DamageError, RtdicError
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.common import EventMessage, FieldMessage, StreamEnd
from rtdic.pipeline.messages.parts import Stamp
from rtdic.pipeline.messages.recorder import CloseRecording, FrameImages, ReadingsMessage
from rtdic.pipeline.messages.reports import Fault, ImagesSkipped, ImagesStopped, RecordLost
from rtdic.pipeline.messages.startup import RecorderStartup
from rtdic.pipeline.processes.recorder import RetryingWriter, create_run_metadata, hold_until_first_field
from rtdic.pipeline.processes.recorder_inbox import RecorderInbox
from rtdic.pipeline.processes.recording_senders import (
    FIELD_QUEUE_SIZE,
    IMAGE_QUEUE_SIZE,
    FieldSender,
    ImageSender,
)
from rtdic.recording.reading import read_messages
from rtdic.recording.writing import RecordingWriter

ENDPOINT = "inproc://recorder"
CONFIG = make_config({"source": {"kind": "simulator"}, "recording": {"frames": "auto"}})
END = StreamEnd(measured_count=3, dropped_count=0, unrecorded_count=1, error=None)
EVENT = EventMessage(Event("notice", "info", "text")).encode()
FIELDS = [FieldMessage({"frame": frame}).encode() for frame in range(3)]


@pytest.fixture
def recorder_link(sockets):
    return sockets.create_socket(zmq.PULL, 4).bind(ENDPOINT)


@pytest.fixture
def connect(sockets, recorder_link):
    return lambda queue=4: sockets.create_socket(zmq.PUSH, queue).connect(ENDPOINT)


def test_optional_images_are_skipped_and_never_delay_a_field(recorder_link, connect, reporter):
    image_sender = ImageSender(CONFIG, connect(IMAGE_QUEUE_SIZE), reporter, is_enabled=True)
    image_sender.switch(True)
    field_sender = FieldSender(CONFIG, connect(FIELD_QUEUE_SIZE), connect(), is_enabled=True)
    for frame in range(100):
        assert image_sender.send_images(Stamp(frame, 0.0), (np.zeros((8, 8), np.uint8),), frame)
        assert field_sender.send_field(FieldMessage({"frame": frame}))
    field_sender.switch(False, END)
    connect().send(CloseRecording().encode())
    classes = list(map(type, RecorderInbox(recorder_link, lambda: None)))
    assert classes == [FieldMessage] * 100 + [StreamEnd] + [FrameImages] * 16
    assert reporter.reports == [ImagesSkipped()]


def test_end_message_follows_the_fields_of_a_full_queue(recorder_link, connect):
    field_sender = FieldSender(CONFIG, connect(FIELD_QUEUE_SIZE), connect(), is_enabled=True)
    field_count = 0
    while field_sender.send_field(FieldMessage({})):
        field_count += 1
    field_sender.switch(False, END)
    connect().send(CloseRecording().encode())
    assert list(RecorderInbox(recorder_link)) == [FieldMessage({})] * field_count + [END]


def test_nothing_is_written_unless_there_is_a_field():
    assert list(hold_until_first_field([EVENT, END.encode()])) == []
    assert list(hold_until_first_field([EVENT, *FIELDS, EVENT])) == [EVENT, *FIELDS, EVENT]


def test_run_metadata_has_the_released_keys():
    plan = {"id": "a", "grounds": {}}
    metadata = create_run_metadata(CONFIG, RecorderStartup(plan, (plan, plan)))
    assert list(metadata) == ["id", "rig0/id", "rig1/id", "config"]


def test_failed_write_of_optional_images_loses_no_field(tmp_path, reporter, clock):
    settings = Recording(path=tmp_path / "run.mcap", frames="auto")
    images = FrameImages(Stamp(0, 0.0), (np.zeros((1024, 1024), np.uint8),)).encode()
    readings = [ReadingsMessage({"frame": frame}).encode() for frame in range(2)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))
    try:
        writer = RetryingWriter(
            settings, RecordingWriter(settings, {"config": {}, "id": "a"}), True, reporter, clock
        )
        writer.write_all([readings[0], images, readings[1], images])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recorded = []
    with pytest.raises(DamageError):
        recorded.extend(message for _, message in read_messages(settings.path) if message.kind == "reading")
    assert recorded == readings
    assert list(map(type, reporter.reports)) == [ImagesStopped]


class FullDiskRecorder:
    def __init__(self):
        self.is_full = True
        self.is_closed = False
        self.written = []

    def write(self, message):
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.written.append(message)

    def close(self):
        self.is_closed = True


def test_live_disk_fault_keeps_events_counts_fields_and_is_retried(reporter, clock):
    recorder = FullDiskRecorder()

    def generate_messages():
        yield FIELDS[0]
        recorder.is_full = False
        yield EVENT
        yield FIELDS[1]
        clock.sleep(2)
        yield FIELDS[2]

    RetryingWriter(Recording(), recorder, True, reporter, clock).write_all(generate_messages())
    assert recorder.written == [EVENT, FIELDS[2]]
    assert "No space left" in reporter.reports[0].text
    assert reporter.reports[1:] == [RecordLost(), RecordLost(), Fault(None)]


@pytest.mark.parametrize(("is_live", "error"), [(True, "lacks 3 fields"), (False, r"on device\.$")])
def test_lasting_disk_fault_is_an_error(reporter, clock, is_live, error):
    recorder = FullDiskRecorder()
    with pytest.raises(RtdicError, match=error):
        RetryingWriter(Recording(), recorder, is_live, reporter, clock).write_all([*FIELDS, END.encode()])
    assert recorder.is_closed
