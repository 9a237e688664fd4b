"""Compiled least-squares fits in the strain windows of a `Lattice`.

x and y are offsets from a window's centre in grid steps, along the columns and the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from rtdic.analysis.lattice import HORIZONTAL, VARIANCE, VERTICAL, Vector
from rtdic.arrays import Booleans, Floats, Integers, Record, Records
from rtdic.compiled import inline, kernel, routine

WINDOW_DTYPE = np.dtype(
    [
        ("is_usable", "?"),
        ("member_count", "f8"),
        # The mean x and y of the members.
        ("centroid", "f8", (2,)),
        # The matrix that maps first moments about the centroid to slopes along the tangent axes.
        ("solver", "f8", (2, 2)),
        # The unit vectors of the tangent plane.
        ("axes", "f8", (2, 3)),
        # By order and tangent axis, for displacements with a variance of 1.
        ("slope_variance", "f8", (2, 2)),
    ],
    align=True,
)
_MIN_MEMBER_COUNT = 4
"""One more than the three points that determine a plane."""
_MIN_DETERMINANT = 0.5
"""The determinant of the members' second moments is 0 if they are collinear."""


class StrainOperator(NamedTuple):
    """The fits of all N windows. They are linear in the displacements, and change only with their members."""

    windows: Records
    """(N,) of `WINDOW_DTYPE`."""
    members: Booleans
    """(N, window, window): the nodes that each window uses."""
    correlation: Floats
    """(sizes, 2, lags, lags): the correlation of two subsets' errors by size, order, and lag in y and x."""
    size_indices: Integers
    """(N,): each point's index into `correlation`."""


@routine
def _find_members(members: Booleans, intact_edges: Booleans, row: int, column: int) -> None:
    """Mark the nodes that intact edges connect to the centre, on a path that always leads away from it.

    Parameters
    ----------
    members : ndarray of bool, shape (window, window)
        The output.
    intact_edges : ndarray of bool, shape (2, rows, columns)
    row, column : int
        The centre node.
    """
    radius = len(members) // 2
    for y_distance in range(radius + 1):
        for x_distance in range(radius + 1):
            for y_sign, x_sign in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
                y = y_sign * y_distance
                x = x_sign * x_distance
                # An edge is stored at its left or upper node.
                is_connected_in_row = (
                    x_distance > 0
                    and members[radius + y, radius + x - x_sign]
                    and intact_edges[HORIZONTAL, row + y, column + x - max(x_sign, 0)]
                )
                is_connected_in_column = (
                    y_distance > 0
                    and members[radius + y - y_sign, radius + x]
                    and intact_edges[VERTICAL, row + y - max(y_sign, 0), column + x]
                )
                is_centre = x_distance == 0 and y_distance == 0
                members[radius + y, radius + x] = is_connected_in_row or is_connected_in_column or is_centre


@routine
def _compute_correlated_moments(members: Booleans, centroid: Floats, correlation: Floats) -> Vector:
    """Sum the products of the offsets of all pairs of members, weighted by the correlation of their errors.

    Parameters
    ----------
    members : ndarray of bool, shape (window, window)
    centroid : ndarray, shape (2,)
        The origin of the offsets.
    correlation : ndarray, shape (lags, lags)

    Returns
    -------
    xx, xy, yy : float
        In grid steps squared.
    """
    width = len(members)
    max_lag = len(correlation) - 1
    centroid_column = width // 2 + centroid[0]
    centroid_row = width // 2 + centroid[1]
    xx = xy = yy = 0.0
    for row in range(width):
        for column in range(width):
            x_sum = y_sum = 0.0
            if members[row, column]:
                for other_row in range(max(row - max_lag, 0), min(row + max_lag + 1, width)):
                    for other_column in range(max(column - max_lag, 0), min(column + max_lag + 1, width)):
                        pair_correlation = correlation[abs(other_row - row), abs(other_column - column)]
                        weight = members[other_row, other_column] * pair_correlation
                        x_sum += weight * (other_column - centroid_column)
                        y_sum += weight * (other_row - centroid_row)
            xx += x_sum * (column - centroid_column)
            xy += x_sum * (row - centroid_row)
            yy += y_sum * (row - centroid_row)
    return xx, xy, yy


@inline
def _compute_first_moments(
    window: Record, members: Booleans, node_values: Floats, row: int, column: int
) -> tuple[Vector, Vector, float]:
    """Sum the members' values, weighted by their offsets from the centroid.

    Parameters
    ----------
    window : record of WINDOW_DTYPE
    members : ndarray of bool, shape (window, window)
    node_values : ndarray, shape (rows, columns, 4)
        Positions or displacements.
    row, column : int
        The centre node.

    Returns
    -------
    x_moments, y_moments : tuple of 3 floats
        For each component, in the unit of `node_values` times grid steps.
    variance_sum : float
        The unweighted sum of the `VARIANCE` channel.
    """
    radius = len(members) // 2
    centre = node_values[row, column]
    xu = xv = xw = yu = yv = yw = variance_sum = 0.0
    for window_row in range(len(members)):
        row_values = node_values[row - radius + window_row, column - radius :]
        row_members = members[window_row]
        y = window_row - radius - window.centroid[1]
        for window_column in range(len(members)):
            if row_members[window_column]:
                u = row_values[window_column, 0] - centre[0]
                v = row_values[window_column, 1] - centre[1]
                w = row_values[window_column, 2] - centre[2]
                x = window_column - radius - window.centroid[0]
                xu += x * u
                xv += x * v
                xw += x * w
                yu += y * u
                yv += y * v
                yw += y * w
                variance_sum += row_values[window_column, VARIANCE]
    return (xu, xv, xw), (yu, yv, yw), variance_sum


@inline
def _update_centroid(window: Record, members: Booleans) -> None:
    """Set `member_count`, `centroid` and `is_usable`.

    Parameters
    ----------
    window : record of WINDOW_DTYPE
    members : ndarray of bool, shape (window, window)
    """
    radius = len(members) // 2
    count = x_sum = y_sum = xx = xy = yy = 0.0
    for y in range(-radius, radius + 1):
        for x in range(-radius, radius + 1):
            if members[y + radius, x + radius]:
                count += 1
                x_sum += x
                y_sum += y
                xx += x * x
                xy += x * y
                yy += y * y
    window.member_count = count
    window.centroid[0] = x_sum / count
    window.centroid[1] = y_sum / count
    xx -= x_sum * x_sum / count
    xy -= x_sum * y_sum / count
    yy -= y_sum * y_sum / count
    window.is_usable = count >= _MIN_MEMBER_COUNT and xx * yy - xy * xy > _MIN_DETERMINANT


@inline
def _update_tangent_plane(window: Record, x_moments: Vector, y_moments: Vector) -> None:
    """Set `axes` and `solver`. The first axis is the projection of the field's x axis onto the plane.

    Parameters
    ----------
    window : record of WINDOW_DTYPE
    x_moments, y_moments : tuple of 3 floats
        The first moments of the reference position. They span the tangent plane.
    """
    normal_x = x_moments[1] * y_moments[2] - x_moments[2] * y_moments[1]
    normal_y = x_moments[2] * y_moments[0] - x_moments[0] * y_moments[2]
    normal_z = x_moments[0] * y_moments[1] - x_moments[1] * y_moments[0]
    scale = math.copysign(1 / math.sqrt(normal_x**2 + normal_y**2 + normal_z**2), normal_z)
    normal_x *= scale
    normal_y *= scale
    normal_z *= scale
    length = math.sqrt(1 - normal_x * normal_x)
    first_axis = length, -normal_x * normal_y / length, -normal_x * normal_z / length
    second_axis = 0.0, normal_z / length, -normal_y / length

    # `solver` is the inverse of the matrix of the moments' projections onto the axes.
    first_x = first_y = second_x = second_y = 0.0
    for component in range(3):
        window.axes[0, component] = first_axis[component]
        window.axes[1, component] = second_axis[component]
        first_x += first_axis[component] * x_moments[component]
        first_y += first_axis[component] * y_moments[component]
        second_x += second_axis[component] * x_moments[component]
        second_y += second_axis[component] * y_moments[component]
    determinant = first_x * second_y - first_y * second_x
    for axis, (x_cofactor, y_cofactor) in enumerate(((second_y, -second_x), (-first_y, first_x))):
        window.solver[axis, 0] = x_cofactor / determinant
        window.solver[axis, 1] = y_cofactor / determinant


@inline
def _update_slope_variance(
    window: Record, members: Booleans, correlation: Floats, full_window_moments: Floats
) -> None:
    """Set `slope_variance`.

    Parameters
    ----------
    window : record of WINDOW_DTYPE
    members : ndarray of bool, shape (window, window)
    correlation : ndarray, shape (2, lags, lags)
        By order, for this window's subset size.
    full_window_moments : ndarray, shape (2, 3)
        By order, a cache of the correlated moments of a window that has all its members. NaN until computed.
    """
    is_full = window.member_count == members.size
    for order_index in range(2):
        cached = full_window_moments[order_index]
        if is_full and not math.isnan(cached[0]):
            xx, xy, yy = cached[0], cached[1], cached[2]
        else:
            xx, xy, yy = _compute_correlated_moments(members, window.centroid, correlation[order_index])
        if is_full:
            cached[0], cached[1], cached[2] = xx, xy, yy
        for axis in range(2):
            x_weight = window.solver[axis, 0]
            y_weight = window.solver[axis, 1]
            window.slope_variance[order_index, axis] = (
                x_weight * x_weight * xx + 2 * x_weight * y_weight * xy + y_weight * y_weight * yy
            )


@kernel
def update_windows(
    operator: StrainOperator, indices: Integers, nodes: Integers, position: Floats, intact_edges: Booleans
) -> None:
    """Recompute the members and the fits of some windows.

    Parameters
    ----------
    operator : StrainOperator
        It is modified in place.
    indices : ndarray of int, shape (n,)
        The points whose windows are recomputed.
    nodes, position
        The attributes of the `Lattice`.
    intact_edges : ndarray of bool, shape (2, rows, columns)
    """
    full_window_moments = np.full((len(operator.correlation), 2, 3), np.nan)
    for index in indices:
        window = operator.windows[index]
        members = operator.members[index]
        row = nodes[index, 0]
        column = nodes[index, 1]
        _find_members(members, intact_edges, row, column)
        _update_centroid(window, members)
        if not window.is_usable:
            continue
        x_moments, y_moments, _ = _compute_first_moments(window, members, position, row, column)
        _update_tangent_plane(window, x_moments, y_moments)
        size_index = operator.size_indices[index]
        _update_slope_variance(
            window, members, operator.correlation[size_index], full_window_moments[size_index]
        )


@inline
def _project_covariance(vector: Vector, covariance: Floats) -> float:
    """Compute the variance of the dot product of a displacement and a vector.

    Parameters
    ----------
    vector : tuple of 3 floats
    covariance : ndarray, shape (axes, axes)
        The covariance of the displacement.

    Returns
    -------
    float
    """
    variance = 0.0
    for row in range(len(covariance)):
        for column in range(len(covariance)):
            variance += vector[row] * covariance[row, column] * vector[column]
    return variance


@inline
def _deform_axis(window: Record, axis: int, x_moments: Vector, y_moments: Vector) -> Vector:
    """Apply the fitted deformation gradient to a unit vector of the tangent plane.

    Parameters
    ----------
    window : record of WINDOW_DTYPE
    axis : {0, 1}
    x_moments, y_moments : tuple of 3 floats
        The first moments of the displacement.

    Returns
    -------
    tuple of 3 floats
        The deformed vector. Its length is the stretch.
    """
    unit_vector = window.axes[axis]
    x_weight = window.solver[axis, 0]
    y_weight = window.solver[axis, 1]
    return (
        unit_vector[0] + x_weight * x_moments[0] + y_weight * y_moments[0],
        unit_vector[1] + x_weight * x_moments[1] + y_weight * y_moments[1],
        unit_vector[2] + x_weight * x_moments[2] + y_weight * y_moments[2],
    )


@kernel
def compute_strain(
    operator: StrainOperator,
    nodes: Integers,
    node_values: Floats,
    covariance: Floats,
    is_second_order: Booleans,
) -> tuple[Floats, Floats]:
    """Compute the Green-Lagrange strain and its sigma.

    The strain of a rigid motion is exactly zero, even on a curved surface, because the fit that deforms the
    tangent axes is the same fit that derived them from the reference shape.

    Parameters
    ----------
    operator : StrainOperator
    nodes : ndarray of int, shape (N, 2)
    node_values : ndarray, shape (rows, columns, 4)
        The displacement and summed variance, in the field's unit.
    covariance : ndarray, shape (N, axes, axes)
        The covariance of each displacement.
    is_second_order : ndarray of bool, shape (N,)
        Whether each subset has a second-order shape function.

    Returns
    -------
    tensor, sigma : ndarray, shape (N, 3)
        xx, yy and xy. NaN for a window that is not usable.
    """
    tensor = np.full((len(nodes), 3), np.nan)
    sigma = np.full((len(nodes), 3), np.nan)
    for index, window in enumerate(operator.windows):
        if not window.is_usable:
            continue
        row = nodes[index, 0]
        column = nodes[index, 1]
        x_moments, y_moments, variance_sum = _compute_first_moments(
            window, operator.members[index], node_values, row, column
        )
        first = _deform_axis(window, 0, x_moments, y_moments)
        second = _deform_axis(window, 1, x_moments, y_moments)
        tensor[index, 0] = (first[0] * first[0] + first[1] * first[1] + first[2] * first[2] - 1) / 2
        tensor[index, 1] = (second[0] * second[0] + second[1] * second[1] + second[2] * second[2] - 1) / 2
        tensor[index, 2] = (first[0] * second[0] + first[1] * second[1] + first[2] * second[2]) / 2

        # The centre's covariance gives the anisotropy of the noise, and the window's mean variance its size.
        noise_scale = variance_sum / (window.member_count * node_values[row, column, VARIANCE])
        first_variance = noise_scale * _project_covariance(first, covariance[index])
        second_variance = noise_scale * _project_covariance(second, covariance[index])
        slope_variance = window.slope_variance[1 if is_second_order[index] else 0]
        sigma[index, 0] = math.sqrt(first_variance * slope_variance[0])
        sigma[index, 1] = math.sqrt(second_variance * slope_variance[1])
        sigma[index, 2] = (
            math.sqrt(first_variance * slope_variance[1] + second_variance * slope_variance[0]) / 2
        )
    return tensor, sigma
