"""Decides whether a run resumes a saved state, and loads that state."""

from datetime import UTC, datetime

from rtdic.config.settings import Config
from rtdic.errors import InputError
from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.state.files import Topics, has_saved_state, load_state
from rtdic.pipeline.supervisor.interfaces import RunObserver
from rtdic.workflows.resume_errors import RESUME_HINT


def load_initial_topics(config: Config, resume: bool | None, observer: RunObserver) -> Topics:
    """Return the saved state to resume, or no topics for a new run.

    `resume` is None if the user has not chosen. That is an error if there is a saved state.
    """
    directory = config.state.folder if config.state else None
    if directory is None or not has_saved_state(directory):
        if not resume:
            return {}
        cause = f"There is no saved run in {directory}" if directory else "This rig has no [state] section"
        raise InputError(f"{cause}, so there is nothing to resume. Take the first zero with --new.")
    if resume is None:
        raise InputError(
            f"{directory} holds the zero of an earlier run. Use --resume to go on with the same specimen, "
            "or --new to take a new zero."
        )
    if not resume:
        return {}
    topics = load_state(directory, lambda text: observer.show_event(Event("notice", "warning", text)))
    rig_names = [rig.name for rig in config.rig_list if rig.name is not None]
    if topics["plan"]["grounds"].get("rigs", []) != rig_names:
        raise InputError(f"The saved run cannot go on, as the rigs have changed. {RESUME_HINT}")
    start_time = datetime.fromtimestamp(topics["plan"]["began"], UTC)
    rezero_text = f", re-zeroed at frame {topics['zero']['frame']:,}" if topics["zero"] else ""
    text = (
        f"Resuming the run that began at {start_time:%Y-%m-%d %H:%M:%S} UTC{rezero_text}, on the same zero."
    )
    observer.show_event(Event("restart", "info", text))
    return topics
