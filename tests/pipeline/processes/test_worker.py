"""The worker process, with acquisition's messages sent in advance."""

import numpy as np
import pytest
import zmq

from rtdic.pipeline.messages.collector import COLLECTOR_MESSAGES, BandEnd
from rtdic.pipeline.messages.frames import (
    ACQUISITION_MESSAGES,
    Credit,
    CreditRequest,
    FrameId,
    FrameStrips,
    ImageReply,
    ImageRequest,
    SourceEnd,
)
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.processes.timing import BusyTimer
from rtdic.pipeline.processes.worker import PointStateSaver, Worker, restore_points
from rtdic.pipeline.role import Role
from tests.pipeline.processes.doubles import receive_pending

GENERATION = 3
ALL_ROWS = (0, 160)
TOO_FEW_ROWS = (0, 20)


def make_strips(frame, first_view_rows=ALL_ROWS, worker_generation=GENERATION):
    rows = (first_view_rows, ALL_ROWS)
    strips = tuple(image[start:stop] for image, (start, stop) in zip(frame.images, rows, strict=True))
    stamp = Stamp(frame.number, frame.time)
    return FrameStrips(FrameId(1, frame.number), worker_generation, stamp, Trace(0.0, 0.0), rows, strips)


@pytest.fixture
def run_worker(planned_run, trackers, sockets, clock):
    def run_worker(*messages):
        """Return what the worker sends to acquisition, and to the collector."""
        acquisition_link, worker_link = sockets.create_pair(zmq.PAIR, zmq.PAIR)
        collector_link, result_link = sockets.create_pair()
        for message in (*messages, SourceEnd("Bad.")):
            acquisition_link.send(message.encode())
        role = Role("worker", 0, 0, GENERATION)
        (band,) = planned_run.division.bands
        Worker(role, band, trackers, worker_link, result_link, None, BusyTimer(), clock).run()
        *results, end = receive_pending(collector_link, COLLECTOR_MESSAGES)
        assert end == BandEnd(0, 0, "Bad.")
        return receive_pending(acquisition_link, ACQUISITION_MESSAGES), results

    return run_worker


def test_own_frames_are_tracked_and_acknowledged(planned_run, run_worker, clock):
    first, second, *_ = planned_run.frames
    credits, (result,) = run_worker(make_strips(first, worker_generation=GENERATION - 1), make_strips(second))
    assert [credit.frame_id for credit in credits] == [None, None, (1, 1)]
    assert credits[-1].last_frame == (1, second.time)
    assert (result.stamp.frame, result.trace.tracked_time) == (1, clock.time())
    assert [np.count_nonzero(view.status) for view in result.views] == [0, 0]


def test_image_request_is_repeated_for_a_new_dispatcher_and_later_frames_wait(planned_run, run_worker):
    first, second, *_ = planned_run.frames
    request = ImageRequest(FrameId(1, 0), 0)
    reply = ImageReply(request, first.images[0])
    sent, results = run_worker(
        make_strips(first, TOO_FEW_ROWS), CreditRequest(), make_strips(second), reply, reply
    )
    assert [message for message in sent if not isinstance(message, Credit)] == [request, request]
    assert [result.stamp.frame for result in results] == [0, 1]
    assert np.abs(results[0].views[0].displacement).max() < 1e-3


def test_frame_without_its_whole_image_is_acknowledged_and_skipped(planned_run, run_worker):
    reply = ImageReply(ImageRequest(FrameId(1, 0), 0), None)
    sent, results = run_worker(make_strips(planned_run.frames[0], TOO_FEW_ROWS), reply)
    assert results == []
    assert sent[-1].frame_id == (1, 0)


def test_point_state_is_saved_after_motion_and_at_most_once_a_second(planned_run, trackers, reporter, clock):
    (band,) = planned_run.division.bands
    saver = PointStateSaver(trackers, band, reporter, clock)
    saver.displacement += 0.9
    saver.save_if_due()
    saver.displacement += 0.2
    saver.save_if_due()
    assert reporter.reports == []
    for _ in range(2):
        clock.sleep(1)
        saver.save_if_due()
    (state,) = reporter.reports
    assert state.topic == f"points-0-{band.reported_stop}"
    restore_points(trackers, band, {state.topic: state.values})
