"""The literal keys and values in which recordings, saved states and plan files store settings."""

import json
from pathlib import Path

import numpy as np
import pytest

from rtdic import InputError
from rtdic.config.loading import make_config
from rtdic.workflows import stored_plans
from rtdic.workflows.plan_file import save_subset_sizes
from rtdic.workflows.required_points import list_rig_pinned_points
from rtdic.workflows.rig_plan import RigPlan
from rtdic.workflows.rig_source import RigSource
from rtdic.workflows.stored_plans import get_registration_settings

CAMERAS = {"kind": "cameras", "frame_rate": 5}
TWO_RIGS = {
    "source": CAMERAS,
    "geometry": {"calibration": "calibration.json"},
    "rigs": {
        "a": {"source": {"left": 1, "right": 2}, "marks": {"M": [5, 6]}},
        "b": {"source": {"left": 3, "right": 4}, "target": ["images/l.png", "images/r.png"]},
    },
    "stitching": {"board": "dots:14x10:7", "survey": {"M": [1, 2, 3]}},
    "grid": {"gauges_only": True},
    "gauges": {
        "point": {"kind": "point", "at": {"b": [400.1, 7]}},
        "span": {"kind": "extensometer", "start": {"a": [1, 2]}, "end": {"b": [3, 4]}},
        "wall": {"kind": "area", "region": {"b": [1, 2, 30, 40], "a": [5, 6, 7]}, "quantity": "u"},
        "grip": {"kind": "pose", "region": {"b": [[1, 2], [9.5, 2], [1, 9]]}},
    },
    "output": {
        "frame": [{"a": [1, 2]}, {"b": [3, 4]}, {"a": [5, 6]}],
        "remove_rigid_motion": {"b": [5, 6, 7]},
    },
    "thermal": {
        "source": {"kind": "files", "left": "thermal"},
        "scale": 0.1,
        "offset": 0,
        "calibration": "lens.json",
        "pairs": [[{"b": [1, 2]}, [3, 4]]],
    },
}
STORED_GAUGES = {
    "point": {"kind": "point", "at": [20400.1, 7.0]},
    "span": {"kind": "extensometer", "start": [1.0, 2.0], "end": [20003.0, 4.0]},
    "wall": {
        "kind": "area",
        "region": [20001, 2, 20030, 40],
        "also": [[5, 6, 7]],
        "quantity": "u",
        "coverage": 0.9,
    },
    "grip": {"kind": "pose", "region": [[20001, 2], [20009.5, 2], [20001, 9]], "also": [], "coverage": 0.5},
}
STORED_REGION = {"outline": None, "holes": [], "mask": None, "from_pattern": None}
STORED_CORRELATION = {
    "subset": "auto",
    "order": "auto",
    "shape": "square",
    "references": "incremental",
    "prefilter": 0.0,
}
SENSOR_KEYS = "exposure_us gain pixel_format binning sensor_region nodes"
CHANNEL_KEYS = "unit scale offset max_age kind"
RECORDED_KEYS = {
    "": "source rigs stitching thermal cluster geometry grid region steadying groups correlation planning "
    "strain output gauges channels alarms health modbus opcua mqtt metrics dashboard state log pipeline "
    "stream recording",
    "source": f"{SENSOR_KEYS} kind left right producers trigger frame_rate trigger_line output_line "
    "max_skew_ms camera1 camera2",
    "source.camera1": SENSOR_KEYS,
    "rigs.a": "source geometry region steadying roi marks target host workers",
    "stitching": "board survey survey_error",
    "thermal": "source scale offset noise max_age calibration focal_mm pixel_um pairs target host",
    "thermal.source": "kind left right pacing frame_rate",
    "cluster": "host head_port cameras port",
    "geometry": "calibration second_file units same_region scale focal_mm pixel_um target_thickness",
    "grid": "step roi gauges_only natural",
    "region": "outline holes mask from_pattern",
    "steadying": "fixed self_check",
    "correlation": "subset order shape references prefilter",
    "planning": "target_px target_um static_frames noise model file",
    "strain": "enabled window measure",
    "output": "frame remove_rigid_motion",
    "gauges.mode": "kind gauge channel value window band nominal coverage",
    "channels.force": f"{CHANNEL_KEYS} host port unit_id table address type word_order interval",
    "channels.wind": f"{CHANNEL_KEYS} topic key time_key",
    "alarms.limit": "gauge channel field value kind warning trip deadband on_delay off_delay latch "
    "rate_window",
    "health": "valid_share timeout",
    "modbus": "enabled host port word_order allow_acknowledge allow_rezero file",
    "opcua": "enabled host port allow_acknowledge allow_rezero secure certificate key",
    "mqtt": "enabled host port tls ca_file certificate_file key_file prefix interval",
    "metrics": "enabled host port",
    "dashboard": "enabled host port control certificate key",
    "state": "folder",
    "log": "format",
    "pipeline": "workers frames",
    "stream": "enabled host port key allowed",
    "recording": "enabled path reserve_gb overwrite every rotate_mb rotate_minutes keep_gb keep_days frames "
    "before after ring_mb",
}


def test_the_recorded_config_has_the_released_keys():
    document = TWO_RIGS | {
        "cluster": {"host": "127.0.0.1"},
        "gauges": {"mode": {"kind": "spectrum", "channel": "force"}},
        "channels": {
            "force": {"kind": "modbus", "host": "127.0.0.1", "table": "input", "address": 0, "type": "int16"},
            "wind": {"kind": "mqtt", "topic": "wind"},
        },
        "alarms": {"limit": {"channel": "force", "trip": 1}},
    }
    document |= {section: {} for section in ("modbus", "opcua", "mqtt", "state", "recording")}
    recorded = make_config(document).model_dump(mode="json")
    for key_path, keys in RECORDED_KEYS.items():
        table = recorded
        for key in filter(None, key_path.split(".")):
            table = table[key]
        assert set(keys.split()) <= table.keys(), key_path


def test_positions_are_unshifted_in_the_config_and_stitched_when_recorded():
    config = make_config(TWO_RIGS)
    position = config.gauges["point"].at
    assert (position.rig_index, position.coordinates) == (1, (400.1, 7))
    region = config.gauges["wall"].region
    assert (region.rig_index, region.coordinates) == (1, [1, 2, 30, 40])

    recorded = config.model_dump(mode="json")
    assert json.dumps(recorded["gauges"]) == json.dumps(STORED_GAUGES)  # the text tells 1 from 1.0
    assert recorded["output"] == {"frame": [[1, 2], [20003, 4], [5, 6]], "remove_rigid_motion": [20005, 6, 7]}
    assert recorded["thermal"]["pairs"] == [[[20001, 2], [3, 4]]]


def test_pinned_points_equal_those_in_released_saved_plans():
    first_rig, second_rig = make_config(TWO_RIGS).rig_list
    first_pixels = [point.pixel.tolist() for point in list_rig_pinned_points(first_rig.config)]
    second_pixels = [point.pixel.tolist() for point in list_rig_pinned_points(second_rig.config)]
    assert first_pixels == [[1, 2], [1, 2], [5, 6], [5, 6]]
    assert second_pixels == [[20400.1 - 20000, 7], [3, 4], [3, 4], [1, 2]]


def test_the_settings_in_the_saved_state_of_two_rigs():
    config = make_config(TWO_RIGS)
    assert stored_plans.get_plan_settings(config.rig_list[1].config) == {
        "grid": {"step": 16, "roi": None, "gauges_only": True, "natural": None},
        "region": STORED_REGION,
        "correlation": STORED_CORRELATION,
        "steadying": {"fixed": []},
        "lens": {"focal_mm": None, "pixel_um": None},
        "groups": [],
        "source": {"kind": "cameras", "serials": ["3", "4"]},
        "gauges": STORED_GAUGES,
    }
    assert get_registration_settings(config) == {
        "rigs": ["a", "b"],
        "stitching": {"board": "dots:14x10:7", "survey": {"M": [1, 2, 3]}, "survey_error": 0},
        "marks": [{"M": [5, 6]}, {}],
        "targets": [[], ["l.png", "r.png"]],
    }


def test_the_settings_in_the_saved_state_of_one_camera():
    document = {
        "source": {"kind": "files", "left": "images/*.png"},
        "geometry": {"focal_mm": 35, "pixel_um": 5},
        "groups": {"beam": {"distance": 900}},
    }
    settings = stored_plans.get_plan_settings(make_config(document, Path("test/rig.toml")))
    assert settings["source"] == {
        "kind": "files",
        "left": "*.png",
        "right": None,
        "pacing": "file",
        "frame_rate": None,
    }
    assert settings["groups"] == [["beam", {"region": None, "distance": 900, "length": None}]]
    assert settings["lens"] == {"focal_mm": 35, "pixel_um": 5}
    assert settings["gauges"] is False


def test_the_keys_of_a_stored_plan_and_the_error_for_a_moved_gauge():
    document = {"source": {"kind": "simulator", "width": 160, "height": 128}, "correlation": {"subset": 21}}
    config = make_config(document)
    rig = RigSource(config)
    stored = stored_plans.serialize_plan(RigPlan(config, rig).plan)
    rig.close()
    expected_keys = "left right mask points sizes pixels2 gradient match_status epipolar_error calibration"
    assert list(stored) == expected_keys.split()
    restored = stored_plans.serialize_plan(stored_plans.deserialize_plan(stored, config))
    np.testing.assert_allclose(restored.pop("calibration")["R"], stored["calibration"]["R"], atol=1e-14)
    for key, value in restored.items():
        np.testing.assert_equal(value, stored[key], err_msg=key)

    gauge = {"kind": "extensometer", "start": [50.5, 60], "end": [100.5, 60]}
    changed_config = make_config(document | {"gauges": {"span": gauge}})
    with pytest.raises(InputError, match=r"has changed: the \w+ of gauge 'span'\. "):
        stored_plans.check_plan_is_resumable(
            stored | {"grounds": stored_plans.get_plan_settings(config)}, changed_config, rig.geometry
        )


def test_the_contents_of_a_plan_file(tmp_path):
    document = {"source": {"kind": "simulator"}, "planning": {"model": "models/error.onnx"}}
    config = make_config(document, tmp_path / "rig.toml")
    save_subset_sizes(config.planning.file, config, (128, 160), np.array([[20.0, 30.0]]), np.array([21]))
    assert json.loads((tmp_path / "rig.plan.json").read_text()) == {
        "rtdic_plan": 1,
        "settings": {
            "geometry": {
                "calibration": None,
                "second_file": None,
                "units": None,
                "same_region": False,
                "scale": None,
                "focal_mm": None,
                "pixel_um": None,
                "target_thickness": 0,
            },
            "grid": {"step": 16, "roi": None, "gauges_only": False, "natural": None},
            "region": STORED_REGION,
            "correlation": STORED_CORRELATION,
            "planning": {
                "target_px": None,
                "target_um": None,
                "static_frames": 0,
                "noise": None,
                "model": "error.onnx",
            },
            "image_size_wh": [160, 128],
        },
        "points": [[20, 30]],
        "sizes": [21],
    }
