"""Stitching of four simulated rigs around a cylinder."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic import Status, rig_offset
from rtdic.multirig.strain import StitchedStrain
from tools.benchmarks.rigs import (
    RigRing,
    compute_cylinder_angles,
    compute_stitched_truth,
    compute_vector_rms,
    measure_stitching_errors,
)


@pytest.fixture(scope="module")
def ring():
    return RigRing()


@pytest.fixture(scope="module")
def accuracy(ring):
    return measure_stitching_errors(ring)


@pytest.fixture(scope="module")
def fields(ring, accuracy):
    """The fields at full load. `accuracy` must first track the rigs through the intermediate loads."""
    return ring.track_fields(1.0)


@pytest.fixture(autouse=True)
def _clear_conflicts(ring):
    ring.stitcher.conflicts[:] = False


def test_four_rigs_give_a_closed_surface_as_accurate_as_each_rig(ring, accuracy):
    assert [tie.body_indices for tie in ring.ties] == [(0, 1), (0, 3), (1, 2), (2, 3)]
    assert accuracy["gap"] < 4 and 0.8 < accuracy["sigmas"] < 1.25
    assert accuracy["shape"] < 2 * accuracy["shape alone"] and accuracy["motion"] < accuracy["motion alone"]
    assert accuracy["step"] < accuracy["motion alone"]


def test_a_small_disagreement_is_blended_and_reported(ring, fields):
    offset = np.array([0, 0.01, 0])  # mm, which is a fifteenth of a pixel
    offset_fields = [
        replace(rig_field, displacement=np.where(rig_field.valid[:, None], offset * (rig_index == 1), np.nan))
        for rig_index, rig_field in enumerate(fields)
    ]
    field = ring.stitcher.stitch(offset_fields)
    degrees = compute_cylinder_angles(ring.scenes, field.position)
    is_first_quadrant = field.valid & (degrees < 90) & (np.abs(field.points[:, 1] - 180) < 100)
    axial_displacement = field.displacement[is_first_quadrant, 1][np.argsort(degrees[is_first_quadrant])]
    smoothed = np.convolve(axial_displacement, np.ones(10) / 10, "valid")  # over half a column
    assert axial_displacement[0] == 0 and axial_displacement[-1] == pytest.approx(0.01, rel=1e-3)
    assert np.abs(smoothed[10:] - smoothed[:-10]).max() < 0.004, (
        "the offset must be blended over several columns"
    )
    assert ring.stitcher.disagreement.value["worst"] == pytest.approx(0.01, rel=0.01)


def test_a_rig_without_a_frame_invalidates_only_its_own_points(ring, fields):
    complete = ring.stitcher.stitch(fields)
    field = ring.stitcher.stitch([*fields[:2], None, fields[3]])
    is_lost_rig = rig_offset.get_rig_indices(field.points) == 2
    assert (
        np.all(field.status[is_lost_rig] == Status.NO_FRAME)
        and np.isnan(field.displacement[is_lost_rig]).all()
    )
    assert field.valid[~is_lost_rig & complete.valid].all() and ring.stitcher.problem is None
    assert (
        compute_vector_rms(
            (field.displacement - compute_stitched_truth(ring.scenes, field.points, 1.0)[1])[~is_lost_rig]
        )
        < 0.007
    )


@pytest.mark.parametrize(
    ("present_rigs", "invalid_rigs"), [((0, 1, 2, 3), [1]), ((0, 1), [0, 1]), ((0, 1, 3), [1])]
)
def test_a_displaced_rig_is_rejected_by_majority(ring, fields, present_rigs, invalid_rigs):
    shifted = [fields[0], replace(fields[1], displacement=fields[1].displacement + (0.1, 0, 0)), *fields[2:]]
    field = ring.stitcher.stitch(
        [rig_field if rig_index in present_rigs else None for rig_index, rig_field in enumerate(shifted)]
    )
    rigs = rig_offset.get_rig_indices(field.points)
    assert np.array_equal(rigs, ring.stitcher.rig_indices)
    assert np.unique(rigs[field.status == Status.CAMERA_MOVED]).tolist() == invalid_rigs
    assert not field.valid[np.isin(rigs, invalid_rigs)].any() and "'90'" in ring.stitcher.problem
    if field.valid.any():
        assert (
            compute_vector_rms(field.displacement - compute_stitched_truth(ring.scenes, field.points, 1.0)[1])
            < 0.007
        )


def test_a_conflict_persists_while_its_seam_cannot_be_compared(ring, fields):
    shifted = replace(fields[1], displacement=fields[1].displacement + (0.1, 0, 0))
    ring.stitcher.stitch([fields[0], shifted, None, None])
    assert not ring.stitcher.stitch([None, shifted, None, None]).valid.any()
    all_lost = replace(fields[0], displacement=fields[0].displacement * np.nan, status=fields[0].status | 3)
    assert not ring.stitcher.stitch([all_lost, shifted, None, None]).valid.any()
    assert ring.stitcher.stitch([*fields[:2], None, None]).valid.any() and ring.stitcher.problem is None


def test_rigid_motion_is_not_fitted_to_a_body_that_lacks_a_rig(ring, fields):
    field = ring.stitcher.stitch([*fields[:2], None, fields[3]])
    assert not rtdic.remove_rigid_motion(field).valid.any()
    assert np.array_equal(
        rtdic.remove_rigid_motion(field, rig_offset.get_rig_indices(field.points) < 2).valid, field.valid
    )


def test_a_point_that_its_neighbour_contradicts_is_not_valid(ring, fields):
    degrees = compute_cylinder_angles(ring.scenes, ring.stitcher.position[ring.stitcher.get_rig_slice(0)])
    point = np.nanargmin(np.abs(degrees - 42) + np.abs(fields[0].points[:, 1] - 180))
    displacement = fields[0].displacement.copy()
    displacement[point] += 0.3
    assert ring.stitcher.stitch(fields).valid[point]
    field = ring.stitcher.stitch([replace(fields[0], displacement=displacement), *fields[1:]])
    assert field.status[point] == Status.MISMATCH


@pytest.mark.parametrize(
    ("rotation_degrees", "axial_index"), [((0, 0, 0), 1), ((0, 0, 90), 0), ((90, 0, 0), 1)]
)
def test_strain_axes_are_consistent_around_the_cylinder(ring, fields, rotation_degrees, axial_index):
    frame = rtdic.SpecimenFrame(np.zeros(3), Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix())
    reference, field = (
        frame.apply(ring.stitcher.stitch(rig_field)) for rig_field in (ring.references, fields)
    )
    strain = StitchedStrain(
        reference, ring.stitcher.rig_indices, 5, [25] * 4, [None] * 4, "engineering"
    ).measure(field)
    degrees = compute_cylinder_angles(ring.scenes, ring.stitcher.position)
    is_middle = np.abs(field.points[:, 1] - 180) < 15
    for start_degrees in range(0, 360, 15):
        median_strain = np.nanmedian(
            strain.tensor[is_middle & (degrees >= start_degrees) & (degrees < start_degrees + 15)], axis=0
        )
        np.testing.assert_allclose(
            median_strain[[axial_index, 1 - axial_index, 2]],
            (0.01, 0.0123, 0.008 * np.sign(median_strain[2])),
            atol=1.5e-3,
        )
    assert abs(np.nanmean(np.sign(strain.tensor[:, 2]))) > 0.98


NOISE_SIGMA = 1e-4  # mm
COMMON_SIGMA = np.array([1e-3, 5e-4, 2e-3])  # mm, along the axes of each rig


def make_compensated_fields(stitcher, rng, compensated_rigs=range(4)):
    """Return fields at rest, with noise, and with one shared offset for each rig in `compensated_rigs`."""
    rig_fields = []
    for rig_index in range(4):
        rig_slice = stitcher.get_rig_slice(rig_index)
        points = rig_offset.from_stitched(stitcher.points[rig_slice], rig_index)
        position = stitcher.position[rig_slice]
        is_valid = np.isfinite(position[:, 0])
        mask = np.where(is_valid[:, None], np.ones(3), np.nan)
        common_sigma = COMMON_SIGMA * (rig_index in compensated_rigs)
        rig_field = rtdic.Field(
            points=points,
            pixels=points,
            position=position,
            displacement=mask * (rng.normal(0, NOISE_SIGMA, position.shape) + rng.normal(0, common_sigma)),
            sigma=mask * np.hypot(NOISE_SIGMA, common_sigma),
            common_sigma=np.ones_like(mask) * common_sigma if common_sigma.any() else None,
            status=np.where(is_valid, Status.VALID, Status.LOST).astype(np.uint8),
            zncc=np.ones(len(points)),
            unit="mm",
        )
        rig_fields.append(rig_field)
    return rig_fields


def compute_scatter_over_sigma(readings, key):
    return float(
        compute_vector_rms(np.array([[reading.value[key] / reading.sigma[key]] for reading in readings]))
    )


def test_gauge_sigma_covers_the_compensation_error_of_each_rig(ring):
    rng = np.random.default_rng(0)
    stitched = [ring.stitcher.stitch(make_compensated_fields(ring.stitcher, rng)) for _ in range(80)]
    first = stitched[0]
    box = np.array([(0, 0), (2000, 0), (2000, 2000), (0, 2000)], float)
    polygon, other_polygon = (rig_offset.to_stitched(box, rig_index).tolist() for rig_index in (0, 1))
    rig_points = [first.points[first.valid & (ring.stitcher.rig_indices == index)] for index in (0, 1)]
    start, end = (
        points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()] for points in rig_points
    )
    # The last item is the lowest ratio. The sigma of angles, and of a mean over two rigs, is an upper bound.
    cases = [
        (rtdic.AreaGauge(polygon=polygon, quantity="u"), ["mean"], 0.6),
        (rtdic.AreaGauge(polygon=polygon, also=[other_polygon], quantity="w"), ["mean"], 0.5),
        (rtdic.PoseGauge(polygon=polygon), ["u", "v", "w"], 0.6),
        (rtdic.PoseGauge(polygon=polygon, also=[other_polygon]), ["rx", "ry", "rz"], 0.05),
        (rtdic.Extensometer(tuple(start), tuple(end)), ["elongation"], 0.7),
    ]
    ratios = []
    for gauge, keys, min_ratio in cases:
        readings = [gauge.read(field) for field in stitched]
        for key in keys:
            ratios.append((key, min_ratio, compute_scatter_over_sigma(readings, key)))
    mean_gauge = rtdic.AreaGauge(polygon=polygon, quantity="v")
    readings = [mean_gauge.read(rtdic.remove_rigid_motion(field)) for field in stitched[:30]]
    ratios.append(("relative", 0.2, compute_scatter_over_sigma(readings, "mean")))
    assert all(min_ratio < ratio < 1.25 for _, min_ratio, ratio in ratios), ratios


def test_common_sigma_is_a_part_of_sigma_and_comes_only_from_compensated_rigs(ring):
    rng = np.random.default_rng(0)
    assert ring.stitcher.stitch(make_compensated_fields(ring.stitcher, rng, [])).common_sigma is None
    field = ring.stitcher.stitch([*make_compensated_fields(ring.stitcher, rng, [0])[:3], None])
    assert np.all(field.common_sigma[field.valid] < field.sigma[field.valid])
    assert np.isfinite(field.common_sigma).all(), "gauges use it for the points that they estimate"
    assert np.all(field.common_sigma[field.valid & (ring.stitcher.rig_indices == 0)] > 0)
    assert not field.common_sigma[field.valid & (ring.stitcher.rig_indices == 2)].any()
