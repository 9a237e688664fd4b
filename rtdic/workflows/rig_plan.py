"""Makes one rig's plan from its config and its reference images: the region, the points and the subsets."""

import logging
import math
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from rtdic.arrays import Booleans, Floats, Image
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.planning.checks import check_image, check_mask, make_layout
from rtdic.planning.grid import grid
from rtdic.planning.natural_texture import pick_points
from rtdic.planning.plan import Plan, SizingTarget, make_plan
from rtdic.planning.region import find_region, region
from rtdic.planning.sizing import Choice
from rtdic.sources.images import read_mask
from rtdic.workflows.plan_file import load_subset_sizes
from rtdic.workflows.required_points import list_rig_pinned_points, select_required_nodes
from rtdic.workflows.rig_source import RigSource

log = logging.getLogger(__name__)

_MAX_FIXED_POINT_COUNT = 150  # empirical. For a grid, it sets the step and is approximate
_EDGE_MARGIN_PX = 3  # between a subset and the edge of the image, for interpolation


def make_union_mask(image_shape: tuple[int, ...], figures: list[Any]) -> Booleans | None:
    """Return the mask of the pixels in any of `figures`, or None if there are no figures."""
    if not figures:
        return None
    return np.asarray(np.logical_or.reduce([region(image_shape, figure, []) for figure in figures]))


def _make_specimen_mask(config: Config, image: Image) -> Booleans | None:
    """Return the intersection of all masks that the config gives, or None for the whole image."""
    settings = config.region
    masks = []
    if settings.outline is not None:
        masks.append(region(image.shape, settings.outline))
    if settings.mask is not None:
        masks.append(check_mask(read_mask(settings.mask), image.shape))
    group_regions = [group.region for group in config.groups.values()]
    if group_regions and all(group_regions):
        masks.append(np.asarray(make_union_mask(image.shape, group_regions)))

    # Holes do not bound the specimen, so they do not replace the search for its pattern.
    is_bounded = masks or config.grid.roi or config.grid.gauges_only or config.grid.natural
    uses_pattern = not is_bounded if settings.from_pattern is None else settings.from_pattern
    if uses_pattern:
        pattern_mask = find_region(image, config.correlation.nominal_subset)
        if not pattern_mask.any():
            raise InputError(
                "No pattern was found in the reference image. Check the lighting, or give a region."
            )
        log.info(f"The pattern covers {pattern_mask.mean():.0%} of the reference image.")
        masks.append(pattern_mask)
    if settings.holes:
        masks.append(region(image.shape, holes=settings.holes))
    return np.logical_and.reduce(masks) if masks else None


def make_grid_points(
    config: Config, image: Image, mask: Booleans | None, fixed_mask: Booleans | None
) -> Floats:
    """Return the (N, 2) grid nodes or natural points that are in `mask` and not in `fixed_mask`."""
    if fixed_mask is not None:
        mask = ~fixed_mask if mask is None else mask & ~fixed_mask
    settings = config.grid
    subset = config.correlation.nominal_subset
    if settings.natural:
        noise = config.planning.noise
        return pick_points(image, settings.natural, mask=mask, roi=settings.roi, subset=subset, noise=noise)
    return grid(image.shape, settings.step, settings.roi, mask, margin=subset // 2 + _EDGE_MARGIN_PX)


def _make_fixed_points(config: Config, image: Image, fixed_mask: Booleans | None) -> Floats:
    """Return (N, 2) points whose subsets lie wholly in the fixed regions, and overlap by at most half."""
    if fixed_mask is None:
        return np.zeros((0, 2))
    subset = config.correlation.nominal_subset
    centre_mask = cv2.erode(fixed_mask.view(np.uint8), np.ones((subset, subset), np.uint8)).view(bool)
    if not centre_mask.any():
        raise InputError(f"A fixed region must be wider and taller than a subset, which is {subset} px.")
    if config.grid.natural:
        noise = config.planning.noise
        return pick_points(image, _MAX_FIXED_POINT_COUNT, mask=fixed_mask, subset=subset, noise=noise)
    step = max(subset // 2, math.isqrt(np.count_nonzero(centre_mask) // _MAX_FIXED_POINT_COUNT))
    return grid(image.shape, step, None, centre_mask, margin=subset // 2 + _EDGE_MARGIN_PX)


class RigPlan:
    """The plan of one rig. Its N points are the grid, the pinned points and the fixed points, sorted by y.

    Parameters
    ----------
    config : Config
        The config of this rig.
    rig : RigSource
        Gives the reference images, the geometry and the camera noise.
    use_plan_file : bool
        Whether automatic subset sizes may come from `planning.file`.

    Attributes
    ----------
    plan : Plan
    choice : Choice or None
        The chosen sizes and their predicted scatter. None if the sizes were given or loaded.
    on_grid : ndarray of bool, shape (N,)
    fixed : ndarray of bool, shape (N,), or None
        The points in fixed regions. None if there are none.
    """

    def __init__(self, config: Config, rig: RigSource, use_plan_file: bool = True) -> None:
        images = rig.source.get_reference_frame().images
        image = check_image(images[0], "The reference")
        mask = _make_specimen_mask(config, image)
        fixed_mask = make_union_mask(image.shape, config.steadying.fixed)
        nodes = make_grid_points(config, image, mask, fixed_mask)
        if config.grid.gauges_only:
            nodes = nodes[select_required_nodes(config, nodes)]
        fixed_points = _make_fixed_points(config, image, fixed_mask)
        pinned_pixels = [point.pixel for point in list_rig_pinned_points(config)]
        specimen_point_count = len(nodes) + len(pinned_pixels)
        if specimen_point_count == 0:
            raise InputError("The gauges' regions hold no point of the grid.")

        points = np.vstack([nodes, *pinned_pixels, fixed_points])
        row_order = np.argsort(points[:, 1], kind="stable")
        self.on_grid: Booleans = row_order < len(nodes)
        self.fixed: Booleans | None = row_order >= specimen_point_count if len(fixed_points) else None
        if mask is not None and fixed_mask is not None:
            mask = mask | fixed_mask
        settings = config.correlation
        layout = make_layout(
            image,
            points[row_order],
            settings.subset,
            settings.order,
            settings.shape,
            settings.prefilter,
            mask,
        )

        sizing_target = None
        if settings.subset == "auto":
            sizes = load_subset_sizes(config, image.shape, layout.points) if use_plan_file else None
            if sizes is None:
                sizing_target = _make_sizing_target(config, rig, images)
            else:
                layout = replace(layout, sizes=sizes)
        self.plan, self.choice = make_plan(images, rig.geometry, layout, sizing_target)
        _log_plan(self.plan, self.choice)


def _make_sizing_target(config: Config, rig: RigSource, images: tuple[Image, ...]) -> SizingTarget:
    planning = config.planning
    left_noise = rig.estimate_noise(images, 0)
    right_noise = rig.estimate_noise(images, 1) if len(images) > 1 else None
    return SizingTarget(planning.target_px, planning.target_um, (left_noise, right_noise), planning.model)


def _log_plan(plan: Plan, choice: Choice | None) -> None:
    if plan.match is not None:
        log.info(f"The calibration's epipolar error is {plan.match.epipolar_error:.2f} px.")
    if choice is None:
        return
    is_usable = np.isfinite(choice.sigma[:, 0])
    if not is_usable.any():
        return
    missed_count = np.count_nonzero(is_usable & ~choice.met)
    exception = f", which {missed_count:,} points cannot meet" if missed_count else ""
    log.info(
        f"Subsets are typically {np.median(choice.size[is_usable]):.0f} px wide, for a scatter of "
        f"{choice.target:.2g} {choice.unit}{exception}."
    )
