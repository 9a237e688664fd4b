"""Assigns the points of each detection to the numbered points of the target."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rtdic.arrays import Floats, Integers
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.detection import Detection
from rtdic.errors import CalibrationError

RIGHT_ANGLE_ROTATIONS = [np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), k) for k in range(4)]
# These values are empirical.
_MIN_DOT_FREQUENCY = 0.2  # a dot that appears in a smaller fraction of the images is background clutter
_RING_MATCH_SCORE = 10  # for a detected ring on one of the grid's rings
_RING_MISS_SCORE = -1  # for a solid dot on one of the grid's rings


@dataclass(frozen=True, eq=False)
class Grid:
    """The target's points, numbered row by row."""

    columns: int
    rows: int
    pitch: float
    """In mm."""
    rings: Integers
    """The numbers of the points that are rings."""

    @property
    def indices(self) -> Integers:
        """(P, 2): the column and row of each point."""
        return np.argwhere(np.ones((self.rows, self.columns)))[:, ::-1]

    @property
    def points(self) -> Floats:
        """(P, 3): the nominal positions in mm, about the centre. The z axis points into the target's face."""
        return np.pad((self.indices - self.indices.mean(axis=0)) * self.pitch, ((0, 0), (0, 1)))

    def iterate_placements(self, indices: Integers) -> Iterator[Integers]:
        """Yield the point numbers of (N, 2) `indices` for each rotation and shift that fits on the grid."""
        for rotation in RIGHT_ANGLE_ROTATIONS:
            rotated = indices @ rotation.T
            rotated -= rotated.min(axis=0)
            shift_counts = np.maximum((self.columns, self.rows) - rotated.max(axis=0), 0)
            for column, row in np.ndindex(*shift_counts):
                yield (rotated + (column, row)) @ (1, self.columns)

    @property
    def symmetries(self) -> list[tuple[Integers, Floats]]:
        """For each rotation that maps the grid onto itself: the points' new numbers, and its 3 x 3 matrix."""
        symmetries: list[tuple[Integers, Floats]] = []
        for numbers in self.iterate_placements(self.indices):
            rotation = np.eye(3)
            rotation[:2, :2] = np.linalg.lstsq(self.points[:, :2], self.points[numbers, :2])[0].T.round()
            symmetries.append((numbers, rotation))
        return symmetries


def find_grid(board: Board, detections: Sequence[Detection]) -> Grid:
    """The board's grid, with rings if the images agree on any. Raise if the images show another size."""
    no_rings = np.zeros(0, int)
    if board.kind == "charuco":
        sizes = (board.columns - 1, board.rows - 1), (board.rows - 1, board.columns - 1)
        size = max(sizes, key=lambda size: sum(_fits_within(detection, *size) for detection in detections))
        return Grid(*size, board.pitch, no_rings)
    stated_span = max(board.columns, board.rows), min(board.columns, board.rows)
    grid = Grid(board.columns, board.rows, board.pitch, no_rings)
    if ring_pattern := _find_ring_pattern(detections):
        dots, frequencies, rings = ring_pattern
        if np.any(np.sort(np.ptp(dots, axis=0))[::-1] >= stated_span):
            dots = dots[frequencies > _MIN_DOT_FREQUENCY]
        columns, rows = (np.ptp(dots, axis=0) + 1).tolist()
        span = max(columns, rows), min(columns, rows)
        if np.greater(span, stated_span).any():
            raise _create_size_error(board, span)
        grid = Grid(columns, rows, board.pitch, (rings - dots.min(axis=0)) @ (1, columns))
    span_counts = Counter(
        detection.span
        for detection in detections
        if detection.is_complete or np.greater(detection.span, stated_span).any()
    )
    stated_count = sum(detection.span == stated_span for detection in detections)
    for span, count in span_counts.most_common(1):
        if count > stated_count + len(detections) / 5:
            raise _create_size_error(board, span)
    return grid


def _fits_within(detection: Detection, columns: int, rows: int) -> bool:
    return bool(np.all(detection.indices < (columns, rows)))


def _create_size_error(board: Board, span: Sequence[int]) -> CalibrationError:
    return CalibrationError(
        f"The images show {span[0]} x {span[1]} {board.count_noun}, but --board says "
        f"{board.columns} x {board.rows}. Check its kind, its count and its pitch."
    )


def _find_ring_pattern(detections: Sequence[Detection]) -> tuple[Integers, Floats, Integers] | None:
    """Find the most frequent arrangement of rings. None if too few images agree on one.

    Return the (N, 2) indices of the dots around it, the fraction of its images that show each dot, and the
    (M, 2) indices of the rings.
    """
    dots_by_pattern: dict[tuple[tuple[int, ...], ...], list[Integers]] = {}
    for detection in detections:
        if detection.rings is not None and len(detection.rings) >= 3:
            orientations = []
            for rotation in RIGHT_ANGLE_ROTATIONS:
                rings = detection.rings @ rotation.T
                pattern = tuple(sorted(map(tuple, (rings - rings.min(axis=0)).tolist())))
                orientations.append((pattern, detection.indices @ rotation.T - rings.min(axis=0)))
            pattern, indices = min(orientations, key=lambda orientation: orientation[0])
            dots_by_pattern.setdefault(pattern, []).append(indices)
    pattern = max(dots_by_pattern, key=lambda key: len(dots_by_pattern[key]), default=())
    image_count = len(dots_by_pattern.get(pattern, ()))
    if image_count < max(min(2, len(detections)), len(detections) / 10, 1):
        return None
    dots, counts = np.unique(np.vstack(dots_by_pattern[pattern]), axis=0, return_counts=True)
    return dots, counts / image_count, np.array(pattern)


def find_numberings(detection: Detection | None, board: Board, grid: Grid) -> list[Floats] | str:
    """Return each possible (P, 2) array of the grid's pixels, with NaN for points that were not observed.

    A rotationally symmetric target has several. If there is none, return the reason, worded to follow the
    camera's name.
    """
    if detection is None:
        return "sees no target"
    options: list[Integers] = []
    if board.kind != "charuco":
        options = list(grid.iterate_placements(detection.indices))
    elif _fits_within(detection, grid.columns, grid.rows):
        options = [detection.indices @ (1, grid.columns)]
    extent = f"{detection.span[0]} x {detection.span[1]} {board.count_noun}"
    if not options:
        return f"sees {extent}"
    if detection.rings is not None and len(detection.rings) and len(grid.rings):
        is_ring = (detection.indices[:, None] == detection.rings).all(axis=2).any(axis=1)
        scores = np.isin(options, grid.rings) @ np.where(is_ring, _RING_MATCH_SCORE, _RING_MISS_SCORE)
        options = [numbers for numbers, score in zip(options, scores, strict=True) if score == scores.max()]
    if len(options) > 1 and sorted(detection.span) != sorted((grid.columns, grid.rows)):
        return f"sees only {extent}, and too few rings" if len(grid.rings) else f"sees only {extent}"
    numberings = np.full((len(options), grid.columns * grid.rows, 2), np.nan)
    for pixels, numbers in zip(numberings, options, strict=True):
        pixels[numbers] = detection.pixels
    return list(numberings)
