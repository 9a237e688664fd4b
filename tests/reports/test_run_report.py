import re
from pathlib import Path

import numpy as np
import pytest

from rtdic.config.settings import Config
from tests.exports.two_rig_recording import write_two_rig_recording
from tests.reports.report_text import write_report_text
from tools.synthetic_recordings import make_event_message, make_field_message, make_reading, write_recording


def report_messages(directory, messages, **config_sections):
    config = Config(**config_sections).model_dump(mode="json") if config_sections else {}
    return write_report_text(write_recording(directory / "run.mcap", messages, config))


def test_the_noise_floor_uses_the_frames_before_loading(tmp_path):
    messages = (make_field_message(frame, (20, 20), stretch=1e-5 if frame > 6 else 0) for frame in range(10))
    text = report_messages(tmp_path, messages)
    assert "|1 to 6, found from the data|" in text
    for components, expected in {"u, v, w": 1, "exx, eyy, exy": 100}.items():
        for kind in ("spatial", "temporal"):
            deviations = re.search(rf"\|{components}, {kind}\|([\d., ]+)", text)[1].split(",")
            assert list(map(float, deviations)) == pytest.approx([expected] * 3, rel=0.06)


def test_slow_loading_is_not_static_and_a_simulator_ignores_static_frames(tmp_path):
    messages = (make_field_message(frame, (20, 20), stretch=1e-5) for frame in range(6))
    text = report_messages(tmp_path, messages, source={"kind": "simulator"}, planning={"static_frames": 4})
    assert "|Not measured" in text
    assert "spatial|" not in text


def test_configured_static_frames_are_used_with_a_warning_if_they_move(tmp_path):
    messages = (make_field_message(frame, axis_count=2) for frame in range(6))
    source = {"kind": "files", "left": "images"}
    text = report_messages(tmp_path, messages, source=source, planning={"static_frames": 3})
    assert "|1 to 3, as planning.static_frames says|" in text
    assert "may raise the noise floor: 3." in text


def test_the_report_lists_extremes_invalid_data_rezeros_and_a_truncated_log(tmp_path):
    name = "<script>"
    messages = []
    for frame in range(8):
        gauges = {name: make_reading(3 if frame == 2 else 0, strain=frame % 5 / 8)}
        zero = 5 if frame > 5 else 0
        messages.append(make_field_message(frame, zero=zero, dropped=frame // 4, gauges=gauges))
    for index in range(600):
        details = {"alarm": name, "trip": True, "frame": 4} if index == 300 else {}
        messages.append(make_event_message("alarm", "error", f"{name} {index}", details))
    text = report_messages(tmp_path, messages, source={"kind": "cameras", "left": "11", "exposure_us": 250.0})
    for expected in (
        "|<script>: strain|0|0.5|0.25|",
        "8 measured, 1 dropped",
        "Frames in which '<script>' is invalid: 1.",
        "restart from zero: 1.",
        "Alarm '<script>' tripped, first at frame 4.",
        "|<script> 249|100 entries are omitted",
        "|<script> 599|",
        "The most strained field: frame 5|",
        "The last field: frame 7|",
        "|Exposure time|250 us|",
        "|Image acquisition rate|25 Hz",
        "|Aperture|Not recorded",
    ):
        assert expected in text


def test_names_in_any_script_label_the_plots_literally(tmp_path):
    # matplotlib would warn about the missing glyphs, and would fail to parse the mathtext.
    name = r"ひずみ विकृति $\undefined{$"
    gauges = {name: make_reading(strain=0.5)}
    channels = {"力": make_reading(unit="千牛", value=1.0)}
    text = report_messages(tmp_path, [make_field_message(0, gauges=gauges, channels=channels)])
    assert f"|{name}: strain|s since" in text
    assert f"|力, 千牛|{name}: strain|" in text


def test_the_virtual_strain_gauge_size_is_given_in_millimetres(tmp_path):
    text = report_messages(tmp_path, [make_field_message(0)])
    assert "|Virtual strain gauge size|71 px (10.1 mm)|" in text


def test_a_run_without_valid_values_gets_a_report(tmp_path):
    message = make_field_message(2, status=np.full(30, 3, np.uint8), clock="frames", time=2.0)
    for key in ("displacement", "sigma", "strain"):
        message.values[key][:] = np.nan
    text = report_messages(tmp_path, [message])
    assert "|length: strain|invalid|invalid|invalid|" in text
    assert "|Major strain: invalid|" in text


def test_each_rig_has_its_own_hardware_column_and_scale(tmp_path):
    text = write_report_text(write_two_rig_recording(tmp_path / "run.mcap"))
    for expected in (
        "|Rig|near|far|",
        "numbers: 1 and 2|Not recorded: add it. Serial numbers: 3 and 4|",
        "|Field of view|about 20 x 20 mm|about 60 x 40 mm|",
        "|Stand-off distance|400 mm from camera 1's optical centre|1000 mm from",
        "|Step size|10 px (1.43 to 2.86 mm)|",
        "|Axes|Those of camera 1 of rig 'near'|",
        "|1 to 3, found from the data|",
    ):
        assert expected in text


def test_rigs_with_damaged_plans_get_a_report(tmp_path):
    recording_path = write_two_rig_recording(tmp_path / "run.mcap")
    recording_path.write_bytes(recording_path.read_bytes().replace(b"rig0/left", b"rig0/lost"))
    text = write_report_text(recording_path)
    assert "is cut short or damaged" in text
    assert "|Image scale|7 px/mm on the specimen, in camera 1|3.5" in text


def test_a_small_tilt_within_each_rig_is_not_static(tmp_path):
    assert "|Not measured" in write_report_text(write_two_rig_recording(tmp_path / "run.mcap", tilt=0.003))


def test_a_version_1_recording_gets_a_report(tmp_path):
    text = write_report_text(Path(__file__).parents[1] / "stored" / "version-1.mcap", tmp_path / "old.html")
    assert "|Subset size|21 px" in text
    assert "|length: strain|" in text
