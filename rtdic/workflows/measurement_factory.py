"""Creates the trackers, the solver and the strain calculator that a config describes.

A run, `rtdic plan` and the set-up check all use these functions. Gauges come from `gauge_factory`.
"""

from collections.abc import Sequence

import numpy as np

from rtdic.analysis.surface_strain import SurfaceStrain
from rtdic.arrays import Booleans, Floats, Image, Integers
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.geometry.stereo import Calibration
from rtdic.multirig.strain import StitchedStrain
from rtdic.planning.checks import NO_PATTERN_MESSAGE
from rtdic.planning.plan import Plan
from rtdic.planning.region import is_inside_polygon
from rtdic.tracking.groups import Group
from rtdic.tracking.mono import nominal_camera
from rtdic.tracking.options import TrackerOptions
from rtdic.tracking.solvers import MonoSolver, PlanarSolver, Solver, StereoSolver
from rtdic.tracking.tracker import Tracker, create_view_trackers, track_views


def create_trackers(config: Config, plan: Plan, *, allow_time_budget: bool = True) -> tuple[Tracker, ...]:
    """Return a single-threaded tracker for each view of `plan`, which may be one worker's band.

    With a live source, the search for lost points has a time budget in each frame. Set `allow_time_budget`
    to False for a result that does not depend on the speed of the host.
    """
    has_time_budget = allow_time_budget and config.source.pacing == "live"
    return create_view_trackers(plan, TrackerOptions(1, config.correlation.references, has_time_budget))


def create_solver(config: Config, plan: Plan, is_fixed: Booleans | None) -> Solver:
    """Return the solver that converts the views' matches to a field.

    `is_fixed` marks the plan's points that lie in fixed regions, or is None if there are none.
    """
    geometry = plan.geometry
    if isinstance(geometry, Calibration):
        assert plan.match is not None
        return StereoSolver(geometry, plan.layout, plan.match, is_fixed, config.steadying.self_check)
    camera = None
    if config.geometry.focal_mm and config.geometry.pixel_um:
        height, width = plan.left.shape
        camera = nominal_camera(config.geometry.focal_mm, config.geometry.pixel_um, (width, height))
    if not config.groups:
        return PlanarSolver(geometry, plan.layout, is_fixed, camera)
    if camera is None and geometry is not None:
        camera = geometry.camera
    if camera is None or camera.focal_length <= 1:  # a plane from a scale alone has no real lens
        raise InputError("Groups need a calibration, or geometry.focal_mm and pixel_um.")
    return MonoSolver(camera, plan.layout, _create_groups(config, plan.layout.points, is_fixed), is_fixed)


def _create_groups(config: Config, points: Floats, is_fixed: Booleans | None) -> list[Group]:
    groups = []
    for name, settings in config.groups.items():
        is_member = np.ones(len(points), bool)
        if settings.region is not None:
            is_member &= is_inside_polygon(points, settings.region)
        if is_fixed is not None:
            is_member &= ~is_fixed
        if not is_member.any():
            raise InputError(f"The region of the group {name!r} holds no point.")
        groups.append(Group(np.flatnonzero(is_member), name, settings.distance, settings.length))
    return groups


def create_surface_strain(config: Config, grid: Field, subset: int, mask: Booleans | None) -> SurfaceStrain:
    """Return the strain calculator for one rig's reference `grid`. `subset` is the median width in px."""
    return SurfaceStrain(grid, config.strain.window, subset, mask, config.strain.measure)


def create_stitched_strain(
    config: Config,
    grid: Field,
    rig_indices: Integers,
    subsets: Sequence[int],
    masks: Sequence[Booleans | None],
) -> StitchedStrain:
    """Return the strain calculator for a stitched reference `grid`. See `StitchedStrain`."""
    return StitchedStrain(grid, rig_indices, config.strain.window, subsets, masks, config.strain.measure)


class InProcessMeasurement:
    """Tracks and solves all points of one rig's plan in this process, as the workers and the collector do.

    The constructor measures the reference images, which also compiles the kernels for the other processes.
    It raises `InputError` if no point is valid.
    """

    def __init__(self, config: Config, plan: Plan, is_fixed: Booleans | None) -> None:
        self.trackers = create_trackers(config, plan, allow_time_budget=False)
        self._solver = create_solver(config, plan, is_fixed)
        self.reference = self.measure([image for image in (plan.left, plan.right) if image is not None])
        if not self.reference.valid.any():
            raise InputError(self._solver.problem or NO_PATTERN_MESSAGE)

    def measure(self, images: Sequence[Image]) -> Field:
        """Return the field of the next frame, from one image for each view."""
        matches = track_views(self.trackers, images, None)
        return self._solver.solve(matches, self.trackers[0].time)
