"""The commands `rtdic cameras` and `rtdic registers`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from rtdic.cli.options import AsJson, ConfigPath
from rtdic.errors import InputError


def list_registers(rig: ConfigPath) -> None:
    """Print the rig's Modbus register map. New names are assigned permanent addresses."""
    from rtdic.cli.tables import print_table
    from rtdic.config.loading import load_config
    from rtdic.integrations.registers import get_register_rows
    from rtdic.workflows.signals import SignalCatalog

    config = load_config(rig)
    if config.modbus is None:
        raise InputError(f"{rig} has no [modbus] section, so it serves no registers.")
    rows = get_register_rows(config.modbus, SignalCatalog(config).all, list(config.alarms))
    print_table(rows, "Address", "Type", "Name", "Unit", "Meaning")


def list_cameras(
    cti: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A GenTL producer. [default: those in GENICAM_GENTL64_PATH]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the GenICam cameras that the GenTL producers find."""
    from rtdic.cli.tables import print_table
    from rtdic.sources.cameras.producers import INSTALL_HINT, ProducerSet

    with closing(ProducerSet(cti or [])) as producers:
        cameras = producers.list_devices()
    if as_json:
        documents = [
            {
                "serial": camera.serial,
                "vendor": camera.vendor,
                "model": camera.model,
                "name": camera.name,
                "transport": camera.transport,
                "available": camera.available,
                "producer": camera.producer,
            }
            for camera in cameras
        ]
        typer.echo(json.dumps(documents, indent=2))
    elif cameras:
        rows = []
        for camera in cameras:
            state = "free" if camera.available else "in use or unreachable"
            rows.append((camera.serial, camera.vendor, camera.model, camera.name, camera.transport, state))
        print_table(rows, "Serial", "Vendor", "Model", "Name", "Transport", "State")
    # An empty list is not an error. With --json, the hint goes to stderr, so that stdout is valid JSON.
    if not producers.paths:
        typer.echo(f"No GenTL producer was found. {INSTALL_HINT} Or pass --cti FILE.", err=as_json)
    elif not cameras:
        typer.echo(
            f"No camera was found by {', '.join(path.name for path in producers.paths)}. Check power, cables "
            "and, for GigE, the subnet and the firewall. A producer usually finds only the cameras of its "
            "own vendor, so install the producer from your camera's vendor.",
            err=as_json,
        )
