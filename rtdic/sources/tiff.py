"""Reads the tags of TIFF files and the pages of TIFF stacks, for which OpenCV is not sufficient."""

import re
import warnings
import weakref
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from rtdic.arrays import Image
from rtdic.errors import InputError
from rtdic.planning.checks import MAX_SIDE

PIL.Image.MAX_IMAGE_PIXELS = MAX_SIDE**2
warnings.filterwarnings("ignore", module=TiffImagePlugin.__name__)  # rtdic reports damaged files itself

DECODE_ERRORS = OSError, ValueError, TypeError, SyntaxError, EOFError, PIL.Image.DecompressionBombError
"""The exceptions that Pillow raises for a damaged file."""

# Sizes and tag values from the TIFF and BigTIFF specifications.
_HEADER_SIZE = 8  # bytes
_BIGTIFF_HEADER_SIZE = 16  # bytes
_WHITE_IS_ZERO = 0  # PhotometricInterpretation
_SEPARATE_PLANES = 2  # PlanarConfiguration
_FLOATING_POINT = 3  # SampleFormat


def iterate_page_tags(path: Path) -> Iterator[Tags]:
    """Yield the tags of each page. Yield nothing if `path` is not a TIFF file."""
    with path.open("rb") as file:
        header = file.read(_BIGTIFF_HEADER_SIZE).ljust(_BIGTIFF_HEADER_SIZE, b"\0")
        if not header.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return
        byte_order = header[:2]
        is_bigtiff = b"+" in header[:4]
        # Pillow recognises only the little-endian BigTIFF signature, so the byte order is passed separately.
        header = b"II+\0" + header[4:] if is_bigtiff else header[:_HEADER_SIZE]
        offset = Tags(header, byte_order).next
        while 0 < offset < path.stat().st_size:
            file.seek(offset)
            tags = Tags(header, byte_order)
            tags.load(file)
            yield tags
            offset = tags.next


def check_layout(path: Path, tags: Tags) -> None:
    """Reject the layouts that would be decoded to wrong values, or to fewer frames than the file holds."""
    bit_depth = _get_bit_depth(tags)
    if _FLOATING_POINT in tags.get(Tag.SampleFormat, ()):
        raise InputError(
            f"{path} holds {bit_depth}-bit floating-point values. Export unsigned counts of 8 to 16 bits, "
            "not degrees or other scaled values."
        )
    sample_count = tags.get(Tag.SamplesPerPixel, 1)
    is_greyscale_with_alpha = sample_count == 2
    has_separate_planes = sample_count > 1 and tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES
    if bit_depth > 8 and (is_greyscale_with_alpha or has_separate_planes):
        raise InputError(
            f"{path} holds {bit_depth}-bit greyscale with alpha, or colours in separate planes. "
            "Save it as greyscale without alpha."
        )
    imagej_match = re.match(r"ImageJ=.*\nimages=(\d+)", str(tags.get(Tag.ImageDescription)))
    if imagej_match and int(imagej_match[1]) > 1 and not tags.next:
        raise InputError(
            f"{path} is a large ImageJ stack, which lists only the first of its {imagej_match[1]} frames. "
            "Save it as an image sequence."
        )


def convert_to_black_is_zero(image: Image, tags: Tags) -> Image:
    """Invert a WhiteIsZero image of more than 8 bits, which neither OpenCV nor Pillow does."""
    is_inverted = image.itemsize > 1 and tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    return ~image if is_inverted else image


def _get_bit_depth(tags: Tags) -> int:
    return int(max(tags.get(Tag.BitsPerSample, (1,))))


def is_stack(path: Path) -> bool:
    """Return whether the file has a second page of the same size as the first. A smaller one is a thumbnail.

    A file whose second page is listed but missing counts as a stack, so that `Stack` reports the truncation.
    """
    pages = list(islice(iterate_page_tags(path), 2))
    if len(pages) < 2:
        return bool(pages and pages[0].next)
    return all(pages[0].get(tag) == pages[1].get(tag) for tag in (Tag.ImageWidth, Tag.ImageLength))


class Stack:
    """A multi-page TIFF file with the frames of one camera.

    It is read with Pillow, because OpenCV scans all earlier pages to read one page.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        tags = next(iterate_page_tags(path))
        check_layout(path, tags)
        unsupported_error = InputError(
            f"{path} is truncated, is a big-endian BigTIFF, or has pages that are neither greyscale nor "
            "8-bit colour. Save one file for each frame."
        )
        try:
            self._file = TiffImagePlugin.TiffImageFile(path)
            weakref.finalize(self, self._file.close)
            self.page_count = self._file.n_frames
        except DECODE_ERRORS:
            raise unsupported_error from None
        if _get_bit_depth(tags) > 8 and not self._is_16_bit_greyscale():
            raise unsupported_error

    def read_page(self, index: int) -> Image:
        try:
            self._file.seek(index)
            if self._is_16_bit_greyscale():
                image = np.array(self._file, np.uint16)
            else:
                image = np.array(self._file.convert("L"))
        except DECODE_ERRORS:
            raise InputError(f"Page {index + 1} of {self._path} is corrupt.") from None
        return convert_to_black_is_zero(image, self._file.tag_v2)

    def _is_16_bit_greyscale(self) -> bool:
        return self._file.mode.startswith("I;16")
