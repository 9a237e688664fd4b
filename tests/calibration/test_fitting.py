from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from rtdic.calibration import quality_checks
from rtdic.calibration.fitting import fit_views
from rtdic.calibration.model import CAMERA_PARAMETER_COUNT, LENS_TERM_COUNT, Model
from rtdic.calibration.targets.board import parse_board
from rtdic.calibration.targets.finding import View, find_target
from rtdic.errors import CalibrationError
from rtdic.geometry.camera import Camera
from rtdic.simulation.scene import create_stereo_rig
from tests.calibration.boards import SyntheticTarget, create_poses, get_extrinsic
from tests.support import compute_rms
from tools.benchmarks import calibration as benchmark

RIG = create_stereo_rig((1920, 1200), field=140, distance=400)
CHESSBOARD = SyntheticTarget("chessboard:9x6:10")
NOISE = 0.03


def simulate_views(target, transforms, random, rig=RIG, noise=NOISE):
    return [
        target.simulate_view(rig, transform, random, noise, f"view {i}")
        for i, transform in enumerate(transforms)
    ]


def fit_target(target, views):
    return fit_views(parse_board(target.board), views)


def compute_length_error(fit, rig, transforms, target):
    """The RMS error of distances across the calibrated volume, over their mean."""
    true = np.vstack([target.points @ transform[:3, :3].T + transform[:3, 3] for transform in transforms])
    pixels = np.array(rig.project(true))
    inside = np.all((pixels > 0) & (pixels < rig.image_size), axis=(0, 2))
    true = true[inside]
    found = fit.to_calibration().triangulate(*pixels[:, inside]).position
    lengths = [np.linalg.norm(points - points[::-1], axis=1) for points in (true, found)]
    return compute_rms(lengths[1] - lengths[0]) / lengths[0].mean()


def test_jacobians_match_finite_differences(random):
    lens = np.r_[900, 910, 320, 240, 0.4, random.normal(0, 0.02, LENS_TERM_COUNT - 5)]
    model = Model(
        np.array([lens, lens]),
        np.array([np.eye(4), get_extrinsic(RIG)]),
        np.array(create_poses(1, 400, random)),
        CHESSBOARD.points,
    )
    step, point_step = (
        random.normal(0, 1e-6, 2 * CAMERA_PARAMETER_COUNT + 6),
        random.normal(0, 1e-6, CHESSBOARD.points.shape),
    )
    change = (
        model.apply_step(step, point_step).project() - model.apply_step(-step, -point_step).project()
    ) / 2
    by_camera, by_pose, by_point = model.compute_jacobians(1)
    predicted = (
        by_camera @ step[CAMERA_PARAMETER_COUNT:-6] + by_pose @ step[-6:] + np.matvec(by_point, point_step)
    )
    assert np.abs(predicted - change[:, 1]).max() < 1e-6 * np.abs(change).max()


def test_standard_deviations_match_the_errors(random):
    scores = []
    for _ in range(12):
        fit = fit_target(CHESSBOARD, simulate_views(CHESSBOARD, create_poses(12, 400, random), random))
        lens = fit.get_lens_estimates(1)
        (fx, _, cx), (_, _, cy), _ = RIG.camera2.matrix
        pairs = [(lens["fx"], fx), (lens["cx"], cx), (lens["cy"], cy)]
        pairs.append((fit.compute_rig_estimates()["baseline"], np.linalg.norm(RIG.translation)))
        scores += [(estimate.value - true) / estimate.deviation for estimate, true in pairs]
        assert fit.rms == pytest.approx(NOISE * np.sqrt(2), rel=0.07) and not fit.rejected_views
    assert 0.6 < compute_rms(scores) < 1.6


@pytest.mark.parametrize("board", ["chessboard:9x6:10", "chessboard:7x7:10"])
def test_bent_and_stretched_symmetric_target_is_fitted_at_any_roll(random, board):
    target = SyntheticTarget(board, bend=1.5, stretch=0.01)
    rig = create_stereo_rig((1920, 1200), 200, 400)
    transforms = create_poses(14, 400, random, roll=180)
    fit = fit_target(target, simulate_views(target, transforms, random, rig))
    assert fit.rms < 1.5 * NOISE and fit.ideal_rms > 1 and len(fit.used_view_names) == 14
    assert compute_length_error(fit, rig, transforms, target) < 2e-4
    assert fit.pitch_anisotropy == pytest.approx(0.01, abs=5e-4)
    assert any("longer one way" in warning for warning in quality_checks.list_warnings(fit))


def test_upside_down_camera_is_calibrated(random):
    half_rotation = np.diag([-1, -1, 1])
    rig = replace(RIG, rotation=half_rotation @ RIG.rotation, translation=half_rotation @ RIG.translation)
    transforms = create_poses(8, 400, random)
    assert (
        compute_length_error(
            fit_target(CHESSBOARD, simulate_views(CHESSBOARD, transforms, random, rig)),
            rig,
            transforms,
            CHESSBOARD,
        )
        < 1e-4
    )


def test_ringed_target_larger_than_the_view_is_sufficient(random):
    target = SyntheticTarget("dots:14x10:7")
    rig = create_stereo_rig((1920, 1200), 90, 400)
    transforms = create_poses(10, 400, random)
    views = simulate_views(target, transforms, random, rig)
    fit = fit_target(target, views)
    assert not any(detection.is_complete for view in views for detection in view.detections)
    assert len(fit.used_view_names) >= 9 and compute_length_error(fit, rig, transforms, target) < 1e-4


def test_partial_charuco_views_calibrate_with_counts_in_either_order(random):
    target = SyntheticTarget("charuco:10x7:10")
    rig = create_stereo_rig((400, 300), 85, 200)
    board = parse_board("charuco:7x10:10")
    transforms = create_poses(6, 200, random, shift=0.06)
    pairs = [target.render_pair(rig, transform, random) for transform in transforms]
    fit = fit_views(
        board,
        [View("", tuple(find_target(image, board) for image in pair), rig.image_size) for pair in pairs],
    )
    assert len(fit.used_view_names) == 6 and np.isnan(fit.pixels).mean() > 0.05
    assert compute_length_error(fit, rig, transforms, target) < 3e-4


def test_grid_extended_by_clutter_rejects_only_its_view(random):
    views = simulate_views(SyntheticTarget("dots:14x10:7"), create_poses(7, 400, random), random)
    views.append(
        SyntheticTarget("dots:15x10:7").simulate_view(
            RIG, create_poses(1, 450, random)[0], random, name="cluttered"
        )
    )
    assert fit_target(SyntheticTarget("dots:14x10:7"), views).rejected_views == [
        ("cluttered", "each camera sees 15 x 10 dots")
    ]


def test_term_count_follows_the_lens_distortion(random):
    rig = create_stereo_rig((1920, 1200), 140, 3000)
    fit = fit_target(
        CHESSBOARD, simulate_views(CHESSBOARD, create_poses(10, 3000, random, shift=0.004), random, rig)
    )
    assert "k2" not in fit.terms and fit.rms < 1.5 * NOISE

    rig = create_stereo_rig((1280, 960), 300, 130, 8)
    wide = Camera(rig.camera1.matrix, [0.4, -0.03, 5e-4, 0, -0.002, 0.75, 0.03, -0.01])
    rig = replace(rig, camera1=wide, camera2=wide)
    target = SyntheticTarget("dots:14x10:7")
    fit = fit_target(
        target, simulate_views(target, create_poses(12, 110, random, shift=0.7, facing=0), random, rig)
    )
    assert "k3" in fit.terms and fit.rms < 1.5 * NOISE


def test_large_close_dots_are_corrected_for_perspective(random):
    target = SyntheticTarget("dots:5x4:20", rings=(), radius=0.3)
    rig = create_stereo_rig((400, 300), 190, 200)
    views = []
    for transform in create_poses(8, 200, random, shift=0.05, facing=0):
        image = target.render_image(rig.camera1, rig.image_size, transform, random)
        views.append(View("", (find_target(image, parse_board(target.board)),), rig.image_size))
    fit = fit_target(target, views)
    centres = [
        target.project_points(rig.camera1, transform)
        for transform in create_poses(8, 200, np.random.default_rng(7), shift=0.05, facing=0)
    ]
    raw = [view.detections[0].pixels for view in views]
    before, after = (
        compute_rms(
            [
                np.linalg.norm(found[:, None] - true, axis=2).min(axis=1)
                for found, true in zip(each, centres, strict=True)
            ]
        )
        for each in (raw, fit.pixels[:, 0])
    )
    assert before > 0.1 and after < 0.025


def test_outlier_views_are_rejected_with_reasons(random):
    transforms = create_poses(16, 400, random)
    views = simulate_views(CHESSBOARD, transforms, random)
    for number, mm in ((1, 0.04), (2, 3)):
        later = transforms[number] + np.outer((0, mm, 0, 0), (0, 0, 0, 1))
        views[number] = CHESSBOARD.simulate_view(RIG, transforms[number], random, NOISE, f"moved {mm}", later)
    views[3] = replace(views[3], name="swapped", detections=views[3].detections[::-1])
    views[4] = CHESSBOARD.simulate_view(RIG, transforms[4], random, 0.6, "blurred")
    views[5] = replace(views[5], name="hidden", detections=(views[5].detections[0], None))
    views[6].detections[1].pixels[20] += 3
    fit = fit_target(CHESSBOARD, views)
    expected_reasons = {"moved 0.04": "moved", "moved 3": "moved", "swapped": "swapped", "blurred": "blurred"}
    expected_reasons["hidden"] = "camera 2 sees no target"
    assert dict(fit.rejected_views).keys() == expected_reasons.keys()
    assert all(expected_reasons[name] in reason for name, reason in fit.rejected_views)
    assert (len(fit.used_view_names), fit.outlier_count) == (11, 1) and compute_length_error(
        fit, RIG, transforms, CHESSBOARD
    ) < 1e-4


def _shift_pairing(views):
    return [
        replace(first, detections=(first.detections[0], second.detections[1]))
        for first, second in pairwise(views)
    ]


def _duplicate_camera1(views):
    return [replace(view, detections=(view.detections[0],) * 2) for view in views]


@pytest.mark.parametrize(
    ("pose_options", "noise", "corrupt", "message"),
    [
        ({}, NOISE, lambda views: views[:3], "only 3 different poses"),
        ({}, NOISE, lambda views: views[:2] * 10, "only 2 different poses"),
        ({"tilt": 0, "shift": 0.05}, NOISE, list, "tilt varies by only 0 degrees"),
        (
            {"tilt": 7},
            0.55,
            lambda views: [replace(v, detections=v.detections[:1]) for v in views],
            "fix the",
        ),
        ({}, 2.0, list, "miss the best model"),
        ({}, NOISE, _shift_pairing, "numbered alike"),
        ({}, NOISE, _duplicate_camera1, "one camera's images, twice"),
    ],
)
def test_insufficient_views_raise_with_advice(random, pose_options, noise, corrupt, message):
    views = simulate_views(CHESSBOARD, create_poses(9, 400, random, **pose_options), random, noise=noise)
    with pytest.raises(CalibrationError, match=message):
        fit_target(CHESSBOARD, corrupt(views))


def test_camera_motion_during_capture_is_detected(random):
    transforms = create_poses(12, 400, random)
    moved_rig = replace(RIG, translation=RIG.translation + (0, 0.15, 0))
    views = simulate_views(CHESSBOARD, transforms[:6], random) + simulate_views(
        CHESSBOARD, transforms[6:], random, moved_rig
    )
    with pytest.raises(CalibrationError, match=r"neither (camera )?moved"):
        fit_target(CHESSBOARD, views)


def test_public_dot_grid_agrees_with_vic_3d(data):
    fit, reference, _ = benchmark.calibrate_set("dots")
    assert len(fit.used_view_names) >= 31 and abs(benchmark.compute_baseline_error(fit, reference)) < 0.003
    # The specimen's matches lie a nearly constant 0.11 px off the epipolar lines that the dots give.
    assert benchmark.measure_specimen_error(fit.to_calibration()) <= benchmark.measure_specimen_error(
        reference
    )


def test_public_chessboard_fits_better_than_opencv(data):
    fit, reference, _ = benchmark.calibrate_set("chessboard")
    assert len(fit.used_view_names) >= 12 and fit.rms < fit.ideal_rms <= 0.22
    assert abs(benchmark.compute_baseline_error(fit, reference)) < 0.003
