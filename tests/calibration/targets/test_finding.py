import cv2
import numpy as np
import pytest

from rtdic.calibration.numbering import find_grid, find_numberings
from rtdic.calibration.targets.board import parse_board
from rtdic.calibration.targets.finding import find_target
from rtdic.errors import CalibrationError
from rtdic.geometry.camera import Camera
from rtdic.simulation.speckle import Speckle, photograph
from tests.calibration.boards import SyntheticTarget, create_pose
from tests.support import compute_rms

SIZE = 640, 480
CAMERA = Camera(np.array([[1400, 0, 322], [0, 1400, 236], [0, 0, 1]]), [-0.3, 0.2])
DOTS, CHESSBOARD, CHARUCO = "dots:14x10:7", "chessboard:9x6:10", "charuco:10x8:10"
TILTED = create_pose(330, (20, -15), 8)


def measure_errors(target, image, truth):
    """Return the detection and each point's error in px. Assert that its numbering is consistent."""
    detection = find_target(image, parse_board(target.board))
    indices, pixels = detection.get_measured_points()
    nearest = np.linalg.norm(pixels[:, None] - truth, axis=2).argmin(axis=1)
    true_indices = np.column_stack(np.divmod(nearest, target.counts[0])[::-1])
    rotation = np.linalg.lstsq(indices - indices[0], true_indices - true_indices[0])[0]
    assert np.allclose((indices - indices[0]) @ rotation, true_indices - true_indices[0]) and np.isclose(
        np.linalg.det(rotation), 1
    )
    return detection, np.linalg.norm(pixels - truth[nearest], axis=1)


@pytest.mark.parametrize("board", [DOTS, CHESSBOARD, CHARUCO])
@pytest.mark.parametrize(
    ("transform", "exposure"),
    [
        pytest.param(create_pose(330, (55, 15), 30), {}, id="steep"),
        pytest.param(create_pose(300, (10, 20), 184), {"blur": 1.5}, id="blurred, upside down"),
        pytest.param(TILTED, {"shading": 0.85, "bits": 12}, id="unevenly lit, 12 bits"),
        pytest.param(create_pose(430, (-20, 10), 97), {"clutter": True}, id="on its side amid clutter"),
    ],
)
def test_detection_error_is_hundredths_of_a_pixel(random, board, transform, exposure):
    target = SyntheticTarget(board)
    image = target.render_image(CAMERA, SIZE, transform, random, **exposure)
    detection, errors = measure_errors(target, image, target.project_points(CAMERA, transform))
    assert len(errors) >= 0.9 * target.counts.prod() and compute_rms(errors) < 0.03
    assert board != DOTS or len(detection.rings) == 3


@pytest.mark.parametrize(
    ("target", "blur"),
    [
        (SyntheticTarget(DOTS, rings=((1, 1), (8, 1), (1, 4)), negative=True), 0.7),
        (SyntheticTarget(DOTS), 3.5),
        (SyntheticTarget(DOTS, rings=(), radius=0.35), 0.7),
        (SyntheticTarget(CHARUCO, dictionary=cv2.aruco.DICT_6X6_250, legacy=True), 0.7),
    ],
    ids=["white on black", "rings closed by blur", "plain, large dots", "old ChArUco layout"],
)
def test_target_variants_are_detected_without_options(random, target, blur):
    image = target.render_image(CAMERA, SIZE, TILTED, random, blur)
    detection, errors = measure_errors(target, image, target.project_points(CAMERA, TILTED))
    assert len(errors) == target.counts.prod() and compute_rms(errors) < 0.06
    assert target.board != DOTS or len(detection.rings) == len(target.rings)


@pytest.mark.parametrize("board", [DOTS, CHESSBOARD])
def test_large_image_is_measured_in_full_resolution_coordinates(random, board):
    target = SyntheticTarget(board)
    image = cv2.resize(target.render_image(CAMERA, SIZE, TILTED, random), None, fx=9, fy=9)
    _, errors = measure_errors(target, image, (target.project_points(CAMERA, TILTED) + 0.5) * 9 - 0.5)
    assert len(errors) == target.counts.prod() and compute_rms(errors) < 9 * 0.03


@pytest.mark.parametrize("board", [DOTS, CHARUCO])
def test_partly_visible_target_keeps_its_numbering(random, board):
    target = SyntheticTarget(board)
    parsed = parse_board(board)
    transforms = TILTED, create_pose(300, (10, 5), 180), create_pose(230, (5, 12), -4, (4, -32))
    detections = [
        find_target(target.render_image(CAMERA, SIZE, transform, random), parsed) for transform in transforms
    ]
    grid = find_grid(parsed, detections)
    (full_view,), _, (partial_view,) = (find_numberings(detection, parsed, grid) for detection in detections)
    points = np.linalg.norm(full_view[:, None] - target.project_points(CAMERA, TILTED), axis=2).argmin(axis=1)
    assert 0.4 < np.isfinite(partial_view).mean() < 0.8
    assert np.nanmax(np.abs(partial_view - target.project_points(CAMERA, transforms[2])[points])) < 0.2


def test_dirty_dot_is_excluded(random):
    target = SyntheticTarget(DOTS)
    image = target.render_image(CAMERA, SIZE, TILTED, random)
    truth = target.project_points(CAMERA, TILTED)
    cv2.circle(image, np.rint(truth[60] + (6, 0)).astype(int).tolist(), 2, 20, cv2.FILLED)
    _, errors = measure_errors(target, image, truth)
    assert len(errors) == 139 and errors.max() < 0.06


@pytest.mark.parametrize(
    ("board", "stated", "detected"),
    [
        (DOTS, "dots:12x9:7", "14 x 10 dots"),
        (DOTS, "dots:15x11:7", "14 x 10 dots"),
        (CHESSBOARD, "chessboard:10x7:10", "9 x 6 inner corners"),
        (CHESSBOARD, "chessboard:7x5:10", "9 x 6 inner corners"),
    ],
)
def test_wrong_board_size_error_states_the_detected_size(random, board, stated, detected):
    image = SyntheticTarget(board).render_image(CAMERA, SIZE, create_pose(380, (20, -15), 8), random)
    with pytest.raises(CalibrationError, match=f"The images show {detected}"):
        find_grid(parse_board(stated), [find_target(image, parse_board(stated))])


@pytest.mark.parametrize("board", [DOTS, CHESSBOARD, CHARUCO])
def test_image_without_target_gives_no_detection(random, board):
    speckle = photograph(Speckle((240, 320), 4).cover(), random)
    for image in (speckle, np.zeros((240, 320), np.uint8), np.full((3, 5), 4095, np.uint16)):
        assert find_target(image, parse_board(board)) is None


def test_charuco_board_of_another_size_is_not_detected(random):
    image = SyntheticTarget(CHARUCO).render_image(CAMERA, SIZE, TILTED, random)
    assert find_target(image, parse_board("charuco:9x7:10")) is None
    assert find_target(image, parse_board("charuco:12x9:10")) is None
