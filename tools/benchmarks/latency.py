"""The latency of a gauges-only run (8 points, 640 x 480), and of a ZeroMQ relay with as many processes."""

import multiprocessing
import struct
import tempfile
import time

import numpy as np
import zmq

from tools.benchmarks.pipeline import find_free_port, start_run

RATE = 200  # image pairs a second
FRAME_COUNT = 1500
WARM_UP_COUNT = 200  # frames that are not timed
SETTINGS = "\n".join(
    [
        "correlation = {subset = 31, order = 1}",
        "grid.gauges_only = true",
        *(
            f"gauges.g{y} = {{kind = 'extensometer', start = [120, {y}], end = [520, {y}]}}"
            for y in (90, 190, 290, 390)
        ),
        "[source]\nkind = 'simulator'\nwidth = 640\nheight = 480\ncycle = 600",
    ]
)


def _run_relay_stage(stage, directory, port):
    """Stage 0 publishes pairs, stage 1 forwards their time, and stage 2 publishes that time."""
    context = zmq.Context()
    output = context.socket(zmq.PUB if stage == 2 else zmq.PUSH)
    output.bind(f"tcp://127.0.0.1:{port}" if stage == 2 else f"ipc://{directory}/{stage}")
    if stage == 0:
        pair = np.ones((2, 480, 640), np.uint8)
        start = time.time() + 1
        for number in range(FRAME_COUNT):
            time.sleep(max(start + number / RATE - time.time(), 0))
            output.send_multipart([struct.pack("d", start + number / RATE), *pair], copy=False)
    else:
        source = context.socket(zmq.PULL)
        source.connect(f"ipc://{directory}/{stage - 1}")
        for _ in range(FRAME_COUNT):
            output.send(source.recv_multipart(copy=False)[0])
    context.destroy(linger=1000)


def measure_relay_latency():
    """Return the median and the 99th percentile, in ms."""
    with (
        tempfile.TemporaryDirectory() as directory,
        zmq.Context() as context,
        context.socket(zmq.SUB) as stream,
    ):
        port = find_free_port()
        stream.subscribe(b"")
        stream.connect(f"tcp://127.0.0.1:{port}")
        stages = [
            multiprocessing.get_context("spawn").Process(
                target=_run_relay_stage, args=(stage, directory, port)
            )
            for stage in range(3)
        ]
        for stage in stages:
            stage.start()
        delays = []
        while stream.poll(1000 if delays else 20_000):
            (sent,) = struct.unpack("d", stream.recv())
            delays.append(time.time() - sent)
        for stage in stages:
            stage.join()
    return np.percentile(delays[WARM_UP_COUNT:], (50, 99)) * 1000


def measure_run(pacing):
    """Return the median and 99th percentile of the latency in ms, and the fields a second."""
    with start_run(f"{SETTINGS}\n{pacing}", "--frames", FRAME_COUNT) as stream:
        rows = [(time.time(), field.time, all(g.valid for g in field.gauges.values())) for field in stream]
    arrived, exposed, valid = np.array(rows[WARM_UP_COUNT:]).T
    assert valid.all()
    return np.percentile(arrived - exposed, (50, 99)) * 1000, (len(arrived) - 1) / np.ptp(arrived)


def report():
    def format_latency(delays):
        return f"median {delays[0]:.2f} ms, 99th percentile {delays[1]:.2f} ms"

    relay = measure_relay_latency()
    delays, _ = measure_run(f"frame_rate = {RATE}")
    yield f"bare relay at {RATE} pairs/s: {format_latency(relay)}"
    ratio = delays[0] / relay[0]
    yield f"rtdic at {RATE} pairs/s: {format_latency(delays)}; the median is {ratio:.1f}x the relay's"
    delays, sustained = measure_run("frame_rate = 3000")
    yield f"offered 3,000 pairs/s: {sustained:,.0f} measured, {format_latency(delays)}"
