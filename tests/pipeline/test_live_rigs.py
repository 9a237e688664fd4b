"""Several rigs in one run."""

import json
import os
import signal
import time
from itertools import islice
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

import rtdic
from rtdic import Status, rig_offset
from rtdic.config.loading import make_config
from rtdic.simulation.cylinder import Cylinder
from rtdic.simulation.speckle import photograph
from rtdic.simulation.tensile import compute_load
from tests.peers.mqtt import wait_until
from tests.support import (
    launch_run,
    make_calibration_json,
    render_image_pair,
    render_planar_texture,
    run_command,
    run_failing_command,
    wait_for_line,
)
from tools.benchmarks.pipeline import find_free_port
from tools.benchmarks.rigs import compute_stitched_truth, compute_vector_rms

SIZE = (400, 200)
CYCLE = 8
NO_SERVERS = "stream.enabled = false\nmetrics.enabled = false\ndashboard.enabled = false\n"


def create_scenes(*bearings):
    return [Cylinder(SIZE, 0, bearing) for bearing in bearings]


def write_config(directory, text):
    (directory / "rig.toml").write_text(f"grid.step = 10\ncorrelation = {{subset = 21, order = 2}}\n{text}")
    return directory / "rig.toml"


def test_a_live_run_continues_without_a_rig_recovers_it_and_resumes(tmp_path):
    rigs = create_scenes(0, 60, 120)
    port = find_free_port()
    path = write_config(
        tmp_path,
        f"""
        rigs = {{a.source.bearing = 0, b.source.bearing = 60, c.source.bearing = 120}}
        gauges.chord = {{kind = "extensometer", start = {{a = [200, 100]}}, end = {{b = [200, 100]}}}}
        gauges.far = {{kind = "area", region = {{b = [200, 100, 50], c = [200, 100, 50]}}, quantity = "v"}}
        alarms.apart = {{gauge = "seams", value = "worst", trip = 0.1}}
        health.timeout = 1.5
        stream.port = {port}
        metrics.enabled = false
        dashboard.enabled = false
        [state]
        [source]
        kind = "simulator"
        scene = "cylinder"
        width = 400
        height = 200
        cycle = {CYCLE}
        frame_rate = 200
        """,
    )

    def check_against_truth(field):
        position, displacement = compute_stitched_truth(rigs, field.points, compute_load(field.frame, CYCLE))
        zero_displacement = compute_stitched_truth(rigs, field.points, compute_load(field.zero, CYCLE))[1]
        has_position = field.valid | (field.zero == 0)
        assert compute_vector_rms(field.displacement + zero_displacement - displacement) < 0.015
        assert compute_vector_rms((field.position - zero_displacement - position)[has_position]) < 0.04
        ends = compute_stitched_truth(
            rigs,
            np.array([(200, 100), (rig_offset.RIG_OFFSET_PX + 200, 100)]),
            compute_load(field.frame, CYCLE),
        )
        length = np.linalg.norm(np.diff(np.add(*ends), axis=0))
        assert field.gauges["chord"].value["length"] == pytest.approx(length, abs=0.04)

    def get_present_rigs(field):
        """Return their names. The run is overloaded, so any rig may be late for a field."""
        return "".join(
            "abc"[k]
            for k in np.unique(rig_offset.get_rig_indices(field.points[field.status != Status.NO_FRAME]))
        )

    with launch_run(path, port, "--out", tmp_path / "run.mcap") as (process, stream):
        fields = list(islice(stream, 30))
        assert fields[-1].dropped > 30, "it is overloaded, and still finds frames that all rigs measured"
        assert [field.frame - field.dropped for field in fields] == list(range(30))
        complete_field = next(field for field in reversed(fields) if get_present_rigs(field) == "abc")
        check_against_truth(complete_field)

        processes = json.loads(run_command("status", "--json").stdout)["processes"]
        os.kill(
            next(p["pid"] for p in processes if (p["role"], p.get("rig")) == ("acquisition", "c")),
            signal.SIGSTOP,
        )
        suspend_time = time.time()
        later_fields = (field for field in stream if field.time > suspend_time + 0.2)
        field = next(field for field in later_fields if "ab" in get_present_rigs(field))
        check_against_truth(field)
        lost = rig_offset.get_rig_indices(field.points) == 2
        assert np.all(field.status[lost] == Status.NO_FRAME) and not field.gauges["far"].valid
        assert field.valid[~lost].sum() > 0.95 * complete_field.valid[~lost].sum()
        wait_for_line(process, "Unhealthy: Rig 'c' gives no frames")
        wait_for_line(process, "The acquisition of rig 'c' process hung")
        wait_for_line(process, "Healthy")
        field = next(field for field in stream if get_present_rigs(field) == "abc")
        check_against_truth(field)
        assert field.gauges["far"].valid
        wait_until(lambda: "new zero" in run_command("rezero").stdout)
        field = next(field for field in stream if field.zero and get_present_rigs(field) == "abc")
        check_against_truth(field)
        process.terminate()
    assert process.returncode == 0

    assert (
        run_command("run", path, "--resume", "--frames", 5, "--out", tmp_path / "more.mcap").returncode == 0
    )
    resumed = list(rtdic.read(tmp_path / "more.mcap"))
    last = resumed[-1]
    assert [get_present_rigs(each) for each in resumed] == ["abc"] * 5
    check_against_truth(last)
    assert last.frame > field.frame and np.array_equal(last.position, field.position, equal_nan=True)
    text = path.read_text()
    path.write_text(text.replace("a.source.bearing = 0", "a.source.bearing = 0, a.marks.A = [200, 100]"))
    assert "a rig's marks" in run_failing_command("run", path, "--resume")
    path.write_text(text.replace(", c.source", ", d.source").replace(", c =", ", d ="))
    assert "the rigs have changed" in run_failing_command("run", path, "--resume")

    for arguments in (
        ("export", tmp_path / "more.mcap", tmp_path / "more.h5"),
        ("report", tmp_path / "more.mcap"),
    ):
        assert run_command(*arguments).returncode == 0
    assert "from 3 rigs" in (tmp_path / "more.html").read_text()
    with h5py.File(tmp_path / "more.h5") as file:
        assert "seams" in file["gauges"]


def write_rig_files(directory, rigs, random, extra):
    lines = ['source.kind = "files"', NO_SERVERS, 'recording.path = "run.mcap"']
    for name, scene, rig_settings in zip("ab", rigs, extra, strict=True):
        (directory / f"{name}.json").write_text(make_calibration_json(scene.rig))
        for frame, load in enumerate((0, 0.3, 0.6)):
            for view, image in enumerate(render_image_pair(scene, load, random)):
                cv2.imwrite(directory / f"{name}-{frame}_{view}.png", image)
        lines += [
            f'rigs.{name}.source = {{left = "{name}-*_0.png", right = "{name}-*_1.png"}}',
            f'rigs.{name}.geometry.calibration = "{name}.json"',
            rig_settings,
        ]
    return "\n".join(lines) + "\n"


def test_rigs_that_share_no_view_are_registered_by_surveyed_marks(tmp_path, random):
    rigs = create_scenes(0, 180)
    pixels = np.array([(120, 30), (280, 40), (200, 170), (130, 160)])
    survey = {}
    marks = []
    for name, scene in zip("ab", rigs, strict=True):
        positions = scene.compute_ground_truth(pixels, 0)[0] @ scene.rotation.T + scene.translation
        survey |= {f"{name}{k}": position.round(2).tolist() for k, position in enumerate(positions)}
        marks.append(
            "\n".join(f"rigs.{name}.marks.{name}{k} = {pixel}" for k, pixel in enumerate(pixels.tolist()))
        )
    assert "Nothing ties rig 'b' to rig 'a'" in run_failing_command(
        "run", write_config(tmp_path, write_rig_files(tmp_path, rigs, random, ("", "")))
    )

    text = write_rig_files(tmp_path, rigs, random, marks) + "".join(
        f"stitching.survey.{k} = {v}\n" for k, v in survey.items()
    )
    result = run_command("run", write_config(tmp_path, text))
    assert result.returncode == 0, result.stderr
    fields = list(rtdic.read(tmp_path / "run.mcap"))
    field = fields[-1]
    position, displacement = compute_stitched_truth(rigs, field.points, 0.6)
    assert [each.frame for each in fields] == [0, 1, 2] and not field.gauges["seams"].valid
    assert compute_vector_rms(field.position - (position @ rigs[0].rotation.T + rigs[0].translation)) < 0.05
    assert compute_vector_rms(field.displacement - displacement @ rigs[0].rotation.T) < 0.015


def test_rigs_are_registered_by_a_target_of_which_each_sees_a_part(tmp_path, random):
    rigs = [Cylinder(SIZE, seed) for seed in (0, 1)]  # two cylinders and their rigs, 110 mm apart
    board = cv2.aruco.CharucoBoard((22, 6), 10, 7, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_100))
    board_image = cv2.GaussianBlur(board.generateImage((4400, 1200)), (0, 0), 3).astype(np.float32) / 255
    for name, rig, middle in zip("ab", (each.rig for each in rigs), (55, 165), strict=True):
        for view in (0, 1):
            cv2.imwrite(
                tmp_path / f"target{name}{view}.png",
                photograph(render_planar_texture(rig, view, board_image, (middle, 30), 20), random),
            )
    extra = [f'rigs.{name}.target = ["target{name}0.png", "target{name}1.png"]' for name in "ab"]
    text = write_rig_files(tmp_path, rigs, random, extra) + 'stitching.board = "charuco:22x6:10"'
    result = run_command("run", write_config(tmp_path, text))
    assert result.returncode == 0, result.stderr
    field = next(rtdic.read(tmp_path / "run.mcap"))
    is_second_rig = rig_offset.get_rig_indices(field.points) == 1
    local_position = rigs[1].compute_ground_truth(
        field.points[is_second_rig] - rig_offset.get_rig_origin(1), 0
    )[0]
    assert compute_vector_rms(field.position[is_second_rig] - (local_position + (110, 0, 0))) < 0.2


CAMERAS = {"source": {"kind": "cameras", "frame_rate": 5}, "geometry": {"calibration": "c.json"}}
TWO_RIGS = {"a": {"source": {"left": 1, "right": 2}}, "b": {"source": {"left": 3, "right": 4}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gauges": {"g": {"kind": "point", "at": [1, 2]}}}, r"gauges.g.at must name its rig, as in \{a = "),
        (
            {"gauges": {"g": {"kind": "point", "at": {"z": [1, 2]}}}},
            "names the rig 'z', but the rigs are a, b",
        ),
        ({"gauges": {"g": {"kind": "point", "at": {"b": [-1, 2]}}}}, "outside its rig's image"),
        ({"gauges": {"g": {"kind": "crack", "start": {"a": [1, 2]}, "end": {"b": [1, 2]}}}}, "in one rig"),
        ({"gauges": {"seams": {"kind": "point", "at": {"a": [1, 2]}}}}, "choose another name"),
        ({"rigs": TWO_RIGS | {"b": {"source": {"left": 3}}}}, "rig 'b', two cameras are needed"),
        ({"rigs": TWO_RIGS | {"b": {"source": {"left": 3, "right": 1}}}}, "the same camera"),
        ({"rigs": TWO_RIGS | {"b": {"source": {"left": 3, "right": 4, "frame_rate": 6}}}}, "one frame rate"),
        ({"rigs": TWO_RIGS | {"b": {"source": {"right": 4}}}}, "igs.b.source.left is missing"),
        ({"rigs": TWO_RIGS | {"b": TWO_RIGS["b"] | {"host": "10.0.0.2"}}}, r"need a \[cluster\]"),
        ({"source": {"kind": "cameras"}}, "need source.frame_rate"),
        ({"recording": {"path": "r.mcap", "frames": "all"}}, "only from a single rig"),
    ],
)
def test_invalid_rig_settings_are_refused(change, message):
    assert make_config(CAMERAS | {"rigs": TWO_RIGS}, Path("rig.toml")).for_rig(1).source.serials == ["3", "4"]
    with pytest.raises(rtdic.InputError, match=message):
        make_config(CAMERAS | {"rigs": TWO_RIGS} | change, Path("rig.toml"))
