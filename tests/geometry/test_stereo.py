import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from rtdic.simulation.scene import create_stereo_rig

rigs = st.builds(
    create_stereo_rig, st.just((1000, 800)), st.floats(50, 200), st.just(400.0), st.floats(5, 60)
)
POINTS = np.random.default_rng(0).uniform((-20, -20, 380), (20, 20, 420), (5, 3))


@given(rigs)
def test_triangulation_inverts_projection(rig):
    result = rig.triangulate(*rig.project(POINTS))
    np.testing.assert_allclose(result.position, POINTS, atol=1e-7)
    np.testing.assert_allclose(result.epipolar, 0, atol=1e-7)


@given(rigs)
def test_triangulation_minimises_the_reprojection_error(rig):
    pixels = np.array(rig.project(POINTS)) + np.random.default_rng(1).normal(0, 1, (2, len(POINTS), 2))
    result = rig.triangulate(*pixels).position
    for k, start in enumerate(POINTS):
        best = least_squares(
            lambda x, k=k: np.ravel(rig.project(x) - pixels[:, k]), start, xtol=1e-14, ftol=1e-14
        )
        np.testing.assert_allclose(result[k], best.x, atol=2e-4)


def test_covariance_equals_the_scatter_from_pixel_noise(random):
    rig = create_stereo_rig((1000, 800))
    sample_count = 40_000
    covariances = np.array([[[4, 1.5], [1.5, 1]], [[1, -0.5], [-0.5, 9]]]) * 1e-4
    exact = rig.project(POINTS[:1])
    pixels = [
        random.multivariate_normal(p[0], covariance, sample_count)
        for p, covariance in zip(exact, covariances, strict=True)
    ]
    result = rig.triangulate(
        *pixels, *(np.tile(covariance, (sample_count, 1, 1)) for covariance in covariances)
    )
    np.testing.assert_allclose(np.cov(result.position.T), result.covariance[0], rtol=0.04, atol=1e-7)


def test_epipolar_error_is_in_pixels_of_camera_2():
    rig = create_stereo_rig((1000, 800))
    first, second = rig.project(POINTS)
    np.testing.assert_allclose(np.abs(rig.triangulate(first, second + (0, 2)).epipolar), 2, rtol=0.01)


def test_diverging_rays_give_nan():
    rig = create_stereo_rig((1000, 800), 400, 400, 5)
    assert np.isnan(rig.triangulate(np.array([[300.0, 400]]), np.array([[700.0, 400]])).position).all()
