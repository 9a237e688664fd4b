"""The supervisor's logic while a test is set up, without subprocesses."""

import numpy as np
import pytest

from rtdic.config.draft import Draft
from rtdic.errors import RtdicError
from rtdic.pipeline.messages.reports import Failure, Ready, SaveState
from rtdic.pipeline.messages.requests import (
    EditRequest,
    PlanRequest,
    ReferenceRequest,
    StartRequest,
    StatusRequest,
    StopRequest,
    UndoRequest,
)
from rtdic.pipeline.supervisor.dashboard_process import DASHBOARD
from rtdic.pipeline.supervisor.setup.phase import PLANNER, PREVIEW
from tests.pipeline.supervisor.doubles import SupervisorHarness


@pytest.fixture
def setup(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text('[source]\nkind = "simulator"\n')
    with SupervisorHarness(Draft.from_file(path)) as harness:
        harness.enter_setup_phase()
        yield harness


def test_a_preview_that_fails_is_restarted_after_an_interval(setup):
    setup.send_report(PREVIEW, Failure("No camera."))
    assert setup.send_request(ReferenceRequest())["text"] == "No camera."
    setup.advance_time(2.5)
    assert PREVIEW not in setup.launcher.exit_codes
    setup.advance_time(0.5)
    setup.send_report(PREVIEW, Ready())
    assert setup.send_request(StatusRequest())["fault"] is None


def test_the_planner_has_the_cameras_until_it_ends(setup):
    assert setup.send_request(PlanRequest())["text"] == "Planning."
    assert setup.launcher.exit_codes.keys() == {DASHBOARD, PLANNER}
    assert setup.send_request(StartRequest())["text"] == "Wait for the plan."
    setup.send_report(PLANNER, Failure("No pattern."))
    setup.run_iteration()
    assert "The plan failed. No pattern." in setup.observer.texts
    assert setup.launcher.exit_codes.keys() == {DASHBOARD, PREVIEW}


def test_a_reference_is_used_only_with_the_camera_settings_that_it_was_taken_with(setup):
    setup.send_report(PREVIEW, SaveState("reference", {"left": np.ones((32, 48), np.uint8), "time": 5.0}))
    assert setup.send_request(EditRequest([(["source", "frame_rate"], 3)]))["text"] == "Changed."
    assert setup.phase.get_initial_topics() == {}
    setup.send_request(UndoRequest())
    assert setup.phase.get_initial_topics()["reference"]["time"] == 5.0


def test_start_is_refused_while_the_config_file_is_invalid(setup):
    path = setup.settings.draft.path
    path.write_text("[source")
    assert "Correct the rig's file" in setup.send_request(StartRequest())["text"]
    path.write_text('[source]\nkind = "simulator"\n[grid]\nstep = 17\n')
    setup.advance_time(1)
    assert setup.settings.draft.to_config().grid.step == 17
    assert setup.send_request(StopRequest())["text"] == "No test is being measured."
    assert setup.send_request(StartRequest())["text"] == "Starting."


def test_a_replaced_dashboard_gets_the_retained_messages(setup):
    setup.send_report(DASHBOARD, Ready())
    setup.launcher.exit_codes[DASHBOARD] = -9
    setup.advance_time(1.5)
    setup.page_messages.clear()
    setup.send_report(DASHBOARD, Ready())
    assert {message.kind for message in setup.page_messages} >= {"signals", "reference", "survey"}


def test_a_first_dashboard_that_cannot_start_is_an_error(setup):
    with pytest.raises(RtdicError, match="port is in use"):
        setup.send_report(DASHBOARD, Failure("The port is in use."))
