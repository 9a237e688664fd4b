"""The field statistics that alarms use, and the effect of a re-zero."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import rtdic
from rtdic.analysis.surface_strain import SurfaceStrain
from rtdic.config.loading import make_config
from rtdic.errors import InputError
from rtdic.workflows.field_analysis import FieldAnalyser
from tests.support import make_exact_field

POINTS = rtdic.grid((400, 600), 10, (50, 50, 550, 350)).astype(float)
FLAT = np.column_stack([POINTS / 10, np.full(len(POINTS), 400.0)])
SPOT = np.hypot(*(POINTS - (300, 200)).T) < 55


def create_analysis(zero=None):
    config = {
        "source": {"kind": "simulator"},
        "grid": {"step": 10},
        "gauges": {"g": {"kind": "extensometer", "start": [100, 200], "end": [500, 200]}},
        "alarms": {name: {"field": name, "trip": 1} for name in ("major", "von_mises", "w")},
    }
    all_points = np.ones(len(POINTS), bool)
    rig = SimpleNamespace(on_grid=all_points, fixed=~all_points, subset=31, create_strain=SurfaceStrain)
    return FieldAnalyser(make_config(config), rig, create_stretched_field(0), zero)


def create_stretched_field(strain, height=0.0):
    return make_exact_field(POINTS, FLAT, FLAT * (1 + strain, 1, 1) + np.outer(height, (0, 0, 1)))


def invalidate_points(field, lost):
    displacement = np.where(lost[:, None], np.nan, field.displacement)
    status = np.where(lost, 3, 0).astype(np.uint8)
    return replace(field, displacement=displacement, sigma=field.sigma + 0 * displacement, status=status)


@pytest.mark.parametrize("error", [0.002, 0.02, 5.0])
@pytest.mark.parametrize("point", [0, 60, 790])
def test_one_outlier_changes_no_field_statistic(error, point):
    field = create_stretched_field(0.01)
    field.displacement[point] += error
    result = create_analysis().analyse_field(field).statistics
    assert result["major"].value["maximum"] == pytest.approx(0.01005)
    assert result["von_mises"].value["maximum"] == pytest.approx(0.01005 * 2 / 3**0.5)
    assert result["w"].value == pytest.approx({"minimum": 0, "median": 0, "maximum": 0})


def test_a_local_peak_is_reported_and_held_when_its_points_are_lost():
    analysis = create_analysis()
    field = create_stretched_field(0, 2.0 * SPOT)
    result = analysis.analyse_field(field)
    assert result.statistics["w"].value["maximum"] == 2 and not result.held_readings
    result = analysis.analyse_field(invalidate_points(field, SPOT))
    assert (
        result.statistics["w"].value["maximum"] == 2 and result.held_readings[True, "w"].value["maximum"] == 2
    )
    assert not analysis.analyse_field(invalidate_points(field, POINTS[:, 0] < 200)).statistics["w"].valid


def test_after_a_rezero_all_values_are_relative_to_the_new_zero():
    result = create_analysis(zero=invalidate_points(create_stretched_field(0.25), SPOT)).analyse_field(
        create_stretched_field(0.5)
    )
    np.testing.assert_allclose(result.field.displacement[~SPOT, 0], 0.25 * FLAT[~SPOT, 0])
    np.testing.assert_allclose(result.field.position[~SPOT, 0], 1.25 * FLAT[~SPOT, 0])
    assert result.gauges["g"].value["strain"] == pytest.approx(0.2)
    assert result.statistics["major"].value["median"] == pytest.approx((1.2**2 - 1) / 2)
    assert np.isnan(result.field.sigma[SPOT]).all() and np.array_equal(result.field.valid, ~SPOT)
    np.testing.assert_allclose(result.field.sigma[~SPOT], 1e-4)


def test_a_zero_in_which_a_gauge_cannot_be_read_is_refused():
    with pytest.raises(InputError, match="Gauge 'g' needs the point at 100, 200"):
        create_analysis(zero=invalidate_points(create_stretched_field(0), POINTS[:, 0] == 100))
