"""Writing and reading recordings: damage, rotation, retention, random access and stored versions."""

import os
import tracemalloc
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

import rtdic
import tests.support
from rtdic.config.settings import Recording
from rtdic.messaging.messages import Message
from rtdic.recording import playback as playback_module
from rtdic.recording.alarm_images import AlarmImageBuffer
from rtdic.recording.parts import check_recording_path, list_parts
from rtdic.recording.playback import Playback
from rtdic.recording.writing import RecordingWriter
from rtdic.simulation.tensile import compute_load, tensile_test

STORED_DIRECTORY = Path(tests.support.__file__).parent / "stored"
POINT_COUNT = 20
REZERO_FRAME = 7


class ReadResult(NamedTuple):
    frames: list[int]
    damage: str | None


def make_field_message(frame):
    """The displacement equals `frame` and the position is `zero + 1`, so that a reader can verify both."""
    zero = REZERO_FRAME if frame >= REZERO_FRAME else 0
    values = {
        "points": np.ones((POINT_COUNT, 2)),
        "position": np.full((POINT_COUNT, 3), zero + 1.0),
        "unit": "mm",
        "clock": "utc",
        "displacement": np.full((POINT_COUNT, 3), frame, np.float32),
        "sigma": np.full((POINT_COUNT, 3), frame, np.float32),
        "zncc": np.ones(POINT_COUNT, np.float32),
        "status": np.zeros(POINT_COUNT, np.uint8),
        "gauges": {},
        "frame": frame,
        "time": 0.0,
        "dropped": 0,
        "source": "",
        "zero": zero,
    }
    return Message("field", values)


def write_recording(path, frames, run_id="a", append=False, **options):
    with closing(
        RecordingWriter(Recording(path=path, **options), {"config": {}, "id": run_id}, append)
    ) as recorder:
        for frame in frames:
            recorder.write(make_field_message(frame))
    return path


def read_and_verify(path):
    frames = []
    try:
        for field in rtdic.read(path):
            assert np.all(field.displacement == field.frame)
            assert np.all(field.position == field.zero + 1)
            frames.append(field.frame)
    except rtdic.DamageError as error:
        return ReadResult(frames, str(error))
    return ReadResult(frames, None)


@pytest.fixture(scope="module")
def intact_path(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("intact") / "run.mcap", range(10))


def test_a_recording_is_readable_by_rtdic_and_by_the_mcap_library(intact_path):
    assert read_and_verify(intact_path) == (list(range(10)), None)
    with intact_path.open("rb") as file:
        topics = [channel.topic for _, channel, _ in make_reader(file, validate_crcs=True).iter_messages()]
    assert topics == ["run", *["reference"] * 2, *["field"] * 7, *["reference"] * 2, *["field"] * 3]


@settings(max_examples=500)
@given(st.data())
def test_a_flipped_bit_loses_at_most_one_field_and_the_loss_is_reported(intact_path, data):
    content = bytearray(intact_path.read_bytes())
    byte_index = data.draw(st.integers(0, len(content) - 1))
    content[byte_index] ^= 1 << data.draw(st.integers(0, 7))
    damaged_path = intact_path.with_name("damaged.mcap")
    damaged_path.write_bytes(content)
    result = read_and_verify(damaged_path)
    assert len(result.frames) >= 9
    for lost_frame in set(range(10)) - set(result.frames):
        assert f"after frame {lost_frame - 1}" in result.damage or lost_frame == 0
        assert f"before frame {lost_frame + 1}" in result.damage or lost_frame == 9


@given(st.data())
def test_a_truncated_file_yields_every_field_before_the_truncation(intact_path, data):
    content = intact_path.read_bytes()
    # The offsets of the displacement arrays of frames 1 to 9. 0xC4 starts the next msgpack binary.
    array_offsets = [
        content.index(np.full(3 * POINT_COUNT, frame, np.float32).tobytes() + b"\xc4")
        for frame in range(1, 10)
    ]
    kept_size = data.draw(st.integers(array_offsets[0], array_offsets[-1]))
    zero_padding = bytes(data.draw(st.sampled_from([0, 5000])))
    truncated_path = intact_path.with_name("truncated.mcap")
    truncated_path.write_bytes(content[:kept_size] + zero_padding)
    result = read_and_verify(truncated_path)
    assert result.frames == list(range(len(result.frames)))
    assert len(result.frames) >= sum(offset <= kept_size for offset in array_offsets)
    assert f"truncated.mcap ends unfinished (after frame {result.frames[-1]})" in result.damage


def test_fields_whose_reference_is_damaged_do_not_use_an_earlier_one(intact_path, tmp_path):
    position_bytes = np.full(3 * POINT_COUNT, REZERO_FRAME + 1.0).tobytes()
    damaged_path = tmp_path / "run.mcap"
    damaged_path.write_bytes(intact_path.read_bytes().replace(position_bytes, bytes(len(position_bytes))))
    result = read_and_verify(damaged_path)
    assert result.frames == list(range(REZERO_FRAME))
    assert "lost their reference" in result.damage


def test_a_rotating_recording_is_readable_as_a_whole_and_file_by_file(tmp_path):
    directory = write_recording(tmp_path / "run", range(40), rotate_mb=0.01)
    write_recording(directory, range(50, 55), append=True, rotate_mb=0.01)
    (directory / "notes.txt").write_text("an unrelated file")
    parts = list_parts(directory)
    all_frames = [*range(40), *range(50, 55)]
    assert len(parts) > 5
    assert read_and_verify(directory) == (all_frames, None)
    assert [frame for part in parts for frame in read_and_verify(part).frames] == all_frames

    parts[0].unlink()  # the retention policy deletes the oldest files, so this is not damage
    assert read_and_verify(directory).damage is None
    lost_frames = read_and_verify(parts[2]).frames
    parts[2].unlink()
    location = f"after frame {lost_frames[0] - 1} and before frame {lost_frames[-1] + 1}"
    assert f"000004.mcap is missing ({location})" in read_and_verify(directory).damage

    write_recording(directory / "other.mcap", range(2), run_id="b")
    with pytest.raises(rtdic.InputError, match="several runs"):
        read_and_verify(directory)


def test_files_rotate_by_time(tmp_path):
    directory = write_recording(tmp_path / "run", range(4), rotate_minutes=1e-9)
    assert len(list_parts(directory)) == 4


def test_retention_deletes_only_expired_files_that_the_recorder_wrote(tmp_path):
    directory = write_recording(tmp_path / "run", range(40), rotate_mb=0.01)
    user_file = directory / "user.mcap"
    user_file.write_bytes(bytes(50_000))
    initial_parts = list_parts(directory)
    for part in initial_parts[:2]:
        os.utime(part, (0, 0))
    write_recording(directory, [40], append=True, rotate_mb=0.01, keep_days=30)
    assert [part for part in initial_parts if not part.exists()] == initial_parts[:2]

    write_recording(directory, range(41, 80), append=True, rotate_mb=0.01, keep_gb=3e-5)
    kept_bytes = sum(part.stat().st_size for part in list_parts(directory) if part != user_file)
    assert 20_000 < kept_bytes < 45_000
    assert user_file.exists()


def test_appending_adds_a_part_and_overwriting_replaces_all_parts(tmp_path):
    path = write_recording(tmp_path / "run [1].mcap", range(3))
    write_recording(path, range(5, 8), append=True)
    write_recording(path, range(9, 10), append=True, overwrite=True)
    assert read_and_verify(path) == ([0, 1, 2, 5, 6, 7, 9], None)
    with pytest.raises(rtdic.InputError, match="already exists"):
        check_recording_path(Recording(path=path))
    write_recording(path, [4], run_id="b", overwrite=True)
    assert read_and_verify(path) == ([4], None)
    assert list(tmp_path.iterdir()) == [path]


def test_the_memory_for_writing_and_playback_does_not_grow_with_the_field_count(tmp_path, monkeypatch):
    monkeypatch.setattr(playback_module, "_MAX_INDEX_ENTRIES", 16)
    peak_bytes = []
    for trial, length in enumerate((200, 200, 2000)):  # the first trial fills the caches
        tracemalloc.start()
        recording = Playback(write_recording(tmp_path / f"{trial}.mcap", range(length)))
        assert sum(1 for _ in recording.build_index()) == length
        assert recording.field_count == length
        indices = [0, 7, 123, length - 1]
        assert [recording.read_field(index).frame for index in indices] == indices
        assert 4 <= len(list(recording.sample_fields(8))) <= 8
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < peak_bytes[1] + 50_000


def make_alarm_event(time, warning, trip):
    details = {"alarm": "a", "exposed": time, "warning": warning, "trip": trip}
    return Message(
        "event", {"type": "alarm", "severity": "error", "text": "", "details": details, "time": 1.0}
    )


@pytest.mark.parametrize(
    ("options", "expected_times"),
    [({}, [*range(17, 23), *range(37, 43)]), ({"ring_mb": 0.004}, [*range(19, 23), *range(39, 43)])],
)
def test_the_ring_buffer_passes_the_images_around_each_new_warning_or_trip(options, expected_times):
    trip_by_event_time = {20: False, 30: False, 40: True}
    images = {"left": np.zeros(1000, np.uint8), "right": np.zeros(1000, np.uint8)}
    inputs = []
    for time in range(50):
        inputs.append(Message("images", images | {"time": time}))
        if time in trip_by_event_time:
            inputs.append(make_alarm_event(time, warning=True, trip=trip_by_event_time[time]))
    ring = AlarmImageBuffer(Recording(path="x", frames="alarm", before=3, after=2, **options))
    assert [
        values["time"] for kind, values in ring.filter_messages(inputs) if kind == "images"
    ] == expected_times


@pytest.mark.parametrize("delay", [1, 4, 25])
def test_the_ring_buffer_passes_the_images_around_an_alarm_whose_event_is_late(delay):
    inputs = [Message("images", {"left": np.zeros(1000, np.uint8), "time": time}) for time in range(50)]
    inputs.insert(21 + delay, make_alarm_event(20, warning=True, trip=False))
    ring = AlarmImageBuffer(Recording(path="x", frames="alarm", before=3, after=2))
    times = [values["time"] for kind, values in ring.filter_messages(inputs) if kind == "images"]
    assert times == [17, 18, 19, 20, 21, 22]


def test_readers_decode_an_event_and_skip_an_unknown_kind(tmp_path):
    path = tmp_path / "run.mcap"
    event_message = make_alarm_event(3, warning=True, trip=False)
    with closing(RecordingWriter(Recording(path=path), {"config": {}, "id": "a"})) as recorder:
        recorder.write(make_field_message(0))
        recorder.write(Message("new kind", make_field_message(1).values))
        recorder.write(event_message)
    assert read_and_verify(path) == ([0], None)
    assert [readings.frame for readings in rtdic.read_gauges(path)] == [0]
    (event,) = rtdic.read_events(path)
    assert (event.type, event.severity, event.text, event.time) == ("alarm", "error", "", 1.0)
    assert event.details == event_message.values["details"]
    assert list(Playback(path).build_index())[1:] == [event]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_recording_of_each_format_version_is_read_completely(version):
    """Both files hold the same five frames of the simulator."""
    path = STORED_DIRECTORY / f"version-{version}.mcap"
    fields = list(rtdic.read(path))
    assert [field.frame for field in fields] == list(range(5))
    assert all(field.valid.all() for field in fields)
    assert fields[4].strain.gauge_size == 53
    assert fields[4].position[0, 2] == pytest.approx(395, abs=3)
    assert Playback(path).run["config"]["correlation"]["subset"] == 21

    scene = tensile_test((160, 128))
    gauge_ends = np.array([[40.0, 56], [120, 56]])
    lengths = []
    for frame in range(5):
        position, displacement = scene.compute_ground_truth(gauge_ends, compute_load(frame, 8))
        start, end = position + displacement
        lengths.append(np.linalg.norm(end - start))
    strains = [readings.gauges["length"].value["strain"] for readings in rtdic.read_gauges(path)]
    assert strains == pytest.approx(np.array(lengths) / lengths[0] - 1, abs=3e-4)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n"])
def test_a_file_of_another_type_is_rejected(tmp_path, content):
    (tmp_path / "a.mcap").write_bytes(content)
    with pytest.raises(rtdic.InputError, match="not an rtdic recording"):
        next(rtdic.read(tmp_path / "a.mcap"))
