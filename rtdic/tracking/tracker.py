"""Tracking of points in the images of one camera, in pixels."""

import math
from collections.abc import Sequence
from functools import reduce
from time import perf_counter
from typing import Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Image, Integers
from rtdic.correlation import renewal
from rtdic.correlation.layout import Layout
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.orders import OrderSelector
from rtdic.correlation.recovery import Recovery
from rtdic.correlation.results import extract_results
from rtdic.correlation.rows import Resumable, Rows
from rtdic.correlation.saved_state import MatcherState, export_matcher_state, restore_matcher_state
from rtdic.correlation.solver import interpolation
from rtdic.correlation.validation.saturation import is_saturated
from rtdic.errors import InputError
from rtdic.field import Match
from rtdic.planning.checks import check_image
from rtdic.planning.plan import Plan
from rtdic.planning.sizing import Choice
from rtdic.status import Status
from rtdic.tracking.options import Options, TrackerOptions, prepare_tracking

# The row margin is the number of rows by which points may move before the whole image is needed. It adapts
# to their speed. All values here are empirical.
_FIXED_ROW_MARGIN = 4  # added to the adaptive margin
_INITIAL_ROW_MARGIN = 24
_MAX_ROW_MARGIN = 64
_ROW_MARGIN_FRAMES = 4  # the margin covers the motion of this many frames
_ROW_MARGIN_DECAY = 0.9  # per frame
_RECOVERY_TIME_FRACTION = 0.25  # of the time that tracking all points takes
_MAX_TIME_ESTIMATE_GROWTH = 1.05  # per frame, so that one slow frame does not inflate the recovery budget

_MAY_BE_SATURATED = np.isin(np.arange(256), (Status.LOST, Status.MISMATCH))
"""By status value, whether saturation is a possible cause."""


class Tracker:
    """Tracks points of a reference image through later images. It needs no initial guess.

    Parameters
    ----------
    reference : ndarray of uint8 or uint16, shape (height, width)
        The reference image.
    points : array_like, shape (N, 2)
        x, y in px in `reference`. They need not be whole pixels.
    subset : int, array_like of shape (N,), or "auto"
        The odd subset width in px, for all points or for each.
    order : int, array_like of shape (N,), or "auto"
        The order of the shape function (0, 1 or 2), for all points or for each.
    threads : int
        The number of threads, from 1 to 256. It does not affect the results.
    **options
        See `Options`.

    Raises
    ------
    InputError
        If an argument is not valid.
    """

    choice: Choice | None = None
    """The subset sizes that "auto" chose, and their predicted scatter. None if `subset` was given."""
    renewal_count = 0
    """The total number of times that a point has been selected for a new reference."""

    def __init__(
        self,
        reference: Image,
        points: ArrayLike,
        subset: ArrayLike = "auto",
        order: ArrayLike = "auto",
        threads: int = 1,
        **options: Unpack[Options],
    ) -> None:
        plan, tracker_options, self.choice = prepare_tracking(
            {"The reference": reference}, None, points, subset, order, threads, options
        )
        self._initialise(plan.left, plan.layout, tracker_options)

    @classmethod
    def from_layout(cls, reference: Image, layout: Layout, tracker_options: TrackerOptions) -> Self:
        """Create a tracker from a finished layout, without checking the arguments or planning."""
        tracker = cls.__new__(cls)
        tracker._initialise(reference, layout, tracker_options)
        return tracker

    def _initialise(self, reference: Image, layout: Layout, tracker_options: TrackerOptions) -> None:
        self.layout = layout
        self._options = tracker_options
        prefers_first_reference = tracker_options.references != "every-frame"
        self._matcher = Matcher(reference, layout, tracker_options.threads, prefers_first_reference)
        self._matcher.warm_up()
        self._recovery = Recovery(self._matcher)
        self._order_selector = OrderSelector(self._matcher) if layout.adaptive else None
        self._seconds_per_point = math.inf
        self._row_margin = float(_INITIAL_ROW_MARGIN)
        self._tap_count = len(interpolation.make_coefficient_filter(layout.prefilter))
        self._y_range = self._compute_y_range()

    def track(self, image: Image | Rows, time: float | None = None) -> Match:
        """Measure the next frame.

        Parameters
        ----------
        image : ndarray of uint8 or uint16, shape (height, width)
            The frame, with the shape of the reference.
        time : float, optional
            The time since the reference, in any unit. Give it if frames are unevenly spaced. It only
            improves the initial guesses, which makes tracking faster. None means the last time plus 1.

        Returns
        -------
        Match
            The displacement, sigma and status of each point, in px.

        Raises
        ------
        InputError
            If `image` or `time` is not valid. The tracker's state is then unchanged.
        """
        return track_views([self], [image], time)[0]

    @property
    def time(self) -> float:
        """The time of the last frame."""
        return self._matcher.time

    @property
    def orders(self) -> Integers:
        """(N,): the current order of each point's shape function."""
        return np.asarray(self._matcher.term_counts // 3)

    @property
    def grain_size(self) -> float:
        """The median correlation length of the pattern in px, which is about half a speckle's width."""
        return float(np.median(self._matcher.subsets["grain"][self._matcher.usable]))

    def export_state(self, part: slice) -> MatcherState:
        """Export the state of the points in `part`, in the format of `rtdic.correlation.saved_state`."""
        return export_matcher_state(self._matcher, part)

    def restore_state(self, state: MatcherState, start: int = 0) -> None:
        """Restore a `state` from a tracker with the same reference. Its first point is point `start` here."""
        restore_matcher_state(self._matcher, state, start)
        self._y_range = self._compute_y_range()

    def predict_row_range(self) -> tuple[int, int]:
        """Predict the start and stop of the image rows that tracking the next frame will read."""
        min_y, max_y = self._y_range
        height = len(self._matcher.image)
        if min_y > max_y:  # no point is valid
            return 0, height
        margin = self._row_margin + _FIXED_ROW_MARGIN
        start, stop = interpolation.compute_row_range(min_y - margin, max_y + margin, self._tap_count)
        return max(start, 0), min(stop, height)

    def _compute_y_range(self) -> tuple[float, float]:
        return extract_results(self._matcher.tracks, self._matcher.subsets)[-1]

    def _make_rows(self, image: Image | Rows) -> Rows:
        """Return a new `Rows` for this frame. Raise `InputError` for an image that cannot be tracked."""
        if isinstance(image, Rows):
            return Rows(image.pixels, image.top)
        return Rows(check_image(image, "The image", self._matcher.image.shape))

    def _match_points(self, rows: Rows, time: float | None) -> Resumable[None]:
        """Track the valid points into a new frame, and recover the lost points."""
        matcher = self._matcher
        matcher.start_frame(matcher.time + 1 if time is None else float(time))
        matcher.set_image(rows.pixels, rows.top)
        points = matcher.valid.nonzero()[0]
        start = perf_counter()
        matcher.track_points(points)
        if len(points):
            measured = (perf_counter() - start) / len(points)
            self._seconds_per_point = min(measured, _MAX_TIME_ESTIMATE_GROWTH * self._seconds_per_point)
        yield from self._recovery.recover_points(rows, points, self._compute_recovery_budget())

    def _compute_recovery_budget(self) -> float | None:
        """Return the time in s that failed recovery attempts may take in this frame, or None for no limit."""
        if not self._options.live:
            return None
        return _RECOVERY_TIME_FRACTION * self._seconds_per_point * len(self.layout)

    def _finish_frame(self, rows: Rows) -> Resumable[Match]:
        """Check the matches against their neighbours, build the result, and renew references."""
        matcher = self._matcher
        matcher.reject_unsupported_matches()
        match = self._build_match(rows)
        points = renewal.select_renewal_points(matcher, self._options.references)
        if len(points):
            y = (match.points + match.displacement)[points, 1]
            half_heights = self.layout.sizes[points] / 2 + matcher.builder.filter_radius + 1
            min_y = max(np.min(y - half_heights), 0)
            max_y = min(np.max(y + half_heights), len(matcher.image))
            if min_y < rows.top or max_y > rows.top + len(rows.pixels):
                yield from rows.require_whole_image(len(matcher.image))
            renewal.renew_references(matcher, points, rows.pixels, rows.top)
            self.renewal_count += len(points)
        return match

    def _build_match(self, rows: Rows) -> Match:
        matcher = self._matcher
        layout = self.layout
        status, displacement, sigma, covariance, zncc, y_range = extract_results(
            matcher.tracks, matcher.subsets
        )
        self._update_row_margin(y_range)
        failed = _MAY_BE_SATURATED.take(status).nonzero()[0]
        if len(failed):
            positions = layout.points[failed] + matcher.tracks["displacement"][failed]
            has_glare = is_saturated(rows.pixels, rows.top, positions, layout.sizes[failed])
            status[failed[has_glare]] = Status.SATURATED
        return Match(
            points=layout.points,
            displacement=displacement,
            sigma=sigma,
            covariance=covariance,
            status=status,
            zncc=zncc,
            unit="px",
            subset_order=self.orders,
        )

    def _update_row_margin(self, y_range: tuple[float, float]) -> None:
        speed = max(abs(y_range[0] - self._y_range[0]), abs(y_range[1] - self._y_range[1]))
        margin = max(_ROW_MARGIN_FRAMES * speed, _ROW_MARGIN_DECAY * self._row_margin)
        self._row_margin = min(_MAX_ROW_MARGIN, margin)
        self._y_range = y_range


def create_view_trackers(plan: Plan, tracker_options: TrackerOptions) -> tuple[Tracker, ...]:
    """Create one tracker for each camera of `plan`."""
    if plan.match is None or plan.right is None:
        return (Tracker.from_layout(plan.left, plan.layout, tracker_options),)
    views = zip((plan.left, plan.right), plan.match.make_layouts(plan.layout), strict=True)
    return tuple(Tracker.from_layout(reference, layout, tracker_options) for reference, layout in views)


class TrackingJob:
    """The tracking of one frame in all views of the same points, which pauses if it needs a whole image.

    The constructor starts tracking. While `matches` is None, pass the whole image of `needed_view` to
    `supply_image`. A job may be abandoned while it is paused: the trackers can still track later frames.

    Parameters
    ----------
    trackers : sequence of Tracker
        One tracker for each view.
    images : sequence of ndarray or Rows
        For each view, the whole image, or a strip such as `Tracker.predict_row_range` specifies.
    time : float or None
        See `Tracker.track`.

    Attributes
    ----------
    matches : list of Match, or None
        The result of each view, or None while the job is paused.
    needed_view : int
        While the job is paused, the index of the view whose whole image it needs.
    """

    def __init__(
        self, trackers: Sequence[Tracker], images: Sequence[Image | Rows], time: float | None
    ) -> None:
        if time is not None and not math.isfinite(time):
            raise InputError(f"time must be finite, not {time}.")
        self.matches: list[Match] | None = None
        self.needed_view = 0
        self._rows = [tracker._make_rows(image) for tracker, image in zip(trackers, images, strict=True)]
        self._steps = _track_rows(trackers, self._rows, time)
        try:
            self.needed_view = self._rows.index(next(self._steps))
        except StopIteration as end:
            self.matches = end.value

    def supply_image(self, image: Image) -> None:
        """Continue with the whole `image` of `needed_view`, until the job finishes or pauses again."""
        try:
            self.needed_view = self._rows.index(self._steps.send(image))
        except StopIteration as end:
            self.matches = end.value


def track_views(
    trackers: Sequence[Tracker], images: Sequence[Image | Rows], time: float | None
) -> list[Match]:
    """Track one frame in all views of the same points. For strips of images, use `TrackingJob`."""
    job = TrackingJob(trackers, images, time)
    if job.matches is None:
        raise InputError(f"images[{job.needed_view}] is a strip that lacks needed rows. Use TrackingJob.")
    return job.matches


def _track_rows(
    trackers: Sequence[Tracker], strips: Sequence[Rows], time: float | None
) -> Resumable[list[Match]]:
    for tracker, rows in zip(trackers, strips, strict=True):
        yield from tracker._match_points(rows, time)
    _update_orders(trackers)
    matches = []
    for tracker, rows in zip(trackers, strips, strict=True):
        match = yield from tracker._finish_frame(rows)
        matches.append(match)
    return matches


def _update_orders(trackers: Sequence[Tracker]) -> None:
    """Give each point second order in all views or in none, because only equal biases cancel in depth."""
    selectors = [tracker._order_selector for tracker in trackers if tracker._order_selector]
    if not selectors:
        return
    needs_second_order = reduce(np.logical_or, [selector.select_second_order() for selector in selectors])
    has_second_order = trackers[0]._matcher.term_counts == 6
    points = (needs_second_order != has_second_order).nonzero()[0]
    if len(points):
        for selector in selectors:
            points = selector.filter_switchable(points)
        for selector in selectors:
            selector.switch_orders(points)
