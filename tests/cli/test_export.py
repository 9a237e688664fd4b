import resource
import signal

import pandas as pd
import pytest
from typer.testing import CliRunner

from rtdic.cli.commands import app
from rtdic.errors import InputError
from tests.support import run_command, run_failing_command
from tools.synthetic_recordings import make_field_message, write_recording


@pytest.fixture
def recording_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sigterm_handler = signal.getsignal(signal.SIGTERM)  # The commands replace it.
    yield write_recording(tmp_path / "run.mcap", map(make_field_message, range(10)))
    signal.signal(signal.SIGTERM, sigterm_handler)


def invoke_command(command_line):
    return CliRunner().invoke(app, command_line.split(), catch_exceptions=False).output


def test_a_csv_defaults_to_the_gauges_if_there_are_any(recording_path):
    assert "add --fields" in invoke_command("export run.mcap gauges.CSV")
    assert len(pd.read_csv("gauges.CSV")) == 10
    output = invoke_command("export run.mcap fields.csv --fields --first 2 --last 8 --every 3")
    assert "3 fields of 30 points" in output
    assert list(pd.read_csv("fields.csv")["frame"].unique()) == [2, 5, 8]
    write_recording(recording_path.with_name("plain.mcap"), [make_field_message(0, gauges={})])
    assert invoke_command("export plain.mcap plain.csv") == "Wrote plain.csv, with 1 field of 30 points.\n"


def test_a_report_is_written_beside_the_recording(recording_path):
    assert invoke_command("report run.mcap") == "Wrote run.html.\n"
    assert recording_path.with_suffix(".html").is_file()


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("export absent.mcap out.csv", "no file"),
        ("export run.mcap out.xlsx", "must end in"),
        ("export run.mcap absent/out.csv", "does not exist"),
        ("export run.mcap out.h5 --gauges", "are for CSV"),
        ("export run.mcap out.csv --every 0", "--every"),
        ("export run.mcap out.csv --first -1", "--first"),
        ("export run.mcap out.csv --first 5 --last 4", "--first"),
        ("export run.mcap out.csv --first 10", "ends at frame 9"),
        (f"export run.mcap {'x' * 300}.csv", "too long"),
        ("report absent.mcap", "no file"),
        ("report run.mcap --out run.mcap --overwrite", "must end in"),
    ],
)
def test_invalid_input_is_rejected_and_leaves_no_file(recording_path, command_line, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invoke_command(command_line)
    assert list(recording_path.parent.iterdir()) == [recording_path]


def test_a_damaged_recording_exports_the_intact_frames_and_names_the_gap(recording_path):
    data = bytearray(recording_path.read_bytes())
    data[len(data) // 2] ^= 1
    recording_path.write_bytes(data)
    message = run_failing_command("export", recording_path, "out.csv")
    [lost_frame] = set(range(10)) - set(pd.read_csv("out.csv")["frame"])
    assert f"after frame {lost_frame - 1} and before frame {lost_frame + 1}" in message


def test_a_write_error_gives_a_one_line_message_and_leaves_no_file(recording_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    result = run_command("export", recording_path, "out.h5", preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr) == (1, "Error: Cannot write out.h5: File too large.\n")
    assert list(recording_path.parent.iterdir()) == [recording_path]
