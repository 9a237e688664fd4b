"""The viewport of a live or recorded field, with the controls for its quantity, view and colour range."""

from collections.abc import Callable

from nicegui import ui
from nicegui.events import GenericEventArguments

from rtdic.dashboard.field_quantities import get_default_quantity
from rtdic.dashboard.widgets.components import Viewport
from rtdic.dashboard.widgets.controls import (
    add_box,
    add_button,
    add_icon_button,
    add_label,
    add_select,
    add_toggle,
    update_props,
)
from rtdic.dashboard.widgets.number_input import NumberInput

DEFAULT_OPACITY = 0.8
_RELIEF_FACTORS = (1, 5, 20, 100)


class FieldView:
    def __init__(
        self,
        view_labels: dict[str, str],
        quantity_labels: dict[str, str],
        on_quantity_change: Callable[[], object] = lambda: None,
    ) -> None:
        """`on_quantity_change` may return a coroutine, which NiceGUI awaits."""
        self._on_quantity_change = on_quantity_change
        self._extra_query: dict[str, object] = {}
        with add_box("card picture"):
            with add_box("bar"):
                self.quantity_select = add_select(
                    quantity_labels,
                    get_default_quantity(quantity_labels),
                    on_change=self._handle_quantity_change,
                ).classes("quantity")
                self.quantity_select.props["aria-label"] = "Quantity"
                self._view_toggle = add_toggle(view_labels, next(iter(view_labels)), self._update_viewport)
                self._view_toggle.visible = len(view_labels) > 1
                add_box("grow")
                self._fixed_range_toggle = add_toggle(
                    {False: "Auto range", True: "Fixed"}, False, self._handle_range_mode_change
                )
                self._low_input = NumberInput("From", on_change=self._update_viewport).classes("narrow")
                self._high_input = NumberInput("To", on_change=self._update_viewport).classes("narrow")
                self._add_display_menu()
                add_icon_button(
                    "Fit to the window", "fit_screen", lambda: self.viewport.run_method("resetView")
                )
            self.viewport = Viewport(placeholder="Waiting for the next field…")
            self.viewport.on("range", self._set_range_inputs)
        self._update_viewport()

    def _add_display_menu(self) -> None:
        with add_icon_button("Display", "tune"), ui.menu(), add_box("menu"):
            add_label("Opacity of the colours", "dim")
            self._opacity_slider = ui.slider(
                min=0, max=1, step=0.05, value=DEFAULT_OPACITY, on_change=self._update_viewport
            )
            add_label("Relief of the 3D surface", "dim")
            relief_labels = {factor: f"{factor} : 1" for factor in _RELIEF_FACTORS}
            self._relief_toggle = add_toggle(relief_labels, 1, self._update_viewport)
            add_button("Save the picture", "photo_camera", lambda: self.viewport.run_method("downloadImage"))

    def update_query(self, **parameters: object) -> None:
        """Add parameters to the viewport's requests. A value of None removes its parameter."""
        merged = self._extra_query | parameters
        self._extra_query = {name: value for name, value in merged.items() if value is not None}
        self._update_viewport()

    def _handle_quantity_change(self) -> object:
        self._fixed_range_toggle.value = False  # the fixed limits were in another unit
        self._update_viewport()
        return self._on_quantity_change()

    def _handle_range_mode_change(self) -> None:
        """A fixed range starts as the range that is currently displayed."""
        self._low_input.value = None
        self._high_input.value = None
        if self._fixed_range_toggle.value:
            self.viewport.run_method("emitColourRange")
        self._update_viewport()

    def _set_range_inputs(self, event: GenericEventArguments) -> None:
        self._low_input.value = event.args["low"]
        self._high_input.value = event.args["high"]

    def _update_viewport(self) -> None:
        is_fixed = self._fixed_range_toggle.value
        low = self._low_input.value
        high = self._high_input.value
        self._low_input.visible = self._high_input.visible = is_fixed
        has_limits = is_fixed and None not in (low, high) and low < high
        update_props(
            self.viewport,
            query={
                "view": self._view_toggle.value,
                "quantity": self.quantity_select.value,
                **self._extra_query,
            },
            limits=[low, high] if has_limits else None,
            opacity=self._opacity_slider.value,
            relief=self._relief_toggle.value,
        )
