"""Each phrase that the page replaces is produced by the real code, so rewording its source fails a test."""

import shutil
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
from genicam.gentl import GenericException
from harvesters.core import Harvester

from rtdic.config.loading import make_config
from rtdic.errors import InputError
from rtdic.pipeline.supervisor.page_messages import PHRASES, translate_message
from rtdic.simulation.speckle import Speckle, photograph
from rtdic.sources.cameras.producers import ProducerSet
from tests.support import run_failing_command

SAVED_RUN = "tests/stored/state-1"
RIG = """
source = {kind = "files", left = "image.png", pacing = "live", frame_rate = 5}
pipeline.workers = 1
dashboard.enabled = false
metrics.enabled = false
stream.enabled = false
"""
POINT_GAUGE = "gauges.pin = {kind = 'point', at = [80, 64]}\n"
# Every section that a saved run depends on differs from SAVED_RUN.
CHANGED_SETTINGS = """
grid = {step = 12, gauges_only = true}
region.holes = [[60, 60, 3]]
correlation.subset = 21
steadying.fixed = [[0, 0, 30, 127]]
groups.a = {region = [40, 20, 100, 100], distance = 500}
geometry = {focal_mm = 50, pixel_um = 5}
[state]
"""
INVALID_SETTINGS = {
    "subset": "correlation.subset = 4",
    "subset and target": "correlation.subset = 21\nplanning.target_px = 0.01",
    "scale and calibration": "geometry = {scale = 0.1, calibration = 'stereo.json'}",
    "high alarm": "alarms.a = {field = 'u', warning = 2, trip = 1}",
    "rate alarm": "alarms.a = {field = 'u', kind = 'rate', warning = 2, trip = 1}",
    "low alarm": "alarms.a = {field = 'u', kind = 'low', warning = 1, trip = 2}",
    "alarm without limits": "alarms.a = {field = 'u'}",
    "rate alarm at zero": "alarms.a = {field = 'u', kind = 'rate', trip = 0}",
}
EXPECTED_TRANSLATIONS = {
    "subset": ["Subset must be", ", or empty for automatic sizes"],
    "subset and target": ["Subset or Target scatter, not both"],
    "scale and calibration": ["Scale or Calibration, not both"],
    "high alarm": ["The alarm 'a' needs its Warning at or below its Trip"],
    "rate alarm": ["The alarm 'a' needs its Warning at or below its Trip"],
    "low alarm": ["The alarm 'a' needs its Warning at or above its Trip"],
    "alarm without limits": ["The alarm 'a' needs"],
    "rate alarm at zero": ["The alarm 'a' "],
    "unknown value": ["Edit it, and under Watch choose one of u"],
    "fixed subset": ["Subset is set", "Clear it to have sizes chosen"],
    "damaged plan": ["press Plan"],
    "existing recording": [" in the rig's file"],
    "saved run": ["Press Start and choose Resume", "New zero"],
    "changed settings": [
        "the Step or the grid",
        "the outline or the holes",
        "the Subset or the correlation settings",
        "the cameras",
        "the gauges",
        "the fixed regions",
        "the groups",
        "press Start and choose Resume",
        "with Start and then New zero",
    ],
    "failed producer": ["source.producers."],
}


def get_config_error(settings):
    with pytest.raises(InputError) as error_info:
        make_config(tomllib.loads(RIG + settings), Path("rig.toml"))
    return str(error_info.value)


def get_producer_error():
    with (
        patch.object(Harvester, "update", side_effect=GenericException("timeout")),
        closing(ProducerSet([])) as producers,
        pytest.raises(InputError) as error_info,
    ):
        producers.list_devices()
    return str(error_info.value)


@pytest.fixture(scope="module")
def messages(tmp_path_factory, pytestconfig):
    """The untranslated message of each case in EXPECTED_TRANSLATIONS."""
    image = photograph(Speckle((128, 160)).cover(), np.random.default_rng(0))

    def get_command_error(command_name, settings, *options, files=()):
        directory = tmp_path_factory.mktemp("rig")
        shutil.copytree(pytestconfig.rootpath / SAVED_RUN, directory, dirs_exist_ok=True)
        (directory / "rig.toml").write_text(RIG + settings)
        cv2.imwrite(str(directory / "image.png"), image)
        for name in files:
            (directory / name).write_text("damaged")
        return run_failing_command(command_name, directory / "rig.toml", *options)

    alarm = "alarms.a = {gauge = 'pin', value = 'strain', trip = 1}"
    return {name: get_config_error(settings) for name, settings in INVALID_SETTINGS.items()} | {
        "unknown value": get_command_error("run", POINT_GAUGE + alarm),
        "fixed subset": get_command_error("plan", "correlation.subset = 21"),
        "damaged plan": get_command_error("run", "", files=["rig.plan.json"]),
        "existing recording": get_command_error("run", "recording.path = 'run.mcap'", files=["run.mcap"]),
        "saved run": get_command_error("run", "[state]"),
        "changed settings": get_command_error("run", POINT_GAUGE + CHANGED_SETTINGS, "--resume"),
        "failed producer": get_producer_error(),
    }


@pytest.mark.parametrize("case", EXPECTED_TRANSLATIONS)
def test_a_real_message_is_translated_to_the_labels_of_the_page(messages, case):
    translation = translate_message(messages[case], "rig.toml")
    for expected in EXPECTED_TRANSLATIONS[case]:
        assert expected in translation
    assert " --" not in translation
    assert not translation.startswith("In rig.toml")


def test_every_phrase_occurs_in_a_real_message(messages):
    text = "\n".join(messages.values())
    assert [phrase for phrase in PHRASES if phrase not in text] == []
