"""The collector process, with the workers' and the supervisor's messages sent in advance."""

import math
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import zmq

from rtdic.analysis.reference_frames import subtract_zero
from rtdic.messaging.fields import decode_field
from rtdic.messaging.messages import Message
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Command
from rtdic.pipeline.messages.base import Inbox
from rtdic.pipeline.messages.collector import (
    COLLECTOR_MESSAGES,
    ApplyZero,
    BandEnd,
    BandResult,
    EndRun,
    UnrecordedCount,
)
from rtdic.pipeline.messages.common import RecordingSwitch, RunCommand, StreamEnd
from rtdic.pipeline.messages.monitor import MONITOR_MESSAGES
from rtdic.pipeline.messages.parts import Stamp, Trace
from rtdic.pipeline.messages.pictures import PICTURE_MESSAGES
from rtdic.pipeline.messages.recorder import RECORDER_MESSAGES
from rtdic.pipeline.messages.reports import CommandRefused, ZeroProposal
from rtdic.pipeline.processes.collecting.field_processor import FieldProcessor
from rtdic.pipeline.processes.collecting.frame_counters import FrameCounters
from rtdic.pipeline.processes.collecting.joining import BandJoiner, SingleRigJoiner
from rtdic.pipeline.processes.collecting.shape_publisher import ShapePublisher
from rtdic.pipeline.processes.collecting.summaries import SummarySender
from rtdic.pipeline.processes.collector import Collector, CollectorOutputs
from rtdic.pipeline.processes.recording_senders import FieldSender
from rtdic.pipeline.processes.timing import BusyTimer
from rtdic.pipeline.processes.worker import slice_match
from rtdic.reports.vibration import encode_shape_topic
from rtdic.sources.channels.readers import ChannelSampler
from rtdic.tracking.tracker import track_views
from rtdic.workflows.assembly import PlannedRig, SingleRigAssembly
from rtdic.workflows.signals import SignalCatalog
from tests.pipeline.processes.doubles import TIMEOUT, make_band_result, receive_pending
from tests.support import make_exact_field

REZERO = Command("rezero", "a test")


@pytest.fixture
def results(planned_run, trackers):
    """The worker's result for each frame. Each says that one frame was skipped because it was busy."""
    results = []
    for frame in planned_run.frames:
        matches = track_views(trackers, frame.images, frame.number)
        views = tuple(slice_match(match, slice(None)) for match in matches)
        results.append(BandResult(0, 0, Stamp(frame.number, frame.time), Trace(0, 0, busy_count=1), views))
    return results


@pytest.fixture
def run_collector(planned_run, sockets, reporter, clock):
    def run_collector(*messages, saved_zero=None):
        config = planned_run.config
        division = planned_run.division
        link, peer_link = sockets.create_pair()
        subscriber_link, stream_link = sockets.create_pair()
        recorder_link, field_link = sockets.create_pair()
        monitor_link, summary_link = sockets.create_pair()
        for message in messages:
            peer_link.send(message if isinstance(message, Message) else message.encode())
        assembly = SingleRigAssembly(
            config, PlannedRig(planned_run.plan, division.reference, division.subset_size)
        )
        signals = SignalCatalog(config).all
        recorder = FieldSender(config, field_link, field_link, is_enabled=False)
        with closing(ChannelSampler(config)) as channels:
            Collector(
                Inbox(link, COLLECTOR_MESSAGES),
                SingleRigJoiner(BandJoiner(1)),
                FieldProcessor(config, assembly, signals, channels, None, saved_zero, reporter),
                FrameCounters(Progress()),
                CollectorOutputs(recorder, SummarySender(config, signals, summary_link, clock), stream_link),
                reporter,
                BusyTimer(),
                clock,
            ).run()
        *fields, end = receive_pending(subscriber_link, RECORDER_MESSAGES)
        *batches, monitor_end = receive_pending(monitor_link, MONITOR_MESSAGES)
        assert monitor_end == end
        return SimpleNamespace(
            fields=[decode_field(field.values) for field in fields],
            end=end,
            summaries=[summary for batch in batches for summary in batch.summaries],
            recorded=receive_pending(recorder_link, RECORDER_MESSAGES),
            invalid_count=link.dropped.count,
        )

    return run_collector


def test_every_frame_is_published_or_counted(run_collector, results):
    output = run_collector(results[0], UnrecordedCount(4), results[3], BandEnd(0, 0, "Bad."))
    assert [(field.frame, field.dropped) for field in output.fields] == [(0, 0), (3, 2)]
    assert output.end == StreamEnd(measured_count=2, dropped_count=2, unrecorded_count=4, error="Bad.")
    summary = output.summaries[-1]
    assert summary.counts.drops == {"busy": 1, "unpaired": 0, "outage": 1}
    assert summary.counts.valid == summary.counts.points > 100
    assert output.fields[-1].gauges["tip"].value["u"] in [sample.value for sample in summary.signals]


def test_only_fields_between_the_recording_switches_are_recorded(run_collector, results):
    messages = [results[0], RecordingSwitch(True), results[1], RecordingSwitch(False), results[2], EndRun()]
    field, end = run_collector(*messages).recorded
    assert field.values["frame"] == 1
    assert end.measured_count == 2


def test_zero_is_used_only_after_the_supervisor_has_saved_it(run_collector, results, reporter):
    output = run_collector(results[2], RunCommand(1, REZERO, math.inf), results[3], EndRun())
    assert [field.zero for field in output.fields] == [0, 0]
    (proposal,) = reporter.get_reports(ZeroProposal)
    assert list(proposal.zero) == ["frame", "displacement", "covariance", "status", "zncc", "pixels"]
    expected = output.fields[1].displacement - output.fields[0].displacement
    applied = run_collector(ApplyZero(proposal.zero), results[3], EndRun())
    restarted = run_collector(results[3], EndRun(), saved_zero=proposal.zero)
    for field in (*applied.fields, *restarted.fields):
        assert field.zero == 2
        np.testing.assert_allclose(field.displacement, expected, atol=1e-6)


def test_early_late_and_unknown_commands_propose_no_zero(run_collector, results, reporter):
    messages = [
        RunCommand(1, REZERO, math.inf),
        results[0],
        RunCommand(2, REZERO, -1.0),
        Message("other", {}),
    ]
    assert run_collector(*messages, EndRun()).invalid_count == 1
    assert reporter.reports == [
        CommandRefused(1, "There is no field to take as zero."),
        CommandRefused(2, None),
    ]


def test_bands_are_joined_in_order_and_an_incomplete_frame_is_skipped():
    joiner = BandJoiner(2, last_frame=0)
    frames_and_bands = [(0, 0), (0, 1), (1, 0), (2, 1), (2, 0), (3, 1)]
    messages = [make_band_result(frame, band=band) for frame, band in frames_and_bands]
    messages += [BandEnd(0, 0, None), BandEnd(0, 1, None)]
    result, end = (joined for message in messages for joined in joiner.add(message))
    assert (result.stamp.frame, result.views[0].status.tolist()) == (2, [0, 1])
    assert isinstance(end, BandEnd)


def test_live_shape_continues_across_a_rezero(sockets, clock):
    frame_rate = 50
    points = np.array([(0.0, 0.0), (10.0, 0.0), (0.0, 10.0)])
    position = np.column_stack([points, np.full(3, 400.0)])
    offsets = [5 + 0.3 * math.sin(2 * math.pi * 8 * frame / frame_rate) for frame in range(55)]
    fields = [make_exact_field(points, position, position + (offset, 0, 0)) for offset in offsets]
    link, dashboard_link = sockets.create_pair(zmq.XPUB, zmq.SUB)
    dashboard_link.socket.subscribe(b"")
    dashboard_link.socket.subscribe(encode_shape_topic([8.0]))
    assert link.poll(TIMEOUT)
    publisher = ShapePublisher(link, removes_rigid_motion=False, clock=clock)
    for frame, field in enumerate(fields):
        clock.sleep(1)
        zero_frame = 50 if frame > 50 else 0
        publisher.add_field(
            frame / frame_rate, zero_frame, subtract_zero(fields[50], field) if zero_frame else field
        )
    shape = receive_pending(dashboard_link, PICTURE_MESSAGES)[-1]
    np.testing.assert_allclose(shape.values["amplitude"][:, 0], 0.3, atol=1e-6)
