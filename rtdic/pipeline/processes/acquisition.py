"""The acquisition process: opens a rig's source, plans the run if necessary, and dispatches frames."""

import logging
import time
from contextlib import closing
from uuid import uuid4

import numpy as np
import zmq

from rtdic.calibration.sensor import Window
from rtdic.config.settings import Config
from rtdic.errors import InputError, OutageError
from rtdic.messaging.messages import Values
from rtdic.pipeline.messages.reports import Planned, SaveState
from rtdic.pipeline.messages.startup import AcquisitionStartup
from rtdic.pipeline.processes.bands import Division, divide_into_bands
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.dispatcher import FRAME_QUEUE_SIZE, Dispatcher
from rtdic.pipeline.processes.preview import create_reference_frame
from rtdic.pipeline.processes.recording_senders import IMAGE_QUEUE_SIZE, ImageSender
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.thumbnails import ThumbnailSender, open_picture_socket
from rtdic.sources.interfaces import FrameSource, ResumePoint
from rtdic.workflows import stored_plans
from rtdic.workflows.measurement_factory import InProcessMeasurement
from rtdic.workflows.resume_errors import RESUME_HINT
from rtdic.workflows.rig_plan import RigPlan
from rtdic.workflows.rig_source import RigSource

log = logging.getLogger(__name__)

_RECONNECT_TIMEOUT = 30.0  # s for which one process waits for a disconnected camera


def run(context: ProcessContext) -> None:
    config = context.config
    startup = context.request_startup_state(AcquisitionStartup)
    needs_calibration = startup.division is None
    camera_timeout = _RECONNECT_TIMEOUT if startup.plan else 0.0
    rig = RigSource(config, needs_calibration, camera_timeout, create_reference_frame(startup.reference))
    context.resources.enter_context(closing(rig))
    division = prepare_division(config, rig, startup, context.reporter)

    dispatcher = _create_dispatcher(context, rig.source, len(division.bands), startup)
    progress = startup.progress
    dispatcher.start(ResumePoint(progress.frame, progress.time) if progress.measured else None)
    max_count = None
    if config.pipeline.frames and not config.is_stitched:  # the collector counts the fields of several rigs
        max_count = max(config.pipeline.frames - startup.measured_count, 0)
    error_text = None
    try:
        dispatcher.send_frames(max_count)
    except InputError as error:  # it is sent after the earlier frames, so that their fields are kept
        error_text = str(error)
    dispatcher.finish(error_text)
    context.serve_after_done = dispatcher.serve_forever


def _create_dispatcher(
    context: ProcessContext, source: FrameSource, worker_count: int, startup: AcquisitionStartup
) -> Dispatcher:
    config = context.config
    recorder_link = None
    if config.recording and config.recording.frames:
        recorder_link = context.open_socket(zmq.PUSH, IMAGE_QUEUE_SIZE).connect(context.endpoints.recorder)
    return Dispatcher(
        config,
        source,
        worker_count,
        context.role.generation,
        context.open_socket(zmq.ROUTER, FRAME_QUEUE_SIZE).bind(context.endpoints.frames[context.role.rig]),
        ImageSender(config, recorder_link, context.reporter, is_enabled=startup.recording_path is not None),
        ThumbnailSender(open_picture_socket(context), time),
        context.reporter,
        context.busy_timer,
        time,
    )


def prepare_division(
    config: Config, rig: RigSource, startup: AcquisitionStartup, reporter: Reporter
) -> Division:
    """Check the topics `plan` and `division` of `startup` against `rig`, and create those that are missing.

    A new run has neither, a resumed run has the plan, and a process that replaces another has both.
    """
    if startup.plan and startup.division:
        if change := _describe_window_change(startup.plan, rig):
            raise OutageError(change)
        return Division.from_values(startup.division)
    if startup.plan:
        stored_plans.check_plan_is_resumable(startup.plan, config, rig.geometry)
        if change := _describe_window_change(startup.plan, rig):
            raise InputError(f"{change} {RESUME_HINT}")
    plan = startup.plan or _create_plan(config, rig)
    division = _create_division(config, plan, rig.source.frame_count)
    if not startup.plan:
        reporter.send(SaveState("plan", plan))
    reporter.send(SaveState("division", division.to_values()))
    frame_limits = [limit for limit in (rig.source.frame_count, config.pipeline.frames) if limit]
    reporter.send(Planned(min(frame_limits, default=None)))
    return division


def _create_plan(config: Config, rig: RigSource) -> Values:
    """Return the state topic `plan`. Its keys are part of the saved state's and the recording's formats."""
    reference = rig.source.get_reference_frame()
    if reference.name:
        log.info(f"The reference is {reference.name}.")
    setup = RigPlan(config, rig)
    return stored_plans.serialize_plan(setup.plan) | {
        "id": uuid4().hex,
        "time": reference.time,
        "began": time.time(),
        "clock": rig.source.clock,
        "windows": rig.windows,
        "on_grid": setup.on_grid,
        "fixed": setup.fixed,
        "grounds": stored_plans.get_plan_settings(config),
    }


def _create_division(config: Config, plan_values: Values, frame_count: int | None) -> Division:
    plan = stored_plans.deserialize_plan(plan_values, config)
    reference = InProcessMeasurement(config, plan, plan_values["fixed"]).reference
    log.info(f"Tracking {reference.valid.sum():,} of {len(plan.layout):,} points, in {reference.unit}.")
    bands = divide_into_bands(plan.layout, config.pipeline.workers, reference.valid)
    return Division(reference, bands, int(np.median(plan.layout.sizes[reference.valid])), frame_count)


def _describe_window_change(plan: Values, rig: RigSource) -> str | None:
    """Return None if every camera's sensor window is that of the reference."""
    for planned_values, current_values in zip(plan["windows"] or [], rig.windows or [], strict=True):
        planned = Window.from_json(planned_values)
        current = Window.from_json(current_values)
        if planned != current:
            return f"Camera {current.serial} sends {current}, unlike in the reference: {planned}."
    return None
