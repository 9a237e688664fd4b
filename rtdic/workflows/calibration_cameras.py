"""Opens a rig's cameras for calibration, without starting a run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rtdic.config.loading import load_source
from rtdic.config.sources import Cameras
from rtdic.errors import InputError
from rtdic.sources.factory import open_cameras
from rtdic.sources.interfaces import Frame


@contextmanager
def open_live_frames(config_path: Path) -> Iterator[tuple[Iterator[Frame], dict[str, Any]]]:
    """Yield an iterator that always gives the newest frame, and the calibration JSON's key `sensor`."""
    settings = load_source(config_path)
    if not isinstance(settings, Cameras):
        raise InputError(f'{config_path} has no cameras: its source.kind is not "cameras".')
    with closing(open_cameras(settings)) as cameras:
        yield (
            iter(cameras.acquire_frame, None),
            {"sensor": [window.to_json() for window in cameras.sensor_windows]},
        )
