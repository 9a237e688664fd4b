"""The planner process."""

from rtdic.config.loading import make_config
from rtdic.pipeline.messages.startup import PlannerStartup
from rtdic.pipeline.processes.planner import create_plan_result


def test_plan_has_maps_of_its_points_and_is_written_beside_the_config(tmp_path):
    path = tmp_path / "rig.toml"
    source = {"kind": "simulator", "width": 256, "height": 160}
    config = make_config({"source": source, "grid": {"roi": [60, 50, 196, 110], "step": 16}}, path)
    result = create_plan_result(config, PlannerStartup(str(path)))
    assert result.facts
    assert {len(values) for values in result.maps.values()} == {len(result.points)}
    assert list(tmp_path.glob("*.html"))
