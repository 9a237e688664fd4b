import base64
import re
import subprocess
import sys

import cv2
import matplotlib
import numpy as np
import pytest

from rtdic.reports.figures import PAGE_WIDTH, PLOT_MARGINS, create_axes, render_field_map
from rtdic.reports.run_report.plots import SeriesAxis, draw_series, draw_xy, render_series_plot
from rtdic.reports.run_report.trace import Trace

RED = (255, 60, 60)
VIRIDIS_MIN = (68, 1, 84)
VIRIDIS_MAX = (253, 231, 37)


@pytest.fixture
def axes():
    with create_axes(PAGE_WIDTH, 150, PLOT_MARGINS) as axes:
        yield axes


def make_trace(*columns):
    trace = Trace(len(columns) - 1)
    for row in np.column_stack(columns).tolist():
        trace.add_row(*row)
    return trace


def count_segments(line):
    is_finite = np.isfinite(line.get_xydata()).all(axis=1)
    return np.count_nonzero(np.diff(is_finite.astype(int), prepend=0) == 1)


def decode_png(image_html):
    data = base64.b64decode(re.search('base64,([^"]*)', image_html)[1])
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)


def test_a_long_trace_is_decimated_without_losing_peaks_or_gaps(axes, random):
    times = np.arange(100_000.0)
    times[90_000:] += 5000
    values = random.normal(size=100_000)
    values[[123, 40_000, 77_777]] = (9, np.nan, -8)
    trace = make_trace(times, values)
    rows = trace.get_rows()
    assert len(rows) < 3000
    assert np.all(np.diff(rows[:, 0]) > 0)
    assert {(123, 9), (77_777, -8)} <= set(map(tuple, rows))

    draw_series(axes, trace, SeriesAxis("s", (0, times[-1]), [500, 600]))
    data_line, invalid_marks, dashed_marks = axes.lines
    assert count_segments(data_line) == 3
    assert set(invalid_marks.get_xdata()) == {40_000}
    assert set(dashed_marks.get_xdata()) == {500, 600}


def test_isolated_samples_are_dots_and_the_limits_cover_the_run(axes):
    trace = make_trace(100 + np.arange(6.0), [95, np.nan, 96, 97, np.inf, 98])
    draw_series(axes, trace, SeriesAxis("", (100, 120), [110], origin=100, scale=2), (90, 100))
    data_line = axes.lines[0]
    assert data_line.get_xydata()[data_line.get_markevery()].tolist() == [[0, 95], [2.5, 98]]
    assert axes.get_xlim() == pytest.approx((0, 10), abs=0.1)
    assert axes.get_ylim() == pytest.approx((90, 100), abs=1)


@pytest.mark.parametrize("limits", [(-3e-7, 6e-7), (1e7, 1e7 + 1), (-0.3, 0.3)])
def test_tick_labels_show_the_whole_value(axes, limits):
    draw_xy(axes, make_trace([0, 1], limits, limits))
    for axis in (axes.xaxis, axes.yaxis):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        assert list(map(float, labels)) == pytest.approx(axis.get_ticklocs(), abs=1e-6 * np.ptp(limits))
        assert max(map(len, labels)) <= 11  # Ten digits and a point, so no rounding error is shown.


@pytest.mark.parametrize(("sample_count", "line_style"), [(100, "-"), (5000, "None")])
def test_a_decimated_xy_plot_has_no_connecting_line(axes, sample_count, line_style):
    times = np.arange(sample_count)
    draw_xy(axes, make_trace(times, np.sin(times), 10 + np.cos(times)))
    [line] = axes.lines
    assert line.get_linestyle() == line_style
    assert line.get_xydata()[0].tolist() == [0, 11]


def test_a_map_draws_values_at_their_points_and_invalid_values_in_red():
    points = np.array([(20.0, 20), (180, 20), (20, 80)])
    values = np.array([1, 2, np.nan])
    pixels = decode_png(render_field_map("", np.zeros((100, 200), np.uint16), points, 10, values, 1000))
    actual = [pixels[2 * y, 2 * x] for x, y in [(20, 20), (180, 20), (20, 80), (180, 80)]]
    np.testing.assert_allclose(actual, [VIRIDIS_MIN, VIRIDIS_MAX, RED, (0, 0, 0)], atol=1)


@pytest.mark.parametrize("image_shape", [(6000, 4), (4, 6000)])
def test_a_map_has_a_bounded_size_and_shows_a_small_square(image_shape):
    point = np.array([image_shape[::-1]]) / 2
    pixels = decode_png(
        render_field_map("", np.zeros(image_shape, np.uint8), point, 1, np.array([np.nan]), 488)
    )
    assert max(pixels.shape) < 1600
    assert (pixels == RED).all(axis=2).any()


def test_the_users_matplotlib_settings_do_not_change_a_plot():
    trace = make_trace([0, 1], [2, 3])
    axis = SeriesAxis("s", (0, 1), [])
    expected = render_series_plot(trace, "", axis)
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "black"}):
        assert render_series_plot(trace, "", axis) == expected


def test_importing_the_commands_and_the_reports_does_not_load_matplotlib():
    code = "import sys, rtdic.cli.commands, {}; sys.exit('matplotlib' in sys.modules)"
    code = code.format(render_series_plot.__module__)
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
