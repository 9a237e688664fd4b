"""The points of a grid as a 2D array of nodes, and the edges between nodes that intact material connects."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rtdic.arrays import Booleans, Floats, Integers
from rtdic.compiled import inline, kernel
from rtdic.errors import InputError
from rtdic.field import Field

Vector = tuple[float, float, float]

HORIZONTAL = 0
"""The index of the edges from a node to the next node in its row."""
VERTICAL = 1
"""The index of the edges from a node to the next node in its column."""
VARIANCE = 3
"""The channel of a node, after its three components, that has their summed variance. 0 means not valid."""

_MAX_NODE_COUNT = 50_000_000
"""Limits the memory for points that are not on a grid, whose greatest common step is 1 px."""
_MIN_MARGIN = 2
"""Crack detection reads up to two nodes beyond a point."""
_MIN_CRACK_OPENING = 0.5
"""The px by which an edge must have opened more than the edges in line with it. The value is empirical."""
_NOISE_FACTOR = 36
"""The opening must also exceed 6 sigma."""
_CURVATURE_FACTOR = 4
"""The opening must also exceed twice the difference between the two edges in line with it."""
_IRREGULAR_MESSAGE = "Strain needs points on a regular grid, with the same integer step in x and y."


class Lattice:
    """The grid of `reference`, surrounded by at least `margin` empty nodes. No edge crosses a 0 in `mask`.

    Attributes
    ----------
    step : int
        The grid spacing in px.
    nodes : ndarray of int, shape (N, 2)
        The row and column of each point.
    position : ndarray, shape (rows, columns, 4)
        The reference position of each node, padded with zeros.
    edges : ndarray of bool, shape (2, rows, columns)
        The horizontal and the vertical edges that exist in the reference.
    """

    def __init__(self, reference: Field, margin: int, mask: ArrayLike | None) -> None:
        offsets = reference.points - reference.points.min(axis=0)
        integer_offsets = np.rint(offsets).astype(np.int64)
        self.step = max(int(np.gcd.reduce(integer_offsets.ravel())), 1)
        margin = max(margin, _MIN_MARGIN)
        self.nodes: Integers = np.ascontiguousarray(integer_offsets[:, ::-1] // self.step + margin)
        shape = self.nodes.max(axis=0) + margin + 1
        if np.abs(offsets - integer_offsets).max() > 1e-6 or shape.prod() > _MAX_NODE_COUNT:
            raise InputError(_IRREGULAR_MESSAGE)

        rows, columns = self.nodes.T
        self.position = np.zeros((*shape, 4))
        self.position[rows, columns, : reference.position.shape[1]] = np.nan_to_num(reference.position)
        occupied = np.zeros(shape, bool)
        occupied[rows, columns] = True
        self.edges = np.stack([occupied & np.roll(occupied, -1, axis) for axis in (1, 0)])
        # A few isolated points, or a single row or column, are accepted and get no strain.
        is_area = len(self.nodes) > 8 and np.ptp(integer_offsets, axis=0).all()
        if is_area and not self.edges.any(axis=(1, 2)).all():
            raise InputError(_IRREGULAR_MESSAGE)
        if mask is not None:
            self._remove_masked_edges(np.asarray(mask) != 0, np.rint(reference.points).astype(int))
        self._node_values = np.zeros((*shape, 4))

    def _remove_masked_edges(self, mask: Booleans, pixels: Integers) -> None:
        max_pixel = np.array(mask.shape[::-1]) - 1
        rows, columns = self.nodes.T
        for orientation, direction in ((HORIZONTAL, (1, 0)), (VERTICAL, (0, 1))):
            for distance in range(self.step + 1):
                x, y = np.clip(pixels + np.multiply(direction, distance), 0, max_pixel).T
                self.edges[orientation, rows, columns] &= mask[y, x]

    def load_field(self, field: Field) -> tuple[Floats, Booleans]:
        """Return each node's displacement and `VARIANCE`, and the mask of the `edges` that are intact.

        The next call overwrites the first array.
        """
        if len(field.points) != len(self.nodes):
            raise InputError(
                f"This field has {len(field.points):,} points, but its reference has {len(self.nodes):,}. "
                "Use one SurfaceStrain for each set of points."
            )
        displacement = np.ascontiguousarray(field.displacement, np.float64)
        sigma = np.ascontiguousarray(field.sigma, np.float64)
        _fill_nodes(self.nodes, displacement, sigma, field.valid, self._node_values)
        intact_edges = _find_intact_edges(self.nodes, self._node_values, self.position, self.edges, self.step)
        return self._node_values, intact_edges


@kernel
def _fill_nodes(
    nodes: Integers, displacement: Floats, sigma: Floats, valid: Booleans, node_values: Floats
) -> None:
    """Copy each point's displacement and summed variance to its node.

    Parameters
    ----------
    nodes : ndarray of int, shape (N, 2)
    displacement, sigma : ndarray, shape (N, axes)
        In the field's unit.
    valid : ndarray of bool, shape (N,)
    node_values : ndarray, shape (rows, columns, 4)
        The output.
    """
    for index in range(len(nodes)):
        node = node_values[nodes[index, 0], nodes[index, 1]]
        variance = 1e-30  # A valid point with a sigma of 0 must still have a positive variance.
        for axis in range(displacement.shape[1]):
            node[axis] = displacement[index, axis]
            variance += sigma[index, axis] ** 2
        node[VARIANCE] = variance if valid[index] else 0.0


@inline
def _compute_edge_difference(
    values: Floats, row: int, column: int, row_step: int, column_step: int
) -> Vector:
    """Subtract a node's first three channels from those of its neighbor.

    Parameters
    ----------
    values : ndarray, shape (rows, columns, 4)
    row, column : int
        The node.
    row_step, column_step : int
        The offset of the neighbor.

    Returns
    -------
    tuple of 3 floats
    """
    start = values[row, column]
    end = values[row + row_step, column + column_step]
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


@inline
def _compute_squared_distance(first: Vector, second: Vector) -> float:
    """Return the squared Euclidean distance between two tuples of 3 floats."""
    return (first[0] - second[0]) ** 2 + (first[1] - second[1]) ** 2 + (first[2] - second[2]) ** 2


@kernel
def _find_intact_edges(
    nodes: Integers, node_values: Floats, position: Floats, edges: Booleans, step: int
) -> Booleans:
    """Find the edges that connect two valid nodes and that no crack crosses.

    A crack usually makes points invalid. A crack that passes between two subsets instead changes one edge
    much more than the edges before and after it.

    Parameters
    ----------
    nodes, position, edges, step
        The attributes of the `Lattice`.
    node_values : ndarray, shape (rows, columns, 4)
        The displacement and summed variance, in the unit of `position`.

    Returns
    -------
    ndarray of bool, shape (2, rows, columns)
    """
    intact_edges = np.zeros_like(edges)
    for orientation, (row_step, column_step) in enumerate(((0, 1), (1, 0))):
        for index in range(len(nodes)):
            row = nodes[index, 0]
            column = nodes[index, 1]
            next_row = row + row_step
            next_column = column + column_step
            start_variance = node_values[row, column, VARIANCE]
            end_variance = node_values[next_row, next_column, VARIANCE]
            if not (edges[orientation, row, column] and start_variance > 0 and end_variance > 0):
                continue

            previous_row = row - row_step
            previous_column = column - column_step
            change = _compute_edge_difference(node_values, row, column, row_step, column_step)
            previous_change = _compute_edge_difference(
                node_values, previous_row, previous_column, row_step, column_step
            )
            next_change = _compute_edge_difference(node_values, next_row, next_column, row_step, column_step)
            has_previous = (
                edges[orientation, previous_row, previous_column]
                and node_values[previous_row, previous_column, VARIANCE] > 0
            )
            has_next = (
                edges[orientation, next_row, next_column]
                and node_values[next_row + row_step, next_column + column_step, VARIANCE] > 0
            )
            squared_opening = min(
                _compute_squared_distance(change, previous_change) if has_previous else math.inf,
                _compute_squared_distance(change, next_change) if has_next else math.inf,
            )

            edge = _compute_edge_difference(position, row, column, row_step, column_step)
            squared_limit = (
                _compute_squared_distance(edge, (0.0, 0.0, 0.0)) * (_MIN_CRACK_OPENING / step) ** 2
            )
            curvature_term = 0.0
            if has_previous and has_next:
                curvature_term = _CURVATURE_FACTOR * _compute_squared_distance(previous_change, next_change)
            squared_limit += _NOISE_FACTOR * (start_variance + end_variance) + curvature_term
            intact_edges[orientation, row, column] = (
                squared_opening <= squared_limit or squared_opening == math.inf
            )
    return intact_edges
