"""Runs a role in the current process: its entry point, its heartbeat, and the report of how it ended."""

import logging
import pkgutil
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import zmq

from rtdic.errors import OutageError, RtdicError
from rtdic.pipeline.messages.reports import Done, Failure, Heartbeat
from rtdic.pipeline.processes.context import ProcessContext
from rtdic.pipeline.processes.reporter import LogForwarder

ENTRY_POINTS = {
    "acquisition": "rtdic.pipeline.processes.acquisition:run",
    "worker": "rtdic.pipeline.processes.worker:run",
    "collector": "rtdic.pipeline.processes.collector:run",
    "monitor": "rtdic.pipeline.processes.monitor:run",
    "recorder": "rtdic.pipeline.processes.recorder:run",
    "thermography": "rtdic.pipeline.processes.thermal:run",
    "preview": "rtdic.pipeline.processes.preview:run",
    "surveyor": "rtdic.pipeline.processes.planner:run",
    "dashboard": "rtdic.dashboard.process:run",
}
"""The function ``run(context)`` of each role name. It is imported only in the process that runs it."""

_HEARTBEAT_INTERVAL = 0.25  # s


def run_process(context: ProcessContext) -> None:
    """Run `context.role` until another thread terminates the ZeroMQ context.

    A role that is done or has failed also waits for that. If it closed a Unix socket while its peer's
    queue was full, libzmq would drop the messages that the peer had not read yet.
    """
    with context.sockets, suppress(zmq.ContextTerminated):
        if _call_entry_point(context):
            context.reporter.send(Done())
        context.serve_after_done()


def _call_entry_point(context: ProcessContext) -> bool:
    """Return whether the entry point returned normally."""
    role = context.role
    prefix = context.config.rig_list[role.rig].prefix_with_name("") if role.belongs_to_rig else ""
    with context.resources:
        context.resources.enter_context(_forward_log(context, prefix))
        context.resources.enter_context(_send_heartbeats(context))
        try:
            pkgutil.resolve_name(ENTRY_POINTS[role.name])(context)
        except zmq.ContextTerminated:
            return False
        except RtdicError as error:
            context.reporter.send(Failure(f"{prefix}{error}", isinstance(error, OutageError)))
            return False
        except Exception:
            context.reporter.send(Failure(f"A bug stopped the {role}:\n{traceback.format_exc()}"))
            return False
    return True


@contextmanager
def _forward_log(context: ProcessContext, prefix: str) -> Iterator[None]:
    logger = logging.getLogger("rtdic")
    logger.setLevel(logging.INFO)
    handler = LogForwarder(context.reporter, prefix)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _send_heartbeats(context: ProcessContext) -> Iterator[None]:
    stopped = threading.Event()

    def send_until_stopped() -> None:
        with suppress(zmq.ContextTerminated):
            while not stopped.wait(_HEARTBEAT_INTERVAL):
                context.reporter.send(Heartbeat(context.busy_timer.duration))

    thread = threading.Thread(target=send_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
