"""CPU time to acquire and publish a 2 x 5 MP pair, against a baseline that only fetches, copies and sends.

The producer is simulated. rtdic and the baseline run in this process, and a second process receives. The CPU
time is that of this process, which includes the ZeroMQ thread and the producer's own copy of each frame.
"""

import multiprocessing
import os
import tempfile
import time
from contextlib import closing

import numpy as np
import zmq
from harvesters.core import Harvester

from rtdic.config.sources import Cameras
from rtdic.messaging.messages import Message
from rtdic.messaging.sockets import MessageSocket
from rtdic.sources.factory import open_cameras
from tests.gentl.bench import SERIALS, CameraBench, build_producer

WIDTH, HEIGHT = 2448, 2048  # px
FRAME_RATE = 20  # Hz
WARM_UP_PAIR_COUNT = 10
PAIR_COUNT = 100


def _receive_messages(endpoint):
    """Discard messages until an empty one arrives."""
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.connect(endpoint)
        while socket.recv_multipart(copy=False)[0].bytes:
            pass


def _measure_cpu_time(publish_pair):
    """Return the CPU time of one call, in ms."""
    for _ in range(WARM_UP_PAIR_COUNT):
        publish_pair()
    start_time = time.process_time()
    for _ in range(PAIR_COUNT):
        publish_pair()
    return 1000 * (time.process_time() - start_time) / PAIR_COUNT


def _measure_baseline(producer, bench, link):
    """The baseline sleeps until each pair is due, a time that a real consumer cannot know."""
    with Harvester() as harvester:
        harvester.add_file(str(producer))
        harvester.update()
        acquirers = [harvester.create({"serial_number": serial}) for serial in SERIALS]
        for acquirer in acquirers:
            acquirer.start()

        def publish_pair():
            time_to_trigger = (1 - bench.get_trigger_index(time.time()) % 1) / FRAME_RATE
            time.sleep(time_to_trigger + bench.cameras[0].latency)
            images = []
            for acquirer in acquirers:
                with acquirer.fetch(timeout=1) as buffer:
                    images.append(buffer.payload.components[0].data.copy())
            link.socket.send_multipart(images, copy=False)

        return _measure_cpu_time(publish_pair)


def _measure_rtdic(producer, link, trigger):
    settings = Cameras(
        left=SERIALS[0], right=SERIALS[1], producers=[producer], trigger=trigger, frame_rate=FRAME_RATE
    )
    with closing(open_cameras(settings)) as rig:

        def publish_pair():
            left, right = rig.acquire_frame().images
            link.send(Message("frame", {"0": left, "1": right}))

        return _measure_cpu_time(publish_pair)


def report():
    with tempfile.TemporaryDirectory() as directory, zmq.Context() as context:
        os.environ["RTDIC_TEST_BENCH"] = directory
        producer = build_producer(directory)
        endpoint = f"ipc://{directory}/frames"
        link = MessageSocket(context, zmq.PUSH).bind(endpoint)
        receiver = multiprocessing.get_context("spawn").Process(target=_receive_messages, args=[endpoint])
        receiver.start()
        for pixel_format, bit_depth in (("Mono8", 8), ("Mono12p", 12)):
            frame_bytes = WIDTH * HEIGHT * bit_depth // 8
            frames = np.random.default_rng(0).integers(0, 256, (2, 2, frame_bytes), np.uint8)
            bench = CameraBench(directory, frames, FRAME_RATE, (WIDTH, HEIGHT), pixel_format)
            baseline_ms = _measure_baseline(producer, bench, link)
            yield (
                f"{pixel_format}, {FRAME_RATE} pairs/s: "
                f"the baseline (fetch, copy and send) takes {baseline_ms:.1f} ms per pair"
            )
            for trigger in ("hardware", "software"):
                rtdic_ms = _measure_rtdic(producer, link, trigger)
                yield f"  rtdic, {trigger} trigger: {rtdic_ms:.1f} ms, {rtdic_ms / baseline_ms:.2f}x"
        link.socket.send(b"")
        receiver.join()
        link.socket.close()
