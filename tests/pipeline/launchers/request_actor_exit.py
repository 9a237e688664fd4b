"""Starts a worker as a Ray actor, asks it to exit, and prints its exit code. It runs on the head host."""

import sys
import time
from contextlib import closing
from pathlib import Path

import zmq

from rtdic.config.loading import load_config
from rtdic.messaging.sockets import MessageSocket
from rtdic.pipeline.launchers.cluster import ClusterLauncher
from rtdic.pipeline.role import Role

WORKER = Role("worker")
TIMEOUT = 200  # s


def main():
    config = load_config(Path(sys.argv[1]))
    context = zmq.Context()
    with closing(ClusterLauncher(config)) as launcher:
        reports = MessageSocket(context, zmq.PULL, 1000).bind(launcher.endpoints.events)
        requests = MessageSocket(context, zmq.ROUTER).bind(launcher.endpoints.requests)
        launcher.start_process(WORKER, config)
        assert requests.poll(TIMEOUT), "the worker did not request its startup state"
        assert reports.poll(TIMEOUT), "the worker sent no heartbeat"
        launcher.request_exit(WORKER)
        deadline = time.monotonic() + TIMEOUT
        while launcher.get_exit_codes()[WORKER] is None and time.monotonic() < deadline:
            time.sleep(0.05)
        exit_code = launcher.get_exit_codes()[WORKER]
    context.destroy(linger=0)
    print("exit code", exit_code)


if __name__ == "__main__":
    main()
