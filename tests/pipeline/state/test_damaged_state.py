"""A saved state that is damaged, or whose settings have changed, is refused."""

import shutil
from pathlib import Path

import pytest

from rtdic.config.loading import load_config
from rtdic.errors import InputError
from rtdic.pipeline.state.files import load_state
from rtdic.sources.simulator import SimulatedTest
from rtdic.workflows.stored_plans import check_plan_is_resumable

STORED = Path(__file__).parents[2] / "stored" / "state-1"
DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(path.read_bytes()[:50] + b"?" + path.read_bytes()[51:]),
    "deleted": Path.unlink,
}


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORED, tmp_path / "rig")


@pytest.mark.parametrize("topic", ["plan", "zero", "alarms", "progress"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_required_topic_is_an_error(directory, topic, damage):
    DAMAGES[damage](directory / "rig.state" / f"{topic}.rtdic")
    with pytest.raises(InputError, match=f"{topic}.rtdic.*--new"):
        load_state(directory / "rig.state", pytest.fail)


def test_damaged_points_are_skipped_with_a_warning(directory):
    DAMAGES["altered"](directory / "rig.state" / "points-0-20.rtdic")
    warnings = []
    assert "points-0-20" not in load_state(directory / "rig.state", warnings.append)
    assert len(warnings) == 1 and "points-0-20.rtdic is damaged" in warnings[0]


@pytest.mark.parametrize(
    ("added_settings", "expected_error"),
    [
        ("region.holes = [[80, 64, 5]]", r"\[region\]"),
        ("gauges.b = {kind = 'point', at = [81, 64]}", "the (place|position) of gauge 'b'"),
        ("gauges.b = {kind = 'point', at = [88, 64]}\nhealth.timeout = 3", None),
    ],
)
def test_only_settings_that_the_plan_depends_on_must_be_unchanged(directory, added_settings, expected_error):
    config_path = directory / "rig.toml"
    config_path.write_text(f"{added_settings}\n{config_path.read_text()}")
    config = load_config(config_path)
    plan = load_state(directory / "rig.state", pytest.fail)["plan"]
    geometry = SimulatedTest(config.source.model_copy(update={"cycle": 2})).scene.rig
    if expected_error is None:
        check_plan_is_resumable(plan, config, geometry)
    else:
        with pytest.raises(InputError, match=expected_error):
            check_plan_is_resumable(plan, config, geometry)
