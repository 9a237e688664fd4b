"""Holds the topics of a state in memory, and writes them to the disk in a background thread."""

import threading
import time
from collections import deque
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rtdic.disk import sync_directory
from rtdic.errors import RtdicError
from rtdic.messaging.messages import Values
from rtdic.pipeline.state.files import (
    OUTDATED_ALARMS_NAME,
    PRIVATE_DIRECTORY_MODE,
    REPLACED_ZEROS_DIRECTORY,
    REQUIRED_TOPICS,
    STATE_SUFFIX,
    Topics,
    describe_write_error,
    get_point_range,
    get_topic_path,
    list_point_topics,
    ranges_overlap,
    write_topic_file,
)

# A run may write its points for months, so each `points` topic is limited in rate.
_MIN_POINTS_INTERVAL = 1.0  # s
_MAX_POINTS_BYTES_PER_SECOND = 250e3
_RETRY_INTERVAL = 1.0  # s after a failed write
_MAX_REPLACED_ZEROS = 100  # besides the first. A PLC may re-zero in every cycle, for months


class _ZeroCommit(NamedTuple):
    zero: Values
    deadline: float
    future: Future[None]


class StateStore:
    """Without a `directory` it holds `topics` only in memory. Storing a topic never waits for the disk."""

    def __init__(self, directory: Path | None, topics: Topics) -> None:
        self.topics = topics
        self.write_error: str | None = None
        """Why the last write failed. None if it succeeded."""
        self._directory = directory
        self._due_times: dict[str, float] = {}  # monotonic time from which each unsaved topic is written
        self._next_allowed_times: dict[str, float] = {}
        self._zero_commits: deque[_ZeroCommit] = deque()
        self._is_closed = False
        self._condition = threading.Condition()
        self._writer = threading.Thread(target=self._run_writer, args=[directory], daemon=True)
        if directory is not None:
            self._writer.start()

    def store_topic(self, topic: str, values: Values) -> None:
        """Nothing is written before the plan. Storing the plan writes all required topics."""
        with self._condition:
            if topic == "alarms" and values == self.topics.get(topic):
                return
            point_range = get_point_range(topic)
            for other_topic in list(self.topics):
                if ranges_overlap(get_point_range(other_topic), point_range):
                    del self.topics[other_topic]  # the bands may have been different before a resume
            self.topics[topic] = values
            if topic == "plan":
                for required_topic in REQUIRED_TOPICS:
                    self.topics.setdefault(required_topic, {})
                self._due_times = dict.fromkeys(REQUIRED_TOPICS, 0.0)
            elif "plan" in self.topics and (topic in REQUIRED_TOPICS or point_range):
                self._schedule_write(topic)
            self._condition.notify_all()

    def commit_zero(self, zero: Values, deadline: float) -> Future[None]:
        """Save `zero`, and only then put it in `topics`. It is tried once, until the monotonic `deadline`.

        If the future raises `RtdicError` or is cancelled, the old zero stays, in memory and on the disk.
        """
        future: Future[None] = Future()
        with self._condition:
            if self._directory is None:
                self.topics["zero"] = zero
                future.set_result(None)
            else:
                self._zero_commits.append(_ZeroCommit(zero, deadline, future))
                self._condition.notify_all()
        return future

    def is_saved(self, topic: str) -> bool:
        with self._condition:
            return self._directory is None or topic not in self._due_times

    def wait_until_saved(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds until all required topics are saved. Return whether they are."""
        with self._condition:
            return self._condition.wait_for(lambda: all(map(self.is_saved, REQUIRED_TOPICS)), timeout)

    def close(self) -> None:
        """Write the unsaved topics, up to the first write that fails."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        if self._directory is not None:
            self._writer.join()

    def _schedule_write(self, topic: str) -> None:
        self._due_times[topic] = self._next_allowed_times.get(topic, 0.0)

    def _run_writer(self, directory: Path) -> None:
        while True:
            while self._zero_commits:
                self._run_zero_commit(directory, self._zero_commits.popleft())
            with self._condition:
                if self._zero_commits:
                    continue
                if not self._due_times:
                    if self._is_closed:
                        return
                    self._condition.wait()
                    continue
                topic = min(self._due_times, key=self._due_times.__getitem__)
                delay = self._due_times[topic] - time.monotonic()
                if delay > 0 and not self._is_closed:
                    self._condition.wait(delay)
                    continue
                values = self.topics.get(topic)
            try:
                if values is not None:
                    self._write_topic(directory, topic, values)
                self.write_error = None
            except OSError as error:
                self.write_error = describe_write_error(directory, error)
            with self._condition:
                if self.write_error:
                    if not self.is_saved("alarms"):
                        _mark_alarms_outdated(directory)
                    if self._is_closed:
                        return
                    self._condition.wait(_RETRY_INTERVAL)
                elif self.topics.get(topic) is values:
                    del self._due_times[topic]
                else:  # it changed during the write
                    self._schedule_write(topic)
                self._condition.notify_all()

    @property
    def _run_id(self) -> str:
        run_id: str = self.topics["plan"]["id"]
        return run_id

    def _write_topic(self, directory: Path, topic: str, values: Values) -> None:
        if topic == REQUIRED_TOPICS[0]:  # the first file of a new state
            directory.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
        path = get_topic_path(directory, topic)
        write_topic_file(path, values, self._run_id)
        if topic == "alarms":
            get_topic_path(directory, OUTDATED_ALARMS_NAME).unlink(missing_ok=True)
        if point_range := get_point_range(topic):
            interval = max(_MIN_POINTS_INTERVAL, path.stat().st_size / _MAX_POINTS_BYTES_PER_SECOND)
            self._next_allowed_times[topic] = time.monotonic() + interval
            for other_topic in list_point_topics(directory):
                if other_topic != topic and ranges_overlap(get_point_range(other_topic), point_range):
                    get_topic_path(directory, other_topic).unlink()

    def _run_zero_commit(self, directory: Path, commit: _ZeroCommit) -> None:
        future = commit.future

        def check_not_aborted() -> None:
            if time.monotonic() > commit.deadline:
                future.cancel()
            if not future.set_running_or_notify_cancel():
                raise CancelledError

        try:
            self._save_replaced_zero(directory / REPLACED_ZEROS_DIRECTORY)
            write_topic_file(get_topic_path(directory, "zero"), commit.zero, self._run_id, check_not_aborted)
        except CancelledError:
            return
        except OSError as error:
            if future.running() or future.set_running_or_notify_cancel():
                future.set_exception(RtdicError(describe_write_error(directory, error)))
            return
        with self._condition:
            self.topics["zero"] = commit.zero
        future.set_result(None)

    def _save_replaced_zero(self, zeros_directory: Path) -> None:
        zero = self.topics["zero"]
        zeros_directory.mkdir(mode=PRIVATE_DIRECTORY_MODE, exist_ok=True)
        path = get_topic_path(zeros_directory, f"zero-{zero.get('frame', 0):012d}")
        write_topic_file(path, zero, self._run_id)
        for old_path in sorted(zeros_directory.glob(f"zero-*{STATE_SUFFIX}"))[1:-_MAX_REPLACED_ZEROS]:
            old_path.unlink()


def _mark_alarms_outdated(directory: Path) -> None:
    """A rename needs no free space. Without it, a resumed run would clear an unsaved trip."""
    with suppress(OSError):  # it is renamed already, or `write_error` reports that the disk is not writable
        get_topic_path(directory, "alarms").replace(get_topic_path(directory, OUTDATED_ALARMS_NAME))
        sync_directory(directory)
