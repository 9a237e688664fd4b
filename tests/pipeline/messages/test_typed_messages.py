"""Every typed message survives the wire, and an invalid one reaches no handler."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import zmq

from rtdic.messaging.messages import Message, deserialize_message, serialize_message
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Command, Event, Quality, Signal, Snapshot, Value
from rtdic.pipeline.messages import (
    collector,
    common,
    dashboard,
    frames,
    key_exchange,
    monitor,
    pictures,
    preview,
    recorder,
    reports,
    requests,
    startup,
)
from rtdic.pipeline.messages.base import Inbox, InvalidMessageError, MessageSet, TypedMessage, dispatch
from rtdic.pipeline.messages.parts import ReferenceImages, Stamp, ThermalCameraInfo, Trace

MODULES = [
    *(collector, common, dashboard, frames, key_exchange, monitor),
    *(pictures, preview, recorder, reports, requests, startup),
]
IMAGE = np.arange(6, dtype=np.uint8).reshape(2, 3)
FLOATS = np.arange(4.0).reshape(2, 2)
STAMP = Stamp(3, 1.5, "a.tif", 0.001)
TRACE = Trace(1.0, 2.0, True, 3, 4, 1, 6, 7.0, 8.0, 9.0)
FRAME_ID = frames.FrameId(2, 5)
EVENT = Event("notice", "info", "text", {"frame": 1})
SIGNAL = Signal("gauge", "strain", "1")
PROGRESS = Progress(9, 0.5, 7, {"busy": 3}, 1, 2, 3, 4, 0.75, 5.0, 0.1, 0.2)
SNAPSHOT = Snapshot({SIGNAL: Value(1.0, 0.1, Quality.GOOD)}, {}, None, PROGRESS, {"worker": 1})
MATCH = collector.MatchArrays(FLOATS, FLOATS + 1, FLOATS + 2, IMAGE, FLOATS + 3, IMAGE + 1)
TOPIC = {"id": "a", "points": FLOATS, "match/sizes": IMAGE}
REFERENCE = ReferenceImages((IMAGE, IMAGE + 1), 2.0)
END = common.StreamEnd(5, 2, 1, "error")
PLAN_RESULT = reports.PlanResult({"Points": "4"}, ["warning"], FLOATS, {"Noise, um": FLOATS + 1})
COUNTS = monitor.Counts(1, 2, {"busy": 3}, 4, 5, 6, 7)
SAMPLES = [monitor.SignalSample(1.0, 0.1, None)]

EXAMPLES = [
    common.EventMessage(EVENT),
    common.FieldMessage(TOPIC),
    END,
    common.RecordingSwitch(True),
    common.RunCommand(1, Command("shelve", "PLC", "neck", 60.0), 2.5),
    frames.Credit(1, FRAME_ID, (3, 1.5), ((0, 2), (4, 6))),
    frames.Credit(1, None, None, ((0, 2),)),
    frames.ImageRequest(FRAME_ID, 1),
    frames.StartAcquisition(3.0),
    frames.StopAcquisition(),
    frames.Schedule(1.5, 2),
    frames.CreditRequest(),
    frames.FrameStrips(FRAME_ID, 4, STAMP, TRACE, ((0, 2), (4, 6)), (IMAGE, IMAGE + 1)),
    frames.ImageReply(frames.ImageRequest(FRAME_ID, 1), IMAGE),
    frames.SourceEnd("error"),
    collector.BandResult(1, 2, STAMP, TRACE, (MATCH, MATCH)),
    collector.BandEnd(1, 2, None),
    collector.EndRun(),
    collector.UnrecordedCount(3),
    collector.ApplyZero(TOPIC),
    collector.ThermalImage(1.5, IMAGE),
    monitor.SummaryBatch([monitor.Summary(STAMP, TRACE, 2, COUNTS, 0.5, SAMPLES, {2: [1.0]}, "a", "b")]),
    monitor.FaultStatus("a", "b", {"worker": 1}),
    recorder.FrameImages(STAMP, (IMAGE, IMAGE + 1)),
    recorder.ReadingsMessage({"frame": 1}),
    recorder.OverflowEnd(END),
    recorder.CloseRecording(),
    preview.CaptureReference(b"client", 1.5),
    reports.Heartbeat(0.5),
    reports.Ready(),
    reports.Done(),
    reports.Failure("text", True),
    reports.Fault(None),
    reports.SaveState("plan", TOPIC),
    reports.Planned(10),
    reports.ZeroProposal(1, {"frame": 3, "displacement": FLOATS}),
    reports.AlarmResult(1, EVENT, {"neck": [1, 2, None]}),
    reports.CommandRefused(1, "reason"),
    reports.SnapshotReport(SNAPSHOT, FLOATS),
    reports.RunEnded(None),
    reports.RecordLost(),
    reports.ImagesSkipped(),
    reports.ImagesStopped("text"),
    reports.ReserveReached("text"),
    PLAN_RESULT,
    requests.StartupRequest("worker", 1, 2),
    requests.StatusRequest(),
    requests.CommandRequest("shelve", "PLC", "neck", 60.0),
    requests.StopRequest(),
    requests.RecordRequest(False),
    requests.EditRequest([(["grid", "step"], 8)], [("gauges", "a", "b")], [(["grid"], None)], True),
    requests.UndoRequest(),
    requests.TomlRequest(),
    requests.ReferenceRequest(),
    requests.SaveRequest(),
    requests.PlanRequest(),
    requests.StartRequest(True),
    startup.StartupState(),
    startup.AcquisitionStartup(PROGRESS, 3, "a.mcap", REFERENCE, TOPIC, TOPIC),
    startup.AcquisitionStartup(),
    startup.WorkerStartup(TOPIC, TOPIC, {"points-0-4": TOPIC}),
    startup.CollectorStartup(
        PROGRESS, 3, None, TOPIC, TOPIC, (), TOPIC, TOPIC, ThermalCameraInfo(3, 2, "utc")
    ),
    startup.CollectorStartup(rigs=(startup.RigState(TOPIC, TOPIC), startup.RigState(TOPIC, TOPIC))),
    startup.MonitorStartup(PROGRESS, {"neck": [1, 2, None]}, True),
    startup.RecorderStartup(TOPIC, (TOPIC, TOPIC), True),
    startup.ThermalStartup(1.5),
    startup.PlannerStartup("rig.toml", REFERENCE),
    pictures.FrameThumbnail(1, (3, 2), IMAGE),
    pictures.PreviewFrame(1, (3, 2), (IMAGE, IMAGE + 1), ({"sharpness": 1.0}, {"sharpness": 2.0})),
    pictures.ModeShape({"frequency": 2.0, "problem": "text"}),
    dashboard.Status(SNAPSHOT, "measuring", "a", "b", "all", "c", True, (dashboard.ProcessInfo("d", 0, 7),)),
    dashboard.SignalSamples([SIGNAL], FLOATS),
    dashboard.DraftSignals([SIGNAL]),
    dashboard.DraftSettings({"grid": {}}, {"gauges": {}}, True, 3, True, False, True, None, "rig.toml"),
    dashboard.DisplayedReference(dashboard.ReferenceThumbnail(IMAGE, (3, 2), 1.5)),
    dashboard.DisplayedReference(None),
    dashboard.DisplayedPlan(PLAN_RESULT),
    dashboard.DisplayedPlan(None),
    key_exchange.KeyRequest(),
    key_exchange.KeyReply(b"secret"),
]


def get_module_members():
    return [member for module in MODULES for member in vars(module).values()]


def transmit(message):
    return deserialize_message(serialize_message(message))


@pytest.mark.parametrize("message", EXAMPLES, ids=lambda message: type(message).__name__)
def test_round_trip_through_every_set_that_contains_the_class(message):
    message_sets = [member for member in get_module_members() if isinstance(member, MessageSet)]
    for message_set in [MessageSet(type(message)), *message_sets]:
        if type(message) in message_set.classes:
            decoded = message_set.decode(transmit(message.encode()))
            assert type(decoded) is type(message)
            np.testing.assert_equal(dataclasses.asdict(decoded), dataclasses.asdict(message))


def test_examples_cover_every_class():
    classes = {member for member in get_module_members() if isinstance(member, type)}
    message_classes = {each for each in classes if issubclass(each, TypedMessage)} - {TypedMessage}
    assert message_classes == set(map(type, EXAMPLES))


def test_stored_messages_have_the_released_keys():
    assert END.encode() == ("end", {"measured": 5, "dropped": 2, "unrecorded": 1, "error": "error"})
    images = recorder.FrameImages(STAMP, (IMAGE, IMAGE)).encode()
    assert (images.kind, *images.values) == ("images", "frame", "time", "source", "skew", "left", "right")
    event = common.EventMessage(EVENT).encode()
    assert (event.kind, *event.values) == ("event", "type", "severity", "text", "details", "time")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("unknown", {}),
        ("brief", {"role": "worker", "index": "1"}),
        ("command", {"action": "explode", "by": "test"}),
        ("command", {"action": "acknowledge", "by": "test", "alram": "neck"}),
        ("command", {"action": "shelve", "by": "test", "seconds": "60"}),
        ("command", {"action": "rezero"}),
        ("edit", {"changes": [[[], 1]]}),
        ("edit", {"changes": [[[1], 1]]}),
        ("edit", {"changes": [], "renames": [["grid", "a", "b"]]}),
        ("record", {"on": 1}),
        ("record", {}),
        ("start", {"resume": "yes"}),
    ],
)
def test_invalid_request_is_rejected(kind, values):
    with pytest.raises(InvalidMessageError):
        requests.REQUESTS.decode(Message(kind, values))


def test_report_needs_a_valid_sender():
    sender = reports.Sender("worker", 1, 0, 7)
    report = requests.CommandRequest("rezero", "PLC")
    assert reports.decode_report(transmit(reports.encode_report(sender, report))) == (sender, report)
    for values in ({}, {"sender": ["worker", "1", 0, 7]}):
        with pytest.raises(InvalidMessageError):
            reports.decode_report(Message("ready", values))


def test_dispatch_calls_only_the_handler_of_the_class():
    class Handler:
        def on_stop_acquisition(self, message, sender):
            return sender

    assert dispatch(Handler(), frames.StopAcquisition(), b"peer") == b"peer"
    with pytest.raises(InvalidMessageError, match="on_start_acquisition"):
        dispatch(Handler(), frames.StartAcquisition(None), b"peer")


def test_inbox_counts_and_skips_invalid_messages():
    context = zmq.Context()
    try:
        inbox = Inbox(MessageSocket(context, zmq.PULL).bind("inproc://inbox"), frames.ACQUISITION_MESSAGES)
        sender = MessageSocket(context, zmq.PUSH).connect("inproc://inbox")
        for message in (Message("unknown", {}), Message("credit", {}), frames.StopAcquisition().encode()):
            sender.send(message)
        assert inbox.poll(10) == frames.StopAcquisition()
        assert inbox.link.dropped.count == 2
        assert inbox.poll() is None
    finally:
        context.destroy(linger=0)


def test_importing_messages_does_not_load_numba():
    imports = "; ".join(f"import {module.__name__}" for module in MODULES)
    subprocess.run(
        [sys.executable, "-c", f"import sys; {imports}; sys.exit('numba' in sys.modules)"], check=True
    )
