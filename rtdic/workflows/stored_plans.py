"""The stored form of a plan, and the check that a saved plan still fits the config.

Recordings and saved states contain these values, so their keys are a released format.
"""

import hashlib
import json
from typing import Any

import numpy as np

from rtdic.calibration.files import from_document, to_document
from rtdic.config.settings import Config
from rtdic.config.sources import Cameras
from rtdic.errors import InputError
from rtdic.messaging.messages import Values
from rtdic.planning.checks import make_layout
from rtdic.planning.plan import Geometry, Plan
from rtdic.planning.stereo_match import StereoMatch
from rtdic.sources.images import read_mask
from rtdic.workflows.plan_file import is_setting_unchanged
from rtdic.workflows.required_points import list_rig_pinned_points, select_required_nodes
from rtdic.workflows.resume_errors import RESUME_HINT
from rtdic.workflows.rig_plan import make_grid_points, make_union_mask

_CALIBRATION_TOLERANCE = 1e-12  # relative and absolute. It allows for rounding only


def serialize_plan(plan: Plan) -> Values:
    """Return the plan's stored values. Those of the stereo match are None for one camera."""
    match = plan.match
    return {
        "left": plan.left,
        "right": plan.right,
        "mask": plan.layout.mask,
        "points": plan.layout.points,
        "sizes": plan.layout.sizes,
        "pixels2": match.pixels2 if match else None,
        "gradient": match.gradient if match else None,
        "match_status": match.status if match else None,
        "epipolar_error": match.epipolar_error if match else None,
        "calibration": to_document(plan.geometry) if plan.geometry else None,
    }


def deserialize_plan(values: Values, config: Config) -> Plan:
    """Rebuild a plan from its stored values. The arrays are copied, so they outlive a message's buffer."""
    values = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in values.items()}
    settings = config.correlation
    layout = make_layout(
        values["left"],
        values["points"],
        values["sizes"],
        settings.order,
        settings.shape,
        settings.prefilter,
        values["mask"],
    )
    match = None
    if values["right"] is not None:
        match = StereoMatch(
            pixels2=values["pixels2"],
            gradient=values["gradient"],
            status=values["match_status"],
            epipolar_error=values["epipolar_error"],
        )
    geometry = from_document(values["calibration"]) if values["calibration"] else None
    return Plan(values["left"], values["right"], layout, geometry, match)


def get_plan_settings(config: Config) -> Values:
    """Return the settings that one rig's plan depends on. They are stored under the key "grounds"."""
    settings = config.model_dump(mode="json", include={"grid", "region", "correlation", "groups", "gauges"})
    mask_digest = None
    if config.region.mask is not None:
        mask_digest = hashlib.sha256(np.packbits(read_mask(config.region.mask)).tobytes()).hexdigest()
    return {
        "grid": settings["grid"],
        "region": settings["region"] | {"mask": mask_digest},
        "correlation": settings["correlation"],
        "steadying": {"fixed": config.steadying.fixed},
        "lens": {"focal_mm": config.geometry.focal_mm, "pixel_um": config.geometry.pixel_um},
        "groups": [[name, group] for name, group in settings["groups"].items()],
        "source": _describe_source(config),
        "gauges": settings["gauges"] if config.grid.gauges_only else False,
    }


def _describe_source(config: Config) -> Any:
    """Identify cameras by their serial numbers, and files by their names, so that a directory can move."""
    source = config.source
    if isinstance(source, Cameras):
        return {"kind": source.kind, "serials": source.serials}
    return json.loads(json.dumps(source.model_dump(), default=lambda path: path.name))


def get_registration_settings(config: Config) -> Values:
    """Return the settings that the poses of stitched rigs depend on. Files are identified by their names."""
    rigs = config.rig_list
    return {
        "rigs": [rig.name for rig in rigs],
        "stitching": config.stitching.model_dump(mode="json"),
        "marks": [{name: list(pixel) for name, pixel in rig.marks.items()} for rig in rigs],
        "targets": [[view.target_image.name for view in rig.views if view.target_image] for rig in rigs],
    }


def check_plan_is_resumable(saved: Values, config: Config, geometry: Geometry) -> None:
    """Raise `InputError` if one rig's `saved` plan cannot be resumed with its `config` and `geometry`."""
    current_settings = get_plan_settings(config)
    changes = [
        "the lens" if name == "lens" else f"[{name}]"
        for name, saved_setting in saved["grounds"].items()
        if not is_setting_unchanged(saved_setting, current_settings[name])
    ]
    if not _is_same_calibration(saved["calibration"], to_document(geometry) if geometry else None):
        changes.append("the calibration")
    untracked_owners = [
        point.owner
        for point in list_rig_pinned_points(config)
        if not np.all(saved["points"] == point.pixel, axis=1).any()
    ]
    for owner in dict.fromkeys(untracked_owners):
        changes.append(f"the place of {owner[0].lower()}{owner[1:]}")
    if not changes and (missing_count := _count_missing_nodes(saved, config)):
        changes.append(
            f"the gauges, strain.window or output.remove_rigid_motion, which need {missing_count:,} points "
            "that this gauges-only run does not track"
        )
    if changes:
        raise make_resume_error(", ".join(changes))


def make_resume_error(changes: str) -> InputError:
    """Return the error for a saved run that cannot be resumed because of the described `changes`."""
    return InputError(f"The saved run cannot be resumed, because this has changed: {changes}. {RESUME_HINT}")


def _count_missing_nodes(saved: Values, config: Config) -> int:
    """Return the number of grid points that `config` needs and the `saved` plan lacks."""
    if not config.grid.gauges_only:
        return 0
    fixed_mask = make_union_mask(saved["left"].shape, config.steadying.fixed)
    nodes = make_grid_points(config, saved["left"], saved["mask"], fixed_mask)
    required = nodes[select_required_nodes(config, nodes)]
    tracked = saved["points"][saved["on_grid"]]
    return len(set(map(tuple, required.tolist())) - set(map(tuple, tracked.tolist())))


def _is_same_calibration(first: Any, second: Any) -> bool:
    """Compare the keys and the arrays of two calibration documents. Either may be None."""
    if not (first and second):
        return not (first or second)
    array_keys = [key for key, value in first.items() if isinstance(value, list)]
    return first.keys() == second.keys() and all(
        np.shape(first[key]) == np.shape(second[key])
        and np.allclose(first[key], second[key], _CALIBRATION_TOLERANCE, _CALIBRATION_TOLERANCE)
        for key in array_keys
    )
