"""Tracking time and memory against the job's size, on images that no parameter was tuned on."""

import json
import subprocess
import sys
import time

import cv2
import numpy as np

import rtdic
from tools.benchmarks.memory import get_peak_memory_mb

FRAME_COUNT = 7


def generate_frames(size, bits=8, strain=0.0, degrees=0.0):
    """Yield images of drifting blurred noise, which is fast to generate at any size."""
    random = np.random.default_rng(0)
    pattern = cv2.GaussianBlur(random.standard_normal(size[::-1], np.float32), (0, 0), 1.4)
    pattern = 128 + 95 * np.tanh(pattern / pattern.std())
    noise = 2 * random.standard_normal((size[1] + FRAME_COUNT, size[0]), np.float32)
    for n in range(FRAME_COUNT + 1):
        motion = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees * (n > 0), 1 + strain * (n > 0))
        motion[:, 2] += 0.37 * n, 0.21 * n
        intensity = cv2.warpAffine(
            pattern, motion, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        intensity += noise[::-1][n : n + size[1]] if n % 2 else noise[n : n + size[1], ::-1]
        yield np.rint(intensity.clip(0, 255) * 2 ** (bits - 8)).astype(np.uint8 if bits == 8 else np.uint16)


def measure_job(count, megapixels, subset=31, order=1, mask=False, explicit_sizes=False, **scene):
    """Return the seconds for start-up, frame 1 and a later frame, the added MB, and the point statistics."""
    size = tuple(round((megapixels * 1e6 * ratio) ** 0.5) for ratio in (1.5, 1 / 1.5))
    images = list(generate_frames(size, **scene))
    margin = 60 + round(size[0] * (scene.get("strain", 0) + scene.get("degrees", 0) / 57) / 2)
    step = max(round(((size[0] - 2 * margin) * (size[1] - 2 * margin) / count) ** 0.5), 1)
    points = rtdic.grid(size[::-1], step, margin=margin)
    holes = [(x, y, 25) for x in range(150, size[0], 300) for y in range(150, size[1], 300)]
    mask = rtdic.region(size[::-1], None, holes) if mask else None
    rtdic.Tracker(images[0][:99, :99], [(50, 50)]).track(images[1][:99, :99])
    if explicit_sizes:
        subset = rtdic.Tracker(images[0], points).layout.sizes
        order = 1
    with open("/proc/self/clear_refs", "w") as peak:  # noqa: PTH123
        peak.write("5")
    initial_megabytes = get_peak_memory_mb()
    times = [time.perf_counter()]
    tracker = rtdic.Tracker(images[0], points, subset, order, mask=mask)
    for image in images[1:]:
        times.append(time.perf_counter())
        match = tracker.track(image)
    seconds = np.diff([*times, time.perf_counter()])
    memory = get_peak_memory_mb() - initial_megabytes
    return seconds[0], seconds[1], np.median(seconds[3:]), memory, len(points), match.valid.mean()


def measure_in_subprocess(*arguments, **options):
    """Run `measure_job` in a new process, so that earlier jobs do not affect its peak memory."""
    call = f"measure_job(*{arguments}, **{options})"
    script = f"from tools.benchmarks.scaling import *; print(json.dumps({call}))"
    return json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)


AUTO = {"subset": "auto", "order": "auto"}
JOBS = [
    *[(count, 2.4, AUTO) for count in (15, 150, 1500, 15_000, 150_000)],
    *[(15_000, megapixels, AUTO) for megapixels in (0.3, 24)],
    (150_000, 24, AUTO),
    (15_000, 2.4, {"explicit_sizes": True}),
    *[(15_000, 2.4, {"subset": subset}) for subset in (11, 31, 101)],
    *[(15_000, 2.4, each) for each in ({"order": 2}, {"mask": True}, {"bits": 16})],
    *[(15_000, 2.4, each) for each in ({"strain": 0.2}, {"degrees": 30})],
]


def report():
    for count, megapixels, options in JOBS:
        start, first, frame, memory, points, valid = measure_in_subprocess(count, megapixels, **options)
        yield f"{points:,} points, {megapixels} MP, {options}"
        yield (
            f"    start {start:.2f} s, first frame {first:.2f} s, then {1000 * frame:.2f} ms, "
            f"{1e6 * frame / points:.2f} us a point; {memory:.0f} MB; {valid:.1%} valid"
        )
