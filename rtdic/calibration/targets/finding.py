"""Detects a target of any kind in an image."""

from dataclasses import dataclass

from rtdic.arrays import Image
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.charuco import find_charuco
from rtdic.calibration.targets.chessboard import find_chessboard
from rtdic.calibration.targets.detection import Detection
from rtdic.calibration.targets.dots import find_dots


@dataclass(frozen=True, eq=False)
class View:
    """The detections of one pose of the target."""

    name: str
    detections: tuple[Detection | None, ...]
    """One for each camera. None where the target was not found."""
    image_size: tuple[int, int]
    """Width and height in px."""
    time: float = 0.0
    """In s."""


def find_target(image: Image, board: Board) -> Detection | None:
    if board.kind == "dots":
        return find_dots(image, board.columns * board.rows)
    if board.kind == "chessboard":
        return find_chessboard(image, board.columns, board.rows)
    return find_charuco(image, board.columns, board.rows)
