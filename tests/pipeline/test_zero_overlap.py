"""Rates, spectra and shapes across re-zeros, the bound on the health timeout, and units in events."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import rtdic
from rtdic.config.loading import make_config
from rtdic.monitoring.alarms import Alarm, Limits
from rtdic.monitoring.health_evaluator import HealthEvaluator
from rtdic.monitoring.progress import Progress
from rtdic.pipeline.processes.collecting.zero_overlap import ZeroOverlap
from rtdic.workflows.field_analysis import FieldAnalyser
from rtdic.workflows.signals import SignalCatalog
from tests.monitoring.test_health_evaluator import EvaluatorHarness
from tests.support import make_exact_field

RATE = 50  # Hz
POINTS = rtdic.grid((200, 200), 20, (40, 40, 160, 160)).astype(float)
POSITIONS = np.column_stack([POINTS / 10, np.full(len(POINTS), 400.0)])


def make_analysis(config, zero=None):
    on_grid = np.ones(len(POINTS), bool)
    assembly = SimpleNamespace(on_grid=on_grid, fixed=~on_grid, subset=21, create_strain=lambda grid: None)
    return FieldAnalyser(config, assembly, make_exact_field(POINTS, POSITIONS, POSITIONS), zero)


def make_field(u, v=0.0):
    return make_exact_field(POINTS, POSITIONS, POSITIONS + (u, v, 0))


def run_with_rezeros(settings, compute_field, zero_frames, frame_count):
    """Yield each frame's time, findings by zero, and published gauges."""
    source = {"kind": "simulator", "pacing": "file", "frame_rate": RATE}
    config = make_config({"source": source, "grid": {"step": 20}} | settings)
    overlap = ZeroOverlap(config, SignalCatalog(config).all, 0, make_analysis(config))
    for frame in range(frame_count):
        field = compute_field(frame / RATE)
        findings = overlap.analyse_field(field, frame / RATE, {}, {})
        assert len(findings) <= 3
        yield frame / RATE, findings, overlap.merge_gauges(findings, {})
        if frame in zero_frames:
            overlap.set_zero(frame, make_analysis(config, field))
    assert len(findings) == 1


AREA = {"kind": "area", "region": [30, 30, 170, 170], "quantity": "magnitude"}


@pytest.mark.parametrize("seed", range(4))
def test_the_rate_of_a_magnitude_is_always_that_of_one_zero(seed):
    """From 3 mm in u, v grows at 1 mm/s. The magnitude is a hyperbola from the reference, and else a line."""
    zero_frames = set(np.random.default_rng(seed).integers(60, 140, 1 + 4 * seed).tolist())
    settings = {
        "gauges": {"area": AREA},
        "alarms": {"speed": {"gauge": "area", "value": "mean", "kind": "rate", "trip": 2}},
    }
    alarm = Alarm(Limits("rate", None, 2))
    unchanged = Alarm(Limits("rate", None, 2))
    for time, findings, gauges in run_with_rezeros(settings, lambda t: make_field(3, t), zero_frames, 260):
        values = {frame: found.gauges["area"].value["mean"] for frame, found in findings.items()}
        alarm.observe(time, gauges["area"].value["mean"], values_by_zero=values)
        unchanged.observe(time, math.hypot(3, time))
        if time > 1.1:
            assert alarm.get_view(0).permits
            assert min(abs(alarm.value - unchanged.value), abs(alarm.value - 1)) < 1e-6
    assert alarm.value == pytest.approx(1)


def test_a_spectrum_stays_valid_across_rezeros():
    gauges = {
        "tip": {"kind": "point", "at": POINTS[0].tolist()},
        "mode": {"kind": "spectrum", "gauge": "tip", "value": "u", "window": 2},
    }
    noise = np.random.default_rng(0)

    def compute_field(time):
        return make_field(5 + 0.3 * math.sin(2 * math.pi * 8 * time) + noise.normal(0, 1e-3))

    for time, _, readings in run_with_rezeros({"gauges": gauges}, compute_field, {110, 120, 125}, 420):
        if time >= 2.1:
            assert readings["mode"].value == pytest.approx({"frequency": 8, "amplitude": 0.3}, rel=0.01)


@pytest.mark.parametrize(
    ("frame_rate", "frames_per_field", "expected"),
    [(25, 250, 2.0), (None, 250, 2.0), (0.1, 1, 35.0), (None, 1, 35.0)],
)
def test_overload_cannot_extend_the_health_timeout_but_a_slow_camera_can(
    frame_rate, frames_per_field, expected
):
    config = make_config({"source": {"kind": "cameras", "left": "L100", "frame_rate": frame_rate}})
    run = EvaluatorHarness()
    run.evaluator = HealthEvaluator(config, list(run.evaluator.snapshot.values), {}, Progress())
    for _ in range(10):
        run.advance_clock(10)
        run.frame_count += frames_per_field - 1
        run.send_field(age=0)
    assert run.advance_clock(0.99 * expected).healthy
    assert not run.advance_clock(0.02 * expected).healthy


def test_an_event_gives_a_ratio_and_its_limits_in_per_cent():
    alarm = {"field": "major", "warning": 0.02, "trip": 0.04}
    config = make_config({"source": {"kind": "simulator"}, "alarms": {"neck": alarm}})
    signals = SignalCatalog(config)
    run = EvaluatorHarness()
    run.evaluator = HealthEvaluator(config, signals.all, signals.by_alarm, Progress())
    run.send_field(0.0251)
    event = run.evaluator.events[-1]
    assert event.text.endswith("(at 2.51 %, warning limit 2 %, trip limit 4 %).")
    assert event.details["value"] == 0.0251
