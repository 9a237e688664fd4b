"""The live model and its message receiver, with a manual clock and no subprocess."""

import asyncio
from contextlib import ExitStack

import numpy as np
import pytest
import zmq

import rtdic
from rtdic.dashboard.live import status_text
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.live.receiver import MessageReceiver
from rtdic.messaging.fields import encode_field
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Event, Quality, Signal, Snapshot, Value
from rtdic.pipeline.messages.base import dispatch
from rtdic.pipeline.messages.common import EventMessage, FieldMessage
from rtdic.pipeline.messages.dashboard import (
    DASHBOARD_MESSAGES,
    DisplayedPlan,
    DisplayedReference,
    DraftSettings,
    ReferenceThumbnail,
    SignalSamples,
    Status,
)
from rtdic.pipeline.messages.pictures import PICTURE_MESSAGES, FrameThumbnail, ModeShape, PreviewFrame
from rtdic.pipeline.messages.reports import PlanResult
from rtdic.reports.vibration import encode_shape_topic
from rtdic.sources.preview_images import compute_image_diagnostics
from tests.dashboard.test_packets import POINTS, TIMING, make_bent_field

STRAIN = Signal("gauge", "strain", "1")
IMAGE = np.zeros((6, 8), np.uint8)
SETUP_STATUS = Status(Snapshot({}, {}), "set-up")
SAMPLES = SignalSamples([STRAIN], np.array([[0.0, 0.01]]))
DRAFT = DraftSettings(
    settings={"grid": {"step": 10}},
    explicit_settings={},
    is_stereo=True,
    axis_count=3,
    has_strain=True,
    has_thermal=False,
    has_unsaved_changes=False,
    file_error=None,
    path=None,
)


class ManualClock:
    time = 100.0

    def __call__(self):
        return self.time


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def model(clock):
    model = LiveModel(clock)
    dispatch(model, DRAFT)
    return model


def make_measuring_status(frame=0, fault=None):
    values = {STRAIN: Value(0.01, 1e-5, Quality.GOOD)}
    snapshot = Snapshot(values, {}, problem=None, progress=Progress(frame=frame), exposed=0.0)
    return Status(snapshot, "measuring", fault)


def make_field_message(frame):
    field = make_bent_field(np.eye(3))
    field.status[3] = rtdic.Status.LOST
    return FieldMessage(encode_field(field, None) | TIMING | {"frame": frame})


def get_packet(model, **query):
    return asyncio.run(model.pictures.get_packet({"view": "deformed", "quantity": "sigma", **query}))


def test_every_message_class_has_a_handler(model):
    for handler, message_set in [(model, DASHBOARD_MESSAGES), (model.pictures, PICTURE_MESSAGES)]:
        expected = {message_class.HANDLER_NAME for message_class in message_set.classes}
        assert {name for name in dir(handler) if name.startswith("on_")} == expected


def test_values_are_withdrawn_when_the_status_is_overdue(model, clock):
    dispatch(model, make_measuring_status())
    assert status_text.describe_health(model, model.snapshot) == ("Live", "live")
    assert model.snapshot.values[STRAIN].value == 0.01
    clock.time += 2
    assert status_text.describe_health(model, model.snapshot) == ("Stale", "stale")
    assert status_text.describe_problems(model, model.snapshot) == ("The run does not answer.", "error")
    assert model.snapshot.values[STRAIN].quality == Quality.BAD
    dispatch(model, make_measuring_status())
    assert not model.is_stale


def test_a_fault_makes_the_run_stale_and_adds_a_gap_to_the_history(model):
    dispatch(model, SAMPLES)
    dispatch(model, make_measuring_status(fault="Camera 2 is lost."))
    assert model.is_stale
    np.testing.assert_array_equal(model.history.get_recent_samples(STRAIN)[:, 1], [0.01, np.nan])


def test_the_results_of_a_run_remain_until_the_next_run_starts(model):
    dispatch(model, SAMPLES)
    dispatch(model.pictures, make_field_message(0))
    dispatch(model, EventMessage(Event("notice", "info", "The run has finished.", {"finished": True})))
    dispatch(model, SETUP_STATUS)
    assert status_text.get_overlay_text(model, model.snapshot) == "Finished"
    assert (model.history.row_count, model.pictures.displayed_frame) == (1, 0)
    dispatch(model, make_measuring_status())
    assert status_text.get_overlay_text(model, model.snapshot) == ""
    assert (model.history.row_count, model.pictures.displayed_frame) == (0, None)


@pytest.mark.parametrize("message", [DRAFT, Status(Snapshot({}, {}), "planning")])
def test_a_failure_is_shown_until_an_edit_or_another_attempt(model, message):
    dispatch(model, EventMessage(Event("fault", "error", "The plan failed.")))
    dispatch(model, EventMessage(Event("fault", "error", "A camera is lost.", {"role": "preview"})))
    dispatch(model, SETUP_STATUS)
    assert status_text.describe_problems(model, model.snapshot) == ("The plan failed.", "error")
    dispatch(model, message)
    assert model.failure_text is None


def test_a_picture_is_stale_only_if_later_frames_were_measured(model, clock):
    dispatch(model.pictures, make_field_message(5))
    clock.time += 2
    dispatch(model, make_measuring_status(frame=5))
    assert status_text.get_overlay_text(model, model.snapshot) == ""
    dispatch(model, make_measuring_status(frame=6))
    assert status_text.get_overlay_text(model, model.snapshot) == "Stale picture"


def test_a_browser_gets_the_newest_field_on_its_own_image_and_the_mesh_once(model):
    for frame in range(30):
        dispatch(model.pictures, FrameThumbnail(frame, (80, frame), IMAGE))
    for frame in range(28):
        dispatch(model.pictures, make_field_message(frame))
    assert not model.pictures.has_viewers
    first = get_packet(model)
    assert model.pictures.has_viewers
    assert (first["frame"], first["size"], first["unit"]) == (27, (80, 27), "µm")
    assert "cells" in first
    np.testing.assert_allclose(first["values"][2:5], [0.1, np.nan, 0.1], rtol=1e-6)

    dispatch(model.pictures, make_field_message(40))
    second = get_packet(model, after=str(first["serial"]), mesh=first["mesh"])
    assert second["frame"] == 40
    assert not second.keys() & {"cells", "image"}
    dispatch(model.pictures, FrameThumbnail(40, (80, 40), IMAGE))
    assert get_packet(model, after=str(second["serial"]))["size"] == (80, 40)


def test_the_setup_views_show_the_preview_the_reference_and_the_plan(model, random):
    image = random.integers(0, 256, (60, 80), np.uint8)
    dispatch(model.pictures, PreviewFrame(0, (80, 60), (image,), (compute_image_diagnostics(image),)))
    assert get_packet(model, view="previews")["cameras"][0]["white_level"] == 255
    assert get_packet(model, view="camera1")["size"] == (80, 60)
    assert "image" not in get_packet(model, view="camera2")
    dispatch(model, DisplayedReference(ReferenceThumbnail(IMAGE, (160, 120), 0.0)))
    dispatch(model, DisplayedPlan(PlanResult({}, [], POINTS, {"Scatter, um": POINTS[:, 0]})))
    packet = get_packet(model, view="map.Scatter, um")
    assert (packet["size"], packet["title"], packet["unit"]) == ((160, 120), "Scatter", "µm")
    assert (packet["step"], packet["extremes"]) == (10, [5, 75])


def test_a_deflection_shape_keeps_its_sign_and_expires(model, clock):
    cache = model.pictures.deflection_cache
    assert cache.request_shape(8.0) == "Gathering fields…"
    assert cache.topic == encode_shape_topic([8.0])
    ones = np.ones((4, 3))
    values = {
        "frequency": 8.0,
        "start": 0.0,
        "duration": 1.0,
        "amplitude": ones,
        "phase": ones,
        "sigma": ones,
    }
    for sign in (1, -1):
        dispatch(model.pictures, ModeShape(values | {"deflection": sign * ones}))
        np.testing.assert_array_equal(cache.request_shape(8.0).deflection, ones)
    clock.time += 6
    assert cache.topic == encode_shape_topic([])
    assert cache.request_shape(8.0) == "Gathering fields…"


def test_the_receiver_counts_unknown_kinds_and_subscribes_only_for_viewers(model, clock):
    with zmq.Context() as context, ExitStack() as stack:

        def open_link(socket_type):
            link = MessageSocket(context, socket_type)
            stack.callback(link.socket.close, linger=0)
            return link

        status_link = open_link(zmq.PULL).bind("inproc://status")
        supervisor_link = open_link(zmq.PUSH).connect("inproc://status")
        picture_link = open_link(zmq.SUB).bind("inproc://pictures")
        publisher = open_link(zmq.XPUB).connect("inproc://pictures").socket
        publisher.rcvtimeo = 30_000
        receiver = MessageReceiver(model, status_link, picture_link)

        supervisor_link.send(Message("unknown", {}))
        supervisor_link.send(SETUP_STATUS.encode())
        receiver.receive_messages(timeout=30)
        assert (model.phase, status_link.dropped.count) == ("set-up", 1)
        assert not publisher.poll(0)

        get_packet(model)
        receiver.receive_messages(timeout=0)
        assert [publisher.recv(), publisher.recv()] == [b"\1", b"\1" + encode_shape_topic([])]
        dispatch(model.pictures, make_field_message(0))
        clock.time += 4
        receiver.receive_messages(timeout=0)
        assert [publisher.recv(), publisher.recv()] == [b"\0", b"\0" + encode_shape_topic([])]
        assert model.pictures.displayed_frame is None
