"""The figures of a gauge's `region` and `also` in a config with several rigs."""

import pytest

from rtdic import InputError
from rtdic.config.loading import make_config

BOX = [1, 2, 30, 40]
CIRCLE = [50, 60, 7]
TRIANGLE = [[1, 2], [9, 2], [1, 9]]
AREA = {"kind": "area", "quantity": "u"}


def load_figures(gauge):
    """Return the rig index and the coordinates of each figure of `gauge`."""
    document = {
        "source": {"kind": "cameras", "frame_rate": 5},
        "geometry": {"calibration": "calibration.json"},
        "rigs": {"a": {"source": {"left": 1, "right": 2}}, "b": {"source": {"left": 3, "right": 4}}},
        "gauges": {"wall": gauge},
    }
    settings = make_config(document).gauges["wall"]
    return [(figure.rig_index, figure.coordinates) for figure in (settings.region, *settings.also)]


@pytest.mark.parametrize("kind", [AREA, {"kind": "pose"}])
@pytest.mark.parametrize(
    ("region", "also", "expected"),
    [
        ({"a": BOX, "b": BOX}, {"b": [CIRCLE, TRIANGLE]}, [(0, BOX), (1, BOX), (1, CIRCLE), (1, TRIANGLE)]),
        ({"b": BOX}, {"b": [CIRCLE], "a": [TRIANGLE]}, [(1, BOX), (1, CIRCLE), (0, TRIANGLE)]),
        ({"a": BOX}, [CIRCLE], [(0, BOX), (0, CIRCLE)]),
        ({"a": BOX, "b": CIRCLE}, [], [(0, BOX), (1, CIRCLE)]),
    ],
)
def test_every_figure_is_kept_in_its_rig(kind, region, also, expected):
    assert load_figures(kind | {"region": region, "also": also}) == expected


@pytest.mark.parametrize(
    ("region", "also", "message"),
    [
        ({"a": BOX, "b": BOX}, [CIRCLE], "must name the rig"),
        ({"b": BOX}, [CIRCLE], "must name the rig"),
        ({"a": BOX}, 5, "must name the rig"),
        ({"a": BOX}, {"b": CIRCLE}, "must name the rig"),
        ({"a": BOX}, {"b": 5}, "must name the rig"),
        ({"a": BOX}, {"b": TRIANGLE}, r"must be \[x0, y0, x1, y1\]"),
        ({"a": BOX}, {"c": [CIRCLE]}, "names the rig 'c'"),
        ({"a": BOX}, [[20050, 60, 7]], "lies outside its rig's image"),
    ],
)
def test_an_ambiguous_or_malformed_also_is_rejected(region, also, message):
    with pytest.raises(InputError, match=rf"(?i)gauges\.wall\.also.*{message}"):
        load_figures(AREA | {"region": region, "also": also})
