"""The page on which a recording is reviewed."""

import asyncio
import math
from datetime import datetime
from functools import partial

from nicegui import ui
from nicegui.events import GenericEventArguments

from rtdic.arrays import Floats
from rtdic.dashboard.field_quantities import QUANTITIES
from rtdic.dashboard.packets import get_field_quantity_labels
from rtdic.dashboard.review.model import MAX_POINT_CURVE_FIELDS, ReviewModel, get_signal_values
from rtdic.dashboard.shapes import make_gauge_shapes
from rtdic.dashboard.widgets.components import Heartbeat
from rtdic.dashboard.widgets.controls import add_box, add_header, add_icon_button, add_label, update_props
from rtdic.dashboard.widgets.event_log import add_event_row
from rtdic.dashboard.widgets.field_view import FieldView
from rtdic.dashboard.widgets.plots import Cursor, PointPlot, SignalPlots
from rtdic.dashboard.widgets.readouts import Readouts
from rtdic.dashboard.widgets.spectrum_plot import SpectrumPlot
from rtdic.field import TimedField

_POINT_HINT = "Click a point for its history"
_MAX_PLAYBACK_STEPS = 400  # for the whole recording
_PLAYBACK_DELAY = 0.04  # s between steps


def _describe_field(field: TimedField) -> str:
    lines = [f"Frame {field.frame:,}, {field.source}" if field.source else f"Frame {field.frame:,}"]
    if field.clock == "utc":
        lines.append(datetime.fromtimestamp(field.time).isoformat(" ", "milliseconds"))
    lines.append(f"{field.valid.sum():,} of {len(field.valid):,} points valid")
    if field.strain:
        lines.append(f"{field.strain.measure.title()} strain, over {field.strain.gauge_size} px")
    if field.dropped:
        lines.append(f"{field.dropped:,} frames dropped before it")
    if field.zero:
        lines.append(f"Re-zeroed at frame {field.zero:,}")
    return "\n".join(lines)


class ReviewPage:
    def __init__(self, model: ReviewModel) -> None:
        self._model = model
        self._field = model.playback.first_field
        self._is_playing = False
        self._has_listed_events = False
        self._selected_point: int | None = None
        self._point_curve: tuple[str, Floats] | None = None  # with the name of its quantity
        self._point_plot_state: object = None
        with add_header():
            add_label("Review", "pill").props("data-level=idle")
            add_label(model.playback.path.name, "name")
            self._progress_label = add_label("", "dim")
            self._banner = add_label("", "banner").props("role=alert")
        with add_box("body"):
            with add_box("main"):
                self._add_field_view()
                self._add_timeline()
                self._add_plots()
            with add_box("side"):
                self._readouts = Readouts(model.settings)
                with add_box("card"):
                    add_label("This field", "heading")
                    self._field_info_label = add_label("", "field-info")
                with add_box("card log") as self._event_card:
                    add_label("Events", "heading")
                    self._event_list = add_box("scroll")
        self._event_card.visible = False
        Heartbeat(self._refresh_page)
        self._refresh_page()

    def _add_field_view(self) -> None:
        view_labels = {"reference": "Reference"}
        if self._field.pixels is not None:
            view_labels["deformed"] = "Deformed"
        if self._field.position.shape[1] == 3:
            view_labels["surface"] = "3D"
        self._field_view = FieldView(
            view_labels,
            get_field_quantity_labels(self._field),
            on_quantity_change=lambda: self._select_point(self._selected_point),
        )
        viewport = self._field_view.viewport
        update_props(viewport, shapes=make_gauge_shapes(self._model.settings), hint=_POINT_HINT)
        viewport.on("displayed", self._handle_field_displayed)
        viewport.on("selected", lambda event: self._select_point(int(event.args)))

    def _add_timeline(self) -> None:
        with add_box("card bar timeline"):
            self._play_button = add_icon_button(
                "Play or pause", "play_arrow", lambda: self._set_playing(not self._is_playing)
            )
            add_icon_button("Previous field", "chevron_left", partial(self._move_slider, -1))
            add_icon_button("Next field", "chevron_right", partial(self._move_slider, 1))
            self._slider = ui.slider(min=0, max=0, value=0, on_change=self._request_field).classes("grow")
            self._time_label = add_label("", "value timestamp")

    def _add_plots(self) -> None:
        model = self._model
        with add_box("panel-row"):
            self._signal_plots = SignalPlots(is_live=False)
            self._point_plot = PointPlot()
            if self._field.clock != "frames":
                SpectrumPlot(
                    self._signal_plots,
                    self._field_view,
                    model.settings,
                    get_signals=lambda: model.history.signals,
                    compute_spectrum=model.vibration.get_spectrum,
                    get_deflection_shape=model.vibration.get_deflection_shape,
                )
        with self._point_plot.toolbar:
            self._point_title = add_label("", "name grow")
            add_icon_button("Close the point's history", "close", partial(self._select_point, None))
        self._point_plot.card.visible = False

    def _request_field(self) -> None:
        self._field_view.update_query(index=int(self._slider.value or 0))

    def _move_slider(self, offset: int) -> None:
        self._slider.value = self._model.clamp_index(int(self._slider.value or 0) + offset)

    def _set_playing(self, is_playing: bool) -> None:
        self._is_playing = is_playing
        self._play_button.icon = "pause" if is_playing else "play_arrow"
        if is_playing:
            field_count = self._model.playback.field_count
            is_at_end = self._slider.value == field_count - 1
            self._move_slider(-field_count if is_at_end else 1)

    async def _handle_field_displayed(self, event: GenericEventArguments) -> None:
        """The readouts change, and playback advances, only after the browser has drawn a field."""
        index = int(event.args)
        field_count = self._model.playback.field_count
        self._field = await asyncio.to_thread(self._model.read_field, index)
        self._show_readouts()
        if self._is_playing and index == field_count - 1:
            self._set_playing(False)
        elif self._is_playing:
            await asyncio.sleep(_PLAYBACK_DELAY)
            self._move_slider(math.ceil(field_count / _MAX_PLAYBACK_STEPS))

    async def _select_point(self, point_index: int | None) -> None:
        """Plot the point's values against time, or close that plot for None."""
        self._selected_point = point_index
        self._point_curve = None
        self._point_plot.card.visible = point_index is not None
        hint = _POINT_HINT if point_index is None else ""
        update_props(self._field_view.viewport, selectedPoint=point_index, hint=hint)
        if point_index is None:
            return
        quantity_name = self._field_view.quantity_select.value
        x, y = self._field.points[point_index]
        self._point_title.text = "Reading…"
        curve = await asyncio.to_thread(self._model.read_point_curve, point_index, quantity_name)
        if point_index != self._selected_point or quantity_name != self._field_view.quantity_select.value:
            return
        title = f"{QUANTITIES[quantity_name].label} at {x:g}, {y:g}"
        if self._model.playback.field_count > MAX_POINT_CURVE_FIELDS:
            title += f", in {len(curve)} of the fields"
        self._point_title.text = title
        self._point_curve = quantity_name, curve

    @property
    def _elapsed_time(self) -> float:
        return self._field.time - self._model.playback.first_field.time

    def _show_readouts(self) -> None:
        field = self._field
        self._readouts.show_values(get_signal_values(field))
        if field.clock == "frames":
            self._time_label.text = f"frame {field.frame:,}"
        else:
            self._time_label.text = f"{self._elapsed_time:,.2f} s"
        self._field_info_label.text = _describe_field(field)

    def _refresh_page(self) -> None:
        model = self._model
        field_count = model.playback.field_count
        update_props(self._slider, max=field_count - 1)
        self._progress_label.text = f"{field_count:,} fields" + ("" if model.is_scanned else " so far…")
        self._banner.text = model.playback.damage or ""
        values = {signal: value.value for signal, value in get_signal_values(self._field).items()}
        cursor = Cursor(self._elapsed_time, values)
        self._signal_plots.show_history(model.history, model.settings, self._field.clock, cursor)
        self._refresh_point_plot()
        if model.is_scanned and not self._has_listed_events:
            self._list_events()

    def _refresh_point_plot(self) -> None:
        if self._point_curve is None:
            return
        quantity_name, curve = self._point_curve
        state = self._selected_point, quantity_name, self._elapsed_time
        if state == self._point_plot_state:
            return
        self._point_plot_state = state
        quantity = QUANTITIES[quantity_name]
        _, unit = quantity.get_unit(self._field.unit)
        self._point_plot.show_curve(quantity.label, unit, curve, self._field.clock, self._elapsed_time)

    def _list_events(self) -> None:
        self._has_listed_events = True
        self._event_card.visible = bool(self._model.events)
        with self._event_list:
            for index, event in self._model.events:
                add_event_row(event).classes("link").on("click", partial(self._slider.set_value, index))
