"""A baseline for the error model: the inputs of the network in Atkinson's dissertation (Stellenbosch, 2023).

That network covers only first-order shape functions, so the order is added as an eighth input.
"""

import cv2
import numpy as np
from scipy.stats import entropy

LAYER_SIZES = (50, 30, 30, 30, 10)
NOISE_COLUMN = 0
SSSIG_COLUMN = 1  # the sum of squares of the subset's intensity gradients

_DERIVATIVE_TAPS = np.array([1, -8, 0, 8, -1]) / 12  # the fourth-order central difference


def _compute_entropy(image):
    return entropy(np.bincount(image.ravel()), base=2)


def extract_features(image, noise, points, sizes, orders):
    """Return the (N, 2, 8) inputs, for each subset and for the directions x and y."""
    intensity = image.astype(np.float32)
    squared_gradients = [
        cv2.filter2D(intensity, -1, _DERIVATIVE_TAPS.reshape(shape)) ** 2 for shape in ((1, 5), (5, 1))
    ]
    neighbour_differences = sum(
        np.abs(intensity - np.roll(intensity, (dy, dx), (0, 1))) for dy in (-1, 0, 1) for dx in (-1, 0, 1)
    )
    _, speckles = cv2.threshold(image, 0, 1, cv2.THRESH_OTSU)
    edges = speckles - cv2.erode(speckles, None)
    image_entropy = _compute_entropy(image)
    rows = []
    for (x, y), size, order in zip(points.astype(int), sizes, orders, strict=True):
        radius = size // 2
        box = np.s_[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
        subset = image[box]
        difference_sum = neighbour_differences[box].sum()
        relative_difference = difference_sum / subset.size / max(np.ptp(subset), 1)
        relative_edge_length = edges[box].sum() / (4 * size)
        isotropic_inputs = (
            difference_sum,
            relative_difference,
            _compute_entropy(subset),
            image_entropy,
            relative_edge_length,
            order,
        )
        rows.append([(noise, squared[box].sum(), *isotropic_inputs) for squared in squared_gradients])
    return np.array(rows)
