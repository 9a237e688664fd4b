"""Families of random patterns for training. Each pattern is drawn at twice the camera's resolution.

A family is a function of a random generator and a feature radius in px. Its constants are empirical.
"""

import cv2
import numpy as np
from scipy import fft

IMAGE_SIZE = 240  # px
_FINE_SIZE = 2 * IMAGE_SIZE
_FINE_SHAPE = (_FINE_SIZE, _FINE_SIZE)
# The spatial frequencies of a real FFT of the fine image, in cycles per camera pixel.
_FY, _FX = np.meshgrid(fft.fftfreq(_FINE_SIZE, 0.5), fft.rfftfreq(_FINE_SIZE, 0.5), indexing="ij")
_RADIAL_FREQUENCY = np.hypot(_FX, _FY)
_FRACTION_BITS = 4  # of OpenCV's fixed-point drawing coordinates
_FIXED_POINT_SCALE = 2 * 2**_FRACTION_BITS  # from camera pixels to those coordinates in the fine image


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _apply_filter(image, frequency_response):
    return fft.irfft2(fft.rfft2(image) * frequency_response, _FINE_SHAPE)


def _make_gaussian_response(sigma):
    return np.exp(-2 * (np.pi * sigma * _RADIAL_FREQUENCY) ** 2)


def _sample_random_field(rng, frequency_response):
    """Return filtered white noise with zero mean and unit variance."""
    field = _apply_filter(rng.standard_normal(_FINE_SHAPE), frequency_response)
    return (field - field.mean()) / field.std()


def _draw_discs(centres, radii):
    canvas = np.zeros(_FINE_SHAPE, np.uint8)
    fixed_point_centres = np.rint(_FIXED_POINT_SCALE * centres).astype(int).tolist()
    for centre, radius in zip(fixed_point_centres, radii, strict=True):
        cv2.circle(canvas, centre, int(_FIXED_POINT_SCALE * radius), 255, -1, cv2.LINE_AA, _FRACTION_BITS)
    return canvas / 255


def _sample_spot_centres(rng, radius):
    """The spots' total area is 8% to 100% of the image's."""
    spot_count = int(rng.uniform(0.08, 1.0) * IMAGE_SIZE**2 / (np.pi * radius**2))
    return rng.uniform(0, IMAGE_SIZE, (spot_count, 2))


def draw_soft(rng, radius):
    return _sample_random_field(rng, _make_gaussian_response(0.6 * radius))


def draw_sharp(rng, radius):
    return (draw_soft(rng, radius) > rng.uniform(-1, 1)).astype(float)


def draw_spots(rng, radius):
    counts, _, _ = np.histogram2d(*_sample_spot_centres(rng, radius).T, _FINE_SIZE, [(0, IMAGE_SIZE)] * 2)
    density = _apply_filter(counts, _make_gaussian_response(radius / 1.4))
    return -np.expm1(-density * 13 * radius**2)


def draw_spray(rng, radius):
    centres = _sample_spot_centres(rng, radius)
    return _draw_discs(centres, 0.7 * radius * rng.lognormal(0, 0.55, len(centres)))


def draw_dots(rng, radius):
    pitch = radius * rng.uniform(2.6, 4.5)
    coordinates = np.arange(0, IMAGE_SIZE, pitch)
    lattice = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
    return _draw_discs(lattice + rng.uniform(-0.4, 0.4, lattice.shape) * pitch, np.full(len(lattice), radius))


def draw_natural(rng, radius):
    return _sample_random_field(rng, (_RADIAL_FREQUENCY + 0.05 / radius) ** -rng.uniform(1, 2))


def draw_directional(rng, radius):
    angle = rng.uniform(0, np.pi)
    aspect_ratio = rng.uniform(1.5, 5)
    along = _FX * np.cos(angle) + _FY * np.sin(angle)
    across = _FY * np.cos(angle) - _FX * np.sin(angle)
    response = np.exp(-2 * (np.pi * 0.45 * radius) ** 2 * ((aspect_ratio * along) ** 2 + across**2))
    return np.tanh(_sample_random_field(rng, response))


def draw_uneven(rng, radius):
    pattern = np.tanh(draw_soft(rng, radius))
    local_contrast = np.exp(0.5 * _sample_random_field(rng, _make_gaussian_response(12)))
    return pattern * local_contrast


def draw_mosaic(rng, radius):
    """Voronoi cells of random intensity."""
    is_not_cell_centre = rng.random(_FINE_SHAPE) > 1 / (30 * radius**2)
    _, cell_labels = cv2.distanceTransformWithLabels(is_not_cell_centre.view(np.uint8), cv2.DIST_L2, 5)
    return rng.random(cell_labels.max() + 1)[cell_labels]


def draw_labyrinth(rng, radius):
    band_pass_response = np.exp(-(((_RADIAL_FREQUENCY * 4 * radius - 1) / 0.2) ** 2))
    return np.tanh(3 * _sample_random_field(rng, band_pass_response))


def draw_fibres(rng, radius):
    canvas = np.zeros(_FINE_SHAPE, np.uint8)
    thickness = max(round(1.2 * radius), 1)
    for start in rng.uniform(0, _FINE_SIZE, (int(3000 / radius**2), 2)):
        ends = np.array([start, start + rng.normal(0, 14 * radius, 2)]).astype(int).tolist()
        cv2.line(canvas, *ends, int(rng.integers(80, 256)), thickness, cv2.LINE_AA)
    return canvas / 255


TRAINING_FAMILIES = (
    draw_soft,
    draw_sharp,
    draw_spots,
    draw_spray,
    draw_dots,
    draw_natural,
    draw_directional,
    draw_uneven,
)
HELD_OUT_FAMILIES = (draw_mosaic, draw_labyrinth, draw_fibres)


def get_family_name(family):
    """Return the name that the model card shows, such as "mosaic" for `draw_mosaic`."""
    return family.__name__.removeprefix("draw_")


def render_shifted_images(family, rng, shifts):
    """Return one pattern at each of `shifts` (px), with a random lens blur, contrast and brightness.

    The images are float32 grey levels without noise. They may exceed the range from 0 to 255.
    """
    radius = sample_log_uniform(rng, 0.9, 6)
    pattern = family(rng, radius) * rng.choice([-1, 1])
    blur_sigma = sample_log_uniform(rng, 0.35, 1.8)
    spectrum = fft.rfft2(pattern) * _make_gaussian_response(blur_sigma)
    images = []
    for x, y in shifts:
        fine_image = fft.irfft2(spectrum * np.exp(-2j * np.pi * (_FX * x + _FY * y)), pattern.shape)
        images.append(cv2.resize(fine_image, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA))
    low, high = np.percentile(images[0], (1, 99))
    contrast = sample_log_uniform(rng, 30, 330)
    brightness = 128 + rng.uniform(-0.4, 0.4) * abs(255 - contrast)
    return (brightness + contrast * ((np.array(images) - low) / (high - low) - 0.5)).astype(np.float32)
