"""The joint adjustment of rig poses, on synthetic tie points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rtdic import InputError
from rtdic.multirig.poses import Pose, TiePoints, adjust_poses
from tests.support import compute_rms


def make_random_poses(rig_count, random):
    """Return the poses and the names of the rigs. The first pose is the identity."""
    poses = [
        Pose(Rotation.random(rng=random).as_matrix(), random.normal(0, 500, 3)) for _ in range(rig_count)
    ]
    return [Pose.identity(), *poses[1:]], [f"rig {index}" for index in range(rig_count)]


def make_tie(poses, body_indices, points, random, sigma=0.01):
    observed = tuple(
        poses[body].to_body_frame(points) + random.normal(0, sigma / 2**0.5, points.shape)
        for body in body_indices
    )
    return TiePoints(body_indices, observed, sigma, f"the tie {body_indices}")


def make_ring_ties(poses, random):
    """Return narrow seams around a circle. Each constrains the rotation about its long axis only weakly."""
    rig_count = len(poses)
    ties = []
    for index, angle in enumerate(np.arange(rig_count) * 2 * np.pi / rig_count):
        points = random.normal(0, (1.5, 20, 1.5), (60, 3)) + 200 * np.array([np.cos(angle), 0, np.sin(angle)])
        ties.append(make_tie(poses, (index, (index + 1) % rig_count), points, random))
    return ties


def test_closing_a_ring_prevents_errors_from_accumulating(random):
    closed_distances = []
    open_distances = []
    for _ in range(4):
        poses, names = make_random_poses(8, random)
        ties = make_ring_ties(poses, random)
        closed_distances.append(ties[-1].compute_rms_distance(adjust_poses(names, ties, 0)))
        open_distances.append(ties[-1].compute_rms_distance(adjust_poses(names, ties[:-1], 0)))
    assert compute_rms(closed_distances) < 0.02
    assert compute_rms(open_distances) > 10 * compute_rms(closed_distances)


@given(st.integers(0, 2**32), st.integers(2, 4))
def test_single_marks_register_rigs_in_large_map_coordinates(seed, rig_count):
    random = np.random.default_rng(seed)
    poses, names = make_random_poses(rig_count, random)
    poses[0] = Pose(np.eye(3), np.array([5e8, 4e9, 1e5]))  # mm
    marks = np.array([(0, 0, 0), (300, 0, 20), (0, 200, 0.0)])
    ties = [
        make_tie(poses, (0, body), mark[None], random, 1e-3) for body in range(1, rig_count) for mark in marks
    ]
    for fitted_pose, true_pose in zip(adjust_poses(names, ties, 0)[1:], poses[1:], strict=True):
        in_anchor_frame = fitted_pose.to_common_frame(true_pose.to_body_frame(marks))
        np.testing.assert_allclose(poses[0].to_common_frame(in_anchor_frame), marks, atol=0.02)


def test_errors_name_an_unconnected_rig_a_wrong_mark_and_an_uncertain_orientation(random):
    poses, names = make_random_poses(3, random)
    scattered_points = random.normal(0, 50, (8, 3))
    collinear_points = np.outer(np.arange(8.0), (1, 2, 3))
    good_tie = make_tie(poses, (0, 1), scattered_points, random)
    with pytest.raises(InputError, match="Nothing ties rig 2 to rig 0"):
        adjust_poses(names, [good_tie, make_tie(poses, (1, 2), collinear_points, random)], 0)
    mark = scattered_points[:1]
    wrong_tie = TiePoints((0, 1), (mark + 1, poses[1].to_body_frame(mark)), 0.1, "the mark 'B'")
    with pytest.raises(InputError, match=r"the mark 'B' is 1\.7\d mm off"):
        adjust_poses(names[:2], [good_tie, wrong_tie], 0)
    with pytest.raises(InputError, match="direction of rig 1 is known only to"):
        adjust_poses(names[:2], [make_tie(poses, (0, 1), scattered_points / 100, random, 0.1)], 0)
