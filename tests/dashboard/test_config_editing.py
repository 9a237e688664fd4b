"""Merging, validating and saving edits of a rig's file, without a browser."""

import tomllib
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtdic.config.draft import EDITABLE_KEYS, Draft, Rename
from rtdic.config.loading import make_config
from rtdic.dashboard.widgets.number_input import parse_number
from rtdic.errors import InputError
from rtdic.integrations.register_file import allocate_addresses, rename_entries
from rtdic.messaging.messages import Message, pack_message, unpack_message
from rtdic.pipeline.supervisor.page_messages import translate_message
from rtdic.pipeline.supervisor.setup.edit_validation import DependentEntriesError, validate_draft
from rtdic.planning.grid import grid
from tests.config.test_draft import LAYOUTS

CONFIG_TEXT = """[source]
kind = "simulator"

[region]
holes = [
    # The upper bolt
    [50, 50, 8],  # M8
    # The lower bolt
    [50, 90, 8],  # M10
    [[1, 1], [9, 1], [1, 9]],  # the label
]

# Where it necks. Don't move [gauges.neck]
[gauges.neck]  # see the drawing
kind = "area"
region = [10, 10, 90, 90]  # the middle third
quantity = "major"

# From the standard
[alarms.limit]
gauge = "neck"  # not the grip
value = "mean"
trip = 0.015  # 1.5 %
"""
HOLES = tomllib.loads(CONFIG_TEXT)["region"]["holes"]
TRIP_KEYS = "alarms", "limit", "trip"
UNTRANSLATED_MESSAGE = "Gauge '--new': camera 1's /data/grid.step is bad."


@pytest.fixture
def path(tmp_path):
    (tmp_path / "rig.toml").write_text(CONFIG_TEXT)
    return tmp_path / "rig.toml"


def test_renaming_changes_only_the_names(path):
    renames = [Rename("gauges", "neck", "the waist"), Rename("alarms", "limit", "neck")]
    Draft.from_file(path).edit([], renames).save()
    expected = CONFIG_TEXT.replace("[gauges.neck]  #", '[gauges."the waist"]  #').replace(
        '"neck"', '"the waist"'
    )
    assert path.read_text() == expected.replace("alarms.limit", "alarms.neck")


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(
    names=st.lists(
        st.text(max_size=5).filter(lambda name: name not in "ab"), min_size=2, max_size=2, unique=True
    )
)
def test_renaming_to_any_name_and_back_restores_any_layout(tmp_path_factory, layout, names):
    path = tmp_path_factory.getbasetemp() / "renamed.toml"
    path.write_text(LAYOUTS[layout])
    for old_name, new_name in zip(["a", *names], [*names, "a"], strict=True):
        Draft.from_file(path).edit([], [Rename("gauges", old_name, new_name)]).save()
        assert Draft.from_file(path).to_config().gauges[new_name].kind == "extensometer"
    assert path.read_text() == LAYOUTS[layout]


@pytest.mark.parametrize(
    ("holes", "old_text", "new_text"),
    [
        ([[55, 50, 8], *HOLES[1:]], "[50, 50, 8]", "[55, 50, 8]"),
        ([*HOLES[:2], [[1, 1], [9, 2], [1, 9]]], "[9, 1]", "[9, 2]"),
        ([HOLES[0], HOLES[2]], "    # The lower bolt\n    [50, 90, 8],  # M10\n", ""),
        ([*HOLES, [7, 7, 3]], "# the label\n", "# the label\n    [7, 7, 3],\n"),
    ],
)
def test_editing_one_hole_keeps_the_comments_of_the_others(path, holes, old_text, new_text):
    Draft.from_file(path).edit([(("region", "holes"), holes)]).save()
    assert path.read_text() == CONFIG_TEXT.replace(old_text, new_text)


def test_a_later_file_change_overrides_a_conflicting_edit_and_keeps_the_others(path):
    draft = Draft.from_file(path).edit([(TRIP_KEYS, 0.02)]).edit([(("alarms", "limit", "on_delay"), 2)])
    path.write_text(CONFIG_TEXT.replace("0.015", "0.008"))
    with pytest.raises(InputError, match="conflict"):
        draft.save()
    merged, discarded = draft.merge_file(validate_draft)
    assert [edit.changes for edit in discarded] == [[(TRIP_KEYS, 0.02)]]
    merged.save()
    assert path.read_text() == CONFIG_TEXT.replace("0.015", "0.008") + "on_delay = 2\n"


def test_edits_that_are_not_valid_with_the_changed_file_are_not_written(path):
    draft = Draft.from_file(path).edit([(("correlation", "subset"), 21)])
    changed_text = CONFIG_TEXT + "[planning]\ntarget_um = 2\n"
    path.write_text(changed_text)
    with pytest.raises(InputError, match="conflict"):
        draft.save()
    assert path.read_text() == changed_text


def test_an_alarm_added_to_the_file_follows_an_unsaved_rename_and_blocks_a_change_of_unit(path):
    path.write_text(CONFIG_TEXT.partition("# From the standard")[0])
    draft = Draft.from_file(path).edit([(("gauges", "neck", "quantity"), "u")])
    draft = draft.edit([], [Rename("gauges", "neck", "waist")])
    path.write_text(CONFIG_TEXT)
    merged, discarded = draft.merge_file(validate_draft)
    config = merged.to_config()
    assert config.alarms["limit"].gauge == "waist"
    assert config.gauges["waist"].quantity == "major"
    assert len(discarded) == 1


def test_a_scale_that_changes_the_unit_of_a_limit_needs_confirmation():
    document = tomllib.loads(CONFIG_TEXT.replace('"major"', '"u"')) | {
        "source": {"kind": "files", "left": "images"}
    }
    previous = Draft(document)
    draft = previous.edit([(("geometry", "scale"), 0.1)])
    with pytest.raises(DependentEntriesError, match=r"from 0\.015 px to 0\.015 mm"):
        validate_draft(draft, previous)
    validate_draft(draft, previous, accept_units=True)


NUMBER_PATHS = [
    ("grid", "step"),
    ("grid", "roi", 2),
    ("region", "holes", 0, 2),
    ("gauges", "neck", "region", 0),
    ("gauges", "pin", "at", 1),
    TRIP_KEYS,
    ("planning", "target_um"),
    ("source", "seed"),
    ("pipeline", "frames"),
    ("health", "timeout"),
]


@pytest.mark.parametrize("number", [1e30, -1e30, 10**30, 2**64, float("inf"), float("nan")])
def test_a_huge_number_is_rejected_in_every_kind_of_setting(number):
    for keys in NUMBER_PATHS:
        document = tomllib.loads(
            CONFIG_TEXT + "[gauges.pin]\nkind = 'point'\nat = [1, 2]\n[grid]\nroi = [1, 1, 9, 9]"
        )
        pack_message(Message("draft", make_config(document).model_dump(mode="json")))
        container = document
        for key in keys[:-1]:
            container = container[key] if isinstance(key, int) else container.setdefault(key, {})
        container[keys[-1]] = number
        with pytest.raises(InputError, match=rf"(?i){keys[0]}\.{keys[1]}"):
            make_config(document)


def test_a_step_larger_than_the_image_gives_one_point():
    assert grid((64, 64), 10**30).tolist() == [[18, 18]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1,5", 1.5), (" 1.500 ", 1.5), ("0,015", 0.015), ("\u22122e-3", -0.002), (",5", 0.5), ("", None)],
)
def test_typed_numbers_are_parsed(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize("text", ["1,500", "1.234,5", "1 5", "1.5%", "nan", "1e30", "1e999", "1_0", "-"])
def test_ambiguous_or_malformed_numbers_are_rejected(text):
    with pytest.raises(InputError, match=text):
        parse_number(text)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "In rig.toml: gauges.L.0.start.0 should be a number.",
            "Start x of the gauge 'L.0' should be a number.",
        ),
        ("In rig.toml: alarms.a b needs a trip level.", "The alarm 'a b' needs a trip level."),
        ("In rig.toml: region.holes.1 must be; grid.step too.", "Hole 2 must be; Step too."),
        ("Restore it and use --resume.", "Restore it and press Start and choose Resume."),
        ("Take a new zero with --new.", "Take a new zero with Start and then New zero."),
        (UNTRANSLATED_MESSAGE, UNTRANSLATED_MESSAGE),
    ],
)
def test_messages_use_the_labels_of_the_page(message, expected):
    assert translate_message(message, "rig.toml") == expected


@given(actions=st.lists(st.tuples(st.sampled_from("RRRADSW"), *[st.sampled_from("abc")] * 2), max_size=12))
def test_an_alarm_keeps_its_address_through_renames_runs_and_saves(tmp_path_factory, actions):
    """The actions are Rename, Add, Delete, Start and Write. A trip level identifies each alarm."""
    directory = tmp_path_factory.mktemp("addresses")
    path = directory / "rig.toml"
    map_path = directory / "map.json"
    path.write_text(
        'source.kind = "simulator"\n[alarms]\na = {field = "u", trip = -1}\nb = {field = "u", trip = -2}\n'
    )
    draft = Draft.from_file(path)
    indices = {}

    def check_addresses(config):
        keys = allocate_addresses(map_path, [(name,) for name in config.alarms])
        for name, alarm in config.alarms.items():
            assert indices.setdefault(alarm.trip, keys.index((name,))) == keys.index((name,))

    check_addresses(draft.to_config())
    for number, (action, name, new_name) in enumerate([*actions, "Saa"]):
        with suppress(InputError) if action in "RA" else nullcontext():
            if action == "R":
                draft = draft.edit([], [Rename("alarms", name, new_name)])
            elif action in "AD":
                keys = "alarms", name
                entry = {"field": "u", "trip": number} if action == "A" else None
                draft = draft.edit([(keys, entry)], preconditions=[(keys, None)] if entry else [])
            elif action == "W":
                with rename_entries(map_path, draft.get_renames("alarms"), {}, permanent=True):
                    draft.save()
            else:
                draft.mark_started()
                with rename_entries(map_path, draft.get_renames("alarms"), {}, permanent=False):
                    check_addresses(draft.to_config())
    check_addresses(Draft.from_file(path).to_config())


EDITABLE_PATHS = [(section, key) for section, keys in EDITABLE_KEYS.items() for key in sorted(keys)]
EDITABLE_PATHS += [
    TRIP_KEYS,
    ("alarms", "limit"),
    ("gauges", "neck", "region"),
    ("gauges", "neck", "quantity"),
]
REQUEST_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text(max_size=3),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.sampled_from(["gauge", "kind"]), values),
    max_leaves=6,
)


@settings(max_examples=200)
@given(keys=st.sampled_from(EDITABLE_PATHS), value=REQUEST_VALUES)
def test_any_edit_is_rejected_with_a_message_or_can_be_sent_to_the_page(keys, value):
    previous = Draft(tomllib.loads(CONFIG_TEXT))
    try:
        draft = previous.edit([(keys, value)])
        validate_draft(draft, None if draft is previous else previous)
    except InputError as error:
        assert keys[0] == "alarms" or f"{keys[0]}.{keys[1]} " not in translate_message(str(error))
    else:
        values = {"settings": draft.to_config().model_dump(mode="json"), "written": draft.document}
        assert unpack_message(pack_message(Message("draft", values))).values == values
