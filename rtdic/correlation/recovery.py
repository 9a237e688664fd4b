"""Recovery of lost points, in order of cost: from neighbours, the last position, a search, and features."""

import math
import time
from collections.abc import Iterator

import numpy as np

from rtdic.arrays import Booleans, Image, Integers
from rtdic.correlation import renewal, search
from rtdic.correlation.feature_guesses import FeatureGuesser
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.rows import Resumable, Rows
from rtdic.correlation.solver.icgn import NEEDS_ROWS
from rtdic.correlation.solver.tracks import RENEWED, VALID
from rtdic.status import Status

# The following values are empirical.
SEARCH_DISTANCE = 160
"""The distance in px from its last position within which a point is searched for. Features have no limit."""
# Searches for points that have been lost for several frames are limited by a credit, in units of one search.
_POINTS_PER_CREDIT = (
    10_000  # tracking this many points adds one credit, so searches take about 10% of the time
)
_MIN_CREDIT_PER_FRAME = 0.25
# The credit that the transfer of one strip's number of rows costs. After a transfer of the whole image,
# searches worth half of its cost need no further credit.
_STRIP_TRANSFER_COST = 4
_MAX_FAILED_SEARCHES = 8  # consecutive failures, after which the remaining points wait for later frames
_MIN_OVERSHOOT = 1.0  # px; a prediction closer to the last position would have converged to it
_BLANK_TEST_STEP = 13  # px between the pixels that are sampled to detect a blank image


class Recovery:
    """Recovers one matcher's lost points at a bounded cost, so permanent losses do not slow tracking."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        point_count = len(matcher.layout)
        # Points with the fewest failures are tried first. Ties are broken randomly, because in index order
        # all attempts could fall in one occluded corner.
        self._tie_breakers = np.random.default_rng(0).random(point_count) / 2
        self._retry_counts = np.zeros(point_count)
        self._search_counts = np.zeros(point_count)
        self._search_credit = 0.0
        self._seconds = math.inf
        """The remaining time budget for failed attempts. It is negative after an overrun."""
        self._feature_guesser = FeatureGuesser(matcher)

    def recover_points(self, rows: Rows, tracked_points: Integers, budget: float | None) -> Resumable[None]:
        """Try to match the points that are lost in the current frame.

        Parameters
        ----------
        rows : Rows
            The current frame, which is replaced by the whole image if that is requested.
        tracked_points : ndarray of int, shape (M,)
            The points that were valid in the previous frame.
        budget : float or None
            The time in s that failed attempts may take, or None for no limit. An overrun is subtracted
            from the budget of the next frame.
        """
        matcher = self._matcher
        was_lost = matcher.lost
        self._seconds = math.inf if budget is None else min(self._seconds, 0.0) + budget
        if not np.count_nonzero(was_lost):
            self._feature_guesser.reset()
            return
        self._retry_counts[~was_lost] = 0
        self._search_counts[~was_lost] = 0

        yield from self._recover_from_neighbours(rows)
        if len(tracked_points) and not matcher.valid.any():
            # All points were lost at once, so a slow recovery delays no valid result.
            self._seconds = math.inf
        if not matcher.valid.any() and self._is_blank(rows):
            return
        self._retry_overshoots(tracked_points[was_lost[tracked_points]])
        self._retry_within_budget()
        yield from self._search_within_budget(rows)
        is_mostly_lost = 2 * np.count_nonzero(self._find_unreached()) > np.count_nonzero(matcher.usable)
        if is_mostly_lost or not matcher.valid.any():
            yield from self._recover_from_features(rows, in_background=budget is not None)
        self._trim_edge_subsets()

    def _require_whole_image(self, rows: Rows) -> Resumable[Image]:
        """Make the matcher use the whole image, and return it."""
        height = len(self._matcher.image)
        if len(rows.pixels) < height:
            image = yield from rows.require_whole_image(height)
            self._matcher.set_image(image)
        return rows.pixels

    def _is_blank(self, rows: Rows) -> bool:
        """Return whether the image's contrast is less than twice the reference's noise."""
        contrast = rows.pixels[::_BLANK_TEST_STEP, ::_BLANK_TEST_STEP].std()
        return bool(contrast < 2 * math.sqrt(self._matcher.builder.texture.noise))

    def _find_unreached(self) -> Booleans:
        """Return which points are lost and have had no guess from a neighbour in this frame."""
        return np.asarray(self._matcher.lost & (self._matcher.tracks["tries"] == 0))

    def _recover_from_neighbours(self, rows: Rows) -> Resumable[None]:
        """Propagate valid matches, and repeat with the whole image any match that left the strip."""
        matcher = self._matcher
        points_outside_strip = np.flatnonzero(matcher.status == NEEDS_ROWS)
        if len(points_outside_strip):
            yield from self._require_whole_image(rows)
            matcher.track_points(points_outside_strip)
        self._propagate_and_trim()
        needs_rows = matcher.status == NEEDS_ROWS
        if needs_rows.any():
            yield from self._require_whole_image(rows)
            matcher.tracks["tries"][needs_rows] = 0
            self._propagate_and_trim()

    def _propagate_and_trim(self) -> None:
        self._matcher.propagate_matches()
        self._trim_edge_subsets()

    def _trim_edge_subsets(self) -> None:
        points = renewal.find_edge_points(self._matcher)
        if len(points):
            self._matcher.track_points(renewal.trim_to_view(self._matcher, points))

    def _iterate_within_budget(self, points: Integers) -> Iterator[int]:
        """Yield the `points` that are still lost, until the time budget is spent.

        The time until the next iteration is charged only if the point is then still lost, because a
        successful match is part of normal tracking.
        """
        for point in points.tolist():
            if self._seconds <= 0:
                return
            if self._matcher.status[point] != VALID:
                start = time.perf_counter()
                yield point
                if self._matcher.status[point] != VALID:
                    self._seconds -= time.perf_counter() - start

    def _retry_last_warp(self, point: int) -> None:
        if self._matcher.status[point] != VALID:
            self._retry_counts[point] += 1
            self._matcher.try_guesses(point, self._matcher.tracks["warp"][point])

    def _retry_overshoots(self, newly_lost_points: Integers) -> None:
        """Retry points whose prediction may have overshot. This is cheap, so it ignores the time budget."""
        matcher = self._matcher
        interval = matcher.time - matcher.previous_time
        predicted_shifts = matcher.tracks["velocity"][newly_lost_points, :, 0] * interval
        fast_points = newly_lost_points[np.abs(predicted_shifts).sum(1) > _MIN_OVERSHOOT]
        if len(fast_points):
            is_candidate = self._find_unreached() & np.isin(np.arange(len(matcher.layout)), fast_points)
            for point in matcher.select_one_per_cell(is_candidate, self._tie_breakers).tolist():
                self._retry_last_warp(point)

    def _retry_within_budget(self) -> None:
        """Retry unreached points at their last warps, with at most half of the time budget."""
        reserved_seconds = self._seconds / 2 if 0 < self._seconds < math.inf else 0.0
        self._seconds -= reserved_seconds
        points = self._matcher.select_one_per_cell(
            self._find_unreached(), self._retry_counts + self._tie_breakers
        )
        for point in self._iterate_within_budget(points):
            self._retry_last_warp(point)
        self._seconds += reserved_seconds

    def _search_within_budget(self, rows: Rows) -> Resumable[None]:
        """Search for lost points. Credit is needed unless the point was just lost, or all points are lost."""
        matcher = self._matcher
        transfer_cost = _STRIP_TRANSFER_COST * (len(matcher.image) / len(rows.pixels) - 1)
        new_credit = max(len(matcher.layout) / _POINTS_PER_CREDIT, _MIN_CREDIT_PER_FRAME)
        self._search_credit = min(self._search_credit + new_credit, _MAX_FAILED_SEARCHES)

        all_are_lost = not matcher.valid.any()
        is_candidate = matcher.lost & (all_are_lost | (matcher.status != Status.OUT_OF_VIEW.value))
        is_unreached = self._find_unreached()
        was_just_tracked = matcher.tracks["time"] >= matcher.previous_time
        is_newly_lost = is_unreached & was_just_tracked & (self._search_counts <= 0)
        rank = self._search_counts + self._tie_breakers - is_newly_lost - is_unreached / 2
        failure_count = 0
        prepaid_searches = 0.0
        for point in self._iterate_within_budget(matcher.select_one_per_cell(is_candidate, rank)):
            if not (all_are_lost or is_newly_lost[point]):
                if prepaid_searches >= 1:
                    prepaid_searches -= 1
                elif self._search_credit >= 1:
                    self._search_credit = self._search_credit - 1 - transfer_cost
                    prepaid_searches = transfer_cost / 2
                    transfer_cost = 0.0
                else:
                    break
            image = yield from self._require_whole_image(rows)
            failure_count = 0 if self._search_for_point(point, image) else failure_count + 1
            if failure_count == _MAX_FAILED_SEARCHES:
                break

    def _search_for_point(self, point: int, image: Image) -> bool:
        """Search the whole `image` near the point's last position, and return whether it was matched."""
        matcher = self._matcher
        self._search_counts[point] += 1
        subset = matcher.subsets[point]
        last_warp = matcher.tracks["warp"][point]
        pattern = matcher.image
        centre = matcher.centres[point]
        gradient = np.eye(2) + last_warp[:, 1:3]
        pattern_gradient = gradient
        # A renewed point may resemble either of its references, so searches alternate between them.
        if matcher.tracks["against"][point] == RENEWED and self._search_counts[point] % 2:
            pattern = matcher.patches.tiles[point]
            link = matcher.links["forward"][point]
            centre = len(pattern) // 2 + link[:, 2]
            pattern_gradient = gradient @ np.linalg.inv(link[:, :2])
        template = search.render_template(pattern, centre, pattern_gradient, subset["radius"])
        last_position = matcher.centres[point] + last_warp[:, 0]
        positions, window = search.search_near(image, template, last_position, SEARCH_DISTANCE)
        guesses = search.build_affine_warps(positions - matcher.centres[point], gradient)
        return matcher.try_guesses(
            point, guesses, search.compute_log_candidate_count(window, subset["grain"])
        )

    def _recover_from_features(self, rows: Rows, in_background: bool) -> Resumable[None]:
        guesser = self._feature_guesser
        if guesser.poll_schedule(in_background):
            image = yield from self._require_whole_image(rows)
            guesser.start_attempt(image)
        for point in guesser.apply_guesses(in_background):
            # The new guess gives the point priority in later retries and searches.
            self._retry_counts[point] = -1
            self._search_counts[point] = -1
            self._retry_last_warp(point)
