"""One run, read by mbpoll, mosquitto, node-opcua and Prometheus while faults are injected."""

import json
import os
import signal

import pytest

import rtdic
from tests.peers import modbus, prometheus
from tests.peers.mqtt import wait_until
from tests.peers.plant import INJECTED_FAULTS, Plant
from tests.support import run_command, run_failing_command

MAY_RUN, TRIP, LATCHED = 1, 4, 5


def read_all_links(plant, source, name):
    return [
        modbus.read_value(plant.ports["modbus"], plant.rows, f"{source}: {name}: value"),
        plant.opcua.read(f"Signals/{source}/{name}")[0].value,
        plant.subscriber.wait_for_value(source, name)["value"],
        prometheus.read_sample(plant.ports["metrics"], "rtdic_signal_value", source=source, name=name),
    ]


def wait_for_value(plant, source, name, value, tolerance):
    wait_until(lambda: read_all_links(plant, source, name) == pytest.approx([value] * 4, abs=tolerance))


def read_alarm_status(plant):
    return int(modbus.read_value(plant.ports["modbus"], plant.rows, "alarm: neck: status"))


def test_all_links_report_trips_process_faults_and_a_covered_lens(tmp_path, producer, monkeypatch):
    monkeypatch.setenv("RTDIC_TEST_BENCH", "")
    with Plant(tmp_path, producer) as plant:
        server = plant.enter_context(prometheus.Prometheus(tmp_path, plant.ports["metrics"]))
        plant.wait_for_health(True)
        wait_for_value(plant, "length", "strain", 0, 1e-4)
        plant.broker.publish("plc/load", "12500")
        wait_for_value(plant, "load", "value", 12.5, 1e-9)
        assert read_alarm_status(plant) & 0xFF == MAY_RUN and modbus.read_value(
            plant.ports["modbus"], plant.rows, "permit"
        )

        plant.set_specimen(loaded=True)
        wait_for_value(plant, "length", "strain", plant.strain, 1e-4)
        assert (
            read_alarm_status(plant) & (MAY_RUN | TRIP) == TRIP
            and plant.opcua.read("Alarms/neck/Trip")[0].value
        )
        assert wait_until(lambda: plant.subscriber.wait_for_alarm("neck")["trip"])
        wait_until(
            lambda: any("trip, unack" in event["text"] for event in plant.subscriber.get_messages("events"))
        )
        prometheus.check_metrics(plant.ports["metrics"])
        server.check_dashboard()
        assert server.wait_for_alert("RtdicAlarmTripped")["alarm"] == "neck"
        server.close()

        for role, signal_number in INJECTED_FAULTS:
            plant.inject_fault(role, signal_number)
            wait_for_value(plant, "length", "strain", plant.strain, 1e-4)

        # A latched trip and a new zero persist across process restarts.
        assert "new zero" in run_command("rezero").stdout
        wait_for_value(plant, "length", "strain", 0, 1e-4)
        pids = {
            process["role"]: process["pid"]
            for process in json.loads(run_command("status", "--json").stdout)["processes"]
        }
        assert pids["supervisor"] == plant.process.pid
        os.kill(pids["monitor"], signal.SIGKILL)
        wait_until(lambda: not plant.subscriber.get_latest("health")["healthy"])
        plant.wait_for_health(True)
        plant.inject_fault("collector", signal.SIGKILL)
        wait_for_value(plant, "length", "strain", 0, 1e-4)
        assert read_alarm_status(plant) >> 8 == LATCHED
        assert "no alarm 'nick'" in run_failing_command("shelve", "nick")
        with modbus.Client(plant.ports["modbus"]) as plc:
            wait_until(lambda: not plant.get_status()["alarms"]["neck"]["fault"])
            plc.write(14, 0)
            plc.write(14, 1)
            wait_until(lambda: plc.read(2) == [1])
        status = json.loads(run_command("status", "--json").stdout)
        log = plant.stop_and_read_log()

    assert status["restarts"] == {"acquisition": 2, "collector": 3, "monitor": 1, "recorder": 0, "worker": 2}
    assert status["frame"] + 1 == status["measured"] + status["dropped"] and status["drops"]["outage"] > 100
    assert sum(entry["type"] == "fault" for entry in log) == 8
    fields = list(rtdic.read(tmp_path / "run.mcap"))
    assert (
        len({field.zero for field in fields}) == 2 and fields[-1].position[0, 0] != fields[0].position[0, 0]
    )
    assert any(field.channels["load"].value["value"] == 12.5 for field in fields)
    result = run_command("status", "--json")
    assert not json.loads(result.stdout)["healthy"]
    assert result.returncode == 1
