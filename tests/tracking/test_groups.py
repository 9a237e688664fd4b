import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rtdic
from rtdic import Group, Status
from rtdic.tracking.groups import GroupSolver

MATRIX = [[3000, 0, 960], [0, 3000, 540], [0, 0, 1]]
CAMERA = rtdic.Camera(MATRIX, [-0.1, 0, 0, 0])
NOISE = 0.015
SHAPES = {
    "flat": lambda x, y: 0 * x,
    "slanted": lambda x, y: 0.7 * x - 0.3 * y,
    "curved": lambda x, y: y**2 / 400,
    "stepped": lambda x, y: 60.0 * (x > 60),
    "ribbed": lambda x, y: -40.0 * (abs(x) < 100),
    "bumpy": lambda x, y: 10 * np.sin(x / 15) * np.cos(y / 11),
}


class Body:
    """A plate at 1.76 m, and noisy matches of its points."""

    def __init__(self, shape="flat", size=(250, 170), counts=(20, 14), camera=CAMERA, **scale):
        x, y = np.meshgrid(*(np.linspace(-half, half, n) for half, n in zip(size, counts, strict=True)))
        self.position = np.stack([x + 60, y - 40, 1760 + SHAPES[shape](x, y)], axis=-1).reshape(-1, 3)
        self.offsets = self.position - self.position.mean(axis=0)
        self.points = CAMERA.project(self.position)
        self.random = np.random.default_rng(3)
        group = Group(range(x.size), "plate", **(scale or {"distance": self.position[:, 2].mean()}))
        self.solver = GroupSolver(camera, self.points, [group])

    def compute_rigid_motion(self, shift=(0, 0, 0), degrees=(0, 0, 0)):
        return Rotation.from_rotvec(degrees, degrees=True).apply(self.offsets) - self.offsets + shift

    def solve(self, displacement, errors=0.0):
        moved = CAMERA.project(self.position + displacement) - self.points + errors
        moved += NOISE * self.random.standard_normal(moved.shape)
        match = rtdic.Match(
            points=self.points,
            displacement=moved,
            sigma=np.full(moved.shape, NOISE),
            covariance=np.tile(NOISE**2 * np.eye(2), (len(moved), 1, 1)),
            status=np.where(np.isnan(moved[:, 0]), Status.LOST, Status.VALID).astype(np.uint8),
            zncc=np.ones(len(moved)),
            unit="px",
        )
        return self.solver.solve(match)


def assert_within_sigma(field, truth, max_depth_sigma):
    assert field.valid.all()
    assert np.sqrt(np.mean(((field.displacement - truth) / field.sigma) ** 2, axis=0)).max() < 2.5
    assert np.median(field.sigma[:, 2]) < max_depth_sigma


def make_triples(limit):
    return st.tuples(*[st.floats(-limit, limit)] * 3)


@given(st.sampled_from(list(SHAPES)), make_triples(10), make_triples(3), st.sampled_from([0, 0.03, 1]))
def test_any_rigid_body_is_valid_and_within_its_sigma(shape, shift, degrees, fraction):
    body = Body(shape)
    truth = body.compute_rigid_motion(shift, fraction * np.array(degrees))
    assert_within_sigma(body.solve(truth), truth, 1.5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("shift", [(3, 0, 0), (0, 3, 0), (0, 0, 3), (30, -20, 30)])
def test_parallax_is_neither_depth_nor_deformation(shape, shift):
    field = Body(shape).solve(np.array(shift))
    assert field.valid.all()
    assert np.sqrt(np.mean((field.displacement - shift) ** 2)) < 0.01 * np.linalg.norm(shift)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("shift", [(3, 0, 0), (0, 0, 3), (30, -20, 30)])
def test_sixteen_points_are_sufficient(shape, shift):
    assert_within_sigma(Body(shape, counts=(4, 4)).solve(np.array(shift)), shift, 1.5)


def test_depth_sigma_exceeds_in_plane_sigma():
    field = Body().solve(0)
    assert np.all(field.sigma[:, 2] > 3 * field.sigma[:, :2].max(axis=1))
    assert np.allclose(field.sigma**2, field.covariance.diagonal(axis1=1, axis2=2))


def test_parallax_gives_the_shape():
    body = Body("stepped")
    assert np.abs(body.solve(body.compute_rigid_motion((20, 0, 0))).position - body.position).max() < 3


@pytest.mark.parametrize(
    "deform",
    [
        lambda x, y: (2e-3 * x, -6e-4 * y, 0 * x),
        lambda x, y: (2e-3 * y, 0 * x, 0 * x),
        lambda x, y: (0 * x, 0.3 * np.cos(x / 170), 0 * x),
        lambda x, y: (0 * x, 0 * x, 2 * np.cos(x / 170)),
        lambda x, y: (0.5 * (x > 50), 0 * x, 0 * x),
    ],
    ids=["stretch", "shear", "bend", "bow", "crack"],
)
def test_deformed_group_is_invalid_until_it_returns_to_its_shape(deform):
    body = Body()
    field = body.solve(np.column_stack(deform(*body.offsets.T[:2])))
    assert np.all(field.status == Status.NOT_RIGID)
    assert np.isnan([field.displacement, field.sigma]).all()
    assert "'plate' has deformed" in body.solver.problem
    truth = body.compute_rigid_motion((2, 1, 3))
    assert_within_sigma(body.solve(truth), truth, 0.2)
    assert body.solver.problem is None


@pytest.mark.parametrize("shape", ["flat", "stepped"])
@pytest.mark.parametrize("fraction", [0.02, 0.15])
@pytest.mark.parametrize("has_common_error", [False, True])
def test_outliers_and_lost_points_do_not_affect_the_group(shape, fraction, has_common_error, random):
    body = Body(shape)
    outliers, lost = np.split(random.permutation(280)[: int(280 * fraction) + 30], [-30])
    errors = np.zeros((280, 2))
    errors[outliers] = (2, 3) if has_common_error else random.uniform(1, 9, (len(outliers), 2))
    errors[lost] = np.nan
    field = body.solve(np.array([3, 0, 1]), errors)
    assert np.all(field.status[outliers] == Status.MISMATCH) and np.all(field.status[lost] == Status.LOST)
    assert field.valid.sum() >= 280 - len(outliers) - len(lost) - 3
    assert np.nanmax(np.abs(field.displacement - (3, 0, 1))) < 0.1


def test_a_lens_that_is_not_calibrated_is_no_deformation():
    body = Body(camera=rtdic.Camera(MATRIX))
    truth = body.compute_rigid_motion((20, 10, 5))
    assert_within_sigma(body.solve(truth), truth, 1.5)


@pytest.mark.parametrize("counts", [(2, 2), (30, 1)])
def test_too_few_points_or_a_line_of_them_give_no_value(counts):
    body = Body(counts=counts)
    field = body.solve(np.array([1, 0, 0]))
    assert not field.valid.any() and np.isnan(field.displacement).all()
    assert "not in a line" in body.solver.problem


@pytest.mark.parametrize("shape", ["flat", "slanted"])
def test_a_length_gives_the_scale(shape):
    reference_body = Body(shape)
    length = (
        reference_body.points[20],
        reference_body.points[39],
        np.linalg.norm(reference_body.position[39] - reference_body.position[20]),
    )
    body = Body(shape, length=length)
    for shift, limit in (((0, 0, 0.3), 0.3), ((10, 0, 5), 0.1)):
        field = body.solve(np.array(shift))
        assert_within_sigma(field, shift, 1.5)
        assert np.abs(field.displacement - shift).max() < limit


def test_groups_are_independent():
    body = Body()
    left, right = np.flatnonzero(body.offsets[:, 0] < -20), np.flatnonzero(body.offsets[:, 0] > 20)
    body.solver = GroupSolver(CAMERA, body.points, [Group(left, "pier", 1760), Group(right, "deck", 1760)])
    truth = np.tile([0.0, 1.0, 2.0], (280, 1))
    truth[right] = body.offsets[right] * (0.01, 0, 0)
    field = body.solve(truth)
    assert np.abs(field.displacement - truth)[left].max() < 0.1
    assert np.all(field.status[right] == Status.NOT_RIGID)
    assert np.all(np.delete(field.status, np.r_[left, right]) == Status.OUTSIDE_REGION)
    assert "deck" in body.solver.problem and "pier" not in body.solver.problem


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (list, "at least one group"),
        (lambda: [Group([0])], "either a distance or a length"),
        (lambda: [Group([0], distance=-1)], "positive number"),
        (lambda: [Group([0], distance="far")], "positive number"),
        (lambda: [Group([0], length=425)], "two different pixels"),
        (lambda: [Group([0], length=((1, 1), (1, 1), 5))], "two different pixels"),
        (lambda: [Group([], distance=1)], "indices"),
        (lambda: [Group([2], distance=1)], "from 0 to 1"),
        (lambda: [Group([0], distance=1), Group([0, 1], distance=1)], "only one group"),
    ],
)
def test_invalid_groups_are_rejected(groups, message):
    with pytest.raises(rtdic.InputError, match=message):
        GroupSolver(CAMERA, [(10, 10), (50, 50)], groups())
