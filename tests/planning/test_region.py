import cv2
import numpy as np
import pytest

import rtdic
from rtdic.simulation.scene import Scene, Surface, create_stereo_rig
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.sources.images import read_mask
from tests.support import render_image_pair

SHAPE = (300, 400)
MASK = rtdic.region(SHAPE, [(30, 40), (370, 30), (360, 270), (40, 260)], holes=[(200, 150, 45)])


def test_rectangles_are_inclusive_and_holes_are_cut():
    assert rtdic.region((20, 20), (2, 3, 11, 7), [(4, 4, 5, 5)]).sum() == 50 - 4
    assert (~rtdic.region(SHAPE, holes=[(200, 150, 45)])).sum() == pytest.approx(np.pi * 45.5**2, rel=0.01)


@pytest.mark.parametrize("outline", [(1, 2), (1, 2, -3), [(1, 2), (3, 4)], (0, 0, np.nan, 4), "round"])
def test_invalid_shapes_are_rejected(outline):
    with pytest.raises(rtdic.InputError, match="A shape is"):
        rtdic.region(SHAPE, outline)


@pytest.mark.parametrize(
    ("radius", "contrast", "noise"), [(2.25, 215, 2), (1.5, 215, 2), (4.5, 215, 2), (2.25, 50, 8)]
)
@pytest.mark.parametrize("background", [0.0, 0.5])
def test_the_pattern_is_detected(random, radius, contrast, noise, background):
    cover = Speckle(SHAPE, radius).cover()
    detected = rtdic.find_region(photograph(np.where(MASK, cover, background), random, noise, contrast))
    distance = [cv2.distanceTransform(part.view(np.uint8), cv2.DIST_L2, 5) for part in (MASK, ~MASK)]
    assert detected[distance[0] > 10].mean() > 0.995 and detected[distance[1] > 3].mean() < 0.002
    assert rtdic.find_region(photograph(cover, random, noise, contrast))[15:-15, 15:-15].all()


def test_trimmed_subsets_reach_a_hole_with_a_pattern_behind_it(random):
    front = Speckle(SHAPE)
    back = Speckle(SHAPE, seed=1).cover()
    points = rtdic.grid(SHAPE, 4)
    reference = photograph(np.where(MASK, front.cover(), back), random)
    image = photograph(np.where(np.roll(MASK, (3, 2), (0, 1)), front.cover(shift=(2, 3)), back), random)
    match = rtdic.Tracker(reference, points, mask=MASK).track(image)
    is_in_mask = MASK[*points.T[::-1].astype(int)]
    assert match.valid[is_in_mask].mean() > 0.995 and np.all(
        match.status[~is_in_mask] == rtdic.Status.OUTSIDE_REGION
    )
    assert np.nanmax(np.abs(match.displacement - (2, 3)) / match.sigma) < 6


def test_a_subset_excludes_pixels_across_a_slit(random):
    speckle = Speckle(SHAPE)
    y = np.indices(SHAPE)[0]
    points = [(x, row) for row in (147, 153) for x in range(50, 350, 20)]
    tracker = rtdic.Tracker(photograph(speckle.cover(), random), points, mask=np.abs(y - 150) > 1)
    match = tracker.track(photograph(np.where(y > 150, speckle.cover(shift=(4, 0)), speckle.cover()), random))
    np.testing.assert_allclose(match.displacement, [(0, 0)] * 15 + [(4, 0)] * 15, atol=0.05)


def test_the_mask_also_applies_to_camera_2(random):
    def make_plate(depth, speed, outline=None):
        return Surface(
            lambda s, t, load: np.stack([s + speed * load, t, depth + 0 * s], -1), (130, 100), outline
        )

    scene = Scene(
        create_stereo_rig(SHAPE[::-1]),
        [make_plate(400, 1, lambda s, t: np.hypot(s, t) - 12), make_plate(410, 0)],
        1.0,
    )
    pixels = np.indices(SHAPE)[::-1].reshape(2, -1).T
    mask = cv2.erode(
        (scene.compute_ground_truth(pixels, 0)[0][:, 2] < 405).reshape(SHAPE).view(np.uint8), np.ones((3, 3))
    )
    points = rtdic.grid(SHAPE, 5, (130, 80, 270, 220), mask)
    field = rtdic.StereoTracker(*render_image_pair(scene, 0, random), scene.rig, points, mask=mask).track(
        *render_image_pair(scene, 0.8, random)
    )
    assert field.valid.mean() > 0.99 and np.nanmax(np.abs(field.displacement - (0.8, 0, 0)) / field.sigma) < 6


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("ones.png", [MASK]),
        ("blue.bmp", [3 * MASK, 0 * MASK, 0 * MASK]),
        ("white on transparent.png", [MASK * 0 + 255] * 3 + [255 * MASK]),
        ("black on transparent.png", [MASK * 0] * 3 + [255 * MASK]),
        ("lossy.JPG", [255 * MASK]),
    ],
)
def test_masks_are_read_from_common_image_encodings(tmp_path, name, layers):
    cv2.imwrite(tmp_path / name, np.dstack(layers).astype(np.uint8))
    np.testing.assert_array_equal(read_mask(tmp_path / name), MASK)
