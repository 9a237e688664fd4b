"""A thermal camera beside the rig measures a hot spot that travels along a moving specimen."""

import json
import os
import shutil
import signal
import time
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import rtdic
from rtdic.multirig.poses import Pose
from rtdic.multirig.thermal import ThermalProjector, ThermalView, counts_to_temperatures
from rtdic.simulation.scene import Scene
from rtdic.simulation.speckle import photograph
from rtdic.simulation.tensile import tensile_test
from tests.peers.mqtt import wait_until
from tests.support import (
    launch_run,
    make_calibration_json,
    make_exact_field,
    render_image_pair,
    render_planar_texture,
    run_command,
    run_failing_command,
    wait_for_line,
)
from tools.benchmarks.pipeline import find_free_port

IMAGE_SIZE = (480, 300)
THERMAL_SIZE = (160, 120)
FRAME_COUNT = 6
LENS = rtdic.nominal_camera(9.0, 17.0, THERMAL_SIZE)
PIXEL_MM = 400 * 0.017 / 9  # the width of a thermal pixel on the specimen
ROTATION = Rotation.from_euler("yxz", (12, 10, 25), degrees=True).as_matrix()
THERMAL_CALIBRATION = rtdic.Calibration(
    LENS, LENS, ROTATION, np.subtract((0, 0, 400), ROTATION @ (0, 0, 400)), THERMAL_SIZE
)
"""Its camera 2 is the thermal one."""
TIMEOUT = 90  # s
MAX_AGE = 0.5  # s, the default of thermal.max_age
SETTINGS = "scale = 0.01\noffset = -273.15\nfocal_mm = 9.0\npixel_um = 17.0\n"


def locate_spot(frame):
    """Return the hot spot's material coordinates, in mm."""
    return -20 + 6 * frame, 3 - frame


def to_counts(degrees):
    return np.rint((degrees + 273.15) * 100).astype(np.uint16)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The specimen also slides by 2 mm a frame, which is nearly three thermal pixels."""
    directory = tmp_path_factory.mktemp("thermal")
    random = np.random.default_rng(0)
    scene = tensile_test(IMAGE_SIZE)
    (strip,) = scene.surfaces
    strip = replace(
        strip,
        position_function=lambda s, t, load, compute_position=strip.position_function: (
            compute_position(s, t, load) + (10 * load, 0, 0)
        ),
    )
    scene = Scene(scene.rig, [strip], 0.85)
    for frame in range(FRAME_COUNT):
        for view, image in enumerate(render_image_pair(scene, frame / 5, random)):
            cv2.imwrite(directory / f"visible{frame}_{view}.png", image)

        def render_heat(shape, _, frame=frame):
            t, s = ((np.arange(n, dtype=np.float32) - (n - 1) / 2) * 0.2 for n in shape)
            return np.exp(
                -((s - locate_spot(frame)[0]) ** 2 + (t[:, None] - locate_spot(frame)[1]) ** 2) / 25
            )

        warm = Scene(THERMAL_CALIBRATION, [replace(strip, texture=render_heat)], 2.4).render(1, frame / 5)
        cv2.imwrite(
            directory / f"heat{frame}.tif", to_counts(20 + 60 * warm + random.normal(0, 0.05, warm.shape))
        )
    (directory / "calibration.json").write_text(make_calibration_json(scene.rig))
    return directory, scene


def format_pairs(scene):
    """Return the setting `pairs`, rounded to whole pixels as a user would read them."""
    points = np.array([(60, 60), (340, 70), (200, 150), (70, 240), (330, 230), (140, 100)])
    thermal_pixels = np.rint(THERMAL_CALIBRATION.project(scene.compute_ground_truth(points, 0)[0])[1])
    return f"pairs = {np.stack([points, thermal_pixels], axis=1).tolist()}"


def write_config(dataset, name, registration, stream_settings="", pacing="pacing = 'file'"):
    (path := dataset[0] / f"{name}.toml").write_text(
        f"""
        source = {{kind = "files", left = "visible*_0.png", right = "visible*_1.png", {pacing}}}
        geometry.calibration = "calibration.json"
        grid = {{roi = [50, 50, 350, 250], step = 6}}
        correlation = {{subset = 25, order = 2}}
        gauges.all = {{kind = "area", region = [50, 50, 350, 250], quantity = "temperature"}}
        alarms.hot = {{field = "temperature", trip = 50}}
        recording = {{path = "{name}.mcap", overwrite = true}}
        metrics.enabled = false
        dashboard.enabled = false
        {stream_settings or "stream.enabled = false"}
        [thermal]
        {"" if "source" in registration else "source = {kind = 'files', left = 'heat*.tif'}"}
        {SETTINGS}{registration}
        """
    )
    return path


def measure_spot_errors(scene, fields):
    """Yield the distances in thermal px between the hot spot and the centroid of the hot points."""
    for field in fields:
        excess = np.maximum(field.temperature[field.valid] - 30, 0)
        centroid = excess @ field.position[field.valid] / excess.sum()
        yield (
            np.linalg.norm(
                centroid - scene.surfaces[0].position_function(*np.array(locate_spot(field.frame), float), 0)
            )
            / PIXEL_MM
        )


def test_temperatures_follow_the_material_into_gauges_alarms_and_exports(dataset):
    directory, scene = dataset
    assert (
        result := run_command("run", write_config(dataset, "pairs", format_pairs(scene)))
    ).returncode == 0, result.stderr
    fields = list(rtdic.read(directory / "pairs.mcap"))
    assert len(fields) == FRAME_COUNT
    assert max(measure_spot_errors(scene, fields)) < 0.5
    reading = fields[-1].gauges["all"]
    assert reading.unit["maximum"] == "degC" and reading.value["maximum"] == pytest.approx(79, abs=2)
    assert reading.value["minimum"] == pytest.approx(20, abs=0.3) and "Alarm 'hot': trip" in result.stdout

    assert (
        run_command("export", directory / "pairs.mcap", directory / "pairs.csv", "--fields").returncode == 0
    )
    table = pd.read_csv(directory / "pairs.csv")
    np.testing.assert_allclose(
        table["temperature [degC]"][-len(fields[-1].points) :], fields[-1].temperature, 1e-6
    )
    assert run_command("report", directory / "pairs.mcap").returncode == 0
    assert "Temperature, °C: from" in (directory / "pairs.html").read_text()


def test_a_bad_thermal_image_ends_the_run_and_the_fields_before_it_are_kept(dataset):
    directory, scene = dataset
    for frame in range(3):
        shutil.copy(directory / f"heat{frame}.tif", directory / f"cut{frame}.tif")
    (directory / "cut3.tif").write_bytes((directory / "heat3.tif").read_bytes()[:500])
    source = "source = {kind = 'files', left = 'cut*.tif'}\n"
    error = run_failing_command("run", write_config(dataset, "cut", source + format_pairs(scene)))
    assert "cut3.tif" in error and "The 3 frames before it were measured" in error
    assert [field.gauges["all"].valid for field in rtdic.read(directory / "cut.mcap")] == [True] * 3


@pytest.mark.parametrize(("top", "clipped"), [(65535, True), (16383, True), (4095, True), (4100, False)])
def test_a_count_at_the_top_of_the_cameras_range_is_unknown(top, clipped):
    degrees = counts_to_temperatures(np.array([[0, 1023, top]], np.uint16), 0.1, 0)
    assert np.isnan(degrees[0]).tolist() == [True, False, clipped]


def test_heated_target_registers_the_thermal_camera(dataset, random):
    directory, scene = dataset
    squares = np.pad(np.indices((6, 8)).sum(axis=0) % 2, 1, constant_values=1).astype(np.float32)
    board = cv2.GaussianBlur(np.kron(squares, np.ones((70, 70), np.float32)), (0, 0), 2.5)
    for view in (0, 1):
        cv2.imwrite(
            directory / f"board{view}.png",
            photograph(render_planar_texture(scene.rig, view, board, (35, 28), 10), random),
        )
    cv2.imwrite(
        directory / "board.tif",
        to_counts(40 - 8 * render_planar_texture(THERMAL_CALIBRATION, 1, board, (35, 28), 10)),
    )
    images = 'left = "board0.png", right = "board1.png", thermal = "board.tif"'
    target = f'target = {{board = "chessboard:7x5:7", {images}'
    assert "Set thermal.target.roll" in run_failing_command(
        "run", write_config(dataset, "target", target + "}")
    )
    assert (
        result := run_command("run", write_config(dataset, "target", target + ", roll = 0}"))
    ).returncode == 0, result.stderr
    assert max(measure_spot_errors(scene, rtdic.read(directory / "target.mcap"))) < 0.5


def test_disconnected_thermal_camera_invalidates_only_the_temperatures(dataset, producer, make_bench):
    directory, scene = dataset
    image = cv2.imread(directory / "heat0.tif", cv2.IMREAD_UNCHANGED).view(np.uint8)
    bench = make_bench([[image, image]], 20, THERMAL_SIZE, "Mono16")
    port = find_free_port()
    source = f"source = {{kind = 'cameras', left = 'L100', producers = '{producer}', frame_rate = 20, "
    source += "pixel_format = 'Mono16'}\n"
    path = write_config(dataset, "live", source + format_pairs(scene), f"stream.port = {port}")
    text = path.read_text().replace('geometry.calibration = "calibration.json"', "").split("\n", 2)[2]
    path.write_text(
        f"source = {{kind = 'simulator', width = 480, height = 300, cycle = 2}}\n{text}".replace(
            "step = 6", "step = 20"
        )
    )
    with launch_run(path, port) as (process, stream):
        next(field for field in stream if field.gauges["all"].valid)
        bench.cameras[0].unplugged = 1
        wait_for_line(process, "is lost")
        # The camera has sent its last image by now. Exposure times are compared, so delays do not matter.
        expiry_time = time.time() + MAX_AGE
        field = next(field for field in stream if field.time > expiry_time)
        assert field.valid.mean() > 0.9
        assert np.isnan(field.temperature).all()
        assert not field.gauges["all"].valid

        def has_reported_fault():
            status = json.loads(run_command("status", "--json", "--pid", process.pid).stdout)
            return not status["healthy"] and status["alarms"]["hot"]["fault"]

        wait_until(has_reported_fault, TIMEOUT)
        bench.power_up(bench.cameras[0])
        next(field for field in stream if field.gauges["all"].valid)
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 0


def test_a_late_image_is_read_where_the_points_were_and_hidden_points_get_none():
    x, y = np.meshgrid(np.arange(-20.0, 21), np.arange(-10.0, 11))
    front = np.column_stack([x.ravel(), y.ravel(), np.full(x.size, 400.0)])
    position = np.vstack(
        [front, front[np.abs(front).max(axis=1, where=[True, True, False], initial=0) < 5] + (0, 0, 30)]
    )
    field, normals = (
        make_exact_field(position[:, :2], position, position),
        np.tile((0, 0, -1.0), (len(position), 1)),
    )
    normals[0] *= -1
    thermography = ThermalProjector(ThermalView(LENS, Pose(np.eye(3), np.zeros(3)), 0.1), field, normals, 1.5)
    ramp = np.tile(
        (np.arange(160, dtype=np.float32) - 79.5) * PIXEL_MM, (120, 1)
    )  # the degrees are the x in mm

    def apply_at(time):
        return thermography.add_temperatures(
            replace(field, displacement=field.displacement + (4 * time, 0, 0)), time, 0.05
        )

    assert np.isnan(apply_at(0).temperature).all() and np.isnan(apply_at(1).temperature).all()
    thermography.add_image(0.75, ramp)
    field_at_two = apply_at(2)
    np.testing.assert_allclose(field_at_two.temperature[1 : len(front)], front[1:, 0] + 3, atol=1e-3)
    assert np.isnan(field_at_two.temperature[0]) and np.isnan(field_at_two.temperature[len(front) :]).all()
    assert np.nanmedian(field_at_two.temperature_sigma) == pytest.approx(
        np.hypot(0.05, 0.2 * PIXEL_MM), rel=1e-3
    )
    assert np.isnan(apply_at(2.5).temperature).all()


def test_pairs_that_fit_no_camera_are_refused(random):
    position = random.uniform((-30, -20, 390), (30, 20, 410), (8, 3))
    pixels = THERMAL_CALIBRATION.project(position)[1]
    assert ThermalView.fit(LENS, position, pixels).rms_error < 1e-3
    pixels[5] += (9, 0)
    with pytest.raises(rtdic.InputError, match=f"most of all that at {pixels[5, 0]:.0f}, "):
        ThermalView.fit(LENS, position, pixels)
    with pytest.raises(rtdic.InputError, match="not in line"):
        ThermalView.fit(LENS, np.outer(np.arange(8.0), (1, 1, 0)) + (0, 0, 400), pixels)
