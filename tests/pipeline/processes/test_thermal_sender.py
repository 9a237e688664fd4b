"""The thermal process."""

import pytest

from rtdic.errors import InputError
from rtdic.pipeline.messages.collector import THERMAL_MESSAGES
from rtdic.pipeline.messages.frames import SourceEnd
from rtdic.pipeline.messages.reports import Fault, Ready, SaveState
from rtdic.pipeline.processes.thermal import ThermalSender
from rtdic.pipeline.processes.timing import BusyTimer
from tests.pipeline.processes.doubles import ScriptedSource, make_frame, receive_pending


def test_images_faults_and_a_file_error_are_sent_in_order(sockets, reporter, clock):
    collector_link, link = sockets.create_pair()
    source = ScriptedSource([make_frame(0), "Lost.", make_frame(1), InputError("Bad.")])
    sender = ThermalSender(source, link, False, reporter, BusyTimer(), clock)
    sender.report_ready()
    sender.run(epoch=5.0)
    *images, end = receive_pending(collector_link, THERMAL_MESSAGES)
    assert [(image.time, image.counts[0, 0]) for image in images] == [(0, 0), (1, 1)]
    assert end == SourceEnd("Bad.")
    assert source.epoch == 5.0
    camera_state = SaveState("thermal", {"size": (4, 6), "clock": "frames"})
    assert reporter.reports == [camera_state, Ready(), Fault("Lost."), Fault(None)]


def test_live_process_drops_images_on_a_full_queue_and_fails_on_an_error(sockets, reporter, clock):
    collector_link, link = sockets.create_pair()
    source = ScriptedSource([make_frame(0)] * 3000 + [InputError("Bad.")])
    with pytest.raises(InputError, match="Bad"):
        ThermalSender(source, link, True, reporter, BusyTimer(), clock).run(epoch=None)
    assert 0 < len(receive_pending(collector_link, THERMAL_MESSAGES)) < 3000
