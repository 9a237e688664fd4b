"""Replacement of references: from a later frame if the pattern changes, or trimmed at the image's edge."""

from typing import Literal

import numpy as np

from rtdic.arrays import Booleans, Image, Integers
from rtdic.correlation import warp
from rtdic.correlation.matcher import Matcher
from rtdic.correlation.solver.tracks import INITIAL_BASELINE, RENEWED, RETURN_MISFIT, TRIMMED
from rtdic.correlation.validation.validity import HIGH_RESIDUAL, MAX_MISFIT
from rtdic.status import Status

Strategy = Literal["incremental", "fixed", "every-frame"]

# The following limits are empirical.
_RENEWAL_MISFIT = 1.25 * RETURN_MISFIT
_URGENT_MISFIT = 0.6 * MAX_MISFIT  # a point whose predicted misfit is larger is renewed without delay
_MAX_RENEWAL_FRACTION = 1 / 40  # of the points per frame, unless more are urgent
_MIN_RENEWAL_LIMIT = 8  # points per frame that may always be renewed
_MAX_GAIN = 2.0  # a frame with less than the reference's contrast divided by this is too noisy
_VIEW_MARGIN = 2.0  # px that a trimmed subset may move before it must be trimmed again


def select_renewal_points(matcher: Matcher, strategy: Strategy) -> Integers:
    """Return the indices of the points for which the current frame should become the reference."""
    tracks = matcher.tracks
    if strategy == "fixed":
        return np.zeros(0, np.int64)
    points = (tracks["misfit"] >= (_RENEWAL_MISFIT if strategy == "incremental" else 0)).nonzero()[0]
    if len(points) == 0:
        return points
    misfit = tracks["misfit"][points]
    previous_misfit = tracks["previous_misfit"][points]
    # Occlusion, a flash or blur is sudden or affects part of a subset. Paint fades evenly and gradually.
    has_no_other_flags = tracks["validity_flags"][points] | HIGH_RESIDUAL == HIGH_RESIDUAL
    is_suitable = matcher.valid[points] & has_no_other_flags & (tracks["gain"][points] < _MAX_GAIN)
    if strategy == "every-frame":
        return points.compress(is_suitable & (misfit < _RENEWAL_MISFIT + 4 * previous_misfit))
    is_gradual = misfit < 6 * previous_misfit
    exceeds_noise = misfit > 0.25 * (1 - tracks["zncc"][points])
    is_suitable &= is_gradual & exceeds_noise
    points = points[is_suitable]
    # Extrapolate the square root of the misfit by one frame, but never to below its current value.
    extrapolated = (2 * np.sqrt(misfit) - np.sqrt(previous_misfit))[is_suitable]
    predicted_misfit = extrapolated.clip(np.sqrt(misfit[is_suitable])) ** 2
    count = max(
        int(_MAX_RENEWAL_FRACTION * len(tracks)),
        _MIN_RENEWAL_LIMIT,
        np.count_nonzero(predicted_misfit > _URGENT_MISFIT),
    )
    return np.sort(points[np.argsort(-predicted_misfit)[:count]])


def renew_references(matcher: Matcher, points: Integers, rows: Image, top: int) -> None:
    """Make the current frame the reference of `points`. `rows` is that frame from row `top` on.

    Each new subset is centred on the whole pixel nearest to its point, so that nothing is resampled.
    """
    tracks = matcher.tracks
    positions = matcher.layout.points[points] + tracks["displacement"][points]
    centres = np.rint(positions).astype(np.int64)
    gradient = warp.compute_gradients(tracks["warp"][points], tracks["offset"][points])
    offsets = positions - centres
    trim = matcher.build_trim_region(points, offsets, np.linalg.inv(gradient))
    records = matcher.outline_subsets(points, centres)
    succeeded = matcher.patches.replace_references(
        points, matcher.builder.copy_tiles(rows, top, records), records, trim
    )
    points = points[succeeded]
    gradient = gradient[succeeded]
    offsets = offsets[succeeded]
    links = matcher.links
    links["forward"][points] = warp.build_affine_maps(gradient, tracks["offset"][points], offsets)
    links["backward"][points] = warp.build_affine_maps(
        np.linalg.inv(gradient), offsets, tracks["offset"][points]
    )
    for name in ("covariance", "systematic"):
        links[name][points] = tracks[name][points]
    tracks["against"][points] = RENEWED
    tracks["reference_time"][points] = matcher.time
    tracks["baseline"][points] = INITIAL_BASELINE
    tracks["misfit"][points] = 0
    tracks["retry_delay"][points] = 0
    # The later subset already contains the curvature, and the link is affine.
    tracks["warp"][points, :, 1:3] = gradient - np.eye(2)
    tracks["warp"][points, :, 3:] = 0


def find_edge_points(matcher: Matcher) -> Integers:
    """Return the indices of the points that are inside the image, but whose subsets are not."""
    tracks = matcher.tracks
    points = np.flatnonzero((matcher.status == Status.OUT_OF_VIEW.value) & matcher.usable)
    positions = matcher.layout.points[points] + tracks["displacement"][points]
    is_in_view: Booleans = np.all(
        (positions >= 0) & (positions <= np.array(matcher.image.shape[::-1]) - 1), axis=1
    )
    return points.compress(is_in_view & (tracks["time"][points] == matcher.time))


def trim_to_view(matcher: Matcher, points: Integers) -> Integers:
    """Rebuild the references of `points` without the pixels out of view. Return the points that succeeded."""
    tracks = matcher.tracks
    later_subsets = matcher.patches.reference.subsets
    height, width = matcher.image.shape
    is_renewed = tracks["against"][points] == RENEWED
    unrenewed_points = points[~is_renewed]
    matcher.links["forward"][unrenewed_points] = matcher.links["backward"][unrenewed_points] = np.eye(2, 3)
    forward = matcher.links["forward"][points]
    offsets = tracks["offset"][points]
    to_first = np.linalg.inv(forward[:, :, :2])
    later_offsets = warp.apply_affine_maps(forward, offsets)
    positions = matcher.layout.points[points] + tracks["displacement"][points]
    trim = matcher.build_trim_region(points, later_offsets, to_first)._replace(
        bounds=(_VIEW_MARGIN, _VIEW_MARGIN, width - 1 - _VIEW_MARGIN, height - 1 - _VIEW_MARGIN),
        to_view=warp.build_affine_maps(
            warp.compute_gradients(tracks["warp"][points], offsets) @ to_first, later_offsets, positions
        ),
    )
    centres = np.where(
        is_renewed[:, None],
        np.column_stack([later_subsets["x"][points], later_subsets["y"][points]]),
        matcher.centres[points],
    )
    records = matcher.outline_subsets(points, centres)
    tiles = matcher.builder.copy_tiles(matcher.image, 0, records)
    for index in np.flatnonzero(is_renewed):
        tiles[index] = matcher.patches.tiles[points[index]]
    succeeded = matcher.patches.replace_references(points, tiles, records, trim)
    tracks["against"][points[succeeded & ~is_renewed]] = TRIMMED
    # They may not have been tracked to this position, so the next match gets full validation.
    tracks["baseline"][points[succeeded]] = 0
    return points[succeeded]
