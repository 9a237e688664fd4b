"""Writes a target as a PDF at true scale. Lengths are in mm."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas

from rtdic.arrays import Booleans
from rtdic.calibration.targets.board import DICTIONARIES, Board
from rtdic.calibration.targets.charuco import list_marker_squares
from rtdic.errors import InputError

_PAPERS = {  # the page's size, and its usable size
    "A4 or Letter paper": ((297, 210), (279, 210)),
    "A4 paper": ((297, 210), (297, 210)),
    "A3 paper": ((420, 297), (420, 297)),
    "A2 paper": ((594, 420), (594, 420)),
    "A1 paper": ((841, 594), (841, 594)),
    "A0 paper": ((1189, 841), (1189, 841)),
}
_MARGIN = 8  # at the edge of the page, where printers cannot print
_RULER_BAND = 12  # to the left of the target and below it, for the rulers and the text
_RULER_LENGTH = 100
_DOT_RADIUS, _HOLE_RADIUS = 0.2, 0.09  # radii, in pitches
_DEFAULT_MARKER_WIDTH = 0.7  # of a square


def write_target(board: Board, path: Path) -> str:
    """Use the smallest paper that fits the target, and return the name of that paper."""
    landscape = (
        replace(board, columns=board.rows, rows=board.columns) if board.rows > board.columns else board
    )
    extra_squares = 0 if board.kind == "charuco" else 1
    size = (np.array([landscape.columns, landscape.rows]) + extra_squares) * board.pitch
    quiet_zone = 0 if board.kind == "dots" else min(board.pitch / 4, 10)
    required_size = size + 2 * (quiet_zone + _MARGIN) + _RULER_BAND
    paper = next(
        (name for name, (_, usable_size) in _PAPERS.items() if np.all(required_size <= usable_size)), None
    )
    if paper is None:
        raise InputError(f"The target is {size[0]:.0f} x {size[1]:.0f} mm, which is too large for A0 paper.")
    page = np.array(_PAPERS[paper][0])
    canvas = Canvas(str(path), pagesize=tuple(page * mm), invariant=True)
    canvas.setTitle(f"rtdic target {board}")
    canvas.setViewerPreference("PrintScaling", "None")
    canvas.scale(mm, mm)
    corner = (page - size + _RULER_BAND) / 2
    _draw_rulers(canvas, board, *(corner - quiet_zone))
    canvas.translate(*(corner + size / 2))
    canvas.rotate(0 if landscape is board else 90)
    canvas.scale(board.pitch, -board.pitch)  # from here in pitches, with y down as in an image
    canvas.translate(-(board.columns + extra_squares) / 2, -(board.rows + extra_squares) / 2)
    draw_pattern = {"dots": _draw_dots, "chessboard": _draw_chessboard, "charuco": _draw_charuco}[board.kind]
    draw_pattern(canvas, board)
    try:
        canvas.save()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return paper


def _draw_rulers(canvas: Canvas, board: Board, left: float, bottom: float) -> None:
    """Draw one along each axis, because printers can scale the two axes differently."""
    canvas.setLineWidth(0.15)
    canvas.setFont("Helvetica", 2.8)
    left, bottom = min(left, 80), min(bottom, 80)
    for tick in range(0, _RULER_LENGTH + 1, 5):
        length = 1.5 if tick % 10 else 3
        canvas.line(left + tick, bottom - 6, left + tick, bottom - 6 + length)
        canvas.line(left - 6, bottom + tick, left - 6 + length, bottom + tick)
    canvas.line(left, bottom - 6, left + _RULER_LENGTH, bottom - 6)
    canvas.line(left - 6, bottom, left - 6, bottom + _RULER_LENGTH)
    canvas.drawString(
        left,
        bottom - 10.5,
        f"--board {board}      Print at 100%. Each ruler must be {_RULER_LENGTH} mm long.",
    )


def _draw_dots(canvas: Canvas, board: Board) -> None:
    """The three rings form an L, two dots in from the edge, as on common DIC targets."""
    inset = min(2, (min(board.columns, board.rows) - 2) // 3)
    right, bottom = board.columns - 1 - inset, board.rows - 1 - inset
    for column, row in np.ndindex(board.columns, board.rows):
        canvas.circle(column + 1, row + 1, _DOT_RADIUS, stroke=0, fill=1)
    canvas.setFillGray(1)
    for column, row in ((inset, bottom), (right, bottom), (inset, inset)):
        canvas.circle(column + 1, row + 1, _HOLE_RADIUS, stroke=0, fill=1)


def _draw_cells(canvas: Canvas, is_black: Booleans, left: float = 0, top: float = 0, side: float = 1) -> None:
    """Draw all cells as one path, so that no seams show between them."""
    path = canvas.beginPath()
    for row, column in np.argwhere(is_black).tolist():
        path.rect(left + column * side, top + row * side, side, side)
    canvas.drawPath(path, stroke=0, fill=1)


def _draw_chessboard(canvas: Canvas, board: Board) -> None:
    _draw_cells(canvas, np.indices((board.rows + 1, board.columns + 1)).sum(axis=0) % 2 == 0)


def _draw_charuco(canvas: Canvas, board: Board) -> None:
    squares = list_marker_squares(board.columns, board.rows)
    name = board.dictionary or "5x5_1000"
    dictionary = cv2.aruco.getPredefinedDictionary(DICTIONARIES[name])
    if len(squares) > len(dictionary.bytesList):
        raise InputError(
            f"The board needs {len(squares)} markers, but {name} has {len(dictionary.bytesList)}."
        )
    width = board.marker_width / board.pitch if board.marker_width else _DEFAULT_MARKER_WIDTH
    bit_count = dictionary.markerSize + 2  # with the black border
    _draw_cells(canvas, np.indices((board.rows, board.columns)).sum(axis=0) % 2 == 0)
    for marker_id, (left, top) in enumerate((squares + (1 - width) / 2).tolist()):
        _draw_cells(
            canvas, dictionary.generateImageMarker(marker_id, bit_count) == 0, left, top, width / bit_count
        )
