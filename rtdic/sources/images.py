"""Reads image files: single images, masks, and the image sequences of one or two cameras."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from rtdic.arrays import Booleans, Image
from rtdic.errors import InputError
from rtdic.field import Clock
from rtdic.sources import tiff
from rtdic.sources.file_sequences import (
    check_sequence_order,
    check_single_camera,
    list_images,
    pair_images,
    parse_frame_numbers,
)
from rtdic.sources.interfaces import Frame

_DECODE_FLAGS = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
_FIRST_TWO_PAGES = 0, 2


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of the image libraries to an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (*tiff.DECODE_ERRORS, cv2.error) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}.") from None
        raise InputError(f"{path} is corrupt, or is not an image.") from None


def read_image(path: Path) -> Image:
    """Read a greyscale image of shape (height, width), as uint8 or uint16 according to the file."""
    with _translate_read_errors(path):
        tags = next(tiff.iterate_page_tags(path), None)
        if tags:
            tiff.check_layout(path, tags)
        _, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), _DECODE_FLAGS, None, _FIRST_TWO_PAGES)
        image, *later_pages = map(np.asarray, pages)  # raises ValueError if no page was decoded
    if later_pages and later_pages[0].shape == image.shape:  # a smaller second page is a thumbnail
        raise InputError(f"{path} holds several frames. Give it alone, as one TIFF for each camera.")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} holds {image.dtype} values. Images must be unsigned, of 8 to 16 bits.")
    return tiff.convert_to_black_is_zero(image, tags) if tags else image


def read_mask(path: Path) -> Booleans:
    """Read a mask that is true where the image is neither black nor transparent.

    If the image has transparent pixels and all other pixels are black, the opaque pixels are the mask.
    """
    intensity = read_image(path)
    # Pillow reads the alpha channel, because OpenCV ignores some kinds of transparency.
    with _translate_read_errors(path), PIL.Image.open(path) as file:
        if file.format == "JPEG":  # compression artefacts raise black pixels above 0 near an edge
            return np.asarray(intensity > intensity.max() // 2)
        rgba = np.asarray(file.convert("RGBA"))
    is_nonzero = intensity > 0 if intensity.itemsize > 1 else rgba[:, :, :3].any(axis=2)
    is_opaque = rgba[:, :, 3] > 0
    mask = is_opaque & is_nonzero
    return np.asarray(mask if is_opaque.all() or mask.any() else is_opaque)


def _open_stacks(paths: tuple[Path, ...]) -> list[tiff.Stack]:
    """Open one TIFF stack for each camera. Return an empty list unless every path is a stack."""
    stacks = []
    for path in paths:
        with _translate_read_errors(path):
            if tiff.is_stack(path):
                stacks.append(tiff.Stack(path))
    if len(stacks) < len(paths):
        return []
    if stacks[0].page_count != stacks[-1].page_count:
        raise InputError(
            f"Cannot pair {paths[0]} ({stacks[0].page_count} frames) with {paths[-1]} "
            f"({stacks[-1].page_count} frames). Both must have the same number of frames."
        )
    return stacks


class ImageFileReader:
    """Reads one image file for each frame, or one multi-page TIFF, for each camera.

    `left` and `right` are each a directory, a glob pattern or a file. `right` is None for one camera.
    If `frame_rate` (Hz) is None, the time of a frame is its index.
    """

    def __init__(self, left: Path, right: Path | None, frame_rate: float | None) -> None:
        sequences = [list_images(location) for location in (left, right) if location is not None]
        self._frame_paths = [(path,) for path in sequences[0]] if right is None else pair_images(*sequences)
        for paths in sequences:
            check_single_camera(paths)
            check_sequence_order(paths)
        self._stacks = _open_stacks(self._frame_paths[0]) if len(self._frame_paths) == 1 else []
        if self._stacks:
            self._frame_paths *= self._stacks[0].page_count
        self.clock: Clock = "frames" if frame_rate is None else "seconds"
        self.frame_count: int | None = len(self._frame_paths)
        self.frame_rate = frame_rate
        self._elapsed_periods: Sequence[int] = range(len(self._frame_paths))
        if frame_rate and not self._stacks:  # a gap in the file numbers is a gap in time
            self._elapsed_periods = parse_frame_numbers(sequences[0])
        self._executor = ThreadPoolExecutor(len(sequences))

    def read(self, number: int) -> Frame | None:
        if number >= len(self._frame_paths):
            return None
        paths = self._frame_paths[number]
        name = paths[0].name.encode(errors="replace").decode()  # a file name need not be valid Unicode
        if self._stacks:
            images = tuple(self._executor.map(lambda stack: stack.read_page(number), self._stacks))
            name += f", page {number + 1}"
        else:
            images = tuple(self._executor.map(read_image, paths))
        if number == 0:
            self._reference_shape = images[0].shape
        for path, image in zip(paths, images, strict=True):
            self._check_shape(path, image)
        return Frame(number, self._elapsed_periods[number] / (self.frame_rate or 1), images, name)

    def _check_shape(self, path: Path, image: Image) -> None:
        if image.shape != self._reference_shape:
            height, width = self._reference_shape
            raise InputError(
                f"{path} is {image.shape[1]} x {image.shape[0]} px, but {self._frame_paths[0][0]} is "
                f"{width} x {height} px. All images must have the same size."
            )
