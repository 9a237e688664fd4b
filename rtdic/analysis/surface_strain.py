"""Strain from a least-squares plane through the displacements in a window of the grid."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rtdic import defaults
from rtdic.analysis.error_correlation import tabulate_correlation
from rtdic.analysis.lattice import Lattice
from rtdic.analysis.strain_fit import WINDOW_DTYPE, StrainOperator, compute_strain, update_windows
from rtdic.arrays import Booleans
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.strain import Strain, StrainMeasure

MAX_WINDOW = 51
_MAX_MEMBER_COUNT = 2**30
"""Limits the masks of all windows together to 1 GiB."""


class SurfaceStrain:
    """Computes the strain of the fields of one run, whose points must be on a regular grid.

    Parameters
    ----------
    reference : Field
        Any field of the run. It provides the points and the reference shape.
    window : int, default 5
        The width of the strain window in points: an odd number from 3 to 51.
    subset : int, optional
        The typical subset width in px, by default the median in `reference`. It sets `gauge_size`. If
        `reference` has no `subset_size`, it also sets the overlap of the subsets.
    mask : array_like, shape (height, width), optional
        Non-zero on the specimen in camera 1's reference image. A window does not extend across a gap in the
        mask, or across a crack that has opened.
    measure : {"green-lagrange", "engineering", "hencky"}, default "green-lagrange"

    Attributes
    ----------
    gauge_size : int
        The size of the virtual strain gauge in px.

    Raises
    ------
    InputError
        If `window` is not allowed, or the points are not on a regular grid.
    """

    def __init__(
        self,
        reference: Field,
        window: int = defaults.STRAIN_WINDOW,
        subset: int | None = None,
        mask: ArrayLike | None = None,
        measure: StrainMeasure = defaults.STRAIN_MEASURE,
    ) -> None:
        point_count = len(reference.points)
        if window not in range(3, MAX_WINDOW + 1, 2) or point_count * window**2 > _MAX_MEMBER_COUNT:
            max_window = min(MAX_WINDOW, math.isqrt(_MAX_MEMBER_COUNT // point_count))
            raise InputError(
                f"The strain window must be an odd number of points from 3 to {max_window}, not {window}."
            )
        self._lattice = Lattice(reference, window // 2, mask)
        self._measure = measure
        self._window = window
        step = self._lattice.step

        sizes = reference.subset_size
        if sizes is None:
            sizes = np.full(point_count, subset or defaults.NOMINAL_SUBSET)
        if not subset:
            subset = int(np.median(sizes[reference.valid] if reference.valid.any() else sizes))
        self.gauge_size = (window - 1) * step + subset

        unique_sizes, size_indices = np.unique(sizes, return_inverse=True)
        lags = np.arange(min(window, unique_sizes[-1] // step + 1)) * step
        self._operator = StrainOperator(
            windows=np.zeros(point_count, WINDOW_DTYPE),
            members=np.zeros((point_count, window, window), bool),
            correlation=np.array([tabulate_correlation(lags, size) for size in unique_sizes]),
            size_indices=size_indices,
        )
        self._intact_edges = np.zeros_like(self._lattice.edges)

    def measure(self, field: Field) -> Strain:
        """Compute the strain of one field.

        Parameters
        ----------
        field : Field
            It must have the points of `reference`.

        Returns
        -------
        Strain
            NaN at points that are not valid, or whose window has too few valid points.
        """
        field = field.remove_common_sigma()
        node_values, intact_edges = self._lattice.load_field(field)
        if not np.array_equal(intact_edges, self._intact_edges):
            self._update_operator(intact_edges)
        if field.subset_order is None:
            is_second_order = np.zeros(len(field.points), bool)
        else:
            is_second_order = field.subset_order == 2
        covariance = np.ascontiguousarray(field.get_covariance())
        tensor, sigma = compute_strain(
            self._operator, self._lattice.nodes, node_values, covariance, is_second_order
        )
        return Strain(tensor, sigma, "green-lagrange", self.gauge_size, self._window).to(self._measure)

    def _update_operator(self, intact_edges: Booleans) -> None:
        """Recompute the windows that contain an edge whose state has changed."""
        nodes = self._lattice.nodes
        changed = (intact_edges != self._intact_edges).any(axis=0).view(np.uint8)
        affected = cv2.dilate(changed, np.ones((self._window + 2, self._window + 2), np.uint8))
        stale_indices = np.flatnonzero(affected[nodes[:, 0], nodes[:, 1]])
        update_windows(self._operator, stale_indices, nodes, self._lattice.position, intact_edges)
        self._intact_edges = intact_edges
