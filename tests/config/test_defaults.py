"""A config and the Python API have the same defaults."""

import inspect

import rtdic
from rtdic.config.loading import make_config

REGION = [0, 0, 50, 50]


def get_default(function, parameter):
    return inspect.signature(function).parameters[parameter].default


def test_settings_default_to_the_values_of_the_python_api():
    gauges = {
        "area": {"kind": "area", "region": REGION, "quantity": "u"},
        "pose": {"kind": "pose", "region": REGION},
    }
    config = make_config({"source": {"kind": "simulator"}, "gauges": gauges})
    assert config.gauges["area"].coverage == get_default(rtdic.AreaGauge, "coverage")
    assert config.gauges["pose"].coverage == get_default(rtdic.PoseGauge, "coverage")
    assert config.correlation.nominal_subset == get_default(rtdic.CrackGauge, "reach")
    assert config.correlation.nominal_subset == get_default(rtdic.find_region, "subset")
    assert config.correlation.subset == get_default(rtdic.StereoTracker, "subset")
    assert config.correlation.order == get_default(rtdic.StereoTracker, "order")
    assert config.steadying.self_check == get_default(rtdic.StereoTracker, "self_check")
    assert config.grid.step == get_default(rtdic.grid, "step")
    assert config.strain.window == get_default(rtdic.SurfaceStrain, "window")
    assert config.strain.measure == get_default(rtdic.SurfaceStrain, "measure")
