"""Conversion of tracks to the arrays that a tracker returns."""

import math

import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Floats, Records
from rtdic.compiled import kernel
from rtdic.correlation import warp
from rtdic.correlation.solver.icgn import NEEDS_ROWS
from rtdic.status import Status

# Fog blurs a pattern as it lowers the contrast, and the errors then exceed sigma. A point that exceeds both
# of these empirical limits is still tracked, but is reported as LOST.
_MAX_CONTRAST_LOSS = 12.0  # the reference's contrast divided by the image's
_MAX_LOW_CONTRAST_SIGMA = 0.025  # px


@kernel
def extract_results(
    tracks: Records, subsets: Records
) -> tuple[NDArray[np.uint8], Floats, Floats, Floats, Floats, tuple[float, float]]:
    """Copy the results of the current frame out of the tracks.

    Parameters
    ----------
    tracks : TRACK array, shape (N,)
        The track of each point.
    subsets : SUBSET array, shape (N,)
        The first-reference subset of each point.

    Returns
    -------
    status : ndarray of uint8, shape (N,)
        The `Status` values. The four following arrays are NaN where the status is not VALID.
    displacement, sigma : ndarray, shape (N, 2)
        In px.
    covariance : ndarray, shape (N, 2, 2)
        In px^2.
    zncc : ndarray, shape (N,)
        The correlation coefficients.
    y_range : tuple of 2 floats
        The smallest and largest image y in px that the subsets cover, assuming that lost points have the
        mean displacement of the valid points. It is (inf, -inf) if no point is valid.
    """
    point_count = len(tracks)
    min_y = math.inf
    max_y = -math.inf
    valid_count = 0
    v_sum = 0.0
    status = np.empty(point_count, np.uint8)
    zncc = np.full(point_count, np.nan)
    covariance = np.full((point_count, 2, 2), np.nan)
    displacement = np.full((point_count, 2), np.nan)
    sigma = np.full((point_count, 2), np.nan)
    for index, track in enumerate(tracks):
        status[index] = Status.LOST.value if track.status == NEEDS_ROWS else track.status
        variance_sum = track.covariance[0] + track.covariance[2]
        if track.gain > _MAX_CONTRAST_LOSS and variance_sum > 2 * _MAX_LOW_CONTRAST_SIGMA**2:
            if track.status == Status.VALID:
                status[index] = Status.LOST.value
        elif track.status == Status.VALID:
            for axis in range(2):
                displacement[index, axis] = track.displacement[axis]
                sigma[index, axis] = math.sqrt(track.covariance[2 * axis])
                covariance[index, axis, 0] = track.covariance[axis]
                covariance[index, axis, 1] = track.covariance[axis + 1]
            top, bottom = warp.compute_extent(track.warp, 1, subsets[index])
            min_y = min(min_y, top)
            max_y = max(max_y, bottom)
            zncc[index] = track.zncc
            valid_count += 1
            v_sum += track.displacement[1]
    for index, subset in enumerate(subsets):
        if valid_count and (status[index] == Status.LOST.value or status[index] == Status.MISMATCH.value):
            y = subset.y + v_sum / valid_count
            min_y = min(min_y, y + subset.top)
            max_y = max(max_y, y + subset.bottom)
    return status, displacement, sigma, covariance, zncc, (min_y, max_y)
