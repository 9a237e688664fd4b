"""The rigs of a recording, as one list for both single-rig and multi-rig runs."""

from typing import NamedTuple

import numpy as np

from rtdic.arrays import Floats
from rtdic.messaging.messages import Values, unflatten_groups


class RecordedRig(NamedTuple):
    name: str | None
    """None if the config had no `[rigs]` section."""
    source: Values
    """The rig's `source` section of the config."""
    plan: Values
    """The rig's plan. If the `run` message is damaged, it is empty and the pose is NaN."""
    rotation: Floats
    """(3, 3)."""
    translation: Floats
    """(3,) in mm. A point X in the frame of the rig's camera 1 is `rotation @ X + translation` in the run."""


def list_recorded_rigs(run: Values) -> list[RecordedRig]:
    """Return the rigs of the `run` message, in the order of their rig indices."""
    config = run.get("config", {})
    rig_configs = config.get("rigs")
    if not rig_configs:
        return [RecordedRig(None, config.get("source", {}), run, np.eye(3), np.zeros(3))]
    plans = unflatten_groups(run)
    rotations = run.get("rotations", np.full((len(rig_configs), 3, 3), np.nan))
    translations = run.get("translations", np.full((len(rig_configs), 3), np.nan))
    return [
        RecordedRig(name, rig["source"], plans.get(f"rig{index}", {}), rotations[index], translations[index])
        for index, (name, rig) in enumerate(rig_configs.items())
    ]
