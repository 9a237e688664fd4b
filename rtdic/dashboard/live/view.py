"""The Watch tab: the live field, plots, alarms, readouts and events."""

import time

from rtdic.dashboard.field_quantities import get_quantity_labels
from rtdic.dashboard.live.alarm_list import AlarmList, CommandSender
from rtdic.dashboard.live.model import LiveModel
from rtdic.dashboard.live.status_text import get_overlay_text
from rtdic.dashboard.shapes import make_gauge_shapes
from rtdic.dashboard.widgets.controls import add_box, update_props
from rtdic.dashboard.widgets.event_log import EventLog
from rtdic.dashboard.widgets.field_view import FieldView
from rtdic.dashboard.widgets.plots import SignalPlots
from rtdic.dashboard.widgets.readouts import Readouts
from rtdic.dashboard.widgets.spectrum_plot import SpectrumPlot
from rtdic.monitoring.snapshot_store import Snapshot

_PLOT_INTERVAL = 0.35  # s


class LiveView:
    def __init__(self, model: LiveModel, send_command: CommandSender | None) -> None:
        """`send_command` is None for a session without control."""
        self._model = model
        self._last_plot_time = 0.0
        draft = model.draft
        view_labels = {"deformed": "Image"}
        if draft.axis_count == 3:
            view_labels["surface"] = "3D"
        quantity_labels = get_quantity_labels(draft.axis_count, draft.has_strain, draft.has_thermal)
        with add_box("main"):
            self._field_view = FieldView(view_labels, quantity_labels)
            update_props(self._field_view.viewport, shapes=make_gauge_shapes(draft.settings))
            with add_box("panel-row"):
                self._signal_plots = SignalPlots(is_live=True)
                SpectrumPlot(
                    self._signal_plots,
                    self._field_view,
                    draft.settings,
                    get_signals=lambda: model.history.signals,
                    compute_spectrum=model.compute_spectrum,
                    get_deflection_shape=model.pictures.deflection_cache.request_shape,
                )
        with add_box("side"):
            self._alarm_list = AlarmList(send_command)
            self._readouts = Readouts(draft.settings)
            self._event_log = EventLog()

    def refresh_view(self, snapshot: Snapshot) -> None:
        model = self._model
        settings = model.draft.settings
        update_props(self._field_view.viewport, overlay=get_overlay_text(model, snapshot))
        self._readouts.show_values(snapshot.values)
        self._alarm_list.show_alarms(snapshot.alarms, settings["alarms"], list(snapshot.values))
        if time.monotonic() > self._last_plot_time + _PLOT_INTERVAL:
            self._last_plot_time = time.monotonic()
            self._signal_plots.show_history(model.history, settings, model.pictures.clock)
        self._event_log.show_events(model.events)
