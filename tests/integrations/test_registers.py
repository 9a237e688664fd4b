import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdic.config.modbus import Modbus, decode_registers
from rtdic.errors import InputError
from rtdic.integrations import register_layout
from rtdic.integrations.registers import RegisterMap, get_register_rows
from rtdic.monitoring.alarms import AlarmView, State
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_store import Quality, Signal, Snapshot, Value

LOAD, STRAIN = Signal("load", "value", "kN"), Signal("Längs", "strain", "1")
RELEASED_MAP = """{"rtdic_registers": 1, "end": 38, "blocks": [
    {"address": 20, "signal": ["Längs", "strain"]},
    {"address": 28, "alarm": ["neck"]},
    {"address": 30, "signal": ["load", "value"]}]}"""


@pytest.fixture
def released_settings(tmp_path):
    path = tmp_path / "rig.registers.json"
    path.write_text(RELEASED_MAP, encoding="utf-8")
    return Modbus(file=path)


def test_version_1_keeps_its_addresses_and_tags_and_is_not_rewritten(released_settings):
    rows = {row.name: row for row in get_register_rows(released_settings, [LOAD, STRAIN], ["neck"])}
    assert rows["load: value: value"][:4] == (30, "float32", "load: value: value", "kN")
    tags = [(row.address, row.meaning) for name, row in rows.items() if name.endswith("tag")]
    assert tags == [(26, "Always 17648"), (29, "Always 11092"), (36, "Always 3583")]
    commands = [rows[name].address for name in ("acknowledge all", "acknowledge one", "re-zero")]
    assert commands == [
        register_layout.ACKNOWLEDGE_ALL,
        register_layout.ACKNOWLEDGE_ONE,
        register_layout.REZERO,
    ]
    assert released_settings.file.read_text(encoding="utf-8") == RELEASED_MAP


def test_address_is_never_reassigned(tmp_path):
    names = st.sampled_from(["", "a", "A", "a: a", "{tag}", 'é/#"\n', "x" * 999])
    rigs = st.tuples(st.lists(st.tuples(names, names), unique=True, max_size=3), st.lists(names, unique=True))

    @given(st.lists(rigs, max_size=3))
    def check_history(history):
        path = tmp_path / "map.json"
        path.unlink(missing_ok=True)
        owners = {}
        for keys, alarms in history:
            values = {Signal(*key, ""): Value(n, 0, Quality.GOOD) for n, key in enumerate(keys)}
            register_map = RegisterMap(Modbus(file=path), list(values), alarms)
            words = register_map.read(Snapshot(values, {}), 0, register_map.end)
            current_owners = dict(register_map.alarms)
            for address in (
                row.address for row in register_map.get_rows()[1:] if row.meaning == "NaN while bad"
            ):
                current_owners[address] = keys[
                    int(decode_registers(words[address : address + 2], "float32", "high-first"))
                ]
            assert set(current_owners.values()) == {*keys, *alarms}
            assert all(
                owners.setdefault(address, owner) == owner for address, owner in current_owners.items()
            )
            assert len(set(owners.values())) == len(owners)

    check_history()


def test_removed_name_reads_as_bad_and_partial_reads_match_the_full_read(released_settings):
    register_map = RegisterMap(released_settings, [LOAD], [])
    snapshot = Snapshot({LOAD: Value(2, 0, Quality.GOOD)}, {}, None)
    words = register_map.read(snapshot, 0, register_map.end)
    assert words[20:32] == [0x7FC0, 0, 0x7FC0, 0, Quality.BAD, 65535, 0, 0, 0b1000, 0, 0x4000, 0]
    assert all(
        register_map.read(snapshot, address, 3) == words[address : address + 3]
        for address in range(register_map.end - 2)
    )
    assert register_map.alarms == {}


def test_tag_changes_with_the_address_owner_and_the_unit():
    def read_tag(*signals):
        return RegisterMap(Modbus(), list(signals), []).read(
            Snapshot(dict.fromkeys(signals, Value()), {}), 26, 1
        )

    assert read_tag(LOAD, STRAIN) == read_tag(LOAD) != read_tag(STRAIN, LOAD)
    assert read_tag(LOAD) != read_tag(LOAD._replace(unit="N"))


@pytest.mark.parametrize("value", [1e39, -math.inf, math.nan])
def test_value_outside_float32_range_is_bad(value):
    snapshot = Snapshot({LOAD: Value(value, 1e39, Quality.GOOD)}, {}, None)
    assert RegisterMap(Modbus(), [LOAD], []).read(snapshot, 24, 1) == [Quality.BAD]


def test_alarm_permit_is_false_while_unhealthy():
    register_map = RegisterMap(Modbus(), [], ["neck"])
    snapshot = Snapshot({}, {"neck": AlarmView(State.SHELVED, fault=False)}, None)
    assert register_map.read(snapshot, 20, 1) == [0x0601]
    assert register_map.read(snapshot.without_data("Stale."), 20, 1) == [0x0608]


def test_no_point_is_valid_while_the_field_is_stale():
    register_map = RegisterMap(Modbus(), [], [])
    snapshot = Snapshot({}, {}, None, Progress(valid_share=0.9), exposed=0)
    assert register_map.read(snapshot, 5, 1) == [9000] and register_map.read(
        snapshot.without_data("A worker has died."), 5, 1
    ) == [0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        pytest.param("[" * 100_000, "damaged", id="nested"),
        (RELEASED_MAP[:-9], "damaged"),
        (RELEASED_MAP.replace('": 1,', '": 2,'), "version is 2"),
        (RELEASED_MAP.replace("28", "26"), "changed"),
        (RELEASED_MAP.replace('"load", "value"', '"Längs", "strain"'), "changed"),
        (re.sub(r',\s*{"address": 30.*?}', "", RELEASED_MAP), "changed"),
    ],
)
def test_damaged_file_is_rejected_and_not_modified(released_settings, text, cause):
    released_settings.file.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"rig.registers.json: .*{cause}.*Restore it"):
        get_register_rows(released_settings, [LOAD], ["new"])
    assert released_settings.file.read_text(encoding="utf-8") == text


def test_inaccessible_or_oversized_map_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Cannot write the register map"):
        get_register_rows(Modbus(file=tmp_path / "absent" / "map.json"), [LOAD], [])
    with pytest.raises(InputError, match="Cannot read the register map"):
        get_register_rows(Modbus(file=tmp_path), [LOAD], [])
    with pytest.raises(InputError, match="Modbus has 65536"):
        get_register_rows(
            Modbus(file=tmp_path / "map.json"), [Signal(str(n), "", "") for n in range(8190)], []
        )
    assert list(tmp_path.iterdir()) == []
