"""The files that a state store writes. Their names and keys are a stored format."""

import os
import shutil
import stat
import time
import zlib
from contextlib import closing

import msgpack
import pytest

from rtdic.monitoring.progress import Progress
from rtdic.pipeline.state.files import decode_counters, encode_counters, load_state
from rtdic.pipeline.state.store import StateStore


@pytest.fixture
def store(tmp_path):
    with closing(StateStore(tmp_path, {})) as store:
        store.store_topic("plan", {"id": "run"})
        assert store.wait_until_saved(60)
        yield store


def test_a_replaced_zero_can_be_restored(tmp_path, store):
    for frame in (7, 20):
        store.commit_zero({"frame": frame}, time.monotonic() + 60).result(60)
    assert load_state(tmp_path, pytest.fail)["zero"] == {"frame": 20}
    for path, expected in zip(sorted(tmp_path.glob("zeros/*")), ({}, {"frame": 7}), strict=True):
        shutil.copy(path, tmp_path / "zero.rtdic")
        assert load_state(tmp_path, pytest.fail)["zero"] == expected


@pytest.mark.parametrize("abort", ["cancel", "deadline"])
def test_a_zero_that_was_aborted_during_a_slow_write_is_never_saved(tmp_path, store, monkeypatch, abort):
    is_released = False
    sync_file = os.fsync

    def sync_slowly(descriptor):
        while not is_released:
            time.sleep(0.01)
        sync_file(descriptor)

    monkeypatch.setattr(os, "fsync", sync_slowly)
    future = store.commit_zero({"frame": 7}, time.monotonic() + (60 if abort == "cancel" else -1))
    if abort == "cancel":
        future.cancel()
    is_released = True
    store.close()
    assert future.cancelled()
    assert store.topics["zero"] == load_state(tmp_path, pytest.fail)["zero"] == {}


def test_file_names_and_contents_are_those_of_version_1(tmp_path, store):
    drops = {"busy": 1, "unpaired": 2, "outage": 3}
    progress = Progress(frame=15, time=2.5, measured=10, drops=drops, incomplete=4)
    store.store_topic("progress", encode_counters(progress))
    store.store_topic("points-0-20", {"0/order": 1})
    for unsaved_topic in ("division", "reference", "thermal"):
        store.store_topic(unsaved_topic, {"value": 1})
    store.commit_zero({"frame": 7}, time.monotonic() + 60).result(60)
    store.close()

    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.relative_to(tmp_path).as_posix() for path in paths} == {
        "alarms.rtdic",
        "cameras.rtdic",
        "plan.rtdic",
        "points-0-20.rtdic",
        "progress.rtdic",
        "zero.rtdic",
        "zeros/zero-000000000000.rtdic",
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    content = (tmp_path / "progress.rtdic").read_bytes()
    assert content[:4] == zlib.crc32(content[4:]).to_bytes(4, "big")
    (header,) = msgpack.unpackb(content[4:])
    counters = {"frame": 15, "time": 2.5, "measured": 10, "drops": drops, "incomplete": 4}
    assert msgpack.unpackb(header) == {
        "version": 1,
        "kind": "state",
        "values": counters | {"state_version": 1, "run": "run"},
        "arrays": [],
    }
    assert decode_counters(load_state(tmp_path, pytest.fail)["progress"]) == progress


def test_points_replace_those_of_an_overlapping_band(tmp_path, store):
    for topic in ("points-0-10", "points-10-20", "points-20-30", "points-5-15"):
        store.store_topic(topic, {"0/order": 1})
    store.close()
    assert [topic for topic in load_state(tmp_path, pytest.fail) if "points" in topic] == [
        "points-20-30",
        "points-5-15",
    ]
