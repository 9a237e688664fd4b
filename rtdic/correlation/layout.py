"""The points to track, and the subset parameters of each."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rtdic.arrays import Booleans, Floats, Integers


@dataclass(frozen=True, eq=False)
class Layout:
    points: Floats
    """(N, 2): x, y in px in this camera's reference image. They need not be whole pixels."""
    sizes: Integers
    """(N,): the odd subset widths in px."""
    orders: Integers
    adaptive: bool
    """Whether `orders` holds only initial values, which tracking switches between 1 and 2."""
    circular: Booleans
    prefilter: float
    """The sigma in px of the Gaussian blur that is applied to all images."""
    mask: Booleans | None
    """True on the specimen, in camera 1's reference image."""
    anchors: Floats
    """The points in camera 1's reference image."""
    to_mask: Floats
    """(N, 2, 2): the Jacobian of each anchor with respect to its point."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, part: slice) -> "Layout":
        return replace(
            self,
            points=self.points[part],
            sizes=self.sizes[part],
            orders=self.orders[part],
            circular=self.circular[part],
            anchors=self.anchors[part],
            to_mask=self.to_mask[part],
        )

    @property
    def row_indices(self) -> Integers:
        """(N,): an index that is equal for consecutive points in the same row of the grid."""
        return np.cumsum(np.diff(self.anchors[:, 1], prepend=np.nan) != 0)


def split_rows(rows: Integers, max_part_count: int, costs: Integers | None = None) -> list[slice]:
    """Split the points into at most `max_part_count` slices, each of whole grid rows.

    `rows` is each point's row index. The slices have similar sums of `costs`, or similar numbers of points
    if `costs` is None.
    """
    starts = np.flatnonzero(np.diff(rows, prepend=np.nan, append=np.nan))
    cumulative_cost = starts if costs is None else np.append(0, np.cumsum(costs))[starts]
    ideal_costs = np.linspace(0, cumulative_cost[-1], max_part_count + 1)[1:-1]
    boundaries = np.unique(
        [0, *starts[np.abs(cumulative_cost - ideal_costs[:, None]).argmin(axis=1)], len(rows)]
    )
    return [slice(start, stop) for start, stop in pairwise(boundaries.tolist())]
