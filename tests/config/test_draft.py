"""Saving a draft's edits to config files in each TOML layout."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic.config.draft import Draft
from rtdic.errors import InputError

TABLES = """# Rig 4
[source]
kind = "simulator"  # for now

[grid]
step = 16  # fine enough
roi = [1, 2, 300, 400]

# The long one
[gauges.a]
kind = "extensometer"
start = [1, 2]  # at the grip
end = [90, 2]

[strain]
window = 5

[gauges.b]
kind = "point"
at = [5, 5]
"""
DOTTED = """# Rig 4
source.kind = "simulator"  # for now
grid.step = 16  # fine enough
gauges.a.kind = "extensometer"
gauges.a.start = [1, 2]  # at the grip
grid.roi = [1, 2, 300, 400]
gauges.a.end = [90, 2]
gauges.b.kind = "point"
gauges.b.at = [5, 5]
strain.window = 5"""
INLINE = """# Rig 4
source = {kind = "simulator"}  # for now
grid = {step = 16, roi = [1, 2, 300, 400]}  # fine enough
strain = {window = 5}
[gauges]
a = {kind = "extensometer", start = [1, 2], end = [90, 2]}  # at the grip
b = {kind = "point", at = [5, 5]}
"""
NESTED = INLINE.split("[gauges]")[0] + (
    'gauges = {a = {kind = "extensometer", start = [1, 2], end = [90, 2]}, b.kind = "point", b.at = [5, 5]}'
    "  # at the grip\n"
)
LAYOUTS = {"tables": TABLES, "dotted": DOTTED, "inline": INLINE, "nested": NESTED}
POINT = {"kind": "point", "at": [7, 8]}
EDITS = [
    (("grid", "step"), 8),
    (("grid", "roi"), None),
    (("region", "holes"), [[1, 2, 3], [[0, 0], [5, 0], [0, 5]]]),
    (("gauges", "a"), {"kind": "extensometer", "start": [1, 2], "end": [95, 2]}),
    (("gauges", "b"), None),
    (("gauges", "b"), POINT),
    (("gauges", "c.d"), POINT),
    (("alarms", "x"), {"gauge": "a", "value": "strain", "trip": 0.01}),
    (("strain", "measure"), "hencky"),
]


def save_changes(path, text, changes):
    """Write `text` to `path`, save `changes` through a draft, and return the new text."""
    path.write_bytes(text.encode())
    draft = Draft.from_file(path).edit(changes)
    draft.save()
    assert Draft.from_file(path).to_config() == draft.to_config()
    assert not draft.unsaved_edits
    return path.read_bytes().decode()


@pytest.mark.parametrize("layout", LAYOUTS)
@given(changes=st.lists(st.sampled_from(EDITS), max_size=6))
def test_any_edits_to_any_layout_are_saved_with_its_comments(tmp_path_factory, layout, changes):
    text = save_changes(tmp_path_factory.getbasetemp() / "rig.toml", LAYOUTS[layout], changes)
    assert all(comment in text for comment in ("# Rig 4", "# for now", "# fine enough", "# at the grip"))


@given(name=st.text(max_size=8))
def test_a_gauge_may_have_any_name(tmp_path_factory, name):
    text = save_changes(tmp_path_factory.getbasetemp() / "rig.toml", TABLES, [(("gauges", name), POINT)])
    assert tomllib.loads(text)["gauges"][name] == POINT


def test_crlf_line_endings_are_preserved(tmp_path):
    text = save_changes(tmp_path / "rig.toml", "\ufeff" + TABLES.replace("\n", "\r\n"), EDITS)
    assert text.count("\n") == text.count("\r\n") == text.count("\r")


def test_lone_carriage_returns_count_as_line_endings(tmp_path):
    assert save_changes(tmp_path / "rig.toml", TABLES.replace("\n", "\r"), []) == TABLES


def test_removing_a_gauge_keeps_the_comment_on_the_table_below(tmp_path):
    text = TABLES.replace("[strain]", "# As the standard asks\n[strain]")
    assert "# As the standard asks\n[strain]" in save_changes(
        tmp_path / "rig.toml", text, [(("gauges", "a"), None)]
    )


def test_a_new_setting_goes_above_the_next_tables_comment(tmp_path):
    text = save_changes(
        tmp_path / "rig.toml", TABLES, [(("grid", "roi"), None), (("grid", "roi"), [1, 2, 300, 400])]
    )
    assert text == TABLES


def test_saving_keeps_external_edits_and_omits_command_options(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text(TABLES)
    draft = Draft.from_file(path, {"pipeline": {"frames": 3}}).edit(EDITS[:1])
    path.write_text(TABLES.replace("window = 5", "window = 7"))
    draft.save()
    assert path.read_text() == TABLES.replace("window = 5", "window = 7").replace("= 16", "= 8")
    for invalid_text, expected_message in [
        ("[grid", "not valid TOML"),
        ('source.kind = "simulator"\ngrid = 4', "grid must be a table"),
    ]:
        path.write_text(invalid_text)
        with pytest.raises(InputError, match=expected_message):
            draft.edit(EDITS[1:2]).save()
        assert [file.read_text() for file in tmp_path.iterdir()] == [invalid_text]


@pytest.mark.parametrize(
    "change",
    [(("source", "producers"), "x.cti"), (("recording", "path"), "x"), (("geometry", "calibration"), "../x")],
)
def test_edits_cannot_set_code_paths_or_other_files(change):
    with pytest.raises(InputError, match=r"only in the file|own folder"):
        Draft(tomllib.loads(TABLES)).edit([change])


def test_a_draft_without_a_file_converts_to_toml():
    text = (
        Draft({"source": {"kind": "simulator"}, "recording": {"path": Path("run.mcap")}})
        .edit(EDITS)
        .to_toml()
    )
    assert tomllib.loads(text)["recording"] == {"path": "run.mcap"}
