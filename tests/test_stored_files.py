"""Files that the release at commit abd109b wrote. Never regenerate them: users have files like these.

| In tests/stored | Written by |
|---|---|
| plan-1 | `rtdic plan rig.toml` |
| state-1-rigs | `rtdic run rig.toml`, with `rtdic rezero` at frame 20, stopped after frame 31 |
| registers-1 | `rtdic registers rig.toml` |
| calibration-1.json | `rtdic calibrate`, on 8 simulated pairs of the rig in tests/cli/test_calibrate.py |
| export-1.h5.gz | `rtdic export version-2.mcap export-1.h5`, then gzip |
"""

import gzip
import io
import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import rtdic
from rtdic.config.loading import load_config
from rtdic.pipeline.state.files import load_state
from rtdic.simulation.scene import create_stereo_rig
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows.plan_file import load_subset_sizes
from tests.support import compute_rms, run_command

STORED = Path(__file__).parent / "stored"


def test_a_plan_of_version_1_gives_a_run_its_subset_sizes(tmp_path):
    directory = shutil.copytree(STORED / "plan-1", tmp_path / "rig")
    document = json.loads((directory / "rig.plan.json").read_text())
    assert list(document) == ["rtdic_plan", "settings", "points", "sizes"]
    config = load_config(directory / "rig.toml")
    sizes = load_subset_sizes(config, (192, 256), np.array(document["points"]))
    assert sizes.tolist() == document["sizes"] and sizes[:7].tolist() == [19, 23, 19, 23, 21, 23, 27]

    result = run_command("run", directory / "rig.toml", "--frames", 3, "--out", tmp_path / "run.mcap")
    assert result.returncode == 0 and "Using the subset sizes" in result.stdout, result.stderr
    *_, field = rtdic.read(tmp_path / "run.mcap")
    assert field.points.tolist() == document["points"] and field.valid.all()
    simulation = SimulatedTest(config.source)
    expected = simulation.scene.compute_ground_truth(field.points, simulation.compute_load(2))[1]
    assert compute_rms(field.displacement - expected) < 0.01


def test_a_saved_state_of_several_rigs_loads_completely():
    topics = load_state(STORED / "state-1-rigs" / "rig.state", pytest.fail)
    assert topics["plan"]["grounds"]["rigs"] == ["a", "b"]
    assert topics["zero"]["frame"] == 20 and topics["zero"]["displacement"].shape == (2 * 171, 3)
    assert (topics["progress"]["frame"], topics["progress"]["measured"]) == (31, 32)
    assert topics["alarms"] == {"states": {"long": [1, 1, None]}}
    for index, rig_id in enumerate(topics["plan"]["rigs"]):
        assert topics[f"rig{index}"]["plan"]["id"] == rig_id
        assert topics[f"rig{index}"]["points-0-171"]


def test_a_register_map_of_version_1_keeps_its_addresses_when_a_gauge_is_added(tmp_path):
    directory = shutil.copytree(STORED / "registers-1", tmp_path / "rig")
    blocks = [
        {"address": 20, "alarm": ["long"]},
        {"address": 22, "signal": ["length", "length"]},
        {"address": 30, "signal": ["length", "elongation"]},
        {"address": 38, "signal": ["length", "strain"]},
    ]
    map_path = directory / "rig.registers.json"
    assert json.loads(map_path.read_text()) == {"rtdic_registers": 1, "blocks": blocks, "end": 46}
    rig_path = directory / "rig.toml"
    rig_path.write_text('gauges.added = {kind = "point", at = [80, 64]}\n' + rig_path.read_text())

    result = run_command("registers", rig_path)
    assert result.returncode == 0, result.stderr
    for row in (
        r"21 +uint16 +alarm: long: tag +Always 27441",
        r"22 +float32 +length: length: value +mm",
        r"36 +uint16 +length: elongation: tag +Always 5485",
        r"38 +float32 +length: strain: value",
        r"44 +uint16 +length: strain: tag +Always 29642",
        r"46 +float32 +added: ",
    ):
        assert re.search(f"^{row}", result.stdout, re.MULTILINE), row
    assert json.loads(map_path.read_text())["blocks"][:4] == blocks


def test_a_calibration_of_version_1_loads_completely():
    document = json.loads((STORED / "calibration-1.json").read_text())
    calibration = rtdic.load_calibration(STORED / "calibration-1.json")
    assert (document["rtdic_version"], document["units"]) == (1, "mm")
    assert list(calibration.image_size) == document["image_size_wh"] == [400, 300]
    np.testing.assert_allclose(calibration.rotation, document["R"], atol=1e-12)
    np.testing.assert_array_equal(calibration.translation, document["T"])
    for number, camera in enumerate((calibration.camera1, calibration.camera2), 1):
        np.testing.assert_array_equal(camera.matrix, document[f"K{number}"])
        np.testing.assert_array_equal(np.trim_zeros(camera.distortion, "b"), document[f"dist{number}"])
    points = np.array([(-30.0, 10, 290), (30, -10, 310)])
    pixels = create_stereo_rig((400, 300), field=150, distance=300).project(points)
    measured = calibration.triangulate(*pixels).position
    assert np.linalg.norm(measured[0] - measured[1]) == pytest.approx(np.sqrt(4400), abs=0.03)


HDF5_DATASETS = {
    "": "points",
    "events/": "details severity text time type",
    "fields/": "displacement dropped frame major minor pixels sigma skew source status strain strain_sigma "
    "time von_mises zero zncc",
    "gauges/length/": "elongation elongation_sigma length length_sigma status strain strain_sigma",
    "readings/": "dropped frame time zero",
    "zeros/": "first_field frame position",
}


def test_an_export_has_every_dataset_of_an_hdf5_export_of_version_1(tmp_path):
    result = run_command("export", STORED / "version-2.mcap", tmp_path / "new.h5")
    assert result.returncode == 0, result.stderr
    content = io.BytesIO(gzip.decompress((STORED / "export-1.h5.gz").read_bytes()))
    paths = {group + name for group, names in HDF5_DATASETS.items() for name in names.split()}
    with h5py.File(content) as old, h5py.File(tmp_path / "new.h5") as new:
        stored_paths = []
        old.visit(stored_paths.append)
        assert {path for path in stored_paths if isinstance(old[path], h5py.Dataset)} == paths
        assert (old.attrs["rtdic_export"], old.attrs["unit"]) == (1, "mm")
        for name, value in old.attrs.items():
            assert new.attrs[name] == value, name
        for path in paths:
            assert new[path].dtype == old[path].dtype, path
            if old[path].dtype.kind == "f":
                np.testing.assert_allclose(new[path][:], old[path][:], rtol=1e-6, err_msg=path)
            else:
                np.testing.assert_array_equal(new[path][:], old[path][:], err_msg=path)
            for name, value in old[path].attrs.items():
                if name == "codes":  # a later release may add a status
                    assert json.loads(value).items() <= json.loads(new[path].attrs[name]).items()
                else:
                    np.testing.assert_array_equal(new[path].attrs[name], value, err_msg=path)
