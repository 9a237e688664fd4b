"""Cameras that shake, drift or jump in pose while the specimen is loaded."""

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic import Status
from rtdic.messaging.messages import Message, deserialize_message, serialize_message
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import photograph
from rtdic.tracking.self_check import rotate_cameras
from tests.support import compute_rms, make_calibration_json, run_command
from tools.benchmarks.motion import (
    IMAGE_SIZE,
    POINTS,
    POSE_JUMP_FRAME,
    compute_uncompensated_error,
    make_motion_scene,
    simulate_camera_vibration,
    simulate_pose_jump,
)

PITCH, YAW, ROLL = np.eye(3)


def assert_errors_within_sigma(frames):
    for field, error in frames:
        assert not np.any(np.abs(error) > 6 * field.sigma + 0.002)


@pytest.mark.parametrize("view", [0, 1])
@pytest.mark.parametrize(
    "degrees", [0.05 * PITCH, -0.5 * PITCH, 0.05 * ROLL, 0.5 * ROLL, 0.1 * (PITCH - ROLL)]
)
def test_pose_jump_in_pitch_or_roll_is_corrected(view, degrees):
    tracker, frames = simulate_pose_jump(view, degrees)
    assert_errors_within_sigma(frames)
    field, error = frames[-1]
    uncorrected_error = compute_uncompensated_error(view, degrees)
    assert field.valid.mean() > 0.95 and f"Camera {view + 1} rotated suddenly" in tracker.corrections[0]
    assert (
        np.abs(np.nanmean(error, axis=0)).max() < 0.1 * uncorrected_error + 2e-4
        and compute_rms(error[field.valid]) < 0.004
    )
    assert len(tracker.corrections) == 1 and tracker.problem is None


@pytest.mark.parametrize("view", [0, 1])
@pytest.mark.parametrize("degrees", [0.05 * YAW, 0.5 * YAW, 0.2 * (PITCH + YAW + ROLL)])
def test_fixed_regions_compensate_any_rotation(view, degrees):
    _, frames = simulate_pose_jump(view, degrees, fixed=True)
    assert_errors_within_sigma(frames)
    assert all(
        field.valid.mean() > 0.9 and compute_rms(error[field.valid]) < 0.004 for field, error in frames
    )


def test_pose_jump_with_yaw_is_a_fault_that_is_saved_with_the_released_keys_until_the_pose_returns():
    tracker, frames = simulate_pose_jump(1, 0.1 * (PITCH + YAW), frame_count=POSE_JUMP_FRAME + 14)
    assert all(
        set(field.status) <= {Status.CAMERA_MOVED, Status.OUT_OF_VIEW}
        for field, _ in frames[POSE_JUMP_FRAME:]
    )
    assert "sideways" in tracker.problem and "fixed regions" in tracker.problem and not tracker.corrections
    state = deserialize_message(serialize_message(Message("cameras", tracker._solver.export_state()))).values
    assert state["held"] > 0 and state["problem"] == tracker.problem and state["off"].ndim == 1
    assert set(state) == {"rotations", "doubts", "held", "problem", "off"}
    assert state["rotations"].shape == (2, 3, 3) and state["doubts"] == [0, 0]
    _, frames = simulate_pose_jump(
        1, 0.1 * (PITCH + YAW), profile=lambda frame: frame < 3, frame_count=5, saved_state=state
    )
    assert [field.valid.any() for field, _ in frames] == [False] * 3 + [True] * 2


def test_drift_of_an_unidentified_camera_is_a_fault():
    tracker, frames = simulate_pose_jump(0, 0.0005 * PITCH, profile=lambda frame: frame, frame_count=24)
    assert (
        not frames[-1][0].valid.any() and "do not show which" in tracker.problem and frames[5][0].valid.all()
    )


def test_oscillating_pose_jump_is_corrected():
    _, frames = simulate_pose_jump(
        1,
        0.1 * PITCH,
        profile=lambda n: (n >= POSE_JUMP_FRAME) * (1 + (-0.6) ** (n - POSE_JUMP_FRAME)),
        frame_count=POSE_JUMP_FRAME + 8,
    )
    assert_errors_within_sigma(frames)
    assert frames[-1][0].valid.all() and compute_rms(frames[-1][1]) < 0.004


@pytest.mark.parametrize("error", [0.0, 0.02])
def test_large_specimen_motion_is_not_a_pose_jump_even_with_an_imperfect_calibration(random, error):
    def compute_position(s, t, load):
        rotation = Rotation.from_rotvec(np.multiply(load, (3, 5, 4)), degrees=True).as_matrix()
        return np.stack([s * (1 + 0.03 * load), t, t**2 / 300], axis=-1) @ rotation.T + (
            3 * load,
            -4 * load,
            400 + 9 * load,
        )

    simulation = Scene(create_stereo_rig(IMAGE_SIZE), [Surface(compute_position, (130, 100))], 0.8)
    rig = rotate_cameras(
        simulation.rig,
        [np.eye(3), Rotation.from_rotvec(np.multiply(error, (1, 5, 5)), degrees=True).as_matrix()],
    )

    def render_pair(load):
        return [photograph(simulation.render(view, load), random) for view in (0, 1)]

    tracker = rtdic.StereoTracker(*render_pair(0), rig, POINTS, subset=31, order=1)
    for load in (0.01, 0.02, 0.5, 0.5, -0.4, 1.0, 0.0):
        assert tracker.track(*render_pair(load)).valid.mean() > 0.9
    assert not tracker.corrections and tracker._solver._self_check.added_variances == [0, 0]


@pytest.mark.parametrize("kind", ["stereo", "plane"])
def test_shake_is_reduced_thirtyfold_and_its_uncertainty_is_in_sigma(kind):
    compensated_error, uncompensated_error, ratio = simulate_camera_vibration(kind, frame_count=6)
    assert compensated_error < uncompensated_error / 30 and 0.6 < ratio < 1.3


def test_no_point_is_valid_while_the_fixed_regions_are_occluded():
    def hide_fixed_region(frame, image):
        return np.where((np.arange(IMAGE_SIZE[1]) < 110)[:, None] & (frame == 2), 30, image).astype(np.uint8)

    _, frames = simulate_pose_jump(0, 0 * PITCH, fixed=True, frame_count=4, corrupt_image=hide_fixed_region)
    assert [field.valid.any() for field, _ in frames] == [True, True, False, True]
    assert Status.CAMERA_MOVED in frames[2][0].status


def test_the_real_specimen_raises_no_fault(data):
    directory = data / "stereo-d-specimen"
    pairs = [
        [cv2.imread(str(path).replace("_0.", f"_{view}."), cv2.IMREAD_GRAYSCALE) for view in (0, 1)]
        for path in sorted(directory.glob("images/*_0.png"))
    ]
    points = rtdic.grid(pairs[0][0].shape, 30, (300, 460, 1600, 670))
    for name in ("calibration", "calibration_dice", "calibration_opencorr"):
        tracker = rtdic.StereoTracker(
            *pairs[0], rtdic.load_calibration(directory / f"{name}.json"), points, 33, 1
        )
        assert all(tracker.track(*pair).valid.mean() > 0.9 for pair in pairs)
        assert not tracker.corrections and tracker._solver._self_check.added_variances == [0, 0]


@pytest.mark.parametrize("fixed", [False, True])
def test_pipeline_corrects_and_records_a_pose_jump(tmp_path, random, fixed):
    simulation = make_motion_scene()
    for frame in range(POSE_JUMP_FRAME + 2):
        for view in (0, 1):
            degrees = (0.2 * (PITCH + fixed * YAW)) * (view == 0 and frame >= POSE_JUMP_FRAME)
            cv2.imwrite(
                str(tmp_path / f"{frame}_{view}.png"),
                photograph(simulation.render(view, frame / 40, degrees), random),
            )
    (tmp_path / "calibration.json").write_text(make_calibration_json(simulation.rig))
    (tmp_path / "rig.toml").write_text(
        f"""
        source = {{kind = "files", left = "*_0.png", right = "*_1.png"}}
        geometry.calibration = "calibration.json"
        grid.roi = [64, 160, 448, 320]
        steadying.fixed = {[[48, 32, 464, 96]] if fixed else []}
        pipeline.workers = 2
        stream.enabled = false
        metrics.enabled = false
        dashboard.enabled = false
        """
    )
    result = run_command("run", tmp_path / "rig.toml", "--out", tmp_path / "run.mcap")
    assert result.returncode == 0, result.stderr
    for field in rtdic.read(tmp_path / "run.mcap"):
        assert len(field.points) == len(POINTS) and field.valid.mean() > 0.95
        assert (
            compute_rms(
                (field.displacement - simulation.compute_ground_truth(field.points, field.frame / 40)[1])[
                    field.valid
                ]
            )
            < 0.005
        )
    jump_frames = [
        event.details["frame"] for event in rtdic.read_events(tmp_path / "run.mcap") if event.type == "camera"
    ]
    assert jump_frames == ([] if fixed else [POSE_JUMP_FRAME])
