import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import erf

import rtdic
from rtdic.simulation.speckle import Speckle, photograph


def render_edges(degrees, is_periodic, shift=0.0):
    """Return an image of one edge or of parallel edges, with speckle in the top rows, and their direction."""
    y, x = np.mgrid[:240, :200] - np.array([160.0, 100.0])[:, None, None]
    direction = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    distance = y * direction[0] - x * direction[1]
    cover = 0.5 + 0.35 * erf(3 * np.sin(distance / 3) if is_periodic else distance)
    cover[:60] = Speckle((60, 200)).cover(shift=shift * direction)
    return cover, direction


@pytest.mark.parametrize("noise", [0.5, 2, 8])
@pytest.mark.parametrize(
    ("degrees", "is_periodic"), [(0, False), (7, False), (45, False), (90, True), (30, True)]
)
def test_an_edge_is_not_selected_and_is_invalid_or_uncertain_along_its_direction(
    degrees, is_periodic, noise, random
):
    cover, direction = render_edges(degrees, is_periodic)
    reference = photograph(cover, random, noise)
    assert rtdic.pick_points(reference, 60)[:, 1].max() < 60 + 15
    points = np.rint((100, 160) + np.outer(np.arange(-50, 51, 10), direction))
    match = rtdic.Tracker(reference, points, 31, 1).track(
        photograph(render_edges(degrees, is_periodic, 0.6)[0], random, noise)
    )
    assert np.all(~match.valid | (np.sqrt(direction @ match.covariance @ direction) > 0.2))


@pytest.mark.parametrize(("noise", "quality"), [(2, 90), (8, 60)])
def test_compressed_noise_is_not_detected_as_texture(noise, quality, random):
    image = photograph(render_edges(7, False)[0], random, noise)
    _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))
    assert rtdic.pick_points(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), 60)[:, 1].max() < 60 + 15


def test_points_are_spread_sorted_and_trackable(random):
    speckle = Speckle((300, 400))
    image = photograph(speckle.cover(), random)
    points = rtdic.pick_points(image, 40)
    assert points.shape == (40, 2) and np.all(np.diff(points[:, 1]) >= 0)
    assert pdist(points).min() > 25
    assert cdist(rtdic.grid(image.shape), points).min(axis=1).max() < 65
    assert (
        rtdic.Tracker(image, points, 31, 1)
        .track(photograph(speckle.cover(shift=(0.3, 0)), random))
        .valid.all()
    )


def test_better_texture_is_preferred(random):
    cover = Speckle((200, 400)).cover()
    cover[:, :300] = 0.5 + 0.15 * (cover[:, :300] - 0.5)
    assert rtdic.pick_points(photograph(cover, random), 1)[0, 0] > 300


def test_points_are_inside_the_roi_and_subsets_inside_the_mask(random):
    image = photograph(Speckle((300, 400)).cover(), random, bits=12)
    mask = rtdic.region(image.shape, (100, 0, 399, 299))
    points = rtdic.pick_points(image, 500, mask=mask, roi=(0, 50, 250, 120), subset=21)
    assert 30 < len(points) < 500
    assert np.all((points >= (110, 50)) & (points <= (250, 120)))


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (10, {}, "texture that fixes both"),
        (10, {"subset": 151}, "texture that fixes both"),
        (0, {}, "number of points"),
        (10, {"subset": 30}, "odd size"),
        (10, {"noise": -1}, "grey levels"),
        (10, {"roi": (0, 0, 500, 50)}, "does not fit"),
        (10, {"mask": np.ones((5, 5))}, "The mask is"),
    ],
)
def test_a_textureless_image_and_invalid_arguments_are_rejected(count, options, message, random):
    with pytest.raises(rtdic.InputError, match=message):
        rtdic.pick_points(photograph(np.full((100, 120), 0.5), random), count, **options)
