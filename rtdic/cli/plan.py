"""The command `rtdic plan`."""

import typer

from rtdic.cli.options import ConfigPath


def plan_test(rig: ConfigPath) -> None:
    """Choose the subset sizes, and predict scatter and frame rate. `rtdic run` then uses these sizes."""
    from rtdic.config.loading import load_config
    from rtdic.workflows.input_files import check_plan_preserves_inputs
    from rtdic.workflows.plan_evaluation import evaluate_plan

    config = load_config(rig)
    check_plan_preserves_inputs(config, rig)
    for rig_config in config.rig_list:
        summary = evaluate_plan(rig_config.config, rig)
        if rig_config.name is not None:
            typer.echo(f"Rig: {rig_config.name}")
        for name, value in summary.facts.items():
            typer.echo(f"{name}: {value}")
        for warning in summary.warnings:
            typer.echo(f"Warning: {warning}")
        typer.echo(f"Wrote {' and '.join(map(str, summary.files))}.")
