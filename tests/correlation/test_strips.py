"""Tracking in strips of images, where a job pauses until its caller supplies a whole image."""

import numpy as np
import pytest

import rtdic
from rtdic.correlation.rows import Rows
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.tracking.tracker import TrackingJob

SPECKLE = Speckle((240, 200))
POINTS = rtdic.grid(SPECKLE.shape, 20, (60, 60, 140, 100))


def cut_predicted_strip(tracker, image):
    start, stop = tracker.predict_row_range()
    return Rows(image[start:stop], start)


@pytest.mark.parametrize("jumping_views", [[], [0], [1], [0, 1]])
def test_job_requests_the_whole_image_once_for_each_view_that_leaves_its_strip(random, jumping_views):
    reference = photograph(SPECKLE.cover(), random)
    trackers = [rtdic.Tracker(reference, POINTS, 25, 1) for _ in range(2)]
    shifts = [(0.3, 90 if view in jumping_views else 0.6) for view in range(2)]
    images = [photograph(SPECKLE.cover(shift=shift), random) for shift in shifts]
    strips = [cut_predicted_strip(tracker, image) for tracker, image in zip(trackers, images, strict=True)]

    job = TrackingJob(trackers, strips, None)
    requested_views = []
    while job.matches is None:
        requested_views.append(job.needed_view)
        job.supply_image(images[job.needed_view])

    assert requested_views == jumping_views
    for match, image in zip(job.matches, images, strict=True):
        expected = rtdic.Tracker(reference, POINTS, 25, 1).track(image)
        assert match.valid.all()
        np.testing.assert_allclose(match.displacement, expected.displacement, atol=2e-4)


def test_track_rejects_a_strip_that_lacks_needed_rows(random):
    tracker = rtdic.Tracker(photograph(SPECKLE.cover(), random), POINTS, 25, 1)
    image = photograph(SPECKLE.cover(shift=(0, 90)), random)
    with pytest.raises(rtdic.InputError, match=r"images\[0\] is a strip"):
        tracker.track(cut_predicted_strip(tracker, image))
