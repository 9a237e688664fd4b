"""The points of a target that were detected in one image."""

from dataclasses import dataclass

import numpy as np

from rtdic.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Detection:
    indices: Integers
    """(N, 2): column and row, with the image's handedness. Except on ChArUco, any corner may be (0, 0)."""
    pixels: Floats
    """(N, 2) in px. NaN for a point that was detected but cannot be measured accurately."""
    is_complete: bool = False
    """Whether a further row or column, on any side, would have been within the image."""
    rings: Integers | None = None
    """(M, 2): the indices of the dots that are rings. None if the points are corners."""
    areas: Floats | None = None
    """(N,): the areas of the dots in square px. None if the points are corners."""

    @property
    def span(self) -> tuple[int, int]:
        """The number of points along the longer side and along the shorter side."""
        short, long = np.sort(np.ptp(self.indices, axis=0) + 1).tolist()
        return long, short

    def get_measured_points(self) -> tuple[Floats, Floats]:
        """The indices and pixels of the points that are not NaN."""
        is_measured = np.isfinite(self.pixels[:, 0])
        return self.indices[is_measured].astype(float), self.pixels[is_measured]
