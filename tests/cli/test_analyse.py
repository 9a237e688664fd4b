import shutil

import cv2
import numpy as np
import pytest

import rtdic
from rtdic.simulation.tensile import tensile_test
from tests.support import make_calibration_json, render_image_pair, run_command, run_failing_command

ROI = (40, 120, 440, 280)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """A short test in which the whole image shifts by 70 rows, so that workers read outside their bands."""
    directory = tmp_path_factory.mktemp("images")
    scene = tensile_test((480, 400))
    random = np.random.default_rng(0)
    get_unshifted_position = scene.surfaces[0].position_function
    loads_and_shifts = [(0, 0), (0.1, 0), (0.2, 0), (0.3, 15), (0.4, 15)]
    for number, (load, shift) in enumerate(loads_and_shifts, start=8):

        def get_position(s, t, load, shift=shift):
            return get_unshifted_position(s, t, load) + np.array([0, shift, 0])

        object.__setattr__(scene.surfaces[0], "position_function", get_position)
        for view, image in enumerate(render_image_pair(scene, load, random)):
            cv2.imwrite(directory / f"test-{number}_{view}.png", image)
    (directory / "rig.json").write_text(make_calibration_json(scene.rig))
    return directory


@pytest.fixture
def directory(image_directory, tmp_path):
    return shutil.copytree(image_directory, tmp_path / "name with spaces")


def create_arguments(directory, left="*_0.png", right="*_1.png", calibration="rig.json"):
    return [
        "analyse",
        "--left",
        directory / left,
        "--right",
        directory / right,
        "--calibration",
        directory / calibration,
    ]


def run_analysis(out, *arguments):
    result = run_command(*arguments, "--out", out)
    assert result.returncode == 0, result.stderr
    return list(rtdic.read(out))


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_workers_gives_the_trackers_field(directory, workers):
    fields = run_analysis(
        directory / "run.mcap", *create_arguments(directory), "--roi", "40,120,440,280", "--workers", workers
    )
    pairs = [[cv2.imread(directory / f"test-{n}_{view}.png", 0) for view in (0, 1)] for n in range(8, 13)]
    tracker = rtdic.StereoTracker(
        *pairs[0], rtdic.load_calibration(directory / "rig.json"), rtdic.grid((400, 480), 16, ROI)
    )
    assert [(field.frame, field.source) for field in fields] == [(n, f"test-{n + 8}_0.png") for n in range(5)]
    for field, images in zip(fields, pairs, strict=True):
        expected = tracker.track(*images)
        assert field.valid.all()
        assert np.max(np.abs(field.displacement - expected.displacement) / expected.sigma) < 0.1


def test_one_camera_with_a_scale_a_mask_and_more_workers_than_rows(directory):
    mask = np.zeros((400, 480), np.uint8)
    mask[150:260, 100:300] = 255
    cv2.imwrite(directory / "mask.png", mask)
    arguments = (
        "--mask",
        directory / "mask.png",
        "--scale",
        0.5,
        "--step",
        100,
        "--workers",
        2,
        "--frame-rate",
        4,
    )
    fields = run_analysis(directory / "run.mcap", "analyse", "--left", directory / "*_0.png", *arguments)
    last_field = fields[-1]
    assert last_field.points.tolist() == [[118, 218], [218, 218]]
    assert (last_field.unit, last_field.clock, last_field.time) == ("mm", "seconds", 1)
    np.testing.assert_allclose(last_field.displacement[:, 1], 36, atol=1)


def test_the_output_is_replaced_only_with_overwrite_and_valid_input(directory):
    out = directory / "run.mcap"
    out.write_text("existing content")
    assert "already exists" in run_failing_command(*create_arguments(directory), "--out", out)
    assert "swapped" in run_failing_command(
        *create_arguments(directory, "*_1.png", "*_0.png"), "--out", out, "--overwrite"
    )
    assert out.read_text() == "existing content"
    assert len(run_analysis(out, *create_arguments(directory), "--overwrite")) == 5


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is corrupt"),
        (lambda path: cv2.imwrite(path, np.zeros((40, 50), np.uint8)), "is 50 x 40 px"),
    ],
)
def test_a_bad_image_is_named_and_the_frames_before_it_are_kept(directory, corrupt_file, expected_message):
    corrupt_file(directory / "test-11_1.png")
    assert f"test-11_1.png {expected_message}" in run_failing_command(
        *create_arguments(directory), "--out", directory / "run.mcap"
    )
    assert len(list(rtdic.read(directory / "run.mcap"))) == 3


@pytest.mark.parametrize(
    ("files", "extra_arguments", "expected_message"),
    [
        ({"right": "test-1?_1.png"}, [], "test-8_0.png has no partner"),
        ({"left": "missing"}, [], "No image matches"),
        ({"calibration": "absent.json"}, [], "absent.json: No such file"),
        ({}, ["--roi", "1,2,3"], "roi should have at least 4"),
        ({}, ["--roi", "0,0,900,20"], "does not fit the 480 x 400"),
        ({}, ["--subset", "30"], "must be odd"),
    ],
)
def test_bad_input_is_named(directory, files, extra_arguments, expected_message):
    assert expected_message in run_failing_command(
        *create_arguments(directory, **files), *extra_arguments, "--out", directory / "run.mcap"
    )
    assert not (directory / "run.mcap").exists()


def test_a_mismatched_real_calibration_is_rejected(data, tmp_path):
    directory = data / "stereo-static-wrong-calibration"
    arguments = create_arguments(
        directory, "images/*_0.png", "images/*_1.png", "calibration_DOES_NOT_FIT.json"
    )
    assert "does not fit these images" in run_failing_command(*arguments, "--out", tmp_path / "run.mcap")


def test_swapped_real_cameras_are_rejected(data, tmp_path):
    arguments = create_arguments(
        data / "stereo-d-specimen", "images/*_1.png", "images/*_0.png", "calibration.json"
    )
    assert "swapped" in run_failing_command(*arguments, "--out", tmp_path / "run.mcap")


def test_the_d_specimen_agrees_with_opencorr(data, tmp_path):
    directory = data / "stereo-d-specimen"
    arguments = create_arguments(directory, "images/*_0.png", "images/*_1.png", "calibration_opencorr.json")
    fields = run_analysis(
        tmp_path / "run.mcap", *arguments, "--roi", "234,135,1674,864", "--step", 9, "--subset", 33
    )
    (field,) = (field for field in fields if "0273" in field.source)
    opencorr_rows = np.loadtxt(next(directory.glob("peer_opencorr/*.csv")), delimiter=",", skiprows=1)
    opencorr_rows = opencorr_rows[opencorr_rows[:, 5:8].min(axis=1) > 0.9]
    index_by_point = {tuple(point): index for index, point in enumerate(field.points)}
    indices = [index_by_point[tuple(point)] for point in opencorr_rows[:, :2]]
    errors_um = 1000 * np.abs(field.displacement[indices] - opencorr_rows[:, 2:5])[field.valid[indices]]
    assert len(fields) == 10 and field.valid[indices].mean() >= 0.99
    assert np.all(np.median(errors_um, axis=0) < 3)
    assert np.mean(np.linalg.norm(errors_um, axis=1) < 20) >= 0.99
