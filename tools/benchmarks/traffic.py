"""How many image rows the workers receive, measured on the product's processes, which run in threads."""

import tempfile
from collections import Counter
from pathlib import Path

from rtdic.config.loading import make_config
from tests.pipeline.processes.threaded_run import ThreadedRun


def measure_traffic(
    worker_count=8, size=(2048, 2048), frame_count=40, cycle=40, modify_image=None, **sections
):
    """Return the rows that all workers receive in the second half of a run, over the rows of its frames.

    `modify_image(image)` is applied to each strip and each whole image after the reference.
    """
    width, height = size
    settings = {
        "source": {"kind": "simulator", "width": width, "height": height, "cycle": cycle, "pacing": "file"},
        "pipeline": {"workers": worker_count, "frames": frame_count},
    }
    disabled_outputs = {name: {"enabled": False} for name in ("stream", "dashboard", "metrics")}
    row_counts = Counter()

    def intercept(role, direction, message):
        if (role.name, direction) != ("acquisition", "send") or message.kind not in ("frame", "whole"):
            return
        _, sequence = message.values["frame_id"]
        for key in ["pixels"] if message.kind == "whole" else ["0", "1"]:
            row_counts[sequence] += len(message.values[key])
            if modify_image and sequence:
                message.values[key] = modify_image(message.values[key])

    config = make_config(settings | disabled_outputs | sections)
    with tempfile.TemporaryDirectory() as directory, ThreadedRun(config, Path(directory), intercept) as run:
        run.start_frames()
        run.wait_for_end()
    assert len(run.topics["division"]["bands"]) == worker_count
    assert len(run.fields) == frame_count
    sequences = range(frame_count // 2, frame_count)
    return sum(row_counts[sequence] for sequence in sequences) / (len(sequences) * 2 * height)
