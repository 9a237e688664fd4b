"""Helpers that several test modules share: system programs, `rtdic` subprocesses and synthetic data."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import cv2
import numpy as np
import psutil
import pytest

import rtdic
from rtdic.simulation.speckle import photograph

RTDIC_COMMAND = [sys.executable, "-m", "rtdic"]

# In seconds. They are generous, because the first command may compile kernels on a loaded machine.
_COMMAND_TIMEOUT = 200
_FIELD_TIMEOUT = 90
_EXIT_TIMEOUT = 20


def skip_or_fail(reason):
    """Skip the test because a prerequisite is absent, or fail it if the variable CI is set."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name):
    """Return the path of a system program that the test needs, or call `skip_or_fail`."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        skip_or_fail(f"{name} is not installed")
    return path


def run_command(*arguments, **options):
    """Run `rtdic` to completion. `options` are passed to `subprocess.run`."""
    return subprocess.run(
        [*RTDIC_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=_COMMAND_TIMEOUT,
        **options,
    )


def run_failing_command(*arguments):
    """Run `rtdic`, assert that it fails with a one-line error and no traceback, and return that line."""
    result = run_command(*arguments)
    assert result.returncode == 1, result.stdout + result.stderr
    assert result.stderr.startswith("Error: "), result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


@contextmanager
def launch_run(config_path, port, *options):
    """Start `rtdic run`, and yield its process and an iterator over the fields of its stream on `port`.

    On exit, this waits for the run to end, and asserts that it leaves no process and no temporary file.
    """
    temporary_directory = config_path.parent / "t"  # short, to fit the path limit of Unix sockets
    temporary_directory.mkdir()
    process = subprocess.Popen(
        [*RTDIC_COMMAND, "run", config_path, *map(str, options)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    )
    try:
        yield process, rtdic.subscribe(f"tcp://127.0.0.1:{port}", timeout=_FIELD_TIMEOUT)
        process.communicate(timeout=_EXIT_TIMEOUT)  # returns when all descendants have closed the pipes
        assert not list(temporary_directory.iterdir())
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        error.add_note("".join(process.communicate()))
        raise


def wait_for_line(process, text):
    """Read the standard output of `process`, and return the next line that contains `text`."""
    return next(line for line in process.stdout if text in line)


def list_pipeline_processes(process):
    """Return the pipeline processes of the supervisor `process`. They are children of its fork server."""
    children = psutil.Process(process.pid).children()
    return [grandchild for child in children for grandchild in child.children()]


def compute_rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis=axis))


def make_rotation_matrix(degrees):
    """Return the (2, 2) matrix of a rotation that appears counterclockwise in an image."""
    return cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]


def render_image_pair(scene, load, rng, **exposure):
    """Return the noisy images of both cameras of `scene` at `load`."""
    return [photograph(scene.render(view, load), rng, **exposure) for view in (0, 1)]


def make_calibration_json(calibration, **overrides):
    """Return `calibration` as JSON text with OpenCV's names, with the keys in `overrides` replaced."""
    document = {
        "K1": calibration.camera1.matrix.tolist(),
        "dist1": calibration.camera1.distortion.tolist(),
        "K2": calibration.camera2.matrix.tolist(),
        "dist2": calibration.camera2.distortion.tolist(),
        "R": calibration.rotation.tolist(),
        "T": calibration.translation.tolist(),
        "units": "mm",
        "image_size_wh": calibration.image_size,
    }
    return json.dumps(document | overrides)


def make_exact_field(points, reference_position, deformed_position, sigma=1e-4):
    """Return a noise-free field in mm, in which all points are valid."""
    point_count = len(points)
    return rtdic.Field(
        points=points,
        position=reference_position,
        displacement=deformed_position - reference_position,
        sigma=np.ones_like(reference_position) * sigma,
        status=np.zeros(point_count, np.uint8),
        zncc=np.ones(point_count),
        unit="mm",
    )


def render_planar_texture(calibration, view, texture, centre, pixels_per_mm, distance=400.0):
    """Render the image `texture` on a plane, as the camera with the index `view` sees it.

    The plane is perpendicular to camera 1's axis, at `distance` mm. The texture's point `centre`, in mm from
    its corner, lies on that axis.
    """
    width, height = calibration.image_size
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2)
    camera = (calibration.camera1, calibration.camera2)[view]
    directions = np.pad(camera.rays(pixels)[0], ((0, 0), (0, 1)), constant_values=1)
    origin = np.zeros(3)
    if view == 1:
        directions = directions @ calibration.rotation
        origin = -calibration.translation @ calibration.rotation
    intersections = origin + directions * ((distance - origin[2]) / directions[:, 2:])
    texture_pixels = ((intersections[:, :2] + centre) * pixels_per_mm - 0.5).astype(np.float32)
    return cv2.remap(texture, texture_pixels.reshape(height, width, 2), None, cv2.INTER_LINEAR, borderValue=1)
