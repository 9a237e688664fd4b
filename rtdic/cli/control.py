"""The commands that send requests to a run on this host."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import typer
from rich.console import Console

from rtdic.cli.tables import print_table
from rtdic.errors import RtdicError
from rtdic.messaging.sockets import send_request
from rtdic.monitoring.snapshot_store import Snapshot
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.dashboard import ProcessInfo, Status
from rtdic.pipeline.messages.requests import CommandRequest, StatusRequest
from rtdic.pipeline.supervisor.run_registry import find_run, list_runs

_COMMAND_TIMEOUT = 10.0  # s. The supervisor answers or refuses a command within 8 s
_STATUS_TIMEOUT = 1.0  # s
_PROCESS_COLUMNS = {"role": "Role", "rig": "Rig", "host": "Host", "pid": "PID"}


def send_command(
    pid: int | None,
    action: Literal["acknowledge", "shelve", "rezero"],
    alarm: str | None = None,
    seconds: float = 0.0,
) -> None:
    """Send a command to the run with `pid`, or to the only run, and print its answer."""
    request = CommandRequest(action, "the command line", alarm, seconds)
    reply = send_request(
        find_run(pid, require_unique=True).request_endpoint, request.encode(), _COMMAND_TIMEOUT
    )
    outcome = EventMessage.from_values(reply).event
    if outcome.severity == "error":
        raise RtdicError(outcome.text)
    typer.echo(outcome.text)


def show_status(pid: int | None, as_json: bool) -> bool:
    """Return whether the run is healthy. A run that is missing or does not answer is shown as unhealthy."""
    try:
        run = find_run(pid, require_unique=False)
        status = Status.from_values(
            send_request(run.request_endpoint, StatusRequest().encode(), _STATUS_TIMEOUT)
        )
        other_pids = [other.pid for other in list_runs() if other != run]
    except RtdicError as error:
        status = Status(Snapshot({}, {}, str(error)), phase="")
        other_pids = []
    if as_json:
        typer.echo(json.dumps(create_status_document(status, other_pids), indent=2))
    else:
        _print_status(status, other_pids)
    return status.snapshot.healthy


def create_status_document(status: Status, other_pids: list[int]) -> dict[str, Any]:
    """Return the output of `rtdic status --json`. Its keys are documented."""
    snapshot = status.snapshot
    values = [
        {
            "source": signal.source,
            "name": signal.name,
            "unit": signal.unit,
            "value": _to_json_number(value),
            "sigma": _to_json_number(sigma),
            "quality": quality.name.lower(),
        }
        for signal, (value, sigma, quality) in snapshot.values.items()
    ]
    alarms = {
        name: {
            "state": alarm.state.name.lower(),
            "warning": alarm.warning,
            "trip": alarm.trip,
            "fault": alarm.fault,
            "unacknowledged": alarm.unacknowledged,
            "shelved_until": alarm.shelved_until,
        }
        for name, alarm in snapshot.alarms.items()
    }
    return {
        "healthy": snapshot.healthy,
        "problem": snapshot.problem,
        "permit": snapshot.permit,
        "age": _to_json_number(snapshot.age),
        **snapshot.progress.to_dict(),
        "dropped": snapshot.progress.dropped,
        "restarts": snapshot.restarts,
        "values": values,
        "alarms": alarms,
        "phase": status.phase or None,
        "recording": status.recording_path,
        "recording_images": status.recording_images,
        "disk_fault": status.disk_fault,
        "processes": [process.to_values() for process in status.processes],
        "other_runs": other_pids,
    }


def _to_json_number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _print_status(status: Status, other_pids: list[int]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    snapshot = status.snapshot
    if snapshot.healthy:
        text = "Healthy." if snapshot.permit else "Healthy. An alarm withholds the permit."
        console.print(text, style="green")
    else:
        console.print(f"Unhealthy: {snapshot.problem}", style="red", soft_wrap=True)
    if snapshot.progress.measured:
        console.print(f"{snapshot.progress.measured:,} measured: {snapshot.progress}", soft_wrap=True)
    _print_values(snapshot)
    _print_alarms(snapshot)
    _print_processes(status.processes)
    if other_pids:
        pids = ", ".join(map(str, other_pids))
        console.print(f"\nThis is the newest run. See the others with --pid: {pids}.")
    if status.recording_path:
        typer.echo(f"\nRecording to {status.recording_path}. Images: {status.recording_images}.")
    if status.disk_fault:
        typer.echo(f"\nFault: {status.disk_fault}")


def _print_values(snapshot: Snapshot) -> None:
    rows = [
        (signal.source, signal.name, f"{value:.6g}", f"{sigma:.2g}", signal.unit, quality.name.lower())
        for signal, (value, sigma, quality) in snapshot.values.items()
    ]
    _print_section(rows, "Source", "Name", "Value", "Sigma", "Unit", "Quality")


def _print_alarms(snapshot: Snapshot) -> None:
    rows = []
    for name, alarm in snapshot.alarms.items():
        state = alarm.state.name.lower()
        if alarm.shelved_until:
            state += f" until {datetime.fromtimestamp(alarm.shelved_until, UTC):%Y-%m-%d %H:%M} UTC"
        level = "trip" if alarm.trip else "warning" if alarm.warning else ""
        rows.append((name, state, level, "none valid" if alarm.fault else "valid"))
    _print_section(rows, "Alarm", "State", "Level", "Data")


def _print_processes(processes: Sequence[ProcessInfo]) -> None:
    """A column is left out if no process has a value for it."""
    entries = [process.to_values() for process in processes]
    keys = [key for key in _PROCESS_COLUMNS if any(key in entry for entry in entries)]
    rows = [[str(entry.get(key, "")) for key in keys] for entry in entries]
    _print_section(rows, *(_PROCESS_COLUMNS[key] for key in keys))


def _print_section(rows: Sequence[Sequence[object]], *titles: str) -> None:
    if rows:
        typer.echo()
        print_table(rows, *titles)
