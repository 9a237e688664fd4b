from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic.calibration.targets.board import Board, parse_board
from rtdic.errors import InputError


@pytest.mark.parametrize("text", ["dots:14x10:7.5", " Dots : 14 X 10 : 7,5 mm", "dots:14\u00d710:7.50mm"])
def test_parser_accepts_spacing_case_and_decimal_comma(text):
    assert parse_board(text) == Board("dots", 14, 10, 7.5)


def test_parser_reads_charuco_marker_width_and_dictionary():
    assert parse_board("charuco:12x9:15:11:DICT_4X4_100") == Board("charuco", 12, 9, 15, 11, "4x4_100")
    assert parse_board("charuco:12x9:15:4x4_100") == Board("charuco", 12, 9, 15, None, "4x4_100")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dots:14x10", "pitch in mm"),
        ("circles:14x10:7", "must be like"),
        ("dots:14x10:7:3", "must be like"),
        ("dots:14x10:1in", "must be like"),
        ("dots:14x10:0", "pitch must be from"),
        ("dots:2x10:7", "at least 3 dots"),
        ("chessboard:900x600:1", "at most 2,500"),
        ("charuco:12x9:15:0.7", "0.4 to 0.9"),
        ("charuco:12x9:15:9x9_1", "no dictionary 9x9_1"),
    ],
)
def test_invalid_board_raises_with_reason(text, message):
    with pytest.raises(InputError, match=message):
        parse_board(text)


@given(st.from_regex(r"(dots|chessboard|charuco):\d{1,2}x\d:[\d.,]{1,4}(:[\dx_.]{1,7}){0,2}", fullmatch=True))
def test_valid_board_round_trips_through_str(text):
    board = None
    with suppress(InputError):
        board = parse_board(text)
    assert board is None or parse_board(str(board)) == board
