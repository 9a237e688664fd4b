"""Decodes the bytes of a camera buffer to a greyscale image, without rescaling the sensor's values."""

import math
import re
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rtdic.arrays import Image
from rtdic.compiled import inline, kernel
from rtdic.errors import InputError

_Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint16]

_DEPTH_SUFFIXES = ("8", "12p", "12Packed", "12", "10p", "10Packed", "10", "14p", "14", "16")
_SINGLE_CHANNEL_CONVERSIONS = {
    "Mono": None,
    # OpenCV's two-letter Bayer names start at the second row and column, so they differ from GenICam's.
    "BayerRG": cv2.COLOR_BayerRGGB2GRAY,
    "BayerGR": cv2.COLOR_BayerGRBG2GRAY,
    "BayerGB": cv2.COLOR_BayerGBRG2GRAY,
    "BayerBG": cv2.COLOR_BayerBGGR2GRAY,
}
_COLOUR_CONVERSIONS = {
    "RGB": cv2.COLOR_RGB2GRAY,
    "BGR": cv2.COLOR_BGR2GRAY,
    "RGBa": cv2.COLOR_RGBA2GRAY,
    "BGRa": cv2.COLOR_BGRA2GRAY,
}
PIXEL_FORMATS = [
    *(family + suffix for family in _SINGLE_CHANNEL_CONVERSIONS for suffix in _DEPTH_SUFFIXES),
    *(f"{family}8" for family in _COLOUR_CONVERSIONS),
]
"""The formats that can be decoded, in order of preference."""


def check_pixel_format(pixel_format: str | None, camera_name: str) -> None:
    if pixel_format not in PIXEL_FORMATS:
        raise InputError(
            f"{camera_name} sends the pixel format {pixel_format}, which rtdic does not decode. "
            "Set source.pixel_format to a Mono or Bayer format of 8 to 16 bits."
        )


class BufferLayout(NamedTuple):
    """The layout of an image in a buffer."""

    pixel_format: str
    width: int
    height: int
    padding: int = 0
    """The bytes after each line. Without padding, a packed line may start in the middle of a byte."""
    is_big_endian: bool = False


class PixelDecoder:
    """Decodes buffers of one layout. An image without padding is decoded as one long line."""

    def __init__(self, layout: BufferLayout) -> None:
        self.layout = layout
        match = re.fullmatch(r"(\D+)(\d+)(p|Packed|)", layout.pixel_format)
        assert match is not None
        family = match[1]
        self._bit_depth = int(match[2])
        self._packing = match[3]
        self._conversion = (_SINGLE_CHANNEL_CONVERSIONS | _COLOUR_CONVERSIONS)[family]
        channel_count = len(family) if family in _COLOUR_CONVERSIONS else 1
        stored_bits = {"p": self._bit_depth, "Packed": 12, "": 8 if self._bit_depth == 8 else 16}
        line_count = layout.height if layout.padding else 1
        samples_per_line = layout.width * layout.height * channel_count // line_count
        self._shape = line_count, samples_per_line
        self._line_size = math.ceil(samples_per_line * stored_bits[self._packing] / 8)
        self._stride = self._line_size + layout.padding
        self.byte_count = line_count * self._stride - layout.padding
        """The size of one image in a buffer. The last line needs no padding."""

    def decode_image(self, data: bytes, offset: int = 0) -> Image:
        """Decode the image at byte `offset` into a new array, so that the buffer can be requeued."""
        samples = self._unpack_samples(data, offset) if self._packing else self._copy_samples(data, offset)
        height, width = self.layout.height, self.layout.width
        if self._conversion is None:
            return samples.reshape(height, width)
        return np.asarray(cv2.cvtColor(samples.reshape(height, width, -1), self._conversion))

    def _unpack_samples(self, data: bytes, offset: int) -> Image:
        samples = np.empty(self._shape, np.uint16)
        packed = np.frombuffer(data, np.uint8, self.byte_count, offset)
        is_gige_packed = self._packing == "Packed"
        _unpack_lines(packed, self._stride, self._line_size, self._bit_depth, is_gige_packed, samples)
        return samples

    def _copy_samples(self, data: bytes, offset: int) -> Image:
        word_type = ">u2" if self.layout.is_big_endian else "<u2"
        dtype = np.dtype("u1" if self._bit_depth == 8 else word_type)
        samples: Image = np.ndarray(self._shape, dtype, data, offset, (self._stride, dtype.itemsize))
        return samples.astype(dtype.newbyteorder("="), order="C")


@inline
def _unpack_bit_stream(line: _Bytes, output: _Words, bit_depth: int, group_size: int) -> None:
    """Unpack one line of a GenICam "p" format: a continuous bit stream, least significant bit first.

    Parameters
    ----------
    line : uint8 array, shape (line_size,)
    output : uint16 array, shape (sample_count,)
        Receives the samples.
    bit_depth : int
        Bits per sample.
    group_size : int
        A number of samples that fills a whole number of bytes.
    """
    group_bytes = bit_depth * group_size // 8
    group_count = len(output) // group_size
    for group in range(group_count):
        for index in range(group_size):
            bit_offset = index * bit_depth
            byte_index = group * group_bytes + bit_offset // 8
            output[group * group_size + index] = _extract_sample(line, byte_index, bit_offset % 8, bit_depth)
    for index in range(group_count * group_size, len(output)):
        bit_offset = index * bit_depth
        output[index] = _extract_sample(line, bit_offset // 8, bit_offset % 8, bit_depth)


@inline
def _extract_sample(line: _Bytes, byte_index: int, shift: int, bit_depth: int) -> int:
    """Read one sample from a bit stream.

    Parameters
    ----------
    line : uint8 array, shape (line_size,)
    byte_index, shift : int
        The byte, and the bit in that byte, at which the sample starts.
    bit_depth : int
        Bits per sample, from 9 to 16.

    Returns
    -------
    int
        The sample.
    """
    # Unsigned indices spare numba's check for negative indices.
    word = line[np.uint64(byte_index)] | (line[np.uint64(byte_index + 1)] << 8)
    if shift + bit_depth > 16:
        word |= line[np.uint64(byte_index + 2)] << 16
    return int((word >> shift) & ((1 << bit_depth) - 1))


@inline
def _unpack_gige_pairs(line: _Bytes, output: _Words, low_bit_count: int) -> None:
    """Unpack one line of a GigE Vision "Packed" format, which stores two samples in three bytes.

    The outer bytes hold the 8 high bits of each sample. The middle byte holds the low bits of both.

    Parameters
    ----------
    line : uint8 array, shape (line_size,)
    output : uint16 array, shape (sample_count,)
        Receives the samples.
    low_bit_count : int
        The bit depth minus 8.
    """
    mask = (1 << low_bit_count) - 1
    for pair in range(len(output) // 2):
        output[2 * pair] = (line[3 * pair] << low_bit_count) | (line[3 * pair + 1] & mask)
        output[2 * pair + 1] = (line[3 * pair + 2] << low_bit_count) | ((line[3 * pair + 1] >> 4) & mask)
    if len(output) % 2:
        output[-1] = (line[-2] << low_bit_count) | (line[-1] & mask)


@kernel
def _unpack_lines(
    packed: _Bytes, stride: int, line_size: int, bit_depth: int, is_gige_packed: bool, samples: _Words
) -> None:
    """Unpack all lines of a buffer.

    Parameters
    ----------
    packed : uint8 array, shape (byte_count,)
    stride, line_size : int
        The bytes of a line, with and without its padding.
    bit_depth : int
        Bits per sample: 10, 12 or 14.
    is_gige_packed : bool
        True for a GigE Vision "Packed" format, false for a GenICam "p" format.
    samples : uint16 array, shape (line_count, samples_per_line)
        Receives the samples.
    """
    for row in range(len(samples)):
        line = packed[row * stride : row * stride + line_size]
        output = samples[row]
        if is_gige_packed:
            _unpack_gige_pairs(line, output, bit_depth - 8)
        elif bit_depth == 10:  # constant arguments let the compiler unroll and vectorise each case
            _unpack_bit_stream(line, output, 10, 4)
        elif bit_depth == 12:
            _unpack_bit_stream(line, output, 12, 2)
        else:
            _unpack_bit_stream(line, output, 14, 4)
