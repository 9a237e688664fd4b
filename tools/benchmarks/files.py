"""Throughput of `rtdic analyse` for each image file format, against the time to only decode the files."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

import rtdic
from rtdic.calibration.files import save_calibration
from rtdic.config.sources import Simulator
from rtdic.sources.simulator import SimulatedTest

WIDTH, HEIGHT = 2048, 1536  # px
FRAME_COUNT = 60
SHORT_RUN_FRAME_COUNT = 10  # the frames whose two-digit number matches the glob "0?"
WRITE_OPTIONS = {"tif": [cv2.IMWRITE_TIFF_COMPRESSION, 1], "png": [], "jpg": []}


def _time_analysis(directory, number_glob, extension):
    """Return the seconds that `rtdic analyse` takes for the frames whose numbers match `number_glob`."""
    left, right = (f"{number_glob}_{view}.{extension}" for view in (0, 1))
    command = [sys.executable, "-m", "rtdic", "analyse", "--calibration", "rig.json", "--out", "run.mcap"]
    command += ["--left", left, "--right", right, "--overwrite"]
    start_time = time.perf_counter()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - start_time


def _time_decoding(directory, extension):
    """Return the seconds that OpenCV takes to read one pair."""
    start_time = time.perf_counter()
    for path in Path(directory).glob(f"0?_?.{extension}"):
        cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    return (time.perf_counter() - start_time) / SHORT_RUN_FRAME_COUNT


def report():
    simulation = SimulatedTest(Simulator(width=WIDTH, height=HEIGHT, cycle=FRAME_COUNT))
    with tempfile.TemporaryDirectory() as directory:
        save_calibration(Path(directory, "rig.json"), simulation.scene.rig)
        for extension, options in WRITE_OPTIONS.items():
            for number in range(FRAME_COUNT):
                for view, image in enumerate(simulation.read(number).images):
                    cv2.imwrite(f"{directory}/{number:02}_{view}.{extension}", image, options)
            decoding_time = _time_decoding(directory, extension)
            short_run_time = _time_analysis(directory, "0?", extension)
            full_run_time = _time_analysis(directory, "??", extension)
            time_per_pair = (full_run_time - short_run_time) / (FRAME_COUNT - SHORT_RUN_FRAME_COUNT)
            startup_time = short_run_time - SHORT_RUN_FRAME_COUNT * time_per_pair
            point_count = next(rtdic.read(f"{directory}/run.mcap")).valid.sum()
            yield (
                f"{extension}, {point_count:,} points: {startup_time:.1f} s to start, "
                f"then {1 / time_per_pair:.1f} pairs/s; "
                f"OpenCV alone decodes {1 / decoding_time:.0f} pairs/s on one core"
            )
