"""Reading of video files."""

import cv2
import numpy as np
import pytest

from rtdic import InputError
from rtdic.sources.video import VideoReader

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)


def test_text_file_is_rejected_as_a_video(tmp_path):
    (tmp_path / "notes.txt").write_text("some notes on the test\n" * 200)
    with pytest.raises(InputError, match="neither an image nor a video"):
        VideoReader([tmp_path / "notes.txt"], None)


def write_video(path, images):
    depth = cv2.CV_16U if images[0].dtype == np.uint16 else cv2.CV_8U
    options = [cv2.VIDEOWRITER_PROP_DEPTH, depth, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    writer = cv2.VideoWriter(
        path, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), 20, images[0].shape[::-1], options
    )
    for image in images:
        writer.write(image)
    writer.release()
    return path


@pytest.mark.parametrize("image", [IMAGE, IMAGE.astype(np.uint16) * 200], ids=["8", "16"])
def test_video_preserves_bit_depth_and_timestamps(tmp_path, image):
    images = [np.roll(image, shift) for shift in range(5)]
    reader = VideoReader([write_video(tmp_path / "a.mkv", images)], None)
    for number in (0, 1, 4):
        frame = reader.read(number)
        np.testing.assert_array_equal(frame.images[0], images[number], strict=True)
        assert frame.time == pytest.approx(number / 20)
    assert reader.read(5) is None


def test_truncated_or_unequal_videos_are_rejected(tmp_path):
    short, long = (write_video(tmp_path / f"{count}.avi", [IMAGE] * count) for count in (19, 20))
    with pytest.raises(InputError, match="Cannot pair"):
        VideoReader([short, long], None)
    long.write_bytes(long.read_bytes()[:40_000])
    with pytest.raises(InputError, match="is truncated after"):
        VideoReader([long], None).read(19)
