"""Reads frames from video files."""

from pathlib import Path

import cv2

from rtdic.arrays import Image
from rtdic.errors import InputError
from rtdic.field import Clock
from rtdic.sources.interfaces import Frame

_GRAY16_PIXEL_FORMAT = int.from_bytes(b"Y1\0\x10", "little")  # FFmpeg's tag for 16-bit greyscale
_TEXT_CODEC = cv2.VideoWriter.fourcc(*"ansi")  # FFmpeg renders a text file as frames with this codec
_END_TOLERANCE = 3  # frame periods by which a complete video may end before its stated length. Empirical
_MAX_TIME_DIFFERENCE = 0.5  # frame periods between the timestamps of a stereo pair


class _VideoFile:
    """The video of one camera."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        self.stated_frame_count = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.frame_rate = self._capture.get(cv2.CAP_PROP_FPS)
        # OpenCV converts to colour by default, which would reduce 16-bit greyscale to 8 bits.
        if int(self._capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) == _GRAY16_PIXEL_FORMAT:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        if self._capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC or not self._capture.grab():
            raise InputError(f"{path} is corrupt, or is neither an image nor a video.")
        self._number = 0
        self._start_time_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC)
        self.time = 0.0
        """The seconds from the first frame to the current frame."""

    def read_image(self, number: int) -> Image | None:
        """Return the greyscale image of frame `number`, or None after the last frame."""
        while self._number < number:
            if not self._capture.grab():
                self._check_truncation()
                return None
            self._number += 1
            self.time = (self._capture.get(cv2.CAP_PROP_POS_MSEC) - self._start_time_ms) / 1000
        is_decoded, image = self._capture.retrieve()
        if not is_decoded:
            raise InputError(f"Frame {number} of {self.path} is corrupt.")
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image

    def _check_truncation(self) -> None:
        """The stated frame count can be an estimate from the duration, so the time is compared too."""
        ends_early = self.time * self.frame_rate < self.stated_frame_count - _END_TOLERANCE
        if ends_early and self._number < self.stated_frame_count - 1:
            raise InputError(
                f"{self.path} is truncated after {self._number + 1} of its {self.stated_frame_count} frames."
            )


class VideoReader:
    """Reads one video for each camera, and pairs the videos frame by frame.

    `frame_rate` (Hz) overrides the timestamps of the videos, unless it is None.
    """

    clock: Clock = "seconds"

    def __init__(self, paths: list[Path], frame_rate: float | None) -> None:
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError(f"{paths[0]} is given for both cameras. Give each camera its own video.")
        self._videos = [_VideoFile(path) for path in paths]
        self._frame_rate_override = frame_rate
        left, right = self._videos[0], self._videos[-1]
        if left.stated_frame_count != right.stated_frame_count:
            raise InputError(
                f"Cannot pair {left.path} ({left.stated_frame_count} frames) with {right.path} "
                f"({right.stated_frame_count} frames). Both must have the same number of frames."
            )
        self.frame_count: int | None = left.stated_frame_count if left.stated_frame_count > 0 else None
        self.frame_rate: float | None = frame_rate or left.frame_rate

    def read(self, number: int) -> Frame | None:
        decoded = [video.read_image(number) for video in self._videos]
        images = tuple(image for image in decoded if image is not None)
        if not images:
            return None
        left, right = self._videos[0], self._videos[-1]
        time_difference = abs(left.time - right.time) * left.frame_rate  # in frame periods
        if len(images) < len(self._videos) or time_difference > _MAX_TIME_DIFFERENCE:
            raise InputError(f"{left.path} and {right.path} are not synchronized at frame {number}.")
        time = number / self._frame_rate_override if self._frame_rate_override else left.time
        return Frame(number, time, images)
