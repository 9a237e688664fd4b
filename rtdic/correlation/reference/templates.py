"""Construction of reference templates from images.

First references share the template of one image, so that overlapping subsets share cache lines. A later
reference can come from a different frame for each point, so each has its own patch.
"""

import cv2
import numpy as np

from rtdic.arrays import Booleans, Floats, Image, Integers, Records
from rtdic.correlation.reference import stencil, subsets
from rtdic.correlation.reference.stencil import TrimRegion
from rtdic.correlation.reference.subsets import SUBSET, Reference, count_runs
from rtdic.correlation.reference.texture import DERIVATIVE, Texture
from rtdic.correlation.simd import CACHE_LINE_FLOATS, WIDTH
from rtdic.correlation.solver.interpolation import (
    WHOLE_PIXEL_WEIGHTS,
    make_coefficient_filter,
    make_gaussian_taps,
)
from rtdic.status import Status

BORDER = 2
"""Subsets exclude this many pixels at the image's edge, where the filters lack neighbouring pixels."""
MAX_PATCH_BYTES = 2**32
"""The limit on the template memory of a `PatchStore`."""
_BATCH_SIZE = 64  # the number of patches filtered at once; small enough to stay in the cache


def outline_subsets(
    shape: tuple[int, ...], centres: Integers, radii: Integers, term_counts: Integers, circular: Booleans
) -> Records:
    """Create SUBSET records that have only their geometry, clipped to an image of `shape`."""
    records = np.zeros(len(centres), SUBSET)
    max_position = np.array(shape[::-1]) - 1
    is_in_view = np.all((centres >= 0) & (centres <= max_position), axis=1)
    centres = np.clip(centres, 0, max_position)
    records["x"], records["y"] = centres.T
    records["left"], records["top"] = np.maximum(-radii[:, None], BORDER - centres).T
    records["right"], records["bottom"] = np.minimum(radii[:, None], max_position - BORDER - centres).T
    records["radius"] = radii
    records["term_count"] = term_counts
    records["circular"] = circular
    records["status"] = np.where(is_in_view, Status.VALID, Status.OUT_OF_VIEW)
    return records


class TemplateBuilder:
    """Filters image pixels into templates, and builds references from them."""

    def __init__(self, texture: Texture, prefilter: float) -> None:
        self.texture = texture
        self._intensity_taps = np.convolve(make_coefficient_filter(prefilter), WHOLE_PIXEL_WEIGHTS)
        self._smoothing_taps = make_gaussian_taps(texture.smoothing)
        self.filter_radius = (
            len(self._intensity_taps) + len(self._smoothing_taps) + len(DERIVATIVE) - 3
        ) // 2
        """The distance in px beyond a subset that the filters read."""

    def build_shared_reference(
        self, image: Image, records: Records, trim: TrimRegion, with_second_order: bool
    ) -> tuple[Reference, Records]:
        """Build a reference whose subsets share one template, completing `records` in place.

        The second result holds the same subsets for second order. It is empty unless `with_second_order`.
        """
        centres = np.column_stack([records["x"], records["y"]])
        valid_centres = centres[records["status"] == Status.VALID]
        if len(valid_centres) == 0:
            valid_centres = centres[:1]
        margin = records["radius"].max() + self.filter_radius
        corner = np.maximum(valid_centres.min(0) - margin, 0)
        end = valid_centres.max(0) + margin + 1
        reference, gradient = self._build_reference(
            image[corner[1] : end[1], corner[0] : end[0]], centres - corner, records, trim
        )
        second_order = records.copy() if with_second_order else records[:0]
        second_order["term_count"] = 6
        subsets.precompute_subsets(reference._replace(subsets=second_order), gradient)
        return reference, second_order

    def copy_tiles(self, rows: Image, top: int, records: Records) -> list[Image]:
        """Copy the square of pixels that each subset needs. `rows` is the image from row `top` on."""
        tiles = []
        (height, width) = rows.shape
        for x, y, radius in records[["x", "y", "radius"]].tolist():
            half_width = radius + self.filter_radius
            y = y - top
            if half_width <= x < width - half_width and half_width <= y < height - half_width:
                tiles.append(
                    rows[y - half_width : y + half_width + 1, x - half_width : x + half_width + 1].copy()
                )
            else:
                span = np.arange(-half_width, half_width + 1)
                tiles.append(rows[np.ix_((y + span).clip(0, height - 1), (x + span).clip(0, width - 1))])
        return tiles

    def build_tiled_reference(self, tiles: list[Image], records: Records, trim: TrimRegion) -> Reference:
        """Build a reference from tiles of equal size, with one tile for each of `records`."""
        side = len(tiles[0])
        centres = np.column_stack([side // 2 + side * np.arange(len(tiles)), np.full(len(tiles), side // 2)])
        return self._build_reference(np.hstack(tiles), centres, records, trim)[0]

    def compute_planes(self, pixels: Image) -> tuple[Floats, Floats]:
        """Return the template, of shape (rows, 3, pitch), and the unsmoothed gradient in the same layout."""
        height, width = pixels.shape
        # The pitch is an odd number of cache lines, and leaves space for a run at the last column.
        line_count = ((width + WIDTH) // CACHE_LINE_FLOATS + 1) | 1
        pitch = CACHE_LINE_FLOATS * line_count
        template = np.zeros((height, 3, pitch), np.float32)
        gradient = np.zeros((height, 3, pitch), np.float32)

        def apply_filter(source: Image, x_taps: Floats, y_taps: Floats, out: Floats) -> None:
            cv2.sepFilter2D(
                source[:, :width],
                cv2.CV_32F,
                x_taps,
                y_taps,
                dst=out[:, :width],
                borderType=cv2.BORDER_REPLICATE,
            )

        apply_filter(pixels.astype(np.float32), self._intensity_taps, self._intensity_taps, template[:, 0])
        for plane, x_taps, y_taps in ((1, DERIVATIVE, np.ones(1)), (2, np.ones(1), DERIVATIVE)):
            apply_filter(template[:, 0], x_taps, y_taps, gradient[:, plane])
            apply_filter(gradient[:, plane], self._smoothing_taps, self._smoothing_taps, template[:, plane])
        return template, gradient

    def _build_reference(
        self, pixels: Image, centres: Integers, records: Records, trim: TrimRegion
    ) -> tuple[Reference, Floats]:
        template, gradient = self.compute_planes(pixels)
        pitch = template.shape[2]
        run_counts = count_runs(records)
        records["pitch"] = pitch
        records["origin"] = centres @ (1, 3 * pitch)
        records["stencil"] = np.cumsum(run_counts) - run_counts
        reference = Reference(records, template.ravel(), np.zeros(run_counts.sum(), np.uint16), self.texture)
        stencil.draw_stencils(reference, trim)
        subsets.precompute_subsets(reference, gradient.ravel())
        return reference, gradient.ravel()


class PatchStore:
    """Storage for at most one later reference per point. Unused patches use no physical memory."""

    def __init__(self, builder: TemplateBuilder, radii: Integers) -> None:
        self._builder = builder
        self._radii = radii.astype(np.int64)
        sides = 2 * self._radii + 1
        self._pitches = (sides // WIDTH + 2) * WIDTH  # a run may start at any column
        self._float_counts = 3 * sides * self._pitches
        capacity = min(int(self._float_counts.sum()), MAX_PATCH_BYTES // 4)
        template = np.zeros(capacity, np.float32)
        stencils = np.zeros(capacity // (3 * WIDTH), np.uint16)
        self.reference = Reference(np.zeros(len(radii), SUBSET), template, stencils, builder.texture)
        self.tiles: dict[int, Image] = {}
        """By point index, the raw pixels from which its patch was built, centred on the subset."""
        self._used_float_count = 0

    def _allocate_patches(self, points: Integers) -> Booleans:
        """Allocate patches for the `points` that have none. Return which of `points` now have one."""
        records = self.reference.subsets
        new_points = points[records["pitch"][points] == 0]
        ends = self._used_float_count + np.cumsum(self._float_counts[new_points])
        new_points = new_points[ends <= len(self.reference.template)]
        ends = ends[ends <= len(self.reference.template)]
        starts = ends - self._float_counts[new_points]
        self._used_float_count = int(ends.max(initial=self._used_float_count))
        records["pitch"][new_points] = self._pitches[new_points]
        records["stencil"][new_points] = starts // (3 * WIDTH)
        records["origin"][new_points] = starts + self._radii[new_points] * (3 * self._pitches[new_points] + 1)
        return np.asarray(records["pitch"][points] > 0)

    def replace_references(
        self, points: Integers, tiles: list[Image], records: Records, trim: TrimRegion
    ) -> Booleans:
        """Build new references for `points` from their `tiles` and outlined `records`.

        Return which of them are usable. The other points keep their previous references.
        """
        records["status"][~self._allocate_patches(points)] = Status.LOST
        usable = np.zeros(len(points), bool)
        for radius in np.unique(records["radius"]):
            same_radius = np.flatnonzero(records["radius"] == radius)
            for batch in np.split(same_radius, range(_BATCH_SIZE, len(same_radius), _BATCH_SIZE)):
                batch_trim = trim._replace(to_mask=trim.to_mask[batch], to_view=trim.to_view[batch])
                batch_reference = self._builder.build_tiled_reference(
                    [tiles[index] for index in batch], records[batch], batch_trim
                )
                subsets.copy_subsets(self.reference, points[batch], batch_reference)
                usable[batch] = batch_reference.subsets["status"] == Status.VALID.value
        self.tiles.update(
            {point: tiles[index] for index, point in enumerate(points.tolist()) if usable[index]}
        )
        return usable
