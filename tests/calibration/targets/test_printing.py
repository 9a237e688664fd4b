import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from rtdic.calibration.targets.board import parse_board
from rtdic.calibration.targets.finding import find_target
from rtdic.calibration.targets.printing import write_target
from rtdic.errors import InputError

PX_PER_MM = 4


@pytest.fixture
def render_pdf(tmp_path):
    if not shutil.which("pdftoppm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdftoppm, of poppler-utils, is not installed")

    def render(board):
        paper = write_target(board, tmp_path / "target.pdf")
        options = "-gray", "-singlefile", "-r", str(25.4 * PX_PER_MM * 2)
        subprocess.run(["pdftoppm", *options, tmp_path / "target.pdf", tmp_path / "page"], check=True)
        page = cv2.imread(str(tmp_path / "page.pgm"), cv2.IMREAD_GRAYSCALE)
        return paper, cv2.resize(page, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    return render


@pytest.mark.parametrize(
    ("text", "point_count", "paper"),
    [
        ("dots:14x10:7", 140, "A4 or Letter paper"),
        ("dots:4x5:20", 20, "A4 or Letter paper"),
        ("chessboard:9x6:30", 54, "A3 paper"),
        ("charuco:8x12:15:11:4x4_50", 77, "A4 or Letter paper"),
    ],
)
def test_printed_target_is_detected_at_its_nominal_pitch(render_pdf, text, point_count, paper):
    board = parse_board(text)
    chosen_paper, page = render_pdf(board)
    detection = find_target(page, board)
    indices, pixels = detection.get_measured_points()
    steps = np.linalg.lstsq(indices - indices.mean(axis=0), pixels - pixels.mean(axis=0))[0]
    assert (chosen_paper, len(pixels)) == (paper, point_count)
    assert np.linalg.norm(steps, axis=1) == pytest.approx(board.pitch * PX_PER_MM, rel=5e-4)
    assert board.kind != "dots" or len(detection.rings) == 3


def test_both_rulers_are_100_mm_long(render_pdf):
    _, page = render_pdf(parse_board("dots:14x10:7"))
    boxes = cv2.connectedComponentsWithStats(np.uint8(page < 215))[2][1:]
    assert boxes[:, 2:4].max(axis=0) == pytest.approx(100 * PX_PER_MM + 1, abs=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("dots:14x10:100", "too large for A0"), ("charuco:12x10:15:4x4_50", "needs 60 markers")],
)
def test_unprintable_target_leaves_no_file(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        write_target(parse_board(text), tmp_path / "target.pdf")
    assert not list(tmp_path.iterdir())
