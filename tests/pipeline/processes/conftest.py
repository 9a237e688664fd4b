from contextlib import closing
from types import SimpleNamespace

import pytest

from rtdic.config.loading import make_config
from rtdic.pipeline.messages.startup import AcquisitionStartup
from rtdic.pipeline.processes.acquisition import prepare_division
from rtdic.workflows.measurement_factory import create_trackers
from rtdic.workflows.rig_source import RigSource
from rtdic.workflows.stored_plans import deserialize_plan
from tests.pipeline.processes.doubles import ListReporter, ManualClock, SocketFactory


@pytest.fixture
def sockets():
    with closing(SocketFactory()) as factory:
        yield factory


@pytest.fixture
def reporter():
    return ListReporter()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(scope="session")
def planned_run():
    """A small simulated stereo run with one band: its config, its first frames, and acquisition's reports."""
    settings = {
        "source": {"kind": "simulator", "width": 256, "height": 160, "cycle": 10, "pacing": "file"},
        "grid": {"roi": [60, 56, 196, 104], "step": 8},
        "correlation": {"subset": 21, "order": 1},
        "gauges": {"tip": {"kind": "point", "at": [164, 80]}},
        "pipeline": {"workers": 1},
    }
    config = make_config(settings)
    reporter = ListReporter()
    with closing(RigSource(config)) as rig:
        division = prepare_division(config, rig, AcquisitionStartup(), reporter)
        rig.source.start(None)
        frames = [rig.source.take_frame() for _ in range(4)]
    plan = reporter.reports[0].values
    return SimpleNamespace(
        config=config, frames=frames, plan=plan, division=division, reports=reporter.reports
    )


@pytest.fixture
def trackers(planned_run):
    return create_trackers(planned_run.config, deserialize_plan(planned_run.plan, planned_run.config))
