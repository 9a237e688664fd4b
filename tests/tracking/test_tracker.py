import cv2
import numpy as np
import pytest

import rtdic
from rtdic import Status
from rtdic.correlation.rows import Rows
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.tracking.tracker import TrackingJob
from tests.support import compute_rms, make_rotation_matrix

SPECKLE = Speckle((480, 560))
POINTS = rtdic.grid(SPECKLE.shape, 16)
IDENTITY = np.eye(2)


@pytest.fixture
def reference(random):
    return photograph(SPECKLE.cover(), random)


@pytest.mark.parametrize(
    ("gradient", "shift"),
    [
        (IDENTITY, (103.4, 0)),
        (IDENTITY, (-120.5, 140.2)),
        (IDENTITY, (260.3, 10)),
        (make_rotation_matrix(70), (5, 5)),
    ],
)
def test_a_jump_is_found_without_a_seed(random, reference, gradient, shift):
    match = rtdic.Tracker(reference, POINTS).track(photograph(SPECKLE.cover(gradient, shift), random))
    truth = SPECKLE.compute_displacement(POINTS, gradient, shift)
    visible = np.all((POINTS + truth > 24) & (POINTS + truth < np.array([560, 480]) - 25), axis=1)
    assert match.valid[visible].all()
    assert np.abs(match.displacement - truth)[match.valid].max() < 0.05
    assert np.isnan(match.displacement[~match.valid]).all() and np.isnan(match.sigma[~match.valid]).all()


def test_one_point_finds_a_jump(random, reference):
    match = rtdic.Tracker(reference, [(200, 200)]).track(
        photograph(SPECKLE.cover(shift=(130.5, -90)), random)
    )
    np.testing.assert_allclose(match.displacement, [(130.5, -90)], atol=0.02)


@pytest.mark.parametrize(("size", "order"), [(11, 1), (15, 1), (15, 2), (21, 0), (31, 1)])
@pytest.mark.parametrize(("radius", "contrast", "noise"), [(2.25, 215, 2), (4.5, 215, 2), (2.25, 50, 8)])
def test_an_unrelated_pattern_gives_no_valid_point(random, size, order, radius, contrast, noise):
    first, other = (
        photograph(Speckle((480, 560), radius, s).cover(), random, noise, contrast) for s in (0, 1)
    )
    assert not rtdic.Tracker(first, rtdic.grid(first.shape, 8), size, order).track(other).valid.any()


def test_a_search_rejects_ambiguous_copies_of_a_pattern(random):
    cover = SPECKLE.cover()
    moved = np.full_like(cover, 0.5)
    moved[180:240, 80:140] = cover[170:230, 170:230]
    tracker = rtdic.Tracker(photograph(cover, random), [(200, 200)])
    assert tracker.track(photograph(moved, random)).valid.all()
    moved[280:340, 80:140] = moved[80:140, 80:140] = cover[170:230, 170:230]
    moved[180:240] = 0.5
    assert not tracker.track(photograph(moved, random)).valid.any()


def test_each_point_has_its_own_size_order_and_shape(random, reference):
    points = POINTS[500:506]
    image = photograph(SPECKLE.cover(shift=(0.3, 0.2)), random)
    sizes = [11, 21, 31, 41, 51, 61]
    orders = [0, 1, 2] * 2
    shapes = ["square", "circle"] * 3
    combined = rtdic.Tracker(reference, points, sizes, orders, shape=shapes).track(image)
    for k in range(6):
        single = rtdic.Tracker(reference, points[k : k + 1], sizes[k], orders[k], shape=shapes[k]).track(
            image
        )
        assert np.all(np.abs(combined.displacement[k] - single.displacement[0]) < 0.25 * single.sigma[0])
        np.testing.assert_allclose(combined.sigma[k], single.sigma[0], rtol=0.1)


def test_displacement_is_evaluated_at_a_subpixel_point(random, reference):
    points = rtdic.grid(SPECKLE.shape, 16, margin=60) + (0.45, -0.4)
    match = rtdic.Tracker(reference, points).track(photograph(SPECKLE.cover(make_rotation_matrix(5)), random))
    assert (
        compute_rms(match.displacement - SPECKLE.compute_displacement(points, make_rotation_matrix(5)))
        < 0.005
    )


def test_the_status_gives_the_cause_of_an_invalid_point(random):
    cover = SPECKLE.cover()
    cover[:100, :100] = 0.5
    cover[-100:, :100] = np.sin(np.arange(100) / 2) / 2 + 0.5
    tracker = rtdic.Tracker(
        photograph(cover, random), [(50, 50), (50, 430), (-5, 200), (540, 200), (300, 200)]
    )
    match = tracker.track(photograph(np.roll(cover, 30, axis=1), random))
    assert match.status.tolist() == [
        *[Status.NO_TEXTURE] * 2,
        Status.OUT_OF_VIEW,
        match.status[3],
        Status.VALID,
    ]
    assert not match.valid[3]


def test_smooth_motion_and_vibration_take_about_one_pass(random, reference):
    tracker = rtdic.Tracker(reference, rtdic.grid(SPECKLE.shape, 16, margin=30))
    for frame in range(1, 7):
        tracker.track(photograph(SPECKLE.cover(shift=(0.5 * frame, 0.4 * (-1) ** frame)), random))
    assert tracker._matcher.tracks["passes"].mean() < 1.15


@pytest.mark.parametrize(("speed", "gap"), [(0.5, 800), (0.0, 1e6)], ids=["swaying", "at rest"])
def test_after_an_outage_the_initial_guess_is_the_last_position(random, reference, speed, gap):
    tracker = rtdic.Tracker(reference, rtdic.grid(SPECKLE.shape, 16, margin=30), live=True)
    for time, x in ((1, speed), (2, 2 * speed), (2 + gap, speed), (3 + gap, 0)):
        match = tracker.track(photograph(SPECKLE.cover(shift=(x, 0)), random), time)
        assert match.valid.all() and compute_rms(match.displacement - (x, 0)) < 0.02
        assert not tracker._matcher.tracks["tries"].any(), "no point should need recovery"


@pytest.mark.parametrize(
    ("shift_by_time", "static_width"),
    [({1: 0.9, 2: 0, 16: 0.5, 17: -0.5, 30: 0}, 150), ({1: 0, 2: 20}, 0)],
    ids=["one part vibrates and frames are skipped", "the whole image jumps"],
)
def test_points_are_found_immediately_with_an_exhausted_recovery_budget(
    random, reference, shift_by_time, static_width
):
    points = rtdic.grid(SPECKLE.shape, 16, margin=40)
    points = points[np.abs(points[:, 0] - static_width) > 80]
    tracker = rtdic.Tracker(reference, points, 31, live=True)
    tracker._recovery._seconds = -60  # as if the process had been preempted during a failed search
    for time, x in shift_by_time.items():
        cover = np.hstack([SPECKLE.cover()[:, :static_width], SPECKLE.cover(shift=(x, 0))[:, static_width:]])
        match = tracker.track(photograph(cover, random), time)
        assert (
            match.valid.all()
            and compute_rms(match.displacement[:, 0] - x * (points[:, 0] > static_width)) < 0.02
        )


def test_threads_and_strips_do_not_change_the_result(random, reference):
    points = rtdic.grid(SPECKLE.shape, 16, (100, 200, 400, 260))
    plain, threaded, strip_tracker = (rtdic.Tracker(reference, points, threads=n) for n in (1, 3, 1))
    fetched_frames = []
    for frame, shift in enumerate([(0.3, 1), (0.6, 2), (0, 90), (0, 91), (0, 91.5)]):
        image = photograph(SPECKLE.cover(shift=shift), random)
        top, bottom = strip_tracker.predict_row_range()
        job = TrackingJob([strip_tracker], [Rows(image[top:bottom], top)], None)
        while job.matches is None:
            fetched_frames.append(frame)
            job.supply_image(image)
        expected = plain.track(image).displacement
        np.testing.assert_array_equal(threaded.track(image).displacement, expected)
        np.testing.assert_allclose(job.matches[0].displacement, expected, atol=2e-4, equal_nan=False)
    assert fetched_frames in ([2], [2, 3])


def test_results_and_inputs_are_not_shared(random, reference):
    points = POINTS.copy()
    image = photograph(SPECKLE.cover(shift=(0.5, 0)), random)
    tracker = rtdic.Tracker(reference, points)
    first = tracker.track(np.asfortranarray(image))
    original_displacement = first.displacement.copy()
    reference[:] = 0
    points[:] = 0
    second = tracker.track(photograph(SPECKLE.cover(shift=(60, 0)), random))
    np.testing.assert_array_equal(first.displacement, original_displacement)
    np.testing.assert_array_equal(second.points, POINTS)
    assert second.valid.mean() > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": np.zeros((50, 50))}, "uint8 or uint16"),
        ({"reference": np.zeros((50, 50, 3), np.uint8)}, "2D"),
        ({"points": [1, 2]}, r"\(N, 2\)"),
        ({"points": [(1, np.nan)]}, "finite"),
        ({"subset": 30}, "odd"),
        ({"subset": [31, 31]}, "each of the 1 points"),
        ({"order": 3}, "0, 1 or 2"),
        ({"shape": "round"}, "square"),
        ({"threads": 0}, "threads"),
    ],
)
def test_invalid_arguments_are_rejected(reference, change, message):
    with pytest.raises(rtdic.InputError, match=message):
        rtdic.Tracker(**{"reference": reference, "points": [(99, 99)]} | change)


def test_an_image_of_another_size_is_rejected(reference):
    with pytest.raises(rtdic.InputError, match="560 x 479 px, but its reference is 560 x 480"):
        rtdic.Tracker(reference, POINTS).track(reference[1:])


def test_unrelated_sparse_dots_do_not_match(random):
    def render_dots(seed):
        dot_centres = np.random.default_rng(seed).random(SPECKLE.shape) < 0.006
        return photograph(1 - np.minimum(12 * cv2.GaussianBlur(dot_centres * 1.0, (0, 0), 1.5), 1), random)

    tracker = rtdic.Tracker(render_dots(0), POINTS, 17)
    assert tracker.track(render_dots(0)).valid.mean() > 0.5
    assert not any(tracker.track(render_dots(seed)).valid.any() for seed in range(1, 6))


def test_an_abandoned_tracking_job_does_not_affect_the_next_frame(random):
    speckle = Speckle((300, 300))
    points = rtdic.grid((300, 300), 20, (60, 60, 240, 120))
    tracker = rtdic.Tracker(photograph(speckle.cover(), random), points, 31)
    strip = Rows(photograph(speckle.cover(shift=(0, 60)), random)[20:160], 20)
    assert TrackingJob([tracker], [strip], None).matches is None
    match = tracker.track(photograph(speckle.cover(shift=(0, 61)), random))
    assert match.valid.all() and np.abs(match.displacement - (0, 61)).max() < 0.05
