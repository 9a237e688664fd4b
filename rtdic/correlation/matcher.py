"""The subsets and tracks of one camera, and the calls to the compiled kernels that update them."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Image, Integers, Records
from rtdic.correlation import warp
from rtdic.correlation.layout import Layout, split_rows
from rtdic.correlation.reference import templates
from rtdic.correlation.reference.stencil import TrimRegion
from rtdic.correlation.reference.subsets import copy_subsets
from rtdic.correlation.reference.texture import estimate_texture
from rtdic.correlation.solver import guessing, icgn, interpolation, tracks
from rtdic.correlation.validation import validity
from rtdic.correlation.validation.saturation import is_saturated
from rtdic.status import Status

_SEARCH_CELL_SIZE = 96  # px; one search serves the points in a square of this width. Empirical
# Velocities are discarded after a frame interval that is this many times the last. Empirical.
_MAX_INTERVAL_RATIO = 16


class Matcher:
    """Matches the subsets of a reference `image` in the image that was last passed to `set_image`.

    If `prefers_first_reference` is True, a point with a later reference returns to its first reference
    when that matches well. Otherwise it returns only when the later reference fails.
    """

    def __init__(
        self, image: Image, layout: Layout, threads: int = 1, prefers_first_reference: bool = True
    ) -> None:
        self.image = image.copy()
        self.layout = layout
        point_count = len(layout)
        self.centres = np.rint(layout.points).astype(np.int64)
        self._mask = np.ones((1, 1), bool) if layout.mask is None else np.array(layout.mask, order="C")
        self.builder = templates.TemplateBuilder(estimate_texture(image, layout.prefilter), layout.prefilter)
        self.patches = templates.PatchStore(self.builder, layout.sizes // 2)
        offsets = layout.points - self.centres
        all_points = np.arange(point_count)
        self.term_counts = warp.TERMS_OF_ORDER[layout.orders]
        self.subsets = self.outline_subsets(all_points, self.centres)
        if layout.mask is not None:
            x, y = np.clip(np.rint(layout.anchors).astype(int), 0, np.array(layout.mask.shape[::-1]) - 1).T
            self.subsets["status"][~layout.mask[y, x]] = Status.OUTSIDE_REGION
        first_reference, self.alternate_subsets = self.builder.build_shared_reference(
            image, self.subsets, self.build_trim_region(all_points, offsets, np.eye(2)), layout.adaptive
        )
        self.usable: Booleans = self.subsets["status"] == Status.VALID

        self.tracks = np.zeros(point_count, tracks.TRACK)
        self.links = np.zeros(point_count, tracks.LINK)
        self.tracks["offset"] = offsets
        self.tracks["row"] = layout.row_indices
        self.tracks["status"] = self.subsets["status"]
        self.tracks["baseline"] = tracks.INITIAL_BASELINE
        self.tracks["inflation"] = 1
        self.status = self.tracks["status"]
        untextured = np.flatnonzero(self.status == Status.NO_TEXTURE)
        has_glare = is_saturated(image, 0, layout.points[untextured], layout.sizes[untextured])
        self.status[untextured[has_glare]] = Status.SATURATED
        self.time = self.previous_time = 0.0
        self._tracked_points = tracks.TrackedPoints(
            first_reference, self.patches.reference, self.tracks, self.links, prefers_first_reference
        )
        self._workspaces = [
            icgn.allocate_workspace(
                int(layout.sizes.max()), interpolation.allocate_spline(image.shape, layout.prefilter)
            )
            for _ in range(threads)
        ]
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def outline_subsets(self, points: Integers, centres: Integers) -> Records:
        """Create SUBSET records for `points` that have only their geometry, around the pixels `centres`."""
        layout = self.layout
        radii = layout.sizes[points] // 2
        term_counts = self.term_counts[points]
        return templates.outline_subsets(
            self.image.shape, centres, radii, term_counts, layout.circular[points]
        )

    def build_trim_region(self, points: Integers, offsets: Floats, to_first: Floats) -> TrimRegion:
        """Build the region that trims subsets of `points` to the mask.

        `offsets` is (N, 2): each point's position in its subset. `to_first` is (2, 2) or (N, 2, 2): the
        linear mapping from subset coordinates to those of the first reference.
        """
        to_mask = warp.build_affine_maps(
            self.layout.to_mask[points] @ to_first, offsets, self.layout.anchors[points]
        )
        return TrimRegion(self._mask, to_mask, (0.0, 0.0, 0.0, 0.0), np.zeros_like(to_mask))

    @property
    def valid(self) -> Booleans:
        return np.asarray(self.status == tracks.VALID)

    @property
    def lost(self) -> Booleans:
        """For each point, whether it has a usable subset but no valid match."""
        return self.usable & ~self.valid

    def set_image(self, rows: Image, top: int = 0) -> None:
        """Set the image to match in. `rows` is the whole image, or a strip that starts at row `top`."""
        self._workspaces = [
            workspace._replace(spline=interpolation.attach_image(workspace.spline, rows, top))
            for workspace in self._workspaces
        ]

    def start_frame(self, time: float) -> None:
        """Set the time of a new frame, and reset the per-frame counters."""
        if abs(time - self.time) > _MAX_INTERVAL_RATIO * abs(self.time - self.previous_time):
            self.tracks["velocity"] = 0
        self.previous_time = self.time
        self.time = time
        self.tracks["tries"] = 0
        self.tracks["passes"] = 0

    def track_points(self, points: Integers) -> None:
        """Match `points` from their predicted warps. Grid rows are divided among the threads."""

        def track_part(workspace: icgn.Workspace, part: slice) -> None:
            guessing.track_points(self._tracked_points, workspace, points[part], self.time)

        if self._pool is None:
            track_part(self._workspaces[0], slice(None))
        else:
            parts = split_rows(self.tracks["row"][points], len(self._workspaces))
            list(self._pool.map(track_part, self._workspaces, parts))

    def swap_order(self, points: Integers) -> None:
        """Switch `points` between first and second order. The layout must be adaptive."""
        self.subsets[points], self.alternate_subsets[points] = (
            self.alternate_subsets[points],
            self.subsets[points],
        )
        self.term_counts[points] = self.subsets["term_count"][points]

    def propagate_matches(self) -> None:
        """Match lost points from the warps of their valid neighbours."""
        guessing.propagate_matches(self._tracked_points, self._workspaces[0], self.neighbours, self.time)

    def try_guesses(self, point: int, guesses: Floats, log_candidate_count: float = 0.0) -> bool:
        """Try (M, 2, 6) warps for one point, and propagate from it if one matches. Return whether one did.

        `log_candidate_count` is described in `validity.validate_match`.
        """
        guesses = np.array(guesses, np.float64, order="C").reshape(-1, 2, 6)
        is_matched = guessing.select_best_guess(
            self._tracked_points, self._workspaces[0], point, guesses, float(log_candidate_count), self.time
        )
        if is_matched:
            self.propagate_matches()
        return is_matched

    def reject_unsupported_matches(self) -> None:
        """End a frame by rejecting the flagged matches that their neighbours do not support."""
        validity.reject_unsupported_matches(self.subsets, self.tracks, self.neighbours)

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that no frame is delayed by it."""
        no_points = np.zeros(0, np.int64)
        first_reference = self._tracked_points.first
        self.track_points(no_points)
        self.try_guesses(0, np.zeros((0, 2, 6)))
        self.propagate_matches()
        self.reject_unsupported_matches()
        copy_subsets(first_reference, no_points, first_reference)

    @cached_property
    def neighbours(self) -> Integers:
        """(N, 8): each point's nearest points within four subset widths. Unused entries are its own index."""
        points = self.layout.points
        distance, nearest = KDTree(points).query(points, k=range(2, 10))
        return np.where(distance <= 4 * self.layout.sizes[:, None], nearest, np.arange(len(points))[:, None])

    @cached_property
    def _cell_indices(self) -> Integers:
        """(N,): a number that is equal for all points in one search cell."""
        return np.asarray(self.centres // _SEARCH_CELL_SIZE @ (1, 2**20))

    def select_one_per_cell(self, is_candidate: Booleans, rank: Floats | Integers) -> Integers:
        """Return the candidate of lowest `rank` from each search cell, in order of increasing rank."""
        points = np.flatnonzero(is_candidate)
        points = points[np.argsort(rank[points], kind="stable")]
        return points[np.sort(np.unique(self._cell_indices[points], return_index=True)[1])]
