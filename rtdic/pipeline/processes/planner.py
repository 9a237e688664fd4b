"""The planner process: creates the plan that the dashboard requests while a test is set up."""

from pathlib import Path

from rtdic.config.settings import Config
from rtdic.pipeline.messages.reports import PlanResult
from rtdic.pipeline.messages.startup import PlannerStartup
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.preview import create_reference_frame
from rtdic.workflows.plan_evaluation import evaluate_plan


def run(context: ProcessContext) -> None:
    startup = context.request_startup_state(PlannerStartup)
    context.reporter.send(create_plan_result(context.config, startup))


def create_plan_result(config: Config, startup: PlannerStartup) -> PlanResult:
    """Also writes the plan and its report, if the config came from a file."""
    config_path = Path(startup.config_path) if startup.config_path else None
    result = evaluate_plan(config, config_path, create_reference_frame(startup.reference))
    return PlanResult(result.facts, result.warnings, result.points, result.maps)
