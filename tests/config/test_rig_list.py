"""The list of rigs and views that every config gives."""

from pathlib import Path

import pytest

from rtdic.config.loading import make_config
from rtdic.config.settings import View


@pytest.mark.parametrize(
    ("source", "view_count"), [({"kind": "simulator"}, 2), ({"kind": "files", "left": "images"}, 1)]
)
def test_a_config_without_a_rigs_section_has_one_unnamed_rig(source, view_count):
    config = make_config({"source": source})
    (rig,) = config.rig_list
    assert (rig.index, rig.name, rig.marks, config.is_stitched) == (0, None, {}, False)
    assert rig.config is config
    assert rig.views == [View(index, None, None) for index in range(view_count)]
    assert rig.prefix_with_name("No frame.") == "No frame."


def test_each_named_rig_has_its_index_settings_and_views():
    document = {
        "source": {"kind": "cameras", "frame_rate": 5},
        "geometry": {"calibration": "calibration.json"},
        "pipeline": {"workers": 6},
        "stitching": {"board": "dots:14x10:7"},
        "rigs": {
            "north": {"source": {"left": 1, "right": 2}, "marks": {"A": [5, 6]}, "workers": 1},
            "east": {"source": {"left": 3, "right": 4}, "roi": [1, 2, 30, 40], "target": ["l.png", "r.png"]},
        },
    }
    north, east = make_config(document, Path("rig.toml")).rig_list
    assert (north.index, north.name, north.marks) == (0, "north", {"A": (5, 6)})
    assert (east.index, east.name, east.marks) == (1, "east", {})
    assert east.views == [View(0, "3", Path("l.png")), View(1, "4", Path("r.png"))]
    assert [rig.config.pipeline.workers for rig in (north, east)] == [1, 3]
    assert [rig.config.grid.roi for rig in (north, east)] == [None, [1, 2, 30, 40]]
    assert east.config.planning.file == Path("rig.plan-2.json")
    assert east.prefix_with_name("No frame.") == "Rig 'east': No frame."
