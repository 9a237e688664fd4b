"""Creates frame readers and frame sources from the settings."""

from typing import TYPE_CHECKING

from rtdic.config.sources import Cameras, Files, Recorded, Simulator
from rtdic.errors import InputError
from rtdic.sources.file_sequences import is_video
from rtdic.sources.images import ImageFileReader
from rtdic.sources.interfaces import FrameReader, FrameSource
from rtdic.sources.playback import RealTimeSource, SequentialSource
from rtdic.sources.recorded import RecordedImageReader
from rtdic.sources.video import VideoReader

if TYPE_CHECKING:
    from rtdic.sources.cameras.source import CameraRig


def open_cameras(settings: Cameras, timeout: float = 0.0) -> "CameraRig":
    """Open and start the cameras. Wait up to `timeout` seconds for a camera that is missing."""
    # Imported here, so that a run without cameras does not load the GenICam libraries.
    from rtdic.sources.cameras.source import CameraRig

    return CameraRig(settings, timeout)


def open_files(settings: Files | Recorded) -> FrameReader:
    """Open a reader for image files, videos or a recording."""
    if isinstance(settings, Recorded):
        return RecordedImageReader(settings.path)
    paths = [path for path in (settings.left, settings.right) if path is not None]
    video_paths = [path for path in paths if is_video(path)]
    if video_paths == paths:
        return VideoReader(video_paths, settings.frame_rate)
    if video_paths:
        other_path = next(path for path in paths if path not in video_paths)
        raise InputError(
            f"{video_paths[0]} is read as a video, but there is no video at {other_path}. "
            "Give videos for both cameras, or images for both."
        )
    return ImageFileReader(settings.left, settings.right, settings.frame_rate)


def create_playback_source(reader: FrameReader, settings: Files | Recorded | Simulator) -> FrameSource:
    """Create the source that plays back `reader` as `settings.pacing` specifies."""
    if settings.pacing == "file":
        return SequentialSource(reader)
    if not reader.frame_rate:
        raise InputError("Live pacing of image files needs source.frame_rate.")
    return RealTimeSource(reader, reader.frame_rate)
