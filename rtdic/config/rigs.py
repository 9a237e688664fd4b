"""The [rigs] and [stitching] sections. docs/how-to/rigs.md explains them."""

import copy
from typing import Annotated, Any

from pydantic import Field, StrictFloat

from rtdic.config.cluster import ClusterHost
from rtdic.config.measurement import Geometry, MotionCompensation, Region
from rtdic.config.positions import resolve_rig_names
from rtdic.config.section import Box, ConfigPath, Integer, Pixel, Section
from rtdic.config.sources import AnySource

MAX_RIG_COUNT = 16
SEAM_GAUGE_NAME = "seams"
"""The name of the built-in gauge that reports the disagreement between rigs."""
PER_RIG_SECTIONS = ("source", "geometry", "region", "steadying")
"""The top-level sections that each rig inherits, and whose settings it may override."""

_Position3D = Annotated[tuple[StrictFloat, StrictFloat, StrictFloat], Field(strict=False)]


class RigSection(Section):
    """One [rigs.NAME] table, merged with the top-level `PER_RIG_SECTIONS`."""

    source: AnySource
    geometry: Geometry = Geometry()
    region: Region = Region()
    steadying: MotionCompensation = MotionCompensation()
    roi: Box | None = None
    marks: Annotated[dict[str, Pixel], Field(max_length=1000)] = {}
    target: Annotated[tuple[ConfigPath, ConfigPath], Field(strict=False)] | None = None
    host: ClusterHost | None = None
    workers: Integer | None = Field(default=None, ge=1, le=256)


class Stitching(Section):
    board: str | None = None
    survey: Annotated[dict[str, _Position3D], Field(max_length=1000)] = {}
    """The surveyed position of each mark in mm, by name."""
    survey_error: float = Field(default=0.0, ge=0)
    """The standard deviation of those positions, in mm."""


def expand_rig_sections(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `document` with complete settings for each rig, and rig names resolved in positions.

    The top-level `PER_RIG_SECTIONS` become those of the first rig. Malformed values are left for validation.
    """
    rigs = document["rigs"]
    if not (isinstance(rigs, dict) and rigs and all(isinstance(rig, dict) for rig in rigs.values())):
        return document
    document = copy.deepcopy(document)
    rig_names = list(rigs)
    for section in PER_RIG_SECTIONS:
        inherited = document.get(section, {})
        for rig in document["rigs"].values():
            overrides = rig.get(section, {})
            if isinstance(inherited, dict) and isinstance(overrides, dict):
                rig[section] = inherited | overrides
        document[section] = document["rigs"][rig_names[0]].get(section)
    resolve_rig_names(document, rig_names)
    return document
