"""Calibration from the public sets of target images, against the calibrations that come with them."""

import time

import numpy as np

import rtdic
from rtdic.calibration.fitting import fit_views
from rtdic.calibration.targets.board import parse_board
from rtdic.workflows.calibration_views import read_views
from tools.benchmarks.challenge import DATA_DIRECTORY, read_image_set

IMAGE_SETS = {
    "dots": ("calib-dots-d-specimen", "dots:14x10:7", "*_0.jpeg", "*_1.jpeg"),
    "chessboard": ("calib-chessboard-opencv", "chessboard:9x6:25", "left*", "right*"),
}


def calibrate_set(name):
    """The fit, the set's own calibration, and the seconds taken to find the targets and to fit them."""
    directory, board_text, *globs = IMAGE_SETS[name]
    board = parse_board(board_text)
    start = time.perf_counter()
    views = read_views(*(DATA_DIRECTORY / directory / "images" / glob for glob in globs), board)
    detection_end = time.perf_counter()
    fit = fit_views(board, views)
    seconds = detection_end - start, time.perf_counter() - detection_end
    return fit, rtdic.load_calibration(DATA_DIRECTORY / directory / "calibration.json"), seconds


def compute_baseline_error(fit, reference):
    return fit.compute_rig_estimates()["baseline"].value / np.linalg.norm(reference.translation) - 1


def measure_specimen_error(calibration):
    """The median epipolar error in px on the D-specimen, which was imaged with the rig of the dot set."""
    pair = read_image_set("stereo-d-specimen/images/*-0000_?.png")
    points = np.mgrid[300:1601:32, 460:671:32].reshape(2, -1).T
    return rtdic.StereoTracker(*pair, calibration, points, subset=31, order=1).epipolar_error


def report():
    if not DATA_DIRECTORY.is_dir():
        yield f"skipped: the image sets are not at {DATA_DIRECTORY}"
        return
    for name in IMAGE_SETS:
        fit, reference, (detection_time, fit_time) = calibrate_set(name)
        yield (
            f"{name}: {len(fit.used_view_names)} of {fit.input_view_count} pairs, RMS {fit.rms:.3f} px "
            f"({fit.ideal_rms:.3f} with an ideal board), "
            f"baseline {compute_baseline_error(fit, reference):+.2%} from "
            f"the set's; {detection_time:.1f} s to find, on a thread for each core, "
            f"and {fit_time:.1f} s to fit"
        )
        if name == "dots":
            rigs = {"ours": fit.to_calibration(), "VIC-3D's": reference}
            for owner, rig in rigs.items():
                pixels = fit.pixels.swapaxes(0, 1).reshape(2, -1, 2)
                on_dots = np.nanmedian(np.abs(rig.triangulate(*pixels).epipolar))
                on_specimen = measure_specimen_error(rig)
                yield (
                    f"epipolar error, {owner}: {on_dots:.3f} px on the dots, "
                    f"{on_specimen:.3f} on the specimen"
                )
