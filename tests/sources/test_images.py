"""Reading of image files, TIFF stacks and masks."""

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import Base as Tag

from rtdic import InputError
from rtdic.sources.images import ImageFileReader, read_image, read_mask

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
IMAGE_12_BITS = IMAGE.astype(np.uint16) * 16 + 3


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("image", [IMAGE, IMAGE_12_BITS], ids=["8", "12"])
def test_intensities_are_read_exactly(tmp_path, suffix, channel_count, image):
    planes = [image, image, image, np.full_like(image, np.iinfo(image.dtype).max)][:channel_count]
    path = tmp_path / f"é 1{suffix}"
    cv2.imencode(suffix, cv2.merge(planes))[1].tofile(path)
    np.testing.assert_array_equal(read_image(path), image, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".bmp"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_truncated_image_is_rejected(tmp_path, suffix, kept_fraction):
    data = cv2.imencode(suffix, IMAGE)[1]
    data[: int(kept_fraction * len(data))].tofile(tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="corrupt"):
        read_image(tmp_path / f"a{suffix}")


def test_stack_is_rejected_as_a_single_image(tmp_path):
    cv2.imwritemulti(tmp_path / "a.tif", [IMAGE, IMAGE])
    with pytest.raises(InputError, match="several frames"):
        read_image(tmp_path / "a.tif")


def test_gap_in_frame_numbers_gives_a_gap_in_time(tmp_path):
    for number in (3, 4, 10):
        cv2.imwrite(tmp_path / f"run7_{number}.png", IMAGE)
    reader = ImageFileReader(tmp_path, None, 10.0)
    assert [reader.read(number).time for number in range(3)] == [0, 0.1, 0.7]
    assert reader.read(3) is None


def write_stack(path, images, **options):
    first, *later_pages = map(PIL.Image.fromarray, images)
    first.save(path, save_all=True, append_images=later_pages, **options)
    return path


@pytest.mark.parametrize(
    ("image", "dtype", "options"),
    [
        (IMAGE, "u1", {}),
        (IMAGE, "u1", {"compression": "tiff_lzw"}),
        (IMAGE_12_BITS, "<u2", {"big_tiff": True}),
        (IMAGE_12_BITS, ">u2", {}),
    ],
)
def test_one_stack_for_each_camera_is_read_as_frames(tmp_path, image, dtype, options):
    images = [np.roll(image, shift) for shift in range(5)]
    left, right = (
        write_stack(tmp_path / name, [page.astype(dtype) for page in images[start : start + 4]], **options)
        for start, name in enumerate(("gauche é.TIF", "droite.TIF"))
    )
    reader = ImageFileReader(left, right, 10.0)
    for number in (0, 1, 3):
        frame = reader.read(number)
        np.testing.assert_array_equal(frame.images, np.array(images[number : number + 2]), strict=True)
        assert frame.time == number / 10
    assert reader.frame_count == 4
    assert reader.read(4) is None


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_truncated_or_unequal_stacks_are_rejected(tmp_path):
    short, long = (write_stack(tmp_path / f"{count}.tif", [IMAGE] * count) for count in (4, 5))
    with pytest.raises(InputError, match="Cannot pair"):
        ImageFileReader(short, long, None)
    for size in (10_000, 2000):
        long.write_bytes(long.read_bytes()[:size])
        with pytest.raises(InputError, match="is truncated"):
            ImageFileReader(long, None, None)


def test_16_bit_white_is_zero_tiff_is_inverted(tmp_path):
    PIL.Image.fromarray(~IMAGE_12_BITS).save(tmp_path / "a.tif", tiffinfo={Tag.PhotometricInterpretation: 0})
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), IMAGE_12_BITS, strict=True)


@pytest.mark.parametrize(
    ("image", "tags", "message"),
    [
        (IMAGE.astype(np.float32), {}, "32-bit floating-point values. Export unsigned counts"),
        (IMAGE, {Tag.ImageDescription: "ImageJ=1.54\nimages=9000\n"}, "first of its 9000 frames"),
        (IMAGE_12_BITS, {Tag.SamplesPerPixel: 2}, "greyscale with alpha"),
        (IMAGE_12_BITS, {Tag.SamplesPerPixel: 3, Tag.PlanarConfiguration: 2}, "separate planes"),
    ],
)
def test_unsupported_tiff_layout_is_rejected(tmp_path, image, tags, message):
    PIL.Image.fromarray(image).save(tmp_path / "a.tif", tiffinfo=tags)
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "a.tif")


MASK = np.pad(np.ones((21, 30), bool), 11)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("bits.tif", MASK, {"compression": "group4"}),
        ("ones.png", MASK.astype(np.uint16), {}),
        ("alpha.tif", np.dstack([np.ones_like(MASK), MASK]) * np.uint8(255), {}),
        ("keyed.png", MASK + np.uint8(100), {"transparency": 100}),
        ("renamed.png", MASK * np.uint8(255), {"format": "JPEG"}),
    ],
)
def test_mask_is_read_from_each_file_layout(tmp_path, name, pixels, options):
    PIL.Image.fromarray(pixels).save(tmp_path / name, **options)
    np.testing.assert_array_equal(read_mask(tmp_path / name), MASK)
