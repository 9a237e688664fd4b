"""The speed of `Tracker.track` on one thread, compared with OpenCV's Lucas-Kanade and with al-dic."""

import importlib.util
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

import rtdic
from rtdic.correlation.simd import WIDTH
from rtdic.simulation.speckle import Speckle, photograph

SPECKLE = Speckle((2048, 2048))
SUBSET_SIZE = 31
FRAME_COUNT = 11
WARM_UP_FRAME_COUNT = 3
# The convergence criteria of the other libraries.
MAX_ITERATIONS = 30
TOLERANCE = 1e-3  # px


class Case(NamedTuple):
    track: Callable
    """Takes an image and an initial guess (N, 2), and returns the displacement (N, 2)."""
    points: np.ndarray
    frames: list
    """Each is an image and its true motion."""


@cache
def make_sequence(strain=0.0, degrees=0.0, speed=1):
    """Return the reference, and frames that translate and stretch slightly about the given deformation."""
    rng = np.random.default_rng(0)
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    reference = photograph(SPECKLE.cover(), rng)
    frames = []
    for step in speed * np.arange(1, FRAME_COUNT + 1):
        stretch = np.diag([1 + strain + 2e-4 * step, 1 - 0.4 * strain - 1e-4 * step])
        motion = rotation @ stretch, (0.31 * step, 1.5 * np.sin(step / 4))
        frames.append((photograph(SPECKLE.cover(*motion), rng), motion))
    return reference, frames


def prepare_rtdic(reference, points, order=1):
    """rtdic ignores the initial guess, which is an advantage that only the other libraries get."""
    tracker = rtdic.Tracker(reference, points, subset=SUBSET_SIZE, order=order)
    return lambda image, guess: tracker.track(image).displacement


def prepare_lucas_kanade(reference, points):
    reference_points = points.astype(np.float32)
    options = {
        "winSize": (SUBSET_SIZE, SUBSET_SIZE),
        "maxLevel": 0,
        "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, MAX_ITERATIONS, TOLERANCE),
        "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
    }

    def track_image(image, guess):
        initial_points = (points + guess).astype(np.float32)
        tracked_points, *_ = cv2.calcOpticalFlowPyrLK(
            reference, image, reference_points, initial_points, **options
        )
        return tracked_points - reference_points

    return track_image


def prepare_al_dic(reference, points):
    """Only al-dic's first-order numba kernel is timed. The subsets are prepared beforehand."""
    from al_dic.solver import numba_kernels

    intensity = reference.astype(float)
    derivative_taps = np.array([1, -8, 0, 8, -1]) / 12
    gradients = [cv2.filter2D(intensity, -1, derivative_taps.reshape(shape)) for shape in ((1, 5), (5, 1))]
    subsets = numba_kernels.precompute_subsets_6dof_numba(
        points, intensity, *gradients, np.ones_like(intensity), SUBSET_SIZE // 2, SUBSET_SIZE, SUBSET_SIZE
    )

    def track_image(image, guess):
        u, v = guess.T.copy()
        parameters, *_ = numba_kernels.icgn_6dof_parallel(
            points, u, v, *subsets[:10], image.astype(float), TOLERANCE, MAX_ITERATIONS
        )
        return parameters[:, 4:6]

    return track_image


def make_case(prepare, margin=48, deformation=(), **settings):
    """`deformation` holds the arguments of `make_sequence`, and `settings` are passed to `prepare`."""
    reference, frames = make_sequence(*deformation)
    points = rtdic.grid(SPECKLE.shape, 16, margin=margin)
    return Case(prepare(reference, points, **settings), points, frames)


def measure_cases(cases):
    """Return the points per second, and the last frame's RMS error in px, each by the name of the case.

    The cases alternate frame by frame, so that a change in the machine's load affects all of them equally.
    """
    rng = np.random.default_rng(1)
    durations = {name: [] for name in cases}
    rms_errors = {}
    for frame_index in range(FRAME_COUNT):
        for name, case in cases.items():
            image, motion = case.frames[frame_index]
            expected = SPECKLE.compute_displacement(case.points, *motion)
            guess = expected + rng.uniform(-0.1, 0.1, expected.shape)
            start_time = time.perf_counter()
            displacement = case.track(image, guess)
            durations[name].append(time.perf_counter() - start_time)
            rms_errors[name] = np.sqrt(np.mean((displacement - expected) ** 2))
    rates = {
        name: len(case.points) / np.median(durations[name][WARM_UP_FRAME_COUNT:])
        for name, case in cases.items()
    }
    return rates, rms_errors


def report():
    cases = {
        "Lucas-Kanade": make_case(prepare_lucas_kanade),
        "rtdic": make_case(prepare_rtdic),
        "rtdic, order 2": make_case(prepare_rtdic, order=2),
        "rtdic, automatic order": make_case(prepare_rtdic, order="auto"),
        "rtdic, at rest": make_case(prepare_rtdic, deformation=(0.0, 0.0, 0)),
        "rtdic, 5% strain": make_case(prepare_rtdic, margin=80, deformation=(0.05,)),
        "rtdic, rotated 10 degrees": make_case(prepare_rtdic, margin=200, deformation=(0.0, 10.0)),
    }
    if importlib.util.find_spec("al_dic"):
        cases["al-dic"] = make_case(prepare_al_dic)
    else:
        yield "al-dic is not installed (pip install --no-deps al-dic)"
    yield f"{len(cases['rtdic'].points):,} points on 4 MP, subset {SUBSET_SIZE}, SIMD width {WIDTH}"
    rates, rms_errors = measure_cases(cases)
    for name, rate in rates.items():
        ratios = ", ".join(
            f"{rate / rates[baseline]:.2f}x {baseline}"
            for baseline in ("Lucas-Kanade", "rtdic")
            if baseline != name
        )
        yield f"{name}: {rate:,.0f} points/s, {ratios}, RMS error {rms_errors[name]:.4f} px"
