"""A smooth surface through a grid's points, with interpolation between them."""

import math
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.compiled import inline, kernel
from rtdic.field import Field
from rtdic.geometry.camera import Camera

_MARGIN_NODES = 2  # empty nodes around the grid, so that the 4 x 4 interpolation stencil stays in the table
_NO_POINT = -1
_MIN_NORMAL_COSINE = 0.7  # normals of the same surface differ by under about 45 degrees
_OBLIQUE_VIEW_FACTOR = 3  # empirical: an offset along an oblique ray is longer than along the normal


class GridSurface:
    """The reference shape of one rig, as a function of the pixel in camera 1.

    Parameters
    ----------
    reference : Field
        The rig's reference field, with N points.
    on_grid : ndarray of bool, shape (N,)
        The points that are grid nodes. The valid ones among them form the surface. There may be none.
    step : int
        The distance between grid nodes, in px.
    """

    def __init__(self, reference: Field, on_grid: Booleans, step: int) -> None:
        self.points = reference.points
        self.position = reference.position
        self.step = step
        self._node_indices = np.flatnonzero(on_grid & reference.valid)
        is_empty = len(self._node_indices) == 0
        nodes = np.zeros((1, 2)) if is_empty else self.points[self._node_indices]
        self._origin = nodes.min(axis=0) - _MARGIN_NODES * step
        columns, rows = np.rint((nodes - self._origin) / step).astype(np.int64).T
        table_shape = rows.max() + _MARGIN_NODES + 1, columns.max() + _MARGIN_NODES + 1
        self._index_table = np.full(table_shape, _NO_POINT)
        if not is_empty:
            self._index_table[rows, columns] = self._node_indices

    def interpolate(self, values: Floats, pixels: Floats) -> Floats:
        """Interpolate (N, K) point values at (M, 2) pixels. The (M, K) result is NaN outside the surface."""
        grid_coordinates = (pixels - self._origin) / self.step
        return _interpolate_grid(self._index_table, np.array(values, np.float64, order="C"), grid_coordinates)

    def _find_table_cells(self, pixels: Floats) -> tuple[Integers, Integers]:
        """Return the row and the column of the index table that is nearest to each pixel."""
        last_cell = np.array(self._index_table.shape[::-1]) - 1
        grid_coordinates = np.nan_to_num((pixels - self._origin) / self.step).clip(0, last_cell)
        columns, rows = np.rint(grid_coordinates).astype(np.int64).T
        return rows, columns

    def find_nearest_nodes(self, pixels: Floats) -> Integers:
        """Return the point index of the grid node nearest to each pixel, or -1 outside the surface."""
        return np.asarray(self._index_table[self._find_table_cells(pixels)])

    def compute_edge_distance(self, pixels: Floats) -> Floats:
        """Return the distance from each pixel to the edge of the surface, in grid steps. It is 0 outside."""
        has_node = (self._index_table >= 0).view(np.uint8)
        distance_table = cv2.distanceTransform(has_node, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        node_distances = distance_table.astype(float)[self._find_table_cells(self.points)]
        distances = self.interpolate(node_distances[:, None], pixels)[:, 0]
        return np.asarray(np.nan_to_num(distances - 1).clip(0))

    @cached_property
    def slopes(self) -> Floats:
        """(N, 3, 2): d position / d pixel, in mm/px. NaN for a point with no neighbour along an axis.

        Differences are central where both neighbours exist, and one-sided otherwise.
        """
        # The index _NO_POINT selects the appended row of NaN.
        padded = np.vstack([self.position, np.full(self.position.shape[1], np.nan)])
        rows, columns = self._find_table_cells(self.points[self._node_indices])
        node_positions = self.position[self._node_indices]
        slopes = np.full((*self.position.shape, 2), np.nan)
        for axis, (row_step, column_step) in enumerate(((0, 1), (1, 0))):
            forward = padded[self._index_table[rows + row_step, columns + column_step]] - node_positions
            backward = node_positions - padded[self._index_table[rows - row_step, columns - column_step]]
            forward_or_backward = np.where(np.isnan(forward), backward, forward)
            backward_or_forward = np.where(np.isnan(backward), forward, backward)
            slopes[self._node_indices, :, axis] = (forward_or_backward + backward_or_forward) / (
                2 * self.step
            )
        return slopes

    @cached_property
    def normals(self) -> Floats:
        """(N, 3) unit normals, on the side that the cameras see. NaN where `slopes` is."""
        normals = np.cross(self.slopes[:, :, 1], self.slopes[:, :, 0])
        return np.asarray(normals / np.linalg.norm(normals, axis=1, keepdims=True))

    @cached_property
    def pixel_size(self) -> float:
        """The median length of a pixel on the surface in mm, along the axis that is least foreshortened."""
        lengths = np.linalg.norm(self.slopes, axis=1).min(axis=1)
        lengths = lengths[np.isfinite(lengths)]
        return float(np.median(lengths)) if len(lengths) else math.nan

    def project_onto_surface(
        self, camera: Camera, position: Floats, normals: Floats, tolerance_px: float
    ) -> Floats:
        """Find the pixels of 3D points that lie on this surface.

        Parameters
        ----------
        camera : Camera
            Camera 1 of this surface's rig.
        position, normals : ndarray, shape (M, 3)
            The points in mm and their unit normals, in that camera's frame.
        tolerance_px : float
            The maximum distance from the surface, in multiples of `pixel_size`.

        Returns
        -------
        ndarray, shape (M, 2)
            NaN for a point that is not on the surface, or that faces another way.
        """
        pixels = camera.project(position)
        offsets = self.interpolate(self.position, pixels) - position
        surface_normals = self.normals[self.find_nearest_nodes(pixels)]
        is_on_surface = (
            np.linalg.norm(offsets, axis=1) < _OBLIQUE_VIEW_FACTOR * tolerance_px * self.pixel_size
        )
        is_on_surface &= np.abs(np.vecdot(offsets, surface_normals)) < tolerance_px * self.pixel_size
        is_on_surface &= np.vecdot(surface_normals, normals) > _MIN_NORMAL_COSINE
        return np.where(is_on_surface[:, None], pixels, np.nan)

    def find_nearest_normals(self, pixels: Floats) -> Floats:
        """Return the (M, 3) normals of the nearest points that have one, or NaN beyond two grid steps."""
        candidates = np.flatnonzero(np.isfinite(self.normals[:, 0]))
        if not len(candidates):
            return np.full((len(pixels), 3), np.nan)
        distances, nearest = KDTree(self.points[candidates]).query(pixels)
        return np.where(distances[:, None] < 2 * self.step, self.normals[candidates[nearest]], np.nan)


@inline
def _interpolate_cubic(a: float, b: float, c: float, d: float, t: float) -> float:
    """Interpolate with Keys's cubic convolution kernel and boundary condition, both exact for a parabola.

    Parameters
    ----------
    a, b, c, d : float
        The samples at -1, 0, 1 and 2. One of `a` and `d` may be NaN, and is then extrapolated.
    t : float
        The position, from 0 to 1.

    Returns
    -------
    float
    """
    first = 3 * (b - c) + d if math.isnan(a) else a
    last = 3 * (c - b) + a if math.isnan(d) else d
    return b + t / 2 * (c - first + t * (2 * first - 5 * b + 4 * c - last + t * (3 * (b - c) + last - first)))


@inline
def _get_value(values: Floats, point_index: int, component: int) -> float:
    """Return `values[point_index, component]`, or NaN if `point_index` is negative."""
    return values[point_index, component] if point_index >= 0 else math.nan


@inline
def _interpolate_row(values: Floats, component: int, row: Integers, x: float) -> float:
    """Interpolate one component along one row of the index table.

    Parameters
    ----------
    values : ndarray, shape (N, K)
    component : int
        The column of `values`.
    row : ndarray of int, shape (W,)
        Point indices, or -1 where there is no point.
    x : float
        In grid steps, at least 1 and below W - 2.

    Returns
    -------
    float
    """
    column = int(x)
    return _interpolate_cubic(
        _get_value(values, row[column - 1], component),
        _get_value(values, row[column], component),
        _get_value(values, row[column + 1], component),
        _get_value(values, row[column + 2], component),
        x - column,
    )


@kernel
def _interpolate_grid(index_table: Integers, values: Floats, grid_coordinates: Floats) -> Floats:
    """Interpolate point values by bicubic convolution.

    Parameters
    ----------
    index_table : ndarray of int, shape (H, W)
        The point index of each grid node, or -1 where there is no point.
    values : ndarray, shape (N, K)
    grid_coordinates : ndarray, shape (M, 2)
        The x and y of each sample, in grid steps from the table's first cell.

    Returns
    -------
    ndarray, shape (M, K)
        NaN where the stencil has too few points.
    """
    result = np.full((len(grid_coordinates), values.shape[1]), np.nan)
    for sample in range(len(grid_coordinates)):
        x = grid_coordinates[sample, 0]
        y = grid_coordinates[sample, 1]
        if 1 <= x < index_table.shape[1] - 2 and 1 <= y < index_table.shape[0] - 2:
            row = int(y)
            for component in range(values.shape[1]):
                result[sample, component] = _interpolate_cubic(
                    _interpolate_row(values, component, index_table[row - 1], x),
                    _interpolate_row(values, component, index_table[row], x),
                    _interpolate_row(values, component, index_table[row + 1], x),
                    _interpolate_row(values, component, index_table[row + 2], x),
                    y - row,
                )
    return result
