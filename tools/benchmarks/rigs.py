"""Four simulated rigs around a cylinder: the stitched field against the truth and against each rig alone."""

import time
from functools import cache
from itertools import pairwise

import numpy as np

import rtdic
from rtdic import rig_offset
from rtdic.multirig.grid_surface import GridSurface
from rtdic.multirig.overlaps import RigReference, find_pattern_ties
from rtdic.multirig.poses import adjust_poses
from rtdic.multirig.stitching import Stitcher
from rtdic.simulation.cylinder import Cylinder
from rtdic.simulation.speckle import photograph

SECTOR_DEGREES = 5


class RigRing:
    """Rigs at `bearings` degrees around a cylinder, registered by the pattern in their overlaps."""

    def __init__(self, bearings=(0, 90, 180, 270), size=(640, 360), step=10, subset=25):
        self.scenes = [Cylinder(size, 0, bearing) for bearing in bearings]
        self.trackers = []
        self.references = []
        self._rng = np.random.default_rng(0)
        names = [str(bearing) for bearing in bearings]
        rig_inputs = []
        for name, scene in zip(names, self.scenes, strict=True):
            images = self._render_pair(scene, 0)
            mask = rtdic.find_region(images[0], subset)
            points = rtdic.grid(images[0].shape, step, mask=mask, margin=subset // 2 + 3)
            tracker = rtdic.StereoTracker(*images, scene.rig, points, subset, order=2, mask=mask)
            reference = tracker.track(*images)
            surface = GridSurface(reference, np.ones(len(points), bool), step)
            self.trackers.append(tracker)
            self.references.append(reference)
            rig_inputs.append(RigReference(name, images[0], scene.rig, surface, subset))
        start_time = time.perf_counter()
        self.ties = list(find_pattern_ties(rig_inputs))
        self.poses = adjust_poses(names, self.ties, 0)
        self.registration_seconds = time.perf_counter() - start_time
        self.stitcher = Stitcher(rig_inputs, self.poses)

    def track_fields(self, load):
        """Track the next frame in each rig, and return the unstitched fields."""
        return [
            tracker.track(*self._render_pair(scene, load))
            for tracker, scene in zip(self.trackers, self.scenes, strict=True)
        ]

    def _render_pair(self, scene, load):
        return [photograph(_render_view(scene, view, load), self._rng) for view in (0, 1)]


@cache
def _render_view(scene, view, load):
    return scene.render(view, load)


def compute_stitched_truth(scenes, points, load):
    """Return the true position and displacement (N, 3) at a stitched field's points, in rig 0's frame."""
    position = np.full((len(points), 3), np.nan)
    displacement = np.full((len(points), 3), np.nan)
    first_scene = scenes[0]
    for rig_index, scene in enumerate(scenes):
        in_rig = rig_offset.get_rig_indices(points) == rig_index
        rig_position, rig_displacement = scene.compute_ground_truth(
            points[in_rig] - rig_offset.get_rig_origin(rig_index), load
        )
        world_position = rig_position @ scene.rotation.T + scene.translation
        position[in_rig] = (world_position - first_scene.translation) @ first_scene.rotation
        displacement[in_rig] = rig_displacement @ scene.rotation.T @ first_scene.rotation
    return position, displacement


def compute_cylinder_angles(scenes, position):
    """Return the angle about the cylinder's axis, from 0 to 360 degrees, of positions in rig 0's frame."""
    x, _, z = (position @ scenes[0].rotation.T + scenes[0].translation).T
    return np.degrees(np.arctan2(x, -z)) % 360


def compute_vector_rms(vectors):
    """Return the RMS length of (N, 3) vectors, ignoring NaN."""
    return np.sqrt(np.nanmean(np.sum(vectors**2, axis=1)))


def measure_stitching_errors(ring, load=1.0):
    """Track up to `load` in three frames, and return the errors of the stitched field.

    `shape` and `motion` are the RMS errors of position and displacement in mm. The keys with `alone` have the
    same for the unstitched fields. `step` is the largest change in the mean error between adjacent sectors,
    in mm. `gap` is the largest angle without a valid point, in degrees. `sigmas` is the error over sigma.
    """
    for intermediate_load in np.linspace(0, load, 4)[1:]:
        rig_fields = ring.track_fields(intermediate_load)
    rig_position_errors = []
    rig_displacement_errors = []
    for scene, rig_field in zip(ring.scenes, rig_fields, strict=True):
        true_position, true_displacement = scene.compute_ground_truth(rig_field.points, load)
        rig_position_errors.append(rig_field.position - true_position)
        rig_displacement_errors.append(rig_field.displacement - true_displacement)

    field = ring.stitcher.stitch(rig_fields)
    true_position, true_displacement = compute_stitched_truth(ring.scenes, field.points, load)
    error = field.displacement - true_displacement
    angles = compute_cylinder_angles(ring.scenes, true_position)
    sector_means = [
        np.nanmean(error[(angles >= start) & (angles < start + SECTOR_DEGREES)], axis=0)
        for start in range(0, 360, SECTOR_DEGREES)
    ]
    adjacent_means = pairwise([*sector_means, sector_means[0]])
    valid_angles = np.sort(angles[field.valid])
    return {
        "shape": compute_vector_rms(field.position - true_position),
        "shape alone": compute_vector_rms(np.vstack(rig_position_errors)),
        "motion": compute_vector_rms(error),
        "motion alone": compute_vector_rms(np.vstack(rig_displacement_errors)),
        "step": max(np.linalg.norm(second - first) for first, second in adjacent_means),
        "gap": np.diff(valid_angles, append=valid_angles[0] + 360).max(),
        "sigmas": np.sqrt(np.nanmean((error / field.sigma) ** 2)),
    }


def report():
    for size, step, subset in (((640, 360), 10, 25), ((2048, 1200), 16, 31)):
        ring = RigRing(size=size, step=step, subset=subset)
        errors = measure_stitching_errors(ring)
        rig_fields = ring.track_fields(1.0)
        start_time = time.perf_counter()
        field = ring.stitcher.stitch(rig_fields)
        stitching_seconds = time.perf_counter() - start_time
        point_count = len(field.points)
        yield (
            f"{size[0]} x {size[1]} px, {point_count:,} points; "
            f"registered in {ring.registration_seconds:.1f} s"
        )
        micrometres = {name: f"{1000 * value:.1f} um" for name, value in errors.items()}
        for name in ("shape", "motion"):
            yield f"  {name}: {micrometres[name]} RMS, and {micrometres[name + ' alone']} for a rig alone"
        yield f"  the mean error changes by at most {micrometres['step']} per {SECTOR_DEGREES} degrees"
        yield f"  the error is {errors['sigmas']:.2f} sigma"
        yield f"  stitching takes {1e6 * stitching_seconds / point_count:.2f} us a point"
