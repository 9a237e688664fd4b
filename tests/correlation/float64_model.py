"""A slow, direct float64 implementation of the kernel's method, which shares no code with the kernel."""

import numpy as np
from scipy import ndimage, optimize


def evaluate_spline(distance):
    """The cubic B-spline plus 1/18 of its second derivative."""
    outer = np.maximum(2 - np.abs(distance), 0)
    inner = np.maximum(1 - np.abs(distance), 0)
    return (outer**3 - 4 * inner**3) / 6 + (outer - 4 * inner) / 18


def blur_image(image, sigma):
    if sigma == 0:
        return image
    return ndimage.gaussian_filter(image, sigma, mode="nearest", radius=int(np.ceil(3 * sigma)))


def make_interpolator(image, prefilter=0.0):
    coefficients = blur_image(np.pad(image.astype(float), 24, mode="edge"), prefilter)
    for axis in (0, 1):
        coefficients = ndimage.correlate1d(coefficients, np.array([-2, 13, -2]) / 9, axis)

    def interpolate(x, y, shear=0.0):
        """`shear` is dx / dy of the line along which the rows are interpolated."""
        total = 0.0
        for j in range(-1, 3):
            rows = np.floor(y).astype(int) + j
            crossing = x + shear * (rows - y)
            for i in range(-1, 3):
                columns = np.floor(crossing).astype(int) + i
                total += (
                    coefficients[rows + 24, columns + 24]
                    * evaluate_spline(crossing - columns)
                    * evaluate_spline(y - rows)
                )
        return total

    return interpolate


def evaluate_basis(x, y):
    return np.array([np.ones_like(x), x, y, x * x, x * y, y * y], float)


def solve_subset(reference, image, centre, size, order, circular, prefilter, smoothing, guess):
    """Return the displacement and ZNCC at which the ZNSSD residual is orthogonal to the smoothed Jacobian."""
    radius = size // 2
    term_count = (1, 3, 6)[order]
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    if circular:
        x, y = np.array([x, y])[:, np.hypot(x, y) <= radius + 0.5]
    basis = evaluate_basis(x / radius, y / radius)[:term_count]
    pixels = (centre[1] + y, centre[0] + x)
    intensity = make_interpolator(reference, prefilter)(*np.indices(reference.shape)[::-1])
    derivative = [1 / 280, -4 / 105, 1 / 5, -4 / 5, 0, 4 / 5, -1 / 5, 4 / 105, -1 / 280]
    weight_gradients = [
        ndimage.correlate1d(blur_image(intensity, smoothing), derivative, axis)[pixels] for axis in (1, 0)
    ]
    jacobian = np.vstack([weight_gradient * basis for weight_gradient in weight_gradients])
    sample = make_interpolator(image, prefilter)

    basis_y_derivative = (
        evaluate_basis(x / radius, (y + 1) / radius) - evaluate_basis(x / radius, (y - 1) / radius)
    )[:term_count] / 2

    def normalise(values):
        return (values - values.mean()) / np.linalg.norm(values - values.mean())

    def sample_warped(parameters):
        u, v = parameters.reshape(2, term_count) @ basis
        du_dy, dv_dy = parameters.reshape(2, term_count) @ basis_y_derivative
        return normalise(sample(pixels[1] + u, pixels[0] + v, du_dy / (1 + dv_dy)))

    start = np.zeros((2, term_count))
    start[:, 0] = guess
    solution = optimize.root(
        lambda p: jacobian @ (sample_warped(p) - normalise(intensity[pixels])), start.ravel(), method="lm"
    ).x
    return solution[::term_count], sample_warped(solution) @ normalise(intensity[pixels])
