"""Export and restoration of the state that a matcher has accumulated since its first reference.

The keys of a `MatcherState` are stored in the `points-A-B` files of saved state 1, so they never change.
They are written as literals, independent of the record field names. N is the number of points, and R the
number of those that have a later reference.

=================  ==================  ==================================================================
Key                Type and shape      Value
=================  ==================  ==================================================================
warp               float32 (N, 2, 6)   The last warp, relative to the first reference
order              uint8 (N,)          The order of the shape function
level              float32 (N,)        The baseline of 1 - ZNCC
renewed            int64 (R,)          The indices, among the N points, of those with a later reference
since              float64 (R,)        The time of the later reference
centre             int32 (R, 2)        The centre pixel x, y of the later subset
link               float64 (R, 2, 3)   The mapping from first-subset to later-subset coordinates, px
link_covariance    float32 (R, 3)      xx, xy, yy of the point's position in the later subset, px^2
link_systematic    float32 (R,)        The systematic part of that sigma, px
side               int64 (R,)          The width in px of each square tile of raw pixels
pixels             image dtype, flat   The tiles, concatenated
=================  ==================  ==================================================================
"""

from typing import Any

import numpy as np

from rtdic.arrays import Image, Integers, Records
from rtdic.correlation import warp
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.solver.tracks import RENEWED
from rtdic.status import Status

MatcherState = dict[str, Any]


def export_matcher_state(matcher: Matcher, part: slice) -> MatcherState:
    """Copy the state of the points in `part`, which must have an explicit start."""
    tracks = matcher.tracks[part]
    renewed = np.flatnonzero(tracks["against"] == RENEWED)
    links = matcher.links[part][renewed]
    later_subsets = matcher.patches.reference.subsets[part][renewed]
    tiles = [matcher.patches.tiles[point] for point in (renewed + part.start).tolist()]
    no_pixels = matcher.image[0, :0]  # sets the dtype when there are no tiles
    return {
        "warp": tracks["warp"].astype(np.float32),
        "order": (matcher.term_counts[part] // 3).astype(np.uint8),
        "level": tracks["baseline"].copy(),
        "renewed": renewed,
        "since": tracks["reference_time"][renewed],
        "centre": np.column_stack([later_subsets["x"], later_subsets["y"]]),
        "link": links["forward"].copy(),
        "link_covariance": links["covariance"].copy(),
        "link_systematic": links["systematic"].copy(),
        "side": np.array([len(tile) for tile in tiles], np.int64),
        "pixels": np.concatenate([no_pixels, *tiles], axis=None),
    }


def restore_matcher_state(matcher: Matcher, state: MatcherState, start: int) -> None:
    """Restore a state whose first point has the index `start` in `matcher`.

    `start` may be negative. Points that are not in `matcher`, or are not usable there, are skipped.
    """
    tracks = matcher.tracks
    indices = start + np.arange(len(state["warp"]))
    is_restored = (indices >= 0) & (indices < len(tracks))
    is_restored[is_restored] = matcher.usable[indices[is_restored]]
    points = indices[is_restored]
    if matcher.layout.adaptive:
        matcher.swap_order(points[matcher.term_counts[points] != 3 * state["order"][is_restored]])
    tracks["warp"][points] = state["warp"][is_restored]
    tracks["displacement"][points] = state["warp"][is_restored, :, 0]
    tracks["baseline"][points] = state["level"][is_restored]
    # The points may have moved since the export, so they must be recovered like lost points.
    tracks["status"][points] = Status.LOST

    entries = np.flatnonzero(is_restored[state["renewed"]])
    _restore_later_references(matcher, state, entries, indices[state["renewed"][entries]])


def _restore_later_references(
    matcher: Matcher, state: MatcherState, entries: Integers, points: Integers
) -> None:
    """Rebuild the later references of `points`. `entries` are their indices in the arrays of length R."""
    tracks = matcher.tracks
    links = matcher.links
    records = matcher.outline_subsets(points, state["centre"][entries])
    tiles = _unpack_tiles(matcher, state, entries, records)
    forward = state["link"][entries]
    to_first = np.linalg.inv(forward[:, :, :2])
    offsets = tracks["offset"][points]
    later_offsets = warp.apply_affine_maps(forward, offsets)
    trim = matcher.build_trim_region(points, later_offsets, to_first)
    succeeded = matcher.patches.replace_references(points, tiles, records, trim)
    links["forward"][points] = forward
    links["backward"][points] = warp.build_affine_maps(to_first, later_offsets, offsets)
    links["covariance"][points] = state["link_covariance"][entries]
    links["systematic"][points] = state["link_systematic"][entries]
    tracks["against"][points[succeeded]] = RENEWED
    tracks["reference_time"][points[succeeded]] = state["since"][entries[succeeded]]


def _unpack_tiles(matcher: Matcher, state: MatcherState, entries: Integers, records: Records) -> list[Image]:
    """Return the stored tiles of `entries`, cropped or padded to the size that their `records` need."""
    ends = np.cumsum(state["side"] ** 2)
    tiles = []
    for entry, record in zip(entries.tolist(), records[:, None].copy(), strict=True):
        side = state["side"][entry]
        pixels = state["pixels"][ends[entry] - side**2 : ends[entry]].reshape(side, side)
        record["x"] = record["y"] = side // 2
        tiles += matcher.builder.copy_tiles(pixels, 0, record)
    return tiles
