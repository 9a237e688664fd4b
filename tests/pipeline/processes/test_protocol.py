"""The protocol between the dispatcher, the workers and the collector, under delays at every message."""

import random
import threading
import time
from collections import Counter

import cv2
import numpy as np
import pytest
import zmq

from rtdic.config.loading import make_config
from rtdic.pipeline.role import Role
from tests.pipeline.processes.threaded_run import TIMEOUT, ThreadedRun

SHIFTS = (0, 120, 3, 110, 0, 115)
"""In px downwards, for each frame. Each jump leaves the rows that a worker has requested."""


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((400, 160)), (0, 0), 1.4)
    pattern = (128 + 95 * np.tanh(noise / noise.std())).astype(np.uint8)
    for index, shift in enumerate(SHIFTS):
        cv2.imwrite(directory / f"{index}.png", np.roll(pattern, shift, axis=0))
    return directory


@pytest.fixture
def make_run(image_directory, tmp_path_factory):
    def make_run(frame_count, worker_count, intercept):
        settings = {
            "source": {"kind": "files", "left": str(image_directory / f"[0-{frame_count - 1}].png")},
            "grid": {"roi": [30, 40, 130, 150], "step": 10},
            "correlation": {"subset": 21, "order": 1},
            "pipeline": {"workers": worker_count},
        } | {name: {"enabled": False} for name in ("stream", "dashboard", "metrics", "strain")}
        return ThreadedRun(make_config(settings), tmp_path_factory.mktemp("r"), intercept)

    return make_run


def assert_fields_are_correct(run, frame_count):
    assert [field.frame for field in run.fields] == list(range(frame_count))
    assert (run.end.measured_count, run.end.dropped_count, run.end.error) == (frame_count, 0, None)
    for field, shift in zip(run.fields, SHIFTS, strict=False):
        assert field.valid.mean() > 0.95
        assert np.abs(field.displacement[field.valid] - (0, shift)).max() < 0.05


def test_run_of_two_frames_ends_if_the_credit_request_arrives_after_both_were_sent(make_run):
    frames_sent = threading.Event()
    counts = Counter()

    def intercept(role, direction, message):
        counts[direction, message.kind] += 1
        if (direction, message.kind) == ("send", "frame") and message.values["stamp"]["frame"] == 1:
            frames_sent.set()
        if (direction, message.kind) == ("receive", "call"):
            assert frames_sent.wait(TIMEOUT)
        if (direction, message.kind) == ("receive", "credit"):
            time.sleep(0.01)

    with make_run(2, 1, intercept) as run:
        run.start_frames()
        run.wait_for_end()
    assert counts["send", "whole"] >= 2, "the worker requested the whole image"
    assert_fields_are_correct(run, 2)


@pytest.mark.parametrize("seed", range(24))
def test_every_frame_is_measured_and_the_run_ends_under_random_delays(make_run, seed):
    generator = random.Random(seed)
    frame_count = (1, 2, 3, 6)[seed % 4]
    worker_count = 1 + seed % 3
    stop_after = generator.choice([None, None, None, 0, 1, 2])
    generators = {}
    sent_frames = set()

    def intercept(role, direction, message):
        if (direction, message.kind) == ("send", "frame"):
            sent_frames.add(message.values["stamp"]["frame"])
        key = f"{seed} {role} {direction} {message.kind}"
        delays = generators.setdefault(key, random.Random(key))
        long_delay = 0.15 if message.kind == "call" and direction == "receive" else 0.01
        time.sleep(delays.choice([0, 0, 0.001, long_delay]))

    with make_run(frame_count, worker_count, intercept) as run:
        if stop_after == 0:
            run.wait_until_ready()
        else:
            run.start_frames()
        if stop_after is not None:
            run.wait_until(lambda: len(sent_frames) >= min(stop_after, frame_count))
            run.stop_frames()
        run.wait_for_end()
    assert len(run.topics["division"]["bands"]) == worker_count
    assert_fields_are_correct(run, frame_count if stop_after is None else len(sent_frames))


@pytest.mark.parametrize("lost_kind", ["frame", "whole", "end"])
def test_the_run_ends_if_a_worker_is_replaced_while_a_message_is_in_transit(make_run, lost_kind):
    lost = threading.Event()

    def intercept(role, direction, message):
        if (role, direction, message.kind) == (Role("worker", 1), "receive", lost_kind) and not lost.is_set():
            lost.set()
            raise zmq.ContextTerminated

    with make_run(6, 2, intercept) as run:
        run.start_frames()
        run.wait_until(lost.is_set)
        run.stop_role(Role("worker", 1))
        run.start_role("worker", 1)
        run.wait_for_end()
    assert run.end.error is None
    assert run.fields[-1].frame == 5
    assert run.end.measured_count + run.end.dropped_count == 6
    for field in run.fields:
        assert np.abs(field.displacement[field.valid] - (0, SHIFTS[field.frame])).max() < 0.05
