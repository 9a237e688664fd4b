"""Detects the target in frames, and selects the views of saved images or videos for a calibration."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path

from rtdic.calibration.pose_selection import select_views
from rtdic.calibration.targets.board import Board
from rtdic.calibration.targets.finding import View, find_target
from rtdic.config.sources import Files
from rtdic.errors import InputError
from rtdic.sources.factory import open_files
from rtdic.sources.images import ImageFileReader
from rtdic.sources.interfaces import Frame, FrameReader

# These limits bound the run time. They are empirical.
_MAX_VIEW_COUNT = 200
_MAX_SEARCHED_FRAMES = 2000  # a longer sequence is sampled evenly
_SEARCH_RATE = 5  # frames for each second of a video
_THREAD_COUNT = min(os.cpu_count() or 1, 8)


def detect_view(frame: Frame, board: Board) -> View:
    """Search the images of all cameras in parallel."""
    height, width = frame.images[0].shape
    if any(image.shape != (height, width) for image in frame.images):
        sizes = " and ".join(f"{image.shape[1]} x {image.shape[0]}" for image in frame.images)
        raise InputError(f"The cameras' images differ in size: {sizes} px. A calibration needs one size.")
    with ThreadPoolExecutor(len(frame.images)) as pool:
        detections = tuple(pool.map(lambda image: find_target(image, board), frame.images))
    return View(frame.name or f"frame {frame.number}", detections, (width, height), frame.time)


def read_views(
    left: Path,
    right: Path | None,
    board: Board,
    on_progress: Callable[[int, int | None], None] = lambda *_: None,
) -> list[View]:
    """Return every view of an image set, or the stationary, new poses of a video or a long sequence.

    `on_progress` gets the number of searched frames, and their total, which is None if it is unknown.
    """
    source = open_files(Files(left=left, right=right))
    frame_count = source.frame_count or 0
    stride = max(math.ceil(frame_count / _MAX_SEARCHED_FRAMES), 1)
    if frame_count > _MAX_VIEW_COUNT:
        stride = max(stride, round((source.frame_rate or 0) / _SEARCH_RATE))
    views = []
    for view in _iterate_views(source, board, stride):
        views.append(view)
        on_progress(len(views), math.ceil(frame_count / stride) or None)
    if isinstance(source, ImageFileReader) and frame_count <= _MAX_VIEW_COUNT:
        return views
    views = select_views(board, views)
    return views[:: math.ceil(len(views) / _MAX_VIEW_COUNT)]


def _iterate_views(source: FrameReader, board: Board, stride: int) -> Iterator[View]:
    """Read ahead only as far as the threads need, because the images may not all fit in memory."""
    pending: deque[Future[View]] = deque()
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for frame_index in count(0, stride):
            if (frame := source.read(frame_index)) is None:
                break
            pending.append(pool.submit(detect_view, frame, board))
            if 2 * len(pending) > _THREAD_COUNT:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def resolve_plane_view(views: list[View], name: str) -> str:
    """The full name of the view that `--plane name` refers to."""
    matches = [view.name for view in views if Path(name).name in (view.name, Path(view.name).stem)]
    if not matches and name == "first":
        return views[0].name
    if len(matches) != 1:
        raise InputError(
            f"--plane must be 'first', or name one of the images, such as {views[0].name}, not {name!r}."
        )
    return matches[0]
