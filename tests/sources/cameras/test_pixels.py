import numpy as np
import pytest
from harvesters.util.pfnc import Dictionary
from hypothesis import given
from hypothesis import strategies as st

from rtdic.sources.cameras.pixels import BufferLayout, PixelDecoder

DEPTH_SUFFIXES = ["8", "10", "12", "14", "16", "10p", "12p", "14p", "10Packed", "12Packed"]


def parse_bit_depth(suffix):
    return int(suffix.removesuffix("Packed").removesuffix("p"))


def encode_line(values, suffix):
    """A reference encoder that follows the standards literally."""
    bit_depth = parse_bit_depth(suffix)
    if suffix.endswith("p"):
        bits = [(value >> shift) & 1 for value in values for shift in range(bit_depth)]
        return np.packbits(bits, bitorder="little").tobytes()
    if not suffix.endswith("Packed"):
        return np.array(values, "u1" if bit_depth == 8 else "<u2").tobytes()
    low_bit_count = bit_depth - 8
    line = b""
    for first, second in zip(values[::2], [*values[1::2], 0], strict=False):
        first_high, first_low = divmod(first, 2**low_bit_count)
        second_high, second_low = divmod(second, 2**low_bit_count)
        line += bytes([first_high, first_low + 16 * second_low, second_high])
    return line[:-1] if len(values) % 2 else line


def encode_image(image, suffix, padding):
    lines = image.tolist() if padding else [image.ravel().tolist()]
    return b"".join(encode_line(line, suffix) + b"\xff" * padding for line in lines)


@given(
    st.sampled_from(DEPTH_SUFFIXES),
    st.integers(1, 70),
    st.integers(1, 5),
    st.integers(0, 7),
    st.integers(0, 3),
)
def test_every_mono_format_is_decoded_exactly(suffix, width, height, padding, offset):
    image = np.random.default_rng(width).integers(0, 2 ** parse_bit_depth(suffix), (height, width))
    decoder = PixelDecoder(BufferLayout(f"Mono{suffix}", width, height, padding))
    decoded = decoder.decode_image(bytes(offset) + encode_image(image, suffix, padding), offset)
    np.testing.assert_array_equal(decoded, image)
    assert decoded.dtype == (np.uint8 if suffix == "8" else np.uint16)
    assert decoded.flags.c_contiguous


@pytest.mark.parametrize("pixel_format", ["Mono10p", "Mono12p", "Mono12Packed"])
def test_decoder_agrees_with_harvesters(random, pixel_format):
    """These are the packed formats that harvesters decodes correctly."""
    decoder = PixelDecoder(BufferLayout(pixel_format, 40, 6))
    data = random.bytes(decoder.byte_count)
    expected = Dictionary.get_proxy(pixel_format).expand(np.frombuffer(data, np.uint8))
    np.testing.assert_array_equal(decoder.decode_image(data).ravel(), expected)


def test_big_endian_words_are_decoded():
    decoder = PixelDecoder(BufferLayout("Mono16", 2, 1, is_big_endian=True))
    assert decoder.decode_image(b"\x01\x02\x03\x04").tolist() == [[258, 772]]


@pytest.mark.parametrize("suffix", ["8", "12p"])
@pytest.mark.parametrize("mosaic", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_bayer_mosaic_of_one_colour_is_decoded_to_its_luma(mosaic, suffix):
    colour = dict(zip("RGB", np.array([200, 90, 10]) << (parse_bit_depth(suffix) - 8), strict=True))
    image = np.tile(np.reshape([colour[letter] for letter in mosaic], (2, 2)), (4, 6))
    decoder = PixelDecoder(BufferLayout(f"Bayer{mosaic[:2]}{suffix}", 12, 8))
    intensity = decoder.decode_image(encode_image(image, suffix, 0))
    assert np.all(intensity == round(0.299 * colour["R"] + 0.587 * colour["G"] + 0.114 * colour["B"]))


@pytest.mark.parametrize("suffix", ["8", "10Packed", "12p", "16"])
def test_padded_lines_are_acquired_exactly(make_bench, open_rig, random, suffix):
    images = random.integers(0, 2 ** parse_bit_depth(suffix), (2, 20, 37))
    frames = [[list(encode_image(image, suffix, 6)) for image in images]]
    make_bench(frames, 100, size=(37, 20), pixel_format=f"Mono{suffix}", padding=6)
    np.testing.assert_array_equal(open_rig().acquire_frame().images, images)
