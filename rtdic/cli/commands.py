"""Registers the commands of `rtdic`, in the order in which `rtdic --help` lists them.

To keep the start fast, each command imports the numerical libraries and the config only when it runs.
"""

import typer

from rtdic.cli import analyse, calibrate, control_commands, export, keys, listing, live_commands, plan, view

app = typer.Typer(
    help="Real-time stereo digital image correlation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("demo")(live_commands.run_demo)
app.command("run")(live_commands.run_rig)
app.command("setup")(live_commands.set_up_test)
app.command("plan")(plan.plan_test)
app.command("cameras")(listing.list_cameras)
app.command("registers")(listing.list_registers)
app.command("status")(control_commands.print_status)
app.command("acknowledge")(control_commands.acknowledge_alarm)
app.command("shelve")(control_commands.shelve_alarm)
app.command("rezero")(control_commands.rezero_run)
app.command("analyse")(analyse.analyse_images)
app.command("calibrate")(calibrate.calibrate_cameras)
app.command("target")(calibrate.write_target_pdf)
app.command("export")(export.export)
app.command("report", short_help="Write a recording's report, as one HTML file.")(export.report)
app.command("keys")(keys.create_keys)
app.command("view")(view.view)
