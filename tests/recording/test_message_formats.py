"""The literal keys of every message in the stream and the recording of a real run.

The messages are decoded with the msgpack and mcap libraries alone, as another program would decode them.
"""

import json
import subprocess
from typing import NamedTuple

import msgpack
import pytest
import zmq
from mcap.reader import NonSeekingReader, make_reader

from tests.support import RTDIC_COMMAND
from tools.benchmarks.pipeline import find_free_port

CONFIG = """
source = {kind = 'simulator', width = 160, height = 128}
grid = {roi = [30, 30, 130, 98], step = 12}
correlation = {subset = 21, order = 1}
gauges.length = {kind = 'extensometer', start = [42, 54], end = [114, 54]}
recording = {path = 'run.mcap', every = 2, frames = 'all'}
pipeline.workers = 1
dashboard.enabled = false
metrics.enabled = false
"""

# For each kind: the keys of its values, and the dtype of each of its arrays.
READING = {"frame", "time", "dropped", "zero", "gauges", "channels"}, {}
REFERENCE = {"unit", "clock", "zero"}, {"points": "<f8", "position": "<f8"}
RECORDED_FIELD = (
    READING[0] | {"source", "skew", "strain_measure", "strain_gauge_size", "strain_window"},
    {
        "status": "|u1",
        "displacement": "<f4",
        "sigma": "<f4",
        "zncc": "<f4",
        "pixels": "<f4",
        "subset_size": "|u1",
        "subset_order": "|u1",
        "strain": "<f4",
        "strain_sigma": "<f4",
    },
)
STREAMED_FIELD = RECORDED_FIELD[0] | REFERENCE[0], RECORDED_FIELD[1] | REFERENCE[1]
END = {"measured", "dropped", "unrecorded", "error"}, {}
IMAGES = {"frame", "time", "skew", "source"}, {"left": "|u1", "right": "|u1"}
EVENT = {"time", "severity", "type", "text", "details"}, {}
RUN = (
    {"format", "id", "versions", "config", "time", "clock", "began"}
    | {"calibration", "windows", "fixed", "mask", "epipolar_error"},
    {
        "left": "|u1",
        "right": "|u1",
        "points": "<f8",
        "sizes": "<i8",
        "on_grid": "|b1",
        "pixels2": "<f8",
        "gradient": "<f8",
        "match_status": "|u1",
    },
)
STREAM_LAYOUTS = {"field": STREAMED_FIELD, "end": END}
RECORDING_LAYOUTS = {
    "run": RUN,
    "reference": REFERENCE,
    "field": RECORDED_FIELD,
    "reading": READING,
    "images": IMAGES,
    "event": EVENT,
    "end": END,
}


class RunOutput(NamedTuple):
    streamed_headers: list[dict]
    recorded_headers: list[dict]
    profile: str
    metadata: dict[str, dict[str, str]]


def receive_header(subscriber, process):
    while not subscriber.poll(1000):
        assert process.poll() is None or subscriber.poll(0), "the run has exited"
    return msgpack.unpackb(subscriber.recv_multipart()[0])


@pytest.fixture(scope="module")
def run_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    port = find_free_port()
    (directory / "rig.toml").write_text(f"{CONFIG}stream.port = {port}\n")
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.linger = 0
        subscriber.connect(f"tcp://127.0.0.1:{port}")
        subscriber.subscribe(b"")
        with subprocess.Popen([*RTDIC_COMMAND, "run", "rig.toml"], cwd=directory) as process:
            try:
                streamed_headers = [receive_header(subscriber, process) for _ in range(4)]
            finally:
                process.terminate()
            while streamed_headers[-1]["kind"] != "end":
                streamed_headers.append(receive_header(subscriber, process))
    assert process.returncode == 0

    with (directory / "run.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        recorded_headers = []
        for _, channel, record in reader.iter_messages(log_time_order=False):
            header = msgpack.unpackb(msgpack.unpackb(record.data)[0])
            assert channel.topic == header["kind"]
            recorded_headers.append(header)
        profile = reader.get_header().profile
        file.seek(0)
        metadata = {record.name: record.metadata for record in NonSeekingReader(file).iter_metadata()}
    return RunOutput(streamed_headers, recorded_headers, profile, metadata)


def check_layouts(headers, layouts):
    assert {header["kind"] for header in headers} == set(layouts)
    for header in headers:
        assert set(header) == {"version", "kind", "values", "arrays"}
        assert header["version"] == 1
        expected_keys, expected_dtypes = layouts[header["kind"]]
        assert set(header["values"]) == expected_keys
        assert {name: dtype for name, dtype, _ in header["arrays"]} == expected_dtypes
        if "gauges" in expected_keys:
            assert set(header["values"]["gauges"]["length"]) == {"status", "value", "sigma", "unit"}


def test_the_keys_of_each_kind_in_the_stream(run_output):
    check_layouts(run_output.streamed_headers, STREAM_LAYOUTS)


def test_the_keys_of_each_kind_in_a_recording(run_output):
    check_layouts(run_output.recorded_headers, RECORDING_LAYOUTS)


def test_a_recording_starts_with_its_profile_config_and_format_version(run_output):
    first_header = run_output.recorded_headers[0]
    assert first_header["kind"] == "run"
    assert first_header["values"]["format"] == 2
    assert run_output.profile == "rtdic"
    assert json.loads(run_output.metadata["rtdic"]["config"]) == first_header["values"]["config"]
