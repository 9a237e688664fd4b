"""The Set up tab: the camera images with the drawing tools, the settings panel and the events."""

from functools import partial
from itertools import groupby

from nicegui import ui
from nicegui.events import GenericEventArguments

from rtdic.dashboard.field_quantities import get_default_quantity
from rtdic.dashboard.live.client import SupervisorClient
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.live.pictures import MAP_VIEW_PREFIX, split_map_key
from rtdic.dashboard.setup.drawing_tools import TOOLS, Tool, make_creation_edit, make_move_edit
from rtdic.dashboard.setup.editor import Editor
from rtdic.dashboard.setup.settings_panel import RequestSender, SettingsPanel, get_panel_layout
from rtdic.dashboard.shapes import Shape, make_gauge_shapes, make_region_shapes
from rtdic.dashboard.widgets.components import CameraPreviews, Viewport
from rtdic.dashboard.widgets.controls import (
    add_box,
    add_icon_button,
    add_label,
    add_toggle,
    set_data_attributes,
    update_props,
)
from rtdic.dashboard.widgets.event_log import EventLog
from rtdic.dashboard.widgets.field_view import DEFAULT_OPACITY
from rtdic.monitoring.snapshot_store import Signal
from rtdic.pipeline.messages.dashboard import ReferenceThumbnail
from rtdic.pipeline.messages.reports import PlanResult
from rtdic.pipeline.messages.requests import UndoRequest

_TOOL_GROUP_LABELS = {"outline": "Region", "hole": "Hole"}
_TOOL_HINTS = {
    "rectangle": "drag from one corner to the other",
    "polygon": "click each corner, then the first again or press Enter",
    "circle": "drag from the centre to the rim",
    "line": "drag from one end to the other",
    "point": "click where it should be",
}


class SetupView:
    def __init__(self, model: LiveModel, supervisor: SupervisorClient, send_request: RequestSender) -> None:
        """`send_request` also notifies the user of the reply."""
        self._model = model
        self._supervisor = supervisor
        self._send_request = send_request
        self._tool: Tool | None = None
        self._shapes: list[Shape] = []
        # The model replaces these objects when they change, so they are compared by identity.
        self._draft = model.draft
        self._signals: list[Signal] | None = None
        self._reference: ReferenceThumbnail | None = None
        self._plan: PlanResult | None = None
        with add_box("main"):
            with add_box("card picture"):
                self._add_toolbar()
                self._viewport = Viewport(placeholder="Waiting for the cameras…", opacity=DEFAULT_OPACITY)
                self._viewport.on("created", self._handle_shape_created)
                self._viewport.on("moved", self._handle_shape_moved)
                self._viewport.on("cancelled", partial(self._toggle_tool, None))
            CameraPreviews()
        with add_box("side"):
            self._file_error_label = add_label("", "warning-box").props("role=alert")
            self._file_error_label.style("flex: none; overflow-wrap: anywhere")
            with add_box("card scroll") as self._panel_card:
                self._panel_container = add_box("steps")
            self._event_log = EventLog()
        self._rebuild_panel()

    def _add_toolbar(self) -> None:
        has_control = self._supervisor.has_control
        with add_box("bar"):
            self._view_toggle = add_toggle({"camera1": "Camera 1"}, "camera1", self._refresh_viewport)
            add_box("grow")
            self._tool_buttons = self._add_tool_buttons() if has_control else {}
            undo_edit = partial(self._send_request, UndoRequest())
            self._undo_button = add_icon_button("Undo the last change", "undo", undo_edit)
            self._undo_button.visible = has_control
            add_icon_button("Fit to the window", "fit_screen", lambda: self._viewport.run_method("resetView"))

    def _add_tool_buttons(self) -> dict[Tool, ui.button]:
        buttons = {}
        for group_label, tools in groupby(TOOLS, lambda tool: _TOOL_GROUP_LABELS.get(tool.role, "Gauge")):
            with add_box(f"bar tools {group_label.lower()}"):
                add_label(group_label, "small")
                for tool in tools:
                    buttons[tool] = add_icon_button(tool.label, tool.icon, partial(self._toggle_tool, tool))
        return buttons

    def _rebuild_panel(self) -> None:
        self.editor = Editor(self._supervisor)
        with self._panel_container.clear():
            self._panel = SettingsPanel(self._model, self.editor, self._send_request)
        self._is_plan_displayed = False

    def refresh_view(self) -> None:
        model = self._model
        if model.draft is not self._draft or model.draft_signals is not self._signals:
            self._refresh_draft()
        if (
            model.reference is not self._reference
            or model.plan is not self._plan
            or not self._is_plan_displayed
        ):
            self._refresh_plan()
        self.editor.refresh_inputs()
        is_planning = model.phase == "planning"
        update_props(self._panel_container, inert=is_planning or not self._supervisor.has_control)
        self._panel.plan_button.text = "Planning…" if is_planning else "Plan"
        self._event_log.show_events(model.events)
        self._refresh_viewport()

    def _refresh_draft(self) -> None:
        draft = self._draft = self._model.draft
        self._signals = self._model.draft_signals
        if get_panel_layout(draft) != self._panel.layout:  # as when the rig's file names other cameras
            self._rebuild_panel()
        self._panel.show_draft(draft, self._signals)
        self._shapes = make_region_shapes(draft.settings) + make_gauge_shapes(draft.settings)
        self._undo_button.enabled = draft.has_unsaved_changes
        self._file_error_label.text = draft.file_error or ""
        self._file_error_label.visible = bool(draft.file_error)

    def _refresh_plan(self) -> None:
        """Show the reference and the plan. A new plan selects its last map and scrolls to its results."""
        previous_plan = self._plan
        plan = self._plan = self._model.plan
        self._reference = self._model.reference
        self._is_plan_displayed = True
        self._panel.show_plan(self._reference, plan)
        view_labels = {"camera1": "Camera 1"}
        if self._draft.is_stereo:
            view_labels["camera2"] = "Camera 2"
        if self._reference:
            view_labels["reference"] = "Reference"
        map_keys = list(plan.maps) if plan else []
        view_labels |= {MAP_VIEW_PREFIX + key: split_map_key(key)[0] for key in map_keys}
        view = self._view_toggle.value if self._view_toggle.value in view_labels else "camera1"
        if map_keys and plan is not previous_plan:
            view = MAP_VIEW_PREFIX + map_keys[-1]
            ui.run_javascript(
                f"setTimeout(() => getHtmlElement({self._panel_card.id})?.scrollTo(0, 1e6), 50)"
            )
        self._view_toggle.set_options(view_labels, value=view)

    def _refresh_viewport(self) -> None:
        model = self._model
        shows_camera1 = self._view_toggle.value != "camera2"  # shapes are defined in the image of camera 1
        tool = self._tool if shows_camera1 else None
        pause_reason = ""
        if model.phase == "planning":
            pause_reason = "Planning…"
        elif model.status.fault:
            pause_reason = "No image"
        update_props(
            self._viewport,
            query={"view": self._view_toggle.value},
            shapes=self._shapes if shows_camera1 else [],
            editable=self._supervisor.has_control and not pause_reason,
            tool=tool.geometry if tool else None,
            hint=f"{tool.label}: {_TOOL_HINTS[tool.geometry]}" if tool else "",
            overlay="Stale" if model.is_unresponsive else pause_reason,
        )
        for button_tool, button in self._tool_buttons.items():
            set_data_attributes(button, on=button_tool == tool)

    def _toggle_tool(self, tool: Tool | None) -> None:
        self._tool = None if tool == self._tool else tool
        if self._tool and self._view_toggle.value == "camera2":
            self._view_toggle.value = "camera1"
        self._refresh_viewport()

    async def _handle_shape_created(self, event: GenericEventArguments) -> None:
        tool = self._tool
        if tool is None:
            return
        self._toggle_tool(None)
        quantity = get_default_quantity(self._panel.quantity_labels)
        edit = make_creation_edit(self._model.draft.explicit_settings, tool, event.args["points"], quantity)
        await self.editor.submit_edit(edit)

    async def _handle_shape_moved(self, event: GenericEventArguments) -> None:
        for shape in self._shapes:
            if shape["role"] == event.args["role"] and shape["key"] == event.args["key"]:
                edit = make_move_edit(self._draft.explicit_settings, shape, event.args["points"])
                await self.editor.submit_edit(edit)
                return
