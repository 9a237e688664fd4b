"""Camera-motion compensation in simulation: the error after a pose jump or vibration, and its cost."""

import logging
import time
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import photograph
from rtdic.tracking.self_check import rotate_cameras
from rtdic.tracking.tracker import track_views

IMAGE_SIZE = (512, 384)
"""The width and height of the images, in px."""
POSE_JUMP_FRAME = 4
"""The frame at which the camera's pose jumps."""
_SPECIMEN_ROI = (64, 160, 448, 320)
_FIXED_ROI = (64, 48, 448, 80)
POINTS = rtdic.grid(IMAGE_SIZE[::-1], 16, _SPECIMEN_ROI)
FIXED_POINTS = rtdic.grid(IMAGE_SIZE[::-1], 16, _FIXED_ROI)
_ALL_POINTS = np.vstack([FIXED_POINTS, POINTS])
_IS_FIXED = np.arange(len(_ALL_POINTS)) < len(FIXED_POINTS)

# The pose of the specimen's plane in camera 1's frame.
_PLANE_ROTATION = Rotation.from_euler("y", -12, degrees=True).as_matrix()
_PLANE_ORIGIN = np.array([0, 0, 400.0])  # mm
_NO_ROTATIONS = np.zeros((2, 3))


@cache
def make_motion_scene(size=IMAGE_SIZE):
    """Return a scene with a strip that stretches and bends, below a fixed bar."""

    def compute_strip_position(s, t, load):
        local = np.stack([s * (1 + 0.01 * load), t + 12 + 0.1 * load, -0.5 * load * np.cos(s / 40)], axis=-1)
        return local @ _PLANE_ROTATION.T + _PLANE_ORIGIN

    def compute_bar_position(s, t, load):
        return np.stack([s, t - 27, np.zeros_like(s)], axis=-1) @ _PLANE_ROTATION.T + _PLANE_ORIGIN

    surfaces = [Surface(compute_strip_position, (120, 50)), Surface(compute_bar_position, (120, 26))]
    return Scene(create_stereo_rig(size), surfaces, 400 / size[0])


@cache
def _render_view(view, load, degrees):
    return make_motion_scene().render(view, load, degrees)


def _compute_load(frame):
    return (frame / 16) ** 2


def _render_pair(frame, rotations, rng):
    """`rotations` is (2, 3): each camera's rotation vector, in degrees."""
    return [
        photograph(_render_view(view, _compute_load(frame), tuple(rotations[view])), rng) for view in (0, 1)
    ]


def compute_uncompensated_error(view, degrees):
    """Return the RMS false displacement in mm if the camera `view` rotates by the vector `degrees`."""
    calibration = make_motion_scene().rig
    position, _ = make_motion_scene().compute_ground_truth(POINTS, 0)
    rotations = [np.eye(3), np.eye(3)]
    rotations[view] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    pixels = rotate_cameras(calibration, rotations).project(position @ rotations[0])
    error = calibration.triangulate(*pixels).position - position
    return np.sqrt(np.mean(np.sum(error**2, axis=1)))


def simulate_pose_jump(
    view,
    degrees,
    fixed=False,
    frame_count=POSE_JUMP_FRAME + 3,
    profile=lambda frame: frame >= POSE_JUMP_FRAME,
    *,
    saved_state=None,
    corrupt_image=None,
):
    """Track a sequence in which the camera `view` rotates by the vector `degrees` times `profile(frame)`.

    Returns the tracker, and for each frame its field and its displacement error in mm. If `fixed`, points on
    the fixed bar are tracked too. `saved_state` is restored into the solver first. `corrupt_image` takes a
    frame number and an image, and returns the image to track.
    """
    rng = np.random.default_rng(1)
    points = _ALL_POINTS if fixed else POINTS
    reference_images = _render_pair(0, _NO_ROTATIONS, rng)
    tracker = rtdic.StereoTracker(
        *reference_images,
        make_motion_scene().rig,
        points,
        subset=31,
        order=1,
        fixed=_IS_FIXED.copy() if fixed else None,
    )
    if saved_state is not None:
        tracker._solver.restore_state(saved_state)
    full_rotations = np.zeros((2, 3))
    full_rotations[view] = degrees
    results = []
    for frame in range(frame_count):
        images = _render_pair(frame, full_rotations * profile(frame), rng)
        if corrupt_image:
            images = [corrupt_image(frame, image) for image in images]
        field = tracker.track(*images)
        _, expected = make_motion_scene().compute_ground_truth(points, _compute_load(frame))
        results.append((field, field.displacement - expected))
    return tracker, results


def simulate_camera_vibration(kind, frame_count=30, amplitude_px=5.0):
    """Track a specimen at rest while the cameras vibrate. `kind` is "stereo" or "plane".

    Returns the RMS error in mm with fixed regions, that without them, and the first one relative to sigma.
    """
    rng = np.random.default_rng(2)
    calibration = make_motion_scene().rig
    reference_images = _render_pair(0, _NO_ROTATIONS, rng)
    is_stereo = kind == "stereo"

    def make_tracker(is_fixed):
        settings = {"subset": 31, "order": 1, "fixed": is_fixed}
        if is_stereo:
            return rtdic.StereoTracker(
                *reference_images, calibration, _ALL_POINTS, self_check=is_fixed is not None, **settings
            )
        plane = rtdic.Plane(calibration.camera1, _PLANE_ROTATION, _PLANE_ORIGIN)
        return rtdic.PlanarTracker(reference_images[0], plane, _ALL_POINTS, **settings)

    compensating_tracker = make_tracker(_IS_FIXED.copy())
    plain_tracker = make_tracker(None)
    sigma_degrees = np.degrees(amplitude_px / calibration.camera1.focal_length / 2**0.5)
    errors = []
    for _ in range(frame_count):
        images = _render_pair(0, rng.normal(0, sigma_degrees, (2, 3)), rng)
        if not is_stereo:
            images = images[:1]
        field = compensating_tracker.track(*images)
        plain_field = plain_tracker.track(*images)
        plain_error = plain_field.displacement
        if is_stereo:
            # The epipolar check invalidates these points, so they are triangulated from the raw matches.
            pixels = [
                view._matcher.layout.points + view._matcher.tracks["displacement"]
                for view in plain_tracker.views
            ]
            plain_error = calibration.triangulate(*pixels).position - plain_field.position
        frame_errors = field.displacement, plain_error, field.displacement / field.sigma
        errors.append([error[~_IS_FIXED] for error in frame_errors])
    return np.sqrt(np.nanmean(np.square(errors), axis=(0, 2, 3)))


def measure_overhead(width, step):
    """Return the point count, and the fraction that the self-check and the compensation add to a frame."""
    height = width * 3 // 4
    scaled_scene = make_motion_scene((width, height))
    rng = np.random.default_rng(3)

    def make_scaled_grid(roi):
        return rtdic.grid((height, width), step, [round(width / IMAGE_SIZE[0] * bound) for bound in roi])

    fixed_points = make_scaled_grid(_FIXED_ROI)
    points = np.vstack([fixed_points, make_scaled_grid(_SPECIMEN_ROI)])
    is_fixed = np.arange(len(points)) < len(fixed_points)
    clean_images = [scaled_scene.render(view, 0, (0, 0, 0)) for view in (0, 1)]
    reference_images, *image_pairs = [[photograph(image, rng) for image in clean_images] for _ in range(4)]
    arguments = *reference_images, scaled_scene.rig, points
    plain_tracker = rtdic.StereoTracker(*arguments, subset=31, order=1, self_check=False)
    compensating_tracker = rtdic.StereoTracker(*arguments, subset=31, order=1, fixed=is_fixed)
    durations = []
    for frame in range(1, 60):
        timestamps = [time.perf_counter()]
        matches = track_views(plain_tracker.views, image_pairs[frame % 3], None)
        timestamps.append(time.perf_counter())
        for tracker in (plain_tracker, compensating_tracker):
            tracker._solver.solve(matches, frame)
            timestamps.append(time.perf_counter())
        durations.append(np.diff(timestamps))
    tracking_seconds, plain_seconds, compensating_seconds = np.median(durations, axis=0)
    return len(points), (compensating_seconds - plain_seconds) / (tracking_seconds + plain_seconds)


def _measure_mean_square_error(view, degrees, fixed):
    _, results = simulate_pose_jump(view, degrees, fixed)
    _, last_error = results[-1]
    return np.nanmean(np.sum(last_error**2, axis=1))


def measure_residual_fraction(view, degrees, fixed):
    """Return the fraction of a pose jump's false displacement that remains after compensation."""
    baseline = _measure_mean_square_error(view, np.zeros(3), fixed)
    added = _measure_mean_square_error(view, degrees, fixed) - baseline
    return max(added, 0) ** 0.5 / compute_uncompensated_error(view, degrees)


def report():
    logging.getLogger("rtdic").setLevel(logging.ERROR)
    for name, axis, fixed in (("pitch", 0, False), ("roll", 2, False), ("yaw, with fixed regions", 1, True)):
        residual = max(
            measure_residual_fraction(view, angle * np.eye(3)[axis], fixed)
            for view in (0, 1)
            for angle in (0.05, 0.5)
        )
        yield f"{name}, 0.05 and 0.5 degrees, either camera: at most {residual:.1%} of false motion is left"
    for kind in ("stereo", "plane"):
        compensated, uncompensated, sigmas = simulate_camera_vibration(kind)
        reduction = uncompensated / compensated
        yield f"5 px of vibration, {kind}: reduced {reduction:.0f}-fold, to {sigmas:.2f} sigma"
    for width, step in ((1024, 12), (2048, 10)):
        point_count, overhead = measure_overhead(width, step)
        yield f"{point_count:,} points: the checks cost {overhead:.1%} of a frame"
