"""Listing, ordering and pairing of image files."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic import InputError
from rtdic.sources.file_sequences import (
    check_sequence_order,
    check_single_camera,
    list_images,
    pair_images,
    parse_frame_numbers,
)


def make_paths(names):
    return [Path(name) for name in names.split()]


def test_images_are_listed_in_natural_order_without_other_files(tmp_path):
    for name in ("f10.PNG", "f2.png", "f1.png", "._f1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["f1.png", "f2.png", "f10.PNG"]
    (tmp_path / "f_Reference.png").touch()
    assert [path.name for path in list_images(tmp_path)][:2] == ["f_Reference.png", "f1.png"]


@given(
    st.sets(st.integers(0, 3000), min_size=2, max_size=6),
    st.sampled_from(
        [
            ("T4-{:04}_0.tif", "T4-{:04}_1.tif"),
            ("cam1_{}.png", "cam2_{:05}.bmp"),
            ("l/{}.png", "r/{}.png"),
            ("left{0}_{0}17.png", "right{0}_{0}23.png"),
        ]
    ),
)
def test_images_are_paired_by_frame_number(numbers, name_templates):
    left, right = (
        [Path(template.format(number)) for number in sorted(numbers)] for template in name_templates
    )
    assert pair_images(left, right[::-1]) == list(zip(left, right, strict=True))


def test_frame_with_a_label_instead_of_a_number_is_paired():
    left = make_paths("a-01_0.png a-02_0.png a-late_0.png")
    right = make_paths("a-01_1.png a-02_1.png a-late_1.png")
    assert pair_images(left, right) == list(zip(left, right, strict=True))


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ("l1.png l2.png l3.png", "r1.png r3.png r4.png", "l2.png has no partner among the right"),
        ("l1.png l2.png", "r1.png r2.png r3.png", "r3.png has no partner among the left"),
        ("l1.png l2.png", "r1.png", "2 left images and 1 right"),
        ("l1.png l01.png l2.png", "r1.png r2.png", "same frame number"),
        ("a1.png a2.png", "a1.png a2.png", "both cameras"),
    ],
)
def test_pairing_error_names_the_cause(left, right, message):
    with pytest.raises(InputError, match=message):
        pair_images(make_paths(left), make_paths(right))


@pytest.mark.parametrize(
    "names", ["1_0.png 1_1.png 2_0.png 2_1.png", "l_1.png l_2.png l_3.png r_1.png r_2.png r_3.png"]
)
def test_listing_of_two_cameras_is_rejected_as_one_camera(names):
    with pytest.raises(InputError, match="two cameras"):
        check_single_camera(make_paths(names))


def test_timestamp_is_not_parsed_as_the_frame_number():
    assert parse_frame_numbers(make_paths("a_1000_7.png a_1040_8.png a_1121_10.png")) == [0, 1, 3]


def test_brackets_in_names_are_matched_literally_first(tmp_path):
    for directory in ("test [1]", "test 1"):
        (tmp_path / directory).mkdir()
        for name in ("a1.png", "a2.png", "b[x]1.png"):
            (tmp_path / directory / name).touch()
    for pattern, name in (("a[2].*", "a2.png"), ("b[x]*", "b[x]1.png")):
        assert list_images(tmp_path / "test [1]" / pattern) == [tmp_path / "test [1]" / name]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("calibration|f1|f2", "calibration.png is not named like the frames"),
        ("cal_1|f1|f2", "cal_1.png is not named like"),
        ("f1|f1_mask|f2", "f1_mask.png is not named like"),
        ("step1|step2|undeformed", "undeformed.png is not named like"),
        ("f1|f1 - Kopie|f2", "the same frame"),
        ("f1|f1 (1)|f2", "the same frame"),
        ("T4_0|T4_1|T4_-1|T4_-2", "negative frame number"),
        ("0.5kN|0.25kN", "0.5kN.png would come before 0.25kN.png"),
        ("1,5kN|1kN", "would come before"),
    ],
)
def test_ambiguous_order_is_rejected(names, message):
    with pytest.raises(InputError, match=message):
        check_sequence_order([Path(f"{name}.png") for name in names.split("|")])


@pytest.mark.parametrize(
    "names",
    ["ref", "ref|f1|f2", "a|b|c", "T4-01_0|T4-02_0|T4-late_0", "a|a (1)|a (2)", "c1.1|c1.2|c1.10", "0.5|1.0"],
)
def test_unambiguous_order_is_accepted(names):
    check_sequence_order([Path(f"{name}.png") for name in names.split("|")])
