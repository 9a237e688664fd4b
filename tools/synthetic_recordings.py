"""Recordings of synthetic fields, for the tests and the benchmarks of exports and reports."""

from contextlib import closing

import numpy as np

from rtdic.config.settings import Recording
from rtdic.messaging.messages import Message
from rtdic.recording.writing import RecordingWriter
from rtdic.status import Status

START_TIME = 1_800_000_000.000001
FRAME_RATE = 25
PIXELS_PER_MM = 7


def make_reading(status=0, unit="1", **values):
    """Return the reading of a gauge or a channel. Its values are NaN unless `status` is 0."""
    values = {name: np.nan if status else value for name, value in values.items()}
    sigmas = {name: abs(value) / 100 for name, value in values.items()}
    return {"status": status, "value": values, "sigma": sigmas, "unit": dict.fromkeys(values, unit)}


def make_field_message(frame, grid_shape=(5, 6), axis_count=3, zero=0, stretch=1e-3, **overrides):
    """Return a field with noise of 1 um in displacement and of 100 microstrain in strain.

    `stretch` is the increase of u in each frame, in mm for each px of x. Point 7 never has a position.
    Point 20 and the gauge "length" are lost in frame 2. An override of None removes its key.
    """
    random = np.random.default_rng(frame)
    points = 20.0 + 10 * np.indices(grid_shape)[::-1].reshape(2, -1).T
    point_count = len(points)
    position = np.column_stack([points / PIXELS_PER_MM + zero, np.full(point_count, 400.1)])[:, :axis_count]
    position[7] = np.nan
    lost_in_frame_2 = (Status.LOST if frame == 2 else Status.VALID).value
    status = np.zeros(point_count, np.uint8)
    status[7] = Status.NO_STEREO_MATCH
    status[20] = lost_in_frame_2

    def mask_invalid(values):
        return np.where(status == Status.VALID, values.T, np.nan).T.astype(np.float32)

    displacement = random.normal(0, 1e-3, (point_count, axis_count))
    displacement[:, 0] += stretch * (frame - zero) * points[:, 0]
    strain = random.normal(0, 1e-4, (point_count, 3))
    strain[:, 0] += PIXELS_PER_MM * stretch * (frame - zero)
    values = {
        "frame": frame,
        "time": START_TIME + frame / FRAME_RATE,
        "clock": "utc",
        "zero": zero,
        "dropped": 0,
        "points": points,
        "position": position,
        "unit": "mm",
        "status": status,
        "source": "",
        "displacement": mask_invalid(displacement),
        "sigma": mask_invalid(np.full_like(displacement, 1e-3)),
        "pixels": mask_invalid(points + displacement[:, :2]),
        "zncc": mask_invalid(random.uniform(0.9, 1, point_count)),
        "strain": mask_invalid(strain),
        "strain_sigma": mask_invalid(np.full_like(strain, 1e-4)),
        "strain_measure": "green-lagrange",
        "strain_gauge_size": 71,
        "gauges": {"length": make_reading(lost_in_frame_2, strain=frame / 3000)},
        "channels": {"load": make_reading(unit="kN", value=frame / 7)},
        **overrides,
    }
    return Message("field", {key: value for key, value in values.items() if value is not None})


def make_event_message(event_type, severity, text, details=None):
    values = {"type": event_type, "severity": severity, "text": text, "details": details or {}}
    return Message("event", values | {"time": START_TIME})


def write_recording(path, messages, config=None, run_metadata=None, **recording_settings):
    metadata = {"id": "a", "config": config or {}, **(run_metadata or {})}
    with closing(RecordingWriter(Recording(path=path, **recording_settings), metadata)) as recorder:
        for message in messages:
            recorder.write(message)
    return path
