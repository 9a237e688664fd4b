import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic import CalibrationError, Camera, Plane
from tests.support import make_rotation_matrix

MATRIX = np.array([[1500.0, 0, 640], [0, 1490, 400], [0, 0, 1]])
LIMITS = np.array([0.3, 0.2, 0.01, 0.01, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.01, 0.01, 0.05, 0.05])
distortions = st.lists(st.floats(-1, 1), min_size=14, max_size=14).map(LIMITS.__mul__)
POINTS = np.random.default_rng(0).uniform((-150, -100, 400), (150, 100, 600), (40, 3))


@given(distortions, st.sampled_from([4, 5, 8, 12, 14]))
def test_projection_equals_opencv(distortion, term_count):
    expected = cv2.projectPoints(POINTS, np.zeros(3), np.zeros(3), MATRIX, distortion[:term_count])[
        0
    ].reshape(-1, 2)
    np.testing.assert_allclose(Camera(MATRIX, distortion[:term_count]).project(POINTS), expected, atol=1e-8)


def test_projection_applies_skew():
    skewed = MATRIX + np.array([[0, 5, 0], [0, 0, 0], [0, 0, 0]])
    assert Camera(skewed).project([0, 0.2, 1]).tolist() == pytest.approx([641, 698])


@given(distortions, st.floats(-5, 5))
def test_rays_invert_projection_and_have_the_correct_jacobian(distortion, skew):
    camera = Camera(MATRIX + np.array([[0, skew, 0], [0, 0, 0], [0, 0, 0]]), distortion)
    pixels = camera.project(POINTS)
    rays, jacobians = camera.rays(pixels)
    np.testing.assert_allclose(rays, POINTS[:, :2] / POINTS[:, 2:], atol=1e-11)
    for axis, offset in enumerate(np.eye(2) * 0.1):
        slope = (camera.rays(pixels + offset)[0] - camera.rays(pixels - offset)[0]) / 0.2
        np.testing.assert_allclose(jacobians[:, :, axis], slope, atol=1e-8)


def test_ray_is_nan_outside_the_range_of_the_distortion_model():
    assert np.isnan(Camera(MATRIX, [-0.5, 0, 0, 0]).rays([[640 + 1500, 400]])[0]).all()


@pytest.mark.parametrize(
    ("matrix", "distortion"), [(MATRIX.T, []), (MATRIX, [0, 0, 0]), (MATRIX, [np.nan] * 5)]
)
def test_invalid_matrix_or_distortion_is_rejected(matrix, distortion):
    with pytest.raises(CalibrationError):
        Camera(matrix, distortion)


@pytest.mark.parametrize("flip", [1, -1])
@given(distortion=distortions, degrees=st.floats(-30, 30))
def test_plane_is_offset_away_from_the_camera_for_either_normal_direction(flip, distortion, degrees):
    rotation = np.eye(3)
    rotation[1:, 1:] = flip * make_rotation_matrix(degrees)
    camera = Camera(MATRIX, distortion)
    origin = np.array([5.0, -8, 500])
    on_specimen = POINTS * (0.5, 0.5, 0) + (0, 0, 3 * flip)
    plane = Plane(camera, rotation, origin).behind(3)
    pixels = camera.project(on_specimen @ rotation.T + origin)
    position, jacobian = plane.locate(pixels)
    np.testing.assert_allclose(position, on_specimen[:, :2], atol=1e-7)
    np.testing.assert_allclose(
        jacobian[:, :, 1], (plane.locate(pixels + (0, 0.01))[0] - position) / 0.01, atol=1e-4
    )
