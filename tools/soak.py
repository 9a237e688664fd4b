"""A long run of rtdic with injected faults. The exit code is 1 if a check fails.

python -m tools.soak [--kills 100] [--frames 1000000]

In the kill stage, processes are killed at random times, singly and all at once. In the endurance stage, small
frames arrive faster than they can be measured, with a load cycle every 100 frames, while processes are
suspended and the worker is killed.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import rtdic
from rtdic.config.sources import Simulator
from rtdic.messaging.sockets import send_request
from rtdic.pipeline.messages.requests import CommandRequest, StatusRequest
from rtdic.pipeline.supervisor.run_registry import find_run
from rtdic.sources.simulator import SimulatedTest
from tools.benchmarks.pipeline import find_free_port

DEFAULT_KILL_COUNT = 100
DEFAULT_FRAME_COUNT = 1_000_000
SCENE = {"width": 160, "height": 128, "cycle": 100}
ROLE_NAMES = ("acquisition", "worker", "collector", "monitor", "recorder")
TIMEOUT = 120  # s


class Check(NamedTuple):
    text: str
    passed: bool
    depends_on_speed: bool = False
    """Whether it can fail only because the machine is busy."""


class ResourceUsage(NamedTuple):
    megabytes: float
    file_count: int


class SoakRun:
    """`rtdic run` on the simulator, in a new `directory`."""

    def __init__(self, directory, frame_rate, record_every=1):
        self.directory = directory
        self.stream_port = find_free_port()
        self._process = None
        directory.mkdir()
        scene = ", ".join(f"{key} = {value}" for key, value in SCENE.items())
        (directory / "rig.toml").write_text(
            f"""
            source = {{kind = "simulator", frame_rate = {frame_rate}, {scene}}}
            grid = {{roi = [40, 48, 120, 80], step = 16}}
            correlation = {{subset = 25, order = 2}}
            strain.enabled = false
            gauges.length = {{kind = "extensometer", start = [40, 64], end = [120, 64]}}
            alarms.long = {{gauge = "length", value = "strain", kind = "low", trip = -1}}
            pipeline.workers = 1
            stream.port = {self.stream_port}
            metrics.port = {find_free_port()}
            dashboard.enabled = false
            recording = {{path = "run", rotate_mb = 20, every = {record_every}}}
            [state]
            """
        )

    def start(self, state_option):
        """`state_option` is "--new" or "--resume". Returns the first healthy status."""
        environment = os.environ | {
            "TMPDIR": str(self.directory),
            "PYTHONPATH": str(Path(rtdic.__file__).parents[1]),
        }
        with (self.directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "rtdic", "run", "rig.toml", state_option],
                cwd=self.directory,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=environment,
            )
        return self.wait_until_healthy()

    def stop(self):
        self._process.terminate()
        self._process.wait(TIMEOUT)

    def kill_all_processes(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def kill_process(self, pid):
        """Return the first healthy status after the process has been replaced."""
        os.kill(pid, signal.SIGKILL)
        return self.wait_until_healthy(lambda status: pid not in get_pids(status).values())

    def wait_until_healthy(self, condition=lambda status: True):
        """Return the status once the run is healthy, has all its processes, and meets `condition`."""
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(rtdic.RtdicError):
                status = self._send_request(StatusRequest())
                is_complete = get_pids(status).keys() >= set(ROLE_NAMES)
                if is_complete and not (status["problem"] or status["disk_fault"]) and condition(status):
                    return status
            time.sleep(0.05)
        raise SystemExit(f"The run did not recover:\n{(self.directory / 'log').read_text()[-3000:]}")

    def wait_for_fields(self, field_count):
        expected_count = self.wait_until_healthy()["progress"]["measured"] + field_count
        return self.wait_until_healthy(lambda status: status["progress"]["measured"] >= expected_count)

    def rezero(self):
        """A refused re-zero has no effect, so it is repeated until one is accepted."""
        request = CommandRequest("rezero", "the soak test")
        self.wait_until_healthy(lambda _: self._send_request(request)["severity"] == "info")

    def read_fields(self):
        with suppress(rtdic.DamageError):  # the files of killed recorders are unfinished
            yield from rtdic.read(self.directory / "run")

    def _send_request(self, request):
        return send_request(
            find_run(self._process.pid, require_unique=True).request_endpoint, request.encode(), TIMEOUT
        )


def get_pids(status):
    return {entry["role"]: entry["pid"] for entry in status["processes"]}


class GroundTruth:
    def __init__(self):
        self._simulation = SimulatedTest(Simulator(**SCENE))
        self._displacements = {}  # by the frame's index in the load cycle

    def compute_error(self, field):
        """Return the displacement error in mm, for each point and axis."""
        zero_displacement = self._get_displacement(field.points, field.zero)
        return field.displacement - self._get_displacement(field.points, field.frame) + zero_displacement

    def _get_displacement(self, points, frame):
        phase = frame % SCENE["cycle"]
        if phase not in self._displacements:
            self._displacements[phase] = self._simulation.scene.compute_ground_truth(
                points, self._simulation.compute_load(phase)
            )[1]
        return self._displacements[phase]


def run_kill_stage(directory, kill_count, seed=0):
    """Yield a `Check` for each guarantee."""
    run = SoakRun(Path(directory, "kills"), frame_rate=50)
    generator = random.Random(seed)
    publication_times = {}  # by frame number
    kill_times = []

    def receive_fields():
        for field in rtdic.subscribe(f"tcp://127.0.0.1:{run.stream_port}"):
            publication_times[field.frame] = time.time()

    subscriber = threading.Thread(target=receive_fields, daemon=True)
    subscriber.start()
    targets = list(itertools.islice(itertools.cycle((*ROLE_NAMES, "all")), kill_count))
    generator.shuffle(targets)
    try:
        run.start("--new")
        run.wait_for_fields(25)
        run.rezero()
        for target in targets:
            status = run.wait_for_fields(generator.randrange(50))
            kill_times.append(time.time())
            if target == "all":
                run.kill_all_processes()
                run.start("--resume")
            else:
                run.kill_process(get_pids(status)[target])
        run.wait_for_fields(15)
        run.stop()
        subscriber.join(10)
    finally:
        run.kill_all_processes()

    truth = GroundTruth()
    frames = []
    zero_frames = []
    max_error = 0.0  # in sigmas
    for field in run.read_fields():
        frames.append(field.frame)
        if field.zero not in zero_frames[-1:]:
            zero_frames.append(field.zero)
        if field.frame != field.zero:
            max_error = np.nanmax(np.abs(truth.compute_error(field)) / field.sigma, initial=max_error)
    yield Check(
        f"{kill_count} kills, {targets.count('all')} of all processes; {len(frames):,} fields recorded",
        bool(frames),
    )
    yield from _check_lost_fields(publication_times, set(frames), kill_times, targets)
    yield Check(
        f"the zero was frame {' and then '.join(map(str, zero_frames))}, by one re-zero",
        len(zero_frames) == 2,
    )
    yield Check(f"the worst valid value is {max_error:.1f} sigma from the truth", max_error < 8)
    yield Check("frame numbers only increase", bool(np.all(np.diff(frames) > 0)))


def _check_lost_fields(publication_times, recorded_frames, kill_times, targets):
    lost_times = [when for frame, when in publication_times.items() if frame not in recorded_frames]
    max_distance = max(
        (min(abs(kill_time - lost_time) for kill_time in kill_times) for lost_time in lost_times), default=0.0
    )
    yield Check(
        f"{len(lost_times)} published fields are not recorded, all within {max_distance:.2f} s of a kill",
        max_distance <= 1,
        depends_on_speed=True,
    )
    # Such a kill loses the fields that were not written yet, and then those that overflow the queue.
    lossy_kill_count = sum(target in ("collector", "recorder", "all") for target in targets)
    groups = itertools.groupby(sorted(publication_times), recorded_frames.__contains__)
    gap_count = sum(not is_recorded for is_recorded, _ in groups)
    yield Check(
        f"they form {gap_count} gaps, for {lossy_kill_count} kills of the collector or the recorder",
        gap_count <= 2 * lossy_kill_count,
    )


def run_endurance_stage(directory, frame_count, frame_rate=2000, seed=0):
    """Yield a `Check` for each guarantee."""
    run = SoakRun(Path(directory, "long"), frame_rate, record_every=10)
    generator = random.Random(seed)
    latencies = []
    usages = []
    fault_count = 0
    try:
        status = run.start("--new")
        # The frame number follows the clock, so a slow machine could reach `frame_count` with few samples.
        while status["progress"]["frame"] < frame_count or fault_count < 6:
            time.sleep(min(frame_count / frame_rate / 12, 5))
            status = run.wait_for_fields(100)
            pids = get_pids(status)
            latencies.append(status["progress"]["latency"])
            usages.append({role_name: _measure_usage(pid) for role_name, pid in pids.items()})
            fault_count += 1
            if fault_count % 20 == 2:
                status = run.kill_process(pids["worker"])
            else:
                pid = pids[generator.choice(("acquisition", "worker", "collector", "monitor"))]
                os.kill(pid, signal.SIGSTOP)
                time.sleep(generator.uniform(0, 0.7))
                os.kill(pid, signal.SIGCONT)
        progress = run.wait_until_healthy()["progress"]
        run.stop()
    finally:
        run.kill_all_processes()

    yield from _check_frame_counts(run, progress, fault_count)
    half = len(latencies) // 2
    latency_growth = np.median(latencies[half:]) - np.median(latencies[:half])
    yield Check(
        f"the median latency is {1000 * np.median(latencies):.1f} ms ({1000 * latency_growth:+.1f})",
        latency_growth < 1,
        depends_on_speed=True,
    )
    yield from _check_usages(usages)
    yield _check_drift(run, progress["frame"])


def _measure_usage(pid):
    process = psutil.Process(pid)
    return ResourceUsage(process.memory_info().rss / 1e6, process.num_fds())


def _check_frame_counts(run, progress, fault_count):
    frame_count = progress["frame"] + 1
    measured = progress["measured"]
    dropped = sum(progress["drops"].values())
    yield Check(
        f"{frame_count:,} frames in = {measured:,} measured + {dropped:,} dropped, with {fault_count} faults",
        frame_count == measured + dropped,
    )
    recorded = sum(reading.frame < frame_count for reading in rtdic.read_gauges(run.directory / "run"))
    yield Check(
        f"{recorded:,} of those are recorded, and {progress['unrecorded']:,} counted as not",
        recorded + progress["unrecorded"] == measured,
    )


def _check_usages(usages):
    """The first quarter is the warm-up. The worker is replaced at times, so only its range is checked."""
    early_usages = usages[len(usages) // 4]
    for role_name, usage in usages[-1].items():
        if role_name == "worker":
            continue
        memory_growth = usage.megabytes - early_usages[role_name].megabytes
        file_growth = usage.file_count - early_usages[role_name].file_count
        yield Check(
            f"{role_name}: {usage.megabytes:.0f} MB ({memory_growth:+.1f}), "
            f"{usage.file_count} files ({file_growth:+})",
            memory_growth < 5 and file_growth <= 2,
        )
    worker_sizes = [sample["worker"].megabytes for sample in usages]
    yield Check(
        f"worker: from {min(worker_sizes):.0f} to {max(worker_sizes):.0f} MB", np.ptp(worker_sizes) < 15
    )


def _check_drift(run, last_frame):
    """Compare the RMS error, in sigmas, of the first and the last tenth of the run."""
    truth = GroundTruth()
    squared_sums = np.zeros(10)
    value_counts = np.zeros(10)
    for field in run.read_fields():
        if field.frame:
            tenth = min(10 * field.frame // last_frame, 9)
            squared_sums[tenth] += np.nansum((truth.compute_error(field) / field.sigma) ** 2)
            value_counts[tenth] += 3 * field.valid.sum()
    has_values = value_counts > 0
    first_error, *_, last_error = np.sqrt(squared_sums[has_values] / value_counts[has_values])
    cycle_count = last_frame // SCENE["cycle"]
    return Check(
        f"the error is {first_error:.2f} sigma at first, and {last_error:.2f} after {cycle_count:,} cycles",
        last_error < 1.1 * first_error < 1.7,
    )


def run_soak(kill_count, frame_count):
    """Yield the checks of both stages. A count of 0 skips that stage."""
    with tempfile.TemporaryDirectory() as directory:
        if kill_count:
            yield from run_kill_stage(directory, kill_count)
        if frame_count:
            yield from run_endurance_stage(directory, frame_count)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=DEFAULT_KILL_COUNT)
    parser.add_argument("--frames", type=int, default=DEFAULT_FRAME_COUNT)
    options = parser.parse_args()
    exit_code = 0
    for check in run_soak(options.kills, options.frames):
        print("  ok" if check.passed else "FAIL", check.text, flush=True)
        if not check.passed:
            exit_code = 1
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
