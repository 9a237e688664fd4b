"""Every saved state survives a new zero, even if the process is killed at any step."""

import itertools
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from rtdic.config.loading import make_config
from rtdic.pipeline.role import Role
from rtdic.pipeline.state.files import has_saved_state, load_state
from rtdic.pipeline.state.run_state import RunState


def save_new_state(directory, run_id, is_registered=True):
    """Save the state of a run with two rigs, as `--new` does. Only registered rigs get a common plan."""
    document = {
        "source": {"kind": "simulator"},
        "rigs": {"a": {}, "b": {}},
        "state": {"folder": str(directory)},
    }
    with closing(RunState(make_config(document, Path("rig.toml")), {})) as run_state:
        for rig in (0, 1):
            run_state.store_topic(Role("acquisition", 0, rig), "plan", {"id": f"{run_id} {rig}"})
            run_state.store_topic(Role("acquisition", 0, rig), "division", {})
        if is_registered:
            run_state.store_topic(
                Role("collector"), "plan", {"id": run_id, "rigs": [f"{run_id} 0", f"{run_id} 1"]}
            )


def load_run_id(directory):
    """`load_state` raises unless the state is complete, with that of each rig."""
    return load_state(directory, pytest.fail)["plan"]["id"]


def find_run_ids(directory):
    candidates = [directory, directory / "previous", *directory.glob("archive/*")]
    return {load_run_id(path) for path in candidates if has_saved_state(path)}


def test_every_earlier_state_is_kept_with_its_rigs(tmp_path):
    for run_id in "abcd":
        save_new_state(tmp_path, run_id)
    directories = ["archive/0001", "archive/0002", "previous", "."]
    assert [load_run_id(tmp_path / name) for name in directories] == list("abcd")


def test_a_new_run_whose_rigs_cannot_be_registered_leaves_the_last_state(tmp_path):
    save_new_state(tmp_path, "first")
    save_new_state(tmp_path, "second", is_registered=False)
    assert load_state(tmp_path, pytest.fail)["rig1"]["plan"] == {"id": "first 1"}


def test_a_previous_state_with_the_old_layout_is_archived_whole(tmp_path):
    for run_id in "ab":
        save_new_state(tmp_path, run_id)
    for rig in ("rig0", "rig1"):
        (tmp_path / "previous" / rig).rename(tmp_path / rig / "previous")
    save_new_state(tmp_path, "c")
    assert find_run_ids(tmp_path) == set("abc")


def test_a_kill_at_any_step_of_a_new_zero_loses_no_state(tmp_path, monkeypatch):
    """The directory is copied before each rename and deletion, which gives what a kill would leave."""
    directory = tmp_path / "state"
    for run_id in "ab":
        save_new_state(directory, run_id)
    snapshots = (tmp_path / f"killed-{index}" for index in itertools.count())

    def wrap_with_snapshot(operation):
        def run_operation(path, *arguments, **options):
            if Path(path).exists():
                shutil.copytree(directory, next(snapshots))
            return operation(path, *arguments, **options)

        return run_operation

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, wrap_with_snapshot(getattr(os, name)))
        save_new_state(directory, "c")

    monkeypatch.setattr(os, "fsync", lambda _: None)
    killed = list(tmp_path.glob("killed-*"))
    assert len(killed) > 30
    for snapshot in killed:
        assert find_run_ids(snapshot) >= set("ab")
        save_new_state(snapshot, "d")
        assert find_run_ids(snapshot) >= set("abd")
