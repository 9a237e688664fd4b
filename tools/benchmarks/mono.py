"""3D motion from one camera: a simulated beam against its truth, and the real D-specimen against stereo."""

import time

import numpy as np

import rtdic
from rtdic.simulation.beam import BEAM_DISTANCE, beam, compute_shaker_load
from rtdic.simulation.natural import draw_weathered_texture
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import photograph
from rtdic.sources.images import read_image
from tools.benchmarks.challenge import DATA_DIRECTORY

# The displacement in mm at a load of 1, at the surface coordinates s and t of a plate that is 400 mm long.
DEFORMATIONS = {
    "stretch of 0.1% with contraction": lambda s, t: (s / 1000, -t / 3000, 0),
    "stretch of 0.1%": lambda s, t: (s / 1000, 0, 0),
    "stretch of 0.1%, clamped": lambda s, t: ((s + 200) / 1000, 0, 0),
    "sag of 0.2 mm": lambda s, t: (0, 0.2 * (1 - (s / 200) ** 2), 0),
    "bow of 0.5 mm": lambda s, t: (0, 0, 0.5 * np.cos(np.pi * s / 400)),
}
_MIN_SPECIMEN_BRIGHTNESS = 0.05  # in a rendered image from 0 to 1. Darker pixels are background


def compute_component_rms(values):
    """Return the RMS of each component of the last axis, ignoring NaN."""
    return np.sqrt(np.nanmean(np.square(values), axis=tuple(range(np.ndim(values) - 1))))


def _make_tracker(scene, rng, point_count):
    """Return a tracker of natural features in camera 1 of `scene`, and its points."""
    clean_image = scene.render(0, 0)
    reference = photograph(clean_image, rng)
    points = rtdic.pick_points(reference, point_count, mask=clean_image > _MIN_SPECIMEN_BRIGHTNESS)
    tracker = rtdic.MonoTracker(reference, scene.rig, points, distance=BEAM_DISTANCE, subset=31, order=1)
    return tracker, points


def measure_vibrating_beam(direction, frames=range(1, 18), point_count=150, seed=0):
    """Return the valid fraction, and each axis's RMS error relative to the RMS motion and to sigma."""
    scene = beam(direction, seed=seed)
    rng = np.random.default_rng(seed)
    tracker, points = _make_tracker(scene, rng, point_count)
    loads = [compute_shaker_load(frame) for frame in frames]
    fields = [tracker.track(photograph(scene.render(0, load), rng)) for load in loads]
    expected = np.array([scene.compute_ground_truth(points, load)[1] for load in loads])
    errors = np.array([field.displacement for field in fields]) - expected
    sigmas = np.array([field.sigma for field in fields])
    return (
        np.isfinite(errors).mean(),
        compute_component_rms(errors) / compute_component_rms(expected).max(),
        compute_component_rms(errors / sigmas),
    )


def find_detection_load(deformation, height):
    """Return the first integer load that is flagged as not rigid, and the worst earlier error in sigmas."""

    def compute_position(s, t, load):
        undeformed = s, t, np.full_like(s, BEAM_DISTANCE)
        return np.stack([x + load * u for x, u in zip(undeformed, deformation(s, t), strict=True)], axis=-1)

    calibration = create_stereo_rig((1440, 540), 450, BEAM_DISTANCE)
    scene = Scene(
        calibration, [Surface(compute_position, (400, height), texture=draw_weathered_texture)], 1.25, 1
    )
    rng = np.random.default_rng(0)
    tracker, points = _make_tracker(scene, rng, 150)
    max_error = 0.0
    for load in range(1, 30):
        field = tracker.track(photograph(scene.render(0, load), rng))
        if tracker.problem:
            return load, max_error
        error = field.displacement - scene.compute_ground_truth(points, load)[1]
        max_error = max(max_error, *compute_component_rms(error / field.sigma))
    return np.inf, max_error


def track_d_specimen(
    frames=("0001", "0003", "0005", "0110", "0129", "0273"), roi=(300, 460, 1600, 670), step=30
):
    """For each frame, yield its name, its field from one camera and its field from two."""
    directory = DATA_DIRECTORY / "stereo-d-specimen"
    calibration = rtdic.load_calibration(directory / "calibration.json")

    def read_image_pair(frame):
        return [read_image(directory / "images" / f"GT4-{frame}_{view}.png") for view in (0, 1)]

    left, right = read_image_pair("0000")
    points = rtdic.grid(left.shape, step, roi)
    stereo_tracker = rtdic.StereoTracker(left, right, calibration, points, subset=31, order=1)
    distance = np.nanmean(stereo_tracker.track(left, right).position[:, 2])
    mono_tracker = rtdic.MonoTracker(left, calibration, points, distance, subset=31, order=1)
    for frame in frames:
        left, right = read_image_pair(frame)
        yield frame, mono_tracker.track(left), stereo_tracker.track(left, right)


def _report_beam():
    for name, direction in {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1), "x, y and z": (1, 1, 1)}.items():
        results = [measure_vibrating_beam(direction, seed=seed) for seed in range(3)]
        valid, relative_error, sigmas = (np.mean(values, axis=0) for values in zip(*results, strict=True))
        yield (
            f"beam moving in {name}: {valid:.1%} valid, error in x, y, z "
            f"{(100 * relative_error).round(2).tolist()}% of the motion, {sigmas.round(2).tolist()} sigmas"
        )


def _report_deformations():
    for name, deformation in DEFORMATIONS.items():
        for height in (50, 140):
            load, error = find_detection_load(deformation, height)
            yield f"400 x {height} mm: flagged at {load} times a {name}, error until then {error:.1f} sigmas"


def _report_point_selection():
    tile = photograph(beam().render(0, 0)[470:610, 300:1620], np.random.default_rng(0))
    image = np.tile(tile, (29, 5))[:4000, :6000]
    start_time = time.perf_counter()
    points = rtdic.pick_points(image, 1000)
    yield f"{len(points)} points from 24 MP in {time.perf_counter() - start_time:.1f} s"


def _format_micrometres(vectors):
    return str((1000 * compute_component_rms(vectors)).round(1).tolist())


def _report_d_specimen():
    if not DATA_DIRECTORY.is_dir():
        yield f"skipped: the image sets are not at {DATA_DIRECTORY}"
        return
    for frame, mono, stereo in track_d_specimen():
        prefix = f"D-specimen {frame}: stereo RMS {_format_micrometres(stereo.displacement)} um"
        if mono.valid.any():
            difference = _format_micrometres(mono.displacement - stereo.displacement)
            yield f"{prefix}, one camera differs by {difference}, sigma {_format_micrometres(mono.sigma)}"
        else:
            yield f"{prefix}, one camera flags {np.mean(mono.status == rtdic.Status.NOT_RIGID):.0%}"


def report():
    yield from _report_beam()
    yield from _report_deformations()
    yield from _report_point_selection()
    yield from _report_d_specimen()
