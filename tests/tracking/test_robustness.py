"""Tracking under the disturbances of real experiments, each simulated with known displacements.

In every frame no valid point may be wrong, and in the last at least 99% of the visible ones are valid.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import ndimage

import rtdic
from rtdic import Status
from rtdic.correlation.solver.tracks import FIRST, RENEWED
from rtdic.messaging.messages import Message, deserialize_message, serialize_message
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.simulation.tensile import tensile_test
from tests.support import compute_rms, make_rotation_matrix

IMAGE_SIZE = 400
PATTERN = Speckle((IMAGE_SIZE, IMAGE_SIZE), margin=200)
OCCLUDER_PATTERN = Speckle((IMAGE_SIZE, IMAGE_SIZE), 3.0, seed=1)
POINTS = rtdic.grid(PATTERN.shape, 12, margin=20)
IDENTITY = np.eye(2)
Y, X = np.indices(PATTERN.shape)


@dataclass
class TrackingScenario:
    """Asserts that each valid point's error is below 6 sigma + `bias_tolerance` and `max_error`, in px."""

    points: np.ndarray = None
    max_error: float = 0.15
    exposure: dict = None
    settings: dict = None
    bias_tolerance: float = 0.01

    def __post_init__(self):
        self.random = np.random.default_rng(3)
        self.points = POINTS if self.points is None else self.points
        self.tracker = rtdic.Tracker(self.expose(PATTERN.cover()), self.points, **self.settings or {})

    def expose(self, cover):
        return photograph(cover, self.random, **self.exposure or {})

    def track_and_check(self, image, truth):
        self.match = self.tracker.track(image)
        self.truth = truth
        self.error = np.abs(self.match.displacement - truth)[self.match.valid]
        assert np.all(
            self.error
            < np.minimum(6 * self.match.sigma[self.match.valid] + self.bias_tolerance, self.max_error)
        )
        assert np.isnan(self.match.displacement[~self.match.valid]).all()
        return self.match

    def track_motion(self, gradient=IDENTITY, shift=(0, 0), degrade=lambda cover: cover):
        return self.track_and_check(
            self.expose(degrade(PATTERN.cover(gradient, shift))),
            PATTERN.compute_displacement(self.points, gradient, shift),
        )

    def get_true_positions(self):
        return self.points + self.truth

    def assert_visible_points_valid(self, is_unoccluded=True):
        visible = (
            np.all((self.get_true_positions() >= 1) & (self.get_true_positions() <= IMAGE_SIZE - 2), axis=1)
            & is_unoccluded
        )
        assert visible.sum() > 50 and self.match.valid[visible].mean() >= 0.99


def test_a_full_rotation_at_4_degrees_per_frame():
    scenario = TrackingScenario()
    for degrees in range(4, 361, 4):
        scenario.track_motion(make_rotation_matrix(degrees))
        scenario.assert_visible_points_valid(
            np.all(
                (scenario.get_true_positions() > 8) & (scenario.get_true_positions() < IMAGE_SIZE - 9), axis=1
            )
        )
    scenario.assert_visible_points_valid()


@pytest.mark.parametrize("strategy", ["incremental", "fixed"])
def test_stretching_by_100_percent_and_back_ends_at_the_noise_floor(strategy):
    scenario = TrackingScenario(settings={"references": strategy})
    scenario.track_motion()
    noise_floor = compute_rms(scenario.error)
    for stretch in 2 - np.abs(np.linspace(-1, 1, 51)):
        scenario.track_motion(np.diag([stretch, stretch**-0.5]))
        scenario.assert_visible_points_valid(
            np.abs(scenario.get_true_positions()[:, 0] - IMAGE_SIZE / 2) < IMAGE_SIZE / 2 - 8
        )
    assert compute_rms(scenario.error) < 1.1 * noise_floor


@pytest.mark.parametrize(
    ("gradient", "shift"), [(np.diag([1.12, 0.95]), (0, 0)), (IDENTITY, (80.4, 0)), (IDENTITY, (-56, 57))]
)
def test_a_sudden_step(gradient, shift):
    scenario = TrackingScenario()
    scenario.track_motion()
    scenario.track_motion(gradient, shift)
    scenario.assert_visible_points_valid()


def test_leaving_the_view_and_returning():
    scenario = TrackingScenario(settings={"references": "incremental"})
    for shift in [*range(0, 480, 20), *range(480, -1, -20)]:
        match = scenario.track_motion(
            shift=(shift + 0.3, 0.05 * shift),
            degrade=lambda cover, offset=shift: np.where(offset - 20 > X, 0.5, cover),
        )
        is_out_of_view = scenario.get_true_positions()[:, 0] > IMAGE_SIZE + 1
        assert np.all(match.status[is_out_of_view] == Status.OUT_OF_VIEW)
    scenario.assert_visible_points_valid()


@pytest.mark.parametrize("occluder", [OCCLUDER_PATTERN.cover(), 0.3 + 0 * X], ids=["patterned", "plain"])
@pytest.mark.parametrize("edges", [[200], range(0, 201, 5)], ids=["sudden", "gradual"])
@pytest.mark.parametrize("strategy", ["incremental", "every-frame"])
def test_half_the_view_is_occluded_while_the_specimen_moves(occluder, edges, strategy):
    scenario = TrackingScenario(settings={"references": strategy})
    shift = np.zeros(2)
    for edge in [0, *edges, 200, 200, 200]:
        shift = shift + (0.2, 0.3)
        match = scenario.track_motion(
            shift=shift, degrade=lambda cover, edge=edge: np.where(edge > X, occluder, cover)
        )
    scenario.assert_visible_points_valid(scenario.get_true_positions()[:, 0] > 218)
    assert not match.valid[scenario.get_true_positions()[:, 0] < 200].any()
    scenario.track_motion(shift=shift + (9, 0))
    scenario.assert_visible_points_valid()


@pytest.mark.parametrize("strategy", ["incremental", "every-frame"])
def test_blank_and_dark_frames_leave_no_offset(strategy):
    scenario = TrackingScenario(settings={"references": strategy})
    scenario.track_motion(shift=(0.4, 0))
    for level in (0, 255, 0):
        match = scenario.track_and_check(np.full(PATTERN.shape, level, np.uint8), np.nan)
        assert np.all(match.status == (Status.SATURATED if level else Status.LOST))
    for gain in (0, 0.02, 0.1, 0.1):
        scenario.max_error = 0.6
        scenario.track_motion(shift=(5, 0), degrade=lambda cover, gain=gain: gain * cover)
    scenario.track_motion(shift=(30.5, -20))
    scenario.assert_visible_points_valid()
    assert np.median(scenario.error) < 0.006


@pytest.mark.parametrize("softness", [40, 12])
def test_flicker_and_a_moving_shadow(softness):
    scenario = TrackingScenario(exposure={"contrast": 255}, max_error=0.2)
    for frame in range(30):
        light = scenario.random.uniform(0.6, 1) * (0.7 + 0.3 * np.tanh((X + Y / 3 - 10 * frame) / softness))
        scenario.track_motion(
            shift=(0.1 * frame, 0), degrade=lambda cover, light=light: light * (0.1 + 0.85 * cover)
        )
    scenario.assert_visible_points_valid()


def test_glare_gives_the_status_saturated():
    scenario = TrackingScenario()
    match = scenario.track_motion(degrade=lambda cover: np.where(np.hypot(X - 200, Y - 200) < 60, 2, cover))
    assert np.all(match.status[np.hypot(*(POINTS - 200).T) < 55] == Status.SATURATED)
    scenario.assert_visible_points_valid(np.hypot(*(POINTS - 200).T) > 85)


def test_points_on_every_border():
    along = np.linspace(0, IMAGE_SIZE - 1, 20).round()
    points = np.array([(x, y) for y in along for x in along if {x, y} & {0, IMAGE_SIZE - 1}])
    scenario = TrackingScenario(np.vstack([points, np.clip(points, 6, IMAGE_SIZE - 7)]))
    for gradient in (IDENTITY, 0.99 * IDENTITY, 1.004 * IDENTITY, 0.994 * IDENTITY):
        scenario.track_motion(gradient)
    scenario.assert_visible_points_valid()


@pytest.mark.parametrize("openings", [[5], np.arange(1, 51) / 10], ids=["sudden", "gradual"])
@pytest.mark.parametrize("slope", [0, 0.6])
def test_a_crack_opening_by_5_px(openings, slope):
    def get_crack_distance(x, y):
        return (y - 203 - slope * (x - 200)) / np.hypot(1, slope)

    # A crack that is narrower than a few tenths of a pixel changes a subset too little to be detected.
    scenario = TrackingScenario(max_error=0.3, bias_tolerance=0.2)
    for opening in openings:
        moved = np.where(get_crack_distance(X, Y - opening) > 0, PATTERN.cover(shift=(0, opening)), 0.05)
        scenario.track_and_check(
            scenario.expose(np.where(get_crack_distance(X, Y) > 0, moved, PATTERN.cover())),
            np.outer(get_crack_distance(*POINTS.T) > 0, (0, opening)),
        )
    scenario.assert_visible_points_valid(
        np.abs(get_crack_distance(*POINTS.T)) > 17 * (1 + slope) / np.hypot(1, slope)
    )


def track_faded_pattern(scenario, fraction, shift):
    cover = (1 - fraction) * PATTERN.cover(shift=shift) + fraction * replace(PATTERN, seed=5).cover(
        shift=shift
    )
    return scenario.track_and_check(
        scenario.expose(cover), PATTERN.compute_displacement(scenario.points, shift=shift)
    )


@pytest.mark.parametrize("frames", [25, 100])
def test_a_pattern_that_fades_into_another(frames):
    """The change is partly indistinguishable from motion, so the error grows, and sigma must grow too."""
    scenario = TrackingScenario(max_error=2.0, settings={"subset": 31, "order": 1})
    sigmas = []
    for fraction in np.linspace(0, 1, frames):
        sigmas.append(
            np.nanmedian(track_faded_pattern(scenario, fraction, (3 * fraction, 2 * fraction)).sigma)
        )
    scenario.assert_visible_points_valid()
    assert np.all(np.diff(sigmas[:: frames // 5]) > 0)
    assert 0.6 < compute_rms(scenario.error / scenario.match.sigma[scenario.match.valid]) < 1.4
    for fraction in np.linspace(1, 0, frames):
        track_faded_pattern(scenario, fraction, (3 * fraction, 2 * fraction))
    scenario.assert_visible_points_valid()
    assert compute_rms(scenario.error) < 0.005 and np.all(
        scenario.tracker._matcher.tracks["against"] == FIRST
    )


def test_a_changed_pattern_is_invalid_with_a_fixed_reference():
    scenario = TrackingScenario(max_error=0.6, settings={"subset": 31, "order": 1, "references": "fixed"})
    for fraction in np.linspace(0, 0.6, 10):
        match = track_faded_pattern(scenario, fraction, (0, 0))
    assert not match.valid.any()


def test_renewals_are_spread_over_frames():
    scenario = TrackingScenario(max_error=1.0)
    renewed = []
    for fraction in np.linspace(0, 0.25, 80):
        track_faded_pattern(scenario, fraction, (0, 0))
        renewed.append(np.mean(scenario.tracker._matcher.tracks["against"] != FIRST))
    assert renewed[-1] > 0.5 and np.diff(renewed).max() < 0.05


def test_every_frame_references_compose_warps_without_resampling():
    scenario = TrackingScenario(
        rtdic.grid(PATTERN.shape, 12, margin=110) + 0.3, settings={"references": "every-frame"}
    )
    sigmas = []
    for frame in range(1, 21):
        sigmas.append(
            np.median(
                scenario.track_motion(
                    make_rotation_matrix(frame) * (1 + frame / 200), (0.37 * frame, 0)
                ).sigma
            )
        )
    scenario.assert_visible_points_valid()
    assert np.all(np.diff(sigmas) > 0) and compute_rms(scenario.error) < 0.01


def test_the_same_scene_in_8_12_and_16_bits():
    matches = []
    for bits in (8, 12, 16):
        scenario = TrackingScenario(exposure={"bits": bits})
        matches.append(scenario.track_motion(np.diag([1.02, 1]), (20.3, 0.6)))
        scenario.assert_visible_points_valid()
    for match in matches[1:]:
        assert np.array_equal(match.status, matches[0].status)
        assert np.nanmedian(np.abs(match.displacement - matches[0].displacement) / match.sigma) < 0.2


def test_contrast_50_with_noise_8():
    scenario = TrackingScenario(
        rtdic.grid(PATTERN.shape, 12, margin=40), max_error=0.4, exposure={"contrast": 50, "noise": 8}
    )
    for frame in (1, 2, 3, 4, 5, 6, 40):
        scenario.track_motion(shift=(0.5 * frame, -0.3 * frame))
        scenario.assert_visible_points_valid()
    assert not np.any(scenario.tracker._matcher.tracks["against"] == RENEWED)


@pytest.mark.parametrize(("gain", "quarter_rotations"), [(0.4, 0), (1, 1), (1, 2)])
def test_a_dimmer_or_rolled_second_camera(random, gain, quarter_rotations):
    scene = tensile_test((IMAGE_SIZE, IMAGE_SIZE))
    points = rtdic.grid((IMAGE_SIZE, IMAGE_SIZE), 12, (40, 60, 360, 340))
    camera = scene.rig.camera2
    roll = np.eye(3)
    roll[:2, :2] = make_rotation_matrix(90 * quarter_rotations).round()
    matrix = camera.matrix.copy()
    matrix[:2, 2] = roll[:2, :2] @ (matrix[:2, 2] - (IMAGE_SIZE - 1) / 2) + (IMAGE_SIZE - 1) / 2
    rig = replace(
        scene.rig,
        camera2=replace(camera, matrix=matrix),
        rotation=roll @ scene.rig.rotation,
        translation=roll @ scene.rig.translation,
    )
    scene = type(scene)(rig, scene.surfaces, 1.0)

    def capture_images(load):
        return photograph(scene.render(0, load), random), photograph(gain * scene.render(1, load), random)

    tracker = rtdic.StereoTracker(*capture_images(0), rig, points, order=2)
    for load in (0.1, 0.2, 0.5):
        field = tracker.track(*capture_images(load))
        assert (
            np.nanmax(np.abs(field.displacement - scene.compute_ground_truth(points, load)[1]) / field.sigma)
            < 6
        )
    assert field.valid.mean() >= 0.99


def test_live_recovery_finds_a_rotated_specimen_in_the_background():
    scenario = TrackingScenario(settings={"live": True})
    scenario.track_motion()
    image = scenario.expose(PATTERN.cover(make_rotation_matrix(75)))
    truth = PATTERN.compute_displacement(POINTS, make_rotation_matrix(75))
    assert any(scenario.track_and_check(image, truth).valid.any() for _ in range(20_000))
    scenario.assert_visible_points_valid(
        np.all((scenario.get_true_positions() > 8) & (scenario.get_true_positions() < IMAGE_SIZE - 9), axis=1)
    )


@pytest.mark.parametrize("order", [1, "auto"])
def test_a_tracker_resumes_from_saved_state_when_the_first_reference_no_longer_matches(order):
    settings = {"subset": 31, "order": order}
    scenario, successor, without_state = (TrackingScenario(settings=settings) for _ in range(3))
    changed_pattern = replace(PATTERN, seed=5)
    for fraction in np.linspace(0, 1, 30):
        cover = (1 - fraction) * PATTERN.cover(shift=(3 * fraction, 2 * fraction))
        before = scenario.tracker.track(
            scenario.expose(cover + fraction * changed_pattern.cover(shift=(3 * fraction, 2 * fraction)))
        )
    half = len(POINTS) // 2
    for part in (slice(0, half), slice(half, len(POINTS))):
        stored = deserialize_message(
            serialize_message(Message("memory", scenario.tracker.export_state(part)))
        ).values
        successor.tracker.restore_state(stored, part.start)
    np.testing.assert_array_equal(successor.tracker.orders, scenario.tracker.orders)
    moved = changed_pattern.cover(shift=(12, -7))
    assert not without_state.tracker.track(without_state.expose(moved)).valid.any()
    for _ in range(2):
        after = successor.tracker.track(successor.expose(moved))
    is_valid_in_both = before.valid & after.valid
    assert is_valid_in_both.sum() > 0.9 * before.valid.sum() > 0.8 * len(POINTS)
    assert compute_rms((after.displacement - before.displacement)[is_valid_in_both] - (9, -9)) < 0.05
    assert 0.9 < np.median(after.sigma[is_valid_in_both] / before.sigma[is_valid_in_both]) < 1.1


@pytest.mark.parametrize("weather", ["night", "fog"])
def test_points_are_invalid_in_darkness_and_fog_and_recover_without_offset(weather):
    """The light fades gradually while the specimen drifts. This must not be treated as a changing pattern."""
    scenario = TrackingScenario(max_error=0.6, settings={"live": True})
    valid = []
    for frame, light in enumerate(np.abs(np.linspace(-1, 1, 61)) ** 3):
        shift = (0.2 * frame, -0.1 * frame)

        def reduce_visibility(cover, light=light):
            if weather == "night":
                return cover * light
            return light * ndimage.gaussian_filter(cover, 1.5 * (1 - light)) + 0.7 * (1 - light)

        valid.append(scenario.track_motion(shift=shift, degrade=reduce_visibility).valid.mean())
    scenario.assert_visible_points_valid()
    assert max(valid[20:41]) == 0 and compute_rms(scenario.error) < 0.006
