import math

import pytest

from rtdic.config.section import Channel
from rtdic.sources.channels import history as history_module
from rtdic.sources.channels.history import SampleHistory


@pytest.mark.parametrize(
    ("time", "value", "sigma"),
    [
        (9.9, math.nan, math.nan),
        (10.0, 3.0, 0.0),
        (10.25, 4.0, 0.0),
        (10.75, 5.0, 1.0),  # the next sample is NaN, so the last one is held
        (11.1, math.nan, math.nan),
        (12.9, 9.0, 0.0),  # the next sample is too distant for interpolation
        (13.1, math.nan, math.nan),
    ],
)
def test_value_is_interpolated_to_the_exposure_and_expires_after_max_age(time, value, sigma):
    history = SampleHistory(Channel(scale=2, offset=1, unit="kN"))
    for sample in [(10.5, 2), (10, 1), (11, math.nan), (12, 4), (20, 9)]:
        history.add_sample(*sample)
    reading = history.get_reading(time)
    assert (reading.value["value"], reading.sigma["value"]) == pytest.approx((value, sigma), nan_ok=True)
    assert reading.valid == math.isfinite(value)
    assert reading.unit == {"value": "kN"}


def test_samples_are_discarded_when_the_clock_steps_back(monkeypatch):
    history = SampleHistory(Channel())
    now = 0.0
    monkeypatch.setattr(history_module, "get_utc_time", lambda: now)
    for now in (10.0, 10.5, 11.0, 15.0):
        history.add_sample(now, 1)
    now = 10.6
    assert not history.get_reading(now).valid
    history.add_sample(now, 7)
    now = 11.2
    assert history.get_reading(now).value == {"value": 7}
