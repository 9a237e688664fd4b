"""The speed of each export compared with reading alone, and its peak memory at two recording lengths."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import rtdic
from rtdic.exports.export import export_recording
from rtdic.exports.selection import Selection
from rtdic.reports.run_report.writer import write_run_report
from tools.benchmarks.memory import get_peak_memory_mb
from tools.synthetic_recordings import make_field_message, write_recording

_CASES = (((100, 150), 20), ((5, 6), 4000))  # The grid's shape, and the frames of the shorter recording.
_LENGTH_FACTOR = 10


def _export_as(recording_path, suffix, gauges=None):
    export_recording(Selection(recording_path), recording_path.with_suffix(suffix), gauges, overwrite=True)


JOBS = {
    "reading alone": lambda path: sum(1 for _ in rtdic.read(path)),
    "CSV of gauges": lambda path: _export_as(path, ".csv", gauges=True),
    "CSV of fields": lambda path: _export_as(path, ".csv", gauges=False),
    "HDF5": lambda path: _export_as(path, ".h5"),
    "ParaView": lambda path: _export_as(path, ".pvd"),
    "report": lambda path: write_run_report(path, overwrite=True),
}


def _measure_job(job_name, recording_path):
    """Run a job in a new process, and return its duration in s and the peak memory in MB."""
    arguments = [sys.executable, "-m", __name__, job_name, recording_path]
    duration, peak_memory = subprocess.run(arguments, check=True, capture_output=True).stdout.split()
    return float(duration), float(peak_memory)


def _write_fields(directory, grid_shape, frame_count):
    messages = (make_field_message(frame, grid_shape) for frame in range(frame_count))
    return write_recording(Path(directory, f"{frame_count}.mcap"), messages)


def report():
    for grid_shape, short_frame_count in _CASES:
        long_frame_count = _LENGTH_FACTOR * short_frame_count
        point_count = grid_shape[0] * grid_shape[1]
        with TemporaryDirectory() as directory:
            short_path = _write_fields(directory, grid_shape, short_frame_count)
            long_path = _write_fields(directory, grid_shape, long_frame_count)
            yield f"{point_count:,} points, {short_frame_count:,} and {long_frame_count:,} frames"
            for job_name in JOBS:
                _, short_peak = _measure_job(job_name, short_path)
                duration, long_peak = _measure_job(job_name, long_path)
                yield (
                    f"  {job_name}: {1000 * duration / long_frame_count:.3g} ms a frame; "
                    f"peak {short_peak:.0f} and {long_peak:.0f} MB"
                )


if __name__ == "__main__":
    start_time = time.perf_counter()
    JOBS[sys.argv[1]](Path(sys.argv[2]))
    print(time.perf_counter() - start_time, get_peak_memory_mb())
