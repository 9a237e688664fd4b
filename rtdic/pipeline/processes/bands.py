"""Divides a plan's points into bands of grid rows, one for each worker."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rtdic.arrays import Booleans
from rtdic.correlation.layout import Layout, split_rows
from rtdic.correlation.simd import WIDTH
from rtdic.field import Field
from rtdic.messaging.messages import Values
from rtdic.planning.plan import Plan

# These three values are empirical.
_MIN_BAND_POINTS = 32  # fewer points take less time to track than their frames take to send
_LARGE_SUBSET_RATIO = 1.5  # to the band's median subset size
_POINT_OVERHEAD = 35  # the cost of a point besides its pixels, in SIMD runs of `WIDTH` pixels


class Band(NamedTuple):
    """Two nested ranges of the plan's point indices: a worker tracks one, and reports the other."""

    tracked_start: int
    reported_start: int
    reported_stop: int
    tracked_stop: int

    @property
    def reported_slice(self) -> slice:
        """The reported points, as indices into the tracked points."""
        return slice(self.reported_start - self.tracked_start, self.reported_stop - self.tracked_start)

    def slice_plan(self, plan: Plan) -> Plan:
        """Return the plan of the tracked points.

        Large subsets outside the reported range are disabled, because they would need many more image rows.
        """
        band_plan = plan[self.tracked_start : self.tracked_stop]
        sizes = band_plan.layout.sizes
        is_disabled = sizes > _LARGE_SUBSET_RATIO * np.median(sizes[self.reported_slice])
        is_disabled[self.reported_slice] = False
        return band_plan.disable_points(is_disabled)


@dataclass(frozen=True)
class Division:
    """The state topic `division`: what acquisition derives from a rig's plan. It is not saved to disk."""

    reference: Field
    bands: list[Band]
    subset_size: int
    """The median over the valid points, in px."""
    frame_count: int | None
    """None if the source has no end."""

    def to_values(self) -> Values:
        reference = self.reference
        return {
            "points": reference.points,
            "displacement": reference.displacement,
            "sigma": reference.sigma,
            "covariance": reference.covariance,
            "status": reference.status,
            "zncc": reference.zncc,
            "unit": reference.unit,
            "subset_order": reference.subset_order,
            "position": reference.position,
            "pixels": reference.pixels,
            "temperature": reference.temperature,
            "temperature_sigma": reference.temperature_sigma,
            "subset_size": reference.subset_size,
            "rigid_groups": reference.rigid_groups,
            "common_sigma": reference.common_sigma,
            "common_covariance": reference.common_covariance,
            "is_common_error_rigid": reference.is_common_error_rigid,
            "bands": self.bands,
            "subset": self.subset_size,
            "length": self.frame_count,
        }

    @classmethod
    def from_values(cls, values: Values) -> Self:
        reference = Field(
            points=values["points"],
            displacement=values["displacement"],
            sigma=values["sigma"],
            covariance=values["covariance"],
            status=values["status"],
            zncc=values["zncc"],
            unit=values["unit"],
            subset_order=values["subset_order"],
            position=values["position"],
            pixels=values["pixels"],
            temperature=values["temperature"],
            temperature_sigma=values["temperature_sigma"],
            subset_size=values["subset_size"],
            rigid_groups=values["rigid_groups"],
            common_sigma=values["common_sigma"],
            common_covariance=values["common_covariance"],
            is_common_error_rigid=values["is_common_error_rigid"],
        )
        return cls(reference, [Band(*band) for band in values["bands"]], values["subset"], values["length"])


def divide_into_bands(layout: Layout, max_count: int, is_tracked: Booleans) -> list[Band]:
    """Return at most `max_count` bands of whole grid rows, which take about the same time to track.

    A subset's order depends on its neighbours. So if orders are adaptive, a band also tracks the adjacent
    rows, and chooses the same orders as a single worker, except near a subset far above the median size.
    """
    point_y = layout.points[:, 1]
    runs_per_row = (layout.sizes + WIDTH - 1) // WIDTH
    costs = np.where(is_tracked, layout.sizes * runs_per_row + _POINT_OVERHEAD, 0)
    band_count = min(max_count, max(int(is_tracked.sum()) // _MIN_BAND_POINTS, 1))
    bands = []
    for reported in split_rows(layout.row_indices, band_count, costs):
        tracked_start = reported.start
        tracked_stop = reported.stop
        if layout.adaptive:
            row_step = np.median(np.diff(np.unique(point_y)).tolist() or [0])
            median_size = np.median(layout.sizes[reported])
            margin = 2 * max(round(median_size / 2 / max(row_step, 1)), 1) * row_step
            tracked_start = int(np.searchsorted(point_y, point_y[reported.start] - margin, "left"))
            tracked_stop = int(np.searchsorted(point_y, point_y[reported.stop - 1] + margin, "right"))
        bands.append(Band(tracked_start, reported.start, reported.stop, tracked_stop))
    return bands
