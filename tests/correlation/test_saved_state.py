"""The arrays in the `points-A-B` files of saved state 1."""

from pathlib import Path

import numpy as np

import rtdic
from rtdic.messaging.messages import deserialize_message
from rtdic.simulation.speckle import Speckle, photograph

STORED_PATH = Path(__file__).parents[1] / "stored/state-1/rig.state/points-0-20.rtdic"
CHECKSUM_BYTES = 4
ARRAY_FORMATS = {  # the dtype, and the shape after the first axis
    "warp": ("float32", (2, 6)),
    "order": ("uint8", ()),
    "level": ("float32", ()),
    "renewed": ("int64", ()),
    "since": ("float64", ()),
    "centre": ("int32", (2,)),
    "link": ("float64", (2, 3)),
    "link_covariance": ("float32", (3,)),
    "link_systematic": ("float32", ()),
    "side": ("int64", ()),
    "pixels": ("uint8", ()),
}
SPECKLE = Speckle((128, 160))
POINTS = np.array([(x, y) for y in range(40, 104, 16) for x in range(40, 120, 16)])


def get_array_formats(state):
    return {key: (array.dtype.name, array.shape[1:]) for key, array in state.items()}


def test_state_with_later_references_has_the_stored_format_and_is_restored_exactly(random):
    reference = photograph(SPECKLE.cover(), random)
    tracker = rtdic.Tracker(reference, POINTS, 25, references="every-frame")
    tracker.track(photograph(SPECKLE.cover(shift=(1.3, 0.4)), random))
    state = tracker.export_state(slice(0, len(POINTS)))
    assert get_array_formats(state) == ARRAY_FORMATS
    assert len(state["renewed"]) > len(POINTS) / 2

    restored_tracker = rtdic.Tracker(reference, POINTS, 25, references="every-frame")
    restored_tracker.restore_state(state)
    np.testing.assert_equal(restored_tracker.export_state(slice(0, len(POINTS))), state)


def test_stored_state_of_version_1_is_restored_exactly(random):
    values = deserialize_message(STORED_PATH.read_bytes()[CHECKSUM_BYTES:]).values
    state = {key.removeprefix("0/"): value for key, value in values.items() if key.startswith("0/")}
    assert get_array_formats(state) == ARRAY_FORMATS
    assert state["warp"].any()

    tracker = rtdic.Tracker(photograph(SPECKLE.cover(), random), POINTS, 25, 2)
    tracker.restore_state(state)
    np.testing.assert_equal(tracker.export_state(slice(0, len(POINTS))), state)
