"""The state of a whole run: it stores what each process sends, and selects each process's startup state."""

from pathlib import Path
from typing import NamedTuple

from rtdic.config.settings import Config
from rtdic.errors import RtdicError
from rtdic.messaging.messages import Values
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.messages.parts import ReferenceImages, ThermalCameraInfo
from rtdic.pipeline.messages.startup import (
    AcquisitionStartup,
    CollectorStartup,
    MonitorStartup,
    RecorderStartup,
    RigState,
    StartupState,
    ThermalStartup,
    WorkerStartup,
)
from rtdic.pipeline.role import Role
from rtdic.pipeline.state.archive import archive_state
from rtdic.pipeline.state.files import (
    Topics,
    describe_write_error,
    get_point_range,
    get_rig_topic,
    ranges_overlap,
)
from rtdic.pipeline.state.store import StateStore

_PLANNING_TOPICS = ("plan", "division")
_ERROR_CHECK_INTERVAL = 10.0  # s between checks for a write error, while the plan is being saved
_WRITE_ERROR_REMEDY = "Set state.folder to a directory that can be written."


class RunConditions(NamedTuple):
    """The parts of a startup state that are not stored topics. The startup classes document them."""

    progress: Progress
    measured_count: int
    epoch: float | None
    """None until the run has started."""
    recording_path: str | None
    is_recording_continued: bool


class RunState:
    """It has one store for the run and, with several rigs, one for each rig."""

    def __init__(self, config: Config, topics: Topics) -> None:
        """`topics` is a loaded state, a reference from the set-up phase, or empty. It is changed in place."""
        self._config = config
        self._directory = config.state.folder if config.state else None
        resumed_directory = self._directory if "plan" in topics else None
        rig_count = config.rig_count if config.is_stitched else 0
        self._rig_stores = {
            name: StateStore(resumed_directory / name if resumed_directory else None, topics.pop(name, {}))
            for name in map(get_rig_topic, range(rig_count))
        }
        self.run_store = StateStore(self._directory, topics)
        """The store of the topics that belong to no single rig, such as `zero` and `alarms`."""

    @property
    def _stores(self) -> list[StateStore]:
        return [self.run_store, *self._rig_stores.values()]

    @property
    def write_error(self) -> str | None:
        return next((store.write_error for store in self._stores if store.write_error), None)

    @property
    def run_id(self) -> str | None:
        """None until a new run has been planned."""
        run_id: str | None = self.run_store.topics.get("plan", {}).get("id")
        return run_id

    def store_topic(self, role: Role, topic: str, values: Values) -> None:
        """Store a topic of `role`. For a plan, wait until it is saved, or raise `RtdicError`."""
        store = self._get_store(role)
        is_new_run = topic == "plan" and store is self.run_store and "plan" not in store.topics
        if is_new_run and self._directory:
            try:
                archive_state(self._directory)
            except OSError as error:
                message = f"{describe_write_error(self._directory, error)} {_WRITE_ERROR_REMEDY}"
                raise RtdicError(message) from None
            self._save_rig_plans(self._directory)
        _store_topic(store, topic, values)

    def get_startup_state(self, role: Role, conditions: RunConditions) -> StartupState | None:
        """Return None while a topic that the process needs is missing."""
        topics = self._get_store(role).topics
        match role.name:
            case "acquisition":
                return _create_acquisition_startup(topics, conditions)
            case "worker" if "division" in topics:
                point_states = _select_point_topics(topics, role.index)
                return WorkerStartup(topics["plan"], topics["division"], point_states)
            case "collector" if self._is_planned and ("thermal" in topics or not self._config.thermal):
                return _create_collector_startup(topics, self._get_rig_states(), conditions)
            case "monitor":
                alarms = topics.get("alarms", {})
                return MonitorStartup(
                    conditions.progress, alarms.get("states", {}), alarms.get("outdated", False)
                )
            case "recorder" if self._is_planned and "plan" in topics:
                rig_plans = tuple(rig.plan for rig in self._get_rig_states())
                return RecorderStartup(topics["plan"], rig_plans, conditions.is_recording_continued)
            case "thermography" if conditions.epoch is not None:
                return ThermalStartup(conditions.epoch)
        return None

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def _get_store(self, role: Role) -> StateStore:
        return (
            self._rig_stores[get_rig_topic(role.rig)]
            if self._rig_stores and role.belongs_to_rig
            else self.run_store
        )

    @property
    def _is_planned(self) -> bool:
        return all("division" in store.topics for store in self._rig_stores.values() or [self.run_store])

    def _get_rig_states(self) -> tuple[RigState, ...]:
        stores = self._rig_stores.values()
        return tuple(RigState(store.topics["plan"], store.topics["division"]) for store in stores)

    def _save_rig_plans(self, directory: Path) -> None:
        """They are saved only once the rigs are registered, so that a refused run leaves the last state."""
        for name, memory_store in self._rig_stores.items():
            self._rig_stores[name] = StateStore(directory / name, {})
            for topic in _PLANNING_TOPICS:
                _store_topic(self._rig_stores[name], topic, memory_store.topics[topic])


def _store_topic(store: StateStore, topic: str, values: Values) -> None:
    store.store_topic(topic, values)
    while topic == "plan" and not store.wait_until_saved(_ERROR_CHECK_INTERVAL):
        if store.write_error:
            raise RtdicError(f"{store.write_error} {_WRITE_ERROR_REMEDY}")


def _create_acquisition_startup(topics: Topics, conditions: RunConditions) -> AcquisitionStartup:
    return AcquisitionStartup(
        progress=conditions.progress,
        measured_count=conditions.measured_count,
        recording_path=conditions.recording_path,
        reference=ReferenceImages.from_values(topics["reference"]) if "reference" in topics else None,
        plan=topics.get("plan"),
        division=topics.get("division"),
    )


def _create_collector_startup(
    topics: Topics, rigs: tuple[RigState, ...], conditions: RunConditions
) -> CollectorStartup:
    return CollectorStartup(
        progress=conditions.progress,
        measured_count=conditions.measured_count,
        recording_path=conditions.recording_path,
        plan=topics.get("plan"),
        division=topics.get("division"),
        rigs=rigs,
        zero=topics.get("zero"),
        cameras=topics.get("cameras"),
        thermal=ThermalCameraInfo.from_values(topics["thermal"]) if "thermal" in topics else None,
    )


def _select_point_topics(topics: Topics, worker_index: int) -> Topics:
    """Return the `points` topics that overlap the worker's band. A surplus worker has no band."""
    bands = topics["division"]["bands"]
    if worker_index >= len(bands):
        return {}
    tracked_points = range(bands[worker_index][0], bands[worker_index][-1])
    return {
        topic: values
        for topic, values in topics.items()
        if ranges_overlap(get_point_range(topic), tracked_points)
    }
