"""Thumbnails of camera images, and diagnostics for setting the exposure and the focus."""

import math

import cv2
import numpy as np

from rtdic.arrays import Image
from rtdic.messaging.messages import Values

_MAX_THUMBNAIL_SIDE = 1280  # px
_CENTRE_CROP_SIDE = 256  # px
_HISTOGRAM_BIN_COUNT = 64
_NOISE_FILTER_SIGMA = 0.7  # px, empirical. Without this filter, noise would raise the sharpness
_MIN_CONTRAST = 1e-6  # prevents a division by zero on a uniform image


def _infer_white_level(image: Image, max_intensity: int) -> int:
    """Return the full scale of the smallest even bit depth, from 8 to 16, that holds `max_intensity`."""
    if image.itemsize == 1:
        return 255
    bit_depth = next(bit_count for bit_count in range(8, 17, 2) if max_intensity < 2**bit_count)
    return (1 << bit_depth) - 1


def _downsample_image(image: Image) -> Image:
    factor = math.ceil(max(image.shape) / _MAX_THUMBNAIL_SIDE)
    if factor == 1:
        return image
    height, width = (max(side // factor, 1) for side in image.shape)
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


def _convert_to_8_bits(image: Image, white_level: int) -> Image:
    if image.itemsize == 1:
        return image
    return np.asarray(cv2.convertScaleAbs(image, alpha=255 / white_level))


def _compute_sharpness(image: Image) -> float:
    """Return the RMS gradient divided by the RMS contrast, in the central half of each axis.

    The ratio has its maximum at the best focus, and does not depend on the exposure.
    """
    height, width = image.shape
    centre = image[height // 4 : height * 3 // 4, width // 4 : width * 3 // 4].astype(np.float32)
    smoothed = cv2.GaussianBlur(centre, (0, 0), _NOISE_FILTER_SIGMA)
    gradient = np.sqrt(np.mean(np.diff(smoothed, axis=0) ** 2) + np.mean(np.diff(smoothed, axis=1) ** 2))
    return float(gradient / max(smoothed.std(), _MIN_CONTRAST))


def _crop_centre(image: Image) -> Image:
    top, left = (max((side - _CENTRE_CROP_SIDE) // 2, 0) for side in image.shape)
    return image[top : top + _CENTRE_CROP_SIDE, left : left + _CENTRE_CROP_SIDE]


def create_thumbnail(image: Image, max_intensity: int) -> Image:
    """Return the whole image, downsampled and in 8 bits.

    `max_intensity` is the highest value that the camera has delivered. It determines the bit depth.
    """
    return _convert_to_8_bits(_downsample_image(image), _infer_white_level(image, max_intensity))


def compute_image_diagnostics(image: Image) -> Values:
    """Compute exposure and focus diagnostics at full resolution, as downsampling hides glare and blur.

    The result has these keys:

    - `white`: the full-scale intensity.
    - `histogram`: the fraction of the pixels in each intensity bin, from 0 to `white`.
    - `saturated_share`: the fraction of the pixels that are saturated.
    - `saturated`: a mask of the thumbnail's pixels that cover a saturated pixel.
    - `sharpness`: a focus measure, which has its maximum at the best focus.
    - `loupe`: the centre of the image, at full resolution and in 8 bits.
    """
    white_level = _infer_white_level(image, int(image.max()))
    # 12-bit data in the high bits of a 16-bit word saturates slightly below the white level.
    saturation_level = white_level - white_level // 256
    saturation_mask = (image >= saturation_level).view(np.uint8) * 255
    histogram = cv2.calcHist([image], [0], None, [_HISTOGRAM_BIN_COUNT], [0, white_level + 1])
    return {
        "white": white_level,
        "histogram": (histogram.ravel() / image.size).tolist(),
        "saturated_share": cv2.countNonZero(saturation_mask) / image.size,
        "saturated": _downsample_image(saturation_mask) > 0,
        "sharpness": _compute_sharpness(image),
        "loupe": _convert_to_8_bits(_crop_centre(image), white_level),
    }
