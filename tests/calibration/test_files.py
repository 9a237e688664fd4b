import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rtdic
from rtdic.calibration.files import read_document, save_calibration
from rtdic.simulation.scene import create_stereo_rig
from tests.support import make_calibration_json

RIG = create_stereo_rig((640, 480))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_loader_accepts_encodings_units_and_nested_vectors(tmp_path, encoding):
    path = tmp_path / "étalonnage.json"
    changes = {
        "T": (RIG.translation[:, None] / 1000).tolist(),
        "units": "m",
        "dist1": [[0.1, 0, 0, 0]],
        "by": "é",
    }
    path.write_text(make_calibration_json(RIG, R=RIG.rotation.round(6).tolist(), **changes), encoding)
    rig = rtdic.load_calibration(path)
    np.testing.assert_allclose(rig.translation, RIG.translation)
    np.testing.assert_allclose(rig.rotation @ rig.rotation.T, np.eye(3), atol=1e-14)
    assert (rig.camera1.distortion[0], rig.camera2.matrix[0, 1], rig.image_size) == (0.1, -0.4, (640, 480))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<xml/>", "not a calibration"),
        (make_calibration_json(RIG)[:-1], "not valid JSON"),
        (make_calibration_json(RIG, units=None), "no 'units'"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "JSON object"),
        ('{"rtdic_version": 1, "units": "mm"}', "has no 'K1'"),
        (make_calibration_json(RIG, units="furlong"), "units must be"),
        (make_calibration_json(RIG, R=np.diag([1, 1, -1]).tolist()), "not a rotation"),
        (make_calibration_json(RIG, T=[0, 0, 0]), "T is zero"),
        (make_calibration_json(RIG, K2=[1, 2]), "K2 must be 3 x 3"),
        (make_calibration_json(RIG, rtdic_version=2), "version is 2"),
        (make_calibration_json(RIG)[:-1] + ', "T": [1, 2, 3]}', "'T' twice"),
        (make_calibration_json(RIG, image_size_wh=[640.5, 480]), "whole pixels"),
    ],
    ids=range(13),
)
def test_invalid_file_error_names_the_file_and_reason(tmp_path, text, message):
    (tmp_path / "rig.json").write_text(text)
    with pytest.raises(rtdic.CalibrationError, match=f"rig.json.*{message}"):
        rtdic.load_calibration(tmp_path / "rig.json")


invalid_values = st.recursive(
    st.none() | st.text(max_size=3) | st.floats() | st.integers(-(10**400), 10**400), st.lists
)


@given(key=st.sampled_from(["K1", "K2", "R", "units"]), value=invalid_values)
def test_invalid_value_error_names_the_key(tmp_path_factory, key, value):
    path = tmp_path_factory.mktemp("junk") / "rig.json"
    path.write_text(make_calibration_json(RIG, **{key: [value]}))
    with pytest.raises(rtdic.CalibrationError, match=key):
        rtdic.load_calibration(path)


@pytest.mark.parametrize(("last", "length"), [(0, 4), (4, 5), (5, 8), (11, 12), (12, 14)])
def test_saved_rig_round_trips_exactly(tmp_path, last, length):
    rig = replace(RIG, camera2=rtdic.Camera(RIG.camera2.matrix, np.eye(14)[last] / 30))
    save_calibration(tmp_path / "rig.json", rig, {"sensor": {"offset": np.array([8, 4])}, "units": "m"})
    document = read_document(tmp_path / "rig.json")
    loaded = rtdic.load_calibration(tmp_path / "rig.json")
    assert (document["rtdic_version"], len(document["dist2"])) == (1, length)
    assert document["sensor"] == {"offset": [8, 4]}
    np.testing.assert_array_equal(loaded.camera2.distortion, rig.camera2.distortion)
    np.testing.assert_array_equal(loaded.translation, rig.translation)
    assert loaded.image_size == rig.image_size


def test_saved_plane_round_trips(tmp_path):
    save_calibration(tmp_path / "plane.json", rtdic.Plane(RIG.camera1, RIG.rotation, [1, 2, 300]))
    plane = rtdic.load_plane(tmp_path / "plane.json")
    np.testing.assert_allclose(plane.rotation, RIG.rotation, atol=1e-14)
    assert (plane.translation.tolist(), plane.image_size) == ([1, 2, 300], None)


def test_failed_save_leaves_no_temporary_file(tmp_path):
    (tmp_path / "rig.json").mkdir()
    with pytest.raises(rtdic.CalibrationError, match=r"Cannot write.*rig\.json"):
        save_calibration(tmp_path / "rig.json", RIG)
    assert [path.name for path in tmp_path.iterdir()] == ["rig.json"]


def test_additional_keys_do_not_change_the_detected_format(tmp_path):
    others = {"D1": [1, 2], "camera_matrix": [], "projection_matrix": [], "cam0": {"camera_model": "ds"}}
    (tmp_path / "rig.json").write_text(make_calibration_json(RIG, **others))
    assert read_document(tmp_path / "rig.json") == json.loads(make_calibration_json(RIG, **others))
    with pytest.raises(rtdic.CalibrationError, match="is in mm, but"):
        rtdic.load_calibration(tmp_path / "rig.json", units="m")


@pytest.mark.parametrize(
    ("geometry", "keys"),
    [
        (RIG, "rtdic_version units R T image_size_wh K1 dist1 K2 dist2"),
        (
            rtdic.Plane(RIG.camera1, RIG.rotation, [1, 2, 300]),
            "rtdic_version units plane_R plane_T image_size_wh K1 dist1",
        ),
        (RIG.camera1, "rtdic_version units K1 dist1"),
    ],
    ids=["rig", "plane", "lens"],
)
def test_saved_keys_are_those_of_version_1(tmp_path, geometry, keys):
    save_calibration(tmp_path / "saved.json", geometry)
    assert list(json.loads((tmp_path / "saved.json").read_text())) == keys.split()
