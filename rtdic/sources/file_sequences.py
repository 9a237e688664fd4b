"""Finds image files, sorts them, and pairs the files of two cameras by frame number."""

import glob
import re
import statistics
from collections import Counter
from itertools import pairwise, takewhile
from pathlib import Path

from natsort import natsort_keygen, natsorted, ns

from rtdic.errors import InputError

_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".jp2", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
_COPY_SUFFIX = re.compile(r"(?<=\d)( - [^\W\d]+| copy| ?\(\d\))$")  # what file managers append to a copy
_DECIMAL_NUMBER = re.compile(r"(?<![\d.,])(\d+)[.,](\d+)(?![.,]?\d)")
_MIN_PAIRED_FRACTION = 0.75  # of the frame numbers, for a listing to count as two cameras. Empirical

_Tokens = tuple[int | str, ...]
"""The numbers and the lower-case words of a file name: "Cam1_007.png" gives ("cam", 1, 7)."""


def is_video(path: Path) -> bool:
    """Every existing file without an image suffix is treated as a video."""
    return path.is_file() and path.suffix.lower() not in _IMAGE_SUFFIXES


def list_images(location: Path) -> list[Path]:
    """List the images of a directory, a glob pattern or a file, in natural order (2 before 10).

    If exactly one name contains the word "ref" or "reference", that image comes first.
    """
    paths = [
        path
        for path in _expand_location(location)
        if path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    if not paths:
        if location.is_dir():
            raise InputError(
                f"There are no PNG, TIFF, BMP, JPEG, PGM or WebP images in {location}. "
                "For a video, give the path of the file."
            )
        raise InputError(f"No image matches {location}, and no video has that name.")
    paths = natsorted(paths, key=lambda path: (str(path.parent), path.stem), alg=ns.IGNORECASE)
    reference = _find_reference(paths)
    if reference is None:
        return paths
    return [reference, *(path for path in paths if path != reference)]


def _expand_location(location: Path) -> list[Path]:
    """Brackets are matched literally first, as in "test [2]". If nothing matches, they are glob syntax."""
    try:
        if location.exists():
            return list(location.iterdir()) if location.is_dir() else [location]
        directory = next(parent for parent in location.parents if parent.exists())
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}.") from None
    pattern = str(location.relative_to(directory))
    names = glob.glob(pattern.replace("[", "[[]"), root_dir=directory)  # noqa: PTH207
    if not names:
        names = glob.glob(pattern, root_dir=directory)  # noqa: PTH207
    return [directory / name for name in names]


def _find_reference(paths: list[Path]) -> Path | None:
    candidates = [path for path in paths if {"ref", "reference"} & set(_tokenize_name(path))]
    return candidates[0] if len(candidates) == 1 else None


def _tokenize_name(path: Path) -> _Tokens:
    tokens = re.findall(r"\d+|[^\W\d_]+", path.stem.lower())
    return tuple(int(token) if token.isdecimal() else token for token in tokens)


def _extract_frame_keys(paths: list[Path]) -> list[_Tokens]:
    """Return the tokens that identify each file of one camera: its name without the common parts."""
    names = [_tokenize_name(path) for path in paths]
    templates = [tuple(token if isinstance(token, str) else 0 for token in name) for name in names]
    main_template = statistics.mode(templates)
    main_names = [name for name, template in zip(names, templates, strict=True) if template == main_template]
    columns = zip(*main_names, strict=True)
    varying_indices = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    if not varying_indices:  # the names have no common template, so remove only tokens that all of them have
        common_tokens = set.intersection(*map(set, names))
        return [tuple(token for token in name if token not in common_tokens) for name in names]
    prefix = main_names[0][: varying_indices[0]]
    suffix = main_names[0][varying_indices[-1] + 1 :]
    return [_strip_affixes(name, prefix, suffix) for name in names]


def _strip_affixes(tokens: _Tokens, prefix: _Tokens, suffix: _Tokens) -> _Tokens:
    if tokens[: len(prefix)] == prefix:
        tokens = tokens[len(prefix) :]
    suffix_start = len(tokens) - len(suffix)
    return tokens[:suffix_start] if tokens[suffix_start:] == suffix else tokens


def parse_frame_numbers(paths: list[Path]) -> list[int]:
    """Return the frame number in each file name, minus that of the first file.

    If several numbers in the names increase, the slowest is the frame number. The others are timestamps.
    """
    keys = _extract_frame_keys(paths) if len(paths) > 1 else [(0,)]
    numbers_by_file = [[token for token in key if isinstance(token, int)] for key in keys]
    for path, numbers in zip(paths, numbers_by_file, strict=True):
        if not numbers:
            raise InputError(
                f"{path.name} has no frame number, so its time cannot be computed from the frame rate. "
                "Put a frame number in every file name."
            )
    candidates = [
        [number - column[0] for number in column]
        for column in zip(*numbers_by_file, strict=False)
        if all(previous < current for previous, current in pairwise(column))
    ]
    if not candidates:
        raise InputError(
            "The frame numbers in the file names do not increase, so times cannot be computed from the frame "
            "rate. Number the files in the order of their exposure."
        )
    return min(candidates, key=max)


def check_single_camera(paths: list[Path]) -> None:
    """Reject a listing of two cameras, such as 0001_0, 0001_1, 0002_0, 0002_1.

    It would be measured as one camera that vibrates.
    """
    names = [_tokenize_name(path) for path in paths]
    for index in range(min(map(len, names))):  # each token in turn is tested as the camera label
        camera_labels = {name[index] for name in names}
        files_per_frame = Counter(name[:index] + name[index + 1 :] for name in names)
        frame_count = len(files_per_frame)
        pair_count = sum(count == 2 for count in files_per_frame.values())
        if len(camera_labels) == 2 and frame_count > 1 and pair_count >= _MIN_PAIRED_FRACTION * frame_count:
            other_path = next(
                path for path, name in zip(paths, names, strict=True) if name[index] != names[0][index]
            )
            raise InputError(
                f"{paths[0].name} and {other_path.name} seem to be from two cameras. "
                "Select each camera's images with a glob, such as '*_0.png'."
            )


def check_sequence_order(paths: list[Path]) -> None:
    """Reject a listing whose natural order may differ from the order of its frames."""
    reference = _find_reference(paths)
    paths = [path for path in paths if path != reference]
    _check_duplicates(paths)
    _check_unrelated_files(paths)
    _check_negative_numbers(paths)
    _check_decimal_numbers(paths)


def _check_duplicates(paths: list[Path]) -> None:
    for previous, path in pairwise(paths):
        if previous.parent == path.parent and previous.stem in (path.stem, _COPY_SUFFIX.sub("", path.stem)):
            raise InputError(f"{previous} and {path} are the same frame. Use a glob that selects only one.")


def _check_unrelated_files(paths: list[Path]) -> None:
    """Reject a mask or a calibration image among the frames. It would be measured, or be the reference."""
    groups: dict[tuple[_Tokens, bool], list[Path]] = {}
    for path in paths:
        tokens = _tokenize_name(path)
        leading_words = tuple(takewhile(lambda token: isinstance(token, str), tokens))
        groups.setdefault((leading_words, "mask" in tokens), []).append(path)
    if len(groups) < 2:
        return
    largest_group, second_group = sorted(groups.values(), key=len, reverse=True)[:2]
    if 2 * len(largest_group) > len(paths):
        raise InputError(
            f"{second_group[0]} is not named like the frames, such as {largest_group[0].name}. Move it, or "
            'use a glob that excludes it. If it is the reference, put "ref" in its name.'
        )


def _check_negative_numbers(paths: list[Path]) -> None:
    """Natural order ignores a minus sign. A hyphen is taken as a sign if another name lacks it."""
    templates = {re.sub(r"\d+", "0", path.stem): path for path in paths}
    for template, path in templates.items():
        for hyphen in re.finditer("-(?=0)", template):
            if template[: hyphen.start()] + template[hyphen.end() :] in templates:
                raise InputError(f"{path} seems to have a negative frame number. Number the frames from 0.")


def _check_decimal_numbers(paths: list[Path]) -> None:
    """Natural order compares the digits after a decimal point as an integer, so 0.5 comes before 0.25."""
    if not any(_DECIMAL_NUMBER.search(path.stem) for path in paths):
        return
    make_sort_key = natsort_keygen(alg=ns.FLOAT | ns.NOEXP | ns.IGNORECASE)
    keys = [make_sort_key((str(path.parent), _DECIMAL_NUMBER.sub(r"\1.\2", path.stem))) for path in paths]
    if len(set(keys)) < len(keys):  # if both 1.1 and 1.10 occur, the numbers are not decimal fractions
        return
    for index in range(1, len(paths)):
        if keys[index] < keys[index - 1]:
            raise InputError(
                f"{paths[index - 1]} would come before {paths[index].name}. "
                "Give all numbers the same count of decimals, or start the names with a frame number."
            )


def pair_images(left: list[Path], right: list[Path]) -> list[tuple[Path, ...]]:
    """Return the (left, right) paths of each frame, matched by frame number, in the order of `left`."""
    if shared_paths := {path.resolve() for path in left} & {path.resolve() for path in right}:
        raise InputError(
            f"{min(shared_paths)} is given for both cameras. "
            "Give each camera its own directory or glob, such as '*_0.png'."
        )
    if len(left) == len(right) == 1:
        return [(left[0], right[0])]
    if min(len(left), len(right)) == 1:
        raise InputError(
            f"There are {len(left):,} left images and {len(right):,} right images. The counts must be equal."
        )
    left_by_key = _index_by_frame_key(left)
    right_by_key = _index_by_frame_key(right)
    _check_partners(left_by_key, right_by_key, "right")
    _check_partners(right_by_key, left_by_key, "left")
    return [(path, right_by_key[key]) for key, path in left_by_key.items()]


def _index_by_frame_key(paths: list[Path]) -> dict[_Tokens, Path]:
    keys = _extract_frame_keys(paths)
    # Use only the first token if it is unique. The others, such as a timestamp, may differ between cameras.
    if len({key[:1] for key in keys}) == len(keys):
        keys = [key[:1] for key in keys]
    paths_by_key: dict[_Tokens, Path] = {}
    for key, path in zip(keys, paths, strict=True):
        if paths_by_key.setdefault(key, path) != path:
            raise InputError(
                f"{paths_by_key[key]} and {path} have the same frame number. "
                "Use a glob that selects only one."
            )
    return paths_by_key


def _check_partners(paths: dict[_Tokens, Path], other_paths: dict[_Tokens, Path], other_side: str) -> None:
    if unmatched := [path for key, path in paths.items() if key not in other_paths]:
        remark = f" (nor do {len(unmatched) - 1} more)" if len(unmatched) > 1 else ""
        raise InputError(f"{unmatched[0]} has no partner among the {other_side} images{remark}.")
