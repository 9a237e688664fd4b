"""The collector process: joins the workers' bands into fields, analyses them and publishes them."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import zmq

from rtdic.errors import InputError
from rtdic.messaging.fields import encode_field
from rtdic.messaging.sockets import MessageSocket
from rtdic.messaging.stream import STREAM_QUEUE_SIZE, make_publisher_endpoint
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.collector import (
    COLLECTOR_MESSAGES,
    THERMAL_MESSAGES,
    ApplyZero,
    BandEnd,
    BandResult,
    EndRun,
    UnrecordedCount,
)
from rtdic.pipeline.messages.common import FieldMessage, RecordingSwitch, RunCommand, StreamEnd
from rtdic.pipeline.messages.frames import Schedule
from rtdic.pipeline.messages.parts import Stamp
from rtdic.pipeline.messages.reports import CommandRefused, Ready, SaveState, ZeroProposal
from rtdic.pipeline.messages.startup import CollectorStartup
from rtdic.pipeline.processes.bands import Division
from rtdic.pipeline.processes.collecting.field_processor import FieldProcessor, ProcessedField
from rtdic.pipeline.processes.collecting.frame_counters import FrameCounters
from rtdic.pipeline.processes.collecting.joining import BandJoiner, FrameJoiner, JoinedFrame, SingleRigJoiner
from rtdic.pipeline.processes.collecting.rig_synchronizer import RigSynchronizer, check_frame_counts
from rtdic.pipeline.processes.collecting.shape_publisher import ShapePublisher
from rtdic.pipeline.processes.collecting.summaries import BATCH_INTERVAL, SummarySender
from rtdic.pipeline.processes.collecting.temperatures import TemperatureMapper
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.recording_senders import FIELD_QUEUE_SIZE, FieldSender
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.thumbnails import PICTURE_QUEUE_SIZE
from rtdic.pipeline.processes.timing import BusyTimer, Clock
from rtdic.pipeline.role import COLLECTOR_ID
from rtdic.sources.channels.readers import ChannelSampler
from rtdic.workflows.assembly import FieldAssembly, PlannedRig, SingleRigAssembly, StitchedAssembly
from rtdic.workflows.signals import SignalCatalog

_MONITOR_QUEUE_SIZE = 1000


@dataclass(frozen=True)
class CollectorOutputs:
    """Where each field goes. An output that is disabled is None."""

    recorder: FieldSender
    monitor: SummarySender
    stream: MessageSocket | None = None
    dashboard: MessageSocket | None = None
    shapes: ShapePublisher | None = None


class Collector:
    def __init__(
        self,
        inbox: Inbox[TypedMessage],
        joiner: FrameJoiner,
        processor: FieldProcessor,
        counters: FrameCounters,
        outputs: CollectorOutputs,
        reporter: Reporter,
        busy_timer: BusyTimer,
        clock: Clock,
    ) -> None:
        self._inbox = inbox
        self._joiner = joiner
        self._processor = processor
        self._counters = counters
        self._outputs = outputs
        self._reporter = reporter
        self._busy_timer = busy_timer
        self._clock = clock
        self._has_ended = False

    def run(self) -> None:
        """Handle messages until the run has ended."""
        while not self._has_ended:
            if message := self._inbox.poll(BATCH_INTERVAL):
                dispatch(self, message)
            else:
                self._outputs.monitor.flush()
                self._processor.receive_thermal_images()
                self._publish_frames(self._joiner.poll())

    def on_band_result(self, result: BandResult) -> None:
        self._publish_frames(self._joiner.add(result))

    def on_band_end(self, end: BandEnd) -> None:
        self._publish_frames(self._joiner.add(end))

    def on_end_run(self, end: EndRun) -> None:
        self._has_ended = True
        outputs = self._outputs
        outputs.monitor.drain()
        stream_end = self._create_stream_end(end.error)
        outputs.recorder.switch(False, stream_end)
        if outputs.stream:
            outputs.stream.send(stream_end.encode())
        outputs.monitor.send_end(stream_end)

    def on_unrecorded_count(self, unrecorded: UnrecordedCount) -> None:
        self._counters.unrecorded_count += unrecorded.count

    def on_recording_switch(self, switch: RecordingSwitch) -> None:
        self._outputs.recorder.switch(switch.is_enabled, self._create_stream_end(None))

    def on_run_command(self, request: RunCommand) -> None:
        """The collector's only command is a re-zero, for which it proposes the last field."""
        if request.has_expired(self._clock.monotonic()):
            self._reporter.send(CommandRefused(request.command_id, None))
            return
        try:
            zero = self._processor.propose_zero()
        except InputError as error:
            self._reporter.send(CommandRefused(request.command_id, str(error)))
        else:
            self._reporter.send(ZeroProposal(request.command_id, zero))

    def on_apply_zero(self, request: ApplyZero) -> None:
        self._processor.apply_zero(request.zero)

    def _publish_frames(self, frames: Iterable[JoinedFrame | EndRun]) -> None:
        for frame in frames:
            if isinstance(frame, EndRun):
                self.on_end_run(frame)
                return
            try:
                self._publish_frame(frame)
            except InputError as error:  # an invalid thermal file. The earlier fields are kept
                self.on_end_run(EndRun(str(error)))
                return

    def _publish_frame(self, frame: JoinedFrame) -> None:
        outputs = self._outputs
        with self._busy_timer:
            processed = self._processor.process_frame(frame)
            self._counters.count_frame(frame.stamp.frame, frame.trace)
            field_message = self._create_field_message(processed, frame.stamp)
        if outputs.stream:
            outputs.stream.send(field_message.encode())
        trace = frame.trace._replace(publish_time=self._clock.time())
        if outputs.dashboard and trace.is_displayed:
            outputs.dashboard.send(field_message.encode())
        if outputs.shapes:
            outputs.shapes.add_field(frame.stamp.time, processed.zero_frame, processed.findings.field)
        if not outputs.recorder.send_field(field_message):
            self._counters.unrecorded_count += 1
        point_count = self._processor.point_count
        counts = self._counters.get_counts(round(processed.findings.valid_share * point_count), point_count)
        outputs.monitor.add_field(processed, frame.stamp, trace, counts)

    def _create_field_message(self, processed: ProcessedField, stamp: Stamp) -> FieldMessage:
        findings = processed.findings
        values = encode_field(
            findings.field, findings.strain, gauges=findings.gauges, channels=processed.channels
        )
        values |= stamp.to_values()
        values["clock"] = self._processor.clock_name
        values["dropped"] = self._counters.dropped_count
        values["zero"] = processed.zero_frame
        return FieldMessage(values)

    def _create_stream_end(self, error: str | None) -> StreamEnd:
        counters = self._counters
        return StreamEnd(counters.measured_count, counters.dropped_count, counters.unrecorded_count, error)


def run(context: ProcessContext) -> None:
    config = context.config
    endpoints = context.endpoints
    # Sockets and channels are opened before the wait for the plan, so that a bad setting fails early.
    inbox = Inbox(context.open_socket(zmq.PULL).bind(endpoints.bands), COLLECTOR_MESSAGES)
    stream = None
    if config.stream.enabled:
        stream = context.open_socket(zmq.PUB, STREAM_QUEUE_SIZE).bind(make_publisher_endpoint(config.stream))
    dashboard = None
    shapes = None
    if config.dashboard.enabled:
        dashboard = context.open_socket(zmq.XPUB, PICTURE_QUEUE_SIZE).connect(endpoints.dashboard_images)
        shapes = ShapePublisher(dashboard, config.output.remove_rigid_motion is not False, time)
    monitor_link = context.open_socket(zmq.PUSH, _MONITOR_QUEUE_SIZE).connect(endpoints.monitor)
    channels = context.resources.enter_context(closing(ChannelSampler(config)))
    signals = SignalCatalog(config).all

    startup = context.request_startup_state(CollectorStartup)
    create_rigs = _create_stitched_rigs if config.is_stitched else _create_single_rig
    assembly, joiner = create_rigs(context, startup)
    temperatures = None
    if startup.thermal:
        thermal_inbox = Inbox(context.open_socket(zmq.PULL).bind(endpoints.thermal), THERMAL_MESSAGES)
        temperatures = TemperatureMapper(config, assembly, startup.thermal, thermal_inbox)
    recorder = FieldSender(
        config,
        context.open_socket(zmq.PUSH, FIELD_QUEUE_SIZE).connect(endpoints.recorder),
        context.open_socket(zmq.PUSH).connect(endpoints.recorder),
        is_enabled=startup.recording_path is not None,
    )
    monitor = SummarySender(config, signals, monitor_link, time)
    collector = Collector(
        inbox,
        joiner,
        FieldProcessor(config, assembly, signals, channels, temperatures, startup.zero, context.reporter),
        FrameCounters(startup.progress),
        CollectorOutputs(recorder, monitor, stream, dashboard, shapes),
        context.reporter,
        context.busy_timer,
        time,
    )
    context.reporter.send(Ready())
    collector.run()


def _create_single_rig(
    context: ProcessContext, startup: CollectorStartup
) -> tuple[FieldAssembly, FrameJoiner]:
    assert startup.plan and startup.division
    division = Division.from_values(startup.division)
    rig = PlannedRig(startup.plan, division.reference, division.subset_size)
    joiner = SingleRigJoiner(BandJoiner(len(division.bands), startup.progress.frame))
    return SingleRigAssembly(context.config, rig, startup.cameras), joiner


def _create_stitched_rigs(
    context: ProcessContext, startup: CollectorStartup
) -> tuple[FieldAssembly, FrameJoiner]:
    """The first collector of a run estimates the rigs' poses, and saves them as the run's plan."""
    config = context.config
    divisions = [Division.from_values(rig.division) for rig in startup.rigs]
    rigs = [
        PlannedRig(rig.plan, division.reference, division.subset_size)
        for rig, division in zip(startup.rigs, divisions, strict=True)
    ]
    assembly = StitchedAssembly(config, rigs, startup.plan, startup.cameras)
    check_frame_counts(config, [division.frame_count for division in divisions])
    if not startup.plan:
        context.reporter.send(SaveState("plan", assembly.run_plan))

    links = []
    for endpoint in context.endpoints.frames:
        link = context.open_socket(zmq.DEALER, name=COLLECTOR_ID).connect(endpoint)
        link.socket.linger = 0
        links.append(link)

    def send_schedule(schedule: Schedule) -> None:
        message = schedule.encode()
        for link in links:
            link.try_send(message)

    band_counts = [len(division.bands) for division in divisions]
    joiner = RigSynchronizer(
        config, band_counts, startup.progress, startup.measured_count, send_schedule, time
    )
    return assembly, joiner
