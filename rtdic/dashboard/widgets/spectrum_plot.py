"""The plot of a signal's spectrum, with buttons that show a peak's deflection shape in the viewport."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np
from nicegui import ui

from rtdic.analysis.modes import Peak
from rtdic.analysis.spectra import Spectrum
from rtdic.arrays import Floats
from rtdic.dashboard.deflection_shapes import DEFLECTION_QUANTITIES, DeflectionResult
from rtdic.dashboard.history import MAX_BUCKETS
from rtdic.dashboard.widgets.chart import (
    DIM_TEXT_COLOUR,
    SERIES_COLOURS,
    TEXT_COLOUR,
    ChartCard,
    ChartOptions,
    make_axis,
    make_line_series,
    make_x_axis,
)
from rtdic.dashboard.widgets.controls import (
    add_box,
    add_button,
    add_icon_button,
    add_label,
    add_select,
    set_data_attributes,
)
from rtdic.dashboard.widgets.field_view import FieldView
from rtdic.dashboard.widgets.plots import SignalPlots
from rtdic.errors import InputError
from rtdic.messaging.messages import Values
from rtdic.monitoring.formatting import format_signal_name, get_display_unit
from rtdic.monitoring.snapshot_store import Signal
from rtdic.reports.vibration import (
    format_damping,
    format_with_sigma,
    get_vibration_inputs,
    is_spectrum_candidate,
)

_MAX_PEAKS = 4
_REFRESH_INTERVAL = 0.7  # s
# The range of the amplitude axis is empirical.
_MAX_DECADES = 5
_HEADROOM_FACTOR = 2.5
_NOISE_FLOOR_QUANTILE = 0.2


def _downsample_spectrum(spectrum: Spectrum) -> Floats:
    """Return (N, 2) frequencies and amplitudes: the maximum of each group of bins, so no peak is lost."""
    group_size = math.ceil(len(spectrum.amplitude) / (2 * MAX_BUCKETS))
    padding = -len(spectrum.amplitude) % group_size
    groups = np.pad(spectrum.amplitude, (0, padding)).reshape(-1, group_size)
    indices = groups.argmax(axis=1) + group_size * np.arange(len(groups))
    return np.column_stack([spectrum.frequency[indices], spectrum.amplitude[indices]])


def _make_amplitude_axis(unit: str, min_amplitude: float, max_amplitude: float) -> ChartOptions:
    labels = {
        "color": DIM_TEXT_COLOUR,
        "showMaxLabel": False,
        "hideOverlap": True,
        ":formatter": "v => v < 0.001 ? v.toExponential(0) : +v.toPrecision(1)",
    }
    limits = {":min": f"() => {min_amplitude}", ":max": f"() => {max_amplitude}"}
    return make_axis(unit, type="log", axisLabel=labels) | limits


class SpectrumPlot(ChartCard):
    """While it is visible, it replaces the XY plot of `signal_plots`.

    `compute_spectrum` and `get_deflection_shape` may be slow, so they are called in a worker thread.
    """

    def __init__(
        self,
        signal_plots: SignalPlots,
        field_view: FieldView,
        settings: Values,
        get_signals: Callable[[], list[Signal]],
        compute_spectrum: Callable[[Signal], Spectrum],
        get_deflection_shape: Callable[[float], DeflectionResult],
    ) -> None:
        super().__init__()
        self._field_view = field_view
        self._settings = settings
        self._get_signals = get_signals
        self._compute_spectrum = compute_spectrum
        self._get_deflection_shape = get_deflection_shape
        self._signals: list[Signal] = []
        self._peaks: list[Peak] = []
        self._spectrum: Spectrum | None = None
        self._selected_frequency: float | None = None
        with signal_plots.toolbar:
            add_icon_button("Spectrum", "graphic_eq", lambda: self._set_visible(not self.card.visible))
        with self.toolbar:
            self._signal_select = add_select({}, on_change=self._refresh_spectrum).classes("grow")
            self._signal_select.props["aria-label"] = "Signal of the spectrum"
            with add_box("bar peaks"):
                self._peaks_label = add_label("Shape at", "dim small")
                self._peak_buttons = [
                    add_button("", None, partial(self._toggle_peak, index)) for index in range(_MAX_PEAKS)
                ]
        with self.card.classes("spectrum"):
            self._note_label = add_label("", "dim small note")
        field_view.quantity_select.on_value_change(self._handle_quantity_change)
        self._update_peak_buttons()
        self._set_visible(bool(get_vibration_inputs(settings)))
        ui.timer(_REFRESH_INTERVAL, self._refresh_spectrum)

    def _set_visible(self, is_visible: bool) -> None:
        self.card.visible = is_visible
        self._select_frequency(None)

    def _handle_quantity_change(self) -> None:
        if self._field_view.quantity_select.value not in DEFLECTION_QUANTITIES:
            self._select_frequency(None)

    def _update_signal_options(self) -> None:
        """The default is the input signal of the first vibration gauge."""
        signals = [signal for signal in self._get_signals() if is_spectrum_candidate(signal, self._settings)]
        if not signals or signals == self._signals:
            return
        self._signals = signals
        first_input = next(iter(get_vibration_inputs(self._settings).values()), None)
        default_index = next((index for index, signal in enumerate(signals) if signal[:2] == first_input), 0)
        labels = {index: format_signal_name(signal) for index, signal in enumerate(signals)}
        self._signal_select.set_options(labels, value=default_index)

    def _toggle_peak(self, index: int) -> None:
        if self._spectrum and index < len(self._peaks):
            peak = self._peaks[index]
            self._select_frequency(None if self._is_selected(peak) else self._spectrum.summit(peak)[0])

    def _is_selected(self, peak: Peak) -> bool:
        """In a live run, a peak's frequency changes slightly from one spectrum to the next."""
        if self._selected_frequency is None or self._spectrum is None:
            return False
        tolerance = 2 * self._spectrum.resolution + peak.damping_bound * peak.frequency
        return abs(peak.frequency - self._selected_frequency) <= tolerance

    def _select_frequency(self, frequency: float | None) -> None:
        """Show the deflection shape at `frequency` in the viewport, or the field again for None."""
        self._selected_frequency = frequency
        quantity_select = self._field_view.quantity_select
        if frequency and quantity_select.value not in DEFLECTION_QUANTITIES:
            name = self._signals[self._signal_select.value].name
            is_available = name in DEFLECTION_QUANTITIES and name in quantity_select.options
            quantity_select.value = name if is_available else "magnitude"
        self._field_view.update_query(frequency=frequency)
        self._update_peak_buttons()

    def _update_peak_buttons(self) -> None:
        self._peaks_label.visible = bool(self._peaks)
        for button, peak in zip_longest(self._peak_buttons, self._peaks):
            button.visible = peak is not None
            if peak:
                button.text = f"{peak.frequency:.4g} Hz"
                button.props["title"] = (
                    f"{format_with_sigma(peak.frequency, peak.frequency_sigma)} Hz, "
                    f"damping {format_damping(peak)}"
                )
                set_data_attributes(button, on=self._is_selected(peak))

    async def _refresh_spectrum(self) -> None:
        self._update_signal_options()
        if not self.card.visible or self._signal_select.value is None:
            return
        signal = self._signals[self._signal_select.value]
        try:
            spectrum = await asyncio.to_thread(self._compute_spectrum, signal)
            peaks = await asyncio.to_thread(lambda: spectrum.peaks[:_MAX_PEAKS])
        except InputError as error:
            self._show_error(str(error))
            return
        shape = None
        if self._selected_frequency:
            shape = await asyncio.to_thread(self._get_deflection_shape, self._selected_frequency)
        if signal != self._signals[self._signal_select.value]:
            return
        note = f"Over {1 / spectrum.resolution:.3g} s"
        if not peaks:
            note += ". No peak is above the noise"
        self._note_label.text = shape if isinstance(shape, str) else note
        if spectrum is not self._spectrum:
            self._spectrum = spectrum
            self._peaks = sorted(peaks, key=lambda peak: peak.frequency)
            self._draw_spectrum(signal, spectrum)
        self._update_peak_buttons()

    def _show_error(self, text: str) -> None:
        self._spectrum = None
        self._peaks = []
        self._note_label.text = text
        self.draw_chart(make_x_axis(""), [make_axis("")], [])
        self._update_peak_buttons()

    def _draw_spectrum(self, signal: Signal, spectrum: Spectrum) -> None:
        factor, unit = get_display_unit(signal.unit)
        curve = _downsample_spectrum(spectrum) * (1, factor)
        max_amplitude = _HEADROOM_FACTOR * curve[:, 1].max() or 1.0
        noise_floor = max(np.quantile(curve[:, 1], _NOISE_FLOOR_QUANTILE), max_amplitude / 10**_MAX_DECADES)
        min_amplitude = 10.0 ** math.floor(math.log10(noise_floor))
        curve[:, 1] = curve[:, 1].clip(min_amplitude)
        markers = []
        for peak in self._peaks:
            damping = "" if math.isnan(peak.damping) else f"ζ {100 * peak.damping:.2g}%"
            label = {"show": True, "formatter": damping, "position": [12, -8], "color": TEXT_COLOUR}
            markers.append({"value": (peak.frequency, factor * spectrum.summit(peak)[1]), "label": label})
        peak_series = {
            "type": "scatter",
            "name": "peak",
            "data": tuple(markers),
            "color": SERIES_COLOURS[3],
            "symbolSize": 7,
            "z": 5,
        }
        self.draw_chart(
            make_x_axis("frequency, Hz") | {":min": "() => 0", ":max": "v => v.max"},
            [_make_amplitude_axis(unit, min_amplitude, max_amplitude)],
            [make_line_series("amplitude", curve, SERIES_COLOURS[0]), peak_series],
        )
