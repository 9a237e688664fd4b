"""Finds a square grid in a set of ellipses, by growing it from neighbour to neighbour."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Floats, Integers
from rtdic.calibration.targets.ellipses import Ellipses

Node = tuple[int, int]

_STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
# These values are empirical.
_NEIGHBOUR_COUNT = 24
_MAX_RADIUS_RATIO = 1.45  # between neighbours
_MAX_STEP_ERROR = 0.2  # pitches, between a dot and the position that its neighbour predicts
_MAX_SQUARENESS_ERROR = 0.45  # pitches
_MIN_PITCH, _MAX_PITCH = 2, 50  # dot radii
_MAX_SEED_COUNT = 12


def find_largest_grid(ellipses: Ellipses) -> tuple[Integers, Integers]:
    """The indices of the grid's ellipses, and their (N, 2) columns and rows from zero. Empty if none."""
    best_grid: dict[Node, int] = {}
    if len(ellipses.centres) >= len(_STEPS) + 1:
        builder = _GridBuilder(ellipses)
        visited: set[int] = set()
        seed_count = 0
        for seed, basis in builder.iterate_seeds():
            if seed in visited:
                continue
            grid = builder.grow_grid(seed, basis)
            visited |= set(grid.values())
            best_grid = max(best_grid, _keep_complete_cells(grid), key=len)
            seed_count += 1
            if seed_count == _MAX_SEED_COUNT:
                break
    nodes = np.array(list(best_grid), int).reshape(-1, 2)
    origin = nodes.min(axis=0, initial=2**30)  # `initial` allows an empty grid
    return np.array(list(best_grid.values()), int), nodes - origin


def _keep_complete_cells(grid: dict[Node, int]) -> dict[Node, int]:
    """Drop dots that are in no cell of four, such as blobs beside the target that continue a row."""
    return {
        (x, y): dot
        for (x, y), dot in grid.items()
        if any({(x + i, y), (x, y + j), (x + i, y + j)} <= grid.keys() for i in (-1, 1) for j in (-1, 1))
    }


class _GridBuilder:
    """A basis is a 2 x 2 matrix whose columns are the steps, in px, to the next column and the next row."""

    def __init__(self, ellipses: Ellipses) -> None:
        centres = ellipses.centres
        radii = ellipses.radii
        self._axes = ellipses.axes
        self._neighbours = KDTree(centres).query(centres, min(_NEIGHBOUR_COUNT + 1, len(centres)))[1][:, 1:]
        is_similar = np.abs(np.log(radii[self._neighbours] / radii[:, None])) < np.log(_MAX_RADIUS_RATIO)
        # A neighbour of a different size gets an offset that matches no step.
        self._offsets = np.where(is_similar[..., None], centres[self._neighbours] - centres[:, None], 1e9)

    def iterate_seeds(self) -> Iterator[tuple[int, Floats]]:
        """Yield each dot that has all eight neighbours, and its basis, the most regular first.

        In coordinates that make a dot circular, its grid is square. So a diagonal cannot be mistaken for a
        row in a steeply tilted view.
        """
        rectified = self._offsets @ np.linalg.inv(self._axes).mT
        dots = np.arange(len(rectified))
        column_steps = rectified[dots, np.linalg.norm(rectified, axis=2).argmin(axis=1)]
        perpendicular = column_steps[:, None, ::-1] * (-1, 1)
        row_steps = rectified[dots, np.linalg.norm(rectified - perpendicular, axis=2).argmin(axis=1)]
        pitches = np.linalg.norm(column_steps, axis=1)
        is_square = np.linalg.norm(row_steps - perpendicular[:, 0], axis=1) < _MAX_SQUARENESS_ERROR * pitches
        dots = dots[is_square & (pitches > _MIN_PITCH) & (pitches < _MAX_PITCH)]
        bases = self._axes[dots] @ np.stack([column_steps[dots], row_steps[dots]], axis=2)
        errors = _compute_step_errors(self._offsets[dots], bases, _STEPS).min(axis=-1).max(axis=-1)
        for index in np.argsort(errors)[: np.count_nonzero(errors < _MAX_STEP_ERROR)]:
            yield int(dots[index]), bases[index]

    def grow_grid(self, seed: int, basis: Floats) -> dict[Node, int]:
        """Search breadth first. Each dot updates the basis, which so follows perspective and distortion."""
        grid = {(0, 0): seed}
        used = {seed}
        queue = deque([(0, 0, basis)])
        while queue:
            x, y, basis = queue.popleft()
            dot = grid[x, y]
            errors = _compute_step_errors(self._offsets[dot], basis, _STEPS[:4])
            matches = [
                (side, int(row.argmin())) for side, row in enumerate(errors) if row.min() < _MAX_STEP_ERROR
            ]
            basis = basis.copy()
            for side, neighbour in matches:
                basis[:, side % 2] = self._offsets[dot, neighbour] * _STEPS[side].sum()
            for side, neighbour in matches:
                node = x + int(_STEPS[side, 0]), y + int(_STEPS[side, 1])
                next_dot = int(self._neighbours[dot, neighbour])
                if node not in grid and next_dot not in used:
                    grid[node] = next_dot
                    used.add(next_dot)
                    queue.append((*node, basis))
        return grid


def _compute_step_errors(offsets: Floats, basis: Floats, steps: Integers) -> Floats:
    """(..., steps, neighbours): the distance, in pitches, of each neighbour from the end of each step."""
    grid_offsets = offsets @ np.linalg.inv(basis).mT
    return np.asarray(np.abs(grid_offsets[..., None, :, :] - steps[:, None]).max(axis=-1))
