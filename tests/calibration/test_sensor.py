import json
from dataclasses import replace

import numpy as np
import pytest

from rtdic.calibration.sensor import Window, adapt_to_windows
from rtdic.errors import CalibrationError
from rtdic.simulation.scene import create_stereo_rig

RIG = create_stereo_rig((1600, 1200))
FULL_WINDOWS = [Window(serial, (0, 0), (1600, 1200), (1600, 1200)) for serial in "LR"]
POINTS = np.array([[0.0, 0, 400], [20, -12, 410], [-30, 25, 390]])


def create_windows(**changes):
    return [replace(window, **changes) for window in FULL_WINDOWS]


def to_stored(sensor_windows):
    return json.loads(json.dumps([window.to_json() for window in sensor_windows]))


@pytest.mark.parametrize("recorded", [None, to_stored(FULL_WINDOWS)])
def test_calibration_is_adapted_to_crop_and_binning(recorded):
    current = create_windows(offset=(100, 40), size=(400, 300), full=(800, 600), binning=(2, 2))
    adapted = adapt_to_windows(RIG, recorded, current)
    # Binned pixel 0 joins pixels 0 and 1, so its centre is at 0.5.
    np.testing.assert_allclose(adapted.project(POINTS), (np.array(RIG.project(POINTS)) - 0.5) / 2 - (100, 40))
    assert adapted.image_size == (400, 300)
    np.testing.assert_allclose(
        adapt_to_windows(adapted, to_stored(current), FULL_WINDOWS).project(POINTS), RIG.project(POINTS)
    )


@pytest.mark.parametrize(
    ("size", "recorded", "current", "message"),
    [
        (
            (800, 600),
            None,
            create_windows(offset=(8, 0), size=(800, 600)),
            "does not say where on the sensor",
        ),
        (None, None, create_windows(size=(800, 600)), "unknown size"),
        (None, None, create_windows(size=(800, 600), full=(800, 600), binning=(2, 2)), "unknown size"),
        ((1600, 1200), to_stored(FULL_WINDOWS), FULL_WINDOWS[::-1], "left and right swapped"),
        ((1600, 1200), to_stored(FULL_WINDOWS), create_windows(reverse=(1, 0)), "flipped"),
        ((1600, 1200), None, create_windows(size=(800, 600), reverse=(1, 0)), "flipped"),
        ((1600, 1200), to_stored(FULL_WINDOWS), create_windows(binning=(2, 2), mosaic=True), "binned mosaic"),
        ((1600, 1200), [{"serial": "L"}, 4], FULL_WINDOWS, "damaged"),
        (
            (1600, 1200),
            [values | {"shear": 1} for values in to_stored(FULL_WINDOWS)],
            FULL_WINDOWS,
            "damaged",
        ),
        ((1600, 1200), to_stored(FULL_WINDOWS[:1]), FULL_WINDOWS, "damaged"),
    ],
)
def test_unadaptable_window_is_rejected(size, recorded, current, message):
    with pytest.raises(CalibrationError, match=message):
        adapt_to_windows(replace(RIG, image_size=size), recorded, current)


def test_stored_keys_are_those_of_version_1():
    window = Window("L", (1, 2), (3, 4), (5, 6), (7, 8), (9, 10), (0, 1), True)
    expected = {
        "serial": "L",
        "offset": [1, 2],
        "size": [3, 4],
        "full": [5, 6],
        "binning": [7, 8],
        "decimation": [9, 10],
        "reverse": [0, 1],
        "mosaic": True,
    }
    assert to_stored([window]) == [expected]
    assert Window.from_json(expected) == window


def test_optional_stored_keys_have_defaults():
    stored = {"serial": "L", "offset": [0, 0], "size": [1600, 1200], "full": [1600, 1200]}
    assert Window.from_json(stored) == FULL_WINDOWS[0]
