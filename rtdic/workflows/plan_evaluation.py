"""`rtdic plan`: chooses one rig's subset sizes, and predicts its scatter and frame rate before a test."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np

from rtdic import rig_offset
from rtdic.arrays import Booleans, Floats, Image
from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.field import Field
from rtdic.planning.plan import Plan
from rtdic.planning.sizing import SIZES, Choice
from rtdic.reports import plan_report
from rtdic.reports.formatting import describe_noise_floor, format_lengths, render_page
from rtdic.sources.interfaces import Frame
from rtdic.workflows.assembly import PlannedRig, SingleRigAssembly
from rtdic.workflows.field_analysis import FieldAnalyser
from rtdic.workflows.measurement_factory import InProcessMeasurement
from rtdic.workflows.plan_file import save_subset_sizes
from rtdic.workflows.plan_warnings import list_image_warnings, list_point_warnings
from rtdic.workflows.required_points import check_pinned_points, list_rig_pinned_points
from rtdic.workflows.rig_plan import RigPlan
from rtdic.workflows.rig_source import RigSource
from rtdic.workflows.signals import SignalCatalog
from rtdic.workflows.stored_plans import serialize_plan
from rtdic.workflows.vibration_gauges import VibrationGauges

_PARALLEL_EFFICIENCY = 0.75  # of the workers' cores, from the pipeline benchmark
_TIMING_REPEAT_COUNT = 3
_NO_NOISE_FLOOR = {"Noise floor": "not measured: set planning.static_frames to 2 or more"}


@dataclass(frozen=True)
class PlanSummary:
    """What `rtdic plan` and the set-up page show."""

    facts: dict[str, str]
    """The lines of the summary, by label."""
    warnings: list[str]
    files: list[Path]
    """The files that were written."""
    maps: dict[str, Floats]
    """A value for each of `points`, by title. NaN where a point cannot be measured."""
    points: Floats


def evaluate_plan(config: Config, config_path: Path | None, reference: Frame | None = None) -> PlanSummary:
    """Choose new subset sizes for one rig, and evaluate them.

    Parameters
    ----------
    config : Config
        The config of this rig.
    config_path : Path or None
        The file that the config came from. If given, the plan file and its HTML report are written.
    reference : Frame, optional
        A reference that the cameras captured earlier.

    Raises
    ------
    InputError
        For any problem that would stop a run from starting. No file is written then.
    """
    if config.correlation.subset != "auto":
        raise InputError(
            "correlation.subset is set, so there is nothing to plan. Remove it to have sizes chosen."
        )
    with closing(RigSource(config, reference=reference)) as rig:
        images = rig.source.get_reference_frame().images
        rig_plan = RigPlan(config, rig, use_plan_file=False)
    layout = rig_plan.plan.layout
    choice = rig_plan.choice
    assert choice is not None
    measurement = InProcessMeasurement(config, rig_plan.plan, rig_plan.fixed)
    _check_analysis(config, rig_plan, measurement.reference)
    is_valid = measurement.reference.valid

    static_fields, frame_rate = _measure_static_frames(measurement, rig, images)
    facts = _list_facts(config, rig_plan.plan, choice, is_valid, static_fields, frame_rate)
    warnings = list_point_warnings(choice, is_valid)
    for view_index, (image, tracker) in enumerate(zip(images, measurement.trackers, strict=True)):
        warnings += list_image_warnings(
            view_index, image, tracker.layout.points[is_valid], tracker.grain_size
        )
    scale, unit = _get_display_unit(choice)
    maps = {
        "Subset width, px": np.where(is_valid, layout.sizes, np.nan),
        f"Predicted scatter, {unit}": np.where(is_valid, scale * choice.sigma.max(axis=1), np.nan),
    }
    summary = PlanSummary(facts, warnings, [], maps, layout.points)

    plan_path = config.planning.file
    if config_path is None or plan_path is None:
        return summary
    report_path = (
        plan_path.with_suffix(".html") if config.is_stitched else config_path.with_suffix(".plan.html")
    )
    report = _render_report(f"Plan for {config_path.name}", summary, choice, images[0], config.grid.step)
    try:
        report_path.write_text(report, "utf-8", "replace")
        save_subset_sizes(plan_path, config, images[0].shape, layout.points, layout.sizes)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return replace(summary, files=[plan_path, report_path])


def _check_analysis(config: Config, rig_plan: RigPlan, reference: Field) -> None:
    """Build what the collector builds at the start of a run, and raise its `InputError`.

    Of stitched rigs, only this rig's pinned points are checked, because the poses are not known yet.
    """
    if config.is_stitched:
        stitched_reference = replace(
            reference, points=rig_offset.to_stitched(reference.points, config.rig_index)
        )
        check_pinned_points(config, stitched_reference, list_rig_pinned_points(config))
        return
    VibrationGauges(config, SignalCatalog(config).all)
    plan = serialize_plan(rig_plan.plan) | {
        "on_grid": rig_plan.on_grid,
        "fixed": rig_plan.fixed,
        "clock": "frames",
    }
    subset = int(np.median(rig_plan.plan.layout.sizes[reference.valid]))
    assembly = SingleRigAssembly(config, PlannedRig(plan, reference, subset))
    if config.thermal:  # planning does not open the thermal camera, so assume that it sees every point
        placeholder = np.zeros(len(reference.points))
        reference = replace(reference, temperature=placeholder, temperature_sigma=placeholder)
    FieldAnalyser(config, assembly, reference)


def _measure_static_frames(
    measurement: InProcessMeasurement, rig: RigSource, reference_images: tuple[Image, ...]
) -> tuple[list[Field], float]:
    """Return the fields of the static frames, and the highest rate measured on one core in frames/s."""
    frames = rig.static_frames
    timing_frame = frames[-1] if frames else reference_images
    fields = []
    durations = []
    for images in [*frames, *repeat(timing_frame, _TIMING_REPEAT_COUNT)]:
        start_time = time.perf_counter()
        fields.append(measurement.measure(images))
        durations.append(time.perf_counter() - start_time)
    fields = fields[: len(frames)]
    if rig.has_earlier_reference:  # the deformation since that reference is not noise
        fields = [
            replace(field, displacement=field.displacement - fields[0].displacement) for field in fields[1:]
        ]
    return fields, 1 / min(durations)


def _list_facts(
    config: Config,
    plan: Plan,
    choice: Choice,
    is_valid: Booleans,
    static_fields: list[Field],
    frame_rate: float,
) -> dict[str, str]:
    sizes = plan.layout.sizes[is_valid]
    median_scatter = np.median(choice.sigma.max(axis=1)[is_valid])
    worker_count = config.pipeline.workers
    parallel_rate = frame_rate * max(_PARALLEL_EFFICIENCY * worker_count, 1)
    facts = {
        "Points": f"{is_valid.sum():,}, {config.grid.step} px apart",
        "Target": format_lengths(np.array(choice.target), choice.unit),
        "Subset width": f"median {np.median(sizes):.0f} px, from {sizes.min()} to {sizes.max()}",
        "Predicted scatter": f"median {format_lengths(median_scatter, choice.unit)}, on the worst axis",
        **(describe_noise_floor(static_fields) or _NO_NOISE_FLOOR),
        "Expected rate": f"{frame_rate:.0f} frames/s measured on one core here, so about "
        f"{parallel_rate:.0f} with {worker_count} workers",
    }
    if plan.match is not None:
        facts["Epipolar error"] = f"{plan.match.epipolar_error:.2f} px"
    return facts


def _get_display_unit(choice: Choice) -> tuple[int, str]:
    """Return the factor from the unit of `choice` to the unit of the maps, and the name of that unit."""
    return (1000, "um") if choice.unit == "mm" else (1, "px")


def _render_report(title: str, summary: PlanSummary, choice: Choice, image: Image, step: int) -> str:
    figures = [
        plan_report.render_map_section(map_title, image, summary.points, step, values)
        for map_title, values in summary.maps.items()
    ]
    scale, unit = _get_display_unit(choice)
    figures.append(
        plan_report.render_sigma_curve(
            f"Median scatter against size, {unit}", SIZES, scale * choice.curve, scale * choice.target
        )
    )
    return render_page(title, summary.facts, summary.warnings, figures)
