"""No output replaces an input, or a recording that is being written."""

import os
from contextlib import ExitStack

import cv2
import numpy as np
import pytest

from rtdic.config.loading import make_config
from rtdic.config.settings import Recording
from rtdic.errors import InputError
from rtdic.pipeline.supervisor.measuring.recording_target import RecordingTarget
from rtdic.recording.locking import OutputLockedError, lock_output
from tests.support import run_failing_command

INPUT_NAMES = ["rig.toml", "calibration.json", "mask.png", "images/1.png", "right-1.png", "rig.plan.json"]


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(name)


def claim_output(directory, document, output_name, **settings):
    config_path = directory / "rig.toml"
    target = RecordingTarget(make_config(document, config_path), config_path)
    target.claim_path(Recording(path=directory / output_name, overwrite=True, **settings), None, False)
    target.release_lock()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("name", INPUT_NAMES)
def test_a_recording_does_not_replace_an_input(tmp_path, name, link):
    create_files(tmp_path, [*INPUT_NAMES, "images/earlier.mcap"])
    document = {
        "source": {"kind": "files", "left": "images", "right": "right-*.png"},
        "geometry": {"calibration": "calibration.json"},
        "region": {"mask": "mask.png"},
    }
    if link:
        link(tmp_path / name, tmp_path / "link.mcap")
    with pytest.raises(InputError, match="would replace the input"):
        claim_output(tmp_path, document, "link.mcap" if link else f"images/../{name}")
    claim_output(tmp_path, document, "images/earlier.mcap")


@pytest.mark.parametrize(
    ("input_name", "output_name"),
    [
        ("run.mcap", "run.part2.mcap"),
        ("run.mcap", "run.part3.mcap"),
        ("run.part2.mcap", "run.mcap"),
        ("rotated", "rotated/000001.mcap"),
        ("rotated", "rotated/again.mcap"),
        ("rotated/000001.mcap", "rotated"),
    ],
)
def test_a_recording_does_not_change_the_recording_that_it_reads(tmp_path, input_name, output_name):
    create_files(tmp_path, ["run.mcap", "run.part2.mcap", "rotated/000001.mcap"])
    with pytest.raises(InputError, match="the input"):
        claim_output(tmp_path, {"source": {"kind": "recording", "path": input_name}}, output_name)


@pytest.mark.parametrize(
    "command",
    [("analyse", "--scale", 1), ("calibrate", "--board", "dots:14x10:7")],
    ids=lambda command: command[0],
)
def test_commands_refuse_to_overwrite_their_images(tmp_path, random, command):
    image = cv2.GaussianBlur(random.integers(0, 256, (96, 96), np.uint8), (3, 3), 1)
    for name in ("0.png", "1.png"):
        cv2.imwrite(tmp_path / name, image)
    error = run_failing_command(*command, "--left", tmp_path, "--out", tmp_path / "1.png", "--overwrite")
    assert "would replace the input" in error
    assert np.array_equal(cv2.imread(tmp_path / "1.png", cv2.IMREAD_UNCHANGED), image)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "outputs",
    [
        [("real/run.mcap", False), ("real/run.mcap", False)],
        [("real/run.mcap", False), ("link/run.part2.mcap", False)],
        [("real", True), ("link", True)],
        [("real", True), ("link/000002.mcap", False)],
    ],
)
def test_overlapping_outputs_exclude_each_other_before_they_exist(tmp_path, outputs, reverse):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    first, second = [(tmp_path / name, is_directory) for name, is_directory in outputs]
    if reverse:
        first, second = second, first
    with lock_output(*first), pytest.raises(OutputLockedError), lock_output(*second):
        pass
    with lock_output(*second), lock_output(tmp_path / "real" / "export.csv"):
        pass
    assert not list((tmp_path / "real").iterdir())


@pytest.mark.parametrize("settings", [{}, {"rotate_mb": 1.0}])
def test_runs_that_start_in_the_same_second_get_different_names(tmp_path, settings):
    config = make_config({"source": {"kind": "simulator"}})
    paths = set()
    with ExitStack() as stack:
        for _ in range(3):
            target = RecordingTarget(config, tmp_path / "rig.toml")
            stack.callback(target.release_lock)
            paths.add(target.claim_path(Recording(**settings), None, False)[0].path)
    assert len(paths) == 3
    assert not list(tmp_path.iterdir())


def test_a_plan_does_not_replace_its_config(tmp_path):
    text = "source = {kind = 'simulator', width = 128, height = 128}\nplanning.file = 'rig.toml'"
    (tmp_path / "rig.toml").write_text(text)
    assert "would replace the input" in run_failing_command("plan", tmp_path / "rig.toml")
    assert (tmp_path / "rig.toml").read_text() == text
