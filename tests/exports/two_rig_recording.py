"""A synthetic recording of two rigs."""

import numpy as np

from rtdic import rig_offset
from rtdic.config.settings import Config
from tools.synthetic_recordings import make_field_message, make_reading, write_recording


def write_two_rig_recording(path, tilt=0.0):
    """Write four frames of rigs with 7 and 3.5 px/mm, at stand-off distances of 400 and 1000 mm.

    From frame 1, w in each rig runs from `-tilt` at the left edge to `tilt` at the right edge, in mm.
    """
    grid = make_field_message(0, (10, 10)).values["points"]
    points = np.vstack([grid, grid + rig_offset.get_rig_origin(1)])
    position = np.vstack([np.column_stack([(grid - 65) / scale, np.full(100, 400)]) for scale in (7, 3.5)])
    config = Config(
        source={"kind": "cameras", "left": "1", "right": "2"},
        geometry={"calibration": "rig.json"},
        grid={"step": 10},
    ).model_dump(mode="json")
    config["rigs"] = {
        "near": {"source": config["source"]},
        "far": {"source": config["source"] | {"left": "3", "right": "4"}},
    }
    run_metadata = {
        "rotations": np.array([np.eye(3)] * 2),
        "translations": np.array([[0.0, 0, 0], [0, 0, -600]]),
    }
    for rig_index, focal_length in enumerate((2800, 3500)):
        intrinsics = np.diag([focal_length, focal_length, 1]).tolist()
        calibration = {"K1": intrinsics, "K2": intrinsics, "R": np.eye(3).tolist(), "T": [100, 0, 0]}
        run_metadata[f"rig{rig_index}/calibration"] = calibration
        run_metadata[f"rig{rig_index}/left"] = np.zeros((140, 140 + 70 * rig_index), np.uint8)

    gauges = {"seams": make_reading(unit="", sigmas=1.5)}
    messages = [
        make_field_message(frame, (20, 10), stretch=0, points=points, position=position, gauges=gauges)
        for frame in range(4)
    ]
    for message in messages[1:]:
        message.values["displacement"][:, 2] += tilt * np.tile((grid[:, 0] - 65) / 45, 2)
    return write_recording(path, messages, config, run_metadata)
