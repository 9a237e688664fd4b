import math

import pytest

from rtdic.monitoring.alarms import Alarm, Limits, State

SAMPLES = {"ok": 0.0, "edge": 0.95, "warn": 1.5, "trip": 2.5, "nan": math.nan}
NORMAL = State.NORMAL
UNACKNOWLEDGED = State.UNACKNOWLEDGED
ACKNOWLEDGED = State.ACKNOWLEDGED
RETURNED = State.RETURNED
LATCHED = State.LATCHED


def run_steps(steps, kind="high", **limits):
    """Apply one step per second, a key of `SAMPLES` or an action, and return the last view."""
    sign = -1 if kind == "low" else 1
    alarm = Alarm(Limits(kind, sign * 1.0, sign * 2.0, **{"deadband": 0.1} | limits))
    for time, step in enumerate(steps.split()):
        if step in SAMPLES:
            alarm.observe(time, sign * SAMPLES[step])
        elif step.startswith("late-"):
            alarm.observe(time, sign * SAMPLES[step[5:]], is_late=True)
        elif step == "hidden":
            alarm.observe(time, 0.0, value_with_lost_points=sign * 2.5)
        elif step == "shelve":
            alarm.shelve(time + 2.5)
        elif step == "restart":
            saved_state = alarm.get_saved_state()
            alarm = Alarm(alarm._limits)
            alarm.restore_state(saved_state)
        else:
            {"ack": alarm.acknowledge, "stale": alarm.mark_stale}[step]()
    return alarm.get_view(time)


@pytest.mark.parametrize("kind", ["high", "low"])
@pytest.mark.parametrize(
    ("steps", "limits", "state", "flags"),
    [
        ("ack", {}, State.FAULT, "fault"),
        ("ok", {}, NORMAL, ""),
        ("ok ack", {}, NORMAL, ""),
        ("edge", {}, NORMAL, ""),
        ("ok warn", {}, UNACKNOWLEDGED, "warning unacknowledged"),
        ("warn ack", {}, ACKNOWLEDGED, "warning"),
        ("warn ack edge", {}, ACKNOWLEDGED, "warning"),
        ("warn ack ok", {}, NORMAL, ""),
        ("warn ok", {}, RETURNED, "unacknowledged"),
        ("warn ok ack", {}, NORMAL, ""),
        ("warn ok warn", {}, UNACKNOWLEDGED, "warning unacknowledged"),
        ("warn ack trip", {}, UNACKNOWLEDGED, "warning trip unacknowledged"),
        ("trip ack", {}, ACKNOWLEDGED, "warning trip"),
        ("trip ok", {}, LATCHED, "trip unacknowledged"),
        ("trip ack ok", {}, LATCHED, "trip unacknowledged"),
        ("trip ok ack", {}, NORMAL, ""),
        ("trip warn ack", {}, ACKNOWLEDGED, "warning"),
        ("trip ok trip", {}, UNACKNOWLEDGED, "warning trip unacknowledged"),
        ("trip ok", {"latch": False}, RETURNED, "unacknowledged"),
        ("trip ack warn", {"latch": False}, ACKNOWLEDGED, "warning"),
        ("trip ack ok", {"latch": False}, NORMAL, ""),
        # Delays
        ("trip trip", {"on_delay": 2}, NORMAL, ""),
        ("trip trip trip", {"on_delay": 2}, UNACKNOWLEDGED, "warning trip unacknowledged"),
        ("trip trip ok trip trip", {"on_delay": 2}, NORMAL, ""),
        ("trip nan trip", {"on_delay": 2}, UNACKNOWLEDGED, "warning trip unacknowledged"),
        ("trip trip trip ok trip ack", {"on_delay": 2}, LATCHED, "trip unacknowledged"),
        ("warn ok ok", {"off_delay": 2}, UNACKNOWLEDGED, "warning unacknowledged"),
        ("warn ok ok ok", {"off_delay": 2}, RETURNED, "unacknowledged"),
        ("warn ok nan ok ok", {"off_delay": 2}, UNACKNOWLEDGED, "warning unacknowledged"),
        ("warn ok stale ok ok", {"off_delay": 2}, UNACKNOWLEDGED, "warning unacknowledged"),
        # Data that is invalid, stale or incomplete
        ("ok nan", {}, State.FAULT, "fault"),
        ("ok stale", {}, State.FAULT, "fault"),
        ("ok nan ok", {}, NORMAL, ""),
        ("warn ack nan", {}, ACKNOWLEDGED, "warning fault"),
        ("warn ack late-ok", {}, ACKNOWLEDGED, "warning fault"),
        ("warn ack hidden", {}, ACKNOWLEDGED, "warning fault"),
        ("ok hidden", {}, NORMAL, ""),
        ("ok late-trip", {}, UNACKNOWLEDGED, "warning trip unacknowledged fault"),
        ("trip ok nan ack", {}, LATCHED, "trip unacknowledged fault"),
        ("warn ok nan ack", {}, State.FAULT, "fault"),
        ("trip ok restart ack", {}, LATCHED, "trip unacknowledged fault"),
        ("trip ok restart ok ack", {}, NORMAL, ""),
        # Shelving
        ("trip shelve trip", {}, State.SHELVED, ""),
        ("ok shelve nan", {}, State.SHELVED, "fault"),
        ("ok shelve restart ok", {}, State.SHELVED, ""),
        ("ok shelve ok ok ok", {}, NORMAL, ""),
        ("ok shelve trip ok ok", {}, LATCHED, "trip unacknowledged"),
        ("trip shelve trip trip trip", {}, UNACKNOWLEDGED, "warning trip unacknowledged"),
    ],
)
def test_every_transition(steps, limits, state, flags, kind):
    view = run_steps(steps, kind, **limits)
    raised = {name for name in ("warning", "trip", "unacknowledged", "fault") if getattr(view, name)}
    assert (view.state, raised) == (state, set(flags.split()))
    assert view.permits == (state == State.SHELVED or not raised & {"trip", "fault"})


@pytest.mark.parametrize("rate", [0.2, 25, 1000])
@pytest.mark.parametrize("slope", [-3.0, 3.0])
def test_a_rate_is_the_slope_over_its_window_at_any_frame_rate(random, rate, slope):
    alarm = Alarm(Limits("rate", None, 2.0))
    start = 1.8e9
    count = int(3 * rate) + 3
    for frame in range(count):
        alarm.observe(start + frame / rate, random.normal(0, 0.02))
    assert alarm.get_view(0).state == NORMAL and alarm.value < 0.1
    for frame in range(count):
        alarm.observe(start + (count + frame) / rate, slope * frame / rate + random.normal(0, 0.02))
    assert alarm.get_view(0).trip and alarm.value == pytest.approx(3, abs=0.1)


def test_a_rate_is_not_fitted_across_a_long_gap():
    alarm = Alarm(Limits("rate", None, 2.0))
    for frame in range(100):
        alarm.observe(frame / 10, 0.0 if frame < 20 else math.nan if frame < 99 else 50.0)
    assert alarm.get_view(0).state == State.FAULT
