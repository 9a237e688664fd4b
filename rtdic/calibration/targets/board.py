"""The specification of a target, and the parser of `--board`."""

import re
from dataclasses import dataclass

import cv2

from rtdic.errors import InputError

DICTIONARIES: dict[str, int] = {
    name.removeprefix("DICT_").lower(): getattr(cv2.aruco, name)
    for name in dir(cv2.aruco)
    if name.startswith("DICT_")
}
_MAX_POINT_COUNT = 2500
_MIN_PITCH, _MAX_PITCH = 0.001, 10_000  # mm
_LENGTH_PATTERN = r"(\d+(?:[.,]\d*)?|[.,]\d+)\s*(?:mm)?"
_BOARD_PATTERN = re.compile(
    rf"(dots|chessboard|charuco)\s*:\s*(\d{{1,6}})\s*[x\u00d7*]\s*(\d{{1,6}})\s*:\s*{_LENGTH_PATTERN}"
    rf"(?:\s*:\s*{_LENGTH_PATTERN})?(?:\s*:\s*(?:dict_)?(\w+))?"
)


@dataclass(frozen=True)
class Board:
    kind: str
    """dots, chessboard or charuco."""
    columns: int
    rows: int
    """The counts of dots, of a chessboard's inner corners, or of a ChArUco board's squares."""
    pitch: float
    """In mm."""
    marker_width: float | None = None
    """In mm. Like `dictionary`, it is used only to print a ChArUco board, not to detect one."""
    dictionary: str | None = None

    def __str__(self) -> str:
        parts = self.kind, f"{self.columns}x{self.rows}", self.pitch, self.marker_width, self.dictionary
        return ":".join(f"{part:.10g}" if isinstance(part, float) else str(part) for part in parts if part)

    @property
    def count_noun(self) -> str:
        """What `columns` and `rows` count, for messages."""
        return {"dots": "dots", "chessboard": "inner corners", "charuco": "squares"}[self.kind]


def parse_board(text: str) -> Board:
    match = _BOARD_PATTERN.fullmatch(text.strip().lower())
    if match is None or (match[1] != "charuco" and (match[5] or match[6])):
        raise InputError(
            "--board must be like dots:14x10:7, chessboard:9x6:25 or charuco:12x9:15, "
            f"with the pitch in mm, not {text[:80]!r}."
        )
    kind, columns, rows, pitch, marker, dictionary = match.groups()
    board = Board(
        kind,
        int(columns),
        int(rows),
        _parse_length(pitch),
        _parse_length(marker) if marker else None,
        dictionary,
    )
    min_count = 4 if kind == "charuco" else 3
    if min(board.columns, board.rows) < min_count or board.columns * board.rows > _MAX_POINT_COUNT:
        raise InputError(
            f"A board needs at least {min_count} {board.count_noun} each way, "
            f"and at most {_MAX_POINT_COUNT:,} in all, not {board.columns} x {board.rows}."
        )
    if not _MIN_PITCH <= board.pitch <= _MAX_PITCH:
        raise InputError(f"The board's pitch must be from {_MIN_PITCH} to {_MAX_PITCH:,} mm, not {pitch}.")
    if board.marker_width is not None and not 0.4 <= board.marker_width / board.pitch <= 0.9:
        raise InputError(
            f"A ChArUco marker must be from 0.4 to 0.9 of a square wide, not {marker} of {pitch}. "
            "Give both in mm."
        )
    if dictionary is not None and dictionary not in DICTIONARIES:
        raise InputError(f"There is no dictionary {dictionary[:80]}. Choose from {', '.join(DICTIONARIES)}.")
    return board


def _parse_length(text: str) -> float:
    return float(text.replace(",", "."))
