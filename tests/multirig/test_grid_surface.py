"""Interpolation on the surface through a grid's points."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rtdic
from rtdic.multirig.grid_surface import GridSurface
from tests.support import make_exact_field

POINTS = rtdic.grid((100, 120), 10, (13, 17, 103, 87))


@given(arrays(float, (3, 3), elements=st.floats(-1, 1)), st.integers(0, len(POINTS) - 1))
def test_a_quadratic_is_interpolated_exactly_and_never_extrapolated(coefficients, hole_index):
    def compute_position(pixels):
        return np.column_stack([pixels, np.polynomial.polynomial.polyval2d(*(pixels / 50).T, coefficients)])

    on_grid = np.arange(len(POINTS)) != hole_index
    surface = GridSurface(
        make_exact_field(POINTS, compute_position(POINTS), compute_position(POINTS)), on_grid, 10
    )
    pixels = np.random.default_rng(0).uniform(0, 120, (500, 2))
    interpolated = surface.interpolate(surface.position, pixels)

    is_finite = np.isfinite(interpolated[:, 0])
    is_inside = np.all((pixels > (13, 17)) & (pixels < (103, 87)), axis=1)
    hole_distance = np.abs(pixels - POINTS[hole_index]).max(axis=1)
    np.testing.assert_allclose(interpolated[is_finite], compute_position(pixels)[is_finite], atol=1e-9)
    assert is_finite[is_inside & (hole_distance > 20)].all()
    assert not is_finite[~is_inside | (hole_distance < 10)].any()
