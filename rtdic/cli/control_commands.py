"""The commands for a run on this host: `rtdic status`, `acknowledge`, `shelve` and `rezero`."""

from typing import Annotated

import typer
from typer import Argument, Option

from rtdic.cli.options import AsJson

SupervisorPid = Annotated[
    int | None, Option(metavar="N", help="The supervisor's process ID, if there are several runs.")
]


def print_status(as_json: AsJson = False, pid: SupervisorPid = None) -> None:
    """Show the health of the run on this host. The exit code is 0 only if the run is healthy."""
    from rtdic.cli.control import show_status

    is_healthy = show_status(pid, as_json)
    raise typer.Exit(0 if is_healthy else 1)


def acknowledge_alarm(
    alarm: Annotated[
        str | None, Argument(metavar="[ALARM]", help="The name of the alarm. [default: all alarms]")
    ] = None,
    pid: SupervisorPid = None,
) -> None:
    """Acknowledge an alarm of the run on this host. This resets a latched trip whose cause has ended."""
    from rtdic.cli.control import send_command

    send_command(pid, "acknowledge", alarm)


def shelve_alarm(
    alarm: Annotated[str, Argument(metavar="ALARM", help="The name of the alarm.")],
    minutes: Annotated[float, Option(metavar="N", help="The duration in minutes. 0 ends the shelving.")] = 60,
    pid: SupervisorPid = None,
) -> None:
    """Prevent an alarm from tripping, for a limited time. This acts on the run on this host."""
    from rtdic.cli.control import send_command

    send_command(pid, "shelve", alarm, seconds=60 * minutes)


def rezero_run(pid: SupervisorPid = None) -> None:
    """Measure displacement and strain from the current field. This acts on the run on this host."""
    from rtdic.cli.control import send_command

    send_command(pid, "rezero")
