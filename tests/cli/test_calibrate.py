import json
import os
from itertools import count

import cv2
import numpy as np
import pytest

import rtdic
from rtdic.calibration.files import load_plane
from rtdic.calibration.fitting import fit_views
from rtdic.calibration.targets.board import parse_board
from rtdic.cli.calibrate import calibrate_cameras, write_target_pdf
from rtdic.errors import CalibrationError, InputError
from rtdic.simulation.scene import create_stereo_rig
from rtdic.sources.interfaces import Frame
from rtdic.workflows.calibration_capture import CalibrationCapture
from rtdic.workflows.calibration_views import read_views
from tests.calibration.boards import SyntheticTarget, create_poses
from tests.support import compute_rms, run_command, run_failing_command

BOARD = "dots:7x5:14"
TARGET = SyntheticTarget(BOARD, rings=((1, 1), (1, 3), (5, 3)))
RIG = create_stereo_rig((400, 300), field=150, distance=300)
POSES = create_poses(16, 300, np.random.default_rng(3), tilt=32, roll=30, shift=0.06)


@pytest.fixture(scope="module")
def pairs():
    random = np.random.default_rng(1)
    return [TARGET.render_pair(RIG, transform, random) for transform in POSES]


@pytest.fixture
def image_globs(tmp_path, pairs):
    """Eight pairs, and one in which the target is hidden. Returns the two globs."""
    for number, pair in enumerate([*pairs[:8], (pairs[0][0] * 0,) * 2]):
        for camera, image in enumerate(pair):
            cv2.imwrite(str(tmp_path / f"<b>&cal-{number}_{camera}.png"), image)
    return tmp_path / "*_0.png", tmp_path / "*_1.png"


def simulate_video(pairs):
    """The target is stationary in each pose for three frames, 0.1 s apart, and moves between poses."""
    numbers = count()
    for pair in pairs:
        for offset in (6, 3, 0, 0, 0):
            number = next(numbers)
            yield Frame(number, number / 10, tuple(np.roll(image, offset, axis=0) for image in pair))


def assert_matches_rig(calibration):
    points = np.random.default_rng(0).uniform(-30, 30, (50, 3)) + (0, 0, 300)
    triangulated = calibration.triangulate(*RIG.project(points))
    expected_distances = np.linalg.norm(points - points[::-1], axis=1)
    measured_distances = np.linalg.norm(triangulated.position - triangulated.position[::-1], axis=1)
    assert compute_rms(measured_distances - expected_distances) < 0.03
    assert compute_rms(triangulated.epipolar) < 0.03


def test_images_give_a_calibration_and_a_report(tmp_path, image_globs):
    out = tmp_path / "rig.json"
    result = run_command(
        "calibrate", "--left", image_globs[0], "--right", image_globs[1], "--board", BOARD, "--out", out
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "8 of 9 pairs" in result.stdout and "cal-8_0.png, as each camera sees no target" in result.stdout
    calibration = rtdic.load_calibration(out)
    assert_matches_rig(calibration)

    saved = json.loads(out.read_text())
    geometry_keys = "rtdic_version units R T image_size_wh K1 dist1 K2 dist2"
    fit_keys = "board rms_px rms_ideal_board_px views_offered views_used views_rejected standard_deviations"
    assert list(saved) == geometry_keys.split() + fit_keys.split()
    assert saved["views_rejected"] == [{"name": "<b>&cal-8_0.png", "reason": "each camera sees no target"}]
    deviations = saved["standard_deviations"]
    assert list(deviations) == ["camera1", "camera2", "rig"]
    assert list(deviations["rig"]) == ["baseline", "angle", "Tx", "Ty", "Tz", "Rx", "Ry", "Rz"]
    assert deviations["camera1"].keys() >= {"fx", "fy", "cx", "cy", "k1", "p1", "p2"}

    fit = fit_views(parse_board(BOARD), read_views(*image_globs, parse_board(BOARD)))
    points = fit.model.points @ fit.model.poses[:, :3, :3].mT + fit.model.poses[:, None, :3, 3]
    residuals = np.stack(calibration.project(points), axis=1) - fit.pixels
    assert saved["rms_px"] == pytest.approx(np.sqrt(2 * np.nanmean(residuals**2)), rel=1e-6)
    assert (saved["board"], len(saved["views_used"])) == (BOARD, 8)
    assert 0 < saved["standard_deviations"]["rig"]["baseline"] < 0.1
    report = (tmp_path / "rig.report.html").read_text()
    assert "&lt;b&gt;&amp;cal-8_0.png" in report and "<b>" not in report and report.count("<figure>") == 6


def test_failed_calibration_keeps_the_existing_file(tmp_path, image_globs):
    out = tmp_path / "rig.json"
    out.write_text("old")
    three_pair_globs = [tmp_path / f"*-[012]_{camera}.png" for camera in (0, 1)]
    options = (
        "--left",
        three_pair_globs[0],
        "--right",
        three_pair_globs[1],
        "--board",
        BOARD,
        "--out",
        out,
        "--overwrite",
    )
    assert "only 3 different poses" in run_failing_command("calibrate", *options)
    with pytest.raises(InputError, match="add --overwrite"):
        calibrate_cameras(BOARD, out, *image_globs)
    assert out.read_text() == "old" and not list(tmp_path.glob("*.html"))


def test_one_camera_gives_its_lens_or_the_plane_of_a_named_view(tmp_path, image_globs):
    calibrate_cameras(BOARD, tmp_path / "lens.json", image_globs[0])
    lens = json.loads((tmp_path / "lens.json").read_text())
    assert lens["K1"][0][0] == pytest.approx(RIG.camera1.matrix[0, 0], rel=2e-3) and "plane_R" not in lens

    calibrate_cameras(BOARD, tmp_path / "plane.json", image_globs[0], plane="<b>&cal-2_0")
    assert json.loads((tmp_path / "plane.json").read_text())["plane_view"] == "<b>&cal-2_0.png"
    located, _ = load_plane(tmp_path / "plane.json").locate(TARGET.project_points(RIG.camera1, POSES[2]))
    assert np.abs(located - TARGET.points[:, :2]).max() < 0.02
    for name, message in (("cal", "name one of the images"), ("<b>&cal-8_0.png", "sees no target")):
        with pytest.raises(InputError, match=message):
            calibrate_cameras(BOARD, tmp_path / "none.json", image_globs[0], plane=name)
    assert not (tmp_path / "none.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --left"),
        ({"left": "a", "rig": "b"}, "either --left"),
        ({"left": "a", "right": "b", "plane": "first"}, "for one camera"),
        ({"left": "a", "out": "missing/rig.json"}, "directory .*missing is missing"),
        ({"left": "a", "out": ".", "overwrite": True}, "is a directory"),
    ],
)
def test_invalid_option_combinations_raise(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        calibrate_cameras(BOARD, **options | {"out": tmp_path / options.get("out", "rig.json")})


@pytest.mark.parametrize("is_stationary", [True, False])
def test_video_gives_each_pose_once(tmp_path, pairs, is_stationary):
    frames = [frame.images for frame in simulate_video(pairs[:6])] if is_stationary else pairs[:6]
    paths = tmp_path / "left.avi", tmp_path / "right.avi"
    for camera, path in enumerate(paths):
        video = cv2.VideoWriter(os.fspath(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, RIG.image_size, False)
        for images in frames:
            video.write(images[camera])
        video.release()
    names = [view.name for view in read_views(*paths, parse_board(BOARD))]
    assert names == [f"frame {5 * index + 4 if is_stationary else index}" for index in range(6)]


def test_live_capture_shows_hints_saves_new_poses_and_stops(tmp_path, pairs):
    messages = []
    (tmp_path / "rig-images").mkdir()
    capture = CalibrationCapture(parse_board(BOARD), tmp_path / "rig.json", messages.append, messages.append)
    frames = simulate_video([(pairs[0][0], pairs[0][1] * 0), pairs[0], *pairs, pairs[0]])
    assert_matches_rig(capture.run(frames).to_calibration())
    assert next(frames, None) is not None and len(capture.views) >= 15
    for hint in ("No target in camera 2", "Hold still", "This pose is taken", "tilt the target's"):
        assert any(hint in line for line in messages)
    assert capture.image_directory.name == "rig-images-2"
    assert len(list(capture.image_directory.iterdir())) == 2 * len(capture.views)
    assert np.array_equal(
        cv2.imread(str(capture.image_directory / "pose-002_1.png"), cv2.IMREAD_UNCHANGED), pairs[1][1]
    )


def test_ctrl_c_fits_the_saved_poses_and_keeps_their_images(tmp_path, pairs):
    def iterate_until_interrupt():
        yield from simulate_video(pairs[:2])
        raise KeyboardInterrupt

    capture = CalibrationCapture(parse_board(BOARD), tmp_path / "rig.json", print, print)
    with pytest.raises(CalibrationError, match="only 2 different poses"):
        capture.run(iterate_until_interrupt())
    assert len(list(capture.image_directory.iterdir())) == 4


def test_target_command_checks_its_output_path(tmp_path):
    write_target_pdf(BOARD, tmp_path / "target.pdf")
    assert (tmp_path / "target.pdf").read_bytes().startswith(b"%PDF")
    for name, message in (("target.pdf", "add --overwrite"), ("target.png", r"must end in \.pdf")):
        with pytest.raises(InputError, match=message):
            write_target_pdf(BOARD, tmp_path / name)


def test_live_calibration_stores_the_sensor_windows(tmp_path, pairs, make_bench, producer):
    make_bench([pair for pair in pairs for _ in range(12)], 20)
    source = (
        f"kind = 'cameras', producers = '{producer}', left = 'L100', right = 'R200', trigger = 'hardware'"
    )
    (tmp_path / "rig.toml").write_text(f"source = {{{source}}}")
    result = run_command(
        "calibrate", "--rig", tmp_path / "rig.toml", "--board", BOARD, "--out", tmp_path / "c.json"
    )
    assert result.returncode == 0, result.stderr
    assert_matches_rig(rtdic.load_calibration(tmp_path / "c.json"))
    assert [sensor["serial"] for sensor in json.loads((tmp_path / "c.json").read_text())["sensor"]] == [
        "L100",
        "R200",
    ]
