"""Gauges and changes of reference frame, on fields with known displacements."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rtdic
from rtdic import Status
from tests.support import make_exact_field, make_rotation_matrix

POLYGON = [(40, 40), (160, 40), (160, 120), (40, 120)]
CRACK_GAUGE = rtdic.CrackGauge((100.5, 80), (100.5, 130))
POINTS = np.vstack([rtdic.grid((200, 200), 10), CRACK_GAUGE.points])
POSITION = np.column_stack([POINTS / 10, 400 + POINTS[:, 0] / 50])
"""A tilted plane, in mm."""
ROTATIONS = st.tuples(*[st.floats(-1.5, 1.5)] * 3).map(Rotation.from_rotvec)


@given(ROTATIONS)
def test_an_extensometer_is_invariant_to_rigid_motion(rotation):
    field = make_exact_field(POINTS, POSITION, rotation.apply(POSITION * (1, 1.04, 1)) + 7)
    reading = rtdic.Extensometer(CRACK_GAUGE.start, CRACK_GAUGE.end).read(field)
    assert reading.value == pytest.approx({"length": 5.2, "elongation": 0.2, "strain": 0.04})
    assert reading.unit == {"length": "mm", "elongation": "mm", "strain": "1"}


@given(ROTATIONS)
def test_a_crack_gauge_separates_opening_from_sliding_at_any_rotation(rotation):
    tangent = np.array([5, 0, 1]) / np.sqrt(26)
    deformed = POSITION + np.outer(POINTS[:, 1] > 100, (0, 0.5, 0) + 0.2 * tangent)
    reading = CRACK_GAUGE.read(make_exact_field(POINTS, POSITION, rotation.apply(deformed)))
    assert reading.value == pytest.approx({"opening": 0.5, "sliding": 0.2})


@given(ROTATIONS)
def test_the_centroid_of_a_pose_does_not_change_when_points_are_lost(rotation):
    columns, rows = POINTS.T.astype(int)
    centroid = POSITION[rtdic.region((200, 200), POLYGON)[rows, columns]].mean(axis=0)
    field = make_exact_field(POINTS, POSITION, rotation.apply(POSITION - centroid) + centroid + (1, 2, 3))
    field.status[POINTS[:, 0] < 70] = Status.LOST
    reading = rtdic.PoseGauge(polygon=POLYGON, coverage=0.5).read(field)
    expected = [1, 2, 3, *rotation.as_rotvec(degrees=True), 0]
    assert list(reading.value.values()) == pytest.approx(expected, abs=1e-6)


def test_a_2d_pose_has_one_angle():
    reading = rtdic.PoseGauge(polygon=POLYGON).read(
        make_exact_field(POINTS, POINTS, POINTS @ make_rotation_matrix(-170).T)
    )
    assert list(reading.value) == ["u", "v", "rz", "misfit"]
    assert reading.value["rz"] == pytest.approx(170)


@pytest.mark.parametrize(
    ("gauge", "names"),
    [
        (rtdic.PointGauge(CRACK_GAUGE.start), ["u", "v", "w"]),
        (rtdic.Extensometer(CRACK_GAUGE.start, (18, 18)), ["length", "elongation", "strain"]),
        (CRACK_GAUGE, ["opening", "sliding"]),
        (rtdic.PoseGauge(polygon=POLYGON), ["u", "v", "w", "rx", "ry", "rz"]),
        (rtdic.AreaGauge(polygon=POLYGON, quantity="w"), ["mean"]),
    ],
)
def test_sigma_matches_the_standard_deviation_for_independent_noise(random, gauge, names):
    sigma = np.array([1e-3, 2e-3, 5e-3])
    readings = [
        gauge.read(
            make_exact_field(POINTS, POSITION, POSITION + random.normal(0, sigma, POSITION.shape), sigma)
        )
        for _ in range(500)
    ]
    for name in names:
        deviation = np.std([reading.value[name] for reading in readings])
        assert deviation == pytest.approx(readings[0].sigma[name], rel=0.1)


def test_an_area_gauge_is_invalid_below_its_coverage():
    gauge = rtdic.AreaGauge(polygon=POLYGON, quantity="u")
    field = make_exact_field(POINTS, POINTS, POINTS * (1.1, 1))
    assert [gauge.read(field).value[name] for name in ("minimum", "maximum")] == pytest.approx([4.8, 15.8])
    hidden = POINTS[:, 0] > 130
    field.status[hidden] = Status.SATURATED
    field.displacement[hidden] = np.nan
    reading = gauge.read(field)
    assert reading.status == Status.SATURATED
    assert np.isnan(list(reading.value.values())).all()


def test_an_area_gauge_selects_its_points_again_if_a_new_reference_lacks_one():
    gauge = rtdic.AreaGauge(polygon=POLYGON, quantity="u")
    gauge.read(make_exact_field(POINTS, POSITION, POSITION + 1))
    unmatched = np.all(CRACK_GAUGE.start == POINTS, axis=1)
    position = np.where(unmatched[:, None], np.nan, POSITION)
    field = make_exact_field(POINTS, position, position + 2)
    field.status[unmatched] = Status.NO_STEREO_MATCH
    assert gauge.read(field).value["mean"] == pytest.approx(2)


def test_a_point_based_gauge_is_invalid_if_one_of_its_points_is():
    field = make_exact_field(POINTS, POSITION, POSITION)
    field.status[-1] = Status.OUT_OF_VIEW
    reading = CRACK_GAUGE.read(field)
    assert reading.status == Status.OUT_OF_VIEW
    assert np.isnan(reading.value["opening"])


@given(ROTATIONS)
def test_removing_rigid_motion_preserves_the_deformation(rotation):
    undeformed = POINTS[:, 0] < 100
    deformation = np.outer(np.maximum(POINTS[:, 0] - 100, 0) ** 2 / 1e4, (0, 0, 1))
    field = make_exact_field(POINTS, POSITION, rotation.apply(POSITION + deformation) + 9)
    np.testing.assert_allclose(
        rtdic.remove_rigid_motion(field, undeformed).displacement, deformation, atol=1e-9
    )


def test_removing_rigid_motion_with_collinear_points_invalidates_the_field():
    field = rtdic.remove_rigid_motion(make_exact_field(POINTS, POSITION, POSITION), POINTS[:, 1] == 18)
    assert not field.valid.any()
    assert np.isnan(field.displacement).all()


def test_a_best_fit_frame_transforms_position_displacement_and_covariance():
    normal = np.array([1, 0, -5]) / np.sqrt(26)
    covariance = np.tile(1e-8 * np.eye(3) + np.outer(normal, normal), (len(POINTS), 1, 1))
    field = replace(make_exact_field(POINTS, POSITION, POSITION + normal), covariance=covariance)
    transformed = rtdic.SpecimenFrame.best_fit(field).apply(field)
    np.testing.assert_allclose(transformed.position[:, 2], 0, atol=1e-9)
    np.testing.assert_allclose(transformed.displacement - (0, 0, 1), 0, atol=1e-9)
    np.testing.assert_allclose(transformed.sigma[0], (1e-4, 1e-4, 1), rtol=1e-6)
    assert transformed.position[0, 0] < 0 < transformed.position[0, 1], (
        "x points right in the image, and y up"
    )


def test_a_frame_from_three_points_has_them_at_its_origin_and_on_its_axes():
    indices = [0, 17, 1]
    frame = rtdic.SpecimenFrame.from_points(POSITION[indices])
    position = frame.apply(make_exact_field(POINTS, POSITION, POSITION)).position[indices]
    np.testing.assert_allclose(position, [(0, 0, 0), (1, 0, 0), (0, np.sqrt(1.04), 0)], atol=1e-9)
