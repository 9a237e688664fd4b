"""The run report's spectra and deflection shapes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rtdic.analysis.modes import ShapeFit
from rtdic.analysis.spectra import Spectrum
from rtdic.errors import InputError
from rtdic.monitoring.snapshot_store import Signal
from rtdic.reports.formatting import render_heading, render_table
from rtdic.reports.run_report.maps import render_maps
from rtdic.reports.run_report.plots import SeriesAxis, render_series_plot
from rtdic.reports.run_report.summary import RunSummary, append_unit, format_signal_label
from rtdic.reports.run_report.trace import Trace
from rtdic.reports.vibration import format_damping, format_with_sigma

# These limits bound the size of the report.
_MAX_AUTOMATIC_SHAPE_COUNT = 3
_MAX_REQUESTED_SHAPE_COUNT = 20
_MAX_LISTED_PEAK_COUNT = 6
_MIN_COMPONENT_FRACTION = 0.02  # A shape's component is drawn from this fraction of the largest one.
_FREQUENCY_RANGE_FACTOR = 10  # A plot extends to this multiple of the highest peak, to show what follows it.


def _render_spectrum(signal: Signal, spectrum: Spectrum) -> str:
    peaks = sorted(spectrum.peaks[:_MAX_LISTED_PEAK_COUNT], key=lambda peak: peak.frequency)
    max_frequency = spectrum.frequency[-1]
    if peaks:
        max_frequency = min(max_frequency, _FREQUENCY_RANGE_FACTOR * peaks[-1].frequency)
    trace = Trace()
    rows = np.column_stack([spectrum.frequency, spectrum.amplitude])
    for frequency, amplitude in rows[spectrum.frequency <= max_frequency].tolist():
        trace.add_row(frequency, amplitude)
    axis = SeriesAxis("frequency, Hz", (0, max_frequency), [peak.frequency for peak in peaks])
    plot = render_series_plot(trace, f"Spectrum of {format_signal_label(signal)}", axis, included_values=[0])
    if not peaks:
        return plot + "<p>No peak is clearly above the noise.</p>"
    peak_rows = [
        [
            format_with_sigma(peak.frequency, peak.frequency_sigma),
            format_with_sigma(peak.amplitude, peak.amplitude_sigma),
            format_damping(peak),
        ]
        for peak in peaks
    ]
    return plot + render_table(peak_rows, ("Peak, Hz", append_unit("Amplitude", signal.unit), "Damping"))


def _select_shape_frequencies(summary: RunSummary, spectra: dict[Signal, Spectrum]) -> list[float]:
    """Return the frequencies in Hz of the main distinct peaks, in ascending order.

    The inputs of vibration gauges have priority. Next, the strongest peak of every signal precedes any
    second strongest, and a smaller relative sigma precedes a larger one.
    """
    candidates = []
    for signal, spectrum in spectra.items():
        is_other_signal = not summary.histories.is_vibration_input(signal)
        for rank, peak in enumerate(spectrum.peaks):
            sort_key = (is_other_signal, rank, peak.amplitude_sigma / peak.amplitude)
            candidates.append((sort_key, spectrum, peak))
    frequencies: list[float] = []
    for _, spectrum, peak in sorted(candidates, key=lambda candidate: candidate[0]):
        peak_width = 2 * (spectrum.resolution + peak.damping_bound * peak.frequency)
        if all(abs(peak.frequency - frequency) > peak_width for frequency in frequencies):
            frequencies.append(spectrum.summit(peak)[0])
    return sorted(frequencies[:_MAX_AUTOMATIC_SHAPE_COUNT])


def _render_shape(summary: RunSummary, fit: ShapeFit) -> str:
    title = f"Deflection shape at {fit.frequency:.4g} Hz"
    try:
        shape = fit.shape()
    except InputError as error:
        return render_heading(title, str(error))
    is_finite = np.isfinite(shape.amplitude[:, 0])
    if not is_finite.any():
        return render_heading(title, "No point was valid in enough of the fields.")
    unit = summary.first_field.unit
    max_amplitudes = shape.amplitude[is_finite].max(axis=0)
    median_sigma = np.median(shape.sigma[is_finite, max_amplitudes.argmax()])
    drawn_axes = np.flatnonzero(max_amplitudes >= _MIN_COMPONENT_FRACTION * max_amplitudes.max())
    caption = (
        "At the instant of maximum deflection. Points with opposite signs move in opposite directions. "
        f"The median sigma is {median_sigma:.2g} {unit}."
    )
    if len(drawn_axes) < len(max_amplitudes):
        caption += f" Components under {_MIN_COMPONENT_FRACTION:.0%} of the largest are omitted."
    maps = {f"{'uvw'[axis]}, {unit}": shape.deflection[:, axis] for axis in drawn_axes}
    return render_heading(title, caption) + render_maps(summary, summary.first_field, maps)


def _render_spectra_heading(summary: RunSummary, spectra: dict[Signal, Spectrum]) -> str:
    start_time, end_time = summary.histories.time_range
    nyquist_frequency = max(spectrum.frequency[-1] for spectrum in spectra.values())
    return render_heading(
        "Vibration",
        f"Over {end_time - start_time:.5g} s without a re-zero, "
        f"from {start_time - summary.start_time:.5g} s into the recording. "
        "Amplitudes are from zero to peak, and dashed lines mark the peaks. The amplitude of a damped peak "
        "covers its whole width, so it exceeds the peak's height and the amplitude of its deflection shape. "
        f"Motion above {nyquist_frequency:.4g} Hz is aliased to a lower frequency.",
    )


def render_vibration_sections(
    summary: RunSummary, recording_path: Path, shape_frequencies: Sequence[float]
) -> list[str]:
    """Return HTML sections with the spectra and the deflection shapes.

    Shapes are drawn at `shape_frequencies`, in Hz, or at the main peaks if that is empty.
    """
    if len(shape_frequencies) > _MAX_REQUESTED_SHAPE_COUNT:
        raise InputError(
            f"--shape is given {len(shape_frequencies)} times. Give it up to {_MAX_REQUESTED_SHAPE_COUNT}."
        )
    if summary.first_field.clock == "frames":
        if shape_frequencies:
            raise InputError(
                f"--shape needs frequencies in Hz, but {recording_path} has no times. "
                "Analyse the images again with a frame rate."
            )
        return []
    spectra = summary.histories.compute_spectra()
    sections = [_render_spectra_heading(summary, spectra)] if spectra else []
    sections += [_render_spectrum(signal, spectrum) for signal, spectrum in spectra.items()]
    if not shape_frequencies and not summary.is_gauges_only:
        shape_frequencies = _select_shape_frequencies(summary, spectra)
    fits = summary.histories.fit_shapes(recording_path, shape_frequencies)
    return sections + [_render_shape(summary, fit) for fit in fits]
