"""The CPU time and network traffic of a run: a linear model, fitted to some runs and tested on others."""

import json
import math
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import psutil
import zmq
from scipy.optimize import nnls

from rtdic.messaging.endpoints import Endpoints
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket
from tools.benchmarks.pipeline import start_run
from tools.benchmarks.traffic import measure_traffic

ROLES = ("acquisition", "worker", "collector")
OVERLAP_ROW_COUNT = 130  # empirical: the image rows that two adjacent workers both receive
CPU_HEADROOM = 1.25
MAX_WORKERS_PER_RIG = 256


class RunSize(NamedTuple):
    image_side: float
    step: int
    subset: int
    worker_count: int
    rig_count: int = 1

    @property
    def roi(self):
        side = self.image_side
        return [side // 16, side // 8, side * 15 // 16, side * 7 // 8]


FITTED_RUNS = [
    RunSize(512, 40, 31, 1),
    RunSize(1024, 8, 21, 2),
    RunSize(2048, 16, 31, 2),
    RunSize(2048, 40, 61, 1),
    RunSize(1024, 24, 31, 8),
    RunSize(512, 5, 25, 3, 3),
]
VALIDATION_RUNS = [
    RunSize(768, 12, 27, 1),
    RunSize(1536, 7, 35, 2),
    RunSize(3072, 24, 45, 4),
    RunSize(768, 10, 31, 2, 2),
]
# The rows of the manual's table: rigs, megapixels, points of each rig, and frames per second.
EXAMPLES = [
    (1, 1, 4000, 25),
    (1, 5, 20_000, 10),
    (1, 5, 20_000, 50),
    (1, 24, 150_000, 5),
    (4, 5, 20_000, 10),
    (4, 12, 50_000, 2),
    (16, 5, 20_000, 2),
    (16, 24, 100_000, 0.5),
    (16, 12, 50_000, 30),
]


def erase_vertical_stripe(image):
    """Return a copy in which every band has points that cannot be tracked."""
    image = image.copy()
    image[:, 1000:1020] = 128
    return image


def make_config_text(size):
    scene_settings = "cycle = 60" if size.rig_count == 1 else "cycle = 30, scene = 'cylinder'"
    lines = [
        f"source = {{kind = 'simulator', pacing = 'file', {scene_settings}, "
        f"width = {size.image_side}, height = {size.image_side}}}",
        f"grid = {{roi = {size.roi}, step = {size.step}}}",
        f"correlation.subset = {size.subset}",
        f"pipeline.workers = {size.worker_count}",
        "dashboard.enabled = false",
        "metrics.enabled = false",
    ]
    if size.rig_count > 1:
        lines += [f"rigs.r{index}.source.bearing = {60 * index}" for index in range(size.rig_count)]
    return "\n".join(lines)


def _sample_cpu_seconds(stream, processes):
    """Return the current frame number, and the CPU seconds that the processes of each role have used."""
    drain_deadline = time.monotonic() + 0.5  # queued fields are older than the CPU times, so they are skipped
    frame = next(field.frame for field in stream if time.monotonic() > drain_deadline)
    cpu_seconds = np.zeros(len(ROLES))
    for process in processes:
        if process["role"] in ROLES:
            times = psutil.Process(process["pid"]).cpu_times()
            cpu_seconds[ROLES.index(process["role"])] += times.user + times.system
    return frame, cpu_seconds


def measure_cpu_seconds(size):
    """Return each role's CPU seconds per frame, over at least 60 frames and 6 s, and the point count."""
    with start_run(make_config_text(size)) as stream:
        point_count = next(field for field in stream if field.frame >= 5).valid.sum()
        status = subprocess.run([sys.executable, "-m", "rtdic", "status", "--json"], capture_output=True)
        processes = json.loads(status.stdout)["processes"]
        first_frame, initial_seconds = _sample_cpu_seconds(stream, processes)
        min_end_time = time.monotonic() + 6
        while True:
            last_frame, final_seconds = _sample_cpu_seconds(stream, processes)
            if last_frame - first_frame >= 60 and time.monotonic() >= min_end_time:
                break
        psutil.Process(processes[0]["pid"]).terminate()
        for _ in stream:  # wait for the end of the run
            pass
    return (final_seconds - initial_seconds) / (last_frame - first_frame), point_count


def compute_model_terms(size, point_count):
    """For each role, return the quantities in which its CPU time is assumed to be linear."""
    megapixels = size.image_side**2 / 1e6
    stitched_point_count = point_count if size.rig_count > 1 else 0
    return [
        [size.rig_count, size.worker_count, size.rig_count * megapixels],
        [size.worker_count, point_count, point_count * (size.subset / 31) ** 2],
        [size.rig_count, size.worker_count, point_count, stitched_point_count],
    ]


def fit_model(sizes):
    """Return each role's non-negative coefficients, which minimize the relative error of its CPU time."""
    rows_by_role = [[] for _ in ROLES]
    for size in sizes:
        cpu_seconds, point_count = measure_cpu_seconds(size)
        terms_by_role = compute_model_terms(size, point_count)
        for rows, terms, seconds in zip(rows_by_role, terms_by_role, cpu_seconds, strict=True):
            rows.append(np.array(terms) / seconds)
    return [nnls(np.array(rows), np.ones(len(rows)))[0] for rows in rows_by_role]


def predict_cpu_seconds(model, size, point_count):
    terms_by_role = compute_model_terms(size, point_count)
    return np.array([np.dot(weights, terms) for weights, terms in zip(model, terms_by_role, strict=True)])


def measure_encryption_cost():
    """Return the CPU seconds per gigabyte at each end of a CURVE socket over TCP."""
    message_count = 1000
    payload = np.ones(700_000, np.uint8)
    context = zmq.Context()
    address = Endpoints.create_on_loopback().bands
    receiver = MessageSocket(context, zmq.PULL).bind(address)
    sender = MessageSocket(context, zmq.PUSH).connect(address)
    start_time = time.process_time()
    for _ in range(message_count):
        sender.send(Message("frame", {"rows": payload}))
        receiver.receive()
    seconds_per_end = (time.process_time() - start_time) / 2
    context.destroy(linger=0)
    return seconds_per_end / (message_count * payload.nbytes / 1e9)


def estimate_resources(model, encryption_cost, rig_count, megapixels, points_per_rig, frame_rate):
    """Return the workers, the cores of a rig's acquisition and of the collector, and a rig's Gbit/s."""
    side = math.sqrt(1e6 * megapixels)
    for workers_per_rig in range(1, MAX_WORKERS_PER_RIG + 1):
        size = RunSize(side, 0, 31, workers_per_rig * rig_count, rig_count)
        megabytes = 2 * megapixels * (1 + OVERLAP_ROW_COUNT * (workers_per_rig - 1) / side)
        acquisition, workers, collector = predict_cpu_seconds(model, size, rig_count * points_per_rig)
        worker_seconds = workers + encryption_cost * rig_count * megabytes / 1000
        if CPU_HEADROOM * frame_rate * worker_seconds <= size.worker_count:
            break
    gigabits = frame_rate * megabytes * 8 / 1000
    return size.worker_count, frame_rate * acquisition / rig_count, frame_rate * collector, gigabits


def report():
    for name, ratio in (
        ("defaults", measure_traffic()),
        (
            "defaults, with lost points in every band",
            measure_traffic(modify_image=erase_vertical_stripe, frame_count=160),
        ),
        ("subset 31, first order", measure_traffic(correlation={"subset": 31, "order": 1})),
    ):
        yield f"8 workers on 4 MP are sent {ratio:.2f} times the frames: {name}"
    encryption_cost = measure_encryption_cost()
    yield f"CURVE over TCP takes {encryption_cost:.1f} s a GB at each end"

    model = fit_model(FITTED_RUNS)
    for role, weights in zip(ROLES, model, strict=True):
        yield f"{role}: {', '.join(f'{1e6 * weight:.3g}' for weight in weights)} us"
    for size in VALIDATION_RUNS:
        cpu_seconds, point_count = measure_cpu_seconds(size)
        ratios = predict_cpu_seconds(model, size, point_count) / cpu_seconds
        yield f"{size}, {point_count:,} points: the model gives {ratios.round(2)} of the times measured"
    for example in EXAMPLES:
        resources = estimate_resources(model, encryption_cost, *example)
        yield "| {} | {} | {:,} | {} | {} | {:.2f} | {:.2f} | {:.2f} |".format(*example, *resources)
