"""Solves the matches of one rig or several, and stitches them into one field."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from rtdic.analysis.surface_strain import SurfaceStrain
from rtdic.arrays import Booleans, Floats
from rtdic.config.rigs import SEAM_GAUGE_NAME
from rtdic.config.settings import Config
from rtdic.field import Field, Match, Reading
from rtdic.geometry.stereo import Calibration
from rtdic.messaging.messages import Values, flatten_groups, unflatten_groups
from rtdic.multirig.grid_surface import GridSurface
from rtdic.multirig.overlaps import RigReference
from rtdic.multirig.poses import Pose
from rtdic.multirig.stitching import Stitcher
from rtdic.multirig.strain import StitchedStrain
from rtdic.workflows.measurement_factory import create_solver, create_stitched_strain, create_surface_strain
from rtdic.workflows.registration import register_rigs
from rtdic.workflows.stored_plans import deserialize_plan, get_registration_settings, make_resume_error

_CONFLICTS_KEY = "differ"  # in the state topic `cameras`


class PlannedRig(NamedTuple):
    """The result of planning one rig."""

    plan: Values
    """The state topic `plan`."""
    reference: Field
    subset: int
    """The median subset width, in px."""


class RigMatches(NamedTuple):
    """One rig's matches in one frame."""

    frame: int
    """The frame number at the rig's own source."""
    views: Sequence[Match]


class FieldAssembly(ABC):
    """Converts the matches of all rigs and views of a run to one field of N points."""

    reference: Field
    on_grid: Booleans
    """(N,): the points of the grid, as opposed to pinned and fixed points."""
    fixed: Booleans
    """(N,): the points in fixed regions, which are not part of the specimen."""
    subset: int
    """The median subset width in px. Of several rigs, the largest median."""
    clock: str
    """The name of the time base of the frames."""
    rigs: list[tuple[object, Pose]]
    """The geometry and the pose of each rig."""
    view_points: list[list[Floats]]
    """For each rig and each of its views, the pixels of that rig's points in the reference image."""
    problem: str | None = None
    """Why points that were matched are invalid in the last field."""

    @abstractmethod
    def solve(self, matches: Sequence[RigMatches | None]) -> Field:
        """Return the field of one frame. `matches` has an entry for each rig, or None if it has no frame."""

    @abstractmethod
    def create_strain(self, grid: Field) -> SurfaceStrain | StitchedStrain:
        """Create the strain calculator. `grid` has the `on_grid` points of the reference or of a zero."""

    @abstractmethod
    def compute_normals(self) -> Floats:
        """Return the (N, 3) unit normals of the reference surface, with NaN where there is none."""

    @abstractmethod
    def pop_correction_messages(self) -> list[str]:
        """Return a message for each camera correction that was made since the last call."""

    @abstractmethod
    def get_camera_state(self) -> Values:
        """Return the state topic `cameras`. It changes only with a correction or a change of `problem`."""

    def get_readings(self) -> dict[str, Reading]:
        """Return the readings of the built-in gauges for the last field, by name."""
        return {}


class SingleRigAssembly(FieldAssembly):
    """The field of one rig, in that rig's own frame."""

    def __init__(self, config: Config, rig: PlannedRig, camera_state: Values | None = None) -> None:
        """`camera_state` is the result of `get_camera_state` of an earlier instance."""
        self._config = config
        self.plan = deserialize_plan(rig.plan, config)
        self.reference = rig.reference
        self.subset = rig.subset
        self.clock = rig.plan["clock"]
        self.on_grid = rig.plan["on_grid"]
        is_fixed = rig.plan["fixed"]
        self.fixed = np.zeros_like(self.on_grid) if is_fixed is None else is_fixed
        self.rigs = [(self.plan.geometry, Pose.identity())]
        self._solver = create_solver(config, self.plan, is_fixed)
        self._solver.restore_state(camera_state or {})
        layouts = self.plan.match.make_layouts(self.plan.layout) if self.plan.match else (self.plan.layout,)
        self.view_points = [[layout.points for layout in layouts]]

    def solve(self, matches: Sequence[RigMatches | None]) -> Field:
        (rig_matches,) = matches
        assert rig_matches is not None
        field = self._solver.solve(rig_matches.views, rig_matches.frame)
        self.problem = self._solver.problem
        # Gauges and the recorder compare these arrays by identity, so every field gets the same ones.
        return replace(field, points=self.reference.points, position=self.reference.position)

    def create_strain(self, grid: Field) -> SurfaceStrain:
        return create_surface_strain(self._config, grid, self.subset, self.plan.layout.mask)

    def _create_surface(self) -> GridSurface:
        """Return the reference surface of a stereo rig. Natural points give an empty surface."""
        settings = self._config.grid
        is_node = np.zeros_like(self.on_grid) if settings.natural else self.on_grid
        return GridSurface(self.reference, is_node, settings.step)

    def create_rig_reference(self, name: str) -> RigReference:
        """Return what registration and stitching need of this rig, which must be stereo."""
        assert isinstance(self.plan.geometry, Calibration)
        return RigReference(name, self.plan.left, self.plan.geometry, self._create_surface(), self.subset)

    def compute_normals(self) -> Floats:
        if not self._config.is_stereo:
            return np.full((len(self.reference.points), 3), np.nan)
        return self._create_surface().find_nearest_normals(self.reference.points)

    def pop_correction_messages(self) -> list[str]:
        messages = list(self._solver.corrections)
        self._solver.corrections.clear()
        return messages

    def get_camera_state(self) -> Values:
        return self._solver.export_state()


class StitchedAssembly(FieldAssembly):
    """The stitched field of the rigs of a [rigs] section, in their common frame."""

    def __init__(
        self,
        config: Config,
        rigs: Sequence[PlannedRig],
        run_plan: Values | None = None,
        camera_state: Values | None = None,
    ) -> None:
        """`run_plan` and `camera_state` are the `run_plan` and `get_camera_state()` of an earlier instance.

        Without `run_plan`, the rigs' poses are estimated. With it, `InputError` is raised if a setting has
        changed that its poses depend on.
        """
        self._config = config
        self._rig_configs = config.rig_list
        saved_states = unflatten_groups(camera_state or {})
        self._assemblies: list[SingleRigAssembly] = []
        rig_references = []
        for rig, planned_rig in zip(self._rig_configs, rigs, strict=True):
            assert rig.name is not None
            assembly = SingleRigAssembly(rig.config, planned_rig, saved_states.get(str(rig.index)))
            self._assemblies.append(assembly)
            rig_references.append(assembly.create_rig_reference(rig.name))

        poses = _restore_poses(config, run_plan) if run_plan else register_rigs(config, rig_references)
        self._stitcher = Stitcher(rig_references, poses)
        self.rigs = [(rig.calibration, pose) for rig, pose in zip(rig_references, poses, strict=True)]
        self.reference = self._stitcher.stitch([assembly.reference for assembly in self._assemblies])
        # Restored after the references are stitched, because their agreement would clear the conflicts.
        self._stitcher.conflicts = saved_states.get(_CONFLICTS_KEY, self._stitcher.conflicts)

        self.view_points = [assembly.view_points[0] for assembly in self._assemblies]
        self.on_grid = np.concatenate([assembly.on_grid for assembly in self._assemblies])
        self.fixed = np.concatenate([assembly.fixed for assembly in self._assemblies])
        self.subset = max(assembly.subset for assembly in self._assemblies)
        self.clock = self._assemblies[0].clock
        self.run_plan = run_plan or self._make_run_plan([rig.plan for rig in rigs], poses)
        """The run's state topic `plan`, which holds the rigs' poses."""

    def _make_run_plan(self, rig_plans: Sequence[Values], poses: Sequence[Pose]) -> Values:
        return {
            "id": uuid4().hex,
            "began": time.time(),
            "time": rig_plans[0]["time"],
            "clock": self.clock,
            "grounds": get_registration_settings(self._config),
            "rigs": [plan["id"] for plan in rig_plans],
            "rotations": np.array([pose.rotation for pose in poses]),
            "translations": np.array([pose.translation for pose in poses]),
            "points": self.reference.points,
            "sizes": np.concatenate([plan["sizes"] for plan in rig_plans]),
            "on_grid": self.on_grid,
        }

    def solve(self, matches: Sequence[RigMatches | None]) -> Field:
        rig_fields = [
            assembly.solve([rig_matches]) if rig_matches else None
            for assembly, rig_matches in zip(self._assemblies, matches, strict=True)
        ]
        field = self._stitcher.stitch(rig_fields)
        rig_problems = [
            rig.prefix_with_name(assembly.problem)
            for rig, assembly in zip(self._rig_configs, self._assemblies, strict=True)
            if assembly.problem
        ]
        self.problem = " ".join(rig_problems) or self._stitcher.problem
        return field

    def create_strain(self, grid: Field) -> StitchedStrain:
        return create_stitched_strain(
            self._config,
            grid,
            rig_indices=self._stitcher.rig_indices[self.on_grid],
            subsets=[assembly.subset for assembly in self._assemblies],
            masks=[assembly.plan.layout.mask for assembly in self._assemblies],
        )

    def compute_normals(self) -> Floats:
        return self._stitcher.normals

    def pop_correction_messages(self) -> list[str]:
        return [
            rig.prefix_with_name(message)
            for rig, assembly in zip(self._rig_configs, self._assemblies, strict=True)
            for message in assembly.pop_correction_messages()
        ]

    def get_camera_state(self) -> Values:
        rig_states = {
            str(rig_index): assembly.get_camera_state() for rig_index, assembly in enumerate(self._assemblies)
        }
        return flatten_groups(rig_states) | {_CONFLICTS_KEY: self._stitcher.conflicts}

    def get_readings(self) -> dict[str, Reading]:
        return {SEAM_GAUGE_NAME: self._stitcher.disagreement}


def _restore_poses(config: Config, run_plan: Values) -> list[Pose]:
    if run_plan["grounds"] != get_registration_settings(config):
        raise make_resume_error("[stitching], or a rig's marks or target")
    return list(map(Pose, run_plan["rotations"], run_plan["translations"]))
