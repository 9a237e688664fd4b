"""The commands that start the live system: `rtdic demo`, `rtdic run` and `rtdic setup`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rtdic.cli.options import ConfigPath, Overwrite, WorkerCount, omit_none

FrameCount = Annotated[int | None, Option(metavar="N", help="Stop after measuring this many frames.")]
NoBrowser = Annotated[bool, Option("--no-browser", help="Do not open the dashboard in a browser.")]
RecordingOutput = Annotated[Path | None, Option(metavar="FILE", help="Record the fields to this MCAP file.")]


def run_demo(
    frames: FrameCount = None,
    out: RecordingOutput = None,
    overwrite: Overwrite = False,
    workers: WorkerCount = None,
    port: Annotated[int, Option(metavar="N", help="Publish the fields on this port of 127.0.0.1.")] = 5590,
    no_browser: NoBrowser = False,
) -> None:
    """Run the live system on a simulated tensile test. Ctrl-C stops it."""
    from rtdic.cli.terminal import run_in_terminal
    from rtdic.config.draft import Draft

    sections: dict[str, Any] = {
        "source": {"kind": "simulator"},
        "grid": {"roi": [48, 80, 976, 560], "step": 12},
        "gauges": {"extensometer": {"kind": "extensometer", "start": [256, 320], "end": [768, 320]}},
        "channels": {"load": {"kind": "simulator"}},
        "alarms": {"necking": {"field": "major", "warning": 0.035, "trip": 0.05, "deadband": 0.002}},
        "modbus": {},
        "pipeline": omit_none(frames=frames, workers=workers),
        "stream": {"port": port},
    }
    if out is not None:
        sections["recording"] = {"path": out, "overwrite": overwrite}
    run_in_terminal(Draft(sections), browse=not no_browser)


def run_rig(
    rig: ConfigPath,
    frames: FrameCount = None,
    out: RecordingOutput = None,
    overwrite: Overwrite = False,
    resume: Annotated[
        bool | None,
        Option("--resume/--new", help="Continue from the saved zero, or take a new one.", show_default=False),
    ] = None,
) -> None:
    """Run the live system on a configured rig. It stops at the end of the source, or on Ctrl-C."""
    from rtdic.cli.terminal import run_in_terminal
    from rtdic.config.draft import Draft

    recording: dict[str, Any] = {}
    if out is not None:
        recording["path"] = out.absolute()  # a relative path would be relative to the settings file
        recording["enabled"] = True
    if overwrite:
        recording["overwrite"] = True
    overrides = {"pipeline": omit_none(frames=frames), "recording": recording}
    run_in_terminal(Draft.from_file(rig, overrides), resume=resume)


def set_up_test(rig: ConfigPath, no_browser: NoBrowser = False) -> None:
    """Set up and start a test in the dashboard."""
    from rtdic.cli.terminal import run_in_terminal
    from rtdic.config.draft import Draft

    run_in_terminal(Draft.from_file(rig), set_up=True, browse=not no_browser)
