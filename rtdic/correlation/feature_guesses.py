"""Scheduling of the feature matching that gives lost points new initial guesses."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

from rtdic.arrays import Floats, Image, Integers
from rtdic.correlation import features
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.solver.tracks import VALID

# Both values are empirical.
_MAX_BACKOFF = 64  # frames between attempts
_COOLDOWN_RATIO = 10  # in a live run, the idle time after an attempt divided by the attempt's duration


class FeatureGuesser:
    """Sets the warps of lost points from feature matches, with exponential backoff after a failure."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._pool = ThreadPoolExecutor(1)
        self._cooldown_end = 0.0
        self.reset()

    def reset(self) -> None:
        """Clear the backoff, and discard the result of an attempt that is in progress."""
        self._frames_to_wait = 0
        self._backoff = 1
        self._job: Future[dict[int, Floats]] | None = None

    def poll_schedule(self, in_background: bool) -> bool:
        """Count one frame, and return whether `start_attempt` should be called in it."""
        self._frames_to_wait -= 1
        is_cooling_down = in_background and time.monotonic() < self._cooldown_end
        return self._job is None and self._frames_to_wait < 0 and not is_cooling_down

    def start_attempt(self, image: Image) -> None:
        """Start to match features in the whole `image` on another thread."""
        matcher = self._matcher
        points = matcher.select_one_per_cell(matcher.lost, -matcher.subsets["pixel_count"])
        self._job = self._pool.submit(self._find_warps, image.copy(), points)

    def apply_guesses(self, in_background: bool) -> list[int]:
        """Store the warps of a finished attempt in the tracks, and return the points that have a new guess.

        This waits for the attempt unless `in_background`, in which case its result comes some frames later.
        """
        if self._job is None or (in_background and not self._job.done()):
            return []
        matcher = self._matcher
        warps = {point: warp for point, warp in self._job.result().items() if matcher.status[point] != VALID}
        self._job = None
        self._backoff = 1 if warps else min(2 * self._backoff, _MAX_BACKOFF)
        self._frames_to_wait = self._backoff - 1
        for point, warp in warps.items():
            matcher.tracks["warp"][point] = warp
        return list(warps)

    @cached_property
    def _reference_features(self) -> features.Features:
        return features.detect_features(self._matcher.image)

    def _find_warps(self, image: Image, points: Integers) -> dict[int, Floats]:
        start = time.monotonic()
        pairs = features.match_features(self._reference_features, features.detect_features(image))
        warps = features.fit_local_warps(*pairs, self._matcher.centres[points])
        self._cooldown_end = time.monotonic() + _COOLDOWN_RATIO * (time.monotonic() - start)
        return {int(points[index]): warp for index, warp in warps.items()}
