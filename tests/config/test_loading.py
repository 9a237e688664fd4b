"""Loading a config file, and the errors for a wrong one."""

from pathlib import Path

import pytest

from rtdic import InputError
from rtdic.config.draft import Draft
from rtdic.config.loading import load_config

FILE_SOURCE = '[source]\nkind = "files"\nleft = "gauche é"\n'


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("configs/*.toml")), ids=lambda path: path.name
)
def test_the_example_configs_load(path):
    assert load_config(path).source.kind in path.read_text()


@pytest.mark.parametrize(
    ("encoding", "line_ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_paths_are_relative_to_the_file_in_any_encoding(tmp_path, encoding, line_ending):
    (tmp_path / "rig.toml").write_text(FILE_SOURCE + "frame_rate = 10\n", encoding, newline=line_ending)
    Draft.from_file(tmp_path / "rig.toml").edit([(("grid", "step"), 8)]).save()
    config = load_config(tmp_path / "rig.toml")
    assert (config.source.left, config.source.frame_rate, config.grid.step) == (tmp_path / "gauche é", 10, 8)


def test_integers_may_be_written_with_a_decimal_point(tmp_path):
    text = "[grid]\nstep = 8.0\nroi = [1.0, 2.0, 30.0, 40.0]\n[correlation]\nsubset = 21.0\norder = 2.0"
    dumps = []
    for variant in (text, text.replace(".0", "")):
        (tmp_path / "rig.toml").write_text(FILE_SOURCE + variant, "utf-8")
        dumps.append(load_config(tmp_path / "rig.toml").model_dump_json())
    assert dumps[0] == dumps[1]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            FILE_SOURCE + "[correlation]\nsubest = 21",
            r"correlation.subest is not a setting \(did you mean subset\?\)",
        ),
        (FILE_SOURCE + "[grid]\nsubset = 21", "grid.subset is not a setting in this section"),
        (FILE_SOURCE + "[correlation]\nsubset = 20", "correlation.subset must be odd"),
        (
            FILE_SOURCE + "[correlation]\norder = true",
            "correlation.order must be 0, 1, 2 or .auto., not True",
        ),
        (FILE_SOURCE + 'right = "b"', "two cameras need a calibration"),
        (FILE_SOURCE + "[geometry]\nscale = 0,5", "not valid TOML.*line 5.*decimals with a point"),
        (FILE_SOURCE + 'right = "C:\\Users\\b"', "single quotes"),
        (FILE_SOURCE + "[geometry]\nscale = nan", "geometry.scale"),
        ('[source]\nkind = "camera"', "source.kind must be one of"),
        ('[source]\nkind = "files"', "source.left is missing"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (FILE_SOURCE + "right = “b”\n", "straight quotes"),
        (FILE_SOURCE + "right = images/b\n", "text, and serial numbers, in quotes"),
        (FILE_SOURCE + 'right = "images\\test"', "source.right has a control character.*single quotes"),
        (FILE_SOURCE + "[grid]\nstep = 8.5", "grid.step should be a valid integer, not 8.5"),
        (FILE_SOURCE + "[[grid]]\nstep = 8", "grid must be a table"),
        (
            FILE_SOURCE + '[gauges.a]\nkind = "point"\nat = [10,5, 20,5]',
            "gauges.a.at should have at most 2 values",
        ),
        (FILE_SOURCE + '[gauges.a]\nkind = "point"\nat = [10]', "gauges.a.at has too few values"),
        (FILE_SOURCE + '[mqtt]\nhost = "127.0.0.010"', "mqtt.host .* leading zeros"),
    ],
    ids=range(19),
)
def test_errors_name_the_setting_and_the_cause(tmp_path, text, expected_message):
    (tmp_path / "rig.toml").write_text(text, "utf-8")
    with pytest.raises(InputError, match=expected_message):
        load_config(tmp_path / "rig.toml")
