"""Each program's file is written here from a known rig, and must read back as that rig."""

import json
import logging
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.calibration.files import read_document
from rtdic.simulation.scene import create_stereo_rig

RIG = create_stereo_rig((640, 480))
ALL_TERMS = np.array([-0.1, 0.2, 1e-3, -2e-3, 0.3, 0.04, 0.05, 0.06, 1e-4, 2e-4, 3e-4, 4e-4, 0.01, -0.02])
WORLD_POSE = Rotation.from_euler("zyx", (5, -9, 179), degrees=True).as_matrix(), np.array([-58.0, 3.0, 20.0])
RADIAL = [0, 1, 4]


def replace_distortion(rig, kept):
    mask = np.isin(range(14), kept)
    first, second = (
        rtdic.Camera(camera.matrix, ALL_TERMS * mask * scale)
        for camera, scale in ((rig.camera1, 1), (rig.camera2, 0.5))
    )
    return replace(rig, camera1=first, camera2=second)


def get_cameras(rig):
    return rig.camera1, rig.camera2


def get_lens_values(camera):
    (fx, fs, cx), (_, fy, cy), _ = camera.matrix.tolist()
    terms = ["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "t1", "t2"]
    lens = dict(zip(terms, camera.distortion.tolist(), strict=True))
    return {"cx": cx, "cy": cy, "fx": fx, "fy": fy, "fs": fs} | lens


def list_radial_values(camera):
    return [get_lens_values(camera)[name] for name in ("cx", "cy", "fx", "fy", "fs", "k1", "k2", "k3")]


def compute_euler_angles(r):
    """Of R = Rz Ry Rx, without the library that the readers use."""
    return np.degrees(
        [np.arctan2(r[2, 1], r[2, 2]), -np.arcsin(r[2, 0]), np.arctan2(r[1, 0], r[0, 0])]
    ).tolist()


def compute_world_poses(rig):
    return WORLD_POSE, (rig.rotation @ WORLD_POSE[0], rig.rotation @ WORLD_POSE[1] + rig.translation)


def join_values(values, separator=" "):
    return separator.join(map(str, values))


def write_storage(suffix, **nodes):
    writer = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    writer.writeComment("by OpenCV")
    for key, value in nodes.items():
        if isinstance(value, list):
            writer.startWriteStruct(key, cv2.FileNode_SEQ | cv2.FileNode_FLOW)
            for item in value:
                writer.write("", item)
            writer.endWriteStruct()
        elif value is not None:
            writer.write(key, value)
    return writer.releaseAndGetString()


def write_opencv(rig, suffix=".yml", keys="M1 D1 M2 D2 R T", **changes):
    values = [part for camera in get_cameras(rig) for part in (camera.matrix, camera.distortion[None])]
    nodes = dict(zip(keys.split(), [*values, rig.rotation, rig.translation[:, None]], strict=True))
    others = {"P1": np.eye(3, 4), "R1": np.eye(3), "board_width": 9, "image_size": list(rig.image_size)}
    return write_storage(suffix, **(nodes | others | changes))


def write_parameter_list(values, name=None):
    lines = [
        write_parameter_list(value, key)
        if isinstance(value, dict)
        else f'<Parameter name="{key}" value="{value}" />'
        for key, value in values.items()
    ]
    return "\n".join(
        [f'<ParameterList name="{name}">' if name else "<ParameterList>", *lines, "</ParameterList>"]
    )


def write_dice_xml(rig, relative=True, model="OPENCV_LENS_DISTORTION", **extra):
    system = {"extrinsics_relative_camera_to_camera": "true"} if relative else {}
    poses = (WORLD_POSE, (rig.rotation, rig.translation)) if relative else compute_world_poses(rig)
    for index, (camera, (rotation, translation)) in enumerate(zip(get_cameras(rig), poses, strict=True)):
        values = {key.upper(): value for key, value in get_lens_values(camera).items() if value}
        values |= dict(zip(("TX", "TY", "TZ"), translation, strict=True))
        if index == relative:
            values |= dict(zip(("ALPHA", "BETA", "GAMMA"), compute_euler_angles(rotation), strict=True))
        else:
            values["rotation_3x3_matrix"] = {
                f"ROW {n}": f"{{ {join_values(rotation[n], ', ')} }}" for n in range(3)
            }
        values["IMAGE_HEIGHT_WIDTH"] = f"{{ {join_values(rig.image_size[::-1], ', ')} }}"
        system[f"CAMERA {index}"] = values | {"LENS_DISTORTION_MODEL": model, "LENS": "35 mm é"} | extra
    return write_parameter_list(system | {"user_6_param_transform": "{ 1, 2, 3, 4, 5, 6 }"})


def write_dice_text(rig, matrix=False, end=(480, 640)):
    rotation = rig.rotation.ravel() if matrix else compute_euler_angles(rig.rotation)
    values = [
        *list_radial_values(rig.camera1),
        *list_radial_values(rig.camera2),
        *rotation,
        *rig.translation,
        *end,
    ]
    return "# caméra\n" + join_values(values, " # a value\n")


def write_vic_project(rig, newer=False, more=""):
    text = '<?xml version="1.0" encoding="ISO-8859-1"?>\n<!DOCTYPE vpml>\n<project dir="é">\n<calibration>\n'
    for index, (camera, (rotation, translation)) in enumerate(
        zip(get_cameras(rig), compute_world_poses(rig), strict=True)
    ):
        values = list_radial_values(camera)
        lens = f"{join_values(values)} {more}"
        if newer:
            lens = f"<intrinsics>{join_values(values[:5])}</intrinsics>"
            lens += f"<distortion {more}>{join_values(values[5:])}</distortion>"
        pose = join_values([*compute_euler_angles(rotation), *translation])
        text += f'<camera id="{index}">{lens}<orientation>{pose}</orientation></camera>\n'
    return text + '</calibration>\n<polygonmask width="640" height="480">\n</polygonmask></project>'


def write_vic_report(rig):
    labels = ["Center (X)", "Center (Y)", "Focal Length (X)", "Focal Length (Y)", "Skew"]
    labels += ["Kappa 1", "Kappa 2", "Kappa 3"]
    parts = {
        f"Camera {n} intrinsics": (labels, list_radial_values(camera))
        for n, camera in enumerate(get_cameras(rig))
    }
    parts["Extrinsics:\n\nAngles"] = "XYZ", compute_euler_angles(rig.rotation)
    parts["Distances"] = [f"{axis} [mm]" for axis in "XYZ"], rig.translation
    text = "Calibration results:\nCamera 1 residual score: 0.029\ncal-0001_0 0.058 (5.8°, -2.2°, 0.7°)\n"
    for heading, part in parts.items():
        text += f"\n{heading}:\n" + "".join(f"{a}: {b} +/- 0.01\n" for a, b in zip(*part, strict=True))
        text += "Magnification [pixel/mm] average: 31.2, min: 29.7\n" if heading.startswith("Camera") else ""
    return text


def write_matchid(rig):
    labels = {name: f"{name.title()} [pixels]" for name in ("fx", "fy", "fs", "cx", "cy")}
    labels |= {"k1": "Kappa 1", "k2": "Kappa 2", "k3": "Kappa 3", "p1": "P1", "p2": "P2"}
    lines = [
        f"Cam{n}_{labels[key]};{get_lens_values(c)[key]}"
        for n, c in enumerate(get_cameras(rig))
        for key in labels
    ]
    lines += [f"T{axis} [mm];{value}" for axis, value in zip("xyz", rig.translation, strict=True)]
    lines += [
        f"{a} [deg];{b}"
        for a, b in zip(("Theta", "Phi", "Psi"), compute_euler_angles(rig.rotation), strict=True)
    ]
    return "\n".join(lines)


def write_kalibr(rig, before=(), **changes):
    chain = {}
    resolution = list(rig.image_size)  # one list, so that PyYAML writes an alias
    for index, camera in enumerate(get_cameras(rig)):
        chain[f"cam{index}"] = {
            "camera_model": "pinhole",
            "intrinsics": [*before, *(get_lens_values(camera)[key] for key in ("fx", "fy", "cx", "cy"))],
            "distortion_model": "radtan",
            "distortion_coeffs": camera.distortion[:4].tolist(),
            "resolution": resolution,
        } | changes
    pose = np.column_stack([rig.rotation, rig.translation / 1000])
    chain["cam1"]["T_cn_cnm1"] = [*pose.tolist(), [0, 0, 0, 1]]
    return yaml.safe_dump(chain, default_flow_style=None)


def write_ros(rig, message=False, **changes):
    lenses = [part for camera in get_cameras(rig) for part in (camera.matrix, camera.distortion[:8])]
    rectified = cv2.stereoRectify(*lenses, rig.image_size, rig.rotation, rig.translation[:, None] / 1000)
    texts = []
    for index, camera in enumerate(get_cameras(rig)):
        arrays = camera.matrix, camera.distortion[:8], rectified[index], rectified[2 + index]
        keys = ["camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"]
        values = [array.ravel().tolist() for array in arrays]
        info = dict(zip(keys, ({"data": value} for value in values), strict=True))
        info |= {"image_width": 640, "image_height": 480}
        if message:
            info = dict(zip("KDRP", values, strict=True)) | {"width": 640, "height": 480, "binning_x": 0}
            info["roi"] = {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0, "do_rectify": False}
        info |= {"distortion_model": "rational_polynomial"} | changes
        texts.append(yaml.safe_dump(info, default_flow_style=None) + ("---\n" if message else ""))
    return texts


class Writer(NamedTuple):
    write: object
    terms: object = range(14)
    has_skew: bool = True
    has_size: bool = True

    def restrict_rig(self, rig=RIG):
        """Remove from `rig` what the format cannot store."""
        rig = replace_distortion(rig, self.terms)
        kept = np.array([[1, self.has_skew, 1], [1, 1, 1], [1, 1, 1]])
        first, second = (replace(camera, matrix=camera.matrix * kept) for camera in get_cameras(rig))
        return replace(
            rig, camera1=first, camera2=second, image_size=rig.image_size if self.has_size else None
        )


WRITERS = {
    "opencv yaml": Writer(write_opencv),
    "opencv 4": Writer(
        lambda rig: write_opencv(rig, T=rig.translation.tolist()).replace("%YAML 1.2", "%YAML:1.0")
    ),
    "opencv xml": Writer(
        lambda rig: write_opencv(rig, ".xml", "cameraMatrix1 distCoeffs1 cameraMatrix2 distCoeffs2 R T")
    ),
    "opencv json": Writer(
        lambda rig: write_opencv(rig, ".json", "K_left D_left K_right D_right rotation translation")
    ),
    "opencv from 0": Writer(
        lambda rig: write_opencv(rig, keys="K0 D0 K1 D1 R T", R=cv2.Rodrigues(rig.rotation)[0])
    ),
    "dice relative": Writer(write_dice_xml),
    "dice world": Writer(lambda rig: write_dice_xml(rig, relative=False)),
    "dice angles": Writer(write_dice_text, RADIAL),
    "dice matrix": Writer(lambda rig: write_dice_text(rig, matrix=True), RADIAL),
    "dice no size": Writer(lambda rig: write_dice_text(rig, matrix=True, end=()), RADIAL, has_size=False),
    "dice transform": Writer(lambda rig: write_dice_text(rig, end=range(1, 7)), RADIAL, has_size=False),
    "vic project": Writer(write_vic_project, RADIAL),
    "vic newer": Writer(
        lambda rig: write_vic_project(rig, newer=True, more='radial="3" tangential="0"'), RADIAL
    ),
    "vic fragment": Writer(
        lambda rig: write_vic_project(rig).split('"é">')[1].split("</polygonmask")[0], RADIAL
    ),
    "vic report": Writer(write_vic_report, RADIAL, has_size=False),
    "vic commas": Writer(
        lambda rig: write_vic_report(rig).replace(".", ",").replace("+/-", "±"), RADIAL, has_size=False
    ),
    "matchid": Writer(write_matchid, range(5), has_size=False),
    "matchid commas": Writer(lambda rig: write_matchid(rig).replace(".", ","), range(5), has_size=False),
    "kalibr": Writer(write_kalibr, range(4), has_skew=False),
    "ros": Writer(write_ros, range(8)),
    "ros message": Writer(lambda rig: write_ros(rig, message=True), range(8)),
}


@pytest.fixture(scope="module")
def load_texts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")

    def load_texts(texts, encoding="utf-8", newline="\n", **options):
        texts = [texts] if isinstance(texts, str) else texts
        paths = [directory / f"{name}.DAT" for name in "abc"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text, encoding, newline=newline)
        return rtdic.load_calibration(*paths, **options)

    return load_texts


def assert_rigs_equal(rig, expected_rig, tolerance=1e-9):
    for camera, expected in zip(get_cameras(rig), get_cameras(expected_rig), strict=True):
        np.testing.assert_allclose(camera.matrix, expected.matrix, rtol=1e-12)
        np.testing.assert_allclose(camera.distortion, expected.distortion, rtol=1e-12)
    np.testing.assert_allclose(rig.rotation, expected_rig.rotation, rtol=0, atol=tolerance)
    np.testing.assert_allclose(rig.translation, expected_rig.translation, rtol=0, atol=1000 * tolerance)
    assert rig.image_size == expected_rig.image_size


@settings(max_examples=12)
@given(
    rotation=st.tuples(*[st.floats(-0.5, 0.5)] * 3),
    baseline=st.sampled_from([(-160, 4, 35), (120, -9, 20), (7, -90, 12)]),
    saved=st.tuples(
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]), st.sampled_from(["\n", "\r\n"])
    ),
)
def test_every_format_round_trips(load_texts, rotation, baseline, saved):
    for writer in WRITERS.values():
        rig = writer.restrict_rig(
            replace(RIG, rotation=Rotation.from_rotvec(rotation).as_matrix(), translation=baseline)
        )
        assert_rigs_equal(load_texts(writer.write(rig), *saved), rig)


TEXTS = [np.atleast_1d(writer.write(writer.restrict_rig())).tolist() for writer in WRITERS.values()]
MUTATIONS = [
    *'<>[]{}:;,"#&*-.\n\t\0 09é',
    "",
    "1e308",
    "nan",
    "-1",
    "[]",
    "{}",
    "null",
    "&a ",
    "*a",
    "<x/>",
    "\n---\n",
]


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_corrupted_file_loads_or_raises_a_one_line_error(load_texts, random):
    for text, *others in TEXTS:
        for _ in range(random.randint(1, 3)):
            start = random.randrange(len(text) + 1)
            text = text[:start] + random.choice(MUTATIONS) + text[start + random.choice([0, 1, 5, 20, 200]) :]
        try:
            assert np.isfinite(load_texts([text, *others]).translation).all()
        except rtdic.CalibrationError as error:
            assert "\n" not in str(error)


UNDISTORTED_RIG, RADIAL_RIG, TANGENTIAL_RIG = (
    replace_distortion(RIG, kept) for kept in ([], RADIAL, range(4))
)
ALIAS_BOMB = "a: &a [1, 1]\n" + "".join(
    f"k{n}: &{'a' * (n + 1)} [{('*' + 'a' * n + ', ') * 9}]\n" for n in range(1, 9)
)
INVALID_FILES = [
    (write_kalibr(UNDISTORTED_RIG, distortion_model="equidistant"), "equidistant"),
    (write_kalibr(RIG, distortion_model="fov", distortion_coeffs=[0.9]), "fov"),
    (write_kalibr(RIG, [0.8], camera_model="omni"), "omnidirectional"),
    (write_kalibr(UNDISTORTED_RIG, [0, 0.5], camera_model="ds", distortion_model="none"), "double sphere"),
    (write_kalibr(RIG, distortion_coeffs=[0.1] * 5), "must be 4"),
    (write_kalibr(RIG, k3=0.1), "'k3'.*lens term"),
    (write_kalibr(RIG) + "cam2: {}", "3 cameras"),
    (write_kalibr(RIG).replace("*id001", "[320, 240]"), "320 x 240 and 640 x 480"),
    (write_ros(UNDISTORTED_RIG, distortion_model="equidistant"), "equidistant"),
    (write_ros(RIG)[:1], "right camera's file"),
    (write_ros(RIG)[1:], "left camera's file"),
    (write_ros(RIG)[:1] * 2, "baseline"),
    ([write_ros(RIG)[0], write_ros(create_stereo_rig((640, 480), field=90))[1]], "two calibrations"),
    (write_ros(RIG, roi={"x_offset": 600, "width": 100, "height": 100}), "roi"),
    ([write_ros(RIG)[0], write_matchid(RIG)], "not parts of one calibration"),
    (write_opencv(RIG, fisheye_model=1), "fisheye"),
    (write_opencv(RIG, model_type="KANNALA_BRANDT"), "KANNALA_BRANDT"),
    (write_opencv(RIG, xi1=np.ones((1, 1))), "omnidirectional"),
    (write_opencv(RIG, D1=np.zeros((4, 1))), "fisheye"),
    (write_opencv(RIG, D2=np.array([[0.01, 0.05, -0.07, 0.03]])), "fisheye"),
    (write_opencv(RIG, D1=np.ones((1, 6))), "6 terms"),
    (write_opencv(RIG, tangential_left=[0.001, 0.002]), "tangential_left"),
    (write_opencv(RIG, D2=None), "no distortion 2"),
    (write_opencv(RIG, M3=np.eye(3)), "more than two cameras"),
    (write_opencv(RIG, K1=np.eye(3)), "'K1' twice"),
    (write_opencv(RIG, ".yml?base64", image_size=None), "base64"),
    (write_dice_xml(RADIAL_RIG, model="K1R1_K2R2_K3R3"), "K1R1_K2R2_K3R3"),
    (write_dice_xml(RADIAL_RIG, model="VIC3D_LENS_DISTORTION"), "VIC3D_LENS_DISTORTION"),
    (write_dice_xml(RADIAL_RIG, model="NO_LENS_DISTORTION"), "no LENS_DISTORTION_MODEL that uses them"),
    (write_dice_xml(RIG, K7=0.1), "'K7'.*lens term"),
    (write_dice_xml(RIG, ALPHA=1), "both angles and"),
    (write_dice_xml(RIG).replace("CAMERA 1", "CAMERA 2"), "no CAMERA 1"),
    (write_dice_text(RIG, end=[480]), "23 numbers"),
    (write_dice_text(RIG, end=[0.1, 640]), "whole pixels"),
    (
        join_values(
            [
                *list_radial_values(RIG.camera1),
                0,
                0,
                *list_radial_values(RIG.camera2),
                0,
                0,
                1,
                20,
                1,
                99,
                1,
                9,
                480,
                640,
            ],
            "\n",
        ),
        "cx cy",
    ),
    (write_vic_project(RIG, more="0.001"), "after k3"),
    (write_vic_project(RADIAL_RIG, newer=True, more='tangential="2"'), "tangential"),
    (write_vic_project(RIG)[:400], "not well-formed"),
    (write_vic_project(RIG).replace("vpml", 'vpml [<!ENTITY a "aa">]'), "DOCTYPE"),
    (write_vic_report(RADIAL_RIG).replace("Kappa 3", "Kappa 4"), "Kappa 4"),
    (write_vic_report(RIG).split("Distances")[0], "distances x"),
    (write_matchid(RIG) + "\nCam1_Kappa 4;0.1", "Kappa 4"),
    (write_matchid(RIG).replace("2560.0", "2,560"), "points and commas"),
    (write_matchid(RIG).replace("Fx [pixels]", "Fx [mm]"), "not in pixels"),
    (write_matchid(RIG).replace("Tz [mm]", "Tz [m]"), "one unit"),
    ("", "empty"),
    (write_matchid(RIG) + "\n" * 100_000, "100000 lines"),
    (ALIAS_BOMB, "aliases repeat"),
    ("a: " + "[" * 60 + "]" * 60, "nested"),
    ("<opencv_storage>" + "<a>" * 5000 + "</a>" * 5000 + "</opencv_storage>", "nested"),
]


@pytest.mark.parametrize(("texts", "message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES])
def test_invalid_file_error_states_the_reason(load_texts, capfd, texts, message):
    with pytest.raises(rtdic.CalibrationError, match=rf"\.DAT.*{message}"):
        load_texts(texts)
    assert capfd.readouterr() == ("", "")


def test_other_lens_model_with_zero_terms_is_a_pinhole(load_texts):
    assert_rigs_equal(
        load_texts(write_dice_xml(UNDISTORTED_RIG, model="K1R1_K2R2_K3R3", K7=0)), UNDISTORTED_RIG
    )
    rig = Writer(write_kalibr, [], has_skew=False).restrict_rig()
    assert_rigs_equal(
        load_texts(
            write_kalibr(rig, [0], camera_model="omni", distortion_model="fov", distortion_coeffs=[0])
        ),
        rig,
    )


def test_four_pinhole_terms_are_accepted(load_texts):
    terms = {f"D{n}": camera.distortion[None, :4] for n, camera in enumerate(get_cameras(TANGENTIAL_RIG), 1)}
    assert_rigs_equal(load_texts(write_opencv(TANGENTIAL_RIG, **terms)), TANGENTIAL_RIG)
    columns = {key: row.T.copy() for key, row in terms.items()}
    assert_rigs_equal(
        load_texts(write_opencv(TANGENTIAL_RIG, **columns, distortion_model="plumb_bob")), TANGENTIAL_RIG
    )


def test_swapped_ros_files_give_the_same_rig(load_texts):
    assert_rigs_equal(load_texts(write_ros(RIG)[::-1]), RIG)


def test_ros_roi_and_binning_are_applied(load_texts):
    rig = load_texts(
        write_ros(
            RIG, binning_x=2, binning_y=4, roi={"x_offset": 64, "y_offset": 40, "width": 500, "height": 400}
        )
    )
    point = np.array([[7.0, -5.0, 400.0]])
    rows, columns = np.mgrid[:480, :640]
    for (full,), (projected,) in zip(RIG.project(point), rig.project(point), strict=True):
        spot = np.exp(-((columns - full[0]) ** 2 + (rows - full[1]) ** 2) / 128)
        image = spot[40:440, 64:564].reshape(100, 4, 250, 2).sum(axis=(1, 3))
        centroid = (np.mgrid[:100, :250] * image).sum(axis=(1, 2))[::-1] / image.sum()
        np.testing.assert_allclose(projected, centroid, atol=1e-6)
    assert rig.image_size == (250, 100)


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({"image_width": 64, "image_height": 48}, (64, 48)),
        ({"width": 640, "height": 480}, (640, 480)),
        ({"width": 9, "height": 6, "size": 25.0, "board_size": [640, 480]}, None),
    ],
)
def test_image_size_is_distinguished_from_board_size(load_texts, keys, size):
    assert load_texts(write_opencv(RIG, image_size=None, **keys)).image_size == size


@pytest.mark.parametrize("write", [write_opencv, write_dice_xml, write_dice_text])
def test_missing_unit_is_assumed_or_required(load_texts, caplog, write):
    with caplog.at_level(logging.INFO, "rtdic"):
        assert_rigs_equal(load_texts(write(RADIAL_RIG)), RADIAL_RIG)
    assert f"Assuming mm, its baseline is {np.linalg.norm(RIG.translation):.2f} mm" in caplog.text
    in_cm = write(replace(RADIAL_RIG, translation=RIG.translation / 10))
    with pytest.raises(rtdic.CalibrationError, match=r"baseline of 16\.6.*units=.*geometry\.units.*--units"):
        load_texts(in_cm)
    assert_rigs_equal(load_texts(in_cm, units="cm"), RADIAL_RIG)


def test_stated_unit_is_applied_and_checked(load_texts):
    metres = replace(RIG, translation=RIG.translation / 1000)
    assert_rigs_equal(load_texts(write_opencv(metres, units="Metres")), RIG)
    assert_rigs_equal(load_texts(write_opencv(metres, units="squares"), units="m"), RIG)
    assert_rigs_equal(load_texts(write_ros(RIG), units="m"), RIG)
    np.testing.assert_allclose(
        load_texts(write_matchid(metres).replace("[mm]", "[m]")).translation, RIG.translation
    )
    with pytest.raises(rtdic.CalibrationError, match="ROS file is in m, but the units were given as mm"):
        load_texts(write_ros(RIG), units="mm")


def write_one_camera(camera):
    return write_storage(
        ".yml", camera_matrix=camera.matrix, distortion_coefficients=camera.distortion[:, None]
    )


EXTRINSICS = write_storage(".xml", R=RIG.rotation, T=RIG.translation[:, None], imageSize=[640, 480])


@pytest.mark.parametrize(
    "files",
    [
        dict(zip(["rig_Left.YAML", "rig_Right.YAML"], write_ros(RIG), strict=True)),
        {"intrinsics.yml": write_opencv(RIG, R=None, T=None), "extrinsics.xml": EXTRINSICS},
    ],
    ids=["ros", "opencv"],
)
def test_partner_file_is_found(tmp_path, files):
    for name, text in (files | {"notes.txt": "Lens: 35 mm", "left-0000.png": "{"}).items():
        (tmp_path / name).write_text(text)
    for name in [*files, ""]:
        assert_rigs_equal(rtdic.load_calibration(tmp_path / name), RIG)
    (tmp_path / "older.txt").write_text(write_matchid(RIG))
    assert_rigs_equal(rtdic.load_calibration(tmp_path / min(files)), RIG)
    with pytest.raises(rtdic.CalibrationError, match=r"older\.txt \(MatchID\)"):
        rtdic.load_calibration(tmp_path)
    (tmp_path / max(files)).write_text("K1: [")
    with pytest.raises(rtdic.CalibrationError, match=f"{max(files)}: It is not valid YAML"):
        rtdic.load_calibration(tmp_path / min(files))


def test_opencv_with_a_file_for_each_camera(tmp_path):
    files = {
        "right.yml": write_one_camera(RIG.camera2),
        "left.yml": write_one_camera(RIG.camera1),
        "rig.xml": EXTRINSICS,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert_rigs_equal(rtdic.load_calibration(*(tmp_path / name for name in files)), RIG)
    assert json.loads(json.dumps(read_document(tmp_path)))["K2"] == RIG.camera2.matrix.tolist()


@pytest.fixture
def samples(data):
    return data / "calibration-formats"


@pytest.mark.parametrize(
    "name",
    [
        "dice/d_specimen.xml",
        "dice/euler_angles.xml",
        "vic3d/cal_a.xml",
        "vic3d/d_specimen_project.xml",
        "ros",
    ],
)
def test_real_files_give_their_expected_values(samples, name):
    expected = samples / "expected" / f"{name.removesuffix('.xml').replace('/', '_')}.json"
    assert_rigs_equal(rtdic.load_calibration(samples / name), rtdic.load_calibration(expected))


@pytest.mark.parametrize(("name", "size"), [("cal_a.txt", (970, 550)), ("cal_a_with_R.txt", (1200, 720))])
def test_real_dice_text_matches_its_vic3d_source(samples, name, size):
    expected = replace(rtdic.load_calibration(samples / "expected/vic3d_cal_a.json"), image_size=size)
    assert_rigs_equal(rtdic.load_calibration(samples / "dice" / name), expected, tolerance=2e-5)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("dice/challenge_sample1_sys2.xml", (2448, 2048)),
        ("dice/legacy_without_size.txt", None),
        ("matchid/calib.caldat", None),
        ("vic3d/cal_b_fragment.xml", (1280, 800)),
        ("vic3d/report.txt", None),
    ],
)
def test_real_rigs_have_converging_optical_axes(samples, name, size):
    rig = rtdic.load_calibration(samples / name)
    centres = [camera.matrix[None, :2, 2] for camera in get_cameras(rig)]
    spot = rig.triangulate(*centres)
    assert spot.position[0, 2] > np.linalg.norm(rig.translation)
    assert abs(spot.epipolar[0]) < 0.03 * rig.camera2.focal_length
    assert rig.image_size == size


@pytest.mark.parametrize(
    ("name", "message"),
    [("kalibr/euroc_camchain.yaml", "equidistant"), ("opencv/intrinsics.yml", "extrinsics")],
)
def test_unsupported_real_files_are_rejected(samples, name, message):
    with pytest.raises(rtdic.CalibrationError, match=message):
        rtdic.load_calibration(samples / name)


def test_real_files_fit_the_images_of_their_rig(data, samples):
    directory = data / "stereo-d-specimen"
    before, after = (
        [
            cv2.imread(str(directory / f"images/GT4-{frame}_{view}.png"), cv2.IMREAD_GRAYSCALE)
            for view in (0, 1)
        ]
        for frame in ("0000", "0129")
    )
    points = rtdic.grid(before[0].shape, 70, (300, 460, 1600, 670))
    displacements = []
    for path in (
        directory / "calibration.json",
        samples / "vic3d/d_specimen_project.xml",
        samples / "dice/d_specimen.xml",
    ):
        tracker = rtdic.StereoTracker(*before, rtdic.load_calibration(path), points, subset=31, order=1)
        field = tracker.track(*after)
        assert tracker.epipolar_error < 0.15 and field.valid.mean() > 0.9
        displacements.append(field.displacement)
    np.testing.assert_allclose(displacements[1], displacements[0], atol=1e-6)
    assert (
        np.nanmax(np.abs(displacements[2] - displacements[0])) < 0.01
    )  # mm, between two calibrations of one rig
