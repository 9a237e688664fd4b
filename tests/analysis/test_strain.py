"""Surface strain, on fields with known displacements and on simulated images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm, sqrtm
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import Speckle, photograph
from tests.support import compute_rms, make_exact_field, make_rotation_matrix, render_image_pair

POINTS = rtdic.grid((200, 200), 10)
X, Y = POINTS.T
CURVED_POSITION = np.column_stack([X, Y, 400 + (X - 100) ** 2 / 300 + np.sin(Y / 30) * 9])
ROTATIONS = st.tuples(*[st.floats(-3, 3)] * 3).map(Rotation.from_rotvec)


def compute_strain(field, **settings):
    return rtdic.SurfaceStrain(field, **settings).measure(field)


@given(st.floats(0.5, 2), st.floats(0.2, 0.9), st.floats(-80, 80), st.floats(-180, 180))
def test_each_measure_of_a_uniform_stretch_matches_its_definition(major, ratio, direction, degrees):
    stretch = (
        make_rotation_matrix(-direction) @ np.diag([major, major * ratio]) @ make_rotation_matrix(direction)
    )
    strain = compute_strain(
        make_exact_field(POINTS, POINTS, POINTS @ (make_rotation_matrix(degrees) @ stretch).T)
    )
    cauchy_green = stretch @ stretch
    for measure, expected in [
        ("green-lagrange", (cauchy_green - np.eye(2)) / 2),
        ("engineering", sqrtm(cauchy_green) - np.eye(2)),
        ("hencky", logm(stretch)),
    ]:
        np.testing.assert_allclose(strain.to(measure).tensor - expected[[0, 1, 0], [0, 1, 1]], 0, atol=1e-9)
    np.testing.assert_allclose(strain.direction, direction, atol=1e-6)
    np.testing.assert_allclose(strain.to("hencky").to("engineering").principal[0] + 1, (major, major * ratio))
    assert strain.gauge_size == 71


def test_von_mises_strain_equals_the_axial_strain_in_incompressible_tension():
    strain = compute_strain(make_exact_field(POINTS, POINTS, POINTS * np.exp([0.2, -0.1])), measure="hencky")
    np.testing.assert_allclose(strain.von_mises, 0.2)


@given(ROTATIONS)
def test_rigid_motion_of_a_curved_surface_gives_zero_strain(rotation):
    strain = compute_strain(make_exact_field(POINTS, CURVED_POSITION, rotation.apply(CURVED_POSITION) + 50))
    assert np.nanmax(np.abs(strain.tensor)) < 1e-10


def test_incremental_updates_of_the_windows_equal_a_full_computation(random):
    displacement = 0.2 * np.sin(CURVED_POSITION[:, [1, 0, 0]] / 40)
    complete_field = make_exact_field(POINTS, CURVED_POSITION, CURVED_POSITION + displacement)
    surface = rtdic.SurfaceStrain(complete_field, 7)
    for lost_fraction in (0, 0.02, 0.3, 1, 0.01, 0):
        lost = random.random(len(POINTS)) < lost_fraction
        field = replace(
            complete_field,
            status=np.where(lost, np.uint8(rtdic.Status.LOST), complete_field.status),
            displacement=np.where(lost[:, None], np.nan, complete_field.displacement),
        )
        strain = surface.measure(field)
        np.testing.assert_array_equal(strain.tensor, compute_strain(field, window=7).tensor)
        assert not strain.valid[lost].any()
        assert strain.valid.mean() >= 1 - 1.3 * lost_fraction


@pytest.mark.parametrize("discontinuity", [(0, 5), (3, 0)])
@pytest.mark.parametrize("evidence", ["invalid points", "displacement", "mask"])
def test_windows_do_not_extend_across_a_crack(discontinuity, evidence):
    crack_distance = Y - 103 - 0.3 * (X - 100)
    mask = None
    if evidence == "mask":
        discontinuity = np.divide(discontinuity, 20)  # This is too small to be detected as a crack.
        y, x = np.indices((200, 200))
        mask = np.abs(y - 103 - 0.3 * (x - 100)) > 0.9
    field = make_exact_field(POINTS, POINTS, 1.01 * POINTS + np.outer(crack_distance > 0, discontinuity))
    if evidence == "invalid points":
        field.status[np.abs(crack_distance) < 12] = rtdic.Status.MISMATCH
    strain = compute_strain(field, mask=mask, measure="engineering")
    assert strain.valid[field.valid].mean() > 0.97
    assert np.nanmax(np.abs(strain.tensor - (0.01, 0.01, 0))) < 1e-9


def test_scattered_points_are_rejected(random):
    points = random.integers(0, 500, (50, 2)).astype(float)
    with pytest.raises(rtdic.InputError, match="regular grid"):
        compute_strain(make_exact_field(points, points, points))


@pytest.mark.parametrize(("step", "window"), [(5, 7), (16, 5), (32, 3)])
def test_sigma_accounts_for_overlapping_subsets(random, step, window):
    speckle = Speckle((900, 900))
    points = rtdic.grid(speckle.shape, step, margin=25)
    tracker = rtdic.PlanarTracker(photograph(speckle.cover(), random), 0.1, points)
    field = tracker.track(photograph(speckle.cover(shift=(0.3, 0.4)), random))
    strain = compute_strain(field, window=window)
    np.testing.assert_allclose(compute_rms(strain.tensor / strain.sigma, axis=0), 1, atol=0.15)


def measure_simulated_strain(compute_position, load, random, order=1):
    scene = Scene(create_stereo_rig((640, 480), 60), [Surface(compute_position, (100, 70))], 0.4)
    points = rtdic.grid((480, 640), 12, (100, 70, 540, 410))
    tracker = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points, order=order)
    field = tracker.track(*render_image_pair(scene, load, random))
    assert field.valid.all()
    return compute_strain(field, measure="engineering")


@pytest.mark.parametrize(("depth_change", "tilt"), [(12, (0, 0)), (0, (8, -6))])
def test_rigid_out_of_plane_motion_gives_strain_at_the_noise_floor(random, depth_change, tilt):
    def compute_position(s, t, load):
        rotation = Rotation.from_euler("xy", np.multiply(tilt, load), degrees=True)
        return rotation.apply(np.stack([s, t, 0.2 * s], axis=-1)) + (0, 0, 400 + depth_change * load)

    strain = measure_simulated_strain(compute_position, 1, random)
    noise_floor = measure_simulated_strain(compute_position, 0, random)
    assert compute_rms(strain.tensor) < 1.25 * compute_rms(noise_floor.tensor)
    assert np.all(np.abs(strain.tensor.mean(axis=0)) < 1e-5)
    assert 0.8 < compute_rms(strain.tensor / strain.sigma) < 1.25


def test_a_stretched_cylinder_has_the_expected_principal_strains(random):
    def compute_position(s, t, load):
        radius = 45 * (1 - 0.02 * load)
        return np.stack(
            [s * (1 + 0.05 * load), radius * np.sin(t / 45), 445 - radius * np.cos(t / 45)], axis=-1
        )

    strain = measure_simulated_strain(compute_position, 1, random, order=2)
    np.testing.assert_allclose(strain.principal.mean(axis=0), (0.05, -0.02), rtol=0.001)
    assert np.all(compute_rms(strain.tensor[:, :2] / (0.05, -0.02) - 1, axis=0) < 0.01)
