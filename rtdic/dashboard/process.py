"""The entry point of the dashboard process, which runs through every phase of a supervisor."""

import os

import zmq

from rtdic.monitoring.snapshot_store import Event
from rtdic.pipeline.messages.common import EventMessage
from rtdic.pipeline.messages.reports import Ready
from rtdic.pipeline.processes.context import ProcessContext

_NICENESS = 5  # so that the measuring processes get the CPU first
_STATUS_QUEUE_SIZE = 100


def run(context: ProcessContext) -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    from rtdic.dashboard.server import serve_rig  # this import is slow, so it runs at the lower priority

    def report_started(url: str) -> None:
        context.reporter.send(Ready())
        event = Event("notice", "info", f"The dashboard is at {url}", {"url": url})
        context.reporter.send(EventMessage(event))

    status_link = context.open_socket(zmq.PULL, _STATUS_QUEUE_SIZE).bind(context.endpoints.dashboard)
    picture_link = context.open_socket(zmq.SUB).bind(context.endpoints.dashboard_images)
    serve_rig(context.config.dashboard, status_link, picture_link, context.endpoints.requests, report_started)
