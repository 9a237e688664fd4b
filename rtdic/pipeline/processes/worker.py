"""The worker process: tracks one band of the grid for the whole run."""

import time
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
import zmq

from rtdic.arrays import Floats, Image
from rtdic.correlation.rows import Rows
from rtdic.field import Match
from rtdic.messaging.messages import Values, flatten_groups, unflatten_groups
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.messages.base import Inbox, TypedMessage, dispatch
from rtdic.pipeline.messages.collector import BandEnd, BandResult, MatchArrays
from rtdic.pipeline.messages.frames import (
    WORKER_MESSAGES,
    Credit,
    CreditRequest,
    FrameId,
    FrameStrips,
    ImageReply,
    ImageRequest,
    SourceEnd,
)
from rtdic.pipeline.messages.reports import Ready, SaveState
from rtdic.pipeline.messages.startup import WorkerStartup
from rtdic.pipeline.processes.bands import Band, Division
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.dispatcher import FRAME_QUEUE_SIZE
from rtdic.pipeline.processes.reporter import Reporter
from rtdic.pipeline.processes.timing import BusyTimer, Clock
from rtdic.pipeline.role import Role, get_worker_id
from rtdic.tracking.tracker import Tracker, TrackingJob
from rtdic.workflows.measurement_factory import create_trackers
from rtdic.workflows.stored_plans import deserialize_plan

_MIN_SAVE_INTERVAL = 1.0  # s
_MAX_SAVE_LOAD = 0.01  # the fraction of the time that saving can take
_MIN_SAVED_MOTION = 1.0  # px. Within this distance, a point is found directly from its saved position


def run(context: ProcessContext) -> None:
    cv2.setNumThreads(1)
    config = context.config
    role = context.role
    startup = context.request_startup_state(WorkerStartup)
    bands = Division.from_values(startup.division).bands
    if role.index >= len(bands):  # the grid has fewer rows than there are workers
        context.reporter.send(Ready())
        return
    band = bands[role.index]
    trackers = create_trackers(config, band.slice_plan(deserialize_plan(startup.plan, config)))
    restore_points(trackers, band, startup.point_states)
    is_live = config.source.pacing == "live"
    acquisition_link = context.open_socket(zmq.DEALER, FRAME_QUEUE_SIZE, get_worker_id(role.index))
    worker = Worker(
        role,
        band,
        trackers,
        acquisition_link.connect(context.endpoints.frames[role.rig]),
        context.open_socket(zmq.PUSH).connect(context.endpoints.bands),
        PointStateSaver(trackers, band, context.reporter, time) if is_live else None,
        context.busy_timer,
        time,
    )
    context.reporter.send(Ready())
    worker.run()


def restore_points(trackers: Sequence[Tracker], band: Band, point_states: dict[str, Values]) -> None:
    """Load the topics `points-START-STOP`, which earlier workers may have saved for other bands."""
    for topic, values in point_states.items():
        offset = int(topic.split("-")[1]) - band.tracked_start
        view_states = unflatten_groups(values)
        for view, tracker in enumerate(trackers):
            tracker.restore_state(view_states[str(view)], offset)


class PointStateSaver:
    """Saves the state of a band's reported points, for a worker that replaces this one or resumes the run."""

    def __init__(self, trackers: Sequence[Tracker], band: Band, reporter: Reporter, clock: Clock) -> None:
        self._trackers = trackers
        self._reported_slice = band.reported_slice
        self._topic = f"points-{band.reported_start}-{band.reported_stop}"
        self._reporter = reporter
        self._clock = clock
        self.displacement: Floats = np.zeros((band.reported_stop - band.reported_start, 2))
        """The current displacement in the first view, in px. The worker updates it."""
        self._saved_displacement = self.displacement.copy()
        self._saved_renewal_count = 0
        self._next_save_time = 0.0

    def save_if_due(self) -> None:
        if self._clock.monotonic() >= self._next_save_time:
            self.save_if_changed()

    def save_if_changed(self) -> None:
        """Save if a reference has been renewed or a point has moved since the last save."""
        start_time = self._clock.monotonic()
        renewal_count = sum(tracker.renewal_count for tracker in self._trackers)
        has_moved = np.any(np.abs(self.displacement - self._saved_displacement) > _MIN_SAVED_MOTION)
        if renewal_count > self._saved_renewal_count or has_moved:
            np.copyto(self._saved_displacement, self.displacement, where=~np.isnan(self.displacement))
            self._saved_renewal_count = renewal_count
            view_states = {
                str(view): tracker.export_state(self._reported_slice)
                for view, tracker in enumerate(self._trackers)
            }
            self._reporter.send(SaveState(self._topic, flatten_groups(view_states)))
        duration = self._clock.monotonic() - start_time
        self._next_save_time = start_time + max(_MIN_SAVE_INTERVAL, duration / _MAX_SAVE_LOAD)


def slice_match(match: Match, points: slice) -> MatchArrays:
    assert match.subset_order is not None
    return MatchArrays(
        match.displacement[points],
        match.sigma[points],
        match.covariance[points],
        match.status[points],
        match.zncc[points],
        match.subset_order[points],
    )


class Worker:
    def __init__(
        self,
        role: Role,
        band: Band,
        trackers: Sequence[Tracker],
        acquisition_link: MessageSocket,
        collector_link: MessageSocket,
        state_saver: PointStateSaver | None,
        busy_timer: BusyTimer,
        clock: Clock,
    ) -> None:
        """`trackers` has one tracker for each view. A run on files has no `state_saver`."""
        self._role = role
        self._reported_slice = band.reported_slice
        self._trackers = trackers
        self._inbox = Inbox(acquisition_link, WORKER_MESSAGES)
        self._acquisition_link = acquisition_link
        self._collector_link = collector_link
        self._state_saver = state_saver
        self._busy_timer = busy_timer
        self._clock = clock
        self._deferred: deque[TypedMessage] = deque()
        """Messages that arrived while the worker was waiting for an `ImageReply`."""
        self._last_frame_id: FrameId | None = None
        self._last_frame: tuple[int, float] | None = None
        self._has_ended = False

    def run(self) -> None:
        """Send a credit before each message, until the source has ended."""
        while not self._has_ended:
            rows = tuple(tracker.predict_row_range() for tracker in self._trackers)
            credit = Credit(self._role.generation, self._last_frame_id, self._last_frame, rows)
            self._acquisition_link.send(credit.encode())
            if self._state_saver and self._last_frame:
                self._state_saver.save_if_due()
            dispatch(self, self._deferred.popleft() if self._deferred else self._inbox.receive())

    def on_credit_request(self, _: CreditRequest) -> None:
        """`run` sends a credit after every message."""

    def on_image_reply(self, _: ImageReply) -> None:
        """Ignore the second reply to a request that was repeated."""

    def on_source_end(self, end: SourceEnd) -> None:
        self._has_ended = True
        if self._state_saver:
            self._state_saver.save_if_changed()
        self._collector_link.send(BandEnd(self._role.rig, self._role.index, end.error).encode())

    def on_frame_strips(self, frame: FrameStrips) -> None:
        if frame.worker_generation != self._role.generation:
            return
        self._last_frame_id = frame.frame_id
        self._last_frame = (frame.stamp.frame, frame.stamp.time)
        start_time = self._clock.monotonic()
        with self._busy_timer:
            matches = self._track_frame(frame)
        if matches is None:
            return
        duration = self._clock.monotonic() - start_time
        trace = frame.trace._replace(tracked_time=self._clock.time(), tracking_duration=duration)
        views = tuple(slice_match(match, self._reported_slice) for match in matches)
        self._collector_link.send(
            BandResult(self._role.rig, self._role.index, frame.stamp, trace, views).encode()
        )
        if self._state_saver:
            self._state_saver.displacement = views[0].displacement

    def _track_frame(self, frame: FrameStrips) -> list[Match] | None:
        """Track the strips, and fetch each whole image that the trackers need.

        Return None if the process that sent the strips was replaced before it could send such an image.
        """
        strips = [Rows(strip, start) for strip, (start, _) in zip(frame.strips, frame.rows, strict=True)]
        job = TrackingJob(self._trackers, strips, frame.stamp.frame)
        while job.matches is None:
            image = self._fetch_image(ImageRequest(frame.frame_id, job.needed_view))
            if image is None:
                return None
            job.supply_image(image)
        return job.matches

    def _fetch_image(self, request: ImageRequest) -> Image | None:
        self._acquisition_link.send(request.encode())
        with self._busy_timer.pause():
            while True:
                message = self._inbox.receive()
                if isinstance(message, ImageReply) and message.request == request:
                    return message.image
                self._deferred.append(message)
                if isinstance(
                    message, CreditRequest
                ):  # acquisition is new, so the request may have been lost
                    self._acquisition_link.send(request.encode())
