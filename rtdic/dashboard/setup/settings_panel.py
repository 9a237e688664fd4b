"""The panel of the set-up view that lists and edits the settings, and shows the results of the plan."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from nicegui import ui

from rtdic.config.draft import Edit
from rtdic.dashboard.alarm_settings import describe_alarm
from rtdic.dashboard.field_quantities import QUANTITIES, get_quantity_labels
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.setup.drawing_tools import make_move_edit
from rtdic.dashboard.setup.editor import Editor
from rtdic.dashboard.setup.forms import AlarmForm, GaugeForm, filter_gauge_quantities
from rtdic.dashboard.shapes import Shape, make_gauge_shapes, make_region_shapes
from rtdic.dashboard.widgets.controls import add_box, add_button, add_icon_button, add_label, add_select
from rtdic.dashboard.widgets.number_input import NumberInput
from rtdic.monitoring.snapshot_store import Signal
from rtdic.pipeline.messages.base import TypedMessage
from rtdic.pipeline.messages.dashboard import DraftSettings, ReferenceThumbnail
from rtdic.pipeline.messages.reports import PlanResult
from rtdic.pipeline.messages.requests import PlanRequest, ReferenceRequest
from rtdic.pipeline.supervisor.page_messages import translate_message
from rtdic.reports.vibration import get_vibration_inputs

RequestSender = Callable[[TypedMessage], Awaitable[None]]

_CALIBRATION_SUFFIXES = {".json", ".xml", ".yml", ".yaml", ".txt", ".csv", ".caldat", ".z3d", ".npz"}
_GENERATED_SUFFIXES = (".plan.json", ".registers.json")
_STRAIN_MEASURE_LABELS = {
    "green-lagrange": "Green-Lagrange",
    "engineering": "Engineering",
    "hencky": "Hencky",
}
_CUSTOM_OPTION = "custom"  # represents a setting whose value is a list, which only the file can set


def get_panel_layout(draft: DraftSettings) -> tuple[object, ...]:
    """Return the settings that determine which fields and options the panel has."""
    custom_outputs = [isinstance(value, list) for value in draft.settings["output"].values()]
    return draft.settings["source"]["kind"], draft.is_stereo, custom_outputs


class SettingsPanel:
    """A new panel is needed whenever `get_panel_layout` changes."""

    def __init__(self, model: LiveModel, editor: Editor, send_request: RequestSender) -> None:
        self._model = model
        self._draft = model.draft
        self._editor = editor
        self._send_request = send_request
        self._select_bindings: list[tuple[ui.select, Callable[[], object]]] = []
        self.layout = get_panel_layout(self._draft)
        self._add_camera_section()
        add_label("Region", "heading")
        self._region_list = add_box("list")
        with add_box("fields"):
            self._add_number_input("Step, px", "grid", "step")
            self._add_number_input("Subset, px", "correlation", "subset")
            self._add_number_input("Strain window", "strain", "window")
        add_label("Gauges", "heading")
        self._gauge_list = add_box("list")
        with add_box("bar"):
            add_label("Alarms", "heading grow")
            add_icon_button("Add an alarm", "add", partial(self._open_alarm_form, None))
        self._alarm_list = add_box("list")
        self._add_results_section()
        self._add_plan_section()

    @property
    def quantity_labels(self) -> dict[str, str]:
        return get_quantity_labels(self._draft.axis_count, self._draft.has_strain, self._draft.has_thermal)

    def _add_camera_section(self) -> None:
        source_kind = self._draft.settings["source"]["kind"]
        if source_kind not in ("cameras", "files"):
            return
        add_label("Cameras", "heading")
        with add_box("fields"):
            if source_kind == "cameras":
                self._add_number_input("Exposure, µs", "source", "exposure_us", "not set")
                self._add_number_input("Gain", "source", "gain", "not set")
                self._add_number_input("Rate, Hz", "source", "frame_rate", "not set")
            self._add_calibration_select()
            if not self._draft.is_stereo:
                scale_input = self._add_number_input("Or a scale, mm a pixel", "geometry", "scale", "none")
                scale_input.classes("span-full")

    def _add_results_section(self) -> None:
        add_label("Results", "heading")
        with add_box("fields"):
            self._add_select("Strain measure", "strain", "measure", _STRAIN_MEASURE_LABELS)
            if self._draft.is_stereo:
                self._add_select("Axes", "output", "frame", {"camera": "Camera 1", "best-fit": "Specimen"})
            self._add_select(
                "Rigid motion", "output", "remove_rigid_motion", {False: "Kept", True: "Removed"}
            )

    def _add_plan_section(self) -> None:
        unit, target_key = ("µm", "target_um") if self._draft.is_stereo else ("px", "target_px")
        take_reference = partial(self._commit_and_send, ReferenceRequest())
        start_plan = partial(self._commit_and_send, PlanRequest())
        add_label("Reference and plan", "heading")
        with add_box("fields"):
            self._add_number_input(f"Target scatter, {unit}", "planning", target_key).classes("span-half")
            self._add_number_input("Frames at rest", "planning", "static_frames").classes("span-half")
            add_button("Take reference", "photo_camera", take_reference, "flat span-half")
            self.plan_button = add_button("Plan", "insights", start_plan, "flat span-half")
        self._plan_list = add_box("list")

    def _add_calibration_select(self) -> None:
        """The options are the files in the rig's directory, which is listed each time the select opens."""
        select = add_select([], None, "Calibration", clearable=True).classes("span-full")

        def refresh_options() -> str | None:
            """Return the option of the current calibration."""
            directory = Path(self._draft.path or "").parent
            names = {
                path.name
                for path in directory.iterdir()
                if path.suffix.lower() in _CALIBRATION_SUFFIXES
                and not path.name.endswith(_GENERATED_SUFFIXES)
            }
            option: str | None = self._draft.settings["geometry"]["calibration"]
            if option is not None:
                if Path(option).absolute().parent == directory:
                    option = Path(option).name
                names.add(option)
            select.set_options(sorted(names))
            return option

        select.on("popup-show", refresh_options)
        self._bind_select(select, "geometry", "calibration", refresh_options)

    def _add_number_input(self, label: str, section: str, key: str, placeholder: str = "auto") -> NumberInput:
        """An empty input restores the setting's default."""

        def get_setting() -> float | None:
            value = self._draft.settings[section][key]
            return None if value == "auto" else value

        field = NumberInput(label, placeholder=placeholder)
        self._editor.bind_input(field, (section, key), get_setting)
        return field

    def _add_select(self, label: str, section: str, key: str, options: dict[Any, str]) -> None:
        def get_setting() -> object:
            value = self._draft.settings[section][key]
            return _CUSTOM_OPTION if isinstance(value, list) else value

        if get_setting() == _CUSTOM_OPTION:
            options = options | {_CUSTOM_OPTION: "As in the file"}
        select = add_select(options, get_setting(), label).classes("span-half")
        self._bind_select(select, section, key, get_setting)

    def _bind_select(
        self, select: ui.select, section: str, key: str, get_setting: Callable[[], object]
    ) -> None:
        async def submit_value(value: object) -> None:
            if value == get_setting():
                return
            is_accepted = await self._editor.submit_edit(Edit([((section, key), value)]))
            if not is_accepted:
                self._refresh_selects()

        self._select_bindings.append((select, get_setting))
        select.on_value_change(lambda: submit_value(select.value))

    def _refresh_selects(self) -> None:
        for select, get_setting in self._select_bindings:
            select.value = get_setting()

    async def _commit_and_send(self, request: TypedMessage) -> None:
        if await self._editor.commit_inputs():
            await self._send_request(request)

    def show_draft(self, draft: DraftSettings, signals: list[Signal]) -> None:
        self._draft = draft
        self._refresh_selects()
        with self._region_list.clear():
            self._add_region_rows()
        with self._gauge_list.clear():
            self._add_gauge_rows()
        with self._alarm_list.clear():
            for name, alarm in draft.settings["alarms"].items():
                removal = Edit([(("alarms", name), None)])
                self._add_row(
                    name, describe_alarm(alarm, signals), removal, partial(self._open_alarm_form, name)
                )

    def _add_region_rows(self) -> None:
        settings = self._draft.settings
        shapes = make_region_shapes(settings)
        if not any(shape["role"] == "outline" for shape in shapes):
            origin = "The mask file." if settings["region"]["mask"] else "Found from the image."
            add_label(
                f"{origin} To choose it yourself, draw it with the tools above the picture.", "dim small"
            )
        for shape in shapes:
            name = f"Hole {int(shape['key']) + 1}" if shape["role"] == "hole" else "Outline"
            self._add_row(name, shape["geometry"], self._make_removal(shape))

    def _add_gauge_rows(self) -> None:
        settings = self._draft.settings
        shapes = make_gauge_shapes(settings)
        if not shapes:
            add_label("Pick a gauge above the picture, and place it.", "dim small")
        for shape in shapes:
            name = str(shape["key"])
            gauge = settings["gauges"][name]
            summary = self.quantity_labels.get(gauge.get("quantity"), gauge["kind"])
            if name.startswith(summary):
                summary = ""
            self._add_row(name, summary, self._make_removal(shape), partial(self._open_gauge_form, name))
        for name, (source, _) in get_vibration_inputs(settings).items():
            summary = f"{settings['gauges'][name]['kind']} of {source}"
            self._add_row(name, summary, Edit([(("gauges", name), None)]))

    def _make_removal(self, shape: Shape) -> Edit:
        return make_move_edit(self._draft.explicit_settings, shape, None)

    def _add_row(
        self, name: str, summary: str, removal: Edit, open_form: Callable[[], None] | None = None
    ) -> None:
        with add_box("bar item"):
            with add_box("grow summary"):
                add_label(name, "name")
                add_label(summary, "dim small")
            if open_form:
                add_icon_button(f"Edit {name}", "edit", open_form)
            remove_entry = partial(self._editor.submit_edit, removal)
            add_icon_button(f"Remove {name}", "delete_outline", remove_entry, single_click=True)

    def show_plan(self, reference: ReferenceThumbnail | None, plan: PlanResult | None) -> None:
        with self._plan_list.clear():
            if reference:
                capture_time = datetime.fromtimestamp(reference.capture_time)
                add_label(f"The test will count from the reference of {capture_time:%H:%M:%S}.")
            else:
                add_label("If you take no reference, Start does.", "dim small")
            if plan is None:
                return
            for warning in plan.warnings:
                add_label(translate_message(warning), "warning-box")
            for name, text in plan.facts.items():
                with add_box("plan-entry"):
                    add_label(name, "dim")
                    add_label(translate_message(text).replace(" um", " µm"))

    def _open_gauge_form(self, name: str) -> None:
        GaugeForm(self._draft.explicit_settings, name, self.quantity_labels, self._editor)

    def _open_alarm_form(self, name: str | None) -> None:
        """`name` is None for a new alarm."""
        geometry = self._draft.settings["geometry"]
        is_calibrated = self._draft.is_stereo or geometry["scale"] or geometry["calibration"]
        length_unit = "mm" if is_calibrated else "px"
        field_units = {
            quantity: "1" if QUANTITIES[quantity].kind == "strain" else length_unit
            for quantity in filter_gauge_quantities(self.quantity_labels)
        }
        AlarmForm(self._draft.explicit_settings, name, self._model.draft_signals, field_units, self._editor)
