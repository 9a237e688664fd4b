import re

import numpy as np
import pytest

import rtdic
from rtdic.reports.run_report.writer import write_run_report
from tests.reports.report_text import write_report_text
from tools.synthetic_recordings import FRAME_RATE, make_field_message, make_reading, write_recording


def write_vibration_recording(directory, frames, **overrides):
    """v oscillates at 4 Hz, with amplitudes from -0.2 to 0.5 mm. There is a re-zero at frame 20."""
    messages = []
    for frame in frames:
        zero = 20 if frame >= 20 else 0
        message = make_field_message(frame, zero=zero, stretch=0, **overrides)
        v = message.values["displacement"][:, 1]
        v += np.sin(2 * np.pi * 4 * frame / FRAME_RATE) * np.linspace(-0.2, 0.5, 30) + zero
        message.values.update(gauges={"<tip>": make_reading(unit="mm", v=float(v[-1]))}, channels={})
        messages.append(message)
    return write_recording(directory / "run.mcap", messages)


def test_the_report_lists_a_gauges_peak_and_draws_its_deflection_shape(tmp_path):
    frames = [frame for frame in range(200) if frame % 7]
    text = write_report_text(write_vibration_recording(tmp_path, frames))
    assert "|Spectrum of <tip>: v, mm|" in text
    peak = re.search(r"\|Damping\|([\d.]+) ± [\d.]+\|([\d.]+) ± [\d.]+\|under ", text)
    shape = re.search(r"Deflection shape at 4(?:\.000\d)? Hz.*?\|v, mm: from (\S+) to ([\d.]+)", text)
    assert list(map(float, peak.groups() + shape.groups())) == pytest.approx([4, 0.5, -0.2, 0.5], abs=0.002)


def test_a_shape_above_the_nyquist_frequency_is_replaced_by_an_explanation(tmp_path):
    text = write_report_text(write_vibration_recording(tmp_path, range(80)), shape_frequencies=[21])
    assert "there are 25 a second" in text
    assert "shape at 4" not in text


def test_a_recording_without_times_has_no_spectrum_and_no_shape(tmp_path):
    recording_path = write_vibration_recording(tmp_path, range(80), clock="frames")
    assert "Spectrum" not in write_report_text(recording_path)
    with pytest.raises(rtdic.InputError, match="no times"):
        write_run_report(recording_path, overwrite=True, shape_frequencies=[4])
