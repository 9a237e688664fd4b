"""Reads the images of a recording as frames."""

from pathlib import Path

from rtdic.arrays import Image
from rtdic.errors import InputError
from rtdic.messaging.messages import Values
from rtdic.recording.playback import Playback
from rtdic.recording.reading import read_messages
from rtdic.sources.interfaces import Frame


def _get_images(record: Values) -> tuple[Image, ...]:
    return tuple(record[side] for side in ("left", "right") if record.get(side) is not None)


class RecordedImageReader:
    """Frame 0 is the reference of the recorded run. Frames keep their times, but are renumbered from 0."""

    frame_count: int | None = None
    frame_rate: float | None = None

    def __init__(self, path: Path) -> None:
        playback = Playback(path)
        self.run_metadata = playback.run
        self.clock = playback.first_field.clock
        if "left" not in self.run_metadata or not self.run_metadata["config"]["recording"]["frames"]:
            raise InputError(f"{path} holds no images. Record them with recording.frames.")
        self._image_records = (
            record for _, (kind, record) in read_messages(path) if kind == "images" and record["frame"] != 0
        )
        reference_time = (
            playback.first_field.time if playback.first_field.frame == 0 else self.run_metadata["time"]
        )
        self._frame = Frame(0, reference_time, _get_images(self.run_metadata))

    def read(self, number: int) -> Frame | None:
        while self._frame.number < number:
            record = next(self._image_records, None)
            if record is None:
                return None
            self._frame = Frame(
                number=self._frame.number + 1,
                time=record["time"],
                images=_get_images(record),
                name=f"frame {record['frame']}",
                skew=record["skew"],
            )
        return self._frame
