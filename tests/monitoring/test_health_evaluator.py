import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtdic.config.loading import make_config
from rtdic.errors import InputError
from rtdic.messaging.messages import Message, pack_message, unpack_message
from rtdic.monitoring.alarms import State
from rtdic.monitoring.health_evaluator import FieldSummary, HealthEvaluator, Now
from rtdic.monitoring.progress import Progress
from rtdic.monitoring.snapshot_encoding import decode_snapshot, encode_snapshot
from rtdic.monitoring.snapshot_store import Command, Quality
from rtdic.workflows.signals import SignalCatalog

EPOCH = 1.8e9


def make_alarm_config(alarm, rate=25, **sections):
    source = {"kind": "simulator", "frame_rate": rate}
    channels = {"load": {"kind": "simulator"}}
    return make_config({"source": source, "channels": channels, "alarms": {"a": alarm}} | sections)


class EvaluatorHarness:
    def __init__(self, rate=25, **alarm):
        settings = make_alarm_config({"channel": "load", "warning": 1, "trip": 2} | alarm, rate)
        signals = SignalCatalog(settings)
        self.evaluator = HealthEvaluator(settings, signals.all, signals.by_alarm, Progress())
        self.clock = 0.0
        self.frame_count = 0

    @property
    def now(self):
        return Now(self.clock, EPOCH + self.clock)

    def advance_clock(self, seconds):
        self.clock += seconds
        self.evaluator.check_staleness(self.now)
        return self.evaluator.snapshot

    def send_field(self, value=0.0, age=0.01, share=1.0):
        exposed = self.now.utc - age
        self.frame_count += 1
        progress = Progress(
            frame=self.frame_count - 1, time=exposed, measured=self.frame_count, valid_share=share
        )
        summary = FieldSummary(progress, exposed, self.now.utc, [(value, 0.0, None)])
        self.evaluator.evaluate_field(summary, self.now)
        return self.evaluator.snapshot


STEPS = st.one_of(
    st.tuples(
        st.just("field"),
        st.sampled_from([0.0, 0.0, 1.5, 3.0, math.nan, math.inf, -math.inf]),
        st.sampled_from([0.01, 0.01, 9.0]),
        st.sampled_from([1.0, 1.0, 0.3]),
    ),
    st.tuples(st.just("wait"), st.sampled_from([0.04, 0.04, 0.14, 0.7, 4.0])),
    st.tuples(st.just("fault"), st.sampled_from([None, "A worker died."])),
    st.tuples(st.sampled_from(["acknowledge", "shelve"]), st.sampled_from([0.0, 1.0])),
)
ALARMS = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["high", "rate"]),
        "latch": st.booleans(),
        "on_delay": st.sampled_from([0.0, 0.1]),
        "off_delay": st.sampled_from([0.0, 0.1]),
        "rate_window": st.just(0.1),
    }
)


@settings(max_examples=400)
@given(ALARMS, st.lists(STEPS, max_size=40))
def test_invalid_or_stale_data_never_reads_as_normal(alarm, steps):
    run = EvaluatorHarness(**alarm)
    fault = None
    last_field = (math.nan, -math.inf, 0.0)
    for kind, *arguments in steps:
        before = run.evaluator.snapshot
        if kind == "field":
            run.send_field(*arguments)
            last_field = arguments[0], run.clock - arguments[1], arguments[2]
        elif kind == "wait":
            run.advance_clock(*arguments)
        elif kind == "fault":
            fault = arguments[0]
            run.evaluator.set_faults(fault, {}, run.now)
        else:
            run.evaluator.execute_command(Command(kind, "a test", "a", arguments[0]), run.now)

        snapshot = run.evaluator.snapshot
        value, exposed, share = last_field
        view = snapshot.alarms["a"]
        (published,) = snapshot.values.values()
        fresh = not fault and run.clock - exposed <= run.evaluator.timeout
        assert snapshot.progress.measured == run.frame_count, "the heartbeat counts fields, and nothing else"
        assert not snapshot.healthy or (fresh and share >= 0.8)
        assert (published.quality == Quality.GOOD) <= snapshot.healthy
        if not (fresh and math.isfinite(value)):
            assert view.fault and view.state != State.NORMAL
            assert published.quality == Quality.BAD and math.isnan(published.value)
            assert not snapshot.permit or view.state == State.SHELVED
            previous_view = before.alarms["a"]
            assert view.state == State.SHELVED or (
                view.trip >= previous_view.trip and view.warning >= previous_view.warning
            )


@pytest.mark.parametrize(
    ("frame_rate", "period", "timeout"), [(25, 0.04, 0.5), (0.1, 10, 35), (25, 0.4, 1.4)]
)
def test_the_timeout_follows_the_frame_rate(frame_rate, period, timeout):
    run = EvaluatorHarness(frame_rate)
    assert not run.advance_clock(0).healthy and not run.advance_clock(0).permit
    for _ in range(10):
        run.advance_clock(period)
        assert run.send_field(age=0).healthy
    assert run.advance_clock(0.99 * timeout).permit and not run.advance_clock(0.02 * timeout).healthy
    assert run.send_field().healthy


def test_crash_loop_does_not_extend_the_timeout():
    run = EvaluatorHarness()
    for _ in range(10):
        run.send_field()
        run.evaluator.set_faults("A worker died.", {}, run.now)
        run.advance_clock(3)
        run.evaluator.set_faults(None, {}, run.now)
        assert not run.advance_clock(0).healthy
    assert run.evaluator.timeout == 0.5


def test_events_report_each_change_once():
    run = EvaluatorHarness()
    for value in (0, 0, 1.5, 3, 3):
        run.send_field(value)
    run.advance_clock(1)
    run.advance_clock(1)
    assert [event.text for event in run.evaluator.events] == [
        "Healthy.",
        "Alarm 'a': warning, unacknowledged (at 1.5 kN, warning limit 1 kN, trip limit 2 kN).",
        "Alarm 'a': warning and trip, unacknowledged (at 3 kN, warning limit 1 kN, trip limit 2 kN).",
        "Unhealthy: No fresh field has come in time.",
        "Alarm 'a': warning and trip, unacknowledged, instrument fault: no valid data.",
    ]


def test_snapshot_encoding_round_trip():
    snapshot = EvaluatorHarness().send_field(3.0)
    copy = decode_snapshot(
        unpack_message(pack_message(Message("snapshot", encode_snapshot(snapshot)))).values
    )
    assert (copy.values, copy.alarms, copy.progress) == (snapshot.values, snapshot.alarms, snapshot.progress)


@pytest.mark.parametrize(
    ("alarm", "message"),
    [
        ({"trip": 1}, "exactly one of gauge, channel and field"),
        ({"channel": "load"}, "a warning or a trip"),
        ({"channel": "load", "warning": 2, "trip": 1}, "warning would come after its trip"),
        ({"channel": "load", "kind": "low", "warning": 1, "trip": 2}, "warning would come after its trip"),
        ({"channel": "load", "kind": "rate", "trip": -1}, "size of a rate"),
        ({"channel": "lode", "trip": 1}, "Alarm 'a': There is no channel 'lode'"),
        ({"gauge": "load", "trip": 1}, "There is no gauge 'load'"),
        ({"gauge": "g", "trip": 1}, "`value` must be one of u, v, w"),
        ({"field": "major", "value": "mean", "trip": 1}, "one of minimum, median, maximum"),
    ],
)
def test_invalid_alarm_settings_are_rejected(alarm, message):
    with pytest.raises(InputError, match=message):
        SignalCatalog(make_alarm_config(alarm, gauges={"g": {"kind": "point", "at": [1, 1]}}))
