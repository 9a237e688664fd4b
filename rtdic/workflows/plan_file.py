"""The plan file: the subset sizes that `rtdic plan` chose, saved so that later runs use the same sizes."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rtdic.arrays import Floats, Integers
from rtdic.config.settings import Config
from rtdic.disk import replace_atomically
from rtdic.errors import InputError
from rtdic.planning.sizing import SIZES

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_MAX_FILE_BYTES = 2**27


def is_setting_unchanged(saved: Any, current: Any) -> bool:
    """Compare a saved setting or section with the current one.

    Of a section, only the saved keys are compared, so a file stays usable after a release adds a setting.
    """
    if isinstance(saved, dict) and isinstance(current, dict):
        return current == current | saved
    return bool(current == saved)


def _get_sizing_settings(config: Config, image_shape: tuple[int, ...]) -> Any:
    """Return the settings that the sizes depend on. Files are given by name, so the directory can move."""
    settings = config.model_dump(include={"geometry", "grid", "region", "correlation", "planning"})
    del settings["planning"]["file"]
    settings["image_size_wh"] = image_shape[::-1]
    return json.loads(json.dumps(settings, default=lambda path: path.name))


def save_subset_sizes(
    path: Path, config: Config, image_shape: tuple[int, ...], points: Floats, sizes: Integers
) -> None:
    """Write the plan file, with (N, 2) `points` and their (N,) subset widths in px."""
    document = {
        "rtdic_plan": _FORMAT_VERSION,
        "settings": _get_sizing_settings(config, image_shape),
        "points": points.tolist(),
        "sizes": sizes.tolist(),
    }
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document))


def load_subset_sizes(config: Config, image_shape: tuple[int, ...], points: Floats) -> Integers | None:
    """Return, for each of (N, 2) `points`, the subset width of the nearest point in `planning.file`.

    Returns None if the file does not exist or was made with other settings. Raises `InputError` if it is
    damaged.
    """
    path = config.planning.file
    if path is None or not path.exists():
        return None
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES // 2**20} MiB")
        document = json.loads(path.read_bytes())
        if document["rtdic_plan"] != _FORMAT_VERSION:
            raise ValueError(
                f"its version is {document['rtdic_plan']}, and this rtdic reads {_FORMAT_VERSION}"
            )
        current_settings = _get_sizing_settings(config, image_shape)
        is_current = all(
            is_setting_unchanged(saved, current_settings[name])
            for name, saved in document["settings"].items()
        )
        sizes = np.array(document["sizes"])
        if len(sizes) != len(document["points"]) or not np.isin(sizes, SIZES).all():
            raise ValueError("it does not have one valid subset size for each point")
        _, nearest_indices = KDTree(document["points"]).query(points)
        sizes = sizes[nearest_indices]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"Cannot use the plan {path} ({error}). Delete it, or run rtdic plan again."
        ) from None
    if not is_current:
        log.info(f"Settings have changed since {path} was written, so it is not used.")
        return None
    log.info(f"Using the subset sizes of {path}.")
    return np.asarray(sizes)
